//! Where a lane writes. Whatever changes a table that a derived table reads goes through here, and is either reported
//! row by row or marks that table as rewritten, so no change can reach the sink and miss its dependents.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use alluvia_iceberg::{Loss, RowSet, Savepoint, TableVersion, Writer};
use alluvia_model::{
    Batches, ColumnId, Delta, Fetched, Horizon, Identity, Key, Micros, Result, StoredRows, TableRef, TableSchema,
    TableSpec, TableStore,
};
use alluvia_pipeline::sap::Dictionary;
use alluvia_pipeline::{Scales, exceptions_delta, exceptions_spec};
use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use itertools::Itertools;
use tokio_util::sync::CancellationToken;

use super::environment::Environment;
use super::message::{ExceptionFilter, Moved, Report, Reporter, Rows, Write};
use crate::config::{EXCEPTIONS_NAME, PipelineConfig};
use crate::record::{PerCompanion, ReplicaRecord};
use crate::rescale::rescale;

/// Derived tables take so many moved rows as writes even where those are most of their input.
const FEW_ROWS: u64 = 100_000;

/// How a generation that is promoted stands to the one that it replaces.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Promotion {
    /// That one has been given its rows.
    Amended,
    Replaced,
    /// Its dependents must be built again in any case.
    Rewritten,
}

pub struct Stores {
    writer: Writer,
    /// Only for a source that has `sap`.
    dictionary: Option<Dictionary>,
    reporter: Reporter,
    config: Arc<PipelineConfig>,
    exceptions: TableRef,
    small_bytes: u64,
    /// By name, whether a derived table reads it.
    is_input: HashMap<String, bool>,
    /// Since the last cut.
    has_reported: bool,
    rewritten: BTreeSet<String>,
    /// The derived tables may load their inputs as the first cut has them, and would then see its writes twice.
    has_cut: bool,
}

impl Stores {
    pub fn new(env: &Environment, writer: Writer, reporter: Reporter) -> Self {
        let (is_input, has_reported, rewritten, has_cut) = Default::default();
        let (dictionary, config) = (env.source.sap.as_ref().map(|_| Dictionary::default()), env.config.clone());
        let (exceptions, small_bytes) = (env.exceptions, env.runtime.small_table_bytes());
        Self {
            writer,
            dictionary,
            reporter,
            config,
            exceptions,
            small_bytes,
            is_input,
            has_reported,
            rewritten,
            has_cut,
        }
    }

    /// One table's stored generations and these others, for a worker. Nothing that is written there is reported.
    pub fn fork(&self, env: &Environment, of: &ReplicaRecord, others: Vec<TableRef>, stop: CancellationToken) -> Self {
        let tables = of.stored().into_iter().map(|(_, table)| table).chain(others);
        let writer = self.writer.fork(tables, env.memory.writer, move || stop.is_cancelled());
        let names = PerCompanion::names(&of.target).into_iter().chain([of.target.clone()]);
        let is_input = names.map(|name| (name, false)).collect();
        Self { dictionary: None, is_input, ..Self::new(env, writer, self.reporter.clone()) }
    }

    /// Takes all of a fork's generations but `except`. Those that are published must be withheld or damaged, so that
    /// their dependents learn of the difference when readers do.
    pub fn adopt(&mut self, fork: Self, except: Option<TableRef>) {
        self.writer.adopt(&fork.writer, |table| Some(table) != except);
        self.rewritten.extend(fork.rewritten);
    }

    pub fn writer(&self) -> &Writer {
        &self.writer
    }

    /// For making, filling and discarding generations, none of which changes what readers see of one.
    pub fn writer_mut(&mut self) -> &mut Writer {
        &mut self.writer
    }

    pub fn into_writer(self) -> Writer {
        self.writer
    }

    pub fn dictionary(&self) -> Option<&Dictionary> {
        self.dictionary.as_ref()
    }

    pub fn dictionary_mut(&mut self) -> Option<(&mut Dictionary, &Writer)> {
        Some((self.dictionary.as_mut()?, &self.writer))
    }

    /// Gives the generations as they are now, and the names of the tables that were rewritten.
    pub fn cut(&mut self) -> (alluvia_iceberg::Cut, BTreeSet<String>) {
        (self.has_reported, self.has_cut) = (false, true);
        (self.writer.cut(), std::mem::take(&mut self.rewritten))
    }

    pub fn has_changes(&self) -> bool {
        self.writer.has_changes() || self.has_reported
    }

    pub fn rollback(&mut self, table: TableRef) -> Result<()> {
        self.moving(&[table], |writer| writer.rollback(table))
    }

