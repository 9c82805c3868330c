//! The file's rules for paths inside a column's values: which slot each means, and what expressions and the past see.

use std::borrow::Cow;

use alluvia_model::{BadKind, BadValue, Column, ColumnId, ColumnType, Error, Result, SourceType};
use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{is_null, nullif};

use super::lineage::Form;
use super::{Formula, Frame, Output, Recipe, Slot, TablePlan};
use crate::config::{Mask, Text};
use crate::expression::cast_values;
use crate::numeric::{fitted, unpacked};
use crate::paths::{Rule, conform};

const NOT_JSON: &str = "the file hides a path in it, and it is not JSON or has over 32 levels on the way there";

impl Slot {
    /// `path` is the end of `name`. With `may_be_absent`, a path that its type cannot have is passed over.
    pub(super) fn hide_path(&mut self, name: &Text, path: &str, mask: Option<Mask>, may_be_absent: bool) -> Result<()> {
        let within = |error: Error| error.within(format!("`{}`", name.value)).at(name.line);
        let rule = Rule::parse(path, mask).map_err(within)?;
        if rule.check(&self.kind, may_be_absent).map_err(within)? {
            self.paths.add(rule);
            self.paths_line = self.paths_line.max(name.line);
        }
        self.secret = true;
        Ok(())
    }

    /// The types of its values once their paths are hidden.
    pub(super) fn veiled(&self) -> (ColumnType, SourceType) {
        let kind = self.paths.kind(&self.kind);
        let is_same = kind == self.kind && !(kind.is_nested() && self.paths.masks_elements());
        (kind, if is_same { self.source_type.clone() } else { SourceType::Plain })
    }
}

impl TablePlan {
    /// The slots as a formula sees them.
    pub(super) fn seen_by<'a>(&self, formula: &Formula, frame: &'a Frame) -> Result<Cow<'a, [ArrayRef]>> {
        let mut columns = Cow::Borrowed(&frame.columns[..]);
        for &at in &formula.veiled {
            let Slot { paths, kind, .. } = &self.slots[at];
            columns.to_mut()[at] = paths.hide(&frame.columns[at], kind, self.hasher.as_ref())?;
        }
        Ok(columns)
    }

    /// The values that are NULL in the shaped rows because their paths could not be found.
    pub(super) fn unparsed(&self, frame: &Frame, shaped: &RecordBatch) -> Vec<BadValue> {
        let with_paths = self.outputs.iter().zip(shaped.columns()).filter(|(output, _)| !output.paths.is_empty());
        let lost = with_paths.flat_map(|(output, values)| {
            let rows = (0..frame.rows).filter(|row| values.is_null(*row) && frame.columns[output.slot].is_valid(*row));
            rows.map(|row| (row, output.slot))
        });
        lost.map(|(row, column)| BadValue {
            row,
            column,
            kind: BadKind::Failed,
            text: String::new(),
            reason: NOT_JSON.into(),
        })
        .collect()
    }

    /// Computes the values again that [`Self::hide_stored`] had to give up, where the `adopted` rows have all that they
    /// are made from. `earlier` gives the stored values of a form.
    pub(super) fn recompute<'a>(
        &self,
        columns: &[Column],
        adopted: &mut [ArrayRef],
        earlier: impl Fn(ColumnId) -> Option<&'a ArrayRef>,
    ) -> Result<()> {
        for (at, output) in self.outputs.iter().enumerate().filter(|(_, output)| output.paths.has_inputs()) {
            let Recipe::Compute(formula) = &self.slots[output.slot].recipe else { continue };
            let Formula { expression, .. } = &**formula;
            let stored = |slot| self.outputs.iter().position(|output| output.slot == slot && output.mask.is_none());
            let Some(places) = expression.inputs.iter().map(|input| stored(input.at)).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let is_due = |form: &Form| form.mask.is_none() && output.paths.beyond(&form.paths).has_inputs();
            for given_up in output.forms.iter().filter(|(_, form)| is_due(form)).filter_map(|(id, _)| earlier(*id)) {
                // Only the inputs are read.
                let mut slots = vec![given_up.clone(); self.slots.len()];
                for (input, place) in expression.inputs.iter().zip(&places) {
                    slots[input.at] =
                        cast_values(&unpacked(&adopted[*place], &columns[*place], &input.kind)?, &input.kind)?.values;
                }
                let mut values = self.masked(output, &expression.evaluate(&slots, given_up.len())?.values)?;
                values = match self.number_kind(columns[at].id) {
                    Some(_) => fitted(&values, &columns[at].kind)?.0,
                    None => cast_values(&values, &columns[at].kind)?.values,
                };
                adopted[at] = zip(&is_null(&adopted[at])?, &nullif(&values, &is_null(given_up)?)?, &adopted[at])?;
            }
        }
        Ok(())
    }

    /// Values that were stored in an earlier form and in `kind`, with all hidden that now must be, as `next`. Those that
    /// were computed from what is now hidden become NULL.
    pub(super) fn hide_stored(
        &self,
        (output, form): (&Output, &Form),
        (values, kind): (&ArrayRef, &ColumnType),
        next: &ColumnType,
    ) -> Result<ArrayRef> {
        let due = output.paths.beyond(&form.paths);
        if due.has_inputs() {
            return Ok(new_null_array(&next.arrow(), values.len()));
        }
        conform(&due.hide(values, kind, self.hasher.as_ref())?, &due.kind(kind), next)
    }
}
