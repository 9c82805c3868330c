//! Numbers with no declared scale, which are stored *by value*: as a decimal of 38 digits whose scale holds them all,
//! or else as text in their shortest spelling. Either way equal numbers are stored alike, so keys keep matching when a
//! column passes from one form to another.

mod digits;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvia_model::{Column, ColumnId, ColumnType, Comparison, MAX_PRECISION, Result, SourceType};
use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, ListArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};

pub use self::digits::Digits;
use self::digits::{shortest, unscaled};

/// The digits that some columns must have room for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Needs(pub(crate) BTreeMap<ColumnId, Digits>);

impl Needs {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn extend(&mut self, more: Self) {
        for (column, digits) in more.0 {
            let known = self.0.entry(column).or_default();
            *known = digits.max(*known);
        }
    }

    /// The values are numbers of any type, their texts, or lists of either.
    pub fn add(&mut self, column: ColumnId, values: &ArrayRef) -> Result<()> {
        if let Some(lists) = values.as_list_opt::<i32>() {
            return self.add(column, lists.values());
        }
        let (texts, known) = (cast(values, &DataType::Utf8)?, self.0.entry(column).or_default());
        *known = texts.as_string::<i32>().iter().flatten().map(Digits::of).fold(*known, Digits::max);
        Ok(())
    }

    /// As [`Self::add`], for every number that these decimals' type has between them.
    pub(crate) fn add_between(&mut self, column: ColumnId, extremes: &ArrayRef) -> Result<()> {
        let fraction = match extremes.data_type() {
            _ if extremes.is_empty() => Digits::default(),
            DataType::Decimal128(_, scale) => Digits::after_point(scale.cast_unsigned()),
            _ => Digits::UNBOUNDED,
        };
        self.extend(Self([(column, fraction)].into()));
        self.add(column, extremes)
    }
}

/// The type that has room for these digits, in as many lists as `like`. It is `like` if that is a decimal that does.
pub fn holding(digits: Digits, like: &ColumnType) -> ColumnType {
    match like {
        ColumnType::List(element) => ColumnType::List(Box::new(holding(digits, element))),
        ColumnType::Decimal { scale, .. } if digits.fits(*scale) => like.clone(),
        _ => digits.scale().map_or(ColumnType::Text, |scale| ColumnType::Decimal { precision: MAX_PRECISION, scale }),
    }
}

/// A column as it is when it is stored by value in this type.
pub fn held_as(column: &Column, kind: &ColumnType) -> Column {
    let comparison = if is_text(kind) { Comparison::Number } else { Comparison::Exact };
    Column { kind: kind.clone(), comparison, source_type: SourceType::Numeric, ..column.clone() }
}

pub fn as_text(kind: &ColumnType) -> ColumnType {
    if let ColumnType::List(element) = kind { ColumnType::List(Box::new(as_text(element))) } else { ColumnType::Text }
}

pub fn is_text(kind: &ColumnType) -> bool {
    *kind.innermost() == ColumnType::Text
}

/// Numbers in their shortest spelling. Any other text stays as it is.
pub fn spelled(values: &ArrayRef) -> Result<ArrayRef> {
    within_lists(values, &mut |values| {
        let texts = cast(values, &DataType::Utf8)?;
        let texts = texts.as_string::<i32>().iter().map(|text| text.map(|it| shortest(it).unwrap_or(it.into())));
        Ok(Arc::new(texts.collect::<StringArray>()))
    })
}

/// Numbers as a column of this type stores them, and whether it holds them all. The others become NULL.
pub fn fitted(values: &ArrayRef, kind: &ColumnType) -> Result<(ArrayRef, bool)> {
    let &ColumnType::Decimal { precision, scale } = kind.innermost() else { return Ok((spelled(values)?, true)) };
    if *values.data_type() == kind.arrow() {
        return Ok((values.clone(), true));
    }
    let mut holds_all = true;
    let stored = within_lists(values, &mut |values| {
        let texts = cast(values, &DataType::Utf8)?;
        let numbers: Decimal128Array = texts.as_string::<i32>().iter().map(|text| unscaled(text?, scale)).collect();
        holds_all = numbers.null_count() == texts.null_count();
        Ok(Arc::new(numbers.with_precision_and_scale(precision, scale.cast_signed())?))
    })?;
    Ok((stored, holds_all))
}

/// A stored column's values as the slots of a plan have them, which for numbers that are stored by value is as text.
pub fn unpacked(values: &ArrayRef, column: &Column, wanted: &ColumnType) -> Result<ArrayRef> {
    if column.source_type == SourceType::Numeric && is_text(wanted) { spelled(values) } else { Ok(values.clone()) }
}

fn within_lists(values: &ArrayRef, convert: &mut dyn FnMut(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let Some(lists) = values.as_list_opt::<i32>() else { return convert(values) };
    let elements = within_lists(lists.values(), convert)?;
    let field = Arc::new(Field::new("element", elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, lists.offsets().clone(), elements, lists.nulls().cloned())?))
}
