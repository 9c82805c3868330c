//! Follows the log.
//!
//! Three things run side by side, so that none can stall another. The [`reader`] decodes, and may wait for the engine
//! for as long as it takes. The heartbeat keeps the walsender alive meanwhile and passes acknowledgements on. The
//! [`publisher`] alters the publications, which can wait for locks.

mod batch;
mod drift;
mod follower;
mod followers;
mod mapping;
mod publisher;
mod reader;
mod roster;
mod routes;
mod turnover;
mod watch;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use alluvia_model::{Error, EventSender, LogPoint, Position, Request, Result, TableRef};
use followers::Followers;
use publisher::Publisher;
use reader::Reader;
use tokio::sync::mpsc;
use watch::Watch;

use crate::connection::{Purpose, Target, Writer, connect};
use crate::position::{Detail, History, Ownership};
use crate::slot::{self, Claimant, Server, Slot};
use crate::transport::{self, WalReceiver};
use crate::visibility::Unseen;

/// How long a stop waits for tables to leave the publications.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(3);

pub async fn run(
    target: &Arc<Target>,
    unseen: &Unseen,
    (claimant, ownership): (Claimant, Ownership),
    from: Position,
    keep: Vec<TableRef>,
    requests: mpsc::UnboundedReceiver<Request>,
    events: EventSender,
) -> Result<()> {
    let mut detail = Detail::of(&from)?;
    let mut control = connect(target, Purpose::Sql).await?;
    let mut replication = claimant.connect(target, &ownership).await?;
    let server = Server::identify(&mut replication).await?;
    server.expect(&ownership)?;
    detail.history = History { last_transaction: detail.history.last_transaction, ..server.history };
    slot::free(&mut control, &ownership.slot, &claimant, &ownership).await?;
    detail.home = Some(claimant.location);
    transport::start(&mut replication, &ownership, from.point).await?;
    // Checked again now that the slot is held, since the server starts at its confirmed point without a word.
    let confirmed = Slot::read(&mut control, &ownership.slot).await?.map(|slot| slot.confirmed()).transpose()?;
    if confirmed.is_none_or(|confirmed| confirmed > from.point) {
        return Err(Error::transient(format!("the slot {} was moved while the stream started", ownership.slot)));
    }

    let mut tables = std::mem::take(&mut detail.tables);
    let keep: BTreeSet<_> = keep.into_iter().collect();
    tables.retain(|followed| keep.contains(&followed.table));
    let mut publisher = Publisher::start(target.clone(), ownership.publishing());
    let (receiver, writer) = WalReceiver::split(&mut replication, &ownership.slot);
    let (forward, forwarded) = mpsc::unbounded_channel();
    let watch = Watch::new(control, target.clone(), unseen, ownership.publishing(), detail.reflects_before);
    let reader = Reader::new(from.point, detail, Followers::new(tables, events), watch, &mut publisher);
    tokio::select! {
        biased;
        stopped = heartbeat(writer, from.point, requests, forward) => stopped?,
        Err(error) = reader.run(receiver, forwarded) => return Err(error),
    }
    tokio::join!(transport::stop(&mut replication), publisher.finish(CLEANUP_TIMEOUT));
    Ok(())
}

/// Returns when `requests` closes, with the last acknowledgement sent.
async fn heartbeat(
    writer: &mut Writer,
    mut acknowledged: LogPoint,
    mut requests: mpsc::UnboundedReceiver<Request>,
    reader: mpsc::UnboundedSender<Request>,
) -> Result<()> {
    let mut beat = tokio::time::interval(transport::HEARTBEAT);
    beat.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = beat.tick() => {}
            request = requests.recv() => match request {
                Some(Request::Acknowledge(point)) => acknowledged = acknowledged.max(point),
                Some(other) => {
                    reader.send(other).map_err(Error::bug)?;
                    continue;
                }
                None => return Ok(()),
            },
        }
        transport::send_status(writer, Some(acknowledged)).await?;
    }
}
