//! Every read and write of a table's files. A location is an absolute path or a URL, as the Iceberg metadata spells it.

mod address;
mod bucket;
mod clouds;
mod delegation;
mod download;
mod identity;
mod login_client;
mod mounts;
mod profile;
mod ranges;
mod removal;
mod settings;
mod transport;
mod upload;
mod vended;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

pub use address::{Address, Cloud};
use alluvia_model::{Error, Result};
use bytes::Bytes;
pub use clouds::{aws_login, google_login};
pub use delegation::Vendor;
pub use mounts::{Access, Pin, attach};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use parking_lot::Mutex;
pub use ranges::RangeReader;
pub use settings::StorageConfig;
use upload::Upload;
pub use vended::{Vended, Whereabouts};

use crate::threads::parallel_map;

/// A disk flushes many files at once in little more time than one.
const SYNC_THREADS: usize = 16;
/// How many requests are worth having under way at once.
pub const REQUESTS: usize = 32;

/// Ends the name of a file that [`replace`] is writing.
pub const DRAFT_SUFFIX: &str = ".draft";

static DAMAGES: AtomicU64 = AtomicU64::new(0);
/// The location and the content that [`remember`] was last given for each folder.
static REMEMBERED: Mutex<BTreeMap<String, (String, Bytes)>> = Mutex::new(BTreeMap::new());

/// Other engines write `file:` before a local path.
pub fn local(location: &str) -> &str {
    location.strip_prefix("file://").or_else(|| location.strip_prefix("file:")).unwrap_or(location)
}

pub fn is_remote(location: &str) -> bool {
    local(location).split_once("://").is_some_and(|(scheme, _)| !scheme.contains('/'))
}

/// See [`Address::is_managed`].
pub fn is_managed(location: &str) -> bool {
    Address::parse(location).is_ok_and(|address| address.is_managed())
}

/// How many of the files at a location are worth reading at once.
pub fn readers(location: &str) -> usize {
    if is_remote(location) { REQUESTS } else { 1 }
}

/// The folder of a location, and the name in it.
pub fn split(location: &str) -> (&str, &str) {
    local(location).rsplit_once('/').unwrap_or(("", location))
}

pub fn failed(doing: &str, location: impl Display, error: impl Display) -> Error {
    let location = location.to_string();
    let remedy = match is_remote(&location) {
        true => "check the network and the health of the object store",
        false => "check the free space, the permissions and the health of that disk",
    };
    Error::transient(format!("cannot {doing} {location}: {error}")).remedy(remedy)
}

/// A file that a table needs cannot be used, and waiting will not help.
pub fn damaged(location: &str, why: impl Display) -> Error {
    DAMAGES.fetch_add(1, Ordering::Relaxed);
    Error::recopy(format!("cannot use {location}: {why}"))
        .remedy("restore the file from a backup, or run `alluvia reload` on this table")
}

/// How often this process has found a file [`damaged`], which may mean that another engine has replaced it.
pub fn damages() -> u64 {
    DAMAGES.load(Ordering::Relaxed)
}

fn unreadable(location: &str, error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::NotFound { damaged(location, error) } else { failed("read", location, error) }
}

/// The store that has a file, and its name there, for readers that are async.
pub fn locate(location: &str) -> Result<(Arc<dyn ObjectStore>, Key)> {
    Ok(match mounts::object(location)? {
        Some(object) => (object.bucket.store.clone(), object.key),
        None => {
            let key = Key::from_absolute_path(local(location)).map_err(|error| damaged(location, error))?;
            (Arc::new(LocalFileSystem::new()), key)
        }
    })
}

/// `None` if there is no such file.
pub fn size(location: &str) -> Result<Option<u64>> {
    match mounts::object(location)? {
        Some(object) => Ok(object.find(Some(0..1))?.map(|piece| piece.length)),
        None => unless_absent(location, fs::metadata(local(location)).map(|it| it.len())),
    }
}

pub fn exists(location: &str) -> bool {
    size(location).is_ok_and(|size| size.is_some())
}

