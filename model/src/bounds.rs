//! Which rows a partition of a source table holds, judged by their values.
//!
//! A stored value may stand for several of the source's: the year 9999 also for infinity, and NULL also for a date or
//! a number that its column cannot hold. A file's statistics stand for many more. So bounds are held against a [`Span`]
//! of values, and give an answer only if it is the same for all of them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimestampMicrosecondType};
use serde::{Deserialize, Serialize};

use crate::{ColumnId, FIRST_DAY, FIRST_INSTANT, LAST_DAY, LAST_INSTANT};

/// A value of a partition key, in its column's order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Datum {
    Min,
    /// Also a boolean, a date, a timestamp, or the digits of a decimal.
    Number(i64),
    /// Ordered by its bytes.
    Text(String),
    Max,
}

/// The values that one column of some rows may have in the source.
#[derive(Clone, Debug)]
pub struct Span {
    has_null: bool,
    /// The least and the greatest.
    values: Option<(Datum, Datum)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Bounds {
    /// From one tuple up to but without another. A tuple that has a NULL is in no range.
    Range {
        columns: Vec<ColumnId>,
        from: Vec<Datum>,
        to: Vec<Datum>,
    },
    List {
        column: ColumnId,
        values: Vec<Option<Datum>>,
    },
    All(Vec<Bounds>),
    Any(Vec<Bounds>),
    Not(Box<Bounds>),
}

impl Datum {
    pub const NEGATIVE_INFINITY: Self = Self::Number(i64::MIN);
    /// Any date, time or decimal that is too great to be held, as NaN is. No bound may be this.
    pub const UNHELD: Self = Self::Number(i64::MAX - 1);
    pub const INFINITY: Self = Self::Number(i64::MAX);

    /// `None` for NULL, and for a type that bounds are not known for.
    pub fn at(values: &dyn Array, row: usize) -> Option<Self> {
        if values.is_null(row) {
            return None;
        }
        Some(Self::Number(match values.data_type() {
            DataType::Boolean => values.as_boolean().value(row).into(),
            DataType::Int32 => values.as_primitive::<Int32Type>().value(row).into(),
            DataType::Int64 => values.as_primitive::<Int64Type>().value(row),
            DataType::Date32 => values.as_primitive::<Date32Type>().value(row).into(),
            DataType::Timestamp(..) => values.as_primitive_opt::<TimestampMicrosecondType>()?.value(row),
            DataType::Decimal128(..) => {
                let digits = values.as_primitive::<Decimal128Type>().value(row);
                digits.clamp(i64::MIN.into(), (i64::MAX - 1).into()) as i64
            }
            _ => return Some(Self::Text(values.as_string_opt::<i32>()?.value(row).to_owned())),
        }))
    }
}

impl Span {
    pub const UNKNOWN: Self = Self { has_null: true, values: Some((Datum::Min, Datum::Max)) };

    /// One value as the source has it.
    pub fn exactly(value: Option<Datum>) -> Self {
        Self { has_null: value.is_none(), values: value.map(|value| (value.clone(), value)) }
    }

    /// What stored values of this type, from a least to a greatest, may stand for.
    pub fn stored(kind: &DataType, mut values: Option<(Datum, Datum)>, has_null: bool) -> Self {
        let ends = match kind {
            DataType::Date32 => Some([FIRST_DAY.into(), LAST_DAY.into()]),
            DataType::Timestamp(..) => Some([FIRST_INSTANT, LAST_INSTANT]),
            _ => None,
        };
        if let Some(((least, greatest), ends)) = values.as_mut().zip(ends) {
            let [has_first, has_last] = ends.map(|end| (&*least..=&*greatest).contains(&&Datum::Number(end)));
            if has_first {
                *least = Datum::NEGATIVE_INFINITY;
            }
            if has_last {
                *greatest = Datum::INFINITY;
            }
        }
        if has_null && (ends.is_some() || matches!(kind, DataType::Decimal128(..))) {
            let (least, greatest) = values.unwrap_or((Datum::UNHELD, Datum::UNHELD));
            values = Some((least, greatest.max(Datum::UNHELD)));
        }
        Self { has_null, values }
    }

    fn of_row(values: &dyn Array, row: usize) -> Self {
        match Datum::at(values, row) {
            None if values.is_valid(row) => Self::UNKNOWN,
            value => Self::stored(values.data_type(), value.map(|it| (it.clone(), it)), values.is_null(row)),
        }
    }
}

impl Bounds {
    pub const EVERYTHING: Self = Self::All(Vec::new());

