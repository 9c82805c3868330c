//! The Parquet files of one table, for the length of one statement.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use alluvia_iceberg::{Checksums, FileView, TableView, footer_start};
use alluvia_model::{Error, Result};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::basic::Type as Physical;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use tokio::sync::OnceCell;

use crate::errors::blocking;
use crate::object::{Meter, Object};

pub struct Files {
    pub name: String,
    /// With every column and field.
    pub schema: SchemaRef,
    pub meter: Meter,
    origin: Origin,
    /// Of the few files that are opened more than once.
    footers: Mutex<HashMap<Arc<str>, Arc<OnceCell<Footer>>>>,
    counted_deletes: Mutex<HashSet<String>>,
}

enum Origin {
    Warehouse(TableView),
    External(Vec<Object>),
}

#[derive(Clone)]
pub struct DataFile {
    pub object: Object,
    /// What the manifests say of it; `None` outside the warehouse.
    pub view: Option<FileView>,
}

#[derive(Clone)]
pub struct Footer {
    pub metadata: ArrowReaderMetadata,
    pub checksums: Option<Arc<Checksums>>,
}

impl Files {
    pub fn of_table(name: &str, view: TableView, meter: &Meter) -> Self {
        Self::new(name, view.spec().schema.arrow(), Origin::Warehouse(view), meter)
    }

    /// The first file gives the columns.
    pub async fn of_objects(name: &str, objects: Vec<Object>) -> Result<Self> {
        let first = objects.first().cloned().ok_or_else(|| Error::bug("an external table has no files"))?;
        let footer = read_footer(&first).await?;
        let columns: Vec<_> = footer.metadata.schema().fields().iter().map(plain).collect();
        let files = Self::new(name, Arc::new(Schema::new(columns)), Origin::External(objects), &first.meter);
        files.footers.lock().insert(first.location, Arc::new(OnceCell::from(footer)));
        Ok(files)
    }

    fn new(name: &str, schema: SchemaRef, origin: Origin, meter: &Meter) -> Self {
        let (footers, counted_deletes) = Default::default();
        Self { name: name.to_owned(), schema, meter: meter.clone(), origin, footers, counted_deletes }
    }

    pub fn view(&self) -> Option<&TableView> {
        match &self.origin {
            Origin::Warehouse(view) => Some(view),
            Origin::External(_) => None,
        }
    }

    pub async fn list(&self) -> Result<Vec<DataFile>> {
        match &self.origin {
            Origin::Warehouse(table) => {
                let table = table.clone();
                let file =
                    |view: &FileView| Ok(DataFile { object: Object::of(view, &self.meter)?, view: Some(view.clone()) });
                blocking(move || table.files()).await?.iter().map(file).collect()
            }
            Origin::External(objects) => {
                Ok(objects.iter().map(|object| DataFile { object: object.clone(), view: None }).collect())
            }
        }
    }

    pub async fn footer(&self, object: &Object, is_wanted_again: bool) -> Result<Footer> {
        let kept = match is_wanted_again {
            true => self.footers.lock().entry(object.location.clone()).or_default().clone(),
            false => self.footers.lock().get(&object.location).cloned().unwrap_or_default(),
        };
        kept.get_or_try_init(|| read_footer(object)).await.cloned()
    }

    /// For each of the table's columns, the file's column. One that was added after the file was written has none.
    pub fn columns_in(&self, object: &Object, footer: &ArrowReaderMetadata) -> Result<Vec<Option<usize>>> {
        let (wanted, stored) = (self.schema.fields(), footer.schema().fields());
        let Origin::Warehouse(table) = &self.origin else {
            let is_in = |field: &FieldRef, others: &[FieldRef]| others.iter().any(|other| plain(other) == plain(field));
            let lacking = wanted.iter().find(|field| !is_in(field, stored));
            return match lacking.or_else(|| stored.iter().find(|field| !is_in(field, wanted))) {
                None => Ok(wanted.iter().map(|field| Some(stored.find(field.name())?.0)).collect()),
                Some(odd) => Err(Error::config(format!(
                    "{} differs from the first file of `{}` in the column `{}`",
                    object.location,
                    self.name,
                    odd.name()
                ))
                .remedy("give all its files the same columns and types, or make two external tables and a view")),
            };
        };
        let roots = footer.parquet_schema().root_schema().get_fields();
        let find = |(field, id): (&FieldRef, &i32)| {
            let mut roots = roots.iter().map(|root| root.get_basic_info());
            roots.position(|root| if root.has_id() { root.id() == *id } else { root.name() == field.name() })
        };
        Ok(wanted.iter().zip(table.field_ids()).map(find).collect())
    }

