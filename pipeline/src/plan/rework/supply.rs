//! Which stored column has each value that a plan needs.

use alluvia_model::{ColumnId, ColumnType, SourceType};

use super::Stored;
use crate::config::Mask;
use crate::expression::can_cast;
use crate::plan::lineage::Form;
use crate::plan::provenance::{Made, PATHS};
use crate::plan::shared::Shared;
use crate::plan::{Lineage, Output, Recipe, TablePlan};

/// Where a slot's clear values come from.
#[derive(Clone, PartialEq)]
pub(super) enum Supply {
    /// A stored column has the source's values, which were of this type.
    Source(usize, ColumnType),
    /// A stored column has the slot's own.
    Stored(usize),
    /// The source had no such column, so they are NULL.
    Absent,
    Computed,
    Missing,
}

fn find_made(stored: Stored<'_>, is_it: impl Fn(&Made) -> bool) -> Option<usize> {
    stored.schema.columns.iter().position(|column| stored.provenance.made.get(&column.id.0).is_some_and(&is_it))
}

/// `earlier` has the supplies of the slots before this one.
pub(super) fn supply(plan: &TablePlan, at: usize, lineage: &Lineage, stored: Stored<'_>, earlier: &[Supply]) -> Supply {
    let slot = &plan.slots[at];
    if matches!(slot.recipe, Recipe::Constant(_)) {
        return Supply::Computed;
    }
    let meaning = slot.lasting_meaning();
    let found = find_made(stored, |made| made.mask.is_none() && made.meaning == meaning);
    if let Recipe::Compute(formula) = &slot.recipe {
        let is_supplied = formula.expression.inputs.iter().all(|input| earlier[input.at] != Supply::Missing);
        let found = found.filter(|_| !(is_supplied && stored.is_of_earlier_sql()));
        return found.map_or(if is_supplied { Supply::Computed } else { Supply::Missing }, Supply::Stored);
    }
    if let Some(found) = found {
        return Supply::Stored(found);
    }
    let forms = lineage.forms_of(&slot.origin);
    let mut clear = forms.iter().filter(|(_, form)| form.mask.is_none() && form.paths.is_empty());
    let clear = clear.find_map(|(id, _)| stored.schema.index_of(*id));
    // The source does not send an SRID by itself.
    let Some(now) = plan.sent.columns.get(at) else { return clear.map_or(Supply::Absent, Supply::Stored) };
    let Some(was) = stored.source.index_of(now.id).map(|at| &stored.source.columns[at].kind) else {
        return Supply::Absent;
    };
    // An infinite time is stored as the last one, but its text is another, so later changes would miss the row.
    let is_time = matches!(was, ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz);
    if is_time && slot.kind == ColumnType::Text && plan.key_slots().contains(&at) {
        return Supply::Missing;
    }
    let is_lossless = |kind: &ColumnType| {
        was.widens_to(kind) || (matches!(was, ColumnType::Int | ColumnType::Long) && *kind == ColumnType::Text)
    };
    // Arrow would read bytes as text, where a connector spells them out.
    let converts =
        was.widens_to(&now.kind) || (*was != ColumnType::Bytes && !was.is_nested() && can_cast(was, &now.kind));
    let is_by_value = |at: &usize| stored.schema.columns[*at].source_type == SourceType::Numeric;
    match clear.filter(|at| converts && (is_by_value(at) || is_lossless(&stored.schema.columns[*at].kind))) {
        // Later changes have the key with its trailing zeros, and would miss the row.
        Some(clear) if is_by_value(&clear) && slot.takes_source_text && plan.key_slots().contains(&at) => {
            Supply::Missing
        }
        Some(at) => Supply::Source(at, was.clone()),
        None => Supply::Missing,
    }
}

/// Redacted text only tells whether there was a value, and so does its hash.
pub(super) fn stored_masked(plan: &TablePlan, output: &Output, stored: Stored<'_>) -> Option<usize> {
    let wanted = plan.made(output);
    let Some(mask) = output.mask else {
        let is_alike =
            |made: &Made| *made == wanted || (made.meaning == wanted.meaning && made.mask.as_deref() == Some(PATHS));
        let shows_enough = |(id, form): &&(ColumnId, Shared<Form>)| {
            !form.paths.is_empty()
                && output.paths.includes(&form.paths)
                && stored.provenance.made.get(&id.0).is_some_and(is_alike)
        };
        return output.forms.iter().filter(shows_enough).find_map(|(id, _)| stored.schema.index_of(*id));
    };
    match (mask, &plan.slots[output.slot].kind) {
        (Mask::Hash, _) => find_made(stored, |made| *made == wanted),
        (Mask::Redact, ColumnType::Text) => find_made(stored, |made| made.meaning == wanted.meaning),
        (Mask::Redact, _) => None,
    }
}
