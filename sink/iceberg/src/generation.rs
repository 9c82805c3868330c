//! One generation of a table, with the writes that are not sealed yet.

use std::collections::HashMap;
use std::sync::Arc;

use alluvia_model::{ColumnId, Delta, Error, Fetched, Identity, Key, Result, TableRef, row_bytes};
use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::files::{FileId, open_rows};
use crate::index::{Hit, KeyIndex};
use crate::member;
use crate::names::Folder;
use crate::row_lineage::keeping_lineage;
use crate::shape::Shape;
use crate::threads::writing_threads;
use crate::version::Version;
use crate::write::{Destination, Loaded, Loader, Output, Scatter, Written};

/// All that a rollback restores.
#[derive(Clone)]
pub struct Contents {
    pub version: Arc<Version>,
    pub index: Option<Arc<KeyIndex>>,
    /// The part of an unpublished generation that survives a restart.
    pub loaded: Option<Arc<Version>>,
    /// Seals make the version durable, but readers keep the one that was last published.
    pub is_withheld: bool,
    /// It has only a part of some transaction, so readers wait for the rest.
    pub is_partial: bool,
}

impl Contents {
    pub fn new(version: Arc<Version>, index: Option<Arc<KeyIndex>>) -> Self {
        Self { version, index, loaded: None, is_withheld: false, is_partial: false }
    }

    /// Whether derived tables have its writes. They go ahead of the readers that are kept waiting, except in
    /// a merged table, whose columns are those that readers see of all its members.
    pub fn is_followed(&self) -> bool {
        let shape = &self.version.shape;
        !(self.is_withheld || ((shape.is_converting() || self.is_partial) && shape.spec.layout.is_member()))
    }
}

pub struct Generation {
    pub table: TableRef,
    pub name: String,
    pub folder: Folder,
    pub current: Contents,
    pub sealed: Contents,
    /// Why nothing can be read or written, until another generation takes this one's place.
    pub damage: Option<Error>,
    /// Published as of the last cut.
    pub is_published: bool,
    pub scatter: Scatter,
    pub stages_deltas: bool,
}

impl Generation {
    pub fn new(table: TableRef, name: String, folder: Folder, contents: Contents) -> Self {
        let (is_published, sealed) = (contents.loaded.is_none(), contents.clone());
        let (scatter, stages_deltas) = Default::default();
        Self { table, name, folder, current: contents, sealed, damage: None, is_published, scatter, stages_deltas }
    }

    pub fn shape(&self) -> &Arc<Shape> {
        &self.current.version.shape
    }

    pub fn destination(&self) -> Destination {
        self.destination_with(self.shape().clone(), self.current.index.clone())
    }

    pub fn destination_with(&self, shape: Arc<Shape>, index: Option<Arc<KeyIndex>>) -> Destination {
        let mut folder = self.folder.clone();
        folder.member = shape.spec.layout.is_member().then_some(self.table.id);
        Destination { folder, shape, index }
    }

    pub fn is_promoted(&self) -> bool {
        !self.is_published && self.current.loaded.is_none()
    }

    /// Whether a seal would write anything for it.
    pub fn has_changes(&self) -> bool {
        match (&self.current.loaded, &self.sealed.loaded) {
            _ if self.current.is_withheld != self.sealed.is_withheld => true,
            _ if self.current.is_partial != self.sealed.is_partial => true,
            (Some(now), Some(before)) => !Arc::ptr_eq(now, before),
            (None, None) => !Arc::ptr_eq(&self.current.version, &self.sealed.version),
            _ => true,
        }
    }

    pub fn rollback(&mut self) {
        self.restore(self.sealed.clone());
    }

    pub fn restore(&mut self, contents: Contents) {
        self.current = contents;
        self.current.index.iter().for_each(|index| index.expect_gaps());
    }

    fn index(&self) -> Result<&KeyIndex> {
        self.current.index.as_deref().ok_or_else(|| Error::bug("a row of an append-only table was looked up"))
    }

    pub fn has_duplicate_keys(&self) -> Result<bool> {
        self.current.index.as_ref().map_or(Ok(false), |index| index.has_duplicates(&self.current.version))
    }

