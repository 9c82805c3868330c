//! What a replica owes to the rows of partitions that its source has lost.

use std::path::Path;
use std::sync::Arc;

use alluvia_model::{Batches, Bounds, LogPoint, Micros, Op, Result, TableRef, TableSchema, TableStore};
use arrow::array::RecordBatch;

use super::difference::Difference;
use super::events::{Event, Events};
use super::history::History;
use super::{Companions, Replica, additions, scan_all};
use crate::batch::{batch_of, in_pieces, keep_rows, same_instant};
use crate::plan::rows_within;

impl Replica {
    /// Records these stored rows as deleted by one transaction: in the changes, in the history and, with soft deletes,
    /// in the table. Says whether they have yet to be removed from it. They are read only if there is such a past.
    pub fn record_deletes(
        &mut self,
        stored: Batches,
        (point, committed_at): (LogPoint, Micros),
        companions: &mut Companions<'_>,
        store: &mut dyn TableStore,
    ) -> Result<bool> {
        let plan = self.plan.clone();
        if !plan.keeps_past() {
            return Ok(true);
        }
        let history = History::of(&plan, companions, &self.clock);
        let time = self.clock.tick(point, committed_at);
        for rows in in_pieces(stored.map(|rows| plan.live(&rows?)), store.piece_bytes()) {
            let rows = rows?;
            if let Some(mut events) = Events::of(&plan, companions) {
                let deletes = std::iter::repeat_n((Event::Delete, point, committed_at), rows.num_rows());
                events.write(rows.columns(), deletes, store)?;
            }
            if let Some(history) = &history {
                history.write_at(&rows, true, time, &mut self.pace, store)?;
            }
            if let Some(at) = plan.deleted_at {
                let mut columns = rows.columns().to_vec();
                columns[at] = same_instant(committed_at, rows.num_rows());
                store.apply(additions(self.table, batch_of(&plan.rows().schema, columns)?))?;
            }
        }
        Ok(plan.deleted_at.is_none())
    }

    /// Adds to a fresh copy the previous generation's rows within `kept` that it lacks.
    pub fn carry_kept(
        &self,
        previous: &(TableRef, Arc<TableSchema>),
        kept: &Bounds,
        (scratch, memory_bytes): (&Path, usize),
        store: &mut dyn TableStore,
    ) -> Result<()> {
        let (schema, table) = (&self.plan.rows().schema, self.table);
        let within = |batches: Batches| -> Batches {
            let (schema, kept) = (schema.clone(), kept.clone());
            Box::new(
                batches.map(move |rows| rows.and_then(|rows| keep_rows(&rows, rows_within(&kept, &schema, &rows)))),
            )
        };
        let add = |op: Op, rows: &RecordBatch, store: &mut dyn TableStore| {
            if op == Op::Delete { store.apply(additions(table, rows.clone())) } else { Ok(()) }
        };
        let difference = Difference { schema, width: self.plan.width(), scratch, memory_bytes };
        let old = |store: &dyn TableStore| self.previous_rows(previous, true, store).map(within);
        difference.find(old, |store| scan_all(store, table, schema).map(within), store, add).map(drop)
    }
}
