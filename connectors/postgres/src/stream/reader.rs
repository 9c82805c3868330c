//! Reads messages, keeps the stream's place, and answers the engine between transactions.
//!
//! `reached` is a point before which every commit has been read. Three messages move it: a Commit, to its end; a
//! Begin, to the start of its own commit, since transactions come in commit order; and a keepalive between
//! transactions, which is how an idle stream advances with nothing written to the source. Any point on the way is as
//! good as the end, so the stream can stop at exactly a point that was asked for.

use std::convert::Infallible;
use std::time::Duration;

use alluvia_connector_kit::{StreamControl, Task};
use alluvia_model::{Cause, Event, LogPoint, Op, Position, Request, Result, TableRef, Wanted};
use tokio::sync::mpsc;

use super::followers::{Followers, LoggedRow};
use super::publisher::{Publisher, Report};
use super::routes::Routes;
use super::watch::Watch;
use crate::connection::{DEADLINE, malformed};
use crate::decode::pgoutput::{Message, Transaction, Tuples};
use crate::position::Detail;
use crate::transport::WalReceiver;

/// Rows are sent on once none has come for a tick.
const TICK: Duration = Duration::from_millis(100);
/// The catalog is checked this often even with no cut, since a table that lost its replica identity refuses the
/// application's updates until it leaves the publication.
const TICKS_BETWEEN_LOOKS: u32 = 20;
const TICKS_OF_SILENCE: u32 = (DEADLINE.as_millis() / TICK.as_millis()) as u32;

pub struct Reader<'a> {
    followers: Followers,
    routes: Routes,
    watch: Watch<'a>,
    publisher: &'a mut Publisher,
    /// The detail of the next position. Its tables are the followers.
    detail: Detail,
    reached: LogPoint,
    open: Option<Transaction>,
    control: StreamControl,
    /// Tables that wait for the publisher, each with the number of the order that first named it.
    joining: Vec<(Wanted, u64)>,
    /// The followers' layout version at the last order.
    ordered_at: u64,
    ticks_since_row: u32,
    ticks_since_look: u32,
    ticks_since_message: u32,
}

impl<'a> Reader<'a> {
    pub fn new(
        from: LogPoint,
        detail: Detail,
        followers: Followers,
        watch: Watch<'a>,
        publisher: &'a mut Publisher,
    ) -> Self {
        Self {
            followers,
            routes: Routes::default(),
            watch,
            publisher,
            detail,
            reached: from,
            open: None,
            control: StreamControl::default(),
            joining: Vec::new(),
            ordered_at: 0,
            ticks_since_row: 0,
            ticks_since_look: 0,
            ticks_since_message: 0,
        }
    }

    pub async fn run(
        mut self,
        mut receiver: WalReceiver<'_>,
        mut requests: mpsc::UnboundedReceiver<Request>,
    ) -> Result<Infallible> {
        let mut tuples = Tuples { encoding: receiver.encoding.clone(), ..Tuples::default() };
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        self.followers.list_earlier_partitions().await?;
        self.watch.look(&mut self.followers).await?;
        self.order_publications();
        // No row is read before it is known how its table is used.
        while let Ok(request) = requests.try_recv() {
            self.request(request);
        }
        loop {
            self.between_transactions().await?;
            while !self.control.is_paused()
                && let Some((message, frame)) = receiver.peek(&mut tuples)?
            {
                let failures = match (message, self.open) {
                    (Message::Row { relation, op }, Some(open)) => {
                        self.row(open, relation, op, frame.body, &tuples).await?
                    }
                    (other, _) => self.structure(other).await.map(|()| Vec::new())?,
                };
                // First, so that a large row's message is not held while the row is written.
                receiver.skip(frame.size());
                if !failures.is_empty() || self.followers.is_full() {
                    Box::pin(self.followers.drop_and_flush(failures)).await?;
                }
            }
            if self.followers.take_unfit() {
                self.order_publications();
            }
            tokio::task::yield_now().await;
            tokio::select! {
                biased;
                Some(request) = requests.recv() => self.request(request),
                report = self.publisher.report() => self.join(report?).await?,
                _ = tick.tick() => self.tick(receiver.walsender).await?,
                filled = receiver.fill(), if !self.control.is_paused() => {
                    filled?;
                    self.ticks_since_message = 0;
                }
            }
        }
    }

