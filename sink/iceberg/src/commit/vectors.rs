//! The deletion vectors of a table's current snapshot, in format version 3.
//!
//! A data file with deleted rows has exactly one vector, which has them all. So a snapshot replaces the vectors of the
//! files that it deletes from, and writes those together whatever their partitions. A Puffin file stays until its last
//! vector is replaced. Once it is mostly dead the rest move too, so what moves is at most a third of what was replaced.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use alluvia_model::Result;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::manifests::Change;
use crate::files::{Deleted, FileId, Puffin, StoredFile, write_vectors};
use crate::names::{Folder, Held};
use crate::storage;
use crate::threads::parallel_map;
use crate::version::{LiveFile, Version};

/// A Puffin file of no more than this stays however little of it is live.
const FEW_BYTES: u64 = 16 << 10;
/// A larger one stays while one byte in this many is live.
const SPARSE: u64 = 4;

struct Stored {
    entry: Arc<StoredFile>,
    /// Shared with the table's version, so it takes no memory and is compared at once.
    positions: Arc<RoaringBitmap>,
}

#[derive(Default)]
pub struct Vectors {
    by_data_file: HashMap<FileId, Stored>,
    /// Another engine has removed their data files, and left them.
    dangling: Vec<Arc<StoredFile>>,
}

impl Vectors {
    /// Reads the vectors, and makes their rows the deleted ones in `version`, in place of any position deletes.
    pub fn read<'a>(entries: impl Iterator<Item = &'a Arc<StoredFile>>, version: &mut Version) -> Result<Self> {
        let (mut all, mut entries) = (Self::default(), entries.peekable());
        let Some(readers) = entries.peek().map(|entry| storage::readers(entry.location())) else { return Ok(all) };
        let data: HashMap<_, _> = version.files.values().map(|live| (live.file.location(), live.file.id)).collect();
        let mut by_puffin = HashMap::<_, Vec<_>>::new();
        for entry in entries {
            match entry.vector.as_ref().and_then(|vector| data.get(&*vector.data_file)) {
                Some(id) => by_puffin.entry(entry.location()).or_default().push((*id, entry)),
                None => all.dangling.push(entry.clone()),
            }
        }
        let read = parallel_map(by_puffin.into_values().collect(), readers, |own: Vec<(FileId, &Arc<StoredFile>)>| {
            let puffin = Puffin::read(own[0].1.location(), own[0].1.bytes)?;
            own.into_iter().map(|(id, entry)| Ok((id, entry, puffin.positions(entry)?))).collect::<Result<Vec<_>>>()
        })?;
        for (id, entry, mut positions) in read.into_iter().flatten() {
            let Some(live) = version.files.get_mut(&id) else { continue };
            positions.remove_range(live.file.rows as u32..);
            live.deleted = positions.into();
            if all.by_data_file.insert(id, Stored { entry: entry.clone(), positions: live.deleted.clone() }).is_some() {
                return Err(storage::damaged(live.file.location(), "its snapshot has two deletion vectors for it"));
            }
        }
        Ok(all)
    }

    /// The size of the Puffin files.
    pub fn bytes(&self) -> u64 {
        let entries = self.by_data_file.values().map(|stored| &stored.entry).chain(&self.dangling);
        entries.unique_by(|entry| entry.location()).map(|entry| entry.bytes).sum()
    }

    /// Gives each file of the version the vector of its deleted rows. The new Puffin files are added to `written`.
    pub fn advance(&mut self, to: &Version, folder: &Folder, written: &mut Vec<Held>) -> Result<Change> {
        let outdated = self.by_data_file.extract_if(|id, stored| !to.files.get(id).is_some_and(|it| stored.follow(it)));
        let mut removed: Vec<_> = outdated.map(|(_, stored)| stored.entry).chain(self.dangling.drain(..)).collect();
        let sparse = self.sparse_among(&removed);
        if !sparse.is_empty() {
            let moved = self.by_data_file.extract_if(|_, stored| sparse.contains(stored.entry.location()));
            removed.extend(moved.map(|(_, stored)| stored.entry));
        }

        let lacks_one = |live: &&LiveFile| !live.deleted.is_empty() && !self.by_data_file.contains_key(&live.file.id);
        let mut due: Vec<_> = to.files.values().filter(lacks_one).collect();
        // A query of a few partitions then reads few Puffin files.
        due.sort_by(|a, b| a.file.partition.values.cmp(&b.file.partition.values));
        let deleted = due.iter().map(|LiveFile { file, deleted, .. }| Deleted {
            data_file: file.location(),
            partition: &file.partition,
            positions: deleted,
        });
        let added = write_vectors(folder, deleted, written)?;
        for (live, entry) in due.into_iter().zip(&added) {
            self.by_data_file.insert(live.file.id, Stored { entry: entry.clone(), positions: live.deleted.clone() });
        }
        Ok(Change { added, removed })
    }

    /// The Puffin files that are mostly dead without these vectors.
    fn sparse_among(&self, removed: &[Arc<StoredFile>]) -> HashSet<String> {
        let large = removed.iter().filter(|entry| entry.bytes > FEW_BYTES);
        let mut sizes: HashMap<_, _> = large.map(|entry| (entry.location(), (entry.bytes, 0))).collect();
        if !sizes.is_empty() {
            for Stored { entry, .. } in self.by_data_file.values() {
                if let Some(((_, live), vector)) = sizes.get_mut(entry.location()).zip(entry.vector.as_ref()) {
                    *live += vector.share();
                }
            }
        }
        let sparse = sizes.into_iter().filter(|(_, (whole, live))| *live > 0 && SPARSE * live < *whole);
        sparse.map(|(location, _)| location.to_owned()).collect()
    }
}

impl Stored {
    /// Says whether it still has the file's deleted rows, and then shares them with it.
    fn follow(&mut self, live: &LiveFile) -> bool {
        if Arc::ptr_eq(&self.positions, &live.deleted) {
            return true;
        }
        std::mem::replace(&mut self.positions, live.deleted.clone()) == live.deleted
    }
}
