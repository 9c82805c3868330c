//! What a running pipeline shows to the outside, without waiting for its threads.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use alluvia_iceberg::Sink;
use alluvia_model::{Cause, Error, Micros, now};
use chrono::{DateTime, Utc};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::config::PipelineConfig;
use crate::metrics::{Metrics, source_label};
use crate::record::{Record, ReplicaRecord, SourceRecord};

const RECENT_ERRORS: usize = 20;

pub struct Observed {
    pub metrics: Metrics,
    pub now: Mutex<Moment>,
    /// How many commits this process has made.
    pub commits: watch::Sender<u64>,
    shown: Mutex<Shown>,
}

/// What the metrics have of the tables.
#[derive(Default)]
struct Shown {
    record: Record,
    tables: BTreeMap<String, ShownTable>,
    /// Whether a table waits for a copy.
    is_copying: bool,
}

#[derive(Default)]
struct ShownTable {
    is_published: bool,
    /// As far as they have been counted. Each sink counts from zero.
    recluster_bytes: u64,
}

#[derive(Default)]
pub struct Moment {
    /// By name. Empty while this process does not hold the lease.
    pub sources: BTreeMap<String, SourceMoment>,
    /// Since when the most stale table that is not live has stood still.
    pub frozen_at: Option<Micros>,
    /// Following the logs, with no table waiting for a copy.
    pub is_ready: bool,
    pub is_paused: bool,
    /// The latest last.
    pub recent_errors: VecDeque<PastError>,
    /// What ended the last session, if no commit has come since.
    pub error: Option<String>,
    pub listen: Option<SocketAddr>,
    /// By label.
    pub copies: BTreeMap<String, CopyProgress>,
    pub targets: Vec<TargetStatus>,
    pub assertions: Vec<AssertionStatus>,
}

#[derive(Default)]
pub struct SourceMoment {
    /// The source commit time of the oldest change that was read and is not published.
    pub oldest_unpublished: Option<Micros>,
    /// Its live tables are known to hold all that it had committed by this time.
    pub confirmed_at: Option<Micros>,
    /// What the snapshot of a copy is waiting for.
    pub blocker: Option<Cause>,
    /// What ended its lane, if it has committed nothing since.
    pub error: Option<String>,
    pub is_paused: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CopyProgress {
    pub rows: u64,
    /// The source's estimate, which may be far off.
    pub expected_rows: u64,
}

/// An error that ended sessions or lanes, `count` of them in a row.
#[derive(Clone, Debug, Serialize)]
pub struct PastError {
    at: DateTime<Utc>,
    count: u64,
    #[serde(flatten)]
    cause: Cause,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetStatus {
    pub name: String,
    /// The last that was delivered. This and the rest are known only while a daemon runs.
    pub checkpoint: Option<u64>,
    /// How long the oldest commit that it lacks has been in the warehouse.
    pub lag_seconds: Option<f64>,
    /// What it is retrying after or waiting for, or the tables that it refuses.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AssertionStatus {
    pub name: String,
    /// `None` before it has run, and if it could not.
    pub holds: Option<bool>,
    pub error: Option<String>,
    pub failing_rows: u64,
    pub columns: Vec<String>,
    /// The first failing rows, as text.
    pub sample: Vec<Vec<Option<String>>>,
    pub checked_at: Option<DateTime<Utc>>,
}

/// Left on the lease, for `alluvia status` in another process.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    pub sources: BTreeMap<String, SourceNote>,
    pub error: Option<String>,
    pub listen: Option<SocketAddr>,
    pub copies: BTreeMap<String, CopyProgress>,
    pub targets: Vec<TargetStatus>,
    pub assertions: Vec<AssertionStatus>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceNote {
    /// Of its live tables.
    pub lag_seconds: Option<f64>,
    pub blocker: Option<Cause>,
    pub error: Option<String>,
}

pub fn seconds_since(time: Micros) -> f64 {
    now().saturating_sub(time).max(0) as f64 / 1e6
}

/// How often the source is asked where its log ends.
pub fn log_end_period(commit_interval: Duration) -> Duration {
    (commit_interval / 2).max(Duration::from_secs(1))
}

impl Moment {
    /// The time up to which every source is known to be read.
    pub fn confirmed_at(&self) -> Option<Micros> {
        self.sources.values().filter_map(|source| source.confirmed_at).min()
    }