    pub fn all(mut parts: Vec<Self>) -> Self {
        if parts.len() == 1 { parts.remove(0) } else { Self::All(parts) }
    }

    /// Ranges that meet become one, so that years of daily partitions cost a row one comparison.
    pub fn any(mut parts: Vec<Self>) -> Self {
        parts.sort_by(|left, right| left.as_range().cmp(&right.as_range()));
        parts.dedup_by(|next, last| match (last, next) {
            (Self::Range { columns, to, .. }, Self::Range { columns: others, from, to: end }) => {
                let meets = columns == others && from <= to;
                if meets && to < end {
                    std::mem::swap(to, end);
                }
                meets
            }
            _ => false,
        });
        Self::Any(parts)
    }

    pub fn without(self, other: Self) -> Self {
        Self::All(vec![self, Self::Not(other.into())])
    }

    fn as_range(&self) -> Option<(&[ColumnId], &[Datum])> {
        if let Self::Range { columns, from, .. } = self { Some((columns, from)) } else { None }
    }

    /// The columns that it reads, each once.
    pub fn columns(&self) -> Vec<ColumnId> {
        let mut columns = match self {
            Self::Range { columns, .. } => columns.clone(),
            Self::List { column, .. } => vec![*column],
            Self::All(parts) | Self::Any(parts) => parts.iter().flat_map(Self::columns).collect(),
            Self::Not(inner) => inner.columns(),
        };
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// The same bounds over other columns. `None` if one has no counterpart.
    pub fn over(&self, other: &impl Fn(ColumnId) -> Option<ColumnId>) -> Option<Self> {
        let each = |parts: &[Self]| parts.iter().map(|part| part.over(other)).collect::<Option<_>>();
        Some(match self {
            Self::Range { columns, from, to } => {
                let columns = columns.iter().map(|id| other(*id)).collect::<Option<_>>()?;
                Self::Range { columns, from: from.clone(), to: to.clone() }
            }
            Self::List { column, values } => Self::List { column: other(*column)?, values: values.clone() },
            Self::All(parts) => Self::All(each(parts)?),
            Self::Any(parts) => Self::Any(each(parts)?),
            Self::Not(inner) => Self::Not(inner.over(other)?.into()),
        })
    }

    /// Whether it is plain that no row is within both.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All(parts), other) | (other, Self::All(parts)) => parts.iter().any(|it| it.is_apart_from(other)),
            (Self::Range { columns, from, to }, Self::Range { columns: others, from: start, to: end }) => {
                columns == others && (to <= start || end <= from)
            }
            (Self::List { column, values }, Self::List { column: other, values: others }) => {
                column == other && !values.iter().any(|value| others.contains(value))
            }
            _ => false,
        }
    }

    /// Whether rows with such values are within. `None` if some may be and some not.
    pub fn judge(&self, spans: &[(ColumnId, Span)]) -> Option<bool> {
        static UNKNOWN: Span = Span::UNKNOWN;
        let span = |id: &ColumnId| spans.iter().find(|(known, _)| known == id).map_or(&UNKNOWN, |(_, span)| span);
        match self {
            Self::Range { columns, from, to } => {
                let values = || columns.iter().filter_map(|id| span(id).values.as_ref());
                let (least, greatest) = (|| values().map(|it| &it.0), || values().map(|it| &it.1));
                if values().count() < columns.len() || greatest().lt(from) || least().ge(to) {
                    return Some(false);
                }
                (least().ge(from) && greatest().lt(to) && !columns.iter().any(|id| span(id).has_null)).then_some(true)
            }
            Self::List { column, values: listed } => {
                let Span { has_null, values } = span(column);
                let Some((least, greatest)) = values else { return Some(listed.contains(&None)) };
                let has_some = listed.iter().flatten().any(|value| least <= value && value <= greatest);
                let is_sure = (!has_some || least == greatest) && (!has_null || listed.contains(&None) == has_some);
                is_sure.then_some(has_some)
            }
            Self::All(parts) | Self::Any(parts) => {
                let (deciding, mut is_sure) = (matches!(self, Self::Any(_)), true);
                for part in parts {
                    match part.judge(spans) {
                        Some(answer) if answer == deciding => return Some(deciding),
                        answer => is_sure &= answer.is_some(),
                    }
                }
                is_sure.then_some(!deciding)
            }
            Self::Not(inner) => inner.judge(spans).map(|is_within| !is_within),
        }
    }

