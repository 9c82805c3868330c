//! The last step of a plan: numbers with no declared scale go from the source's text to the form in which they are stored.
//!
//! Why no number is rounded. Rows are *shaped* with such numbers still as text, which is what `where`, `compute`, masks
//! and a copy's spool see. Only *fitting* makes stored rows of them, and it either holds every value exactly or gives
//! no rows and says what the columns need. The engine then has the lineage choose a type that holds those values and
//! all that are stored, converts the stored ones, and fits the same shaped rows again.

use std::sync::Arc;

use alluvia_model::{
    Batches, Changes, Column, ColumnId, ColumnType, Error, Identity, Key, Op, Result, SourceType, TableSchema,
    TableSpec, keys_of,
};
use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use itertools::Itertools;

use super::{TablePlan, keeps_deleted_rows};
use crate::batch::batch_of;
use crate::numeric::{Needs, fitted, held_as, holding, is_text, spelled};

/// Shaped rows as they are stored, or else what their columns must first have room for.
pub type Fitted<T> = Result<Result<T, Needs>>;

impl TablePlan {
    /// The schema of shaped rows. It stays the same when a column is widened.
    pub fn shaped(&self) -> &Arc<TableSchema> {
        &self.shaped
    }

    pub fn fit_rows(&self, shaped: &RecordBatch) -> Fitted<RecordBatch> {
        let mut needs = Needs::default();
        let rows = self.fit(shaped, |_| true, &mut needs)?;
        Ok(if needs.is_empty() { Ok(rows) } else { Err(needs) })
    }

    /// Changes nothing unless they all fit.
    pub fn fit_changes(&self, shaped: &mut [Changes]) -> Fitted<()> {
        if self.numbers.is_empty() {
            return Ok(Ok(()));
        }
        // Such a delete may be of a row that `where` hides, and only its key is used.
        let deletes_blindly = self.has_filter() && matches!(self.source.identity, Identity::Key(_));
        let (mut needs, mut all) = (Needs::default(), Vec::new());
        for changes in shaped.iter() {
            let rows = self.fit(&changes.rows, |row| !deletes_blindly || changes.ops[row] != Op::Delete, &mut needs)?;
            let old = changes.old.as_ref().map(|old| self.fit(&old.rows, |_| !deletes_blindly, &mut needs));
            all.push((rows, old.transpose()?));
        }
        if !needs.is_empty() {
            return Ok(Err(needs));
        }
        for (changes, (rows, old_rows)) in shaped.iter_mut().zip(all) {
            (changes.schema, changes.rows) = (self.rows.schema.clone(), rows);
            changes.old.iter_mut().zip(old_rows).for_each(|(old, rows)| old.rows = rows);
        }
        Ok(Ok(()))
    }

    /// Fits the defaults of added columns, as [`Self::evolve_from`] gives them.
    pub fn fit_defaults(&self, shaped: &[(ColumnId, ArrayRef)]) -> Fitted<Vec<(ColumnId, ArrayRef)>> {
        let mut needs = Needs::default();
        let stored = shaped.iter().map(|(id, value)| self.fit_column(*id, value, &mut needs).map(|value| (*id, value)));
        let stored = stored.try_collect()?;
        Ok(if needs.is_empty() { Ok(stored) } else { Err(needs) })
    }

    /// Adds to `needs` what these stored tables need in the columns that it names, and in those that one of them has in
    /// another form than this plan. `scan` reads one column of the table at a position. That is spared where the column's
    /// `extremes`, between which all its values lie, show that they would not change its next type.
    pub fn survey(
        &self,
        tables: &[Arc<TableSchema>],
        extremes: impl Fn(usize, usize) -> Option<ArrayRef>,
        scan: impl Fn(usize, usize) -> Result<Batches>,
        needs: &mut Needs,
    ) -> Result<()> {
        for (id, kind) in self.numbers.iter().filter(|(_, kind)| !is_text(kind)) {
            let found = tables.iter().enumerate().flat_map(|(table, schema)| {
                self.sources_of(*id, schema).into_iter().map(move |at| (table, at, &schema.columns[at]))
            });
            let found = found.collect_vec();
            let is_settled = found.iter().all(|(.., column)| column.id == *id && is_held_as(column, kind));
            let next = |needs: &Needs| holding(needs.0.get(id).copied().unwrap_or_default(), kind);
            if (is_settled && !needs.0.contains_key(id)) || is_text(&next(needs)) {
                continue;
            }
            if let Some(extremes) = found.iter().map(|(table, at, _)| extremes(*table, *at)).collect::<Option<Vec<_>>>()
            {
                let mut at_most = needs.clone();
                extremes.iter().try_for_each(|extremes| at_most.add_between(*id, extremes))?;
                if next(&at_most) == next(needs) {
                    *needs = at_most;
                    continue;
                }
            }
            for (table, at, _) in found {
                scan(table, at)?.try_for_each(|rows| needs.add(*id, rows?.column(0)))?;
            }
        }
        Ok(())
    }

