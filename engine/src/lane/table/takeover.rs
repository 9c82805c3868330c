//! Letting a large copy take over from its table beside the stream.
//!
//! Why it is exact. At a cut at which the copy is exact, the lane forks the table, and a worker does to the fork all that
//! a swap at that cut would have done. The changes that the copy takes from then on are also merged into the fork, with
//! its changes and history. So at a later cut the fork is what the table would be had it been swapped at the first, and
//! the lane adopts it. Until then the lane's own tables go on as if there were no fork, so a crash or any doubt only
//! drops the fork. The fork numbers the later events otherwise than they do, so they are *held* from readers meanwhile.
//! A table that is live must show its past at every commit, so one that has any is forked only once it is no longer live.

use std::sync::Arc;

use alluvia_iceberg::Comparison;
use alluvia_model::{Changes, Error, Identity, LogPoint, Request, Result, TableRef, Wanted};
use alluvia_pipeline::sap::{Part, table_name};
use alluvia_pipeline::{Scales, TablePlan, keeps_deleted_rows};
use futures::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::backfill::{Product, Work};
use super::compare::Comparisons;
use super::fork::Fork;
use super::state::{Generation, Past};
use super::swap::Swap;
use super::view::Table;
use crate::record::{CompanionKind, Divergence, PerCompanion, ReplicaRecord};
use crate::spool::Spool;

/// A copy whose forks have been outdated so often is swapped on the lane, so that it ends.
pub const MOST_FORKS: u32 = 4;

pub struct Forking {
    /// The table's record, the copy's plan and the point of the log when the fork was made.
    record: ReplicaRecord,
    plan: Arc<TablePlan>,
    point: LogPoint,
    /// `None` while a worker has it.
    fork: Option<Fork>,
    /// Once the worker is done.
    swap: Option<Swap>,
    /// The fitted changes that the copy has taken since, and how many of their segments the fork has.
    changes: Spool,
    merged: u32,
    /// It has had them all at some moment, so few can be left.
    has_caught_up: bool,
    /// The connector is to follow the copy once the worker is done.
    unfollowed: Option<Wanted>,
    cancel: DropGuard,
}

pub struct TakenOver {
    fork: Fork,
    swap: Result<Swap>,
    cancel: CancellationToken,
}

impl Forking {
    /// Whether the fork is back from its worker, and lacks some changes.
    pub fn is_behind(&self) -> bool {
        self.swap.is_some() && self.merged < self.changes.segments()
    }
}

