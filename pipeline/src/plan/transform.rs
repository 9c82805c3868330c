//! Running a plan over whole batches: cast, then compute and `where`, then mask.

use alluvia_model::{BadKind, BadValue, Column, Comparison, Error, Key, Result, UnchangedValues, Unreadable};
use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use hashbrown::HashSet;
use itertools::Itertools;

use super::{Formula, Output, Recipe, TablePlan};
use crate::batch::{show_key, show_row, show_value};
use crate::compare::canonical_text;
use crate::config::{Mask, OnBadValue};
use crate::exceptions::{self, Exception};
use crate::expression::{Outcome, cast_values};
use crate::mask::redact;
use crate::sap::Decoded;

pub(super) const WITHHELD: &str = "the value does not convert or compute; it is excluded or masked, so it is not shown";

/// Rows in the clear, one array for each slot so far.
#[derive(Clone, Default)]
pub struct Frame {
    pub columns: Vec<ArrayRef>,
    /// For each slot, the rows in which its value is unknown because it did not change.
    pub left_out: Vec<Option<BooleanBuffer>>,
    /// By slot.
    pub bad_values: Vec<BadValue>,
    /// The rows of the pipeline's SAP client, if the table has several.
    pub ours: Option<BooleanBuffer>,
    /// The rows that the source would not find by the key that it sent for them.
    pub unfindable: HashSet<usize>,
    pub rows: usize,
}

/// What `where` and the expiration say of each row.
#[derive(Default)]
pub struct Verdict {
    pub holds: Option<BooleanBuffer>,
    /// The rows in which all that it reads was left out, so that it says what it said before.
    pub unchanged: Option<BooleanBuffer>,
    pub expired: Option<BooleanBuffer>,
    pub(super) failures: Vec<(usize, String)>,
}

impl Frame {
    pub fn is_left_out(&self, slot: usize, row: usize) -> bool {
        self.left_out[slot].as_ref().is_some_and(|rows| rows.value(row))
    }

    /// The rows in which any of these slots is left out.
    fn any_left_out(&self, slots: &[usize]) -> Option<BooleanBuffer> {
        slots.iter().filter_map(|slot| self.left_out[*slot].clone()).reduce(|left, right| &left | &right)
    }

    fn run(&self, plan: &TablePlan, formula: &Formula) -> Result<(Outcome, Option<BooleanBuffer>)> {
        let mut outcome = formula.expression.evaluate(&plan.seen_by(formula, self)?, self.rows)?;
        let left_out = self.any_left_out(&formula.sources);
        if let Some(rows) = &left_out {
            outcome.values = nullif(&outcome.values, &BooleanArray::new(rows.clone(), None))?;
            outcome.failures.retain(|(row, _)| !rows.value(*row));
        }
        Ok((outcome, left_out))
    }
}

impl Verdict {
    pub fn keeps(&self, row: usize) -> bool {
        self.holds.as_ref().is_none_or(|holds| holds.value(row))
    }
}

impl TablePlan {
    /// The source's columns after decoding and `cast`, and the origin's.
    pub(crate) fn frame(
        &self,
        rows: &RecordBatch,
        left_out: &[UnchangedValues],
        bad_values: Vec<BadValue>,
    ) -> Result<Frame> {
        let fits = |(values, column): (&ArrayRef, &Column)| *values.data_type() == column.kind.arrow();
        let sent = &self.sent.columns;
        if rows.num_columns() != sent.len() || !rows.columns().iter().zip(sent).all(fits) {
            return Err(Error::recopy("the source's rows no longer have the table's columns"));
        }
        let Decoded { columns, bad_values, ours } = match &self.decoder {
            Some(decoder) => decoder.decode(rows.columns(), bad_values)?,
            None => Decoded { columns: rows.columns().to_vec(), bad_values, ours: None },
        };
        let (unfindable, rows) = (self.unfindable(&bad_values), rows.num_rows());
        let mut frame = Frame { left_out: vec![None; columns.len()], columns, bad_values, ours, unfindable, rows };
        let is_needed = |slot: usize| self.slots[slot].used || self.slots[slot].is_operand;
        for left in left_out.iter().filter(|left| is_needed(left.column) && left.rows.count_set_bits() > 0) {
            frame.left_out[left.column] = Some(left.rows.clone());
        }
        frame.bad_values.retain(|bad| self.slots[bad.column].used);
        self.split_geometries(&mut frame);
        self.add_origin(&mut frame);
        self.check_unguarded_keys(&frame)?;
        for (column, slot) in self.slots.iter().enumerate() {
            if !slot.used || slot.is_wkb || !matches!(slot.recipe, Recipe::Cast { .. }) {
                continue;
            }
            let given = frame.columns[column].clone();
            let Outcome { values, failures } = match &self.source.columns[column].comparison {
                // So that 10.00 is an integer.
                Comparison::Number => cast_values(&canonical_text(&given, &Comparison::Number)?, &slot.kind)?,
                _ => cast_values(&given, &slot.kind)?,
            };
            frame.bad_values.extend(failures.into_iter().map(|(row, reason)| {
                let reason = if slot.secret { WITHHELD.to_owned() } else { reason };
                BadValue { row, column, kind: BadKind::Failed, text: show_value(&given, row), reason }
            }));
            self.check_key_cast(column, &given, &values)?;
            frame.columns[column] = values;
        }
        self.take_source_text(&mut frame);
        frame.bad_values.retain(|bad| bad.kind != BadKind::Approximate);
        Ok(frame)
    }

