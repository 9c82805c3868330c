//! `alluvia status`: what the checkpoint says, and what the daemon adds if one runs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use alluvia_iceberg::{Checkpoint, TableView};
use alluvia_model::{Cause, ErrorKind, Micros, Result, TableId, TableRef, TableState};
use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::config::{EXCEPTIONS_NAME, PipelineConfig};
use crate::layout_status::{self, Migration, Warning};
use crate::observed::{AssertionStatus, CopyProgress, Note, TargetStatus, listed_assertions, seconds_since};
use crate::record::{DerivedRecord, Lifecycle, Listed, Record, ReplicaRecord};

#[derive(Debug, Serialize)]
pub struct Status {
    pub pipeline: String,
    pub running: bool,
    pub paused: Option<Pause>,
    pub listen: Option<SocketAddr>,
    pub checkpoint: Option<u64>,
    pub committed_at: Option<DateTime<Utc>>,
    pub position: Option<String>,
    /// Of the most stale table. With no daemon, the age of its data.
    pub lag_seconds: Option<f64>,
    /// What the daemon is retrying after.
    pub error: Option<String>,
    pub sources: Vec<SourceStatus>,
    pub targets: Vec<TargetStatus>,
    pub exceptions: u64,
    pub tables: Vec<TableStatus>,
    /// As the daemon last found them.
    pub assertions: Vec<AssertionStatus>,
}

#[derive(Debug, Serialize)]
pub struct Pause {
    pub since: DateTime<Utc>,
    /// What becomes of the source's log meanwhile.
    pub effect: String,
}

#[derive(Debug, Serialize)]
pub struct SourceStatus {
    pub name: String,
    /// `None` for one that the file no longer has.
    #[serde(rename = "type")]
    pub kind: Option<&'static str>,
    /// `up`, `down`, `paused`, `stopped` while no daemon runs, or `removed`.
    pub state: &'static str,
    pub position: Option<String>,
    /// Of its live tables.
    pub lag_seconds: Option<f64>,
    /// What it is retrying after.
    pub error: Option<String>,
    pub paused: Option<Pause>,
    /// It has been removed from the file, and may still keep its log for the pipeline.
    pub has_claim: bool,
}

/// One source table of a merged table.
#[derive(Debug, Serialize)]
pub struct MemberStatus {
    /// As `tenant=acme`.
    pub origin: String,
    pub source_name: String,
    pub source: String,
    pub state: &'static str,
    pub cause: Option<String>,
    pub remedy: Option<String>,
    pub generation: Option<u32>,
    pub rows: u64,
    pub lag_seconds: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct TableStatus {
    pub table: String,
    /// Its source table, or how many a merged table has. `None` for a derived one.
    pub source: Option<String>,
    /// The sources that its rows come from.
    pub sources: Vec<String>,
    pub state: &'static str,
    pub cause: Option<String>,
    pub remedy: Option<String>,
    pub generation: Option<u32>,
    pub rows: u64,
    pub files: u64,
    pub delete_files: u64,
    pub bytes: u64,
    pub lag_seconds: Option<f64>,
    pub clustering_depth: f64,
    pub partitions: u64,
    pub migration: Option<Migration>,
    pub warnings: Vec<Warning>,
    pub copy: Option<CopyProgress>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,
}

impl Status {
    pub fn suspended(&self) -> impl Iterator<Item = &TableStatus> {
        self.tables.iter().filter(|table| table.state == "suspended")
    }
}

/// Reads the warehouse only.
pub fn status(config: &PipelineConfig) -> Result<Status> {
    let warehouse = config.open_warehouse()?;
    let holder = warehouse.holder()?;
    let note = holder.as_ref().and_then(|holder| Note::deserialize(&holder.note).ok()).unwrap_or_default();
    let checkpoint = warehouse.checkpoint()?;
    let record = checkpoint.as_ref().map(Record::of).transpose()?.unwrap_or_default();
    let known = Known { record: &record, note: &note, checkpoint: checkpoint.as_ref() };
    let sources = known.sources(config, holder.is_some());
    let lags = sources.iter().filter(|source| source.kind.is_some()).filter_map(|source| source.lag_seconds);
    let unknown = |(name, _)| TargetStatus { name, ..TargetStatus::default() };
    Ok(Status {
        pipeline: config.name.value.clone(),
        running: holder.is_some(),
        paused: pause(record.paused_at, config.pause_effect()),
        listen: note.listen,
        checkpoint: checkpoint.as_ref().map(|checkpoint| checkpoint.sequence),
        committed_at: checkpoint.as_ref().and_then(|it| DateTime::from_timestamp_micros(it.committed_at)),
        position: record.position_text(config),
        lag_seconds: lags.chain(record.frozen_at().map(seconds_since)).reduce(f64::max),
        error: note.error.clone(),
        sources,
        targets: if note.targets.is_empty() {
            config.named_targets().into_iter().map(unknown).collect()
        } else {
            note.targets.clone()
        },
        exceptions: known.view(EXCEPTIONS_NAME)?.map_or(0, |view| view.stats().rows),
        tables: record.listed().into_iter().map(|table| known.table(table)).collect::<Result<_>>()?,
        assertions: listed_assertions(config, &note.assertions),
    })
}

fn pause(since: Option<Micros>, effect: String) -> Option<Pause> {
    Some(Pause { since: DateTime::from_timestamp_micros(since?)?, effect })
}

struct Known<'a> {
    record: &'a Record,
    note: &'a Note,
    checkpoint: Option<&'a Checkpoint>,
}

