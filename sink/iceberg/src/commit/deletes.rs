//! The position delete files of a table's current snapshot, which only format version 2 writes.
//!
//! A snapshot writes one delete file for each partition that it deletes from, and merges into it those of that
//! partition's delete files that are not far larger, or whose data files are mostly gone. So a partition has three or
//! four, and a position is rewritten only when its file grows by an eighth.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use alluvia_model::Result;
use roaring::RoaringBitmap;

use super::manifests::Change;
use crate::files::{FileId, StoredFile, read_deletes, write_deletes};
use crate::names::Folder;
use crate::partition::Partition;
use crate::storage;
use crate::threads::{parallel_map, writing_threads};
use crate::version::Version;

/// A delete file with no more positions than this is always merged.
const FEW_POSITIONS: u64 = 256;
/// A delete file stays only if it has this many times the positions of the new one.
const GROWTH: u64 = 8;

type Positions = BTreeMap<FileId, RoaringBitmap>;

struct DeleteFile {
    file: Arc<StoredFile>,
    /// Kept in memory, so that merging reads nothing.
    positions: Positions,
}

#[derive(Default)]
pub struct DeleteFiles(HashMap<Arc<Partition>, Vec<DeleteFile>>);

fn count(positions: &Positions) -> u64 {
    positions.values().map(RoaringBitmap::len).sum()
}

impl DeleteFiles {
    /// Reads the delete files, and marks their rows as deleted in `version`.
    pub fn read<'a>(files: impl Iterator<Item = &'a Arc<StoredFile>>, version: &mut Version) -> Result<Self> {
        let data = version.files.values().map(|live| (live.file.location().to_owned(), live.file.id));
        let by_location: HashMap<_, _> = data.collect();
        let mut all = Self::default();
        let files: Vec<_> = files.collect();
        let readers = files.first().map_or(1, |file| storage::readers(file.location()));
        for (file, deletes) in parallel_map(files, readers, |file| Ok((file, read_deletes(file)?)))? {
            let mut positions = Positions::new();
            for (location, mut rows) in deletes {
                if let Some(live) = by_location.get(&location).and_then(|id| version.files.get_mut(id)) {
                    rows.remove_range(live.file.rows as u32..);
                    *Arc::make_mut(&mut live.deleted) |= &rows;
                    positions.insert(live.file.id, rows);
                }
            }
            all.0.entry(file.partition.clone()).or_default().push(DeleteFile { file: file.clone(), positions });
        }
        Ok(all)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For a snapshot that has deletion vectors in their place.
    pub fn take_all(&mut self) -> impl Iterator<Item = Arc<StoredFile>> {
        self.0.drain().flat_map(|(_, files)| files).map(|it| it.file)
    }

    pub fn advance(&mut self, from: &Version, to: &Version, folder: &Folder) -> Result<Change> {
        let mut change = Change::default();
        let mut unwritten = Vec::new();
        for (partition, mut positions) in newly_deleted(from, to) {
            let mut files = self.0.remove(partition).unwrap_or_default();
            files.iter_mut().for_each(|it| it.positions.retain(|data, _| to.files.contains_key(data)));
            files.sort_by_cached_key(|it| count(&it.positions));
            files.retain(|it| {
                let (live, gathered) = (count(&it.positions), count(&positions));
                let stays = 2 * live > it.file.rows && (gathered == 0 || live > (GROWTH * gathered).max(FEW_POSITIONS));
                if !stays {
                    it.positions.iter().for_each(|(data, rows)| *positions.entry(*data).or_default() |= rows);
                    change.removed.push(it.file.clone());
                }
                stays
            });
            self.0.extend((!files.is_empty()).then(|| (partition.clone(), files)));
            unwritten.extend((count(&positions) > 0).then_some((partition, positions)));
        }
        let written = parallel_map(unwritten, writing_threads(), |(partition, positions)| {
            let deletes = positions.iter().map(|(data, rows)| (to.files[data].file.location(), rows)).collect();
            let file = write_deletes(folder.delete_file(), partition.clone(), deletes)?;
            Ok(DeleteFile { file: file.into(), positions })
        })?;
        for delete in written {
            change.added.push(delete.file.clone());
            self.0.entry(delete.file.partition.clone()).or_default().push(delete);
        }
        Ok(change)
    }
}

/// By the partition of the file that has the row. A partition that lost a file with deletes is there too.
fn newly_deleted<'a>(from: &'a Version, to: &'a Version) -> HashMap<&'a Arc<Partition>, Positions> {
    let gone = from.files.values().filter(|live| !live.deleted.is_empty() && !to.files.contains_key(&live.file.id));
    let mut touched: HashMap<_, _> = gone.map(|live| (&live.file.partition, Positions::new())).collect();
    for (id, live) in &to.files {
        let rows = match from.files.get(id) {
            Some(before) if Arc::ptr_eq(&before.deleted, &live.deleted) => continue,
            Some(before) => &*live.deleted - &*before.deleted,
            None => (*live.deleted).clone(),
        };
        if !rows.is_empty() {
            touched.entry(&live.file.partition).or_default().insert(*id, rows);
        }
    }
    touched
}
