//! One table at one checkpoint, for readers.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use alluvia_model::{Batches, Result, TableSpec, Transform};
use arrow::array::{ArrayRef, new_null_array};
use bytes::Bytes;
use iceberg::spec::ManifestContentType;
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::checkpoint::TableRecord;
use crate::defaults::Defaults;
use crate::files::{self, Condition, Puffin, StoredFile, read_deletes};
use crate::format::{Entry, Snapshot, TableMetadata, Value, read_manifest, read_manifest_list};
use crate::member::{MemberRecord, member_of};
use crate::names::Holds;
use crate::partition::{Partition, model_transform, result_type};
use crate::shape::Shape;
use crate::spread::Spread;
use crate::storage;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableStats {
    /// Deleted rows are not counted.
    pub rows: u64,
    pub data_files: u64,
    pub delete_files: u64,
    /// The size of the data files and the delete files together.
    pub bytes: u64,
    /// How many files of its partition a typical row's file overlaps in the cluster key, itself included.
    pub clustering_depth: f64,
    #[serde(default)]
    pub spread: Spread,
    /// What this writer's optimizer has written.
    #[serde(skip)]
    pub recluster_bytes: u64,
}

#[derive(Clone)]
pub struct TableView(Arc<View>);

struct View {
    shape: Arc<Shape>,
    stats: TableStats,
    location: String,
    metadata: Result<Bytes>,
    files: OnceLock<Result<Arc<[FileView]>>>,
}

/// A live data file.
#[derive(Clone)]
pub struct FileView {
    file: Arc<StoredFile>,
    shape: Arc<Shape>,
    deletes: Option<Deletes>,
}

#[derive(Clone)]
enum Deletes {
    Files(Arc<PartitionDeletes>),
    /// With its Puffin file, which is read once for all the vectors that it has.
    Vector(Arc<StoredFile>, Arc<OnceLock<Result<Puffin>>>),
}

struct PartitionDeletes {
    files: Vec<Arc<StoredFile>>,
    by_location: OnceLock<Result<HashMap<String, Arc<RoaringBitmap>>>>,
}

/// What is known of one column in one file, deleted rows included. Bounds are arrays of one value of the column's
/// present type. They leave out NaN, and need not be values that occur.
#[derive(Clone, Debug, Default)]
pub struct ColumnStats {
    pub lower: Option<ArrayRef>,
    pub upper: Option<ArrayRef>,
    pub nulls: Option<u64>,
    pub nans: Option<u64>,
}

/// What [`crate::partition_values`] gives for every row of a file.
#[derive(Clone, Debug)]
pub struct PartitionValue {
    /// The source column's position at each level.
    pub column: Vec<usize>,
    pub transform: Transform,
    /// An array of one, which may be NULL.
    pub value: ArrayRef,
}

impl TableView {
    pub(crate) fn new(record: &TableRecord, metadata: Result<Bytes>) -> Result<Self> {
        let (shape, location) = (record.shape()?, record.metadata.clone());
        Ok(Self(Arc::new(View { shape, stats: record.stats, location, metadata, files: OnceLock::new() })))
    }

    pub(crate) fn part(&self, member: &MemberRecord) -> Result<Self> {
        let (shape, files) = (member.shape()?, self.files()?);
        let own = files.iter().filter(|it| member_of(it.file.location()) == Some(member.table.id));
        let files = OnceLock::from(Ok(own.map(|it| FileView { shape: shape.clone(), ..it.clone() }).collect()));
        let stats = TableStats { rows: member.rows, ..TableStats::default() };
        Ok(Self(Arc::new(View {
            shape,
            stats,
            location: self.0.location.clone(),
            metadata: self.0.metadata.clone(),
            files,
        })))
    }

    pub fn spec(&self) -> &TableSpec {
        &self.0.shape.spec
    }

    pub fn stats(&self) -> TableStats {
        self.0.stats
    }

