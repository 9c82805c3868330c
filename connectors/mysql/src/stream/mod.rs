//! Following the binlog.
//!
//! Why a commit is exact. Every schema change is in the log, in order with the rows, so the definition that decodes a
//! row is the one it was written with, and a statement that cannot be followed is reported before the next commit.
//! Rows are sent only once their transaction is known to commit, and commits are cut only between transactions.
//! What a session keeps out of the log, `monitor` finds afterwards, as far as the catalog shows it.

mod admission;
mod batch;
mod defaults;
mod follower;
mod monitor;
mod reach;
mod routes;
mod shadow;
mod triggers;

use std::collections::HashMap;
use std::sync::Arc;

use alluvia_connector_kit::{StreamControl, Task};
use alluvia_model::{Error, Event, EventSender, LogPoint, Position, Request, Result};
use tokio::sync::{mpsc, watch};

use self::admission::Admissions;
use self::follower::{CommitInfo, Follower};
use self::monitor::CatalogMonitor;
pub use self::monitor::{CatalogCheck, check_catalog};
use crate::binlog::{Assembler, Dump, Ending, Event as BinlogEvent, Item, Transaction, Until, kind};
use crate::catalog::{Effect, History, HistoryParts};
use crate::position::{Detail, Place};
use crate::server::Server;

/// What the rest of the connector may know of a running stream.
pub struct Progress {
    pub history: History,
    pub acknowledged: LogPoint,
}

struct Stream {
    server: Arc<Server>,
    dump: Dump,
    assembler: Assembler,
    /// A commit fills in its offset.
    detail: Detail,
    parts: HistoryParts,
    follower: Follower,
    admissions: Admissions,
    monitor: CatalogMonitor,
    /// The prepared XA transactions that are small enough to keep. The others are read again when they commit.
    held: HashMap<String, Transaction>,
    control: StreamControl,
}

pub async fn run(
    server: Arc<Server>,
    mut detail: Detail,
    first_check: Option<CatalogCheck>,
    progress: watch::Sender<Progress>,
    mut requests: mpsc::UnboundedReceiver<Request>,
    events: EventSender,
) -> Result<()> {
    let mut stream = Stream {
        dump: Dump::open(&server, &detail.place, Until::Dropped).await?.after(detail.landmark),
        assembler: Assembler::new(server.folds_names()),
        monitor: CatalogMonitor::start(server.clone(), progress.subscribe(), first_check),
        follower: Follower::start(server.clone(), std::mem::take(&mut detail.history), progress, events).await?,
        admissions: Admissions::new(server.clone()),
        parts: HistoryParts::default(),
        held: HashMap::new(),
        control: StreamControl::default(),
        server,
        detail,
    };
    if stream.detail.is_outdated {
        stream.follower.describe_again().await?;
    }
    loop {
        tokio::select! {
            biased;
            request = requests.recv() => match request {
                Some(request) => stream.on_request(request).await?,
                None => return Ok(()),
            },
            read = stream.admissions.next_read(), if stream.admissions.is_reading() => read?,
            Some(()) = stream.monitor.next_check() => {}
            event = stream.dump.next(), if !stream.control.is_paused() => {
                if let Some(event) = event? {
                    stream.on_event(event).await?;
                }
            }
        }
        if stream.assembler.open.is_none() {
            stream.between_transactions().await?;
        }
    }
}

impl Stream {
    async fn on_request(&mut self, request: Request) -> Result<()> {
        match self.control.accept(request) {
            Some(Task::Follow(wanted)) => self.admissions.ask(wanted),
            Some(Task::Unfollow(table)) => {
                self.admissions.cancel(table);
                self.follower.unfollow(table).await?;
            }
            Some(Task::Acknowledge(point)) => self.follower.progress.send_modify(|it| it.acknowledged = point),
            None => {}
        }
        Ok(())
    }

    async fn between_transactions(&mut self) -> Result<()> {
        let Some(landmark) = self.dump.landmark() else { return Ok(()) };
        while let Some(admitted) = self.admissions.take_reached(self.dump.place()) {
            let from = self.detail.era.point(&admitted.from);
            self.follower.admit(admitted, from).await?;
        }
        if let Some((check, _done)) = self.monitor.take_reached(self.dump.place()) {
            self.follower.on_observations(&check.observations, self.detail.era.point(&check.from)).await?;
        }
        let point = self.detail.era.point(self.dump.place());
        if self.control.is_cut_due(point) {
            self.control.committed(point);
            let detail = Detail { place: self.dump.place().clone(), landmark, ..self.detail.clone() };
            let parts = self.parts.of(&self.follower.history).map_err(Error::bug)?;
            let position = Position { parts, ..detail.to_position()? };
            self.follower.send_after_changes(Event::Commit(position)).await?;
        }
        if self.control.take_pause() {
            self.follower.send_after_changes(Event::Paused).await?;
        }
        Ok(())
    }

