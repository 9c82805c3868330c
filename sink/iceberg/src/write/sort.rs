//! Splits rows by partition and orders them by the cluster key.

use std::sync::Arc;

use alluvia_model::{Key, Result, keys_of, values_at};
use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, Rows, SortField};
use hashbrown::HashMap;

use super::{CHUNK_BYTES, CHUNK_ROWS, bytes_of};
use crate::format::Value;
use crate::partition::{Partition, partition_values};
use crate::shape::Shape;
use crate::spread::{MAX_PARTITIONS, too_many_partitions};

/// Each row's cluster key, as bytes that compare as the rows should.
pub struct ClusterKeys(Option<Rows>);

impl ClusterKeys {
    pub fn of(batch: &RecordBatch, shape: &Shape) -> Result<Self> {
        let columns = shape.cluster_paths.iter().map(|path| values_at(batch, path)).collect::<Result<Vec<_>>>()?;
        Ok(Self((!columns.is_empty()).then(|| encode_rows(&columns)).transpose()?))
    }

    pub fn at(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}

fn encode_rows(columns: &[arrow::array::ArrayRef]) -> Result<Rows> {
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone()));
    Ok(RowConverter::new(fields.collect())?.convert_columns(columns)?)
}

const PREFIX_BYTES: usize = 16;

/// A row, with the start of its cluster key, which decides most comparisons.
struct SortEntry {
    prefix: [u64; 2],
    batch: u32,
    row: u32,
}

/// The rows of one partition, not sorted yet.
pub struct PartitionRows {
    pub partition: Arc<Partition>,
    entries: Vec<SortEntry>,
}

impl PartitionRows {
    pub fn rows(&self) -> u64 {
        self.entries.len() as u64
    }

    /// In how many stretches of adjacent rows they came.
    pub fn stretches(&self) -> u64 {
        self.entries.chunk_by(|a, b| a.batch == b.batch && a.row + 1 == b.row).count() as u64
    }
}

/// Sorted rows on their way to a file, with their keys if those are known.
pub struct Chunk {
    pub rows: RecordBatch,
    pub keys: Option<Vec<Key>>,
}

impl From<RecordBatch> for Chunk {
    fn from(rows: RecordBatch) -> Self {
        Self { rows, keys: None }
    }
}

/// Batches have the table's columns first; any others are carried along.
pub struct Sorter<'a> {
    shape: &'a Shape,
    batches: Vec<&'a RecordBatch>,
    keys: Vec<ClusterKeys>,
    row_keys: Option<Vec<&'a Vec<Key>>>,
    chunk_rows: usize,
}

impl<'a> Sorter<'a> {
    pub fn new(shape: &'a Shape, batches: &'a [RecordBatch], row_keys: Option<&'a [Vec<Key>]>) -> Result<Self> {
        let row_keys = row_keys.map(|keys| keys.iter().filter(|keys| !keys.is_empty()).collect());
        let batches: Vec<_> = batches.iter().filter(|batch| batch.num_rows() > 0).collect();
        let keys = batches.iter().map(|batch| ClusterKeys::of(batch, shape)).collect::<Result<_>>()?;
        let rows: usize = batches.iter().map(|batch| batch.num_rows()).sum();
        let row_bytes = batches.iter().copied().map(bytes_of).sum::<usize>() / rows.max(1);
        Ok(Self { shape, batches, keys, row_keys, chunk_rows: (CHUNK_BYTES / row_bytes.max(1)).clamp(1, CHUNK_ROWS) })
    }

    pub fn schema(&self) -> SchemaRef {
        self.batches.first().map_or_else(|| self.shape.arrow.clone(), |batch| batch.schema())
    }

    pub fn split(&self) -> Result<Vec<PartitionRows>> {
        self.split_within(MAX_PARTITIONS)
    }

    pub fn split_within(&self, max_partitions: usize) -> Result<Vec<PartitionRows>> {
        let empty = |values| PartitionRows {
            partition: Arc::new(Partition { scheme: self.shape.scheme.clone(), values }),
            entries: Vec::new(),
        };
        let mut partitions = Vec::new();
        let mut by_value = HashMap::<Key, usize>::new();
        for ((at, batch), keys) in (0..).zip(&self.batches).zip(&self.keys) {
            let entry = |row: usize| SortEntry { prefix: prefix(keys.at(row)), batch: at, row: row as u32 };
            let Some((by, path)) = self.shape.spec.layout.partition_by.as_ref().zip(self.shape.partition_path.as_ref())
            else {
                partitions.resize_with(1, || empty(Vec::new()));
                partitions[0].entries.extend((0..batch.num_rows()).map(entry));
                continue;
            };
            let values = partition_values(by.transform, &values_at(batch, path)?)?;
            for (row, value) in keys_of(std::slice::from_ref(&values))?.into_iter().enumerate() {
                let found = *by_value.entry(value).or_insert_with(|| {
                    partitions.push(empty(vec![Value::at(&values, row)]));
                    partitions.len() - 1
                });
                if found == max_partitions {
                    return Err(too_many_partitions(by));
                }
                partitions[found].entries.push(entry(row));
            }
        }
        Ok(partitions)
    }

    /// One partition's rows in order.
    pub fn sorted(&self, PartitionRows { mut entries, .. }: PartitionRows) -> impl Iterator<Item = Result<Chunk>> {
        entries.sort_unstable_by_key(|entry| u128::from(entry.prefix[0]) << 64 | u128::from(entry.prefix[1]));
        let key = |entry: &SortEntry| self.keys[entry.batch as usize].at(entry.row as usize);
        // No key is the start of another, so a short one that ties is equal.
        let ties = entries.chunk_by_mut(|a, b| a.prefix == b.prefix);
        for tied in ties.filter(|tied| tied.len() > 1 && key(&tied[0]).len() > PREFIX_BYTES) {
            tied.sort_unstable_by_key(key);
        }
        self.chunks(entries)
    }

    /// The rows of one partition after another, each as they came.
    pub fn unsorted(&self, partitions: Vec<PartitionRows>) -> impl Iterator<Item = Result<Chunk>> {
        self.chunks(partitions.into_iter().flat_map(|it| it.entries).collect())
    }

    fn chunks(&self, entries: Vec<SortEntry>) -> impl Iterator<Item = Result<Chunk>> {
        (0..entries.len()).step_by(self.chunk_rows).map(move |start| {
            let chunk = entries[start..].iter().take(self.chunk_rows);
            let chunk: Vec<_> = chunk.map(|entry| (entry.batch as usize, entry.row as usize)).collect();
            let keys = self.row_keys.as_ref().map(|keys| chunk.iter().map(|(batch, row)| keys[*batch][*row]).collect());
            let rows = match chunk[..] {
                // It may be alone for its size, so it is not copied.
                [(batch, row)] => self.batches[batch].slice(row, 1),
                _ => interleave_record_batch(&self.batches, &chunk)?,
            };
            Ok(Chunk { rows, keys })
        })
    }
}

fn prefix(key: &[u8]) -> [u64; 2] {
    let head = &key[..key.len().min(PREFIX_BYTES)];
    let number = head.iter().fold(0, |number, byte| number << 8 | u128::from(*byte));
    let padded = number.unbounded_shl(8 * (PREFIX_BYTES - head.len()) as u32);
    [(padded >> 64) as u64, padded as u64]
}
