//! One spelling for all the texts that the source holds to be equal.

use std::borrow::Cow;
use std::sync::Arc;

use alluvia_model::{Collation, Column, Comparison, Error, PLAIN, Result};
use alluvia_sql::{Purpose, Type, registry};
use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;

/// As far as the text is plain: with no padding, and only characters that no collation equates but by ASCII case.
pub fn plain_start(text: &str) -> &str {
    let is_odd = |character| !PLAIN.iter().any(|plain| plain.contains(&character));
    text[..text.find(is_odd).unwrap_or(text.len())].trim_end_matches(' ')
}

/// A column's texts, spelled alike where its collation holds them to be equal. The weights must have been learned.
pub fn respell(texts: &ArrayRef, column: &Column) -> Result<ArrayRef> {
    let collation = column.collation.as_deref().and_then(Collation::known);
    let collation = collation.ok_or_else(|| Error::bug(format!("the collation of `{}` is not known", column.name)))?;
    let texts = cast(texts, &DataType::Utf8)?;
    Ok(Arc::new(texts.as_string::<i32>().iter().map(|text| Some(collation.respell(text?))).collect::<StringArray>()))
}

/// As Postgres does it for a `citext`: each letter by itself, so that a final sigma is a sigma.
pub fn lower_case(texts: &ArrayRef) -> Result<ArrayRef> {
    Ok(registry().keys(texts, &Type::Citext, Purpose::Equality)?)
}

/// Bytes that sort as numbers do, given their text.
pub fn order_of_numbers(texts: &ArrayRef) -> Result<ArrayRef> {
    let keys = registry().keys(texts, &Type::NUMERIC, Purpose::Order);
    keys.map_err(|_| Error::table("a column of numbers has a value that is no number").remedy("sort by another column"))
}

/// The values as text, spelled alike where `comparison` holds them to be equal.
pub fn canonical_text(values: &ArrayRef, comparison: &Comparison) -> Result<ArrayRef> {
    let texts = cast(values, &DataType::Utf8)?;
    let respell: fn(&str) -> Cow<'_, str> = match comparison {
        Comparison::Exact | Comparison::Other(_) => return Ok(texts),
        Comparison::IgnoreCase | Comparison::Collated => |text| text.to_lowercase().into(),
        Comparison::IgnorePadding => |text| text.trim_end_matches(' ').into(),
        Comparison::Number => {
            |text| if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.into()
        }
    };
    Ok(Arc::new(texts.as_string::<i32>().iter().map(|text| text.map(respell)).collect::<StringArray>()))
}
