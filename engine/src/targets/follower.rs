//! Takes one target from checkpoint to checkpoint. It blocks, on a thread of its own.
//!
//! The checkpoint is read after the target's marks, so a target never goes back, even under a daemon that has lost its
//! lease and does not know yet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_disk::MemoryBudget;
use alluvia_iceberg::follow::{Diff, Mark, Pin};
use alluvia_iceberg::{Checkpoint, Warehouse};
use alluvia_model::{Error, ErrorKind, Micros, Result, TableSpec, TableState, now};
use alluvia_target::{Delivery, Hidden, Refusals, TableUpdate, Target};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::hidden;
use crate::config::{PipelineConfig, TargetConfig};
use crate::observed::{TargetStatus, seconds_since};
use crate::record::Record;
use crate::status::states_of;

/// Not every commit is counted, and another engine's is not, so all tables are looked at this often anyway.
const LONGEST_REST: Duration = Duration::from_secs(60);
const SHORTEST_WAIT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// Trying a table again may cost all of it.
const LONGEST_HOLD: Duration = Duration::from_secs(900);
/// After this many failures in a row, a run that is meant to end gives up.
const PATIENCE: u32 = 4;
const SHOWN_TABLES: usize = 3;

/// What a follower shows of itself.
#[derive(Default)]
pub struct Progress {
    checkpoint: Option<u64>,
    /// How many commits this process had made before the last delivery.
    commits: Option<u64>,
    behind_since: Option<Micros>,
    held_since: Option<Micros>,
    error: Option<String>,
}

pub struct Follower {
    config: TargetConfig,
    pipeline: Arc<PipelineConfig>,
    warehouse: Warehouse,
    /// How many commits this process has made.
    commits: watch::Receiver<u64>,
    pub pin: Arc<Pin>,
    pub progress: Arc<Mutex<Progress>>,
    stop: CancellationToken,
    target: Option<Box<dyn Target>>,
    /// What the target has been given since it was opened.
    given: BTreeMap<String, Given>,
    held: BTreeMap<String, Held>,
    /// The last checkpoint if the target has all of it, and when its tables were last all read.
    delivered: Option<(Published, Instant)>,
}

struct Published {
    checkpoint: Checkpoint,
    record: Record,
}

#[derive(PartialEq)]
struct Given {
    mark: Mark,
    spec: TableSpec,
    expires_at: Option<Micros>,
    hidden: Option<Hidden>,
}

enum Outcome {
    Idle,
    Delivered,
    Postponed(Error),
}

/// A table that the target has refused. The others go on.
struct Held {
    error: Error,
    since: Micros,
    failures: u32,
    until: Instant,
}

impl Progress {
    pub fn status(&mut self, name: &str, commits: u64) -> TargetStatus {
        if self.commits != Some(commits) {
            self.behind_since.get_or_insert_with(now);
        }
        let lag = self.behind_since.into_iter().chain(self.held_since).min().map_or(0.0, seconds_since);
        TargetStatus {
            name: name.into(),
            checkpoint: self.checkpoint,
            lag_seconds: Some(lag),
            error: self.error.clone(),
        }
    }
}

impl Follower {
    pub fn new(
        config: &TargetConfig,
        pipeline: &Arc<PipelineConfig>,
        warehouse: &Warehouse,
        commits: &watch::Receiver<u64>,
        stop: &CancellationToken,
    ) -> Self {
        let (progress, target, given, held) = Default::default();
        Self {
            config: config.clone(),
            pipeline: pipeline.clone(),
            warehouse: warehouse.clone(),
            commits: commits.clone(),
            pin: Arc::new(warehouse.pin()),
            stop: stop.clone(),
            progress,
            target,
            given,
            held,
            delivered: None,
        }
    }

    /// Until it is stopped, whatever goes wrong.
    pub fn follow(mut self) {
        let (mut failures, mut is_waiting) = (0, false);
        while !self.stop.is_cancelled() {
            let (began, commits) = (Instant::now(), *self.commits.borrow());
            match self.advance() {
                Ok(Outcome::Postponed(reason)) => {
                    if !std::mem::replace(&mut is_waiting, true) {
                        tracing::warn!("{reason}");
                    }
                    self.sleep(self.config.interval().clamp(SHORTEST_WAIT, LONGEST_REST));
                }
                Ok(outcome) => {
                    (failures, is_waiting) = (0, false);
                    if matches!(outcome, Outcome::Delivered) {
                        self.sleep(self.config.interval().saturating_sub(began.elapsed()));
                    }
                    let until = self.held.values().map(|held| held.until).fold(began + LONGEST_REST, Instant::min);
                    let next = tokio::time::timeout_at(until.into(), self.commits.wait_for(|count| *count != commits));
                    Handle::current().block_on(self.stop.run_until_cancelled(next));
                }
                Err(error) => self.wait_after(&error, &mut failures),
            }
        }
    }

