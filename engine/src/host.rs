//! All that a session takes from the world around it. The simulator gives it another world.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Instant;

use alluvia_iceberg::{Effort, Lease, Sink, StateChange};
use alluvia_model::{Context, Error, ErrorKind, Micros, Result, Source};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::Handle;

use crate::config::{PipelineConfig, SourceConfig};

const STACK_BYTES: usize = 16 << 20;

pub type Work = Box<dyn FnOnce() + Send>;

/// A session does nothing that depends on timing or chance but through these, so one seed can replay a run.
pub trait Host: Send + Sync {
    /// `client` is the name by which the source knows the pipeline, and `scratch` a folder for its temporary files.
    fn open_source(
        &self,
        config: &PipelineConfig,
        source: &SourceConfig,
        client: &str,
        scratch: &Path,
    ) -> Result<Arc<dyn Source>>;

    /// Seals what the sink has accepted. The answer comes once that is durable, or is not known to be.
    fn commit(&self, sink: &Sink, state: StateChange) -> Result<BoxFuture<'static, Result<()>>>;

    /// Whether another process is known to have taken over. Commits are fenced either way.
    fn has_lost(&self, lease: &Lease) -> bool;

    /// How hard the optimizer works beside a daemon's streams.
    fn optimizer_effort(&self) -> Effort;

    /// A stream waits for work on all of a table whose rows take no more than this in their files.
    fn small_table_bytes(&self) -> u64;

    /// For stamps and lags. It may be wrong, so nothing is removed by it.
    fn now(&self) -> Micros;

    /// Has [`Self::now`] go on from a time that is known to have passed.
    fn keep_up_with(&self, passed: Micros);

    fn instant(&self) -> Instant;

    fn sleep_until(&self, time: Instant) -> BoxFuture<'static, ()>;

    fn random(&self) -> u64;

    fn spawn(&self, task: BoxFuture<'static, ()>);

    /// For work that computes or reads files, and waits for no future.
    fn spawn_blocking(&self, work: Work);

    /// For work that may call [`Self::wait`].
    fn spawn_thread(&self, name: &str, work: Work) -> Result<()>;

    /// Blocks a thread of [`Self::spawn_thread`] until the future is done.
    fn wait(&self, future: Pin<&mut dyn Future<Output = ()>>);
}

/// The real machine, with a Tokio runtime.
pub struct SystemHost(pub Handle);

impl Host for SystemHost {
    fn open_source(
        &self,
        config: &PipelineConfig,
        source: &SourceConfig,
        client: &str,
        scratch: &Path,
    ) -> Result<Arc<dyn Source>> {
        config.open_source(source, client, scratch)
    }

    fn commit(&self, sink: &Sink, state: StateChange) -> Result<BoxFuture<'static, Result<()>>> {
        Ok(sink.seal(state)?.map(|answer| answer.map_err(|_| Error::bug("the committer stopped"))?).boxed())
    }

    fn has_lost(&self, lease: &Lease) -> bool {
        lease.is_lost()
    }

    fn optimizer_effort(&self) -> Effort {
        Effort::Background
    }

    fn small_table_bytes(&self) -> u64 {
        4 << 20
    }

    fn now(&self) -> Micros {
        alluvia_model::now()
    }

    fn keep_up_with(&self, passed: Micros) {
        alluvia_model::keep_up_with(passed);
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep_until(&self, time: Instant) -> BoxFuture<'static, ()> {
        tokio::time::sleep_until(time.into()).boxed()
    }

    fn random(&self) -> u64 {
        uuid::Uuid::new_v4().as_u64_pair().1
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn(task);
    }

    fn spawn_blocking(&self, work: Work) {
        self.0.spawn_blocking(work);
    }

    fn spawn_thread(&self, name: &str, work: Work) -> Result<()> {
        let (thread, runtime) = (std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES), self.0.clone());
        let run = move || {
            let _runtime = runtime.enter();
            work();
        };
        thread.spawn(run).map(drop).context(ErrorKind::Transient, "cannot start a thread")
    }

    fn wait(&self, future: Pin<&mut dyn Future<Output = ()>>) {
        self.0.block_on(future);
    }
}
