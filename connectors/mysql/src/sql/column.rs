//! One column's definition.

use alluvia_model::ColumnId;

use super::Dialect;
use super::tokens::Parser;
use crate::catalog::{Bounds, Collation, ColumnDef, Fallback, Kind, Labels, Size};
use crate::decode::literal_value;

/// Attributes that say nothing about a column's values.
const IDLE: [&str; 13] = [
    "SIGNED",
    "VISIBLE",
    "INVISIBLE",
    "VIRTUAL",
    "STORED",
    "PERSISTENT",
    "GENERATED ALWAYS",
    "NOT SECONDARY",
    "NOT ENFORCED",
    "ENFORCED",
    "WITHOUT SYSTEM VERSIONING",
    "WITH SYSTEM VERSIONING",
    "COMPRESSED",
];
const IDLE_WITH_VALUE: [&str; 7] =
    ["COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID", "REF_SYSTEM_ID", "ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE"];

/// A column as a statement spells it.
#[derive(Debug, Default)]
pub struct ColumnSpec {
    pub name: String,
    /// `None` if the type or an attribute was not understood.
    kind: Option<Kind>,
    charset: Option<String>,
    collate: Option<String>,
    pub is_nullable: Option<bool>,
    default: Option<Fallback>,
    generated_from: Option<Vec<String>>,
    is_auto_increment: bool,
    bounds: Bounds,
    /// Of the statement that it is in.
    pub dialect: Dialect,
    pub is_key: bool,
    pub is_unique: bool,
}

impl ColumnSpec {
    /// Reads up to the end, or to `FIRST` or `AFTER`.
    pub fn parse(parser: &mut Parser<'_>) -> Option<Self> {
        let mut spec = Self { name: parser.name()?.to_owned(), dialect: parser.dialect, ..Self::default() };
        spec.kind = parse_type(parser, &mut spec.bounds);
        if spec.kind == Some(Kind::Json) && parser.dialect.is_mariadb {
            (spec.kind, spec.collate) =
                (Some(Kind::Text(Size::Large(u32::MAX.into()))), Some("utf8mb4_bin".to_owned()));
        }
        while spec.kind.is_some() && !parser.is_done() && !parser.sees(&["FIRST", "AFTER"]) {
            if spec.take_attribute(parser).is_none() {
                spec.kind = None;
            }
        }
        // With `explicit_defaults_for_timestamp` off, a TIMESTAMP that does not say NULL is filled with the time.
        if matches!(spec.kind, Some(Kind::Timestamp(_))) && spec.is_nullable.is_none() {
            spec.default.get_or_insert(Fallback::Unknown);
        }
        // Outside strict mode, MySQL accepts an empty default for TEXT and BLOB, and ignores it.
        let is_large = matches!(spec.kind, Some(Kind::Text(Size::Large(_)) | Kind::Bytes(Size::Large(_))));
        if is_large && !parser.dialect.is_mariadb {
            spec.default.take_if(|default| *default == Fallback::Text(String::new()));
        }
        Some(spec)
    }

    fn take_attribute(&mut self, parser: &mut Parser<'_>) -> Option<()> {
        if parser.eat_any(&["UNSIGNED", "ZEROFILL"]) {
            match &mut self.kind {
                Some(Kind::Integer { is_unsigned, .. }) => *is_unsigned = true,
                _ => self.bounds.is_unsigned = true,
            }
        } else if parser.eat_any(&["CHARACTER SET", "CHAR SET", "CHARSET"]) {
            self.charset = Some(parser.value()?.to_owned());
        } else if parser.eat("COLLATE") {
            self.collate = Some(parser.value()?.to_owned());
        } else if parser.eat("NOT NULL") {
            self.is_nullable = Some(false);
        } else if parser.eat("NULL") {
            self.is_nullable = Some(true);
        } else if parser.eat("DEFAULT") {
            parser.eat_any(match self.kind {
                Some(Kind::Date) => &["DATE"],
                Some(Kind::Time(_)) => &["TIME"],
                Some(Kind::Datetime(_) | Kind::Timestamp(_)) => &["TIMESTAMP"],
                _ => &[],
            });
            self.default = Some(Fallback::parse(parser));
        } else if parser.eat("ON UPDATE") {
            parser.name()?;
            parser.group();
        } else if parser.eat("AUTO_INCREMENT") {
            (self.is_auto_increment, self.default) = (true, Some(Fallback::Unknown));
            self.is_nullable.get_or_insert(false);
        } else if parser.eat("AS") {
            self.generated_from = Some(parser.group()?.words());
        } else if parser.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
            self.is_unique = true;
        } else if parser.eat_any(&["PRIMARY KEY", "KEY"]) {
            self.is_key = true;
        } else if parser.eat("CHECK") {
            parser.group()?;
        } else if parser.eat_any(&IDLE_WITH_VALUE) || parser.symbol('=') {
            parser.value()?;
        } else if !parser.eat_any(&IDLE) {
            return None;
        }
        Some(())
    }

    /// `None` if it was not understood. `inherited` is the table's collation.
    pub fn define(&self, id: ColumnId, inherited: &Collation) -> Option<ColumnDef> {
        let collation = match (&self.charset, &self.collate) {
            (charset, Some(name)) => Collation::named(name, charset.as_ref().unwrap_or(&inherited.charset)),
            (Some(charset), None) => Collation::new(charset, ""),
            (None, None) => inherited.clone(),
        };
        let kind = match self.kind.clone()? {
            Kind::Text(size) if collation.charset == "binary" => Kind::Bytes(size),
            kind => kind,
        };
        let collation = if kind.has_charset() { collation } else { Collation::default() };
        let is_nullable = self.is_nullable.unwrap_or(true);
        let default = match &self.default {
            _ if self.generated_from.is_some() => Fallback::Unknown,
            Some(default) => default.clone(),
            None if is_nullable => Fallback::Null,
            None => match &kind {
                Kind::Integer { .. } | Kind::Decimal { .. } | Kind::Float | Kind::Double => {
                    Fallback::Number("0".into())
                }
                Kind::Text(_) | Kind::Bytes(_) | Kind::Set(_) => Fallback::Text(String::new()),
                Kind::Enum(labels) => labels.first().cloned().flatten().map_or(Fallback::Unknown, Fallback::Text),
                _ => Fallback::Unknown,
            },
        };
        let mut column = ColumnDef {
            id,
            name: self.name.clone(),
            bounds: matches!(kind, Kind::Decimal { .. } | Kind::Float | Kind::Double).then_some(self.bounds),
            kind,
            collation,
            is_nullable,
            default: Fallback::Unknown,
            generated_from: self.generated_from.clone(),
            is_auto_increment: self.is_auto_increment,
        };
        column.set_default(default);
        Some(column)
    }

    /// A `TIMESTAMP`'s default, if it is a time in the session's zone, and the column's number of fractional digits.
    pub fn local_default(&self) -> Option<(&str, u8)> {
        let (Some(Kind::Timestamp(digits)), Some(default @ Fallback::Text(text))) = (&self.kind, &self.default) else {
            return None;
        };
        literal_value(&Kind::Datetime(*digits), default).map(|_| (text.as_str(), *digits))
    }

    pub fn set_default_instant(&mut self, utc: String) {
        self.default = Some(Fallback::Instant(utc));
    }
}

