//! The gauges of the tables. A series takes half a kilobyte and a table has nine, so they exist only during a scrape.

use std::collections::HashMap;
use std::sync::Arc;

use alluvia_iceberg::TableStats;
use alluvia_model::TableState;
use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts};

#[derive(Clone)]
pub struct TableGauges {
    tables: Arc<Mutex<HashMap<String, Values>>>,
    /// Held while the gauges have series.
    scraping: Arc<Mutex<()>>,
    state: GaugeVec,
    figures: [GaugeVec; 4],
}

#[derive(Clone, Default)]
struct Values {
    state: Option<&'static str>,
    /// In the order of their gauges.
    figures: Option<[f64; 4]>,
}

impl TableGauges {
    /// `opts` takes a metric's name and its meaning.
    pub fn new(opts: impl Fn(&str, &str) -> Opts) -> prometheus::Result<Self> {
        let figure = |name, help| GaugeVec::new(opts(name, help), &["table"]);
        let state = opts("table_state", "1 for the state that the table is in, 0 for the others.");
        Ok(Self {
            tables: Arc::default(),
            scraping: Arc::default(),
            state: GaugeVec::new(state, &["table", "state"])?,
            figures: [
                figure("table_rows", "Rows in the table.")?,
                figure("table_files", "Data files in the table.")?,
                figure("table_bytes", "The size of the table's current files.")?,
                figure("clustering_depth", "Files that cover a typical cluster key; 1 is best.")?,
            ],
        })
    }

    pub fn set_state(&self, table: &str, state: &TableState) {
        self.tables.lock().entry(table.to_owned()).or_default().state = Some(state.name());
    }

    pub fn set_stats(&self, table: &str, stats: &TableStats) {
        let figures = [stats.rows as f64, stats.data_files as f64, stats.bytes as f64, stats.clustering_depth];
        self.tables.lock().entry(table.to_owned()).or_default().figures = Some(figures);
    }

    /// How many tables are in the state of this name.
    pub fn count_in(&self, state: &str) -> usize {
        self.tables.lock().values().filter(|values| values.state == Some(state)).count()
    }

    pub fn remove(&self, table: &str) {
        self.tables.lock().remove(table);
    }

    pub fn clear(&self) {
        self.tables.lock().clear();
    }

    fn gauges(&self) -> impl Iterator<Item = &GaugeVec> {
        std::iter::once(&self.state).chain(&self.figures)
    }
}

impl Collector for TableGauges {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let _turn = self.scraping.lock();
        // A copy, so that no commit waits for a scrape.
        let tables = self.tables.lock().clone();
        for (table, Values { state, figures }) in &tables {
            for name in TableState::NAMES.into_iter().filter(|_| state.is_some()) {
                self.state.with_label_values(&[table.as_str(), name]).set(f64::from(*state == Some(name)));
            }
            for (gauge, figure) in self.figures.iter().zip(figures.iter().flatten()) {
                gauge.with_label_values(&[table]).set(*figure);
            }
        }
        let families = self.gauges().flat_map(Collector::collect).collect();
        self.gauges().for_each(GaugeVec::reset);
        families
    }
}