    /// A stored table's spec with its numbers in this plan's forms. `None` if it has them so.
    pub fn with_its_numbers(&self, stored: &TableSpec) -> Option<TableSpec> {
        let held = |column: &Column| {
            let kind = self.number_kind(column.id).filter(|kind| !is_held_as(column, kind));
            kind.map_or_else(|| column.clone(), |kind| held_as(column, kind))
        };
        let columns = stored.schema.columns.iter().map(held).collect_vec();
        let schema = Some(TableSchema { columns, ..TableSchema::clone(&stored.schema) });
        schema
            .filter(|it| *it != *stored.schema)
            .map(|it| TableSpec { schema: it.into(), layout: stored.layout.clone() })
    }

    /// Stored rows in the schema that [`Self::with_its_numbers`] gave. They must have been surveyed.
    pub fn convert_numbers(&self, rows: &RecordBatch, next: &TableSchema) -> Result<RecordBatch> {
        let mut needs = Needs::default();
        let columns = next.columns.iter().zip(rows.columns());
        let columns = columns.map(|(column, values)| self.fit_column(column.id, values, &mut needs)).try_collect()?;
        if needs.is_empty() { batch_of(next, columns) } else { Err(Error::bug("a stored number does not fit")) }
    }

    /// The stored key of each row, from its shaped key columns. One that does not fit gets a key that no stored row has.
    pub(super) fn keys_of_shaped(&self, columns: &[ArrayRef]) -> Result<Vec<Key>> {
        let ids =
            self.rows.schema.identity_indices().into_iter().map(|at| self.rows.schema.columns[at].id).collect_vec();
        let mut needs = Needs::default();
        let stored = ids.iter().zip(columns).map(|(id, values)| self.fit_column(*id, values, &mut needs));
        let stored: Vec<_> = stored.try_collect()?;
        if needs.is_empty() {
            return keys_of(&stored);
        }
        let by_text = |columns: &[ArrayRef]| {
            keys_of(&ids.iter().zip(columns).map(|(id, it)| self.spell(*id, it)).collect::<Result<Vec<_>>>()?)
        };
        let all = itertools::izip!(keys_of(&stored)?, by_text(&stored)?, by_text(columns)?);
        Ok(all.map(|(key, kept, given)| if kept == given { key } else { given }).collect())
    }

    /// A stored or shaped column in the one form that both have in common.
    pub(super) fn spell(&self, id: ColumnId, values: &ArrayRef) -> Result<ArrayRef> {
        if self.number_kind(id).is_some() { spelled(values) } else { Ok(values.clone()) }
    }

    /// The type of a column that is stored by value.
    pub(super) fn number_kind(&self, id: ColumnId) -> Option<&ColumnType> {
        self.numbers.iter().find(|(known, _)| *known == id).map(|(_, kind)| kind)
    }

    /// Outside the key, only the rows that `is_stored` names need room.
    fn fit(&self, shaped: &RecordBatch, is_stored: impl Fn(usize) -> bool, needs: &mut Needs) -> Result<RecordBatch> {
        if self.numbers.is_empty() {
            return Ok(shaped.clone());
        }
        let (key, mut columns) = (self.rows.schema.identity_indices(), shaped.columns().to_vec());
        let rows = 0..shaped.num_rows();
        let picks = || rows.clone().map(|row| is_stored(row).then_some(row as u32)).collect::<UInt32Array>();
        let stored = (!rows.clone().all(&is_stored)).then(picks);
        for (at, (column, values)) in self.rows.schema.columns.iter().zip(&mut columns).enumerate() {
            if let Some(rows) = stored.as_ref().filter(|_| self.number_kind(column.id).is_some() && !key.contains(&at))
            {
                *values = take(values, rows, None)?;
            }
            *values = self.fit_column(column.id, values, needs)?;
        }
        batch_of(&self.rows.schema, columns)
    }

    fn fit_column(&self, id: ColumnId, values: &ArrayRef, needs: &mut Needs) -> Result<ArrayRef> {
        let Some(kind) = self.number_kind(id) else { return Ok(values.clone()) };
        let (stored, holds_all) = fitted(values, kind)?;
        if !holds_all {
            needs.add(id, values)?;
        }
        Ok(stored)
    }

    /// The stored columns whose values this one may take. Soft-deleted rows bring those of its earlier types too.
    fn sources_of(&self, id: ColumnId, stored: &TableSchema) -> Vec<usize> {
        let output = self.rows.schema.index_of(id).and_then(|at| self.outputs.get(at));
        let forms = output.filter(|_| keeps_deleted_rows(stored)).into_iter().flat_map(|output| &output.forms);
        let earlier = forms.filter(|(_, form)| form.mask.is_none()).map(|(id, _)| *id);
        std::iter::once(id).chain(earlier).unique().filter_map(|id| stored.index_of(id)).collect()
    }
}

/// The first release stored the source's own text, and no source type.
fn is_held_as(column: &Column, kind: &ColumnType) -> bool {
    column.kind == *kind && column.source_type == SourceType::Numeric
}
