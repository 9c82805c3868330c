//! The tables of one source, and taking them all through a cut.

mod review;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alluvia_iceberg::Writer;
use alluvia_model::{
    Cause, Claim, Error, LogPoint, Micros, Position, Request, Result, SourceTable, TableId, TableRef, earlier,
};
use alluvia_pipeline::TablePlan;

use super::environment::Environment;
use super::stores::Stores;
use super::stream::Stream;
use super::table::{Generation, Running, SourceFacts, Start, Table};
use crate::record::{ReplicaRecord, SourceRecord};
use crate::selection::check_before_copy;
use crate::spool::Spool;

pub struct Tables<'a> {
    env: &'a Environment,
    record: SourceRecord,
    /// The record at the last cut.
    sealed: SourceRecord,
    running: BTreeMap<TableId, Running>,
    /// Those that may have a copy. The lane looks at the copies after every event, and must not walk all its tables.
    copying: BTreeSet<TableId>,
    described: Arc<Vec<SourceTable>>,
    stores: Stores,
    stream: Stream,
}

/// The part of a [`super::Cut`] that the tables know.
pub struct TablesCut {
    pub record: SourceRecord,
    pub tables: alluvia_iceberg::Cut,
    pub plans: BTreeMap<TableId, Arc<TablePlan>>,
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
            sealed: record.clone(),
            record,
            running: BTreeMap::new(),
            copying: BTreeSet::new(),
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
        self.copying.insert(id);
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

    fn each(&mut self, mut work: impl FnMut(&mut Table<'_>) -> Result<()>) -> Result<()> {
        self.ids().into_iter().try_for_each(|id| work(&mut self.table(id)?))
    }

    pub fn states(&self) -> impl Iterator<Item = (TableId, &Running)> {
        self.running.iter().map(|(id, state)| (*id, state))
    }

    /// At least those that have a copy.
    pub fn copying(&self) -> impl Iterator<Item = (TableId, &Running)> {
        self.copying.iter().filter_map(|id| Some((*id, self.running.get(id)?)))
    }

    /// Keeps [`Self::copying`] short.
    pub fn forget_finished_copies(&mut self) {
        self.copying.retain(|id| self.running.get(id).is_some_and(Running::has_copy));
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

    /// Whether they have all that the source had when the lane began, and none waits for a copy.
    pub fn is_caught_up(&self) -> bool {
        self.stream.is_caught_up() && self.record.replicas.values().all(|replica| !replica.lifecycle.phase.is_filling())
    }

    /// Brings every table from its record to running. `gap` says why the log does not go on from the record's position.
    pub fn restore(&mut self, gap: Option<&Cause>) -> Result<()> {
        self.record.forget_missing(&self.stores.writer().generations());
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

    pub fn set_described(&mut self, described: Vec<SourceTable>) {
        self.described = Arc::new(described);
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
            self.record.hidden_tables.insert(source.incarnation.clone(), source.name.clone());
        }
    }

    /// Stops a table for `error`, but not its past. Its earlier changes must be merged.
    pub fn diverge(&mut self, table: TableRef, source: Option<SourceTable>, error: Error) -> Result<()> {
        let is_allowed = source.as_ref().is_none_or(|source| self.check_before_copy(table.id, source).is_ok());
        self.get(table.id).map_or(Ok(()), |mut own| own.diverge(table, source, is_allowed, error))
    }

    pub fn expire(&mut self) -> Result<()> {
        self.running.values_mut().for_each(Running::settle);
        self.each(|table| table.expire())
    }

    /// Removes what has outlived its `retention`. Returns the shortest retention.
    pub fn apply_retention(&mut self) -> Result<Option<std::time::Duration>> {
        let (env, mut oldest_kept, mut shortest) = (self.env, BTreeMap::<String, Micros>::new(), None);
        self.each(|table| {
            let entry = env.source.entry(&table.record().source_name);
            let Some(retention) = entry.and_then(|entry| entry.settings.retention()) else { return Ok(()) };
            let before = earlier(env.time().passed, retention);
            shortest = Some(shortest.map_or(retention, |known| retention.min(known)));
            oldest_kept.insert(table.record().label(), before);
            table.trim_past(before)
        })?;
        if !oldest_kept.is_empty() {
            self.stores.forget_exceptions(Box::new(move |table, _, at| {
                oldest_kept.get(table).is_some_and(|oldest| at < *oldest)
            }))?;
        }
        Ok(shortest)
    }

    /// Brings all members to the types that their merged tables need. Returns how many widenings they have followed.
    pub fn widen_members(&mut self, point: LogPoint) -> Result<u64> {
        let (env, replicas) = (self.env, self.record.replicas.values());
        let members: Vec<_> = replicas.filter(|it| !it.origin.is_empty()).map(|it| it.lifecycle.id).collect();
        loop {
            let widenings = env.namespace.widenings();
            for &id in &members {
                let mut table = self.table(id)?;
                let written = [table.state().live(), table.state().ready_at(point)].map(|it| it.map(Generation::table));
                for generation in written.into_iter().flatten() {
                    let widened = table.widen_as_members(generation);
                    table.contain(generation, widened)?;
                }
            }
            let is_stopped = |it: &&ReplicaRecord| self.running.get(&it.lifecycle.id).and_then(Running::live).is_none();
            for replica in self.record.stored().filter(|it| !it.origin.is_empty()).filter(is_stopped) {
                for (_, table) in replica.stored() {
                    let scales = env.namespace.widest(&replica.target, &*self.stores.schema(table)?);
                    self.stores.rescale(table, &scales, env.memory.bulk)?;
                    env.namespace.widest(&replica.target, &*self.stores.schema(table)?);
                }
            }
            if env.namespace.widenings() == widenings {
                return Ok(widenings);
            }
        }
    }

    /// Puts each copy that is exact at this point in place of its table. Says whether there was one.
    pub fn swap(&mut self, point: LogPoint) -> Result<bool> {
        let ready: Vec<_> =
            self.states().filter(|(_, state)| state.ready_at(point).is_some()).map(|(id, _)| id).collect();
        let swaps = ready.into_iter().map(|id| self.table(id)?.prepare_swap(point)).collect::<Result<Vec<_>>>()?;
        let has_any = !swaps.is_empty();
        swaps.into_iter().flatten().try_for_each(|swap| self.table(swap.table.id)?.promote(swap)).map(|()| has_any)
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
            let mut bookmarks: BTreeMap<_, _> = replay.bookmarks(&position)?.into_iter().collect();
            self.each(|table| {
                table.note_resume_point(table.state().live().and_then(|it| bookmarks.remove(&it.table())))
            })?;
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
        self.record.forget_missing(&self.stores.writer().generations());
        self.sealed = self.record.clone();
        let plans = self.states().filter_map(|(id, state)| Some((id, state.exact()?.plan().clone()))).collect();
        TablesCut { record: self.record.clone(), tables, plans, rewritten }
    }

    /// Removes the spools that nothing refers to any more. The last cut must be durable.
    pub fn sweep_spools(&self) {
        let replicas = self.record.replicas.values().chain(self.sealed.replicas.values());
        let keep: Vec<u64> = replicas.filter_map(|replica| Some(replica.copy.as_ref()?.spool_id)).collect();
        Spool::sweep(&self.env.spools(), &keep);
    }
}
