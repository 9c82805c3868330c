//! A lane's loop: it opens its source, takes one input at a time to the part that it is for, and hangs up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_iceberg::Writer;
use alluvia_model::{
    Error, ErrorKind, Event, EventReceiver, Position, Request, Result, Source, SourceTable, event_channel,
};
use tokio::sync::mpsc;

use super::blocker::showing_blocker;
use super::copies::{self, Copies};
use super::cuts::Cuts;
use super::environment::{Environment, LAST_CUT};
use super::epoch::Epoch;
use super::exact_cut::{self, ExactCut};
use super::message::{Instruction, Reporter, Verdict};
use super::orders::{self, Orders};
use super::poll::{Answer, Polls};
use super::sap;
use super::stores::Stores;
use super::stream::Stream;
use super::table::Generation;
use super::tables::Tables;
use crate::record::SourceRecord;
use crate::runtime::Task;
use crate::sources::identify;

/// The longest wait between two looks at the clock.
const TICK: Duration = Duration::from_millis(200);
/// How long the stream runs at least between two steps of a copy's catching up or of a removal.
const STREAM_SLICE: Duration = Duration::from_millis(100);
const HANG_UP: Duration = Duration::from_secs(5);

/// What a lane begins with.
pub struct Opening {
    pub source: Arc<dyn Source>,
    /// As the last commit has it.
    pub record: SourceRecord,
    /// The source's tables, if they were listed just now.
    pub described: Option<Vec<SourceTable>>,
    pub reporter: Reporter,
    /// The lane ends when this closes.
    pub instructions: mpsc::UnboundedReceiver<Instruction>,
}

struct Lane<'a> {
    env: &'a Environment,
    tables: Tables<'a>,
    epoch: Epoch<'a>,
    cuts: Cuts<'a>,
    copies: Copies<'a>,
    exact_cut: ExactCut<'a>,
    orders: Orders<'a>,
    instructions: mpsc::UnboundedReceiver<Instruction>,
    events: EventReceiver,
    streaming: Option<Task<Result<()>>>,
    give_up_at: Option<Instant>,
}

enum Input {
    Event(Option<Event>),
    Verdict(Verdict),
    Copy(copies::Done),
    Snapshot(exact_cut::Outcome),
    Polled(Answer),
    Order(orders::Done),
    Instruction(Option<Instruction>),
    Stop,
    Tick,
}

#[derive(PartialEq, Eq)]
enum Next {
    Continue,
    End,
}

/// Follows one source until it is told to end, or fails. Gives its generations as they were last cut, unless it was
/// stopped before it had any. Of a record that may be another source's, it only waits for the source to answer.
pub fn run(env: &Environment, opening: Opening) -> Result<Option<Writer>> {
    let Opening { source, record, described, reporter, instructions } = opening;
    if record.is_unidentified() {
        let answer = env.runtime.block_on(env.stop.run_until_cancelled(identify(&env.runtime, &record, &*source)));
        return answer.transpose().map(|_| None);
    }
    let look = async {
        let described = if let Some(described) = described { described } else { source.describe().await? };
        Result::<_>::Ok((described, record.standing(&*source, &env.source, env.may_adopt).await?))
    };
    let Some((described, restart)) = env.runtime.block_on(env.stop.run_until_cancelled(look)).transpose()? else {
        return Ok(None);
    };
    let writer = Writer::open(&env.sink, env.memory.writer, |table| record.owns(table.id))?;
    let ((requests, requested), (sender, events)) = (mpsc::unbounded_channel(), event_channel(env.memory.channel));
    let reached = record.position.as_ref().map(|position| position.point).unwrap_or_default();
    let stream = Stream::new(env, source.clone(), requests, reached);
    let mut lane = Lane {
        env,
        tables: Tables::new(env, record, described, Stores::new(env, writer, reporter.clone()), stream),
        epoch: Epoch::new(env),
        cuts: Cuts::new(env, reporter),
        copies: Copies::new(env),
        exact_cut: ExactCut::new(&env.runtime),
        orders: Orders::new(env),
        instructions,
        events,
        streaming: None,
        give_up_at: None,
    };
    let follow = || {
        lane.tables.restore(restart.as_ref().map(|(_, cause)| cause))?;
        lane.epoch.review(&mut lane.tables)?;
        if let Some((claim, _)) = restart {
            // The claim is committed before the slot exists, and the slot's position before anything is read from it.
            lane.tables.claim(claim.clone());
            lane.open()?;
            // If this process has hung since that commit, the slot that it would replace is its successor's.
            env.sink.confirm_lease()?;
            let Some(position) = lane.unless_stopped(showing_blocker(env, &*source, source.start_log(&claim)))? else {
                return Ok(());
            };
            lane.tables.start_at(position);
        }
        lane.open()?;
        let (Some(claim), Some(position)) = (lane.tables.record().claim.clone(), lane.tables.record().position.clone())
        else {
            return Err(Error::bug("the log continues from no position"));
        };
        tracing::info!(position = source.format_position(&position), "following the log");
        lane.tables.stream().request(Request::Acknowledge(position.point));
        let (keep, streamed) = (Vec::from_iter(lane.tables.generations().map(Generation::table)), source.clone());
        lane.tables.tell_usage(&keep)?;
        lane.streaming =
            Some(env.runtime.task(async move { streamed.stream(&claim, position, keep, requested, sender).await }));
        lane.follow(source)
    };
    let followed = follow();
    let writer = lane.close();
    followed.map(|()| Some(writer))
}

