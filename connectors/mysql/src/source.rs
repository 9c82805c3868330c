//! The connector as the engine sees it. It makes nothing on the server, so there is nothing to own or release.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_connector_kit::LargeRows;
use alluvia_model::{
    Cause, Claim, Error, EventSender, Inspection, LogPoint, Micros, Position, Request, Result, Rows, Snapshot,
    SourceCatalog, SourceLog, SourceSnapshots, SourceTable, Standing, Survey, TableRef, Weights,
};
use arrow::array::RecordBatch;
use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use crate::catalog::{self, Found, TableName};
use crate::config::{Endpoint, MysqlConfig};
use crate::connection::Connection;
use crate::copy::{self, MysqlSnapshot};
use crate::position::Detail;
use crate::readiness;
use crate::server::Server;
use crate::standing::{continuation, top_of_file};
use crate::stream::{self, CatalogCheck, Progress};

/// Longer than a snapshot waits between two attempts at its lock.
const REFUSAL_LASTS: Duration = Duration::from_secs(15);

pub struct MysqlSource {
    endpoint: Endpoint,
    readers: usize,
    large_rows: Arc<LargeRows>,
    log: Mutex<Option<Arc<Log>>>,
    /// When a snapshot that has not started yet last failed to get its lock.
    refused_at: Mutex<Option<Instant>>,
}

/// The log that `standing` or `start_log` settled on. Points mean nothing without it.
struct Log {
    server: Arc<Server>,
    start: Detail,
    /// It is older than every mark, so even a run that ends at its first mark finds the tables that were replaced.
    first_check: Option<CatalogCheck>,
    progress: watch::Sender<Progress>,
}

