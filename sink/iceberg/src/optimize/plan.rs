//! Chooses what to rewrite.
//!
//! The files that one write or one merge put in a partition are a sorted run. A partition's files fall into groups
//! that overlap each other, or that are small and adjacent. Within a group, runs of similar size are merged once there
//! are enough of them, so a row is rewritten once for each level that it climbs, and a large file is never rewritten
//! for the sake of a few new rows. A whole group is rewritten once enough of its rows are deleted.
//! That is optional work, within a `budget`. What `aging` asks for comes first, and is not.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use alluvia_model::TableRef;
use itertools::Itertools;

use super::Effort;
use super::aging::{Aging, OptimizerSettings, grade};
use super::budget::{Budget, Cost, Funding};
use crate::clustering::Extent;
use crate::files::{FileId, MAX_READ_ROWS, SHAPED_FROM_ROWS};
use crate::names::Origin;
use crate::shape::Shape;
use crate::stamp::Grade;
use crate::version::{LiveFile, Version};
use crate::write::TARGET_FILE_BYTES;

const SMALL_BYTES: u64 = TARGET_FILE_BYTES / 4;
/// What a reader pays to open a file, in bytes read.
const OPEN_COST_BYTES: u64 = 256 << 10;
/// Keeps the positions within a job in 32 bits.
const MAX_JOB_ROWS: u64 = MAX_READ_ROWS;
/// A partition is quiet after this long without a change.
const QUIET_AFTER: Duration = Duration::from_secs(10);

pub struct Job {
    pub table: TableRef,
    pub shape: Arc<Shape>,
    pub work: Work,
    pub grade: Grade,
    pub funds: Funding,
    pub cost: Cost,
    /// Bytes that readers are spared for each byte written.
    pub reward: f64,
}

impl Job {
    pub fn migration(table: TableRef, version: &Version, files: &[&LiveFile]) -> Self {
        let (shape, work) = (version.shape.clone(), Work::Migrate(files.iter().map(|live| live.file.id).collect()));
        Self { table, shape, work, grade: Grade::Shaped, funds: Funding::Unlimited, cost: cost(files), reward: 1.0 }
    }
}

pub enum Work {
    /// Sorted runs of one partition, each as its files in order.
    Merge(Vec<Vec<FileId>>),
    /// Files of an earlier layout.
    Migrate(Vec<FileId>),
}

/// When a group is worth rewriting.
struct Policy {
    /// How many runs of one level are merged.
    runs: usize,
    /// A run is on the level of the next smaller one if it has at most this many times the rows.
    level_ratio: u64,
    /// A smaller run counts as having this many rows.
    least_rows: u64,
    deleted_percent: u64,
    least_deleted: u64,
    funds: Funding,
}

const OVERDUE: Policy = Policy {
    runs: 24,
    level_ratio: 2,
    least_rows: 256,
    deleted_percent: 60,
    least_deleted: 100_000,
    funds: Funding::Borrowed,
};
/// For when earlier snapshots keep too much.
const THRIFTY: Policy = Policy { runs: 8, deleted_percent: 50, funds: Funding::Needed, ..BUSY };
const BUSY: Policy = Policy {
    runs: 4,
    level_ratio: 2,
    least_rows: 256,
    deleted_percent: 25,
    least_deleted: 4096,
    funds: Funding::Earned,
};
const QUIET: Policy =
    Policy { runs: 2, level_ratio: 64, least_rows: 1024, deleted_percent: 1, least_deleted: 1, funds: Funding::Spare };
const FULL: Policy = Policy {
    runs: 2,
    level_ratio: u64::MAX,
    least_rows: 1,
    deleted_percent: 0,
    least_deleted: 1,
    funds: Funding::Unlimited,
};

type Files<'a> = Vec<&'a LiveFile>;

pub struct Planner<'a> {
    pub table: TableRef,
    pub version: &'a Version,
    pub effort: Effort,
    pub effort_since: Option<FileId>,
    /// The inputs of rewrites that wait for a seal.
    pub taken: &'a HashSet<FileId>,
    /// As [`super::SealedTable::awaits_row_ids`].
    pub awaits_row_ids: bool,
    pub max_runs: usize,
    pub settings: OptimizerSettings,
    pub budget: Budget,
}

