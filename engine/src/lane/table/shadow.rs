//! Taking an online schema change in place, if its shadow table turns out to have the stored rows.
//!
//! Why it is exact. The shadow starts empty, and the connector sends every row that it gains or loses. Each is
//! transformed as the table's rows will be after the swap, and its hash is added to a sum or taken from it. The sum is
//! committed with the log's position, so it survives a restart, and it is of stored values only, so it tells nothing
//! that the file hides. At the swap, the stored rows are summed as the new columns would have them. If the sums are
//! equal, a fresh copy would store the same rows. Whatever else happens, the table is copied.

use std::sync::Arc;

use alluvia_model::{ColumnId, Error, Result, Rows, SourceTable, TableRef, hash_rows};
use alluvia_pipeline::{Lineage, TablePlan};
use arrow::array::{ArrayRef, UInt32Array};
use arrow::compute::take;

use super::view::Table;
use crate::record::ShadowSum;

impl Table<'_> {
    pub fn sum_shadow(&mut self, table: TableRef, source: &SourceTable, is_first: bool, rows: [Rows; 2]) {
        if !self.is_exact(table) {
            return;
        }
        let so_far = self.take_shadow_sum(table);
        let add = |so_far: u64| {
            let plan = self.plan_as_altered(source, &mut self.record.lineage.clone())?;
            let [added, removed] = rows.map(|rows| {
                let rows = plan.replicated(&plan.shape_rows(rows)?.0)?;
                sum(rows.columns(), rows.num_rows())
            });
            Result::<_>::Ok(so_far.wrapping_add(added?).wrapping_sub(removed?))
        };
        // A row that the transforms refuse is no fault of the table's until the swap, when its copy will meet it.
        let sum = if is_first { Some(0) } else { so_far }.and_then(|so_far| add(so_far).ok());
        self.record.shadow = sum.map(|sum| ShadowSum { generation: table.generation, sum });
    }

    /// Says whether the shadow has the stored rows. Then the table may evolve to it. Its changes must be merged.
    pub fn adopt_shadow(
        &mut self,
        table: TableRef,
        source: &SourceTable,
        defaults: &[(ColumnId, ArrayRef)],
    ) -> Result<bool> {
        let Some(expected) = self.is_exact(table).then(|| self.take_shadow_sum(table)).flatten() else {
            return Ok(false);
        };
        let mut lineage = self.record.lineage.clone();
        let Ok(plan) = self.plan_as_altered(source, &mut lineage) else { return Ok(false) };
        match self.sum_stored(table, &plan, defaults) {
            Ok(stored) if stored == expected => {
                // Another table's columns are recognized by their names, so the lineage must know the new ones.
                self.record.lineage = lineage;
                Ok(true)
            }
            Err(error) if !error.kind.stops_one_table() => Err(error),
            _ => Ok(false),
        }
    }

    fn is_exact(&self, table: TableRef) -> bool {
        self.state.exact().is_some_and(|exact| exact.table() == table)
    }

    fn take_shadow_sum(&mut self, table: TableRef) -> Option<u64> {
        self.record.shadow.take().filter(|it| it.generation == table.generation).map(|it| it.sum)
    }

    /// The plan that the table would have if it had been altered to its shadow's columns.
    fn plan_as_altered(&self, shadow: &SourceTable, lineage: &mut Lineage) -> Result<Arc<TablePlan>> {
        let known = self.record.source.as_ref().ok_or_else(|| Error::bug("a live table has no source"))?;
        self.entry()?.compile(&SourceTable { incarnation: known.incarnation.clone(), ..shadow.clone() }, lineage)
    }

    fn sum_stored(&self, table: TableRef, plan: &TablePlan, defaults: &[(ColumnId, ArrayRef)]) -> Result<u64> {
        let (defaults, stored) = (plan.evolve_from(&*self.plan(table)?, defaults)?, self.stores.schema(table)?);
        tracing::info!(table = self.record.label(), "comparing the stored rows with the table that took its name");
        self.stores.scan_all(table)?.try_fold(0u64, |so_far, rows| {
            let rows = plan.replicated(&plan.adopt(&rows?, &stored)?)?;
            let (mut columns, first) = (rows.columns().to_vec(), UInt32Array::from_value(0, rows.num_rows()));
            for (values, column) in columns.iter_mut().zip(&plan.rows().schema.columns) {
                if let Some((_, default)) = defaults.iter().find(|(id, _)| *id == column.id) {
                    *values = take(default, &first, None)?;
                }
            }
            Ok(so_far.wrapping_add(sum(&columns, rows.num_rows())?))
        })
    }
}

fn sum(columns: &[ArrayRef], rows: usize) -> Result<u64> {
    Ok(hash_rows(columns, rows)?.into_iter().fold(0, |sum: u64, hash| sum.wrapping_add(hash as u64)))
}
