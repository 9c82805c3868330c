//! The storage optimizer: one low-priority thread that rewrites files for reading, and cleans up.
//!
//! It works on sealed versions and changes none. Finished rewrites are released in batches, so that one commit publishes
//! many. Each then waits until its writer's next cut adopts it, which is where the deletes that landed meanwhile are
//! carried over.

mod aging;
mod budget;
mod cleanup;
mod kept;
mod mapped;
mod merge;
mod plan;
mod rewrite;
mod worker;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Instant;

pub use aging::OptimizerSettings;
use alluvia_model::{Error, Result, TableRef};
use parking_lot::{Condvar, Mutex};
pub use plan::Job;
pub use rewrite::{Rewrite, Rewriter};
use worker::Worker;

use crate::files::{FileId, StoredFile};
use crate::footprint::Footprint;
use crate::index::KeyIndex;
use crate::lease::Lease;
use crate::names::Folders;
use crate::threads::Background;
use crate::version::Version;
use crate::write::Destination;

/// Each rewrite that waits for a seal holds two memory maps.
const MAX_WAITING: usize = 2048;
/// A rewrite waits for a commit, but at most this many times as long as it has worked, so that it ends under any load.
const PATIENCE: u32 = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effort {
    #[default]
    Off,
    /// Cleanup, what time asks for, and only the partitions that are in a really bad state.
    Overdue,
    /// What pays for itself beside ingestion.
    Background,
    /// Until the files that exist now neither overlap, nor are small, nor hold anything deleted, and are
    /// shaped for reading; then cleanup.
    Full,
}

/// A published table as last sealed.
#[derive(Clone)]
pub struct SealedTable {
    pub name: String,
    pub version: Arc<Version>,
    pub destination: Destination,
    /// A commit is about to give row ids to those of its files that have none. They are not rewritten before that.
    pub awaits_row_ids: bool,
}

impl SealedTable {
    fn has_unnumbered_files(&self) -> bool {
        self.awaits_row_ids && self.version.files.values().any(|live| live.file.lineage.get().is_none())
    }
}

#[derive(Default)]
struct State {
    effort: Effort,
    /// The files before this one are those that full effort is about.
    effort_since: Option<FileId>,
    tables: BTreeMap<TableRef, SealedTable>,
    unplanned: BTreeSet<TableRef>,
    /// Planned without the files that had no row ids yet, and to be planned again after the next commit.
    unnumbered: BTreeSet<TableRef>,
    paused: HashMap<TableRef, Instant>,
    /// Not released yet. There are none between rounds.
    finished: Vec<Rewrite>,
    waiting: Vec<Rewrite>,
    /// Staged files that have been gathered, and that some version may still have.
    gathered: Vec<Weak<StoredFile>>,
    is_working: bool,
    is_cleanup_wanted: bool,
    failure: Option<Error>,
    /// Cuts that have taken rewrites and are not sealed yet.
    unsealed_cuts: usize,
    seals: u64,
    commits: u64,
    /// The last seal that had the optimizer's work in it.
    awaited_commit: u64,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    is_stopping: AtomicBool,
}

impl Shared {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_one();
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Leaves the processors and the disk to a commit that is under way. `since` is when it was last asked.
    fn give_way(&self, since: &Cell<Instant>) -> Result<()> {
        let is_committing =
            |state: &mut State| state.commits < state.seals && state.effort != Effort::Full && !self.is_stopping();
        self.changed.wait_while_for(&mut self.state.lock(), is_committing, PATIENCE * since.get().elapsed());
        since.set(Instant::now());
        if self.is_stopping() { Err(Error::transient("the optimizer is stopping")) } else { Ok(()) }
    }
}

pub struct Optimizer {
    shared: Arc<Shared>,
    thread: Background,
}

