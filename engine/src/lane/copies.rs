//! Giving a lane's copies what they need next: to be followed, a snapshot, or one of a bounded set of workers.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use alluvia_iceberg::{Gather, Gathered};
use alluvia_model::{Request, Result, Snapshot, TableId, TableRef, Wanted};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::blocker::showing_blocker;
use super::environment::Environment;
use super::epoch::Epoch;
use super::range::Throttle;
use super::table::{Examiner, NextStep, Product, Step};
use super::tables::Tables;
use crate::runtime::Task;

/// How long a table waits for others, so that they share one snapshot.
const GATHER: Duration = Duration::from_secs(1);

pub struct Copies<'a> {
    env: &'a Environment,
    tasks: FuturesUnordered<Task<Done>>,
    workers: usize,
    is_snapshotting: bool,
    throttle: Arc<Throttle>,
    examiner: Arc<Examiner>,
    /// Each table that is examined, converted or filled from its stored rows takes a worker's share of memory.
    permits: Arc<Semaphore>,
    /// Stops the conversions.
    cancel: DropGuard,
}

pub enum Done {
    Snapshot(Vec<TableRef>, Result<Arc<dyn Snapshot>>),
    Work(Option<(TableRef, Result<Product>)>),
    CarryOver(Box<Wanted>, Result<Step>),
    /// A table, and its own generation or a companion.
    Converted(TableId, TableRef, Box<Result<Gathered>>),
}

impl<'a> Copies<'a> {
    pub fn new(env: &'a Environment) -> Self {
        let throttle = Arc::new(Throttle::new(env.config.copy.max_rate, env.runtime.clone()));
        let permits = Arc::new(Semaphore::new(env.config.copy.parallelism()));
        let examiner = Arc::new(Examiner::new(env));
        Self {
            env,
            tasks: FuturesUnordered::new(),
            workers: 0,
            is_snapshotting: false,
            throttle,
            examiner,
            permits,
            cancel: CancellationToken::new().drop_guard(),
        }
    }

    /// `None` while there is no task. Safe to cancel.
    pub async fn next(&mut self) -> Option<Result<Done>> {
        self.tasks.next().await
    }

    pub fn dispatch(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        if tables.copy_queue().is_empty() {
            self.examiner.rest();
        }
        for id in tables.take_awaiting_conversion() {
            if let Some(job) = tables.get(id).and_then(|mut table| table.next_conversion()) {
                self.convert(id, job);
            }
        }
        let (mut follow, mut names) = (Vec::new(), BTreeSet::new());
        for id in tables.copy_queue().unrequested() {
            let mut table = tables.table(id)?;
            let Some(wanted) = table.request_copy()? else { continue };
            names.insert(table.record().target.clone());
            match table.examine(&wanted) {
                Some(step) => self.carry_over(step),
                None => follow.push(wanted),
            }
        }
        if !follow.is_empty() {
            self.env.sink.reserve_ahead(names)?;
            tables.stream().request(Request::Follow(follow));
        }
        if !self.is_snapshotting {
            self.take_snapshot(tables);
        }
        while self.workers < self.env.config.copy.parallelism() {
            // The table with the fewest workers goes first, so that a large one does not hold up the small ones.
            let Some(id) = tables.copy_queue().least_served() else { break };
            let work = tables.table(id)?.next_work(&self.throttle, &self.examiner)?;
            self.tasks.push(self.env.runtime.task(async move { Done::Work(work.await) }));
            self.workers += 1;
        }
        Ok(())
    }

    fn take_snapshot(&mut self, tables: &mut Tables<'_>) {
        let queue = tables.copy_queue();
        let Some((_, first)) = queue.awaiting_snapshot().next() else { return };
        if first + GATHER < self.env.runtime.instant() || !queue.has_requested() {
            let ids: Vec<_> = queue.awaiting_snapshot().map(|(id, _)| id).collect();
            let waiting = ids.into_iter().filter_map(|id| Some(tables.state(id)?.awaiting_snapshot()?.0)).collect();
            let (env, source) = (self.env.clone(), tables.stream().source().clone());
            let take = async move { Done::Snapshot(waiting, showing_blocker(&env, &*source, source.snapshot()).await) };
            self.tasks.push(self.env.runtime.task(take));
            self.is_snapshotting = true;
        }
    }

    fn carry_over(&mut self, (wanted, step): NextStep) {
        let permits = self.permits.clone();
        self.tasks.push(self.env.runtime.task(async move {
            let _permit = permits.acquire().await;
            Done::CarryOver(Box::new(wanted), step.await)
        }));
    }

    fn convert(&mut self, id: TableId, (table, job): (TableRef, Gather)) {
        let (permits, runtime, cancel) = (self.permits.clone(), self.env.runtime.clone(), self.cancel.token().clone());
        self.tasks.push(self.env.runtime.task(async move {
            let _permit = permits.acquire().await;
            let converted = runtime.blocking(move || job.run(|| cancel.is_cancelled())).await;
            Done::Converted(id, table, Box::new(converted.flatten()))
        }));
    }

    pub fn on_done(&mut self, done: Done, epoch: &mut Epoch<'_>, tables: &mut Tables<'_>) -> Result<()> {
        match done {
            Done::Snapshot(waiting, snapshot) => {
                self.is_snapshotting = false;
                epoch.learn_labels(tables, &waiting)?;
                waiting.into_iter().try_for_each(|table| {
                    tables.get(table.id).map_or(Ok(()), |mut own| own.on_snapshot(table, &snapshot))
                })
            }
            Done::Work(work) => {
                self.workers -= 1;
                let Some((table, product)) = work.filter(|(table, _)| tables.generation(*table).is_some()) else {
                    return Ok(());
                };
                tables.contained(table, |own| own.take_product(table, product?))
            }
            Done::Converted(id, table, converted) => {
                tables.get(id).map_or(Ok(()), |mut own| own.take_converted(table, *converted))
            }
            Done::CarryOver(wanted, step) => {
                let id = wanted.table.id;
                let ahead =
                    if let Ok(Step::Examined { ahead, .. }) = &step { ahead.as_ref().as_ref().ok() } else { None };
                let check =
                    ahead.and_then(Option::as_ref).map_or(Ok(()), |source| tables.check_before_copy(id, source));
                let next = tables.get(id).map_or(Ok(None), |mut own| own.carry_on(*wanted, step, check))?;
                next.into_iter().for_each(|step| self.carry_over(step));
                tables.note_hidden(id);
                Ok(())
            }
        }
    }
}
