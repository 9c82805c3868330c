//! Reading stored rows back within a byte budget, when nobody knows how large they are.

use alluvia_model::{Key, Result, StoredRows, TableRef};
use arrow::array::{Array, RecordBatch};

use crate::TablePlan;
use crate::batch::{batch_bytes, concat_rows};

/// How many keys to ask for at once. It starts small and follows the size of the rows that come back.
pub struct Pace(usize);

pub struct Budget {
    pub bytes: usize,
    /// So many keys are covered whatever their rows take.
    pub least: usize,
}

pub struct Found {
    pub rows: RecordBatch,
    /// For each key that the budget covered, its row.
    pub positions: Vec<Option<u32>>,
}

impl Default for Pace {
    fn default() -> Self {
        Self(64)
    }
}

impl Pace {
    /// Fetches the rows of the first keys, until they fill the budget.
    pub fn fetch(
        &mut self,
        stored: &dyn StoredRows,
        table: TableRef,
        keys: &[Key],
        columns: &[usize],
        Budget { bytes: budget, least }: Budget,
    ) -> Result<Found> {
        let (mut batches, mut positions, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
        while batches.is_empty() || (positions.len() < keys.len() && (bytes < budget || positions.len() < least)) {
            let start = positions.len();
            let asked = &keys[start..keys.len().min(start + self.0)];
            let most = if asked.len() > 1 { budget } else { usize::MAX };
            let Some(fetched) = stored.fetch_within(table, asked, columns, most)? else {
                self.0 = asked.len().div_ceil(8);
                continue;
            };
            positions.resize(start + asked.len(), None);
            for key in fetched.key_indices {
                positions[start + key as usize] = Some(rows);
                rows += 1;
            }
            let size = batch_bytes(&fetched.rows);
            if let Some(each) = size.checked_div(fetched.rows.num_rows()) {
                self.0 = (budget / 2 / each.max(1)).clamp(1, self.0.max(asked.len() * 32));
            } else {
                self.0 = self.0.max(asked.len() * 2).min(self.0.max(4096));
            }
            bytes += size;
            batches.push(fetched.rows);
        }
        Ok(Found { rows: concat_rows(batches)?, positions })
    }
}

/// Whether each of these distinct keys has a stored row that is not soft-deleted.
pub fn live(plan: &TablePlan, stored: &dyn StoredRows, table: TableRef, keys: &[Key]) -> Result<Vec<bool>> {
    let Some(deleted_at) = plan.deleted_at else { return stored.contains(table, keys) };
    let fetched = stored.fetch(table, keys, &[deleted_at])?;
    let mut live = vec![false; keys.len()];
    for (row, key) in fetched.key_indices.iter().enumerate() {
        live[*key as usize] = fetched.rows.column(0).is_null(row);
    }
    Ok(live)
}
