//! One immutable, memory-mapped file of entries in key order.
//!
//! An entry is a key (16 bytes), a slot (4) and a row (4), all little-endian. Entries fill the blocks of a [`RunFile`]
//! whose seed is the index's signature. One more block follows them, with the fingerprint of each slot's file (16).
//!
//! Nothing of it is kept in memory. The file's index only proposes a block, and a probe passes over earlier ones only
//! if that block's own first entry, which is under its checksum, is below the key.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use alluvia_disk::{RunFile, RunFileWriter};
use alluvia_model::{Key, Result};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::store::{Shared, prefix};
use crate::files::{FileId, StoredFile};
use crate::storage;

const ENTRY_BYTES: usize = 24;
/// In a large table each key of a probe is in another block, which is copied and checked for it.
const BLOCK_ENTRIES: usize = 64;
const STRIDE: usize = 8;
const BLOCK_BYTES: usize = BLOCK_ENTRIES * ENTRY_BYTES;

/// Packed, as a `u128` would otherwise pad it to 32 bytes.
#[derive(Clone, Copy)]
#[repr(C, packed(8))]
pub struct Entry {
    pub key: Key,
    /// Which of its run's files has the row.
    pub slot: u32,
    pub row: u32,
}

impl Entry {
    pub fn key(&self) -> Key {
        self.key
    }

    fn decode(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let (key, place) = split_entry(bytes);
        Self { key, slot: place as u32, row: (place >> 32) as u32 }
    }
}

/// Splits an entry into its key, and its slot with its row.
fn split_entry(bytes: &[u8; ENTRY_BYTES]) -> (u128, u64) {
    let (mut key, mut rest) = ([0; 16], [0; 8]);
    key.copy_from_slice(&bytes[..16]);
    rest.copy_from_slice(&bytes[16..]);
    (u128::from_le_bytes(key), u64::from_le_bytes(rest))
}

/// A data file that a run covers.
#[derive(Clone)]
pub struct Source {
    pub id: FileId,
    /// Names it across restarts.
    pub fingerprint: u128,
    file: Weak<StoredFile>,
    rows: u64,
}

impl Source {
    pub fn of(file: &Arc<StoredFile>) -> Self {
        let fingerprint = xxh3_128_with_seed(file.location().as_bytes(), file.bytes);
        Self { id: file.id, fingerprint, file: Arc::downgrade(file), rows: file.rows }
    }

    fn gone() -> Self {
        Self { id: FileId::next(), fingerprint: 0, file: Weak::new(), rows: 0 }
    }

    /// Whether any version, staged, sealed or published, still has the file.
    pub fn is_alive(&self) -> bool {
        self.file.strong_count() > 0
    }
}

pub struct Run {
    pub sources: Vec<Source>,
    file: RunFile,
    entries: u64,
    is_damaged: AtomicBool,
    path: RunPath,
}

/// Removes its file when it is dropped, except at shutdown.
struct RunPath {
    path: PathBuf,
    shared: Arc<Shared>,
}

impl Drop for RunPath {
    fn drop(&mut self) {
        if !self.shared.is_closed() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

impl Run {
    /// `sources` is asked after the last entry, and gives `None` to abandon the run. It is not synced: a torn run
    /// fails its checksums.
    pub(super) fn write(
        shared: &Arc<Shared>,
        signature: u64,
        mut entries: impl Iterator<Item = Entry>,
        sources: impl FnOnce() -> Option<Vec<Source>>,
    ) -> Result<Option<Self>> {
        let path = RunPath { path: shared.new_path(signature), shared: shared.clone() };
        let write = || -> io::Result<_> {
            let mut out = RunFileWriter::new(shared.create(&path.path)?, &shared.folder, signature);
            let mut block = Vec::with_capacity(BLOCK_BYTES);
            while let Some(first) = entries.next() {
                block.clear();
                for Entry { key, slot, row } in std::iter::once(first).chain(entries.by_ref().take(BLOCK_ENTRIES - 1)) {
                    block.extend_from_slice(&key.to_le_bytes());
                    block.extend_from_slice(&(u64::from(row) << 32 | u64::from(slot)).to_le_bytes());
                }
                out.push(first.key, &block)?;
            }
            let Some(sources) = sources() else { return Ok(None) };
            let fingerprints: Vec<_> = sources.iter().map(|source| source.fingerprint.to_le_bytes()).collect();
            // No key is above this one, so a probe never moves on to this block.
            out.push(Key::MAX, fingerprints.as_flattened())?;
            let file = RunFile::map(&out.finish()?, &path.path, signature)?;
            Ok(Some((file.ok_or_else(|| io::Error::other("the file was changed meanwhile"))?, sources)))
        };
        let written = write().map_err(|error| storage::failed("write", path.path.display(), error))?;
        Ok(written.map(|(file, sources)| Self::new(file, path, sources)))
    }

    /// Takes the files that it covers out of `uncovered`, so that no file is covered twice. `None` if it is damaged.
    pub(super) fn open(
        shared: &Arc<Shared>,
        signature: u64,
        name: &str,
        uncovered: &mut HashMap<u128, Source>,
    ) -> Option<Self> {
        let path = RunPath { path: shared.folder.join(name), shared: shared.clone() };
        let file = RunFile::map(&File::open(&path.path).ok()?, &path.path, signature).ok()??;
        let fingerprints = file.blocks().copy(file.blocks().count().checked_sub(1)?)?;
        let source = |bytes| uncovered.remove(&u128::from_le_bytes(bytes)).unwrap_or_else(Source::gone);
        Some(Self::new(file, path, fingerprints.into_iter().map(source).collect()))
    }

    /// Whether the next process would find it as a run of the index that has this signature.
    pub(super) fn is_named_for(&self, signature: u64) -> bool {
        self.path.path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&prefix(signature)))
    }

