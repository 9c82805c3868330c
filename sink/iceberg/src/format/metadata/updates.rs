//! The difference between two states of a table's metadata, in the words of Iceberg's REST protocol.
//!
//! A catalog gives what is added the id after its highest, whatever id was sent. Schemas and sort orders are sent under
//! that id. A partition spec must already have it, since manifests name the spec.

use std::collections::{BTreeMap, BTreeSet};

use iceberg::spec::{Schema, SortOrder};
use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_128;

use super::{MAIN, Snapshot, TableMetadata};

/// Catalogs refuse a snapshot that is a minute older than the table's last change.
const GREATEST_AGE_MS: i64 = 50_000;

impl Snapshot {
    pub fn becoming_current(&self) -> [Json; 2] {
        let id = self.snapshot_id;
        let named = json!({ "action": "set-snapshot-ref", "ref-name": MAIN, "type": "branch", "snapshot-id": id });
        [json!({ "action": "add-snapshot", "snapshot": self }), named]
    }
}

impl TableMetadata {
    /// Returns the requirements that the table is still as this metadata describes it.
    pub fn requirements(&self) -> Json {
        let current = self.current_snapshot().map(|snapshot| snapshot.snapshot_id);
        json!([
            { "type": "assert-table-uuid", "uuid": self.table_uuid },
            { "type": "assert-ref-snapshot-id", "ref": MAIN, "snapshot-id": current },
            { "type": "assert-current-schema-id", "current-schema-id": self.current_schema_id },
            { "type": "assert-default-spec-id", "default-spec-id": self.default_spec_id },
        ])
    }

    /// Covers what the next commit builds on and what cleanup spares, and nothing that a catalog may word differently.
    pub fn digest(&self) -> String {
        let named: BTreeMap<_, _> = self.unguarded_refs().map(|(name, it)| (name, &it["snapshot-id"])).collect();
        let specs: BTreeMap<_, _> = self.partition_specs.iter().map(|spec| (spec.spec_id, spec.scheme())).collect();
        let mut all = json!([self.last_sequence_number, self.snapshot_ids(), named, specs]).to_string();
        // Tables of version 2 have digests without it stored.
        all.extend((!self.format_version().is_default()).then(|| self.format_version.to_string()));
        format!("{:032x}", xxh3_128(all.as_bytes()))
    }

    /// What takes `theirs` to this, whose snapshots after `base_sequence` are new. `None` if nothing can.
    pub fn updates_from(&self, theirs: &Self, base_sequence: i64) -> Option<Vec<Json>> {
        let (mut updates, mut schemas) =
            (Vec::new(), theirs.schemas.iter().filter_map(|it| it.unpack().ok()).collect());
        let mut next_row_id = theirs.next_row_id;
        if self.format_version > theirs.format_version {
            updates.push(json!({ "action": "upgrade-format-version", "format-version": self.format_version }));
            next_row_id.get_or_insert(0);
        }
        let mut schema_id = |id: Option<i32>, updates: &mut Vec<Json>| {
            let schema = self.schemas.iter().find(|schema| Some(schema.schema_id()) == id)?;
            add_schema(&mut schemas, &schema.unpack().ok()?, self.last_column_id.max(theirs.last_column_id), updates)
        };
        let current = schema_id(Some(self.current_schema_id), &mut updates)?;
        if current != theirs.current_schema_id {
            updates.push(json!({ "action": "set-current-schema", "schema-id": current }));
        }
        self.update_specs(theirs, &mut updates)?;
        self.update_orders(theirs, &mut updates);

        let [own_ids, their_ids] = [self, theirs].map(Self::snapshot_ids);
        let (mut last, earliest_ms) = (theirs.last_sequence_number, theirs.latest_ms() - GREATEST_AGE_MS);
        for snapshot in self
            .snapshots
            .iter()
            .filter(|it| it.sequence_number > base_sequence && !their_ids.contains(&it.snapshot_id))
        {
            // Numbers and times are later than planned only if another engine, or a wrong clock, has committed.
            last = snapshot.sequence_number.max(last + 1);
            let timestamp_ms = snapshot.timestamp_ms.max(earliest_ms);
            let schema_id = schema_id(snapshot.schema_id, &mut updates);
            let mut sent = Snapshot { sequence_number: last, timestamp_ms, schema_id, ..snapshot.clone() };
            // A catalog refuses a first row id before its next one, to which it adds the snapshot's count. So the count
            // takes in the ids of snapshots that expired unsent. It leaves out those that another engine took
            // meanwhile, which no row of this snapshot has from that engine, as its commit is set aside.
            sent.set_row_ids(next_row_id, snapshot.row_ids_end());
            next_row_id = sent.row_ids_end();
            updates.extend(sent.becoming_current());
        }
        let is_superseded = last > theirs.last_sequence_number;
        let current = if is_superseded { self.current_snapshot_id } else { theirs.current_snapshot_id };
        updates.extend(self.guard_update(theirs, current));
        let named = theirs.unguarded_refs().filter(|(name, _)| *name != MAIN || !is_superseded);
        let named: Vec<_> = named.filter_map(|(_, it)| it["snapshot-id"].as_i64()).collect();
        let known = theirs.snapshots.iter().filter(|it| is_superseded || it.sequence_number <= base_sequence);
        let expired =
            known.map(|snapshot| snapshot.snapshot_id).filter(|id| !own_ids.contains(id) && !named.contains(id));
        // Older catalogs take one id at a time.
        updates.extend(expired.map(|id| json!({ "action": "remove-snapshots", "snapshot-ids": [id] })));

        let gone = theirs.partition_specs.iter().map(|spec| spec.spec_id).filter(|id| self.spec(*id).is_none());
        let gone: Vec<_> = gone.filter(|_| is_superseded).collect();
        updates.extend((!gone.is_empty()).then(|| json!({ "action": "remove-partition-specs", "spec-ids": gone })));
        Some(updates)
    }

