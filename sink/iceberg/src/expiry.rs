//! Removing rows by their age. They are found by position, so a table needs no key for it.

use std::sync::Arc;

use alluvia_model::{ColumnType, Error, Horizon, Micros, Result, day_start};
use roaring::RoaringBitmap;

use crate::files::{StoredFile, read_rows};
use crate::format::Value;
use crate::generation::Generation;
use crate::row_set::RowSet;
use crate::shape::Shape;
use crate::version::LiveFile;

impl Generation {
    /// Changes nothing if it fails.
    pub fn remove_passed(&mut self, horizon: &Horizon) -> Result<RowSet> {
        let passed = self.choose(|live| passed_rows(&live.file, self.shape(), horizon))?;
        self.remove(&passed);
        Ok(passed)
    }

    /// The rows at the positions that `in_file` gives for each file, unless they are deleted already.
    pub fn choose(&self, in_file: impl Fn(&LiveFile) -> Result<RoaringBitmap>) -> Result<RowSet> {
        let mut chosen = Vec::new();
        for live in self.current.version.files.values() {
            let rows = in_file(live)? - &*live.deleted;
            chosen.extend((!rows.is_empty()).then(|| (live.file.clone(), rows)));
        }
        Ok(RowSet { shape: self.shape().clone(), files: chosen })
    }

    pub fn remove(&mut self, chosen: &RowSet) {
        for (file, rows) in &chosen.files {
            Arc::make_mut(&mut self.current.version).delete(file.id, rows);
        }
    }
}

/// The file is read only if its bounds leave it open.
fn passed_rows(file: &Arc<StoredFile>, shape: &Shape, horizon: &Horizon) -> Result<RoaringBitmap> {
    let leaf = shape.leaves.iter().find(|leaf| leaf.path.as_ref() == Some(&horizon.column));
    let leaf = leaf.ok_or_else(|| Error::bug("rows expire by a column that the table lacks"))?;
    let (metrics, all) = (file.metrics.column(leaf.id), file.rows_except(&RoaringBitmap::new()));
    let has_passed = |bound: Option<Vec<u8>>| {
        let Value::Integer(value) = Value::decode(&bound?, &leaf.kind)? else { return None };
        let time = if leaf.kind == ColumnType::Date { day_start(value as i32) } else { value as Micros };
        Some(time < horizon.before)
    };
    if metrics.nulls == Some(file.rows) || has_passed(metrics.lower) == Some(false) {
        return Ok(RoaringBitmap::new());
    }
    if metrics.nulls == Some(0) && has_passed(metrics.upper) == Some(true) {
        return Ok(all);
    }
    let in_projection = Horizon { column: [&[0], &horizon.column[1..]].concat(), before: horizon.before };
    let (mut passed, mut start) = (RoaringBitmap::new(), 0);
    for rows in read_rows(file, shape, &horizon.column[..1], all)? {
        let rows = rows?;
        passed.extend(in_projection.passed_rows(&rows)?.set_indices_u32().map(|row| start + row));
        start += rows.num_rows() as u32;
    }
    Ok(passed)
}
