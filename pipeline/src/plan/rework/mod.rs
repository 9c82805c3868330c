//! Making a plan's rows from those that were stored under an earlier plan, for a source that cannot send them again.
//!
//! Why the result is what a copy would have given. The earlier plan stored every row that this one wants, since its
//! `where` is implied by this one's and its partitions last as long. And each value is either stored under the same
//! meaning, or is made as a copy would make it, from values that are. Where either cannot be shown, there is no rework.
//!
//! Rows that an earlier revision of SQL made are the one exception, as no edit can be undone to keep them. What can be
//! is computed and filtered again, and the rest stays as it is. That is only used where the source may lack rows.

mod supply;

use std::collections::BTreeSet;
use std::sync::Arc;

use alluvia_model::{BadKind, BadValue, ColumnId, ColumnType, Error, Identity, Result, SourceType, TableSchema};
use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::compute::{filter_record_batch, is_null, nullif};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use self::supply::{Supply, stored_masked, supply};
use super::provenance::Provenance;
use super::transform::WITHHELD;
use super::{DELETED_AT_ID, Formula, Frame, Lineage, Output, Recipe, TablePlan, TableSettings, Verdict};
use crate::batch::{batch_of, keep_rows, show_value};
use crate::config::Mask;
use crate::expression::{Condition, Expression, Outcome, Syntax, cast_values};
use crate::mask::redact;
use crate::numeric::unpacked;
use crate::sql_revision::SQL_REVISION;

/// A generation as it is stored.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub schema: &'a TableSchema,
    /// The source's columns, as it last knew them.
    pub source: &'a TableSchema,
    pub provenance: &'a Provenance,
}

impl Stored<'_> {
    fn is_of_earlier_sql(self) -> bool {
        self.provenance.sql_revision != SQL_REVISION
    }
}

pub struct Rework {
    plan: Arc<TablePlan>,
    stored: TableSchema,
    /// By slot.
    supplies: Vec<Supply>,
    /// By output: the stored column that has its values, masked already.
    masked: Vec<Option<usize>>,
    /// The part of `where` that the stored rows are not known to satisfy.
    filter: Option<Expression>,
    /// Where more is hidden than before, the columns whose exceptions cannot quote any of that.
    still_shown: Option<BTreeSet<String>>,
    is_of_earlier_sql: bool,
}

impl Rework {
    /// The settings and the lineage are those of `plan`. A `Table` error says what the stored rows lack.
    pub fn new(
        plan: Arc<TablePlan>,
        settings: &TableSettings<'_>,
        lineage: &Lineage,
        stored: Stored<'_>,
    ) -> Result<Self> {
        let wanted = plan.provenance(settings, lineage)?;
        check_same_reading(&plan, &wanted, stored)?;
        let (mut supplies, is_of_earlier_sql) = (Vec::new(), stored.is_of_earlier_sql());
        for slot in 0..plan.slots.len() {
            supplies.push(supply(&plan, slot, lineage, stored, &supplies));
        }
        let is_kept = |output: &Output| !is_of_earlier_sql || supplies[output.slot] != Supply::Computed;
        let masked =
            plan.outputs.iter().map(|it| stored_masked(&plan, it, stored).filter(|_| is_kept(it))).collect_vec();
        for (at, (output, column)) in plan.outputs.iter().zip(&plan.rows.schema.columns).enumerate() {
            let is_blank = output.mask == Some(Mask::Redact) && column.kind != ColumnType::Text;
            if supplies[output.slot] == Supply::Missing && masked[at].is_none() && !is_blank {
                return Err(Error::table(format!("the stored rows lack the values that `{}` needs", column.name)));
            }
        }
        let beyond = |known| remaining_filter(&plan, wanted.filter.as_deref(), known, &supplies);
        let filter = beyond(stored.provenance.filter.as_deref())?;
        let filter = if is_of_earlier_sql { beyond(None).unwrap_or(filter) } else { filter };
        let hides_more = wanted.hidden.iter().any(|(name, how)| stored.provenance.hidden.get(name) != Some(how))
            || (wanted.hides_values && !stored.provenance.hides_values);
        let still_shown = match filter {
            Some(_) => Some(BTreeSet::new()),
            None => hides_more.then(|| still_shown(&plan, stored.schema)),
        };
        Ok(Self { plan, stored: stored.schema.clone(), supplies, masked, filter, still_shown, is_of_earlier_sql })
    }

