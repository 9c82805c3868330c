//! One generation of a table that the stream follows.
//!
//! A table that needs a copy is still owed the changes that the log has. While it has *diverged*, its batches have the
//! newest columns, but each in the type that the rows had when they were written. One that is *ending*, such as a
//! dropped one, has no newer fingerprint to go by: it keeps its last, and is followed as far as its rows fit that.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use alluvia_model::{
    Cause, Changes, Column, ColumnId, Comparison, Error, Event, LogPoint, Result, SourceTable, TableRef, TableSchema,
    Usage,
};
use arrow::array::{ArrayRef, AsArray};
use itertools::Itertools;

use super::batch::Batch;
use super::drift::{self, Drift};
use super::turnover::{Before, Turnover};
use crate::catalog::{Catalog, Fingerprint, Part, Stamp};
use crate::decode::decode_one;
use crate::position::Followed;

pub struct Follower {
    pub table: TableRef,
    pub name: String,
    pub append_only: bool,
    pub since: LogPoint,
    /// The newest fingerprint, whose columns the batches have.
    pub fingerprint: Fingerprint,
    /// After a divergence and up to the horizon: `fingerprint` with the types of the current rows, and former partitions.
    shape: Option<Box<Fingerprint>>,
    pub window: Option<Box<Window>>,
    /// The table as the catalog last had it. `None` before the first look, and once it is dropped.
    pub source: Option<SourceTable>,
    pub diverged: Option<Cause>,
    /// Why it is followed no further than the horizon.
    pub ending: Option<Cause>,
    pub batch: Batch,
    /// The last transaction that changed it.
    pub changed_at: Option<LogPoint>,
    pub usage: Usage,
    /// The engine has been sent the partitions of `fingerprint`.
    pub is_listed: bool,
    /// What the log has shown since the last safe place.
    seen: Seen,
}

/// The stretch of log up to the horizon, somewhere in which the table changed.
pub struct Window {
    pub start: Fingerprint,
    pub defaults: BTreeMap<ColumnId, String>,
    /// See [`Drift::new_files`].
    new_files: BTreeMap<u32, u32>,
    /// Former partitions that are published by themselves, so that the log does not say when their rows were ours.
    strays: BTreeSet<u32>,
    turnover: Turnover,
}

impl Window {
    fn new(start: Fingerprint) -> Self {
        let (defaults, new_files, strays, turnover) = Default::default();
        Self { start, defaults, new_files, strays, turnover }
    }
}

#[derive(Default)]
struct Seen {
    has_rows: bool,
    written_leaves: BTreeSet<u32>,
    /// The most cells that a row has had.
    most_cells: usize,
    /// The last transaction that truncated each leaf.
    truncated_by: BTreeMap<u32, u32>,
    /// Enum values that were not in the fingerprint when they came.
    new_labels: HashSet<(ColumnId, String)>,
}

impl Follower {
    pub fn new(followed: Followed) -> Self {
        let Followed { table, name, append_only, since, fingerprint, diverged } = followed;
        let (shape, window, source, ending, changed_at, usage, is_listed, seen) = Default::default();
        let batch = Batch::new(&fingerprint);
        Self {
            table,
            name,
            append_only,
            since,
            fingerprint,
            shape,
            window,
            source,
            diverged,
            ending,
            batch,
            changed_at,
            usage,
            is_listed,
            seen,
        }
    }

    pub fn followed(&self) -> Followed {
        let Self { table, append_only, since, .. } = *self;
        let (name, mut fingerprint, diverged) = (self.name.clone(), self.fingerprint.clone(), self.diverged.clone());
        fingerprint.keep_bounds_on(&self.usage.plain_columns);
        Followed { table, name, append_only, since, fingerprint, diverged }
    }

    /// Takes the table as the catalog has it now, and gives it as it was before.
    pub fn replace_source(&mut self, mut source: Option<SourceTable>) -> Option<SourceTable> {
        if let Some((source, earlier)) = source.as_mut().zip(self.source.as_ref()) {
            share_if_equal(&mut source.schema, &earlier.schema);
        }
        std::mem::replace(&mut self.source, source)
    }

