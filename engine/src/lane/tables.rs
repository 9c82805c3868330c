//! The tables of one source, and taking them all through a cut.
//!
//! A cut costs what is *active*. A table changes only through [`Tables::get`], which makes it so, and it stays so after
//! a cut only while it has a copy or a shadow, keeps its readers waiting or can expire.

mod bookmarks;
mod copy_queue;
mod review;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use alluvia_iceberg::Writer;
use alluvia_model::{
    Cause, Claim, Error, LogPoint, Micros, Position, Request, Result, SharedMap, SourceTable, TableId, TableRef,
    earlier,
};
use alluvia_pipeline::TablePlan;

use self::bookmarks::Bookmarks;
use self::copy_queue::CopyQueue;
use self::review::is_settled;
use super::environment::Environment;
use super::stores::Stores;
use super::stream::Stream;
use super::table::{Generation, Running, SourceFacts, Start, Table, is_expiry_due, may_expire};
use crate::record::{ReplicaRecord, SourceRecord};
use crate::selection::check_before_copy;
use crate::spool::Spool;

pub struct Tables<'a> {
    env: &'a Environment,
    record: SourceRecord,
    /// The record at the last cut.
    sealed: SourceRecord,
    running: BTreeMap<TableId, Running>,
    active: BTreeSet<TableId>,
    /// Those that may have read the source since they were last settled.
    unsettled: BTreeSet<TableId>,
    /// At least those that have changes to merge.
    gathering: BTreeSet<TableId>,
    copy_queue: CopyQueue,
    bookmarks: Bookmarks,
    /// They may have files for a worker to rewrite.
    awaiting_conversion: Vec<TableId>,
    /// They had removals at the last cut, and take turns at them.
    removing: VecDeque<TableId>,
    /// At the last cut, of the tables that equal their source.
    plans: SharedMap<TableId, Arc<TablePlan>>,
    has_reviewed: bool,
    /// All were, after the last review.
    were_settled: bool,
    /// Whether any table is or may become a member of a merged one.
    has_members: bool,
    /// The widenings that all members have followed.
    widenings: Option<u64>,
    described: Arc<Vec<SourceTable>>,
    stores: Stores,
    stream: Stream,
}

/// The part of a [`super::Cut`] that the tables know.
pub struct TablesCut {
    pub record: SourceRecord,
    pub tables: alluvia_iceberg::Cut,
    pub plans: SharedMap<TableId, Arc<TablePlan>>,
    pub rewritten: BTreeSet<String>,
}

impl<'a> Tables<'a> {
    pub fn new(
        env: &'a Environment,
        record: SourceRecord,
        described: Vec<SourceTable>,
        stores: Stores,
        stream: Stream,
    ) -> Self {
        Self {
            env,
            has_members: env.source.has_origins()
                || record.replicas.values().chain(record.retired.values()).any(|it| !it.origin.is_empty()),
            sealed: record.clone(),
            record,
            running: BTreeMap::new(),
            active: BTreeSet::new(),
            unsettled: BTreeSet::new(),
            gathering: BTreeSet::new(),
            copy_queue: CopyQueue::default(),
            bookmarks: Bookmarks::default(),
            widenings: None,
            awaiting_conversion: Vec::new(),
            removing: VecDeque::new(),
            plans: SharedMap::default(),
            has_reviewed: false,
            were_settled: false,
            described: Arc::new(described),
            stores,
            stream,
        }
    }