    /// Whether an earlier exception, about this column or about a whole record, may quote what is now hidden.
    pub fn may_hide(&self, column: Option<&str>) -> bool {
        self.still_shown.as_ref().is_some_and(|shown| column.is_none_or(|column| !shown.contains(column)))
    }

    /// Whether a copy from the source might give other rows, and so is better where there can be one.
    pub fn may_differ(&self) -> bool {
        let computed = &self.supplies[self.plan.source.columns.len()..];
        let keeps_earlier_answers = self.plan.filter.is_some() || computed.iter().any(|it| *it != Supply::Computed);
        self.may_respell() || (self.is_of_earlier_sql && keeps_earlier_answers)
    }

    /// Whether some values become text that the source's connector might spell in another way.
    fn may_respell(&self) -> bool {
        let computed = self.plan.slots.iter().zip(&self.supplies).filter_map(|it| match (&it.0.recipe, it.1) {
            (Recipe::Compute(formula), Supply::Computed) => Some(&formula.expression),
            _ => None,
        });
        let read = computed.chain(&self.filter).flat_map(|it| &it.inputs).map(|input| input.at).collect_vec();
        let columns = self.plan.source.columns.iter().zip(self.plan.slots.iter());
        self.supplies.iter().zip(columns).enumerate().any(|(at, (supply, (column, slot)))| match supply {
            // A number that is stored by value has lost its trailing zeros.
            Supply::Source(stored, _) if self.stored.columns[*stored].source_type == SourceType::Numeric => {
                slot.takes_source_text || read.contains(&at)
            }
            // Such a cast gives the source's own text for a value that did not fit, and is stored as NULL.
            Supply::Source(..) if slot.kind == ColumnType::Text && column.kind != ColumnType::Text => true,
            Supply::Source(_, ColumnType::Int | ColumnType::Long) => false,
            Supply::Source(_, was) => !was.widens_to(&column.kind),
            _ => false,
        })
    }

    /// Takes all the stored columns. Gives the plan's shaped rows and their exceptions. Soft-deleted rows are left out, as a
    /// takeover carries those.
    pub fn apply(&self, stored: &RecordBatch) -> Result<(RecordBatch, Vec<RecordBatch>)> {
        let plan = &self.plan;
        let stored = match self.stored.index_of(DELETED_AT_ID) {
            Some(at) => filter_record_batch(stored, &is_null(stored.column(at))?)?,
            None => stored.clone(),
        };
        let frame = self.frame(&stored)?;
        let mut verdict = Verdict::default();
        if let Some(filter) = &self.filter {
            let outcome = filter.evaluate(&frame.columns, frame.rows)?;
            (verdict.holds, verdict.failures) = (Some(outcome.holds()), outcome.failures);
        }

        let mut columns = plan.output(&frame)?.columns().to_vec();
        for (at, (output, masked)) in plan.outputs.iter().zip(&self.masked).enumerate() {
            let Some((masked, values)) = masked.map(|masked| (masked, stored.column(masked))) else { continue };
            let column = &self.stored.columns[masked];
            columns[at] = match (output.mask, output.forms.iter().find(|(id, _)| *id == column.id)) {
                (Some(Mask::Redact), _) => redact(values),
                (None, Some((_, form))) => {
                    plan.hide_stored((output, form), (values, &column.kind), &plan.shaped.columns[at].kind)?
                }
                _ => values.clone(),
            };
        }
        if let Some(at) = plan.ingested_at
            && let Some(earlier) = self.stored.index_of(plan.rows.schema.columns[at].id)
        {
            columns[at] = stored.column(earlier).clone();
        }
        let shaped = batch_of(&plan.shaped, columns)?;
        let exceptions = plan.exceptions(&frame, &verdict, &shaped, |row| verdict.keeps(row), |_| true)?;
        let kept = verdict.holds.map_or(Ok(shaped.clone()), |holds| keep_rows(&shaped, holds))?;
        Ok((plan.unexpired(kept)?, exceptions.into_iter().collect()))
    }

