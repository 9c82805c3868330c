//! Manifest lists: which manifests a snapshot has.

use alluvia_model::Result;
use iceberg::spec::{FormatVersion, ManifestFile, ManifestList};
use serde_json::{Value as Json, json};

use super::Snapshot;
use super::avro::{self, Encoder, optional, record, required};
use crate::storage;

pub fn read_manifest_list(snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let location = &snapshot.manifest_list;
    // Version 3 only adds an optional field.
    let list = ManifestList::parse_with_version(&avro::read_file(location)?, FormatVersion::V3);
    Ok(list.map_err(|error| storage::damaged(location, error))?.consume_entries().into_iter().collect())
}

pub fn encode_manifest_list(manifests: &[&ManifestFile], snapshot: &Snapshot) -> Vec<u8> {
    let mut out = Encoder::default();
    for manifest in manifests {
        out.bytes(manifest.manifest_path.as_bytes()).long(manifest.manifest_length);
        out.long(manifest.partition_spec_id.into()).long(manifest.content as i64);
        out.long(manifest.sequence_number).long(manifest.min_sequence_number).long(manifest.added_snapshot_id);
        for files in [manifest.added_files_count, manifest.existing_files_count, manifest.deleted_files_count] {
            out.long(files.unwrap_or(0).into());
        }
        for rows in [manifest.added_rows_count, manifest.existing_rows_count, manifest.deleted_rows_count] {
            out.count(rows.unwrap_or(0));
        }
        out.optional(manifest.partitions.as_ref(), |out, summaries| {
            out.array(summaries, |out, summary| {
                out.raw(&[summary.contains_null.into()])
                    .optional(summary.contains_nan, |out, contains| out.raw(&[contains.into()]))
                    .optional(summary.lower_bound.as_ref(), |out, bound| out.bytes(bound))
                    .optional(summary.upper_bound.as_ref(), |out, bound| out.bytes(bound))
            })
        });
        if snapshot.first_row_id.is_some() {
            out.optional(manifest.first_row_id, Encoder::count);
        }
    }
    let mut header = vec![
        ("snapshot-id", snapshot.snapshot_id.to_string()),
        ("parent-snapshot-id", json!(snapshot.parent_snapshot_id).to_string()),
        ("sequence-number", snapshot.sequence_number.to_string()),
        ("format-version", if snapshot.first_row_id.is_some() { "3" } else { "2" }.to_owned()),
    ];
    header.extend(snapshot.first_row_id.map(|id| ("first-row-id", id.to_string())));
    out.into_file(manifests.len(), &avro_schema(snapshot.first_row_id.is_some()), &header)
}

fn avro_schema(has_row_ids: bool) -> Json {
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", json!({ "type": "array", "element-id": 508, "items": record("r508", summary) })),
    ];
    fields.extend(has_row_ids.then(|| optional(520, "first_row_id", "long")));
    record("manifest_file", fields)
}
