//! A hash aggregation of counts, for more entries than memory holds.
//!
//! Entries are merged in a map. When the map is full it is spilled by each entry's group, and each file of the spill is
//! later counted alone in the same way. So time grows with the entries, and memory does not.

use alluvia_model::Result;
use hashbrown::HashMap;
use hashbrown::hash_map::Entry as Slot;

use crate::{MemoryBudget, Spill};

const FILES: usize = 32;
/// This many entries are not worth a spill, unless they are large and it can separate them.
const FEW_ENTRIES: usize = 8;
const LARGE_BYTES: usize = 1 << 20;
const MAX_DEPTH: u64 = 12;

pub struct Entry {
    /// Entries of one group are visited together.
    pub group: u128,
    /// Entries with one id are merged. They must have one group.
    pub id: u128,
    pub counts: [i64; 2],
    /// The first that is not empty is kept.
    pub bytes: Vec<u8>,
}

crate::record!(Entry { group, id, counts, bytes });

/// Gives the counts of an entry from those so far and the next. An entry that ends with zeros is dropped.
type Merge = fn([i64; 2], [i64; 2]) -> [i64; 2];

pub struct Counter {
    budget: MemoryBudget,
    merge: Merge,
    entries: HashMap<u128, Entry>,
    bytes: usize,
    spill: Option<Spill<Entry>>,
    depth: u64,
}

impl Counter {
    pub fn new(budget: &MemoryBudget, merge: Merge) -> Self {
        Self { budget: budget.clone(), merge, entries: HashMap::new(), bytes: 0, spill: None, depth: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.spill.is_none()
    }

    /// Returns `false` only if there is surely no such entry.
    pub fn may_have(&self, id: u128) -> bool {
        self.spill.is_some() || self.entries.contains_key(&id)
    }

    pub fn add(&mut self, mut entry: Entry) -> Result<()> {
        if let Slot::Occupied(slot) = self.entries.entry(entry.id) {
            let earlier = slot.remove();
            self.bytes -= earlier.memory_bytes();
            entry.counts = (self.merge)(earlier.counts, entry.counts);
            if !earlier.bytes.is_empty() {
                entry.bytes = earlier.bytes;
            }
        }
        // Zeros still matter while an earlier entry may be in a file.
        if entry.counts != [0; 2] || self.spill.is_some() {
            self.bytes += entry.memory_bytes();
            self.entries.insert(entry.id, entry);
        }
        if self.bytes > self.budget.memory_bytes && self.is_worth_a_spill() && self.depth < MAX_DEPTH {
            self.spill = Some(self.spill_entries()?);
        }
        Ok(())
    }

    fn is_worth_a_spill(&self) -> bool {
        let mut groups = self.entries.values().map(|entry| entry.group);
        self.entries.len() > FEW_ENTRIES
            || (self.bytes > LARGE_BYTES && groups.next().is_some_and(|first| groups.any(|other| other != first)))
    }

    /// Empties the map into the spill, and takes that.
    fn spill_entries(&mut self) -> Result<Spill<Entry>> {
        let failed = |error| self.budget.failed(error);
        let mut spill = match self.spill.take() {
            Some(spill) => spill,
            None => Spill::new(self.budget.folder()?, FILES, self.depth).map_err(failed)?,
        };
        self.entries.drain().try_for_each(|(_, entry)| spill.push(entry.group, &entry)).map_err(failed)?;
        self.bytes = 0;
        Ok(spill)
    }

    /// Visits every entry, in batches that hold whole groups and are sorted by group. A batch may be empty.
    pub fn drain(mut self, visit: &mut dyn FnMut(Vec<Entry>) -> Result<()>) -> Result<()> {
        if self.spill.is_none() {
            let mut entries: Vec<_> = self.entries.into_values().collect();
            entries.sort_unstable_by_key(|entry| (entry.group, entry.counts));
            return visit(entries);
        }
        let spill = self.spill_entries()?;
        drop(self.entries);
        let failed = |error| self.budget.failed(error);
        for file in spill.into_files() {
            let mut part = Self { depth: self.depth + 1, ..Self::new(&self.budget, self.merge) };
            file.map_err(failed)?.records().map_err(failed)?.try_for_each(|entry| part.add(entry.map_err(failed)?))?;
            part.drain(visit)?;
        }
        Ok(())
    }
}

impl Entry {
    /// Includes the map's spare capacity.
    fn memory_bytes(&self) -> usize {
        3 * size_of::<Self>() + self.bytes.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_entries_come_a_group_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let budget = MemoryBudget { scratch: folder.path().to_owned(), memory_bytes: 1 << 10 };
        let (mut counter, mut sizes) = (Counter::new(&budget, |_, last| last), Vec::new());
        for id in 0..8 {
            counter.add(Entry { group: id / 2, id, counts: [1, 0], bytes: vec![0; LARGE_BYTES] }).unwrap();
        }
        let mut visit = |entries: Vec<Entry>| {
            sizes.extend((!entries.is_empty()).then_some(entries.len()));
            Ok(())
        };
        counter.drain(&mut visit).unwrap();
        assert_eq!(sizes, [2; 4]);
    }

    #[test]
    fn counts_and_groups_are_the_same_with_any_memory() {
        for memory_bytes in [0, 8 << 10, usize::MAX] {
            let folder = tempfile::tempdir().unwrap();
            let budget = MemoryBudget { scratch: folder.path().join("new"), memory_bytes };
            let mut counter = Counter::new(&budget, |earlier, later| [earlier[0] + later[0], 0]);
            for round in 0..2 {
                for id in 0..600 {
                    let count = if round == 1 && id % 3 == 0 { -1 } else { 1 };
                    counter.add(Entry { group: id / 3, id, counts: [count, 0], bytes: vec![round] }).unwrap();
                }
            }
            let mut batches = Vec::new();
            let mut keep = |batch| {
                batches.push(batch);
                Ok(())
            };
            counter.drain(&mut keep).unwrap();
            let groups = batches.iter().flat_map(|batch| batch.chunk_by(|left, right| left.group == right.group));
            assert_eq!(groups.map(<[Entry]>::len).collect::<Vec<_>>(), [2; 200]);
            assert!(batches.iter().flatten().all(|it| it.id % 3 != 0 && it.counts == [2, 0] && it.bytes == [0]));
        }
    }
}