    /// Data files share their delete files and Puffin files, which are read once.
    pub fn count_deletes(&self, view: &FileView) {
        let mut counted = self.counted_deletes.lock();
        let new = view.delete_files().filter(|(location, _)| counted.insert((*location).to_owned()));
        self.meter.add(new.map(|(_, bytes)| bytes).sum());
    }
}

async fn read_footer(object: &Object) -> Result<Footer> {
    let end = object.size.saturating_sub(FOOTER_SIZE as u64);
    let ending = object.read(end..object.size).await?;
    let start = footer_start(object.size, &ending).ok_or_else(|| object.damaged("it is not a whole Parquet file"))?;
    let footer = [object.read(start..end).await?, ending].concat();
    let checksums = Checksums::of_footer(&object.location, object.size, &footer)?.map(Arc::new);
    let metadata = ParquetMetaDataReader::decode_metadata(&footer[..footer.len() - FOOTER_SIZE]).and_then(for_arrow);
    Ok(Footer { metadata: metadata.map_err(|error| object.damaged(error))?, checksums })
}

pub fn for_arrow(footer: ParquetMetaData) -> parquet::errors::Result<ArrowReaderMetadata> {
    let (footer, options) = (Arc::new(footer), ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    let read = ArrowReaderMetadata::try_new(footer.clone(), options.clone())?;
    let leaves = read.parquet_schema().columns();
    let is_int96: Vec<bool> = leaves.iter().map(|leaf| leaf.physical_type() == Physical::INT96).collect();
    if !is_int96.contains(&true) {
        return Ok(read);
    }
    let mut is_int96 = is_int96.into_iter();
    let columns: Vec<_> = read.schema().fields().iter().map(|it| int96_in_microseconds(it, &mut is_int96)).collect();
    ArrowReaderMetadata::try_new(footer, options.with_schema(Arc::new(Schema::new(columns))))
}

/// Spark's timestamps would be read as nanoseconds, in which 9999-12-31 wraps around to 1816.
fn int96_in_microseconds(field: &FieldRef, is_int96: &mut dyn Iterator<Item = bool>) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|inner| int96_in_microseconds(inner, is_int96)).collect())
        }
        DataType::List(element) => DataType::List(int96_in_microseconds(element, is_int96)),
        DataType::Map(entry, is_sorted) => DataType::Map(int96_in_microseconds(entry, is_int96), *is_sorted),
        _ if is_int96.next() == Some(true) => DataType::Timestamp(TimeUnit::Microsecond, None),
        other => other.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(kind))
}

/// Without what writers of the same values differ in.
fn plain(field: &FieldRef) -> Field {
    let kind = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain).collect()),
        DataType::List(element) => DataType::List(Arc::new(plain(element).with_name("element"))),
        other => other.clone(),
    };
    Field::new(field.name(), kind, true)
}

#[cfg(test)]
mod tests {
    use parquet::file::metadata::FileMetaData;
    use parquet::schema::parser::parse_message_type;
    use parquet::schema::types::SchemaDescriptor;

    use super::*;

    #[test]
    fn int96_timestamps_are_read_as_microseconds() {
        let message = "message m { optional group s { optional int96 a; required int64 b; } optional int96 c; }";
        let schema = Arc::new(SchemaDescriptor::new(Arc::new(parse_message_type(message).unwrap())));
        let footer = ParquetMetaData::new(FileMetaData::new(1, 0, None, None, schema, None), Vec::new());
        let footer = for_arrow(footer).unwrap();
        let micros = DataType::Timestamp(TimeUnit::Microsecond, None);
        let inner = vec![Field::new("a", micros.clone(), true), Field::new("b", DataType::Int64, false)];
        assert_eq!(footer.schema().field(0).data_type(), &DataType::Struct(inner.into()));
        assert_eq!(footer.schema().field(1).data_type(), &micros);
    }
}