    pub fn rollback_to(&mut self, savepoint: Savepoint) -> Result<()> {
        self.moving(&savepoint.tables().collect_vec(), |writer| {
            writer.rollback_to(savepoint);
            Ok(())
        })
    }

    pub fn set_withheld(&mut self, table: TableRef, is_withheld: bool) -> Result<()> {
        // Its dependents are ahead of what its readers keep.
        let is_ahead = self.writer.is_converting(table) || self.writer.is_partial(table);
        if is_withheld && is_ahead && self.writer.is_followed(table) {
            self.mark_rewritten(table);
        }
        self.moving(&[table], |writer| writer.set_withheld(table, is_withheld))
    }

    pub fn set_partial(&mut self, table: TableRef, is_partial: bool) -> Result<()> {
        self.moving(&[table], |writer| writer.set_partial(table, is_partial))
    }

    /// The next cut publishes the generation, in place of `previous`.
    pub fn promote(&mut self, table: TableRef, previous: Option<TableRef>, promotion: Promotion) -> Result<()> {
        let (name, seen) = (self.writer.name(table)?.to_owned(), previous.and_then(|it| self.writer.visible(it)));
        // One that comes from a fork has taken those files already, and has been written to since.
        match previous.filter(|_| promotion == Promotion::Amended && !self.writer.is_promoted(table)) {
            Some(previous) => self.writer.promote_with_files_of(table, previous)?,
            None => self.writer.promote(table)?,
        }
        let (own, sink) = (self.writer.version(table)?, self.writer.sink());
        let is_among_members = own.spec().layout.is_member() && sink.unmerged(&name).is_none();
        let is_sound =
            previous.is_none_or(|previous| previous.id == table.id && self.writer.damage(previous).is_none());
        if promotion == Promotion::Amended || (promotion == Promotion::Replaced && is_among_members && is_sound) {
            return self.report_moved((name, table), &seen.unwrap_or_else(|| own.emptied()), &own);
        }
        self.rewritten.insert(name);
        Ok(())
    }

    /// Reports what `work` changes of the rows that derived tables see of these generations.
    fn moving(&mut self, tables: &[TableRef], work: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        let before = tables.iter().map(|table| self.writer.visible(*table)).collect_vec();
        work(&mut self.writer)?;
        for (&table, before) in tables.iter().zip(before) {
            let Some((before, after)) = before.zip(self.writer.visible(table)) else { continue };
            self.report_moved((self.writer.name(table)?.to_owned(), table), &before, &after)?;
        }
        Ok(())
    }

    fn report_moved(
        &mut self,
        (name, table): (String, TableRef),
        from: &TableVersion,
        to: &TableVersion,
    ) -> Result<()> {
        if !self.is_input(&name) {
            return Ok(());
        }
        let (removed, added) = (from.without(to), to.without(from));
        let rows = removed.rows() + added.rows();
        let is_cheap = || rows <= FEW_ROWS || rows <= self.writer.sink().stats(&name).rows / 2;
        if !from.reads_as(to) || (rows > 0 && !(self.has_cut && is_cheap())) {
            self.rewritten.insert(name);
        } else if rows > 0 {
            self.has_reported = true;
            let moved = Moved { name, table, schema: to.spec().schema.clone(), removed, added };
            self.reporter.send(Report::Write(Write::Moved(moved)))?;
        }
        Ok(())
    }

    pub fn is_large(&self, table: TableRef) -> bool {
        self.writer.bytes(table).is_ok_and(|bytes| bytes > self.small_bytes)
    }

    /// Gives a large table's columns other types, and leaves its files to workers. Says whether it could.
    pub fn convert_later(
        &mut self,
        table: TableRef,
        spec: &TableSpec,
        converted: &[(ColumnId, ColumnId)],
    ) -> Result<bool> {
        let could = self.is_large(table) && self.writer.evolve_later(table, spec.clone(), &[], converted)?;
        if could && self.writer.is_followed(table) {
            self.mark_rewritten(table);
        }
        Ok(could)
    }

    /// As [`Self::evolve`], but a large table's files are left to workers where they can be. Readers keep its earlier
    /// columns meanwhile, so it is not for hiding one.
    pub fn evolve_later(&mut self, table: TableRef, spec: &TableSpec, defaults: &[(ColumnId, ArrayRef)]) -> Result<()> {
        let (is_rekeyed, mut could) = (self.is_rekeyed(table, spec)?, false);
        let mut begin =
            |writer: &mut Writer| writer.evolve_later(table, spec.clone(), defaults, &[]).map(|it| could = it);
        match self.writer.spec(table)? != *spec && self.is_large(table) {
            // Its dependents stay with its readers, at the last cut.
            true if spec.layout.is_member() => self.moving(&[table], begin)?,
            true if !defaults.is_empty() => begin(&mut self.writer)?,
            _ => {}
        }
        if !could {
            return self.evolve(table, spec, defaults);
        }
        if is_rekeyed && self.writer.is_followed(table) {
            self.mark_rewritten(table);
        }
        Ok(())
    }

