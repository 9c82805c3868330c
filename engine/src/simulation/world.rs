//! All that outlasts a daemon: the sources, the warehouse's folder, the machine's clock and the record of steps.

use std::fmt::{self, Debug, Display};
use std::sync::Arc;
use std::time::Instant;

use alluvia_iceberg::{Clock, Lease, Warehouse};
use alluvia_model::{Micros, TimeSource};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::database::Database;
use super::oracle::Oracle;
use super::scheduler::Scheduler;
use super::source::{Connector, Server};
use crate::config::PipelineConfig;

/// The start of 2030.
const BEGAN_AT: Micros = 1_893_456_000_000_000;

pub struct World {
    pub scheduler: Arc<Scheduler>,
    pub folder: TempDir,
    /// `east` and `west`.
    pub sources: [Connector; 2],
    /// How far the machine's clock is from the true time.
    pub clock_error: Mutex<Micros>,
    /// Under some seeds all its tables count as large, and under others those with several files.
    pub small_table_bytes: u64,
    pub next_commit: Mutex<Fate>,
    pub oracle: Mutex<Oracle>,
    pub steps: Mutex<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fate {
    #[default]
    Lands,
    Fails,
    /// It lands, and is reported to have failed.
    Ambiguous,
}

impl World {
    pub fn new(seed: u64) -> Arc<Self> {
        let scheduler = Scheduler::new(seed);
        let source = |name| {
            let server = Server { database: Database::new(), is_down: false, is_silent: false, stream: 0, slot: None };
            Connector { name, server: Arc::new(server.into()), scheduler: scheduler.clone(), began_at: BEGAN_AT }
        };
        let (sources, folder) = (["east", "west"].map(source), tempfile::tempdir_in("/dev/shm").unwrap());
        let (clock_error, next_commit, oracle, steps) = Default::default();
        let small_table_bytes = [0, u64::MAX, 0, 3000][seed as usize % 4];
        Arc::new(Self { scheduler, folder, sources, clock_error, small_table_bytes, next_commit, oracle, steps })
    }

    /// By its name in the file. A file's only source is `east`.
    pub fn source(&self, name: &str) -> &Connector {
        &self.sources[usize::from(name.starts_with("west"))]
    }

    pub fn take_lease(self: &Arc<Self>, config: &PipelineConfig, who: &str) -> (Warehouse, Arc<Lease>) {
        let mut warehouse = config.open_warehouse().unwrap();
        warehouse.clock = Clock::new(self.clone());
        let lease = Arc::new(warehouse.try_lease(who).unwrap().unwrap());
        (warehouse, lease)
    }

    pub fn note(&self, step: impl Display) {
        self.steps.lock().push(format!("{:8.3} {step}", self.scheduler.elapsed().as_secs_f64()));
    }
}

impl Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a simulated world")
    }
}

impl TimeSource for World {
    fn wall(&self) -> Micros {
        self.sources[0].now() + *self.clock_error.lock()
    }

    fn monotonic(&self) -> Instant {
        self.scheduler.instant()
    }
}
