//! The storage optimizer: one low-priority thread that rewrites files for reading, and cleans up.
//!
//! It works on sealed versions and changes none. A finished rewrite waits until its writer's next cut adopts it,
//! which is where the deletes that landed meanwhile are carried over.

mod aging;
mod budget;
mod cleanup;
mod merge;
mod plan;
mod rewrite;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub use aging::OptimizerSettings;
use alluvia_model::{Error, Result, TableRef};
use budget::Budget;
use cleanup::Cleaner;
use parking_lot::{Condvar, Mutex, MutexGuard};
use plan::{Job, Planner};
pub use rewrite::Rewrite;
use rewrite::Rewriter;

use crate::files::FileId;
use crate::index::KeyIndex;
use crate::lease::Lease;
use crate::names::Folders;
use crate::threads::Background;
use crate::version::Version;
use crate::write::Destination;

/// Unchanged tables are looked at this often, since a partition that has gone quiet deserves more work.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);
/// Even where files must be purged sooner than that, reviews are no closer than this.
const MIN_REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// A review costs in proportion to the tables, so many of them are reviewed less often, up to a limit.
const REVIEW_INTERVAL_FOR_EACH_TABLE: Duration = Duration::from_millis(20);
const MAX_REVIEW_INTERVAL: Duration = Duration::from_secs(60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
/// Each rewrite that waits for a seal holds two memory maps.
const MAX_WAITING: usize = 2048;
const NICENESS: i32 = 5;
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
}

#[derive(Default)]
struct State {
    effort: Effort,
    /// The files before this one are those that full effort is about.
    effort_since: Option<FileId>,
    tables: BTreeMap<TableRef, SealedTable>,
    unplanned: BTreeSet<TableRef>,
    paused: HashMap<TableRef, Instant>,
    waiting: Vec<Rewrite>,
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
    fn give_way(&self, since: &mut Instant) -> Result<()> {
        let is_committing =
            |state: &mut State| state.commits < state.seals && state.effort != Effort::Full && !self.is_stopping();
        self.changed.wait_while_for(&mut self.state.lock(), is_committing, PATIENCE * since.elapsed());
        *since = Instant::now();
        if self.is_stopping() { Err(Error::transient("the optimizer is stopping")) } else { Ok(()) }
    }
}

pub struct Optimizer {
    shared: Arc<Shared>,
    thread: Background,
}

