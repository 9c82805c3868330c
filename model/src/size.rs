//! How much memory rows take. Unlike Arrow's measures, these leave out what a slice does not show.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::DataType;

/// About how many bytes the values in `rows` take.
pub fn value_bytes(array: &dyn Array, rows: Range<usize>) -> usize {
    let span = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    match array.data_type() {
        DataType::Utf8 => 4 * rows.len() + span(array.as_string::<i32>().value_offsets()).len(),
        DataType::Binary => 4 * rows.len() + span(array.as_binary::<i32>().value_offsets()).len(),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            4 * rows.len() + value_bytes(list.values(), span(list.value_offsets()))
        }
        DataType::Struct(_) => row_bytes(array.as_struct().columns(), rows),
        other => other.primitive_width().unwrap_or(1) * rows.len(),
    }
}

pub fn row_bytes(columns: &[ArrayRef], rows: Range<usize>) -> usize {
    columns.iter().map(|column| value_bytes(column, rows.clone())).sum()
}

/// Cuts rows into consecutive ranges, each with its size. Only a range of one row is larger than `max_bytes`.
pub fn split_by_size(columns: &[ArrayRef], rows: Range<usize>, max_bytes: usize) -> Vec<(Range<usize>, usize)> {
    let bytes = row_bytes(columns, rows.clone());
    if bytes <= max_bytes || rows.len() <= 1 {
        return vec![(rows, bytes)];
    }
    let middle = rows.start.midpoint(rows.end);
    [rows.start..middle, middle..rows.end].into_iter().flat_map(|it| split_by_size(columns, it, max_bytes)).collect()
}
