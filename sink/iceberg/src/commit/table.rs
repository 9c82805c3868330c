//! One Iceberg table as last committed, and the snapshots that take it to a later version.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use alluvia_model::{ErrorKind, Result};
use iceberg::spec::ManifestContentType::{Data, Deletes};

use super::deletes::DeleteFiles;
use super::manifests::{Change, Manifests};
use super::metadata_file::MetadataFile;
use super::retention::Retention;
use super::vectors::Vectors;
use super::{Draft, Recovered, Update};
use crate::checkpoint::TableRecord;
use crate::clock::SKEW_MS;
use crate::files::{Encodings, StoredFile};
use crate::format::{FormatVersion, Snapshot, TableMetadata, encode_manifest_list};
use crate::names::Folders;
use crate::shape::Shape;
use crate::spread::Spread;
use crate::version::Version;
use crate::view::TableStats;
use crate::{clustering, storage};

/// Set where the table has no other value.
const PROPERTIES: [(&str, &str); 2] = [
    // Another engine's commit races with ours, and would give up after losing five times.
    ("commit.retry.num-retries", "30"),
    ("commit.retry.max-wait-ms", "2000"),
];
/// Spark fails on compact encodings where its Iceberg is too old to read them in vectors. A table keeps this under
/// another setting, as it keeps such files.
const FOR_COMPACT_ENCODINGS: (&str, &str) = ("read.parquet.vectorization.enabled", "false");

pub struct Table {
    /// When its metadata must be written even if no row has changed.
    pub due_ms: Option<i64>,
    pub record: TableRecord,
    pub file: MetadataFile,
    version: Arc<Version>,
    manifests: Manifests,
    deletes: DeleteFiles,
    vectors: Vectors,
    /// The least that it is written as. Rows that are not published stay in version 2, so they get no row ids yet.
    format_version: FormatVersion,
}

impl Table {
    pub fn new(update: &Update, folders: &Folders, is_published: bool) -> Self {
        let shape = &update.version.shape;
        let record = TableRecord {
            name: update.name.clone(),
            table: update.table,
            spec: shape.spec.clone(),
            field_ids: shape.field_ids.clone(),
            defaults: shape.defaults.clone(),
            metadata: String::new(),
            snapshot_id: None,
            stats: TableStats::default(),
            members: Vec::new(),
            conversion: shape.conversion.clone(),
            awaits_conversion: update.awaits_conversion,
        };
        Self::empty(record, Version::empty(shape.clone()), folders, is_published)
    }

    fn empty(record: TableRecord, version: Version, folders: &Folders, is_published: bool) -> Self {
        let file = MetadataFile::new(folders.of(&record.name));
        let (manifests, deletes, vectors) = Default::default();
        let format_version = if is_published { folders.format_version } else { FormatVersion::V2 };
        Self { due_ms: None, record, file, version: version.into(), manifests, deletes, vectors, format_version }
    }

    /// Takes the table as it is at `location`, whoever wrote that. One that cannot be used is taken as empty and
    /// reported, so that it can be replaced while the others go on.
    pub fn load(
        record: TableRecord,
        location: Result<String>,
        folders: &Folders,
        is_published: bool,
    ) -> Result<(Self, Recovered)> {
        let empty = Version::empty(record.shape()?);
        let mut table = Self::empty(record, empty, folders, is_published);
        let damage = match location.and_then(|location| table.read(location, folders)) {
            Err(error) if error.kind != ErrorKind::Recopy => return Err(error),
            outcome => outcome.err(),
        };
        let recovered = Recovered {
            table: table.record.table,
            name: table.record.name.clone(),
            last_field_id: table.file.metadata.last_column_id.max(table.version.highest_field_id()),
            visible: is_published.then(|| table.version.clone()),
            progress: (!is_published).then(|| table.version.clone()),
            awaits_conversion: table.record.awaits_conversion,
            union: None,
            is_rewritten: false,
            damage,
        };
        Ok((table, recovered))
    }

