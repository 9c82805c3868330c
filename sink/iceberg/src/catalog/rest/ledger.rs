//! The one table whose commits decide: its properties hold the lease, and every table's metadata file.
//!
//! A REST commit can be made to depend on a table's snapshot but not on its properties. So each change also replaces
//! the ledger's only snapshot, which is empty, and requires the one before.

use std::collections::BTreeMap;

use alluvia_model::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::tables::{Loaded, Tables};
use crate::catalog::Grant;
use crate::format::{Snapshot, encode_manifest_list};
use crate::names::CHECKPOINT_TABLE;
use crate::storage;

const FORMAT: &str = "alluvia.ledger-version";
const FORMAT_VERSION: &str = "1";
const TOKEN: &str = "alluvia.lease-token";
const HOLDER: &str = "alluvia.lease-holder";
const CHECKPOINT: &str = "alluvia.checkpoint-file";
/// Before a table's name.
const ENTRY: &str = "alluvia.entry.";

pub type Properties = BTreeMap<String, String>;

pub struct Ledger(pub Loaded);

/// A table's last commit, and what it was prepared upon.
#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub metadata: String,
    /// The catalog's, which is another once the table is dropped and made again.
    pub table_uuid: String,
    pub base_snapshot: Option<i64>,
    pub base_sequence: i64,
}

impl Ledger {
    pub fn read(tables: &Tables) -> Result<Option<Self>> {
        let loaded = tables.load(CHECKPOINT_TABLE)?;
        if let Some(format) = loaded.as_ref().and_then(|it| it.property(FORMAT)).filter(|it| *it != FORMAT_VERSION) {
            let what =
                format!("the catalog's checkpoint has format `{format}`, and this Alluvia reads {FORMAT_VERSION}");
            return Err(Error::fatal(what).remedy("use the version of Alluvia that wrote it, or a later one"));
        }
        Ok(loaded.map(Self))
    }

    pub fn ensure(tables: &Tables, folder: &str) -> Result<Self> {
        let fields = json!([{ "id": 1, "name": "sequence", "type": "long", "required": false }]);
        let ledger = Self(tables.ensure(CHECKPOINT_TABLE, folder, &fields)?);
        let snapshot = ledger.next_snapshot();
        storage::replace(&snapshot.manifest_list, &encode_manifest_list(&[], &snapshot))?;
        Ok(ledger)
    }

    /// Another after every change.
    pub fn head(&self) -> Option<i64> {
        self.0.metadata.current_snapshot().map(|snapshot| snapshot.snapshot_id)
    }

    pub fn grant(&self) -> Option<Grant> {
        Some(Grant { token: self.0.property(TOKEN)?.parse().ok()?, who: self.0.property(HOLDER)?.to_owned() })
    }

    pub fn checkpoint(&self) -> Option<&str> {
        self.0.property(CHECKPOINT)
    }

    pub fn entry(&self, table: &str) -> Option<Entry> {
        serde_json::from_str(self.0.property(&format!("{ENTRY}{table}"))?).ok()
    }

    pub fn entries(&self) -> BTreeMap<String, Entry> {
        let entry = |(key, value): (&String, &String)| {
            Some((key.strip_prefix(ENTRY)?.to_owned(), serde_json::from_str(value).ok()?))
        };
        self.0.metadata.properties.iter().filter_map(entry).collect()
    }

    pub fn granting(grant: &Grant) -> Properties {
        let all = [(FORMAT, FORMAT_VERSION.to_owned()), (TOKEN, grant.token.to_string()), (HOLDER, grant.who.clone())];
        all.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    pub fn committing<'a>(checkpoint: &str, entries: impl Iterator<Item = (&'a String, &'a Entry)>) -> Properties {
        let entries = entries.map(|(table, entry)| (format!("{ENTRY}{table}"), json!(entry).to_string()));
        entries.chain([(CHECKPOINT.to_owned(), checkpoint.to_owned())]).collect()
    }

    /// The commit that sets these properties, and the head that it leaves.
    pub fn change(&self, properties: &Properties) -> (Value, i64) {
        let snapshot = self.next_snapshot();
        let mut updates = Vec::from(snapshot.becoming_current());
        updates.extend(self.head().map(|id| json!({ "action": "remove-snapshots", "snapshot-ids": [id] })));
        updates.extend((!properties.is_empty()).then(|| json!({ "action": "set-properties", "updates": properties })));
        (json!({ "requirements": self.0.metadata.requirements(), "updates": updates }), snapshot.snapshot_id)
    }

    fn next_snapshot(&self) -> Snapshot {
        let metadata = &self.0.metadata;
        let list = "snap-1-1-00000000-0000-4000-8000-000000000000.avro";
        Snapshot {
            snapshot_id: Snapshot::new_id(),
            parent_snapshot_id: self.head(),
            sequence_number: metadata.last_sequence_number + 1,
            // Not by this machine's clock: a catalog that has taken a time which is ahead refuses earlier ones.
            timestamp_ms: metadata.latest_ms(),
            manifest_list: format!("{}/metadata/{list}", metadata.location()),
            summary: [("operation".to_owned(), "append".to_owned())].into(),
            schema_id: Some(metadata.current_schema_id),
        }
    }
}