fn parse_type(parser: &mut Parser<'_>, bounds: &mut Bounds) -> Option<Kind> {
    let name = if parser.eat("DOUBLE PRECISION") {
        "double".to_owned()
    } else if parser.eat_any(&["CHARACTER VARYING", "CHAR VARYING"]) {
        "varchar".to_owned()
    } else {
        parser.name()?.to_lowercase()
    };
    let arguments = parser.group().map(Parser::list).unwrap_or_default();
    if matches!(name.as_str(), "enum" | "set") {
        let label = |mut part: Parser<'_>| {
            let text = part.text().filter(|text| part.is_done() && part.dialect.literals.holds(text))?;
            Some(text.trim_end_matches(' ').to_owned())
        };
        let labels: Labels = arguments.into_iter().map(label).collect();
        return Some(if name == "enum" { Kind::Enum(labels) } else { Kind::Set(labels) });
    }
    let numbers: Vec<u64> = arguments.into_iter().map(|mut part| part.name()?.parse().ok()).collect::<Option<_>>()?;
    let small = |at: usize, default: u8| numbers.get(at).map_or(Some(default), |number| u8::try_from(*number).ok());
    if matches!((name.as_str(), numbers.as_slice()), ("float" | "double", [_, _])) {
        bounds.digits = Some((small(0, 0)?, small(1, 0)?));
    }
    let integer = |bytes| Kind::Integer { bytes, is_unsigned: false };
    let large = |bytes: u32| Size::Large((1 << (8 * bytes)) - 1);
    Some(match (name.as_str(), numbers.as_slice()) {
        ("tinyint" | "bool" | "boolean", _) => integer(1),
        ("smallint", _) => integer(2),
        ("mediumint", _) => integer(3),
        ("int" | "integer", _) => integer(4),
        ("bigint", _) => integer(8),
        ("float", [25..=53]) | ("double", _) => Kind::Double,
        ("float", _) => Kind::Float,
        ("decimal" | "dec" | "numeric" | "fixed", [] | [1..=65, ..]) => {
            Kind::Decimal { precision: small(0, 10)?, scale: small(1, 0)? }
        }
        ("year", [] | [4]) => Kind::Year,
        ("bit", [] | [1..=64]) => Kind::Bit(small(0, 1)?),
        ("date", []) => Kind::Date,
        ("time", [] | [0..=6]) => Kind::Time(small(0, 0)?),
        ("datetime", [] | [0..=6]) => Kind::Datetime(small(0, 0)?),
        ("timestamp", [] | [0..=6]) => Kind::Timestamp(small(0, 0)?),
        ("char" | "character", [] | [0..=255]) => Kind::Text(Size::Fixed(small(0, 1)?.into())),
        ("binary", [] | [0..=255]) => Kind::Bytes(Size::Fixed(small(0, 1)?.into())),
        ("varchar", [length]) => Kind::Text(Size::Varying(*length)),
        ("varbinary", [length]) => Kind::Bytes(Size::Varying(*length)),
        ("tinytext", []) => Kind::Text(large(1)),
        ("text", []) => Kind::Text(large(2)),
        ("mediumtext", []) => Kind::Text(large(3)),
        ("longtext", []) => Kind::Text(large(4)),
        ("tinyblob", []) => Kind::Bytes(large(1)),
        ("blob", []) => Kind::Bytes(large(2)),
        ("mediumblob", []) => Kind::Bytes(large(3)),
        ("longblob", []) | ("vector", _) => Kind::Bytes(large(4)),
        ("json", []) => Kind::Json,
        ("geometry" | "point" | "linestring" | "polygon" | "geometrycollection" | "geomcollection", [])
        | ("multipoint" | "multilinestring" | "multipolygon", []) => Kind::Geometry,
        ("uuid", []) => Kind::Uuid,
        ("inet4", []) => Kind::Inet4,
        ("inet6", []) => Kind::Inet6,
        _ => return None,
    })
}
