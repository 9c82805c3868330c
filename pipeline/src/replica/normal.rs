//! The one form in which a fresh copy is compared with the generation that it replaces, and with its history.

use std::sync::Arc;

use alluvia_model::{Error, Result, TableSchema, hash_rows};
use arrow::array::{Array, AsArray, RecordBatch};

use super::as_companion;
use super::history::ADDED;
use crate::TablePlan;
use crate::plan::DELETED_AT_ID;

/// Whose rows are read, and for which comparison.
pub enum Normal {
    /// The replaced generation, which has this schema. Its soft-deleted and expired rows are left out.
    Previous(Arc<TableSchema>),
    /// The copy, against that. A row that it has as soft-deleted equals none of those.
    Copy,
    /// The history, of which only the current versions count.
    Versions,
    /// The copy, against those.
    CopyAsVersions,
}

impl Normal {
    /// Gives the rows one for one, and a hash of each that counts. `plan` is the copy's.
    pub fn of(&self, plan: &TablePlan, rows: &RecordBatch) -> Result<(RecordBatch, Vec<Option<u128>>)> {
        let count = rows.num_rows();
        let is_deleted = |column: Option<usize>, row| column.is_some_and(|at| rows.column(at).is_valid(row));
        let hashed = |rows: RecordBatch, counts: &dyn Fn(usize) -> bool| {
            let hashes = hash_rows(&rows.columns()[..plan.width()], count)?.into_iter().enumerate();
            Ok((rows, hashes.map(|(row, hash)| counts(row).then_some(hash)).collect()))
        };
        match self {
            Self::Previous(schema) => {
                let adopted = if *schema == plan.rows().schema { rows.clone() } else { plan.adopt(rows, schema)? };
                let passed = plan.horizon().map(|horizon| horizon.passed_rows(&adopted)).transpose()?;
                let deleted_at = schema.index_of(DELETED_AT_ID);
                hashed(adopted, &|row| !is_deleted(deleted_at, row) && passed.as_ref().is_none_or(|it| !it.value(row)))
            }
            Self::Copy => {
                let (rows, mut hashes): (_, Vec<_>) = hashed(rows.clone(), &|_| true)?;
                if plan.deleted_at.is_some_and(|at| rows.column(at).null_count() < count) {
                    let whole = hash_rows(rows.columns(), count)?.into_iter().enumerate();
                    whole
                        .filter(|(row, _)| is_deleted(plan.deleted_at, *row))
                        .for_each(|(row, it)| hashes[row] = Some(it));
                }
                Ok((rows, hashes))
            }
            Self::Versions => {
                let is_current = rows.column(rows.num_columns() - 1).as_boolean();
                hashed(as_version(plan, rows)?, &|row| is_current.is_valid(row) && is_current.value(row))
            }
            Self::CopyAsVersions => hashed(as_version(plan, rows)?, &|row| !is_deleted(plan.deleted_at, row)),
        }
    }
}

/// The table's own columns, in the types that its history has for them.
fn as_version(plan: &TablePlan, rows: &RecordBatch) -> Result<RecordBatch> {
    let history = &plan.history().ok_or_else(|| Error::bug("a table with no history has versions"))?.schema;
    let mut columns = as_companion(&rows.columns()[..plan.width()], history, ADDED)?;
    columns.truncate(plan.width());
    Ok(RecordBatch::try_new(history.arrow().project(&Vec::from_iter(0..plan.width()))?.into(), columns)?)
}
