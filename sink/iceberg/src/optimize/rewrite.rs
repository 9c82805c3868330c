//! Rewrites files while ingestion goes on deleting their rows.
//!
//! Each row read carries its place among the inputs, and where it lands among the outputs is noted. When the result
//! is adopted, a row that has been deleted from an input since it was read is deleted from its output. An input that
//! has left the table has lost all its rows, so the same holds after a truncation.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::{Arc, Weak};

use alluvia_model::{Batches, Error, Result, TableRef};
use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use itertools::Itertools;
use memmap2::MmapMut;
use roaring::RoaringBitmap;

use super::SealedTable;
use super::aging::touched_ms;
use super::mapped::map_if_large;
use super::merge::merge;
use super::plan::{Job, Work};
use crate::files::{FileId, READ_BATCH_BYTES, StoredFile};
use crate::names::Folder;
use crate::row_lineage::{Lineage, Mover};
use crate::shape::Shape;
use crate::spread::too_many_partitions;
use crate::stamp::{Stamp, now_ms};
use crate::storage;
use crate::version::{LiveFile, Version};
use crate::write::{Buffer, Chunk, Destination, Output, Sorter, Spill, Written};

const MAX_RUNS: usize = 32;
/// What reading one Parquet column takes: a page, a dictionary and a decompressor.
const COLUMN_READER_BYTES: usize = 256 << 10;
/// A smaller file adds nothing to the time that a commit takes to sync all its files together.
const SYNC_FROM_BYTES: u64 = 1 << 20;

/// A file as it was when it was read.
#[derive(Clone)]
struct Input {
    live: LiveFile,
    /// The place of its first row among all the inputs' rows.
    first: u32,
    lineage: Option<Lineage>,
}

/// Finished, and not yet part of the table.
pub struct Rewrite {
    pub table: TableRef,
    destination: Destination,
    inputs: Vec<Input>,
    written: Written,
    moves: Moves,
}

pub struct Rewriter {
    pub memory_bytes: usize,
    /// A migration fails if it makes more.
    pub max_partitions: usize,
}

impl Rewriter {
    /// How many runs one merge can read within half the memory.
    pub fn max_runs(&self, shape: &Shape) -> usize {
        (self.memory_bytes / 2 / (2 * READ_BATCH_BYTES + shape.leaves.len() * COLUMN_READER_BYTES)).clamp(4, MAX_RUNS)
    }

    /// `None` if the table has changed so that the job no longer applies. `pace` is called for each chunk of rows,
    /// and may hold the job up or end it.
    pub fn run(&self, job: &Job, subject: &SealedTable, pace: impl Fn() -> Result<()>) -> Result<Option<Rewrite>> {
        let (SealedTable { version, destination, .. }, shape) = (subject, &subject.version.shape);
        let planned = match &job.work {
            Work::Merge(runs) => runs.as_slice(),
            Work::Migrate(files) => std::slice::from_ref(files),
        };
        let mut rows = 0;
        let mut number = |live: &LiveFile| {
            let first = rows;
            rows += live.file.rows;
            Input { live: live.clone(), first: first as u32, lineage: live.file.lineage.get().copied() }
        };
        let runs: Vec<Vec<_>> = planned
            .iter()
            .map(|run| run.iter().filter_map(|id| version.files.get(id)).map(&mut number).collect())
            .collect();
        let inputs = runs.concat();
        let Some(partition) = inputs.first().map(|input| input.live.file.partition.clone()) else { return Ok(None) };
        if !Arc::ptr_eq(&job.shape, shape) {
            return Ok(None);
        }

        let scratch = &destination.folder.scratch;
        let mut moves =
            Moves::new(scratch, rows).map_err(|error| storage::failed("write", scratch.display(), error))?;
        let mut note = |chunk: Result<RecordBatch>| pace().and(chunk).map(|chunk| Chunk::from(moves.note(chunk)));
        let live_rows = inputs.iter().map(|input| input.live.rows()).sum();
        let touched_ms = inputs.iter().map(|input| touched_ms(&input.live)).max().unwrap_or_default();
        let mut output = Output::new(destination.clone(), self.memory_bytes / 2, 1);
        output.stamp = Stamp { grade: job.grade, written_ms: now_ms(), touched_ms };
        let mover = Mover::new(shape, inputs.iter().map(|input| &input.live), shape.is_converting());
        let streams = runs.into_iter().map(|run| read_with_places(run, mover.clone(), scratch.clone()));
        if matches!(job.work, Work::Merge(_)) {
            output.write_run(&partition, live_rows, merge(streams.collect(), shape)?.map(note))?;
        } else {
            let mut write = |batches: &[RecordBatch]| {
                let sorter = Sorter::new(shape, batches, None)?;
                sorter.split_within(self.max_partitions)?.into_iter().try_for_each(|it| {
                    output.write_run(
                        &it.partition.clone(),
                        it.rows(),
                        sorter.sorted(it).map_ok(|chunk| chunk.rows).map(&mut note),
                    )
                })
            };
            self.regroup(streams.flatten(), destination, &mut write, &pace)?;
        }
        let written = output.finish()?;
        if written.files.iter().map(|file| file.rows).sum::<u64>() != live_rows {
            return Err(Error::bug("a rewrite changed the number of rows"));
        }
        // Otherwise the commit that adopts them would keep its fresh rows waiting while they reach the disk.
        storage::sync(written.files.iter().filter(|file| file.bytes >= SYNC_FROM_BYTES).map(|file| file.location()))?;
        Ok(Some(Rewrite { table: job.table, destination: destination.clone(), inputs, written, moves }))
    }

