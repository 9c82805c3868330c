//! Keeping every derived table in line with its inputs, by the lifecycle that replicated tables have too.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use alluvia_iceberg::{Clock, Writer};
use alluvia_model::{Cause, Error, Micros, Result, TableRef, TableStore};
use alluvia_pipeline::{Derivation, Materializer, holds_past};

use super::gathers::Gathers;
use super::inputs::{FrozenPlans, Inputs};
use super::planner::{Planner, Sources};
use super::reconcile::basis;
use super::stores::Stores;
use crate::config::PipelineConfig;
use crate::lifecycle::{Action, Trigger, Until, cause_of};
use crate::namespace::Namespace;
use crate::observed::Observed;
use crate::record::{DerivedRecord, Lifecycle};
use crate::runtime::Runtime;
use crate::selection::name_has_past;
use crate::verify::Subject;

/// How long a commit waits for a build that has just begun. Small tables then change together with their inputs.
const BUILD_GRACE: Duration = Duration::from_secs(1);

pub struct DerivedTables<'a> {
    config: &'a PipelineConfig,
    pub(super) clock: &'a Clock,
    pub(super) runtime: &'a Runtime,
    observed: &'a Observed,
    pub(super) records: BTreeMap<String, DerivedRecord>,
    pub(super) attached: BTreeMap<String, Attached>,
    pub(super) planner: Planner<'a>,
    pub(super) frozen: FrozenPlans,
    pub(super) materializer: Materializer,
    pub(super) stores: Stores,
    gathers: Gathers,
    /// The live tables hold every change from before this time.
    pub(super) complete_at: Option<Micros>,
}

pub(super) struct Attached {
    pub(super) table: TableRef,
    pub(super) plan: Derivation,
    pub(super) inputs: Sources,
    pub(super) is_building: bool,
}

impl<'a> DerivedTables<'a> {
    /// Nothing is attached before the first [`Self::review`].
    pub fn open(
        (config, clock, runtime, observed): (&'a PipelineConfig, &'a Clock, &'a Runtime, &'a Observed),
        records: BTreeMap<String, DerivedRecord>,
        namespace: &Namespace,
        (materializer, writer): (Materializer, Writer),
    ) -> Result<Self> {
        let (stores, attached) = (Stores::new(writer), BTreeMap::new());
        let mut tables = Self {
            config,
            clock,
            runtime,
            observed,
            records,
            attached,
            planner: Planner::new(config, runtime),
            frozen: FrozenPlans::default(),
            materializer,
            stores,
            gathers: Gathers::default(),
            complete_at: None,
        };
        let writer = &mut tables.stores.writer;
        let sound: BTreeSet<_> = writer.generations().into_iter().filter(|it| writer.damage(*it).is_none()).collect();
        for DerivedRecord { lifecycle, .. } in tables.records.values_mut() {
            lifecycle.forget_missing(&sound);
            writer.discard(lifecycle.last());
        }
        tables.records.retain(|name, record| config.is_derived(name) || record.lifecycle.published.is_some());
        for (name, definition) in config.derived() {
            let new = || DerivedRecord {
                lifecycle: Lifecycle::new(namespace.new_table_id(), runtime.now()),
                basis: None,
                expired: None,
            };
            tables.records.entry(name.value.clone()).or_insert_with(new).lifecycle.file_digest = definition.digest();
        }
        Ok(tables)
    }

    pub fn records(&self) -> &BTreeMap<String, DerivedRecord> {
        &self.records
    }

    pub fn writer(&self) -> &Writer {
        &self.stores.writer
    }

    pub fn into_writer(self) -> Writer {
        self.stores.writer
    }

    /// For cuts, seals and purges, which concern all the row stores alike.
    pub fn storage(&mut self) -> (&mut Materializer, &mut Writer) {
        (&mut self.materializer, &mut self.stores.writer)
    }

    /// Stops the tables that the writes since the last commit cannot keep right. It comes before those writes.
    /// `complete_at` is that of the last commit, at which they stay.
    pub fn review(
        &mut self,
        inputs: &Inputs<'_>,
        rewritten: &BTreeSet<String>,
        complete_at: Option<Micros>,
    ) -> Result<()> {
        self.complete_at = complete_at;
        if !self.records.is_empty() {
            self.frozen.update(self.config, inputs.record);
        }
        for name in self.records.keys().filter(|name| !self.config.is_derived(name)).cloned().collect::<Vec<_>>() {
            let now = self.clock.time();
            self.record(&name)?.lifecycle.set_expiration(None, now);
            let cause = Cause::plain("it is no longer in the pipeline file; the warehouse keeps its last rows");
            self.trigger(&name, Trigger::Stop(cause, Until::Wanted))?;
        }
        self.config
            .derived()
            .try_for_each(|(name, definition)| self.reconcile(name, definition, inputs, Some(rewritten)))
    }

