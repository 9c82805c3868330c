//! One pipeline in this process: waiting for the lease, and running sessions while it is held.

mod admission;
mod commands;
mod pause;
mod preflight;
mod removal;
mod retry;
mod vitals;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use alluvia_iceberg::{Lease, Warehouse};
use alluvia_model::{Error, ErrorKind, Micros, Result, now};
use parking_lot::Mutex;
use prometheus::Registry;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, Span};

use self::admission::Admission;
use self::preflight::Preflight;
use self::retry::Retry;
pub use self::vitals::{Activity, Sample};
use crate::command::{self, Command, Order};
use crate::config::PipelineConfig;
use crate::lane::Goal;
use crate::metrics::Metrics;
use crate::observed::{CopyProgress, Moment, Observed, seconds_since};
use crate::orders::Orders;
use crate::record::{Purpose, Record};
use crate::runtime::{MOST_FAILURES, Runtime};
use crate::selection::Described;
use crate::session::{self, Setting};
use crate::sql::watch_assertions;
use crate::state_dir::StateDir;
use crate::targets::Targets;

const STANDBY_POLL: Duration = Duration::from_millis(250);
const OUTDATED_POLL: Duration = Duration::from_secs(1);

pub struct Pipeline {
    /// The file in force, and what ends the session that runs it.
    current: Mutex<(Arc<PipelineConfig>, CancellationToken)>,
    admission: Mutex<Admission>,
    /// Orders to pause or resume, which wait for the session to end.
    switches: Mutex<Vec<Order>>,
    /// When the warehouse was last known to be current, for the lag while it cannot be read.
    last_current: Mutex<Micros>,
    warehouse: Warehouse,
    observed: Arc<Observed>,
    targets: Targets,
    stop: CancellationToken,
    span: Span,
}

impl Pipeline {
    /// Touches neither the source nor the warehouse. Cancelling `stop` commits what is whole and ends the run.
    pub fn new(config: PipelineConfig, registry: &Registry, stop: &CancellationToken) -> Result<Arc<Self>> {
        let metrics = Metrics::register(registry, &config.name).map_err(Error::bug)?;
        let (warehouse, observed) = (config.open_warehouse()?, Arc::new(Observed::new(metrics)));
        Ok(Arc::new(Self {
            targets: Targets::new(&config, &warehouse, &observed),
            admission: Mutex::default(),
            switches: Mutex::default(),
            last_current: Mutex::new(now()),
            warehouse,
            observed,
            span: tracing::error_span!("pipeline", name = config.name.value),
            current: Mutex::new((Arc::new(config), stop.child_token())),
            stop: stop.clone(),
        }))
    }

    pub fn config(&self) -> Arc<PipelineConfig> {
        self.current.lock().0.clone()
    }

    pub fn is_held_elsewhere(&self) -> bool {
        matches!(self.warehouse.holder(), Ok(Some(_)))
    }

    /// Gives the lag of a pipeline that this process is not running: none while another one is, or else its data's age.
    pub fn refresh_metrics(&self) {
        if self.observed.now.lock().sources.is_empty() {
            let record = Record::read(&self.warehouse).ok();
            self.observed.metrics.paused.set(record.as_ref().is_some_and(|it| it.paused_at.is_some()).into());
            if let Some(record) = record.as_ref().filter(|_| self.is_standby()) {
                self.judge(record, Purpose::Takeover);
            }
            let is_held = self.is_held_elsewhere();
            let current_at =
                if is_held { Some(now()) } else { record.and_then(|it| it.frozen_at().or(it.complete_at())) };
            let mut last_current = self.last_current.lock();
            *last_current = current_at.unwrap_or(*last_current);
            self.observed.metrics.lag.set(if is_held { 0.0 } else { seconds_since(*last_current) });
        }
    }

    pub fn copies(&self) -> Vec<(String, CopyProgress)> {
        self.observed.now.lock().copies.clone().into_iter().collect()
    }

    pub fn set_listen(&self, address: SocketAddr) {
        self.observed.now.lock().listen = Some(address);
    }

