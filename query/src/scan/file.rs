//! One open data file: which of its columns to read, and reading them as the table has them now.

use std::ops::Range;
use std::sync::Arc;

use alluvia_model::Result;
use arrow::array::{
    ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{CastOptions, cast_with_options, filter_record_batch, take};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder, RowSelectionPolicy};
use parquet::file::metadata::{ParquetMetaDataBuilder, RowGroupMetaData};
use roaring::RoaringBitmap;
use tokio::sync::OnceCell;

use super::files::{DataFile, Files, Footer, for_arrow};
use super::path::{leaf_at, leaves_of};
use super::skip::Selection;
use crate::errors::blocking;

pub struct OpenFile {
    pub file: DataFile,
    /// With the names and types of the day when it was written.
    pub footer: ArrowReaderMetadata,
    /// The Parquet columns to read, in order.
    pub leaves: Vec<usize>,
    /// For each of the table's columns, the file's.
    columns: Vec<Option<usize>>,
    /// For each of the table's columns that the file lacks, its default, as an array of one.
    defaults: Vec<Option<ArrayRef>>,
    /// For each column of `output`, its place in the table, and among those that are read.
    places: Vec<(usize, Option<usize>)>,
    output: SchemaRef,
    deleted: OnceCell<Arc<RoaringBitmap>>,
}

impl OpenFile {
    /// `output` has the table's columns `wanted`, perhaps with fewer fields in their structs.
    pub fn new(
        table: &Files,
        mut file: DataFile,
        Footer { metadata: footer, checksums }: Footer,
        (wanted, output): (&[usize], SchemaRef),
    ) -> Result<Self> {
        file.object.checksums = checksums;
        let (columns, stored) = (table.columns_in(&file.object, &footer)?, footer.schema().fields());
        let roots: Vec<usize> = wanted.iter().filter_map(|at| columns[*at]).sorted().dedup().collect();
        let places =
            wanted.iter().map(|at| (*at, columns[*at].and_then(|root| roots.binary_search(&root).ok()))).collect();
        let default = |at: usize| table.view().filter(|_| columns[at].is_none())?.default_of(at);
        let defaults = (0..columns.len()).map(default).collect();
        let leaves = wanted.iter().zip(output.fields()).filter_map(|(at, field)| {
            let root = columns[*at]?;
            Some(leaves_of(field.data_type(), stored[root].data_type(), leaf_at(stored, &[root])?))
        });
        let leaves = leaves.flatten().sorted().dedup().collect();
        Ok(Self { file, footer, leaves, columns, defaults, places, output, deleted: OnceCell::new() })
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.footer.metadata().row_groups()
    }

    /// The Parquet column of a plain field of the table. Below the top level, positions never change.
    pub fn leaf(&self, field: &[usize]) -> Option<usize> {
        leaf_at(self.footer.schema().fields(), &[&[self.columns[field[0]]?], &field[1..]].concat())
    }

    /// What every row has in a field that the file lacks, unless that is NULL.
    pub fn default_of(&self, field: &[usize]) -> Option<ArrayRef> {
        self.defaults[field[0]].clone()
    }

    /// About what the columns that are read take in memory.
    pub fn decoded_bytes(&self, group: &RowGroupMetaData) -> u64 {
        let decoded = self.leaves.iter().map(|leaf| group.column(*leaf)).map(|chunk| {
            chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0) + 4 * chunk.num_values())
        });
        decoded.sum::<i64>().cast_unsigned()
    }

    /// How many rows fill a batch, in the row group where they are widest.
    pub fn batch_rows(&self, batch_bytes: usize) -> usize {
        let width = |group: &RowGroupMetaData| self.decoded_bytes(group) / group.num_rows().max(1).cast_unsigned();
        (batch_bytes / self.groups().iter().map(width).max().unwrap_or(0).max(1) as usize).max(1)
    }

    /// The selected rows that are not deleted. They are decoded as the iterator is advanced.
    pub async fn read(
        self: Arc<Self>,
        selection: Selection,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
        let live = self.live(&selection).await?;
        let fetched = self.file.object.fetch(selection.bytes.clone()).await?;
        let rows = selection.row_selection(&self.groups()[selection.group]);
        let builder = match selection.pages {
            None => Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, self.footer.clone())
                .with_row_groups(vec![selection.group])),
            Some(pages) => {
                let footer = ParquetMetaDataBuilder::new(self.footer.metadata().file_metadata().clone())
                    .add_row_group(self.groups()[selection.group].clone())
                    .set_offset_index(Some(vec![pages]));
                for_arrow(footer.build()).map(|footer| {
                    ParquetRecordBatchReaderBuilder::new_with_metadata(fetched, footer)
                        .with_row_selection(rows)
                        .with_row_selection_policy(RowSelectionPolicy::Selectors)
                })
            }
        };
        let mask = ProjectionMask::leaves(self.footer.parquet_schema(), self.leaves.iter().copied());
        let reader = builder.and_then(|builder| builder.with_projection(mask).with_batch_size(batch_rows).build());
        let mut next_row = 0;
        Ok(reader.map_err(|error| self.file.object.damaged(error))?.map(move |batch| {
            let batch = batch.and_then(|batch| {
                let (first, rows) = (next_row, batch.num_rows());
                next_row += rows;
                match &live {
                    Some(live) => filter_record_batch(&batch, &BooleanArray::new(live.slice(first, rows), None)),
                    None => Ok(batch),
                }
            });
            batch.and_then(|batch| self.conform(&batch)).map_err(|error| self.file.object.damaged(error))
        }))
    }

    /// For each selected row, whether it is still in the table; `None` if all are. Decoding a deleted row and
    /// dropping it costs much less than having the decoder step over it.
    async fn live(&self, selection: &Selection) -> Result<Option<BooleanBuffer>> {
        let Some(view) = self.file.view.clone().filter(|view| view.has_deletes()) else { return Ok(None) };
        let deleted = self.deleted.get_or_try_init(|| blocking(move || view.deleted())).await?;
        let before: i64 = self.groups()[..selection.group].iter().map(RowGroupMetaData::num_rows).sum();
        let (mut live, mut has_deleted) =
            (BooleanBufferBuilder::new(selection.rows.iter().map(Range::len).sum()), false);
        for rows in &selection.rows {
            let (offset, first) = (live.len(), before as u32 + rows.start as u32);
            live.append_n(rows.len(), true);
            for position in deleted.range(first..first + rows.len() as u32) {
                live.set_bit(offset + (position - first) as usize, false);
                has_deleted = true;
            }
        }
        Ok(has_deleted.then(|| live.finish()))
    }

    /// Widens the columns that were read, and fills the others with their default or NULL.
    fn conform(&self, batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
        let exact = CastOptions { safe: false, ..CastOptions::default() };
        let columns = self.places.iter().zip(self.output.fields()).map(|((column, place), field)| {
            match (place, &self.defaults[*column]) {
                (Some(at), _) => cast_with_options(batch.column(*at), field.data_type(), &exact),
                (None, Some(default)) => take(default, &UInt32Array::from_value(0, batch.num_rows()), None),
                (None, None) => Ok(new_null_array(field.data_type(), batch.num_rows())),
            }
        });
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        RecordBatch::try_new_with_options(self.output.clone(), columns.collect::<Result<_, _>>()?, &options)
    }
}
