//! Reads chosen rows and columns of a data file as the table's present schema has them.

use std::sync::Arc;

use alluvia_model::{Batches, Result};
use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::compute::{CastOptions, cast_with_options, filter_record_batch, take};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection, RowSelectionPolicy,
};
use parquet::file::metadata::{PageIndexPolicy, RowGroupMetaData};
use roaring::RoaringBitmap;

use super::source::Source;
use super::{StoredFile, wide};
use crate::conversion::{Fill, convert, decode_default};
use crate::shape::Shape;
use crate::storage::RangeReader;

/// What a batch of average rows takes at most.
pub const READ_BATCH_BYTES: usize = 512 << 10;
const MAX_BATCH_ROWS: usize = 8192;
/// Skipping pays where fewer than one row in this many is wanted; otherwise it is quicker to read all and filter.
const SPARSE: u64 = 8;
/// Decoding takes three times a row's size for a moment, so the process decodes one row over this size at a time.
const HUGE_ROW_BYTES: usize = 16 << 20;
static DECODING_HUGE_ROW: Mutex<()> = Mutex::new(());

/// The rows that are not deleted, file after file. One file is open at a time.
pub fn scan(
    files: impl Iterator<Item = Result<(Arc<StoredFile>, Arc<RoaringBitmap>)>> + Send + 'static,
    shape: Arc<Shape>,
    columns: &[usize],
) -> Batches {
    let columns = columns.to_vec();
    let read = files.map(move |file| {
        let (file, deleted) = file?;
        read_rows(&file, &shape, &columns, file.rows_except(&deleted))
    });
    Box::new(read.flatten_ok().map(Result::flatten))
}

/// The rows at these positions, in order. Row groups and pages that hold none of them are not read.
pub fn read_rows(file: &Arc<StoredFile>, shape: &Shape, columns: &[usize], wanted: RoaringBitmap) -> Result<Batches> {
    Ok(Box::new(open_rows(file, shape, columns, wanted)?))
}

/// As [`read_rows`], for a caller that asks about their size first.
pub fn open_rows(file: &Arc<StoredFile>, shape: &Shape, columns: &[usize], wanted: RoaringBitmap) -> Result<Rows> {
    let source = Source::open(file.location(), RangeReader::open(file.location())?)?;
    let skips = if wanted.len() * SPARSE < file.rows { PageIndexPolicy::Optional } else { PageIndexPolicy::Skip };
    let metadata = decode_footer(file, &source, skips)?;

    let stored = metadata.parquet_schema().root_schema().get_fields();
    let root_of = |id: i32, name: &str| {
        // Only a file that another engine added as it was has no ids.
        let mut fields = stored.iter().map(|field| field.get_basic_info());
        fields.position(|field| if field.has_id() { field.id() == id } else { field.name() == name })
    };
    let find = |column: &usize| -> Result<Place> {
        let (id, name) = (shape.field_ids[*column], shape.arrow.field(*column).name());
        let mut fills = shape.conversion.chain(id).peekable();
        let (is_filled, mut root) = (fills.peek().is_some(), root_of(id, name));
        while let (None, Some((_, fill))) = (root, fills.next()) {
            match fill {
                Fill::Default(text) => return decode_default(text).map(Place::Default),
                Fill::Field(earlier) => root = root_of(*earlier, name),
            }
        }
        let absent = || shape.default_of(*column).map_or(Place::Absent, Place::Default);
        Ok(root.map_or_else(absent, |at| Place::Stored { at, is_filled }))
    };
    let schema = Arc::new(shape.arrow.project(columns)?);
    let mut places: Vec<Place> = columns.iter().map(find).try_collect()?;
    let roots: Vec<usize> = places.iter_mut().filter_map(Place::stored_at).map(|at| *at).sorted().dedup().collect();
    places.iter_mut().filter_map(Place::stored_at).for_each(|at| *at = roots.partition_point(|root| *root < *at));
    Ok(Rows {
        _file: file.clone(),
        places,
        mask: ProjectionMask::roots(metadata.parquet_schema(), roots.clone()),
        roots,
        source,
        metadata,
        schema,
        wanted,
        next_group: 0,
        next_row: 0,
        group: None,
    })
}