    /// The daemon: waits for the lease, and follows the log until it is stopped or an operator is needed.
    pub async fn run(self: &Arc<Self>) -> Result<()> {
        let run = async {
            let mut retry = Retry::new(None);
            let mut purpose = Purpose::Start;
            while !self.stop.is_cancelled() {
                let attempt = async {
                    if let Some(holder) = self.warehouse.holder()? {
                        if purpose == Purpose::Start {
                            self.admit(Purpose::Takeover)?;
                            purpose = Purpose::Takeover;
                        }
                        if !self.is_standby() {
                            self.set_standby(true);
                            tracing::info!("waiting as a standby: {} holds the lease", holder.who);
                        }
                        let config = self.config();
                        let interval = config.warehouse.cache_purge_interval();
                        StateDir::remove_if_unpurged(&config.state_dir(), &config.name, interval)?;
                    } else if purpose == Purpose::Takeover && self.objection(purpose)?.is_some() {
                        if !self.is_standby() {
                            self.set_standby(true);
                        }
                        self.stop.run_until_cancelled(tokio::time::sleep(OUTDATED_POLL)).await;
                    } else if let Some(lease) = self.take_lease(purpose, None).await? {
                        purpose = Purpose::Takeover;
                        self.set_standby(false);
                        let (held, holding) = (lease.0.clone(), self.hold(lease, Goal::Follow, None));
                        return self.targets.beside(held, || self.config(), holding).await;
                    }
                    tokio::time::sleep(STANDBY_POLL).await;
                    Ok(())
                };
                match attempt.await {
                    Err(error) if error.kind == ErrorKind::Fenced => {
                        tracing::warn!("{error}");
                        self.observed.metrics.forget_state();
                    }
                    Err(error) => retry.after(error, self).await?,
                    Ok(()) => {}
                }
            }
            Ok(())
        };
        run.instrument(self.span.clone()).await
    }

    /// Copies, catches up with the source as it stands now, commits and returns.
    pub async fn run_once(self: &Arc<Self>) -> Result<()> {
        let run = async {
            self.refuse_if_held("wait for it to end, or stop it; a daemon keeps the warehouse current by itself")?;
            match self.take_lease(Purpose::Start, None).await? {
                Some(lease) => {
                    let (held, holding) = (lease.0.clone(), self.hold(lease, Goal::CatchUp, None));
                    self.targets.after(held, &self.config(), &self.stop, holding).await
                }
                None if self.stop.is_cancelled() => Ok(()),
                None => Err(Error::fatal("another process has just started on this pipeline").remedy("wait for it")),
            }
        };
        run.instrument(self.span.clone()).await
    }

    /// Switches to an edited file, or refuses it and leaves the running one as it is.
    pub async fn reconfigure(&self, edited: PipelineConfig) -> Result<()> {
        let running = self.config();
        let fixed = |it: &PipelineConfig| (it.name.clone(), it.warehouse.clone(), it.listen().ok());
        if fixed(&edited) != fixed(&running) {
            return Err(Error::config("`name`, `warehouse` and `listen` cannot change in a running daemon")
                .remedy("restart the daemon"));
        }
        Preflight { config: &edited, warehouse: &self.warehouse, command: None, is_edit: true }
            .run()
            .instrument(self.span.clone())
            .await?;
        // An edit of a file that has the settings in force is newer than they are, so this notes whether it has them.
        self.objection(Purpose::Takeover)?;
        let (_, session) = std::mem::replace(&mut *self.current.lock(), (Arc::new(edited), self.stop.child_token()));
        session.cancel();
        Ok(())
    }

    fn refuse_if_held(&self, remedy: &str) -> Result<()> {
        match self.warehouse.holder()? {
            Some(holder) => Err(Error::fatal(format!("{} is running this pipeline", holder.who)).remedy(remedy)),
            None => Ok(()),
        }
    }

    async fn take_lease(&self, purpose: Purpose, command: Option<&Command>) -> Result<Option<(Arc<Lease>, Described)>> {
        if purpose != Purpose::Takeover {
            self.admit(purpose)?;
        }
        let config = self.config();
        let preflight = Preflight { config: &config, warehouse: &self.warehouse, command, is_edit: false };
        let Some(described) = self.stop.run_until_cancelled(preflight.run()).await.transpose()? else {
            return Ok(None);
        };
        Ok(self.try_lease(purpose)?.map(|lease| (lease, described)))
    }

