//! Following topics.
//!
//! Why it is exact. Partitions are assigned by hand and their offsets are kept only in the checkpoint, with the rows
//! that they brought, so a restart reads on from just there and no group can take a partition away. An offset that the
//! brokers no longer have halts the table; nothing ever resets it. librdkafka would read on in a topic that was made
//! anew, so before each commit the brokers are asked whether the topics are still the same ones. An unclean
//! leader election may put other records at offsets that were read, so a start first looks at the last one again.
//!
//! A new generation joins once its topic is read to the present, and its copy ends at the stream's own offsets. One that
//! was made from stored rows goes on from their offsets instead. What was read of a topic that is deleted, or that
//! retention has overtaken, is nowhere else, so it is committed before the table stops.

mod feed;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use alluvia_connector_kit::{StreamControl, Task};
use alluvia_kafka_client::Topic;
use alluvia_model::{
    Cause, ErrorKind, Event, EventSender, LogPoint, Position, Request, Result, SourceTable, TableRef, Wanted,
};
use itertools::Itertools;
use tokio::runtime::Handle;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::mpsc::error::TryRecvError;

use self::feed::Feed;
use crate::catalog;
use crate::clock::now_millis;
use crate::position::{ACCEPT_LOSS, Cursor, Detail, Followed, Offsets, Positions};
use crate::read::{POLL_INTERVAL, Reader};
use crate::shared::{Reached, Shared};

/// The longest time between two surveys of the topics.
const SURVEY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Stream {
    shared: Arc<Shared>,
    events: EventSender,
    /// Sent once the offsets that they come to are known to snapshots.
    outbox: Vec<Event>,
    feeds: BTreeMap<String, Feed>,
    /// The point of the next record.
    point: LogPoint,
    positions: Positions,
    control: StreamControl,
    /// The consumer is assigned exactly the feeds' partitions.
    is_assigned: bool,
    survey: Survey,
}

/// The last look at the topics' ids, partitions and ends.
struct Survey {
    at: Instant,
    millis: i64,
    took: Duration,
    /// No record has been read since.
    is_current: bool,
}

impl Stream {
    /// The tables take their source types from those of `sampled` that have their names.
    pub fn new(
        shared: Arc<Shared>,
        from: &Position,
        keep: &[TableRef],
        sampled: &[SourceTable],
        events: EventSender,
    ) -> Result<Self> {
        let (mut feeds, mut outbox) = (BTreeMap::new(), Vec::new());
        for (name, followed) in Detail::<Followed>::of(from)?.topics {
            let mut feed = Feed::new(shared.clone(), name.clone(), followed.id, followed.cursors);
            for (table, mut source) in followed.tables.into_iter().filter(|(table, _)| keep.contains(table)) {
                if let Some(sampled) = sampled.iter().find(|it| it.name == name) {
                    source.schema = source.schema.typed_as(&sampled.schema).into();
                    outbox.push(Event::Schema { table, source: source.clone(), defaults: Vec::new() });
                }
                feed.follow(table, source)?;
            }
            feeds.extend(feed.is_followed().then_some((name, feed)));
        }
        let survey = Survey { at: Instant::now(), millis: 0, took: Duration::ZERO, is_current: false };
        let (positions, control, is_assigned) = Default::default();
        Ok(Self { shared, events, outbox, feeds, point: from.point, positions, control, is_assigned, survey })
    }

    /// Lets snapshots be taken here.
    pub fn publish(&self) {
        let offsets = |feed: &Feed| feed.cursors.iter().map(|cursor| cursor.offset).collect();
        let topics = self.feeds.iter().map(|(name, feed)| (name.clone(), (feed.id.clone(), offsets(feed)))).collect();
        self.shared.reached.send_replace(Some(Ok(Arc::new(Reached { point: self.point, topics }))));
    }

    pub fn run(mut self, mut requests: UnboundedReceiver<Request>) -> Result<()> {
        self.survey()?;
        loop {
            match requests.try_recv() {
                Ok(request) => {
                    self.handle(request)?;
                    continue;
                }
                Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {}
            }
            let has_moved = !self.control.is_paused() && self.read()?;
            self.admit()?;
            self.commit_if_due()?;
            self.send()?;
            if self.is_survey_due(has_moved) {
                self.survey()?;
            } else if !has_moved {
                thread::park_timeout(POLL_INTERVAL);
            }
        }
    }

