//! Writes sorted rows as data files, and indexes their keys.

use std::sync::{Arc, OnceLock};

use alluvia_model::{Error, Key, Result};
use arrow::array::RecordBatch;
use itertools::Itertools;
use parking_lot::Mutex;

use super::sort::{Chunk, PartitionRows};
use super::{Buffer, Scatter, Sorter, bytes_of};
use crate::files::{DataWriter, FileEstimate, StoredFile};
use crate::index::{KeyIndex, Run, RunBuilder};
use crate::names::Folder;
use crate::partition::Partition;
use crate::row_lineage::{has_lineage, own_columns, without_lineage};
use crate::shape::Shape;
use crate::stamp::{Grade, Stamp};
use crate::threads::parallel_map;

pub const TARGET_FILE_BYTES: u64 = 128 << 20;
const MAX_FILE_ROWS: u64 = 16 << 20;
const MAX_ROW_GROUP_BYTES: usize = 32 << 20;

/// Where, and as what, one generation's new files are written.
#[derive(Clone)]
pub struct Destination {
    pub folder: Folder,
    pub shape: Arc<Shape>,
    pub index: Option<Arc<KeyIndex>>,
}

/// Files that are in no version yet. Dropping them removes them.
pub struct Written {
    /// The files are in the order in which they were finished.
    pub files: Vec<Arc<StoredFile>>,
    pub run: Option<Run>,
}

/// Either all its batches end with the columns of row lineage, or none does.
pub struct Output {
    pub destination: Destination,
    /// This is ingestion's stamp, unless it is replaced before the first write.
    pub stamp: Stamp,
    shape_with_lineage: OnceLock<Arc<Shape>>,
    keys: Option<Mutex<RunBuilder>>,
    files: Mutex<Vec<Arc<StoredFile>>>,
    threads: usize,
    row_group_bytes: usize,
}

impl Output {
    /// Half of the memory is for keys, and half for the row groups of all threads.
    pub fn new(destination: Destination, memory_bytes: usize, threads: usize) -> Self {
        Self {
            keys: destination.index.as_ref().map(|index| index.builder(memory_bytes / 2).into()),
            destination,
            stamp: Stamp::fast(),
            shape_with_lineage: OnceLock::new(),
            files: Mutex::default(),
            threads,
            row_group_bytes: (memory_bytes / 2 / threads).min(MAX_ROW_GROUP_BYTES),
        }
    }

    /// Writes rows in any order as one sorted run for each partition.
    /// `keys` has each batch's keys, if they are known.
    pub fn write(&self, batches: &[RecordBatch], keys: Option<&[Vec<Key>]>) -> Result<()> {
        self.write_except(batches, keys, |_, _| Ok(()))
    }

    /// As [`Self::write`], but with a `scatter` it stages the rows that would make small files.
    pub fn write_or_stage(
        &self,
        batch: RecordBatch,
        keys: Option<&[Vec<Key>]>,
        scatter: Option<&Scatter>,
    ) -> Result<()> {
        let batches = [batch];
        self.write_except(&batches, keys, |sorter, partitions| {
            let Some(scatter) = scatter else { return Ok(()) };
            let bytes = Buffer::bytes_for(&batches[0]);
            self.stage(sorter, scatter.take_small(partitions, bytes, bytes))
        })
    }

    /// As [`Self::write`], without the partitions that `divert` takes.
    pub(super) fn write_except(
        &self,
        batches: &[RecordBatch],
        keys: Option<&[Vec<Key>]>,
        divert: impl FnOnce(&Sorter<'_>, &mut Vec<PartitionRows>) -> Result<()>,
    ) -> Result<()> {
        let expected = || self.destination.shape.arrow.fields().iter().map(|field| field.data_type());
        let fits =
            |batch: &RecordBatch| batch.columns()[..own_columns(batch)].iter().map(|it| it.data_type()).eq(expected());
        if !batches.iter().all(|batch| batch.num_rows() == 0 || fits(batch)) {
            return Err(Error::bug("a batch does not have its table's columns"));
        }
        let sorter = Sorter::new(&self.destination.shape, batches, keys)?;
        let write = |it: PartitionRows| self.write_run(&it.partition.clone(), it.rows(), sorter.sorted(it));
        let mut partitions = sorter.split()?;
        divert(&sorter, &mut partitions)?;
        parallel_map(partitions, self.threads, write).map(drop)
    }

    /// Writes them together, with no partition and no order. Their keys are indexed only if a look-up comes before
    /// they are gathered.
    pub(super) fn stage(&self, sorter: &Sorter<'_>, partitions: Vec<PartitionRows>) -> Result<()> {
        let (rows, none) = (partitions.iter().map(PartitionRows::rows).sum(), Arc::default());
        self.write_files(Stamp { grade: Grade::Staged, ..self.stamp }, &none, rows, sorter.unsorted(partitions))
    }

    /// Writes so many rows that are in order, starting another file whenever one is large enough.
    pub fn write_run(
        &self,
        partition: &Arc<Partition>,
        rows: u64,
        chunks: impl Iterator<Item = Result<Chunk>>,
    ) -> Result<()> {
        self.write_files(self.stamp, partition, rows, chunks)
    }

    fn write_files(
        &self,
        stamp: Stamp,
        partition: &Arc<Partition>,
        rows: u64,
        chunks: impl Iterator<Item = Result<Chunk>>,
    ) -> Result<()> {
        let Destination { folder, shape, .. } = &self.destination;
        let (run, mut part, is_staged) = (format!("{}-{stamp}", folder.uuid()), 0, stamp.grade == Grade::Staged);
        let sorted_by = if is_staged { Arc::default() } else { shape.sorted_by.clone() };
        let mut open: Option<DataWriter> = None;
        let close = |writer: DataWriter| {
            writer.finish(partition.clone(), sorted_by.clone()).map(|file| self.files.lock().push(file.into()))
        };
        for chunk in chunks.filter_ok(|chunk| chunk.rows.num_rows() > 0) {
            let Chunk { rows: chunk, keys } = chunk?;
            let bytes = bytes_of(&chunk);
            let stored_as = match has_lineage(chunk.schema_ref()) {
                true => self.shape_with_lineage.get_or_init(|| shape.with_lineage()),
                false => shape,
            };
            let mut writer = match open.take() {
                Some(writer) => writer,
                None => DataWriter::create(
                    folder.data_file(&run, part),
                    stored_as.clone(),
                    &FileEstimate { grade: stamp.grade, encodings: folder.encodings, rows, sample: (&chunk, bytes) },
                    self.row_group_bytes,
                )?,
            };
            if let Some(builder) = self.keys.as_ref().filter(|_| !is_staged) {
                let keys = keys.map_or_else(|| shape.spec.schema.keys(&without_lineage(&chunk)?), Ok)?;
                builder.lock().add(writer.id, writer.rows as u32, &keys)?;
            }
            writer.write(&chunk, bytes)?;
            if writer.bytes() < TARGET_FILE_BYTES && writer.rows < MAX_FILE_ROWS && writer.has_room() {
                open = Some(writer);
            } else {
                close(writer)?;
                part += 1;
            }
        }
        open.map_or(Ok(()), close)
    }

    pub fn finish(self) -> Result<Written> {
        let files = self.files.into_inner();
        let run = self.keys.map(|builder| builder.into_inner().finish(&files)).transpose()?.flatten();
        Ok(Written { files, run })
    }
}