    /// With NULL in the slots that are missing, which nothing that is kept reads.
    fn frame(&self, stored: &RecordBatch) -> Result<Frame> {
        let (plan, rows) = (&self.plan, stored.num_rows());
        let (mut sent, mut bad_values) = (Vec::new(), Vec::new());
        for (column, (supply, source)) in self.supplies.iter().zip(&plan.sent.columns).enumerate() {
            let Supply::Source(at, was) = supply else {
                sent.push(new_null_array(&source.kind.arrow(), rows));
                continue;
            };
            let earlier = self.read(stored, *at, was)?;
            let Outcome { values, failures } = retyped(&earlier, &source.kind)?;
            let reason = format!("not stored as {}: it does not fit exactly", source.kind);
            let bad = |row| BadValue {
                row,
                column,
                kind: BadKind::Unheld,
                text: show_value(&earlier, row),
                reason: reason.clone(),
            };
            bad_values.extend(failures.into_iter().map(|(row, _)| bad(row)));
            sent.push(values);
        }
        let mut frame = plan.frame(&batch_of(&plan.sent, sent)?, &[], bad_values)?;
        for (column, (slot, supply)) in plan.slots.iter().zip(&self.supplies).enumerate() {
            let values = match (supply, &slot.recipe) {
                (Supply::Stored(at), _) => self.read(stored, *at, &slot.kind)?,
                (Supply::Computed, Recipe::Compute(formula)) => self.compute(formula, column, &mut frame)?,
                (_, Recipe::Compute(_)) => new_null_array(&slot.kind.arrow(), rows),
                _ => continue,
            };
            match frame.columns.get_mut(column) {
                Some(cast) => *cast = values,
                None => frame.columns.push(values),
            }
        }
        frame.left_out.resize(frame.columns.len(), None);
        Ok(frame)
    }

    fn read(&self, stored: &RecordBatch, at: usize, kind: &ColumnType) -> Result<ArrayRef> {
        Ok(cast_values(&unpacked(stored.column(at), &self.stored.columns[at], kind)?, kind)?.values)
    }

    fn compute(&self, formula: &Formula, column: usize, frame: &mut Frame) -> Result<ArrayRef> {
        let Outcome { values, failures } =
            formula.expression.evaluate(&self.plan.seen_by(formula, frame)?, frame.rows)?;
        for (row, reason) in failures {
            let reason = if self.plan.slots[column].secret { WITHHELD.to_owned() } else { reason };
            let text = self.plan.show_inputs(formula, frame, row);
            frame.bad_values.push(BadValue { row, column, kind: BadKind::Failed, text, reason });
        }
        Ok(values)
    }
}

