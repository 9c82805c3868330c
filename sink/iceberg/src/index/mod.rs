//! The key index: from a row's key to its file and position.
//!
//! It cannot go stale, because it records only what never changes: which keys a data file has, and where. Each run
//! has every row of the files that it names, and an entry counts only if the version being asked still has that file
//! and has not deleted that row. So a delete, a rollback, a crash or another engine's rewrite leaves every entry true.
//! They can only leave a file that no run covers, and such a file is read again before the next look-up. A block is
//! checked against its checksum each time it is used, and a run that fails is dropped, which comes to the same.
//!
//! Its runs have the same file format as the row store's, but are merged differently. No entry here hides another, so
//! any runs may be merged, and none needs to be synced.

mod builder;
mod purge;
mod run;
mod store;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use alluvia_model::{Error, Key, Result, keys_of};
pub use builder::RunBuilder;
use itertools::Itertools;
use parking_lot::Mutex;
use roaring::RoaringBitmap;
pub use run::Run;
use run::{Entry, Source};
pub use store::IndexStore;
use store::Shared;

use crate::files::{FileId, read_rows};
use crate::version::Version;

/// More runs than this make look-ups slow enough to be worth a merge.
const MAX_RUNS: usize = 8;
const MAX_MERGED_RUNS: usize = 256;
/// A smaller run is not rewritten just to shed the entries of files that are gone.
const SHED_FROM_ENTRIES: u64 = 64 << 10;

/// A live row that has one of the keys asked for.
#[derive(Clone, Copy)]
pub struct Hit {
    pub file: FileId,
    pub row: u32,
    /// The key's position among those asked for.
    pub key: u32,
}

/// The index of one generation under one definition of its key.
pub struct KeyIndex {
    shared: Arc<Shared>,
    signature: u64,
    state: Mutex<State>,
}

struct State {
    runs: Vec<Arc<Run>>,
    may_have_gaps: bool,
}

impl KeyIndex {
    pub fn builder(&self, memory_bytes: usize) -> RunBuilder {
        RunBuilder::new(self.shared.clone(), self.signature, memory_bytes)
    }

    /// Must go with adding the run's files to a version.
    pub fn add(self: &Arc<Self>, run: Option<Run>) {
        self.state.lock().runs.extend(run.map(Arc::new));
        self.shared.ask_for_merge(self);
    }

    /// The version of the next look-up may have files that the last did not, other than those given to [`Self::add`].
    pub fn expect_gaps(&self) {
        self.state.lock().may_have_gaps = true;
    }

    /// `keys` ascend and are distinct.
    pub fn probe(&self, version: &Version, keys: &[Key]) -> Result<Vec<Hit>> {
        self.read(version, |runs| {
            let mut hits = Vec::new();
            for run in runs {
                let deleted = deleted_by_slot(run, version);
                run.probe(keys, |key, Entry { slot, row, .. }| {
                    if deleted[slot as usize].is_some_and(|deleted| !deleted.contains(row)) {
                        hits.push(Hit { file: run.sources[slot as usize].id, row, key: key as u32 });
                    }
                });
            }
            hits
        })
    }

    pub fn has_duplicates(&self, version: &Version) -> Result<bool> {
        self.read(version, |runs| {
            let live_keys = runs.iter().map(|run| {
                let deleted = deleted_by_slot(run, version);
                let is_live =
                    move |entry: &Entry| deleted[entry.slot as usize].is_some_and(|it| !it.contains(entry.row));
                run.entries().filter(is_live).map(|entry| entry.key)
            });
            live_keys.kmerge().tuple_windows().any(|(key, next)| key == next)
        })
    }

    /// Repeats `look` until no run turned out to be damaged during it.
    fn read<T>(&self, version: &Version, look: impl Fn(&[Arc<Run>]) -> T) -> Result<T> {
        for _ in 0..3 {
            let runs = self.cover(version)?;
            let found = look(&runs);
            if !runs.iter().any(|run| run.is_damaged()) {
                return Ok(found);
            }
        }
        Err(Error::transient("the key index is damaged again as soon as it is written")
            .remedy("check the disk of `state_dir`"))
    }