impl Known<'_> {
    fn source_lag(&self, source: &str) -> Option<f64> {
        let told = self.note.sources.get(source).and_then(|source| source.lag_seconds);
        told.or_else(|| self.record.sources.get(source)?.complete_at.map(seconds_since))
    }

    fn lag(&self, lifecycle: &Lifecycle, sources: &[String]) -> Option<f64> {
        if !lifecycle.is_shown_current() {
            return lifecycle.stale_since().map(seconds_since);
        }
        sources.iter().filter_map(|source| self.source_lag(source)).reduce(f64::max)
    }

    fn sources(&self, config: &PipelineConfig, is_running: bool) -> Vec<SourceStatus> {
        let removed = self.record.sources.keys().filter(|name| config.source(name).is_none());
        // Its slot may then be the one that a renamed source goes on with.
        let may_be_renamed =
            config.sources.iter().any(|it| self.record.sources.get(&it.name).is_none_or(|own| own.is_unidentified()));
        let status = |name: &String| {
            let (file, own) = (config.source(name), self.record.sources.get(name));
            let error = self.note.sources.get(name).and_then(|it| it.error.clone());
            let error =
                error.or(self.note.error.clone().filter(|_| config.sources.len() == 1)).filter(|_| file.is_some());
            // A daemon may still be running an earlier file.
            let is_removed = file.is_none() && !self.note.sources.contains_key(name);
            let effect = file.map_or("", |file| file.connector.pause_effect()).to_owned();
            let paused = pause(
                own.filter(|own| own.is_paused()).and_then(|own| own.paused_at).or(self.record.paused_at),
                effect,
            );
            SourceStatus {
                name: name.clone(),
                kind: file.map(|file| file.connector.name()),
                state: match () {
                    () if is_removed => "removed",
                    () if paused.is_some() => "paused",
                    () if !is_running => "stopped",
                    () if error.is_some() => "down",
                    () => "up",
                },
                position: own.and_then(|own| own.position_text.clone()),
                lag_seconds: self.source_lag(name),
                has_claim: is_removed && !may_be_renamed && own.is_some_and(|own| own.claim.is_some()),
                error,
                paused,
            }
        };
        config.sources.iter().map(|source| &source.name).chain(removed).map(status).collect()
    }

    fn view(&self, name: &str) -> Result<Option<TableView>> {
        match self.checkpoint.filter(|checkpoint| checkpoint.has_table(name)).map(|checkpoint| checkpoint.table(name)) {
            // A damaged table must not hide the state of the others, nor its own.
            Some(Err(error)) if error.kind == ErrorKind::Recopy => Ok(None),
            view => view.transpose(),
        }
    }

    /// The sources of a derived table's inputs, and of theirs.
    fn sources_of(&self, derived: &DerivedRecord) -> BTreeSet<String> {
        let inputs = derived.basis.iter().flat_map(|(_, inputs)| inputs);
        let of = |input: &TableRef| match self.record.derived.values().find(|other| other.lifecycle.id == input.id) {
            Some(join) => self.sources_of(join),
            None => self
                .record
                .sources
                .iter()
                .filter(|(_, source)| source.owns(input.id))
                .map(|(name, _)| name.clone())
                .collect(),
        };
        inputs.flat_map(of).collect()
    }

    fn table(&self, table: Listed<'_>) -> Result<TableStatus> {
        let Listed { name, lifecycle, replicas } = &table;
        let (state, view) = (lifecycle.state(), self.view(name)?);
        let stats = view.as_ref().filter(|_| table.is_published()).map(TableView::stats).unwrap_or_default();
        let sources: BTreeSet<_> = match self.record.derived.get(name).filter(|_| replicas.is_empty()) {
            Some(derived) => self.sources_of(derived),
            None => replicas.iter().map(|(source, _)| (*source).to_owned()).collect(),
        };
        let (sources, filling) =
            (Vec::from_iter(sources), || replicas.iter().filter(|(_, it)| it.lifecycle.phase.is_filling()));
        let cause = state
            .cause()
            .or_else(|| filling().find_map(|(source, _)| self.note.sources.get(*source)?.blocker.as_ref()));
        // The daemon's note may be older than the checkpoint.
        let copies = filling()
            .filter(|(_, it)| it.target == *name)
            .filter_map(|(_, it)| self.note.copies.get(&it.label()).copied());
        let rows = self.checkpoint.map(|checkpoint| checkpoint.members(name)).unwrap_or_default();
        let members: Vec<_> =
            replicas.iter().filter(|_| table.is_merged()).map(|(source, it)| self.member(source, it, &rows)).collect();
        let counted = members.iter().filter(|member| member.state != "skipped").filter_map(|member| member.lag_seconds);
        let generations = replicas.iter().filter_map(|(_, replica)| replica.lifecycle.published);
        Ok(TableStatus {
            table: name.clone(),
            source: if members.len() > 1 {
                Some(format!("{} tables", members.len()))
            } else {
                replicas.first().map(|(_, it)| it.source_name.clone())
            },
            state: state.name(),
            cause: cause.map(|cause| cause.what.clone()),
            remedy: cause.and_then(|cause| cause.remedy.clone()),
            generation: generations.max().or(lifecycle.published),
            rows: stats.rows,
            files: stats.data_files,
            delete_files: stats.delete_files,
            bytes: stats.bytes,
            lag_seconds: counted.reduce(f64::max).or_else(|| self.lag(lifecycle, &sources)),
            clustering_depth: stats.clustering_depth,
            partitions: stats.spread.partitions,
            migration: layout_status::migration(&stats),
            warnings: view.iter().filter_map(|view| layout_status::warning(view.spec(), &stats)).collect(),
            copy: copies.reduce(|a, b| CopyProgress {
                rows: a.rows + b.rows,
                expected_rows: a.expected_rows + b.expected_rows,
            }),
            sources,
            members,
        })
    }

    fn member(&self, source: &str, replica: &ReplicaRecord, rows: &BTreeMap<TableId, u64>) -> MemberStatus {
        let state = replica.lifecycle.state();
        MemberStatus {
            origin: replica.origin.to_string(),
            source_name: source.to_owned(),
            source: replica.source_name.clone(),
            state: state.name(),
            cause: state.cause().map(|cause| cause.what.clone()),
            remedy: state.cause().and_then(|cause| cause.remedy.clone()),
            generation: replica.lifecycle.published,
            rows: replica.stored().iter().find_map(|(_, table)| rows.get(&table.id)).copied().unwrap_or_default(),
            lag_seconds: self.lag(&replica.lifecycle, &[source.to_owned()]),
        }
    }
}