    /// The columns that the batches have, and the relations that their rows come from.
    pub fn shape(&self) -> &Fingerprint {
        self.shape.as_deref().unwrap_or(&self.fingerprint)
    }

    pub fn covers(&self, relation: u32) -> bool {
        self.shape().covers(relation) || (!self.fingerprint.via_root && self.part(relation).is_some())
    }

    /// Also one that has left in the window, since its rows may be still to come.
    pub fn part(&self, oid: u32) -> Option<&Part> {
        self.shape().part(oid).or_else(|| self.departed().find(|part| part.oid == oid))
    }

    fn departed(&self) -> impl Iterator<Item = &Part> {
        self.window.iter().flat_map(|window| window.turnover.departed())
    }

    pub fn is_stray(&self, relation: u32) -> bool {
        self.window.as_ref().is_some_and(|window| window.strays.contains(&relation))
    }

    /// The fingerprint at the last safe place.
    pub fn start(&self) -> &Fingerprint {
        self.window.as_ref().map_or(&self.fingerprint, |window| &window.start)
    }

    pub fn before(&self) -> Before<'_> {
        let has_rows = self.seen.has_rows || !self.batch.is_empty();
        Before { start: self.start(), last: &self.fingerprint, has_rows }
    }

    /// The partitions that have left or joined in the window, unless the table needs a copy anyway.
    pub fn turnover(&self) -> Option<&Turnover> {
        Some(&self.window.as_ref()?.turnover).filter(|_| self.diverged.is_none() && self.ending.is_none())
    }

    pub fn turnover_mut(&mut self) -> Option<&mut Turnover> {
        Some(&mut self.window.as_mut()?.turnover).filter(|_| self.diverged.is_none() && self.ending.is_none())
    }

    /// Whether a relation's rows bear on the turnover.
    pub fn guards(&self, relation: u32) -> bool {
        self.turnover().is_some_and(|turnover| match self.fingerprint.via_root {
            true => !turnover.arrivals.is_empty(),
            false => {
                turnover.arrival_of(relation).is_some()
                    || turnover.departure_of(relation).is_some()
                    || turnover.emptied.iter().any(|(leaf, _)| *leaf == relation)
                    || turnover.may_be_succeeded_by(relation, self.start(), &self.fingerprint)
            }
        })
    }

    pub fn has_generated(&self) -> bool {
        self.shape().stamps.iter().any(|stamp| stamp.generation.is_some())
    }

    /// Whether the rows up to the horizon are wanted only as events, and need not keep a replica exact.
    pub fn is_loose(&self) -> bool {
        self.shape.is_some() || self.ending.is_some()
    }

    /// The event that says what the next batches have, if it has diverged.
    pub fn divergence(&self) -> Option<Event> {
        let source = self.source.clone()?;
        let source = SourceTable { schema: self.shape().schema.typed_as(&source.schema).into(), ..source };
        Some(Event::Diverged { table: self.table, source, cause: self.diverged.clone()? })
    }

    pub fn is_ambiguous(&self) -> bool {
        self.window.as_ref().is_some_and(|window| drift::is_ambiguous(&window.start, &self.fingerprint))
    }

    /// The [widest layout](drift::widest_layout) of the window, and whether a row has come in it.
    pub fn widest_layout(&self) -> Option<(Vec<&Column>, bool)> {
        let widest = drift::widest_layout(self.start(), &self.fingerprint)?;
        let has_come = self.seen.most_cells == widest.len();
        Some((widest, has_come))
    }

    pub fn note_cells(&mut self, count: usize) {
        self.seen.most_cells = self.seen.most_cells.max(count);
    }

    pub fn note_written(&mut self, leaf: u32) {
        self.seen.written_leaves.insert(leaf);
    }

    /// Notes a Truncate message that names some of the table. Says whether it empties all of it.
    pub fn note_truncate(&mut self, relations: &[u32], xid: u32) -> bool {
        let own: Vec<_> = relations.iter().filter(|leaf| self.covers(**leaf)).map(|leaf| (*leaf, xid)).collect();
        self.seen.truncated_by.extend(own);
        // A leaf that is new in the window may not have existed yet.
        let mut filled = self.start().leaves().map(|leaf| &leaf.oid).chain(&self.seen.written_leaves);
        relations.contains(&self.fingerprint.oid) || filled.all(|leaf| relations.contains(leaf))
    }

    pub fn take_changes(&mut self) -> Result<Option<Changes>> {
        let shape = self.shape.as_deref().unwrap_or(&self.fingerprint);
        let Some(changes) = self.batch.finish(self.table)? else { return Ok(None) };
        self.seen.has_rows = true;
        for ((column, stamp), values) in shape.columns().zip(changes.rows.columns()) {
            let Some(known) = &stamp.labels else { continue };
            let mut values = values;
            while let Some(list) = values.as_list_opt::<i32>() {
                values = list.values();
            }
            let new: HashSet<_> =
                values.as_string::<i32>().iter().flatten().filter(|label| !known.contains(*label)).collect();
            self.seen.new_labels.extend(new.into_iter().map(|label| (column.id, label.to_owned())));
        }
        Ok(Some(changes))
    }

    /// Takes a new fingerprint, with the batch empty if the drift needs a horizon. Gives what old rows read in the
    /// columns that it adds. Fails with `Recopy`.
    pub fn adopt(&mut self, mut fingerprint: Fingerprint, drift: Drift) -> Result<Vec<(ColumnId, ArrayRef)>> {
        share_if_equal(&mut fingerprint.schema, &self.fingerprint.schema);
        let old = std::mem::replace(&mut self.fingerprint, fingerprint);
        if !drift.needs_horizon {
            self.batch.set_generators(self.shape.as_deref().unwrap_or(&self.fingerprint));
            return Ok(Vec::new());
        }
        self.batch = Batch::new(&self.fingerprint);
        let last_attnum = old.last_attnum;
        let window = self.window.get_or_insert_with(|| Box::new(Window::new(old)));
        window.new_files.extend(drift.new_files);
        window.turnover.extend(drift.turnover);
        let mut defaults = Vec::new();
        for (column, stamp) in self.fingerprint.columns().filter(|(column, _)| column.id.0 > last_attnum) {
            let Some(text) = &stamp.missing else { continue };
            let unheld =
                || Error::recopy(format!("`{}` was added with a default that its type cannot hold", column.name));
            defaults.push((column.id, decode_one(stamp.codec, text.as_bytes())?.ok_or_else(unheld)?));
            window.defaults.insert(column.id, text.clone());
        }
        if self.seen.has_rows && self.is_ambiguous() && self.widest_layout().is_none() {
            return Err(Error::recopy(ambiguous_rows().what));
        }
        // Rows that are logged under the root do not say which of two leaves with the same bounds they are of.
        let is_succeeded = |turnover: &Turnover| {
            self.fingerprint
                .leaves()
                .any(|leaf| turnover.may_be_succeeded_by(leaf.oid, self.start(), &self.fingerprint))
        };
        if self.fingerprint.via_root && self.turnover().is_some_and(is_succeeded) {
            return Err(Error::recopy("a partition was detached or dropped, and another may have taken its place"));
        }
        Ok(defaults)
    }

    /// Takes a new fingerprint that the stored rows do not match, with the batch empty. Its columns keep the types that
    /// they had until rows come in others, but for those in `retyped`.
    pub fn loosen(&mut self, fingerprint: Fingerprint, retyped: Vec<(ColumnId, Stamp, Comparison)>) {
        let (earlier, mut shape) = (self.shape(), fingerprint.clone());
        // The first release read every array as one of a single dimension.
        let is_nested_now = |id, stamp: &Stamp| {
            let now = fingerprint.schema.index_of(id).map(|at| &fingerprint.stamps[at]);
            now.is_some_and(|now| now.type_oid == stamp.type_oid && now.codec.dimensions() > stamp.codec.dimensions())
        };
        let kept = earlier.columns().filter(|(column, stamp)| !is_nested_now(column.id, stamp));
        let kept = kept.map(|(column, stamp)| (column.id, stamp.clone(), column.comparison.clone()));
        kept.chain(retyped).for_each(|(id, stamp, comparison)| shape.retype(id, stamp, comparison));
        shape.follow_generations(&fingerprint);
        let former = earlier.parts.iter().chain(self.departed()).unique_by(|part| part.oid);
        shape.parts.extend(former.filter(|part| fingerprint.part(part.oid).is_none()).cloned());
        shape.parts.sort_unstable_by_key(|part| part.oid);
        self.batch = Batch::new(&shape);
        self.shape = Some(Box::new(shape));
        let old = std::mem::replace(&mut self.fingerprint, fingerprint);
        self.window.get_or_insert_with(|| Box::new(Window::new(old)));
    }

    /// Notes the strays among the former partitions. Says whether rows of one have been taken for the table's.
    pub fn note_strays(&mut self, catalog: &Catalog) -> bool {
        let known = self.shape().parts.iter().chain(self.departed()).filter(|part| part.file != 0).map(|leaf| leaf.oid);
        let strays = known.filter(|oid| self.fingerprint.part(*oid).is_none() && catalog.publishes(*oid)).collect_vec();
        let Some(window) = &mut self.window else { return false };
        window.strays.extend(strays);
        !window.strays.is_disjoint(&self.seen.written_leaves)
    }

    /// Ends the window at a safe place, with the batch empty. Says whether [`Self::divergence`] must be sent.
    pub fn settle(&mut self) -> bool {
        let doubt = self.take_doubt().filter(|_| self.diverged.is_none());
        let shape = self.shape.take();
        if shape.is_some() {
            self.batch = Batch::new(&self.fingerprint);
        }
        let is_news = doubt.is_some() || shape.is_some_and(|shape| shape.schema != self.fingerprint.schema);
        self.diverged = doubt.or(self.diverged.take());
        is_news
    }

    /// The reason, if what the log has shown since the last safe place means that the table needs a copy after all.
    fn take_doubt(&mut self) -> Option<Cause> {
        let is_unsettled = self.is_ambiguous() && !self.widest_layout().is_some_and(|(_, has_come)| has_come);
        let seen = std::mem::take(&mut self.seen);
        let new_files = self.window.take().map(|window| window.new_files).unwrap_or_default();
        if new_files.iter().any(|(leaf, maker)| seen.truncated_by.get(leaf) != Some(maker)) {
            return Some(drift::unlogged_rewrite());
        }
        if is_unsettled && seen.has_rows {
            return Some(ambiguous_rows());
        }
        // A label that was added and renamed between two looks shows in no fingerprint.
        let is_gone = |(id, label): &(ColumnId, String)| {
            let labels =
                self.fingerprint.schema.index_of(*id).and_then(|at| self.fingerprint.stamps[at].labels.as_ref());
            labels.is_some_and(|labels| !labels.contains(label))
        };
        seen.new_labels.iter().any(is_gone).then(|| Cause::plain("an enum label was renamed"))
    }
}

/// The engine still holds the earlier schema, so an equal one would be a second copy.
fn share_if_equal(schema: &mut Arc<TableSchema>, earlier: &Arc<TableSchema>) {
    if schema == earlier {
        schema.clone_from(earlier);
    }
}

pub fn ambiguous_rows() -> Cause {
    Cause::plain("rows changed between schema changes, and the log does not say on which side of them")
}

pub fn stray_rows() -> Cause {
    Cause::plain("a partition was detached, and the log does not say whether its rows changed before or after")
}
