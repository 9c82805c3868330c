//! The memory that describing the tables takes: their live files, and the positions of their deleted rows.
//!
//! Every look-up and commit needs those, so they cannot spill. Instead the buffers make room for them. The buffers that
//! are [fitted](Footprint::fit) have about half of the limit, and give up at most half of theirs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use alluvia_model::TableRef;
use parking_lot::Mutex;

use crate::version::{LiveFile, Version};

/// What a file takes beside its name and its metrics, in the versions and manifests that have it.
const FILE_BYTES: usize = 512;
/// It is counted in steps of the limit, so that a small pipeline's buffers never change.
const STEPS: usize = 64;
const MOST_STEPS: usize = STEPS / 4;

#[derive(Default)]
pub struct Footprint {
    counted: Mutex<Counted>,
    steps: AtomicUsize,
}

#[derive(Default)]
struct Counted {
    by_table: HashMap<TableRef, usize>,
    total: usize,
    limit: Option<usize>,
    has_warned: bool,
}

/// Cleanup has a second copy of the name, and the delete files one of the positions.
fn bytes_of(live: &LiveFile) -> usize {
    FILE_BYTES + live.file.metrics.bytes() + 2 * (live.file.location().len() + live.deleted.serialized_size())
}

impl Footprint {
    pub fn set_limit(&self, bytes: usize) {
        let mut counted = self.counted.lock();
        counted.limit = Some(bytes);
        self.review(&mut counted);
    }

    /// These are now all the versions that a generation has.
    pub fn count<'a>(&self, table: TableRef, versions: impl IntoIterator<Item = &'a Version>) {
        let bytes = versions.into_iter().flat_map(|version| version.files.values()).map(bytes_of).sum();
        let mut counted = self.counted.lock();
        let before = if bytes == 0 { counted.by_table.remove(&table) } else { counted.by_table.insert(table, bytes) };
        counted.total = counted.total + bytes - before.unwrap_or(0);
        self.review(&mut counted);
    }

    /// What is left of a share of the limit.
    pub fn fit(&self, share: usize) -> usize {
        share - share / (STEPS / 2) * self.steps.load(Ordering::Relaxed)
    }

    fn review(&self, counted: &mut Counted) {
        let steps = counted.limit.map_or(0, |limit| counted.total / limit.div_ceil(STEPS).max(1));
        self.steps.store(steps.min(MOST_STEPS), Ordering::Relaxed);
        if steps >= MOST_STEPS && !std::mem::replace(&mut counted.has_warned, true) {
            tracing::warn!(
                "the tables' lists of files and deleted rows take {} MiB, which is more than `memory_limit` has room \
                 for; raise it, run `alluvia optimize`, or use fewer partitions",
                counted.total >> 20
            );
        }
    }
}