    /// Changes nothing if it fails.
    fn read(&mut self, location: String, folders: &Folders) -> Result<()> {
        let metadata = TableMetadata::read(&location)?;
        let manifests = Manifests::read(&metadata, &folders.holds)?;
        let mut version = Version::empty(self.version.shape.clone());
        version.add(&manifests.files(Data).cloned().collect::<Vec<_>>());
        if !manifests
            .files(Data)
            .chain(manifests.files(Deletes))
            .all(|it| version.shape.has_sources_of(&it.partition.scheme))
        {
            return Err(storage::damaged(&location, "it is partitioned by a column that Alluvia does not write"));
        }
        let deletes = DeleteFiles::read(manifests.files(Deletes).filter(|it| it.vector.is_none()), &mut version)?;
        let vectors = Vectors::read(manifests.files(Deletes).filter(|it| it.vector.is_some()), &mut version)?;
        (self.deletes, self.vectors) = (deletes, vectors);
        (self.version, self.manifests) = (version.into(), manifests);
        (self.file.metadata, self.file.location) = (metadata, Some(location));
        self.update_record();
        Ok(())
    }

    pub fn is_at(&self, update: &Update) -> bool {
        Arc::ptr_eq(&self.version, &update.version) && self.record.awaits_conversion == update.awaits_conversion
    }

    pub fn schedule(&mut self, retention: &Retention, now_ms: i64) {
        let is_ahead = self.file.metadata.latest_ms() > now_ms + SKEW_MS;
        let is_due = is_ahead || self.is_upgrade_due();
        self.due_ms = if is_due { Some(i64::MIN) } else { retention.next_due(&self.file.metadata) };
    }

    /// Another engine's upgrade leaves the position deletes and gives no row ids. A table that could not be read has no
    /// file, and must not be written as the empty one that it is taken for.
    fn is_upgrade_due(&self) -> bool {
        let is_outdated = match self.file.metadata.format_version() {
            FormatVersion::V2 => self.format_version > FormatVersion::V2,
            FormatVersion::V3 => !self.deletes.is_empty() || self.manifests.lack_row_ids(),
        };
        is_outdated && self.file.location.is_some()
    }

    /// Brings it to its format version, with a snapshot of the same data files that has row ids and deletion vectors.
    fn upgrade(&mut self, draft: &mut Draft) -> Result<()> {
        let is_due = self.is_upgrade_due();
        self.file.metadata.upgrade(self.format_version);
        if !is_due {
            return Ok(());
        }
        let version = self.version.clone();
        self.set_shape(&version.shape)?;
        self.add_snapshot(&version, true, draft)
    }

    fn set_shape(&mut self, shape: &Shape) -> Result<()> {
        self.file.metadata.set_shape(shape)?;
        self.manifests.drop_without_spec(&self.file.metadata);
        Ok(())
    }

    /// The data files of a version that this table does not have, and that an earlier commit stored as progress.
    pub fn awaited(&self, version: &Version) -> Vec<String> {
        let files = version.files.values().filter(|live| !self.version.files.contains_key(&live.file.id));
        let stored = files.filter(|live| live.file.held.is_committed());
        stored.map(|live| live.file.location().to_owned()).collect()
    }

    /// The data files that only this table has, of the two.
    pub fn files_beyond(&self, other: Option<&Self>) -> Vec<String> {
        let others = other.iter().flat_map(|other| other.version.files.values());
        let shared: HashSet<_> = others.map(|live| live.file.location()).collect();
        let own = self.version.files.values().map(|live| live.file.location());
        own.filter(|location| !shared.contains(location)).map(str::to_owned).collect()
    }

