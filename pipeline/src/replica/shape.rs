//! Transforms over the log, where a change can also move a row into or out of `where`.

use std::mem::take;

use alluvia_model::{Changes, Error, Identity, OldRows, Op, Result, UnchangedValues};
use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use itertools::Itertools;

use super::generate;
use super::recover::Recovery;
use super::sources::{Provisional, Sources};
use crate::TablePlan;
use crate::batch::{concat_changes, new_and_old, old_positions, take_rows};

#[derive(Default)]
pub struct Shaped {
    pub changes: Vec<Changes>,
    /// Rows for [`crate::exceptions_delta`].
    pub exceptions: Vec<RecordBatch>,
}

/// Whether shaping these changes may have to find values that the log left out.
pub fn recovers(plan: &TablePlan, batches: &[Changes], provisional: &Provisional) -> bool {
    (plan.has_expressions() || plan.has_operands())
        && batches.iter().any(|changes| provisional.doubts.is_watching() || !changes.unchanged.is_empty())
}

pub fn shape(plan: &TablePlan, mut batches: Vec<Changes>, mut sources: Sources<'_>) -> Result<Shaped> {
    let recovers = recovers(plan, &batches, sources.provisional);
    if recovers {
        // A value may be in an earlier batch, which the stored rows do not show yet.
        batches = vec![concat_changes(batches)?];
    }
    let mut shaped = Shaped::default();
    for mut changes in batches {
        check_identity(plan, &changes)?;
        generate::fill(plan, &mut changes, recovers, &mut sources)?;
        let frame = plan.frame(&changes.rows, &changes.unchanged, take(&mut changes.bad_values))?;
        let old = changes.old.as_mut().map(|old| plan.frame(&old.rows, &[], take(&mut old.bad_values))).transpose()?;
        let (frame, verdict, reads) = if recovers {
            Recovery::new(plan, &changes, frame, old.as_ref(), &mut sources)?.run()?
        } else {
            let (frame, verdict) = plan.compute(frame)?;
            (frame, verdict, Vec::new())
        };
        let rows = plan.output(&frame)?;
        let is_new = |row: usize| changes.ops[row] != Op::Delete;
        let found = plan.exceptions(&frame, &verdict, &rows, |row| is_new(row) && verdict.keeps(row), is_new)?;
        shaped.exceptions.extend(found);
        shaped.exceptions.extend(sources.provisional.doubts.record(plan, reads, &verdict, &rows)?);

        let mut old_holds = None;
        if let (Some(frame), Some(old)) = (old, &mut changes.old) {
            let (frame, verdict) = plan.compute(frame)?;
            (old.rows, old_holds) = (plan.output(&frame)?, verdict.holds);
        }
        let schema = plan.shaped().clone();
        let changes =
            Changes { schema, rows, unchanged: plan.output_left_out(&frame), deferred: Vec::new(), ..changes };
        shaped.changes.push(match verdict.holds {
            Some(holds) => filter(plan, &changes, &holds, old_holds.as_ref())?,
            None => changes,
        });
    }
    shaped.changes.retain(|changes| !changes.is_empty());
    Ok(shaped)
}

/// Refuses changes that do not say which row they mean.
fn check_identity(plan: &TablePlan, changes: &Changes) -> Result<()> {
    if plan.rows().schema.identity == Identity::AppendOnly || plan.source.identity == Identity::AppendOnly {
        if changes.ops.iter().any(|op| *op != Op::Insert) {
            return Err(Error::table("a row was updated or deleted, but the table is `append_only`")
                .remedy("remove `append_only` and give the table a primary key or REPLICA IDENTITY FULL"));
        }
    } else if plan.source.identity == Identity::WholeRow {
        let updates = changes.ops.iter().filter(|op| **op == Op::Update).count();
        if changes.old.as_ref().map_or(0, |old| old.replaced_by.len()) != updates || !changes.unchanged.is_empty() {
            return Err(Error::recopy("the log does not have the whole rows of an update to a table with no key"));
        }
    }
    Ok(())
}

/// Drops the changes that `where` hides, and turns an update that leaves it into a delete.
///
/// With a key, the log does not show whether the old row matched. Then the delete may find nothing, and the update
/// may be of a row that is not stored; merging allows both.
fn filter(
    plan: &TablePlan,
    all: &Changes,
    holds: &BooleanBuffer,
    old_holds: Option<&BooleanBuffer>,
) -> Result<Changes> {
    let whole_rows = plan.source.identity == Identity::WholeRow;
    let (mut kept, mut ops, mut rows, mut old_rows, mut replaced_by) = (vec![], vec![], vec![], vec![], vec![]);
    for (change, old) in old_positions(all).into_iter().enumerate() {
        let old_held = old.zip(old_holds).map_or(holds.value(change), |(at, holds)| holds.value(at as usize));
        let was_in = all.ops[change] != Op::Insert && (old_held || !whole_rows);
        let is_in = all.ops[change] != Op::Delete && holds.value(change);
        let old = old.map(|at| all.len() + at as usize);
        let (op, row) = match (was_in, is_in) {
            (false, false) => continue,
            (false, true) => (Op::Insert, change),
            (true, false) => (Op::Delete, old.unwrap_or(change)),
            (true, true) => (Op::Update, change),
        };
        if let Some(old) = old.filter(|_| op == Op::Update) {
            old_rows.push(old);
            replaced_by.push(kept.len() as u32);
        }
        kept.push(change);
        ops.push(op);
        rows.push(row);
    }
    let unchanged = |left: &UnchangedValues| {
        let rows = kept.iter().zip(&ops).map(|(change, op)| *op == Op::Update && left.rows.value(*change));
        UnchangedValues { column: left.column, rows: rows.collect() }
    };
    let both = new_and_old(all)?;
    let old = OldRows { rows: take_rows(&both, old_rows)?, replaced_by, bad_values: Vec::new() };
    Ok(Changes {
        table: all.table,
        schema: all.schema.clone(),
        rows: take_rows(&both, rows)?,
        old: (!old.replaced_by.is_empty()).then_some(old),
        unchanged: all.unchanged.iter().map(unchanged).collect(),
        deferred: Vec::new(),
        bad_values: Vec::new(),
        points: kept.iter().map(|change| all.points[*change]).collect_vec(),
        committed_at: kept.iter().map(|change| all.committed_at[*change]).collect_vec(),
        ops,
    })
}
