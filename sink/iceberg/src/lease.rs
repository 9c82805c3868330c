//! The right to write a pipeline's tables.
//!
//! Safety rests on the grant alone: its token grows with each holder, and a commit checks it inside the catalog's
//! transaction. The holder's [`Presence`] only decides when to take over.

mod heartbeat_file;
mod locked_file;
mod presence;
mod session;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use alluvia_model::Result;
pub use heartbeat_file::HeartbeatFile;
pub use locked_file::LockedFile;
use parking_lot::Mutex;
pub use presence::Presence;
use presence::Pulse;
use serde_json::Value;
pub use session::Session;

use crate::catalog::{Catalog, Grant, fenced};
use crate::names::Folders;
use crate::storage::Pin;
use crate::threads::Background;
use crate::warehouse::Warehouse;

/// A holder that is cut off from its catalog for this long lets a standby take over. Throttling never takes as long.
const LONGEST_SILENCE: Duration = Duration::from_secs(90);

/// Who holds the lease, and what they last said of themselves.
#[derive(Clone, Debug)]
pub struct Holder {
    pub who: String,
    pub note: Value,
}

pub struct Lease {
    pub(crate) warehouse: Warehouse,
    pub(crate) token: u64,
    /// The pipeline's folder, with no link or `..` in it.
    pub(crate) root: String,
    /// The folder that has the checkpoint, if that is another.
    own_root: Option<String>,
    shared: Arc<Shared>,
    seen_commands: Mutex<HashSet<i64>>,
    // Fields drop in order: this ends the threads, which the next one joins.
    _stop: [mpsc::Sender<()>; 2],
    _threads: [Background; 2],
    _mount: Pin,
}

struct Shared {
    catalog: Arc<dyn Catalog>,
    grant: Grant,
    unpublished_note: Mutex<Option<Value>>,
    is_lost: AtomicBool,
    /// When the catalog was asked, while its answer is awaited.
    asked_at: Mutex<Option<Instant>>,
}

impl Lease {
    pub(crate) fn holder(warehouse: &Warehouse) -> Result<Option<Holder>> {
        let Some(catalog) = warehouse.open_catalog()? else { return Ok(None) };
        let Some(grant) = catalog.lease()? else { return Ok(None) };
        Ok(warehouse.place.presence()?.look(&grant)?.map(|note| Holder { who: grant.who, note }))
    }

    /// The token is greater than `after`, as well as than the last holder's.
    pub(crate) fn try_take(warehouse: &Warehouse, who: &str, after: u64) -> Result<Option<Self>> {
        let (root, mount) = warehouse.place.make_root()?;
        let catalog = warehouse.create_catalog()?;
        let previous = catalog.lease()?;
        let (presence, own_root) = (warehouse.place.presence()?, warehouse.place.own_root_elsewhere()?);
        if !previous.as_ref().map_or(Ok(true), |previous| presence.has_ended(previous))? {
            return Ok(None);
        }
        let mut grant = Grant { token: previous.as_ref().map_or(0, |it| it.token).max(after) + 1, who: who.to_owned() };
        // A token is skipped if a hung process has claimed it, as it would otherwise hold everyone up.
        let mut pulse = loop {
            match presence.claim(&grant)? {
                Some(pulse) => break pulse,
                None => grant.token += 1,
            }
        };
        let taken = catalog.take_lease(previous.as_ref(), &grant);
        if taken != Ok(true) {
            presence.forget(&grant);
            return taken.map(|_| None);
        }
        previous.iter().for_each(|previous| presence.forget(previous));

        let token = grant.token;
        let shared = Arc::new(Shared {
            catalog,
            grant,
            unpublished_note: None.into(),
            is_lost: false.into(),
            asked_at: None.into(),
        });
        let ((stop, stopped), (stop_watching, watch_stopped)) = (mpsc::channel(), mpsc::channel());
        let (beating, watching, settling) = (shared.clone(), shared.clone(), warehouse.place.access.clone());
        let interval = presence.heartbeat();
        // Apart from the heartbeat, or a catalog that is slow or throttles would make a healthy holder look dead.
        let watch = Background::spawn("lease-watch", move || {
            while watch_stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                *watching.asked_at.lock() = Some(Instant::now());
                if let Err(error) = watching.confirm() {
                    tracing::debug!(%error, "cannot confirm the lease");
                }
                *watching.asked_at.lock() = None;
            }
        });
        let heartbeat = Background::spawn("lease", move || {
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = beating.beat(&mut pulse) {
                    tracing::debug!(%error, "a heartbeat failed");
                }
            }
            settling.settle();
            presence.forget(&beating.grant);
        });
        let stop = [stop, stop_watching];
        let threads = match (heartbeat, watch) {
            (Ok(heartbeat), Ok(watch)) => [heartbeat, watch],
            (heartbeat, watch) => {
                // A thread that did start must be stopped before it is joined.
                drop(stop);
                return heartbeat.and(watch).map(|_| None);
            }
        };
        let (warehouse, seen_commands) = (warehouse.clone(), Mutex::default());
        Ok(Some(Self {
            warehouse,
            token,
            root,
            own_root,
            shared,
            seen_commands,
            _stop: stop,
            _threads: threads,
            _mount: mount,
        }))
    }

    /// Others see it after the next heartbeat.
    pub fn set_note(&self, note: Value) {
        *self.shared.unpublished_note.lock() = Some(note);
    }

    pub fn is_lost(&self) -> bool {
        self.shared.is_lost.load(Ordering::Relaxed)
    }

    /// The commands posted to this holder since the last call.
    pub fn take_commands(&self) -> Result<Vec<(i64, Value)>> {
        let mut seen = self.seen_commands.lock();
        let commands = self.shared.catalog.mailbox().commands(self.token, &seen)?;
        seen.extend(commands.iter().map(|(id, _)| id));
        Ok(commands.into_iter().map(|(id, text)| (id, serde_json::from_str(&text).unwrap_or_default())).collect())
    }

    pub fn reply(&self, id: i64, reply: &Value) -> Result<()> {
        self.shared.catalog.mailbox().set_reply(id, &reply.to_string())
    }

    /// Asks the catalog, where [`Self::is_lost`] knows only what it said a moment ago.
    pub(crate) fn confirm(&self) -> Result<()> {
        self.shared.confirm()
    }

    pub(crate) fn grant(&self) -> &Grant {
        &self.shared.grant
    }

    /// For one writer.
    pub(crate) fn folders(&self) -> Folders {
        let mut folders = Folders::new(self.root.clone(), self.token, self.warehouse.place.is_rest());
        (folders.format_version, folders.encodings) = (self.warehouse.format_version, self.warehouse.encodings);
        folders.with_own_root(self.own_root.as_deref())
    }
}

impl Shared {
    fn confirm(&self) -> Result<()> {
        if self.catalog.lease()?.as_ref() == Some(&self.grant) {
            return Ok(());
        }
        self.is_lost.store(true, Ordering::Relaxed);
        Err(fenced())
    }

    fn beat(&self, pulse: &mut Pulse) -> Result<()> {
        if self.asked_at.lock().is_some_and(|at| at.elapsed() > LONGEST_SILENCE) {
            return Ok(());
        }
        let note = self.unpublished_note.lock().take();
        pulse(note.as_ref())
    }
}
