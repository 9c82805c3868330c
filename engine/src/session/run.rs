//! The session's loop: it takes one input at a time to the part that it is for.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_iceberg::{Effort, Sink, Writer};
use alluvia_model::{Error, ErrorKind, Result};
use alluvia_pipeline::Materializer;
use tokio::sync::{mpsc, oneshot};

use super::committer::{Committer, Landing};
use super::exceptions;
use super::lanes::Lanes;
use super::purge::Purge;
use super::queue::{Queue, Waiting};
use super::requests::{Open, Request, Requests};
use super::setting::Setting;
use super::stash::Stash;
use super::widening::Widening;
use crate::clock::Timekeeper;
use crate::config::SourceConfig;
use crate::derived::DerivedTables;
use crate::lane::{Cut, Environment, Goal, Memory, Report, Verdict};
use crate::maintenance;
use crate::namespace::Namespace;
use crate::record::{Record, SourceRecord};
use crate::selection::Described;
use crate::sources::{Sources, log_skipped};
use crate::state_dir::StateDir;

/// The longest wait between two looks at the clock and the optimizer.
const TICK: Duration = Duration::from_millis(200);
/// How long reports are taken between two steps of a build.
const REPORT_SLICE: Duration = Duration::from_millis(100);

struct Session<'a> {
    setting: &'a Setting,
    state: &'a StateDir,
    lanes: Lanes,
    reports: mpsc::Receiver<(usize, Report)>,
    progress: Vec<Progress>,
    queue: Queue<(Box<Cut>, Stash)>,
    widening: Widening,
    committer: Committer<'a>,
    requests: &'a mut Requests,
    open: Open<'a>,
    /// A request waits for the next cut, and the lanes have been told.
    has_hurried: bool,
    is_closing: bool,
}

/// What the session has had from one lane.
#[derive(Default)]
struct Progress {
    /// Since its last cut.
    stash: Option<Stash>,
    has_read: bool,
    is_caught_up: bool,
}

enum Input {
    Answer(Result<()>),
    Report(usize, Report),
    Ended(usize, Result<Option<Writer>>),
    Request(Request),
    Tick,
}

/// Runs until the goal is met, `stop` is cancelled, or an error is more than one lane's.
pub fn run(mut setting: Setting, requests: &mut Requests) -> Result<()> {
    let (state, described) = (
        Arc::new(StateDir::open(&setting.config.state_dir(), &setting.config.name)?),
        std::mem::take(&mut setting.described),
    );
    // Blocking tasks must be done with the state folder before the next session opens it.
    let result = setting.runtime.clone().scope(|runtime| {
        let setting = Setting { runtime, stop: setting.stop.child_token(), ..setting };
        Session::open(&setting, &state, described, requests)?.map_or(Ok(()), Session::run)
    });
    if result.as_ref().is_err_and(|error| error.kind == ErrorKind::Cache) {
        state.clear_caches()?;
    }
    result
}

