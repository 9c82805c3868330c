//! Makes the files of a warehouse that was moved, copied or restored a warehouse where they now are.
//!
//! Iceberg names files by absolute location: in metadata, manifest lists, manifests, delete files and Puffin files.
//! All of those are written again under new names, and one ordinary commit makes them current. Nothing is changed or
//! removed before that, so it can be stopped and run again, and nothing at the old place is ever touched.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use alluvia_model::{Error, Micros, Result};
use iceberg::spec::{ManifestContentType, ManifestFile};
use itertools::Itertools;

use super::checkpoint_file::CheckpointFile;
use super::metadata_file::{Hints, MetadataFile};
use super::{Draft, land};
use crate::catalog::Pointers;
use crate::checkpoint::{ENGINE, Head, Record, TableRecord, Wanted};
use crate::files::{Deleted, Puffin, StoredFile, read_deletes, write_deletes, write_vectors};
use crate::format::{
    Entry, Snapshot, Status, TableMetadata, encode_manifest, encode_manifest_list, read_manifest, read_manifest_list,
};
use crate::home::note_former_root;
use crate::lease::Lease;
use crate::names::{CHECKPOINT_TABLE, Folder, Folders, table_folder, version_hint};
use crate::shape::Shape;
use crate::storage;
use crate::threads::parallel_map;
use crate::warehouse::Warehouse;

pub struct Relocated {
    /// The pipeline's folder, before and after.
    pub from: String,
    pub to: String,
    pub tables: usize,
    /// When the checkpoint that was found had been committed.
    pub committed_at: Micros,
}

/// The checkpoint that the files have.
struct Found {
    head: Head,
    /// Whether the catalog is at that checkpoint.
    is_listed: bool,
}

impl Found {
    /// The catalog's checkpoint if its file is here, and else the last one that the files know of.
    fn under(root: &str, listed: Option<&str>, wanted: Wanted) -> Result<Self> {
        let folder = format!("{root}/{CHECKPOINT_TABLE}");
        let listed = listed.map(|it| format!("{folder}/metadata/{}", storage::split(it).1));
        let (location, is_listed) = match listed {
            Some(location) if storage::size(&location)?.is_some() => (location, true),
            _ => {
                let (hint, _) = storage::find(&version_hint(&folder))?.ok_or_else(|| {
                    Error::fatal(format!("{root} has no checkpoint"))
                        .remedy("put the pipeline's files there first, or correct `warehouse.location`")
                })?;
                (format!("{folder}/metadata/{}.metadata.json", String::from_utf8_lossy(&hint).trim()), false)
            }
        };
        Ok(Self { head: Head::at(&location, wanted).map_err(incomplete)?, is_listed })
    }
}

fn incomplete(error: Error) -> Error {
    if error.kind != alluvia_model::ErrorKind::Recopy {
        return error;
    }
    Error::fatal(error.cause.what).remedy("copy all of the warehouse's files, while its pipeline is stopped")
}

/// A REST catalog keeps a table in the folder that it was created with.
fn still_at(folder: &str) -> Error {
    Error::fatal(format!("the catalog still has this pipeline's tables at their old place, as {folder}"))
        .remedy("once the files are copied, drop all tables of its namespace from the catalog, and run this again")
}

