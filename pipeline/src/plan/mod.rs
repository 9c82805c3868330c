//! One table's transforms, compiled against its source schema.
//!
//! A row passes through *slots*: the source's columns after `cast`, the origin's, then the computed ones. `where` and
//! `compute` read slots. Only then are some slots masked, renamed and stored; nothing else leaves this module's
//! frames.

mod bounds;
mod companions;
mod compile;
mod decoded;
mod evolution;
mod expiry;
mod generated;
mod geometry;
mod inner;
mod interner;
mod keys;
mod lineage;
mod links;
mod numbers;
#[cfg(test)]
mod numbers_tests;
mod origin;
#[cfg(test)]
mod origin_tests;
mod provenance;
mod rework;
mod scales;
mod settings;
mod shared;
mod slots;
mod source_text;
mod succession;
#[cfg(test)]
mod tests;
mod transform;
mod withdrawn;

use std::hash::{self, Hash};
use std::sync::Arc;

use alluvia_model::{
    Changes, Column, ColumnId, ColumnType, Comparison, Horizon, Identity, Key, Micros, Result, Rows, SourceTable,
    SourceType, TableSchema, TableSpec, keys_of,
};
use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::{filter_record_batch, is_null};
use arrow::datatypes::{Field, Schema};
use hashbrown::HashSet;
use itertools::Itertools;

use self::lineage::{ColumnOrigin, Form};
use self::shared::Shared;
use crate::Origin;
use crate::batch::{batch_of, keep_rows, new_and_old, same_instant};
use crate::config::{Mask, OnBadValue};
use crate::expression::{Expression, Input};
use crate::mask::Hasher;
use crate::names::Names;
use crate::paths::Paths;
use crate::sap::Decoder;
use crate::sql_revision::SQL_REVISION;

pub use bounds::rows_within;
pub use lineage::Lineage;
pub use numbers::Fitted;
pub use provenance::Provenance;
pub use rework::{Rework, Stored};
pub use scales::Scales;
pub use settings::TableSettings;
pub use succession::{holds_past, keeps_deleted_rows};
pub(crate) use transform::{Frame, Verdict};

const INGESTED_AT: &str = "_ingested_at";
const DELETED_AT: &str = "_deleted_at";
pub(crate) const DELETED_AT_ID: ColumnId = ColumnId(2);

pub struct TablePlan {
    decoder: Option<Decoder>,
    /// As the connector sends it.
    sent: Arc<TableSchema>,
    /// With the types that the decoder gives, and with the SRIDs.
    pub(crate) source: Arc<TableSchema>,
    /// The slots of each geometry and of its SRID.
    geometries: Vec<(usize, usize)>,
    warnings: Vec<String>,
    origin: Origin,
    /// The origin columns that are stored now, or once were.
    origin_ids: Vec<ColumnId>,
    slots: Arc<Vec<Slot>>,
    filter: Option<Box<Formula>>,
    horizon: Option<Horizon>,
    /// The stored columns, but for the two that Alluvia may add after them.
    outputs: Arc<Vec<Output>>,
    hasher: Option<Hasher>,
    on_bad_value: OnBadValue,
    hides_values: bool,
    /// The key is the file's word, not the source's.
    named_key: bool,
    /// The log may insert a key that is stored already.
    repeats_inserts: bool,
    is_append_only: bool,
    ingested_at: Option<usize>,
    pub(crate) deleted_at: Option<usize>,
    /// For each stored column, the names by which `denormalize` may call it.
    pub(crate) names: Arc<Vec<Names>>,
    /// The names of the columns that the source no longer has.
    pub(crate) dropped: Vec<String>,
    /// The columns, stored now or once, that would show what the file hides.
    revealing: Vec<ColumnId>,
    /// The columns, stored now or once, whose numbers are stored by value, and the type of each.
    numbers: Vec<(ColumnId, ColumnType)>,
    shaped: Arc<TableSchema>,
    rows: TableSpec,
    changes: Option<TableSpec>,
    history: Option<TableSpec>,
}

#[derive(PartialEq, Eq, Hash)]
struct Slot {
    /// In the source, or under `compute`.
    name: String,
    origin: ColumnOrigin,
    kind: ColumnType,
    comparison: Comparison,
    source_type: SourceType,
    recipe: Recipe,
    /// Its values, or those that it is made from, must appear in no message.
    secret: bool,
    /// Stored, or read by an expression.
    used: bool,
    /// It is cast to text, so a value that does not fit its column takes the source's text.
    takes_source_text: bool,
    /// The source needs it to generate a column that is used.
    is_operand: bool,
    is_wkb: bool,
    /// What is hidden inside its values, and a line that says so.
    paths: Paths,
    paths_line: u64,
}

