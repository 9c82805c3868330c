//! A table's rows at one moment: its data files, and the rows deleted from each.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use alluvia_model::{Batches, ColumnType};
use arrow::array::{ArrayRef, Decimal128Array};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::conversion::{Conversion, Fill};
use crate::files::{self, FileId, StoredFile};
use crate::format::Value;
use crate::names;
use crate::partition::Partition;
use crate::shape::Shape;

#[derive(Clone)]
pub struct LiveFile {
    pub file: Arc<StoredFile>,
    pub deleted: Arc<RoaringBitmap>,
    /// The latest of the files that first brought its rows into the table: itself, unless it is a rewrite.
    pub ingested: FileId,
    /// When ingestion last added or deleted one of its rows.
    pub changed_at: Instant,
}

/// Cloned at the first write after a seal; the files and their bitmaps stay shared until they change.
#[derive(Clone)]
pub struct Version {
    pub shape: Arc<Shape>,
    pub files: BTreeMap<FileId, LiveFile>,
}

impl LiveFile {
    pub fn new(file: Arc<StoredFile>) -> Self {
        Self { ingested: file.id, file, deleted: Arc::default(), changed_at: Instant::now() }
    }

    pub fn rows(&self) -> u64 {
        self.file.rows - self.deleted.len()
    }

    /// The share of the file that its live rows take.
    pub fn bytes(&self) -> u64 {
        (u128::from(self.file.bytes) * u128::from(self.rows()) / u128::from(self.file.rows.max(1))) as u64
    }

    pub fn is_staged(&self) -> bool {
        self.file.partition.scheme.is_empty() && names::is_staged(self.file.location())
    }
}

impl Version {
    pub fn empty(shape: Arc<Shape>) -> Self {
        Self { shape, files: BTreeMap::new() }
    }

    pub fn add(&mut self, files: &[Arc<StoredFile>]) {
        self.files.extend(files.iter().map(|file| (file.id, LiveFile::new(file.clone()))));
    }

    /// A file leaves the table with its last row.
    pub fn delete(&mut self, file: FileId, rows: &RoaringBitmap) {
        let Some(live) = self.files.get_mut(&file) else { return };
        *Arc::make_mut(&mut live.deleted) |= rows;
        live.changed_at = Instant::now();
        if live.rows() == 0 {
            self.files.remove(&file);
        }
    }

    pub fn rows(&self) -> u64 {
        self.files.values().map(LiveFile::rows).sum()
    }

    /// A column that was added and dropped between two commits is in its files, and in no schema.
    pub fn highest_field_id(&self) -> i32 {
        let stored = self.files.values().flat_map(|live| live.file.metrics.field_ids());
        let Conversion { fills, gone } = &self.shape.conversion;
        let converted = fills.iter().map(|(field, _)| *field).chain(gone.iter().copied());
        stored.chain(converted).fold(self.shape.iceberg.highest_field_id(), i32::max)
    }

    /// Whether a file must be rewritten before its shape can do without its conversion.
    pub fn is_unconverted(&self, live: &LiveFile) -> bool {
        let (shape, stored) = (&self.shape, || live.file.metrics.field_ids());
        let is_filled = |(field, _): &(i32, Fill)| {
            let own = shape.field_ids.iter().position(|id| id == field).map(|at| shape.fields_of(at));
            own.is_some_and(|own| !stored().any(|id| own.contains(&id)))
        };
        shape.conversion.fills.iter().any(is_filled) || shape.conversion.gone.iter().any(|gone| stored().contains(gone))
    }

    /// The least and the greatest value that each file has in a decimal column, in its deleted rows too. `None` unless
    /// the statistics tell them all.
    pub fn extremes(&self, column: usize) -> Option<ArrayRef> {
        let (field, kind) = (self.shape.field_ids[column], &self.shape.spec.schema.columns[column].kind);
        let ColumnType::Decimal { .. } = kind else { return None };
        let (mut extremes, is_filled) = (Vec::new(), self.shape.conversion.chain(field).next().is_some());
        for LiveFile { file, .. } in self.files.values() {
            let metrics = self.shape.metrics(file, field);
            // Another engine need not say which columns its files have.
            let lacks_it = metrics.bytes.is_none() && !is_filled && names::Origin::of(file.location()).is_some();
            if lacks_it || metrics.nulls == Some(file.rows) {
                continue;
            }
            for bound in [metrics.lower, metrics.upper] {
                let Value::Integer(digits) = Value::decode(&bound?, kind)? else { return None };
                extremes.push(digits);
            }
        }
        Some(Arc::new(Decimal128Array::from(extremes).with_data_type(kind.arrow())))
    }

    pub fn has_layout_of(&self, live: &LiveFile) -> bool {
        live.file.partition.scheme == self.shape.scheme && live.file.sorted_by.starts_with(&self.shape.sorted_by)
    }

    pub fn partitions(&self) -> HashMap<&Partition, Vec<&LiveFile>> {
        self.files.values().into_group_map_by(|live| &*live.file.partition)
    }

    pub fn by_partition(&self) -> impl Iterator<Item = &LiveFile> {
        self.partitions().into_values().sorted_by_key(|files| files[0].file.id).flatten()
    }

    /// Partition after partition.
    pub fn scan(&self, columns: &[usize]) -> Batches {
        let files: Vec<_> = self.by_partition().map(|live| Ok((live.file.clone(), live.deleted.clone()))).collect();
        files::scan(files.into_iter(), self.shape.clone(), columns)
    }
}
