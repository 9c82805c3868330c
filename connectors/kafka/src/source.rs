//! The connector, as the engine sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvia_model::{
    Bookmark, Cause, Claim, CopyPart, Error, EventSender, Finding, Inspection, LogEnd, LogPoint, Micros, Position,
    Replay, Request, Result, Rows, Snapshot, SourceCatalog, SourceLog, SourceSnapshots, SourceTable, Standing, Survey,
    TableRef,
};
use arrow::array::RecordBatch;
use async_trait::async_trait;
use itertools::Itertools;
use tokio::sync::{mpsc, oneshot};

use crate::blocking::on_thread;
use crate::catalog;
use crate::config::{Host, KafkaConfig};
use crate::copy::TopicSnapshot;
use crate::position::{Detail, Followed, Offsets, Ownership, Positions, lacks_source_types};
use crate::replay;
use crate::shared::{Reached, Shared};
use crate::stream::Stream;

/// How far ahead of the stream a mark is: more records than it could count on its way to the topics' ends. It leaps
/// the rest once it is there.
const MARK_LEAP: u64 = 100_000_000_000;

pub struct KafkaSource(Arc<Shared>);

impl KafkaSource {
    /// Does not touch the network.
    pub fn new(config: &KafkaConfig, host: Host) -> Result<Self> {
        Ok(Self(Arc::new(Shared::new(config, host)?)))
    }

    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&Shared) -> Result<T> + Send + 'static) -> Result<T> {
        let shared = self.0.clone();
        on_thread("kafka", move || work(&shared)).await
    }

    async fn reached(&self) -> Result<Arc<Reached>> {
        let mut reached = self.0.reached.subscribe();
        let reached = reached.wait_for(Option::is_some).await.map_err(Error::bug)?;
        reached.clone().unwrap_or_else(|| Err(Error::bug("the stream is nowhere")))
    }
}

#[async_trait]
impl SourceCatalog for KafkaSource {
    async fn describe(&self) -> Result<Vec<SourceTable>> {
        self.with(catalog::describe).await
    }

    async fn inspect(&self) -> Result<Inspection> {
        let cluster = self.with(|shared| shared.cluster.id()).await?;
        let (mut findings, tables) =
            (vec![Finding::ok(format!("connected to Kafka cluster {cluster}"))], self.describe().await?);
        let (shared, topics) = (self.0.clone(), tables.clone());
        findings.extend(on_thread("kafka", move || catalog::retention(&shared, &topics)).await?);
        Ok(Inspection { findings, tables })
    }

    async fn survey(&self) -> Result<Survey> {
        let mut tables = self.describe().await?;
        tables.retain(|table| !catalog::is_of_a_tool(&table.name));
        tables.sort_by(|left, right| left.name.cmp(&right.name));
        let prefix = tables.iter().filter_map(|table| table.name.split('.').next()).all_equal_value().ok();
        Ok(Survey { name: prefix.map(str::to_owned), tables, ..Survey::default() })
    }

    async fn clock(&self) -> Result<Option<Micros>> {
        self.with(catalog::newest_time).await
    }

    fn has_clock(&self) -> bool {
        false
    }
}

#[async_trait]
impl SourceLog for KafkaSource {
    async fn standing(&self, claim: Option<&Claim>, position: Option<&Position>) -> Result<Standing> {
        let present = Ownership { cluster: self.with(|shared| shared.cluster.id()).await? };
        Ok(match (claim.map(Ownership::of).transpose()?, position) {
            (Some(known), _) if known != present => {
                let what =
                    format!("the warehouse was filled from Kafka cluster {}, not {}", known.cluster, present.cluster);
                Standing::Foreign { claim: present.claim()?, cause: Cause::plain(what) }
            }
            (Some(_), Some(_)) => Standing::Continues,
            _ => Standing::Restart { claim: present.claim()?, cause: Cause::plain("no offsets are stored") },
        })
    }

    async fn start_log(&self, _: &Claim) -> Result<Position> {
        Positions::default().next(LogPoint(0), BTreeMap::new())
    }