impl Warehouse {
    /// Rewrites the metadata for this location, and has the catalog name it. Unfinished copies start again.
    pub fn relocate(&self, who: &str) -> Result<Relocated> {
        let listed = match self.open_catalog()? {
            Some(catalog) => catalog.view()?.checkpoint().map(str::to_owned),
            None => None,
        };
        self.place.check_relocatable()?;
        let root = self.root().to_string_lossy().into_owned();
        if let Some(listed) = listed.as_deref().filter(|_| self.place.is_rest())
            && !storage::local(listed).starts_with(&format!("{root}/"))
        {
            return Err(still_at(storage::split(listed).0));
        }
        // Cleanup spares the files of a later lease, so a new catalog goes on from the old one's token.
        let last_token = Found::under(&root, listed.as_deref(), Wanted::None)?.head.record.lease_token;
        let lease = Lease::try_take(self, who, last_token)?;
        let lease = lease.ok_or_else(|| Error::fatal("the pipeline is running").remedy("stop it first"))?;
        let catalog = self.catalog()?;
        // An earlier attempt may have stopped between two tables.
        catalog.recover(lease.grant())?;
        let (folders, view) = (lease.folders(), catalog.view()?);
        let Found { head, is_listed } = Found::under(&lease.root, view.checkpoint(), Wanted::All)?;
        let Head { metadata, mut record, engine, .. } = head;
        let mut expected = view.pointers(&record.pointers(&|_| true))?;
        let (from, to) = (storage::split(metadata.location()).0.to_owned(), lease.root.clone());
        let outcome = Relocated { from, to, tables: record.tables.len(), committed_at: record.committed_at };
        if self.place.is_rest() && is_listed && outcome.from == outcome.to {
            return Ok(outcome);
        }

        let mut draft = Draft { now_ms: metadata.last_updated_ms, ..Draft::default() };
        let (mut files, mut moved) = (Vec::new(), Pointers::new());
        let mut parts = engine.into_iter().map(|(key, text)| (format!("{ENGINE}{key}"), text.into())).collect();
        for table in &mut record.tables {
            let listed = expected.get(&table.name).filter(|_| is_listed);
            let source = listed.unwrap_or(&table.metadata).clone();
            let reserved = folders.reserve(&*catalog, &table.name).map_err(incomplete)?;
            let mut file =
                relocate_table(table, &source, &outcome.from, reserved, &folders, &mut draft).map_err(incomplete)?;
            table.metadata = file.write(0, &mut draft).map_err(incomplete)?;
            if outcome.from != outcome.to
                && file.folder.location.starts_with(&format!("{}/", outcome.from))
                && self.place.is_rest()
            {
                return Err(still_at(&file.folder.location));
            }
            moved.insert(table.name.clone(), table.metadata.clone());
            table.store_in(&mut parts, true);
            files.push(file);
        }
        // The checkpoint's position has passed changes that only the later versions of published tables have.
        let generations =
            |it: &TableRecord| it.members.iter().map(|member| member.table).chain([it.table]).collect::<Vec<_>>();
        let published: HashSet<_> = record.tables.iter().flat_map(generations).collect();
        for table in record.unpublished.iter_mut().filter(|it| published.contains(&it.table)) {
            let source = table.metadata.clone();
            let mut file =
                relocate_table(table, &source, &outcome.from, None, &folders, &mut draft).map_err(incomplete)?;
            table.metadata = file.write_progress(&mut draft)?;
            table.store_in(&mut parts, false);
        }
        let mut checkpoint = CheckpointFile::new(folders.of(CHECKPOINT_TABLE), i64::MAX);
        let file = &mut checkpoint.file;
        file.metadata = metadata.moved_to(&file.folder.location);
        if outcome.from != outcome.to {
            note_former_root(&mut file.metadata, &outcome.from)?;
        }
        let record = Record { lease_token: lease.token, ..record };
        moved.insert(CHECKPOINT_TABLE.to_owned(), checkpoint.write(record, parts, &mut draft)?);

        expected.retain(|name, _| moved.contains_key(name));
        land(&lease, &*catalog, &draft, &expected, &moved)?;
        let mut hints = Hints::default();
        hints.write(files.iter().chain([&checkpoint.file]), draft.now_ms);
        if hints.due_ms.is_some() {
            return Err(Error::fatal("a table's version hint still names its old place").remedy("run this again"));
        }
        Ok(outcome)
    }
}

