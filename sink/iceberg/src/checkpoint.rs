//! `_checkpoint`: an Iceberg table with no rows, whose properties hold all that a restart needs.
//!
//! It moves in the same catalog transaction as the tables, and having no snapshots it has none to expire. What
//! grows with the tables is in [`parts`], so that a commit writes only what it changes.

mod keys;
pub mod parts;
pub mod past;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use alluvia_model::{Error, ErrorKind, Micros, Result, SharedMap, TableId, TableRef, TableSpec, edit_hint};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::keys::Keys;
use self::parts::{Changes, LazyText, Parts, Texts};
use crate::catalog::{Catalog, Pointers, forgotten};
use crate::conversion::Conversion;
use crate::defaults::Defaults;
use crate::format::{FormatVersion, TableMetadata};
use crate::member::MemberRecord;
use crate::names::{CHECKPOINT_TABLE, version_hint};
use crate::shape::Shape;
use crate::storage;
use crate::threads::parallel_map;
use crate::view::{TableStats, TableView};
use crate::warehouse::Warehouse;

const FORMAT_PROPERTY: &str = "alluvia.format-version";
const FORMAT_VERSION: &str = "3";
/// Versions 1 and 2 have no parts, as all is in their record. Version 1 has no withheld versions and no merged tables.
const READABLE_VERSIONS: [&str; 3] = ["1", "2", FORMAT_VERSION];
const RECORD_PROPERTY: &str = "alluvia.checkpoint";
/// What the keys of the parts begin with.
const TABLE: &str = "table/";
const UNPUBLISHED: &str = "unpublished/";
pub const ENGINE: &str = "engine/";

/// What the engine keeps in the checkpoint.
#[derive(Clone, Default)]
pub struct State {
    pub root: Value,
    pub parts: SharedMap<String, String>,
}

/// The next [`State`].
#[derive(Default)]
pub struct StateChange {
    /// Every commit writes all of it.
    pub root: Value,
    /// `None` removes a part. No text may be empty.
    pub parts: BTreeMap<String, Option<LazyText>>,
    /// Whether all other parts are removed, or stay as they are.
    pub is_whole: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    pub sequence: u64,
    pub committed_at: Micros,
    /// The floor of the [`crate::Clock`].
    pub time_passed: Option<Micros>,
    pub lease_token: u64,
    /// The `warehouse.format_version` that it was written under.
    #[serde(default, skip_serializing_if = "FormatVersion::is_default")]
    pub table_format: FormatVersion,
    /// Each is stored as a part.
    #[serde(default, skip_serializing)]
    pub tables: Vec<TableRecord>,
    /// Generations that are still being filled, and the withheld versions of published ones. The catalog does not know
    /// their metadata. Each is stored as a part.
    #[serde(default, skip_serializing)]
    pub unpublished: Vec<TableRecord>,
    /// The root of the engine's [`State`].
    pub state: Value,
    /// The names of the files that have the parts, beside this one.
    #[serde(default)]
    pub layers: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TableRecord {
    pub name: String,
    pub table: TableRef,
    pub spec: TableSpec,
    pub field_ids: Vec<i32>,
    #[serde(default, skip_serializing_if = "Defaults::is_empty")]
    pub defaults: Defaults,
    pub metadata: String,
    pub snapshot_id: Option<i64>,
    pub stats: TableStats,
    /// Of a merged table, the one whose columns changed last first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberRecord>,
    /// Only of a version that is not published.
    #[serde(default, skip_serializing_if = "Conversion::is_empty")]
    pub conversion: Conversion,
    /// Only its conversion, or its being partial, keeps this version from readers. So it is the table itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_conversion: bool,
}

pub fn unpublished_key(table: TableRef) -> String {
    format!("{UNPUBLISHED}{}/{}", table.id.0, table.generation)
}

impl TableRecord {
    pub fn store_in(&self, parts: &mut Changes, is_published: bool) {
        let key = if is_published { format!("{TABLE}{}", self.name) } else { unpublished_key(self.table) };
        parts.insert(key, LazyText::json(self.clone()));
    }

    pub fn shape(&self) -> Result<Arc<Shape>> {
        let shape = Shape::new(self.spec.clone(), self.field_ids.clone())?.with_defaults(&self.defaults)?;
        Ok(shape.with_conversion(&self.conversion))
    }