    pub(super) fn update(&mut self, name: &str, plan: Derivation, inputs: Sources) -> Result<()> {
        let Some(attached) = self.attached.get_mut(name) else { return Ok(()) };
        for (name, input) in &inputs {
            self.materializer.evolved(self.stores.handle_of(name, input), input.schema.clone());
        }
        (attached.plan, attached.inputs) = (plan, inputs);
        self.stores.writer.evolve(attached.table, attached.plan.spec().clone(), &[]).map(drop)
    }

    pub(super) fn begin_build(&mut self, name: &str, plan: Derivation, inputs: Sources) -> Result<()> {
        let (passed, spec) = (self.clock.time().passed, plan.spec().clone());
        let record = self.record(name)?;
        let table = record.lifecycle.new_generation();
        (record.basis, record.expired) = (Some(basis(&plan, &inputs)), spec.layout.expired_by(passed));
        if self
            .stores
            .writer
            .sink()
            .published(name)
            .iter()
            .any(|it| it.table.id != table.id && holds_past(&it.spec.schema))
        {
            return Err(name_has_past(name));
        }
        self.stores.writer.create(table, name, spec)?;
        self.stores.writer.stage_deltas(table)?;
        self.observed.metrics.copies.add(name, 1);
        tracing::info!(table = name, "building from the warehouse");
        self.attach(name, Attached { table, plan, inputs, is_building: true })
    }

    pub(super) fn attach(&mut self, name: &str, attached: Attached) -> Result<()> {
        let horizon = self.record(name)?.horizon(attached.plan.spec());
        let Attached { table, plan, inputs, is_building } = self.attached.entry(name.to_owned()).or_insert(attached);
        self.stores.writer.evolve(*table, plan.spec().clone(), &[])?;
        let inputs =
            inputs.iter().map(|(name, it)| (name.clone(), (self.stores.handle_of(name, it), it.schema.clone())));
        let inputs = inputs.collect();
        self.materializer.attach(*table, plan.clone(), &inputs, *is_building, &mut self.stores)?;
        self.materializer.set_horizon(*table, horizon);
        Ok(())
    }

    pub(super) fn record(&mut self, name: &str) -> Result<&mut DerivedRecord> {
        self.records.get_mut(name).ok_or_else(|| Error::bug(format!("`{name}` has no record")))
    }

    /// A build begins at the next commit at which the inputs are live.
    pub(super) fn trigger(&mut self, name: &str, trigger: Trigger) -> Result<()> {
        let (complete_at, now) = (self.complete_at, self.runtime.now());
        let lifecycle = &mut self.record(name)?.lifecycle;
        let (phase, actions) = lifecycle.phase.next(trigger);
        lifecycle.enter(name, phase, complete_at, now);
        if !actions.iter().any(|action| matches!(action, Action::Freeze | Action::AbandonCopy)) {
            return Ok(());
        }
        let published = lifecycle.published();
        self.detach(name)?;
        published.map_or(Ok(()), |table| self.stores.writer.drop_withheld(table))
    }

    /// Takes back what the table was given since the last commit, and stops its views with it.
    fn detach(&mut self, name: &str) -> Result<()> {
        let Some(Attached { table, .. }) = self.attached.remove(name) else { return Ok(()) };
        let views = self.attached.iter().filter(|(_, it)| it.inputs.values().any(|input| input.table == table));
        for view in views.map(|(view, _)| view.clone()).collect::<Vec<_>>() {
            self.trigger(&view, Trigger::Edited)?;
        }
        self.gathers.cancel(table);
        self.materializer.detach(table)?;
        self.stores.writer.rollback(table)?;
        self.stores.writer.discard(table);
        Ok(())
    }

    pub(super) fn contain(&mut self, name: &str, result: Result<()>) -> Result<()> {
        match result {
            Err(error) if error.kind.stops_one_table() => {
                self.observed.metrics.errors.inc();
                self.trigger(name, Trigger::Stop(cause_of(&error), Until::Reloaded))
            }
            other => other,
        }
    }

    fn suspend(&mut self, failed: Vec<(TableRef, Error)>) -> Result<()> {
        for (table, error) in failed {
            if let Some(name) = self.attached.iter().find(|(_, it)| it.table == table).map(|(name, _)| name.clone()) {
                self.contain(&name, Err(error))?;
            }
        }
        Ok(())
    }

    pub fn is_building(&self) -> bool {
        self.attached.values().any(|attached| attached.is_building)
    }

    pub fn has_work(&self) -> bool {
        self.materializer.has_work() || self.built(true).next().is_some()
    }

