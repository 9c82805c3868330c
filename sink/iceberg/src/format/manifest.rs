//! Manifests: which files a snapshot has.

use std::collections::HashSet;
use std::sync::Arc;

use alluvia_model::{ColumnType, Error, Result};
use apache_avro::types::Value as Avro;
use iceberg::spec::{FieldSummary, ManifestContentType, ManifestFile, Type};
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::avro::{self, Encoder, optional, record, required};
use super::{FormatVersion, Metrics, Snapshot, Spec, TableMetadata, Value};
use crate::files::{FileId, MAX_READ_ROWS, StoredFile, Vector};
use crate::names::{Holds, Origin};
use crate::partition::{Partition, result_type};
use crate::row_lineage::Lineage;
use crate::shape::Shape;
use crate::storage;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Existing = 0,
    Added = 1,
    Deleted = 2,
}

/// A file's place in the table's history, which it keeps when its manifest is rewritten.
#[derive(Clone)]
pub struct Entry {
    pub file: Arc<StoredFile>,
    pub snapshot_id: i64,
    pub sequence_number: i64,
    pub file_sequence_number: i64,
    /// Of a data file in format version 3, once a manifest list has given it one.
    pub first_row_id: Option<u64>,
}

impl Entry {
    /// Takes its rows' ids from `next` unless it has them, and tells the file what its rows inherit.
    pub fn inherit_row_ids(&mut self, next: &mut u64) {
        let first_row_id =
            *self.first_row_id.get_or_insert_with(|| std::mem::replace(next, next.saturating_add(self.file.rows)));
        self.file.lineage.get_or_init(|| Lineage { first_row_id, sequence_number: self.sequence_number });
    }
}

/// Encodes entries that have one content and one spec, and describes the result for the manifest list.
pub fn encode_manifest(
    location: &str,
    content: ManifestContentType,
    spec: &Spec,
    entries: &[(Status, Entry)],
    snapshot: &Snapshot,
    metadata: &TableMetadata,
    shape: &Shape,
) -> Result<(Vec<u8>, ManifestFile)> {
    let kinds = spec.fields.iter().map(|field| Some(result_type(field.transform, &shape.leaf(field.source_id)?.kind)));
    let kinds = kinds.collect::<Option<Vec<_>>>().ok_or_else(|| Error::bug("a file's partition has no column"))?;
    let (mut out, no_metrics) = (Encoder::default(), Metrics::new(&[]));
    let is_v3 = snapshot.first_row_id.is_some() || entries.iter().any(|(_, entry)| entry.file.vector.is_some());
    for (status, Entry { file, snapshot_id, sequence_number, file_sequence_number, first_row_id }) in entries {
        let snapshot_id = if *status == Status::Deleted { snapshot.snapshot_id } else { *snapshot_id };
        out.long(*status as i64);
        for number in [snapshot_id, *sequence_number, *file_sequence_number] {
            out.optional(Some(number), Encoder::long);
        }
        let vector = file.vector.as_deref();
        let format = if vector.is_some() { "PUFFIN" } else { "PARQUET" };
        out.long(content as i64).bytes(file.location().as_bytes()).bytes(format.as_bytes());
        for (value, kind) in file.partition.values.iter().zip(&kinds) {
            out.optional(value.as_ref(), |out, value| encode_partition_value(out, value, kind));
        }
        // Bounds quote values, and a manifest may stay current long after a file that it lists as removed is gone.
        let metrics = if *status == Status::Deleted { &no_metrics } else { &file.metrics };
        out.count(file.rows).count(file.bytes).raw(metrics.encoded());
        out.optional(metadata.order_id(&file.sorted_by).filter(|id| *id != 0), Encoder::long);
        if is_v3 {
            out.optional(*first_row_id, Encoder::count)
                .optional(vector, |out, vector| out.bytes(vector.data_file.as_bytes()))
                .optional(vector.map(|vector| vector.offset), Encoder::count)
                .optional(vector.map(|vector| vector.length), Encoder::count);
        }
    }
    let header = [
        ("schema", json!(metadata.current_schema()).to_string()),
        ("schema-id", metadata.current_schema_id.to_string()),
        ("partition-spec", json!(spec.fields).to_string()),
        ("partition-spec-id", spec.spec_id.to_string()),
        ("format-version", if is_v3 { "3" } else { "2" }.to_owned()),
        ("content", content.to_string()),
    ];
    let bytes = out.into_file(entries.len(), &avro_schema(spec, &kinds, is_v3), &header);

    let having = |status| entries.iter().filter(move |entry| entry.0 == status).map(|(_, entry)| entry);
    let files = |status| Some(having(status).count() as u32);
    let rows = |status| Some(having(status).map(|entry| entry.file.rows).sum());
    let oldest = having(Status::Added).chain(having(Status::Existing)).map(|entry| entry.sequence_number).min();
    let listing = ManifestFile {
        manifest_path: location.to_owned(),
        manifest_length: bytes.len() as i64,
        partition_spec_id: spec.spec_id,
        content,
        sequence_number: snapshot.sequence_number,
        min_sequence_number: oldest.unwrap_or(snapshot.sequence_number),
        added_snapshot_id: snapshot.snapshot_id,
        added_files_count: files(Status::Added),
        existing_files_count: files(Status::Existing),
        deleted_files_count: files(Status::Deleted),
        added_rows_count: rows(Status::Added),
        existing_rows_count: rows(Status::Existing),
        deleted_rows_count: rows(Status::Deleted),
        partitions: Some(kinds.iter().enumerate().map(|(at, kind)| summarize(entries, at, kind)).collect()),
        key_metadata: None,
        first_row_id: None,
    };
    Ok((bytes, listing))
}

