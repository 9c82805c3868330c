//! What the writers of one pipeline share: the committer, the optimizer, and the tables as they were last cut.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvia_model::{Batches, Error, Result, TableRef, TableSpec};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::commit::{Committer, Seal};
use crate::index::IndexStore;
use crate::lease::Lease;
use crate::ledger::{Cut, Ledger};
use crate::names::{Folders, check_table_name};
use crate::optimize::{Effort, Optimizer};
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
    /// Two members of one table must not both ask the catalog to make it.
    reserving: Mutex<()>,
    folders: Folders,
    index_folder: PathBuf,
    lease: Arc<Lease>,
}

/// A generation that readers see.
pub struct Published {
    pub table: TableRef,
    pub spec: TableSpec,
    pub is_damaged: bool,
}

impl Sink {
    /// Takes up the last checkpoint. `memory_bytes` is the optimizer's.
    pub fn open(lease: Arc<Lease>, cache: &Path, memory_bytes: usize) -> Result<Self> {
        let (folders, index_folder) = (lease.folders(), cache.join("keys"));
        let optimizer = Optimizer::start(lease.clone(), folders.clone(), cache.to_owned(), memory_bytes)?;
        let (committer, recovered) =
            Committer::start(lease.clone(), folders.clone(), memory_bytes, optimizer.commit_listener())?;
        let ledger = Ledger::recover(recovered);
        let versions = ledger
            .entries()
            .iter()
            .filter_map(|(table, it)| Some((*table, it.progress.as_ref().or(it.visible.as_ref())?)));
        IndexStore::sweep(&index_folder, versions.map(|(table, version)| (table, &*version.shape)))?;
        let (ledger, reserving) = (ledger.into(), Mutex::default());
        Ok(Self(Arc::new(Shared { optimizer, committer, ledger, reserving, folders, index_folder, lease })))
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

    pub(crate) fn index_folder(&self) -> &Path {
        &self.0.index_folder
    }

    /// Makes sure that the pipeline may write a table of this name.
    pub(crate) fn reserve(&self, name: &str) -> Result<()> {
        check_table_name(name)?;
        let (_turn, catalog) = (self.0.reserving.lock(), self.0.lease.warehouse.catalog()?);
        let is_new = self.ledger().published(name).next().is_none();
        if is_new {
            catalog.check_free(name)?;
        }
        self.0.folders.reserve(&*catalog, name).map(drop)
    }

    /// Published or not.
    pub fn generations(&self) -> BTreeSet<TableRef> {
        self.ledger().entries().keys().copied().collect()
    }

    /// For the copies that no writer will take up again.
    pub fn retain_unpublished(&self, is_wanted: impl Fn(TableRef) -> bool) {
        self.ledger().retain_unpublished(is_wanted);
    }

    /// What readers see under a name: one generation, or the members of a merged table.
    pub fn published(&self, name: &str) -> Vec<Published> {
        let ledger = self.ledger();
        let is_damaged = |table| ledger.entries()[&table].damage.is_some();
        let published = ledger.published(name);
        published
            .map(|(table, it)| Published { table, spec: it.shape.spec.clone(), is_damaged: is_damaged(table) })
            .collect()
    }

    /// The generation that has a name to itself, if one has.
    pub fn unmerged(&self, name: &str) -> Option<TableRef> {
        self.ledger().published(name).next().filter(|(_, it)| !it.shape.spec.layout.is_member()).map(|(table, _)| table)
    }

    /// Of the table that readers see under a name.
    pub fn spec(&self, name: &str) -> Option<TableSpec> {
        Some(self.ledger().shape(name)?.spec.clone())
    }

    /// The given columns of the table that readers see under a name.
    pub fn scan(&self, name: &str, columns: &[usize]) -> Result<Batches> {
        let ledger = self.ledger();
        ledger.published(name).find_map(|(table, _)| ledger.entries()[&table].damage.clone()).map_or(Ok(()), Err)?;
        let version = ledger.version(name);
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
    pub fn seal(&self, state: Value) -> Result<oneshot::Receiver<Result<()>>> {
        let (tables, unpublished, cuts_with_rewrites) = self.ledger().seal();
        self.0.optimizer.seal(self.0.committer.has_expired_snapshots(), cuts_with_rewrites);
        self.0.committer.submit(Seal { tables, unpublished, state })
    }

    /// Whether a seal now would publish more than the engine's state.
    pub fn has_changes(&self) -> bool {
        self.ledger().has_changes() || self.0.committer.has_expired_snapshots()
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

    /// As of the last commit.
    pub fn stats(&self, name: &str) -> TableStats {
        TableStats { recluster_bytes: self.ledger().recluster_bytes(name), ..self.0.committer.stats(name) }
    }
}
