//! A table's `metadata.json`. What another engine put in it and Alluvia does not know is kept.

mod guard;
mod updates;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use alluvia_model::{Error, Result};
use iceberg::spec::{NullOrder, PartitionField, Schema, SortDirection, SortField, SortOrder, Transform};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::avro::valid_name;
use super::{FormatVersion, PackedSchema, checksum};
use crate::names::is_layer;
use crate::partition::Scheme;
use crate::shape::Shape;
use crate::storage;

const MAIN: &str = "main";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", default)]
pub struct TableMetadata {
    format_version: u8,
    table_uuid: String,
    location: String,
    pub last_sequence_number: i64,
    /// From format version 3 on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_row_id: Option<u64>,
    pub last_updated_ms: i64,
    pub last_column_id: i32,
    schemas: Vec<PackedSchema>,
    pub current_schema_id: i32,
    partition_specs: Vec<Spec>,
    default_spec_id: i32,
    last_partition_id: i32,
    sort_orders: Vec<SortOrder>,
    default_sort_order_id: i64,
    pub properties: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    current_snapshot_id: Option<i64>,
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
    refs: BTreeMap<String, Json>,
    pub snapshot_log: Vec<BecameCurrent>,
    metadata_log: Vec<Superseded>,
    #[serde(flatten)]
    unknown: Map<String, Json>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Spec {
    pub spec_id: i32,
    pub fields: Vec<PartitionField>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    pub snapshot_id: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_snapshot_id: Option<i64>,
    pub sequence_number: i64,
    pub timestamp_ms: i64,
    pub manifest_list: String,
    pub summary: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schema_id: Option<i32>,
    /// With `added_rows`, the row ids that it gives out. One that was made in format version 2 has neither.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_row_id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added_rows: Option<u64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct BecameCurrent {
    pub snapshot_id: i64,
    pub timestamp_ms: i64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Superseded {
    metadata_file: String,
    timestamp_ms: i64,
}

impl Snapshot {
    pub fn new_id() -> i64 {
        (uuid::Uuid::new_v4().as_u64_pair().1 << 2 >> 1).cast_signed()
    }

    /// The row id after those that it gives out.
    pub fn row_ids_end(&self) -> Option<u64> {
        Some(self.first_row_id?.saturating_add(self.added_rows.unwrap_or(0)))
    }

    /// Has it give out the row ids from a table's next one up to `end`, unless that table has no row ids.
    pub fn set_row_ids(&mut self, next_row_id: Option<u64>, end: Option<u64>) {
        self.first_row_id = next_row_id;
        self.added_rows = next_row_id.map(|first| end.unwrap_or(0).saturating_sub(first));
    }
}

impl Spec {
    pub fn scheme(&self) -> Scheme {
        self.fields.iter().map(|field| (field.source_id, field.transform)).collect()
    }
}

impl TableMetadata {
    /// Whole only after [`Self::set_shape`].
    pub fn new(location: &str) -> Self {
        Self {
            format_version: 2,
            table_uuid: uuid::Uuid::new_v4().to_string(),
            location: location.to_owned(),
            last_partition_id: 999,
            ..Self::default()
        }
    }

    pub fn read(location: &str) -> Result<Self> {
        Self::decode(location, &storage::read(location)?)
    }

    pub fn decode(location: &str, bytes: &[u8]) -> Result<Self> {
        checksum::verify_json(location, bytes)?;
        let mut metadata: Self = serde_json::from_slice(bytes).map_err(|error| storage::damaged(location, error))?;
        metadata.unknown.remove(checksum::JSON_KEY);
        let version = FormatVersion::of(metadata.format_version)
            .ok_or_else(|| storage::damaged(location, "it is not of Iceberg's format version 2 or 3"))?;
        // No id may be given out twice, even if a catalog leaves the next one out.
        let ends = metadata.snapshots.iter().filter_map(Snapshot::row_ids_end);
        let next_row_id = ends.fold(metadata.next_row_id.unwrap_or(0), u64::max);
        metadata.next_row_id = (version >= FormatVersion::V3).then_some(next_row_id);
        metadata.snapshots.sort_by_key(|snapshot| snapshot.sequence_number);
        // Where other libraries expire a snapshot, they also cut the log before it. Ours were all current in their turn.
        let first = metadata.snapshot_log.first().map(|it| it.snapshot_id);
        let earlier =
            &metadata.snapshots[..metadata.snapshots.iter().position(|it| Some(it.snapshot_id) == first).unwrap_or(0)];
        let is_logged = |id| metadata.snapshot_log.iter().any(|it| it.snapshot_id == id);
        let cut =
            earlier.iter().filter(|it| it.summary.contains_key("alluvia.checkpoint") && !is_logged(it.snapshot_id));
        let cut: Vec<_> =
            cut.map(|it| BecameCurrent { snapshot_id: it.snapshot_id, timestamp_ms: it.timestamp_ms }).collect();
        metadata.snapshot_log.splice(..0, cut);
        Ok(metadata)
    }

    pub fn format_version(&self) -> FormatVersion {
        FormatVersion::of(self.format_version).unwrap_or_default()
    }

    /// A table that has a later version keeps it. The snapshots stay as they are.
    pub fn upgrade(&mut self, version: FormatVersion) {
        if version > self.format_version() {
            self.format_version = version.into();
            self.next_row_id.get_or_insert(0);
        }
    }

    pub fn uuid(&self) -> &str {
        &self.table_uuid
    }

    pub fn location(&self) -> &str {
        storage::local(&self.location).trim_end_matches('/')
    }

    /// Drops what names files at the old place, except for the snapshots.
    pub fn moved_to(mut self, location: &str) -> Self {
        self.unknown.retain(|key, _| !key.ends_with("statistics"));
        Self { location: location.to_owned(), metadata_log: Vec::new(), ..self }
    }

    /// The same table with no snapshots. Its ids and sequence numbers go on from where they are.
    pub fn emptied(mut self) -> Self {
        self.retain_snapshots(&HashSet::new());
        Self { current_snapshot_id: None, refs: BTreeMap::new(), metadata_log: Vec::new(), ..self }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map(checksum::seal_json).map_err(Error::bug)
    }

    pub fn current_schema(&self) -> Option<&PackedSchema> {
        self.schemas.iter().find(|schema| schema.schema_id() == self.current_schema_id)
    }

    pub fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshots.iter().find(|snapshot| Some(snapshot.snapshot_id) == self.current_snapshot_id)
    }

    /// The current snapshot, and those that someone else's tag or branch names.
    pub fn named_snapshots(&self) -> HashSet<i64> {
        self.unguarded_refs().filter_map(|(_, it)| it["snapshot-id"].as_i64()).chain(self.current_snapshot_id).collect()
    }

    /// The latest of its times.
    pub fn latest_ms(&self) -> i64 {
        let logged = self.snapshot_log.iter().map(|entry| entry.timestamp_ms);
        logged.chain(self.snapshots.iter().map(|snapshot| snapshot.timestamp_ms)).fold(self.last_updated_ms, i64::max)
    }

    /// Moves back every time that is after `now_ms`, since Iceberg's times must not fall.
    pub fn rewind(&mut self, now_ms: i64) {
        let times = (self.snapshots.iter_mut().map(|snapshot| &mut snapshot.timestamp_ms))
            .chain(self.snapshot_log.iter_mut().map(|entry| &mut entry.timestamp_ms))
            .chain(self.metadata_log.iter_mut().map(|entry| &mut entry.timestamp_ms))
            .chain([&mut self.last_updated_ms]);
        times.for_each(|time| *time = now_ms.min(*time));
    }

    pub fn earlier_files(&self) -> impl Iterator<Item = &str> {
        self.metadata_log.iter().map(|earlier| earlier.metadata_file.as_str())
    }

    pub fn spec(&self, spec_id: i32) -> Option<&Spec> {
        self.partition_specs.iter().find(|spec| spec.spec_id == spec_id)
    }

    pub fn spec_of(&self, scheme: &Scheme) -> Option<&Spec> {
        self.partition_specs.iter().find(|spec| spec.scheme() == *scheme)
    }

    pub fn order_id(&self, sorted_by: &[i32]) -> Option<i64> {
        let is_it = |order: &&SortOrder| order.fields.iter().cloned().eq(sorted_by.iter().map(ascending));
        self.sort_orders.iter().find(is_it).map(|order| order.order_id)
    }

    pub fn sorted_by(&self, order_id: i64) -> Arc<[i32]> {
        let order = self.sort_orders.iter().find(|order| order.order_id == order_id);
        order.iter().flat_map(|order| &order.fields).map(|field| field.source_id).collect()
    }

    /// Makes this shape's schema, partition spec and sort order the current ones.
    pub fn set_shape(&mut self, shape: &Shape) -> Result<()> {
        let known = self.schemas.iter().find(|schema| schema.has_fields_of(&shape.iceberg));
        self.current_schema_id = match known {
            Some(schema) => schema.schema_id(),
            None => {
                let id = self.schemas.iter().map(|schema| schema.schema_id() + 1).max().unwrap_or(0);
                let renumbered = || {
                    let schema = shape.iceberg.unpack().map_err(Error::bug)?.into_builder().with_schema_id(id).build();
                    PackedSchema::new(&schema.map_err(Error::bug)?).map_err(Error::bug)
                };
                self.schemas.push(if id == shape.iceberg.schema_id() { shape.iceberg.clone() } else { renumbered()? });
                id
            }
        };
        self.last_column_id = self.last_column_id.max(shape.iceberg.highest_field_id());
        self.default_sort_order_id = self.add_order(&shape.sorted_by);
        self.default_spec_id = self.add_spec(&shape.scheme, shape);

        // Readers bind every spec to the current schema, and several fail on one whose column is gone. Such a spec
        // has to go, and with it the snapshots that may use it.
        let specs = self.partition_specs.len();
        self.partition_specs.retain(|spec| shape.has_sources_of(&spec.scheme()));
        if self.partition_specs.len() < specs {
            self.current_snapshot_id = None;
            self.refs.clear();
            self.retain_snapshots(&HashSet::new());
        }
        for field in self.partition_specs.iter_mut().flat_map(|spec| &mut spec.fields) {
            let schema = shape.iceberg.unpack().map_err(Error::bug)?;
            while clashes(field, &schema) {
                field.name.push('_');
            }
        }
        Ok(())
    }

    pub fn add_order(&mut self, sorted_by: &[i32]) -> i64 {
        self.order_id(sorted_by).unwrap_or_else(|| {
            let next = self.sort_orders.iter().map(|order| order.order_id + 1).max().unwrap_or(1);
            let order_id = if sorted_by.is_empty() { 0 } else { next };
            self.sort_orders.push(SortOrder { order_id, fields: sorted_by.iter().map(ascending).collect() });
            order_id
        })
    }

    pub fn add_spec(&mut self, scheme: &Scheme, shape: &Shape) -> i32 {
        if let Some(spec) = self.spec_of(scheme) {
            return spec.spec_id;
        }
        let fields = scheme.iter().map(|&(source_id, transform)| {
            let schema = shape.iceberg.unpack().ok();
            let column = valid_name(schema.as_ref().and_then(|it| it.name_by_field_id(source_id)).unwrap_or_default());
            let name = match transform {
                Transform::Identity => column,
                Transform::Bucket(buckets) => format!("{column}_bucket_{buckets}"),
                Transform::Truncate(width) => format!("{column}_trunc_{width}"),
                period => format!("{column}_{period}"),
            };
            self.last_partition_id += 1;
            let mut field = PartitionField { source_id, field_id: self.last_partition_id, name, transform };
            let earlier = || self.partition_specs.iter().flat_map(|spec| &spec.fields);
            while schema.as_ref().is_some_and(|schema| clashes(&field, schema))
                || earlier().any(|other| other.name == field.name)
            {
                field.name.push('_');
            }
            field
        });
        let fields = fields.collect();
        let spec_id = self.partition_specs.iter().map(|spec| spec.spec_id + 1).max().unwrap_or(0);
        self.partition_specs.push(Spec { spec_id, fields });
        spec_id
    }

    pub fn add_snapshot(&mut self, snapshot: Snapshot) {
        let Snapshot { snapshot_id, timestamp_ms, .. } = snapshot;
        self.last_sequence_number = snapshot.sequence_number;
        self.next_row_id = self.next_row_id.max(snapshot.row_ids_end());
        self.current_snapshot_id = Some(snapshot_id);
        self.refs.insert(MAIN.to_owned(), json!({ "snapshot-id": snapshot_id, "type": "branch" }));
        self.snapshot_log.push(BecameCurrent { snapshot_id, timestamp_ms });
        self.snapshots.push(snapshot);
    }

    /// Drops the other snapshots, and the schemas that only they used.
    pub fn retain_snapshots(&mut self, ids: &HashSet<i64>) {
        self.snapshots.retain(|snapshot| ids.contains(&snapshot.snapshot_id));
        self.snapshot_log.retain(|logged| ids.contains(&logged.snapshot_id));
        let used: HashSet<_> = self.snapshots.iter().filter_map(|snapshot| snapshot.schema_id).collect();
        self.schemas.retain(|it| it.schema_id() == self.current_schema_id || used.contains(&it.schema_id()));
    }

    /// Logs the file that this one will replace, and returns those that fall off a log of `keep`. Layers do not count.
    pub fn supersede(&mut self, location: &str, keep: usize) -> Vec<String> {
        self.metadata_log.push(Superseded { metadata_file: location.to_owned(), timestamp_ms: self.last_updated_ms });
        let excess = self.earlier_files().filter(|file| !is_layer(file)).count().saturating_sub(keep);
        let oldest = self.metadata_log.extract_if(.., |earlier| !is_layer(&earlier.metadata_file)).take(excess);
        oldest.map(|earlier| earlier.metadata_file).collect()
    }

    /// Makes these the log's layers of a checkpoint, and returns the others that it had.
    pub fn log_layers(&mut self, mut layers: BTreeSet<String>) -> Vec<String> {
        let is_dropped = |it: &mut Superseded| is_layer(&it.metadata_file) && !layers.remove(&it.metadata_file);
        let dropped = self.metadata_log.extract_if(.., is_dropped).map(|earlier| earlier.metadata_file).collect();
        let timestamp_ms = self.last_updated_ms;
        self.metadata_log.extend(layers.into_iter().map(|metadata_file| Superseded { metadata_file, timestamp_ms }));
        dropped
    }
}

/// A partition field may be named like a column only if it is that column.
fn clashes(field: &PartitionField, schema: &Schema) -> bool {
    let namesake = schema.field_by_name(&field.name);
    namesake.is_some_and(|column| field.transform != Transform::Identity || field.source_id != column.id)
}

fn ascending(source_id: &i32) -> SortField {
    SortField {
        source_id: *source_id,
        transform: Transform::Identity,
        direction: SortDirection::Ascending,
        null_order: NullOrder::First,
    }
}
