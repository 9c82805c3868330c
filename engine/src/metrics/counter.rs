//! A counter for each table. A series takes half a kilobyte, so they exist only during a scrape.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntCounterVec, Opts};

#[derive(Clone)]
pub struct TableCounter {
    counts: Arc<Mutex<BTreeMap<String, u64>>>,
    /// Held while there are series.
    scraping: Arc<Mutex<()>>,
    series: IntCounterVec,
}

impl TableCounter {
    pub(super) fn new(opts: Opts) -> prometheus::Result<Self> {
        Ok(Self { counts: Arc::default(), scraping: Arc::default(), series: IntCounterVec::new(opts, &["table"])? })
    }

    pub fn add(&self, table: &str, count: u64) {
        *self.counts.lock().entry(table.to_owned()).or_default() += count;
    }

    pub fn by_table(&self) -> BTreeMap<String, u64> {
        self.counts.lock().clone()
    }
}

impl Collector for TableCounter {
    fn desc(&self) -> Vec<&Desc> {
        self.series.desc()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let _turn = self.scraping.lock();
        for (table, count) in self.by_table() {
            self.series.with_label_values(&[table]).inc_by(count);
        }
        let families = self.series.collect();
        self.series.reset();
        families
    }
}
