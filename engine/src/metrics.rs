//! Every metric, with its unit and meaning. All carry the `pipeline` label.

mod counter;
mod tables;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use alluvia_iceberg::TableStats;
use alluvia_model::TableState;
use prometheus::core::Collector;
use prometheus::proto::Metric;
use prometheus::{Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry};

use self::counter::TableCounter;
use self::tables::TableGauges;
use crate::config::SHORT_FORM;

pub struct Metrics {
    pub changes: IntCounterVec,
    copy_rows: TableCounter,
    /// The sums of those two, which the console asks for every second.
    pub all_changes: AtomicU64,
    pub all_copy_rows: AtomicU64,
    pub copies: TableCounter,
    pub exceptions: TableCounter,
    pub errors: IntCounter,
    pub recluster_bytes: TableCounter,
    pub source_lag: GaugeVec,
    pub source_behind: GaugeVec,
    pub source_up: GaugeVec,
    source_paused: GaugeVec,
    source_errors: IntCounterVec,
    pub lag: Gauge,
    pub retained_bytes: GaugeVec,
    pub paused: Gauge,
    pub commit_duration: Histogram,
    pub target_lag: GaugeVec,
    pub assertion_failing_rows: GaugeVec,
    pub assertion_error: GaugeVec,
    tables: TableGauges,
}

