//! The optimizer's thread: rounds of planning and rewriting, and sweeps between them.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_model::TableRef;
use parking_lot::MutexGuard;

use super::budget::Budget;
use super::cleanup::Cleaner;
use super::kept::Kept;
use super::plan::{Job, Planner};
use super::{Effort, MAX_WAITING, OptimizerSettings, Rewrite, Rewriter, SealedTable, Shared, State};
use crate::files::FileId;
use crate::footprint::Footprint;
use crate::lease::Lease;
use crate::names::Folders;
use crate::spread::MAX_PARTITIONS;

/// Unchanged tables are looked at this often, since a partition that has gone quiet deserves more work.
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);
/// Even where files must be purged sooner than that, reviews are no closer than this.
const MIN_REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// A review costs in proportion to the tables, so many of them are reviewed less often, up to a limit.
const REVIEW_INTERVAL_FOR_EACH_TABLE: Duration = Duration::from_millis(20);
const MAX_REVIEW_INTERVAL: Duration = Duration::from_secs(60);
/// A round's rewrites are published together, or this often if it takes longer.
const PUBLISH_INTERVAL: Duration = Duration::from_secs(10);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);
const NICENESS: i32 = 5;

pub struct Worker {
    shared: Arc<Shared>,
    cleaner: Cleaner,
    rewriter: Rewriter,
    /// The most that the rewriter has.
    memory_bytes: usize,
    footprint: Arc<Footprint>,
    settings: OptimizerSettings,
    budgets: HashMap<TableRef, Budget>,
    kept: Kept,
}

impl Worker {
    pub(super) fn new(
        shared: Arc<Shared>,
        lease: Arc<Lease>,
        folders: Folders,
        memory_bytes: usize,
        footprint: Arc<Footprint>,
    ) -> Self {
        let (settings, rewriter) =
            (lease.warehouse.optimizer, Rewriter { memory_bytes, max_partitions: MAX_PARTITIONS });
        let (budgets, kept) = Default::default();
        Self {
            shared,
            cleaner: Cleaner::new(lease, folders),
            rewriter,
            memory_bytes,
            footprint,
            settings,
            budgets,
            kept,
        }
    }

    pub fn run(mut self) {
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
                state.review_gathered();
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
                state.release();
            }
        }
    }

    fn clean_up(&mut self, state: &mut MutexGuard<'_, State>) {
        let (cleaner, shared) = (&mut self.cleaner, &self.shared);
        let unpublished: Vec<_> = state.waiting.iter().chain(&state.finished).map(Rewrite::replaced).collect();
        if let Err(error) = MutexGuard::unlocked(state, || cleaner.sweep(&|| shared.is_stopping())) {
            tracing::warn!(%error, "cannot clean up the warehouse");
            state.failure = Some(error);
        }
        self.kept.recount(std::mem::take(&mut cleaner.counted), &unpublished);
    }

    /// Plans the tables that have changed, and runs their jobs, the most rewarding first.
    fn work_round(&mut self, state: &mut MutexGuard<'_, State>) {
        self.rewriter.memory_bytes = self.footprint.fit(self.memory_bytes);
        let unplanned = std::mem::take(&mut state.unplanned).into_iter().filter(|it| !state.paused.contains_key(it));
        let tables: Vec<_> = unplanned.filter_map(|it| Some((it, state.tables.get(&it)?.clone()))).collect();
        state.unnumbered.extend(tables.iter().filter(|(_, it)| it.has_unnumbered_files()).map(|(table, _)| *table));
        let taken: HashSet<_> = state.waiting.iter().flat_map(Rewrite::inputs).collect();
        let (effort, effort_since) = (state.effort, state.effort_since);
        let jobs = MutexGuard::unlocked(state, || {
            let plan = |(table, SealedTable { version, destination, awaits_row_ids, .. })| {
                let since = effort_since.unwrap_or_else(FileId::next);
                let budget = self.budgets.entry(table).or_insert_with(|| Budget::new(since));
                budget.update(&version, self.kept.of(&destination.folder));
                let (budget, settings, max_runs) = (*budget, self.settings, self.rewriter.max_runs(&version.shape));
                let (version, taken) = (&*version, &taken);
                Planner { table, version, effort, effort_since, taken, awaits_row_ids, max_runs, settings, budget }
                    .plan()
            };
            let mut jobs: Vec<Job> = tables.into_iter().flat_map(plan).collect();
            jobs.sort_by(|a, b| b.reward.total_cmp(&a.reward));
            jobs
        });
        let mut released_at = Instant::now();
        for job in jobs {
            if self.shared.is_stopping() || state.effort_since != effort_since {
                return;
            }
            let is_full = state.waiting.len() + state.finished.len() >= MAX_WAITING;
            if is_full || released_at.elapsed() >= PUBLISH_INTERVAL {
                state.release();
                released_at = Instant::now();
            }
            if is_full || state.paused.contains_key(&job.table) {
                continue;
            }
            let Some(subject) = state.tables.get(&job.table).cloned() else { continue };
            if !self.budgets.get_mut(&job.table).is_some_and(|budget| budget.spend(job.funds, job.cost)) {
                continue;
            }
            let worked_since = Cell::new(Instant::now());
            let pace = || self.shared.give_way(&worked_since);
            match MutexGuard::unlocked(state, || self.rewriter.run(&job, &subject, pace)) {
                Ok(rewrite) => {
                    let is_watched = state.tables.contains_key(&job.table);
                    if let Some(rewrite) = rewrite.filter(|_| is_watched) {
                        self.kept.add(&subject.destination.folder, job.cost.replaced);
                        state.finished.push(rewrite);
                    }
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