impl Optimizer {
    pub fn start(lease: Arc<Lease>, folders: Folders, scratch: PathBuf, memory_bytes: usize) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        let settings = lease.warehouse.optimizer;
        let (cleaner, rewriter) = (Cleaner::new(lease, folders), Rewriter { scratch, memory_bytes });
        let worker = Worker { shared: shared.clone(), cleaner, rewriter, settings, budgets: HashMap::new() };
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
        let has_work = state.is_working || state.is_cleanup_wanted || !state.unplanned.is_empty();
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
            if state.waiting.len() >= MAX_WAITING {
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

    pub fn indexes(&self) -> Vec<Arc<KeyIndex>> {
        self.shared.state.lock().tables.values().filter_map(|table| table.destination.index.clone()).collect()
    }

    /// These have no writer any more.
    pub fn forget(&self, tables: &BTreeSet<TableRef>) {
        self.shared.change(|state| {
            state.tables.retain(|table, _| !tables.contains(table));
            state.waiting.retain(|rewrite| !tables.contains(&rewrite.table));
        });
    }

    pub fn watch(&self, tables: BTreeMap<TableRef, SealedTable>) {
        self.shared.change(|state| state.watch(tables));
    }

    /// Returns a function that must be called after each commit.
    pub fn commit_listener(&self) -> impl Fn() + Send + use<> {
        let shared = self.shared.clone();
        move || shared.change(|state| state.commits += 1)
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

    fn is_published(&self) -> bool {
        self.waiting.is_empty() && self.unsealed_cuts == 0 && self.commits >= self.awaited_commit
    }
}

struct Worker {
    shared: Arc<Shared>,
    cleaner: Cleaner,
    rewriter: Rewriter,
    settings: OptimizerSettings,
    budgets: HashMap<TableRef, Budget>,
}

impl Worker {
    fn run(mut self) {
        // On Linux this lowers only the calling thread. Where it is refused, the work is merely less polite.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(NICENESS);
        let shared = self.shared.clone();
        let mut state = shared.state.lock();
        let longest = (self.settings.purge_age() / 4).clamp(MIN_REVIEW_INTERVAL, MAX_REVIEW_INTERVAL);
        let review_interval =
            |tables: usize| (REVIEW_INTERVAL_FOR_EACH_TABLE * tables as u32).max(REVIEW_INTERVAL).min(longest);
        let mut next_review = Instant::now() + review_interval(0);
        while !shared.is_stopping() {
            let (now, next_cleanup) = (Instant::now(), self.cleaner.due_at());
            if next_review <= now {
                next_review = now + review_interval(state.tables.len());
                state.paused.retain(|_, until| *until > now);
                self.budgets.retain(|table, _| state.tables.contains_key(table));
                state.plan_all();
            }
            let is_published = state.is_published();
            state.is_working = state.effort != Effort::Off;
            if !state.is_working {
                shared.changed.wait(&mut state);
            } else if next_cleanup <= now || (state.is_cleanup_wanted && is_published && state.unplanned.is_empty()) {
                state.is_cleanup_wanted &= !is_published || !state.unplanned.is_empty();
                self.clean_up(&mut state);
            } else if state.unplanned.is_empty() {
                state.is_working = false;
                shared.changed.wait_until(&mut state, next_review.min(next_cleanup));
            } else {
                self.work_round(&mut state);
            }
        }
    }

    fn clean_up(&mut self, state: &mut MutexGuard<'_, State>) {
        let (cleaner, shared) = (&mut self.cleaner, &self.shared);
        if let Err(error) = MutexGuard::unlocked(state, || cleaner.sweep(&|| shared.is_stopping())) {
            tracing::warn!(%error, "cannot clean up the warehouse");
            state.failure = Some(error);
        }
    }

    /// Plans the tables that have changed, and runs their jobs, the most rewarding first.
    fn work_round(&mut self, state: &mut MutexGuard<'_, State>) {
        let unplanned = std::mem::take(&mut state.unplanned).into_iter().filter(|it| !state.paused.contains_key(it));
        let tables: Vec<_> = unplanned.filter_map(|it| Some((it, state.tables.get(&it)?.version.clone()))).collect();
        let taken: HashSet<_> = state.waiting.iter().flat_map(Rewrite::inputs).collect();
        let (effort, effort_since) = (state.effort, state.effort_since);
        let jobs = MutexGuard::unlocked(state, || {
            let plan = |(table, version): (TableRef, Arc<Version>)| {
                let since = effort_since.unwrap_or_else(FileId::next);
                let budget = self.budgets.entry(table).or_insert_with(|| Budget::new(since));
                budget.update(&version);
                let (budget, settings, max_runs) = (*budget, self.settings, self.rewriter.max_runs(&version.shape));
                let (version, taken) = (&*version, &taken);
                Planner { table, version, effort, effort_since, taken, max_runs, settings, budget }.plan()
            };
            let mut jobs: Vec<Job> = tables.into_iter().flat_map(plan).collect();
            jobs.sort_by(|a, b| b.reward.total_cmp(&a.reward));
            jobs
        });
        for job in jobs {
            if self.shared.is_stopping() || state.effort_since != effort_since {
                return;
            }
            if state.waiting.len() >= MAX_WAITING || state.paused.contains_key(&job.table) {
                continue;
            }
            let Some(subject) = state.tables.get(&job.table).cloned() else { continue };
            if !self.budgets.get_mut(&job.table).is_some_and(|budget| budget.spend(job.funds, job.bytes)) {
                continue;
            }
            let mut worked_since = Instant::now();
            let pace = || self.shared.give_way(&mut worked_since);
            match MutexGuard::unlocked(state, || self.rewriter.run(&job, &subject, pace)) {
                Ok(rewrite) => {
                    let is_watched = state.tables.contains_key(&job.table);
                    state.waiting.extend(rewrite.filter(|_| is_watched));
                    state.unplanned.insert(job.table);
                }
                Err(_) if self.shared.is_stopping() => return,
                Err(error) => {
                    tracing::warn!(table = subject.name, %error, "cannot re-cluster");
                    state.paused.insert(job.table, Instant::now() + PAUSE_AFTER_FAILURE);
                    state.failure = Some(error.within(format_args!("table {}", subject.name)));
                }
            }
            // A round over thousands of partitions may take hours.
            if state.effort != Effort::Off && self.cleaner.due_at() <= Instant::now() {
                self.clean_up(state);
            }
        }
    }
}
