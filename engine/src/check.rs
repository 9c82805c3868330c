//! `alluvia check`: all that would stop a pipeline or hurt it later, found while nothing is changed.

use std::sync::Arc;

use alluvia_model::{
    Comparison, Error, ErrorKind, Finding, Inspection, Result, Source, SourceTable, Survey, TableState, Verdict,
};
use alluvia_pipeline::config::{TableConfig, Text};
use alluvia_pipeline::{DerivedPlan, Lineage, Node, Rule, TablePlan, TableSettings};
use futures::future::join_all;
use itertools::Itertools;
use rustix::fs::{Access, access};
use tokio::task::block_in_place;

use crate::config::{PipelineConfig, SourceConfig};
use crate::fit::{layouts, members, report_misfits, review_edits};
use crate::lifecycle::NEW_SQL;
use crate::record::{Record, SourceRecord};
use crate::runtime::Runtime;
use crate::selection::{Candidate, Described, Planned, select_all};
use crate::sources::Sources;
use crate::targets;

impl PipelineConfig {
    /// Checks the source, the file against it, and the places that the pipeline writes to.
    pub async fn findings(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut record = block_in_place(|| self.check_warehouse(&mut findings)).unwrap_or_else(|error| {
            findings.push(error.into());
            None
        });
        if let Err(error) = self.check_with_sources(record.as_mut(), &mut findings).await {
            findings.push(error.into());
        }
        findings.extend(record.iter().flat_map(|record| self.suspended(record)));
        findings.extend(record.iter().filter_map(|record| record.revision.as_ref()?.check(self)));
        findings.push(self.check_state_dir());
        findings
    }

    /// Gives its record, unless it has failed a check.
    fn check_warehouse(&self, findings: &mut Vec<Finding>) -> Result<Option<Record>> {
        let warehouse = self.open_warehouse()?;
        let found = warehouse.check();
        let is_usable = none_failed(&found);
        findings.extend(found);
        is_usable.then(|| Record::read(&warehouse)).transpose()
    }

    /// What `alluvia init` makes its proposal from.
    pub async fn survey(&self) -> Result<Survey> {
        self.open_source(&self.sources[0], &self.name, &self.state_dir())?.survey().await
    }

    /// Refuses the file as a first run would, if the source had these tables.
    pub fn fits(&self, tables: &[SourceTable]) -> Result<()> {
        report_misfits(self, &[(self.sources[0].name.clone(), tables.to_vec())].into(), &Record::default(), &mut Err)
    }

    async fn check_with_sources(&self, record: Option<&mut Record>, findings: &mut Vec<Finding>) -> Result<()> {
        let (has_record, mut empty) = (record.is_some(), Record::default());
        let (record, runtime, scratch) = (record.unwrap_or(&mut empty), Runtime::system(), self.state_dir());
        let sources = Sources { config: self, runtime: &runtime, scratch: &scratch };
        sources.adopt(record).await?;
        let mut described = Described::new();
        let checks = record.sources_of(self).map(|(file, own)| self.check_source(file, own, has_record));
        for ((mut found, tables), file) in join_all(checks).await.into_iter().zip(&self.sources) {
            let name = |finding: &mut Finding| {
                finding.cause = file.blame(Error::caused(ErrorKind::Config, finding.cause.clone())).cause
            };
            found.iter_mut().for_each(name);
            findings.extend(found);
            described.extend(tables.map(|tables| (file.name.clone(), tables)));
        }
        for (name, _) in record.sources.iter().filter(|(name, own)| self.source(name).is_none() && own.claim.is_some())
        {
            let what =
                format!("the source `{name}` is no longer in the file; if it is Postgres, its slot keeps its log");
            findings.push(Finding::warning(
                what,
                format!("put it back and run `alluvia drop FILE --source {name}`, then take it out"),
            ));
        }
        if described.is_empty() {
            return Ok(());
        }
        sources.pass_on(record, &mut described).await;
        if has_record {
            let warehouse = self.open_warehouse()?;
            for check in [members::check, layouts::check] {
                findings
                    .extend(block_in_place(|| check(self, &described, record, &warehouse)).err().map(Finding::from));
            }
        }
        let (found, tables) = self.check_tables(&described, record);
        findings.extend(found);
        findings.extend(targets::check(self, &tables).await);
        Ok(())
    }

    /// Also gives the source's tables, unless it cannot list them.
    async fn check_source(
        &self,
        file: &SourceConfig,
        record: &SourceRecord,
        has_record: bool,
    ) -> (Vec<Finding>, Option<Vec<SourceTable>>) {
        let mut findings = Vec::new();
        let check = async {
            let source = self.open_source(file, record.client(self), &self.state_dir())?;
            let Inspection { findings: found, mut tables } = source.inspect().await?;
            // Comparing the log with the checkpoint would fail again for each missing setting or right.
            let is_ready = none_failed(&found);
            findings.extend(found);
            if has_record {
                let edits = review_edits(file, &*source, (record, &self.open_warehouse()?), &mut tables, None).await?;
                findings.extend(edits.into_iter().map(Finding::from));
            }
            if has_record && is_ready {
                findings.push(continuity(&*source, file, record).await.unwrap_or_else(Finding::from));
            }
            Result::<_>::Ok(tables)
        };
        let tables = check.await.map_err(|error| findings.push(error.into())).ok();
        (findings, tables)
    }

