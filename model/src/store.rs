//! The contract between the pipeline's operators and the sink.

use arrow::array::RecordBatch;

use crate::{Deferred, Generated, Key, Result, Rows, TableRef, row_bytes};

/// A larger piece would save few files.
pub const MAX_PIECE_BYTES: usize = 32 << 20;

/// Netted changes to one table. Rows already stored are removed first, and then `upserts` are added, all of them.
#[derive(Clone, Debug)]
pub struct Delta {
    pub table: TableRef,
    /// With `Identity::Key`, each also removes the stored rows that have its key.
    pub upserts: RecordBatch,
    /// With `Identity::Key`, each removes every stored row that has it, and there need be none. With
    /// `Identity::WholeRow`, each removes one row, and finding none is a `Recopy` error.
    pub deletes: Vec<Key>,
    /// The key of each of `upserts`, if the producer has them already. Otherwise each reader works them out.
    pub keys: Option<Vec<Key>>,
}

impl Delta {
    pub fn new(table: TableRef, upserts: RecordBatch, deletes: Vec<Key>) -> Self {
        Self { table, upserts, deletes, keys: None }
    }
}

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

/// Rows found by key, in no particular order.
#[derive(Clone, Debug)]
pub struct Fetched {
    pub rows: RecordBatch,
    /// For each row, the position of its key among those asked for.
    pub key_indices: Vec<u32>,
}

/// A table's rows with every write so far, published or not.
pub trait StoredRows {
    fn contains(&self, table: TableRef, keys: &[Key]) -> Result<Vec<bool>>;

    /// The given columns, by ascending position, of the rows that have these distinct keys. The caller bounds the
    /// memory by how many it asks for.
    fn fetch(&self, table: TableRef, keys: &[Key], columns: &[usize]) -> Result<Fetched>;

    /// As [`Self::fetch`], but `None` if the rows take more than `max_bytes`. It stops reading as soon as that shows.
    fn fetch_within(
        &self,
        table: TableRef,
        keys: &[Key],
        columns: &[usize],
        max_bytes: usize,
    ) -> Result<Option<Fetched>> {
        let fetched = self.fetch(table, keys, columns)?;
        Ok((row_bytes(fetched.rows.columns(), 0..fetched.rows.num_rows()) <= max_bytes).then_some(fetched))
    }

    /// How many bytes of rows an operator should read back or build before it hands them on.
    fn piece_bytes(&self) -> usize {
        MAX_PIECE_BYTES
    }

    /// The given columns, by ascending position, of every row as it is now. Later writes do not show in it, and it
    /// may be read on another thread.
    fn scan(&self, table: TableRef, columns: &[usize]) -> Result<Batches>;
}

/// Where operators write. Nothing shows to readers until the engine publishes it.
pub trait TableStore: StoredRows {
    /// Each call writes a file for every partition that it touches, so deltas should be as large as memory allows.
    fn apply(&mut self, delta: Delta) -> Result<()>;

    fn truncate(&mut self, table: TableRef) -> Result<()>;
}

/// Asks the source for a value that the log left out and the warehouse never stored.
pub trait SourceRows {
    /// The source's present rows for these keys (its identifying columns, by name). They may be newer than the
    /// change in hand, so the engine publishes nothing until the log has passed the moment of the read.
    fn read(&mut self, keys: &RecordBatch) -> Result<Vec<Rows>>;

    /// Works out values that all have one generator. If any is unsure, publishing waits as it does after a read.
    fn generate(&mut self, values: &[&Deferred]) -> Result<Generated>;
}
