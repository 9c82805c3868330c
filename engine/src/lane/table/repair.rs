//! Putting right the rows that `verify` has found wrong, by reading only their keys again.
//!
//! Why it is exact. The table is at exactly the point of the snapshot under which the keys are read, and no later change
//! has been merged. So it does not matter what the log has done to those rows since they were found wrong.

use alluvia_model::{Result, Snapshot, TableRef};
use alluvia_pipeline::Repair;
use arrow::array::RecordBatch;

use super::view::Table;

impl Table<'_> {
    /// `keys` are distinct, and have the shaped key columns. Says whether it could, and changes nothing otherwise.
    pub fn repair(&mut self, table: TableRef, keys: &RecordBatch, snapshot: &dyn Snapshot) -> Result<bool> {
        self.try_to_finish_removals()?;
        let Some(plan) = self.state.exact().filter(|live| live.table == table).map(|live| live.plan.clone()) else {
            return Ok(false);
        };
        let key = plan.shaped().arrow().project(&plan.rows().schema.identity_indices())?;
        let keeps_unbounded_rows = self.record.archive.keeps_rows() && self.record.archive.bounds().is_none();
        if !plan.can_repair() || keeps_unbounded_rows || key != **keys.schema_ref() {
            return Ok(false);
        }
        let stored = self.record.stored().into_iter().map(|(_, table)| table);
        let (savepoint, record) = (self.stores.writer().savepoint(stored), self.record.clone());
        match self.try_to_repair(table, keys, snapshot) {
            Err(error) if error.kind.stops_one_table() => {
                tracing::info!(table = record.label(), "cannot repair its rows one by one: {}", error.cause.what);
                *self.record = record;
                self.state.generation_mut(table)?.set_plan(plan);
                self.stores.rollback_to(savepoint).map(|()| false)
            }
            repaired => repaired.map(|()| true),
        }
    }

    fn try_to_repair(&mut self, table: TableRef, keys: &RecordBatch, snapshot: &dyn Snapshot) -> Result<()> {
        tracing::info!(table = self.record.label(), keys = keys.num_rows(), "repairing");
        // A partition may have been dropped since its rows were found wrong.
        let kept = self.record.archive.bounds().filter(|_| self.record.archive.keeps_rows());
        let mut repair = Repair::new(snapshot.point(), self.stream.time_reached(), kept);
        for keys in self.in_chunks(table, keys)? {
            let right = self.read_again(table, snapshot, self.plan(table)?.name_keys(&keys)?.0)?;
            // Fitting the rows may have widened the key.
            let keys = self.plan(table)?.name_keys(&keys)?.1;
            self.write_with(table, |live, companions, stores| {
                live.replica.repair(&mut repair, (&keys, &right), companions, stores)
            })?;
        }
        Ok(())
    }
}
