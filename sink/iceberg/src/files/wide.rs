//! Writing and reading a row group of many columns, a few columns at a time.
//!
//! Parquet's writer and reader keep a page and a zstd context for every column at once. Over hundreds of columns those
//! take far more than the row group itself, so here the row group is held and the contexts are not.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{FieldRef, Schema};
use arrow::error::ArrowError;
use itertools::Itertools;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowSchemaConverter, ProjectionMask};
use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;

use crate::shape::Shape;

pub const SLICE_COLUMNS: usize = 32;
/// What writing or reading one column takes at least.
const CONTEXT_BYTES: usize = 128 << 10;
/// What the description of one column in one row group takes in memory.
const METADATA_BYTES: usize = 1 << 10;
/// With less of each column than this, a row group would be mostly its description.
const MIN_CHUNK_BYTES: usize = 4 << 10;

/// What a wide file keeps to.
pub struct Limits {
    pub group_bytes: usize,
    pub groups: usize,
}

impl Limits {
    /// `None` if the memory holds a writer for each column.
    pub fn of(shape: &Shape, memory_bytes: usize) -> Option<Self> {
        let leaves = shape.leaves.len();
        is_wide(shape.field_ids.len(), leaves, memory_bytes).then(|| Self {
            group_bytes: (memory_bytes / 2).max(leaves * MIN_CHUNK_BYTES),
            groups: (memory_bytes / (leaves * METADATA_BYTES)).max(2),
        })
    }
}

/// Whether the columns' contexts would take more than this.
pub fn is_wide(columns: usize, leaves: usize, bytes: usize) -> bool {
    columns > SLICE_COLUMNS && leaves * CONTEXT_BYTES > bytes
}

/// `writers` are those of the fields' leaves.
pub fn write_columns<'a>(
    writers: &mut [ArrowColumnWriter],
    fields: &[FieldRef],
    arrays: impl IntoIterator<Item = &'a ArrayRef>,
) -> Result<()> {
    let mut writers = writers.iter_mut();
    for (field, array) in fields.iter().zip(arrays) {
        compute_leaves(field, array)?.iter().zip(&mut writers).try_for_each(|(leaf, writer)| writer.write(leaf))?;
    }
    Ok(())
}

/// Each column has one array for each batch, and is freed once it is encoded.
pub fn encode(
    schema: &Schema,
    properties: &WriterPropertiesPtr,
    columns: Vec<Vec<ArrayRef>>,
) -> Result<Vec<ArrowColumnChunk>> {
    let (mut chunks, mut columns) = (Vec::new(), columns.into_iter());
    for fields in schema.fields().chunks(SLICE_COLUMNS) {
        let (slice, arrays) = (Arc::new(Schema::new(fields)), columns.by_ref().take(fields.len()).collect_vec());
        // Column writers can only be had from a file, but they write to memory and fit any file with their columns.
        let root = ArrowSchemaConverter::new().convert(&slice)?.root_schema_ptr();
        let file = SerializedFileWriter::new(io::sink(), root, properties.clone())?;
        let mut writers = ArrowRowGroupWriterFactory::new(&file, slice).create_column_writers(0)?;
        for batch in 0..arrays.first().map_or(0, Vec::len) {
            write_columns(&mut writers, fields, arrays.iter().map(|column| &column[batch]))?;
        }
        writers.into_iter().try_for_each(|writer| writer.close().map(|chunk| chunks.push(chunk)))?;
    }
    Ok(chunks)
}

/// Reads so many rows of the ascending `roots` of one row group, and gives them `batch_rows` at a time. `open` gives a
/// reader of some columns that has all the rows in its first batch.
pub fn decode(
    schema: &SchemaDescriptor,
    roots: &[usize],
    rows: usize,
    batch_rows: usize,
    open: &dyn Fn(ProjectionMask) -> Result<ParquetRecordBatchReader>,
) -> Result<impl Iterator<Item = RecordBatch> + use<>, ArrowError> {
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for slice in roots.chunks(SLICE_COLUMNS) {
        let batch = open(ProjectionMask::roots(schema, slice.iter().copied()))?.next();
        let batch = batch.unwrap_or_else(|| Err(ArrowError::ParquetError("a row group has no rows".into())))?;
        fields.extend(batch.schema_ref().fields().iter().cloned());
        columns.extend_from_slice(batch.columns());
    }
    // This fails unless every column has all the rows.
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    let all = RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)?;
    Ok((0..rows).step_by(batch_rows).map(move |start| all.slice(start, batch_rows.min(rows - start))))
}
