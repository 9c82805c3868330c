//! What an operator can ask of whoever holds the lease, and how it gets there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_iceberg::{Lease, Warehouse};
use alluvia_model::{Cause, Error, Result, TableState};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::observed::{AssertionStatus, Note};
use crate::verify::TableReport;

const POLL: Duration = Duration::from_millis(100);
/// How long a command waits for a daemon that keeps failing.
const STALLED: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// Copies a table again, or rebuilds a denormalized one; `None` is every table. Run with no daemon, reloading
    /// every table also accepts a source that is another database.
    Reload {
        table: Option<String>,
        /// Only the tables of this source.
        source: Option<String>,
        accept_loss: bool,
    },
    Optimize,
    Verify {
        repair: bool,
    },
    /// Commits what is whole and reads no more until `Resume`, also after a restart. With no source it is for them all.
    Pause {
        source: Option<String>,
    },
    Resume {
        source: Option<String>,
    },
}

impl Command {
    /// Whether it may fill this source's tables from another database.
    pub(crate) fn adopts(&self, name: &str) -> bool {
        matches!(self, Self::Reload { table: None, .. }) && self.source().is_none_or(|source| source == name)
    }

    pub(crate) fn source(&self) -> Option<&str> {
        match self {
            Self::Reload { source, .. } | Self::Pause { source } | Self::Resume { source } => source.as_deref(),
            Self::Optimize | Self::Verify { .. } => None,
        }
    }
}

impl Outcome {
    /// The members of a merged table that are equal make one report.
    pub(crate) fn add(&mut self, report: TableReport) {
        match self.reports.iter_mut().find(|known| known.table == report.table && known.is_equal() && report.is_equal())
        {
            Some(known) => (known.rows, known.expired) = (known.rows + report.rows, known.expired + report.expired),
            None => self.reports.push(report),
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub reports: Vec<TableReport>,
    pub unchecked: Vec<Unchecked>,
    /// The sources that `verify` could not ask, as they are down or paused.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unread_sources: BTreeMap<String, Cause>,
    pub reloaded: Vec<String>,
    /// Run by the process that asked for `verify`, from its own file.
    #[serde(default)]
    pub assertions: Vec<AssertionStatus>,
}

/// A table that `verify` could not compare, as it is not live or its source has forgotten a part of it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Unchecked {
    pub table: String,
    #[serde(flatten)]
    pub state: TableState,
}

pub type Reply = oneshot::Sender<Result<Outcome>>;

pub struct Order {
    pub command: Command,
    pub reply: Reply,
}

/// Posts a command to the lease's holder and waits for its answer; `None` if the holder went away first.
pub async fn send(
    warehouse: &Warehouse,
    command: &Command,
    stop: &CancellationToken,
) -> Result<Option<Result<Outcome>>> {
    let Some(holder) = warehouse.holder()? else { return Ok(None) };
    let id = warehouse.post(&serde_json::to_value(command).map_err(Error::bug)?)?;
    let mut healthy_at = Instant::now();
    loop {
        let held = warehouse.holder()?.filter(|now| now.who == holder.who);
        if let Some(reply) = warehouse.collect(id)? {
            return serde_json::from_value(reply).map(Some).map_err(other_release);
        }
        let Some(held) = held.filter(|_| !stop.is_cancelled()) else { return warehouse.withdraw(id).map(|()| None) };
        match Note::deserialize(&held.note).unwrap_or_default().error {
            None => healthy_at = Instant::now(),
            Some(error) if healthy_at.elapsed() > STALLED => {
                warehouse.withdraw(id)?;
                return Err(Error::fatal(format!("the daemon is stalled: {error}")).remedy("mend that, and try again"));
            }
            Some(_) => {}
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Passes the commands posted to this holder on as orders, and posts their answers.
pub fn receive(lease: &Arc<Lease>, deliver: impl Fn(Order)) -> Result<()> {
    for (id, command) in lease.take_commands()? {
        let (reply, answered) = oneshot::channel();
        match serde_json::from_value(command) {
            Ok(command) => deliver(Order { command, reply }),
            Err(error) => drop(reply.send(Err(other_release(error)))),
        }
        let lease = Arc::downgrade(lease);
        tokio::spawn(async move {
            let Ok(Ok(answer)) = answered.await.map(serde_json::to_value) else { return };
            while let Some(Err(error)) = lease.upgrade().map(|lease| lease.reply(id, &answer)) {
                tracing::warn!("cannot answer a command: {error}");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
    }
    Ok(())
}

fn other_release(error: serde_json::Error) -> Error {
    Error::fatal(format!("the daemon and this command do not understand each other: {error}"))
        .remedy("use the same release of Alluvia for both")
}