impl Optimizer {
    pub fn start(lease: Arc<Lease>, folders: Folders, memory_bytes: usize, footprint: Arc<Footprint>) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let worker = Worker::new(shared.clone(), lease, folders, memory_bytes, footprint);
        Ok(Self { shared, thread: Background::spawn("optimizer", move || worker.run())? })
    }

    pub fn set_effort(&self, effort: Effort) {
        self.shared.change(|state| {
            (state.effort, state.effort_since, state.failure) = (effort, Some(FileId::next()), None);
            state.is_cleanup_wanted = effort == Effort::Full || (state.is_cleanup_wanted && effort != Effort::Off);
            state.paused.clear();
            state.plan_all();
        });
    }

    pub fn effort(&self) -> Effort {
        self.shared.state.lock().effort
    }

    pub fn has_rewrites(&self, is_chosen: impl Fn(TableRef) -> bool) -> bool {
        self.shared.state.lock().waiting.iter().any(|rewrite| is_chosen(rewrite.table))
    }

    pub fn is_busy(&self) -> bool {
        let state = self.shared.state.lock();
        let is_numbering = !state.unnumbered.is_empty() && state.commits < state.seals;
        let has_work = state.is_working || state.is_cleanup_wanted || !state.unplanned.is_empty() || is_numbering;
        !state.is_published() || (has_work && state.effort != Effort::Off && !self.thread.has_ended())
    }

    pub fn take_failure(&self) -> Option<Error> {
        let failure = self.shared.state.lock().failure.take();
        failure.or_else(|| self.thread.has_ended().then(|| Error::bug("the optimizer has stopped")))
    }

    /// Replaces or drops those of one writer's tables that `adopt` names, given their finished rewrites. Both happen
    /// under one lock, so that no file is ever planned twice.
    pub fn cut(
        &self,
        own: &BTreeSet<TableRef>,
        adopt: impl FnOnce(Vec<Rewrite>) -> BTreeMap<TableRef, Option<SealedTable>>,
    ) {
        self.shared.change(|state| {
            if state.waiting.len() + state.finished.len() >= MAX_WAITING {
                state.plan_all();
            }
            let rewrites: Vec<_> = state.waiting.extract_if(.., |rewrite| own.contains(&rewrite.table)).collect();
            state.unsealed_cuts += usize::from(!rewrites.is_empty());
            state.unplanned.extend(rewrites.iter().map(|rewrite| rewrite.table));
            let tables = adopt(rewrites);
            tables.iter().filter(|(_, it)| it.is_none()).for_each(|(table, _)| drop(state.tables.remove(table)));
            state.watch(tables.into_iter().filter_map(|(table, it)| Some((table, it?))).collect());
        });
    }

    /// A commit begins, which has this many cuts that took rewrites.
    pub fn seal(&self, expires_snapshots: bool, cuts_with_rewrites: usize) {
        self.shared.change(|state| {
            state.seals += 1;
            state.unsealed_cuts -= cuts_with_rewrites;
            if expires_snapshots || cuts_with_rewrites > 0 {
                state.awaited_commit = state.seals;
                state.is_cleanup_wanted |= matches!(state.effort, Effort::Full | Effort::Overdue);
            }
        });
    }

    /// Asks for a sweep once the staged files that this has gathered have left the checkpoint.
    pub fn clean_up_after(&self, gather: &Rewrite) {
        self.shared.state.lock().gathered.extend(gather.input_files());
    }

    pub fn indexes(&self) -> Vec<Arc<KeyIndex>> {
        self.shared.state.lock().tables.values().filter_map(|table| table.destination.index.clone()).collect()
    }

    /// These have no writer any more.
    pub fn forget(&self, tables: &BTreeSet<TableRef>) {
        self.shared.change(|state| {
            state.tables.retain(|table, _| !tables.contains(table));
            state.finished.retain(|rewrite| !tables.contains(&rewrite.table));
            state.waiting.retain(|rewrite| !tables.contains(&rewrite.table));
        });
    }

    pub fn watch(&self, tables: BTreeMap<TableRef, SealedTable>) {
        self.shared.change(|state| state.watch(tables));
    }

    /// Returns a function that must be called after each commit.
    pub fn commit_listener(&self) -> impl Fn() + Send + use<> {
        let shared = self.shared.clone();
        move || {
            shared.change(|state| {
                state.commits += 1;
                state.unplanned.append(&mut state.unnumbered);
            });
        }
    }
}

impl Drop for Optimizer {
    fn drop(&mut self) {
        self.shared.change(|_| self.shared.is_stopping.store(true, Ordering::Relaxed));
    }
}

impl State {
    fn plan_all(&mut self) {
        self.unplanned = self.tables.keys().copied().collect();
    }

    fn watch(&mut self, tables: BTreeMap<TableRef, SealedTable>) {
        let is_new = |(table, now): &(&TableRef, &SealedTable)| {
            self.tables.get(table).is_none_or(|before| !Arc::ptr_eq(&before.version, &now.version))
        };
        self.unplanned.extend(tables.iter().filter(is_new).map(|(table, _)| *table));
        self.tables.extend(tables);
    }

    /// No cut would take those of a generation that has been replaced meanwhile.
    fn release(&mut self) {
        self.waiting.extend(self.finished.drain(..).filter(|rewrite| self.tables.contains_key(&rewrite.table)));
    }

    /// The committer lets go of a file as it writes the commit that lacks it.
    fn review_gathered(&mut self) {
        if self.gathered.extract_if(.., |file| file.strong_count() == 0).count() > 0 {
            (self.is_cleanup_wanted, self.awaited_commit) = (true, self.seals);
        }
    }

    fn is_published(&self) -> bool {
        self.waiting.is_empty() && self.unsealed_cuts == 0 && self.commits >= self.awaited_commit
    }
}