impl Table<'_> {
    fn forking(&self) -> Option<&Forking> {
        self.state.running()?.forking.as_deref()
    }

    fn forking_mut(&mut self, table: TableRef) -> Result<&mut Forking> {
        self.state.backfill_mut(table)?.forking.as_deref_mut().ok_or_else(no_fork)
    }

    pub(super) fn is_forked(&self) -> bool {
        self.forking().is_some()
    }

    /// Called at each cut at which the copy is exact. Says whether its swap is left to a later one.
    pub(super) fn awaits_fork(&mut self, table: TableRef, point: LogPoint) -> Result<bool> {
        self.drop_outdated_fork(table)?;
        while self.forking().is_some_and(|forking| forking.has_caught_up && forking.is_behind()) {
            self.advance_fork(table)?;
        }
        // A lane's last cut holds nothing back, as no other may follow for long.
        let is_last = self.env.stop.is_cancelled();
        match self.forking().map(|forking| forking.has_caught_up) {
            Some(true) => Ok(false),
            Some(false) if is_last => self.drop_fork(table).map(|()| true),
            Some(false) => Ok(true),
            None if !self.is_worth_forking(table)? => Ok(false),
            None if is_last => Ok(true),
            None => self.begin_fork(table, point).map(|()| true),
        }
    }

    /// For a copy that was filled from stored rows. Its table is owed each later change as an event, which only a swap
    /// at the first cut can promise. So it is forked before it is followed, or not at all.
    pub(super) fn follow_after_takeover(&mut self, wanted: Wanted) -> Result<()> {
        let table = wanted.table;
        if self.state.live().is_none() && self.is_worth_forking(table)? {
            self.begin_fork(table, self.stream.reached())?;
            self.forking_mut(table)?.unfollowed = Some(wanted);
        } else {
            self.stream.request(Request::Follow(vec![wanted]));
        }
        self.state.backfill_mut(table).map(|backfill| backfill.forks_left = 0)
    }

    fn may_fork(&self, table: TableRef) -> Result<bool> {
        // A cut decodes SAP's tables by the copy of a dictionary table that it is about to swap in.
        let is_dictionary =
            self.stores.dictionary().is_some() && Part::named(&table_name(&self.record.source_name)).is_some();
        let mut tables = self.record.stored().into_iter().map(|(_, stored)| stored).chain([table]);
        Ok(self.state.backfill(table).is_some_and(|backfill| backfill.forks_left > 0)
            && (self.record.lifecycle.published.is_some() || self.plan(table)?.keeps_past())
            && !is_dictionary
            && tables.any(|table| self.stores.is_large(table)))
    }

    /// Whether a swap now would read or write many rows, and a fork may do that instead.
    fn is_worth_forking(&mut self, table: TableRef) -> Result<bool> {
        if !self.may_fork(table)? {
            return Ok(false);
        }
        let has_live_past = self.state.exact().is_some() && self.record.has_companions();
        if self.must_salvage(table) {
            return Ok(!has_live_past);
        }
        let (plan, keeps_rows) = (self.plan_at_swap(table)?, self.record.archive.keeps_rows());
        let carries_kept = keeps_rows && self.spared(table)?.is_none();
        let Comparisons { rows, versions, .. } = self.last_found(table)?;
        let is_small = |found: &Option<(TableRef, Comparison)>| {
            found.as_ref().is_some_and(|(_, found)| found.bytes() <= self.env.runtime.small_table_bytes())
        };
        if has_live_past {
            let is_wrong = rows.as_ref().map_or(Ok(false), |rows| self.differs_little(table, rows).map(|is| !is))?;
            return Ok(is_wrong && !carries_kept && !is_small(&rows));
        }

        let keeps_files = !carries_kept && rows.as_ref().map_or(Ok(false), |rows| self.may_amend(table, rows))?;
        let has_previous = self.record.lifecycle.published.is_some();
        let carries = has_previous && !keeps_files && (keeps_rows || keeps_deleted_rows(&plan.rows().schema));
        let (known, written) = (self.record.companions_on(), self.companions_of(table));
        let records = |kind: CompanionKind| {
            let Some(spec) = PerCompanion::specs(&plan)[kind].filter(|_| written[kind].is_none()) else { return false };
            let goes_on = known[kind].is_some_and(|it| self.stores.writer().spec(it).is_ok_and(|it| it == *spec));
            !goes_on || !is_small(&rows) || (kind == CompanionKind::History && !is_small(&versions))
        };
        Ok(carries || CompanionKind::ALL.into_iter().any(records))
    }

    fn begin_fork(&mut self, table: TableRef, point: LogPoint) -> Result<()> {
        self.check_named_key(table)?;
        if let Some(live) = self.state.exact().map(Generation::table).filter(|_| self.record.has_companions()) {
            // Its dependents cannot tell by a key what they have missed.
            if !matches!(self.stores.schema(live)?.identity, Identity::Key(_)) {
                self.stores.mark_rewritten(live);
            }
            let error = Error::recopy("many of its rows differ from the source's");
            self.diverge(live, self.record.source.clone(), true, error)?;
        }
        for stored in self.unheld(self.record) {
            self.stores.set_withheld(stored, true)?;
            self.record.held.extend((!self.record.held.contains(&stored)).then_some(stored));
        }
        tracing::info!(table = self.record.label(), "swapping in its copy beside the stream");
        let (cancel, plan) = (CancellationToken::new(), self.plan(table)?);
        let (fork, backfill) = (self.fork(table, cancel.clone())?, self.state.backfill_mut(table)?);
        (backfill.forks_left, backfill.awaits_worker) = (backfill.forks_left - 1, true);
        backfill.forking = Some(Box::new(Forking {
            record: self.record.clone(),
            changes: backfill.spool.nested(plan.rows().schema.clone()),
            plan,
            point,
            fork: Some(fork),
            swap: None,
            merged: 0,
            has_caught_up: false,
            unfollowed: None,
            cancel: cancel.drop_guard(),
        }));
        Ok(())
    }

    /// The tables that a fork of this record builds on, and that readers could see move on. Nothing changes a damaged one.
    fn unheld(&self, record: &ReplicaRecord) -> Vec<TableRef> {
        let (writer, live) = (self.stores.writer(), record.lifecycle.published());
        let live = live.filter(|_| record.lifecycle.phase.is_current());
        let stored = record.stored().into_iter().map(|(_, table)| table).filter(|table| Some(*table) != live);
        stored.filter(|table| writer.damage(*table).is_none() && !writer.is_withheld(*table)).collect()
    }

    /// At the start of a lane. A held table that is not withheld has lost a file, and with it the events of that time.
    pub(super) fn note_lost_hold(&mut self) {
        let has_lost = self.record.held.iter().any(|table| !self.stores.writer().is_withheld(*table));
        if has_lost && self.record.divergence.is_some() {
            self.record.divergence =
                Some(Divergence::Ended { at: self.record.lifecycle.stale_since().unwrap_or_default() });
        }
    }

    /// Lets readers see the held tables again, unless they still have a fork. No rollback may follow before the next cut.
    pub fn release_held(&mut self) -> Result<()> {
        if self.is_forked() {
            return Ok(());
        }
        let (held, stored) = (std::mem::take(&mut self.record.held), self.record.stored());
        let mut held = stored.into_iter().map(|(_, table)| table).filter(|table| held.contains(table));
        held.try_for_each(|table| self.stores.set_withheld(table, false))
    }

    /// For the changes that a generation merges as they come. A copy that is forked outlasts some cuts, and could not be
    /// resumed from those unless its spool had them too.
    pub fn keep_resumable(&mut self, table: TableRef, shaped: &[Changes]) -> Result<()> {
        if self.state.is_live(table) || shaped.is_empty() {
            Ok(())
        } else if self.is_forked() || self.may_fork(table)? {
            self.spool(table, shaped)
        } else {
            self.state.backfill_mut(table).map(|backfill| backfill.forks_left = 0)
        }
    }

    pub(super) fn keep_for_fork(&mut self, table: TableRef, fitted: &[Changes]) -> Result<()> {
        if self.is_forked() && self.state.is_copy(table) && !fitted.is_empty() {
            self.forking_mut(table)?.changes.append(fitted)?;
        }
        Ok(())
    }

    pub(super) fn work_on_fork(&mut self, table: TableRef) -> Result<Work> {
        self.state.backfill_mut(table)?.awaits_worker = false;
        let (runtime, forking) = (self.env.runtime.clone(), self.forking_mut(table)?);
        let (mut fork, point) = (forking.fork.take().ok_or_else(no_fork)?, forking.point);
        let (cancel, token) = (forking.cancel.token().clone(), forking.cancel.token().clone());
        let take_over = move || {
            let swap = fork.table().take_over_as_fork(table, point);
            Product::TakenOver(Box::new(TakenOver { fork, swap, cancel: token }))
        };
        Ok(cancel.run_until_cancelled_owned(async move { (table, runtime.blocking(take_over).await) }).boxed())
    }

    /// Leaves the copy to take changes as it would after its swap.
    fn take_over_as_fork(&mut self, table: TableRef, point: LogPoint) -> Result<Swap> {
        let swap = self.take_over_at(table, point)?;
        if let Some(previous) = self.record.lifecycle.published().filter(|_| swap.is_amended) {
            self.stores.writer_mut().promote_with_files_of(table, previous)?;
        }
        self.state.backfill_mut(table)?.past = Past::Kept { tables: swap.companions, next_seq: self.record.next_seq };
        Ok(swap)
    }

    pub(super) fn take_fork_back(
        &mut self,
        table: TableRef,
        TakenOver { mut fork, swap, cancel }: TakenOver,
    ) -> Result<()> {
        if cancel.is_cancelled() {
            return Ok(());
        }
        let unfollowed = self.forking_mut(table)?.unfollowed.take();
        unfollowed.into_iter().for_each(|wanted| self.stream.request(Request::Follow(vec![wanted])));
        self.drop_outdated_fork(table)?;
        if !self.is_forked() {
            return Ok(());
        }
        let Some(swap) = self.unless_refused(swap)? else { return Ok(()) };
        let (own, forked) = (self.plan(table)?, fork.table().plan(table)?);
        if own.rows() != forked.rows() {
            // It has made room for the numbers of the table's past, and could not take the changes as they are fitted.
            let mut scales = Scales::default();
            scales.learn(&forked.rows().schema);
            self.drop_fork(table)?;
            return self.widen(table, own.needs_for(&scales), &[]);
        }
        let forking = self.forking_mut(table)?;
        (forking.fork, forking.swap) = (Some(fork), Some(swap));
        self.advance_fork(table)
    }

    /// Gives the fork about one memory share of the changes that it lacks.
    pub(super) fn advance_fork(&mut self, table: TableRef) -> Result<()> {
        self.drop_outdated_fork(table)?;
        let (most, Ok(forking)) = (self.env.memory.pending / 2, self.forking_mut(table)) else { return Ok(()) };
        let mut merge = || {
            let (mut fitted, mut bytes) = (Vec::new(), 0);
            while forking.is_behind() && bytes < most {
                let (changes, size) = forking.changes.read(forking.merged)?;
                fitted.extend(changes);
                (forking.merged, bytes) = (forking.merged + 1, bytes + size);
            }
            forking.fork.as_mut().ok_or_else(no_fork)?.table().write(table, fitted)
        };
        match merge() {
            Err(error) if error.kind.stops_one_table() => return self.drop_fork(table),
            merged => merged?,
        }
        if !forking.is_behind() && !std::mem::replace(&mut forking.has_caught_up, true) {
            self.stream.hurry();
        }
        Ok(())
    }

    /// Drops a fork that was made under other facts than those by which a swap would now go.
    fn drop_outdated_fork(&mut self, table: TableRef) -> Result<()> {
        let Some(Forking { record, plan, .. }) = self.forking() else { return Ok(()) };
        let facts = |it: &ReplicaRecord| {
            (it.lifecycle.published, it.companions, it.accepts_loss, it.archive.bounds(), it.archive.known_bounds())
        };
        let is_same = facts(record) == facts(self.record) && Arc::ptr_eq(plan, &self.plan(table)?);
        if is_same && self.unheld(record).is_empty() { Ok(()) } else { self.drop_fork(table) }
    }

    fn drop_fork(&mut self, table: TableRef) -> Result<()> {
        self.stream.hurry();
        self.state.backfill_mut(table).map(|backfill| (backfill.forking, backfill.awaits_worker) = (None, false))
    }

    /// The fork must have all the changes. The swap must be promoted in this cut.
    pub(super) fn adopt_fork(&mut self, table: TableRef) -> Result<Swap> {
        let forking = self.state.backfill_mut(table)?.forking.take().ok_or_else(no_fork)?;
        let (mut fork, swap) = forking.fork.zip(forking.swap).ok_or_else(no_fork)?;
        self.leave_past_to_swap(table);
        let (own, forked) = (self.state.backfill_mut(table)?, fork.state.backfill_mut(table)?);
        std::mem::swap(&mut own.generation, &mut forked.generation);
        if let Past::Kept { next_seq, .. } = forked.past {
            self.record.next_seq = next_seq;
        }
        self.copy()?.lineage = fork.table().copy()?.lineage.clone();
        self.stores.adopt(fork.stores, self.record.lifecycle.published());
        Ok(swap)
    }
}

fn no_fork() -> Error {
    Error::bug("a copy has lost its fork")
}
