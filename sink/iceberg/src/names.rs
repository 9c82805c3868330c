//! What folders and files are called, and which files are spoken for.
//!
//! Every file's name has a UUID that begins with a fixed mark and the writer's lease token. By that, cleanup tells
//! Alluvia's files from any other engine's, and its own from those of a writer that has taken over. In a merged table,
//! a data file's name begins with the id of the member that its rows belong to.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvia_model::{Error, Result, TableId};
use parking_lot::Mutex;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::catalog::{Catalog, forgotten};
use crate::files::Encodings;
use crate::format::{FormatVersion, TableMetadata};
use crate::stamp::{Grade, Stamp};
use crate::storage;

pub const CHECKPOINT_TABLE: &str = "_checkpoint";
const LEASE_FOLDER: &str = "_lease";
pub const CONDEMNED_SUFFIX: &str = ".unreferenced";
/// A REST catalog's bucket may take only Iceberg's kinds of file, of which statistics alone may have any name.
pub const STRICT_SUFFIX: &str = ".stats";
/// What other engines take for a table's metadata.
pub const METADATA_SUFFIX: &str = ".metadata.json";
/// The metadata of rows that are not published.
const PROGRESS_SUFFIX: &str = ".progress";
/// A layer of the checkpoint's parts.
const LAYER_SUFFIX: &str = ".layer";
/// A file of deletion vectors.
const PUFFIN_SUFFIX: &str = "-deletes.puffin";
const MARK: &str = "a11c0de5";
const UUID_LENGTH: usize = 36;
const MAX_FOLDER_BYTES: usize = 255;

/// Refuses a name that a table of the warehouse cannot have.
pub fn check_table_name(name: &str) -> Result<()> {
    let why = match name {
        "" => "is empty",
        CHECKPOINT_TABLE => "is Alluvia's own",
        _ if table_folder(name).len() > MAX_FOLDER_BYTES => "is too long for a folder",
        _ => return Ok(()),
    };
    Err(Error::config(format!("the table name `{name}` {why}")).remedy("choose another name with `target`"))
}

/// The table's name, with `%XX` for what a path, a URL or a glob would take as more than text.
pub fn table_folder(name: &str) -> String {
    name.char_indices().fold(String::new(), |mut folder, (at, letter)| {
        if letter.is_ascii_control() || "/\\%#?*[]{}:".contains(letter) || (at == 0 && letter == '.') {
            let _ = write!(folder, "%{:02X}", u32::from(letter));
        } else {
            folder.push(letter);
        }
        folder
    })
}

/// Where a holder of the lease and its commands are, beside a REST catalog.
pub fn lease_folder(root: &str) -> String {
    format!("{root}/{LEASE_FOLDER}/metadata")
}

pub fn version_hint(table_location: &str) -> String {
    format!("{table_location}/metadata/version-hint.text")
}

/// Stands for a file by its name alone, so that it does not matter how its folder is spelled.
pub fn name_hash(location: &str) -> u128 {
    xxh3_128(final_name(location).as_bytes())
}

fn final_name(location: &str) -> &str {
    storage::split(location).1.trim_end_matches(storage::DRAFT_SUFFIX)
}

pub fn is_layer(location: &str) -> bool {
    location.trim_end_matches(STRICT_SUFFIX).ends_with(LAYER_SUFFIX)
}

/// The number by which an engine with no catalog chooses among metadata files, whoever wrote this one.
pub fn metadata_number(location: &str) -> Option<u64> {
    let name = storage::split(location).1.strip_suffix(METADATA_SUFFIX)?;
    name.trim_start_matches('v').split(['-', '.']).next()?.parse::<u32>().ok().map(u64::from)
}

pub fn is_staged(location: &str) -> bool {
    Origin::of(location).and_then(|origin| origin.stamp).is_some_and(|stamp| stamp.grade == Grade::Staged)
}

/// Where a file's name comes from, if Alluvia made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// Shared by the data files of one sorted run.
    pub uuid: Uuid,
    pub lease_token: u64,
    /// A data file's place in its run.
    pub part: u32,
    pub stamp: Option<Stamp>,
    pub member: Option<TableId>,
}

