//! Bringing the generation that a copy replaces to the copy's rows, so that those which are equal stay where they are.

use alluvia_model::{Delta, Identity, Micros, Result, TableRef, TableStore};
use arrow::array::RecordBatch;
use hashbrown::HashSet;
use itertools::Itertools;

use super::{Replica, Unmatched, additions};
use crate::batch::{batch_of, in_pieces, keep_rows, same_instant};

impl Replica {
    /// `previous` must have this generation's columns, and a key or no row to lose.
    pub fn amend(
        &self,
        previous: TableRef,
        unmatched: Unmatched<'_>,
        at: Micros,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        let schema = &self.plan.rows().schema;
        for rows in in_pieces(unmatched(0), store.piece_bytes()) {
            store.apply(Delta::new(previous, RecordBatch::new_empty(schema.arrow()), schema.keys(&rows?)?))?;
        }
        in_pieces(unmatched(1), store.piece_bytes()).try_for_each(|rows| store.apply(additions(previous, rows?)))?;
        if !matches!(schema.identity, Identity::Key(_)) {
            return Ok(());
        }
        for rows in in_pieces(unmatched(0), store.piece_bytes()) {
            let rows = rows?;
            let (keys, mut seen) = (schema.keys(&rows)?, HashSet::new());
            let is_back = keys.iter().zip(store.contains(previous, &keys)?);
            let gone = keep_rows(&rows, is_back.map(|(key, is_back)| !is_back && seen.insert(*key)).collect())?;
            // Where another engine has doubled a key, the right row went with the wrong one.
            let right = store.fetch(self.table, &schema.keys(&gone)?, &(0..schema.columns.len()).collect_vec())?;
            let found: HashSet<_> = right.key_indices.into_iter().collect();
            let gone = keep_rows(&gone, (0..gone.num_rows() as u32).map(|row| !found.contains(&row)).collect())?;
            for rows in [Some(right.rows), self.as_deleted(&gone, at)?].into_iter().flatten() {
                (rows.num_rows() > 0).then(|| store.apply(additions(previous, rows))).transpose()?;
            }
        }
        Ok(())
    }

    /// The rows as deleted at this time, if the table keeps such.
    pub(super) fn as_deleted(&self, rows: &RecordBatch, at: Micros) -> Result<Option<RecordBatch>> {
        let Some(deleted_at) = self.plan.deleted_at else { return Ok(None) };
        let mut columns = rows.columns().to_vec();
        columns[deleted_at] = same_instant(at, rows.num_rows());
        batch_of(&self.plan.rows().schema, columns).map(Some)
    }
}
