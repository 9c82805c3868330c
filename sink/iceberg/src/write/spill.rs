//! Brings each partition's rows together through temporary files.
//!
//! Partitions are numbered as they appear, and dealt to a few files by the last digit of that number. A file that then
//! fits in memory has all the rows of its partitions. One that does not is dealt again by the next digit.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::sync::Arc;

use alluvia_disk::MemoryBudget;
use alluvia_model::Result;
use arrow::array::RecordBatch;
use arrow::ipc::MetadataVersion;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::{IpcWriteOptions, StreamWriter};
use itertools::Itertools;

use super::sort::PartitionRows;
use super::{Buffer, Destination, Sorter, bytes_of};
use crate::partition::Partition;
use crate::shape::Shape;

const FILES: usize = 32;
const MAX_BYTES: u64 = 8 << 30;
/// The least at which Arrow reads a decimal in place. More would pad each short column of a wide table.
const ALIGNMENT: usize = 16;

/// Is given about a buffer of rows: all that some partitions have, or a part of one that has more.
pub type Write<'a> = dyn FnMut(&[RecordBatch]) -> Result<()> + 'a;

/// Batches have the table's columns first; any others are carried along.
pub struct Spill {
    shape: Arc<Shape>,
    budget: MemoryBudget,
    numbers: HashMap<Arc<Partition>, usize>,
    level: Level,
    bytes: u64,
}

struct Level {
    /// The worth of the digit that it deals by.
    unit: usize,
    buckets: HashMap<usize, Bucket>,
}

struct Bucket {
    writer: StreamWriter<BufWriter<File>>,
    /// The number of its partition, unless it has several.
    only: Option<usize>,
}

impl Spill {
    pub fn new(destination: &Destination, memory_bytes: usize) -> Self {
        let budget = MemoryBudget { scratch: destination.folder.scratch.to_path_buf(), memory_bytes };
        Self { shape: destination.shape.clone(), budget, numbers: HashMap::new(), level: Level::new(1), bytes: 0 }
    }

    pub fn is_empty(&self) -> bool {
        self.level.buckets.is_empty()
    }

    /// How many it has ever had.
    pub fn partitions(&self) -> usize {
        self.numbers.len()
    }

    /// Whether it must be drained before it is given more. It leaves most of the disk's free space to others.
    pub fn is_full(&self) -> bool {
        let free = || rustix::fs::statvfs(&self.budget.scratch).map_or(u64::MAX, |it| it.f_bavail * it.f_frsize);
        !self.is_empty() && self.bytes >= MAX_BYTES.min(free() / 2)
    }

    pub fn push(&mut self, sorter: &Sorter<'_>, partitions: Vec<PartitionRows>) -> Result<()> {
        for it in &partitions {
            let next = self.numbers.len();
            self.numbers.entry(it.partition.clone()).or_insert(next);
        }
        let mut level = std::mem::replace(&mut self.level, Level::new(1));
        self.bytes += self.deal(&mut level, sorter, partitions)?;
        self.level = level;
        Ok(())
    }

    /// `pace` is called for each batch that is read, and may end the work.
    pub fn drain(&mut self, write: &mut Write<'_>, pace: &dyn Fn() -> Result<()>) -> Result<()> {
        self.bytes = 0;
        let level = std::mem::replace(&mut self.level, Level::new(1));
        self.drain_level(level, write, pace)
    }

    /// Returns the bytes written.
    fn deal(&self, level: &mut Level, sorter: &Sorter<'_>, partitions: Vec<PartitionRows>) -> Result<u64> {
        let number = |it: &PartitionRows| self.numbers[&it.partition];
        let mut bytes = 0;
        for (digit, own) in partitions.into_iter().into_group_map_by(|it| number(it) / level.unit % FILES) {
            let only = own.iter().map(number).all_equal_value().ok();
            let mut bucket = match level.buckets.remove(&digit) {
                Some(bucket) => Bucket { only: bucket.only.filter(|_| bucket.only == only), ..bucket },
                None => Bucket { writer: self.create(sorter)?, only },
            };
            for chunk in sorter.unsorted(own) {
                let chunk = chunk?.rows;
                bytes += bytes_of(&chunk) as u64;
                bucket.writer.write(&chunk).map_err(|error| self.budget.failed(error))?;
            }
            level.buckets.insert(digit, bucket);
        }
        Ok(bytes)
    }

    fn create(&self, sorter: &Sorter<'_>) -> Result<StreamWriter<BufWriter<File>>> {
        let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?;
        let file = BufWriter::new(self.budget.temporary_file()?);
        StreamWriter::try_new_with_options(file, &sorter.schema(), options).map_err(|error| self.budget.failed(error))
    }

    fn drain_level(&self, level: Level, write: &mut Write<'_>, pace: &dyn Fn() -> Result<()>) -> Result<()> {
        for (_, Bucket { writer, only }) in level.buckets.into_iter().sorted_by_key(|(digit, _)| *digit) {
            let (mut buffer, mut next) = (Buffer::new(self.budget.memory_bytes), Level::new(level.unit * FILES));
            let deal = |next: &mut Level, batches: Vec<RecordBatch>| {
                let sorter = Sorter::new(&self.shape, &batches, None)?;
                self.deal(next, &sorter, sorter.split_within(usize::MAX)?).map(drop)
            };
            for batch in self.reopen(writer).map_err(|error| self.budget.failed(error))? {
                pace()?;
                match buffer.push(batch.map_err(|error| self.budget.failed(error))?) {
                    Some(full) if only.is_some() => write(&full)?,
                    Some(full) => deal(&mut next, full)?,
                    None => {}
                }
            }
            if next.buckets.is_empty() {
                write(&buffer.take())?;
            } else {
                deal(&mut next, buffer.take())?;
                self.drain_level(next, write, pace)?;
            }
        }
        Ok(())
    }

    fn reopen(&self, writer: StreamWriter<BufWriter<File>>) -> arrow::error::Result<StreamReader<BufReader<File>>> {
        let mut file = writer.into_inner()?.into_inner().map_err(|error| error.into_error())?;
        file.rewind()?;
        StreamReader::try_new_buffered(file, None)
    }
}

impl Level {
    fn new(unit: usize) -> Self {
        Self { unit, buckets: HashMap::new() }
    }
}
