//! What reproducing a foreign key's action needs to know of a table's transforms.

use alluvia_model::{ColumnId, Link, Result};
use arrow::array::{ArrayRef, RecordBatch};

use super::{Recipe, TablePlan};

impl TablePlan {
    /// The positions at which these source columns are stored exactly as the source has them, if they all are.
    pub(crate) fn verbatim(&self, columns: &[ColumnId]) -> Option<Vec<usize>> {
        let slots = columns.iter().map(|id| self.source.index_of(*id));
        slots.map(|slot| self.stored_unchanged(slot.filter(|at| self.is_verbatim(*at))?)).collect()
    }

    /// Whether `where`, `compute` or the expiration reads one of these source columns.
    pub(crate) fn computes_from(&self, columns: &[ColumnId]) -> bool {
        let computed = self.slots.iter().filter_map(|slot| match &slot.recipe {
            Recipe::Compute(formula) => Some(formula),
            _ => None,
        });
        let sources = computed.chain(&self.filter).flat_map(|formula| &formula.sources);
        sources.chain(self.expiring_sources()).any(|slot| columns.contains(&self.source.columns[*slot].id))
    }

    /// Those of the stored columns by which the table refers to its parent in this link.
    pub fn collations_of(&self, link: &Link) -> Vec<&str> {
        let stored = self.verbatim(&link.columns).into_iter().flatten();
        stored.filter_map(|at| self.rows.schema.columns[at].collation.as_deref()).collect()
    }

    /// Whether the stored rows tell every parent row of this link, of which the table is the parent.
    pub fn stores_parents_of(&self, link: &Link) -> bool {
        !self.has_filter() && self.verbatim(&link.parent_columns).is_some()
    }

    /// Rows as stored, from the columns that come from the source.
    pub(crate) fn stored_now(&self, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
        self.with_added(&self.rows.schema, columns, Some(alluvia_model::now()))
    }
}
