//! Where the file does not fit the source's tables.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use alluvia_iceberg::check_table_name;
use alluvia_model::{Error, ErrorKind, Result, SourceTable, edit_hint};
use alluvia_pipeline::DerivedPlan;
use alluvia_pipeline::config::Text;
use itertools::Itertools;
use wildmatch::WildMatch;

use super::sap::check_sap;
use crate::config::{Definition, EXCEPTIONS_NAME, PipelineConfig, SourceConfig, is_pattern, matches, name_taken};
use crate::lifecycle::Phase;
use crate::record::{PerCompanion, Record, ReplicaRecord, SourceRecord};
use crate::selection::{Candidate, Described, Planned, select_all};

/// Refuses a file that does not fit the source, before anything is created. A part of the file that ran before and is
/// not edited is not refused: if the source has drifted from it, that table is suspended and the others run.
pub fn check_file(config: &PipelineConfig, described: &Described, record: &Record) -> Result<()> {
    report_misfits(config, described, record, &mut Err)
}

/// Takes one reason to refuse the file. The search for more goes on unless it fails.
pub type Report<'a> = dyn FnMut(Error) -> Result<()> + 'a;

pub fn report_misfits(
    config: &PipelineConfig,
    described: &Described,
    record: &Record,
    report: &mut Report<'_>,
) -> Result<()> {
    let (candidates, none) = (select_all(config, described, record), SourceRecord::default());
    for (file, tables) in config.sources.iter().filter_map(|file| Some((file, described.get(&file.name)?))) {
        check_names(file, tables, record.sources.get(&file.name).unwrap_or(&none), &mut |error| {
            report(file.blame(error))
        })?;
        check_sap(file, &candidates, record).or_else(|error| report(file.blame(error)))?;
    }
    let digests: HashSet<u64> = record.replicas().map(|replica| replica.lifecycle.file_digest).collect();
    let (mut plans, mut undecoded, mut reported) = (Vec::new(), HashSet::new(), HashSet::new());
    for candidate in &candidates {
        let (replica, digest) = (candidate.replica(record), candidate.entry.digest());
        let is_edited = match replica {
            Some(replica) => replica.lifecycle.file_digest != digest,
            // A new table under a pattern that has run before is the source's doing, unless the source is new too.
            None => {
                let has_run = record.sources.get(&candidate.file.name).is_some_and(|own| !own.replicas.is_empty());
                !(candidate.entry.settings.by_pattern && has_run && digests.contains(&digest))
            }
        };
        let mut lineage = candidate.lineage(record);
        let misfit = match &candidate.obstacle {
            Some(obstacle) => (is_edited && !candidate.may_be_skipped()).then(|| obstacle.clone()),
            // Its types are known only once the dictionary is copied.
            None if candidate.entry.sap.is_some() && lineage.decoding.is_none() => {
                undecoded.insert(candidate.target.as_str());
                candidate.entry.settings.check_undecoded(candidate.source).err().filter(|_| replica.is_none())
            }
            None => {
                let plan = candidate.entry.compile(candidate.source, &mut lineage);
                plan.map(|plan| plans.push((candidate, plan)))
                    .err()
                    .filter(|_| is_edited)
                    .map(|error| candidate.file.blame(error))
            }
        };
        if let Some(misfit) = misfit {
            reported.insert(candidate.target.as_str());
            report(misfit)?;
        }
    }

    let is_unedited = |(file, replica): &(&Arc<SourceConfig>, &ReplicaRecord)| {
        file.entry(&replica.source_name).is_some_and(|entry| entry.digest() == replica.lifecycle.file_digest)
    };
    let unedited = record.replicas_of(config).filter(is_unedited).map(|(_, replica)| replica.target.as_str()).collect();
    let is_whole = described.len() == config.sources.len();
    let tables = Tables { config, record, candidates: &candidates, planned: Planned::new(plans), unedited, is_whole };
    tables.check_joins(&undecoded, &reported, report)?;
    tables.check_views(report)
}

/// The replicated tables, for the derived ones to be held against.
struct Tables<'a> {
    config: &'a PipelineConfig,
    record: &'a Record,
    candidates: &'a [Candidate<'a>],
    /// Those whose columns are known.
    planned: Planned,
    /// Those that ran under this file.
    unedited: HashSet<&'a str>,
    /// Every source has answered, so a table that is not among the candidates does not exist.
    is_whole: bool,
}