    /// Indexes those files of `version` that no sound run covers, and returns all the runs.
    pub fn cover(&self, version: &Version) -> Result<Vec<Arc<Run>>> {
        let mut state = self.state.lock();
        if state.runs.iter().any(|run| run.check_length().is_damaged()) {
            tracing::warn!("part of the key index is damaged; rebuilding it from the warehouse");
            state.runs.retain(|run| !run.is_damaged());
            state.may_have_gaps = true;
        }
        if state.may_have_gaps {
            let covered: HashSet<_> = state.runs.iter().flat_map(|run| &run.sources).map(|source| source.id).collect();
            let missing = version.files.values().filter(|live| !covered.contains(&live.file.id));
            let missing: Vec<_> = missing.map(|live| live.file.clone()).collect();
            let columns = version.shape.spec.schema.identity_indices();
            let mut builder = self.builder(self.shared.memory_bytes);
            for file in &missing {
                let mut row = 0;
                for batch in read_rows(file, &version.shape, &columns, file.rows_except(&RoaringBitmap::new()))? {
                    let keys = keys_of(batch?.columns())?;
                    builder.add(file.id, row, &keys)?;
                    row += keys.len() as u32;
                }
            }
            state.runs.extend(builder.finish(&missing)?.map(Arc::new));
            state.may_have_gaps = false;
        }
        Ok(state.runs.clone())
    }

    /// Merges some runs, if that is due, and says whether it did. Look-ups go on meanwhile.
    fn merge_once(&self) -> Result<bool> {
        let inputs = self.pick_merge();
        if inputs.is_empty() { Ok(false) } else { self.merge(&inputs) }
    }

    fn merge(&self, inputs: &[Arc<Run>]) -> Result<bool> {
        let mut sources: Vec<Source> = Vec::new();
        let entries = inputs.iter().map(|run| {
            let keep = |source: &Source| {
                source.is_alive().then(|| {
                    sources.push(source.clone());
                    sources.len() as u32 - 1
                })
            };
            let slots: Vec<_> = run.sources.iter().map(keep).collect();
            run.entries().filter_map(move |entry| Some(Entry { slot: slots[entry.slot as usize]?, ..entry }))
        });
        let entries = entries.kmerge_by(|a, b| a.key() < b.key()).take_while(|_| !self.shared.is_closed());
        // A run that was cut short is never given a footer, so it cannot be mistaken for a whole one.
        let is_whole = || !self.shared.is_closed() && !inputs.iter().any(|run| run.is_damaged());
        let Some(merged) = Run::write(&self.shared, self.signature, entries, || is_whole().then_some(sources))? else {
            return Ok(false);
        };

        let mut state = self.state.lock();
        let is_input = |run: &Arc<Run>| inputs.iter().any(|input| Arc::ptr_eq(input, run));
        if state.runs.iter().filter(|run| is_input(run)).count() == inputs.len() {
            state.runs.retain(|run| !is_input(run));
            state.runs.push(Arc::new(merged));
        }
        Ok(true)
    }

    /// The smallest runs, for as long as each is no more than twice all before it: so an entry is rewritten only
    /// when its run grows by half.
    fn pick_merge(&self) -> Vec<Arc<Run>> {
        let mut state = self.state.lock();
        state.runs.retain(|run| run.live_entries() > 0);
        let sound = state.runs.iter().filter(|run| !run.is_damaged());
        if let Some(inherited) = sound.clone().find(|run| !run.is_named_for(self.signature)) {
            return vec![inherited.clone()];
        }
        let by_size: Vec<_> = sound.map(|run| (run.live_entries(), run)).sorted_by_key(|(live, _)| *live).collect();
        if by_size.len() <= MAX_RUNS {
            let wasteful = by_size.iter().find(|(live, run)| run.len() > SHED_FROM_ENTRIES.max(2 * live));
            return wasteful.map(|(_, run)| Arc::clone(run)).into_iter().collect();
        }
        let mut sum = 0;
        let picked = by_size.iter().enumerate().take_while(|(at, (live, _))| {
            sum += live;
            *at < 2 || 3 * live <= 2 * sum
        });
        picked.take(MAX_MERGED_RUNS).map(|(_, (_, run))| Arc::clone(run)).collect()
    }

    /// Takes up the runs that an earlier process left.
    fn adopt(&self, version: &Version, names: &[String]) {
        let files = version.files.values().map(|live| Source::of(&live.file));
        let mut uncovered: HashMap<_, _> = files.map(|source| (source.fingerprint, source)).collect();
        let runs = names.iter().filter_map(|name| Run::open(&self.shared, self.signature, name, &mut uncovered));
        self.state.lock().runs.extend(runs.map(Arc::new));
    }
}

/// For each file that a run names, its deleted rows, unless the version does not have it.
fn deleted_by_slot<'a>(run: &Run, version: &'a Version) -> Vec<Option<&'a RoaringBitmap>> {
    run.sources.iter().map(|source| version.files.get(&source.id).map(|live| &*live.deleted)).collect()
}