    /// The builds that have all their rows, and still have some staged or have none.
    fn built(&self, has_staged: bool) -> impl Iterator<Item = (&String, TableRef)> {
        let built = self.attached.iter().filter(|(_, it)| it.is_building && self.materializer.is_built(it.table));
        built.map(|(name, it)| (name, it.table)).filter(move |(_, it)| self.stores.writer.has_staged(*it) == has_staged)
    }

    /// Whether a commit would publish a build.
    pub fn has_built(&self) -> bool {
        self.built(false).next().is_some()
    }

    /// Does a bounded piece of building. Every write up to the accepted cuts must have been observed.
    pub fn step(&mut self) -> Result<()> {
        let staged = self.built(true).next().filter(|_| !self.materializer.has_work());
        if let Some((name, table)) = staged.map(|(name, table)| (name.clone(), table)) {
            let stepped =
                self.gathers.step(table, &mut self.stores.writer, self.runtime, self.config.shares().derived_writer);
            return self.contain(&name, stepped);
        }
        let failed = self.materializer.step(&mut self.stores)?;
        self.suspend(failed)
    }

    /// Brings the tables to the writes that they have observed, begins builds, and promotes those that are whole.
    pub fn finish(&mut self, inputs: &Inputs<'_>) -> Result<()> {
        for name in self.records.keys().cloned().collect::<Vec<_>>() {
            let expired = self.expire(&name);
            self.contain(&name, expired)?;
        }
        self.flush()?;
        let deadline = self.runtime.instant() + BUILD_GRACE;
        // The views of a table that has just become live can only then begin.
        loop {
            let known: BTreeSet<_> = self.attached.values().map(|attached| attached.table).collect();
            self.config.derived().try_for_each(|(name, definition)| self.reconcile(name, definition, inputs, None))?;
            if self.attached.values().any(|attached| !known.contains(&attached.table)) {
                while self.has_work() && self.runtime.instant() < deadline {
                    self.step()?;
                }
                self.flush()?;
            }
            if !self.promote()? {
                break;
            }
        }
        let stored = self.stores.writer.generations();
        self.records.values_mut().for_each(|record| record.lifecycle.forget_missing(&stored));
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        let failed = self.materializer.flush(&mut self.stores)?;
        self.suspend(failed)
    }

    /// Says whether any build was whole.
    fn promote(&mut self) -> Result<bool> {
        let built: Vec<_> = self.built(false).map(|(name, table)| (name.clone(), table)).collect();
        for (name, table) in &built {
            self.attached.entry(name.clone()).and_modify(|it| it.is_building = false);
            self.gathers.cancel(*table);
            self.stores.writer.promote(*table)?;
            self.record(name)?.lifecycle.published = Some(table.generation);
            self.trigger(name, Trigger::Swapped)?;
        }
        Ok(!built.is_empty())
    }

    fn expire(&mut self, name: &str) -> Result<()> {
        let Some(record) = self.records.get_mut(name) else { return Ok(()) };
        if let Some(table) = record.lifecycle.published().filter(|_| record.lifecycle.phase.is_expired()) {
            return self.stores.truncate(table);
        }
        let Some(Attached { table, plan, is_building: false, .. }) = self.attached.get(name) else { return Ok(()) };
        let Some(due) = plan.spec().layout.expired_since(record.expired.as_ref(), self.clock.time().passed) else {
            return Ok(());
        };
        record.expired = Some(due);
        let horizon = record.horizon(plan.spec());
        self.materializer.set_horizon(*table, horizon.clone());
        let Some(horizon) = horizon else { return Ok(()) };
        let removed = self.stores.writer.remove_passed(*table, &horizon)?;
        let mut rows = self.materializer.reads(*table).then(|| removed.scan()).into_iter().flatten();
        rows.try_for_each(|rows| self.materializer.observe_removal(*table, &rows?))
    }

    /// Has a table built again at the next commit, unless another generation than `replaced` is published already.
    pub fn rebuild(&mut self, name: &str, replaced: Option<u32>) {
        if let Some(record) = self.records.get_mut(name).filter(|record| record.lifecycle.published == replaced) {
            record.basis = None;
        }
    }

    /// For `verify`, as of the last commit.
    pub fn subjects(&self) -> Vec<Subject> {
        let writer = &self.stores.writer;
        // Such a table is ahead of what readers see of its input.
        let is_ahead = |it: &Attached| it.inputs.keys().any(|input| writer.sink().is_ahead(input));
        let live =
            self.attached.iter().filter(|(_, it)| !it.is_building && !writer.is_withheld(it.table) && !is_ahead(it));
        let subject = |(name, attached): (&String, &Attached)| Subject::Derived {
            name: name.clone(),
            plan: attached.plan.clone(),
            horizon: self.records.get(name).and_then(|record| record.horizon(attached.plan.spec())),
            dataset: self.config.name.value.clone(),
        };
        live.map(subject).collect()
    }
}
