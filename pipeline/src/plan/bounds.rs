//! Holding stored rows against the bounds of their source's partitions.

use alluvia_model::{Bounds, ColumnId, TableSchema};
use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;

use super::TablePlan;

impl TablePlan {
    /// The source columns that are stored exactly as the source has them.
    pub fn plain_columns(&self) -> Vec<ColumnId> {
        self.sent.columns.iter().map(|column| column.id).filter(|id| self.verbatim(&[*id]).is_some()).collect()
    }

    /// Bounds over source columns as bounds over the stored ones, if those are plain.
    pub fn stored_bounds(&self, bounds: &Bounds) -> Option<Bounds> {
        bounds.over(&|id| Some(self.rows.schema.columns[*self.verbatim(&[id])?.first()?].id))
    }
}

/// The stored rows that are or may be within bounds.
pub fn rows_within(bounds: &Bounds, schema: &TableSchema, rows: &RecordBatch) -> BooleanBuffer {
    let column = |id| Some((id, rows.column(schema.index_of(id)?).clone()));
    let columns: Vec<_> = bounds.columns().into_iter().filter_map(column).collect();
    bounds.judge_rows(&columns, rows.num_rows()).into_iter().map(|is_within| is_within != Some(false)).collect()
}
