//! Reading tables as they stood at one place in the binlog.
//!
//! The server cannot hand a snapshot to another connection, so `start` opens all the readers' transactions at one
//! moment. A snapshot shields rows but not definitions, and only in InnoDB: a table that is altered or swapped later
//! is read as it is then, often with no error. So after each part, `disturbance` looks in the log for what has happened
//! to the table since.

mod blocker;
mod blocking;
mod disturbance;
mod keys;
mod ranges;
mod read;
mod start;

use std::collections::BTreeSet;
use std::sync::Arc;

use alluvia_connector_kit::LargeRows;
use alluvia_model::{CopyPart, CopyRange, Error, LogPoint, Result, Rows, Snapshot, SourceTable};
use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

pub use self::blocker::blocker;
use self::blocking::someone_waits;
pub use self::disturbance::Disturbances;
use self::ranges::Ranges;
pub use self::read::read_present;
use self::read::{Failure, Selection};
use crate::catalog::TableName;
use crate::connection::Connection;
use crate::position::Era;
use crate::server::Server;

pub struct MysqlSnapshot {
    point: LogPoint,
    tables: Vec<TableName>,
    shared: Arc<Shared>,
    _guard: Option<AbortOnDropHandle<()>>,
}

struct Shared {
    server: Arc<Server>,
    /// One permit for each idle reader. It is closed once a reader has lost its transaction.
    permits: Semaphore,
    idle: Mutex<Vec<Connection>>,
    /// The tables that any reader has opened.
    read: Mutex<BTreeSet<TableName>>,
    given_up: CancellationToken,
    ranges: Ranges,
    large_rows: Arc<LargeRows>,
    disturbances: tokio::sync::Mutex<Disturbances>,
}

pub fn name_of<'a>(table: &SourceTable, known: impl IntoIterator<Item = &'a TableName>) -> Result<TableName> {
    let name = known.into_iter().find(|name| name.to_string() == table.name);
    name.cloned().ok_or_else(|| Error::recopy(format!("{} is no longer followed", table.name)))
}

impl MysqlSnapshot {
    /// It is exact for `tables`, which must include their ancestors. `refused` is called whenever it has to wait.
    pub async fn take(
        server: Arc<Server>,
        era: &Era,
        tables: Vec<TableName>,
        readers: usize,
        large_rows: Arc<LargeRows>,
        refused: impl Fn(),
    ) -> Result<Self> {
        let (place, readers) = start::start(&server, &tables, readers, refused).await?;
        let point = era.point(&place);
        let shared = Arc::new(Shared {
            server,
            permits: Semaphore::new(readers.len()),
            idle: Mutex::new(readers),
            read: Mutex::default(),
            given_up: CancellationToken::new(),
            ranges: Ranges::new(),
            large_rows,
            disturbances: Disturbances::since(place).into(),
        });
        let _guard = shared.server.is_mariadb.then(|| AbortOnDropHandle::new(tokio::spawn(shared.clone().guard())));
        Ok(Self { point, tables, shared, _guard })
    }

    /// Runs the work on an idle reader. A connection does not survive being dropped in the middle of a query and
    /// cannot be replaced, so the work is a task of its own that always runs to its end.
    async fn on_reader<T: Send + 'static, F>(
        &self,
        table: TableName,
        work: impl FnOnce(Arc<Shared>, Connection) -> F + Send + 'static,
    ) -> Result<Result<T, Failure>>
    where
        F: Future<Output = (Connection, Result<T, Failure>)> + Send,
    {
        let lost = || {
            let gave_way = self.shared.given_up.is_cancelled();
            Error::transient(if gave_way {
                "the copy gave way to a connection that it blocked"
            } else {
                "a connection of the snapshot was lost"
            })
        };
        self.shared.read.lock().insert(table);
        self.shared.permits.acquire().await.map_err(|_| lost())?.forget();
        let reader = self.shared.idle.lock().pop().ok_or_else(lost)?;
        let shared = self.shared.clone();
        let task = async move {
            let (mut reader, result) = work(shared.clone(), reader).await;
            // On MySQL this frees the table's metadata lock. A KILL that came late may hit the first try.
            if reader.rows(start::RELEASE_TABLE).await.is_ok() || reader.rows(start::RELEASE_TABLE).await.is_ok() {
                shared.idle.lock().extend((!shared.given_up.is_cancelled()).then_some(reader));
                shared.permits.add_permits(1);
            } else {
                shared.permits.close();
            }
            result
        };
        tokio::spawn(task.in_current_span()).await.map_err(Error::bug)
    }
}

