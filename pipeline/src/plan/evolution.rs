//! Whether a table's stored rows outlast a change of its source's columns.

use alluvia_model::{Column, ColumnId, ColumnType, Error, Result};
use arrow::array::{Array, ArrayRef};

use super::{Output, Recipe, TablePlan};
use crate::expression::cast_values;

impl TablePlan {
    /// Checks that the rows stored under `earlier` are still right, and turns the source's defaults for its added
    /// columns into shaped ones.
    pub fn evolve_from(&self, earlier: &Self, defaults: &[(ColumnId, ArrayRef)]) -> Result<Vec<(ColumnId, ArrayRef)>> {
        self.check_decodes_as(earlier)?;
        let meaning = |plan: &Self| plan.filter.as_ref().map(|filter| filter.meaning);
        if meaning(self) != meaning(earlier) {
            return Err(Error::recopy("a column that `where` reads has changed"));
        }
        if self.expiring_column() != earlier.expiring_column() {
            return Err(Error::recopy("the column by which its partitions expire has changed"));
        }
        let (schema, before) = (&self.rows.schema, &earlier.rows.schema);
        let added = |plan: &Self| (plan.named_key, plan.ingested_at.is_some(), plan.deleted_at.is_some());
        if schema.identity != before.identity || self.origin != earlier.origin || added(self) != added(earlier) {
            return Err(Error::recopy("the table's key has changed"));
        }
        let mut stored_defaults = Vec::new();
        for (output, column) in self.outputs.iter().zip(&schema.columns) {
            let slot = &self.slots[output.slot];
            let changed =
                || Error::recopy(format!("the stored values of `{}` no longer follow the source", column.name));
            if let Some(at) = before.index_of(column.id) {
                let was = &earlier.slots[earlier.outputs[at].slot];
                let widened = matches!((&slot.recipe, &was.recipe), (Recipe::AsIs, Recipe::AsIs))
                    && output.mask.is_none()
                    && was.kind.widens_to(&slot.kind);
                if !widened && slot.meaning() != was.meaning() {
                    return Err(changed());
                }
                continue;
            }
            // The rows are converted in one pass, which has no place for a default.
            if defaults.is_empty() && self.is_rezoned(output, earlier) {
                continue;
            }
            if output.slot >= self.source.columns.len() || earlier.slots.iter().any(|was| was.origin == slot.origin) {
                return Err(changed());
            }
            if let Some((_, value)) = defaults.iter().find(|(id, _)| *id == self.source.columns[output.slot].id) {
                let decoded = self.decoder.as_ref().map(|decoder| decoder.default_of(output.slot, value));
                let value = decoded.unwrap_or_else(|| Ok(Some(value.clone())))?.ok_or_else(changed)?;
                let cast = cast_values(&value, &slot.kind)?;
                if !cast.failures.is_empty() || self.may_respell(output.slot) || self.srid_of(output.slot).is_some() {
                    return Err(changed());
                }
                stored_defaults.push((column.id, self.masked(output, &cast.values)?));
            }
        }
        stored_defaults.retain(|(_, value)| value.is_valid(0));
        Ok(stored_defaults)
    }

    /// Whether a column has passed between `timestamp` and `timestamptz`, so that its stored values need only the other
    /// type. Changes and history would go on in another column, which only a copy fills for their current rows.
    fn is_rezoned(&self, output: &Output, earlier: &Self) -> bool {
        let origin = &self.slots[output.slot].origin;
        let Some(was) = earlier.slots.iter().position(|was| was.origin == *origin) else { return false };
        let kinds = [(self, output.slot), (earlier, was)].map(|(plan, slot)| {
            Some(&plan.slots[slot].kind).filter(|_| plan.is_verbatim(slot) && plan.stored_plainly(slot).is_some())
        });
        [ColumnType::Timestamp, ColumnType::TimestampTz].iter().all(|kind| kinds.contains(&Some(kind)))
            && self.changes.is_none()
            && self.history.is_none()
    }

    /// Each column for which the rows stored under `earlier` must be [adopted](Self::adopt), although they are still right,
    /// with the stored column that has its values.
    pub fn rezoned(&self, earlier: &Self) -> Vec<(ColumnId, ColumnId)> {
        let pair = |(output, column): (&Output, &Column)| {
            let was = earlier.slots.iter().position(|was| was.origin == self.slots[output.slot].origin)?;
            Some((column.id, earlier.rows.schema.columns[earlier.stored_plainly(was)?].id))
        };
        let columns = self.outputs.iter().zip(&self.rows.schema.columns);
        columns.filter(|(output, _)| self.is_rezoned(output, earlier)).filter_map(pair).collect()
    }
}