impl<'a> Planner<'a> {
    /// Plans at most one job for each partition, and one migration.
    pub fn plan(&self) -> Vec<Job> {
        let aging = Aging::new(self.settings, &self.version.shape);
        let (mut current, mut outdated) = (Vec::new(), Vec::new());
        for mut files in self.version.partitions().into_values().sorted_by_key(|files| files[0].file.id) {
            let is_long_term = aging.is_long_term(&files);
            files.retain(|live| self.is_in_scope(live));
            outdated.extend(files.extract_if(.., |live| !self.version.has_layout_of(live)));
            if !files.iter().any(|live| self.taken.contains(&live.file.id)) {
                current.push((files, is_long_term));
            }
        }
        // Migrating adds runs, so full effort would otherwise merge the same rows over and over.
        if self.effort == Effort::Full && !outdated.is_empty() {
            current.clear();
        }
        let migrates = self.effort == Effort::Full || (self.effort == Effort::Background && self.settings.recluster);
        outdated.retain(|live| !self.taken.contains(&live.file.id) && (migrates || aging.must_purge(live)));
        outdated.retain(|live| self.is_ready(live));
        let jobs = current.into_iter().filter_map(|(files, is_long_term)| self.choose(files, is_long_term, &aging));
        self.migration(outdated).into_iter().chain(jobs).collect()
    }

    /// The most pressing job in one partition.
    fn choose(&self, mut files: Files<'a>, is_long_term: bool, aging: &Aging) -> Option<Job> {
        let is_quiet = files.iter().all(|live| live.changed_at.elapsed() >= QUIET_AFTER);
        files.retain(|live| self.is_ready(live));
        let groups = self.groups(files);
        let merge = |policy: &Policy| {
            groups.iter().filter_map(|group| self.merge(group, policy)).max_by(|a, b| a.reward.total_cmp(&b.reward))
        };
        let redo = |funds: Funding, is_wanted: &dyn Fn(&LiveFile) -> bool| {
            groups.iter().find_map(|group| {
                let wanted = one_files_worth(group.iter().copied().filter(|live| is_wanted(live)));
                self.job(sorted_runs(&wanted), funds, |_| true)
            })
        };
        let purge = || redo(Funding::Unlimited, &|live| aging.must_purge(live));
        let recompress = || redo(Funding::Unlimited, &|live| is_long_term && grade(live) != Grade::LongTerm);
        let shape = |funds| redo(funds, &|live| live.rows() >= SHAPED_FROM_ROWS && grade(live) == Grade::Fast);
        let job = match self.effort {
            Effort::Full => merge(&FULL)
                .or_else(|| redo(Funding::Unlimited, &|live| aging.has_dropped_column(live)))
                .or_else(recompress)
                .or_else(|| shape(Funding::Unlimited)),
            _ if !self.settings.recluster => purge(),
            Effort::Background => purge()
                .or_else(recompress)
                .or_else(|| if is_quiet { merge(&QUIET).or_else(|| shape(Funding::Spare)) } else { None })
                .or_else(|| merge(&BUSY))
                .or_else(|| merge(&THRIFTY))
                .or_else(|| merge(&OVERDUE)),
            Effort::Overdue | Effort::Off => purge().or_else(recompress).or_else(|| merge(&OVERDUE)),
        };
        job.map(|job| if is_long_term { Job { grade: Grade::LongTerm, ..job } } else { job })
    }

    /// Full effort ignores what was ingested after it began, so that it ends under any load.
    fn is_in_scope(&self, live: &LiveFile) -> bool {
        self.effort != Effort::Full || Some(live.ingested) < self.effort_since
    }

    fn is_ready(&self, live: &LiveFile) -> bool {
        !self.awaits_row_ids || live.file.lineage.get().is_some()
    }

    fn deleted(&self, live: &LiveFile) -> u64 {
        if self.effort != Effort::Full || Some(live.file.id) < self.effort_since { live.deleted.len() } else { 0 }
    }

    fn migration(&self, outdated: Files<'a>) -> Option<Job> {
        let files = one_files_worth(outdated.into_iter());
        (!files.is_empty()).then(|| Job::migration(self.table, self.version, &files))
    }