    /// The live rows that have these keys, which may be in any order. Of equal keys, only one is hit.
    pub fn find(&self, keys: &[Key]) -> Result<Vec<Hit>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let order = (0..keys.len() as u32).sorted_unstable_by_key(|at| keys[*at as usize]);
        let order: Vec<u32> = order.dedup_by(|a, b| keys[*a as usize] == keys[*b as usize]).collect();
        let sorted: Vec<Key> = order.iter().map(|at| keys[*at as usize]).collect();
        let mut hits = self.index()?.probe(&self.current.version, &sorted)?;
        hits.iter_mut().for_each(|hit| hit.key = order[hit.key as usize]);
        Ok(hits)
    }

    /// `None` if the rows take more than `max_bytes`.
    pub fn fetch(&self, keys: &[Key], columns: &[usize], max_bytes: usize) -> Result<Option<Fetched>> {
        let mut hits = self.find(keys)?;
        hits.sort_unstable_by_key(|hit| (hit.file, hit.row));
        let (mut batches, mut room) = (Vec::new(), max_bytes);
        for hits in hits.chunk_by(|a, b| a.file == b.file) {
            let (file, rows) = (&self.current.version.files[&hits[0].file].file, hits.iter().map(|hit| hit.row));
            let rows = open_rows(file, self.shape(), columns, rows.collect())?;
            if rows.has_row_over(max_bytes) {
                return Ok(None);
            }
            for batch in rows {
                let batch = batch?;
                let Some(left) = room.checked_sub(row_bytes(batch.columns(), 0..batch.num_rows())) else {
                    return Ok(None);
                };
                room = left;
                batches.push(batch);
            }
        }
        let rows = concat_batches(&Arc::new(self.shape().arrow.project(columns)?), &batches)?;
        Ok(Some(Fetched { rows, key_indices: hits.iter().map(|hit| hit.key).collect() }))
    }

    /// Changes nothing if it fails.
    pub fn apply(&mut self, Delta { upserts, deletes, keys, .. }: Delta, memory_bytes: usize) -> Result<()> {
        let schema = &self.shape().spec.schema;
        let keys = match keys {
            _ if self.current.index.is_none() || upserts.num_rows() == 0 => Vec::new(),
            Some(keys) => {
                debug_assert_eq!(keys, schema.keys(&upserts)?, "a delta carries keys that are not its rows'");
                keys
            }
            None => schema.keys(&upserts)?,
        };
        let replaced = self.replaced_rows(&keys, deletes)?;
        if replaced.is_empty() && upserts.num_rows() == 0 {
            return Ok(());
        }
        let output = Output::new(self.destination(), memory_bytes, writing_threads());
        // The first delta may be the only one.
        let scatter = (self.stages_deltas && !self.current.version.files.is_empty()).then_some(&self.scatter);
        output.write_or_stage(upserts, self.current.index.as_ref().map(|_| std::slice::from_ref(&keys)), scatter)?;
        let written = output.finish()?;
        let version = Arc::make_mut(&mut self.current.version);
        replaced.iter().for_each(|(file, rows)| version.delete(*file, rows));
        add(version, self.current.index.as_ref(), written);
        Ok(())
    }

    fn replaced_rows(&self, upserted: &[Key], mut keys: Vec<Key>) -> Result<HashMap<FileId, RoaringBitmap>> {
        let schema = &self.shape().spec.schema;
        if matches!(schema.identity, Identity::Key(_)) && !self.current.version.files.is_empty() {
            keys.extend(upserted);
        }
        if keys.is_empty() {
            return Ok(HashMap::new());
        }
        keys.sort_unstable();
        let is_whole_row = schema.identity == Identity::WholeRow;
        let copies = keys.chunk_by(|a, b| a == b).map(<[Key]>::len);
        let mut unfound: Vec<usize> = if is_whole_row { copies.collect() } else { Vec::new() };
        keys.dedup();
        let mut hits = self.index()?.probe(&self.current.version, &keys)?;
        if is_whole_row {
            hits.retain(|hit| {
                let unfound = &mut unfound[hit.key as usize];
                unfound.checked_sub(1).map(|fewer| *unfound = fewer).is_some()
            });
            // A withheld version is known to differ from its source.
            if !self.current.is_withheld && unfound.iter().any(|copies| *copies > 0) {
                return Err(Error::recopy("the source changed a row that the warehouse does not have"));
            }
        }
        let mut by_file = hashbrown::HashMap::<FileId, Vec<u32>>::new();
        hits.iter().for_each(|hit| by_file.entry(hit.file).or_default().push(hit.row));
        Ok(by_file.into_iter().map(|(file, rows)| (file, rows.into_iter().sorted_unstable().collect())).collect())
    }

    pub fn truncate(&mut self) {
        if !self.current.version.files.is_empty() {
            self.current.version = Version::empty(self.shape().clone()).into();
        }
    }

    pub fn add_loaded(&mut self, Loaded { destination, written, .. }: Loaded) -> Result<()> {
        let index = |index: &Option<Arc<KeyIndex>>| index.as_ref().map(Arc::as_ptr);
        if destination.shape.field_ids != self.shape().field_ids
            || index(&destination.index) != index(&self.current.index)
        {
            return Err(Error::recopy("its columns changed while it was being copied"));
        }
        if let Some(loaded) = &mut self.current.loaded {
            Arc::make_mut(loaded).add(&written.files);
        }
        add(Arc::make_mut(&mut self.current.version), self.current.index.as_ref(), written);
        Ok(())
    }

    /// `destination` has the new shape and its index. Says whether the stored rows now read otherwise by their columns' names.
    /// Changes nothing if it fails.
    pub fn evolve(
        &mut self,
        destination: Destination,
        defaults: &[(ColumnId, ArrayRef)],
        memory_bytes: usize,
    ) -> Result<bool> {
        let (before, after) = (&self.shape().spec.schema, &destination.shape.spec.schema);
        let added = defaults.iter().filter(|(id, value)| before.index_of(*id).is_none() && value.is_valid(0));
        let added = added.filter_map(|(id, value)| Some((after.index_of(*id)?, value)));
        let defaults: Vec<_> = added.filter(|(at, _)| destination.shape.default_of(*at).is_none()).collect();
        let stored_as =
            member::stored_as(self.shape(), &destination.shape)?.map(|it| it.with_conversion(&self.shape().conversion));
        let reshape = |version: &Version, destination: &Destination| {
            let loader = Loader::new(self.table, destination.clone(), memory_bytes);
            reshape(version, destination, stored_as.as_ref(), &defaults, loader).map(Arc::new)
        };
        let unindexed = Destination { index: None, ..destination.clone() };
        let loaded = self.current.loaded.as_ref().map(|loaded| reshape(loaded, &unindexed)).transpose()?;
        let version = reshape(&self.current.version, &destination)?;
        if let Some(index) = &destination.index {
            index.cover(&version)?;
        }
        self.current = Contents { version, index: destination.index, loaded, ..self.current };
        Ok(stored_as.is_some() || !defaults.is_empty())
    }
}