    pub fn record(&self) -> &SourceRecord {
        &self.record
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    pub fn stream_mut(&mut self) -> &mut Stream {
        &mut self.stream
    }

    pub fn stores_mut(&mut self) -> &mut Stores {
        &mut self.stores
    }

    /// Ends the stream's requests, and gives the generations as they were last cut.
    pub fn into_writer(self) -> Writer {
        let mut writer = self.stores.into_writer();
        writer.rollback_all();
        writer
    }

    pub fn ids(&self) -> Vec<TableId> {
        self.record.replicas.keys().copied().collect()
    }

    /// `None` for a table that has gone since an event of it was sent.
    pub fn get(&mut self, id: TableId) -> Option<Table<'_>> {
        let SourceRecord { replicas, complete_at, is_upgrading, .. } = &mut self.record;
        let (described, sealed) = (&self.described[..], self.sealed.replicas.get(&id));
        let facts = SourceFacts { described, sealed, complete_at: *complete_at, is_upgrading: *is_upgrading };
        let own = (replicas.get_mut(&id)?, self.running.entry(id).or_default());
        self.active.insert(id);
        self.unsettled.insert(id);
        self.gathering.insert(id);
        self.bookmarks.touch(id);
        self.copy_queue.touch(id);
        Some(Table::new(self.env, own, (&mut self.stores, &mut self.stream), facts))
    }

