//! What the writers of one pipeline share: the committer, the optimizer, and the tables as they were last cut.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvia_model::{Batches, Error, ErrorKind, Result, TableRef, TableSpec};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use crate::catalog::Catalog;
use crate::checkpoint::StateChange;
use crate::commit::{Committer, Seal};
use crate::footprint::Footprint;
use crate::index::IndexStore;
use crate::lease::Lease;
use crate::ledger::{Cut, Ledger};
use crate::names::{Folders, check_table_name};
use crate::optimize::{Effort, Optimizer};
use crate::storage::REQUESTS;
use crate::threads::parallel_map;
use crate::view::TableStats;

/// After a failed commit it must be dropped with all its writers; the next one starts from the last checkpoint.
/// Dropping the last clone stops and joins its threads.
#[derive(Clone)]
pub struct Sink(Arc<Shared>);

struct Shared {
    // Fields drop in order.
    optimizer: Optimizer,
    committer: Committer,
    ledger: Mutex<Ledger>,
    /// The names that were reserved ahead. It is held while the catalog is asked, since two members of one table must
    /// not both ask it to make that.
    reserved: Mutex<BTreeSet<String>>,
    checks_all: AtomicBool,
    footprint: Arc<Footprint>,
    folders: Folders,
    index_folder: PathBuf,
    lease: Arc<Lease>,
}

/// A generation that readers see.
pub struct Published {
    pub table: TableRef,
    pub spec: TableSpec,
    /// What they will see once its files are converted, if that is under way.
    pub next_spec: Option<TableSpec>,
    pub is_damaged: bool,
}

impl Sink {
    /// Takes up the last checkpoint. `memory_bytes` is the optimizer's.
    pub fn open(lease: Arc<Lease>, cache: &Path, memory_bytes: usize) -> Result<Self> {
        let (mut folders, index_folder) = (lease.folders(), cache.join("keys"));
        folders.scratch = cache.into();
        let footprint = Arc::<Footprint>::default();
        let optimizer = Optimizer::start(lease.clone(), folders.clone(), memory_bytes, footprint.clone())?;
        let (committer, recovered) =
            Committer::start(lease.clone(), folders.clone(), memory_bytes, optimizer.commit_listener())?;
        let ledger = Ledger::recover(recovered, footprint.clone());
        let versions = ledger
            .entries()
            .iter()
            .filter_map(|(table, it)| Some((*table, it.progress.as_ref().or(it.visible.as_ref())?)));
        IndexStore::sweep(&index_folder, versions.map(|(table, version)| (table, &*version.shape)))?;
        let (ledger, (reserved, checks_all)) = (ledger.into(), Default::default());
        Ok(Self(Arc::new(Shared {
            optimizer,
            committer,
            ledger,
            footprint,
            reserved,
            checks_all,
            folders,
            index_folder,
            lease,
        })))
    }

    /// From now on its buffers make room, within so many bytes, for the tables' lists of files and deleted rows.
    pub fn set_memory_limit(&self, bytes: usize) {
        self.0.footprint.set_limit(bytes);
    }

    /// What those lists leave of a share of that limit.
    pub fn fit_memory(&self, share: usize) -> usize {
        self.0.footprint.fit(share)
    }

