//! Selecting rows by key.

use std::collections::HashSet;

use alluvia_model::{BadValue, Key, Result, Rows, keys_of};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Float64Type, TimeUnit};
use arrow::util::display::array_value_to_string;

use super::read::{Failure, Selection};
use crate::catalog::{ColumnDef, Kind};
use crate::connection::{Connection, quote, text_literal};
use crate::server::Server;

const KEYS_PER_QUERY: usize = 500;

/// `keys` names its columns. `suffix` ends each query.
pub async fn read<F: Future<Output = Result<(), Failure>>>(
    selection: &Selection,
    server: &Server,
    connection: &mut Connection,
    keys: &RecordBatch,
    suffix: &str,
    send: impl Fn(Rows) -> F,
) -> Result<(), Failure> {
    let names: Vec<&str> = keys.schema_ref().fields().iter().map(|field| field.name().as_str()).collect();
    for start in (0..keys.num_rows()).step_by(KEYS_PER_QUERY) {
        let keys = keys.slice(start, KEYS_PER_QUERY.min(keys.num_rows() - start));
        let mut tests = vec![Vec::new(); keys.num_rows()];
        for (name, values) in names.iter().zip(keys.columns()) {
            for (test, literal) in tests.iter_mut().zip(literals(selection.column(name)?, values)?) {
                test.push(format!("{} <=> {literal}", quote(name)));
            }
        }
        let condition = tests.iter().map(|tests| tests.join(" AND ")).collect::<Vec<_>>().join(" OR ") + suffix;
        let wanted = keys_of(keys.columns())?.into_iter().collect();
        let send_exact = |rows| {
            let sending = exact(rows, &names, &wanted).map(&send);
            async { sending?.await }
        };
        selection.read(server, connection, &condition, None, send_exact).await?;
    }
    Ok(())
}

/// Under a collation, asking for `a` also finds `A`, which is another key to the warehouse.
fn exact(Rows { batch, bad_values }: Rows, names: &[&str], wanted: &HashSet<Key>) -> Result<Rows> {
    let columns: Vec<_> = names.iter().filter_map(|name| batch.column_by_name(name).cloned()).collect();
    let is_wanted: Vec<bool> = keys_of(&columns)?.iter().map(|key| wanted.contains(key)).collect();
    let moved = |bad: BadValue| BadValue { row: is_wanted[..bad.row].iter().filter(|is| **is).count(), ..bad };
    let bad_values = bad_values.into_iter().filter(|bad| is_wanted[bad.row]).map(moved).collect();
    Ok(Rows { batch: filter_record_batch(&batch, &BooleanArray::from(is_wanted))?, bad_values })
}

/// Each value as SQL that compares with the column exactly, and by its index.
pub fn literals(column: &ColumnDef, values: &ArrayRef) -> Result<Vec<String>> {
    let values = match values.data_type() {
        DataType::Float32 => cast(values, &DataType::Float64)?,
        DataType::Timestamp(..) => {
            cast(&cast(values, &DataType::Int64)?, &DataType::Timestamp(TimeUnit::Microsecond, None))?
        }
        _ => values.clone(),
    };
    let literal = |row| {
        if values.is_null(row) {
            return Ok("NULL".to_owned());
        }
        let text = array_value_to_string(&values, row)?;
        Ok(match (&column.kind, values.data_type()) {
            (Kind::Decimal { .. }, _) if text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'.')) => text,
            (_, DataType::Float64) => format!("{:e}", values.as_primitive::<Float64Type>().value(row)),
            (_, DataType::Binary) => format!("x'{text}'"),
            (_, DataType::Date32 | DataType::Timestamp(..)) => format!("'{}'", text.replace('T', " ")),
            (_, DataType::Utf8) => text_literal(&text),
            _ => text,
        })
    };
    (0..values.len()).map(literal).collect()
}