impl Log {
    fn watched(&self) -> Vec<TableName> {
        self.progress.borrow().history.watched().into_iter().cloned().collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Claimed {
    mysql_server: String,
    /// Every point of the new log is past this one.
    after: LogPoint,
}

impl MysqlSource {
    /// Touches no network. Files that the URL names are relative to `folder`.
    pub fn new(config: &MysqlConfig, _pipeline: &str, folder: &Path) -> Result<Self> {
        let (large_rows, log, refused_at) = Default::default();
        Ok(Self { endpoint: config.endpoint(folder)?, readers: 1, large_rows, log, refused_at })
    }

    /// How many parts of a snapshot can be read at once. No connection can join one later.
    #[must_use]
    pub fn with_readers(self, readers: usize) -> Self {
        Self { readers: readers.max(1), ..self }
    }

    /// The folder in which a large compressed transaction waits while it is unpacked.
    #[must_use]
    pub fn with_scratch(mut self, folder: &Path) -> Self {
        self.endpoint.scratch = folder.to_owned();
        self
    }

    /// How many bytes of large rows the workers of all its copies may have on their way.
    #[must_use]
    pub fn with_large_rows(self, bytes: usize) -> Self {
        Self { large_rows: LargeRows::new(bytes).into(), ..self }
    }

    fn log(&self) -> Result<Arc<Log>> {
        self.log.lock().clone().ok_or_else(|| Error::bug("the binlog is used before its standing is known"))
    }

    async fn tables(&self, server: &Server, connection: &mut Connection) -> Result<Vec<SourceTable>> {
        let listed = catalog::list(server, connection).await?;
        let names: Vec<_> = listed.iter().map(|listed| listed.name.clone()).collect();
        let found = catalog::read_families(server, connection, &names).await?;
        let history = self.log().map(|log| log.progress.borrow().history.clone()).unwrap_or_default();
        let described = listed.iter().filter_map(|listed| match catalog::with_fit_ancestors(&found, &listed.name) {
            Found::Table(mut table) => {
                if let Some(known) = history.last_known(&listed.name) {
                    table.continue_from(known);
                }
                Some(listed.describe(server, Ok(&table)))
            }
            Found::Unfit(cause) => Some(listed.describe(server, Err(cause))),
            Found::Missing => None,
        });
        Ok(described.collect())
    }

    fn settle(&self, server: Server, start: Detail, first_check: Option<CatalogCheck>) {
        let progress = watch::Sender::new(Progress { history: start.history.clone(), acknowledged: start.point() });
        *self.log.lock() = Some(Arc::new(Log { server: Arc::new(server), start, first_check, progress }));
    }
}

#[async_trait]
impl SourceCatalog for MysqlSource {
    async fn describe(&self) -> Result<Vec<SourceTable>> {
        let (server, mut connection) = Server::inspect(&self.endpoint).await?;
        server.check_replica(&mut connection).await?;
        self.tables(&server, &mut connection).await
    }

    async fn inspect(&self) -> Result<Inspection> {
        let (server, mut connection) = Server::visit(&self.endpoint).await?;
        let findings = readiness::findings(&server, &mut connection).await?;
        Ok(Inspection { findings, tables: self.tables(&server, &mut connection).await? })
    }

    async fn survey(&self) -> Result<Survey> {
        let (server, mut connection) = Server::visit(&self.endpoint).await?;
        let tables = self.tables(&server, &mut connection).await?;
        catalog::survey(&server, &mut connection, tables).await
    }

    async fn weights(&self, collation: &str) -> Result<Option<Weights>> {
        let (server, mut connection) = Server::visit(&self.endpoint).await?;
        crate::weights::weights(&server, &mut connection, collation).await
    }

    async fn clock(&self) -> Result<Option<Micros>> {
        let mut connection = Connection::open(&self.endpoint).await?;
        let now = connection.row("SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))").await?;
        Ok(now.text(0).parse().ok())
    }
}

#[async_trait]
impl SourceLog for MysqlSource {
    async fn standing(&self, claim: Option<&Claim>, position: Option<&Position>) -> Result<Standing> {
        let (server, mut connection) = Server::inspect(&self.endpoint).await?;
        let earlier = claim.map(|claim| Claimed::deserialize(&claim.0).ok());
        let after = position.map(|it| it.point).or(earlier.as_ref().and_then(|it| Some(it.as_ref()?.after)));
        let claimed = Claimed { mysql_server: server.id().to_owned(), after: after.unwrap_or_default() };
        let claim = Claim(serde_json::to_value(&claimed).map_err(Error::bug)?);
        match (earlier, position) {
            (Some(Some(_)), Some(position)) => {
                match continuation(&server, &mut connection, Detail::of(position)?).await? {
                    Ok(start) => {
                        let check =
                            stream::check_catalog(&server, &mut connection, start.history.storage_states()).await?;
                        self.settle(server, start, check);
                        Ok(Standing::Continues)
                    }
                    Err(cause) => Ok(Standing::Foreign { claim, cause }),
                }
            }
            (Some(earlier), _) if earlier.as_ref().is_none_or(|it| it.mysql_server != server.id()) => {
                Ok(Standing::Foreign {
                    claim,
                    cause: Cause::plain("the source is a different database from the warehouse's"),
                })
            }
            _ => {
                // Finds a missing privilege while nothing has been made yet.
                top_of_file(&server, &server.log_end(&mut connection).await?, claimed.after).await?;
                Ok(Standing::Restart { claim, cause: Cause::plain("the binlog has not been read yet") })
            }
        }
    }

    async fn start_log(&self, claim: &Claim) -> Result<Position> {
        let claimed = Claimed::deserialize(&claim.0).map_err(Error::bug)?;
        let (server, mut connection) = Server::inspect(&self.endpoint).await?;
        if claimed.mysql_server != server.id() {
            return Err(Error::transient("another server has taken the source's place"));
        }
        let start = top_of_file(&server, &server.log_end(&mut connection).await?, claimed.after).await?;
        let position = start.to_position()?;
        self.settle(server, start, None);
        Ok(position)
    }

    async fn stream(
        &self,
        _: &Claim,
        _: Position,
        keep: Vec<TableRef>,
        requests: mpsc::UnboundedReceiver<Request>,
        events: EventSender,
    ) -> Result<()> {
        let log = self.log()?;
        let mut start = log.start.clone();
        start.history.keep_following(|table| keep.contains(&table));
        stream::run(log.server.clone(), start, log.first_check.clone(), log.progress.clone(), requests, events).await
    }

    async fn mark(&self) -> Result<LogPoint> {
        let log = self.log()?;
        Ok(log.start.era.point(&log.server.log_end(&mut log.server.connect().await?).await?))
    }

    /// The server keeps its log by age and not for us. This is how much of it the warehouse still needs.
    async fn retained_bytes(&self) -> Result<u64> {
        let log = self.log()?;
        let from = log.start.era.place(log.progress.borrow().acknowledged);
        let files = log.server.log_files(&mut log.server.connect().await?).await?;
        let needed: u64 = files.iter().filter(|end| end.file >= from.file).map(|end| end.offset).sum();
        Ok(needed.saturating_sub(from.offset))
    }

    async fn release(&self, _: &Claim) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn format_point(&self, point: LogPoint) -> String {
        self.log().map_or_else(|_| point.0.to_string(), |log| log.start.era.place(point).to_string())
    }
}

#[async_trait]
impl SourceSnapshots for MysqlSource {
    async fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        let log = self.log()?;
        let refused = || *self.refused_at.lock() = Some(Instant::now());
        let snapshot = MysqlSnapshot::take(
            log.server.clone(),
            &log.start.era,
            log.watched(),
            self.readers,
            self.large_rows.clone(),
            refused,
        )
        .await;
        *self.refused_at.lock() = None;
        Ok(Arc::new(snapshot?))
    }

    async fn snapshot_blocker(&self) -> Result<Option<Cause>> {
        let Ok(log) = self.log() else { return Ok(None) };
        let is_refused = self.refused_at.lock().is_some_and(|at| at.elapsed() < REFUSAL_LASTS);
        copy::blocker(&log.server, &log.watched(), is_refused).await
    }

    async fn read_rows(&self, table: &SourceTable, keys: &RecordBatch) -> Result<(Vec<Rows>, LogPoint)> {
        let log = self.log()?;
        let name = copy::name_of(table, log.progress.borrow().history.watched())?;
        let mut connection = log.server.connect().await?;
        let rows = copy::read_present(&log.server, &mut connection, &name, table, keys).await?;
        Ok((rows, log.start.era.point(&log.server.log_end(&mut connection).await?)))
    }
}
