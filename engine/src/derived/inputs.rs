//! The replicated tables as derived tables see them: by warehouse name, at their sources' last cuts.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvia_iceberg::Sink;
use alluvia_model::{Cause, Identity, SharedMap, TableId, TableRef, TableSchema};
use alluvia_pipeline::{JoinInput, TablePlan};

use crate::config::{PipelineConfig, SourceConfig};
use crate::lifecycle::{Phase, Trigger, Until};
use crate::record::{PerCompanion, Record, ReplicaRecord, SourceRecord};

/// By source, the plans of the tables that equal it at its last cut.
#[derive(Default)]
pub struct Plans(BTreeMap<String, SharedMap<TableId, Arc<TablePlan>>>);

impl Plans {
    /// As far as the record tells them. They stand until a source's lane has opened, which may be never.
    pub fn stored(config: &PipelineConfig, record: &Record) -> Self {
        let plans = |source: &SourceConfig, record: &SourceRecord| {
            let plan = |replica: &ReplicaRecord| {
                let is_read = replica.tables().iter().any(|(name, _)| config.is_input(name));
                let is_wanted = is_read && replica.lifecycle.phase.is_current();
                Some((replica.lifecycle.id, is_wanted.then(|| recorded_plan(source, replica))??))
            };
            record.replicas.values().filter_map(plan).collect()
        };
        Self(
            config
                .sources
                .iter()
                .filter_map(|it| Some((it.name.clone(), plans(it, record.sources.get(&it.name)?))))
                .collect(),
        )
    }

    pub fn set(&mut self, source: &str, plans: SharedMap<TableId, Arc<TablePlan>>) {
        self.0.insert(source.to_owned(), plans);
    }

    pub fn get(&self, id: TableId) -> Option<&Arc<TablePlan>> {
        self.0.values().find_map(|plans| plans.get(&id))
    }
}

/// The plans of the tables that wait for a copy, as far as the record tells them.
#[derive(Default)]
pub struct FrozenPlans(BTreeMap<TableId, Option<Arc<TablePlan>>>);

impl FrozenPlans {
    /// An edited table has none, as its copy will have its dependents built again. Nor has an SAP table, whose amounts
    /// need its lane.
    pub fn update(&mut self, config: &PipelineConfig, record: &Record) {
        let is_frozen = |it: &ReplicaRecord| {
            matches!(it.lifecycle.phase, Phase::Filling { beside_live: false, .. }) && it.lifecycle.published.is_some()
        };
        let mut known = std::mem::take(&mut self.0);
        for (source, replica) in record.replicas_of(config).filter(|(_, it)| is_frozen(it) && !it.has_new_settings) {
            let compile = || {
                let is_read = replica.tables().iter().any(|(name, _)| config.is_input(name));
                (is_read && replica.lineage.decoding.is_none()).then(|| recorded_plan(source, replica))?
            };
            self.0.insert(replica.lifecycle.id, known.remove(&replica.lifecycle.id).unwrap_or_else(compile));
        }
    }
}

fn recorded_plan(source: &SourceConfig, replica: &ReplicaRecord) -> Option<Arc<TablePlan>> {
    let entry = source.entry(&replica.source_name).filter(|it| it.signature() == replica.signature)?;
    entry.compile(replica.source.as_ref()?, &mut replica.lineage.clone()).ok()
}

/// What an input must be for a derived table to read it.
#[derive(Clone, Copy)]
pub enum Readiness<'a> {
    /// Live, and if it is a merged table, with no member that waits for its copy.
    AllMembers,
    AnyMember,
    /// Or else waiting for a copy, or for the end of a removal.
    Frozen(&'a FrozenPlans),
}

pub struct Inputs<'a> {
    pub record: &'a Record,
    pub plans: &'a Plans,
    pub sink: &'a Sink,
}

/// One table that a derived table reads.
#[derive(Clone)]
pub struct Input {
    /// A merged table has no generation of its own, so it goes by a member's id and generation 0.
    pub table: TableRef,
    pub schema: Arc<TableSchema>,
    /// The generations that it stops with: its own or its members', or that of the table whose past it is.
    pub follows: Vec<TableRef>,
    pub plans: Vec<Arc<TablePlan>>,
}

impl PartialEq for Input {
    fn eq(&self, other: &Self) -> bool {
        (self.table, &self.schema, &self.follows) == (other.table, &other.schema, &other.follows)
            && self.plans.iter().map(Arc::as_ptr).eq(other.plans.iter().map(Arc::as_ptr))
    }
}

impl Input {
    pub fn is_merged(&self) -> bool {
        self.table.generation == 0
    }