    /// [`Self::judge`] for each of `rows` stored rows, of which these are the [`Self::columns`].
    pub fn judge_rows(&self, columns: &[(ColumnId, ArrayRef)], rows: usize) -> Vec<Option<bool>> {
        let mut spans = Vec::new();
        let judge = |row| {
            spans.clear();
            spans.extend(columns.iter().map(|(id, values)| (*id, Span::of_row(values, row))));
            self.judge(&spans)
        };
        (0..rows).map(judge).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Date32Array, Int32Array};

    use super::Datum::{Max, Min, Number};
    use super::*;

    const A: ColumnId = ColumnId(1);
    const B: ColumnId = ColumnId(2);

    fn range(from: Datum, to: Datum) -> Bounds {
        Bounds::Range { columns: vec![A], from: vec![from], to: vec![to] }
    }

    #[test]
    fn a_stored_date_is_judged_only_where_all_that_it_may_stand_for_agree() {
        let days: ArrayRef = Arc::new(Date32Array::from(vec![Some(5), Some(10), Some(LAST_DAY), None]));
        let judge = |bounds: Bounds| bounds.judge_rows(&[(A, days.clone())], 4);
        let (yes, no) = (Some(true), Some(false));
        assert_eq!(judge(range(Min, Number(10))), [yes, no, no, no]);
        assert_eq!(judge(range(Number(10), Max)), [no, yes, yes, None]);
        assert_eq!(judge(range(Number(10), Datum::INFINITY)), [no, yes, None, None]);
        assert_eq!(judge(Bounds::Not(range(Min, Number(10)).into())), [no, yes, yes, yes]);
    }

    #[test]
    fn the_answer_for_a_span_is_that_of_every_row_in_it() {
        let pair = Bounds::Range { columns: vec![A, B], from: vec![Number(1), Number(2)], to: vec![Number(3), Min] };
        let list = Bounds::List { column: B, values: vec![Some(Number(1)), None] };
        let default = Bounds::EVERYTHING.without(Bounds::any(vec![pair.clone(), list.clone()]));
        let spans = (0..4).flat_map(|least| (least..4).flat_map(move |most| [false, true].map(|it| (least, most, it))));
        let spans: Vec<(i32, i32, bool)> = spans.collect();
        let span = |(least, most, has_null): (i32, i32, bool)| {
            Span::stored(&DataType::Int32, Some((Number(least.into()), Number(most.into()))), has_null)
        };
        let values =
            |(least, most, has_null)| (least..=most).map(Some).chain([None].into_iter().filter(move |_| has_null));
        for (&a, &b) in spans.iter().flat_map(|a| spans.iter().map(move |b| (a, b))) {
            let rows = || values(a).flat_map(|a| values(b).map(move |b| (a, b)));
            let in_pair = |row| matches!(row, (Some(a), Some(b)) if (1, 2) <= (a, b) && a < 3);
            let in_list = |(_, b): (Option<i32>, Option<i32>)| b.is_none_or(|b| b == 1);
            let columns: [(ColumnId, ArrayRef); 2] = [
                (A, Arc::new(rows().map(|row| row.0).collect::<Int32Array>())),
                (B, Arc::new(rows().map(|row| row.1).collect::<Int32Array>())),
            ];
            let cases: [(&Bounds, &dyn Fn(_) -> bool); 3] =
                [(&pair, &in_pair), (&list, &in_list), (&default, &|row| !in_pair(row) && !in_list(row))];
            for (bounds, is_within) in cases {
                let expected: Vec<_> = rows().map(|row| Some(is_within(row))).collect();
                assert_eq!(bounds.judge_rows(&columns, expected.len()), expected);
                let together = bounds.judge(&[(A, span(a)), (B, span(b))]);
                assert!(together.is_none() || expected.iter().all(|row| *row == together), "{bounds:?} {a:?} {b:?}");
            }
        }
    }

    #[test]
    fn ranges_that_meet_become_one() {
        let ranges = |all: &[(i64, i64)]| all.iter().map(|it| range(Number(it.0), Number(it.1))).collect::<Vec<_>>();
        assert_eq!(Bounds::any(ranges(&[(7, 9), (2, 5), (0, 2), (3, 4)])), Bounds::Any(ranges(&[(0, 5), (7, 9)])));
    }
}