    fn check_tables(&self, described: &Described, record: &Record) -> (Vec<Finding>, targets::Tables) {
        let (mut findings, mut plans, candidates) = (Vec::new(), Vec::new(), select_all(self, described, record));
        for candidate in &candidates {
            let (earlier, plan) =
                (candidate.earlier(record), check_table(candidate, &candidate.lineage(record), &mut findings));
            if let Some((replica, plan)) = earlier.zip(plan.as_ref())
                && replica.lifecycle.phase.is_current()
                && replica.signature == candidate.entry.signature()
                && replica.lineage.sql_revision != plan.sql_revision()
            {
                findings.push(Finding::warning(
                    format!("{} will be made again: {NEW_SQL}", candidate.target),
                    "let it run; with `on_recopy: suspend`, then run `alluvia reload` on this table",
                ));
            }
            plans.extend(plan.map(|plan| (candidate, plan)));
        }
        let plans = Planned::new(plans);
        let conflicts = plans.conflicts.iter().cloned();
        findings.extend(conflicts.map(|it| {
            Finding::warning(format!("{}, so the first will be suspended", it.what), it.remedy.unwrap_or_default())
        }));
        if candidates.is_empty() {
            let remedy = "check the database in `source`, the user's rights, and `tables`";
            findings.push(Finding::warning("the file asks for none of the source's tables", remedy));
        }
        for (name, derived) in self.denormalize.iter() {
            let Ok(plan) = DerivedPlan::compile(derived, &plans.join_inputs()) else { continue };
            let inputs = derived.inputs().iter().map(|input| &input.value).join(", ");
            findings.push(Finding::ok(format!("{} can be made from {inputs}", name.value)));
            findings.extend(collated_matches(name, plan.root()));
        }
        // What `run` refuses has the last word.
        let mut refusals = Vec::new();
        let mut note = |error: Error| {
            refusals.push(Finding::from(error));
            Ok(())
        };
        let last = report_misfits(self, described, record, &mut note).err();
        for refusal in refusals.into_iter().chain(last.map(Finding::from)) {
            if !findings.iter().any(|it| it.line == refusal.line && it.cause.what.ends_with(&refusal.cause.what)) {
                findings.push(refusal);
            }
        }
        let planned = targets::planned(self, &candidates, &plans);
        for (name, _) in self.materialized_views.iter() {
            if matches!(planned.get(&name.value), Some(Some(_))) {
                findings.push(Finding::ok(format!("the materialized view `{}` can be kept", name.value)));
            }
        }
        (findings, planned)
    }

    fn suspended(&self, record: &Record) -> Vec<Finding> {
        // The stored remedy is out of date once the file has been edited to follow it.
        let mut findings = Vec::new();
        let mut note = |name: &str, state: TableState, is_edited: bool| {
            let TableState::Suspended(cause) = state else { return };
            let apply = "this file changes the table, so send the daemon SIGHUP or start it, and see `alluvia status`";
            let remedy = if is_edited { Some(apply.to_owned()) } else { cause.remedy };
            findings.push(warning(Error::table(cause.what).within(format!("{name} is suspended")), remedy));
        };
        for (file, replica) in record.replicas_of(self) {
            let is_edited = file.entry(&replica.source_name).is_none_or(|own| own.signature() != replica.signature);
            note(&replica.label(), replica.lifecycle.phase.state(), is_edited);
        }
        record.derived.iter().for_each(|(name, derived)| note(name, derived.lifecycle.phase.state(), false));
        findings
    }

    fn check_state_dir(&self) -> Finding {
        let folder = self.state_dir();
        let nearest = folder.ancestors().find(|place| place.exists()).unwrap_or(&folder);
        if nearest.is_dir() && access(nearest, Access::WRITE_OK | Access::EXEC_OK).is_ok() {
            return Finding::ok(format!("the caches can be kept in {}", folder.display()));
        }
        let what = format!("the caches cannot be kept in {}", folder.display());
        Finding::failed(
            what,
            format!("make {} a folder that this user may write to, or set `state_dir`", nearest.display()),
        )
    }
}

fn none_failed(findings: &[Finding]) -> bool {
    findings.iter().all(|finding| finding.verdict != Verdict::Failed)
}

