//! Holding one derived table against its inputs: whether it goes on, goes on unseen, stops or is built again.

use std::collections::BTreeSet;

use alluvia_model::{Result, TableRef};
use alluvia_pipeline::Derivation;

use super::inputs::{Input, Inputs, Readiness, without};
use super::planner::Sources;
use super::tables::{Attached, DerivedTables};
use crate::config::Definition;
use crate::lifecycle::{Phase, Trigger, Until};

pub fn basis(plan: &Derivation, inputs: &Sources) -> (String, Vec<TableRef>) {
    (plan.signature(), inputs.values().flat_map(|input| input.follows.clone()).collect())
}

impl DerivedTables<'_> {
    /// With `rewritten`, writes are still to come, so no build can begin.
    pub(super) fn reconcile(
        &mut self,
        name: &str,
        definition: Definition<'_>,
        inputs: &Inputs<'_>,
        rewritten: Option<&BTreeSet<String>>,
    ) -> Result<()> {
        let time = self.clock.time();
        let lifecycle = &mut self.record(name)?.lifecycle;
        lifecycle.set_expiration(definition.expiration(), time);
        let (last, phase, is_expired) = (lifecycle.last(), lifecycle.phase.clone(), lifecycle.is_expired(time));
        let is_published = lifecycle.published() == Some(last);
        let is_withheld = self.stores.writer.is_withheld(last);
        let is_right = is_published && (phase == Phase::Live || is_withheld);

        let (wanted, awaits_copy) = match self.plan(name, definition, inputs, false) {
            _ if is_expired => (Err(Trigger::Expired), false),
            Err(Trigger::Edited) if is_right => {
                (self.plan(name, definition, inputs, true).or(Err(Trigger::Edited)), true)
            }
            wanted => (wanted, false),
        };
        let (plan, inputs) = match wanted {
            Ok(wanted) => wanted,
            Err(trigger) => return self.trigger(name, trigger),
        };
        let is_rewritten = rewritten.is_some_and(|rewritten| inputs.keys().any(|input| rewritten.contains(input)));
        let is_continued = rewritten.is_some() && !is_rewritten && self.is_continued(name, &plan, &inputs);
        let (is_attached, record) = (self.attached.contains_key(name), self.record(name)?);
        if is_continued && record.basis.is_some() {
            record.basis = Some(basis(&plan, &inputs));
        }
        let wants_expired_rows = record
            .expired
            .as_ref()
            .is_some_and(|it| record.horizon(plan.spec()).is_none() || it.is_premature(time.latest));
        let is_same = record.basis == Some(basis(&plan, &inputs)) && !wants_expired_rows && !is_rewritten;
        let attached = match phase {
            Phase::Stopped { until: Until::Reloaded, .. } if is_same => return Ok(()),
            _ if is_same && is_attached => self.update(name, plan, inputs),
            _ if is_same && is_right => self.attach(name, Attached { table: last, plan, inputs, is_building: false }),
            _ => {
                self.trigger(name, Trigger::Edited)?;
                let begun =
                    if rewritten.is_some() || awaits_copy { Ok(()) } else { self.begin_build(name, plan, inputs) };
                return self.contain(name, begun);
            }
        };
        let attached =
            attached.and_then(|()| if awaits_copy == is_withheld { Ok(()) } else { self.withhold(name, awaits_copy) });
        self.contain(name, attached)
    }

    /// Whether its inputs differ only by generations and members whose rows come as writes, as those of all do that
    /// were not rewritten.
    fn is_continued(&self, name: &str, plan: &Derivation, inputs: &Sources) -> bool {
        let Some(attached) = self.attached.get(name) else { return false };
        let continues = |((was_named, was), (named, is)): ((&String, &Input), (&String, &Input))| {
            let is_kept = |known: &TableRef| is.follows.iter().any(|table| table.id == known.id);
            let is_alike = was.schema == is.schema && was.is_merged() == is.is_merged() && !is.plans.is_empty();
            was_named == named && (was.follows == is.follows || (is_alike && was.follows.iter().all(is_kept)))
        };
        attached.inputs.len() == inputs.len()
            && attached.plan.signature() == plan.signature()
            && attached.inputs.iter().zip(inputs).all(continues)
    }

    /// Keeps readers at the last commit while the table goes on, or lets them see it again.
    fn withhold(&mut self, name: &str, is_withheld: bool) -> Result<()> {
        let (complete_at, now) = (self.complete_at, self.runtime.now());
        let lifecycle = &mut self.record(name)?.lifecycle;
        lifecycle.enter(name, if is_withheld { Phase::FIRST_COPY } else { Phase::Live }, complete_at, now);
        let table = lifecycle.last();
        self.stores.writer.set_withheld(table, is_withheld)
    }

    /// With `takes_frozen`, an input that waits for its copy counts as readers see it.
    fn plan(
        &mut self,
        name: &str,
        definition: Definition<'_>,
        inputs: &Inputs<'_>,
        takes_frozen: bool,
    ) -> Result<(Derivation, Sources), Trigger> {
        // A table that has nothing to show yet would otherwise be built again for each member that a load publishes.
        let readiness = match self.records.get(name).is_some_and(|record| record.lifecycle.phase.is_current()) {
            _ if takes_frozen => Readiness::Frozen(&self.frozen),
            true => Readiness::AnyMember,
            false => Readiness::AllMembers,
        };
        self.planner.plan(name, definition, inputs, readiness, |name| {
            let is_ready = |join: &&Attached| takes_frozen || !self.stores.writer.is_withheld(join.table);
            let live = self.attached.get(name).filter(|join| !join.is_building).filter(is_ready);
            let join = live.ok_or_else(|| without(name, self.records.get(name).map(|it| &it.lifecycle.phase)))?;
            let (table, schema) = (join.table, join.plan.spec().schema.clone());
            Ok(Input { table, schema, follows: vec![table], plans: Vec::new() })
        })
    }
}
