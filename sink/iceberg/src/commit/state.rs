//! What the committer knows of the last commit, and the steps of the next. Each costs what changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use alluvia_model::{Error, ErrorKind, Result, TableRef};

use super::checkpoint_file::CheckpointFile;
use super::metadata_file::{Hints, MetadataFile};
use super::published::Published;
use super::retention::Retention;
use super::table::Table;
use super::{Draft, Recovered, Seal, Update, land, members};
use crate::catalog::{Catalog, Pointers};
use crate::checkpoint::parts::Changes;
use crate::checkpoint::{ENGINE, Head, Record, TableRecord, Wanted, unpublished_key};
use crate::clock::{SKEW_MS, Time};
use crate::lease::Lease;
use crate::names::{CHECKPOINT_TABLE, Folders};
use crate::storage;
use crate::threads::parallel_map;
use crate::view::TableStats;

/// How many superseded metadata files stay, for readers that have just read the catalog.
const METADATA_KEPT: usize = 32;
/// Each of these tables reads its own files in parallel too.
const LOADED_AT_ONCE: usize = 8;

pub struct State {
    lease: Arc<Lease>,
    catalog: Arc<dyn Catalog>,
    folders: Folders,
    /// Where the catalog must still point, for this pipeline's tables that it has.
    pointers: Pointers,
    checkpoint: CheckpointFile,
    hints: Hints,
    sequence: u64,
    tables: Published,
    unpublished: BTreeMap<TableRef, Box<Table>>,
    /// Until then the checkpoint may have a table otherwise than it was loaded, or in an earlier format.
    has_committed: bool,
    /// [`storage::damages`] when all the tables were last checked.
    damages: u64,
}

impl State {
    pub fn load(lease: Arc<Lease>, folders: Folders, memory_bytes: usize) -> Result<(Self, Vec<Recovered>)> {
        lease.confirm()?;
        let damages = storage::damages();
        let catalog = lease.warehouse.catalog()?;
        catalog.recover(lease.grant())?;
        let purge_age_ms = lease.warehouse.optimizer.purge_age().as_millis().try_into().unwrap_or(i64::MAX);
        let mut checkpoint = CheckpointFile::new(folders.of(CHECKPOINT_TABLE), purge_age_ms);
        let (mut pointers, record) = match Head::read(&lease.warehouse, &|_| true, Wanted::Tables)? {
            Some(Head { pointers, metadata, record, parts, .. }) => {
                checkpoint.file.metadata = metadata;
                checkpoint.file.location = pointers.get(CHECKPOINT_TABLE).cloned();
                checkpoint.take_up(parts);
                (pointers, record)
            }
            None => Default::default(),
        };
        lease.warehouse.check_format_version(&record)?;
        let readers = storage::readers(&folders.root);
        let names: BTreeSet<_> = record.tables.iter().chain(&record.unpublished).map(|table| &table.name).collect();
        let names: Vec<_> = names.into_iter().map(String::as_str).collect();
        folders.find_uncommitted(&*catalog, &names)?;
        parallel_map(names, readers, |name| match folders.reserve(&*catalog, name) {
            // Another's table has taken the name, which stops only this one.
            Err(error) if error.kind == ErrorKind::Table => Ok(()),
            reserved => reserved.map(drop),
        })?;

        let (retention, now_ms) = (Retention::of(&lease.warehouse), lease.warehouse.clock.time().now / 1000);
        let loaded = parallel_map(record.tables, readers.min(LOADED_AT_ONCE), |record| {
            let location = record.current(&pointers).cloned();
            let (mut table, found) = Table::load(record, location, &folders, true)?;
            table.schedule(&retention, now_ms);
            Ok((table, found))
        })?;
        let (mut tables, mut unpublished, mut recovered) = (Published::default(), BTreeMap::new(), Vec::new());
        for (table, found) in loaded {
            let folder = folders.of(&table.record.name);
            recovered.extend(members::recover(&table.record.members, found, &folder, memory_bytes)?);
            tables.put(table);
        }
        let files = tables.all().map(|table| &table.file).chain([&checkpoint.file]);
        let hints = Hints::repair(files, lease.warehouse.clock.time().passed / 1000);
        let places: HashMap<_, _> = recovered.iter().enumerate().map(|(place, it)| (it.table, place)).collect();
        let progress = parallel_map(record.unpublished, readers.min(LOADED_AT_ONCE), |record| {
            load_progress(record, &tables, &folders)
        })?;
        for (table, found) in progress {
            unpublished.insert(found.table, Box::new(table));
            match places.get(&found.table).map(|place| &mut recovered[*place]) {
                None => recovered.push(found),
                Some(published) => {
                    published.last_field_id = published.last_field_id.max(found.last_field_id);
                    if found.damage.is_none() || found.awaits_conversion {
                        (published.progress, published.damage) = (found.progress, found.damage);
                        published.awaits_conversion = found.awaits_conversion;
                    }
                }
            }
        }
        pointers.retain(|name, _| name == CHECKPOINT_TABLE || tables.get(name).is_some());
        let (sequence, has_committed) = (record.sequence, false);
        Ok((
            Self {
                lease,
                catalog,
                folders,
                pointers,
                checkpoint,
                hints,
                sequence,
                tables,
                unpublished,
                has_committed,
                damages,
            },
            recovered,
        ))
    }