async fn continuity(source: &dyn Source, file: &SourceConfig, record: &SourceRecord) -> Result<Finding> {
    Ok(match record.standing(source, file, false).await? {
        None => Finding::ok("the source's log continues the warehouse's checkpoint"),
        Some(_) if record.position.is_none() => {
            Finding::ok("the log can be read, and the first run will copy the tables")
        }
        Some((_, cause)) => Finding::warning(
            format!("the next run will copy every table again: {}", cause.what),
            "let it run; readers see the old rows until the new ones are whole",
        ),
    })
}

fn warning(mut error: Error, remedy: Option<String>) -> Finding {
    error.cause.remedy = remedy;
    Finding { verdict: Verdict::Warning, ..error.into() }
}

fn check_table(candidate: &Candidate<'_>, lineage: &Lineage, findings: &mut Vec<Finding>) -> Option<Arc<TablePlan>> {
    let (source, name) = (candidate.source, &candidate.file.qualify(&candidate.source.name));
    if let Some(obstacle) = candidate.obstacle.clone() {
        let remedy = obstacle.cause.remedy.clone();
        findings.push(if candidate.may_be_skipped() {
            warning(obstacle.within(format!("{name} will be skipped")), remedy)
        } else {
            obstacle.within(name).into()
        });
    }
    if source.schema.columns.is_empty() {
        return None;
    }
    if candidate.entry.sap.is_some() && lineage.decoding.is_none() {
        let what = format!("{name} can be copied; its types are known once SAP's dictionary is");
        findings.extend(candidate.obstacle.is_none().then(|| Finding::ok(what)));
        return None;
    }
    let plan = match candidate.entry.compile(source, &mut lineage.clone()) {
        Ok(plan) => candidate.obstacle.is_none().then_some(plan)?,
        Err(first) => {
            findings.extend(mistakes(first, candidate, lineage).into_iter().map(Finding::from));
            return None;
        }
    };
    findings.push(Finding::ok(format!("{name} can be replicated as {}", candidate.label())));
    findings.extend(
        source.warnings.iter().chain(plan.warnings()).map(|what| warning(Error::table(what).within(name), None)),
    );
    for column in plan.rows().schema.columns.iter().filter(|it| it.is_number_as_text() && !it.source_type.is_plain()) {
        findings.push(Finding::warning(
            format!("{name}: `{}` has had values that no one decimal holds, so it is stored as text", column.name),
            format!(
                "for other engines to read numbers, add `cast: {{ {}: \"decimal(38,9)\" }}`, with the scale that it needs",
                serde_json::Value::from(column.name.as_str())
            ),
        ));
    }
    Some(plan)
}

/// Compiling a table stops at its first mistake, so that setting is taken out and the rest are compiled again.
fn mistakes(first: Error, candidate: &Candidate<'_>, lineage: &Lineage) -> Vec<Error> {
    let (mut own, mut found) = (candidate.entry.settings.own.clone(), vec![first]);
    while let Some(Error { line: Some(line), cause, .. }) = found.last() {
        let is_quoted = |text: &Text| text.line == *line && cause.what.contains(&format!("`{}`", text.value));
        let Some(rest) = without(&own, &is_quoted).or_else(|| without(&own, &|text| text.line == *line)) else { break };
        own = rest;
        let settings = TableSettings { own: &own, ..candidate.entry.settings.clone() };
        match TablePlan::compile(&settings, candidate.source, &mut lineage.clone()) {
            Err(error) if error.line.is_some() && !found.contains(&error) => found.push(error),
            _ => break,
        }
    }
    found
}

/// `None` if that takes nothing out.
fn without(settings: &TableConfig, is_wrong: &dyn Fn(&Text) -> bool) -> Option<TableConfig> {
    let mut rest = settings.clone();
    for names in [&mut rest.columns, &mut rest.key, &mut rest.cluster_by].into_iter().flatten() {
        names.retain(|name| !is_wrong(name));
    }
    for entries in [&mut rest.rename, &mut rest.cast, &mut rest.compute] {
        entries.0.retain(|(name, value)| !is_wrong(name) && !is_wrong(value));
    }
    rest.exclude.retain(|name| !is_wrong(name));
    rest.mask.0.retain(|(name, _)| !is_wrong(name));
    rest.filter.take_if(|sql| is_wrong(sql));
    rest.partition_by.take_if(|it| is_wrong(&Text { value: it.column.clone(), line: it.line }));
    (rest != *settings).then_some(rest)
}

fn collated_matches(table: &Text, node: &Node) -> Vec<Finding> {
    let mut findings = Vec::new();
    for branch in &node.branches {
        let collated =
            branch.on.iter().filter(|it| it.rule == Rule::IgnoreCase && it.child.comparison == Comparison::Collated);
        findings.extend(collated.map(|it| {
            Finding::warning(
                format!(
                    "{}: `{}` matches by the collation of `{}`, so an accent or a trailing space in it will suspend the table",
                    table.value, branch.name, it.child.name
                ),
                "give both columns one of the usual collations, or match on columns made under `compute`",
            )
        }));
        findings.extend(collated_matches(table, &branch.node));
    }
    findings
}
