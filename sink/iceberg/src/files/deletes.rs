//! Position delete files.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use alluvia_model::{ColumnType, Result};
use arrow::array::{Array, AsArray, DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Int32Type, Int64Type, Schema};
use itertools::Itertools;
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::properties::EnabledStatistics;
use roaring::RoaringBitmap;

use super::sink::{self, open_writer};
use super::source::Source;
use super::tuning::common_properties;
use super::{FileId, StoredFile};
use crate::format::{ColumnMetrics, Metrics, Value};
use crate::names::Held;
use crate::partition::Partition;
use crate::storage::{self, RangeReader};

const PATH_FIELD_ID: i32 = 2_147_483_546;
const POSITION_FIELD_ID: i32 = 2_147_483_545;
const BATCH_ROWS: usize = 8192;

/// Writes the positions deleted from some data files of one partition, each given by its exact location.
pub fn write_deletes(
    held: Held,
    partition: Arc<Partition>,
    mut deletes: Vec<(&str, &RoaringBitmap)>,
) -> Result<StoredFile> {
    deletes.sort_unstable_by_key(|(location, _)| *location);
    let rows: u64 = deletes.iter().map(|(_, positions)| positions.len()).sum();
    let field = |id: i32, name, kind| {
        Field::new(name, kind, false).with_metadata([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())].into())
    };
    let schema = Arc::new(Schema::new(vec![
        field(PATH_FIELD_ID, "file_path", path_type()),
        field(POSITION_FIELD_ID, "pos", DataType::Int64),
    ]));
    let properties = common_properties(rows as usize * size_of::<i64>())
        .set_statistics_enabled(EnabledStatistics::None)
        .set_column_dictionary_enabled("file_path".into(), true);
    let mut writer = open_writer(held.location(), schema.clone(), properties)?;
    let failed = |error| storage::failed("write", held.location(), error);

    let paths = Arc::new(StringArray::from_iter_values(deletes.iter().map(|(location, _)| location)));
    let all =
        (0..).zip(&deletes).flat_map(|(path, (_, positions))| positions.iter().map(move |at| (path, i64::from(at))));
    for chunk in &all.chunks(BATCH_ROWS) {
        let (keys, positions): (Vec<i32>, Vec<i64>) = chunk.unzip();
        let paths = DictionaryArray::try_new(Int32Array::from(keys), paths.clone())?;
        let batch = RecordBatch::try_new(schema.clone(), vec![Arc::new(paths), Arc::new(Int64Array::from(positions))])?;
        writer.write(&batch).map_err(failed)?;
    }
    let (_, bytes) =
        writer.into_serialized_writer().and_then(|(mut file, _)| sink::finish(&mut file)).map_err(failed)?;

    // Readers skip a delete file whose path bounds leave a data file out, so these are never truncated.
    let path = |delete: Option<&(&str, _)>| delete.map(|(location, _)| location.as_bytes().to_vec());
    let position = |at: Option<u32>| at.map(|at| Value::Integer(at.into()).encode(&ColumnType::Long));
    let least = deletes.iter().filter_map(|(_, positions)| positions.min()).min();
    let greatest = deletes.iter().filter_map(|(_, positions)| positions.max()).max();
    let counts = ColumnMetrics { values: Some(rows), nulls: Some(0), ..ColumnMetrics::default() };
    let metrics = Metrics::new(&[
        (PATH_FIELD_ID, ColumnMetrics { lower: path(deletes.first()), upper: path(deletes.last()), ..counts.clone() }),
        (POSITION_FIELD_ID, ColumnMetrics { lower: position(least), upper: position(greatest), ..counts }),
    ]);
    let (sorted_by, vector, lineage) = Default::default();
    Ok(StoredFile { id: FileId::next(), held, rows, bytes, partition, sorted_by, metrics, vector, lineage })
}

/// The deleted positions, by the location of their data file.
pub fn read_deletes(file: &StoredFile) -> Result<HashMap<String, RoaringBitmap>> {
    let source = Source::open(file.location(), RangeReader::load(file.location())?)?;
    let damaged = |error: &dyn Display| source.explain(error);
    let batches = open_deletes(source.clone()).map_err(|error| damaged(&error))?;
    let mut deletes = HashMap::<String, RoaringBitmap>::new();
    for batch in batches {
        let batch = batch.map_err(|error| damaged(&error))?;
        let paths = batch.column_by_name("file_path").and_then(|column| column.as_dictionary_opt::<Int32Type>());
        let paths =
            paths.filter(|paths| paths.null_count() == 0).and_then(|paths| paths.downcast_dict::<StringArray>());
        let positions = batch.column_by_name("pos").and_then(|column| column.as_primitive_opt::<Int64Type>());
        let (paths, positions) = paths.zip(positions).ok_or_else(|| damaged(&"it has no paths or positions"))?;
        let mut positions = positions.values().iter();
        for keys in paths.keys().values().chunk_by(|a, b| a == b) {
            let rows = positions.by_ref().take(keys.len()).filter_map(|at| u32::try_from(*at).ok());
            deletes.entry(paths.values().value(keys[0] as usize).to_owned()).or_default().extend(rows);
        }
    }
    Ok(deletes)
}

fn path_type() -> DataType {
    DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
}

/// Reads the paths as a dictionary, since copying one for each position would be most of the work.
fn open_deletes(source: Source) -> Result<ParquetRecordBatchReader, ParquetError> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::load(&source, options)?;
    let fields = plain.schema().fields().iter().map(|field| match field.name().as_str() {
        "file_path" => Arc::new(Field::clone(field).with_data_type(path_type())),
        _ => field.clone(),
    });
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    let metadata = ArrowReaderMetadata::try_new(plain.metadata().clone(), options)?;
    ParquetRecordBatchReaderBuilder::new_with_metadata(source, metadata).with_batch_size(BATCH_ROWS).build()
}
