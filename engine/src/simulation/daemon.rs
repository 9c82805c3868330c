//! A simulated process, which takes the lease and runs sessions as a daemon does.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use alluvia_iceberg::{Effort, Lease, Sink, Warehouse};
use alluvia_model::{Error, ErrorKind, Micros, Result, Source, TimeSource};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use prometheus::Registry;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::file::File;
use super::source::SIMULATED;
use super::world::{Fate, World};
use crate::command::{Command, Order};
use crate::config::{PipelineConfig, SourceConfig};
use crate::host::{Host, Work};
use crate::lane::Goal;
use crate::metrics::Metrics;
use crate::observed::Observed;
use crate::orders::Orders;
use crate::runtime::Runtime;
use crate::session::{self, Requests, Setting};

pub struct Daemon {
    pub process: u32,
    world: Arc<World>,
    /// The file that the next session runs, and what ends the present one.
    next: Mutex<(File, CancellationToken)>,
    running: Mutex<(File, Arc<PipelineConfig>)>,
    observed: Arc<Observed>,
    orders: Orders,
}

impl Daemon {
    pub fn start(world: &Arc<World>, process: u32, file: File) -> Arc<Self> {
        let ((orders, requests), metrics) = (Orders::new(), Metrics::register(&Registry::new(), "simulated").unwrap());
        let (next, observed) = ((file, CancellationToken::new()).into(), Arc::new(Observed::new(metrics)));
        let config = Arc::new(file.config(world.folder.path()));
        // Before its first turn, so that a takeover always finds a lease to take.
        let (held, running) = (world.take_lease(&config, &format!("process {process}")), (file, config).into());
        let daemon = Arc::new(Self { process, world: world.clone(), next, running, observed, orders });
        let own = daemon.clone();
        world.scheduler.spawn_thread(process, Box::new(move || own.run(held, requests)));
        daemon
    }

    fn run(self: Arc<Self>, (warehouse, lease): (Warehouse, Arc<Lease>), mut requests: Requests) {
        let (world, runtime) = (&self.world, Runtime::new(self.clone()));
        loop {
            let (file, stop) = self.next.lock().clone();
            let config = Arc::new(file.config(world.folder.path()));
            *self.running.lock() = (file, config.clone());
            let setting = Setting {
                config,
                goal: Goal::Follow,
                adopted: Vec::new(),
                stop,
                described: Default::default(),
                lease: lease.clone(),
                warehouse: warehouse.clone(),
                observed: self.observed.clone(),
                runtime: runtime.clone(),
            };
            let ended = session::run(setting, &mut requests);
            world.note(format_args!(
                "process {} ends a session: {:?}",
                self.process,
                ended.as_ref().map_err(|it| it.kind)
            ));
            match ended {
                Err(error) if error.kind == ErrorKind::Fenced => return,
                Err(error) => assert!(is_caused(&error.to_string()), "{error}"),
                Ok(()) => {}
            }
            runtime.block_on(world.scheduler.delay(500));
        }
    }

    /// As a SIGHUP does.
    pub fn reconfigure(&self, file: File) {
        std::mem::replace(&mut *self.next.lock(), (file, CancellationToken::new())).1.cancel();
    }

    pub fn reload(&self, table: &str) {
        let command = Command::Reload { table: Some(table.to_owned()), source: None, accept_loss: false };
        self.spawn(self.orders.carry_out(Order { command, reply: oneshot::channel().0 }).boxed());
    }

    /// A lane's error does not end its session, so it is looked for here.
    pub fn check_errors(&self) {
        let moment = self.observed.now.lock();
        moment
            .sources
            .values()
            .filter_map(|it| it.error.as_ref())
            .for_each(|error| assert!(is_caused(error), "{error}"));
    }
}

/// Whether a fault accounts for an error.
fn is_caused(error: &str) -> bool {
    [SIMULATED, "the session has ended", "lease", "answer"].iter().any(|cause| error.contains(cause))
        && !error.contains("internal")
}

impl Host for Daemon {
    fn open_source(&self, _: &PipelineConfig, source: &SourceConfig, _: &str, _: &Path) -> Result<Arc<dyn Source>> {
        self.check_errors();
        Ok(Arc::new(self.world.source(&source.name).clone()))
    }

    fn commit(&self, sink: &Sink, state: alluvia_iceberg::StateChange) -> Result<BoxFuture<'static, Result<()>>> {
        let (world, fate) = (&self.world, std::mem::take(&mut *self.world.next_commit.lock()));
        let failure = || Err(Error::transient(format!("a {SIMULATED} failure of the catalog")));
        let landed = if fate == Fate::Fails { failure() } else { sink.seal(state)?.blocking_recv().unwrap() };
        if landed.is_ok() {
            let (file, config) = &*self.running.lock();
            let told = world.oracle.lock().check(*file, config, &world.sources);
            world.note(format_args!("process {} commits: {told}", self.process));
        }
        let answer = if fate == Fate::Ambiguous { landed.and_then(|()| failure()) } else { landed };
        Ok(world.scheduler.delay(if world.scheduler.one_in(10) { 2000 } else { 100 }).map(|()| answer).boxed())
    }

    /// It never hears of a takeover, as if it had hung, so only the catalog stops it.
    fn has_lost(&self, _: &Lease) -> bool {
        false
    }

    /// The optimizer has threads of its own, which no seed would replay.
    fn optimizer_effort(&self) -> Effort {
        Effort::Off
    }

    fn small_table_bytes(&self) -> u64 {
        self.world.small_table_bytes
    }

    fn now(&self) -> Micros {
        self.world.wall()
    }

    fn keep_up_with(&self, _: Micros) {}

    fn instant(&self) -> Instant {
        self.world.scheduler.instant()
    }

    fn sleep_until(&self, time: Instant) -> BoxFuture<'static, ()> {
        // A lane that has work of its own does not sleep, and that work takes time too.
        let dice = &self.world.scheduler;
        if time <= dice.instant() && self.world.small_table_bytes < u64::MAX && dice.one_in(2) {
            return dice.delay(600).boxed();
        }
        dice.sleep_until(time)
    }

    fn random(&self) -> u64 {
        self.world.scheduler.below(u64::MAX)
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.world.scheduler.spawn(self.process, task);
    }

    fn spawn_blocking(&self, work: Work) {
        // Conversions and forks last through commits and faults. Copies that took as long would leave few tables live.
        let is_slow = self.world.small_table_bytes < u64::MAX && self.world.scheduler.one_in(2);
        let slow = if self.world.oracle.lock().is_copying() { 1500 } else { 4000 };
        self.spawn(self.world.scheduler.delay(if is_slow { slow } else { 30 }).map(|()| work()).boxed());
    }

    fn spawn_thread(&self, _: &str, work: Work) -> Result<()> {
        self.world.scheduler.spawn_thread(self.process, work);
        Ok(())
    }

    fn wait(&self, future: Pin<&mut dyn Future<Output = ()>>) {
        self.world.scheduler.wait(future);
    }
}
