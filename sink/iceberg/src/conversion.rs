//! How to read the files that were written before a change of a table's columns, until they are rewritten.
//!
//! Other engines would read wrong values there, so a version whose shape has a conversion is never published.

use std::sync::Arc;

use alluvia_model::{ColumnType, Error, Result};
use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Conversion {
    /// Each with the id of the field that it stands in for.
    pub fills: Vec<(i32, Fill)>,
    /// The fields that a member's files may have and its columns do not. They may live on in the other members.
    pub gone: Vec<i32>,
}

/// What a column has in the files that lack its field.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fill {
    /// An array of one, as an Arrow IPC stream in Base64.
    Default(String),
    /// The column's values under an earlier type or name. That field may have a fill too.
    Field(i32),
}

impl Conversion {
    pub fn is_empty(&self) -> bool {
        self.fills.is_empty() && self.gone.is_empty()
    }

    /// The fill of a field, then that of the field which it names, and so on. A field that was named gets no fill
    /// afterwards, so they end.
    pub fn chain(&self, field: i32) -> impl Iterator<Item = &(i32, Fill)> {
        let of = move |field: i32| self.fills.iter().find(|(known, _)| *known == field);
        std::iter::successors(of(field), move |(_, fill)| if let Fill::Field(next) = fill { of(*next) } else { None })
    }
}

impl Fill {
    pub fn default_of(value: &ArrayRef) -> Result<Self> {
        let batch = RecordBatch::try_from_iter([("default", value.clone())])?;
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&batch)?;
        Ok(Self::Default(BASE64_STANDARD.encode(writer.into_inner()?)))
    }
}

pub fn decode_default(text: &str) -> Result<ArrayRef> {
    let bytes = BASE64_STANDARD.decode(text).map_err(Error::bug)?;
    let batch = StreamReader::try_new(&bytes[..], None)?.next().transpose()?;
    batch.and_then(|batch| batch.columns().first().cloned()).ok_or_else(|| Error::bug("a default has no value"))
}

/// Whether [`convert`] takes values from one type to the other.
pub fn converts(from: &ColumnType, to: &ColumnType) -> bool {
    use ColumnType::{Decimal, List, Text, Timestamp, TimestampTz};
    match (from, to) {
        (List(from), List(to)) => converts(from, to),
        (Decimal { .. }, Decimal { .. } | Text) | (Timestamp | TimestampTz, Timestamp | TimestampTz) => true,
        _ => false,
    }
}

/// A number keeps its value, and as text has its shortest spelling. A timestamp keeps its microseconds.
pub fn convert(values: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    if let (Some(lists), DataType::List(field)) = (values.as_list_opt::<i32>(), to) {
        let elements = convert(lists.values(), field.data_type())?;
        let lists = ListArray::try_new(field.clone(), lists.offsets().clone(), elements, lists.nulls().cloned());
        return Ok(Arc::new(lists?));
    }
    let cast = || cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() });
    match (values.data_type(), to, values.as_primitive_opt::<TimestampMicrosecondType>()) {
        (_, DataType::Timestamp(..), Some(times)) => Ok(Arc::new(times.clone().with_data_type(to.clone()))),
        (DataType::Decimal128(_, 1..), DataType::Utf8, _) => {
            let texts = cast()?;
            let texts = texts.as_string::<i32>().iter().map(|it| Some(it?.trim_end_matches('0').trim_end_matches('.')));
            Ok(Arc::new(texts.collect::<StringArray>()))
        }
        _ => cast(),
    }
}