impl<'a> Session<'a> {
    /// `None` if the pipeline was stopped meanwhile.
    fn open(
        setting: &'a Setting,
        state: &'a Arc<StateDir>,
        mut described: Described,
        requests: &'a mut Requests,
    ) -> Result<Option<Self>> {
        let Setting { config, runtime, warehouse, observed, .. } = setting;
        let (stored, scratch) = (Record::read(warehouse)?, state.scratch());
        let (mut record, file) = (stored.clone(), Sources { config, runtime, scratch: &scratch });
        let follow_file = async {
            for (name, former) in file.adopt(&mut record).await? {
                tracing::info!("the source `{name}` goes on from `{former}`, as it is the same database");
            }
            file.pass_on(&mut record, &mut described).await;
            Result::<()>::Ok(())
        };
        if runtime.block_on(setting.stop.run_until_cancelled(follow_file)).transpose()?.is_none() {
            return Ok(None);
        }
        log_skipped(&stored, &record);
        record.adopt_settings(config);
        observed.show_sources(config, &record, runtime.now());
        let sources = config
            .sources
            .iter()
            .map(|source| runtime.open_source(config, source, record.client(config, source), &scratch));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let timekeeper = Timekeeper::start(runtime, warehouse, sources.clone())?;

        let (shares, memory) = (config.shares(), Memory::of(config));
        warehouse.limit_uploads(shares.uploads);
        let sink = Sink::open(setting.lease.clone(), &state.key_index(), shares.optimizer)?;
        sink.set_memory_limit(config.memory_limit());
        sink.retain_unpublished(|table| record.is_filling(table));
        state.retain_spools(config.sources.iter().map(|source| record.client(config, source)));
        let namespace = Arc::new(Namespace::new(config, &record, &described, &sink));
        let (exceptions, exceptions_table) = exceptions::open(&sink, &mut record, memory.writer)?;
        // The tables of a source that has left the file are kept up here, but for its members.
        let is_lanes = |id| {
            let is_member = |own: &SourceRecord| own.stored().any(|it| !it.origin.is_empty() && it.owns(id));
            record
                .sources
                .iter()
                .any(|(name, own)| if config.source(name).is_some() { own.owns(id) } else { is_member(own) })
        };
        let writer =
            Writer::open(&sink, shares.derived_writer, |table| table.id != exceptions_table.id && !is_lanes(table.id))?;
        let storage = (Materializer::open(&state.row_store(), shares.row_stores, record.epoch)?, writer);
        let derived = DerivedTables::open(
            (config, &warehouse.clock, runtime, observed),
            record.derived.clone(),
            &namespace,
            storage,
        )?;
        observed.show_tables(&record, &sink);

        let lanes = config.sources.iter().zip(sources).map(|(source, opened)| {
            let env = Environment {
                config: config.clone(),
                source: source.clone(),
                client: record.client(config, source).to_owned(),
                goal: setting.goal,
                may_adopt: setting.adopted.contains(&source.name),
                stop: setting.stop.clone(),
                warehouse: warehouse.clone(),
                sink: sink.clone(),
                exceptions: exceptions_table,
                namespace: namespace.clone(),
                state: state.clone(),
                memory,
                observed: observed.clone(),
                runtime: runtime.clone(),
            };
            let is_paused = record.sources.get(&source.name).is_some_and(SourceRecord::is_paused);
            (env, (!is_paused).then(|| (opened, described.remove(&source.name))))
        });
        let ((sender, reports), is_edited) = (mpsc::channel(1), record != stored);
        let has_members = |file: &Arc<SourceConfig>| {
            let mut stored = record.sources.get(&file.name).into_iter().flat_map(SourceRecord::stored);
            file.has_origins() || stored.any(|replica| !replica.origin.is_empty())
        };
        Ok(Some(Self {
            setting,
            state,
            lanes: Lanes::new(lanes.collect(), timekeeper, sender),
            reports,
            progress: config.sources.iter().map(|_| Progress::default()).collect(),
            queue: Queue::new(config.sources.len(), config.commit_interval()),
            widening: Widening::new(config.sources.iter().map(has_members)),
            committer: Committer::new(
                setting,
                namespace,
                (record, is_edited),
                (derived, exceptions),
                Purge::new(setting, state),
            ),
            requests,
            open: Open::new(setting, state),
            has_hurried: false,
            is_closing: false,
        }))
    }

    fn run(mut self) -> Result<()> {
        let followed = self.follow();
        let Self { setting, mut lanes, reports, queue, committer, open, is_closing, .. } = self;
        // A lane that waits for the session learns from these that it has ended.
        let (record, own) = committer.close();
        drop((reports, queue, open));
        lanes.close();
        if followed.is_err() {
            setting.stop.cancel();
        }
        while setting.runtime.block_on(lanes.next_end()).is_some() {}
        followed?;

        let (mut writers, error) = lanes.into_ends();
        if is_closing {
            if error.is_none() {
                tracing::info!(position = record.position_text(&setting.config), "caught up");
            }
            // With no daemon to do it, this keeps a pipeline that is run on a schedule from slowing down.
            let sink = own[0].sink().clone();
            writers.extend(own);
            maintenance::optimize(&sink, &mut writers, Effort::Overdue, &record, &setting.stop)?;
        }
        // A lane has retried by itself already.
        error.filter(|_| is_closing).map_or(Ok(()), |error| Err(Error { kind: ErrorKind::Fatal, ..error }))
    }

