//! Iceberg's metadata files, of format versions 2 and 3.
//!
//! Why the manifest writer is our own. A daemon rewrites manifests at every commit, and the `iceberg` crate's writer
//! encodes every entry afresh each time. Here a file's column metrics are encoded once and stay in memory that way, so
//! a rewrite is little more than a copy. Each manifest also gets a [`checksum`], which that writer does not add.

mod avro;
pub mod checksum;
mod format_version;
mod manifest;
mod manifest_list;
mod metadata;
mod metrics;
mod schema;
mod value;

pub use avro::put_varint;
pub use format_version::FormatVersion;
pub use manifest::{Entry, Status, encode_manifest, read_locations, read_manifest, read_sizes};
pub use manifest_list::{encode_manifest_list, read_manifest_list};
pub use metadata::{Snapshot, Spec, TableMetadata};
pub use metrics::{ColumnMetrics, Metrics};
pub use schema::PackedSchema;
pub use value::Value;
