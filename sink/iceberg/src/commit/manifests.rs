//! The manifests of a table's current snapshot.
//!
//! New entries are written together with the manifests that are no larger than they are, as a binary counter
//! carries. So the list stays short without a commit ever rewriting all of it, and the entries that come and go
//! quickly sit in small manifests.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use alluvia_model::{Error, Result};
use iceberg::spec::{ManifestContentType, ManifestFile, Transform};

use crate::files::StoredFile;
use crate::format::{Entry, Snapshot, Status, TableMetadata, encode_manifest, read_manifest, read_manifest_list};
use crate::names::{Folder, Held, Holds};
use crate::shape::Shape;
use crate::storage;
use crate::threads::parallel_map;

/// A manifest with no more entries than this is always merged.
const FEW_ENTRIES: usize = 32;
const MAX_ENTRIES: usize = 2048;
/// Each delete replaces an entry in one of these, which is then written again.
const MAX_VECTORS: usize = 512;

/// The data files, or the delete files, that one snapshot adds and removes.
#[derive(Default)]
pub struct Change {
    pub added: Vec<Arc<StoredFile>>,
    pub removed: Vec<Arc<StoredFile>>,
}

impl Change {
    pub fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }
}

/// A spec id, and the entries of a manifest to come.
type Unwritten = (i32, Vec<(Status, Entry)>);

struct Manifest {
    listing: ManifestFile,
    live: Vec<Entry>,
}

impl Manifest {
    fn lacks_row_ids(&self) -> bool {
        self.listing.content == ManifestContentType::Data && self.listing.first_row_id.is_none()
    }
}

#[derive(Default)]
pub struct Manifests(Vec<Manifest>);

impl Manifests {
    pub fn read(metadata: &TableMetadata, holds: &Holds) -> Result<Self> {
        let listings = metadata.current_snapshot().map(read_manifest_list).transpose()?.unwrap_or_default();
        let read = |listing| Ok(Manifest { live: read_manifest(&listing, metadata, holds)?, listing });
        parallel_map(listings, storage::readers(metadata.location()), read).map(Self)
    }

    pub fn files(&self, content: ManifestContentType) -> impl Iterator<Item = &Arc<StoredFile>> {
        let manifests = self.0.iter().filter(move |manifest| manifest.listing.content == content);
        manifests.flat_map(|manifest| &manifest.live).map(|entry| &entry.file)
    }

    pub fn listings(&self) -> Vec<&ManifestFile> {
        self.0.iter().map(|manifest| &manifest.listing).collect()
    }

    /// Whether some data files have no row ids.
    pub fn lack_row_ids(&self) -> bool {
        self.0.iter().any(|manifest| manifest.lacks_row_ids() && !manifest.live.is_empty())
    }

    /// Gives row ids from `next` on to the data files that have none, as readers will, and returns the id after those.
    pub fn assign_row_ids(&mut self, mut next: u64) -> u64 {
        for manifest in self.0.iter_mut().filter(|manifest| manifest.lacks_row_ids()) {
            manifest.listing.first_row_id = Some(next);
            manifest.live.iter_mut().for_each(|entry| entry.inherit_row_ids(&mut next));
        }
        next
    }

    /// A spec goes only with its column, and by then the next version has none of its files.
    pub fn drop_without_spec(&mut self, metadata: &TableMetadata) {
        self.0.retain(|manifest| metadata.spec(manifest.listing.partition_spec_id).is_some());
    }

    /// Writes the manifests of one content that the snapshot changes, and returns their files.
    pub fn advance(
        &mut self,
        content: ManifestContentType,
        change: &Change,
        snapshot: &Snapshot,
        metadata: &TableMetadata,
        shape: &Shape,
        folder: &Folder,
    ) -> Result<Vec<Held>> {
        let mut written = Vec::new();
        for (spec_id, entries) in self.regroup(content, change, snapshot, metadata)? {
            let spec = metadata.spec(spec_id).ok_or_else(|| Error::bug("a manifest has no partition spec"))?;
            for entries in entries.chunks(max_entries(content, snapshot)) {
                let held = folder.manifest();
                let (bytes, listing) =
                    encode_manifest(held.location(), content, spec, entries, snapshot, metadata, shape)?;
                storage::write(held.location(), &bytes)?;
                let live = entries.iter().filter(|(status, _)| *status != Status::Deleted);
                self.0.push(Manifest { listing, live: live.map(|(_, entry)| entry.clone()).collect() });
                written.push(held);
            }
        }
        Ok(written)
    }

    /// Takes out the manifests that must be written again, and returns those that take their place.
    fn regroup(
        &mut self,
        content: ManifestContentType,
        change: &Change,
        snapshot: &Snapshot,
        metadata: &TableMetadata,
    ) -> Result<Vec<Unwritten>> {
        let mut fresh = BTreeMap::<i32, Vec<_>>::new();
        for file in &change.added {
            let spec =
                metadata.spec_of(&file.partition.scheme).ok_or_else(|| Error::bug("a file has no partition spec"))?;
            let Snapshot { snapshot_id, sequence_number, .. } = *snapshot;
            let entry = Entry {
                file: file.clone(),
                snapshot_id,
                sequence_number,
                file_sequence_number: sequence_number,
                first_row_id: None,
            };
            fresh.entry(spec.spec_id).or_default().push((Status::Added, entry));
        }
        let removed: HashSet<_> = change.removed.iter().map(|file| file.id).collect();
        let is_removed = |entry: &Entry| removed.contains(&entry.file.id);
        let restate = |entry: Entry| match is_removed(&entry) {
            // Iceberg for Java removes a deleted entry's file with its snapshot, and other vectors may still be in it.
            true if entry.file.vector.is_some() || quotes_a_value(&entry.file) => None,
            true => Some((Status::Deleted, entry)),
            false => Some((Status::Existing, entry)),
        };

        let mut candidates: Vec<_> = self.0.extract_if(.., |manifest| manifest.listing.content == content).collect();
        candidates.sort_by_key(|manifest| manifest.live.len());
        let mut rewritten = Vec::new();
        for manifest in candidates.into_iter().filter(|manifest| !manifest.live.is_empty()) {
            let (spec_id, size) = (manifest.listing.partition_spec_id, manifest.live.len());
            let gathered = fresh.get(&spec_id).map_or(0, Vec::len);
            // One from before the upgrade may list removed files with no ids, which a reader might count among the others.
            let is_outdated = snapshot.first_row_id.is_some() && manifest.lacks_row_ids();
            let is_changed = is_outdated || manifest.live.iter().any(is_removed);
            let is_small = size <= gathered.max(FEW_ENTRIES) && gathered + size <= max_entries(content, snapshot);
            if is_small && (is_changed || gathered > 0) {
                fresh.entry(spec_id).or_default().extend(manifest.live.into_iter().filter_map(restate));
            } else if is_changed {
                rewritten.push((spec_id, manifest.live.into_iter().filter_map(restate).collect()));
            } else {
                self.0.push(manifest);
            }
        }
        rewritten.extend(fresh);
        Ok(rewritten)
    }
}

fn max_entries(content: ManifestContentType, snapshot: &Snapshot) -> usize {
    if content == ManifestContentType::Deletes && snapshot.first_row_id.is_some() { MAX_VECTORS } else { MAX_ENTRIES }
}

/// Such a file is not listed as removed, since its partition would then keep a deleted value in an idle table for good.
fn quotes_a_value(file: &StoredFile) -> bool {
    file.partition.scheme.iter().any(|(_, transform)| matches!(transform, Transform::Identity | Transform::Truncate(_)))
}
