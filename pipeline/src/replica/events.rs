//! The `changes` table: one row for each event, in log order.

use std::sync::Arc;

use alluvia_model::{LogPoint, Micros, Op, Result, TableRef, TableSchema, TableStore};
use arrow::array::{ArrayRef, Int64Array, StringBuilder};

use super::{Companions, additions, as_companion};
use crate::TablePlan;
use crate::batch::{batch_of, instants};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Read,
    Insert,
    Update,
    Delete,
    Truncate,
    Gap,
}

impl Event {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
            Self::Gap => "gap",
        }
    }
}

impl From<Op> for Event {
    fn from(op: Op) -> Self {
        match op {
            Op::Insert => Self::Insert,
            Op::Update => Self::Update,
            Op::Delete => Self::Delete,
        }
    }
}

pub struct Events<'a> {
    table: TableRef,
    schema: &'a TableSchema,
    /// How many of the table's columns are data.
    width: usize,
    next_seq: &'a mut i64,
    format_point: &'a dyn Fn(LogPoint) -> String,
}

impl<'a> Events<'a> {
    pub fn of(plan: &'a TablePlan, companions: &'a mut Companions<'_>) -> Option<Self> {
        Self::new(&plan.changes()?.schema, plan.width(), companions)
    }

    pub fn new(schema: &'a TableSchema, width: usize, companions: &'a mut Companions<'_>) -> Option<Self> {
        let Companions { changes, next_seq, format_point, .. } = companions;
        Some(Self { table: (*changes)?, schema, width, next_seq, format_point: *format_point })
    }

    /// Appends an event that is about the whole table, and has no values but the origin's.
    pub fn write_bare(
        &mut self,
        plan: &TablePlan,
        event: (Event, LogPoint, Micros),
        store: &mut dyn TableStore,
    ) -> Result<()> {
        self.write(&plan.bare_row(&self.schema.columns[..self.width]), [event], store)
    }

    /// Appends one event for each of these rows of the table.
    pub fn write(
        &mut self,
        rows: &[ArrayRef],
        events: impl IntoIterator<Item = (Event, LogPoint, Micros)>,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        let (mut names, mut positions, mut times) = (StringBuilder::new(), StringBuilder::new(), Vec::new());
        let mut position = (None, String::new());
        for (event, point, committed_at) in events {
            if position.0 != Some(point) {
                position = (Some(point), (self.format_point)(point));
            }
            names.append_value(event.name());
            positions.append_value(&position.1);
            times.push(committed_at);
        }
        if times.is_empty() {
            return Ok(());
        }
        let first = *self.next_seq;
        *self.next_seq += times.len() as i64;
        let sequence = Int64Array::from_iter_values(first..*self.next_seq);
        let added: [ArrayRef; 4] =
            [Arc::new(names.finish()), Arc::new(sequence), Arc::new(positions.finish()), instants(times)];
        let mut columns = as_companion(&rows[..self.width], self.schema, added.len())?;
        columns.extend(added);
        store.apply(additions(self.table, batch_of(self.schema, columns)?))
    }
}
