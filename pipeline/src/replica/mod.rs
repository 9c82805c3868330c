//! One generation of a replicated table: changes in, netted writes out.

mod allowance;
mod amend;
mod chain;
mod collision;
mod deletion;
mod difference;
mod doubt;
mod events;
mod fetch;
mod first;
mod generate;
mod history;
mod keyed;
mod keyless;
mod normal;
mod partitions;
mod recover;
mod repair;
mod shape;
mod sources;
mod takeover;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use alluvia_model::{
    Batches, Changes, ColumnType, Delta, Identity, LogPoint, Micros, Result, SourceRows, StoredRows, TableRef,
    TableSchema, TableStore,
};
use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::cast;
use itertools::Itertools;

use self::allowance::{Allowance, MAX_RECOVERED_BYTES};
use self::fetch::Pace;
use self::history::{Clock, History};
use self::sources::{Provisional, Sources};
use crate::TablePlan;
use crate::batch::{concat_changes, in_pieces, large_rows, pieces};

pub use deletion::{Deletion, StoredSchemas};
pub use first::FirstPast;
pub use normal::Normal;
pub use repair::Repair;
pub use shape::Shaped;
pub use takeover::{Gap, Takeover, Unmatched};

/// Changes are netted this many bytes at a time, which keeps each array far below Arrow's 2 GiB.
const NETTED_BYTES: usize = 512 << 20;

/// The tables that record how a replica changed.
pub struct Companions<'a> {
    pub changes: Option<TableRef>,
    pub history: Option<TableRef>,
    /// The next `_seq`. It is in the checkpoint, so a crash takes it back with the rows.
    pub next_seq: &'a mut i64,
    pub format_point: &'a dyn Fn(LogPoint) -> String,
}

pub struct Replica {
    plan: Arc<TablePlan>,
    table: TableRef,
    provisional: Provisional,
    clock: Clock,
    pace: Pace,
    allowance: Allowance,
    /// The source may have rows that never came through the log.
    may_lack_rows: bool,
}

impl Replica {
    pub fn new(plan: Arc<TablePlan>, table: TableRef) -> Self {
        let (provisional, clock, pace, allowance) = Default::default();
        Self { plan, table, provisional, clock, pace, allowance, may_lack_rows: false }
    }

    /// Later versions come after this time, the latest that the history table has.
    pub fn resume_history(&mut self, latest: Micros) {
        self.clock.pass(latest);
    }

    /// From now on the delete of a row that is not stored is an event too, as the row may have come unlogged.
    pub fn expect_unlogged_rows(&mut self) {
        self.may_lack_rows = !self.plan.has_filter();
    }

    /// Later batches have this plan's source schema.
    pub fn set_plan(&mut self, plan: Arc<TablePlan>) {
        let (earlier, next) = (&self.plan.rows().schema, &plan.rows().schema);
        let mut key = earlier.identity_indices().into_iter().map(|at| &earlier.columns[at]);
        if key.any(|was| next.index_of(was.id).is_some_and(|at| !was.kind.widens_to(&next.columns[at].kind))) {
            self.provisional.forget_keys(&plan);
        }
        self.plan = plan;
    }

    /// Transforms changes. The result has the shaped schema and nothing that the file hides, so it may be spooled.
    /// With `stored`, it must be merged before more is shaped.
    pub fn shape(
        &mut self,
        changes: Vec<Changes>,
        stored: Option<&dyn StoredRows>,
        source: &mut dyn SourceRows,
    ) -> Result<Shaped> {
        self.shape_within(changes, stored, source, MAX_RECOVERED_BYTES)
    }

    /// As [`Self::shape`], but takes only as many of the first changes as need `max_bytes` of values that the log left
    /// out, and at least one. The others stay in `changes`.
    pub fn shape_first(
        &mut self,
        changes: &mut Vec<Changes>,
        stored: Option<&dyn StoredRows>,
        source: &mut dyn SourceRows,
        max_bytes: usize,
    ) -> Result<Shaped> {
        if !shape::recovers(&self.plan, changes, &self.provisional) {
            return self.shape(std::mem::take(changes), stored, source);
        }
        let all = concat_changes(std::mem::take(changes))?;
        loop {
            // An attempt that fails changes nothing else that a later one depends on.
            let doubts = self.provisional.doubts.clone();
            let count = all.len().min(self.allowance.changes_at_once);
            let allowed = if count > 1 { max_bytes } else { MAX_RECOVERED_BYTES };
            let shaped = self.shape_within(vec![all.slice(0..count)], stored, source, allowed);
            if count <= 1 || !self.allowance.is_exceeded() {
                self.allowance.note_shaped(count, max_bytes);
                changes.extend((count < all.len()).then(|| all.slice(count..all.len())));
                return shaped;
            }
            (self.provisional.doubts, self.allowance.changes_at_once) = (doubts, count.div_ceil(8));
        }
    }

