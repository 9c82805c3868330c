//! Which settings reach which location.
//!
//! Iceberg names files by location alone, while each pipeline of a daemon has its own settings. So a pipeline mounts
//! its root with them, and a location takes the settings of the pipeline whose folder it is in. If that
//! pipeline's catalog vends credentials, a location in a table's folder takes those of the table instead.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use alluvia_model::Result;
use parking_lot::{Mutex, RwLock};

use super::address::{Address, Cloud};
use super::bucket::{Bucket, Object};
use super::clouds::Connector;
use super::delegation::{Delegation, Signer, Vendor};
use super::upload::UploadBudget;
use super::{StorageConfig, damaged, is_remote};

/// Each pipeline's mount, by its root.
static MOUNTS: RwLock<BTreeMap<String, Mount>> = RwLock::new(BTreeMap::new());

struct Mount {
    /// The root, and the folders outside it that a catalog chose.
    folders: Vec<Address>,
    access: Arc<Access>,
    pin: Weak<()>,
}

/// While it lives, a reader with other settings does not take the root over.
pub struct Pin {
    _alive: Arc<()>,
}

/// One set of settings, and the clients made from it.
pub struct Access {
    connector: Connector,
    budget: Arc<UploadBudget>,
    /// Those that are reached with the settings' own credentials.
    buckets: Mutex<HashMap<(Cloud, String), Arc<Bucket>>>,
    vending: Option<Vending>,
}

/// The tables of one pipeline, whose catalog vends credentials for each.
struct Vending {
    root: Option<Address>,
    by_folder: RwLock<HashMap<Address, Arc<Delegation>>>,
    /// Whether Alluvia's own files are in a table's folder too, so that no other credentials are ever used.
    covers_all: AtomicBool,
}

impl Access {
    /// Equal settings share their connections and their cached credentials.
    pub fn with(config: &StorageConfig, folder: &Path) -> Arc<Self> {
        let mounts = MOUNTS.read();
        let is_it = |it: &&Arc<Self>| it.connector.config == *config && it.connector.folder == folder;
        let known = mounts.values().map(|it| &it.access).filter(|it| it.vending.is_none()).find(is_it);
        known.cloned().unwrap_or_else(|| Self::new(config, folder, None))
    }

    /// For the pipeline at `root` alone.
    pub fn with_vending(config: &StorageConfig, folder: &Path, root: &str) -> Arc<Self> {
        let vending =
            Vending { root: Address::parse(root).ok(), by_folder: RwLock::default(), covers_all: false.into() };
        Self::new(config, folder, Some(vending))
    }

    fn new(config: &StorageConfig, folder: &Path, vending: Option<Vending>) -> Arc<Self> {
        let connector = Connector::new(config, folder);
        Arc::new(Self { connector, budget: Arc::default(), buckets: Mutex::default(), vending })
    }

    /// With the folder where relative paths start.
    pub fn settings(&self) -> (&StorageConfig, &Path) {
        (&self.connector.config, &self.connector.folder)
    }

    /// With the settings' own credentials.
    pub fn bucket(&self, address: &Address) -> Result<Arc<Bucket>> {
        let (mut buckets, name) = (self.buckets.lock(), (address.cloud.clone(), address.bucket.clone()));
        if let Some(bucket) = buckets.get(&name) {
            return Ok(bucket.clone());
        }
        let bucket = Arc::new(self.connect(address, None)?);
        buckets.insert(name, bucket.clone());
        Ok(bucket)
    }

    fn connect(&self, address: &Address, signer: Option<Signer>) -> Result<Bucket> {
        Bucket::new(address, self.connector.connect(address, signer)?, self.budget.clone())
    }

    pub fn limit_uploads(&self, bytes: usize) {
        self.budget.limit(bytes);
    }

    /// Has a table's folder reached with what the catalog vends for it. Of two tables in one folder, `is_ours` wins.
    pub fn delegate(&self, folder: &str, table: &str, is_ours: bool, vendor: impl FnOnce() -> Box<dyn Vendor>) {
        let (Some(vending), Ok(folder)) = (&self.vending, Address::parse(folder)) else { return };
        let mut by_folder = vending.by_folder.write();
        if by_folder.get(&folder).is_none_or(|known| is_ours && known.table != table) {
            // It may have been dropped, and made again in another folder.
            by_folder.retain(|_, known| known.table != table);
            by_folder.insert(folder, Delegation::new(table.to_owned(), vendor()).into());
        }
    }

