//! Where a pipeline's files are, and which catalog has its tables.

use std::fmt::{self, Debug};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvia_model::{Error, Result};
use parking_lot::Mutex;

use crate::catalog::{Catalog, CatalogConfig, CatalogType, Postgres, RestCatalog, SqlCatalog, Sqlite};
use crate::config::WarehouseConfig;
use crate::lease::{HeartbeatFile, LockedFile, Presence, Session};
use crate::storage::{self, Access, Address, Cloud, Pin};

/// Those with a catalog server, so that a process keeps one connection and one token however often it opens them.
static SERVED: Mutex<Vec<Arc<Place>>> = Mutex::new(Vec::new());
/// How many of them stay while nothing uses them. A query may name any number of datasets.
const UNUSED_KEPT: usize = 4;

pub struct Place {
    /// A folder or a URL.
    pub location: PathBuf,
    pub access: Arc<Access>,
    pipeline: String,
    host: Host,
    config: WarehouseConfig,
    folder: PathBuf,
}

enum Host {
    File,
    Postgres(Arc<SqlCatalog<Postgres>>),
    Rest(Arc<RestCatalog>),
}

/// Also checks the settings that depend on the location.
fn resolve(config: &WarehouseConfig, folder: &Path) -> Result<PathBuf> {
    let refuse = |what: String, remedy: &str| Error::config(what).remedy(remedy).at(config.location.line);
    let unusable = |what| refuse(what, "name a folder, such as ./warehouse, or s3://, gs:// or az://BUCKET/PATH");
    let location = storage::local(&config.location);
    if storage::is_remote(location) {
        let mut address = Address::parse(location).map_err(|why| unusable(format!("`location` will not do: {why}")))?;
        if location.contains(['?', '#']) {
            return Err(refuse(
                "`location` has a `?` or a `#`".to_owned(),
                "put settings and signatures under `storage`",
            ));
        }
        if let Cloud::Azure { account: account @ None, .. } = &mut address.cloud {
            let missing = || refuse("`location` names no storage account".to_owned(), "set `storage.account`");
            *account = Some(config.storage.azure_account().ok_or_else(missing)?);
        }
        if config.catalog.is_none() {
            let remedy = "add `catalog: { type: rest, url: ... }`, or the same with `type: postgres`";
            return Err(refuse("a warehouse in object storage needs a catalog".to_owned(), remedy));
        }
        return config.storage.check(Some(&address.cloud)).map(|()| address.to_string().into());
    }
    if location.is_empty() {
        return Err(unusable("`location` is empty".to_owned()));
    }
    let location = std::path::absolute(folder.join(location)).map_err(|error| unusable(error.to_string()))?;
    if let Some(file) = location.ancestors().find(|place| place.is_file()) {
        return Err(unusable(format!("{} is a file", file.display())));
    }
    config.storage.check(None).map(|()| location)
}

impl Place {
    /// Touches nothing. Relative paths start at `folder`.
    pub fn of(config: &WarehouseConfig, folder: &Path, pipeline: &str) -> Result<Arc<Self>> {
        let mut served = SERVED.lock();
        let is_it = |it: &&Arc<Self>| it.config == *config && it.folder == folder && it.pipeline == pipeline;
        if let Some(known) = served.iter().find(is_it) {
            return Ok(known.clone());
        }
        let location = resolve(config, folder)?;
        let root = location.join(pipeline).to_string_lossy().into_owned();
        if let Some(catalog) = &config.catalog {
            catalog.check()?;
            catalog.check_fit(pipeline, &root, &config.storage)?;
        }
        let access = if config.catalog.as_ref().is_some_and(CatalogConfig::vends_credentials) {
            Access::with_vending(&config.storage, folder, &root)
        } else {
            Access::with(&config.storage, folder)
        };
        let host = match &config.catalog {
            None => Host::File,
            Some(catalog) if catalog.kind == CatalogType::Postgres => {
                Host::Postgres(SqlCatalog::new(Postgres::new(&catalog.url, folder)?, pipeline).into())
            }
            Some(catalog) => Host::Rest(RestCatalog::new(catalog, pipeline, &root, &access)?.into()),
        };
        let (pipeline, folder) = (pipeline.to_owned(), folder.to_owned());
        let place = Arc::new(Self { location, access, pipeline, host, config: config.clone(), folder });
        let mut excess = served.iter().filter(|it| Arc::strong_count(it) == 1).count().saturating_sub(UNUSED_KEPT);
        served.retain(|it| Arc::strong_count(it) > 1 || excess.checked_sub(1).map(|fewer| excess = fewer).is_none());
        served.extend(config.catalog.as_ref().map(|_| place.clone()));
        Ok(place)
    }