    /// Delivers the present checkpoint, or says why it cannot.
    pub fn catch_up(mut self) -> Result<()> {
        let mut failures = 0;
        while let Err(error) = self.advance_now() {
            if self.stop.is_cancelled() {
                return Ok(());
            }
            if error.kind != ErrorKind::Transient || failures + 1 >= PATIENCE {
                return Err(error);
            }
            self.wait_after(&error, &mut failures);
        }
        // The second failure to read a table's past has it sent whole, and a run that ends cannot wait for that.
        for _ in 0..2 {
            if self.held.values().any(|held| held.error.kind == ErrorKind::Recopy) {
                self.held.values_mut().for_each(|held| held.until = Instant::now());
                self.advance_now()?;
            }
        }
        self.held.into_iter().next().map_or(Ok(()), |(table, held)| Err(held.error.within(table)))
    }

    fn advance_now(&mut self) -> Result<()> {
        if let Outcome::Postponed(reason) = self.advance()? { Err(reason) } else { Ok(()) }
    }

    /// Opens the target, so that only the snapshots that it stands at stay pinned.
    pub fn find_marks(&mut self) -> Result<()> {
        let target = self.open()?;
        self.pin_marks(&*target, self.warehouse.checkpoint()?.as_ref(), &[]);
        self.target = Some(target);
        Ok(())
    }

    fn open(&self) -> Result<Box<dyn Target>> {
        self.config.open((&self.pipeline.name, &self.pipeline.folder), &self.warehouse, &self.memory(), &self.stop)
    }

    fn memory(&self) -> MemoryBudget {
        // One each for netting the difference, for what the target counts, and for what it is sending.
        MemoryBudget { scratch: self.pipeline.state_dir(), memory_bytes: self.pipeline.shares().target / 3 }
    }

    /// `false` once it is stopped.
    fn sleep(&self, time: Duration) -> bool {
        Handle::current().block_on(self.stop.run_until_cancelled(tokio::time::sleep(time))).is_some()
    }

    fn wait_after(&self, error: &Error, failures: &mut u32) {
        if !self.stop.is_cancelled() {
            let delay = backoff(*failures, LONGEST_RETRY);
            tracing::warn!(retry_in = ?delay, "{error}");
            self.progress.lock().error = Some(error.to_string());
            *failures += 1;
            self.sleep(delay);
        }
    }

    /// An error closes the target.
    fn advance(&mut self) -> Result<Outcome> {
        let mut target = match self.target.take() {
            Some(target) => target,
            None => {
                self.given.clear();
                self.delivered = None;
                self.open()?
            }
        };
        let (began, commits) = (now(), *self.commits.borrow());
        let (earlier, read_at) = self.delivered.take().filter(|(_, at)| at.elapsed() < LONGEST_REST).unzip();
        let read_at = read_at.unwrap_or_else(Instant::now);
        let published = self.read_after(earlier.as_ref())?;
        let deliver = |it| self.deliver(&mut *target, it, earlier.map(|it| it.checkpoint), began);
        let outcome = published.as_ref().map_or(Ok(Outcome::Idle), deliver)?;
        let checkpoint = published.as_ref().map(|it| &it.checkpoint);
        self.pin_marks(&*target, checkpoint, &[]);
        self.target = Some(target);
        if let Outcome::Postponed(reason) = &outcome {
            let mut progress = self.progress.lock();
            progress.behind_since.get_or_insert(began);
            progress.error = Some(reason.to_string());
            return Ok(outcome);
        }

        let errors = self.held.iter().take(SHOWN_TABLES).map(|(table, held)| format!("{table}: {}", held.error));
        let more = (self.held.len() > SHOWN_TABLES).then(|| format!("and {} more", self.held.len() - SHOWN_TABLES));
        *self.progress.lock() = Progress {
            checkpoint: checkpoint.map(|checkpoint| checkpoint.sequence),
            commits: Some(commits),
            behind_since: (*self.commits.borrow() != commits).then_some(began),
            held_since: self.held.values().map(|held| held.since).min(),
            error: Some(errors.chain(more).join("; ")).filter(|errors| !errors.is_empty()),
        };
        self.delivered = published.filter(|_| self.held.is_empty()).map(|published| (published, read_at));
        Ok(outcome)
    }

    fn read_after(&self, earlier: Option<&Published>) -> Result<Option<Published>> {
        let Some(checkpoint) = self.warehouse.checkpoint_after(earlier.map(|it| &it.checkpoint))? else {
            return Ok(None);
        };
        let record = Record::after(earlier.map(|it| (&it.checkpoint, &it.record)), &checkpoint)?;
        Ok(Some(Published { checkpoint, record }))
    }

