//! A table's Parquet files, and its Puffin files of deletion vectors.

mod checksums;
mod deletes;
mod examine;
mod large;
mod puffin;
mod read;
mod sink;
mod source;
mod tuning;
mod wide;
mod write;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

pub use checksums::{Checksums, footer_start};
pub use deletes::{read_deletes, write_deletes};
pub use examine::{Condition, examine};
pub use puffin::{Deleted, Puffin, Vector, write_vectors};
pub use read::{READ_BATCH_BYTES, open_rows, read_rows, scan};
use roaring::RoaringBitmap;
pub use tuning::{Encodings, FileEstimate, SHAPED_FROM_ROWS};
pub use write::DataWriter;

use crate::format::Metrics;
use crate::names::Held;
use crate::partition::Partition;
use crate::row_lineage::Lineage;

/// A file with more rows is not read, so that two files' positions together fit in 32 bits.
pub const MAX_READ_ROWS: u64 = i32::MAX as u64;

/// Tells files apart within this process. A later file has a greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId(u64);

impl FileId {
    pub fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// A data file, a delete file or a deletion vector. None changes once it is written.
pub struct StoredFile {
    pub id: FileId,
    pub held: Held,
    pub rows: u64,
    pub bytes: u64,
    pub partition: Arc<Partition>,
    /// The field ids that its rows ascend by.
    pub sorted_by: Arc<[i32]>,
    pub metrics: Metrics,
    /// Of a deletion vector, whose location and bytes are those of the Puffin file that it shares with others.
    pub vector: Option<Box<Vector>>,
    /// Of a data file, from the commit that publishes it in format version 3.
    pub lineage: OnceLock<Lineage>,
}

impl StoredFile {
    pub fn location(&self) -> &str {
        self.held.location()
    }

    /// A hash of its name without its folders.
    pub fn digest(&self) -> u64 {
        crate::names::name_hash(self.location()) as u64
    }

    pub fn rows_except(&self, deleted: &RoaringBitmap) -> RoaringBitmap {
        let mut rows = RoaringBitmap::new();
        rows.insert_range(0..self.rows as u32);
        rows - deleted
    }
}