    pub(crate) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.0.ledger.lock()
    }

    /// Fails if another process has the lease by now. It is for a step outside the warehouse, which no commit fences.
    pub fn confirm_lease(&self) -> Result<()> {
        self.0.lease.confirm()
    }

    pub(crate) fn optimizer(&self) -> &Optimizer {
        &self.0.optimizer
    }

    pub(crate) fn folders(&self) -> &Folders {
        &self.0.folders
    }

    pub(crate) fn states_defaults(&self) -> bool {
        self.0.lease.warehouse.states_defaults
    }

    pub(crate) fn index_folder(&self) -> &Path {
        &self.0.index_folder
    }

    /// Makes sure that the pipeline may write a table of this name.
    pub(crate) fn reserve(&self, name: &str) -> Result<()> {
        check_table_name(name)?;
        let (mut reserved, catalog) = (self.0.reserved.lock(), self.0.lease.warehouse.catalog()?);
        if reserved.remove(name) {
            return Ok(());
        }
        let is_new = self.ledger().published(name).next().is_none();
        if is_new {
            catalog.check_free(name)?;
        }
        self.make_table(&*catalog, name)
    }

    /// New columns get ids after those that the catalog has given out.
    fn make_table(&self, catalog: &dyn Catalog, name: &str) -> Result<()> {
        if let Some(reserved) = self.0.folders.reserve_new(catalog, name)? {
            let mut ledger = self.ledger();
            let fields = ledger.fields(name);
            fields.last_id = fields.last_id.max(reserved.last_column_id);
        }
        Ok(())
    }

    /// Has a REST catalog make these tables side by side, which [`crate::Writer::create`] would do one by one. That is
    /// left to report a name that cannot be had.
    pub fn reserve_ahead(&self, names: BTreeSet<String>) -> Result<()> {
        let Shared { lease, reserved, .. } = &*self.0;
        if !lease.warehouse.place.is_rest() {
            return Ok(());
        }
        let (mut reserved, catalog) = (reserved.lock(), lease.warehouse.catalog()?);
        reserved.retain(|name| !names.contains(name));
        let names = names.into_iter().filter(|name| check_table_name(name).is_ok()).collect();
        let made = parallel_map(names, REQUESTS, |name: String| match self.make_table(&*catalog, &name) {
            Err(error) if error.kind == ErrorKind::Transient => Err(error),
            made => Ok(made.is_ok().then_some(name)),
        })?;
        reserved.extend(made.into_iter().flatten());
        Ok(())
    }

    /// Calls for a commit that fails if another engine has changed any table, even one that the commit leaves alone.
    pub fn check_all_tables(&self) {
        self.0.checks_all.store(true, Ordering::Relaxed);
    }

    /// Published or not.
    pub fn generations(&self) -> BTreeSet<TableRef> {
        self.ledger().entries().keys().copied().collect()
    }

    pub fn has_generation(&self, table: TableRef) -> bool {
        self.ledger().entries().contains_key(&table)
    }

    /// Rises whenever [`Self::generations`] loses one.
    pub fn removals(&self) -> u64 {
        self.ledger().removals()
    }

    /// For the copies that no writer will take up again.
    pub fn retain_unpublished(&self, is_wanted: impl Fn(TableRef) -> bool) {
        self.ledger().retain_unpublished(is_wanted);
    }

    /// What readers see under a name: one generation, or the members of a merged table.
    pub fn published(&self, name: &str) -> Vec<Published> {
        let ledger = self.ledger();
        let published = ledger.published(name).map(|(table, version)| {
            let (entry, spec) = (&ledger.entries()[&table], version.shape.spec.clone());
            let next_spec = entry.unfinished().map(|next| next.shape.spec.clone());
            Published { table, spec, next_spec, is_damaged: entry.damage.is_some() }
        });
        published.collect()
    }

    /// The generation that has a name to itself, if one has.
    pub fn unmerged(&self, name: &str) -> Option<TableRef> {
        self.ledger().published(name).next().filter(|(_, it)| !it.shape.spec.layout.is_member()).map(|(table, _)| table)
    }

    /// Whether [`Self::scan`] is ahead of readers, who wait for a conversion. It never is in a merged table.
    pub fn is_ahead(&self, name: &str) -> bool {
        self.ledger().converting(name).is_some()
    }

    /// Of the table that readers see under a name, or of the one that [is ahead](Self::is_ahead) of them.
    pub fn spec(&self, name: &str) -> Option<TableSpec> {
        let ledger = self.ledger();
        Some(ledger.converting(name).map(|it| it.shape.clone()).or_else(|| ledger.shape(name))?.spec.clone())
    }

    /// The given columns of the table that [`Self::spec`] describes.
    pub fn scan(&self, name: &str, columns: &[usize]) -> Result<Batches> {
        let ledger = self.ledger();
        ledger.published(name).find_map(|(table, _)| ledger.entries()[&table].damage.clone()).map_or(Ok(()), Err)?;
        let version = ledger.converting(name).cloned().or_else(|| ledger.version(name));
        Ok(version.ok_or_else(|| Error::bug(format!("`{name}` is not published")))?.scan(columns))
    }

    /// Takes a member out of its merged table at the next seal. It must not be the only one, and no writer may have it.
    pub fn remove_member(&self, table: TableRef) -> Result<()> {
        self.ledger().remove_member(table)
    }

    /// The next seal publishes it.
    pub fn accept(&self, cut: Cut) -> Result<()> {
        self.ledger().accept(cut)
    }

    /// Hands the accepted cuts and `state` to the committer, and returns at once. Commits land in order, and each is
    /// answered when it is durable.
    pub fn seal(&self, state: StateChange) -> Result<oneshot::Receiver<Result<()>>> {
        let (tables, unpublished, cuts_with_rewrites) = self.ledger().seal();
        self.0.optimizer.seal(self.0.committer.has_expired_snapshots(), cuts_with_rewrites);
        let checks_all = self.0.checks_all.swap(false, Ordering::Relaxed);
        self.0.committer.submit(Seal { tables, unpublished, state, checks_all })
    }

    /// Whether a seal now would do more than store the engine's state.
    pub fn has_changes(&self) -> bool {
        let Shared { committer, checks_all, .. } = &*self.0;
        self.ledger().has_changes() || committer.has_expired_snapshots() || checks_all.load(Ordering::Relaxed)
    }

    pub fn set_effort(&self, effort: Effort) {
        self.0.optimizer.set_effort(effort);
    }

    /// Whether finished rewrites wait for their writers' next cuts.
    pub fn has_rewrites(&self) -> bool {
        self.0.optimizer.has_rewrites(|_| true)
    }

    /// Whether work at the present effort is running, remains, or waits for a cut, a seal or its commit.
    pub fn is_optimizing(&self) -> bool {
        let Shared { optimizer, committer, .. } = &*self.0;
        optimizer.is_busy() || (optimizer.effort() != Effort::Off && committer.has_expired_snapshots())
    }

    /// The optimizer's last failure since the effort was set. It logs each one, and tries again later.
    pub fn take_optimizer_failure(&self) -> Option<Error> {
        self.0.optimizer.take_failure()
    }

    /// Whether any generation was found unusable.
    pub fn has_damage(&self) -> bool {
        self.ledger().entries().values().any(|entry| entry.damage.is_some())
    }

    /// A job for any thread, which drops the keys of removed files from the published tables' key indexes. It says
    /// whether it got to the end before their writers were dropped.
    pub fn index_purger(&self) -> impl FnOnce() -> Result<bool> + Send + use<> {
        let indexes = self.0.optimizer.indexes();
        move || indexes.iter().try_fold(true, |is_whole, index| Ok(is_whole && index.purge()?))
    }

    /// The tables whose [`Self::stats`] may have changed since the last call.
    pub fn take_written(&self) -> BTreeSet<String> {
        self.0.committer.take_written()
    }

    /// As of the last commit.
    pub fn stats(&self, name: &str) -> TableStats {
        TableStats { recluster_bytes: self.ledger().recluster_bytes(name), ..self.0.committer.stats(name) }
    }
}
