//! The one table whose commits decide: its properties hold the lease, the checkpoint's file, and the metadata files of
//! the tables that changed lately.
//!
//! A REST commit can be made to depend on a table's snapshot but not on its properties. So each change also replaces
//! the ledger's only snapshot, which is empty, and requires the one before.

use std::collections::BTreeMap;

use alluvia_model::{Error, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::tables::{Loaded, Tables, listed_name};
use crate::catalog::{Grant, Pointers};
use crate::format::{Snapshot, encode_manifest_list};
use crate::names::CHECKPOINT_TABLE;
use crate::storage;

const FORMAT: &str = "alluvia.ledger-version";
const FORMAT_VERSION: &str = "2";
/// Version 1 has an entry for every table, and its tables have no copies.
const READABLE_VERSIONS: [&str; 2] = ["1", FORMAT_VERSION];
const TOKEN: &str = "alluvia.lease-token";
const HOLDER: &str = "alluvia.lease-holder";
const CHECKPOINT: &str = "alluvia.checkpoint-file";
/// Before a table's name.
const ENTRY: &str = "alluvia.entry.";
/// So many entries may stay of tables that a commit leaves alone.
const IDLE_ENTRIES: usize = 32;
/// Each entry that goes costs a request.
const REMOVED_AT_ONCE: usize = 256;

pub type Properties = BTreeMap<String, String>;

pub struct Ledger(pub Loaded);

/// A table's last commit, and what it was prepared upon.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub metadata: String,
    /// The catalog's, which is another once the table is dropped and made again.
    pub table_uuid: String,
    pub base_snapshot: Option<i64>,
    pub base_sequence: i64,
    /// The ledger's sequence number at that commit, or 0 if version 1 made it.
    #[serde(default)]
    pub sequence: i64,
}

/// What one commit does to the ledger's properties.
#[derive(Default)]
pub struct Edit {
    set: Properties,
    removed: Vec<String>,
}

impl Edit {
    pub fn granting(grant: &Grant) -> Self {
        let all = [(FORMAT, FORMAT_VERSION.to_owned()), (TOKEN, grant.token.to_string()), (HOLDER, grant.who.clone())];
        Self { set: all.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(), removed: Vec::new() }
    }

    /// The `settled` tables lose their entries.
    pub fn committing<'a>(
        checkpoint: &str,
        entries: impl Iterator<Item = (&'a String, &'a Entry)>,
        settled: &[String],
    ) -> Self {
        let entries = entries.map(|(table, entry)| (format!("{ENTRY}{table}"), json!(entry).to_string()));
        let set = entries.chain([(CHECKPOINT.to_owned(), checkpoint.to_owned())]).collect();
        Self { set, removed: settled.iter().map(|table| format!("{ENTRY}{table}")).collect() }
    }
}

impl Ledger {
    pub fn read(tables: &Tables) -> Result<Option<Self>> {
        let loaded = tables.load(CHECKPOINT_TABLE)?;
        if let Some(format) =
            loaded.as_ref().and_then(|it| it.property(FORMAT)).filter(|it| !READABLE_VERSIONS.contains(it))
        {
            let what =
                format!("the catalog's checkpoint has format `{format}`, and this Alluvia reads {FORMAT_VERSION}");
            return Err(Error::fatal(what).remedy("use the version of Alluvia that wrote it, or a later one"));
        }
        Ok(loaded.map(Self))
    }

    pub fn ensure(tables: &Tables) -> Result<Self> {
        let folder = format!("{}/{}", tables.root, listed_name(CHECKPOINT_TABLE));
        let ledger = Self(tables.ensure(CHECKPOINT_TABLE, &folder, "sequence")?);
        let snapshot = ledger.next_snapshot();
        // Not every store lets a table's file be written twice.
        if !storage::exists(&snapshot.manifest_list) {
            storage::replace(&snapshot.manifest_list, &encode_manifest_list(&[], &snapshot))?;
        }
        Ok(ledger)
    }

    /// Fails if its folder cannot be read.
    pub fn check_storage(&self) -> Result<()> {
        storage::size(&self.next_snapshot().manifest_list).map(drop)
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

    pub fn next_sequence(&self) -> i64 {
        self.0.metadata.last_sequence_number + 1
    }

    /// The entry of a table that may have been loaded after this ledger, whose checkpoint has it at `recorded`.
    pub fn entry_for(&self, name: &str, table: &Loaded, recorded: &str) -> Option<Entry> {
        if let Some(own) = self.0.property(&format!("{ENTRY}{name}")) {
            return serde_json::from_str(own).ok();
        }
        let copy = Entry::copied_to(table)?;
        let is_later = self.0.metadata.current_snapshot().is_none_or(|head| head.sequence_number < copy.sequence);
        Some(if is_later { Entry { metadata: recorded.to_owned(), ..copy } } else { copy })
    }

    pub fn entries(&self) -> BTreeMap<String, Entry> {
        let entry = |(key, value): (&String, &String)| {
            Some((key.strip_prefix(ENTRY)?.to_owned(), serde_json::from_str(value).ok()?))
        };
        self.0.metadata.properties.iter().filter_map(entry).collect()
    }

    /// The entries that should go with a commit of these tables, the oldest first.
    pub fn surplus(&self, next: &Pointers) -> Vec<(String, Entry)> {
        let mut idle = self.entries();
        idle.retain(|name, entry| entry.sequence > 0 && !next.contains_key(name));
        let count = if idle.len() > IDLE_ENTRIES { REMOVED_AT_ONCE } else { 0 };
        idle.into_iter().sorted_by_key(|(_, entry)| entry.sequence).take(count).collect()
    }

    /// The commit that makes this edit, and the head that it leaves.
    pub fn change(&self, Edit { set, removed }: &Edit) -> (Value, i64) {
        let snapshot = self.next_snapshot();
        let mut updates = Vec::from(snapshot.becoming_current());
        updates.extend(self.head().map(|id| json!({ "action": "remove-snapshots", "snapshot-ids": [id] })));
        updates.extend((!set.is_empty()).then(|| json!({ "action": "set-properties", "updates": set })));
        updates.extend((!removed.is_empty()).then(|| json!({ "action": "remove-properties", "removals": removed })));
        (json!({ "requirements": self.0.metadata.requirements(), "updates": updates }), snapshot.snapshot_id)
    }

    fn next_snapshot(&self) -> Snapshot {
        let metadata = &self.0.metadata;
        let list = "snap-1-1-00000000-0000-4000-8000-000000000000.avro";
        Snapshot {
            snapshot_id: Snapshot::new_id(),
            parent_snapshot_id: self.head(),
            sequence_number: self.next_sequence(),
            // Not by this machine's clock: a catalog that has taken a time which is ahead refuses earlier ones.
            timestamp_ms: metadata.latest_ms(),
            manifest_list: format!("{}/metadata/{list}", metadata.location()),
            summary: [("operation".to_owned(), "append".to_owned())].into(),
            schema_id: Some(metadata.current_schema_id),
            ..Snapshot::default()
        }
    }
}