    /// Gives `write` these rows a buffer at a time, with each partition in as few buffers as can hold it.
    fn regroup(
        &self,
        batches: impl Iterator<Item = Result<RecordBatch>>,
        destination: &Destination,
        write: &mut dyn FnMut(&[RecordBatch]) -> Result<()>,
        pace: &dyn Fn() -> Result<()>,
    ) -> Result<()> {
        let (shape, memory_bytes) = (&destination.shape, self.memory_bytes / 2);
        let (mut buffer, mut spill) = (Buffer::new(memory_bytes), Spill::new(destination, memory_bytes));
        let spill_out = |spill: &mut Spill, batches: Vec<RecordBatch>, by| {
            let sorter = Sorter::new(shape, &batches, None)?;
            spill.push(&sorter, sorter.split_within(self.max_partitions)?)?;
            if spill.partitions() > self.max_partitions { Err(too_many_partitions(by)) } else { Ok(()) }
        };
        let by = shape.spec.layout.partition_by.as_ref();
        for batch in batches {
            pace()?;
            match (buffer.push(batch?), by) {
                (Some(full), Some(by)) => spill_out(&mut spill, full, by)?,
                (Some(full), None) => write(&full)?,
                (None, _) => continue,
            }
            if spill.is_full() {
                spill.drain(write, pace)?;
            }
        }
        let Some(by) = by.filter(|_| !spill.is_empty()) else { return write(&buffer.take()) };
        spill_out(&mut spill, buffer.take(), by)?;
        spill.drain(write, pace)
    }
}

/// The live rows of these files in order, with each one's place as a last column.
fn read_with_places(inputs: Vec<Input>, mover: Mover, scratch: Arc<Path>) -> Batches {
    let place = Arc::new(Field::new("place", DataType::UInt32, false));
    let schema = Arc::new(Schema::new(mover.schema().fields().iter().cloned().chain([place]).collect::<Vec<_>>()));
    let read = inputs.into_iter().map(move |Input { live, first, lineage }| {
        let (wanted, schema) = (live.file.rows_except(&live.deleted), schema.clone());
        let mut places = wanted.clone().into_iter().map(move |row| first + row);
        Ok(mover.read(&live.file, lineage, wanted)?.map(move |batch| {
            let (_, mut columns, rows) = batch?.into_parts();
            columns.push(Arc::new(UInt32Array::from(places.by_ref().take(rows).collect::<Vec<_>>())));
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        }))
    });
    Box::new(read.flatten_ok().map(Result::flatten).map(move |batch: Result<_>| map_if_large(batch?, &scratch)))
}

/// For each place among the inputs, the place among the outputs. It is in a mapped file, so a job of any size takes
/// no memory for it.
struct Moves {
    map: MmapMut,
    noted: u32,
}