    /// The table as the catalog has it, which is later than this record if another engine has changed it.
    pub fn current<'a>(&self, pointers: &'a Pointers) -> Result<&'a String> {
        pointers.get(&self.name).ok_or_else(|| {
            Error::recopy(format!("another engine has dropped the table `{}`, or files that it needs", self.name))
                .remedy("copy it again with `alluvia reload`")
        })
    }
}

impl Record {
    /// Where it has the wanted tables.
    pub fn pointers(&self, is_wanted: &dyn Fn(&TableRecord) -> bool) -> Pointers {
        self.tables.iter().filter(|it| is_wanted(it)).map(|it| (it.name.clone(), it.metadata.clone())).collect()
    }

    pub fn store_in(&self, metadata: &mut TableMetadata) -> Result<()> {
        metadata.properties.insert(FORMAT_PROPERTY.to_owned(), FORMAT_VERSION.to_owned());
        metadata.properties.insert(RECORD_PROPERTY.to_owned(), serde_json::to_string(self).map_err(Error::bug)?);
        Ok(())
    }

    fn load_from(metadata: &TableMetadata, location: &str) -> Result<Self> {
        let property = |name| metadata.properties.get(name).map_or("", String::as_str);
        let format = property(FORMAT_PROPERTY);
        if !READABLE_VERSIONS.contains(&format) {
            let what = format!("{location} has checkpoint format `{format}`, and this Alluvia reads {FORMAT_VERSION}");
            return Err(Error::fatal(what).remedy("use the version of Alluvia that wrote it, or a later one"));
        }
        serde_json::from_str(property(RECORD_PROPERTY)).map_err(|error| storage::damaged(location, error))
    }
}

/// Which parts of a checkpoint are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wanted {
    None,
    Tables,
    Engine,
    All,
}

/// What the catalog said at one moment, and the checkpoint that it pointed to.
pub struct Head {
    pub pointers: Pointers,
    pub metadata: TableMetadata,
    pub record: Record,
    pub parts: Parts,
    /// The engine's parts.
    pub engine: Texts,
}

impl Head {
    /// The checkpoint in this file, with no pointers.
    pub fn at(location: &str, wanted: Wanted) -> Result<Self> {
        let mut metadata = TableMetadata::read(location)?;
        let mut record = Record::load_from(&metadata, location)?;
        let is_wanted = |key: &str| match wanted {
            Wanted::None => false,
            Wanted::Tables => !key.starts_with(ENGINE),
            Wanted::Engine => key.starts_with(ENGINE),
            Wanted::All => true,
        };
        let layers = if wanted == Wanted::None { &[] } else { &record.layers[..] };
        let (parts, texts) = Parts::read(location, &mut metadata, layers, &is_wanted)?;
        let mut engine = Texts::new();
        for (key, text) in texts {
            if let Some(own) = key.strip_prefix(ENGINE) {
                engine.insert(own.to_owned(), text);
            } else {
                let tables = if key.starts_with(TABLE) { &mut record.tables } else { &mut record.unpublished };
                tables.push(serde_json::from_str(&text).map_err(|error| storage::damaged(location, error))?);
            }
        }
        Ok(Self { pointers: Pointers::new(), metadata, record, parts, engine })
    }

    /// May leave out the pointers of the tables that are not wanted.
    pub fn read(
        warehouse: &Warehouse,
        is_wanted: &dyn Fn(&TableRecord) -> bool,
        wanted: Wanted,
    ) -> Result<Option<Self>> {
        let found = read_latest(warehouse, |location| {
            Self::at(location, wanted).map(|head| (head.record.pointers(is_wanted), head))
        })?;
        Ok(found.map(|(pointers, head)| Self { pointers, ..head }))
    }
}