/// The stored rows must have been read from the log as this plan's would be, and be found by the same key.
fn check_same_reading(plan: &TablePlan, wanted: &Provenance, stored: Stored<'_>) -> Result<()> {
    let earlier = stored.provenance;
    let refuse = |what: &str| Err(Error::table(what));
    if wanted.is_decoded || earlier.is_decoded {
        return refuse("the stored rows cannot be decoded again by SAP's dictionary");
    }
    let is_retyped = |name: &&String| wanted.types.get(*name) != earlier.types.get(*name);
    if let Some(name) = stored.source.columns.iter().map(|column| &column.name).find(is_retyped) {
        return refuse(&format!("the stored values of `{name}` were read under other `types`"));
    }
    let is_same_key = match (&plan.rows.schema.identity, &stored.schema.identity) {
        (Identity::Key(_), Identity::Key(before)) => {
            let key = plan.rows.schema.identity_indices().split_off(plan.origin.len());
            let before = before.iter().filter(|id| !plan.origin_ids.contains(id)).collect_vec();
            let was = |(at, id): (&usize, _)| plan.outputs[*at].forms.iter().any(|(form, _)| form == id);
            key.len() == before.len() && key.iter().zip(before).all(was)
        }
        (identity, before) => identity == before,
    };
    if !is_same_key || wanted.key != earlier.key {
        return refuse("the stored rows were netted by another key");
    }
    if earlier.expired.as_ref().is_some_and(|it| it.horizon(&plan.rows.layout, &plan.rows.schema).is_none()) {
        return refuse("the stored rows lack partitions that have expired and would now be kept");
    }
    Ok(())
}

/// Both conditions are in terms of meanings.
fn remaining_filter(
    plan: &TablePlan,
    wanted: Option<&str>,
    known: Option<&str>,
    supplies: &[Supply],
) -> Result<Option<Expression>> {
    let too_wide = || Error::table("the stored rows may lack some that `where` now takes in");
    let parse = |sql: &str| {
        let input = |name: &String| {
            let at = plan.slots.iter().position(|slot| slot.lasting_meaning() == *name).ok_or_else(too_wide)?;
            Ok(plan.slots[at].input(at))
        };
        let syntax = Syntax::parse(sql)?;
        syntax.names.iter().map(input).collect::<Result<Vec<_>>>().map(|inputs| (syntax, inputs))
    };
    let (wanted, known) = (wanted.map(parse).transpose()?, known.map(parse).transpose()?);
    let [wanted, known] = [&wanted, &known].map(|it| it.as_ref().map(|(syntax, inputs)| Condition { syntax, inputs }));
    if known.is_some_and(|known| !wanted.is_some_and(|wanted| wanted.implies(known))) {
        return Err(too_wide());
    }
    let Some(rest) = wanted.and_then(|wanted| wanted.beyond(known)) else { return Ok(None) };
    let (syntax, inputs) = parse(&rest)?;
    if let Some(input) = inputs.iter().find(|input| supplies[input.at] == Supply::Missing) {
        let name = &plan.slots[input.at].name;
        return Err(Error::table(format!("the stored rows lack the values of `{name}`, which `where` reads")));
    }
    Expression::condition(&syntax, inputs).map(Some)
}

/// The stored columns that are source columns in clear, and stay so. None if the key is not among them, since every
/// exception has its row's key.
fn still_shown(plan: &TablePlan, stored: &TableSchema) -> BTreeSet<String> {
    let is_shown = |id: &ColumnId| {
        let output = plan.rows.schema.index_of(*id).and_then(|at| plan.outputs.get(at));
        plan.origin_ids.contains(id)
            || output.is_some_and(|it| it.slot < plan.source.columns.len() && !plan.slots[it.slot].secret)
    };
    let shows_key = matches!(&stored.identity, Identity::Key(key) if key.iter().all(is_shown));
    stored.columns.iter().filter(|column| shows_key && is_shown(&column.id)).map(|it| it.name.clone()).collect()
}

/// As the source's column has widened. A bigint may have more digits than a double.
fn retyped(values: &ArrayRef, kind: &ColumnType) -> Result<Outcome> {
    let mut outcome = cast_values(values, kind)?;
    if let (Some(integers), ColumnType::Double) = (values.as_primitive_opt::<Int64Type>(), kind) {
        let is_rounded = |integer: i64| (integer as f64) as i128 != i128::from(integer);
        let rounded: BooleanArray = integers.iter().map(|it| Some(it.is_some_and(is_rounded))).collect();
        outcome.failures.extend(rounded.values().set_indices().map(|row| (row, String::new())));
        outcome.values = nullif(&outcome.values, &rounded)?;
    }
    Ok(outcome)
}

#[cfg(test)]
mod tests;