impl Moves {
    #[expect(unsafe_code, reason = "the file has no name, so nothing else can change it")]
    fn new(folder: &Path, rows: u64) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let mut file = tempfile::tempfile_in(folder)?;
        // Written out now, because a mapped page that finds the disk full kills the process.
        io::copy(&mut io::Read::take(io::repeat(0), rows.max(1) * 4), &mut file)?;
        Ok(Self { map: unsafe { MmapMut::map_mut(&file) }?, noted: 0 })
    }

    /// Takes the places off the next chunk of the output.
    fn note(&mut self, mut chunk: RecordBatch) -> RecordBatch {
        let places = chunk.remove_column(chunk.num_columns() - 1);
        let slots = self.map.as_chunks_mut().0;
        for place in places.as_primitive::<UInt32Type>().values() {
            slots[*place as usize] = self.noted.to_ne_bytes();
            self.noted += 1;
        }
        chunk
    }

    fn of(&self, place: u32) -> u32 {
        u32::from_ne_bytes(self.map.as_chunks().0[place as usize])
    }
}

impl Rewrite {
    pub fn inputs(&self) -> impl Iterator<Item = FileId> {
        self.inputs.iter().map(|input| input.live.file.id)
    }

    pub fn input_files(&self) -> impl Iterator<Item = Weak<StoredFile>> {
        self.inputs.iter().map(|input| Arc::downgrade(&input.live.file))
    }

    /// Where its inputs are, and their size.
    pub fn replaced(&self) -> (Folder, u64) {
        (self.destination.folder.clone(), self.inputs.iter().map(|input| input.live.file.bytes).sum())
    }

    pub fn bytes(&self) -> u64 {
        self.written.files.iter().map(|file| file.bytes).sum()
    }

    /// Whether the table still has the columns, the layout and the key index that the files were written for.
    pub fn fits(&self, now: &Destination) -> bool {
        let index = |destination: &Destination| destination.index.as_ref().map(Arc::as_ptr);
        Arc::ptr_eq(&self.destination.shape, &now.shape) && index(&self.destination) == index(now)
    }

    /// Whether no row that has an id, or is about to get one, was written without it.
    pub fn keeps_row_ids(&self, is_withheld: bool) -> bool {
        self.inputs.iter().all(|it| it.lineage.is_some() || (is_withheld && it.live.file.lineage.get().is_none()))
    }

    /// Whether it read every row that this version has in its inputs, which a rollback may have brought back.
    pub fn has_rows_of(&self, version: &Version) -> bool {
        let is_read =
            |read: &LiveFile| version.files.get(&read.file.id).is_none_or(|now| read.deleted.is_subset(&now.deleted));
        self.inputs.iter().all(|input| is_read(&input.live))
    }

    /// For a second version that has the inputs too. It stays as it is unless it and the outputs have all their rows.
    pub fn adopt_if_untouched(&self, version: &mut Version) {
        let is_whole = |live: &LiveFile| live.deleted.is_empty();
        if self.inputs.iter().all(|it| is_whole(&it.live) && version.files.get(&it.live.file.id).is_some_and(is_whole))
        {
            self.inputs().for_each(|input| drop(version.files.remove(&input)));
            version.add(&self.written.files);
        }
    }

    /// Puts the outputs in place of the inputs, which leaves the version with the same rows.
    pub fn adopt(self, version: &mut Version) {
        let mut deleted = Vec::new();
        let mut latest = None;
        for Input { live: read, first, .. } in &self.inputs {
            let now = version.files.remove(&read.file.id);
            let since =
                now.as_ref().map_or_else(|| read.file.rows_except(&read.deleted), |now| &*now.deleted - &*read.deleted);
            deleted.extend(since.into_iter().map(|row| self.moves.of(first + row)));
            let LiveFile { ingested, changed_at, .. } = *now.as_ref().unwrap_or(read);
            latest = Some(latest.map_or((ingested, changed_at), |(id, at)| (ingested.max(id), changed_at.max(at))));
        }
        let Some((ingested, changed_at)) = latest else { return };
        deleted.sort_unstable();
        let (mut deleted, mut first) = (deleted.into_iter().peekable(), 0);
        for file in self.written.files {
            let end = first + file.rows as u32;
            let rows: RoaringBitmap =
                deleted.peeking_take_while(|place| *place < end).map(|place| place - first).collect();
            if rows.len() < file.rows {
                version.files.insert(file.id, LiveFile { file, deleted: rows.into(), ingested, changed_at });
            }
            first = end;
        }
        if let Some(index) = self.destination.index {
            index.add(self.written.run);
        }
    }
}