/// Gives its next metadata, which is yet to be written. `reserved` is what a REST catalog has made for it.
fn relocate_table(
    record: &mut TableRecord,
    source: &str,
    old_root: &str,
    reserved: Option<TableMetadata>,
    folders: &Folders,
    draft: &mut Draft,
) -> Result<MetadataFile> {
    let (folder, shape) = (folders.of(&record.name), record.shape()?);
    let marker = format!("/{}/{}/", storage::split(&folders.root).1, table_folder(&record.name));
    let mut relocator = Relocator {
        folder: &folder,
        folders,
        old_root,
        marker,
        shape: &shape,
        manifests: HashMap::new(),
        files: HashMap::new(),
    };
    let source =
        Some(relocator.moved(source)).filter(|moved| storage::exists(moved)).unwrap_or_else(|| source.to_owned());
    let old = TableMetadata::read(&source)?;

    let mut new;
    if let Some(reserved) = reserved {
        // The catalog has its own numbering and may know these snapshots, so only the current one goes, as a new one.
        new = reserved;
        new.upgrade(old.format_version());
        new.set_shape(&shape)?;
        new.last_column_id = new.last_column_id.max(old.last_column_id);
        new.properties = old.properties.clone();
        if let Some(current) = old.current_snapshot() {
            let mut snapshot = Snapshot {
                snapshot_id: Snapshot::new_id(),
                parent_snapshot_id: None,
                sequence_number: old.last_sequence_number.max(new.last_sequence_number) + 1,
                schema_id: Some(new.current_schema_id),
                ..current.clone()
            };
            snapshot.set_row_ids(new.next_row_id, old.next_row_id);
            let snapshot = relocator.snapshot(snapshot, &old, &mut new, draft)?;
            new.add_snapshot(snapshot);
        }
    } else {
        new = old.clone().moved_to(&folder.location);
        let snapshots =
            old.snapshots.iter().map(|snapshot| relocator.snapshot(snapshot.clone(), &old, &mut new, draft));
        new.snapshots = snapshots.collect::<Result<_>>()?;
    }
    draft.now_ms = draft.now_ms.max(old.last_updated_ms);
    record.snapshot_id = new.current_snapshot().map(|snapshot| snapshot.snapshot_id);
    let mut file = MetadataFile::new(folder.clone());
    (file.metadata, file.location) = (new, Some(source));
    Ok(file)
}

/// Rewrites one table's files, each once however many snapshots have it.
struct Relocator<'a> {
    folder: &'a Folder,
    folders: &'a Folders,
    /// The pipeline's folder before, which need not have the same name.
    old_root: &'a str,
    /// What a location in the table's folder has before its own part, wherever the warehouse was.
    marker: String,
    shape: &'a Shape,
    manifests: HashMap<Part, ManifestFile>,
    files: HashMap<Part, Arc<StoredFile>>,
}

/// A location, with a vector's offset in its Puffin file or a manifest's first row id. An upgrade gives a manifest that
/// id in later snapshots only.
type Part = (String, Option<u64>);

fn part_of(file: &StoredFile) -> Part {
    (file.location().to_owned(), file.vector.as_ref().map(|vector| vector.offset))
}

