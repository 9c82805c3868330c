//! The difference between two published states of a table.
//!
//! Why it is exact. Files never change, so the rows of a later snapshot are those of an earlier one, less the rows of
//! files that have left and the positions deleted since, plus the live rows of files that have come. That is an
//! equation of multisets, and holds whatever lay between: updates, a rewrite, a truncation or a new generation. Both
//! sides are read with the present columns and then cancelled by value, so a row that only moved is not sent.
//!
//! A column that is added with a stated default changes every row and no file. Then all the earlier rows are removed,
//! with NULL there as a target has them, and all the present ones are added.

use std::sync::Arc;

use alluvia_disk::{Counter, Entry, MemoryBudget};
use alluvia_model::{Identity, Result, TableSchema, TableSpec};
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, Rows, SortField};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::route::{self, Leg, Piece};
use crate::view::TableView;
use crate::write::{CHUNK_BYTES, CHUNK_ROWS};

/// A published state of a table. Targets store it, under their own format's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub snapshot: Option<i64>,
    last_field: i32,
    /// A digest of the key, and of the ids, names and defaults of the columns.
    columns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Removed,
    /// Removed, and the next row is added under the same key.
    Replaced,
    Added,
}

/// Some of the rows that differ. No key is in two of these. An empty one only shows that the work goes on.
pub struct Difference {
    pub rows: RecordBatch,
    pub sides: Vec<Side>,
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(Difference) -> Result<()>;

#[derive(Clone)]
pub struct Diff {
    pub(super) view: TableView,
    pub(super) memory: MemoryBudget,
    mark: Mark,
    /// `None` if the earlier state is of no use.
    legs: Option<Vec<Leg>>,
    /// A snapshot all of whose rows are removed before the legs, and the table as that is to be read.
    outdated: Option<(i64, TableView)>,
}

/// The positions of the columns that no two rows share, if there are such. They may hold NULL.
pub fn row_key(schema: &TableSchema) -> Option<Vec<usize>> {
    let Identity::Key(key) = &schema.identity else { return None };
    let columns = schema.identity_indices();
    // A table of history has one version of a row for each `_valid_to`. What is joined to a keyless table repeats.
    let is_in_key = |name| schema.index_named(name).map(|at| columns.contains(&at));
    let is_history = (is_in_key("_valid_to"), is_in_key("_is_current")) == (Some(true), Some(false));
    // A unique part of the key would not do, as rows with NULL there may repeat.
    let is_unique = !key.is_empty() && schema.unique.contains(key);
    (is_history || is_unique).then_some(columns)
}

impl Diff {
    /// From a mark to the view. With no mark, or one that has expired, or once a column has been dropped or renamed or
    /// the key has changed, it is the whole table.
    pub fn new(view: TableView, from: Option<Mark>, memory: &MemoryBudget) -> Result<Self> {
        let metadata = view.metadata()?;
        let last_field = view.field_ids().iter().copied().max().unwrap_or(0);
        let snapshot = metadata.current_snapshot().map(|snapshot| snapshot.snapshot_id);
        let mark = Mark { snapshot, last_field, columns: columns_digest(&view, last_field) };
        let from = from.filter(|from| from.columns == columns_digest(&view, from.last_field));
        let (mut legs, mut outdated) = (from.and_then(|from| route::legs(&metadata, from.snapshot?)), None);
        if let Some(Mark { snapshot: Some(earlier), last_field, .. }) = from.filter(|_| legs.is_some()) {
            let known = view.defaults().up_to(last_field);
            if known.len() < view.defaults().len() {
                legs = Some(snapshot.map(|to| (None, to)).into_iter().collect());
                outdated = Some((earlier, view.with_defaults(&known)?));
            }
        }
        Ok(Self { view, memory: memory.clone(), mark, legs, outdated })
    }

    pub fn spec(&self) -> &TableSpec {
        self.view.spec()
    }

    /// The id that each column keeps when it is renamed.
    pub fn field_ids(&self) -> &[i32] {
        self.view.field_ids()
    }

    /// Returns the state that the diff leads to.
    pub fn mark(&self) -> Mark {
        self.mark
    }

    /// Whether it adds every row, and whatever a target has of the table must go.
    pub fn is_whole(&self) -> bool {
        self.legs.is_none()
    }

    /// Returns the diff from no rows at all, for a target that cannot build on what it has.
    #[must_use]
    pub fn whole(&self) -> Self {
        Self { legs: None, outdated: None, ..self.clone() }
    }

    /// Returns the snapshots that the diff reads.
    pub fn snapshots(&self) -> impl Iterator<Item = i64> {
        let ends = [self.outdated.as_ref().map(|(snapshot, _)| *snapshot), self.mark.snapshot];
        self.legs.iter().flatten().flat_map(|(from, to)| [*from, Some(*to)]).chain(ends).flatten()
    }