#[async_trait]
impl Snapshot for MysqlSnapshot {
    fn point(&self) -> LogPoint {
        self.point
    }

    async fn ranges(&self, table: &SourceTable, range_bytes: u64) -> Result<Vec<CopyRange>> {
        let (name, table) = (name_of(table, &self.tables)?, table.clone());
        let split = self.on_reader(name.clone(), async move |shared, mut reader| {
            let split = async {
                let selection = Selection::of(&shared.server, &mut reader, &name, &table).await?;
                shared.ranges.split(&shared.server, &mut reader, &selection, &table, range_bytes).await
            };
            let ranges = split.await;
            (reader, ranges)
        });
        Ok(split.await??)
    }

    async fn copy(&self, table: &SourceTable, part: &CopyPart, out: mpsc::Sender<Rows>) -> Result<bool> {
        let (name, table, part) = (name_of(table, &self.tables)?, table.clone(), part.clone());
        let copied = self.on_reader(name.clone(), async move |shared, mut reader| {
            let copied = shared.copy(&mut reader, &name, &table, &part, &out).await;
            (reader, copied)
        });
        match copied.await? {
            Ok(()) => Ok(true),
            Err(Failure::GaveWay) => Ok(false),
            Err(Failure::Error(error)) => Err(error),
        }
    }
}

impl Shared {
    async fn copy(
        &self,
        reader: &mut Connection,
        name: &TableName,
        table: &SourceTable,
        part: &CopyPart,
        out: &mpsc::Sender<Rows>,
    ) -> Result<(), Failure> {
        let selection = Selection::of(&self.server, reader, name, table).await?;
        let (id, stop) = (reader.0.id(), CancellationToken::new());
        {
            let send = |rows| async {
                stop.run_until_cancelled(out.send(rows)).await.and_then(Result::ok).ok_or(Failure::GaveWay)
            };
            let mut read = std::pin::pin!(async {
                match part {
                    CopyPart::Range(range) => {
                        let condition = self.ranges.condition(range)?;
                        selection.read(&self.server, reader, &condition, Some(&self.large_rows), send).await
                    }
                    CopyPart::Keys(keys) => keys::read(&selection, &self.server, reader, keys, "", send).await,
                }
            });
            tokio::select! {
                result = &mut read => result?,
                () = self.wait_to_give_way(name, out) => {
                    stop.cancel();
                    let kill = async { self.server.connect().await?.rows(&format!("KILL QUERY {id}")).await };
                    drop(tokio::join!(kill, read));
                    return Err(Failure::GaveWay);
                }
            }
        }
        let end = self.server.log_end(reader).await?;
        Ok(self.disturbances.lock().await.check(&self.server, &end, &selection.table).await?)
    }

    async fn wait_to_give_way(&self, name: &TableName, out: &mpsc::Sender<Rows>) {
        tokio::select! {
            () = out.closed() => {}
            () = self.given_up.cancelled() => {}
            () = someone_waits(&self.server, || vec![name.clone()]) => {}
        }
    }

    /// MariaDB keeps a table locked until the transaction that read it ends. So there the whole snapshot gives way, and
    /// the engine resumes its copies under a new one.
    async fn guard(self: Arc<Self>) {
        someone_waits(&self.server, || self.read.lock().iter().cloned().collect()).await;
        self.given_up.cancel();
        self.permits.close();
        self.idle.lock().clear();
    }
}
