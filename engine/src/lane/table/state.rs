//! What a lane holds in memory of one table, beside its record.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use alluvia_iceberg::{Gather, RowSet};
use alluvia_model::{Bookmark, Cause, Changes, Error, LogPoint, Micros, Snapshot, SourceTable, TableRef};
use alluvia_pipeline::{Needs, Replica, TablePlan};
use tokio_util::sync::DropGuard;

use super::compare::Comparisons;
use super::stored_sum::Summing;
use super::takeover::Forking;
use crate::record::PerCompanion;
use crate::spool::Spool;

#[derive(Default)]
pub struct Running {
    /// The published generation, while it takes changes.
    pub(super) live: Option<Generation>,
    pub(super) copy: Option<Copy>,
    /// How often in a row its copy had to start again.
    pub(super) restarts: u32,
    /// Why its last copy failed, for whoever asked for it.
    pub(super) failure: Option<Cause>,
    pub(super) carry_over: CarryOver,
    /// Enum labels that the log has and the source no longer does.
    pub(super) former_labels: BTreeSet<String>,
    pub(super) converting: Converting,
    /// The rows that are left of each of the record's removals, once they have been looked for.
    pub(super) doomed: Vec<RowSet>,
}

/// Where the rewriting of the table's files stands.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Converting {
    #[default]
    Idle,
    /// Between two jobs.
    Due,
    Running,
    /// None tries again before a copy has taken over.
    Failed,
}

/// A generation that takes changes.
pub struct Generation {
    pub(super) table: TableRef,
    pub(super) plan: Arc<TablePlan>,
    pub(super) replica: Replica,
    /// Read from the log, and not merged yet.
    pub(super) pending: Vec<Changes>,
    /// It no longer equals its source, and takes changes only for the sake of its past.
    pub(super) is_diverged: bool,
    /// While an online schema change fills its shadow table.
    pub(super) summing: Option<Summing>,
}

pub(super) enum Copy {
    Unrequested(TableRef),
    /// The connector has not answered for it yet.
    Requested(TableRef),
    Running(Box<Backfill>),
}

pub(super) struct Backfill {
    pub generation: Generation,
    pub spool: Spool,
    pub is_resumed: bool,
    /// It holds just what its own table held when that stopped.
    pub is_seamless: bool,
    /// What the numbers that it has read and not stored have needed.
    pub needs: Needs,
    pub stage: Stage,
    pub comparing: Comparing,
    pub past: Past,
    /// When its snapshot was taken.
    pub snapshot_at: Micros,
    /// While it takes over in a fork.
    pub forking: Option<Box<Forking>>,
    /// How many more forks may be made of it.
    pub forks_left: u32,
    /// A worker is to begin its past, to compare it or to work on its fork, before more is replayed.
    pub awaits_worker: bool,
    /// Stops its workers.
    pub cancel: DropGuard,
}

pub(super) enum Stage {
    AwaitingSnapshot {
        since: Instant,
    },
    Copying {
        snapshot: Arc<dyn Snapshot>,
        jobs: VecDeque<Job>,
        busy: usize,
    },
    /// It is filled from stored rows, and is followed only then.
    CarryingOver,
    /// Only after a resume.
    Rereading {
        snapshot: Arc<dyn Snapshot>,
        segment: u32,
    },
    Replaying {
        from: LogPoint,
        segment: u32,
    },
    /// The spool is drained, and changes go straight in.
    Direct {
        from: LogPoint,
    },
}

/// Who writes the first changes and history of a copy whose table has none yet.
#[derive(Clone, Copy)]
pub(super) enum Past {
    Undecided,
    LeftToSwap,
    Wanted,
    /// A worker writes the snapshot's rows into these tables.
    Writing(PerCompanion<Option<TableRef>>),
    /// They have those rows, and take each change that the copy does.
    Kept {
        tables: PerCompanion<Option<TableRef>>,
        next_seq: i64,
    },
}

/// How far a copy has been compared with what it replaces.
#[derive(Clone)]
pub(super) enum Comparing {
    Unbegun,
    Running,
    Done { found: Box<Comparisons>, rounds: u32 },
}

pub(super) enum Job {
    Split,
    Copy(usize),
    Gather(Box<Gather>),
}

/// What earlier attempts to fill the table from its stored rows have found.
#[derive(Default)]
pub(super) struct CarryOver {
    /// What a copy has found its source to lack.
    pub forgotten: Option<Cause>,
    /// Where it last went on from. Going on from there again would end as it did.
    pub tried: Option<Box<(Bookmark, SourceTable)>>,
    /// Why the stored rows could not be read.
    pub damage: Option<Error>,
}

impl Generation {
    pub(super) fn new(table: TableRef, plan: Arc<TablePlan>) -> Self {
        Self {
            table,
            replica: Replica::new(plan.clone(), table),
            plan,
            pending: Vec::new(),
            is_diverged: false,
            summing: None,
        }
    }

    pub(super) fn set_plan(&mut self, plan: Arc<TablePlan>) {
        self.replica.set_plan(plan.clone());
        self.plan = plan;
    }

    pub fn table(&self) -> TableRef {
        self.table
    }

    pub fn plan(&self) -> &Arc<TablePlan> {
        &self.plan
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }
}

impl Running {
    pub fn live(&self) -> Option<&Generation> {
        self.live.as_ref()
    }

    /// The published generation, if it equals its source.
    pub fn exact(&self) -> Option<&Generation> {
        self.live.as_ref().filter(|live| !live.is_diverged)
    }

    pub fn is_live(&self, table: TableRef) -> bool {
        self.live.as_ref().is_some_and(|live| live.table == table)
    }

