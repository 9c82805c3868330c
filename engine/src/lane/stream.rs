//! Steering a source's stream: where it has come to, and when it is to be cut.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use alluvia_model::{
    Deferred, Generated, LogPoint, Micros, Request, Result, Rows, Snapshot, Source, SourceRows, SourceTable,
};
use arrow::array::RecordBatch;
use tokio::sync::mpsc;

use super::environment::Environment;
use super::range::read_keys;

pub struct Stream {
    env: Environment,
    source: Arc<dyn Source>,
    requests: mpsc::UnboundedSender<Request>,
    open_cuts: BTreeSet<LogPoint>,
    /// The point of the last commit event. Every change before it is merged or spooled.
    reached: LogPoint,
    /// A time, by the source's clock where it is known, at or after every change before `reached`.
    time_reached: Micros,
    /// Nothing may be published before this point: a value was read from the source as it stood there.
    barrier: LogPoint,
    /// How often the source has been asked for a value that may be later than its change.
    reads_ahead: u64,
    /// Commit events in a row that came before the barrier.
    held_back: u32,
    /// The snapshot at which the next commit will be cut. Reading it moves the barrier no further.
    at_cut: Option<Arc<dyn Snapshot>>,
    /// The end of the log when a table last began to follow it from an earlier place. `None` before the stream runs.
    backlog_end: Option<LogPoint>,
    is_hurried: bool,
    /// The cut that is asked for is wanted for more than the interval's passing.
    is_urgent: bool,
    cut_due: Instant,
}

impl Stream {
    pub fn new(
        env: &Environment,
        source: Arc<dyn Source>,
        requests: mpsc::UnboundedSender<Request>,
        reached: LogPoint,
    ) -> Self {
        Self {
            cut_due: env.runtime.instant(),
            env: env.clone(),
            source,
            requests,
            open_cuts: BTreeSet::new(),
            reached,
            time_reached: 0,
            barrier: LogPoint::default(),
            reads_ahead: 0,
            held_back: 0,
            at_cut: None,
            backlog_end: None,
            is_hurried: false,
            is_urgent: false,
        }
    }

    /// For a fork of a table. It stays where this one is now, and no connector hears it.
    pub fn detached(&self) -> Self {
        let stream = Self::new(&self.env, self.source.clone(), mpsc::unbounded_channel().0, self.reached);
        let has_been_cut = self.time_reached != 0;
        Self { time_reached: if has_been_cut { self.time_reached } else { self.env.time().now }, ..stream }
    }

    pub fn source(&self) -> &Arc<dyn Source> {
        &self.source
    }

    pub fn reached(&self) -> LogPoint {
        self.reached
    }

    pub fn time_reached(&self) -> Micros {
        self.time_reached
    }

    pub fn reads_ahead(&self) -> u64 {
        self.reads_ahead
    }

    pub fn held_back(&self) -> u32 {
        self.held_back
    }

    pub fn is_caught_up(&self) -> bool {
        self.backlog_end.is_some_and(|end| end <= self.reached)
    }

    pub fn request(&self, request: Request) {
        // If the stream is gone, its error is the next thing that the lane sees.
        let _ = self.requests.send(request);
    }

    /// The log was started anew, so its earlier points mean nothing.
    pub fn restart_at(&mut self, point: LogPoint) {
        self.reached = point;
    }

    /// Cuts as soon as the last cut has landed, without waiting out the interval.
    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    /// Cuts once the stream has reached `point`.
    pub fn cut_at(&mut self, point: LogPoint) {
        if point <= self.reached { self.hurry() } else { self.request_cut(point, true) }
    }

    /// Cuts when the log's present end is read, without waiting out the interval.
    pub fn catch_up(&mut self, end: LogPoint) {
        self.backlog_end = Some(end);
        self.request_cut(end, true);
    }

    pub fn cut_due(&self) -> Instant {
        self.cut_due
    }

    /// Leaves the next cut until this time, unless something hurries it from now on.
    pub fn rest_until(&mut self, time: Instant) {
        (self.cut_due, self.is_hurried) = (time, false);
    }

    /// As [`Self::rest_until`], but a hurry still counts.
    pub fn set_cut_due(&mut self, time: Instant) {
        self.cut_due = time;
    }

    pub fn cut_if_due(&mut self) {
        if self.is_hurried || self.cut_due <= self.env.runtime.instant() {
            self.request_cut(self.barrier, self.is_hurried);
        }
    }

    fn request_cut(&mut self, not_before: LogPoint, is_urgent: bool) {
        self.is_urgent |= is_urgent;
        if self.open_cuts.insert(not_before) {
            self.request(Request::Cut { not_before });
        }
    }

    pub fn take_urgency(&mut self) -> bool {
        let is_urgent = self.is_urgent;
        self.is_urgent &= !self.open_cuts.is_empty();
        is_urgent
    }

    /// Notes a commit event whose changes are merged, and says whether they may be published.
    pub fn reach(&mut self, point: LogPoint) -> bool {
        self.open_cuts.retain(|not_before| *not_before > point);
        self.reached = point;
        self.held_back = if point < self.barrier { self.held_back + 1 } else { 0 };
        if self.held_back > 0 {
            self.request_cut(self.barrier, false);
        }
        self.held_back == 0
    }

    pub fn reach_time(&mut self, time: Micros) {
        self.time_reached = time;
    }

    /// The snapshot at whose point the stream is to be cut next, if there is one.
    pub fn set_snapshot(&mut self, snapshot: Option<Arc<dyn Snapshot>>) {
        self.at_cut = snapshot;
    }

    /// For the values that the log left out of a table's changes, of which the last is at `last`.
    pub fn reader<'a>(&'a mut self, table: &'a SourceTable, last: LogPoint) -> impl SourceRows + 'a {
        SourceReader { at_cut: self.at_cut.clone().filter(|snapshot| last < snapshot.point()), stream: self, table }
    }
}

/// Reads from the source, and holds publishing back until the log has passed the read. Only this lane waits for it.
struct SourceReader<'a> {
    stream: &'a mut Stream,
    table: &'a SourceTable,
    at_cut: Option<Arc<dyn Snapshot>>,
}

impl SourceRows for SourceReader<'_> {
    fn read(&mut self, keys: &RecordBatch) -> Result<Vec<Rows>> {
        let Stream { env, source, barrier, reads_ahead, .. } = &mut *self.stream;
        let (rows, point) = match &self.at_cut {
            Some(at) => (env.unless_given_up(read_keys(&env.runtime, &**at, self.table, keys.clone()))?, at.point()),
            None => env.unless_given_up(source.read_rows(self.table, keys))?,
        };
        *barrier = point.max(*barrier);
        *reads_ahead += 1;
        Ok(rows)
    }

    fn generate(&mut self, values: &[&Deferred]) -> Result<Generated> {
        let Stream { env, source, barrier, reads_ahead, .. } = &mut *self.stream;
        let (generated, read_at) = env.unless_given_up(source.generate(values))?;
        *barrier = read_at.unwrap_or_default().max(*barrier);
        *reads_ahead += u64::from(read_at.is_some() || !generated.unsure.is_empty());
        Ok(generated)
    }
}
