//! Reading a table under a snapshot: one range into the warehouse, or the rows of some keys.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_iceberg::{Loaded, Loader};
use alluvia_model::{CopyPart, CopyRange, Result, Rows, Snapshot, SourceTable};
use alluvia_pipeline::{Needs, TablePlan};
use arrow::array::RecordBatch;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::config::Rate;
use crate::observed::Observed;
use crate::runtime::{Runtime, STAY_AWAY};

/// Keeps all of a source's copies together to `copy.max_rate`.
pub struct Throttle {
    rate: Option<Rate>,
    paid_until: Mutex<Instant>,
    runtime: Runtime,
}

impl Throttle {
    pub fn new(rate: Option<Rate>, runtime: Runtime) -> Self {
        Self { rate, paid_until: Mutex::new(runtime.instant()), runtime }
    }

    /// The size of a table's ranges: enough of them to keep every worker busy, each sorted in one piece, and under a
    /// low rate short enough that an interruption loses seconds of work.
    pub fn range_bytes(&self, table: &SourceTable, workers: usize, worker_memory: usize) -> u64 {
        let per_second = match self.rate {
            None => u64::MAX,
            Some(Rate::Bytes(bytes)) => bytes,
            Some(Rate::Rows(rows)) => {
                rows.saturating_mul((table.estimated_bytes / table.estimated_rows.max(1)).clamp(1, 512))
            }
        };
        let shared = table.estimated_bytes.div_ceil(workers as u64).max(4 << 20).min(worker_memory as u64);
        // A bound on their number, as each is in the checkpoint.
        shared.min(per_second / workers as u64).max(128 << 10).max(table.estimated_bytes / 10_000)
    }

    async fn pay_for(&self, batch: &RecordBatch) {
        let (amount, per_second) = match self.rate {
            None => return,
            Some(Rate::Rows(rows)) => (batch.num_rows(), rows),
            Some(Rate::Bytes(bytes)) => {
                let sizes = batch.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok());
                (sizes.sum(), bytes)
            }
        };
        let until = {
            let mut paid_until = self.paid_until.lock();
            *paid_until =
                self.runtime.instant().max(*paid_until) + Duration::from_secs_f64(amount as f64 / per_second as f64);
            *paid_until
        };
        self.runtime.sleep_until(until).await;
    }
}

pub struct RangeJob {
    pub snapshot: Arc<dyn Snapshot>,
    pub source: SourceTable,
    pub target: String,
    /// As [`crate::record::ReplicaRecord::label`].
    pub label: String,
    pub range: CopyRange,
    pub plan: Arc<TablePlan>,
    pub throttle: Arc<Throttle>,
    pub observed: Arc<Observed>,
    pub runtime: Runtime,
}

pub struct CopiedRange {
    pub files: Loaded,
    pub rows: u64,
    pub exceptions: Vec<RecordBatch>,
}

pub enum RangeEnd {
    Copied(Box<CopiedRange>),
    /// It must be tried again.
    GaveWay,
    /// It must be tried again once the columns have room for this.
    Outgrown(Needs),
}

impl RangeJob {
    pub async fn run(self, mut loader: Loader) -> Result<RangeEnd> {
        let (sender, mut receiver) = mpsc::channel::<Rows>(1);
        let part = CopyPart::Range(self.range.clone());
        let (mut rows, mut exceptions) = (0, Vec::new());
        // The rest of a range that does not fit is still read, so that its columns are widened only once for it.
        let load = async {
            let mut needs = Needs::default();
            while let Some(read) = receiver.recv().await {
                self.throttle.pay_for(&read.batch).await;
                let count = read.batch.num_rows() as u64;
                let plan = self.plan.clone();
                let shape_and_push = move || {
                    let (batch, exceptions) = plan.shape_rows(read)?;
                    match plan.fit_rows(&batch)? {
                        Ok(batch) if needs.is_empty() => loader.push(batch)?,
                        Ok(_) => {}
                        Err(more) => needs.extend(more),
                    }
                    Result::<_>::Ok((loader, needs, exceptions))
                };
                let found;
                (loader, needs, found) = self.runtime.blocking(shape_and_push).await??;
                exceptions.extend(found);
                rows += count;
                self.observed.metrics.note_copied(&self.target, count);
                self.show(|shown| shown + count);
            }
            Ok((loader, needs))
        };
        let (is_whole, (loader, needs)) = futures::try_join!(self.snapshot.copy(&self.source, &part, sender), load)?;
        if !is_whole {
            tracing::info!(table = self.label, "the copy gave way to a connection that it blocked");
            self.show(|shown| shown.saturating_sub(rows));
            self.runtime.sleep(STAY_AWAY).await;
            return Ok(RangeEnd::GaveWay);
        }
        if !needs.is_empty() {
            self.show(|shown| shown.saturating_sub(rows));
            return Ok(RangeEnd::Outgrown(needs));
        }
        let unreadable = self.snapshot.take_unreadable(&self.source);
        if !unreadable.is_empty() {
            exceptions.push(self.plan.unreadable(&unreadable)?);
        }
        let files = self.runtime.blocking(|| loader.finish()).await??;
        Ok(RangeEnd::Copied(Box::new(CopiedRange { files, rows, exceptions })))
    }

    fn show(&self, update: impl FnOnce(u64) -> u64) {
        self.observed.update_copy(&self.label, |progress| progress.rows = update(progress.rows));
    }
}

pub async fn read_keys(
    runtime: &Runtime,
    snapshot: &dyn Snapshot,
    table: &SourceTable,
    keys: RecordBatch,
) -> Result<Vec<Rows>> {
    let part = CopyPart::Keys(keys);
    loop {
        let (sender, mut receiver) = mpsc::channel(1);
        let collect = futures::StreamExt::collect(futures::stream::poll_fn(|context| receiver.poll_recv(context)));
        let (is_whole, rows) = futures::join!(snapshot.copy(table, &part, sender), collect);
        if is_whole? {
            return Ok(rows);
        }
        runtime.sleep(STAY_AWAY).await;
    }
}
