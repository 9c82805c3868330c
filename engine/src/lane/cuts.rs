//! Ending an epoch: handing the tables to the session, and acknowledging the log once they are durable.

use std::time::{Duration, Instant};

use alluvia_model::{LogPoint, Micros, Position, Request, Result};
use tokio::sync::oneshot;

use super::environment::Environment;
use super::epoch::{Counts, OPS};
use super::freshness::Freshness;
use super::message::{Cut, Occasion, Report, Reporter, Verdict, session_ended};
use super::tables::{Tables, TablesCut};

/// A row outlives its `retention` by a sixteenth of it at most, and by no more than this.
const LONGEST_BETWEEN_SWEEPS: Duration = Duration::from_secs(86_400);

pub struct Cuts<'a> {
    env: &'a Environment,
    reporter: Reporter,
    pub freshness: Freshness,
    retention_due: Instant,
    /// Those that its members have followed, and those that its last durable cut has.
    widenings: u64,
    landed_widenings: u64,
    in_flight: Option<InFlight>,
}

struct InFlight {
    verdict: oneshot::Receiver<Verdict>,
    has_widened: bool,
    /// `None` for a cut at which nothing has been read.
    read: Option<(LogPoint, Counts, Option<Micros>)>,
}

impl<'a> Cuts<'a> {
    pub fn new(env: &'a Environment, reporter: Reporter) -> Self {
        Self {
            env,
            reporter,
            freshness: Freshness::default(),
            retention_due: env.runtime.instant(),
            widenings: 0,
            landed_widenings: 0,
            in_flight: None,
        }
    }

    pub fn is_in_flight(&self) -> bool {
        self.in_flight.is_some()
    }

    /// Whether the cut in flight may have to be made again, so that nothing more may be merged until it has landed.
    pub fn has_widened(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|in_flight| in_flight.has_widened)
    }

    /// Hands over the tables as the lane has restored them.
    pub fn open(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        self.widenings = tables.widen_members(LogPoint::default())?;
        self.send(tables, Occasion::Opening, self.env.runtime.instant(), None)
    }

    /// All changes before the position must be merged, and the last cut must have landed.
    pub fn cut(&mut self, tables: &mut Tables<'_>, position: Position, counts: Counts, began: Instant) -> Result<()> {
        let (env, point, newest) = (self.env, position.point, counts.span.map(|(_, newest)| newest));
        tables.stream_mut().reach_time(newest.unwrap_or_else(|| env.time().now));
        tables.expire()?;
        tables.keep_summing()?;
        if self.retention_due <= began {
            let rest = tables.apply_retention()?.map(|shortest| shortest / 16);
            self.retention_due = env.runtime.instant() + rest.unwrap_or(Duration::MAX).min(LONGEST_BETWEEN_SWEEPS);
        }
        if tables.stream().is_caught_up() {
            tables.end_upgrade();
        }
        self.widenings = tables.widen_members(point)?;
        if tables.swap(point)? {
            // A copy makes room for the values of the past that it takes over.
            self.widenings = tables.widen_members(point)?;
        }

        // A late record of one partition says nothing of the others.
        let newest =
            newest.filter(|_| tables.stream().source().replay().is_none()).map(|time| time.min(env.runtime.now()));
        let complete_at = self.freshness.reach(&position).max(newest);
        tables.arrive(position, complete_at)?;
        let is_urgent = tables.stream_mut().take_urgency() || began < tables.stream().cut_due();
        let occasion = if is_urgent { Occasion::Urgent } else { Occasion::Interval };
        tables.stream_mut().rest_until(began + env.config.commit_interval());
        self.send(tables, occasion, began, Some((point, counts, complete_at)))
    }

    fn send(
        &mut self,
        tables: &mut Tables<'_>,
        occasion: Occasion,
        began: Instant,
        read: Option<(LogPoint, Counts, Option<Micros>)>,
    ) -> Result<()> {
        tables.release_held()?;
        tables.review_conversions()?;
        let (is_caught_up, widenings, (verdict, answer)) = (tables.is_caught_up(), self.widenings, oneshot::channel());
        let TablesCut { record, tables, plans, rewritten } = tables.cut();
        self.in_flight = Some(InFlight { verdict: answer, has_widened: widenings != self.landed_widenings, read });
        let cut = Cut { record, tables, plans, rewritten, widenings, occasion, is_caught_up, began, verdict };
        self.reporter.send(Report::Cut(Box::new(cut)))
    }

    /// `None` while no cut is in flight. Safe to cancel.
    pub async fn verdict(&mut self) -> Option<Result<Verdict>> {
        Some((&mut self.in_flight.as_mut()?.verdict).await.map_err(|_| session_ended()))
    }

    /// `unpublished` is the source commit time of the oldest change that has been read since.
    pub fn on_verdict(&mut self, tables: &mut Tables<'_>, verdict: Verdict, unpublished: Option<Micros>) -> Result<()> {
        match verdict {
            Verdict::Landed(next_cut) => self.on_landed(tables, next_cut, unpublished),
            Verdict::Outgrown => {
                let read = self.in_flight.take().and_then(|in_flight| in_flight.read);
                self.widenings = tables.widen_members(read.as_ref().map(|read| read.0).unwrap_or_default())?;
                let occasion = if read.is_some() { Occasion::Urgent } else { Occasion::Opening };
                self.send(tables, occasion, self.env.runtime.instant(), read)?;
            }
        }
        Ok(())
    }

    fn on_landed(&mut self, tables: &mut Tables<'_>, next_cut: Instant, unpublished: Option<Micros>) {
        self.landed_widenings = self.widenings;
        tables.sweep_spools();
        let Some((point, counts, complete_at)) = self.in_flight.take().and_then(|in_flight| in_flight.read) else {
            return;
        };
        tables.stream().request(Request::Acknowledge(point));
        tables.stream_mut().set_cut_due(next_cut);
        let Environment { observed, source, config, runtime, .. } = self.env;
        for (replica, counts) in
            counts.changes.iter().filter_map(|(id, it)| Some((tables.record().replicas.get(id)?, it)))
        {
            for (count, (_, op)) in counts.iter().zip(OPS) {
                observed.metrics.note_changes(&replica.target, op, *count);
            }
        }
        if counts.span.is_none() && unpublished.is_none() {
            observed.note_idle(&source.name, self.freshness.behind_since(), config.commit_interval());
        }
        self.env.show(|shown| {
            shown.oldest_unpublished = unpublished;
            shown.confirmed_at = shown.confirmed_at.max(complete_at).map(|time| time.min(runtime.now()));
        });
    }
}