    /// Gives the tables that could not take the row.
    async fn row(
        &mut self,
        open: Transaction,
        relation: u32,
        op: Op,
        message: &[u8],
        tuples: &Tuples,
    ) -> Result<Vec<(TableRef, Cause)>> {
        self.detail.history.last_transaction = Some(open);
        self.ticks_since_row = 0;
        if !self.routes.is_bound(relation, open.point, &self.followers) {
            Box::pin(self.routes.bind(relation, open.point, &mut self.followers, &mut self.watch)).await?;
        }
        if self.routes.is_guarded(relation) {
            return Box::pin(self.push_guarded(open, relation, op, message, tuples)).await;
        }
        Ok(self.followers.push(self.routes.targets(relation), op, open, message, tuples))
    }

    async fn push_guarded(
        &mut self,
        open: Transaction,
        relation: u32,
        op: Op,
        message: &[u8],
        tuples: &Tuples,
    ) -> Result<Vec<(TableRef, Cause)>> {
        let (row, mut failures) = (LoggedRow { relation, cells: &tuples.new, message }, Vec::new());
        for target in self.routes.targets(relation) {
            if self.followers.admit(target, op, open, &row).await? {
                failures.extend(self.followers.push(std::slice::from_ref(target), op, open, message, tuples));
            }
        }
        Ok(failures)
    }

    /// Handles every message that is not a row.
    async fn structure(&mut self, message: Message) -> Result<()> {
        match (message, self.open) {
            (Message::Aside, _) | (Message::Keepalive(_), Some(_)) => {}
            (Message::Keepalive(point), None) => self.advance(point).await?,
            (Message::Begin(transaction), None) if transaction.point >= self.reached => {
                self.advance(transaction.point).await?;
                self.watch.received(transaction.xid);
                self.open = Some(transaction);
            }
            (Message::Commit { end }, Some(open)) if end > open.point => {
                self.open = None;
                self.advance(end).await?;
            }
            (Message::Relation(relation), Some(open)) => {
                Box::pin(self.routes.learn(relation, open, &mut self.followers, &mut self.watch)).await?;
            }
            (Message::Truncate(relations), Some(open)) => {
                self.detail.history.last_transaction = Some(open);
                self.routes.end_description();
                if self.followers.iter().any(|follower| follower.fingerprint.is_partitioned()) {
                    Box::pin(self.watch.see_received(&mut self.followers)).await?;
                }
                self.followers.truncate(&relations, open).await?;
            }
            (Message::Oversized { relation }, Some(open)) => {
                self.detail.history.last_transaction = Some(open);
                self.routes.bind(relation, open.point, &mut self.followers, &mut self.watch).await?;
                self.followers.refuse_oversized(relation, open.point).await?;
            }
            _ => return Err(malformed("a message out of its order")),
        }
        Ok(())
    }

    async fn advance(&mut self, to: LogPoint) -> Result<()> {
        loop {
            let stops = [self.watch.horizon(), self.control.exact_cut()].into_iter().flatten();
            let stop = stops.filter(|stop| self.reached < *stop && *stop < to).min();
            self.reached = self.reached.max(stop.unwrap_or(to));
            self.between_transactions().await?;
            if stop.is_none() {
                return Ok(());
            }
        }
    }

