//! All that can change a table's rows, or what the log means by them, without the log saying so.

use std::collections::HashSet;
use std::sync::Arc;

use alluvia_model::{Bounds, Column, ColumnId, Comparison, TableSchema};
use serde::{Deserialize, Serialize};

use super::Generation;
use crate::decode::{Codec, RowsBuilder, rows_builder};

/// A "version" is the transaction that wrote a catalog row, so a change that is undone again still shows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fingerprint {
    pub oid: u32,
    /// The highest column number, counting dropped columns too.
    pub last_attnum: u32,
    /// With no source types, as they say nothing about the stored values.
    pub schema: Arc<TableSchema>,
    /// One for each of the schema's columns.
    pub stamps: Arc<[Stamp]>,
    /// The constraint behind the primary key.
    pub key_constraint: Option<u32>,
    /// The table itself, or else its partitions at every level, in the order of their ids.
    pub parts: Vec<Part>,
    /// The versions of the catalog rows that publish all its changes, and of those that publish its inserts.
    pub membership: [Option<String>; 2],
    /// Changes to its partitions are logged under the root, and truncating one is not logged.
    pub via_root: bool,
    /// Postgres refuses to make it unlogged, as it does for a table that a publication lists.
    pub stays_logged: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stamp {
    pub type_oid: u32,
    pub modifier: i32,
    pub version: u32,
    pub codec: Codec,
    /// Equal where the same stored bytes have the same text.
    pub form: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub label_versions: Vec<(u32, u32)>,
    /// An enum's labels. Like `missing`, they are values, which a masked column must not leave in a checkpoint.
    #[serde(skip)]
    pub labels: Option<Arc<HashSet<String>>>,
    /// What rows older than the column read in it.
    #[serde(skip)]
    pub missing: Option<String>,
    /// Only for a column that the log leaves out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<Box<Generation>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub oid: u32,
    /// The version of the catalog row that attaches it to its parent.
    pub link: u32,
    /// The number of its file, or zero if it only holds other partitions.
    pub file: u32,
    pub toast: u32,
    /// Its columns are in the root's order.
    pub is_aligned: bool,
    /// What it is attached to. Zero for the table itself, and in the first release's positions.
    #[serde(default)]
    pub parent: u32,
    /// Within those of its parent. `None` for a default, and where they are not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<Bounds>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_default: bool,
    /// It was made as a partition, and has been one ever since.
    #[serde(skip)]
    pub is_born: bool,
}

impl Fingerprint {
    pub fn columns(&self) -> impl Iterator<Item = (&Column, &Stamp)> {
        self.schema.columns.iter().zip(self.stamps.iter())
    }

    /// The columns that the log has.
    pub fn logged(&self) -> impl Iterator<Item = &Column> {
        self.columns().filter(|(_, stamp)| stamp.generation.is_none()).map(|(column, _)| column)
    }

    pub fn is_logged(&self, id: ColumnId) -> bool {
        self.schema.index_of(id).is_some_and(|at| self.stamps[at].generation.is_none())
    }

    pub fn part(&self, oid: u32) -> Option<&Part> {
        self.parts.binary_search_by_key(&oid, |part| part.oid).ok().map(|at| &self.parts[at])
    }

    pub fn leaves(&self) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(|part| part.file != 0)
    }

    pub fn is_partitioned(&self) -> bool {
        self.part(self.oid).is_none()
    }

    /// Whether the log's changes to this relation are changes to this table.
    pub fn covers(&self, relation: u32) -> bool {
        relation == self.oid || (!self.via_root && self.part(relation).is_some())
    }

    pub fn membership(&self, append_only: bool) -> Option<&String> {
        self.membership[usize::from(append_only)].as_ref()
    }

    /// Gives a column another type, if there is such a column.
    pub fn retype(&mut self, id: ColumnId, stamp: Stamp, comparison: Comparison) {
        let Some(at) = self.schema.index_of(id) else { return };
        let column = &mut Arc::make_mut(&mut self.schema).columns[at];
        (column.kind, column.comparison) = (stamp.codec.kind(), comparison);
        Arc::make_mut(&mut self.stamps)[at] = stamp;
    }

    pub fn rows_builder(&self) -> RowsBuilder {
        rows_builder(&self.schema, self.stamps.iter().map(|stamp| stamp.codec))
    }
}
