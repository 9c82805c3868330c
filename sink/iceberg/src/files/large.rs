//! Writes a large row as a row group of its own, so that a reader never holds another row with it.
//!
//! Parquet's column writer would hold five more copies of a value: its two bounds, its encoding, its page and what that
//! is compressed to. So large text and bytes are compressed here, straight from the row into one plain page with no bounds.

use std::io::{self, Write};

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use bytes::buf::{Chain, Reader};
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedFileWriter, SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::sink::{self, Sink, drop_bounds};

/// A column with less than this keeps its bounds and its Bloom filter.
const LARGE_VALUE_BYTES: usize = 64 << 10;
/// Beyond this level, zstd takes tens of MiB for a large input.
const HIGHEST_LEVEL: i32 = 7;
/// More than the header of a page with no statistics takes.
const HEADER_BYTES: usize = 128;

/// `row` is one row with the columns of `schema`, which is the file's. `nans` counts each leaf's.
pub fn append_row(
    file: &mut SerializedFileWriter<Sink>,
    factory: &ArrowRowGroupWriterFactory,
    schema: &Schema,
    row: &RecordBatch,
    nans: &[u64],
) -> Result<()> {
    let writers = factory.create_column_writers(file.flushed_row_groups().len())?;
    let mut columns = writers.into_iter().zip(file.schema_descr().columns()).zip(nans);
    let mut chunks = Vec::new();
    for (field, array) in schema.fields().iter().zip(row.columns()) {
        let mut leaves = vec![Leaf::default(); count_leaves(field)];
        shred(field, array, 0, Levels::default(), &mut leaves);
        for ((leaf, values), ((mut writer, column), nans)) in
            leaves.iter().zip(compute_leaves(field, array)?).zip(&mut columns)
        {
            chunks.push(if leaf.bytes() < LARGE_VALUE_BYTES {
                writer.write(&values)?;
                let mut chunk = writer.close()?;
                if *nans > 0 {
                    drop_bounds(chunk.close_mut())?;
                }
                Chunk::Ordinary(chunk)
            } else {
                leaf.encode(column, file.properties().compression(column.path()))?
            });
        }
    }
    sink::announce(file, &chunks.iter().map(Chunk::close).collect::<Vec<_>>())?;
    let mut group = file.next_row_group()?;
    for chunk in chunks {
        match chunk {
            Chunk::Ordinary(chunk) => chunk.append_to_row_group(&mut group)?,
            Chunk::Large(page, close) => group.append_column(&page, close)?,
        }
    }
    group.close().map(drop)
}

enum Chunk {
    Ordinary(ArrowColumnChunk),
    Large(WholePage, ColumnCloseResult),
}

impl Chunk {
    fn close(&self) -> &ColumnCloseResult {
        match self {
            Self::Ordinary(chunk) => chunk.close(),
            Self::Large(_, close) => close,
        }
    }
}

/// Where a value stands in its row, as Parquet counts it.
#[derive(Clone, Copy, Default)]
struct Levels {
    definition: u8,
    repetition: u8,
    /// How many lists it is in.
    depth: u8,
}

/// What one row has in a column of text or bytes.
#[derive(Clone, Default)]
struct Leaf<'a> {
    levels: Vec<Levels>,
    values: Vec<&'a [u8]>,
}

fn count_leaves(field: &Field) -> usize {
    match field.data_type() {
        DataType::Struct(fields) => fields.iter().map(|field| count_leaves(field)).sum(),
        DataType::List(item) => count_leaves(item),
        _ => 1,
    }
}

/// Adds the value at `at` to the leaves under `field`. Those of other types than text and bytes get no values.
fn shred<'a>(field: &Field, array: &'a dyn Array, at: usize, above: Levels, mut leaves: &mut [Leaf<'a>]) {
    if field.is_nullable() && array.is_null(at) {
        return leaves.iter_mut().for_each(|leaf| leaf.levels.push(above));
    }
    let own = Levels { definition: above.definition + u8::from(field.is_nullable()), ..above };
    match field.data_type() {
        DataType::Struct(fields) => {
            for (field, array) in fields.iter().zip(array.as_struct().columns()) {
                let under;
                (under, leaves) = leaves.split_at_mut(count_leaves(field));
                shred(field, array, at, own, under);
            }
        }
        DataType::List(item) => {
            let list = array.as_list::<i32>();
            let items = list.value_offsets()[at] as usize..list.value_offsets()[at + 1] as usize;
            if items.is_empty() {
                leaves.iter_mut().for_each(|leaf| leaf.levels.push(own));
            }
            let mut levels = Levels { definition: own.definition + 1, depth: own.depth + 1, ..own };
            for at in items {
                shred(item, list.values(), at, levels, leaves);
                levels.repetition = levels.depth;
            }
        }
        DataType::Utf8 => leaves[0].push(own, array.as_string::<i32>().value(at).as_bytes()),
        DataType::Binary => leaves[0].push(own, array.as_binary::<i32>().value(at)),
        _ => {}
    }
}