impl Tables<'_> {
    /// Whether the record's table of this name was last run under this very definition.
    fn is_recorded(&self, name: &str, definition: Definition<'_>) -> bool {
        self.record.derived.get(name).is_some_and(|known| known.lifecycle.file_digest == definition.digest())
    }

    fn names(&self) -> BTreeSet<String> {
        self.candidates
            .iter()
            .filter(|candidate| candidate.obstacle.is_none())
            .flat_map(Candidate::warehouse_names)
            .collect()
    }

    fn check_joins(&self, undecoded: &HashSet<&str>, reported: &HashSet<&str>, report: &mut Report<'_>) -> Result<()> {
        let (names, inputs) = (self.names(), self.planned.join_inputs());
        for (name, join) in self.config.denormalize.iter() {
            let is_recorded = self.is_recorded(name, Definition::Join(join));
            let join = &join.as_far_as(&|table| self.planned.has(table));
            if is_recorded && join.inputs().iter().all(|input| self.unedited.contains(input.as_str())) {
                continue;
            }
            check_table_name(name).or_else(|error| report(error.at(name.line)))?;
            if names.contains(&name.value) || name.value == EXCEPTIONS_NAME {
                let what = format!("the warehouse has another table named `{}`", name.value);
                report(Error::config(what).remedy("give the denormalized table another name").at(name.line))?;
            }
            let lacking: Vec<_> = join.inputs().into_iter().filter(|input| !self.planned.has(input)).collect();
            match lacking.iter().find(|input| !undecoded.contains(input.as_str())) {
                Some(input) if self.is_whole && !reported.contains(input.as_str()) => {
                    report(missing_input(input, self.candidates, self.record).at(input.line))?;
                }
                None if lacking.is_empty() => {
                    DerivedPlan::compile(join, &inputs)
                        .map(drop)
                        .or_else(|error| report(error.within(&name.value).at(name.line)))?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Refuses a view that does not fit its table, unless neither is edited.
    fn check_views(&self, report: &mut Report<'_>) -> Result<()> {
        let Self { config, planned, unedited, .. } = self;
        let stored = self.names();
        let is_unedited = |input: &str| match config.denormalize.named(input) {
            Some(join) => {
                self.is_recorded(input, Definition::Join(join))
                    && join.inputs().iter().all(|input| unedited.contains(input.as_str()))
            }
            None => {
                unedited.iter().any(|it| *it == input || PerCompanion::names(it).into_iter().any(|name| name == input))
            }
        };
        for (name, view) in config.materialized_views.iter() {
            let check = || {
                let input = config.view_input(view, stored.iter().cloned())?;
                if self.is_recorded(name, Definition::View(view)) && is_unedited(&input) {
                    return Ok(());
                }
                if stored.contains(&name.value) {
                    return Err(name_taken());
                }
                let schema = match config.denormalize.named(&input) {
                    Some(join) => {
                        DerivedPlan::compile(join, &planned.join_inputs()).ok().map(|plan| plan.spec().schema.clone())
                    }
                    None if stored.contains(&input) || !self.is_whole => {
                        planned.specs().remove(&input).map(|spec| spec.schema)
                    }
                    None if self.candidates.iter().any(|candidate| candidate.target == input) => {
                        return Err(missing_input(&input.into(), self.candidates, self.record).at(view.sql.line));
                    }
                    None => {
                        let known = stored.iter().chain(config.denormalize.iter().map(|(name, _)| &name.value));
                        let error = Error::config(format!("the pipeline has no table `{input}` to follow"));
                        return Err(error.remedy(edit_hint(&input, known.map(String::as_str))).at(view.sql.line));
                    }
                };
                schema.map_or(Ok(()), |schema| config.plan_view(view, &input, &schema).map(drop))
            };
            check().or_else(|error| report(error.within(&name.value).at(name.line)))?;
        }
        Ok(())
    }
}

/// A mistyped exclusion is refused too, as it would replicate what was meant to stay out.
fn check_names(
    config: &SourceConfig,
    described: &[SourceTable],
    record: &SourceRecord,
    report: &mut Report<'_>,
) -> Result<()> {
    let known = record.by_source_name();
    let listed = || config.listed().map(|(name, _)| name);
    if let Some(both) = config.exclude_tables.iter().find(|excluded| listed().any(|name| name == *excluded)) {
        let what = format!("`{}` is in both `tables` and `exclude_tables`", both.value);
        report(Error::config(what).remedy("remove it from one of them").at(both.line))?;
    }
    let new_exclusions = config.exclude_tables.iter().filter(|name| !record.known_exclusions.contains(&name.value));
    for name in listed().chain(new_exclusions) {
        if known.contains_key(name.as_str()) || described.iter().any(|table| matches(name, &table.name)) {
            continue;
        }
        let loosely = WildMatch::new_case_insensitive(&format!("*.{}", name.value));
        let exactly = WildMatch::new_case_insensitive(name);
        let meant = described.iter().find(|table| loosely.matches(&table.name) || exactly.matches(&table.name));
        let remedy = match meant {
            Some(table) => format!("write the schema too, in the source's own letter case, as in `{}`", table.name),
            None if is_pattern(name) => {
                tracing::warn!("the pattern `{}` matches no table yet", name.value);
                continue;
            }
            None => edit_hint(name, described.iter().map(|table| table.name.as_str())),
        };
        report(Error::config(format!("the source has no table `{}`", name.value)).remedy(remedy).at(name.line))?;
    }
    Ok(())
}

fn missing_input(input: &Text, candidates: &[Candidate<'_>], record: &Record) -> Error {
    let name = &input.value;
    let mut stopped = record.lifecycles().filter_map(|(target, lifecycle)| match &lifecycle.phase {
        Phase::Stopped { cause, .. } if target == name => Some(cause),
        _ => None,
    });
    let candidate = candidates.iter().find(|candidate| candidate.target == *name);
    if let Some(cause) = candidate.and_then(|it| it.obstacle.as_ref()).map(|it| &it.cause).or_else(|| stopped.next()) {
        return Error::caused(ErrorKind::Config, cause.clone()).within(format!("`{name}` is not being replicated"));
    }
    let remedy = match candidates.iter().find(|candidate| candidate.source.name == *name) {
        Some(candidate) => format!("use its warehouse name, `{}`", candidate.target),
        None => edit_hint(name, candidates.iter().map(|candidate| candidate.target.as_str()).unique()),
    };
    Error::config(format!("the pipeline replicates no table named `{name}`")).remedy(remedy)
}