    /// Visits the rows that differ. In a table with no [`row_key`], each stands for one copy of its row.
    pub fn read(&self, visit: Visit<'_>) -> Result<()> {
        let (schema, pieces) = (&self.spec().schema, self.pieces()?);
        if pieces.iter().map(|piece| piece.is_added).all_equal() {
            for piece in pieces {
                let side = if piece.is_added { Side::Added } else { Side::Removed };
                piece.read()?.try_for_each(|rows| {
                    rows.and_then(|rows| visit(Difference { sides: vec![side; rows.num_rows()], rows }))
                })?;
            }
            return Ok(());
        }

        let (codec, is_keyed) = (Codec::new(schema.arrow())?, row_key(schema).is_some());
        let mut counter = Counter::new(&self.memory, sum);
        for piece in pieces {
            let counts = [if piece.is_added { 1 } else { -1 }, 0];
            for rows in piece.read()? {
                let rows = rows?;
                let keys = is_keyed.then(|| schema.keys(&rows)).transpose()?;
                for (at, row) in codec.encode(&rows)?.iter().enumerate() {
                    let (id, bytes) = (xxh3_128(row.data()), row.data().to_vec());
                    counter.add(Entry { group: keys.as_ref().map_or(id, |keys| keys[at]), id, counts, bytes })?;
                }
                visit(Difference::none(schema.arrow()))?;
            }
        }
        counter.drain(&mut |entries| {
            let sides = entries.iter().enumerate().flat_map(|(at, entry)| {
                let side = match entries.get(at + 1) {
                    _ if entry.counts[0] > 0 => Side::Added,
                    Some(next) if next.group == entry.group && next.counts[0] > 0 => Side::Replaced,
                    _ => Side::Removed,
                };
                std::iter::repeat_n((&*entry.bytes, side, ()), entry.counts[0].unsigned_abs() as usize)
            });
            codec.decode(sides, |difference, _| visit(difference))
        })
    }

    pub(super) fn pieces(&self) -> Result<Vec<Piece>> {
        let whole = || self.mark.snapshot.map(|to| (None, to)).into_iter().collect();
        let legs = self.legs.clone().unwrap_or_else(whole);
        let outdated = self.outdated.as_ref().map(|(snapshot, view)| view.files_at(Some(*snapshot))).transpose()?;
        let removed = outdated.iter().flat_map(|files| files.iter()).map(|file| Piece::live(file, false));
        removed.chain(legs.into_iter().map(|leg| route::pieces(&self.view, leg)).flatten_ok()).collect()
    }
}

impl Difference {
    pub(super) fn none(schema: SchemaRef) -> Self {
        Self { rows: RecordBatch::new_empty(schema), sides: Vec::new() }
    }
}

pub(super) fn sum(earlier: [i64; 2], later: [i64; 2]) -> [i64; 2] {
    [earlier[0] + later[0], earlier[1] + later[1]]
}

/// Of the columns up to a field id. An added column has a greater id, and leaves it as it is.
fn columns_digest(view: &TableView, last_field: i32) -> u64 {
    let (schema, ids) = (&view.spec().schema, view.field_ids());
    let columns = ids.iter().zip(&schema.columns).filter(|(id, _)| **id <= last_field);
    let columns: Vec<_> = columns.map(|(id, column)| (id, &column.name)).sorted().collect();
    let key: Vec<_> = row_key(schema).into_iter().flatten().map(|at| ids[at]).collect();
    let (mut all, defaults) = (serde_json::json!([key, columns]).to_string(), view.defaults().up_to(last_field));
    // A table that becomes a merged one loses its defaults. Targets have digests of tables with none stored.
    all.extend((!defaults.is_empty()).then(|| serde_json::json!(defaults).to_string()));
    xxh3_64(all.as_bytes())
}

/// Rows as bytes that are equal when the rows are.
pub(super) struct Codec {
    schema: SchemaRef,
    converter: RowConverter,
}

impl Codec {
    pub fn new(schema: SchemaRef) -> Result<Self> {
        let fields = schema.fields().iter().map(|field| SortField::new(field.data_type().clone()));
        Ok(Self { converter: RowConverter::new(fields.collect())?, schema })
    }

    pub fn encode(&self, rows: &RecordBatch) -> Result<Rows> {
        Ok(self.converter.convert_columns(rows.columns())?)
    }

    /// Visits the rows in chunks, at least once, each with what came beside its rows.
    pub fn decode<'a, T>(
        &self,
        rows: impl Iterator<Item = (&'a [u8], Side, T)>,
        mut visit: impl FnMut(Difference, Vec<T>) -> Result<()>,
    ) -> Result<()> {
        let (parser, mut rows) = (self.converter.parser(), rows.peekable());
        loop {
            let (mut chunk, mut sides, mut others, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
            while (chunk.len() < CHUNK_ROWS && bytes < CHUNK_BYTES) || sides.last() == Some(&Side::Replaced) {
                let Some((row, side, other)) = rows.next() else { break };
                bytes += row.len();
                chunk.push(parser.parse(row));
                sides.push(side);
                others.push(other);
            }
            let columns = self.converter.convert_rows(chunk)?.into_iter().zip(self.schema.fields());
            let columns: Vec<ArrayRef> =
                columns.map(|(column, field)| cast(&column, field.data_type())).try_collect()?;
            visit(Difference { rows: RecordBatch::try_new(Arc::clone(&self.schema), columns)?, sides }, others)?;
            if rows.peek().is_none() {
                return Ok(());
            }
        }
    }
}