/// Has `read` take the checkpoint file that the catalog points to, and say where that has the wanted tables. Gives
/// where the catalog had them at the same moment.
fn read_latest<T>(
    warehouse: &Warehouse,
    read: impl Fn(&str) -> Result<(Pointers, T)>,
) -> Result<Option<(Pointers, T)>> {
    let (mut failed_at, mut was_written) = (None, false);
    loop {
        let catalog = warehouse.open_catalog()?;
        let view = catalog.as_deref().map(Catalog::view).transpose()?;
        let Some((location, view)) = view.and_then(|view| Some((view.checkpoint()?.to_owned(), view))) else {
            if was_written {
                return Err(forgotten(&warehouse.root().to_string_lossy()));
            }
            // If it is there, the first commit may have landed since the catalog was read.
            let Some(own_root) = warehouse.place.own_root()? else { return Ok(None) };
            let hint = |root: &Path| version_hint(&root.join(CHECKPOINT_TABLE).to_string_lossy());
            // One that began with vended credentials has it in the ledger's folder, where a table bucket refuses to look.
            was_written = storage::size(&hint(&own_root))?.is_some()
                || storage::exists(&hint(&own_root.join("alluvia_checkpoint")));
            if was_written { continue } else { return Ok(None) }
        };
        check_place(warehouse, &location)?;
        // Before the tables, of which there may be so many that this file is pruned meanwhile.
        match read(&location) {
            Ok((recorded, found)) => return Ok(Some((view.pointers(&recorded)?, found))),
            Err(error) if error.kind == ErrorKind::Fatal => return Err(error),
            Err(error) if failed_at.as_ref() == Some(&location) => return Err(lost(error)),
            // Later commits may have pruned it since the catalog was read.
            Err(_) => failed_at = Some(location),
        }
    }
}

/// Iceberg's metadata has absolute paths, so a copy of a warehouse would read, and clean up, the original's files.
fn check_place(warehouse: &Warehouse, checkpoint: &str) -> Result<()> {
    let written_at = Path::new(storage::local(checkpoint)).ancestors().nth(3).unwrap_or(Path::new(checkpoint));
    let here = warehouse.place.own_root()?.unwrap_or_else(|| warehouse.root());
    if written_at == here || written_at.canonicalize().is_ok_and(|there| here.canonicalize().ok() == Some(there)) {
        return Ok(());
    }
    let (here, there) = (here.display(), written_at.display());
    Err(Error::fatal(format!("the catalog has this pipeline at {there}, and not at {here}"))
        .remedy("if its files were moved or copied, run `alluvia relocate`; or else correct `warehouse.location`"))
}

fn lost(error: Error) -> Error {
    if error.kind == ErrorKind::Transient {
        return error;
    }
    Error::fatal(error.cause.what).remedy("restore the warehouse from a backup and run `alluvia relocate`")
}

/// Every table of a pipeline as of one commit.
#[derive(Clone, Default)]
pub struct Checkpoint {
    pub sequence: u64,
    pub committed_at: Micros,
    /// What the engine gave to [`crate::Sink::seal`].
    pub state: State,
    tables: SharedMap<String, Arc<Unparsed>>,
    keys: Keys,
}

/// Metadata files are pruned within a few commits, so they are read at once and parsed when needed.
struct Unparsed {
    record: TableRecord,
    metadata: Result<Bytes>,
    /// The checkpoint's own location for it, where `record` has the catalog's.
    recorded: String,
    /// Shared by the views of its members, which would otherwise each read all its manifests.
    whole: OnceLock<TableView>,
}

impl Unparsed {
    fn new(record: TableRecord, metadata: Result<Bytes>) -> Self {
        Self { recorded: record.metadata.clone(), record, metadata, whole: OnceLock::new() }
    }

    /// For a later record of the same metadata.
    fn described_by(&self, record: TableRecord) -> Arc<Self> {
        let mut table = Self::new(record, self.metadata.clone());
        table.record.metadata.clone_from(&self.record.metadata);
        Arc::new(table)
    }
}

impl Checkpoint {
    /// The parts and tables that no commit has written since `earlier` are taken from that.
    pub(crate) fn read(warehouse: &Warehouse, earlier: Option<&Self>) -> Result<Option<Self>> {
        // An older format has no parts, so nothing would say which of its tables have gone.
        let earlier = earlier.filter(|it| !it.keys.is_empty()).cloned().unwrap_or_default();
        let found = read_latest(warehouse, |location| {
            let (next, unread) = earlier.follow(location)?;
            Ok((unread.iter().map(|it| (it.name.clone(), it.metadata.clone())).collect(), (next, unread)))
        })?;
        let Some((pointers, (mut next, unread))) = found else { return Ok(None) };
        next.tables.extend(parallel_map(unread, storage::readers(&warehouse.root().to_string_lossy()), |record| {
            let location = record.current(&pointers).cloned();
            let mut table = Unparsed::new(record, location.clone().and_then(|location| storage::read(&location)));
            if let Ok(location) = location {
                table.record.metadata = location;
            }
            Ok((table.record.name.clone(), Arc::new(table)))
        })?);
        Ok(Some(next))
    }