    /// Files that overlap, directly or through others, and small neighbours up to the size of one file.
    fn groups(&self, files: Files<'a>) -> Vec<Files<'a>> {
        let placed =
            files.into_iter().map(|live| (Extent::of(live, &self.version.shape).map(|it| (it.start, it.end)), live));
        let (mut overlapping, mut reach) = (Vec::<Files<'a>>::new(), None);
        for (extent, live) in placed.sorted_by(|a, b| a.0.cmp(&b.0)) {
            let (start, end) = extent.unzip();
            match overlapping.last_mut() {
                Some(group) if start < reach => group.push(live),
                _ => overlapping.push(vec![live]),
            }
            reach = reach.max(end);
        }
        let (mut groups, mut room) = (Vec::<Files<'a>>::new(), 0);
        for files in overlapping {
            let bytes = live_bytes(&files);
            match groups.last_mut() {
                Some(group) if bytes < SMALL_BYTES.min(room) => {
                    group.extend(files);
                    room -= bytes;
                }
                _ => {
                    groups.push(files);
                    room = if bytes < SMALL_BYTES { TARGET_FILE_BYTES - bytes } else { 0 };
                }
            }
        }
        groups
    }

    fn merge(&self, group: &Files<'a>, policy: &Policy) -> Option<Job> {
        let runs = sorted_runs(group);
        let job = |runs| self.job(runs, policy.funds, |files| self.is_hollow(files, policy));
        if self.is_hollow(group, policy)
            && let Some(job) = job(runs.clone())
        {
            return Some(job);
        }
        let size = |run: &Files<'_>| live_rows(run).max(policy.least_rows);
        let levels = runs.chunk_by(|smaller, run| size(run) <= size(smaller).saturating_mul(policy.level_ratio));
        // Runs of a level may have been joined only through a run of another level.
        let groups = levels.filter(|level| level.len() >= policy.runs).flat_map(|level| self.groups(level.concat()));
        groups.map(|group| sorted_runs(&group)).find(|runs| runs.len() >= policy.runs).and_then(job)
    }

    fn is_hollow(&self, files: &[&LiveFile], policy: &Policy) -> bool {
        let deleted: u64 = files.iter().map(|live| self.deleted(live)).sum();
        let rows: u64 = files.iter().map(|live| live.file.rows).sum();
        deleted >= policy.least_deleted && deleted * 100 >= rows * policy.deleted_percent
    }

    /// Of runs from the smallest up, as many as one merge can read, if there are funds for that.
    fn job(&self, mut runs: Vec<Files<'a>>, funds: Funding, pays_alone: impl Fn(&[&LiveFile]) -> bool) -> Option<Job> {
        let mut rows = 0;
        let fitting = runs.iter().take(self.max_runs).take_while(|run| {
            rows += run.iter().map(|live| live.file.rows).sum::<u64>();
            rows <= MAX_JOB_ROWS
        });
        runs.truncate(fitting.count());
        let files = runs.concat();
        let cost @ Cost { written, replaced } = cost(&files);
        if runs.is_empty() || (runs.len() == 1 && !pays_alone(&files)) || !self.budget.covers(funds, cost) {
            return None;
        }
        let spared = (runs.len() as u64 - 1) * OPEN_COST_BYTES + replaced - written;
        let runs = runs.iter().map(|run| run.iter().map(|live| live.file.id).collect()).collect();
        Some(Job {
            table: self.table,
            shape: self.version.shape.clone(),
            work: Work::Merge(runs),
            grade: Grade::Shaped,
            funds,
            cost,
            reward: spared as f64 / written.max(1) as f64,
        })
    }
}

/// The first of these files, so that a job does not keep others waiting for long.
fn one_files_worth<'a>(files: impl Iterator<Item = &'a LiveFile>) -> Files<'a> {
    let (mut bytes, mut rows) = (0, 0);
    let first = files.take_while_inclusive(|live| {
        (bytes, rows) = (bytes + live.file.bytes, rows + live.file.rows);
        bytes < TARGET_FILE_BYTES && rows < MAX_JOB_ROWS
    });
    first.collect()
}

/// Returns the runs from the smallest to the largest, each with its files in the order of their rows.
fn sorted_runs<'a>(files: &[&'a LiveFile]) -> Vec<Files<'a>> {
    let placed = files.iter().map(|live| match Origin::of(live.file.location()) {
        Some(origin) => (Ok(origin.uuid), origin.part, *live),
        None => (Err(live.file.id), 0, *live),
    });
    let placed: Vec<_> = placed.sorted_by_key(|(run, part, _)| (*run, *part)).collect();
    let runs = placed.chunk_by(|a, b| a.0 == b.0).map(|run| run.iter().map(|(.., live)| *live).collect::<Files<'a>>());
    runs.sorted_by_cached_key(|run| (live_rows(run), run[0].file.id)).collect()
}

fn live_rows(files: &[&LiveFile]) -> u64 {
    files.iter().map(|live| live.rows()).sum()
}

fn live_bytes(files: &[&LiveFile]) -> u64 {
    files.iter().map(|live| live.bytes()).sum()
}

fn cost(files: &[&LiveFile]) -> Cost {
    Cost { written: live_bytes(files), replaced: files.iter().map(|live| live.file.bytes).sum() }
}

#[cfg(test)]
#[path = "plan_tests.rs"]
mod tests;
