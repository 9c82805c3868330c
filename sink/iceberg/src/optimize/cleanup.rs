//! Removes the files that no snapshot needs: those of expired snapshots, and what a crash left behind.
//!
//! A sweep lists a table's folder, then notes which files this writer holds, and only then reads the catalog. A file
//! that was listed and not held was by then either committed, and the catalog shows it, or abandoned for good. Files
//! of a later lease, and files that Alluvia did not name, are never candidates. A candidate is first only written
//! into a list with the time, and is removed by a sweep that still finds it unreferenced after the grace period. The
//! lists are files too, so the period runs on across restarts. Metadata with a number gets no grace, as an engine with
//! no catalog could take it for the table's. Nor do the files that a load staged, which no reader has seen.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_model::{Error, Result};
use itertools::Itertools;

use super::kept::{ByMember, Kept};
use crate::checkpoint::{Head, Wanted};
use crate::clock::SKEW_MS;
use crate::format::{TableMetadata, read_manifest_list, read_sizes};
use crate::lease::Lease;
use crate::names::{
    CHECKPOINT_TABLE, CONDEMNED_SUFFIX, Folder, Folders, Origin, is_staged, metadata_number, name_hash, table_folder,
};
use crate::storage;
use crate::threads::parallel_map;

const LIST_HEADER: &str = "alluvia unreferenced files, format 1";
/// The checkpoint and the catalog grow with the number of tables, so they are read once for a batch of folders.
const BATCH_FOLDERS: usize = 4096;
const BATCH_FILES: usize = 100_000;

type Names = HashSet<u128>;

/// The files that Alluvia has named in one table's folder.
struct Listing {
    name: String,
    paths: Vec<String>,
    digest: u128,
}

/// The metadata files that may lead to a folder's files.
struct Roots {
    metadata: BTreeSet<String>,
    /// An unpublished generation is discarded without any change to its folder.
    may_change_unseen: bool,
    /// The checkpoint's layers, which another engine may have cut from its log.
    layers: Names,
}

/// Metadata files, to be found by their folders.
struct Locations<'a> {
    by_path: BTreeMap<&'a str, &'a String>,
    /// By the names of the table's folder and of the one above it.
    by_parents: HashMap<(&'a str, &'a str), Vec<&'a String>>,
}

impl<'a> Locations<'a> {
    fn new(all: impl Iterator<Item = &'a String> + Clone) -> Self {
        let by_parents = all.clone().filter_map(|it| Some((it.rsplit('/').skip(2).next_tuple()?, it))).into_group_map();
        Self { by_path: all.map(|location| (storage::local(location), location)).collect(), by_parents }
    }

    fn here(&self, inside: &str, parents: (&str, &str)) -> BTreeSet<String> {
        let from = self.by_path.range::<str, _>((Bound::Included(inside), Bound::Unbounded));
        let within = from.take_while(|(path, _)| path.starts_with(inside)).map(|(_, location)| location);
        within.chain(self.by_parents.get(&parents).into_iter().flatten()).map(|it| (*it).clone()).collect()
    }
}

pub struct Cleaner {
    lease: Arc<Lease>,
    folders: Folders,
    /// A digest of the names in each folder that had nothing to remove, now or later.
    clean: HashMap<String, u128>,
    /// How much of the sweep under way went into removing.
    removing: Duration,
    due_at: Instant,
    /// For the folders whose manifests were read since this was last taken.
    pub counted: Kept,
}

impl Cleaner {
    pub fn new(lease: Arc<Lease>, folders: Folders) -> Self {
        Self {
            lease,
            folders,
            clean: HashMap::new(),
            removing: Duration::ZERO,
            due_at: Instant::now(),
            counted: Kept::default(),
        }
    }

    pub fn due_at(&self) -> Instant {
        self.due_at
    }

    /// Goes on past a folder that fails, and returns the last failure.
    pub fn sweep(&mut self, is_stopping: &dyn Fn() -> bool) -> Result<()> {
        let began = Instant::now();
        let swept = self.sweep_folders(is_stopping);
        // However short the grace period, searching takes only a small share of the time. Removing earns no pause:
        // a longer one would leave more to remove, and so on without end.
        let searching = began.elapsed().saturating_sub(std::mem::take(&mut self.removing));
        let interval = self.lease.warehouse.cleanup_after / 4;
        let interval = interval.clamp(Duration::from_millis(250), Duration::from_secs(3_600));
        self.due_at = Instant::now() + interval.max(4 * searching);
        swept
    }

