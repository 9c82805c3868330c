//! Publishing: one atomic, durable commit for all of a pipeline's tables.
//!
//! Every file of a commit has a new name, so nothing that a reader can reach changes until the catalog does. The
//! files and their folders are synced first. Then one catalog commit checks the lease and every table's pointer,
//! and moves the pointers of the changed tables and of `_checkpoint`. A crash before it leaves only unreferenced
//! files. If its outcome is unknown, the files are kept and this committer ends: the next one starts from whatever
//! the catalog says, so nothing is applied twice.

mod checkpoint_file;
mod deletes;
mod manifests;
mod members;
mod metadata_file;
mod published;
mod relocate;
pub mod retention;
mod state;
mod table;
mod vectors;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, mpsc};

use alluvia_model::{Error, Result, TableRef};
use parking_lot::Mutex;
pub use relocate::Relocated;
use state::State;
use tokio::sync::oneshot;

use crate::catalog::{Catalog, CommitFailure, Contents, Move, Pointers};
use crate::checkpoint::StateChange;
use crate::clock::Clock;
use crate::files::StoredFile;
use crate::lease::Lease;
use crate::member::MemberRecord;
use crate::names::{Folders, Held, metadata_number};
use crate::shape::Shape;
use crate::storage;
use crate::threads::{Background, parallel_map};
use crate::version::Version;
use crate::view::TableStats;

/// A generation's next state.
pub struct Update {
    pub table: TableRef,
    pub name: String,
    pub version: Arc<Version>,
    /// The same rows after the optimizer's work, which gets a snapshot of its own.
    pub rewritten: Option<Arc<Version>>,
    /// Empty unless the table is merged.
    pub members: Vec<MemberRecord>,
    pub awaits_conversion: bool,
}

pub struct Seal {
    /// The published tables that changed.
    pub tables: Vec<Update>,
    /// Every unpublished generation and every withheld version, changed or not.
    pub unpublished: Vec<Update>,
    pub state: StateChange,
    /// Whether to look for what another engine has done to the tables that do not change.
    pub checks_all: bool,
}

/// A generation as the last checkpoint has it.
pub struct Recovered {
    pub table: TableRef,
    pub name: String,
    pub last_field_id: i32,
    /// What readers see, if it is published.
    pub visible: Option<Arc<Version>>,
    /// The loaded part of a copy, or a version that is later than the one that readers see.
    pub progress: Option<Arc<Version>>,
    pub awaits_conversion: bool,
    /// The shape of the merged table that it is a member of.
    pub union: Option<Arc<Shape>>,
    /// It has other files than the last commit, with the same rows.
    pub is_rewritten: bool,
    /// Why the version is empty, if its files cannot be used.
    pub damage: Option<Error>,
}

/// What the committer tells the writer's thread.
struct Report {
    stats: HashMap<String, TableStats>,
    /// The tables that were written since this was last taken.
    written: BTreeSet<String>,
    next_expiry_ms: Option<i64>,
}

/// The files of one commit.
#[derive(Default)]
struct Draft {
    sequence: u64,
    now_ms: i64,
    passed_ms: i64,
    metadata: Vec<Held>,
    /// Of the published metadata files. Those that an engine may find by their number are written last.
    contents: Contents,
    checks_all: bool,
    data: Vec<Arc<StoredFile>>,
    /// Besides those of the files.
    folders: BTreeSet<String>,
    obsolete: Vec<String>,
    pins: crate::follow::Pins,
}

type Job = (Seal, oneshot::Sender<Result<()>>);

/// Commits seals in order on its own thread. Dropping it waits for those already given.
pub struct Committer {
    seals: mpsc::Sender<Job>,
    report: Arc<Mutex<Report>>,
    clock: Clock,
    _thread: Background,
}

impl Committer {
    /// `landed` is called after each commit.
    pub fn start(
        lease: Arc<Lease>,
        folders: Folders,
        memory_bytes: usize,
        landed: impl Fn() + Send + 'static,
    ) -> Result<(Self, Vec<Recovered>)> {
        let clock = lease.warehouse.clock.clone();
        let (mut state, recovered) = State::load(lease, folders, memory_bytes)?;
        let report = Report { stats: state.all_stats(), written: BTreeSet::new(), next_expiry_ms: state.next_due_ms() };
        let report = Arc::new(Mutex::new(report));
        let (seals, received) = mpsc::channel::<Job>();
        let reported = report.clone();
        let thread = Background::spawn("committer", move || {
            let mut outcome = Ok(());
            for (seal, answer) in received {
                outcome = outcome.and_then(|()| state.commit(seal)).map(|stats| {
                    let mut report = reported.lock();
                    report.written.extend(stats.iter().map(|(name, _)| name.clone()));
                    report.stats.extend(stats);
                    report.next_expiry_ms = state.next_due_ms();
                });
                if outcome.is_ok() {
                    landed();
                }
                // Whoever sealed may have stopped waiting.
                let _ = answer.send(outcome.clone());
            }
        })?;
        Ok((Self { seals, report, clock, _thread: thread }, recovered))
    }

    pub fn submit(&self, seal: Seal) -> Result<oneshot::Receiver<Result<()>>> {
        let (answer, answered) = oneshot::channel();
        self.report.lock().next_expiry_ms = None;
        self.seals.send((seal, answer)).map_err(|_| Error::bug("the committer has stopped"))?;
        Ok(answered)
    }

    pub fn stats(&self, name: &str) -> TableStats {
        self.report.lock().stats.get(name).copied().unwrap_or_default()
    }

    pub fn take_written(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.report.lock().written)
    }

    /// Whether a commit now would expire a snapshot or mend metadata, even of a table that has not changed.
    pub fn has_expired_snapshots(&self) -> bool {
        self.report.lock().next_expiry_ms.is_some_and(|at| at <= self.clock.time().passed / 1000)
    }
}

fn land(lease: &Lease, catalog: &dyn Catalog, draft: &Draft, expected: &Pointers, moved: &Pointers) -> Result<()> {
    let files = draft.data.iter().map(|file| &file.held).chain(&draft.metadata);
    let files: Vec<_> = files.filter(|held| !held.is_committed()).collect();
    let folders = files.iter().map(|held| storage::split(held.location()).0);
    let folders: BTreeSet<_> = folders.chain(draft.folders.iter().map(String::as_str)).collect();
    let locations = files.iter().map(|held| held.location()).chain(folders);
    let (uploads, on_disk): (Vec<_>, Vec<_>) = locations.partition(|location| storage::is_remote(location));
    storage::sync(uploads)?;
    let numbered = draft.contents.iter().filter(|(location, _)| metadata_number(location).is_some()).collect();
    parallel_map(numbered, storage::readers(&lease.root), |(location, bytes)| storage::replace(location, bytes))?;
    storage::sync(on_disk)?;

    let change = Move { expected, next: moved, contents: &draft.contents, checks_all: draft.checks_all };
    let outcome = match catalog.commit(lease.grant(), &change) {
        Err(CommitFailure::Refused(error)) => return Err(error),
        Err(CommitFailure::Unknown(error)) => Err(error),
        Ok(()) => Ok(()),
    };
    files.iter().for_each(|held| held.mark_committed());
    outcome
}