    fn new(file: RunFile, path: RunPath, sources: Vec<Source>) -> Self {
        let entries = (file.blocks().start(file.blocks().count() - 1) / ENTRY_BYTES) as u64;
        Self { sources, file, entries, is_damaged: false.into(), path }
    }

    fn entry_blocks(&self) -> usize {
        self.file.blocks().count() - 1
    }

    pub(super) fn len(&self) -> u64 {
        self.entries
    }

    pub(super) fn live_entries(&self) -> u64 {
        self.sources.iter().filter(|source| source.is_alive()).map(|source| source.rows).sum()
    }

    /// Once this is true, what was read from the run may be incomplete.
    pub(super) fn is_damaged(&self) -> bool {
        self.is_damaged.load(Ordering::Relaxed)
    }

    /// A file that has been removed counts as damaged too, so that it is written again for the next process.
    pub(super) fn check_length(&self) -> &Self {
        if self.file.is_truncated().unwrap_or(true) {
            self.is_damaged.store(true, Ordering::Relaxed);
        }
        self
    }

    /// Returns no entries if the run is damaged.
    fn block(&self, at: usize) -> Vec<[u8; ENTRY_BYTES]> {
        let entries = if self.is_damaged() { None } else { self.file.blocks().copy(at) };
        entries.unwrap_or_else(|| {
            self.is_damaged.store(true, Ordering::Relaxed);
            Vec::new()
        })
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = Entry> {
        self.check_length();
        (0..self.entry_blocks()).flat_map(|at| self.block(at)).map(|bytes| Entry::decode(&bytes))
    }

    /// Gives each entry that has one of the ascending keys, with that key's position.
    pub(super) fn probe(&self, keys: &[Key], mut found: impl FnMut(usize, Entry)) {
        let (blocks, entry_blocks, mut key, mut next) = (self.file.blocks(), self.entry_blocks(), 0, 0);
        while key < keys.len() && next < entry_blocks && !self.is_damaged() {
            // Equal keys may run on from the block before the first that begins with them.
            let block = (next + blocks.count_below(next, keys[key])).min(entry_blocks - 1);
            let entries = self.block(block);
            let first_key = entries.first().map_or(Key::MAX, |first| split_entry(first).0);
            if block > next && first_key >= keys[key] {
                return self.is_damaged.store(true, Ordering::Relaxed);
            }
            if keys[key] < first_key {
                key += keys[key..].partition_point(|key| *key < first_key);
            }
            let mut rest = &entries[..];
            while let Some((first, wanted)) = rest.first().zip(keys.get(key)) {
                let entry = Entry::decode(first);
                match entry.key().cmp(wanted) {
                    // Several steps at once, since most entries are not wanted.
                    Less if rest.get(STRIDE).is_some_and(|it| split_entry(it).0 < *wanted) => rest = &rest[STRIDE..],
                    Less => rest = &rest[1..],
                    Equal => {
                        found(key, entry);
                        rest = &rest[1..];
                    }
                    Greater => key += 1,
                }
            }
            next = block + 1;
        }
    }
}