    pub fn table(&mut self, id: TableId) -> Result<Table<'_>> {
        self.get(id).ok_or_else(|| Error::bug(format!("table {} has no record", id.0)))
    }

    /// Works on one generation, and stops it alone if that fails for a reason of its own.
    pub fn contained(&mut self, table: TableRef, work: impl FnOnce(&mut Table<'_>) -> Result<()>) -> Result<()> {
        let Some(mut own) = self.get(table.id) else { return Ok(()) };
        let done = work(&mut own);
        own.contain(table, done)
    }

    fn active(&self) -> impl Iterator<Item = (TableId, &ReplicaRecord, &Running)> {
        self.active.iter().filter_map(|id| Some((*id, self.record.replicas.get(id)?, self.running.get(id)?)))
    }

    pub fn copy_queue(&mut self) -> &CopyQueue {
        self.copy_queue.refresh(&self.running);
        &self.copy_queue
    }

    /// The copies whose spools can be worked through now.
    pub fn catching_up(&self) -> impl Iterator<Item = TableRef> {
        self.copy_queue.catching_up().filter_map(|id| self.state(id)?.catching_up(self.stream.reached()))
    }

    /// The generations that have changes to merge.
    pub fn pending(&mut self) -> impl Iterator<Item = &Generation> {
        let pending = |id: &TableId| {
            self.running.get(id).into_iter().flat_map(Running::generations).filter(|it| it.has_pending())
        };
        self.gathering.retain(|id| pending(id).next().is_some());
        self.gathering.iter().flat_map(pending)
    }

    pub fn state(&self, id: TableId) -> Option<&Running> {
        self.running.get(&id)
    }

    /// Those that take changes.
    pub fn generations(&self) -> impl Iterator<Item = &Generation> {
        self.running.values().flat_map(Running::generations)
    }

    pub fn generation(&self, table: TableRef) -> Option<&Generation> {
        self.state(table.id)?.generation(table)
    }

    pub fn is_live(&self, table: TableRef) -> bool {
        self.state(table.id).is_some_and(|state| state.is_live(table))
    }

    /// Whether they have all that the source had when the lane began, and none waits for a copy, a conversion or a removal.
    pub fn is_caught_up(&self) -> bool {
        let is_busy = |(_, record, state): (_, &ReplicaRecord, &Running)| {
            record.lifecycle.phase.is_filling() || state.is_converting() || !record.removals.is_empty()
        };
        self.stream.is_caught_up() && !self.active().any(is_busy)
    }

    /// Brings every table from its record to running. `gap` says why the log does not go on from the record's position.
    pub fn restore(&mut self, gap: Option<&Cause>) -> Result<()> {
        let stored = self.stores.writer().generations();
        self.record.forget_missing(None, &|table| stored.contains(&table));
        self.record.recall_source_types(&self.described, self.stream.source().replay().is_some());
        self.record.known_exclusions = self.env.source.exclude_tables.iter().map(|name| name.value.clone()).collect();
        let (passed_on, position) = (self.pass_on()?, self.record.position.clone());
        for id in self.ids() {
            self.table(id)?.restore(Start {
                position: position.as_ref(),
                gap,
                has_new_source: passed_on.contains(&id),
            })?;
        }
        self.sweep_spools();
        Ok(())
    }

    /// Says whether the tables need a review. They do not if the last one found them all settled, under the same list.
    pub fn set_described(&mut self, described: Vec<SourceTable>) -> bool {
        self.were_settled &= *self.described == described;
        self.described = Arc::new(described);
        !(self.were_settled && self.record.replicas.values().all(is_settled))
    }

    pub fn described(&self) -> Arc<Vec<SourceTable>> {
        self.described.clone()
    }

    /// Fails if a pattern would copy, under this table's name, values that the file hides under another's.
    pub fn check_before_copy(&self, id: TableId, source: &SourceTable) -> Result<()> {
        let Some(replica) = self.record.replicas.get(&id) else { return Ok(()) };
        check_before_copy(&self.env.source, &self.described, &self.record, replica, source)
    }

    /// The connector has answered a request to follow this generation.
    pub fn on_following(&mut self, table: TableRef, source: SourceTable) -> Result<()> {
        let Some(mut own) = self.get(table.id) else { return Ok(()) };
        if !own.is_requested(table) {
            return own.on_resumed(table);
        }
        let check = self.check_before_copy(table.id, &source);
        self.contained(table, |own| check.and_then(|()| own.begin_copy(table, source)))?;
        self.note_hidden(table.id);
        self.tell_usage(&[table])
    }

    /// Tells the connector what is done with the changes of those of these generations that take any.
    pub fn tell_usage(&mut self, tables: &[TableRef]) -> Result<()> {
        let followed: Vec<_> = tables.iter().filter(|table| self.generation(**table).is_some()).collect();
        let usage = followed.into_iter().map(|&table| Ok((table, self.table(table.id)?.usage(table)?)));
        let usage = usage.collect::<Result<_>>()?;
        self.stream.request(Request::Use(usage));
        Ok(())
    }

    /// Remembers a table of which the file hides values, to know it after a rename.
    pub fn note_hidden(&mut self, id: TableId) {
        let Some(ReplicaRecord { source_name, copy, source, .. }) = self.record.replicas.get(&id) else { return };
        let Some(source) = copy.as_ref().map(|copy| &copy.source).or(source.as_ref()) else { return };
        if self.env.source.entry(source_name).is_some_and(|entry| entry.hides_values()) {
            self.record.hidden_tables.set(source.incarnation.clone(), source.name.clone());
        }
    }

    /// Stops a table for `error`, but not its past. Its earlier changes must be merged.
    pub fn diverge(&mut self, table: TableRef, source: Option<SourceTable>, error: Error) -> Result<()> {
        let is_allowed = source.as_ref().is_none_or(|source| self.check_before_copy(table.id, source).is_ok());
        self.get(table.id).map_or(Ok(()), |mut own| own.diverge(table, source, is_allowed, error))
    }

    pub fn expire(&mut self) -> Result<()> {
        for id in std::mem::take(&mut self.unsettled) {
            self.running.get_mut(&id).into_iter().for_each(Running::settle);
        }
        let time = self.env.time();
        let timed: Vec<_> =
            self.active().filter(|(_, record, state)| is_expiry_due(record, state, time)).map(|it| it.0).collect();
        timed.into_iter().try_for_each(|id| self.table(id)?.expire())
    }

    pub fn keep_summing(&mut self) -> Result<()> {
        let summed: Vec<_> = self.active().filter(|(.., state)| state.is_summing()).map(|(id, ..)| id).collect();
        summed.into_iter().try_for_each(|id| self.table(id).map(|mut table| table.keep_summing()))
    }

    /// Removes what has outlived its `retention`. Returns the shortest retention.
    pub fn apply_retention(&mut self) -> Result<Option<std::time::Duration>> {
        let (env, mut oldest_kept, mut shortest) = (self.env, BTreeMap::<String, Micros>::new(), None);
        let retention = |replica: &ReplicaRecord| env.source.entry(&replica.source_name)?.settings.retention();
        let retained: Vec<_> = self.record.replicas.iter().filter_map(|(id, it)| Some((*id, retention(it)?))).collect();
        for (id, retention) in retained {
            let mut table = self.table(id)?;
            let before = earlier(env.time().passed, retention);
            shortest = Some(shortest.map_or(retention, |known| retention.min(known)));
            oldest_kept.insert(table.record().label(), before);
            table.trim_past(before)?;
        }
        if !oldest_kept.is_empty() {
            self.stores.forget_exceptions(Box::new(move |table, _, at| {
                oldest_kept.get(table).is_some_and(|oldest| at < *oldest)
            }))?;
        }
        Ok(shortest)
    }

    /// Brings all members to the types that their merged tables need. Returns how many widenings they have followed.
    pub fn widen_members(&mut self, point: LogPoint) -> Result<u64> {
        if !self.has_members {
            return Ok(self.env.namespace.widenings());
        }
        let env = self.env;
        loop {
            let widenings = env.namespace.widenings();
            let is_behind = self.widenings != Some(widenings);
            let ids = if is_behind { self.ids() } else { Vec::from_iter(self.active.iter().copied()) };
            for id in ids {
                if self.record.replicas.get(&id).is_none_or(|it| it.origin.is_empty()) {
                    continue;
                }
                let mut table = self.table(id)?;
                if table.state().live().is_none() && is_behind {
                    table.try_to_finish_removals()?;
                }
                let written = [table.state().live(), table.state().ready_at(point)].map(|it| it.map(Generation::table));
                for generation in written.into_iter().flatten() {
                    let widened = table.widen_as_members(generation);
                    table.contain(generation, widened)?;
                }
            }
            let is_stopped = |it: &&ReplicaRecord| self.running.get(&it.lifecycle.id).and_then(Running::live).is_none();
            let is_due = |it: &&ReplicaRecord| is_behind || self.active.contains(&it.lifecycle.id);
            for replica in self.record.stored().filter(|it| !it.origin.is_empty()).filter(is_due).filter(is_stopped) {
                for (_, table) in replica.stored() {
                    let scales = env.namespace.widest(&replica.target, &*self.stores.schema(table)?);
                    self.stores.rescale(table, &scales, env.memory.bulk)?;
                    env.namespace.widest(&replica.target, &*self.stores.schema(table)?);
                }
            }
            if env.namespace.widenings() == widenings {
                self.widenings = Some(widenings);
                return Ok(widenings);
            }
        }
    }

    /// Puts each copy that is exact at this point in place of its table. Says whether there was one.
    pub fn swap(&mut self, point: LogPoint) -> Result<bool> {
        let ready: Vec<_> =
            self.active().filter(|(.., state)| state.ready_at(point).is_some()).map(|(id, ..)| id).collect();
        let swaps = ready.into_iter().map(|id| self.table(id)?.prepare_swap(point)).collect::<Result<Vec<_>>>()?;
        let has_any = !swaps.is_empty();
        swaps.into_iter().flatten().try_for_each(|swap| self.table(swap.table.id)?.promote(swap)).map(|()| has_any)
    }

    /// Called last before a cut.
    pub fn review_conversions(&mut self) -> Result<()> {
        let is_converting = |(_, record, state): &(_, &ReplicaRecord, &Running)| {
            record.lifecycle.converting_since.is_some()
                || state.is_converting()
                || !record.removals.is_empty()
                || record.generations().any(|table| self.stores.writer().is_converting(table))
        };
        for id in self.active().filter(is_converting).map(|it| it.0).collect::<Vec<_>>() {
            let mut table = self.table(id)?;
            if table.review_conversions()? {
                self.awaiting_conversion.push(id);
            } else if table.is_removing() && !self.removing.contains(&id) {
                self.removing.push_back(id);
            }
        }
        Ok(())
    }

    pub fn is_removing(&self) -> bool {
        !self.removing.is_empty()
    }

    /// Takes one table's removal a piece further.
    pub fn advance_removal(&mut self) -> Result<()> {
        let Some(id) = self.removing.pop_front() else { return Ok(()) };
        let Some(mut table) = self.get(id) else { return Ok(()) };
        match table.advance_removal() {
            Err(error) if !error.kind.stops_one_table() => return Err(error),
            _ if table.is_removing() => self.removing.push_back(id),
            _ => {}
        }
        Ok(())
    }

    pub fn take_awaiting_conversion(&mut self) -> Vec<TableId> {
        std::mem::take(&mut self.awaiting_conversion)
    }

    pub fn release_held(&mut self) -> Result<()> {
        let held: Vec<_> = self.active().filter(|(_, record, _)| !record.held.is_empty()).map(|(id, ..)| id).collect();
        held.into_iter().try_for_each(|id| self.table(id)?.release_held())
    }

    /// The claim is committed before anything is made under it, so there is no position yet.
    pub fn claim(&mut self, claim: Claim) {
        (self.record.claim, self.record.position, self.record.position_text) = (Some(claim), None, None);
    }

    pub fn start_at(&mut self, position: Position) {
        self.stream.restart_at(position.point);
        self.set_position(position);
    }

    /// `complete_at` is a time before which the position holds every change.
    pub fn arrive(&mut self, position: Position, complete_at: Option<Micros>) -> Result<()> {
        if let Some(replay) = self.stream.source().replay() {
            for id in self.bookmarks.advance(&*replay, &position)? {
                let live = self.state(id).and_then(Running::live);
                let bookmark = live.and_then(|live| self.bookmarks.of(live.table()));
                self.get(id).map_or(Ok(()), |mut table| table.note_resume_point(bookmark))?;
            }
            self.bookmarks.mark_noted();
        }
        self.set_position(position);
        // Time alone is no reason to commit.
        if self.stores.has_changes() || self.record != self.sealed {
            self.record.complete_at = self.env.complete_at(self.record.complete_at).max(complete_at);
        }
        Ok(())
    }

    fn set_position(&mut self, position: Position) {
        self.record.position_text = Some(self.stream.source().format_position(&position));
        self.record.position = Some(position);
    }

    /// This release has now seen all that an earlier one may have got wrong.
    pub fn end_upgrade(&mut self) {
        self.record.is_upgrading = false;
    }

    pub fn cut(&mut self) -> TablesCut {
        let (tables, rewritten) = self.stores.cut();
        let (earlier, writer) = ((!tables.has_removals()).then_some(&self.sealed), self.stores.writer());
        self.record.forget_missing(earlier, &|table| writer.has_generation(table));
        self.sealed = self.record.clone();
        self.active.retain(|id| {
            let state = self.running.get(id);
            match state.and_then(Running::exact).map(Generation::plan) {
                Some(plan) if self.plans.get(id).is_some_and(|known| Arc::ptr_eq(known, plan)) => {}
                Some(plan) => self.plans.insert(*id, plan.clone()),
                None => drop(self.plans.remove(id)),
            }
            self.record.replicas.get(id).zip(state).is_some_and(|(record, state)| {
                let has_copy = record.lifecycle.phase.is_filling() || record.copy.is_some() || state.has_copy();
                let is_converting = record.lifecycle.converting_since.is_some();
                has_copy || is_converting || state.is_summing() || may_expire(record, state)
            })
        });
        TablesCut { record: self.record.clone(), tables, plans: self.plans.clone(), rewritten }
    }

    /// Removes the spools that nothing refers to any more. The last cut must be durable.
    pub fn sweep_spools(&self) {
        let replicas = self.active.iter().flat_map(|id| [&self.record, &self.sealed].map(|it| it.replicas.get(id)));
        let keep = replicas.filter_map(|replica| Some(replica?.copy.as_ref()?.spool_id)).collect();
        Spool::sweep(&self.env.spools(), &keep);
    }
}