impl<'a> Leaf<'a> {
    fn push(&mut self, levels: Levels, value: &'a [u8]) {
        self.levels.push(levels);
        self.values.push(value);
    }

    fn bytes(&self) -> usize {
        self.values.iter().map(|value| value.len()).sum()
    }

    fn encode(&self, column: &ColumnDescPtr, compression: Compression) -> Result<Chunk> {
        let level = if let Compression::ZSTD(level) = compression { level } else { ZstdLevel::default() };
        let (data, plain_bytes) = self.compress(column, level.compression_level().min(HIGHEST_LEVEL))?;
        let page = Page::DataPage {
            buf: data.clone(),
            num_values: u32::try_from(self.levels.len())?,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let mut start = TrackedWrite::new(Start(Vec::new()));
        let written = SerializedPageWriter::new(&mut start).write_page(CompressedPage::new(page, plain_bytes))?;
        let header = Bytes::from(start.into_inner()?.0).slice(..written.compressed_size - data.len());

        let (nulls, value_bytes) = ((self.levels.len() - self.values.len()) as u64, Some(self.bytes() as i64));
        let metadata = ColumnChunkMetaData::builder(column.clone())
            .set_compression(Compression::ZSTD(level))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE])
            .set_num_values(written.num_values.into())
            .set_total_compressed_size(written.compressed_size as i64)
            .set_total_uncompressed_size(written.uncompressed_size as i64)
            .set_data_page_offset(0)
            .set_unencoded_byte_array_data_bytes(value_bytes)
            .set_statistics(Statistics::byte_array(None, None, None, Some(nulls), false))
            .build()?;
        let mut offsets = OffsetIndexBuilder::new();
        offsets.append_row_count(1);
        offsets.append_offset_and_size(0, i32::try_from(written.compressed_size)?);
        offsets.append_unencoded_byte_array_data_bytes(value_bytes);
        let close = ColumnCloseResult {
            bytes_written: written.bytes_written,
            rows_written: 1,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: Some(offsets.build()),
        };
        Ok(Chunk::Large(WholePage { header, data }, close))
    }

    /// The page's data, and its size before it was compressed.
    fn compress(&self, column: &ColumnDescPtr, level: i32) -> io::Result<(Bytes, usize)> {
        let mut levels = Vec::new();
        if column.max_rep_level() > 0 {
            levels.extend(self.runs(|levels| levels.repetition));
        }
        if column.max_def_level() > 0 {
            levels.extend(self.runs(|levels| levels.definition));
        }
        let plain_bytes = levels.len() + size_of::<u32>() * self.values.len() + self.bytes();
        // Room that is never written takes no memory, whereas growing would copy.
        let mut encoder = zstd::Encoder::new(Vec::with_capacity(zstd::zstd_safe::compress_bound(plain_bytes)), level)?;
        encoder.set_pledged_src_size(Some(plain_bytes as u64))?;
        encoder.write_all(&levels)?;
        for value in &self.values {
            encoder.write_all(&(value.len() as u32).to_le_bytes())?;
            encoder.write_all(value)?;
        }
        Ok((encoder.finish()?.into(), plain_bytes))
    }

    /// Parquet's run-length encoding, after its length. Each run is twice its count as a varint, and then its level.
    fn runs(&self, level: fn(&Levels) -> u8) -> Vec<u8> {
        let mut runs = Vec::new();
        for run in self.levels.chunk_by(|a, b| level(a) == level(b)) {
            let mut header = 2 * run.len();
            while header >= 0x80 {
                runs.push(header as u8 | 0x80);
                header >>= 7;
            }
            runs.extend([header as u8, level(&run[0])]);
        }
        [&(runs.len() as u32).to_le_bytes()[..], &runs].concat()
    }
}

/// Keeps the start of what is written to it. Parquet gives a page's header only by writing the whole page.
struct Start(Vec<u8>);

impl Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(bytes.iter().take(HEADER_BYTES - self.0.len()));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct WholePage {
    header: Bytes,
    data: Bytes,
}

impl Length for WholePage {
    fn len(&self) -> u64 {
        (self.header.len() + self.data.len()) as u64
    }
}

impl ChunkReader for WholePage {
    type T = Reader<Chain<Bytes, Bytes>>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        let mut bytes = self.header.clone().chain(self.data.clone());
        bytes.advance(start.min(self.len()) as usize);
        Ok(bytes.reader())
    }

    fn get_bytes(&self, _: u64, _: usize) -> Result<Bytes> {
        Err(ParquetError::General("a page is only read as a stream".to_owned()))
    }
}
