//! The events and versions with which a table's changes and history begin. They need no stored row, so any thread can
//! make them.

use std::sync::Arc;

use alluvia_model::{Micros, Result, TableSpec};
use arrow::array::{ArrayRef, BooleanArray, Int64Array, RecordBatch, StringArray};

use super::as_companion;
use super::events::Event;
use crate::TablePlan;
use crate::batch::{batch_of, instants, same_instant};

pub struct FirstPast {
    plan: Arc<TablePlan>,
    position: String,
    at: Micros,
    next_seq: i64,
}

impl FirstPast {
    /// For the rows that a table had at this position and time.
    pub fn new(plan: Arc<TablePlan>, (position, at): (String, Micros), next_seq: i64) -> Self {
        Self { plan, position, at, next_seq }
    }

    pub fn next_seq(&self) -> i64 {
        self.next_seq
    }

    /// What the changes and the history have of the next stored rows, where the table has those.
    pub fn of(&mut self, stored: &RecordBatch) -> Result<[Option<RecordBatch>; 2]> {
        let rows = self.plan.live(stored)?;
        let (count, first) = (rows.num_rows(), self.next_seq);
        let with = |spec: &TableSpec, added: &[ArrayRef]| {
            let mut columns = as_companion(&rows.columns()[..self.plan.width()], &spec.schema, added.len())?;
            columns.extend_from_slice(added);
            batch_of(&spec.schema, columns)
        };
        let text = |text: &str| -> ArrayRef { Arc::new(StringArray::from(vec![text; count])) };
        let changes = self.plan.changes().map(|spec| {
            let sequence: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + count as i64));
            with(spec, &[text(Event::Read.name()), sequence, text(&self.position), same_instant(self.at, count)])
        });
        let history = self.plan.history().map(|spec| {
            let is_current: ArrayRef = Arc::new(BooleanArray::from(vec![true; count]));
            with(spec, &[same_instant(self.at, count), instants(vec![None::<Micros>; count]), is_current])
        });
        self.next_seq += if changes.is_some() { count as i64 } else { 0 };
        Ok([changes.transpose()?, history.transpose()?])
    }
}
