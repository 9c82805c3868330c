//! Writing `_checkpoint`: its next metadata file, and the layers of parts that go with it.

use std::collections::{BTreeSet, VecDeque};

use alluvia_model::{Column, ColumnType, Identity, Layout, Result, TableSchema, TableSpec};

use super::Draft;
use super::metadata_file::MetadataFile;
use crate::checkpoint::Record;
use crate::checkpoint::parts::{Changes, Parts, put_texts};
use crate::clock::SKEW_MS;
use crate::names::{Folder, is_layer};
use crate::shape::Shape;
use crate::storage;

/// How many earlier checkpoints stay whole, for readers that have just read the catalog.
const CHECKPOINTS_KEPT: usize = 2;

pub struct CheckpointFile {
    pub file: MetadataFile,
    parts: Parts,
    /// The layers of the earlier checkpoints that stay, oldest first.
    earlier_layers: VecDeque<Vec<String>>,
    /// An overridden part may quote a deleted row, as in a copy's ranges, so it goes once its layer has this age.
    purge_age_ms: i64,
}

impl CheckpointFile {
    pub fn new(folder: Folder, purge_age_ms: i64) -> Self {
        let parts = Parts::new(format!("{}/metadata", folder.location));
        Self { file: MetadataFile::new(folder), parts, earlier_layers: VecDeque::new(), purge_age_ms }
    }

    /// Goes on from these parts, once the file has their metadata.
    pub fn take_up(&mut self, parts: Parts) {
        let logged = self.file.metadata.earlier_files().filter(|location| is_layer(location));
        self.earlier_layers = [logged.map(|location| storage::split(location).1.to_owned()).collect()].into();
        self.parts = parts;
    }

    /// Has the changes remove every other part whose key begins so.
    pub fn remove_others(&self, prefix: &str, changes: &mut Changes) {
        for key in self.parts.keys().filter(|key| key.starts_with(prefix)) {
            changes.entry(key.clone()).or_default();
        }
    }

    /// When it must be written even if nothing has changed.
    pub fn due_ms(&self) -> Option<i64> {
        self.parts.stale_since().map(|since| since.saturating_add(self.purge_age_ms))
    }

    /// Returns the new file's location.
    pub fn write(&mut self, mut record: Record, changes: Changes, draft: &mut Draft) -> Result<String> {
        let MetadataFile { metadata, folder, .. } = &mut self.file;
        metadata.set_shape(&*shape()?)?;
        self.earlier_layers.push_back(self.parts.layers());
        self.earlier_layers.drain(..self.earlier_layers.len().saturating_sub(CHECKPOINTS_KEPT));

        let Draft { now_ms, passed_ms, .. } = *draft;
        // A layer that a wrong clock dated ahead may have any age.
        let must_purge = |at: i64| at.saturating_add(self.purge_age_ms) <= passed_ms || at > now_ms + SKEW_MS;
        self.parts.change(changes, now_ms, must_purge, |texts| {
            let (held, mut layer) = (folder.layer(), metadata.clone().emptied());
            layer.properties.clear();
            layer.last_updated_ms = now_ms;
            put_texts(&mut layer, texts);
            storage::write(held.location(), &layer.encode()?)?;
            let name = storage::split(held.location()).1.to_owned();
            draft.metadata.push(held);
            Ok(name)
        })?;

        record.layers = self.parts.layers();
        let kept = record.layers.iter().chain(self.earlier_layers.iter().flatten());
        let kept: BTreeSet<_> = kept.map(|name| format!("{}/metadata/{name}", folder.location)).collect();
        draft.obsolete.extend(metadata.log_layers(kept));
        put_texts(metadata, self.parts.inline().clone());
        record.store_in(metadata)?;
        self.file.write(CHECKPOINTS_KEPT, draft)
    }
}

/// Readers expect a table to have a column.
fn shape() -> Result<std::sync::Arc<Shape>> {
    let columns = vec![Column::new(1, "sequence", ColumnType::Long)];
    let schema = TableSchema { columns, identity: Identity::AppendOnly, unique: Vec::new() }.into();
    Shape::following(TableSpec { schema, layout: Layout::default() }, None, &mut 0)
}
