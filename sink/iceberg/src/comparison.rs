//! The rows that one generation has and another lacks, kept up while both change.
//!
//! Why it is exact. It holds two sides, such that as multisets `new - old` is the new side less the old side. At first
//! those are all the rows of each. Files never change, so what a generation has gained and lost since is told by its
//! files and their deletes, and joins the side that keeps the equation. Taking a pair of equal rows, one from each side,
//! keeps it too. So the long first reading can run on any thread, and catching up costs only what has changed.

use std::io;
use std::sync::Arc;

use alluvia_disk::{MemoryBudget, Spill, SpillFile, record};
use alluvia_model::{Batches, Error, Result};
use arrow::array::RecordBatch;
use hashbrown::HashMap;
use roaring::RoaringTreemap;

use crate::row_set::{RowSet, TableVersion};

const MAX_SPILL_FILES: u64 = 64;
/// What each of its files' buffers takes, twice over.
const SPILL_FILE_BYTES: u64 = 64 << 10;

/// Brings rows to the form that both generations share, one for one. With them goes a hash of each, by which rows are
/// equal; a row that has none is left out.
pub type Normalize = Arc<dyn Fn(&RecordBatch) -> Result<(RecordBatch, Vec<Option<u128>>)> + Send + Sync>;

/// Its arrays have the old generation or side first, and the new one second.
#[derive(Clone)]
pub struct Comparison {
    versions: [TableVersion; 2],
    normalize: [Normalize; 2],
    parts: Vec<Part>,
    unsettled: u64,
}

#[derive(Clone)]
struct Part {
    rows: RowSet,
    /// Whose files they are in.
    generation: usize,
    side: usize,
}

struct Entry {
    hash: u128,
    /// 1 on the new side, and -1 on the old.
    sign: i64,
    /// Its place among the rows of all parts.
    place: u64,
}

record!(Entry { hash, sign, place });

impl Comparison {
    pub fn new(versions: [TableVersion; 2], normalize: [Normalize; 2]) -> Self {
        let empty = versions.each_ref().map(TableVersion::emptied);
        let mut comparison = Self { versions: empty, normalize, parts: Vec::new(), unsettled: 0 };
        comparison.take_in(versions);
        comparison
    }

    /// Follows the generations to these versions, and reads nothing. `None` if their columns have changed.
    pub fn advanced(mut self, versions: [TableVersion; 2]) -> Option<Self> {
        let reads_alike = self.versions.iter().zip(&versions).all(|(known, next)| known.reads_as(next));
        reads_alike.then(|| self.take_in(versions)).map(|()| self)
    }

    fn take_in(&mut self, versions: [TableVersion; 2]) {
        for (generation, (known, next)) in self.versions.iter().zip(&versions).enumerate() {
            for (rows, side) in [(next.without(known), generation), (known.without(next), 1 - generation)] {
                self.unsettled += rows.rows();
                // Of equal rows the first are kept, and those that a generation still has are the better ones.
                let at = if side == generation { 0 } else { self.parts.len() };
                self.parts.insert(at, Part { rows, generation, side });
            }
        }
        self.versions = versions;
    }

    /// How many rows have come since it was last settled.
    pub fn unsettled(&self) -> u64 {
        self.unsettled
    }

    /// Leaves only the rows that differ. It fails soon after `is_stopped` says so.
    pub fn settle(&mut self, memory: &MemoryBudget, is_stopped: impl Fn() -> bool) -> Result<()> {
        if self.unsettled == 0 {
            return Ok(());
        }
        let failed = |error| memory.failed(error);
        std::fs::create_dir_all(&memory.scratch).map_err(failed)?;
        let (mut spill, mut place) = (spill_for(self.rows().iter().sum(), 0, memory).map_err(failed)?, 0);
        for Part { rows, generation, side } in &self.parts {
            for rows in rows.scan() {
                if is_stopped() {
                    return Err(Error::transient("the comparison was stopped"));
                }
                for hash in self.normalize[*generation](&rows?)?.1 {
                    let entry = hash.map(|hash| Entry { hash, sign: if *side == 0 { -1 } else { 1 }, place });
                    entry.iter().try_for_each(|entry| spill.push(entry.hash, entry)).map_err(failed)?;
                    place += 1;
                }
            }
        }
        let mut left = RoaringTreemap::new();
        for file in spill.into_files().take_while(|_| !is_stopped()) {
            file.and_then(|file| cancel(file, 1, memory, &mut left)).map_err(failed)?;
        }
        if is_stopped() {
            return Err(Error::transient("the comparison was stopped"));
        }

        let (mut left, mut places) = (left.into_iter().peekable(), 0..);
        for part in &mut self.parts {
            part.rows.retain(|| places.next().is_some_and(|place| left.next_if_eq(&place).is_some()));
        }
        self.parts.retain(|part| part.rows.rows() > 0);
        self.unsettled = 0;
        Ok(())
    }

    /// On each side.
    pub fn rows(&self) -> [u64; 2] {
        [0, 1].map(|side| self.side(side).map(|part| part.rows.rows()).sum())
    }

    /// About what both sides take in their files.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.rows.bytes()).sum()
    }

    /// The normalized rows of one side. It must be settled.
    pub fn scan(&self, side: usize) -> Batches {
        let scans = self.side(side).map(|part| {
            let normalize = self.normalize[part.generation].clone();
            part.rows.scan().map(move |rows| Ok(normalize(&rows?)?.0))
        });
        Box::new(scans.collect::<Vec<_>>().into_iter().flatten())
    }

    fn side(&self, side: usize) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(move |part| part.side == side)
    }
}

/// How many distinct rows are counted in memory. A hash table takes up to four times its entries while it grows.
fn most_rows(memory: &MemoryBudget) -> u64 {
    (memory.memory_bytes / 4 / size_of::<(u128, i64)>()).max(1024) as u64
}

fn spill_for(entries: u64, seed: u64, memory: &MemoryBudget) -> io::Result<Spill<Entry>> {
    let most_files = (memory.memory_bytes as u64 / SPILL_FILE_BYTES).clamp(2, MAX_SPILL_FILES);
    Spill::new(&memory.scratch, (2 * entries).div_ceil(most_rows(memory)).min(most_files) as usize, seed)
}

/// Adds the places of the rows that no row of the other side equals.
fn cancel(mut file: SpillFile<Entry>, seed: u64, memory: &MemoryBudget, left: &mut RoaringTreemap) -> io::Result<()> {
    let (mut balances, mut count) = (HashMap::<u128, i64>::new(), 0);
    for entry in file.records()? {
        let Entry { hash, sign, .. } = entry?;
        if balances.len() as u64 <= most_rows(memory) {
            *balances.entry(hash).or_default() += sign;
        }
        count += 1;
    }
    if balances.len() as u64 > most_rows(memory) {
        let mut spill = spill_for(count, seed, memory)?;
        file.records()?.try_for_each(|entry| entry.and_then(|entry| spill.push(entry.hash, &entry)))?;
        drop((file, balances));
        return spill.into_files().try_for_each(|file| cancel(file?, seed + 1, memory, left));
    }
    let mut own = RoaringTreemap::new();
    for entry in file.records()? {
        let Entry { hash, sign, place } = entry?;
        if let Some(balance) = balances.get_mut(&hash).filter(|balance| balance.signum() == sign) {
            *balance -= sign;
            own.insert(place);
        }
    }
    *left |= own;
    Ok(())
}