    /// Lets the next cut publish a generation whose files are all converted.
    pub fn end_conversion(&mut self, table: TableRef) -> Result<()> {
        if !self.writer.is_followed(table) {
            self.mark_rewritten(table);
        }
        self.writer.end_conversion(table)
    }

    /// A row with no key is known by all its columns, which may be as they were again by the time of the cut.
    fn is_rekeyed(&self, table: TableRef, spec: &TableSpec) -> Result<bool> {
        let key =
            |schema: &TableSchema| schema.identity_indices().iter().map(|at| schema.columns[*at].id).collect_vec();
        Ok(spec.schema.identity == Identity::WholeRow && key(&*self.schema(table)?) != key(&spec.schema))
    }

    pub fn evolve(&mut self, table: TableRef, spec: &TableSpec, defaults: &[(ColumnId, ArrayRef)]) -> Result<()> {
        let is_rekeyed = self.is_rekeyed(table, spec)?;
        // The dependents of another table see the same by its column ids, but a merged table's go by name.
        if (self.writer.evolve(table, spec.clone(), defaults)? && spec.layout.is_member()) || is_rekeyed {
            self.mark_rewritten(table);
        }
        Ok(())
    }

    pub fn salvage(&mut self, table: TableRef, loss: Loss) -> Result<bool> {
        self.mark_rewritten(table);
        self.writer.salvage(loss)
    }

    /// Fills a generation anew from its own rows.
    pub fn rewrite(
        &mut self,
        table: TableRef,
        spec: &TableSpec,
        memory_bytes: usize,
        convert: impl FnMut(&RecordBatch, &TableSchema) -> Result<RecordBatch>,
    ) -> Result<()> {
        if !self.writer.is_withheld(table) {
            self.mark_rewritten(table);
        }
        self.writer.rewrite(table, spec, memory_bytes, convert)
    }

    /// Gives a member that takes no changes the types of its merged table's numbers.
    pub fn rescale(&mut self, table: TableRef, scales: &Scales, memory_bytes: usize) -> Result<()> {
        if rescale(&mut self.writer, table, scales, memory_bytes)? && !self.writer.is_withheld(table) {
            self.mark_rewritten(table);
        }
        Ok(())
    }

    /// Removes the rows that have passed a horizon. Returns them, and reads them only if they are asked for.
    pub fn remove_passed(&mut self, table: TableRef, horizon: &Horizon) -> Result<Batches> {
        let removed = self.writer.remove_passed(table, horizon)?;
        self.report_removed(table, &removed).map(|()| removed.scan())
    }

    /// Removes rows that the writer has found since the last write to the generation.
    pub fn remove(&mut self, table: TableRef, found: &RowSet) -> Result<()> {
        self.writer.remove(table, found)?;
        self.report_removed(table, found)
    }

    fn report_removed(&mut self, table: TableRef, removed: &RowSet) -> Result<()> {
        let Some(name) = self.input_name(table) else { return Ok(()) };
        let reported =
            removed.scan().try_for_each(|rows| self.report(&name, Delta::new(table, rows?, Vec::new()), true));
        reported.inspect_err(|_| self.mark_rewritten(table))
    }

    pub fn schema(&self, table: TableRef) -> Result<Arc<TableSchema>> {
        Ok(self.writer.spec(table)?.schema)
    }

    pub fn scan_all(&self, table: TableRef) -> Result<Batches> {
        self.writer.scan(table, &Vec::from_iter(0..self.schema(table)?.columns.len()))
    }

    /// The last time at which a version of a history table began or ended.
    pub fn latest_version(&self, history: TableRef) -> Result<Option<Micros>> {
        let schema = self.schema(history)?;
        let latest = |name| self.writer.latest(history, schema.resolve(name)?.0[0]);
        Ok(latest("_valid_from")?.max(latest("_valid_to")?))
    }

    pub fn record_exceptions(&mut self, label: &str, exceptions: &[RecordBatch]) -> Result<()> {
        let (name, schema) = (EXCEPTIONS_NAME.to_owned(), exceptions_spec().schema);
        let delta = exceptions_delta(self.exceptions, label, exceptions)?;
        self.has_reported = true;
        self.reporter.send(Report::Write(Write::Rows(Rows { name, schema, delta, is_removal: false })))
    }