    fn shape_within(
        &mut self,
        changes: Vec<Changes>,
        stored: Option<&dyn StoredRows>,
        source: &mut dyn SourceRows,
        max_bytes: usize,
    ) -> Result<Shaped> {
        let Self { table, provisional, allowance, .. } = self;
        allowance.renew(max_bytes);
        shape::shape(&self.plan, changes, Sources { table: *table, stored, source, provisional, allowance })
    }

    /// The log has passed every read of the source so far, so what was read is now right.
    pub fn settle(&mut self) {
        self.provisional = Provisional::default();
    }

    /// Nets fitted changes into the table and records them in its companions. They may end inside a transaction.
    pub fn merge(
        &mut self,
        shaped: Vec<Changes>,
        companions: &mut Companions<'_>,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        // A key that only the file names may be doubled inside a transaction, so as much as has come is netted together.
        let is_key = |identity: &Identity| matches!(identity, Identity::Key(_));
        let has_named_key = is_key(&self.plan.rows().schema.identity) && !is_key(&self.plan.source.identity);
        let limit = if has_named_key { usize::MAX } else { store.piece_bytes() };
        let parts = shaped.into_iter().flat_map(|changes| around_large_rows(changes, limit));
        let (shaped, weights): (Vec<_>, Vec<_>) = parts.filter(|(changes, _)| !changes.is_empty()).unzip();
        let runs = pieces(weights, NETTED_BYTES);
        let mut shaped = shaped.into_iter();
        for run in runs.into_iter().filter(|run| !run.is_empty()) {
            let changes = concat_changes(shaped.by_ref().take(run.len()).collect())?;
            if matches!(self.plan.source.identity, Identity::Key(_)) {
                self.check_collisions(&changes, store)?;
                self.merge_keyed(changes, companions, store)?;
            } else {
                self.merge_keyless(changes, companions, store)?;
            }
        }
        Ok(())
    }

    /// Ends the history of rows that have expired, so that its current versions stay the table's rows.
    pub fn close_versions(
        &mut self,
        expired: Batches,
        at: Micros,
        companions: &Companions<'_>,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        let Some(history) = History::of(&self.plan, companions, &self.clock) else { return Ok(()) };
        let time = self.clock.pass(at);
        in_pieces(expired.map(|rows| self.plan.live(&rows?)), store.piece_bytes())
            .try_for_each(|rows| history.write_at(&rows?, true, time, &mut self.pace, store))
    }
}

/// Cuts changes into parts, each with its weight. Netting copies the rows that it takes together, so a row over `limit`
/// is a part of its own, and weighs too much to be netted with another.
fn around_large_rows(changes: Changes, limit: usize) -> Vec<(Changes, usize)> {
    let (large, bytes) = (large_rows(changes.rows.columns(), limit), changes.memory_bytes());
    if large.is_empty() {
        return vec![(changes, bytes)];
    }
    let edges = [0].into_iter().chain(large.iter().flat_map(|row| [*row, row + 1])).chain([changes.len()]);
    let weights = [bytes.min(NETTED_BYTES), NETTED_BYTES + 1].into_iter().cycle();
    edges.tuple_windows().map(|(start, end)| changes.slice(start..end)).zip(weights).collect()
}

fn additions(table: TableRef, upserts: RecordBatch) -> Delta {
    Delta::new(table, upserts, Vec::new())
}

fn scan_all(store: &dyn TableStore, table: TableRef, schema: &TableSchema) -> Result<Batches> {
    store.scan(table, &(0..schema.columns.len()).collect_vec())
}

/// A table's data columns as a companion holds them, which is all of its columns but the `added` last ones.
fn as_companion(data: &[ArrayRef], companion: &TableSchema, added: usize) -> Result<Vec<ArrayRef>> {
    let convert = |(at, kind): (usize, &ColumnType)| match data.get(at) {
        Some(values) => Ok(cast(values, &kind.arrow())?),
        None => Ok(new_null_array(&kind.arrow(), data[0].len())),
    };
    let columns = &companion.columns[..companion.columns.len() - added];
    columns.iter().map(|column| &column.kind).enumerate().map(convert).collect()
}