    fn follow(&mut self) -> Result<()> {
        let Setting { runtime, stop, lease, .. } = self.setting;
        let mut built_at = runtime.instant();
        loop {
            if runtime.has_lost(lease) {
                return Err(Error::new(ErrorKind::Fenced, "another process has taken the lease"));
            }
            let (is_idle, queue) = (self.committer.is_idle(), &self.queue);
            let may_start = is_idle && !self.widening.is_pending();
            self.lanes.start_due(self.committer.record(), |lane| may_start && !queue.has(lane))?;
            self.lanes.interrupt(|lane| self.widening.is_overdue(lane, runtime.instant()));
            if is_idle {
                self.open.answer(&mut self.committer)?;
                self.close_if_caught_up();
                let is_over = self.lanes.indices().all(|lane| self.lanes.is_over(lane)) && self.queue.is_empty();
                if is_over && (self.is_closing || stop.is_cancelled()) {
                    return Ok(());
                }
                self.commit_if_due()?;
            }
            let has_work = self.committer.derived().has_work() && !stop.is_cancelled();
            let input = self.next_input(if has_work { runtime.instant() } else { self.wake_at() });
            let is_tick = matches!(input, Input::Tick);
            self.handle(input)?;
            if has_work && (is_tick || built_at + REPORT_SLICE < runtime.instant()) {
                self.committer.derived().step()?;
                built_at = runtime.instant();
            }
        }
    }

    fn close_if_caught_up(&mut self) {
        let is_done = |lane: usize| self.progress[lane].is_caught_up || self.lanes.is_over(lane);
        let is_caught_up =
            self.lanes.indices().all(is_done) && self.queue.is_empty() && !self.committer.derived().is_building();
        if self.setting.goal == Goal::CatchUp
            && is_caught_up
            && self.requests.commands.is_empty()
            && !self.setting.stop.is_cancelled()
        {
            self.is_closing = true;
            self.lanes.close();
        }
    }

    fn commit_if_due(&mut self) -> Result<()> {
        let (now, is_running) = (self.setting.runtime.instant(), |lane| self.lanes.is_running(lane));
        let is_wanted = self.open.wants_commit(&self.committer) || self.committer.derived().has_built();
        let is_due = self.due_at().is_some_and(|due| due <= now);
        if !is_due && (!is_wanted || self.committer.is_ahead()) {
            if is_wanted && self.queue.is_empty() && !std::mem::replace(&mut self.has_hurried, true) {
                self.lanes.hurry();
            }
            return Ok(());
        }
        let lane_of = |name: &str| self.setting.config.sources.iter().position(|source| source.name == name);
        let has_lane: &dyn Fn(&str) -> bool = &|name| lane_of(name).is_some_and(is_running);
        let widens = self.widening.is_ready(is_running);
        if widens {
            self.widening.want(self.committer.survey_members(has_lane)?);
            if !self.widening.is_ready(is_running) {
                self.ask_to_widen();
                return Ok(());
            }
            // A lane that failed may have left a cut whose values the survey has not seen. It will read them again.
            self.queue.discard(|lane| self.widening.is_behind(lane));
            self.widening.publish();
        }
        self.has_hurried = false;
        let (cuts, next_cut) = self.queue.take(now, is_running, |lane| self.widening.holds(lane, is_running));
        self.open.note_commit();
        let cuts = cuts.into_iter().map(|it| (it.lane, it.cut.0, it.cut.1)).collect();
        self.committer.commit(cuts, next_cut, widens.then_some(has_lane))?;
        if widens {
            self.lanes.drop_writers();
        }
        Ok(())
    }

    fn due_at(&self) -> Option<Instant> {
        let is_running = |lane| self.lanes.is_running(lane);
        self.queue.due_at(is_running, |lane| self.widening.holds(lane, is_running))
    }