    /// Adds the snapshots. [`Self::write`] must follow.
    pub fn advance(&mut self, update: &Update, draft: &mut Draft) -> Result<()> {
        self.upgrade(draft)?;
        self.set_shape(&update.version.shape)?;
        let is_compact = self.file.folder.encodings == Encodings::Compact;
        for (name, value) in PROPERTIES.into_iter().chain(is_compact.then_some(FOR_COMPACT_ENCODINGS)) {
            self.file.metadata.properties.entry(name.to_owned()).or_insert_with(|| value.to_owned());
        }
        self.add_snapshot(&update.version, false, draft)?;
        if let Some(rewritten) = &update.rewritten {
            self.add_snapshot(rewritten, true, draft)?;
        }
        (self.record.table, self.record.members) = (update.table, update.members.clone());
        self.record.awaits_conversion = update.awaits_conversion;
        Ok(())
    }

    /// Expires snapshots, and writes the metadata.
    pub fn write(&mut self, retention: &Retention, keep_files: usize, draft: &mut Draft) -> Result<String> {
        self.upgrade(draft)?;
        let pinned = draft.pins.of(&self.record.name, &self.file.metadata);
        self.file.metadata.rewind(draft.now_ms);
        retention.thin(&mut self.file.metadata, draft.now_ms, draft.passed_ms, &pinned);
        let location = self.file.write(keep_files, draft)?;
        self.update_record();
        self.schedule(retention, draft.now_ms);
        Ok(location)
    }

    /// As [`Self::write`], for rows that are not published.
    pub fn write_progress(&mut self, draft: &mut Draft) -> Result<()> {
        let metadata = &mut self.file.metadata;
        metadata.retain_snapshots(&metadata.named_snapshots());
        self.file.write_progress(draft)?;
        self.update_record();
        Ok(())
    }

    fn add_snapshot(&mut self, next: &Arc<Version>, is_rewrite: bool, draft: &mut Draft) -> Result<()> {
        let only_in = |one: &Version, other: &Version| {
            let files = one.files.values().filter(|live| !other.files.contains_key(&live.file.id));
            files.map(|live| live.file.clone()).collect()
        };
        let data = Change { added: only_in(next, &self.version), removed: only_in(&self.version, next) };
        let has_row_ids = self.file.metadata.format_version() >= FormatVersion::V3;
        let deletes = if has_row_ids {
            let mut change = self.vectors.advance(next, &self.file.folder, &mut draft.metadata)?;
            change.removed.extend(self.deletes.take_all());
            change
        } else {
            self.deletes.advance(&self.version, next, &self.file.folder)?
        };
        self.version = next.clone();
        let MetadataFile { metadata, folder, .. } = &mut self.file;
        let parent = metadata.current_snapshot();
        // A reader takes a snapshot's own schema, so a new schema needs a new snapshot.
        if data.is_empty()
            && deletes.is_empty()
            && !(has_row_ids && self.manifests.lack_row_ids())
            && parent.is_some_and(|it| it.schema_id == Some(metadata.current_schema_id))
        {
            return Ok(());
        }

        let snapshot_id = Snapshot::new_id();
        let list = folder.manifest_list(snapshot_id);
        let mut snapshot = Snapshot {
            snapshot_id,
            parent_snapshot_id: parent.map(|parent| parent.snapshot_id),
            sequence_number: metadata.last_sequence_number + 1,
            timestamp_ms: draft.now_ms,
            manifest_list: list.location().to_owned(),
            summary: BTreeMap::new(),
            schema_id: Some(metadata.current_schema_id),
            first_row_id: metadata.next_row_id,
            added_rows: None,
        };
        for file in &data.added {
            metadata.add_spec(&file.partition.scheme, &next.shape);
            metadata.add_order(&file.sorted_by);
        }
        for (content, change) in [(Data, &data), (Deletes, &deletes)] {
            draft.metadata.extend(self.manifests.advance(content, change, &snapshot, metadata, &next.shape, folder)?);
            draft.data.extend(change.added.iter().cloned());
        }
        if let Some(first) = metadata.next_row_id {
            // A table that was lost and made anew counts from 0, yet may get files that were rewritten in the old one.
            let unused = data.added.iter().filter_map(|file| file.stored_ids_end()).fold(first, u64::max);
            snapshot.set_row_ids(Some(first), Some(self.manifests.assign_row_ids(unused)));
        }
        storage::write(list.location(), &encode_manifest_list(&self.manifests.listings(), &snapshot))?;
        draft.metadata.push(list);
        snapshot.summary = summarize(&data, &deletes, &self.manifests, is_rewrite, draft.sequence);
        metadata.add_snapshot(snapshot);
        Ok(())
    }