/// Decodes every row as the file has it, only to see that this can be done.
pub(super) fn decode_all(file: &StoredFile, source: &Source) -> Result<()> {
    let metadata = decode_footer(file, source, PageIndexPolicy::Skip)?;
    let rows = metadata.metadata().row_groups().iter().map(|group| batch_rows(group, &ProjectionMask::all())).min();
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source.clone(), metadata);
    let mut batches = builder.with_batch_size(rows.unwrap_or(1)).build().map_err(|error| source.explain(error))?;
    batches.try_for_each(|batch| batch.map(drop)).map_err(|error| source.explain(error))
}

fn decode_footer(file: &StoredFile, source: &Source, offsets: PageIndexPolicy) -> Result<ArrowReaderMetadata> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true).with_offset_index_policy(offsets);
    let metadata = ArrowReaderMetadata::load(source, options).map_err(|error| source.explain(error))?;
    if metadata.metadata().file_metadata().num_rows().cast_unsigned() != file.rows {
        return Err(source.explain("it does not have the rows that its manifest counts"));
    }
    Ok(metadata)
}

fn batch_rows(group: &RowGroupMetaData, mask: &ProjectionMask) -> usize {
    (READ_BATCH_BYTES / average_row_bytes(group, mask)).clamp(1, MAX_BATCH_ROWS)
}

/// A large row has a row group of its own, so this is its size.
fn average_row_bytes(group: &RowGroupMetaData, mask: &ProjectionMask) -> usize {
    let read = group.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
    let decoded = read.map(|(_, chunk)| {
        chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0) + 8 * chunk.num_values())
    });
    (decoded.sum::<i64>() / group.num_rows().max(1)).max(1) as usize
}

pub struct Rows {
    /// Keeps cleanup away from the file.
    _file: Arc<StoredFile>,
    source: Source,
    metadata: ArrowReaderMetadata,
    mask: ProjectionMask,
    roots: Vec<usize>,
    places: Vec<Place>,
    schema: SchemaRef,
    wanted: RoaringBitmap,
    next_group: usize,
    next_row: u32,
    group: Option<Group>,
}

/// Where a file has a column's values.
enum Place {
    /// Among the columns that are read. With `is_filled`, they may have an earlier type.
    Stored {
        at: usize,
        is_filled: bool,
    },
    /// An array of one.
    Default(ArrayRef),
    Absent,
}

impl Place {
    fn stored_at(&mut self) -> Option<&mut usize> {
        if let Self::Stored { at, .. } = self { Some(at) } else { None }
    }
}

struct Group {
    reader: Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>,
    /// The position of the next row read, if unwanted rows are read too.
    unfiltered_at: Option<u32>,
    rows_left: usize,
    has_huge_rows: bool,
}

impl Rows {
    /// Whether the footer shows that one of the wanted rows alone takes more than this.
    pub fn has_row_over(&self, bytes: usize) -> bool {
        let mut end = 0;
        self.metadata.metadata().row_groups().iter().any(|group| {
            let rows = end..end + group.num_rows() as u32;
            end = rows.end;
            self.wanted.range_cardinality(rows) > 0 && average_row_bytes(group, &self.mask) > bytes
        })
    }

