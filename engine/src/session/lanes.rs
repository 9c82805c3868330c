//! Starting each source's lane, and starting it again after a failure while the others run on.

use std::sync::Arc;
use std::time::Instant;

use alluvia_iceberg::Writer;
use alluvia_model::{Error, ErrorKind, Result, Source, SourceTable};
use futures::FutureExt;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::clock::Timekeeper;
use crate::lane::{self, Environment, Goal, Instruction, Opening, Report, Reporter};
use crate::record::Record;
use crate::runtime::{LONGEST_RETRY, MOST_FAILURES, Task, retry_delay};

/// After this many failures in a row, commands no longer wait for a source.
const DOWN_AFTER: u32 = 5;

pub struct Lanes {
    lanes: Vec<Lane>,
    timekeeper: Timekeeper,
    reports: mpsc::Sender<(usize, Report)>,
    /// Of the lanes that have ended in good order.
    writers: Vec<Writer>,
}

struct Lane {
    env: Environment,
    state: State,
    /// Dropping it ends the lane.
    instructions: Option<mpsc::UnboundedSender<Instruction>>,
    /// Ends this run of it alone.
    stop: CancellationToken,
    /// It runs only to learn when its source answers.
    is_unidentified: bool,
    /// Since it last committed what it had read.
    failures: u32,
    error: Option<Error>,
}

enum State {
    Waiting { until: Instant, instructions: mpsc::UnboundedReceiver<Instruction>, first: Option<First> },
    Running(Task<Result<Option<Writer>>>),
    Paused,
    Ended,
}

/// A source as the session opened it, with its tables if they were listed just now.
pub type First = (Arc<dyn Source>, Option<Vec<SourceTable>>);

impl Lane {
    fn wait(&mut self, until: Instant, first: Option<First>) {
        let (sender, instructions) = mpsc::unbounded_channel();
        (self.state, self.instructions) = (State::Waiting { until, instructions, first }, Some(sender));
    }
}

impl Lanes {
    /// A source that comes with `None` is paused.
    pub fn new(
        lanes: Vec<(Environment, Option<First>)>,
        timekeeper: Timekeeper,
        reports: mpsc::Sender<(usize, Report)>,
    ) -> Self {
        let lane = |(env, first): (Environment, Option<First>)| {
            let (stop, instructions, error) = Default::default();
            let mut lane =
                Lane { env, state: State::Paused, instructions, stop, is_unidentified: false, failures: 0, error };
            match first {
                Some(first) => lane.wait(lane.env.runtime.instant(), Some(first)),
                None => lane.env.namespace.set_stalled(true, |_, source| source == lane.env.source.name),
            }
            lane
        };
        Self { lanes: lanes.into_iter().map(lane).collect(), timekeeper, reports, writers: Vec::new() }
    }

    /// Starts the lanes whose time has come. `is_settled` says whether all of a lane's cuts are durable in `record`.
    pub fn start_due(&mut self, record: &Record, is_settled: impl Fn(usize) -> bool) -> Result<()> {
        for (at, lane) in self.lanes.iter_mut().enumerate() {
            let (env, State::Waiting { until, .. }) = (&lane.env, &lane.state) else { continue };
            let is_ending = env.stop.is_cancelled() || lane.instructions.is_none();
            if !is_ending && (env.runtime.instant() < *until || !is_settled(at)) {
                continue;
            }
            let State::Waiting { instructions, first, .. } = std::mem::replace(&mut lane.state, State::Ended) else {
                continue;
            };
            if is_ending {
                continue;
            }
            let open = || env.runtime.open_source(&env.config, &env.source, &env.client, &env.state.scratch());
            let (source, described) = first.map_or_else(|| open().map(|source| (source, None)), Ok)?;
            self.timekeeper.replace(at, source.clone());
            let record = record.sources.get(&env.source.name).cloned().unwrap_or_default();
            let reporter = Reporter { lane: at, sender: self.reports.clone(), runtime: env.runtime.clone() };
            (lane.stop, lane.is_unidentified) = (env.stop.child_token(), record.is_unidentified());
            let own = Environment { stop: lane.stop.clone(), ..env.clone() };
            let opening = Opening { source, record, described, reporter, instructions };
            let run = move || {
                let _span = own.source.span().entered();
                own.runtime.scope(|runtime| lane::run(&Environment { runtime, ..own.clone() }, opening))
            };
            lane.state = State::Running(env.runtime.thread("lane", run)?);
        }
        Ok(())
    }

    /// The next lane to end, or `None` while none runs. Safe to cancel. Its last reports may still be in the channel.
    pub async fn next_end(&mut self) -> Option<(usize, Result<Option<Writer>>)> {
        let running = self.lanes.iter_mut().enumerate().filter_map(|(at, lane)| match &mut lane.state {
            State::Running(task) => Some(task.map(move |ended| (at, ended.and_then(|ended| ended)))),
            _ => None,
        });
        let running: Vec<_> = running.collect();
        if running.is_empty() {
            return None;
        }
        let ((at, ended), ..) = futures::future::select_all(running).await;
        self.lanes[at].state = State::Ended;
        Some((at, ended))
    }