    fn update_record(&mut self) {
        let (version, record) = (&self.version, &mut self.record);
        (record.spec, record.field_ids) = (version.shape.spec.clone(), version.shape.field_ids.clone());
        record.defaults.clone_from(&version.shape.defaults);
        record.conversion.clone_from(&version.shape.conversion);
        record.metadata = self.file.location.clone().unwrap_or_default();
        record.snapshot_id = self.file.metadata.current_snapshot().map(|snapshot| snapshot.snapshot_id);
        let (data, deletes) = (Totals::of(self.manifests.files(Data)), Totals::of(self.manifests.files(Deletes)));
        record.stats = TableStats {
            rows: version.rows(),
            data_files: data.files,
            delete_files: deletes.files,
            bytes: data.bytes + deletes.bytes - deletes.vector_bytes + self.vectors.bytes(),
            clustering_depth: clustering::depth(version),
            spread: Spread::of(version),
            recluster_bytes: 0,
        };
    }
}

#[derive(Default)]
struct Totals {
    files: u64,
    rows: u64,
    /// A deletion vector counts without the rest of its Puffin file, as it does for other engines.
    bytes: u64,
    vectors: u64,
    vector_bytes: u64,
}

impl Totals {
    fn of<'a>(files: impl IntoIterator<Item = &'a Arc<StoredFile>>) -> Self {
        files.into_iter().fold(Self::default(), |sum, file| {
            let length = file.vector.as_ref().map(|vector| vector.length);
            Self {
                files: sum.files + 1,
                rows: sum.rows + file.rows,
                bytes: sum.bytes + length.unwrap_or(file.bytes),
                vectors: sum.vectors + u64::from(length.is_some()),
                vector_bytes: sum.vector_bytes + length.unwrap_or(0),
            }
        })
    }
}

fn summarize(
    data: &Change,
    deletes: &Change,
    all: &Manifests,
    is_rewrite: bool,
    checkpoint: u64,
) -> BTreeMap<String, String> {
    let operation = match (data.added.is_empty(), data.removed.is_empty() && deletes.is_empty()) {
        _ if is_rewrite => "replace",
        (_, true) => "append",
        (true, false) => "delete",
        (false, false) => "overwrite",
    };
    let [added, removed, added_deletes, removed_deletes] =
        [&data.added, &data.removed, &deletes.added, &deletes.removed].map(Totals::of);
    let [total, total_deletes] = [Data, Deletes].map(|content| Totals::of(all.files(content)));
    let changes = [
        ("added-data-files", added.files),
        ("added-records", added.rows),
        ("added-delete-files", added_deletes.files),
        ("added-dvs", added_deletes.vectors),
        ("added-position-deletes", added_deletes.rows),
        ("added-files-size", added.bytes + added_deletes.bytes),
        ("deleted-data-files", removed.files),
        ("deleted-records", removed.rows),
        ("removed-delete-files", removed_deletes.files),
        ("removed-dvs", removed_deletes.vectors),
        ("removed-position-deletes", removed_deletes.rows),
        ("removed-files-size", removed.bytes + removed_deletes.bytes),
    ];
    let totals = [
        ("total-data-files", total.files),
        ("total-records", total.rows),
        ("total-delete-files", total_deletes.files),
        ("total-position-deletes", total_deletes.rows),
        ("total-equality-deletes", 0),
        ("total-files-size", total.bytes + total_deletes.bytes),
        ("alluvia.checkpoint", checkpoint),
    ];
    let counts = changes.into_iter().filter(|(_, count)| *count > 0).chain(totals);
    let summary = counts.map(|(name, count)| (name, count.to_string())).chain([("operation", operation.to_owned())]);
    summary.map(|(name, value)| (name.to_owned(), value)).collect()
}