impl Lane<'_> {
    fn unless_stopped<T>(&self, work: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        self.env.runtime.block_on(self.env.stop.run_until_cancelled(work)).transpose()
    }

    fn open(&mut self) -> Result<()> {
        self.cuts.open(&mut self.tables)?;
        self.land()
    }

    fn follow(&mut self, source: Arc<dyn Source>) -> Result<()> {
        let (runtime, asked_at) = (&self.env.runtime, self.env.runtime.now());
        let Some(end) = self.unless_stopped(source.mark())? else { return Ok(()) };
        self.cuts.freshness.expect(asked_at, Box::new(move |position: &Position| end <= position.point));
        self.tables.stream_mut().rest_until(runtime.instant() + self.env.config.commit_interval());
        self.tables.stream_mut().catch_up(end);
        let (mut polls, mut work_due) = (Polls::start(self.env, source), runtime.instant() + STREAM_SLICE);
        while self.give_up_at.is_none_or(|time| runtime.instant() < time) {
            self.copies.dispatch(&mut self.tables)?;
            self.exact_cut.tick(self.tables.stream(), self.orders.wants_exact_cut(&self.tables));
            // The interval is a floor: while a commit is running, the next epoch grows.
            if !self.cuts.is_in_flight() {
                self.tables.stream_mut().cut_if_due();
            }
            let (has_copy, now) = (self.epoch.catching_up(&self.tables).is_some(), runtime.instant());
            let has_work = has_copy || self.tables.is_removing();
            let due = Some(self.tables.stream().cut_due()).filter(|due| *due > now);
            let input =
                self.next_input(&mut polls, if has_work { now } else { due.unwrap_or(now + TICK).min(now + TICK) })?;
            let is_idle = matches!(input, Input::Tick);
            if self.handle(input)? == Next::End {
                break;
            }
            if has_work && (is_idle || work_due < runtime.instant()) {
                if has_copy {
                    self.epoch.catch_up(&mut self.tables)?;
                }
                // A copy must gain on the stream, but a removal only shares the time with it.
                let began = runtime.instant();
                self.tables.advance_removal()?;
                work_due = runtime.instant() + STREAM_SLICE.max(runtime.instant() - began);
            }
        }
        self.land()
    }

    fn next_input(&mut self, polls: &mut Polls<'_>, until: Instant) -> Result<Input> {
        self.env.runtime.block_on(async {
            Ok(tokio::select! {
                biased;
                Some(verdict) = self.cuts.verdict() => Input::Verdict(verdict?),
                () = self.env.stop.cancelled(), if self.give_up_at.is_none() => Input::Stop,
                Some(outcome) = self.exact_cut.next() => Input::Snapshot(outcome?),
                Some(answer) = polls.next() => Input::Polled(answer?),
                Some(done) = self.copies.next() => Input::Copy(done?),
                Some(done) = self.orders.next() => Input::Order(done?),
                instruction = self.instructions.recv() => Input::Instruction(instruction),
                event = self.events.recv() => Input::Event(event),
                () = self.env.runtime.sleep_until(until) => Input::Tick,
            })
        })
    }

    fn handle(&mut self, input: Input) -> Result<Next> {
        let Self { tables, epoch, .. } = self;
        match input {
            Input::Event(Some(event)) => return self.on_event(event),
            Input::Event(None) => return Err(self.stream_error()),
            Input::Verdict(verdict) => self.cuts.on_verdict(tables, verdict, epoch.began_at())?,
            Input::Copy(done) => self.copies.on_done(done, epoch, tables)?,
            Input::Snapshot(outcome) => {
                if let Some((error, attempts)) = self.exact_cut.on_outcome(tables.stream_mut(), outcome)? {
                    self.orders.on_no_snapshot(&error, attempts);
                }
            }
            Input::Polled(Answer::Described(Ok(described))) => {
                if tables.set_described(described) {
                    epoch.review(tables)?;
                }
            }
            Input::Polled(Answer::Described(Err(error))) => tracing::warn!("cannot look for new tables: {error}"),
            Input::Polled(Answer::LogEnd(asked_at, Ok(end))) => self.cuts.freshness.expect(asked_at, end),
            Input::Polled(Answer::LogEnd(_, Err(error))) => tracing::debug!("cannot ask where the log ends: {error}"),
            Input::Order(done) => self.orders.on_done(done, epoch, tables)?,
            Input::Instruction(Some(instruction)) => self.orders.take(instruction, tables)?,
            Input::Instruction(None) => return Ok(Next::End),
            Input::Stop => {
                self.give_up_at = Some(self.env.runtime.instant() + LAST_CUT);
                tables.stream_mut().hurry();
            }
            Input::Tick => {}
        }
        Ok(Next::Continue)
    }

    fn on_event(&mut self, event: Event) -> Result<Next> {
        let (Self { tables, epoch, .. }, recopy) = (&mut *self, |cause| Error::caused(ErrorKind::Recopy, cause));
        match event {
            Event::Changes(changes) => epoch.on_changes(tables, changes)?,
            Event::Cascade(cascade) => epoch.on_cascade(tables, cascade)?,
            Event::Shadow(shadow) => epoch.on_shadow(tables, *shadow)?,
            Event::Truncate { table, point, committed_at } => epoch.on_truncate(tables, table, point, committed_at)?,
            Event::Partitioning { table, change } => epoch.on_partitioning(tables, table, change)?,
            Event::Schema { table, source, defaults } => epoch.on_schema(tables, table, source, &defaults)?,
            Event::Following { table, source } => tables.on_following(table, source)?,
            Event::Diverged { table, source, cause } => epoch.diverge(tables, table, Some(source), recopy(cause))?,
            Event::Ended { table, cause } => epoch.diverge(tables, table, None, recopy(cause))?,
            Event::NeedsCopy { table, cause } => tables.contained(table, |_| Err(recopy(cause)))?,
            Event::Halted { table, cause } => {
                tables.contained(table, |_| Err(Error::caused(ErrorKind::Table, cause)))?
            }
            Event::Unfit { table, cause } => {
                tables.get(table.id).map_or(Ok(()), |mut own| own.on_unfit(table, cause))?
            }
            Event::Unreadable { table, records } => {
                tables.contained(table, |own| own.record_unreadable(table, &records))?
            }
            Event::Paused => self.exact_cut.on_paused(self.tables.stream()),
            Event::Commit(position) => return self.on_commit(position),
        }
        Ok(Next::Continue)
    }

    fn on_commit(&mut self, position: Position) -> Result<Next> {
        let (point, began) = (position.point, self.env.runtime.instant());
        if self.env.source.sap.is_some() {
            // The joins of the last cut must have looked up their currencies before those can change.
            self.land()?;
        }
        let is_decoded = sap::review_decodings(&self.env.source, &mut self.epoch, &mut self.tables, point)?;
        self.epoch.merge_all(&mut self.tables)?;
        let snapshot = self.exact_cut.arrive(self.tables.stream_mut(), point);
        if !self.tables.stream_mut().reach(point) {
            return Ok(Next::Continue);
        }
        self.land()?;
        if !is_decoded {
            self.tables.stream_mut().rest_until(began + self.env.config.commit_interval());
            return Ok(Next::Continue);
        }
        self.cuts.cut(&mut self.tables, position, self.epoch.take_counts(), began)?;
        if self.cuts.has_widened() {
            self.land()?;
        }
        if self.orders.awaits_landing(&self.tables, snapshot.is_some()) {
            self.land()?;
            self.orders.answer(&mut self.tables, snapshot)?;
        }
        Ok(if self.give_up_at.is_some() { Next::End } else { Next::Continue })
    }

    /// Waits for the cut in flight, if there is one.
    fn land(&mut self) -> Result<()> {
        while let Some(verdict) = self.env.runtime.block_on(self.cuts.verdict()).transpose()? {
            self.cuts.on_verdict(&mut self.tables, verdict, self.epoch.began_at())?;
        }
        Ok(())
    }

    fn stream_error(&mut self) -> Error {
        match self.streaming.take().map(|streaming| self.env.runtime.block_on(streaming)) {
            Some(Ok(Err(error)) | Err(error)) => error,
            _ => Error::transient("the source's stream ended"),
        }
    }

    /// Lets the connector deliver the last acknowledgement and free its slot.
    fn close(self) -> Writer {
        let Self { env, tables, mut events, streaming, copies, exact_cut, .. } = self;
        drop((copies, exact_cut));
        let writer = tables.into_writer();
        let hang_up = async {
            let streaming = streaming?;
            while events.recv().await.is_some() {}
            streaming.await.ok()?.err()
        };
        if let Some(error) = env.runtime.block_on(env.runtime.timeout(HANG_UP, hang_up)).flatten() {
            tracing::debug!("while closing the stream: {error}");
        }
        writer
    }
}