    /// The rows in which some expression has only part of what it reads, and the slots that expressions lack.
    pub(crate) fn lacking(&self, frame: &Frame) -> (Vec<usize>, Vec<usize>) {
        let computed = self.slots.iter().filter_map(|slot| match &slot.recipe {
            Recipe::Compute(formula) => Some(formula),
            _ => None,
        });
        let (mut rows, mut slots) = (Vec::new(), Vec::new());
        for Formula { sources, .. } in computed.chain(&self.filter).map(Box::as_ref) {
            let Some(some) = frame.any_left_out(sources) else { continue };
            rows.extend(some.set_indices().filter(|row| !sources.iter().all(|slot| frame.is_left_out(*slot, *row))));
            slots.extend(sources.iter().filter(|slot| frame.left_out[**slot].is_some()));
        }
        (rows.into_iter().sorted_unstable().dedup().collect(), slots.into_iter().unique().collect())
    }

    /// Adds the computed slots and asks `where`. Another SAP client's row is never kept, and nothing is said of it.
    pub(crate) fn compute(&self, frame: Frame) -> Result<(Frame, Verdict)> {
        let (mut frame, mut verdict) = self.compute_all(frame)?;
        if let Some(ours) = &frame.ours {
            frame.bad_values.retain(|bad| ours.value(bad.row));
            verdict.failures.retain(|(row, _)| ours.value(*row));
            verdict.holds = Some(verdict.holds.map_or_else(|| ours.clone(), |holds| &holds & ours));
        }
        Ok((frame, verdict))
    }

    fn compute_all(&self, mut frame: Frame) -> Result<(Frame, Verdict)> {
        for (column, slot) in self.slots.iter().enumerate() {
            let Recipe::Compute(formula) = &slot.recipe else { continue };
            let (Outcome { values, failures }, left_out) = frame.run(self, formula)?;
            for (row, reason) in failures {
                let reason = if slot.secret { WITHHELD.to_owned() } else { reason };
                let text = self.show_inputs(formula, &frame, row);
                frame.bad_values.push(BadValue { row, column, kind: BadKind::Failed, text, reason });
            }
            frame.columns.push(values);
            frame.left_out.push(left_out);
        }
        let expired = self.expired_rows(&frame)?;
        let mut verdict = Verdict { holds: expired.as_ref().map(|rows| !rows), expired, ..Verdict::default() };
        if let Some(filter) = &self.filter {
            let (outcome, unchanged) = frame.run(self, filter)?;
            let holds = verdict.holds.map_or_else(|| outcome.holds(), |kept| &kept & &outcome.holds());
            verdict = Verdict { holds: Some(holds), unchanged, failures: outcome.failures, ..verdict };
        }
        Ok((frame, verdict))
    }

    /// The shaped rows.
    pub(crate) fn output(&self, frame: &Frame) -> Result<RecordBatch> {
        let columns = self.outputs.iter().map(|output| self.masked(output, &frame.columns[output.slot]));
        self.with_added(&self.shaped, columns.try_collect()?, Some(alluvia_model::now()))
    }

    /// The left-out values of the stored columns.
    pub(crate) fn output_left_out(&self, frame: &Frame) -> Vec<UnchangedValues> {
        let rows = self.outputs.iter().map(|output| frame.left_out[output.slot].clone());
        rows.enumerate().filter_map(|(column, rows)| Some(UnchangedValues { column, rows: rows? })).collect()
    }

    /// The stored key of each row, for a table whose key is the source's.
    pub(crate) fn stored_keys(&self, frame: &Frame) -> Result<Vec<Key>> {
        let outputs = self.rows.schema.identity_indices().into_iter().map(|at| &self.outputs[at]);
        self.keys_of_shaped(
            &outputs.map(|output| self.masked(output, &frame.columns[output.slot])).collect::<Result<Vec<_>>>()?,
        )
    }

