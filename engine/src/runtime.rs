//! Tasks, threads and timeouts, made from what a [`Host`] offers.

use std::ops::Deref;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use alluvia_model::{Error, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, Span};

use crate::host::{Host, SystemHost, Work};

const FIRST_RETRY: Duration = Duration::from_millis(100);
pub const LONGEST_RETRY: Duration = Duration::from_secs(15);
/// After this many failures in a row, a run that is meant to end gives up.
pub const MOST_FAILURES: u32 = 6;
/// How long a read that gave way stays away, so that the migration gets its lock.
pub const STAY_AWAY: Duration = Duration::from_millis(500);

/// The wait before the next attempt, after so many failures in a row.
pub fn retry_delay(failures: u32) -> Duration {
    FIRST_RETRY.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(LONGEST_RETRY)
}

#[derive(Clone)]
pub struct Runtime {
    host: Arc<dyn Host>,
    blocking: TaskTracker,
}

/// The result of work that runs by itself. Dropping it cancels a future, and leaves a thread to finish.
pub struct Task<T> {
    answer: oneshot::Receiver<T>,
    _cancel: Option<DropGuard>,
}

impl<T> Future for Task<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.answer.poll_unpin(context).map_err(|_| Error::bug("a task has panicked"))
    }
}

impl Deref for Runtime {
    type Target = dyn Host;

    fn deref(&self) -> &Self::Target {
        &*self.host
    }
}

impl Runtime {
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self { host, blocking: TaskTracker::new() }
    }

    /// On the Tokio runtime of the caller.
    pub fn system() -> Self {
        Self::new(Arc::new(SystemHost(tokio::runtime::Handle::current())))
    }

    /// Runs `work` with a runtime of its own, and then waits for the blocking tasks that it began.
    pub fn scope<T>(&self, work: impl FnOnce(Self) -> T) -> T {
        let inner = Self::new(self.host.clone());
        let done = work(inner.clone());
        inner.blocking.close();
        self.block_on(inner.blocking.wait());
        done
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let mut output = None;
        let mut future = pin!(future.fuse());
        loop {
            self.host.wait(pin!(async { output = Some(future.as_mut().await) }));
            if let Some(output) = output {
                return output;
            }
        }
    }

    pub fn task<T: Send + 'static>(&self, future: impl Future<Output = T> + Send + 'static) -> Task<T> {
        let ((sender, answer), cancel) = (oneshot::channel(), CancellationToken::new());
        let run = cancel.clone().run_until_cancelled_owned(future.map(|done| drop(sender.send(done))));
        self.host.spawn(run.map(drop).in_current_span().boxed());
        Task { answer, _cancel: Some(cancel.drop_guard()) }
    }

    pub fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
        let token = self.blocking.token();
        let (work, task) = answering(move || (work(), drop(token)).0);
        self.host.spawn_blocking(work);
        task
    }

    /// Not one of the runtime's threads, so that the work may itself block on futures.
    pub fn thread<T: Send + 'static>(&self, name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<Task<T>> {
        let (work, task) = answering(work);
        self.host.spawn_thread(name, work).map(|()| task)
    }

    pub fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        self.host.sleep_until(self.host.instant() + duration)
    }

    /// `None` if the future takes longer.
    pub async fn timeout<T>(&self, duration: Duration, future: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = future => Some(done),
            () = self.sleep(duration) => None,
        }
    }

    /// Within the 53 bits that every JSON reader holds exactly.
    pub fn random_id(&self) -> u64 {
        self.host.random() & ((1 << 53) - 1)
    }
}

fn answering<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> (Work, Task<T>) {
    let ((sender, answer), span) = (oneshot::channel(), Span::current());
    (Box::new(move || drop(sender.send(span.in_scope(work)))), Task { answer, _cancel: None })
}
