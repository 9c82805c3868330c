//! Where derived tables are written, and where their inputs are scanned.

use alluvia_iceberg::Writer;
use alluvia_model::{Batches, Delta, Fetched, Key, Result, StoredRows, TableId, TableRef, TableSchema, TableStore};
use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::cast;

use super::inputs::Input;

pub struct Stores {
    pub writer: Writer,
    /// The names of the inputs that lanes write, each at the place that is its handle's id.
    replicated: Vec<String>,
}

impl Stores {
    pub fn new(writer: Writer) -> Self {
        Self { writer, replicated: Vec::new() }
    }

    /// What the operators know a lane's table by, whichever generations and members it has. No generation has number 0.
    pub fn handle(&mut self, name: &str) -> TableRef {
        let at = self.replicated.iter().position(|known| known == name).unwrap_or_else(|| {
            self.replicated.push(name.to_owned());
            self.replicated.len() - 1
        });
        TableRef { id: TableId(at as u32), generation: 0 }
    }

    /// As [`Self::handle`], but a denormalized table that a view reads goes by its generation.
    pub fn handle_of(&mut self, name: &str, input: &Input) -> TableRef {
        if input.plans.is_empty() { input.table } else { self.handle(name) }
    }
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
        match self.replicated.get(table.id.0 as usize).filter(|_| table.generation == 0) {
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