    /// Applies `on_bad_value` to the values of the rows that are `kept`, and to the conditions of the `new` ones.
    pub(crate) fn exceptions(
        &self,
        frame: &Frame,
        verdict: &Verdict,
        shaped: &RecordBatch,
        kept: impl Fn(usize) -> bool,
        new: impl Fn(usize) -> bool,
    ) -> Result<Option<RecordBatch>> {
        let key_slots = self.key_slots();
        let key = |row| show_key(&self.rows.schema, shaped.columns(), row);
        // A row that `where` dropped for a value that became NULL would otherwise vanish without a word.
        let decides = |slot| self.filter.iter().flat_map(|filter| &filter.expression.inputs).any(|it| it.at == slot);
        let mut exceptions = Vec::new();
        let unparsed = self.unparsed(frame, shaped);
        let bad_values = frame.bad_values.iter().filter(|bad| kept(bad.row) || (new(bad.row) && decides(bad.column)));
        for bad in bad_values.chain(unparsed.iter().filter(|bad| kept(bad.row))) {
            let slot = &self.slots[bad.column];
            if key_slots.contains(&bad.column) {
                return Err(self.bad_key(bad));
            }
            let column = self.shown_name(bad.column).to_owned();
            let text = (!slot.secret).then(|| bad.text.clone());
            exceptions.push(Exception { key: key(bad.row), column: Some(column), text, reason: bad.reason.clone() });
        }
        if let Some(filter) = &self.filter {
            exceptions.extend(verdict.failures.iter().filter(|(row, _)| new(*row)).map(|(row, reason)| Exception {
                key: key(*row),
                column: Some("(where)".to_owned()),
                text: (!filter.secret).then(|| self.show_inputs(filter, frame, *row)),
                reason: if filter.secret { WITHHELD.to_owned() } else { reason.clone() },
            }));
        }
        match exceptions.first().filter(|_| self.on_bad_value == OnBadValue::Suspend) {
            Some(Exception { key, column: Some(column), reason, .. }) => {
                Err(Error::table(format!("column `{column}` of the row with {key} has a bad value: {reason}"))
                    .remedy("correct the row in the source or set `on_bad_value: record`, then reload the table"))
            }
            _ => (!exceptions.is_empty()).then(|| exceptions::to_batch(&exceptions)).transpose(),
        }
    }

    /// Applies `on_bad_value` to left-out values that the source may have changed before they were read, each given by
    /// its row's key and its slot.
    pub(crate) fn doubtful(&self, values: Vec<(String, usize)>) -> Result<Option<RecordBatch>> {
        const WHY: &str = "the log left the value out and the row changed again around the time that it was read, so \
                           changes, history or a deleted row may have NULL or a newer value for it";
        const REMEDY: &str = "set REPLICA IDENTITY FULL on the source table";
        if let Some((key, slot)) = values.first().filter(|_| self.on_bad_value == OnBadValue::Suspend) {
            return Err(Error::table(format!("column `{}` of the row with {key}: {WHY}", self.shown_name(*slot)))
                .remedy(format!("{REMEDY}, then reload the table")));
        }
        let exception = |(key, slot)| Exception {
            key,
            column: Some(self.shown_name(slot).to_owned()),
            text: None,
            reason: format!("{WHY}; {REMEDY}"),
        };
        let exceptions = values.into_iter().map(exception).collect_vec();
        (!exceptions.is_empty()).then(|| exceptions::to_batch(&exceptions)).transpose()
    }

    /// Applies `on_bad_value` to records of the log that are no change at all. Their text is kept only if the table
    /// hides nothing, since nobody can say which part of it is which column.
    pub fn unreadable(&self, records: &[Unreadable]) -> Result<RecordBatch> {
        if let Some(Unreadable { place, reason, .. }) =
            records.first().filter(|_| self.on_bad_value == OnBadValue::Suspend)
        {
            return Err(Error::table(format!("the record at {place} cannot be read: {reason}"))
                .remedy("set `on_bad_value: record` to pass over it, then reload the table"));
        }
        let exception = |record: &Unreadable| Exception {
            key: if self.origin.is_empty() {
                record.place.clone()
            } else {
                format!("{}, {}", self.origin, record.place)
            },
            column: None,
            text: (!self.hides_values).then(|| record.text.clone()),
            reason: record.reason.clone(),
        };
        exceptions::to_batch(&records.iter().map(exception).collect_vec())
    }

    pub(super) fn masked(&self, output: &Output, values: &ArrayRef) -> Result<ArrayRef> {
        match (output.mask, &self.hasher) {
            (None, hasher) => output.paths.hide(values, &self.slots[output.slot].kind, hasher.as_ref()),
            (Some(Mask::Redact), _) => Ok(redact(values)),
            (Some(Mask::Hash), Some(hasher)) => hasher.hash(values, &self.slots[output.slot].comparison),
            (Some(Mask::Hash), None) => Err(Error::bug("a hashed column has no key")),
        }
    }

    fn shown_name(&self, slot: usize) -> &str {
        let stored = self.outputs.iter().position(|output| output.slot == slot);
        stored.map_or(&self.slots[slot].name, |at| &self.rows.schema.columns[at].name)
    }

    pub(super) fn show_inputs(&self, formula: &Formula, frame: &Frame, row: usize) -> String {
        let slots = formula.expression.inputs.iter().map(|input| input.at);
        show_row(slots.map(|slot| (self.slots[slot].name.as_str(), &frame.columns[slot])), row)
    }
}
