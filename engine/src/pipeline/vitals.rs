//! What this process knows of its pipeline without reading the warehouse or the source.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use alluvia_model::now;
use serde::Serialize;

use super::Pipeline;
use crate::metrics::by_table;
use crate::observed::{AssertionStatus, PastError, SourceMoment, listed_assertions};

/// Beyond `commit_interval`. A connection can hang, or a backlog grow, with no error.
const MOST_LAG_WHEN_READY_SECONDS: f64 = 300.0;

#[derive(Debug, Serialize)]
pub struct Vitals {
    pub retained_bytes: f64,
    /// Committed since this process started.
    pub changes: BTreeMap<String, u64>,
    pub recluster_bytes: BTreeMap<String, u64>,
    pub recent_errors: Vec<PastError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    /// Starting, or a standby.
    Waiting,
    Copying,
    Running,
    Retrying,
    Paused,
}

/// One point of the console's charts. The counts are totals since this process started.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Sample {
    pub at_millis: i64,
    pub changes: u64,
    pub copied_rows: u64,
    /// Absent while this process does not hold the lease.
    pub lag_seconds: Option<f64>,
}

impl Pipeline {
    pub fn activity(&self) -> Activity {
        let moment = self.observed.now.lock();
        match () {
            () if moment.is_paused => Activity::Paused,
            () if moment.error.is_some() => Activity::Retrying,
            () if moment.is_ready => Activity::Running,
            () if !moment.copies.is_empty() => Activity::Copying,
            () => Activity::Waiting,
        }
    }

    /// Why the warehouse is not known to be current, as words that follow the pipeline's name. Anyone may read them.
    pub fn why_not_ready(&self) -> Option<&'static str> {
        let most_lag = self.config().commit_interval().as_secs_f64() + MOST_LAG_WHEN_READY_SECONDS;
        let has_source = |is_so: fn(&SourceMoment) -> bool| self.observed.now.lock().sources.values().any(is_so);
        match self.activity() {
            Activity::Paused => Some("is paused"),
            _ if self.outdated().is_some() => Some("is a standby whose file is out of date"),
            _ if self.is_standby() => Some("is a standby"),
            _ if has_source(|source| source.error.is_some()) => Some("has a source that is down"),
            _ if has_source(|source| source.is_paused) => Some("has a source that is paused"),
            Activity::Waiting => Some("is starting"),
            Activity::Copying => Some("is copying"),
            Activity::Retrying => Some("is retrying after an error"),
            Activity::Running if self.suspended_tables() > 0 => Some("has a suspended table"),
            Activity::Running if self.observed.metrics.lag.get() > most_lag => Some("is more than five minutes behind"),
            Activity::Running => None,
        }
    }

    pub fn suspended_tables(&self) -> usize {
        self.observed.metrics.suspended_tables()
    }

    /// As their last round found them.
    pub fn assertions(&self) -> Vec<AssertionStatus> {
        let found = self.observed.now.lock().assertions.clone();
        listed_assertions(&self.config(), &found)
    }

    pub fn vitals(&self) -> Vitals {
        let metrics = &self.observed.metrics;
        let recent_errors = self.observed.now.lock().recent_errors.iter().rev().cloned().collect();
        Vitals {
            retained_bytes: metrics.all_retained_bytes(),
            changes: by_table(&metrics.changes),
            recluster_bytes: metrics.recluster_bytes.by_table(),
            recent_errors,
        }
    }

    pub fn sample(&self) -> Sample {
        let metrics = &self.observed.metrics;
        let is_held = !self.observed.now.lock().sources.is_empty();
        Sample {
            at_millis: now() / 1000,
            changes: metrics.all_changes.load(Ordering::Relaxed),
            copied_rows: metrics.all_copy_rows.load(Ordering::Relaxed),
            lag_seconds: is_held.then(|| metrics.lag.get()),
        }
    }
}