    /// The Iceberg field id of each column. A file that lacks one has [`Self::default_of`] there, or else NULL.
    pub fn field_ids(&self) -> &[i32] {
        &self.0.shape.field_ids
    }

    /// An array of one.
    pub fn default_of(&self, column: usize) -> Option<ArrayRef> {
        self.0.shape.default_of(column)
    }

    pub(crate) fn defaults(&self) -> &Defaults {
        &self.0.shape.defaults
    }

    /// The same table, with only these defaults.
    pub(crate) fn with_defaults(&self, defaults: &Defaults) -> Result<Self> {
        let View { shape, stats, location, metadata, .. } = &*self.0;
        let shape = Shape::new(shape.spec.clone(), shape.field_ids.clone())?.with_defaults(defaults)?;
        let (stats, location, metadata) = (*stats, location.clone(), metadata.clone());
        Ok(Self(Arc::new(View { shape, stats, location, metadata, files: OnceLock::new() })))
    }

    /// Reads the manifests the first time.
    pub fn files(&self) -> Result<Arc<[FileView]>> {
        let read = |metadata: TableMetadata| self.0.read_files(&metadata, metadata.current_snapshot());
        self.0.files.get_or_init(|| self.metadata().and_then(read)).clone()
    }

    pub(crate) fn metadata(&self) -> Result<TableMetadata> {
        TableMetadata::decode(&self.0.location, &self.0.metadata.clone()?)
    }

    /// The files of one of the table's snapshots, to be read with its present columns.
    pub(crate) fn files_at(&self, snapshot_id: Option<i64>) -> Result<Arc<[FileView]>> {
        let metadata = self.metadata()?;
        self.0.read_files(&metadata, metadata.snapshots.iter().find(|it| Some(it.snapshot_id) == snapshot_id))
    }

    /// The given columns of every row.
    pub fn scan(&self, columns: &[usize]) -> Result<Batches> {
        let views = self.files()?;
        let files = (0..views.len()).map(move |at| Ok((views[at].file.clone(), views[at].deleted()?)));
        Ok(files::scan(files, self.0.shape.clone(), columns))
    }
}

impl View {
    fn read_files(&self, metadata: &TableMetadata, snapshot: Option<&Snapshot>) -> Result<Arc<[FileView]>> {
        let manifests = snapshot.map(read_manifest_list).transpose()?.unwrap_or_default();
        let mut data = Vec::new();
        let mut deletes = HashMap::<Arc<Partition>, Vec<_>>::new();
        let (mut vectors, mut puffins) = (HashMap::new(), HashMap::<String, Arc<OnceLock<Result<Puffin>>>>::new());
        for manifest in &manifests {
            for Entry { file, .. } in read_manifest(manifest, metadata, &Holds::default())? {
                match (manifest.content, &file.vector) {
                    (ManifestContentType::Data, _) => data.push(file),
                    (_, None) => deletes.entry(file.partition.clone()).or_default().push(file),
                    (_, Some(vector)) => {
                        let puffin = puffins.entry(file.location().to_owned()).or_default().clone();
                        if vectors.insert(vector.data_file.clone(), Deletes::Vector(file.clone(), puffin)).is_some() {
                            return Err(storage::damaged(
                                &vector.data_file,
                                "its snapshot has two deletion vectors for it",
                            ));
                        }
                    }
                }
            }
        }
        let lazily =
            |(partition, files)| (partition, Arc::new(PartitionDeletes { files, by_location: OnceLock::new() }));
        let deletes: HashMap<_, _> = deletes.into_iter().map(lazily).collect();
        // A vector has all that the position deletes of its file have.
        let view = |file: Arc<StoredFile>| FileView {
            deletes: vectors
                .remove(file.location())
                .or_else(|| deletes.get(&file.partition).cloned().map(Deletes::Files)),
            shape: self.shape.clone(),
            file,
        };
        Ok(data.into_iter().map(view).collect())
    }
}

