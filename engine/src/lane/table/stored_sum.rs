//! Summing the hashes of a table's stored rows, as they would be with its shadow's columns, beside the stream.
//!
//! Why it is exact. A sum belongs to one version of the table, and files never change. So it moves to another version by
//! the rows that each has and the other lacks, and only the first round reads the whole table.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_iceberg::TableVersion;
use alluvia_model::{Batches, ColumnId, Error, Result, TableSchema, hash_rows};
use alluvia_pipeline::TablePlan;
use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;
use futures::FutureExt;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::runtime::{Runtime, Task};

/// The swap is left with what has changed since the last round began.
const BETWEEN_ROUNDS: Duration = Duration::from_secs(10);
/// A shadow that gets no row for so long may have been abandoned.
const LONGEST_QUIET: Duration = Duration::from_secs(3600);

pub struct StoredSum {
    plan: Arc<TablePlan>,
    /// Shaped.
    defaults: Vec<(ColumnId, ArrayRef)>,
    version: TableVersion,
    pub sum: u64,
}

/// A sum that a worker keeps close to the table. Dropping it stops the worker, and lets go of the version's files.
pub struct Summing {
    round: Task<Result<StoredSum>>,
    began_at: Instant,
    /// When the shadow last got a row.
    pub written_at: Instant,
    _cancel: DropGuard,
}

impl StoredSum {
    /// Of none of the table's rows yet.
    pub fn new(plan: Arc<TablePlan>, defaults: Vec<(ColumnId, ArrayRef)>, table: &TableVersion) -> Self {
        Self { plan, defaults, version: table.emptied(), sum: 0 }
    }

    pub fn is_made_like(&self, other: &Self) -> bool {
        self.plan.rows() == other.plan.rows() && self.defaults == other.defaults
    }

    /// It fails soon after `is_stopped` says so.
    pub fn advance(mut self, next: TableVersion, is_stopped: impl Fn() -> bool) -> Result<Self> {
        let moved = self.version.without(&next).rows() + next.without(&self.version).rows();
        if !self.version.reads_as(&next) || moved > next.rows() {
            (self.version, self.sum) = (next.emptied(), 0);
        }
        let [gained, lost] = [next.without(&self.version), self.version.without(&next)]
            .map(|rows| self.sum_of(rows.scan(), &next.spec().schema, &is_stopped));
        Ok(Self { sum: self.sum.wrapping_add(gained?).wrapping_sub(lost?), version: next, ..self })
    }

    fn sum_of(&self, mut batches: Batches, stored: &TableSchema, is_stopped: impl Fn() -> bool) -> Result<u64> {
        batches.try_fold(0u64, |so_far, rows| {
            if is_stopped() {
                return Err(Error::transient("the summing was stopped"));
            }
            let rows = self.plan.replicated(&self.plan.adopt(&rows?, stored)?)?;
            let (mut columns, first) = (rows.columns().to_vec(), UInt32Array::from_value(0, rows.num_rows()));
            for (values, column) in columns.iter_mut().zip(&self.plan.rows().schema.columns) {
                if let Some((_, default)) = self.defaults.iter().find(|(id, _)| *id == column.id) {
                    *values = take(default, &first, None)?;
                }
            }
            Ok(so_far.wrapping_add(sum_rows(&columns, rows.num_rows())?))
        })
    }
}

impl Summing {
    pub fn begin(runtime: &Runtime, sum: StoredSum, version: TableVersion, written_at: Instant) -> Self {
        let cancel = CancellationToken::new();
        let token = cancel.clone();
        let round = runtime.blocking(move || sum.advance(version, || token.is_cancelled()));
        Self { round, began_at: runtime.instant(), written_at, _cancel: cancel.drop_guard() }
    }

    /// Begins the next round if it is due. `None` if the last one failed, or the shadow is quiet.
    pub fn go_on(mut self, runtime: &Runtime, version: TableVersion) -> Option<Self> {
        let now = runtime.instant();
        if self.written_at + LONGEST_QUIET < now {
            return None;
        }
        match (self.began_at + BETWEEN_ROUNDS <= now).then(|| (&mut self.round).now_or_never()).flatten() {
            Some(done) => Some(Self::begin(runtime, done.ok()?.ok()?, version, self.written_at)),
            None => Some(self),
        }
    }

    /// Waits for the round in hand. `None` if it fails.
    pub fn finish(mut self, runtime: &Runtime) -> Option<StoredSum> {
        runtime.block_on(&mut self.round).ok()?.ok()
    }
}

pub fn sum_rows(columns: &[ArrayRef], rows: usize) -> Result<u64> {
    Ok(hash_rows(columns, rows)?.into_iter().fold(0, |sum: u64, hash| sum.wrapping_add(hash as u64)))
}