    /// Fails if the session must end. A pipeline's only source leaves nothing to go on with.
    pub fn on_end(&mut self, at: usize, ended: Result<Option<Writer>>) -> Result<()> {
        let lane = &mut self.lanes[at];
        let goes_on = !lane.env.stop.is_cancelled() && lane.instructions.is_some();
        let is_own = |error: &Error| !matches!(error.kind, ErrorKind::Cache | ErrorKind::Fenced);
        let error = match ended {
            ended if goes_on && lane.stop.is_cancelled() && ended.as_ref().err().is_none_or(is_own) => {
                lane.wait(lane.env.runtime.instant(), None);
                return Ok(());
            }
            Ok(_) if goes_on && lane.is_unidentified => {
                return Err(lane.env.source.blame(Error::transient("it answers now, so every source reconnects")));
            }
            Ok(writer) => {
                self.writers.extend(writer);
                return Ok(());
            }
            Err(error) if self.lanes.len() == 1 || !is_own(&error) => return Err(error),
            Err(error) => error,
        };
        let lane = &mut self.lanes[at];
        let (env, may_pass) = (lane.env.clone(), error.kind == ErrorKind::Transient);
        lane.failures = if may_pass { lane.failures + 1 } else { lane.failures.max(MOST_FAILURES) };
        env.observed.show_source_error(&env.source.name, &error);
        let delay = if may_pass { retry_delay(lane.failures) } else { LONGEST_RETRY };
        if env.goal == Goal::CatchUp && lane.failures >= MOST_FAILURES {
            env.namespace.set_stalled(true, |_, source| source == env.source.name);
        } else if lane.instructions.is_some() {
            env.source.span().in_scope(|| tracing::warn!(retry_in = ?delay, "{error}"));
            lane.wait(env.runtime.instant() + delay, None);
        }
        lane.error = Some(env.source.blame(error));
        Ok(())
    }

    /// Has the chosen lanes end after their next cut, or without it if that does not come soon. They start again.
    pub fn interrupt(&self, is_chosen: impl Fn(usize) -> bool) {
        for at in self.indices().filter(|at| self.is_running(*at) && is_chosen(*at)) {
            let Lane { env, stop, .. } = &self.lanes[at];
            if !stop.is_cancelled() {
                env.source
                    .span()
                    .in_scope(|| tracing::info!("reconnecting, as the other sources wait for its members"));
                stop.cancel();
            }
        }
    }

    /// What a lane has read is durable, so it has recovered from any failure.
    pub fn note_progress(&mut self, at: usize) {
        let lane = &mut self.lanes[at];
        if matches!(lane.state, State::Running(_)) {
            (lane.failures, lane.error) = (0, None);
            lane.env.observed.show_source_up(&lane.env.source.name);
        }
    }

    pub fn is_running(&self, at: usize) -> bool {
        matches!(self.lanes[at].state, State::Running(_))
    }

    pub fn is_down(&self, at: usize) -> bool {
        self.lanes[at].error.is_some() || matches!(self.lanes[at].state, State::Paused)
    }

    /// Whether it will hand over no more cuts.
    pub fn is_over(&self, at: usize) -> bool {
        matches!(self.lanes[at].state, State::Ended | State::Paused)
    }

    pub fn indices(&self) -> std::ops::Range<usize> {
        0..self.lanes.len()
    }

    /// The first time at which a lane is to start again.
    pub fn next_start(&self) -> Option<Instant> {
        self.lanes
            .iter()
            .filter_map(|lane| if let State::Waiting { until, .. } = lane.state { Some(until) } else { None })
            .min()
    }

    pub fn hurry(&self) {
        let running = self.lanes.iter().filter(|lane| matches!(lane.state, State::Running(_)));
        running.flat_map(|lane| &lane.instructions).for_each(|lane| drop(lane.send(Instruction::Hurry)));
    }

    pub fn instruct(&self, source: &str, instruction: Instruction) {
        let Some(lane) = self.lanes.iter().find(|lane| lane.env.source.name == source) else {
            return instruction.refuse(Error::config(format!("the pipeline has no source `{source}`")));
        };
        match (&lane.state, &lane.instructions, &lane.error) {
            (State::Paused, ..) => instruction
                .refuse(lane.env.source.blame(Error::fatal("it is paused").remedy("run `alluvia resume` first"))),
            (_, _, Some(error)) if lane.failures >= DOWN_AFTER => instruction.refuse(error.clone()),
            // One that is dropped is asked for again.
            (_, sender, _) => drop(sender.as_ref().map(|sender| sender.send(instruction))),
        }
    }

    /// Has every lane end without another cut.
    pub fn close(&mut self) {
        self.lanes.iter_mut().for_each(|lane| lane.instructions = None);
    }

    /// Lets go of the writers of the lanes that have ended, as the session has rewritten their tables.
    pub fn drop_writers(&mut self) {
        self.writers.clear();
    }

    /// The writers of the lanes that ended in good order, and the error of the first that did not.
    pub fn into_ends(self) -> (Vec<Writer>, Option<Error>) {
        (self.writers, self.lanes.into_iter().find_map(|lane| lane.error))
    }
}
