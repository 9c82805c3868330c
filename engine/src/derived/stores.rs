//! Where derived tables are written, and where their inputs are scanned.

use std::collections::BTreeMap;

use alluvia_iceberg::Writer;
use alluvia_model::{Batches, Delta, Fetched, Key, Result, StoredRows, TableRef, TableSchema, TableStore};
use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::cast;

pub struct Stores {
    pub writer: Writer,
    /// The names of the inputs that lanes write.
    pub replicated: BTreeMap<TableRef, String>,
}

impl StoredRows for Stores {
    fn contains(&self, table: TableRef, keys: &[Key]) -> Result<Vec<bool>> {
        self.writer.contains(table, keys)
    }

    fn fetch(&self, table: TableRef, keys: &[Key], columns: &[usize]) -> Result<Fetched> {
        self.writer.fetch(table, keys, columns)
    }

    fn fetch_within(
        &self,
        table: TableRef,
        keys: &[Key],
        columns: &[usize],
        max_bytes: usize,
    ) -> Result<Option<Fetched>> {
        self.writer.fetch_within(table, keys, columns, max_bytes)
    }

    fn piece_bytes(&self) -> usize {
        self.writer.piece_bytes()
    }

    fn scan(&self, table: TableRef, columns: &[usize]) -> Result<Batches> {
        match self.replicated.get(&table) {
            Some(name) => self.writer.sink().scan(name, columns),
            None => self.writer.scan(table, columns),
        }
    }
}

impl TableStore for Stores {
    fn apply(&mut self, delta: Delta) -> Result<()> {
        self.writer.apply(delta)
    }

    fn truncate(&mut self, table: TableRef) -> Result<()> {
        self.writer.truncate(table)
    }
}

/// A member's rows as readers see them in its merged table.
pub fn as_merged(rows: &RecordBatch, merged: &TableSchema) -> Result<RecordBatch> {
    let columns = merged.columns.iter().map(|column| match rows.column_by_name(&column.name) {
        Some(values) => cast(values, &column.kind.arrow()),
        None => Ok(new_null_array(&column.kind.arrow(), rows.num_rows())),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(merged.arrow(), columns.collect::<Result<_, _>>()?, &options)?)
}