impl Relocator<'_> {
    /// A file that is outside the pipeline's folder, or in one that the catalog chose, stays where it is.
    fn moved(&self, location: &str) -> String {
        let path = storage::local(location);
        if path.starts_with(&format!("{}/", self.folder.location)) {
            return location.to_owned();
        }
        if let Some(own) = path.strip_prefix(self.old_root).filter(|own| own.starts_with('/')) {
            return format!("{}{own}", self.folders.root);
        }
        location.rsplit_once(&self.marker).map_or_else(
            || location.to_owned(),
            |(_, own)| format!("{}{}{own}", storage::split(&self.folders.root).0, self.marker),
        )
    }

    fn snapshot(
        &mut self,
        mut snapshot: Snapshot,
        old: &TableMetadata,
        new: &mut TableMetadata,
        draft: &mut Draft,
    ) -> Result<Snapshot> {
        snapshot.manifest_list = self.moved(&snapshot.manifest_list);
        let listings = read_manifest_list(&snapshot)?;
        let part = |listing: &ManifestFile| (listing.manifest_path.clone(), listing.first_row_id);
        for listing in &listings {
            if !self.manifests.contains_key(&part(listing)) {
                let rewritten = self.manifest(listing, &snapshot, old, new, draft)?;
                self.manifests.insert(part(listing), rewritten);
            }
        }
        let listings: Vec<_> = listings.iter().map(|listing| &self.manifests[&part(listing)]).collect();
        let list = self.folder.manifest_list(snapshot.snapshot_id);
        storage::write(list.location(), &encode_manifest_list(&listings, &snapshot))?;
        snapshot.manifest_list = list.location().to_owned();
        draft.metadata.push(list);
        Ok(snapshot)
    }

    fn manifest(
        &mut self,
        listing: &ManifestFile,
        snapshot: &Snapshot,
        old: &TableMetadata,
        new: &mut TableMetadata,
        draft: &mut Draft,
    ) -> Result<ManifestFile> {
        let here = ManifestFile { manifest_path: self.moved(&listing.manifest_path), ..listing.clone() };
        let entries = read_manifest(&here, old, &self.folders.holds)?;
        self.vectors(&entries, draft)?;
        let entries = parallel_map(entries, storage::REQUESTS, |entry| {
            let part = part_of(&entry.file);
            let file = self.files.get(&part).cloned().map_or_else(|| self.file(entry.file, listing.content), Ok)?;
            Ok((part, Entry { file, ..entry }))
        })?;
        let mut statuses = Vec::new();
        for (part, entry) in entries {
            new.add_order(&entry.file.sorted_by);
            if self.files.insert(part, entry.file.clone()).is_none() {
                draft.data.push(entry.file.clone());
            }
            let is_added = entry.snapshot_id == listing.added_snapshot_id;
            statuses.push((if is_added { Status::Added } else { Status::Existing }, entry));
        }
        let no_spec = || Error::bug("a manifest has no partition spec");
        let spec_id = new.add_spec(&old.spec(listing.partition_spec_id).ok_or_else(no_spec)?.scheme(), self.shape);
        let (held, spec) = (self.folder.manifest(), new.spec(spec_id).ok_or_else(no_spec)?);
        let adder = Snapshot {
            snapshot_id: listing.added_snapshot_id,
            sequence_number: listing.sequence_number,
            ..snapshot.clone()
        };
        let (bytes, rewritten) =
            encode_manifest(held.location(), listing.content, spec, &statuses, &adder, new, self.shape)?;
        storage::write(held.location(), &bytes)?;
        draft.metadata.push(held);
        Ok(ManifestFile { first_row_id: listing.first_row_id, ..rewritten })
    }

    /// Writes again those of the entries' vectors that it has not met yet. Vectors of different Puffin files stay
    /// apart, since some readers apply all that a file has.
    fn vectors(&mut self, entries: &[Entry], draft: &mut Draft) -> Result<()> {
        let unmet = entries.iter().filter_map(|entry| Some((&*entry.file, entry.file.vector.as_deref()?)));
        let unmet = unmet.filter(|(file, _)| !self.files.contains_key(&part_of(file)));
        let by_puffin = unmet.into_group_map_by(|(file, _)| file.location()).into_values().collect();
        let rewritten = parallel_map(by_puffin, storage::REQUESTS, |own: Vec<_>| {
            let (first, _): (&StoredFile, _) = own[0];
            let puffin = Puffin::read(&self.moved(first.location()), first.bytes)?;
            let read = own.iter().map(|(file, vector)| Ok((self.moved(&vector.data_file), puffin.positions(file)?)));
            let (read, mut written) = (read.collect::<Result<Vec<_>>>()?, Vec::new());
            let deleted = own.iter().zip(&read).map(|((file, _), (data_file, positions))| Deleted {
                data_file,
                partition: &file.partition,
                positions,
            });
            let files = write_vectors(self.folder, deleted, &mut written)?;
            Ok((own.iter().map(|(file, _)| part_of(file)).zip(files).collect_vec(), written))
        })?;
        for (files, written) in rewritten {
            self.files.extend(files);
            draft.metadata.extend(written);
        }
        Ok(())
    }

    fn file(&self, file: Arc<StoredFile>, content: ManifestContentType) -> Result<Arc<StoredFile>> {
        let held = self.folders.holds.hold(self.moved(file.location()));
        held.mark_committed();
        if storage::size(held.location())? != Some(file.bytes) {
            return Err(storage::damaged(held.location(), "it is missing, or not whole"));
        }
        let file = StoredFile { held, ..Arc::into_inner(file).ok_or_else(|| Error::bug("an entry's file is shared"))? };
        if content == ManifestContentType::Data {
            return Ok(file.into());
        }
        let deletes: Vec<_> = read_deletes(&file)?.into_iter().map(|(data, rows)| (self.moved(&data), rows)).collect();
        let deletes = deletes.iter().map(|(data, rows)| (data.as_str(), rows)).collect();
        write_deletes(self.folder.delete_file(), file.partition.clone(), deletes).map(Arc::new)
    }
}