fn add(version: &mut Version, index: Option<&Arc<KeyIndex>>, written: Written) {
    version.add(&written.files);
    if let Some(index) = index {
        if written.files.iter().any(|file| version.files[&file.id].is_staged()) {
            index.expect_gaps();
        }
        index.add(written.run);
    }
}

/// A default that the shape does not state means rewriting every file. So does losing the column that a file is
/// partitioned by, as its partition can then no longer be described. With `stored_as`, every file is read by those
/// field ids and rewritten.
fn reshape(
    version: &Version,
    destination: &Destination,
    stored_as: Option<&Arc<Shape>>,
    defaults: &[(usize, &ArrayRef)],
    mut loader: Loader,
) -> Result<Version> {
    let shape = &destination.shape;
    let files = version.files.iter().map(|(id, live)| (*id, live.clone()));
    let may_stay = defaults.is_empty() && stored_as.is_none();
    let (kept, outdated) = files.partition(|(_, it)| may_stay && shape.has_sources_of(&it.file.partition.scheme));
    let fill = |batch: &RecordBatch| {
        let (schema, mut columns, rows) = batch.clone().into_parts();
        for (column, value) in defaults {
            columns[*column] = take(value, &UInt32Array::from(vec![0; rows]), None)?;
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    };
    for batch in (Version { shape: stored_as.unwrap_or(shape).clone(), files: outdated }).scan_to_move(!may_stay) {
        loader.push(keeping_lineage(&batch?, fill)?)?;
    }
    let mut reshaped = Version { shape: shape.clone(), files: kept };
    add(&mut reshaped, destination.index.as_ref(), loader.finish()?.written);
    Ok(reshaped)
}