    /// Whether this is the generation that is being filled, or is about to be.
    pub fn is_copy(&self, table: TableRef) -> bool {
        match &self.copy {
            Some(Copy::Unrequested(own) | Copy::Requested(own)) => *own == table,
            _ => self.backfill(table).is_some(),
        }
    }

    pub fn failure(&self) -> Option<&Cause> {
        self.failure.as_ref()
    }

    /// Those that take changes.
    pub fn generations(&self) -> impl Iterator<Item = &Generation> {
        self.live.iter().chain(self.running().map(|backfill| &backfill.generation))
    }

    pub fn generation(&self, table: TableRef) -> Option<&Generation> {
        self.generations().find(|generation| generation.table == table)
    }

    pub(super) fn generations_mut(&mut self) -> impl Iterator<Item = &mut Generation> {
        let copy =
            if let Some(Copy::Running(backfill)) = &mut self.copy { Some(&mut backfill.generation) } else { None };
        self.live.iter_mut().chain(copy)
    }

    pub(super) fn running(&self) -> Option<&Backfill> {
        if let Some(Copy::Running(backfill)) = &self.copy { Some(backfill) } else { None }
    }

    pub(super) fn backfill(&self, table: TableRef) -> Option<&Backfill> {
        self.running().filter(|backfill| backfill.generation.table == table)
    }

    pub(super) fn generation_mut(&mut self, table: TableRef) -> Result<&mut Generation, Error> {
        let found = self.generations_mut().find(|generation| generation.table == table);
        found.ok_or_else(|| Error::bug(format!("{table} is not followed")))
    }

    /// With those of its rows that removals have yet to take.
    pub(super) fn generation_with_doomed(&mut self, table: TableRef) -> Result<(&mut Generation, &[RowSet]), Error> {
        if !self.is_live(table) {
            return Ok((self.generation_mut(table)?, &[]));
        }
        let live = self.live.as_mut().ok_or_else(|| Error::bug(format!("{table} is not followed")))?;
        Ok((live, &self.doomed))
    }

    pub(super) fn backfill_mut(&mut self, table: TableRef) -> Result<&mut Backfill, Error> {
        match &mut self.copy {
            Some(Copy::Running(backfill)) if backfill.generation.table == table => Ok(backfill),
            _ => Err(Error::bug(format!("{table} is not being copied"))),
        }
    }

    /// The point from which a generation's changes are merged as they come. `None` while they are spooled.
    pub fn merges_from(&self, table: TableRef) -> Option<LogPoint> {
        match self.backfill(table).map(|backfill| &backfill.stage) {
            Some(Stage::Direct { from }) => Some(*from),
            _ => self.is_live(table).then(LogPoint::default),
        }
    }

    /// The point of a copy's snapshot, once the copy is whole.
    pub fn replays_from(&self, table: TableRef) -> Option<LogPoint> {
        match self.backfill(table)?.stage {
            Stage::Replaying { from, .. } | Stage::Direct { from } => Some(from),
            _ => None,
        }
    }

    pub fn is_resumed(&self, table: TableRef) -> bool {
        self.backfill(table).is_some_and(|backfill| backfill.is_resumed)
    }

    /// The copy, if it is exact at a commit at `point`.
    pub fn ready_at(&self, point: LogPoint) -> Option<&Generation> {
        let ready = self.running().filter(|it| matches!(it.stage, Stage::Direct { from } if from <= point));
        ready.map(|backfill| &backfill.generation)
    }

    pub fn is_summing(&self) -> bool {
        self.live.as_ref().is_some_and(|live| live.summing.is_some())
    }

    /// Whether workers are on their way through its files.
    pub fn is_converting(&self) -> bool {
        matches!(self.converting, Converting::Due | Converting::Running)
    }

    pub fn has_copy(&self) -> bool {
        self.copy.is_some()
    }

    pub fn is_unrequested(&self) -> bool {
        matches!(self.copy, Some(Copy::Unrequested(_)))
    }

    pub fn is_requested(&self) -> bool {
        matches!(self.copy, Some(Copy::Requested(_)))
    }

    /// The copy that waits for a snapshot, and since when.
    pub fn awaiting_snapshot(&self) -> Option<(TableRef, Instant)> {
        let Backfill { stage: Stage::AwaitingSnapshot { since }, generation, .. } = self.running()? else {
            return None;
        };
        Some((generation.table, *since))
    }

    /// How many workers its copy has, if it has a job for another.
    pub fn busy_workers(&self) -> Option<usize> {
        let backfill = self.running()?;
        let Stage::Copying { jobs, busy, .. } = &backfill.stage else { return backfill.awaits_worker.then_some(0) };
        (!jobs.is_empty()).then_some(*busy)
    }

    /// The copy whose spool can be worked through, if the stream is at `reached`. The keys to read again after a resume
    /// are all known only once the stream has passed the snapshot.
    pub fn catching_up(&self, reached: LogPoint) -> Option<TableRef> {
        let can_advance = |backfill: &&Backfill| match &backfill.stage {
            Stage::Rereading { snapshot, .. } => snapshot.point() <= reached,
            Stage::Replaying { .. } => {
                let has_worker =
                    matches!(backfill.comparing, Comparing::Running) || matches!(backfill.past, Past::Writing(_));
                !backfill.awaits_worker && !has_worker
            }
            Stage::Direct { .. } => backfill.forking.as_ref().is_some_and(|forking| forking.is_behind()),
            _ => false,
        };
        self.running().filter(can_advance).map(|backfill| backfill.generation.table)
    }

    /// The log has passed every read of the source so far.
    pub fn settle(&mut self) {
        self.generations_mut().for_each(|generation| generation.replica.settle());
    }
}