    /// The checkpoint in this file, and the tables whose metadata has yet to be read for it.
    fn follow(&self, location: &str) -> Result<(Self, Vec<TableRecord>)> {
        let mut metadata = TableMetadata::read(location)?;
        let Record { sequence, committed_at, state, layers, tables, .. } = Record::load_from(&metadata, location)?;
        let (keys, changes) = self.keys.follow(location, &mut metadata, &layers)?;
        let state = State { root: state, parts: self.state.parts.clone() };
        let mut next = Self { sequence, committed_at, state, tables: self.tables.clone(), keys };
        let failed = self.tables.values().filter(|table| table.metadata.is_err());
        let failed = failed.map(|table| TableRecord { metadata: table.recorded.clone(), ..table.record.clone() });
        let mut unread: BTreeMap<_, _> = failed.chain(tables).map(|it| (it.name.clone(), it)).collect();
        for (key, text) in changes {
            match (key.strip_prefix(ENGINE), key.strip_prefix(TABLE)) {
                (Some(own), _) if text.is_empty() => drop(next.state.parts.remove(own)),
                (Some(own), _) => next.state.parts.set(own.to_owned(), text),
                (_, Some(name)) if text.is_empty() => drop((next.tables.remove(name), unread.remove(name))),
                (_, Some(name)) => {
                    let record: TableRecord =
                        serde_json::from_str(&text).map_err(|error| storage::damaged(location, error))?;
                    match self.tables.get(name).filter(|it| it.recorded == record.metadata && it.metadata.is_ok()) {
                        Some(known) => next.tables.insert(name.to_owned(), known.described_by(record)),
                        None => drop(unread.insert(name.to_owned(), record)),
                    }
                }
                (None, None) => {}
            }
        }
        Ok((next, unread.into_values().collect()))
    }

    /// Whether [`Warehouse::checkpoint_after`] has taken the table over from `earlier` as it was.
    pub fn shares_table(&self, earlier: &Self, name: &str) -> bool {
        self.tables.get(name).zip(earlier.tables.get(name)).is_some_and(|(own, other)| Arc::ptr_eq(own, other))
    }

    pub fn has_table(&self, name: &str) -> bool {
        self.tables.contains_key(name)
    }

    pub fn table_names(&self) -> Vec<String> {
        self.tables.keys().cloned().collect()
    }

    fn unparsed(&self, name: &str) -> Result<&Arc<Unparsed>> {
        self.tables.get(name).ok_or_else(|| {
            Error::config(format!("the warehouse has no table `{name}`"))
                .remedy(edit_hint(name, self.tables.keys().map(String::as_str)))
        })
    }

    pub fn table(&self, name: &str) -> Result<TableView> {
        self.unparsed(name).and_then(|table| TableView::new(&table.record, table.metadata.clone()))
    }

    /// The rows of each member of a merged table.
    pub fn members(&self, name: &str) -> BTreeMap<TableId, u64> {
        let members = self.tables.get(name).into_iter().flat_map(|table| &table.record.members);
        members.map(|member| (member.table.id, member.rows)).collect()
    }

    /// That of [`Self::member`], with no file read.
    pub fn member_spec(&self, name: &str, id: TableId) -> Option<&TableSpec> {
        let record = &self.tables.get(name)?.record;
        Some(record.members.iter().find(|member| member.table.id == id).map_or(&record.spec, |member| &member.spec))
    }

    /// One member's rows and columns, as readers find them in its merged table. A table that is not merged is its own.
    pub fn member(&self, name: &str, id: TableId) -> Result<TableView> {
        let (whole, table) = (self.table(name)?, self.unparsed(name)?);
        let Some(member) = table.record.members.iter().find(|member| member.table.id == id) else { return Ok(whole) };
        table.whole.get_or_init(|| whole).part(member)
    }
}
