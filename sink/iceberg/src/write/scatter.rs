//! Tells which of a load's rows would make small files if they were written now.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::sort::PartitionRows;
use crate::partition::Partition;

/// Rows that take this much of a buffer are worth a file.
const FILE_FROM_BYTES: usize = 2 << 20;
/// A partition whose rows came in stretches of this many is likely to have come whole.
const STRETCH_ROWS: u64 = 16;

/// It is shared by all that load one generation.
#[derive(Clone, Default)]
pub struct Scatter {
    /// The partitions that were taken to have come whole. Each gets that chance once.
    tried: Arc<Mutex<HashSet<Arc<Partition>>>>,
}

impl Scatter {
    /// Takes out the partitions that should wait for more rows. Together they all take `bytes` of a buffer, and
    /// `usual_bytes` is what the load's buffers hold, which is more if this one is its last.
    pub fn take_small(&self, all: &mut Vec<PartitionRows>, bytes: usize, usual_bytes: usize) -> Vec<PartitionRows> {
        let is_unpartitioned = all.iter().all(|it| it.partition.scheme.is_empty());
        if is_unpartitioned || usual_bytes / all.len() >= FILE_FROM_BYTES {
            return Vec::new();
        }
        let row_bytes = bytes as u64 / all.iter().map(PartitionRows::rows).sum::<u64>();
        let mut tried = self.tried.lock();
        let is_small = |it: &mut PartitionRows| {
            it.rows() * row_bytes < FILE_FROM_BYTES as u64
                && !(it.stretches() * STRETCH_ROWS <= it.rows() && tried.insert(it.partition.clone()))
        };
        all.extract_if(.., is_small).collect()
    }
}