fn summarize(entries: &[(Status, Entry)], field: usize, kind: &ColumnType) -> FieldSummary {
    let values = || entries.iter().map(|(_, entry)| entry.file.partition.values[field].as_ref());
    let (lower, upper) = values().flatten().minmax().into_option().unzip();
    FieldSummary {
        contains_null: values().contains(&None),
        contains_nan: Some(false),
        lower_bound: lower.map(|value| value.encode(kind).into()),
        upper_bound: upper.map(|value| value.encode(kind).into()),
    }
}

fn decimal_size(precision: u8) -> usize {
    Type::decimal_required_bytes(precision.into()).map_or(16, |size| size.min(16) as usize)
}

fn encode_partition_value<'a>(out: &'a mut Encoder, value: &Value, kind: &ColumnType) -> &'a mut Encoder {
    match (value, kind) {
        (Value::Integer(digits), ColumnType::Decimal { precision, .. }) => {
            out.raw(&digits.to_be_bytes()[16 - decimal_size(*precision)..])
        }
        (Value::Float(_), _) | (_, ColumnType::Boolean) => out.raw(&value.encode(kind)),
        (Value::Integer(value), _) => out.long(*value as i64),
        (Value::Bytes(bytes), _) => out.bytes(bytes),
    }
}

fn decode_partition_value(value: &Avro) -> Option<Value> {
    Some(match value {
        Avro::Boolean(value) => Value::Integer((*value).into()),
        Avro::Int(value) | Avro::Date(value) => Value::Integer((*value).into()),
        Avro::Long(value) | Avro::TimestampMicros(value) | Avro::LocalTimestampMicros(value) => {
            Value::Integer((*value).into())
        }
        Avro::Decimal(digits) => Value::decimal(&Vec::try_from(digits).ok()?)?,
        Avro::String(text) => Value::Bytes(text.as_bytes().into()),
        Avro::Bytes(bytes) => Value::Bytes(bytes[..].into()),
        _ => return None,
    })
}

fn avro_schema(spec: &Spec, kinds: &[ColumnType], is_v3: bool) -> Json {
    let partition = spec.fields.iter().zip(kinds).map(|(field, kind)| {
        let kind = match kind {
            ColumnType::Long => json!("long"),
            ColumnType::Text => json!("string"),
            ColumnType::Date => json!({ "type": "int", "logicalType": "date" }),
            ColumnType::Timestamp | ColumnType::TimestampTz => json!({
                "type": "long", "logicalType": "timestamp-micros", "adjust-to-utc": *kind == ColumnType::TimestampTz,
            }),
            ColumnType::Decimal { precision, scale } => json!({
                "type": "fixed", "name": format!("decimal_{}", field.field_id), "size": decimal_size(*precision),
                "logicalType": "decimal", "precision": precision, "scale": scale,
            }),
            named_alike => json!(named_alike.to_string()),
        };
        optional(field.field_id, &avro::valid_name(&field.name), kind)
    });
    let mut data_file = vec![
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", partition.collect())),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
    ];
    data_file.extend(Metrics::avro_fields());
    data_file.push(optional(140, "sort_order_id", "int"));
    if is_v3 {
        data_file.extend([
            optional(142, "first_row_id", "long"),
            optional(143, "referenced_data_file", "string"),
            optional(144, "content_offset", "long"),
            optional(145, "content_size_in_bytes", "long"),
        ]);
    }
    let entry = vec![
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record("r2", data_file)),
    ];
    record("manifest_entry", entry)
}

fn unsigned(record: &Avro, name: &str) -> Option<u64> {
    avro::number(record, name)?.try_into().ok()
}