    async fn stream(
        &self,
        _: &Claim,
        from: Position,
        keep: Vec<TableRef>,
        requests: mpsc::UnboundedReceiver<Request>,
        events: EventSender,
    ) -> Result<()> {
        let sampled = if lacks_source_types(&from) { self.describe().await } else { Ok(Vec::new()) };
        let stream = sampled.and_then(|sampled| Stream::new(self.0.clone(), &from, &keep, &sampled, events));
        let stream = stream.inspect_err(|error| drop(self.0.reached.send_replace(Some(Err(error.clone())))))?;
        stream.publish();
        on_thread("kafka-stream", move || stream.run(requests)).await
    }

    async fn mark(&self) -> Result<LogPoint> {
        Ok(LogPoint(self.reached().await?.point.0 + MARK_LEAP))
    }

    /// A mark cannot tell, as the stream leaps to one only when it is asked to.
    async fn log_end(&self) -> Result<LogEnd> {
        let reached = self.reached().await?;
        let topics =
            self.with(move |shared| shared.cluster.topics(&reached.topics.keys().map(String::as_str).collect_vec()));
        let ends: BTreeMap<_, _> = topics.await?.into_iter().map(|(name, topic)| (name, topic.ends)).collect();
        Ok(Box::new(move |position: &Position| Detail::<Offsets>::of(position).is_ok_and(|it| it.has_reached(&ends))))
    }

    fn replay(&self) -> Option<Arc<dyn Replay>> {
        Some(Arc::new(Self(self.0.clone())))
    }

    async fn retained_bytes(&self) -> Result<u64> {
        Ok(0)
    }

    async fn release(&self, _: &Claim) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn format_point(&self, point: LogPoint) -> String {
        point.0.to_string()
    }

    /// Each topic with the next offset of each of its partitions: `orders=12,30 items=4`.
    fn format_position(&self, position: &Position) -> String {
        let topics = Detail::<Offsets>::of(position).map(|detail| detail.topics).unwrap_or_default().into_iter();
        topics.map(|(name, it)| format!("{name}={}", it.cursors.iter().map(|cursor| cursor.offset).join(","))).join(" ")
    }
}

#[async_trait]
impl SourceSnapshots for KafkaSource {
    async fn snapshot(&self) -> Result<Arc<dyn Snapshot>> {
        Ok(Arc::new(TopicSnapshot::new(self.0.clone(), self.reached().await?)))
    }

    /// Kafka cannot look a key up, so this reads the whole topic.
    async fn read_rows(&self, table: &SourceTable, keys: &RecordBatch) -> Result<(Vec<Rows>, LogPoint)> {
        let (snapshot, part) = (self.snapshot().await?, CopyPart::Keys(keys.clone()));
        let (sender, mut receiver) = mpsc::channel::<Rows>(1);
        let mut found = Vec::new();
        let collect = async {
            while let Some(rows) = receiver.recv().await {
                found.extend((rows.batch.num_rows() > 0).then_some(rows));
            }
        };
        tokio::join!(snapshot.copy(table, &part, sender), collect).0?;
        Ok((found, snapshot.point()))
    }
}

#[async_trait]
impl Replay for KafkaSource {
    fn bookmarks(&self, position: &Position) -> Result<Vec<(TableRef, Bookmark)>> {
        Detail::<Followed>::of(position)?.bookmarks()
    }

    async fn forgotten_since(&self, earlier: &SourceTable) -> Result<Option<Cause>> {
        let earlier = earlier.clone();
        self.with(move |shared| replay::forgotten_since(shared, &earlier, false)).await
    }

    async fn may_have_forgotten(&self, earlier: &SourceTable) -> Result<bool> {
        let earlier = earlier.clone();
        self.with(move |shared| Ok(replay::forgotten_since(shared, &earlier, true)?.is_some())).await
    }

    async fn read_ahead(&self, earlier: &SourceTable, from: &Bookmark) -> Result<Option<SourceTable>> {
        // The thread ends once this future is dropped.
        let (answer, _waiting) = oneshot::channel::<()>();
        let (earlier, from) = (earlier.clone(), from.clone());
        self.with(move |shared| replay::read_ahead(shared, &earlier, &from, || answer.is_closed())).await
    }
}
