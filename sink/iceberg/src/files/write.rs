//! Writes one data file, and works out its metrics.

use std::sync::Arc;

use alluvia_model::{ColumnType, Error, Result, split_by_size, values_at};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Float32Type, Float64Type};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::SerializedFileWriter;

use super::sink::{self, Sink, drop_bounds, open_writer};
use super::tuning::{BOUND_BYTES, FileEstimate, ROW_GROUP_ROWS, data_properties};
use super::{FileId, StoredFile, large};
use crate::format::{ColumnMetrics, Metrics, Value};
use crate::names::Held;
use crate::partition::Partition;
use crate::shape::{Leaf, Shape};
use crate::storage;

/// A smaller row is not worth a row group of its own.
const MIN_LARGE_ROW_BYTES: usize = 1 << 20;

pub struct DataWriter {
    pub id: FileId,
    pub rows: u64,
    file: SerializedFileWriter<Sink>,
    factory: ArrowRowGroupWriterFactory,
    group: Option<RowGroup>,
    held: Held,
    shape: Arc<Shape>,
    /// The number of NaNs that each leaf has in the finished row groups.
    nans: Vec<u64>,
    max_group_bytes: usize,
}

struct RowGroup {
    /// Each leaf's writer, and how many NaNs it has had.
    columns: Vec<(ArrowColumnWriter, u64)>,
    rows: usize,
    bytes: usize,
}

impl DataWriter {
    /// A row group takes `memory_bytes` before it is encoded.
    pub fn create(held: Held, shape: Arc<Shape>, estimate: &FileEstimate<'_>, memory_bytes: usize) -> Result<Self> {
        let properties = data_properties(&shape, estimate, memory_bytes).map_err(Error::bug)?;
        let writer = open_writer(held.location(), shape.tagged.clone(), properties)?.into_serialized_writer();
        let (file, factory) = writer.map_err(|error| storage::failed("write", held.location(), error))?;
        let nans = vec![0; shape.leaves.len()];
        Ok(Self {
            id: FileId::next(),
            rows: 0,
            file,
            factory,
            group: None,
            held,
            shape,
            nans,
            max_group_bytes: memory_bytes,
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
        large::append_row(&mut self.file, &self.factory, &self.shape.tagged, row, nans)
    }

    fn encode(&mut self, batch: &RecordBatch, bytes: usize, nans: &[u64]) -> Result<(), ParquetError> {
        let is_full = |group: &RowGroup| group.rows >= ROW_GROUP_ROWS || group.bytes + bytes > self.max_group_bytes;
        if self.group.as_ref().is_some_and(is_full) {
            self.close_group()?;
        }
        let group = match &mut self.group {
            Some(group) => group,
            none => {
                let writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
                none.insert(RowGroup { columns: writers.into_iter().map(|it| (it, 0)).collect(), rows: 0, bytes: 0 })
            }
        };
        let mut columns = group.columns.iter_mut().zip(nans);
        for (field, array) in self.shape.tagged.fields().iter().zip(batch.columns()) {
            for (leaf, ((writer, nans), more)) in compute_leaves(field, array)?.iter().zip(&mut columns) {
                writer.write(leaf)?;
                *nans += more;
            }
        }
        group.rows += batch.num_rows();
        group.bytes += bytes;
        self.rows += batch.num_rows() as u64;
        Ok(())
    }

    fn close_group(&mut self) -> Result<(), ParquetError> {
        let Some(group) = self.group.take() else { return Ok(()) };
        let mut chunks = Vec::new();
        for ((writer, nans), total) in group.columns.into_iter().zip(&mut self.nans) {
            let mut chunk = writer.close()?;
            if nans > 0 {
                drop_bounds(chunk.close_mut())?;
            }
            chunks.push(chunk);
            *total += nans;
        }
        sink::announce(&mut self.file, &chunks.iter().map(ArrowColumnChunk::close).collect::<Vec<_>>())?;
        let mut out = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut out))?;
        out.close().map(drop)
    }

    pub fn bytes(&self) -> u64 {
        let open = self.group.iter().flat_map(|group| &group.columns);
        (self.file.bytes_written() + open.map(|(writer, _)| writer.get_estimated_total_bytes()).sum::<usize>()) as u64
    }

    pub fn finish(mut self, partition: Arc<Partition>) -> Result<StoredFile> {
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
            sorted_by: self.shape.sorted_by.clone(),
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
