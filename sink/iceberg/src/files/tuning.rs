//! How a data file is encoded: for speed by ingestion, and for readers by the optimizer.

use std::collections::HashSet;
use std::io;

use alluvia_model::{ColumnType, Identity};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use itertools::Itertools;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, Encoding, Type as PhysicalType, ZstdLevel};
use parquet::errors::Result;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use schemars::JsonSchema;
use serde::Deserialize;

use super::wide::SLICE_COLUMNS;
use crate::shape::{Leaf, Shape};
use crate::stamp::Grade;

pub const ROW_GROUP_ROWS: usize = 128 << 10;
/// A file with fewer rows is read too quickly for its encodings to matter.
pub const SHAPED_FROM_ROWS: u64 = 4096;
/// Parquet cuts longer bounds to about this, rounding the upper one up.
pub const BOUND_BYTES: usize = 64;
/// Pages are what a look-up has to read, so a shaped file is cut into about this many, within the limits below.
const PAGES: u64 = 128;
const MIN_PAGE_ROWS: usize = 1024;
const MAX_PAGE_ROWS: usize = 8192;
const PAGE_BYTES: usize = 128 << 10;
/// Below this, compression saves less than a disk block and costs more than the rest of the writing.
const COMPRESS_FROM_BYTES: usize = 16 << 10;
const LONG_TERM_LEVEL: i32 = 15;
/// Only a large row makes a sample larger, and each trial would copy that several times.
const MAX_SAMPLE_BYTES: usize = 4 << 20;
const DICTIONARY_SAMPLE: usize = 256;
/// Filters come in powers of two, and at this rate a full row group's has a byte a row.
const BLOOM_FALSE_POSITIVES: f64 = 0.05;

/// Which of Parquet's encodings the optimizer chooses among.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Encodings {
    #[default]
    Portable,
    Compact,
}

impl Encodings {
    fn schemes(self) -> &'static [Scheme] {
        match self {
            Self::Portable => &[Scheme::Plain, Scheme::Dictionary],
            Self::Compact => &[Scheme::Plain, Scheme::Dictionary, Scheme::Typed],
        }
    }
}

/// What is known of a file before it is written.
pub struct FileEstimate<'a> {
    pub grade: Grade,
    pub encodings: Encodings,
    /// The number of rows in the file's whole sorted run.
    pub rows: u64,
    /// The file's first rows, and their size in memory.
    pub sample: (&'a RecordBatch, usize),
}

/// Plain encoding under the lightest zstd: the quickest to write.
pub fn common_properties(expected_bytes: usize) -> WriterPropertiesBuilder {
    let compression = match expected_bytes {
        ..COMPRESS_FROM_BYTES => Compression::UNCOMPRESSED,
        _ => Compression::ZSTD(ZstdLevel::default()),
    };
    WriterProperties::builder().set_compression(compression).set_dictionary_enabled(false)
}

pub fn data_properties(
    shape: &Shape,
    estimate: &FileEstimate<'_>,
    memory_bytes: usize,
) -> Result<WriterPropertiesBuilder> {
    let FileEstimate { grade, encodings, rows, sample: (sample, sample_bytes) } = *estimate;
    // Each column has its own compressor, which takes so many times a page.
    let (properties, compressor_pages) = match grade {
        Grade::Fast | Grade::Staged | Grade::Shaped => (common_properties(sample_bytes), 4),
        Grade::LongTerm => {
            (common_properties(0).set_compression(Compression::ZSTD(ZstdLevel::try_new(LONG_TERM_LEVEL)?)), 20)
        }
    };
    let page_bytes = (memory_bytes / compressor_pages / shape.leaves.len()).clamp(4 << 10, PAGE_BYTES);
    let mut properties = properties
        .set_data_page_row_count_limit(MAX_PAGE_ROWS)
        .set_data_page_size_limit(page_bytes)
        .set_dictionary_page_size_limit(page_bytes)
        .set_statistics_truncate_length(Some(BOUND_BYTES));
    if matches!(grade, Grade::Fast | Grade::Staged) || rows < SHAPED_FROM_ROWS || sample_bytes > MAX_SAMPLE_BYTES {
        return with_obvious_dictionaries(properties, shape, sample);
    }

    let tagged = shape.tagged();
    let columns = parquet_columns(&tagged)?;
    // The trials then take a small share of the time that the file does.
    let sample = sample.slice(0, sample.num_rows().min((rows / 8).max(SHAPED_FROM_ROWS / 2) as usize));
    let mut schemes = Vec::new();
    for slice in &(0..sample.num_columns()).chunks(SLICE_COLUMNS) {
        let slice = slice.collect_vec();
        let (schema, sample) = (tagged.project(&slice)?.into(), sample.project(&slice)?);
        schemes.extend(cheapest_schemes(schema, &sample, encodings, &properties)?);
    }
    for ((column, leaf), scheme) in columns.iter().zip(&shape.leaves).zip(schemes) {
        properties = scheme.apply(properties, column);
        if is_looked_up(leaf, shape) {
            properties = properties
                .set_column_bloom_filter_fpp(column.path().clone(), BLOOM_FALSE_POSITIVES)
                .set_column_bloom_filter_ndv(column.path().clone(), rows.min(ROW_GROUP_ROWS as u64));
        }
    }
    let page_rows = ((rows / PAGES) as usize).next_multiple_of(MIN_PAGE_ROWS).min(MAX_PAGE_ROWS);
    Ok(properties.set_data_page_row_count_limit(page_rows))
}