impl Origin {
    pub fn of(location: &str) -> Option<Self> {
        let name = final_name(location);
        let may_be_strict = |name: &&str| {
            [CONDEMNED_SUFFIX, PROGRESS_SUFFIX, LAYER_SUFFIX, PUFFIN_SUFFIX].iter().any(|it| name.ends_with(it))
        };
        let name = name.strip_suffix(STRICT_SUFFIX).filter(may_be_strict).unwrap_or(name);
        let (prefix, rest) = name.split_at(name.find(MARK)?);
        let (uuid, suffix) = rest.split_at_checked(UUID_LENGTH)?;
        let numbers = |text: &str| text.ends_with('-') && text.bytes().all(|it| it == b'-' || it.is_ascii_digit());
        let stamped = suffix.strip_prefix('-').and_then(Stamp::split_off);
        let member = prefix.strip_suffix('-').and_then(|id| id.parse().ok()).map(TableId);
        let part = match suffix {
            "-deletes.parquet" | PUFFIN_SUFFIX | "-m0.avro" | PROGRESS_SUFFIX | LAYER_SUFFIX => {
                prefix.is_empty().then_some(0)
            }
            METADATA_SUFFIX if prefix.is_empty() => Some(0),
            METADATA_SUFFIX | CONDEMNED_SUFFIX => numbers(prefix).then_some(0),
            ".avro" => numbers(prefix.strip_prefix("snap")?).then_some(0),
            _ => {
                let rest = stamped.map_or(suffix.strip_prefix('-'), |(_, rest)| Some(rest))?;
                rest.strip_suffix(".parquet")?.parse().ok().filter(|_| prefix.is_empty() || member.is_some())
            }
        }?;
        let uuid = Uuid::try_parse(uuid).ok()?;
        let (_, high, low, _) = uuid.as_fields();
        let stamp = stamped.map(|(stamp, _)| stamp);
        Some(Self { uuid, lease_token: u64::from(high) << 12 | u64::from(low & 0xfff), part, stamp, member })
    }
}

/// The files that one writer may still need, whether or not a snapshot names them. Cleanup spares them.
#[derive(Clone, Default)]
pub struct Holds(Arc<Mutex<HashSet<u128>>>);

impl Holds {
    pub fn names(&self) -> HashSet<u128> {
        self.0.lock().clone()
    }

    pub fn hold(&self, location: String) -> Held {
        self.0.lock().insert(name_hash(&location));
        Held { location, holds: self.clone(), committed: false.into() }
    }
}

/// A file's location. Dropping it removes the file, unless a commit may have named it.
pub struct Held {
    location: String,
    holds: Holds,
    committed: AtomicBool,
}

impl Held {
    pub fn location(&self) -> &str {
        &self.location
    }

    pub fn is_committed(&self) -> bool {
        self.committed.load(Ordering::Acquire)
    }

    pub fn mark_committed(&self) {
        self.committed.store(true, Ordering::Release);
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if !self.is_committed() {
            storage::remove(&self.location);
        }
        self.holds.0.lock().remove(&name_hash(&self.location));
    }
}

/// The folders of one writer's tables.
#[derive(Clone)]
pub struct Folders {
    pub root: String,
    pub lease_token: u64,
    pub holds: Holds,
    /// The local folder for what outgrows memory while data files are written.
    pub scratch: Arc<Path>,
    /// What published tables are written as, at least.
    pub format_version: FormatVersion,
    pub encodings: Encodings,
    /// Whether names must be those that a REST catalog's bucket takes.
    is_strict: bool,
    /// The folders that the catalog chose, by the name that each would have had under the root.
    chosen: Arc<Mutex<BTreeMap<String, String>>>,
    /// Vended credentials do not reach it.
    can_list_root: bool,
}

impl Folders {
    pub fn new(root: String, lease_token: u64, is_strict: bool) -> Self {
        let scratch = std::env::temp_dir().into();
        let (holds, format_version, encodings, chosen) = Default::default();
        Self { root, lease_token, holds, scratch, format_version, encodings, is_strict, chosen, can_list_root: true }
    }

    /// Puts the checkpoint in this folder, where the root has no files of Alluvia's own.
    pub fn with_own_root(self, own_root: Option<&str>) -> Self {
        let checkpoint = own_root.map(|own| (CHECKPOINT_TABLE.to_owned(), format!("{own}/{CHECKPOINT_TABLE}")));
        self.chosen.lock().extend(checkpoint);
        Self { can_list_root: own_root.is_none(), ..self }
    }

    /// As [`Catalog::reserve`]. From then on the table's files go where the catalog says.
    pub fn reserve(&self, catalog: &dyn Catalog, table_name: &str) -> Result<Option<TableMetadata>> {
        let name = table_folder(table_name);
        let reserved = catalog.reserve(table_name, &format!("{}/{name}", self.root))?;
        self.chosen.lock().extend(reserved.as_ref().map(|metadata| (name, metadata.location().to_owned())));
        Ok(reserved)
    }

    /// As [`Self::reserve`], for a table that the checkpoint may lack. Where the root cannot be read, only a table's own
    /// folder shows that it belongs to a warehouse which the catalog has forgotten. Cleanup must never see that one.
    pub fn reserve_new(&self, catalog: &dyn Catalog, table_name: &str) -> Result<Option<TableMetadata>> {
        let name = table_folder(table_name);
        if !self.can_list_root
            && !self.chosen.lock().contains_key(&name)
            && let Some(made) = catalog.reserve(table_name, &format!("{}/{name}", self.root))?
            && made.last_sequence_number == 0
            && storage::size(&version_hint(made.location()))?.is_some()
        {
            return Err(forgotten(&self.root));
        }
        self.reserve(catalog, table_name)
    }

    /// Where the root cannot be listed, learns the folders of the tables that were made and never committed.
    pub fn find_uncommitted(&self, catalog: &dyn Catalog, committed: &[&str]) -> Result<()> {
        let names = if self.can_list_root { Vec::new() } else { catalog.reserved(committed)? };
        names.iter().try_for_each(|name| self.reserve_new(catalog, name).map(drop))
    }