#[derive(PartialEq, Eq, Hash)]
enum Recipe {
    AsIs,
    Cast { from: ColumnType },
    Compute(Box<Formula>),
    Constant(String),
}

struct Formula {
    expression: Expression,
    /// The source columns that it reads, also through other formulas.
    sources: Vec<usize>,
    /// Equal for formulas that give the same values, whatever their columns are called.
    meaning: u128,
    /// The slots that it reads with their paths hidden.
    veiled: Vec<usize>,
    secret: bool,
}

/// Compiled expressions cannot be compared, so a formula equals only itself, and slots that have one are never shared.
impl PartialEq for Formula {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Formula {}

impl Hash for Formula {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        self.meaning.hash(state);
    }
}

#[derive(PartialEq, Eq, Hash)]
struct Output {
    slot: usize,
    mask: Option<Mask>,
    /// Empty if it has a mask.
    paths: Paths,
    /// All the forms in which this column has been stored, the present one too.
    forms: Vec<(ColumnId, Shared<Form>)>,
}

impl Slot {
    fn input(&self, at: usize) -> Input {
        let Self { kind, comparison, source_type, .. } = self;
        Input { at, kind: kind.clone(), comparison: comparison.clone(), source_type: source_type.clone() }
    }

    fn meaning(&self) -> String {
        match &self.recipe {
            Recipe::AsIs | Recipe::Constant(_) => format!("{:?} {}", self.origin, self.kind),
            Recipe::Cast { from } => format!("{:?} {from} as {}", self.origin, self.kind),
            Recipe::Compute(formula) => formula.meaning.to_string(),
        }
    }
}

impl TablePlan {
    /// Checks the settings against the table. `lineage` changes only if they hold.
    pub fn compile(settings: &TableSettings<'_>, source: &SourceTable, lineage: &mut Lineage) -> Result<Self> {
        let mut learned = lineage.clone();
        let plan = compile::compile(settings, source, &mut learned).map_err(|error| error.within(&source.name))?;
        learned.respells_keys = plan.may_respell_keys();
        learned.has_srids = plan.needs_srids();
        learned.sql_revision = plan.sql_revision();
        *lineage = learned;
        Ok(plan)
    }

    pub fn rows(&self) -> &TableSpec {
        &self.rows
    }

    pub fn changes(&self) -> Option<&TableSpec> {
        self.changes.as_ref()
    }

    pub fn history(&self) -> Option<&TableSpec> {
        self.history.as_ref()
    }

    /// Whether its source's updates and deletes are ignored. It may have a key all the same.
    pub fn is_append_only(&self) -> bool {
        self.is_append_only
    }

    pub fn is_decoded(&self) -> bool {
        self.decoder.is_some()
    }

    /// `None` if it has neither `where` nor `compute`.
    pub fn sql_revision(&self) -> Option<u32> {
        (self.filter.is_some() || self.has_computed()).then_some(SQL_REVISION)
    }

    /// Transforms rows that were read from the table. Gives them shaped, and their exceptions.
    pub fn shape_rows(&self, rows: Rows) -> Result<(RecordBatch, Vec<RecordBatch>)> {
        let (frame, verdict) = self.compute(self.frame(&rows.batch, &[], rows.bad_values)?)?;
        let shaped = self.output(&frame)?;
        let exceptions = self.exceptions(&frame, &verdict, &shaped, |row| verdict.keeps(row), |_| true)?;
        let kept = verdict.holds.map_or(Ok(shaped.clone()), |holds| keep_rows(&shaped, holds))?;
        Ok((kept, exceptions.into_iter().collect()))
    }

    /// Whether the source does not vouch for the stored key, so that a copy must be checked for duplicates.
    pub fn needs_key_check(&self) -> bool {
        let is_decoded = |slot| self.decoder.is_some() && !self.is_verbatim(slot);
        self.named_key || self.key_slots().into_iter().any(is_decoded)
    }

    /// Whether the source can be asked for a row by its stored key.
    pub fn can_resume(&self) -> bool {
        matches!(self.source.identity, Identity::Key(_))
            && self.source.identity_indices().into_iter().all(|slot| self.is_findable_by(slot))
    }

    /// Whether a wrong row can be put right by reading its key again.
    pub fn can_repair(&self) -> bool {
        let is_keyed = matches!(self.rows.schema.identity, Identity::Key(_));
        is_keyed && self.can_resume() && !(self.is_append_only || self.needs_key_check() || self.expires_by_ingestion())
    }