    pub fn for_join(&self) -> JoinInput {
        match &self.plans[..] {
            [plan] if !self.is_merged() => JoinInput::stored(plan, self.schema.clone()),
            members => JoinInput::merged(self.schema.clone(), members),
        }
    }
}

/// What becomes of a derived table whose input is in this phase, and not live.
pub fn without(input: &str, phase: Option<&Phase>) -> Trigger {
    match phase {
        Some(phase) if phase.is_expired() => Trigger::Expired,
        Some(phase) if phase.state().cause().is_none() => Trigger::Edited,
        _ => {
            let what =
                format!("its input `{input}` is {}", phase.map_or("not replicated", |phase| phase.state().name()));
            Trigger::Stop(Cause::new(what, "mend that table, and this one is built again by itself"), Until::Mended)
        }
    }
}

impl Inputs<'_> {
    /// Whether a source table is stored under this name, or is about to be.
    pub fn has_table(&self, target: &str) -> bool {
        self.record.replicas().any(|replica| replica.target == target && !replica.lifecycle.phase.is_skipped())
    }

    /// Every name that a replicated table or its past has or may have.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.record.replicas().flat_map(|it| std::iter::once(it.target.clone()).chain(PerCompanion::names(&it.target)))
    }

    /// The table of this name.
    pub fn table(&self, name: &str, readiness: Readiness<'_>) -> Result<Input, Trigger> {
        self.find(name, |replica| replica.target == name, readiness)
    }

    /// As [`Self::table`], but it may also be the changes or the history of one.
    pub fn table_or_past(&self, name: &str, readiness: Readiness<'_>) -> Result<Input, Trigger> {
        let is_own = self.record.replicas().any(|it| it.target == name && it.lifecycle.phase.state().cause().is_none());
        let is_past = |replica: &ReplicaRecord| PerCompanion::names(&replica.target).into_iter().any(|it| it == name);
        self.find(name, |replica| replica.target == name || (!is_own && is_past(replica)), readiness)
    }

    fn find(
        &self,
        name: &str,
        is_named: impl Fn(&ReplicaRecord) -> bool,
        readiness: Readiness<'_>,
    ) -> Result<Input, Trigger> {
        let named: Vec<_> = self.record.replicas().filter(|replica| is_named(replica)).collect();
        let mut exact: Vec<_> =
            named.iter().filter_map(|it| Some((*it, self.plans.get(it.lifecycle.id)?.clone()))).collect();
        if let (Readiness::Frozen(frozen), true) = (readiness, exact.is_empty()) {
            exact.extend(named.iter().filter_map(|it| Some((*it, frozen.0.get(&it.lifecycle.id)?.clone()?))));
        }
        let phases = || named.iter().map(|replica| &replica.lifecycle.phase);
        let Some((first, _)) = exact.first() else {
            return Err(without(name, phases().max_by_key(|it| (it.is_current(), it.is_filling(), !it.is_expired()))));
        };
        let own = first.tables().into_iter().find(|(known, _)| known == name).and_then(|(_, table)| table);
        let (table, spec) = own.zip(self.sink.spec(name)).ok_or_else(|| without(name, None))?;
        let (schema, plans) = (spec.schema, exact.iter().map(|(_, plan)| plan.clone()).collect());
        let published = self.sink.published(name);
        if published.iter().any(|it| it.is_damaged) {
            return Err(Trigger::Edited);
        }
        if first.origin.is_empty() {
            if !first.removals.is_empty() && !matches!(readiness, Readiness::Frozen(_)) {
                return Err(Trigger::Edited);
            }
            return Ok(Input { table, schema, follows: first.lifecycle.published().into_iter().collect(), plans });
        }
        if matches!(readiness, Readiness::AllMembers) && phases().any(|phase| phase.is_filling() && !phase.is_current())
        {
            return Err(Trigger::Edited);
        }
        // The members report their changes by their keys, which only a table with that key can take.
        let is_keyed = |schema: &TableSchema| matches!(schema.identity, Identity::Key(_));
        if !is_keyed(&schema) && published.iter().any(|member| is_keyed(&member.spec.schema)) {
            let remedy = "let those that are stopped follow the others, or remove them with `alluvia drop --member`";
            return Err(Trigger::Stop(
                Cause::new(format!("the members of `{name}` have different keys"), remedy),
                Until::Mended,
            ));
        }
        let follows: Vec<_> = self.sink.published(&first.target).iter().map(|member| member.table).collect();
        let id = published.first().map_or(table.id, |member| member.table.id);
        Ok(Input { table: TableRef { id, generation: 0 }, schema, follows, plans })
    }
}
