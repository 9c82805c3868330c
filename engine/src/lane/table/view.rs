//! One replicated table, with all that working on it needs. It can reach no other table.

use std::sync::Arc;

use alluvia_model::{Error, Micros, Request, Result, SourceTable, TableId, TableRef};
use alluvia_pipeline::{Companions, Lineage, TablePlan};
use arrow::array::RecordBatch;

use super::state::{Backfill, Generation, Past, Running};
use crate::config::Entry;
use crate::lane::environment::Environment;
use crate::lane::stores::Stores;
use crate::lane::stream::Stream;
use crate::observed::CopyProgress;
use crate::record::{CopyRecord, PerCompanion, ReplicaRecord};

pub struct Table<'a> {
    pub(super) env: &'a Environment,
    pub(super) record: &'a mut ReplicaRecord,
    pub(super) state: &'a mut Running,
    pub(super) stores: &'a mut Stores,
    pub(super) stream: &'a mut Stream,
    pub(super) source: SourceFacts<'a>,
}

/// What a table may know of its source as a whole.
#[derive(Clone, Copy)]
pub struct SourceFacts<'a> {
    pub described: &'a [SourceTable],
    /// The table's record at the last cut.
    pub sealed: Option<&'a ReplicaRecord>,
    pub complete_at: Option<Micros>,
    pub is_upgrading: bool,
}

impl<'a> Table<'a> {
    pub fn new(
        env: &'a Environment,
        (record, state): (&'a mut ReplicaRecord, &'a mut Running),
        (stores, stream): (&'a mut Stores, &'a mut Stream),
        source: SourceFacts<'a>,
    ) -> Self {
        Self { env, record, state, stores, stream, source }
    }

    pub fn record(&self) -> &ReplicaRecord {
        self.record
    }

    pub fn state(&self) -> &Running {
        self.state
    }

    pub(super) fn id(&self) -> TableId {
        self.record.lifecycle.id
    }