fn decode_vector(file: &Avro) -> Option<Vector> {
    Some(Vector {
        data_file: avro::text(file, "referenced_data_file")?.to_owned(),
        offset: unsigned(file, "content_offset")?,
        length: unsigned(file, "content_size_in_bytes")?,
    })
}

/// The live entries. Equality deletes, and files that are neither Parquet nor deletion vectors, are an error.
pub fn read_manifest(listing: &ManifestFile, metadata: &TableMetadata, holds: &Holds) -> Result<Vec<Entry>> {
    let location = &listing.manifest_path;
    let spec = metadata.spec(listing.partition_spec_id);
    let scheme = spec.ok_or_else(|| storage::damaged(location, "its partition spec is gone"))?.scheme();
    let mut partitions = HashSet::<Arc<Partition>>::new();
    let may_have_vectors =
        listing.content == ManifestContentType::Deletes && metadata.format_version() >= FormatVersion::V3;
    let entries = avro::read_records(location, |entry| {
        if avro::number(entry, "status")? == Status::Deleted as i64 {
            return Some(None);
        }
        let file = avro::field(entry, "data_file")?;
        let vector = match avro::text(file, "file_format")? {
            format if format.eq_ignore_ascii_case("parquet") => None,
            format if format.eq_ignore_ascii_case("puffin") && may_have_vectors => Some(decode_vector(file)?.into()),
            _ => return None,
        };
        let first_row_id = listing.first_row_id.and(unsigned(file, "first_row_id"));
        if avro::number(file, "content").unwrap_or(0) != listing.content as i64 {
            return None;
        }
        let Avro::Record(values) = avro::field(file, "partition")? else { return None };
        let value = |value| avro::present(value).map_or(Some(None), |value| decode_partition_value(value).map(Some));
        let values = values.iter().map(|(_, it)| value(it)).collect::<Option<Vec<_>>>();
        let partition = Partition { scheme: scheme.clone(), values: values.filter(|it| it.len() == scheme.len())? };
        let partition = partitions.get(&partition).cloned().unwrap_or_else(|| Arc::new(partition));
        partitions.insert(partition.clone());

        let held = holds.hold(avro::text(file, "file_path")?.to_owned());
        held.mark_committed();
        // Other engines may name the table's order for files that they sorted in another way.
        let order_id = avro::number(file, "sort_order_id").filter(|_| Origin::of(held.location()).is_some());
        let file = StoredFile {
            id: FileId::next(),
            held,
            rows: unsigned(file, "record_count").filter(|rows| *rows <= MAX_READ_ROWS)?,
            bytes: unsigned(file, "file_size_in_bytes")?,
            partition,
            sorted_by: metadata.sorted_by(order_id.unwrap_or(0)),
            metrics: Metrics::from_manifest(file),
            vector,
            lineage: Default::default(),
        };
        Some(Some(Entry {
            file: Arc::new(file),
            snapshot_id: avro::number(entry, "snapshot_id").unwrap_or(listing.added_snapshot_id),
            sequence_number: avro::number(entry, "sequence_number").unwrap_or(listing.sequence_number),
            file_sequence_number: avro::number(entry, "file_sequence_number").unwrap_or(listing.sequence_number),
            first_row_id,
        }))
    })?;
    let mut entries: Vec<_> = entries.into_iter().flatten().collect();
    if let Some(mut next) = listing.first_row_id.filter(|_| listing.content == ManifestContentType::Data) {
        entries.iter_mut().for_each(|entry| entry.inherit_row_ids(&mut next));
    }
    // Avro cut short between two blocks is still Avro.
    let listed = listing.added_files_count.zip(listing.existing_files_count).map(|(added, kept)| added + kept);
    if listed.is_some_and(|listed| listed as usize != entries.len()) {
        return Err(storage::damaged(location, "it does not have the entries that its list counts"));
    }
    Ok(entries)
}

/// The location of each live file, whatever its kind.
pub fn read_locations(manifest: &str) -> Result<Vec<String>> {
    Ok(read_sizes(manifest)?.into_iter().map(|(location, _)| location).collect())
}

/// The same, each with its size.
pub fn read_sizes(manifest: &str) -> Result<Vec<(String, u64)>> {
    let locations = avro::read_records(manifest, |entry| {
        let is_live = avro::number(entry, "status")? != Status::Deleted as i64;
        let file = avro::field(entry, "data_file")?;
        let (location, bytes) = (avro::text(file, "file_path")?, avro::number(file, "file_size_in_bytes"));
        Some(is_live.then(|| (location.to_owned(), bytes.and_then(|it| it.try_into().ok()).unwrap_or(0))))
    })?;
    Ok(locations.into_iter().flatten().collect())
}
