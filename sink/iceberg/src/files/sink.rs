//! What the Parquet writer writes into. It sums the blocks as they pass, and puts the checksums in the footer.

use std::collections::VecDeque;
use std::io::{self, Write};

use alluvia_model::Result;
use arrow::datatypes::SchemaRef;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Type as PhysicalType;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::WriterPropertiesBuilder;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedFileWriter, TrackedWrite};
use xxhash_rust::xxh3::Xxh3Default;

use super::checksums::{Checksums, footer_start};
use crate::storage;

/// The size of a block where no page is announced. A read of an index is rounded to this.
const BLOCK_BYTES: u64 = 2 << 10;

pub struct Sink {
    file: Box<dyn Write + Send>,
    written: u64,
    checksums: Checksums,
    /// Hashes the block that is being written.
    hasher: Xxh3Default,
    /// The announced positions at which a block ends, ascending.
    cuts: VecDeque<u64>,
    /// What is held back until it is known where in it the footer begins.
    ending: Option<Vec<u8>>,
}

pub fn open_writer(
    location: &str,
    schema: SchemaRef,
    properties: WriterPropertiesBuilder,
) -> Result<ArrowWriter<Sink>> {
    let options = ArrowWriterOptions::new().with_properties(properties.build()).with_skip_arrow_metadata(true);
    let (written, checksums, hasher, cuts, ending) = Default::default();
    let sink = Sink { file: storage::create(location)?, written, checksums, hasher, cuts, ending };
    ArrowWriter::try_new_with_options(sink, schema, options).map_err(|error| storage::failed("write", location, error))
}

/// Makes a block of each page and Bloom filter of the next row group, so that reading one takes no byte more.
pub fn announce(file: &mut SerializedFileWriter<Sink>, chunks: &[&ColumnCloseResult]) -> Result<(), ParquetError> {
    let mut position = file.bytes_written() as u64;
    let cuts = &mut file.inner_mut().cuts;
    cuts.push_back(position);
    for chunk in chunks {
        let (start, length) = chunk.metadata.byte_range();
        let pages = chunk.offset_index.iter().flat_map(|index| index.page_locations());
        cuts.extend(pages.map(|page| position + page.offset.cast_unsigned() - start));
        position += length;
        cuts.push_back(position);
    }
    let mut filters = TrackedWrite::new(io::sink());
    for filter in chunks.iter().filter_map(|chunk| chunk.bloom_filter.as_ref()) {
        filter.write(&mut filters)?;
        cuts.push_back(position + filters.bytes_written() as u64);
    }
    Ok(())
}

/// Bounds leave NaN out, yet DuckDB, for which NaN is the greatest number, skips by them. So what has a NaN gets none.
pub fn drop_bounds(chunk: &mut ColumnCloseResult) -> Result<(), ParquetError> {
    let nulls = chunk.metadata.statistics().and_then(Statistics::null_count_opt);
    let counts = match chunk.metadata.column_type() {
        PhysicalType::FLOAT => Statistics::float(None, None, None, nulls, false),
        _ => Statistics::double(None, None, None, nulls, false),
    };
    chunk.metadata = chunk.metadata.clone().into_builder().set_statistics(counts).build()?;
    chunk.column_index = None;
    Ok(())
}

/// Ends the file, and returns its footer and its size.
pub fn finish(file: &mut SerializedFileWriter<Sink>) -> Result<(ParquetMetaData, u64), ParquetError> {
    file.inner_mut().ending = Some(Vec::new());
    let metadata = file.finish()?;
    let sink = file.inner_mut();
    let ending = sink.ending.take().unwrap_or_default();
    let start = footer_start(ending.len() as u64, &ending).ok_or_else(|| io::Error::other("it has no footer"))?;
    let (rest, footer) = ending.split_at(start as usize);
    sink.sum(rest);
    sink.end_block();
    let footer = sink.checksums.add_to_footer(&footer[..footer.len() - FOOTER_SIZE]);
    sink.file.write_all(&[rest, &footer].concat())?;
    Ok((metadata, sink.written + footer.len() as u64))
}

impl Sink {
    fn sum(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let end = self.cuts.front().copied().unwrap_or(self.checksums.end() + BLOCK_BYTES);
            let (own, rest) = bytes.split_at(bytes.len().min(end.saturating_sub(self.written) as usize));
            self.hasher.update(own);
            (self.written, bytes) = (self.written + own.len() as u64, rest);
            if self.written >= end {
                self.cuts.pop_front();
                self.end_block();
            }
        }
    }

    fn end_block(&mut self) {
        if self.written > self.checksums.end() {
            self.checksums.push(self.written - self.checksums.end(), self.hasher.digest() as u32);
            self.hasher.reset();
        }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(ending) = &mut self.ending {
            return ending.write(bytes);
        }
        let taken = self.file.write(bytes)?;
        self.sum(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
