//! Online schema changes, which fill a *shadow* table with a table's rows and then give it that table's name.

use arrow::array::ArrayRef;

use crate::{Cause, ColumnId, Rows, SourceTable, TableRef};

/// No source can tell whether a shadow has the rows of its original, but the log has all that was written to it. So a
/// connector passes that on, and the engine holds it against the rows that it has stored.
#[derive(Debug)]
pub struct Shadow {
    /// A generation of the original.
    pub table: TableRef,
    /// The shadow under the original's name. A column that both have has the id that it has in the original.
    pub source: SourceTable,
    /// Of the columns that the original lacks, as in [`crate::Event::Schema`].
    pub defaults: Vec<(ColumnId, ArrayRef)>,
    pub step: ShadowStep,
}

#[derive(Debug)]
pub enum ShadowStep {
    /// The whole rows that the shadow gained and lost. It was empty before the first of these events.
    Written { is_first: bool, added: Rows, removed: Rows },
    /// It has taken the name, and every change to it was sent. If its rows are the stored ones, this is a
    /// [`crate::Event::Schema`], and otherwise a [`crate::Event::Diverged`].
    Swapped { cause: Cause },
}

impl Shadow {
    pub fn memory_bytes(&self) -> usize {
        let ShadowStep::Written { added, removed, .. } = &self.step else { return 0 };
        added.batch.get_array_memory_size() + removed.batch.get_array_memory_size()
    }
}
