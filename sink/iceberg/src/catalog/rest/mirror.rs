//! How the catalog's table stands to the ledger's entry, and the commit that brings it there.

use alluvia_model::Result;
use serde_json::{Value, json};

use super::ledger::{Entry, Properties};
use super::tables::Loaded;
use crate::catalog::Contents;
use crate::format::{TableMetadata, read_locations, read_manifest_list};
use crate::storage;
use crate::threads::parallel_map;

/// The metadata file that the table was last brought to.
const MIRRORED: &str = "alluvia.mirrored";
/// A copy of the entry that it was last brought to.
const COPY: &str = "alluvia.mirrored-entry";
/// The digest of that entry's file. While the table has it too, no other engine has changed anything that matters.
const DIGEST: &str = "alluvia.digest";
/// In place of a digest: the commit could not be made, and the table must be copied again.
const LOST: &str = "lost";

impl Entry {
    pub fn upon(table: &Loaded, metadata: &str, sequence: i64) -> Self {
        Self {
            metadata: metadata.to_owned(),
            table_uuid: table.metadata.uuid().to_owned(),
            base_snapshot: table.metadata.current_snapshot().map(|snapshot| snapshot.snapshot_id),
            base_sequence: table.metadata.last_sequence_number,
            sequence,
        }
    }

    pub fn copied_to(table: &Loaded) -> Option<Self> {
        serde_json::from_str(table.property(COPY)?).ok()
    }

    /// For a reader, this is also so if the table has gone on to a later commit.
    pub fn is_pending(&self, table: &Loaded) -> bool {
        table.metadata.uuid() == self.table_uuid && table.property(MIRRORED) != Some(&self.metadata)
    }

    /// The metadata that has this commit's rows: ours, or the catalog's if another engine has changed it since.
    pub fn pointer(&self, table: &Loaded) -> Option<String> {
        match table.property(DIGEST) {
            _ if table.metadata.uuid() != self.table_uuid => None,
            _ if self.is_pending(table) => Some(self.metadata.clone()),
            Some(LOST) => None,
            Some(digest) if digest == table.metadata.digest() => Some(self.metadata.clone()),
            _ => Some(table.readable()),
        }
    }

    /// As [`Self::pointer`]. The catalog does not name our file, so another engine may have removed it as an orphan.
    pub fn present_pointer(&self, table: &Loaded) -> Result<Option<String>> {
        let pointer = self.pointer(table);
        let has_twin = pointer.as_ref() == Some(&self.metadata) && !self.is_pending(table);
        Ok(if has_twin && storage::size(&self.metadata)?.is_none() { Some(table.readable()) } else { pointer })
    }

    /// Whether the table is still what [`Self::present_pointer`] gave this location for.
    pub fn is_at(&self, table: &Loaded, location: &str) -> bool {
        self.pointer(table).is_some_and(|it| it == location || (!self.is_pending(table) && table.location == location))
    }

    pub fn change(&self, table: &Loaded, contents: &Contents) -> Result<Value> {
        let known = contents.get(&self.metadata).map(|bytes| TableMetadata::decode(&self.metadata, bytes));
        let (ours, theirs) = (known.unwrap_or_else(|| TableMetadata::read(&self.metadata))?, &table.metadata);
        let has_base = self.base_snapshot.is_none_or(|base| theirs.snapshots.iter().any(|it| it.snapshot_id == base));
        let (mut updates, digest) = match ours.updates_from(theirs, self.base_sequence) {
            Some(updates) if has_base || has_all_files(&ours)? => (updates, ours.digest()),
            _ => {
                // Counting as damage, it has the next commit look at this table even if no row of it changes.
                let error = storage::damaged(&self.metadata, "the catalog's table can no longer be brought to it");
                tracing::warn!("{}", error.cause.what);
                (Vec::new(), LOST.to_owned())
            }
        };
        let mut properties: Properties = ours.properties.clone();
        properties.retain(|key, _| !theirs.properties.contains_key(key));
        properties.extend([(MIRRORED.to_owned(), self.metadata.clone()), (DIGEST.to_owned(), digest)]);
        properties.insert(COPY.to_owned(), json!(self).to_string());
        updates.push(json!({ "action": "set-properties", "updates": properties }));
        Ok(json!({ "requirements": theirs.requirements(), "updates": updates }))
    }
}

/// An engine that has expired the snapshot which a commit was prepared upon may have removed files that it needs.
fn has_all_files(metadata: &TableMetadata) -> Result<bool> {
    for manifest in metadata.current_snapshot().map(read_manifest_list).transpose()?.unwrap_or_default() {
        if storage::size(&manifest.manifest_path)?.is_none() {
            return Ok(false);
        }
        let files = read_locations(&manifest.manifest_path)?;
        if parallel_map(files, storage::REQUESTS, |file| storage::size(&file))?.contains(&None) {
            return Ok(false);
        }
    }
    Ok(true)
}