    /// The target has all of `earlier`.
    fn deliver(
        &mut self,
        target: &mut dyn Target,
        Published { checkpoint, record }: &Published,
        earlier: Option<Checkpoint>,
        began: Micros,
    ) -> Result<Outcome> {
        let states = states_of(checkpoint, record);
        // A table that has lost its name to another must not have that one dropped.
        let published = record.lifecycles().filter(|(_, it)| it.published.is_some());
        // A merged table lasts for as long as any of its members.
        let expiries = published
            .map(|(name, it)| (name, it.expires_at))
            .into_grouping_map()
            .reduce(|a, _, b| a.and(b).and(a.max(b)));
        let mut hidden = hidden::by_table(&self.pipeline, record, checkpoint);
        let (mut updates, mut refusals) = (Vec::new(), Refusals::new());
        // A table of changes or history is known only once its table's copy has ended.
        if record.sources_of(&self.pipeline).filter(|(_, it)| it.position.is_some()).count()
            == self.pipeline.sources.len()
            && record.lifecycles().all(|(_, it)| !it.phase.is_filling())
        {
            refusals.extend(self.config.unknown_tables(&states.keys().map(String::as_str).collect_vec()));
        }
        let mut resting = std::mem::take(&mut self.held);
        let due: BTreeMap<_, _> = resting.extract_if(.., |_, held| held.until <= Instant::now()).collect();
        self.held = resting;
        for table in checkpoint.table_names().into_iter().filter(|table| self.config.wants(table)) {
            let mark = target.mark(&table);
            let is_left_behind = matches!(states.get(&table), Some(TableState::Skipped(_)));
            if self.held.contains_key(&table) || (is_left_behind && mark.is_none()) {
                continue;
            }
            let (expires_at, hidden) = (expiries.get(&*table).copied().flatten(), hidden.remove(&table));
            let is_as_given = |given: &Given| given.expires_at == expires_at && given.hidden == hidden;
            if earlier.as_ref().is_some_and(|earlier| checkpoint.shares_table(earlier, &table))
                && self.given.get(&table).is_some_and(is_as_given)
            {
                continue;
            }
            let is_lost = due.get(&table).is_some_and(|held| held.error.kind == ErrorKind::Recopy && held.failures > 1);
            match Diff::new(checkpoint.table(&table)?, mark.filter(|_| !is_lost), &self.memory()) {
                Ok(diff) => updates.push(TableUpdate { table, expires_at, diff, hidden }),
                Err(error) if error.kind == ErrorKind::Recopy => drop(refusals.insert(table, error)),
                Err(error) => return Err(error),
            }
        }
        drop(earlier);
        let state = |update: &TableUpdate| Given {
            mark: update.diff.mark(),
            spec: update.diff.spec().clone(),
            expires_at: update.expires_at,
            hidden: update.hidden.clone(),
        };
        updates.retain(|update| self.given.get(&update.table) != Some(&state(update)));

        let complete_at = record.complete_at().unwrap_or(checkpoint.committed_at);
        let delivery = Delivery { checkpoint: checkpoint.sequence, complete_at, updates };
        if let Some(reason) = target.postponement(&delivery) {
            self.held.extend(due);
            return Ok(Outcome::Postponed(reason));
        }
        if !delivery.updates.is_empty() {
            self.pin_marks(target, Some(checkpoint), &delivery.updates);
            refusals.extend(target.deliver(&delivery)?);
            tracing::debug!(checkpoint = checkpoint.sequence, tables = delivery.updates.len(), "delivered");
        }
        for update in delivery.updates.iter().filter(|update| !refusals.contains_key(&update.table)) {
            self.given.insert(update.table.clone(), state(update));
        }
        for (table, error) in refusals {
            if !self.held.contains_key(&table) {
                let (since, failures) = due.get(&table).map_or((began, 0), |held| (held.since, held.failures));
                let delay = backoff(failures + 2, LONGEST_HOLD);
                tracing::warn!(table, retry_in = ?delay, "not delivered: {error}");
                self.given.remove(&table);
                self.held.insert(table, Held { error, since, failures: failures + 1, until: Instant::now() + delay });
            }
        }
        Ok(if delivery.updates.is_empty() { Outcome::Idle } else { Outcome::Delivered })
    }

    /// Until a delivery is answered, the target may be at either end of it.
    fn pin_marks(&self, target: &dyn Target, checkpoint: Option<&Checkpoint>, updates: &[TableUpdate]) {
        let tables = checkpoint.map(Checkpoint::table_names).unwrap_or_default();
        let marked = tables.iter().filter_map(|table| target.mark(table)?.snapshot);
        self.pin.keep_only(marked.chain(updates.iter().flat_map(|update| update.diff.snapshots())));
    }
}

fn backoff(failures: u32, longest: Duration) -> Duration {
    FIRST_RETRY.saturating_mul(1 << failures.min(16)).min(longest)
}