    pub fn forget_exceptions(&mut self, is_chosen: ExceptionFilter) -> Result<()> {
        self.reporter.send(Report::Write(Write::ForgetExceptions(is_chosen)))
    }

    /// The name under which derived tables read what is written to a generation, if they do.
    fn input_name(&mut self, table: TableRef) -> Option<String> {
        let name = self.writer.name(table).ok().filter(|_| self.writer.is_followed(table))?.to_owned();
        self.is_input(&name).then_some(name)
    }

    fn is_input(&mut self, name: &str) -> bool {
        *self.is_input.entry(name.to_owned()).or_insert_with(|| self.config.is_input(name))
    }

    fn report(&mut self, name: &str, delta: Delta, is_removal: bool) -> Result<()> {
        self.has_reported = true;
        let (name, schema) = (name.to_owned(), self.schema(delta.table)?);
        self.reporter.send(Report::Write(Write::Rows(Rows { name, schema, delta, is_removal })))
    }

    fn report_and_apply(&mut self, name: Option<&str>, delta: Delta) -> Result<()> {
        if let Some(name) = name {
            let TableSpec { schema, layout } = self.writer.spec(delta.table)?;
            if layout.is_member() && schema.identity == Identity::WholeRow && !delta.deletes.is_empty() {
                self.report_keyless_member(name, &delta)?;
            } else {
                self.report(name, delta.clone(), false)?;
            }
        }
        self.dictionary.iter_mut().try_for_each(|dictionary| dictionary.observe(&delta))?;
        self.writer.apply(delta)
    }

    /// A row with no key is known by all its values, and its merged table may have more columns than it does. So what
    /// the deletes remove is reported as rows.
    fn report_keyless_member(&mut self, name: &str, delta: &Delta) -> Result<()> {
        let (table, copies) = (delta.table, delta.deletes.iter().copied().counts());
        let keys = copies.keys().copied().sorted_unstable().collect_vec();
        let all = Vec::from_iter(0..delta.upserts.num_columns());
        let Fetched { rows, key_indices } = self.writer.fetch(table, &keys, &all)?;
        let found = (0..).zip(key_indices).unique_by(|(_, key)| *key);
        let removed = found.flat_map(|(row, key)| std::iter::repeat_n(row, copies[&keys[key as usize]]));
        let removed = take_record_batch(&rows, &UInt32Array::from_iter_values(removed))?;
        self.report(name, Delta::new(table, removed, Vec::new()), true)?;
        self.report(name, Delta::new(table, delta.upserts.clone(), Vec::new()), false)
    }

    /// Has the derived tables that read a generation built again.
    pub fn mark_rewritten(&mut self, table: TableRef) {
        let is_read = self.writer.is_published(table) || self.writer.is_promoted(table);
        self.rewritten.extend(self.writer.name(table).ok().filter(|_| is_read).map(str::to_owned));
    }
}

impl StoredRows for Stores {
    fn contains(&self, table: TableRef, keys: &[Key]) -> Result<Vec<bool>> {
        self.writer.contains(table, keys)
    }

    fn fetch(&self, table: TableRef, keys: &[Key], columns: &[usize]) -> Result<Fetched> {
        self.writer.fetch(table, keys, columns)
    }

    fn fetch_within(
        &self,
        table: TableRef,
        keys: &[Key],
        columns: &[usize],
        max_bytes: usize,
    ) -> Result<Option<Fetched>> {
        self.writer.fetch_within(table, keys, columns, max_bytes)
    }

    fn piece_bytes(&self) -> usize {
        self.writer.piece_bytes()
    }

    fn scan(&self, table: TableRef, columns: &[usize]) -> Result<Batches> {
        self.writer.scan(table, columns)
    }
}

impl TableStore for Stores {
    fn apply(&mut self, delta: Delta) -> Result<()> {
        let (table, name) = (delta.table, self.input_name(delta.table));
        let applied = self.report_and_apply(name.as_deref(), delta);
        // A rollback takes back only what was written, and the dependents have been told more.
        if applied.is_err() && name.is_some() {
            self.mark_rewritten(table);
        }
        applied
    }

    fn truncate(&mut self, table: TableRef) -> Result<()> {
        self.dictionary.iter_mut().for_each(|dictionary| dictionary.observe_truncate(table));
        if self.writer.spec(table)?.layout.is_member() {
            return self.moving(&[table], |writer| writer.truncate(table));
        }
        if self.input_name(table).is_some() && self.writer.rows(table) != Ok(0) {
            self.has_reported = true;
            self.reporter.send(Report::Write(Write::Truncate { table }))?;
        }
        self.writer.truncate(table)
    }
}