    pub fn all_stats(&self) -> HashMap<String, TableStats> {
        self.tables.all().map(|table| (table.record.name.clone(), table.record.stats)).collect()
    }

    /// When a commit is due even if nothing has changed.
    pub fn next_due_ms(&self) -> Option<i64> {
        // The first release named the metadata of a copy as it did a table's.
        let must_rename = !self.has_committed && self.unpublished.values().any(|table| table.file.looks_published());
        [self.tables.next_due_ms(), self.checkpoint.due_ms(), self.hints.due_ms, must_rename.then_some(i64::MIN)]
            .into_iter()
            .flatten()
            .min()
    }

    /// Gives the figures of the tables that it wrote.
    pub fn commit(&mut self, seal: Seal) -> Result<Vec<(String, TableStats)>> {
        let Seal { tables, unpublished, state, checks_all } = seal;
        // Time travel finds snapshots by their time, so it must not fall with a small correction of the clock. A time
        // that is far ahead came from a wrong clock, and is itself corrected when its table is written.
        let Time { now, passed, .. } = self.lease.warehouse.clock.time();
        let credible_ms = now / 1000 + SKEW_MS;
        let own = Some(self.checkpoint.file.metadata.last_updated_ms).filter(|ms| *ms <= credible_ms);
        let committed_at = own.max(self.tables.last_update_until(credible_ms)).map_or(now, |ms| now.max(ms * 1000));
        let (now_ms, passed_ms) = (committed_at / 1000, (committed_at - (now - passed)) / 1000);
        self.sequence += 1;
        let mut draft = Draft { sequence: self.sequence, now_ms, passed_ms, ..Draft::default() };
        draft.pins = self.lease.warehouse.pins.clone();

        let mut changes = Changes::new();
        let mut moved = self.write_tables(tables, &mut changes, &mut draft)?;
        self.write_unpublished(unpublished, &mut changes, &mut draft)?;
        if !self.has_committed {
            self.tables.all().for_each(|table| table.record.store_in(&mut changes, true));
        }
        changes.extend(state.parts.into_iter().map(|(key, text)| (format!("{ENGINE}{key}"), text.unwrap_or_default())));
        if state.is_whole {
            self.checkpoint.remove_others(ENGINE, &mut changes);
        }
        let record = Record {
            sequence: self.sequence,
            committed_at,
            time_passed: Some(passed),
            lease_token: self.lease.token,
            table_format: self.folders.format_version,
            state: state.root,
            ..Record::default()
        };
        moved.insert(CHECKPOINT_TABLE.to_owned(), self.checkpoint.write(record, changes, &mut draft)?);

        // Another engine may have replaced a file that was found missing. The pipeline then starts again from the
        // checkpoint, rather than copy the table.
        let damages = storage::damages();
        draft.checks_all = std::mem::replace(&mut self.damages, damages) != damages || checks_all;
        land(&self.lease, &*self.catalog, &draft, &self.pointers, &moved)?;
        let written: Vec<_> = moved.keys().filter_map(|name| self.tables.get(name)).collect();
        self.hints.write(written.iter().map(|table| &table.file).chain([&self.checkpoint.file]), passed_ms);
        draft.obsolete.iter().for_each(|location| storage::remove(location));
        self.pointers.extend(moved);
        self.has_committed = true;
        Ok(written.into_iter().map(|table| (table.record.name.clone(), table.record.stats)).collect())
    }