    fn sweep_folders(&mut self, is_stopping: &dyn Fn() -> bool) -> Result<()> {
        let (mut batch, mut files, mut outcome) = (Vec::new(), 0, Ok(()));
        let (names, readers) = (Vec::from_iter(self.folders.names()?), storage::readers(&self.folders.root));
        for some in names.chunks(readers).take_while(|_| !is_stopping()) {
            for listed in parallel_map(some.to_vec(), readers, |name| Ok(self.list(name)))? {
                files += listed.iter().flatten().map(|listing| listing.paths.len()).sum::<usize>();
                outcome = listed.map(|listing| batch.extend(listing)).and(outcome);
            }
            if batch.len() >= BATCH_FOLDERS || files >= BATCH_FILES {
                files = 0;
                outcome = self.sweep_batch(&std::mem::take(&mut batch), is_stopping).and(outcome);
            }
        }
        outcome = self.sweep_batch(&batch, is_stopping).and(outcome);
        if is_stopping() { Ok(()) } else { outcome }
    }

    /// `None` if it is known to have nothing to remove.
    fn list(&self, name: String) -> Result<Option<Listing>> {
        let (folder, mut paths) = (self.folders.named(&name), Vec::new());
        for part in ["data", "metadata"] {
            let names = storage::list(&format!("{}/{part}", folder.location))?.into_iter();
            let is_ours = |name: &String| Origin::of(name).is_some_and(|it| it.lease_token <= self.lease.token);
            paths.extend(names.filter(is_ours).map(|name| format!("{part}/{name}")));
        }
        let digest = paths.iter().fold(0, |digest, path| digest ^ name_hash(path));
        // Where the service removes the files, what time travel keeps must still be counted.
        let is_due =
            (!paths.is_empty() && self.clean.get(&name) != Some(&digest)) || storage::is_managed(&folder.location);
        Ok(is_due.then_some(Listing { name, paths, digest }))
    }

    fn sweep_batch(&mut self, batch: &[Listing], is_stopping: &dyn Fn() -> bool) -> Result<()> {
        if batch.is_empty() || is_stopping() {
            return Ok(());
        }
        let held = self.folders.holds.names();
        let mut outcome = Ok(());
        for (listing, roots) in batch.iter().zip(self.roots(batch)?) {
            let Some(roots) = roots.filter(|_| !is_stopping()) else { continue };
            let swept = needed(&roots.metadata, is_stopping).and_then(|needed| match needed {
                Some((mut needed, kept)) => {
                    needed.extend(&roots.layers);
                    self.counted.set(&self.folders.named(&listing.name), kept);
                    self.sweep_folder(listing, &needed, &held, roots.may_change_unseen)
                }
                // It moved on while the folders before it were swept.
                None if batch.len() > 1 => self.sweep_batch(std::slice::from_ref(listing), is_stopping),
                None => Ok(()),
            });
            outcome = swept.and(outcome);
        }
        outcome
    }

    fn sweep_folder(&mut self, listing: &Listing, needed: &Names, held: &Names, may_change_unseen: bool) -> Result<()> {
        let mut paths: Vec<_> = listing.paths.iter().filter(|it| !needed.contains(&name_hash(it))).cloned().collect();
        if paths.is_empty() && !may_change_unseen {
            self.clean.insert(listing.name.clone(), listing.digest);
        }
        paths.retain(|path| !held.contains(&name_hash(path)));
        if paths.is_empty() {
            return Ok(());
        }
        self.lease.confirm()?;
        let began = Instant::now();
        let removed = self.condemn_and_remove(&self.folders.named(&listing.name), paths);
        self.removing += began.elapsed();
        removed
    }

    /// Returns each folder's roots, or `None` where they cannot be told just now.
    fn roots(&self, batch: &[Listing]) -> Result<Vec<Option<Roots>>> {
        // A catalog may have put a table in a folder of another name, which is then listed under that name too.
        let folders_of =
            |table: &str| [table_folder(table), storage::split(&self.folders.of(table).location).1.to_owned()];
        let listed: HashSet<_> = batch.iter().map(|listing| &listing.name).collect();
        let is_wanted = |table: &str| folders_of(table).iter().any(|folder| listed.contains(folder));
        // The checkpoint first: a generation that it no longer has as unpublished is in the catalog by then.
        let head = Head::read(&self.lease.warehouse, &|table| is_wanted(&table.name), Wanted::Tables)?;
        let Some(Head { record, pointers, .. }) = head else {
            return Ok(Vec::new());
        };
        let tables = record.tables.iter().map(|table| &*table.name).chain([CHECKPOINT_TABLE]);
        let tables = tables.flat_map(|table| folders_of(table).map(|folder| (folder, table))).into_group_map();
        let unpublished = Locations::new(record.unpublished.iter().map(|table| &table.metadata));
        // Under any name, since another engine may have renamed the table or registered it again.
        let unwanted = record.tables.iter().map(|table| &*table.name).filter(|table| !is_wanted(table)).collect_vec();
        let registered = self.lease.warehouse.catalog()?.all_metadata(&unwanted)?;
        let registered = Locations::new(registered.iter());
        let roots_of = |Listing { name: folder, .. }: &Listing| {
            let inside = format!("{}/", self.folders.named(folder).location);
            let parents = (folder.as_str(), storage::split(&self.folders.root).1);
            let mut metadata = unpublished.here(&inside, parents);
            let may_change_unseen = !metadata.is_empty();
            for table in tables.get(folder).into_iter().flatten() {
                metadata.insert(pointers.get(*table)?.clone());
            }
            metadata.extend(registered.here(&inside, parents));
            let layers = record.layers.iter().filter(|_| folder == CHECKPOINT_TABLE).map(|layer| name_hash(layer));
            Some(Roots { metadata, may_change_unseen, layers: layers.collect() })
        };
        Ok(batch.iter().map(roots_of).collect())
    }

