//! Bringing a copied generation up to the stream.
//!
//! An interrupted copy keeps its finished ranges and takes a new snapshot C2 for the rest. A row that nothing touched
//! is then in exactly one range, with its value at C2. Any other row may be missing, stale or doubled, but its key is
//! in the spool, so reading those keys again under C2 makes the generation exact at C2. Replaying the log over the
//! mixed ranges instead would not do: it cannot mend left-out values or rows that moved between ranges.

use alluvia_model::{Changes, Delta, Error, LogPoint, Result, Snapshot, SourceTable, TableRef, TableStore};
use arrow::array::RecordBatch;
use arrow::compute::{concat_batches, filter_record_batch};

use super::merge::split_at;
use super::state::{Comparing, Stage};
use super::view::Table;
use crate::lane::range::read_keys;

impl Table<'_> {
    /// Works through about one memory share of the spool. Gives the changes that are to be merged, from which point on.
    pub fn advance(&mut self, table: TableRef) -> Result<Option<(Vec<Changes>, LogPoint)>> {
        if self.is_forked() {
            return self.advance_fork(table).map(|()| None);
        }
        let backfill = self.state.backfill_mut(table)?;
        // Before any change is replayed, since one would replace both rows of a key.
        if matches!(backfill.stage, Stage::Replaying { segment: 0, .. })
            && matches!(backfill.comparing, Comparing::Unbegun)
            && let Some(collision) = backfill.generation.plan.key_collision()
            && self.stores.writer().has_duplicate_keys(table)?
        {
            return Err(collision);
        }
        if matches!(backfill.stage, Stage::Replaying { segment: 0, .. }) && self.awaits_first_past(table)? {
            return Ok(None);
        }
        let backfill = self.state.backfill_mut(table)?;
        let (Stage::Rereading { segment, .. } | Stage::Replaying { segment, .. }) = &mut backfill.stage else {
            return Ok(None);
        };
        let (mut spooled, mut bytes) = (Vec::new(), 0);
        while *segment < backfill.spool.segments() && bytes < self.env.memory.pending / 2 {
            let (changes, size) = backfill.spool.read(*segment)?;
            spooled.extend(changes);
            (*segment, bytes) = (*segment + 1, bytes + size);
        }
        let is_drained = *segment == backfill.spool.segments();
        match &backfill.stage {
            Stage::Rereading { snapshot, .. } => {
                let snapshot = snapshot.clone();
                if is_drained {
                    backfill.stage = Stage::Replaying { from: snapshot.point(), segment: 0 };
                }
                self.reread(table, &*snapshot, &split_at(&spooled, snapshot.point()).0).map(|()| None)
            }
            &Stage::Replaying { from, .. } => {
                if is_drained && !self.awaits_comparison(table)? {
                    self.state.backfill_mut(table)?.stage = Stage::Direct { from };
                    self.stream.cut_at(from);
                }
                Ok(Some((spooled, from)))
            }
            _ => Ok(None),
        }
    }

    /// Replaces every row that these changes touched with what the snapshot has under its key.
    fn reread(&mut self, table: TableRef, snapshot: &dyn Snapshot, touched: &[Changes]) -> Result<()> {
        let plan = self.plan(table)?;
        let (mut batches, mut deletes) = (Vec::new(), Vec::new());
        for changes in touched {
            let (source_keys, keys) = plan.source_keys(changes)?;
            batches.push(source_keys);
            deletes.extend(keys);
        }
        let Some(first) = batches.first() else { return Ok(()) };
        let mut seen = hashbrown::HashSet::new();
        let is_first: Vec<bool> = deletes.iter().map(|key| seen.insert(*key)).collect();
        let keys = filter_record_batch(&concat_batches(first.schema_ref(), &batches)?, &is_first.into())?;
        let none = RecordBatch::new_empty(plan.rows().schema.arrow());
        self.stores.apply(Delta::new(table, none, seen.into_iter().collect()))?;

        for keys in self.in_chunks(table, &keys)? {
            let upserts = self.read_again(table, snapshot, keys)?;
            self.stores.apply(Delta::new(table, upserts, Vec::new()))?;
        }
        Ok(())
    }

    /// As many keys at a time as have room for their rows. Only the source's own row size tells of its large values.
    pub(super) fn in_chunks(&self, table: TableRef, keys: &RecordBatch) -> Result<Vec<RecordBatch>> {
        let source = self.known_source(table)?;
        let row_bytes = (source.estimated_bytes / source.estimated_rows.max(1)).max(256);
        // A table that was never analyzed counts no rows, and would seem to be one large row.
        let least = if source.estimated_rows == 0 { 16 } else { 1 };
        let chunk = (self.env.memory.pending as u64 / row_bytes).clamp(least, 50_000) as usize;
        Ok((0..keys.num_rows()).step_by(chunk).map(|at| keys.slice(at, chunk.min(keys.num_rows() - at))).collect())
    }

    /// The rows that the snapshot has under these keys of the source, as the generation stores them.
    pub(super) fn read_again(
        &mut self,
        table: TableRef,
        snapshot: &dyn Snapshot,
        keys: RecordBatch,
    ) -> Result<RecordBatch> {
        let (plan, mut rows) = (self.plan(table)?, Vec::new());
        for read in self.env.unless_given_up(read_keys(&self.env.runtime, snapshot, self.known_source(table)?, keys))? {
            let (batch, exceptions) = plan.shape_rows(read)?;
            self.record_exceptions(&exceptions)?;
            rows.push(batch);
        }
        let shaped = concat_batches(&plan.shaped().arrow(), &rows)?;
        self.fit(table, |plan| plan.fit_rows(&shaped))
    }

    fn known_source(&self, table: TableRef) -> Result<&SourceTable> {
        self.source_of(table).ok_or_else(|| Error::bug(format!("{table} has no source")))
    }
}
