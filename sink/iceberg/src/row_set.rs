//! A generation's rows at one moment, to be read on any thread while the generation moves on.

use std::collections::HashMap;
use std::sync::Arc;

use alluvia_model::{Batches, Result, TableSpec};
use arrow::array::ArrayRef;
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::files::{Condition, StoredFile, examine, read_rows};
use crate::shape::Shape;
use crate::version::{LiveFile, Version};

/// It keeps its files from being removed.
#[derive(Clone)]
pub struct TableVersion(pub(crate) Arc<Version>);

/// Some rows of some data files.
#[derive(Clone)]
pub struct RowSet {
    pub(crate) shape: Arc<Shape>,
    pub(crate) files: Vec<(Arc<StoredFile>, RoaringBitmap)>,
}

impl TableVersion {
    pub fn spec(&self) -> &TableSpec {
        &self.0.shape.spec
    }

    pub fn rows(&self) -> u64 {
        self.0.rows()
    }

    /// What its rows take in their files.
    pub fn bytes(&self) -> u64 {
        self.0.files.values().map(LiveFile::bytes).sum()
    }

    /// Values of a decimal column between which all its others lie, if that can be told without reading it.
    pub fn extremes(&self, column: usize) -> Option<ArrayRef> {
        self.0.extremes(column)
    }

    #[must_use]
    pub fn emptied(&self) -> Self {
        Self(Version::empty(self.0.shape.clone()).into())
    }

    /// Whether a file that both have reads the same in each.
    pub fn reads_as(&self, other: &Self) -> bool {
        self.spec().schema == other.spec().schema && self.0.shape.field_ids == other.0.shape.field_ids
    }

    /// The rows that the other does not have in the same place. It reads nothing.
    pub fn without(&self, other: &Self) -> RowSet {
        let own = |live: &LiveFile| match other.0.files.get(&live.file.id) {
            Some(theirs) if Arc::ptr_eq(&theirs.deleted, &live.deleted) => RoaringBitmap::new(),
            Some(theirs) => &*theirs.deleted - &*live.deleted,
            None => live.file.rows_except(&live.deleted),
        };
        let files = self.0.files.values().map(|live| (live.file.clone(), own(live)));
        RowSet { shape: self.0.shape.clone(), files: files.filter(|(_, rows)| !rows.is_empty()).collect() }
    }

    /// Reads each data file in turn, and says whether it is intact.
    pub fn examine(&self) -> impl Iterator<Item = Result<bool>> {
        self.0.files.values().map(|live| Ok(examine(&live.file)? == Condition::Intact))
    }
}

impl RowSet {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|(_, rows)| rows.len()).sum()
    }

    /// About what they take in their files.
    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|(file, rows)| file.bytes.div_ceil(file.rows.max(1)) * rows.len()).sum()
    }

    /// Their files, by numbers that outlast the process and a move of the warehouse.
    pub fn file_digests(&self) -> Vec<u64> {
        self.files.iter().map(|(file, _)| file.digest()).collect()
    }

    pub fn leave_out(&mut self, others: &Self) {
        let others: HashMap<_, _> = others.files.iter().map(|(file, rows)| (file.id, rows)).collect();
        self.files.retain_mut(|(file, rows)| {
            others.get(&file.id).into_iter().for_each(|others| *rows -= *others);
            !rows.is_empty()
        });
    }

    /// All their columns, and always in the same order. Nothing is read before it is asked for.
    pub fn scan(&self) -> Batches {
        let Self { shape, files } = self.clone();
        let read = files.into_iter().map(move |(file, rows)| read_rows(&file, &shape, &shape.all_columns(), rows));
        Box::new(read.flatten_ok().map(Result::flatten))
    }

    /// Asks about each row in the order of [`Self::scan`].
    pub(crate) fn retain(&mut self, mut is_kept: impl FnMut() -> bool) {
        self.files.retain_mut(|(_, rows)| {
            *rows = rows.iter().filter(|_| is_kept()).collect();
            !rows.is_empty()
        });
    }
}
