//! Writes one data file, and works out its metrics.

use std::sync::Arc;

use alluvia_model::{ColumnType, Error, Result, split_by_size, values_at};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::datatypes::{Float32Type, Float64Type};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;

use super::sink::{self, Sink, drop_bounds, open_writer};
use super::tuning::{BOUND_BYTES, FileEstimate, ROW_GROUP_ROWS, data_properties};
use super::{FileId, StoredFile, large, wide};
use crate::format::{ColumnMetrics, Metrics, Value};
use crate::names::Held;
use crate::partition::Partition;
use crate::shape::{Leaf, Shape};
use crate::storage;

/// A smaller row is not worth a row group of its own.
const MIN_LARGE_ROW_BYTES: usize = 1 << 20;
/// Rows that compress well would otherwise fill a file with more than the 32,767 that Parquet's writer allows.
const MAX_ROW_GROUPS: usize = 1024;

pub struct DataWriter {
    pub id: FileId,
    pub rows: u64,
    file: SerializedFileWriter<Sink>,
    factory: ArrowRowGroupWriterFactory,
    group: Option<RowGroup>,
    held: Held,
    shape: Arc<Shape>,
    tagged: SchemaRef,
    /// The number of NaNs that each leaf has in the finished row groups.
    nans: Vec<u64>,
    max_group_bytes: usize,
    /// The most row groups that it may have, if it is wide.
    max_wide_groups: Option<usize>,
}

#[derive(Default)]
struct RowGroup {
    /// Each leaf's writer, unless the table is wide.
    writers: Vec<ArrowColumnWriter>,
    /// If it is, each column's arrays.
    unencoded: Vec<Vec<ArrayRef>>,
    /// How many NaNs each leaf has had.
    nans: Vec<u64>,
    rows: usize,
    bytes: usize,
}

impl DataWriter {
    /// A row group takes `memory_bytes` before it is encoded.
    pub fn create(held: Held, shape: Arc<Shape>, estimate: &FileEstimate<'_>, memory_bytes: usize) -> Result<Self> {
        let properties = data_properties(&shape, estimate, memory_bytes).map_err(Error::bug)?;
        let tagged = shape.tagged();
        let writer = open_writer(held.location(), tagged.clone(), properties)?.into_serialized_writer();
        let (file, factory) = writer.map_err(|error| storage::failed("write", held.location(), error))?;
        let (nans, limits) = (vec![0; shape.leaves.len()], wide::Limits::of(&shape, memory_bytes));
        Ok(Self {
            id: FileId::next(),
            rows: 0,
            file,
            factory,
            group: None,
            held,
            shape,
            tagged,
            nans,
            max_group_bytes: limits.as_ref().map_or(memory_bytes, |it| it.group_bytes),
            max_wide_groups: limits.map(|it| it.groups),
        })
    }

    /// `bytes` is the batch's size in memory.
    pub fn write(&mut self, batch: &RecordBatch, bytes: usize) -> Result<()> {
        // Encoding takes several times the size of what it is given.
        let most = MIN_LARGE_ROW_BYTES.max(self.max_group_bytes / 4);
        if bytes <= most {
            return self.write_slice(batch, bytes, false);
        }
        split_by_size(batch.columns(), 0..batch.num_rows(), most)
            .into_iter()
            .try_for_each(|(rows, bytes)| self.write_slice(&batch.slice(rows.start, rows.len()), bytes, bytes > most))
    }

    fn write_slice(&mut self, batch: &RecordBatch, bytes: usize, is_large_row: bool) -> Result<()> {
        let count = |leaf: &Leaf| match &leaf.path {
            Some(path) if is_float(leaf) => Ok(count_nans(&values_at(batch, path)?)),
            _ => Ok(0),
        };
        let nans = self.shape.leaves.iter().map(count).collect::<Result<Vec<_>>>()?;
        let written = if is_large_row { self.append_large(batch, &nans) } else { self.encode(batch, bytes, &nans) };
        written.map_err(|error| storage::failed("write", self.held.location(), error))
    }

    fn append_large(&mut self, row: &RecordBatch, nans: &[u64]) -> Result<(), ParquetError> {
        self.close_group()?;
        self.nans.iter_mut().zip(nans).for_each(|(total, more)| *total += more);
        self.rows += 1;
        large::append_row(&mut self.file, &self.factory, &self.tagged, row, nans)
    }

    fn encode(&mut self, batch: &RecordBatch, bytes: usize, nans: &[u64]) -> Result<(), ParquetError> {
        let is_full = |group: &RowGroup| group.rows >= ROW_GROUP_ROWS || group.bytes + bytes > self.max_group_bytes;
        if self.group.as_ref().is_some_and(is_full) {
            self.close_group()?;
        }
        let group = match &mut self.group {
            Some(group) => group,
            none => {
                let group = none.insert(RowGroup { nans: vec![0; nans.len()], ..RowGroup::default() });
                match self.max_wide_groups {
                    Some(_) => group.unencoded = vec![Vec::new(); batch.num_columns()],
                    None => group.writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?,
                }
                group
            }
        };
        match self.max_wide_groups {
            Some(_) => group.unencoded.iter_mut().zip(batch.columns()).for_each(|(own, more)| own.push(more.clone())),
            None => wide::write_columns(&mut group.writers, self.tagged.fields(), batch.columns())?,
        }
        group.nans.iter_mut().zip(nans).for_each(|(own, more)| *own += more);
        group.rows += batch.num_rows();
        group.bytes += bytes;
        self.rows += batch.num_rows() as u64;
        // So that a wide file that is full ends with a whole row group.
        if self.max_wide_groups.is_some() && group.bytes + bytes > self.max_group_bytes {
            self.close_group()?;
        }
        Ok(())
    }