    fn snapshot_ids(&self) -> BTreeSet<i64> {
        self.snapshots.iter().map(|snapshot| snapshot.snapshot_id).collect()
    }

    fn update_specs(&self, theirs: &Self, updates: &mut Vec<Json>) -> Option<()> {
        let mut next = theirs.partition_specs.iter().map(|spec| spec.spec_id + 1).max().unwrap_or(0);
        for spec in &self.partition_specs {
            match theirs.spec_of(&spec.scheme()) {
                _ if theirs.spec(spec.spec_id).is_some_and(|known| known.scheme() == spec.scheme()) => {}
                None if spec.spec_id == next => {
                    updates.push(json!({ "action": "add-spec", "spec": spec }));
                    next += 1;
                }
                _ => return None,
            }
        }
        if self.default_spec_id != theirs.default_spec_id {
            updates.push(json!({ "action": "set-default-spec", "spec-id": self.default_spec_id }));
        }
        Some(())
    }

    fn update_orders(&self, theirs: &Self, updates: &mut Vec<Json>) {
        let mut orders = theirs.sort_orders.clone();
        let has_columns = |order: &&SortOrder| {
            order.fields.iter().all(|field| {
                self.current_schema()
                    .and_then(|it| it.unpack().ok())
                    .is_some_and(|it| it.field_by_id(field.source_id).is_some())
            })
        };
        for order in self.sort_orders.iter().filter(has_columns) {
            let known = orders.iter().find(|known| known.fields == order.fields).map(|known| known.order_id);
            let order_id = known.unwrap_or_else(|| {
                let next = orders.iter().map(|order| order.order_id + 1).max().unwrap_or(1);
                let added = SortOrder { order_id: if order.fields.is_empty() { 0 } else { next }, ..order.clone() };
                updates.push(json!({ "action": "add-sort-order", "sort-order": added }));
                orders.push(added.clone());
                added.order_id
            });
            if order.order_id == self.default_sort_order_id && order_id != theirs.default_sort_order_id {
                updates.push(json!({ "action": "set-default-sort-order", "sort-order-id": order_id }));
            }
        }
    }
}

/// Returns the id that the schema has among `known`, after adding it if need be.
fn add_schema(known: &mut Vec<Schema>, schema: &Schema, last_column_id: i32, updates: &mut Vec<Json>) -> Option<i32> {
    if let Some(same) = known.iter().find(|known| known.as_struct() == schema.as_struct()) {
        return Some(same.schema_id());
    }
    let id = known.iter().map(|schema| schema.schema_id() + 1).max().unwrap_or(0);
    let added = schema.clone().into_builder().with_schema_id(id).build().ok()?;
    updates.push(json!({ "action": "add-schema", "schema": added, "last-column-id": last_column_id }));
    known.push(added);
    Some(id)
}