impl FileView {
    pub fn path(&self) -> &str {
        storage::local(self.file.location())
    }

    /// The store that has the file, and its name there.
    pub fn object(&self) -> Result<(Arc<dyn object_store::ObjectStore>, object_store::path::Path)> {
        storage::locate(self.file.location())
    }

    pub fn bytes(&self) -> u64 {
        self.file.bytes
    }

    /// Deleted ones included.
    pub fn rows(&self) -> u64 {
        self.file.rows
    }

    /// Reads all of it, but not its delete files. An error is a failure of the storage, which says nothing of the file.
    pub fn examine(&self) -> Result<Condition> {
        files::examine(&self.file)
    }

    pub(crate) fn read(&self, rows: RoaringBitmap) -> Result<Batches> {
        files::read_rows(&self.file, &self.shape, &self.shape.all_columns(), rows)
    }

    /// Whether [`Self::deleted`] may hold anything.
    pub fn has_deletes(&self) -> bool {
        self.deletes.is_some()
    }

    /// The location and size of each file that [`Self::deleted`] reads.
    pub fn delete_files(&self) -> impl Iterator<Item = (&str, u64)> {
        let files = self.deletes.iter().flat_map(|deletes| match deletes {
            Deletes::Files(deletes) => &deletes.files[..],
            Deletes::Vector(entry, _) => std::slice::from_ref(entry),
        });
        files.map(|file| (file.location(), file.bytes))
    }

    /// The positions of the deleted rows. The first call that needs a delete file or a Puffin file reads it.
    pub fn deleted(&self) -> Result<Arc<RoaringBitmap>> {
        let deletes = match &self.deletes {
            None => return Ok(Arc::default()),
            Some(Deletes::Vector(entry, puffin)) => {
                let puffin = puffin.get_or_init(|| Puffin::read(entry.location(), entry.bytes)).clone()?;
                return puffin.positions(entry).map(Arc::new);
            }
            Some(Deletes::Files(deletes)) => deletes,
        };
        let by_location = deletes.by_location.get_or_init(|| {
            let mut all = HashMap::<String, Arc<RoaringBitmap>>::new();
            for file in &deletes.files {
                for (location, positions) in read_deletes(file)? {
                    *Arc::make_mut(all.entry(location).or_default()) |= positions;
                }
            }
            Ok(all)
        });
        Ok(by_location.as_ref().map_err(Clone::clone)?.get(self.file.location()).cloned().unwrap_or_default())
    }

    /// `path` is a position at each level, as [`alluvia_model::TableSchema::resolve`] gives it.
    pub fn column(&self, path: &[usize]) -> ColumnStats {
        let leaf = self.shape.leaves.iter().find(|leaf| leaf.path.as_deref() == Some(path));
        leaf.map_or_else(ColumnStats::default, |leaf| {
            let metrics = self.shape.metrics(&self.file, leaf.id);
            let bound = |bytes: Option<Vec<u8>>| Value::decode(&bytes?, &leaf.kind)?.to_array(&leaf.kind);
            ColumnStats {
                lower: bound(metrics.lower),
                upper: bound(metrics.upper),
                nulls: metrics.nulls,
                nans: metrics.nans,
            }
        })
    }

    /// Under the layout that the file was written with, which may not be the table's present one.
    pub fn partition(&self) -> Vec<PartitionValue> {
        let Partition { scheme, values } = &*self.file.partition;
        let known = scheme.iter().zip(values).filter_map(|(&(source, transform), value)| {
            let leaf = self.shape.leaf(source)?;
            let kind = result_type(transform, &leaf.kind);
            Some(PartitionValue {
                column: leaf.path.clone()?,
                transform: model_transform(transform, &leaf.kind)?,
                value: value
                    .as_ref()
                    .map_or_else(|| Some(new_null_array(&kind.arrow(), 1)), |it| it.to_array(&kind))?,
            })
        });
        known.collect()
    }
}
