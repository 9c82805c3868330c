//! Whether the server leaves every value as it is when it gives a column another definition.
//!
//! Why it is exact. Either the new definition holds every value of the old one, or the session was strict, so that a
//! row which did not fit would have failed the statement, and a failed statement is not followed. Strictness does not
//! cover what the server changes without a warning: it rounds numbers, cuts trailing spaces, numbers the zeros and
//! NULLs of a column that becomes `AUTO_INCREMENT`, and puts the time into a `TIMESTAMP` that becomes `NOT NULL`.

use super::{ColumnDef, Kind};
use crate::sql::ColumnSpec;

/// `now` is what `spec` defines.
pub fn keeps_values(was: &ColumnDef, now: &ColumnDef, spec: &ColumnSpec, is_transactional: bool) -> bool {
    let is_strict = spec.dialect.is_strict(is_transactional);
    let (from, to) = (was.collation.charset.as_str(), now.collation.charset.as_str());
    // A TEXT column's size is in bytes, so only a character set that takes no more of them is safe.
    let keeps_text = from == to || (matches!(from, "ascii" | "utf8mb3") && to == "utf8mb4");
    // Such a session reads a CHAR with its padding, and converts that too.
    let pads = spec.dialect.pads_chars() && matches!(now.kind, Kind::Text(_));
    let keeps_nulls = match now.kind {
        _ if !was.is_nullable => true,
        _ if now.is_auto_increment => false,
        // With `explicit_defaults_for_timestamp` off, one that does not say NULL is NOT NULL.
        Kind::Timestamp(_) => spec.is_nullable == Some(true),
        _ => now.is_nullable || is_strict,
    };
    let keeps_zeros = !now.is_auto_increment || was.is_auto_increment || spec.dialect.keeps_zeros();
    let is_generated = was.generated_from.is_some() || now.generated_from.is_some();
    holds_values(was, now, spec, is_strict) && keeps_text && !pads && keeps_nulls && keeps_zeros && !is_generated
}

fn holds_values(was: &ColumnDef, now: &ColumnDef, spec: &ColumnSpec, is_strict: bool) -> bool {
    if matches!((&was.kind, &now.kind), (Kind::Integer { .. }, Kind::Integer { .. })) && is_strict {
        return was.kind.stored().widens_to(&now.kind.stored());
    }
    let is_bounded_alike = now.bounds.is_none_or(|bounds| {
        let keeps_sign = !bounds.is_unsigned || is_strict || was.bounds.is_some_and(|it| it.is_unsigned);
        // A column may have got its digits without a rewrite, and hold more. MySQL rounds those unless the definition
        // is the same, and MariaDB even then.
        let is_copied_as_it_is = was.bounds == now.bounds && was.kind == now.kind && !spec.dialect.is_mariadb;
        keeps_sign && (bounds.digits.is_none() || is_copied_as_it_is)
    });
    is_bounded_alike && was.kind.grows_to(&now.kind)
}
