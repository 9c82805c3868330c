//! Row lineage of format version 3: each row's id, and the sequence number of the commit that last changed it.
//!
//! A new row stores neither. It inherits them from its file, which the committer numbers as it publishes it. So
//! ingestion does nothing for lineage, and an update counts as a delete and an insert, as the specification allows.
//! A row that is moved to another file would inherit anew, so a rewrite reads both values and stores them there.
//! On their way they are the last two columns of a batch, which sorting and spilling carry along.

use std::sync::Arc;

use alluvia_model::{Batches, Column, ColumnType, Result};
use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type, Schema, SchemaRef};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::files::{StoredFile, read_rows};
use crate::shape::{Leaf, Shape};
use crate::version::{LiveFile, Version};

const ROW_ID: i32 = 2_147_483_540;
const FIELDS: [(i32, &str); 2] = [(ROW_ID, "_row_id"), (2_147_483_539, "_last_updated_sequence_number")];
/// A key of the metadata of a batch's field, which tells these columns from a table's own.
const MARK: &str = "alluvia.lineage";

/// What the rows of a published file inherit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lineage {
    pub first_row_id: u64,
    pub sequence_number: i64,
}

impl StoredFile {
    fn has_row_ids(&self) -> bool {
        self.lineage.get().is_some() || self.metrics.column(ROW_ID).bytes.is_some()
    }

    /// The id after the greatest that it stores.
    pub fn stored_ids_end(&self) -> Option<u64> {
        u64::from_le_bytes(self.metrics.column(ROW_ID).upper?.try_into().ok()?).checked_add(1)
    }
}

impl Shape {
    /// The shape of files that store lineage. It is only for reading and writing those.
    pub fn with_lineage(&self) -> Arc<Self> {
        let (mut shape, mut fields) = (self.clone(), self.arrow.fields().to_vec());
        let schema = Arc::make_mut(&mut shape.spec.schema);
        for (id, name) in FIELDS {
            // Readers go by the id, but no two columns of a Parquet file may have one name.
            let mut name = name.to_owned();
            while schema.columns.iter().any(|column| column.name.eq_ignore_ascii_case(&name)) {
                name.push('_');
            }
            let mark = [(MARK.to_owned(), String::new())];
            fields.push(Field::new(&name, DataType::Int64, true).with_metadata(mark.into()).into());
            shape.leaves.push(Leaf { id, kind: ColumnType::Long, path: Some(vec![schema.columns.len()]) });
            shape.field_ids.push(id);
            schema.columns.push(Column::new(id.cast_unsigned(), name, ColumnType::Long));
        }
        shape.arrow = Schema::new(fields).into();
        shape.into()
    }
}

/// Reads rows that are to be written again, with their lineage if any of their files has that.
#[derive(Clone)]
pub struct Mover {
    shape: Arc<Shape>,
    /// The rewrite changes their values, so they count as updated by its commit.
    is_update: bool,
}

impl Mover {
    pub fn new<'a>(shape: &Arc<Shape>, mut files: impl Iterator<Item = &'a LiveFile>, is_update: bool) -> Self {
        let shape = if files.any(|live| live.file.has_row_ids()) { shape.with_lineage() } else { shape.clone() };
        Self { shape, is_update }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.shape.arrow
    }

    /// As [`read_rows`], of all columns. `lineage` is the file's.
    pub fn read(&self, file: &Arc<StoredFile>, lineage: Option<Lineage>, wanted: RoaringBitmap) -> Result<Batches> {
        let read = |wanted| read_rows(file, &self.shape, &self.shape.all_columns(), wanted);
        if !has_lineage(self.schema()) {
            return read(wanted);
        }
        let (mut positions, is_update) = (wanted.clone().into_iter(), self.is_update);
        Ok(Box::new(read(wanted)?.map(move |batch| {
            let (schema, mut columns, _) = batch?.into_parts();
            let stored = columns.split_off(columns.len() - FIELDS.len());
            let [ids, updates] = [0, 1].map(|at| stored[at].as_primitive::<Int64Type>().iter());
            let inherited = |position: u32| Some((lineage?.first_row_id + u64::from(position)).cast_signed());
            let ids = ids.zip(positions.by_ref()).map(|(id, position)| id.or_else(|| inherited(position)));
            let updates = updates.map(|number| number.or(lineage.map(|it| it.sequence_number)).filter(|_| !is_update));
            columns
                .extend([Arc::new(ids.collect::<Int64Array>()) as ArrayRef, Arc::new(updates.collect::<Int64Array>())]);
            Ok(RecordBatch::try_new(schema, columns)?)
        })))
    }
}

impl Version {
    /// As [`Self::scan`] of all columns, through a [`Mover`].
    pub fn scan_to_move(&self, is_update: bool) -> Batches {
        let mover = Mover::new(&self.shape, self.files.values(), is_update);
        let read =
            self.by_partition().cloned().collect_vec().into_iter().map(move |LiveFile { file, deleted, .. }| {
                mover.read(&file, file.lineage.get().copied(), file.rows_except(&deleted))
            });
        Box::new(read.flatten_ok().map(Result::flatten))
    }
}

pub fn has_lineage(schema: &Schema) -> bool {
    schema.fields().last().is_some_and(|field| field.metadata().contains_key(MARK))
}

/// How many of a batch's columns are its table's.
pub fn own_columns(batch: &RecordBatch) -> usize {
    batch.num_columns() - if has_lineage(batch.schema_ref()) { FIELDS.len() } else { 0 }
}

pub fn without_lineage(batch: &RecordBatch) -> Result<RecordBatch> {
    if has_lineage(batch.schema_ref()) {
        Ok(batch.project(&Vec::from_iter(0..own_columns(batch)))?)
    } else {
        Ok(batch.clone())
    }
}

/// Puts the table's columns through `convert`, which must keep the rows in order. If it leaves some out, the others
/// can no longer be told apart and become new rows.
pub fn keeping_lineage(
    batch: &RecordBatch,
    convert: impl FnOnce(&RecordBatch) -> Result<RecordBatch>,
) -> Result<RecordBatch> {
    let (converted, own) = (convert(&without_lineage(batch)?)?, own_columns(batch));
    if own == batch.num_columns() {
        return Ok(converted);
    }
    let (schema, mut columns, rows) = converted.into_parts();
    let kept = |stored: &ArrayRef| -> ArrayRef {
        if rows == batch.num_rows() { stored.clone() } else { Arc::new(Int64Array::new_null(rows)) }
    };
    columns.extend(batch.columns()[own..].iter().map(kept));
    let fields: Vec<FieldRef> = [&schema.fields()[..], &batch.schema_ref().fields()[own..]].concat();
    Ok(RecordBatch::try_new(Schema::new(fields).into(), columns)?)
}