impl Metrics {
    pub fn register(registry: &Registry, pipeline: &str) -> prometheus::Result<Self> {
        fn add<M: Collector + Clone + 'static>(to: &Registry, metric: prometheus::Result<M>) -> prometheus::Result<M> {
            metric.and_then(|metric| to.register(Box::new(metric.clone())).map(|()| metric))
        }
        let opts =
            |name: &str, help: &str| Opts::new(format!("alluvia_{name}"), help).const_label("pipeline", pipeline);
        let counter = |name, help, labels| add(registry, IntCounterVec::new(opts(name, help), labels));
        let table_counter = |name, help| add(registry, TableCounter::new(opts(name, help)));
        let gauge = |name, help| add(registry, Gauge::with_opts(opts(name, help)));
        let source_gauge = |name, help| add(registry, GaugeVec::new(opts(name, help), &["source"]));
        let assertion_gauge = |name, help| add(registry, GaugeVec::new(opts(name, help), &["assertion"]));
        let commit = opts("commit_duration_seconds", "From the end of an epoch until it is durable and queryable.");
        let commit = HistogramOpts::from(commit).buckets(prometheus::exponential_buckets(0.005, 2.0, 15)?);
        let target_lag = opts("target_lag_seconds", "The age of the oldest commit that a target lacks.");
        let errors = opts("errors_total", "Errors that restarted the pipeline or a source, or suspended a table.");
        Ok(Self {
            changes: counter("changes_total", "Changes read from the log and committed.", &["table", "op"])?,
            copy_rows: table_counter("copy_rows_total", "Rows read by copies.")?,
            all_changes: AtomicU64::default(),
            all_copy_rows: AtomicU64::default(),
            copies: table_counter("copies_total", "Copies and rebuilds started, the first one too.")?,
            exceptions: table_counter("exceptions_total", "Values recorded in _exceptions.")?,
            errors: add(registry, IntCounter::with_opts(errors))?,
            recluster_bytes: table_counter("recluster_bytes_total", "Bytes written by re-clustering.")?,
            source_lag: source_gauge("source_lag_seconds", "From a source commit until it was read.")?,
            source_behind: source_gauge("source_behind_seconds", "How far a source's live tables are behind it.")?,
            source_up: source_gauge("source_up", "0 from when a source has failed until it is read again, or else 1.")?,
            source_paused: source_gauge("source_paused", "1 while an operator has this source alone paused.")?,
            source_errors: counter(
                "source_errors_total",
                "Errors after which a source was opened again.",
                &["source"],
            )?,
            lag: gauge("lag_seconds", "How far the most stale table is behind the source.")?,
            retained_bytes: source_gauge("source_retained_bytes", "Log that the source keeps for this pipeline.")?,
            paused: gauge("paused", "1 while an operator has the pipeline paused.")?,
            commit_duration: add(registry, Histogram::with_opts(commit))?,
            target_lag: add(registry, GaugeVec::new(target_lag, &["target"]))?,
            assertion_failing_rows: assertion_gauge("assertion_failing_rows", "Rows that an assertion last returned.")?,
            assertion_error: assertion_gauge("assertion_error", "1 while an assertion cannot be run.")?,
            tables: add(registry, TableGauges::new(opts))?,
        })
    }

    pub fn note_changes(&self, table: &str, op: &str, count: u64) {
        self.changes.with_label_values(&[table, op]).inc_by(count);
        self.all_changes.fetch_add(count, Ordering::Relaxed);
    }

    pub fn note_copied(&self, table: &str, rows: u64) {
        self.copy_rows.add(table, rows);
        self.all_copy_rows.fetch_add(rows, Ordering::Relaxed);
    }

    pub fn set_table_state(&self, table: &str, state: &TableState) {
        self.tables.set_state(table, state);
        // Counters start at zero rather than absent, so that the first increase shows as one.
        for counter in [&self.copy_rows, &self.copies, &self.exceptions, &self.recluster_bytes] {
            counter.add(table, 0);
        }
    }

    pub fn set_table_stats(&self, table: &str, stats: &TableStats) {
        self.tables.set_stats(table, stats);
    }

    pub fn suspended_tables(&self) -> usize {
        self.tables.count_in("suspended")
    }

    /// For a process that has lost the lease: its successor reports the tables and the source now.
    pub fn forget_state(&self) {
        self.tables.clear();
        self.source_gauges().into_iter().for_each(GaugeVec::reset);
    }

    fn source_gauges(&self) -> [&GaugeVec; 5] {
        [&self.source_lag, &self.source_behind, &self.source_up, &self.source_paused, &self.retained_bytes]
    }

    /// Its series start at zero rather than absent.
    pub fn add_source(&self, source: &str, is_paused: bool) {
        self.source_gauges().into_iter().for_each(|gauge| _ = gauge.with_label_values(&[source_label(source)]));
        self.source_errors.with_label_values(&[source_label(source)]);
        self.source_paused.with_label_values(&[source_label(source)]).set(f64::from(is_paused));
    }

    pub fn note_source_error(&self, source: &str) {
        self.source_errors.with_label_values(&[source_label(source)]).inc();
        self.source_up.with_label_values(&[source_label(source)]).set(0.0);
    }

    pub fn forget_source(&self, source: &str) {
        self.source_gauges().into_iter().for_each(|gauge| _ = gauge.remove_label_values(&[source_label(source)]));
        let _ = self.source_errors.remove_label_values(&[source_label(source)]);
    }

    /// Of all the sources together.
    pub fn all_retained_bytes(&self) -> f64 {
        series(&self.retained_bytes).map(|it| it.get_gauge().get_value()).sum()
    }

    pub fn forget_table(&self, table: &str) {
        self.tables.remove(table);
    }
}

pub fn by_table(counter: &IntCounterVec) -> BTreeMap<String, u64> {
    series(counter).fold(BTreeMap::new(), |mut sums, it| {
        *sums.entry(label(&it, "table").to_owned()).or_default() += it.get_counter().get_value() as u64;
        sums
    })
}

/// It is empty for the source of a file with `source`, which Prometheus takes as no label.
pub fn source_label(name: &str) -> &str {
    if name == SHORT_FORM { "" } else { name }
}

fn series(metric: &impl Collector) -> impl Iterator<Item = Metric> {
    metric.collect().into_iter().flat_map(|mut family| family.take_metric())
}

fn label<'a>(series: &'a Metric, name: &str) -> &'a str {
    series.get_label().iter().find(|label| label.name() == name).map_or("", |label| label.value())
}