    /// Returns the new metadata of those that changed, have a snapshot to expire or are to be upgraded.
    fn write_tables(&mut self, updates: Vec<Update>, changes: &mut Changes, draft: &mut Draft) -> Result<Pointers> {
        let take =
            |update: &Update| self.tables.take(&update.name).unwrap_or_else(|| Table::new(update, &self.folders, true));
        let mut tables: Vec<_> = updates.iter().map(take).collect();
        let (readers, new) = (storage::readers(&self.folders.root), tables.iter_mut());
        parallel_map(new.filter(|table| table.file.location.is_none()).collect(), readers, |table: &mut Table| {
            let reserved = self.folders.reserve(&*self.catalog, &table.record.name)?;
            reserved.into_iter().for_each(|reserved| table.file.metadata = reserved);
            Ok(())
        })?;
        let awaited = tables.iter().zip(&updates).flat_map(|(table, update)| table.awaited(&update.version));
        // The next start finds the same, and gives that copy up.
        check_present(awaited.collect()).map_err(|error| Error::transient(error.cause.what))?;
        tables.iter_mut().zip(&updates).try_for_each(|(table, update)| table.advance(update, draft))?;

        tables.extend(self.tables.take_due(draft.passed_ms));
        let unlisted = tables.iter_mut().map(|table| &mut table.file).filter(|file| file.must_list()).collect();
        parallel_map(unlisted, readers, MetadataFile::next_number)?;
        let (retention, mut moved) = (Retention::of(&self.lease.warehouse), Pointers::new());
        for mut table in tables {
            moved.insert(table.record.name.clone(), table.write(&retention, METADATA_KEPT, draft)?);
            table.record.store_in(changes, true);
            self.tables.put(table);
        }
        Ok(moved)
    }

    fn write_unpublished(&mut self, updates: Vec<Update>, changes: &mut Changes, draft: &mut Draft) -> Result<()> {
        let mut earlier = std::mem::take(&mut self.unpublished);
        for update in updates {
            let mut table =
                earlier.remove(&update.table).unwrap_or_else(|| Table::new(&update, &self.folders, false).into());
            let is_changed = !table.is_at(&update) || table.file.looks_published();
            if is_changed {
                table.advance(&update, draft)?;
                table.write_progress(draft)?;
            }
            if is_changed || !self.has_committed {
                table.record.store_in(changes, false);
            }
            self.unpublished.insert(update.table, table);
        }
        changes.extend(earlier.keys().map(|table| (unpublished_key(*table), Default::default())));
        draft.obsolete.extend(earlier.into_values().map(|table| table.record.metadata).filter(|it| !it.is_empty()));
        Ok(())
    }
}

/// No table names these files yet, so another engine may have removed some as orphans.
fn load_progress(record: TableRecord, tables: &Published, folders: &Folders) -> Result<(Table, Recovered)> {
    let location = Ok(record.metadata.clone());
    let (table, mut found) = Table::load(record, location, folders, false)?;
    match check_present(table.files_beyond(tables.get(&found.name))) {
        Err(error) if error.kind == ErrorKind::Recopy => found.damage = Some(error),
        checked => checked?,
    }
    Ok((table, found))
}

fn check_present(files: Vec<String>) -> Result<()> {
    let readers = files.first().map_or(1, |file| storage::readers(file));
    let check = |file: String| storage::size(&file)?.ok_or_else(|| storage::damaged(&file, "it has been removed"));
    parallel_map(files, readers, check).map(drop)
}