    pub fn set_all_vended(&self, is_so: bool) {
        self.vending.iter().for_each(|vending| vending.covers_all.store(is_so, Ordering::Relaxed));
    }

    /// Another engine may keep a table's files outside its folder, under a prefix that the catalog vends for too.
    fn delegation(&self, file: &Address) -> Option<Arc<Delegation>> {
        let Vending { root, by_folder, covers_all } = self.vending.as_ref()?;
        let by_folder = by_folder.read();
        let inside = std::iter::successors(Some(file.clone()), Address::parent).find_map(|it| by_folder.get(&it));
        let may_be_own = !covers_all.load(Ordering::Relaxed) && root.as_ref().is_some_and(|root| root.contains(file));
        if inside.is_some() || may_be_own { inside } else { by_folder.values().find(|it| it.names(file)) }.cloned()
    }

    pub fn mount(self: &Arc<Self>, root: &str) {
        self.mount_with(root, Weak::new());
    }

    pub fn pin(self: &Arc<Self>, root: &str) -> Pin {
        let alive = Arc::new(());
        self.mount_with(root, Arc::downgrade(&alive));
        Pin { _alive: alive }
    }

    fn mount_with(self: &Arc<Self>, root: &str, pin: Weak<()>) {
        let new =
            || Mount { folders: Address::parse(root).into_iter().collect(), access: self.clone(), pin: Weak::new() };
        let mut mounts = MOUNTS.write();
        let mount = mounts.entry(root.to_owned()).or_insert_with(new);
        if mount.pin.strong_count() == 0 {
            (mount.access, mount.pin) = (self.clone(), pin);
        }
    }

    /// Waits for the removals that were asked for so far.
    pub fn settle(&self) {
        let mut buckets: Vec<_> = self.buckets.lock().values().cloned().collect();
        if let Some(vending) = &self.vending {
            buckets.extend(vending.by_folder.read().values().flat_map(|delegation| delegation.buckets()));
        }
        buckets.iter().for_each(|bucket| bucket.settle());
    }
}

/// Has a folder reached with the settings of a root that is mounted.
pub fn attach(folder: &str, root: &str) {
    if let (Ok(folder), Some(mount)) = (Address::parse(folder), MOUNTS.write().get_mut(root))
        && !mount.folders.iter().any(|known| known.contains(&folder))
    {
        mount.folders.push(folder);
    }
}

/// `None` for a location on disk. A file that another engine put beside the folders is reached as they are.
pub fn object(location: &str) -> Result<Option<Object>> {
    if !is_remote(location) {
        return Ok(None);
    }
    let address = Address::parse(location).map_err(|why| damaged(location, why))?;
    let access = {
        let mounts = MOUNTS.read();
        let folders = mounts.values().flat_map(|mount| mount.folders.iter().map(|folder| (folder, &mount.access)));
        let near = folders.filter(|(folder, _)| folder.shares_bucket_with(&address));
        let depth = |folder: &Address| address.key.prefix_matches(&folder.key).then(|| folder.key.as_ref().len());
        match near.map(|(folder, access)| (depth(folder), access)).max_by_key(|(depth, _)| *depth) {
            Some((Some(_), access)) => Some(access.clone()),
            beside => {
                let vending = mounts.values().map(|it| &it.access).find(|it| it.delegation(&address).is_some());
                vending.or(beside.map(|(_, access)| access)).cloned()
            }
        }
    };
    let access = access.ok_or_else(|| damaged(location, "it is not in the warehouse's bucket"))?;
    let bucket = match (access.delegation(&address), &access.vending) {
        (Some(delegation), _) => delegation.bucket(&address, |signer| access.connect(&address, Some(signer)))?,
        (None, Some(vending)) if vending.covers_all.load(Ordering::Relaxed) => {
            return Err(damaged(location, "it is in the folder of none of the catalog's tables"));
        }
        (None, _) => access.bucket(&address)?,
    };
    Ok(Some(Object { bucket, key: address.key, location: location.to_owned() }))
}
