//! Reads a partition's bounds from the SQL that Postgres writes for them.
//!
//! Bounds are known only where Alluvia compares the values exactly as the server does. That leaves out a hash, an
//! expression, an operator class of the user's choice, a range of text under a language's collation, and most types
//! that are stored as text.

use alluvia_model::{Bounds, ColumnId, Datum, Result, TableSchema};

use super::fingerprint::Stamp;
use super::relation::{KeyOrder, Relation};
use super::types::SqlType;
use crate::decode::{Codec, Scalar, decode_one};

const TEXT: u32 = 25;
const VARCHAR: u32 = 1043;
const UUID: u32 = 2950;
const ANY_ENUM: u32 = 3500;

/// A table's columns.
pub struct Columns<'a> {
    pub schema: &'a TableSchema,
    pub stamps: &'a [Stamp],
    pub sql_types: &'a [SqlType],
}

#[derive(Debug, PartialEq)]
enum Literal {
    Null,
    Min,
    Max,
    Value(String),
}

impl Columns<'_> {
    /// What a partition's `FOR VALUES` clause adds to the bounds of its parent.
    pub fn bounds(&self, parent: &Relation, clause: &str) -> Option<Bounds> {
        let key = |is_range| {
            let key = parent.partition_key.as_ref()?.iter().zip(parent.partition_order.as_ref()?);
            key.map(|(name, order)| self.comparable(name.as_ref()?, order, is_range)).collect::<Option<Vec<_>>>()
        };
        if let Some(list) = clause.strip_prefix("FOR VALUES IN ") {
            let ((column, codec), (listed, _)) = (*key(false)?.first()?, literals(list)?);
            let value = |it: &Literal| if *it == Literal::Null { Some(None) } else { edge(codec, it).map(Some) };
            return Some(Bounds::List { column, values: listed.iter().map(value).collect::<Option<_>>()? });
        }
        let (from, rest) = literals(clause.strip_prefix("FOR VALUES FROM ")?)?;
        let ((to, _), key) = (literals(rest.strip_prefix(" TO ")?)?, key(true)?);
        let tuple = |literals: &[Literal]| {
            let values = key.iter().zip(literals).map(|((_, codec), literal)| edge(*codec, literal));
            values.collect::<Option<Vec<_>>>().filter(|_| literals.len() == key.len())
        };
        Some(Bounds::Range { from: tuple(&from)?, to: tuple(&to)?, columns: key.iter().map(|(id, _)| *id).collect() })
    }

    fn comparable(&self, name: &str, order: &KeyOrder, is_range: bool) -> Option<(ColumnId, Codec)> {
        let at = self.schema.index_named(name)?;
        let (stamp, own) = (&self.stamps[at], self.sql_types[at].oid);
        let is_exact = match (stamp.codec, order.compared_as?) {
            (
                Codec::List(_) | Codec::Scalar(Scalar::Float | Scalar::Double | Scalar::Money { .. } | Scalar::Bytes),
                _,
            ) => false,
            (Codec::Scalar(Scalar::Text), TEXT) => {
                [TEXT, VARCHAR].contains(&own) && order.is_equal_by_bytes && (order.is_sorted_by_bytes || !is_range)
            }
            (Codec::Scalar(Scalar::Text), ANY_ENUM) => order.is_equal_by_bytes && !is_range,
            (Codec::Scalar(Scalar::Text), compared_as) => compared_as == UUID && own == UUID,
            (Codec::Scalar(_), compared_as) => compared_as == own,
        };
        is_exact.then_some((self.schema.columns[at].id, stamp.codec))
    }
}

fn edge(codec: Codec, literal: &Literal) -> Option<Datum> {
    let text = match literal {
        Literal::Null => return None,
        Literal::Min => return Some(Datum::Min),
        Literal::Max => return Some(Datum::Max),
        Literal::Value(text) if codec == Codec::Scalar(Scalar::Boolean) => text.get(..1)?,
        Literal::Value(text) => text,
    };
    // Greater decimals are not told apart.
    let is_clamped =
        |it: &Datum| matches!(codec, Codec::Scalar(Scalar::Decimal { .. })) && *it == Datum::Number(i64::MIN);
    datum(codec, text.as_bytes()).ok().filter(|it| *it != Datum::UNHELD && !is_clamped(it))
}

/// A value of a partition key, from the text that the source has for it.
pub fn datum(codec: Codec, text: &[u8]) -> Result<Datum> {
    let is_time = matches!(codec, Codec::Scalar(Scalar::Date | Scalar::Timestamp | Scalar::TimestampTz));
    Ok(match text {
        b"infinity" if is_time => Datum::INFINITY,
        b"-infinity" if is_time => Datum::NEGATIVE_INFINITY,
        _ => decode_one(codec, text)?.and_then(|value| Datum::at(&value, 0)).unwrap_or(Datum::UNHELD),
    })
}

/// The literals in the brackets that the text begins with, and the text after them.
fn literals(text: &str) -> Option<(Vec<Literal>, &str)> {
    let (mut rest, mut all) = (text.strip_prefix('(')?, Vec::new());
    loop {
        if rest.starts_with('\'') {
            // A doubled quote reads as two quoted pieces.
            let mut pieces = Vec::new();
            while let Some(open) = rest.strip_prefix('\'') {
                let piece;
                (piece, rest) = open.split_once('\'')?;
                pieces.push(piece);
            }
            all.push(Literal::Value(pieces.join("'")));
        } else {
            let word;
            (word, rest) = rest.split_at(rest.find([',', ')'])?);
            all.push(match word {
                "NULL" => Literal::Null,
                "MINVALUE" => Literal::Min,
                "MAXVALUE" => Literal::Max,
                _ => Literal::Value(word.to_owned()),
            });
        }
        match rest.strip_prefix(", ") {
            Some(more) => rest = more,
            None => return Some((all, rest.strip_prefix(')')?)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Literal::{Max, Null, Value};
    use super::*;

    #[test]
    fn quoted_literals_may_hold_what_ends_the_others() {
        let expected =
            vec![Value("a'), ('".into()), Value(String::new()), Value("NULL".into()), Null, Value("7".into()), Max];
        assert_eq!(literals("('a''), (''', '', 'NULL', NULL, 7, MAXVALUE) TO"), Some((expected, " TO")));
        assert_eq!(literals("('a'::text)"), None);
    }
}
