//! The folder of all of a writer's runs, and the thread that merges them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak, mpsc};

use alluvia_model::{Result, TableRef};
use xxhash_rust::xxh3::xxh3_64;

use super::{KeyIndex, State};
use crate::shape::Shape;
use crate::storage;
use crate::threads::Background;
use crate::version::Version;

/// Covers the layout of a run and the encoding of keys. Runs of another version are not recognized, and are removed.
const FORMAT_VERSION: u32 = 2;

/// What runs and indexes share with their store.
pub(super) struct Shared {
    pub folder: PathBuf,
    /// The memory budget for rebuilding an index.
    pub memory_bytes: usize,
    is_closed: AtomicBool,
    merges: mpsc::Sender<Weak<KeyIndex>>,
}

impl Shared {
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    pub fn new_path(&self, signature: u64) -> PathBuf {
        self.folder.join(format!("{}{}.run", prefix(signature), uuid::Uuid::new_v4().simple()))
    }

    /// The folder is safe to delete at any time, so it may have to be made again.
    pub fn create(&self, path: &Path) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        File::create_new(path)
    }

    pub fn ask_for_merge(&self, index: &Arc<KeyIndex>) {
        // Nobody listens only after the store is closed.
        let _ = self.merges.send(Arc::downgrade(index));
    }
}

fn signature(table: TableRef, shape: &Shape) -> Option<u64> {
    let key_fields: Vec<_> = shape.key_columns()?.into_iter().map(|column| shape.field_ids[column]).collect();
    Some(xxh3_64(format!("{FORMAT_VERSION} {table} {key_fields:?}").as_bytes()))
}

pub(super) fn prefix(signature: u64) -> String {
    format!("{signature:016x}-")
}

pub struct IndexStore {
    shared: Arc<Shared>,
    /// The runs that were in the folder at the start, and that none of this store's indexes has taken up.
    leftovers: Vec<String>,
    /// `None` if it works in another store's folder.
    merger: Option<Background>,
}

impl IndexStore {
    pub fn open(folder: PathBuf, memory_bytes: usize) -> Result<Self> {
        let leftovers = storage::list(&folder.to_string_lossy())?;
        let (merges, asked) = mpsc::channel::<Weak<KeyIndex>>();
        let shared = Arc::new(Shared { folder, memory_bytes, is_closed: false.into(), merges });
        let watched = shared.clone();
        let merger = Background::spawn("index", move || {
            for index in asked.iter().take_while(|_| !watched.is_closed()).filter_map(|index| index.upgrade()) {
                match index.merge_once() {
                    Ok(true) => watched.ask_for_merge(&index),
                    Ok(false) => {}
                    Err(error) => tracing::warn!(%error, "cannot merge the key index"),
                }
            }
        })?;
        Ok(Self { shared, leftovers, merger: Some(merger) })
    }

    /// A store for another thread. Its indexes are this one's in all else, and may outlive it.
    pub fn share(&self) -> Self {
        Self { shared: self.shared.clone(), leftovers: Vec::new(), merger: None }
    }

    /// An index that covers nothing yet, or `kept` if rows have the same keys as they have there. `None` for a table
    /// whose rows are never looked up.
    pub fn index(&self, table: TableRef, shape: &Shape, kept: Option<&Arc<KeyIndex>>) -> Option<Arc<KeyIndex>> {
        let signature = signature(table, shape)?;
        let state = State { runs: Vec::new(), may_have_gaps: true };
        let kept = kept.filter(|kept| kept.signature == signature).cloned();
        kept.or_else(|| Some(Arc::new(KeyIndex { shared: self.shared.clone(), signature, state: state.into() })))
    }

    /// The index of a generation that has taken another's files. It uses that one's runs until they are written again.
    pub fn inherit(&self, table: TableRef, shape: &Shape, earlier: Option<&KeyIndex>) -> Option<Arc<KeyIndex>> {
        let index = self.index(table, shape, None)?;
        index.state.lock().runs.extend(earlier.into_iter().flat_map(|earlier| earlier.state.lock().runs.clone()));
        self.shared.ask_for_merge(&index);
        Some(index)
    }

    /// The index of a table that an earlier process wrote, with what is left of its runs.
    pub fn reopen(&mut self, table: TableRef, version: &Version) -> Option<Arc<KeyIndex>> {
        let index = self.index(table, &version.shape, None)?;
        let prefix = prefix(index.signature);
        index.adopt(version, &self.leftovers.extract_if(.., |name| name.starts_with(&prefix)).collect::<Vec<_>>());
        self.shared.ask_for_merge(&index);
        Some(index)
    }

    /// Removes the runs of all other generations than these. No store may be open on the folder.
    pub fn sweep<'a>(folder: &Path, kept: impl Iterator<Item = (TableRef, &'a Shape)>) -> Result<()> {
        let kept: HashSet<_> = kept.filter_map(|(table, shape)| signature(table, shape)).map(prefix).collect();
        let is_kept = |name: &str| name.split_inclusive('-').next().is_some_and(|prefix| kept.contains(prefix));
        for name in storage::list(&folder.to_string_lossy())?.into_iter().filter(|name| !is_kept(name)) {
            let _ = fs::remove_file(folder.join(name));
        }
        Ok(())
    }
}

/// From here on, runs keep their files for the next process.
impl Drop for IndexStore {
    fn drop(&mut self) {
        if self.merger.is_some() {
            self.shared.is_closed.store(true, Ordering::Relaxed);
            let _ = self.shared.merges.send(Weak::new());
        }
    }
}