    fn handle(&mut self, request: Request) -> Result<()> {
        if matches!(request, Request::Cut { not_before } if not_before > self.point) {
            self.survey()?;
            self.feeds.values_mut().for_each(|feed| feed.goal.clone_from(&feed.ends));
        }
        match self.control.accept(request) {
            Some(Task::Follow(wanted)) => self.follow(wanted)?,
            Some(Task::Unfollow(generation)) => self.feeds.values_mut().for_each(|feed| feed.unfollow(generation)),
            // The brokers keep records by their own retention.
            Some(Task::Acknowledge(_)) | None => {}
        }
        // Kafka has no transactions to finish, and a snapshot is at the very point where the stream paused.
        self.outbox.extend(self.control.take_pause().then_some(Event::Paused));
        if self.control.exact_cut().is_some() { self.commit() } else { Ok(()) }
    }

    fn follow(&mut self, wanted: Vec<Wanted>) -> Result<()> {
        self.survey()?;
        let topics = self.shared.cluster.topics(&wanted.iter().map(|it| &*it.name).unique().collect_vec())?;
        // A new feed starts at the ends, so it would never see the last records that its copy has.
        let lasts = catalog::read_ends(&self.shared, &topics)?;
        for Wanted { table, name, resume, .. } in wanted {
            if let Some((bookmark, source)) = resume {
                self.resume(table, source, Offsets::of(&bookmark)?)?;
                continue;
            }
            let Some(Topic { id, ends, .. }) = topics.get(&name) else {
                self.outbox.push(Event::Unfit { table, cause: Cause::plain(format!("{name} was deleted")) });
                continue;
            };
            let feed = self.feeds.entry(name.clone()).or_insert_with(|| {
                let cursor = |(partition, offset): (usize, &i64)| {
                    let last = lasts.get(&(name.as_str(), partition)).copied();
                    Cursor { last, ..Cursor::at(*offset, self.survey.millis) }
                };
                let cursors = ends.iter().enumerate().map(cursor).collect();
                Feed::new(self.shared.clone(), name.clone(), id.clone(), cursors)
            });
            feed.joining.push((table, feed.ends.clone()));
        }
        Ok(())
    }

    fn resume(&mut self, table: TableRef, source: SourceTable, Offsets { id, cursors }: Offsets) -> Result<()> {
        let name = source.name.clone();
        if self.feeds.contains_key(&name) {
            self.outbox.push(Event::NeedsCopy { table, cause: Cause::plain(format!("{name} is being read already")) });
            return Ok(());
        }
        let mut feed = Feed::new(self.shared.clone(), name.clone(), id, cursors);
        feed.follow(table, source.clone())?;
        self.feeds.insert(name.clone(), feed);
        self.survey()?;
        // The survey has stopped it if the topic is another.
        let Some(feed) = self.feeds.get_mut(&name) else { return Ok(()) };
        feed.goal.clone_from(&feed.ends);
        self.outbox.push(Event::Following { table, source });
        self.commit()
    }

    /// Starts to follow for the generations whose topics are read far enough. A copy that ended earlier could lack
    /// rows whose older records compaction has removed.
    fn admit(&mut self) -> Result<()> {
        let is_ready = |feed: &Feed| !feed.joining.is_empty() && feed.joining.iter().all(|it| feed.has_reached(&it.1));
        let names = self.feeds.iter().filter(|(_, feed)| is_ready(feed)).map(|(name, _)| &**name).collect_vec();
        let topics = self.shared.cluster.topics(&names)?;
        for source in catalog::tables(&self.shared, &topics)? {
            let Some(feed) = self.feeds.get_mut(&source.name) else { continue };
            for (table, _) in std::mem::take(&mut feed.joining) {
                if let Some(cause) = source.unfit.clone() {
                    self.outbox.push(Event::Unfit { table, cause });
                } else {
                    feed.follow(table, source.clone())?;
                    self.outbox.push(Event::Following { table, source: source.clone() });
                }
            }
        }
        Ok(())
    }

    fn is_survey_due(&self, has_moved: bool) -> bool {
        let has_more = || self.feeds.values().filter_map(|feed| feed.reader.as_ref()).any(Reader::has_more);
        let elapsed = self.survey.at.elapsed();
        elapsed > SURVEY_INTERVAL
            || (elapsed > self.survey.took * 4 + if has_moved { 10 * POLL_INTERVAL } else { POLL_INTERVAL }
                && has_more())
    }

    fn survey(&mut self) -> Result<()> {
        self.drop_unfollowed();
        let (began, millis) = (Instant::now(), now_millis());
        let topics = self.shared.cluster.topics(&self.feeds.keys().map(String::as_str).collect_vec())?;
        let mut deleted = Vec::new();
        for (name, feed) in &mut self.feeds {
            match topics.get(name) {
                Some(topic) => feed.observe(topic, millis, &mut self.outbox),
                None => deleted.push(name.clone()),
            }
        }
        if !deleted.is_empty() {
            self.commit_surveyed()?;
        }
        for (_, feed) in self.feeds.iter_mut().filter(|(name, _)| deleted.contains(name)) {
            feed.report_deleted(&mut self.outbox);
        }
        self.survey = Survey { at: Instant::now(), millis, took: began.elapsed(), is_current: true };
        self.drop_unfollowed();
        self.feeds.values().find_map(|feed| feed.reader.as_ref()).map_or(Ok(()), Reader::serve_events)
    }