    fn close_group(&mut self) -> Result<(), ParquetError> {
        let Some(group) = self.group.take() else { return Ok(()) };
        let mut chunks = match self.max_wide_groups {
            Some(_) => wide::encode(&self.tagged, self.file.properties(), group.unencoded)?,
            None => group.writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<_, _>>()?,
        };
        for ((chunk, nans), total) in chunks.iter_mut().zip(group.nans).zip(&mut self.nans) {
            if nans > 0 {
                drop_bounds(chunk.close_mut())?;
            }
            *total += nans;
        }
        sink::announce(&mut self.file, &chunks.iter().map(ArrowColumnChunk::close).collect::<Vec<_>>())?;
        let mut out = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut out))?;
        out.close().map(drop)
    }

    pub fn bytes(&self) -> u64 {
        let open = self.group.iter().flat_map(|group| &group.writers);
        (self.file.bytes_written() + open.map(ArrowColumnWriter::get_estimated_total_bytes).sum::<usize>()) as u64
    }

    /// Whether its footer may grow, which its writer and each of its readers hold in memory.
    pub fn has_room(&self) -> bool {
        self.file.flushed_row_groups().len() < self.max_wide_groups.unwrap_or(MAX_ROW_GROUPS)
    }

    pub fn finish(mut self, partition: Arc<Partition>, sorted_by: Arc<[i32]>) -> Result<StoredFile> {
        let ended = self.close_group().and_then(|()| sink::finish(&mut self.file));
        let (footer, bytes) = ended.map_err(|error| storage::failed("write", self.held.location(), error))?;
        let columns = self.shape.leaves.iter().zip(self.nans).enumerate().map(|(at, (leaf, nans))| {
            let chunks: Vec<_> = footer.row_groups().iter().map(|group| group.column(at)).collect();
            (leaf.id, measure(leaf, &chunks, is_float(leaf).then_some(nans)))
        });
        Ok(StoredFile {
            id: self.id,
            metrics: Metrics::new(&columns.collect::<Vec<_>>()),
            held: self.held,
            rows: self.rows,
            bytes,
            partition,
            sorted_by,
            vector: None,
            lineage: Default::default(),
        })
    }
}

fn is_float(leaf: &Leaf) -> bool {
    matches!(leaf.kind, ColumnType::Float | ColumnType::Double)
}

fn count_nans(floats: &dyn Array) -> u64 {
    let count = match floats.as_primitive_opt::<Float32Type>() {
        Some(floats) => floats.iter().flatten().filter(|value| value.is_nan()).count(),
        None => floats.as_primitive::<Float64Type>().iter().flatten().filter(|value| value.is_nan()).count(),
    };
    count as u64
}

fn measure(leaf: &Leaf, chunks: &[&ColumnChunkMetaData], nans: Option<u64>) -> ColumnMetrics {
    let bytes = Some(chunks.iter().map(|chunk| chunk.compressed_size().cast_unsigned()).sum());
    if leaf.path.is_none() {
        return ColumnMetrics { bytes, ..ColumnMetrics::default() };
    }
    let values = |chunk: &ColumnChunkMetaData| chunk.num_values().cast_unsigned();
    let nulls = |chunk: &ColumnChunkMetaData| chunk.statistics()?.null_count_opt();
    // One row group that has values and no bounds leaves the file without them.
    let filled = chunks.iter().filter(|chunk| nulls(chunk) != Some(values(chunk)));
    let bounds: Option<Vec<_>> = filled.map(|chunk| bounds_of(chunk.statistics()?)).collect();
    let bounds = bounds.unwrap_or_default();
    let encode = |value: &Value| Some(value.encode(&leaf.kind)).filter(|bound| bound.len() <= 2 * BOUND_BYTES);
    let lower = bounds.iter().map(|(lower, _)| lower).min().and_then(encode);
    let (lower, upper) = lower.zip(bounds.iter().map(|(_, upper)| upper).max().and_then(encode)).unzip();
    ColumnMetrics {
        bytes,
        values: Some(chunks.iter().map(|chunk| values(chunk)).sum()),
        nulls: chunks.iter().map(|chunk| nulls(chunk)).sum(),
        nans,
        lower,
        upper,
    }
}

fn bounds_of(statistics: &Statistics) -> Option<(Value, Value)> {
    macro_rules! both {
        ($typed:expr, $convert:expr) => {
            $typed.min_opt().and_then($convert).zip($typed.max_opt().and_then($convert))
        };
    }
    let float = |value: f64| (!value.is_nan()).then(|| Value::float(value));
    match statistics {
        Statistics::Boolean(typed) => both!(typed, |value| Some(Value::Integer((*value).into()))),
        Statistics::Int32(typed) => both!(typed, |value| Some(Value::Integer((*value).into()))),
        Statistics::Int64(typed) => both!(typed, |value| Some(Value::Integer((*value).into()))),
        Statistics::Float(typed) => both!(typed, |value| float((*value).into())),
        Statistics::Double(typed) => both!(typed, |value| float(*value)),
        Statistics::ByteArray(typed) => both!(typed, |value| Some(Value::Bytes(value.data().into()))),
        Statistics::FixedLenByteArray(typed) => both!(typed, |value| Value::decimal(value.data())),
        Statistics::Int96(_) => None,
    }
}