/// Each table's state as a reader cares about it: one that is reloaded beside its live rows is live.
pub fn table_states(checkpoint: &Checkpoint) -> Result<BTreeMap<String, TableState>> {
    Record::of(checkpoint).map(|record| states_of(checkpoint, &record))
}

pub fn states_of(checkpoint: &Checkpoint, record: &Record) -> BTreeMap<String, TableState> {
    let state = |table: &Listed<'_>| {
        let lifecycle @ Lifecycle { id, .. } = table.lifecycle;
        let member = table.replicas.iter().find(|(_, it)| table.is_merged() && it.lifecycle.id == *id);
        match (lifecycle.state(), member) {
            _ if lifecycle.is_shown_current() => TableState::Live,
            (TableState::Suspended(Cause { what, remedy }), Some((_, member))) => {
                TableState::Suspended(Cause { what: format!("in its member `{}`, {what}", member.label()), remedy })
            }
            (state, _) => state,
        }
    };
    let left_behind = TableState::Skipped(Cause::plain("the pipeline no longer writes it"));
    let stored = checkpoint.table_names().into_iter().filter(|name| name != EXCEPTIONS_NAME);
    let stored = stored.map(|name| (name, left_behind.clone()));
    stored.chain(record.listed().into_iter().map(|table| (table.name.clone(), state(&table)))).collect()
}