fn unless_absent<T>(location: &str, found: io::Result<T>) -> Result<Option<T>> {
    match found {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        found => found.map(Some).map_err(|error| failed("read", location, error)),
    }
}

/// Has [`read`] give a file that a catalog sent. Its copy in storage may be compressed, under another key, or absent.
pub fn remember(location: &str, bytes: Bytes) {
    REMEMBERED.lock().insert(split(location).0.to_owned(), (location.to_owned(), bytes));
}

pub fn read(location: &str) -> Result<Bytes> {
    if let Some((_, bytes)) = REMEMBERED.lock().get(split(location).0).filter(|(known, _)| known == location) {
        return Ok(bytes.clone());
    }
    match mounts::object(location)? {
        Some(object) => Ok(object.get(None)?.bytes),
        None => fs::read(local(location)).map(Bytes::from).map_err(|error| unreadable(location, error)),
    }
}

/// A file and when it was written, by the clock of what stores it; `None` if there is none.
pub fn find(location: &str) -> Result<Option<(Bytes, SystemTime)>> {
    let Some(object) = mounts::object(location)? else {
        let path = Path::new(local(location));
        return unless_absent(location, fs::read(path).and_then(|it| Ok((it.into(), path.metadata()?.modified()?))));
    };
    Ok(object.find(None)?.map(|piece| (piece.bytes, piece.written_at)))
}

/// The names in a folder; none if there is no such folder, or if it [is managed](is_managed).
pub fn list(folder: &str) -> Result<Vec<String>> {
    if let Some(object) = mounts::object(folder)? {
        return object.list();
    }
    let names = fs::read_dir(local(folder)).and_then(|entries| {
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect::<io::Result<_>>()
    });
    unless_absent(folder, names).map(Option::unwrap_or_default)
}

/// Creates a file, and its folder if need be. It is whole when the writer is dropped, and durable after [`sync`].
pub fn create(location: &str) -> Result<Box<dyn Write + Send>> {
    if let Some(object) = mounts::object(location)? {
        return Ok(Box::new(Upload::start(object)?));
    }
    let file = match File::create(local(location)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(split(location).0).and_then(|()| File::create(local(location)))
        }
        file => file,
    };
    Ok(Box::new(file.map_err(|error| failed("create", location, error))?))
}

pub fn write(location: &str, bytes: &[u8]) -> Result<()> {
    create(location)?.write_all(bytes).map_err(|error| failed("write", location, error))
}

/// Readers see the old content or the new, never a mix, and the new once this returns.
pub fn replace(location: &str, bytes: &[u8]) -> Result<()> {
    if let Some(object) = mounts::object(location)? {
        return object.put(bytes);
    }
    let draft = format!("{}{DRAFT_SUFFIX}", local(location));
    write(&draft, bytes)?;
    fs::rename(&draft, local(location)).map_err(|error| failed("replace", location, error))
}

/// Makes files, or the names in folders, durable.
pub fn sync<'a>(locations: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let mut on_disk = Vec::new();
    for location in locations {
        match mounts::object(location)? {
            Some(object) => object.uploaded()?,
            None => on_disk.push(local(location)),
        }
    }
    let sync = |location: &str| {
        File::open(location).and_then(|file| file.sync_all()).map_err(|error| failed("sync", location, error))
    };
    parallel_map(on_disk, SYNC_THREADS, sync).map(drop)
}

/// Object storage follows shortly. What cannot be removed is left for a later cleanup.
pub fn remove(location: &str) {
    match mounts::object(location) {
        Ok(Some(object)) => object.remove(),
        _ => remove_now(location).unwrap_or_else(|error| tracing::warn!("{error}")),
    }
}

pub fn remove_now(location: &str) -> Result<()> {
    if let Some(object) = mounts::object(location)? {
        return object.remove_now();
    }
    match fs::remove_file(local(location)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(failed("remove", location, error)),
        _ => Ok(()),
    }
}