    pub fn entry(&self) -> Result<Entry<'a>> {
        let name = &self.record.source_name;
        self.env.source.entry(name).ok_or_else(|| Error::bug(format!("{name} is followed but not in the file")))
    }

    pub fn plan(&self, table: TableRef) -> Result<Arc<TablePlan>> {
        let generation = self.state.generation(table).ok_or_else(|| Error::bug(format!("{table} is not followed")))?;
        Ok(generation.plan.clone())
    }

    /// The source table as a generation knows it.
    pub fn source_of(&self, table: TableRef) -> Option<&SourceTable> {
        let copy = self.record.copy.as_ref().filter(|_| self.state.is_copy(table));
        if self.state.is_live(table) { self.record.source.as_ref() } else { copy.map(|copy| &copy.source) }
    }

    pub(super) fn copy(&mut self) -> Result<&mut CopyRecord> {
        self.record.copy.as_mut().ok_or_else(|| Error::bug("a table that is being copied has no record of it"))
    }

    /// The source table as it was last listed.
    pub(super) fn described(&self) -> Option<&'a SourceTable> {
        self.source.described.iter().find(|table| table.name == self.record.source_name)
    }

    pub(super) fn complete_at(&self) -> Option<Micros> {
        self.env.complete_at(self.source.complete_at)
    }

    /// The lineage with which a new generation of the table begins.
    pub(super) fn next_lineage(&self, source: &SourceTable) -> Result<Lineage> {
        let mut lineage = self.record.lineage.clone();
        let dictionary = self.stores.dictionary().filter(|_| self.env.source.sap_for(&source.name).is_some());
        lineage.decoding = dictionary.map_or(Ok(None), |it| it.decoding(source, lineage.decoding.is_some()))?;
        Ok(lineage)
    }

    /// Fails if the table is a member, and the others cannot be read together with this plan's columns.
    pub(super) fn check_members(&self, plan: &TablePlan) -> Result<()> {
        if plan.origin().is_empty() {
            return Ok(());
        }
        self.env.namespace.check_origin(self.id(), &self.record.target, plan.origin())?;
        self.first_member().map_or(Ok(()), |first| self.env.namespace.check_not_stalled(first))?;
        let name = self.env.source.qualify(&self.record.source_name);
        self.env.namespace.check(self.id(), &self.record.target, &name, &plan.rows().schema)
    }

    /// As [`Self::check_members`], and the others must fit these columns from now on.
    pub(super) fn join_members(&self, plan: &TablePlan) -> Result<()> {
        if plan.origin().is_empty() {
            return Ok(());
        }
        self.check_members(plan)?;
        let name = self.env.source.qualify(&self.record.source_name);
        self.env.namespace.join(self.id(), &self.record.target, &name, &plan.rows().schema)
    }

    /// The table that has this member's name so far, if it is to become another member and to bring its past along.
    pub(super) fn first_member(&self) -> Option<TableId> {
        let whole = (!self.record.origin.is_empty()).then(|| self.env.sink.unmerged(&self.record.target))??.id;
        (whole != self.id() && self.env.namespace.is_joining(whole)).then_some(whole)
    }

    pub(super) fn start_following(&mut self, table: TableRef, plan: Arc<TablePlan>) -> Result<()> {
        let mut live = Generation::new(table, plan);
        if let Some(history) = self.record.companions_on().history {
            self.stores.latest_version(history)?.into_iter().for_each(|latest| live.replica.resume_history(latest));
        }
        self.record.removals.last().into_iter().for_each(|last| live.replica.resume_history(last.deletion.time));
        self.state.live = Some(live);
        Ok(())
    }

    pub(super) fn stop_following(&mut self) {
        if let Some(live) = self.state.live.take() {
            self.stream.request(Request::Unfollow(live.table));
        }
    }

    /// The changes and history tables that are written along with a generation.
    pub(super) fn companions_of(&self, table: TableRef) -> PerCompanion<Option<TableRef>> {
        match self.state.backfill(table).map(|backfill| &backfill.past) {
            Some(Past::Kept { tables, .. }) => *tables,
            _ if self.state.is_live(table) => self.record.companions_on(),
            _ => PerCompanion::default(),
        }
    }

    /// Runs a write to a generation, with the changes and history tables that go with it.
    pub(super) fn write_with<T>(
        &mut self,
        table: TableRef,
        write: impl FnOnce(&mut Generation, &mut Companions<'_>, &mut Stores) -> Result<T>,
    ) -> Result<T> {
        let PerCompanion { changes, history } = self.companions_of(table);
        let format_point = &|point| self.stream.source().format_point(point);
        let (generation, next_seq) = match self.state.backfill_mut(table) {
            Ok(Backfill { generation, past: Past::Kept { next_seq, .. }, .. }) => (generation, next_seq),
            _ => (self.state.generation_mut(table)?, &mut self.record.next_seq),
        };
        write(generation, &mut Companions { changes, history, next_seq, format_point }, self.stores)
    }

    pub(super) fn record_exceptions(&mut self, exceptions: &[RecordBatch]) -> Result<()> {
        let count: usize = exceptions.iter().map(RecordBatch::num_rows).sum();
        if count == 0 {
            return Ok(());
        }
        self.env.observed.note_exceptions(self.record, count);
        self.stores.record_exceptions(&self.record.label(), exceptions)
    }

    /// Removes those of the table's exceptions that `is_chosen` picks by their column, if they are about one.
    pub fn forget_exceptions(&mut self, is_chosen: impl Fn(Option<&str>) -> bool + Send + 'static) -> Result<()> {
        let label = self.record.label();
        self.stores.forget_exceptions(Box::new(move |table, column, _| table == label && is_chosen(column)))
    }

    pub(super) fn show_progress(&self, progress: Option<CopyProgress>) {
        let copies = &mut self.env.observed.now.lock().copies;
        match progress {
            Some(progress) => copies.insert(self.record.label(), progress),
            None => copies.remove(&self.record.label()),
        };
    }
}