    /// The distinct old and new keys of shaped changes: as the source has them, and as stored.
    pub fn source_keys(&self, shaped: &Changes) -> Result<(RecordBatch, Vec<Key>)> {
        let positions = self.rows.schema.identity_indices();
        let all = new_and_old(shaped)?.project(&positions)?;
        let mut seen = HashSet::new();
        let distinct = keep_rows(&all, keys_of(all.columns())?.into_iter().map(|key| seen.insert(key)).collect())?;
        self.name_keys(&distinct)
    }

    /// Shaped key columns as the source has them, and the stored keys. [`Self::can_resume`] must hold.
    pub fn name_keys(&self, distinct: &RecordBatch) -> Result<(RecordBatch, Vec<Key>)> {
        let source = self.source.identity_indices().into_iter().map(|at| &self.source.columns[at]);
        let fields = source.map(|column| Field::new(&column.name, column.kind.arrow(), true)).collect_vec();
        let named =
            RecordBatch::try_new(Arc::new(Schema::new(fields)), distinct.columns()[self.origin.len()..].to_vec())?;
        Ok((named, self.keys_of_shaped(distinct.columns())?))
    }

    /// What stored or shaped rows say about the source: no soft-deleted rows, numbers with no declared scale in their
    /// shortest spelling, and NULL in the columns that Alluvia adds.
    pub fn replicated(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        let live = self.live(stored)?;
        let columns = self.rows.schema.columns.iter().zip(&live.columns()[..self.width()]);
        self.with_added(
            &self.shaped,
            columns.map(|(column, values)| self.spell(column.id, values)).try_collect()?,
            None,
        )
    }

    /// The number of stored columns that come from the source or the origin.
    pub(crate) fn width(&self) -> usize {
        self.outputs.len()
    }

    /// Whether the source may have rows that are not stored.
    pub(crate) fn has_filter(&self) -> bool {
        self.decoder.as_ref().and_then(Decoder::client).is_some() || self.filter.is_some() || self.horizon.is_some()
    }

    /// Whether `where` or the expiration reads this source column, also through a computed one.
    pub(crate) fn filters_by(&self, slot: usize) -> bool {
        self.filter.as_ref().is_some_and(|filter| filter.sources.contains(&slot))
            || self.expiring_sources().contains(&slot)
    }

    pub(crate) fn has_expressions(&self) -> bool {
        self.has_filter() || self.has_computed()
    }

    fn has_computed(&self) -> bool {
        self.slots.len() > self.source.columns.len() + self.origin.len()
    }

    pub(crate) fn mask_of(&self, column: usize) -> Option<Mask> {
        self.outputs.get(column)?.mask
    }

    /// A stored column as it is before its mask.
    pub(crate) fn unmasked(&self, column: usize) -> Column {
        let stored = self.rows.schema.columns[column].clone();
        let Some(slot) = self.outputs.get(column).map(|output| &self.slots[output.slot]) else { return stored };
        Column { kind: slot.kind.clone(), comparison: slot.comparison.clone(), ..stored }
    }

    /// The stored rows that are not soft-deleted.
    pub(crate) fn live(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        let Some(deleted_at) = self.deleted_at else { return Ok(stored.clone()) };
        Ok(filter_record_batch(stored, &is_null(stored.column(deleted_at))?)?)
    }

    /// The position of the stored column that holds a slot's values unmasked.
    pub(crate) fn stored_plainly(&self, slot: usize) -> Option<usize> {
        self.outputs.iter().position(|output| output.slot == slot && output.mask.is_none() && output.paths.is_empty())
    }

    /// As [`Self::stored_plainly`], if they are also stored in the slot's own type and spelling.
    pub(crate) fn stored_unchanged(&self, slot: usize) -> Option<usize> {
        self.stored_plainly(slot).filter(|at| self.number_kind(self.rows.schema.columns[*at].id).is_none())
    }

    fn with_added(
        &self,
        schema: &TableSchema,
        mut columns: Vec<ArrayRef>,
        ingested_at: Option<Micros>,
    ) -> Result<RecordBatch> {
        let rows = columns[0].len();
        let never = || new_null_array(&ColumnType::TimestampTz.arrow(), rows);
        columns.extend(self.ingested_at.map(|_| ingested_at.map_or_else(never, |time| same_instant(time, rows))));
        columns.extend(self.deleted_at.map(|_| never()));
        batch_of(schema, columns)
    }
}