fn parquet_columns(schema: &Schema) -> Result<Vec<ColumnDescPtr>> {
    Ok(ArrowSchemaConverter::new().convert(schema)?.columns().to_vec())
}

#[derive(Clone, Copy)]
enum Scheme {
    Plain,
    Dictionary,
    /// The one that Parquet has for the type: differences for whole numbers, times and the lengths of strings, and a
    /// stream for each byte of a float.
    Typed,
}

impl Scheme {
    fn apply(self, properties: WriterPropertiesBuilder, column: &ColumnDescriptor) -> WriterPropertiesBuilder {
        let path = column.path().clone();
        let encoding = match (self, column.physical_type()) {
            (Self::Dictionary, _) => return properties.set_column_dictionary_enabled(path, true),
            (Self::Typed, PhysicalType::INT32 | PhysicalType::INT64) => Encoding::DELTA_BINARY_PACKED,
            (Self::Typed, PhysicalType::FLOAT | PhysicalType::DOUBLE) => Encoding::BYTE_STREAM_SPLIT,
            (Self::Typed, PhysicalType::BYTE_ARRAY) => Encoding::DELTA_LENGTH_BYTE_ARRAY,
            _ => return properties,
        };
        properties.set_column_encoding(path, encoding)
    }
}

/// Encodes the sample in each way, and takes for each leaf the one that costs a reader least.
fn cheapest_schemes(
    schema: SchemaRef,
    sample: &RecordBatch,
    encodings: Encodings,
    properties: &WriterPropertiesBuilder,
) -> Result<Vec<Scheme>> {
    let columns = parquet_columns(&schema)?;
    let mut best = vec![(Scheme::Plain, i64::MAX); columns.len()];
    let light = Compression::ZSTD(ZstdLevel::default());
    for &scheme in encodings.schemes() {
        let trial = properties.clone().set_compression(light).set_statistics_enabled(EnabledStatistics::None);
        let trial = columns.iter().fold(trial, |trial, column| scheme.apply(trial, column));
        let mut writer = ArrowWriter::try_new(io::sink(), schema.clone(), Some(trial.build()))?;
        writer.write(sample)?;
        let footer = writer.close()?;
        for (chunk, best) in footer.row_groups().iter().take(1).flat_map(|group| group.columns()).zip(&mut best) {
            // Bytes that are only decompressed count too, and a near tie goes to the simpler scheme.
            let cost = chunk.compressed_size() + chunk.uncompressed_size() / 8;
            if cost < best.1 - best.1 / 32 {
                *best = (scheme, cost);
            }
        }
    }
    Ok(best.into_iter().map(|(scheme, _)| scheme).collect())
}

/// Whether a Bloom filter pays: on a key or cluster column that is asked for by equality, unless it is the whole
/// key, a number, and leads the order, as its bounds then say the same.
fn is_looked_up(leaf: &Leaf, shape: &Shape) -> bool {
    let schema = &shape.spec.schema;
    let key = if matches!(schema.identity, Identity::Key(_)) { schema.identity_indices() } else { Vec::new() };
    let is_key = key.iter().any(|column| shape.field_ids[*column] == leaf.id);
    match leaf.kind {
        ColumnType::Int | ColumnType::Long if is_key && key.len() == 1 => shape.sorted_by.first() != Some(&leaf.id),
        ColumnType::Int | ColumnType::Long | ColumnType::Text | ColumnType::Bytes => {
            is_key || shape.sorted_by.contains(&leaf.id)
        }
        _ => false,
    }
}

fn with_obvious_dictionaries(
    properties: WriterPropertiesBuilder,
    shape: &Shape,
    sample: &RecordBatch,
) -> Result<WriterPropertiesBuilder> {
    let mut repetitive = Vec::new();
    sample.columns().iter().for_each(|column| find_repetitive(column, &mut repetitive));
    if !repetitive.contains(&true) {
        return Ok(properties);
    }
    let columns =
        parquet_columns(&shape.tagged())?.into_iter().zip(repetitive).filter(|(_, is_repetitive)| *is_repetitive);
    Ok(columns.fold(properties, |properties, (column, _)| Scheme::Dictionary.apply(properties, &column)))
}

/// Says for each leaf whether it is text with few enough distinct values for a dictionary to pay.
fn find_repetitive(array: &dyn Array, leaves: &mut Vec<bool>) {
    match array.data_type() {
        DataType::List(_) => find_repetitive(array.as_list::<i32>().values(), leaves),
        DataType::Struct(_) => array.as_struct().columns().iter().for_each(|field| find_repetitive(field, leaves)),
        DataType::Utf8 if array.len() >= DICTIONARY_SAMPLE => {
            let distinct: HashSet<_> = array.as_string::<i32>().iter().take(DICTIONARY_SAMPLE).collect();
            leaves.push(distinct.len() <= DICTIONARY_SAMPLE / 2);
        }
        _ => leaves.push(false),
    }
}