    /// Runs sessions until the goal is met, the pipeline is stopped, or an error will not pass.
    async fn hold(self: &Arc<Self>, taken: (Arc<Lease>, Described), goal: Goal, order: Option<Order>) -> Result<()> {
        let ((lease, mut described), (orders, mut requests), mut earlier) = (taken, Orders::new(), self.config());
        let names = earlier.sources.iter().map(|source| source.name.clone());
        let adopted: Vec<_> =
            names.filter(|name| order.as_ref().is_some_and(|order| order.command.adopts(name))).collect();
        order.into_iter().for_each(|order| drop(tokio::spawn(orders.carry_out(order))));
        let tending =
            AbortOnDropHandle::new(tokio::spawn(self.clone().tend(lease.clone(), goal, orders).in_current_span()));
        let this = self.clone();
        let watch = || watch_assertions(move || this.config(), self.observed.clone());
        let _assertions = (goal == Goal::Follow).then(watch).transpose()?;
        let mut retry = Retry::new((goal != Goal::Follow).then_some(MOST_FAILURES));
        let result = loop {
            let (config, stop) = self.current.lock().clone();
            let rested = match self.put_in_force(&lease, &config).await {
                Ok(()) => {
                    self.release_removed(&lease, &earlier, &config).await;
                    earlier = config.clone();
                    self.rest(&lease, goal, &stop).await
                }
                failed => Some(failed),
            };
            let setting = Setting {
                config,
                stop,
                goal,
                adopted: adopted.clone(),
                described: std::mem::take(&mut described),
                lease: lease.clone(),
                warehouse: self.warehouse.clone(),
                observed: self.observed.clone(),
                runtime: Runtime::system(),
            };
            let ended;
            (ended, requests) = match rested {
                Some(rested) => (rested, requests),
                None => on_own_thread(move || (session::run(setting, &mut requests), requests)).await?,
            };
            self.observed.now.lock().is_ready = false;
            self.observed.now.lock().copies.clear();
            match ended {
                Err(error) if lease.is_lost() => break Err(Error { kind: ErrorKind::Fenced, ..error }),
                Err(error) => {
                    if let Err(error) = retry.after(error, self).await {
                        break Err(error);
                    }
                }
                Ok(()) if goal != Goal::Follow => break Ok(()),
                Ok(()) => {}
            }
            if self.stop.is_cancelled() {
                // An edit that came just before the stop must bind the standby too.
                if let Err(error) = self.put_in_force(&lease, &self.config()).await {
                    tracing::warn!("cannot record the settings in force: {error}");
                }
                break Ok(());
            }
        };
        // The task holds the lease too, and the lease must be free when this returns.
        tending.abort();
        let _ = tending.await;
        self.switches.lock().clear();
        let mut moment = self.observed.now.lock();
        moment.confirmed_at().inspect(|time| *self.last_current.lock() = *time);
        *moment = Moment { listen: moment.listen, ..Moment::default() };
        result
    }

    /// Keeps the lag, the lease's note and the mailbox going, however long the session is busy.
    async fn tend(self: Arc<Self>, lease: Arc<Lease>, goal: Goal, orders: Orders) {
        let has_no_lane = |name: &str| {
            self.observed.now.lock().sources.get(name).is_some_and(|it| it.is_paused || it.error.is_some())
        };
        tokio::select! {
            never = self.watch_retained_log_of(has_no_lane) => match never {},
            () = self.take_commands(&lease, goal, &orders) => {}
        }
    }

    async fn take_commands(&self, lease: &Arc<Lease>, goal: Goal, orders: &Orders) {
        loop {
            let note = self.observed.note(self.config().commit_interval());
            lease.set_note(serde_json::to_value(note).unwrap_or_default());
            let route = |order| self.route(order, goal, orders);
            if let Err(error) = tokio::task::block_in_place(|| command::receive(lease, route)) {
                tracing::debug!("cannot read commands: {error}");
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

/// Unique to one taking of the lease, and enough for an operator to find the process.
fn holder_name() -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    format!("process {} on {host} (run {:04x})", std::process::id(), uuid::Uuid::new_v4().as_u128() as u16)
}

/// Not one of the runtime's threads, so that the work may itself block on futures.
async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    Runtime::system().thread("session", work)?.await
}