    /// Has the lanes that are behind a held cut make their next ones.
    fn ask_to_widen(&mut self) {
        for Waiting { cut: (cut, _), .. } in self.queue.iter_mut().filter(|it| self.widening.is_outgrown(it.lane)) {
            _ = std::mem::replace(&mut cut.verdict, oneshot::channel().0).send(Verdict::Outgrown);
        }
        self.lanes.hurry();
    }

    fn wake_at(&self) -> Instant {
        let now = self.setting.runtime.instant();
        let times = self.due_at().into_iter().chain(self.lanes.next_start());
        times.filter(|time| *time > now).fold(now + TICK, Instant::min)
    }

    fn next_input(&mut self, until: Instant) -> Input {
        let is_ending = self.is_closing || self.setting.stop.is_cancelled();
        self.setting.runtime.block_on(async {
            tokio::select! {
                biased;
                Some(answer) = self.committer.answer() => Input::Answer(answer),
                Some((lane, ended)) = self.lanes.next_end() => Input::Ended(lane, ended),
                Some(request) = self.requests.incoming.recv(), if !is_ending => Input::Request(request),
                Some((lane, report)) = self.reports.recv() => Input::Report(lane, report),
                () = self.setting.runtime.sleep_until(until) => Input::Tick,
            }
        })
    }

    fn handle(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Answer(answer) => {
                self.committer.on_answer(answer)?.into_iter().for_each(|landing| self.on_landed(landing))
            }
            Input::Report(lane, report) => self.on_report(lane, report)?,
            Input::Ended(lane, ended) => {
                while let Ok((lane, report)) = self.reports.try_recv() {
                    self.on_report(lane, report)?;
                }
                self.progress[lane].stash = None;
                self.lanes.on_end(lane, ended)?;
            }
            Input::Request(request) => self.open.take(request, &mut self.committer, &self.lanes),
            Input::Tick if self.open.is_optimizing() && self.committer.sink().has_rewrites() => self.lanes.hurry(),
            Input::Tick => {}
        }
        Ok(())
    }

    fn on_report(&mut self, lane: usize, report: Report) -> Result<()> {
        let (config, stash) = (&self.setting.config, &mut self.progress[lane].stash);
        let new_stash = || Stash::new(self.state.scratch(), Memory::of(config).stash);
        match report {
            Report::Write(write) => {
                let is_first = config.sources.len() == 1 && stash.is_none() && self.queue.is_empty();
                let late = if is_first { self.committer.observe_early(write)? } else { Some(write) };
                late.map_or(Ok(()), |write| stash.get_or_insert_with(new_stash).push(write))
            }
            Report::Cut(cut) => {
                let Cut { occasion, widenings, began, .. } = *cut;
                let cut = (cut, stash.take().unwrap_or_else(new_stash));
                self.queue.push(Waiting { lane, occasion, began, cut });
                self.widening.note_cut(lane, widenings, self.setting.runtime.instant());
                if self.widening.holds(lane, |lane| self.lanes.is_running(lane)) {
                    self.ask_to_widen();
                }
                Ok(())
            }
        }
    }

    fn on_landed(&mut self, landing: Landing) {
        let Setting { observed, goal, runtime, .. } = self.setting;
        let had_read = self.progress.iter().any(|progress| progress.has_read);
        for cut in &landing.cuts {
            let progress = &mut self.progress[cut.lane];
            (progress.has_read, progress.is_caught_up) = (progress.has_read || cut.has_read, cut.is_caught_up);
            if cut.has_read {
                self.lanes.note_progress(cut.lane);
            }
        }
        let record = self.committer.record();
        let is_copying = observed.show_changes(record, self.committer.sink());
        if self.progress.iter().any(|progress| progress.has_read) {
            let have_read = self.lanes.indices().all(|lane| self.progress[lane].has_read || self.lanes.is_down(lane));
            let mut moment = observed.now.lock();
            (moment.is_ready, moment.error) = (have_read && !is_copying, None);
        }
        if !had_read && *goal == Goal::Follow && !self.open.is_optimizing() && !landing.cuts.is_empty() {
            self.committer.sink().set_effort(runtime.optimizer_effort());
        }
        landing.announce();
    }
}