    fn open_group(&mut self) -> Result<Option<Group>> {
        while let Some(group) = self.metadata.metadata().row_groups().get(self.next_group) {
            let (index, start, rows) = (self.next_group, self.next_row, group.num_rows() as u32);
            (self.next_group, self.next_row) = (index + 1, start + rows);
            let count = self.wanted.range_cardinality(start..start + rows);
            if count == 0 {
                continue;
            }
            let is_sparse = count * SPARSE < rows.into();
            if !is_sparse {
                let read = group.columns().iter().enumerate().filter(|(leaf, _)| self.mask.leaf_included(*leaf));
                self.source
                    .expect(read.map(|(_, chunk)| chunk.byte_range()).map(|(start, length)| start..start + length))?;
            }
            let open = |mask, batch_rows| {
                let mut builder =
                    ParquetRecordBatchReaderBuilder::new_with_metadata(self.source.clone(), self.metadata.clone())
                        .with_row_groups(vec![index])
                        .with_projection(mask)
                        .with_batch_size(batch_rows);
                if is_sparse {
                    let ranges =
                        self.wanted.range(start..start + rows).map(|row| (row - start) as usize).map(|at| at..at + 1);
                    builder = builder
                        .with_row_selection(RowSelection::from_consecutive_ranges(ranges, rows as usize))
                        .with_row_selection_policy(RowSelectionPolicy::Selectors);
                }
                builder.build()
            };
            let (read, batch_rows) =
                (if is_sparse { count } else { rows.into() } as usize, batch_rows(group, &self.mask));
            let leaves = (0..group.num_columns()).filter(|leaf| self.mask.leaf_included(*leaf)).count();
            let reader: Box<dyn Iterator<Item = _> + Send> =
                if wide::is_wide(self.roots.len(), leaves, read * average_row_bytes(group, &self.mask)) {
                    let whole = wide::decode(group.schema_descr(), &self.roots, read, batch_rows, &|it| open(it, read));
                    Box::new(whole.map_err(|error| self.source.explain(error))?.map(Ok))
                } else {
                    Box::new(open(self.mask.clone(), batch_rows).map_err(|error| self.source.explain(error))?)
                };
            return Ok(Some(Group {
                reader,
                unfiltered_at: (!is_sparse && count < rows.into()).then_some(start),
                rows_left: read,
                has_huge_rows: average_row_bytes(group, &self.mask) > HUGE_ROW_BYTES,
            }));
        }
        Ok(None)
    }

    fn read(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let _turn = self.group.as_ref().filter(|group| group.has_huge_rows).map(|_| DECODING_HUGE_ROW.lock());
            if let Some(group) = &mut self.group
                && let Some(batch) = group.reader.next()
            {
                let mut batch = batch.map_err(|error| self.source.explain(error))?;
                group.rows_left = group.rows_left.saturating_sub(batch.num_rows());
                if let Some(start) = &mut group.unfiltered_at {
                    let rows = batch.num_rows();
                    let mut keep = BooleanBufferBuilder::new(rows);
                    keep.append_n(rows, false);
                    self.wanted
                        .range(*start..*start + rows as u32)
                        .for_each(|row| keep.set_bit((row - *start) as usize, true));
                    *start += rows as u32;
                    batch = filter_record_batch(&batch, &BooleanArray::new(keep.finish(), None))?;
                }
                // The reader still has its last pages, which may be as large as the batch.
                self.group.take_if(|group| group.rows_left == 0);
                if batch.num_rows() > 0 {
                    return self.adapt(&batch).map(Some);
                }
            } else {
                self.group = self.open_group()?;
                if self.group.is_none() {
                    return Ok(None);
                }
            }
        }
    }

    fn adapt(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        let columns = self.places.iter().zip(self.schema.fields()).map(|(place, field)| match place {
            Place::Stored { at, is_filled: false } => cast_with_options(batch.column(*at), field.data_type(), &exact),
            Place::Stored { at, .. } => convert(batch.column(*at), field.data_type()),
            Place::Default(value) => {
                take(&convert(value, field.data_type())?, &UInt32Array::from_value(0, batch.num_rows()), None)
            }
            Place::Absent => Ok(new_null_array(field.data_type(), batch.num_rows())),
        });
        let columns = columns.collect::<Result<_, _>>().map_err(|error| self.source.explain(error))?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