    /// Does what is due, if the stream is between transactions.
    async fn between_transactions(&mut self) -> Result<()> {
        if self.open.is_some() {
            return Ok(());
        }
        let is_cut_due = self.control.is_cut_due(self.reached);
        let is_check_due = match self.watch.horizon() {
            Some(horizon) => horizon <= self.reached,
            None => is_cut_due || self.ticks_since_look >= TICKS_BETWEEN_LOOKS,
        };
        if is_check_due {
            self.ticks_since_look = 0;
            if Box::pin(self.watch.may_commit_at(self.reached, &mut self.followers)).await? && is_cut_due {
                Box::pin(self.commit()).await?;
            }
        }
        if self.control.take_pause() {
            self.followers.flush().await?;
            self.followers.send(Event::Paused).await?;
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        self.control.committed(self.reached);
        // Only now do tables leave, so that one which is copied again at once stays in its publication.
        if self.ordered_at != self.followers.layout_version() {
            self.order_publications();
        }
        self.detail.reflects_before = self.watch.reflects_before;
        let position = Position { parts: self.followers.commit()?, ..self.detail.at(self.reached)? };
        self.followers.send(Event::Commit(position)).await
    }

    fn request(&mut self, request: Request) {
        if let Request::Use(usage) = request {
            return self.followers.set_usage(usage);
        }
        match self.control.accept(request) {
            Some(Task::Follow(tables)) => {
                let order = self.publisher.next_order();
                self.joining.extend(tables.into_iter().map(|wanted| (wanted, order)));
                self.order_publications();
            }
            Some(Task::Unfollow(table)) => {
                self.joining.retain(|(wanted, _)| wanted.table != table);
                self.followers.remove(table);
            }
            // The heartbeat keeps acknowledgements to itself, so that they never wait for the reader.
            Some(Task::Acknowledge(_)) | None => {}
        }
    }

    fn order_publications(&mut self) {
        let joining = self.joining.iter().map(|(wanted, _)| (wanted.name.clone(), wanted.append_only));
        self.publisher.order(self.followers.members(), joining.collect());
        self.ordered_at = self.followers.layout_version();
    }

    /// Answers `Follow` for the tables that the publisher has finished with.
    async fn join(&mut self, report: Report) -> Result<()> {
        let is_done =
            |(wanted, order): &mut (Wanted, u64)| *order <= report.order && !report.waiting.contains(&wanted.name);
        let done: Vec<_> = self.joining.extract_if(.., is_done).map(|(wanted, _)| wanted).collect();
        if done.is_empty() {
            return Ok(());
        }
        let names: Vec<_> = done.iter().map(|wanted| wanted.name.as_str()).collect();
        let (catalog, since) = self.watch.describe(&names).await?;
        let has_partitions = catalog.tables.values().any(|table| table.fingerprint.is_partitioned());
        for wanted in done {
            let table = catalog.tables.get(&wanted.name);
            let unfit = table.map_or(Some(Cause::plain("there is no such table in the source")), |table| {
                table.unfit_to_start(wanted.append_only).or(report.refused.get(&wanted.name)).cloned()
            });
            match (unfit, table.filter(|table| table.fingerprint.membership(wanted.append_only).is_some())) {
                (Some(cause), _) => self.followers.give_up(wanted.table, cause).await?,
                (None, Some(table)) => self.followers.add(wanted, since, table).await?,
                // Its name passed to another table meanwhile.
                (None, None) => self.joining.push((wanted, self.publisher.next_order())),
            }
        }
        // Another generation may list its partitions at the horizon, and one that its list lacks would count as dropped.
        if has_partitions && self.watch.horizon().is_some() {
            Box::pin(self.watch.look(&mut self.followers)).await?;
        }
        self.order_publications();
        Ok(())
    }

    async fn tick(&mut self, walsender: i32) -> Result<()> {
        self.ticks_since_look = self.ticks_since_look.saturating_add(1);
        self.ticks_since_row = self.ticks_since_row.saturating_add(1);
        self.ticks_since_message += u32::from(!self.control.is_paused());
        if self.ticks_since_row == 2 {
            self.followers.flush().await?;
        }
        if self.ticks_since_message >= TICKS_OF_SILENCE {
            self.ticks_since_message = 0;
            self.watch.expect_busy(walsender).await?;
        }
        Ok(())
    }
}