    pub fn root(&self) -> PathBuf {
        self.location.join(&self.pipeline)
    }

    /// The folder that has the checkpoint and the lease. It is the pipeline's, unless only credentials that the catalog
    /// vends are at hand. Then it is a table's, and `None` until that table is made.
    pub fn own_root(&self) -> Result<Option<PathBuf>> {
        let Host::Rest(catalog) = &self.host else { return Ok(Some(self.root())) };
        Ok(catalog.own_root()?.map(PathBuf::from))
    }

    /// As [`Self::own_root`], by what the catalog has said so far.
    pub fn last_own_root(&self) -> Option<PathBuf> {
        let Host::Rest(catalog) = &self.host else { return Some(self.root()) };
        catalog.last_own_root().map(PathBuf::from)
    }

    /// [`Self::own_root`], if that is a table's folder.
    pub fn own_root_elsewhere(&self) -> Result<Option<String>> {
        Ok(self.own_root()?.filter(|own| *own != self.root()).map(|own| own.to_string_lossy().into_owned()))
    }

    /// Relocating reads files before the catalog has their tables, and leaves them in the folders where they are.
    pub fn check_relocatable(&self) -> Result<()> {
        let Some(catalog) = &self.config.catalog else { return Ok(()) };
        let (what, remedy) = if catalog.kind.manages_tables() {
            ("this catalog takes only files in folders of its own", "start the pipeline afresh")
        } else if catalog.vends_credentials() {
            ("vended credentials do not reach files that no table has yet", "run this with `vended_credentials: false`")
        } else if self.own_root_elsewhere()?.is_some() {
            (
                "its checkpoint is in the folder of the table `alluvia_checkpoint`",
                "move the `_checkpoint` there into the pipeline's folder, and drop its tables from the catalog",
            )
        } else {
            return Ok(());
        };
        Err(Error::config(format!("this pipeline cannot be relocated, as {what}")).remedy(remedy).at(catalog.url.line))
    }

    pub fn most_recent_snapshots(&self) -> usize {
        self.config.catalog.as_ref().map_or(usize::MAX, |catalog| catalog.kind.most_recent_snapshots())
    }

    /// The pipeline's folder, with no link or `..` in it.
    pub fn make_root(&self) -> Result<(String, Pin)> {
        let mut root = self.root();
        if !storage::is_remote(&root.to_string_lossy()) {
            root = fs::create_dir_all(&root)
                .and_then(|()| root.canonicalize())
                .map_err(|error| unwritable(&root, &error))?;
        }
        let root = root.into_os_string().into_string().map_err(|root| {
            Error::config(format!("the path {} is not UTF-8", root.display())).remedy("choose another `location`")
        })?;
        Ok((root, self.access.pin(&self.root().to_string_lossy())))
    }

    pub fn catalog_path(&self) -> PathBuf {
        self.location.join("catalog.db")
    }

    pub fn is_rest(&self) -> bool {
        matches!(self.host, Host::Rest(_))
    }

    /// Every use of a warehouse begins here. `None` if the catalog is a file that is absent, and is not to be made.
    pub fn catalog(&self, create: bool) -> Result<Option<Arc<dyn Catalog>>> {
        self.mount();
        Ok(match &self.host {
            Host::Postgres(catalog) => Some(catalog.clone()),
            Host::Rest(catalog) => Some(catalog.clone()),
            Host::File => {
                let path = self.catalog_path();
                let file = if create { Some(Sqlite::create(&path)?) } else { Sqlite::open(&path)? };
                file.map(|file| Arc::new(SqlCatalog::new(file, &self.pipeline)) as _)
            }
        })
    }

    pub fn mount(&self) {
        self.access.mount(&self.root().to_string_lossy());
    }

    pub fn presence(&self) -> Result<Box<dyn Presence>> {
        Ok(match &self.host {
            Host::File => Box::new(LockedFile(self.root())),
            Host::Postgres(catalog) => Box::new(Session { catalog: catalog.clone(), pipeline: self.pipeline.clone() }),
            Host::Rest(_) => {
                let folder = self.own_root()?.unwrap_or_else(|| self.root());
                Box::new(HeartbeatFile(folder.to_string_lossy().into_owned()))
            }
        })
    }

    /// The lines of the file that name the location and the catalog.
    pub fn lines(&self) -> (u64, u64) {
        let location = self.config.location.line;
        (location, self.config.catalog.as_ref().map_or(location, |catalog| catalog.url.line))
    }
}

pub fn unwritable(folder: &Path, error: &std::io::Error) -> Error {
    let error = storage::failed("create", folder.display(), error).cause.what;
    Error::transient(error).remedy("give `location` a folder that this user may write, on a disk with room")
}

impl Debug for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root().fmt(f)
    }
}
