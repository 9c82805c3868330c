//! The connector as the engine sees it.

use std::path::Path;
use std::sync::Arc;

use alluvia_connector_kit::LargeRows;
use alluvia_model::{
    Cause, Claim, Deferred, Error, EventSender, Finding, Generated, Home, Inspection, LogEnd, LogPoint, Micros,
    Position, Request, Result, Rows, Snapshot, SourceCatalog, SourceLog, SourceSnapshots, SourceTable, Standing,
    Survey, TableRef,
};
use arrow::array::RecordBatch;
use async_trait::async_trait;
use tokio::sync::{Mutex, mpsc};

use crate::catalog::{Catalog, Listing, Publishing, settings, survey};
use crate::config::PostgresConfig;
use crate::connection::{Pool, Purpose, Target, connect};
use crate::copy::{self, ExportedSnapshot, Scope};
use crate::generate::generate;
use crate::position::Ownership;
use crate::slot::{self, Claimant, Slot};
use crate::visibility::Unseen;
use crate::{stream, wal};

const IDLE_CONNECTIONS: usize = 2;

pub struct PostgresSource {
    pool: Pool,
    home: Arc<dyn Home>,
    slot: String,
    publication: Option<String>,
    unseen: Unseen,
    large_rows: Arc<LargeRows>,
    listing: Listing,
    /// Held while a snapshot is taken, so that a pipeline never needs more than one spare slot.
    spare_slot: Mutex<()>,
}

impl PostgresSource {
    /// Opens no connection. Relative paths in the URL start at `folder`.
    pub fn new(config: &PostgresConfig, pipeline: &str, folder: &Path, home: Arc<dyn Home>) -> Result<Self> {
        config.check()?;
        let target = Target::parse("the source's `url`", config.url.expose(), folder, |name| std::env::var(name).ok());
        Ok(Self {
            pool: Pool::new(Arc::new(target.map_err(|error| error.at(config.url.line))?), IDLE_CONNECTIONS),
            home,
            slot: config.slot.as_ref().map_or_else(|| format!("alluvia_{pipeline}"), |slot| slot.value.clone()),
            publication: config.publication.as_ref().map(|name| name.value.clone()),
            unseen: Unseen::default(),
            large_rows: Arc::default(),
            listing: Listing::default(),
            spare_slot: Mutex::new(()),
        })
    }

    /// How many bytes of large rows the workers of all its copies may have on their way.
    #[must_use]
    pub fn with_large_rows(self, bytes: usize) -> Self {
        Self { large_rows: LargeRows::new(bytes).into(), ..self }
    }

    fn claimant(&self) -> Claimant {
        Claimant::of(&self.home)
    }

    fn publishing(&self) -> Publishing {
        Publishing::new(&self.slot, self.publication.as_deref())
    }
}

#[async_trait]
impl SourceCatalog for PostgresSource {
    async fn describe(&self) -> Result<Vec<SourceTable>> {
        let (mut connection, publishing) = (self.pool.get().await?, self.publishing());
        settings::check(&mut connection, &publishing).await?;
        self.listing.read(&mut connection, &publishing).await
    }

    async fn inspect(&self) -> Result<Inspection> {
        let (mut connection, publishing) = (self.pool.get().await?, self.publishing());
        let mut findings = settings::findings(&mut connection, &publishing, &self.slot).await?;
        let slot = Slot::read(&mut connection, &self.slot).await?;
        findings.extend(
            slot.and_then(|slot| slot.read_for_another(&self.slot, &self.claimant().instance)).map(Finding::from),
        );
        let forgotten = slot::forgotten_transaction(&mut connection).await?;
        findings.extend(forgotten.map(|cause| Finding::warning(cause.what, cause.remedy.unwrap_or_default())));
        Ok(Inspection { findings, tables: Catalog::read(&mut connection, &publishing, None).await?.into_sources() })
    }

    async fn survey(&self) -> Result<Survey> {
        survey(&mut connect(&self.pool.target, Purpose::Sql).await?, &self.publishing()).await
    }

    async fn clock(&self) -> Result<Option<Micros>> {
        wal::clock(&mut *self.pool.get().await?).await.map(Some)
    }
}

#[async_trait]
impl SourceLog for PostgresSource {
    async fn standing(&self, claim: Option<&Claim>, position: Option<&Position>) -> Result<Standing> {
        let held = claim.map(Ownership::of).transpose()?;
        slot::standing(&self.pool, &self.claimant(), &self.slot, self.publication.as_deref(), held, position).await
    }

    async fn start_log(&self, claim: &Claim) -> Result<Position> {
        slot::start_log(&self.pool, &self.claimant(), &Ownership::of(claim)?).await
    }

    async fn stream(
        &self,
        claim: &Claim,
        from: Position,
        keep: Vec<TableRef>,
        requests: mpsc::UnboundedReceiver<Request>,
        events: EventSender,
    ) -> Result<()> {
        let claim = (self.claimant(), Ownership::of(claim)?);
        stream::run(&self.pool.target, &self.unseen, claim, from, keep, requests, events).await
    }

    async fn mark(&self) -> Result<LogPoint> {
        wal::mark(&mut *self.pool.get().await?).await
    }

    async fn log_end(&self) -> Result<LogEnd> {
        let end = wal::flushed_point(&mut *self.pool.get().await?).await?;
        Ok(Box::new(move |position: &Position| end <= position.point))
    }

    async fn retained_bytes(&self) -> Result<u64> {
        let slot = Slot::read(&mut *self.pool.get().await?, &self.slot).await?;
        Ok(slot.map_or(0, |slot| slot.retained_bytes))
    }

    async fn release(&self, claim: &Claim) -> Result<Vec<String>> {
        slot::release(&self.pool, &self.claimant(), &Ownership::of(claim)?).await
    }

    fn format_point(&self, point: LogPoint) -> String {
        wal::format(point)
    }
}

#[async_trait]
impl SourceSnapshots for PostgresSource {
    async fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        let _turn = self.spare_slot.lock().await;
        Ok(Arc::new(
            ExportedSnapshot::take(self.pool.target.clone(), self.publishing(), self.large_rows.clone()).await?,
        ))
    }

    async fn snapshot_blocker(&self) -> Result<Option<Cause>> {
        slot::blocker(&mut *self.pool.get().await?).await
    }

    async fn read_rows(&self, table: &SourceTable, keys: &RecordBatch) -> Result<(Vec<Rows>, LogPoint)> {
        let mut connection = self.pool.get().await?;
        self.unseen.begin(&mut connection).await?;
        let found = copy::describe(&mut connection, &self.publishing(), table).await?;
        let (out, mut sent) = mpsc::channel(1);
        let read = async { copy::read(&mut connection, &found, Scope::Keys(keys), &{ out }).await };
        let gather = async {
            let mut all = Vec::new();
            while sent.recv_many(&mut all, usize::MAX).await > 0 {}
            Ok::<_, Error>(all)
        };
        let ((), rows) = tokio::try_join!(read, gather)?;
        Ok((rows, wal::mark(&mut connection).await?))
    }

    async fn generate(&self, values: &[&Deferred]) -> Result<(Generated, Option<LogPoint>)> {
        let mut connection = self.pool.get().await?;
        let generated = generate(&mut connection, &self.unseen, values).await?;
        let read_at = if generated.unsure.is_empty() { None } else { Some(wal::mark(&mut connection).await?) };
        Ok((generated, read_at))
    }
}