    fn remember(&mut self, cause: Cause) {
        let count = self.recent_errors.pop_back_if(|last| last.cause == cause).map_or(1, |last| last.count + 1);
        self.recent_errors.push_back(PastError { at: Utc::now(), count, cause });
        if self.recent_errors.len() > RECENT_ERRORS {
            self.recent_errors.pop_front();
        }
    }
}

impl Observed {
    pub fn new(metrics: Metrics) -> Self {
        Self { metrics, now: Mutex::default(), commits: watch::Sender::new(0), shown: Mutex::default() }
    }

    pub fn show_paused(&self, is_paused: bool) {
        self.now.lock().is_paused = is_paused;
        self.metrics.paused.set(f64::from(is_paused));
    }

    /// A session has ended. Returns the error that was showing.
    pub fn show_error(&self, error: &Error) -> Option<String> {
        let mut moment = self.now.lock();
        moment.remember(error.cause.clone());
        if let Ok(only) = moment.sources.keys().exactly_one() {
            self.metrics.note_source_error(only);
        }
        moment.error.replace(error.to_string())
    }

    /// A lane has ended, and the others run on.
    pub fn show_source_error(&self, source: &str, error: &Error) {
        let mut moment = self.now.lock();
        moment.remember(error.clone().within(format_args!("source `{source}`")).cause);
        moment.sources.entry(source.to_owned()).or_default().error = Some(error.to_string());
        self.metrics.errors.inc();
        self.metrics.note_source_error(source);
    }

    pub fn show_source_up(&self, source: &str) {
        self.now.lock().sources.entry(source.to_owned()).or_default().error = None;
        self.metrics.source_up.with_label_values(&[source_label(source)]).set(1.0);
    }

    /// Shows the file's sources and no others, each as far as the record has read it unless more is known.
    pub fn show_sources(&self, config: &PipelineConfig, record: &Record, now: Micros) {
        let sources = &mut self.now.lock().sources;
        sources
            .extract_if(.., |name, _| config.source(name).is_none())
            .for_each(|(name, _)| self.metrics.forget_source(&name));
        for source in &config.sources {
            let (own, shown) = (record.sources.get(&source.name), sources.entry(source.name.clone()).or_default());
            shown.confirmed_at.get_or_insert(own.and_then(|own| own.complete_at).unwrap_or(now));
            shown.is_paused = own.is_some_and(SourceRecord::is_paused);
            shown.error.take_if(|_| shown.is_paused);
            self.metrics.add_source(&source.name, shown.is_paused);
        }
    }

    pub fn show_tables(&self, record: &Record, sink: &Sink) {
        self.now.lock().frozen_at = record.frozen_at();
        let (mut shown, mut names) = (self.shown.lock(), BTreeSet::new());
        sink.take_written();
        for table in record.listed() {
            self.metrics.set_table_state(&table.name, &table.lifecycle.state());
            let own = shown.tables.entry(table.name.clone()).or_default();
            own.is_published = table.is_published();
            self.show_stats(&table.name, own, sink);
            names.insert(table.name);
        }
        let gone = shown.tables.extract_if(.., |name, _| !names.contains(name));
        gone.for_each(|(name, _)| self.metrics.forget_table(&name));
        shown.is_copying = record.lifecycles().any(|(_, it)| it.phase.is_filling() && !it.phase.is_current());
        shown.record = record.clone();
    }

    /// As [`Self::show_tables`], which must have had this sink, at the cost of what has changed since. Says whether a
    /// table waits for a copy.
    pub fn show_changes(&self, record: &Record, sink: &Sink) -> bool {
        if !record.lists_the_same(&self.shown.lock().record) {
            self.show_tables(record, sink);
        }
        let mut shown = self.shown.lock();
        for name in sink.take_written() {
            shown.tables.get_mut(&name).into_iter().for_each(|own| self.show_stats(&name, own, sink));
        }
        shown.record = record.clone();
        shown.is_copying
    }

