//! A published table as plain values, to compare with the model's.

use std::collections::BTreeMap;

use alluvia_iceberg::Checkpoint;
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::TimestampMicrosecondType;
use arrow::util::display::{ArrayFormatter, FormatOptions};

use super::database::{Row, Table, text_of};

/// The values that are not NULL, as text, by column name. A time is its microseconds.
pub type Values = BTreeMap<String, String>;

/// Empty if there is no such table.
pub fn read(checkpoint: &Checkpoint, name: &str) -> Vec<Values> {
    if !checkpoint.has_table(name) {
        return Vec::new();
    }
    let view = checkpoint.table(name).unwrap();
    let batches = view.scan(&Vec::from_iter(0..view.spec().schema.columns.len())).unwrap();
    let mut rows: Vec<_> = batches.flat_map(|batch| values(&batch.unwrap())).collect();
    rows.sort();
    rows
}

fn values(batch: &RecordBatch) -> Vec<Values> {
    let (mut rows, options) = (vec![Values::new(); batch.num_rows()], FormatOptions::new());
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let (formatter, times) =
            (ArrayFormatter::try_new(column, &options).unwrap(), column.as_primitive_opt::<TimestampMicrosecondType>());
        for (at, row) in rows.iter_mut().enumerate().filter(|(at, _)| column.is_valid(*at)) {
            let text = times.map_or_else(|| formatter.value(at).to_string(), |times| times.value(at).to_string());
            let is_padded = field.name() == "price" && text.contains('.');
            let text = if is_padded { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text };
            row.insert(field.name().clone(), text);
        }
    }
    rows
}

/// A source's row under its table's column names.
pub fn named(table: &Table, row: &Row) -> Values {
    let columns = table.schema.columns.iter();
    columns.filter_map(|column| Some((column.name.clone(), text_of(column, *row.get(&column.id)?)))).collect()
}

pub fn only(row: &Values, columns: &[&str]) -> Values {
    columns.iter().filter_map(|name| Some(((*name).to_owned(), row.get(*name)?.clone()))).collect()
}

pub fn number(row: &Values, column: &str) -> Option<i64> {
    row.get(column).map(|text| text.parse().unwrap())
}