    fn condemn_and_remove(&self, folder: &Folder, paths: Vec<String>) -> Result<()> {
        let location = |path: &str| format!("{}/{path}", folder.location);
        let (lists, unreferenced): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| path.contains(CONDEMNED_SUFFIX));
        let mut unlisted: HashSet<String> = unreferenced.into_iter().collect();
        unlisted
            .extract_if(|path| metadata_number(path).is_some() || is_staged(path))
            .for_each(|path| storage::remove(&location(&path)));
        let time = self.lease.warehouse.clock.time();
        let (now_ms, passed_ms) = (time.now / 1000, time.passed / 1000);
        let grace = self.lease.warehouse.cleanup_after;
        for list in lists {
            let listed_at = storage::split(&list).1.split('-').next().and_then(|ms| ms.parse::<i64>().ok());
            // A list that a wrong clock dated ahead would not come due, so its files are listed anew.
            if listed_at.is_none_or(|at| at > now_ms + SKEW_MS) {
                storage::remove(&location(&list));
                continue;
            }
            let age = listed_at.and_then(|at| u64::try_from(passed_ms - at).ok()).map(Duration::from_millis);
            let is_due = age.is_some_and(|age| age >= grace);
            let text = storage::read(&location(&list))?;
            // A list of another format, or a torn one, condemns nothing, and its files are listed anew.
            let paths = str::from_utf8(&text).ok().and_then(|text| text.strip_prefix(LIST_HEADER)).unwrap_or_default();
            let condemned = paths.lines().filter(|path| unlisted.remove(*path));
            condemned.filter(|_| is_due).for_each(|path| storage::remove(&location(path)));
            if is_due {
                storage::remove(&location(&list));
            }
        }
        if grace.is_zero() {
            unlisted.drain().for_each(|path| storage::remove(&location(&path)));
        }
        if unlisted.is_empty() {
            return Ok(());
        }
        let text = unlisted.iter().fold(LIST_HEADER.to_owned(), |text, path| text + "\n" + path);
        let list = folder.condemned_list(now_ms);
        storage::write(&list, text.as_bytes()).and_then(|()| storage::sync([&*list]))
    }
}

/// All that these metadata files lead to, and the size of what their current snapshots lack. `None` if later commits
/// have pruned one.
fn needed(roots: &BTreeSet<String>, is_stopping: &dyn Fn() -> bool) -> Result<Option<(Names, ByMember)>> {
    let (mut names, mut kept, mut tables) = (HashSet::new(), ByMember::new(), Vec::new());
    for root in roots {
        let metadata = match TableMetadata::read(root) {
            Err(_) if !storage::exists(root) => return Ok(None),
            metadata => metadata?,
        };
        names.extend(metadata.earlier_files().chain([root.as_str()]).map(name_hash));
        tables.push((storage::readers(root), metadata));
    }
    for (is_current, (readers, metadata)) in [true, false].into_iter().cartesian_product(&tables) {
        let snapshots =
            metadata.current_snapshot().into_iter().chain(metadata.snapshots.iter().filter(|_| !is_current));
        let snapshots = snapshots.filter(|it| names.insert(name_hash(&it.manifest_list)));
        let manifests = parallel_map(snapshots.collect(), *readers, read_manifest_list)?.into_iter().flatten();
        let manifests: Vec<_> = manifests.map(|it| it.manifest_path).filter(|it| names.insert(name_hash(it))).collect();
        for some in manifests.chunks(*readers) {
            if is_stopping() {
                return Err(Error::transient("the optimizer is stopping"));
            }
            let files = parallel_map(some.iter().collect(), *readers, |manifest| read_sizes(manifest))?;
            for (file, bytes) in files.into_iter().flatten() {
                if names.insert(name_hash(&file)) && !is_current {
                    *kept.entry(Origin::of(&file).and_then(|origin| origin.member)).or_default() += bytes;
                }
            }
        }
    }
    Ok(Some((names, kept)))
}