    fn show_stats(&self, name: &str, shown: &mut ShownTable, sink: &Sink) {
        let stats = if shown.is_published { sink.stats(name) } else { Default::default() };
        self.metrics.set_table_stats(name, &stats);
        let counted = std::mem::replace(&mut shown.recluster_bytes, stats.recluster_bytes);
        self.metrics.recluster_bytes.add(name, stats.recluster_bytes.saturating_sub(counted));
    }

    pub fn update_copy(&self, label: &str, update: impl FnOnce(&mut CopyProgress)) {
        self.now.lock().copies.get_mut(label).map(update);
    }

    pub fn note_commit(&self, took: Duration) {
        self.metrics.commit_duration.observe(took.as_secs_f64());
        self.commits.send_modify(|commits| *commits += 1);
    }

    pub fn note_exceptions(&self, replica: &ReplicaRecord, count: usize) {
        tracing::warn!(table = replica.label(), count, "some values or records could not be stored; see _exceptions");
        self.metrics.exceptions.add(&replica.target, count as u64);
    }

    /// Changes have been read that the source committed between these two times.
    pub fn note_read(&self, source: &str, first: Micros, last: Micros) {
        self.metrics.source_lag.with_label_values(&[source_label(source)]).set(seconds_since(last));
        if let Some(shown) = self.now.lock().sources.get_mut(source) {
            shown.oldest_unpublished.get_or_insert(first);
        }
    }

    /// No change has come. `behind_since` is the time of the earliest end of the log that the stream has not reached.
    pub fn note_idle(&self, source: &str, behind_since: Option<Micros>, commit_interval: Duration) {
        let behind =
            behind_since.map(seconds_since).filter(|seconds| *seconds > log_end_period(commit_interval).as_secs_f64());
        self.metrics.source_lag.with_label_values(&[source_label(source)]).set(behind.unwrap_or_default());
    }

    /// Also refreshes the lag metrics; the pipeline's is that of the most stale table. A stream that keeps up confirms an
    /// end of the log at each commit, so a longer silence counts as lag: that makes it grow while a source is stalled or
    /// behind, and stay at zero while it is idle.
    pub fn note(&self, commit_interval: Duration) -> Note {
        let moment = self.now.lock();
        let usual = (commit_interval + log_end_period(commit_interval)).as_secs_f64();
        let note = |(name, source): (&String, &SourceMoment)| {
            let silence = source.confirmed_at.map(|time| (seconds_since(time) - usual).max(0.0));
            let lag_seconds = source.oldest_unpublished.map(seconds_since).into_iter().chain(silence).reduce(f64::max);
            self.metrics.source_behind.with_label_values(&[source_label(name)]).set(lag_seconds.unwrap_or_default());
            (name.clone(), SourceNote { lag_seconds, blocker: source.blocker.clone(), error: source.error.clone() })
        };
        let sources: BTreeMap<_, _> = moment.sources.iter().map(note).collect();
        let lags = sources.values().filter_map(|source| source.lag_seconds).chain(moment.frozen_at.map(seconds_since));
        self.metrics.lag.set(lags.fold(0.0, f64::max));
        Note {
            sources,
            error: moment.error.clone(),
            listen: moment.listen,
            copies: moment.copies.clone(),
            targets: moment.targets.clone(),
            assertions: moment.assertions.clone(),
        }
    }
}

/// Each of the file's assertions, with what the daemon last found.
pub fn listed_assertions(config: &PipelineConfig, found: &[AssertionStatus]) -> Vec<AssertionStatus> {
    let status = |name: &String| {
        let found = found.iter().find(|status| status.name == *name).cloned();
        found.unwrap_or_else(|| AssertionStatus { name: name.clone(), ..AssertionStatus::default() })
    };
    config.assertions.iter().map(|(name, _)| status(name)).collect()
}
