//! From batches in any order to sorted, indexed data files.

mod loader;
mod output;
mod scatter;
mod sort;
mod spill;

use arrow::array::RecordBatch;
pub use loader::{Loaded, Loader};
pub use output::{Destination, Output, TARGET_FILE_BYTES, Written};
pub use scatter::Scatter;
pub use sort::{Chunk, ClusterKeys, Sorter};
pub use spill::Spill;

/// Rows go to the Parquet writer in chunks of about this size.
pub const CHUNK_ROWS: usize = 8192;
pub const CHUNK_BYTES: usize = 1 << 20;

/// Counts only the batch's rows, and not whatever else its buffers hold.
pub fn bytes_of(batch: &RecordBatch) -> usize {
    let bytes = |column: &arrow::array::ArrayRef| column.to_data().get_slice_memory_size();
    batch.columns().iter().map(|column| bytes(column).unwrap_or_else(|_| column.get_array_memory_size())).sum()
}

/// Gathers batches until they are worth sorting and writing.
pub struct Buffer {
    batches: Vec<RecordBatch>,
    bytes: usize,
    max_bytes: usize,
}

impl Buffer {
    /// What sorting takes for each row: its place in a partition, its sort key, and that key's prefix.
    const SORT_BYTES: usize = 56;
    /// What an array takes beside its values, which counts where a batch has few rows.
    const ARRAY_BYTES: usize = 256;
    /// Keeps any rows of one buffer within Arrow's 32-bit offsets.
    const MAX_BYTES: usize = 1 << 30;

    pub fn new(memory_bytes: usize) -> Self {
        Self { batches: Vec::new(), bytes: 0, max_bytes: memory_bytes.min(Self::MAX_BYTES) }
    }

    pub fn bytes_for(batch: &RecordBatch) -> usize {
        bytes_of(batch) + batch.num_rows() * Self::SORT_BYTES + batch.num_columns() * Self::ARRAY_BYTES
    }

    /// Returns the earlier batches if this one does not fit with them.
    pub fn push(&mut self, batch: RecordBatch) -> Option<Vec<RecordBatch>> {
        let bytes = Self::bytes_for(&batch);
        let full = (self.bytes + bytes > self.max_bytes).then(|| self.take());
        self.bytes += bytes;
        self.batches.push(batch);
        full
    }

    pub fn is_overfull(&self) -> bool {
        self.bytes > self.max_bytes
    }

    pub fn take(&mut self) -> Vec<RecordBatch> {
        self.bytes = 0;
        std::mem::take(&mut self.batches)
    }
}
