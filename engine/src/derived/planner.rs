//! Planning each derived table over its inputs as they now are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_model::{Cause, ErrorKind, Result};
use alluvia_pipeline::{Derivation, DerivedPlan};
use itertools::Itertools;

use super::inputs::{Input, Inputs, Readiness};
use crate::collations;
use crate::config::{Definition, PipelineConfig};
use crate::lifecycle::{Trigger, Until, cause_of};
use crate::runtime::Runtime;

/// A table's inputs, by name.
pub type Sources = BTreeMap<String, Input>;

type Compile<'a> = Box<dyn Fn(&Sources) -> Result<Derivation> + 'a>;

/// The commits wait while a source is asked for a collation's weights, so one that is down is not asked often.
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(60);

struct Planned {
    sources: Sources,
    plan: Result<Derivation, Cause>,
    /// It failed for a reason that may pass.
    retry_at: Option<Instant>,
}

pub struct Planner<'a> {
    config: &'a PipelineConfig,
    runtime: &'a Runtime,
    /// Each table's last plan, which stands for as long as its inputs are the same.
    planned: BTreeMap<String, Planned>,
}

impl<'a> Planner<'a> {
    pub fn new(config: &'a PipelineConfig, runtime: &'a Runtime) -> Self {
        Self { config, runtime, planned: BTreeMap::new() }
    }

    /// The table as its live inputs define it, or what becomes of it without them.
    pub fn plan(
        &mut self,
        name: &str,
        definition: Definition<'_>,
        inputs: &Inputs<'_>,
        readiness: Readiness<'_>,
        join_as_input: impl FnOnce(&str) -> Result<Input, Trigger>,
    ) -> Result<(Derivation, Sources), Trigger> {
        let unfit = |cause| Trigger::Stop(cause, Until::Mended);
        let (sources, compile): (Sources, Compile<'_>) = match definition {
            Definition::Join(join) => {
                let join = join.as_far_as(&|table| inputs.has_table(table));
                let found = join.inputs().into_iter().map(|it| Ok((it.value.clone(), inputs.table(it, readiness)?)));
                let (found, missing): (Vec<_>, Vec<_>) = found.partition_result();
                let rank =
                    |trigger: &Trigger| (!matches!(trigger, Trigger::Expired), matches!(trigger, Trigger::Edited));
                missing.into_iter().min_by_key(rank).map_or(Ok(()), Err)?;
                let (config, runtime) = (self.config, self.runtime);
                let compile = move |sources: &Sources| {
                    let sources = sources.iter().map(|(name, input)| (name.clone(), input.for_join())).collect();
                    let plan = DerivedPlan::compile(&join, &sources)?;
                    for name in plan.root().collations() {
                        runtime.block_on(collations::learn(name, config, runtime))?;
                    }
                    Ok(Derivation::Join(Arc::new(plan)))
                };
                (found.into_iter().collect(), Box::new(compile))
            }
            Definition::View(view) => {
                let read = self.config.view_input(view, inputs.names()).map_err(|error| unfit(cause_of(&error)))?;
                let is_join = self.config.denormalize.named(&read).is_some();
                let input = if is_join { join_as_input(&read)? } else { inputs.table_or_past(&read, readiness)? };
                let (config, sources) = (self.config, [(read.clone(), input)].into());
                (
                    sources,
                    Box::new(move |it: &Sources| {
                        Ok(Derivation::View(Arc::new(config.plan_view(view, &read, &it[&read].schema)?)))
                    }),
                )
            }
        };
        let is_due = |known: &Planned| known.retry_at.is_some_and(|time| time <= self.runtime.instant());
        if self.planned.get(name).is_none_or(|known| known.sources != sources || is_due(known)) {
            let plan = compile(&sources);
            let may_pass = plan.as_ref().is_err_and(|error| error.kind == ErrorKind::Transient);
            let retry_at = may_pass.then(|| self.runtime.instant() + BETWEEN_ATTEMPTS);
            let plan = plan.map_err(|error| cause_of(&error));
            self.planned.insert(name.to_owned(), Planned { sources: sources.clone(), plan, retry_at });
        }
        Ok((self.planned[name].plan.clone().map_err(unfit)?, sources))
    }
}
