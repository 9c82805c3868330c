//! What a file's footer and page index say of the fields that a filter names.

use std::ops::Range;
use std::sync::Arc;

use alluvia_iceberg::{ColumnStats, PartitionValue};
use arrow::array::{Array, ArrayRef};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Schema};
use itertools::Itertools;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::parquet_to_arrow_schema;
use parquet::basic::Type as Physical;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::offset_index::OffsetIndexMetaData;
use parquet::schema::types::{SchemaDescriptor, Type};

use super::file::OpenFile;
use super::files::DataFile;
use super::path::FieldPath;
use super::prune::Container;

/// One plain field in one file.
pub struct FieldBounds {
    pub path: FieldPath,
    /// `None` for a column that was added after the file was written.
    pub leaf: Option<Leaf>,
    /// What such a column has in every row, unless that is NULL.
    default: Option<ArrayRef>,
    /// Parquet counts no NaNs, so a part of a file is free of them only if the whole file is.
    nans: Option<u64>,
}

/// The library converts the statistics of top-level columns only, so a leaf is given to it as a file's only column.
pub struct Leaf {
    pub at: usize,
    parquet: Arc<SchemaDescriptor>,
    arrow: Schema,
    kind: DataType,
}

/// Consecutive rows of a row group, and what is known of each field there.
#[derive(Clone)]
pub struct Stretch {
    pub rows: Range<usize>,
    pub fields: Vec<(FieldPath, ColumnStats)>,
}

impl FieldBounds {
    /// `None` where the file's statistics cannot be understood.
    pub fn new(file: &OpenFile, path: &[usize], kind: &DataType) -> Option<Self> {
        let leaf = |at| {
            let column = file.footer.parquet_schema().column(at).self_type_ptr();
            let root = Type::group_type_builder("leaf").with_fields(vec![column]).build().ok()?;
            let parquet = Arc::new(SchemaDescriptor::new(Arc::new(root)));
            Some(Leaf { at, arrow: parquet_to_arrow_schema(&parquet, None).ok()?, parquet, kind: kind.clone() })
        };
        let leaf = match file.leaf(path) {
            Some(at) => Some(leaf(at)?),
            None => None,
        };
        Some(Self { path: path.to_vec(), leaf, default: file.default_of(path), nans: file.file.column(path).nans })
    }

    pub fn of_group(&self, group: &RowGroupMetaData) -> ColumnStats {
        let Some(leaf) = &self.leaf else {
            let nulls = Some(if self.default.is_some() { 0 } else { group.num_rows().cast_unsigned() });
            return ColumnStats { lower: self.default.clone(), upper: self.default.clone(), nulls, nans: None };
        };
        let chunk = group.column(leaf.at);
        let bounds = || {
            // Early writers compared everything as signed.
            let is_signed_number = chunk.column_descr().sort_order().is_signed()
                && !matches!(chunk.column_type(), Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY);
            chunk.statistics().filter(|it| is_signed_number || !it.is_min_max_deprecated())?;
            let alone =
                RowGroupMetaData::builder(leaf.parquet.clone()).add_column_metadata(chunk.clone()).build().ok()?;
            let converter = leaf.converter()?;
            let bounds = [converter.row_group_mins([&alone]), converter.row_group_maxes([&alone])];
            Some(bounds.map(|bound| leaf.bound(&bound.ok()?, 0)))
        };
        let [lower, upper] = bounds().unwrap_or_default();
        ColumnStats { lower, upper, nulls: chunk.statistics().and_then(|it| it.null_count_opt()), nans: self.nans }
    }

    /// Each page's rows, and what is known of them.
    pub fn of_pages(
        &self,
        index: ColumnIndexMetaData,
        pages: &OffsetIndexMetaData,
        rows: usize,
    ) -> Option<Vec<(Range<usize>, ColumnStats)>> {
        let count = pages.page_locations().len();
        let leaf = self.leaf.as_ref()?;
        if matches!(index, ColumnIndexMetaData::NONE) || index.num_pages() != count as u64 {
            return None;
        }
        let (converter, index, offsets) = (leaf.converter()?, vec![vec![index]], vec![vec![pages.clone()]]);
        let lower = converter.data_page_mins(&index, &offsets, &[0]).ok()?;
        let upper = converter.data_page_maxes(&index, &offsets, &[0]).ok()?;
        let edges = pages.page_locations().iter().map(|page| page.first_row_index as usize).chain([rows]);
        let pages = edges.tuple_windows().enumerate().map(|(at, (start, end))| {
            let nulls = index[0][0].null_count(at).map(i64::cast_unsigned);
            (
                start..end,
                ColumnStats { lower: leaf.bound(&lower, at), upper: leaf.bound(&upper, at), nulls, nans: self.nans },
            )
        });
        Some(pages.collect())
    }
}

impl Leaf {
    pub fn stored_kind(&self) -> &DataType {
        self.arrow.field(0).data_type()
    }

    fn converter(&self) -> Option<StatisticsConverter<'_>> {
        StatisticsConverter::try_new(self.arrow.field(0).name(), &self.arrow, &self.parquet).ok()
    }

    fn bound(&self, bounds: &ArrayRef, at: usize) -> Option<ArrayRef> {
        let bound = (at < bounds.len()).then(|| bounds.slice(at, 1))?;
        cast(&bound, &self.kind).ok().filter(|bound| bound.null_count() == 0)
    }
}

/// What the statistics of some rows say of a part of them. Its NULLs are known only if none or all of those are NULL.
pub fn of_part(whole: &Range<usize>, stats: &ColumnStats, part: &Range<usize>) -> ColumnStats {
    let nulls = match stats.nulls {
        Some(0) => Some(0),
        Some(nulls) if nulls == whole.len() as u64 => Some(part.len() as u64),
        _ => None,
    };
    ColumnStats { nulls, ..stats.clone() }
}

impl Container for Stretch {
    fn rows(&self) -> u64 {
        self.rows.len() as u64
    }

    fn column(&self, path: &[usize]) -> ColumnStats {
        self.fields.iter().find(|(known, _)| known == path).map(|(_, stats)| stats.clone()).unwrap_or_default()
    }

    fn partition(&self) -> Vec<PartitionValue> {
        Vec::new()
    }
}

impl Container for DataFile {
    fn rows(&self) -> u64 {
        // An external file's rows are not known before it is opened; this is for choosing the smaller side of a join.
        const ROW_BYTES: u64 = 32;
        self.view.as_ref().map_or(self.object.size.div_ceil(ROW_BYTES), |view| view.rows())
    }

    fn column(&self, path: &[usize]) -> ColumnStats {
        self.view.as_ref().map(|view| view.column(path)).unwrap_or_default()
    }

    fn partition(&self) -> Vec<PartitionValue> {
        self.view.as_ref().map(|view| view.partition()).unwrap_or_default()
    }
}