    async fn on_event(&mut self, event: BinlogEvent) -> Result<()> {
        match event.header().event_type_raw() {
            kind::FORMAT_DESCRIPTION => self.on_file(&event).await?,
            kind::STOP | kind::ROTATE => self.detail.is_file_closed = true,
            _ => {}
        }
        if let Some((transaction, ending)) =
            self.assembler.feed(event, self.dump.place(), |name| self.follower.watches(name))?
        {
            return self.on_ended(transaction, ending).await;
        }
        let Some(mut large) = self.assembler.open.take_if(|open| open.bytes > self.follower.budget()) else {
            return Ok(());
        };
        let items = large.release();
        if large.xid.is_none() && !self.has_already(&large) {
            self.apply(items, &large).await?;
        }
        self.assembler.open = Some(large);
        Ok(())
    }

    async fn on_file(&mut self, description: &BinlogEvent) -> Result<()> {
        self.follower.set_emulating(!self.server.logs_cascades(description.server_version()?));
        let earlier = std::mem::replace(&mut self.detail.place, self.dump.place().clone());
        if earlier.file == self.detail.place.file || std::mem::take(&mut self.detail.is_file_closed) {
            return Ok(());
        }
        let cause = format!(
            "the source crashed while it wrote {}, and the table may not have the changes that the binlog has",
            earlier.file_name()
        );
        let is_safe = self.server.is_crash_safe();
        self.follower.affect_all(|table| !is_safe || !table.is_transactional(), Effect::Diverged(cause)).await
    }

    fn has_already(&self, transaction: &Transaction) -> bool {
        self.detail.era.point(&transaction.start) < self.detail.overlap_ends
            && transaction.gtid.as_ref().is_some_and(|gtid| self.detail.gtids.contains(gtid))
    }

    async fn on_ended(&mut self, mut transaction: Transaction, ending: Ending) -> Result<()> {
        let is_new = !self.has_already(&transaction);
        self.detail.has_gtids = transaction.gtid.is_some();
        transaction.gtid.iter().for_each(|gtid| self.detail.gtids.add(gtid));
        match ending {
            Ending::Commit if !is_new => {}
            Ending::Commit if transaction.xid.is_some() && transaction.released > 0 => {
                self.read_again(&transaction.start, &transaction).await?;
            }
            Ending::Commit => self.apply(transaction.release(), &transaction).await?,
            Ending::Prepare(xid) => {
                self.detail.prepared.insert(xid.clone(), transaction.start.clone());
                let held_bytes: usize = self.held.values().map(|held| held.bytes).sum();
                if transaction.released == 0 && held_bytes < self.follower.budget() {
                    self.held.insert(xid, transaction);
                }
            }
            Ending::RollbackPrepared(xid) => drop((self.held.remove(&xid), self.detail.prepared.remove(&xid))),
            Ending::CommitPrepared(xid) => match (self.held.remove(&xid), self.detail.prepared.remove(&xid)) {
                _ if !is_new => {}
                (Some(prepared), _) => self.apply(prepared.items, &transaction).await?,
                (None, Some(start)) => self.read_again(&start, &transaction).await?,
                (None, None) => self.apply(vec![lost_prepare()], &transaction).await?,
            },
        }
        Ok(())
    }

    /// Applies the XA transaction that starts at `start`, as part of its `commit`.
    async fn read_again(&mut self, start: &Place, commit: &Transaction) -> Result<()> {
        let mut dump = Dump::open(&self.server, start, Until::LogEnds).await?;
        let mut assembler = Assembler::new(self.server.folds_names());
        loop {
            let event = match dump.next().await {
                Ok(Some(event)) => event,
                Err(error) if !dump.is_refused() => return Err(error),
                _ => return self.apply(vec![lost_prepare()], commit).await,
            };
            if let Some((prepared, _)) = assembler.feed(event, dump.place(), |_| true)? {
                return self.apply(prepared.items, commit).await;
            }
            if let Some(large) = assembler.open.as_mut().filter(|open| open.bytes > self.follower.budget()) {
                self.apply(large.release(), commit).await?;
            }
        }
    }

    async fn apply(&mut self, items: Vec<Item>, commit: &Transaction) -> Result<()> {
        let commit_info = CommitInfo { point: self.detail.era.point(&commit.start), committed_at: commit.committed_at };
        for item in items {
            match item {
                Item::Rows { map, event, is_undone } => {
                    self.follower.on_rows(&map, event, is_undone, commit_info).await?
                }
                Item::Gap(reason) => self.follower.affect_all(|_| true, Effect::Lost(reason)).await?,
                Item::Statement(query) => {
                    let statement = query.read(&self.server).await?;
                    self.follower.on_statement(&statement, &commit.start, commit_info, query.ended).await?;
                    self.admissions.note(&commit.start, statement);
                }
            }
        }
        Ok(())
    }
}

fn lost_prepare() -> Item {
    Item::Gap("an XA transaction committed, and the binlog in which it was prepared cannot be read".to_owned())
}
