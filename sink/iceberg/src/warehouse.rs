//! One pipeline's part of a warehouse, as any process sees it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_model::{Error, Result, SystemTime};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

use crate::catalog::Catalog;
use crate::checkpoint::{Checkpoint, Head, Record, State, Wanted};
use crate::clock::{Clock, Reading};
use crate::config::WarehouseConfig;
use crate::files::Encodings;
use crate::format::FormatVersion;
use crate::lease::{Holder, Lease};
use crate::optimize::OptimizerSettings;
use crate::place::Place;
use crate::storage::Address;

/// Standbys and waiting commands ask for the holder several times a second, which is too often for a server.
const HOLDER_KEPT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct Warehouse {
    pub(crate) place: Arc<Place>,
    /// The holder that was last seen on a REST catalog, and when.
    seen: Arc<Mutex<Option<(Instant, Holder)>>>,
    pub(crate) format_version: FormatVersion,
    pub(crate) encodings: Encodings,
    pub(crate) states_defaults: bool,
    pub(crate) time_travel: Duration,
    pub(crate) cleanup_after: Duration,
    pub(crate) optimizer: OptimizerSettings,
    pub(crate) pins: crate::follow::Pins,
    pub clock: Clock,
}

impl Warehouse {
    /// A relative location starts at `folder`. Nothing is touched before a lease is taken.
    pub fn new(config: &WarehouseConfig, folder: &Path, pipeline: &str) -> Result<Self> {
        Ok(Self {
            place: Place::of(config, folder, pipeline)?,
            seen: Arc::default(),
            format_version: config.format_version.unwrap_or_default(),
            states_defaults: config.column_defaults == Some(true) && config.format_version >= Some(FormatVersion::V3),
            encodings: config.encodings.unwrap_or_default(),
            time_travel: config.time_travel(),
            cleanup_after: config.cleanup_after(),
            optimizer: config.optimizer(),
            pins: Default::default(),
            clock: Clock::new(Arc::new(SystemTime)),
        })
    }

    /// Keeps the buffers of uploads to about so many bytes, unless a pipeline with the same storage allows them fewer.
    pub fn limit_uploads(&self, bytes: usize) {
        self.place.access.limit_uploads(bytes);
    }

    /// Every table as of one commit; `None` before the first.
    pub fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        Checkpoint::read(self, None)
    }

    /// As [`Self::checkpoint`], with no request for the parts and tables that no commit has written since an earlier one. So it
    /// lacks what another engine has done to those meanwhile.
    pub fn checkpoint_after(&self, earlier: Option<&Checkpoint>) -> Result<Option<Checkpoint>> {
        Checkpoint::read(self, earlier)
    }

    /// That of [`Self::checkpoint`], with no table's files read.
    pub fn state(&self) -> Result<State> {
        let head = Head::read(self, &|_| false, Wanted::Engine)?;
        Ok(head
            .map(|head| State { root: head.record.state, parts: head.engine.into_iter().collect() })
            .unwrap_or_default())
    }

    /// Corrects [`Self::clock`] by the source and the last checkpoint. To be called before a writer is opened.
    pub fn set_clock(&self, reading: Reading) -> Result<()> {
        // A checkpoint that has no floor was stamped by one clock alone, which may have been ahead.
        let latest = self.clock.machine_time().max(reading.time().unwrap_or_default());
        let floor = |record: Record| record.time_passed.unwrap_or(record.committed_at.min(latest));
        self.clock.correct(reading, Head::read(self, &|_| false, Wanted::None)?.map(|head| floor(head.record)));
        Ok(())
    }

    /// Refuses to write an earlier format version than the last commit did.
    pub(crate) fn check_format_version(&self, last: &Record) -> Result<()> {
        let (stored, asked) = (u8::from(last.table_format), u8::from(self.format_version));
        if asked >= stored {
            return Ok(());
        }
        let what = format!("the tables have Iceberg's format version {stored}, and cannot go back to {asked}");
        Err(Error::config(what).remedy(format!(
            "set `warehouse.format_version: {stored}`, or copy the source into another `warehouse.location`"
        )))
    }

    /// Who holds the lease, if they are alive.
    pub fn holder(&self) -> Result<Option<Holder>> {
        if let Some((_, holder)) = self.seen.lock().as_ref().filter(|(at, _)| at.elapsed() < HOLDER_KEPT) {
            return Ok(Some(holder.clone()));
        }
        let holder = Lease::holder(self)?;
        *self.seen.lock() = holder.clone().filter(|_| self.place.is_rest()).map(|holder| (Instant::now(), holder));
        Ok(holder)
    }

    /// `None` while another holds the lease. Once it is taken, no earlier holder can commit.
    pub fn try_lease(&self, who: &str) -> Result<Option<Lease>> {
        Lease::try_take(self, who, 0)
    }

    /// Leaves a command for the present holder of the lease. No later holder sees it.
    pub fn post(&self, command: &Value) -> Result<i64> {
        let catalog = self.create_catalog()?;
        catalog.mailbox().post(catalog.lease()?.map_or(0, |grant| grant.token), &command.to_string())
    }

    /// Takes the reply to a command, if there is one yet.
    pub fn collect(&self, id: i64) -> Result<Option<Value>> {
        let Some(catalog) = self.open_catalog()? else { return Ok(None) };
        let Some(reply) = catalog.mailbox().reply(id)? else { return Ok(None) };
        catalog.mailbox().remove(id)?;
        serde_json::from_str(&reply).map_err(Error::bug)
    }

    pub fn withdraw(&self, id: i64) -> Result<()> {
        self.open_catalog()?.map_or(Ok(()), |catalog| catalog.mailbox().remove(id))
    }

    /// The store of a URL's bucket, with the settings of `warehouse.storage`; or the disk, for `file:`.
    pub fn object_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if url.scheme() == "file" {
            return Ok(Arc::new(LocalFileSystem::new()));
        }
        let address = Address::parse(&url[..url::Position::AfterPath]).map_err(|why| {
            Error::config(format!("a location will not do: {why}"))
                .remedy("name a file, or s3://, gs:// or az://BUCKET/PATH")
        })?;
        Ok(self.place.access.bucket(&address)?.store.clone())
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.place.root()
    }

    /// `None` until some pipeline has taken a lease.
    pub(crate) fn open_catalog(&self) -> Result<Option<Arc<dyn Catalog>>> {
        let Some(catalog) = self.place.catalog(false)? else { return Ok(None) };
        Ok(catalog.is_set_up()?.then_some(catalog))
    }

    /// For those who hold the lease.
    pub(crate) fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        self.place.catalog(true)?.ok_or_else(|| Error::bug("the catalog was not made"))
    }

    pub(crate) fn create_catalog(&self) -> Result<Arc<dyn Catalog>> {
        let catalog = self.catalog()?;
        catalog.set_up().map(|()| catalog)
    }
}