    fn drop_unfollowed(&mut self) {
        let before = self.feeds.len();
        self.feeds.retain(|_, feed| feed.is_followed());
        self.is_assigned &= self.feeds.len() == before;
    }

    /// Any change of partitions takes a new consumer, which shares its memory out among them anew.
    fn assign(&mut self) -> Result<()> {
        self.drop_unfollowed();
        if self.feeds.is_empty() || (self.is_assigned && self.feeds.values().all(|feed| feed.reader.is_some())) {
            return Ok(());
        }
        // For the partitions' starts, as retention may have taken the last records that were read.
        self.survey()?;
        if self.feeds.is_empty() {
            return Ok(());
        }
        self.feeds.values_mut().for_each(|feed| feed.reader = None);
        let topics = self.feeds.iter().map(|(name, feed)| (&**name, feed.spans())).collect_vec();
        let readers = Reader::open(&self.shared, &topics, self.shared.host.prefetch_bytes)?;
        for (feed, mut reader) in self.feeds.values_mut().zip(readers) {
            reader.extend(&feed.ends, self.survey.millis);
            feed.reader = Some(reader);
        }
        self.is_assigned = true;
        Ok(())
    }

    /// Gives each topic a turn, and says whether any moved.
    fn read(&mut self) -> Result<bool> {
        self.assign()?;
        let (batch_bytes, mut has_moved) = (self.events.batch_bytes(), false);
        let (mut held, mut failures) = (self.feeds.values().map(Feed::bytes).sum::<usize>(), Vec::new());
        for (name, feed) in &mut self.feeds {
            let others = held - feed.bytes();
            match feed.read(&mut self.point, batch_bytes.saturating_sub(others), &mut self.outbox) {
                Ok(moved) => has_moved |= moved,
                Err(error) => failures.push((name.clone(), error.within(name))),
            }
            held = others + feed.bytes();
        }
        self.survey.is_current &= !has_moved;
        if !failures.is_empty() {
            // A topic that was deleted or made anew fails in many ways, and the survey names the cause.
            self.survey()?;
        }
        if failures.iter().any(|(name, error)| error.kind == ErrorKind::Recopy && self.feeds.contains_key(name)) {
            self.commit_surveyed()?;
        }
        for (name, error) in failures {
            let Some(feed) = self.feeds.get_mut(&name) else { continue };
            match error.kind {
                ErrorKind::Table => feed.halt(error.cause, &mut self.outbox),
                ErrorKind::Recopy => {
                    let what = format!("{}, so changes were lost to retention before they were read", error.cause.what);
                    feed.halt(Cause::new(what, ACCEPT_LOSS), &mut self.outbox);
                }
                _ => return Err(error),
            }
        }
        if held >= batch_bytes {
            self.flush()?;
        }
        Ok(has_moved)
    }

    fn flush(&mut self) -> Result<()> {
        self.feeds.values_mut().try_for_each(|feed| feed.flush(&mut self.outbox))
    }

    /// A cut ahead of the stream is a mark, to which the stream leaps once every feed has reached its goal.
    fn commit_if_due(&mut self) -> Result<()> {
        let is_reached = || !self.control.is_paused() && self.feeds.values().all(|feed| feed.has_reached(&feed.goal));
        if let Some(mark) = self.control.last_cut().filter(|cut| *cut > self.point && is_reached()) {
            self.point = mark;
        }
        if self.control.is_cut_due(self.point) { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<()> {
        if !self.survey.is_current {
            self.survey()?;
        }
        self.commit_surveyed()
    }

    /// Nothing may have been read since the topics were last seen to be the same ones.
    fn commit_surveyed(&mut self) -> Result<()> {
        self.drop_unfollowed();
        if self.feeds.values().any(|feed| feed.is_torn) {
            return Ok(());
        }
        self.flush()?;
        let topics = self.feeds.iter().map(|(name, feed)| (name.clone(), feed.followed())).collect();
        self.outbox.push(Event::Commit(self.positions.next(self.point, topics)?));
        self.control.committed(self.point);
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        if !self.outbox.is_empty() {
            self.publish();
        }
        let runtime = Handle::current();
        self.outbox.drain(..).try_for_each(|event| runtime.block_on(self.events.send(event)))
    }
}