    /// What [`Self::named`] takes.
    pub fn names(&self) -> Result<BTreeSet<String>> {
        let listed = if self.can_list_root { storage::list(&self.root)? } else { Vec::new() };
        Ok(listed.into_iter().chain(self.chosen.lock().keys().cloned()).collect())
    }

    pub fn of(&self, table_name: &str) -> Folder {
        self.named(&table_folder(table_name))
    }

    pub fn named(&self, folder: &str) -> Folder {
        let location =
            self.chosen.lock().get(folder).cloned().unwrap_or_else(|| format!("{}/{folder}", self.root)).into();
        Folder {
            location,
            lease_token: self.lease_token,
            holds: self.holds.clone(),
            scratch: self.scratch.clone(),
            encodings: self.encodings,
            is_strict: self.is_strict,
            member: None,
        }
    }
}

/// Names new files in one table's folder.
#[derive(Clone)]
pub struct Folder {
    pub location: Arc<str>,
    lease_token: u64,
    holds: Holds,
    pub scratch: Arc<Path>,
    pub encodings: Encodings,
    /// Its metadata files then have no numbers.
    pub is_strict: bool,
    /// Whose data files it names, in a merged table.
    pub member: Option<TableId>,
}

impl Folder {
    /// A version 8 UUID: the mark, 28 bits of the lease token, and 62 random bits.
    pub fn uuid(&self) -> String {
        let (high, low) = (self.lease_token >> 12 & 0xffff, self.lease_token & 0xfff);
        format!("{MARK}-{high:04x}-8{low:03x}{}", &Uuid::new_v4().to_string()[18..])
    }

    pub fn data_file(&self, run: &str, part: usize) -> Held {
        let member = self.member.map(|id| format!("{}-", id.0)).unwrap_or_default();
        self.hold(format_args!("data/{member}{run}-{part}.parquet"))
    }

    pub fn delete_file(&self) -> Held {
        self.hold(format_args!("data/{}-deletes.parquet", self.uuid()))
    }

    /// A strict bucket takes a Puffin file only as statistics, which are among the metadata.
    pub fn puffin_file(&self) -> Held {
        let part = if self.is_strict { "metadata" } else { "data" };
        self.hold(format_args!("{part}/{}{PUFFIN_SUFFIX}{}", self.uuid(), self.strict_suffix()))
    }

    pub fn manifest(&self) -> Held {
        self.hold(format_args!("metadata/{}-m0.avro", self.uuid()))
    }

    pub fn manifest_list(&self, snapshot_id: i64) -> Held {
        self.hold(format_args!("metadata/snap-{snapshot_id}-1-{}.avro", self.uuid()))
    }

    pub fn metadata(&self, version: u64) -> Held {
        let version = if self.is_strict { String::new() } else { format!("{version:05}-") };
        self.hold(format_args!("metadata/{version}{}{METADATA_SUFFIX}", self.uuid()))
    }

    pub fn progress(&self) -> Held {
        self.hold(format_args!("metadata/{}{PROGRESS_SUFFIX}{}", self.uuid(), self.strict_suffix()))
    }

    pub fn layer(&self) -> Held {
        self.hold(format_args!("metadata/{}{LAYER_SUFFIX}{}", self.uuid(), self.strict_suffix()))
    }

    pub fn condemned_list(&self, now_ms: i64) -> String {
        format!("{}/metadata/{now_ms}-{}{CONDEMNED_SUFFIX}{}", self.location, self.uuid(), self.strict_suffix())
    }

    fn strict_suffix(&self) -> &'static str {
        if self.is_strict { STRICT_SUFFIX } else { "" }
    }

    fn hold(&self, path: std::fmt::Arguments<'_>) -> Held {
        self.holds.hold(format!("{}/{path}", self.location))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_alluvia_makes_have_an_origin() {
        let place = tempfile::tempdir().unwrap();
        let folder = Folders::new(place.path().display().to_string(), 70_000, false).of("t");
        let data = folder.data_file(&folder.uuid(), 3);
        for held in [
            &data,
            &folder.delete_file(),
            &folder.puffin_file(),
            &folder.manifest(),
            &folder.manifest_list(9),
            &folder.metadata(7),
            &folder.layer(),
        ] {
            assert_eq!(Origin::of(held.location()).unwrap().lease_token, 70_000);
            let name = storage::split(held.location()).1;
            for other in [format!("{name}.bak"), format!("copy of {name}"), name.replace(MARK, "0b5e55ed")] {
                assert_eq!(Origin::of(&other), None, "{other}");
            }
        }
        assert_eq!(Origin::of(data.location()).unwrap().part, 3);
    }

    #[test]
    fn a_table_name_stays_one_folder_inside_the_warehouse() {
        assert_eq!(table_folder("../a/b%2F"), "%2E.%2Fa%2Fb%252F");
        assert_eq!(table_folder("Größe.x y"), "Größe.x y");
        assert!(check_table_name("_checkpoint").is_err());
        assert!(check_table_name(&"/".repeat(100)).is_err());
    }
}
