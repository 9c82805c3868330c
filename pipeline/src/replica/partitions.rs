//! What a replica owes to the rows of partitions that its source has lost.

use std::path::Path;
use std::sync::Arc;

use alluvia_model::{Batches, Bounds, Op, Result, TableRef, TableSchema, TableStore};
use arrow::array::RecordBatch;

use super::difference::Difference;
use super::{Replica, additions, scan_all};
use crate::batch::keep_rows;
use crate::plan::rows_within;

impl Replica {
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
