//! Filling an unpublished generation from the source, beside the stream.
//!
//! The connector starts to send the table's changes *before* the snapshot is taken, so the snapshot, at point C, and
//! the changes from C on are together every row exactly once. The changes wait in a spool while the ranges are copied.

use std::sync::Arc;

use alluvia_iceberg::{Gathered, Writer};
use alluvia_model::{Cause, CopyRange, Error, ErrorKind, LogPoint, Result, Snapshot, SourceTable, TableRef, Wanted};
use alluvia_pipeline::{Needs, TablePlan};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::compare::Comparisons;
use super::first_past::WrittenPast;
use super::soundness::Examiner;
use super::state::{Backfill, Comparing, Copy, Generation, Job, Past, Stage};
use super::takeover::{MOST_FORKS, TakenOver};
use super::view::Table;
use crate::config::Entry;
use crate::lane::range::{RangeEnd, RangeJob, Throttle};
use crate::lifecycle::{Phase, Trigger, Until};
use crate::observed::CopyProgress;
use crate::record::CopyRecord;
use crate::spool::{Extent, Spool};

/// What a copy's worker has done.
pub enum Product {
    Ranges(Vec<CopyRange>),
    Copied(usize, RangeEnd),
    Gathered(Box<Gathered>),
    /// The copy would put fewer rows or values in place of those that the warehouse has.
    Forgotten(Cause),
    /// With how many rounds that has taken.
    Compared(Box<Comparisons>, u32),
    FirstPast(WrittenPast),
    TakenOver(Box<TakenOver>),
}

/// `None` if its copy was abandoned meanwhile.
pub type Work = BoxFuture<'static, Option<(TableRef, Result<Product>)>>;

impl Table<'_> {
    /// The copy that the connector is to be asked for now, if there is one.
    pub fn request_copy(&mut self) -> Result<Option<Wanted>> {
        let Some(Copy::Unrequested(table)) = self.state.copy else { return Ok(None) };
        // It may be made from the stored rows.
        if self.is_removing() {
            return Ok(None);
        }
        let name = self.record.source_name.clone();
        if self.awaits_dictionary() {
            if self.stores.dictionary().is_some_and(|dictionary| !dictionary.has_heard_of(&name)) {
                self.stream.hurry();
            }
            return Ok(None);
        }
        // A copy that would wait in vain is refused as it begins.
        if self.first_member().is_some_and(|first| self.env.namespace.check_not_stalled(first).is_ok()) {
            return Ok(None);
        }
        self.state.copy = Some(Copy::Requested(table));
        Ok(Some(Wanted { table, name, append_only: self.entry()?.settings.append_only(), resume: None }))
    }

    pub fn is_requested(&self, table: TableRef) -> bool {
        self.state.is_requested() && self.state.is_copy(table)
    }

    pub fn begin_copy(&mut self, table: TableRef, source: SourceTable) -> Result<()> {
        if matches!(self.record.lifecycle.phase, Phase::Filling { asked: false, .. }) {
            self.check_schema_policy(&source)?;
        }
        let (entry, mut lineage) = (self.entry()?, self.next_lineage(&source)?);
        if !self.record.lifecycle.published().map_or(Ok(false), |published| self.keeps_past(published))? {
            lineage.try_decimals_again();
        }
        lineage.expired = entry.compile(&source, &mut lineage)?.rows().layout.expired_by(self.env.time().passed);
        let plan = entry.compile(&source, &mut lineage)?;
        self.check_loses_nothing(&plan)?;
        self.join_members(&plan)?;
        if !self.record.lifecycle.phase.is_current() {
            // Kept even if this copy is abandoned, so that a column renamed meanwhile stays masked or excluded.
            self.record.lineage = lineage.clone();
        }
        self.stores.writer_mut().create(table, &self.record.target, plan.rows().clone())?;
        tracing::info!(table = self.record.label(), source = source.name, "copying");
        for warning in source.warnings.iter().chain(plan.warnings()) {
            tracing::warn!(table = self.record.label(), "{warning}");
        }
        self.env.observed.metrics.copies.add(&self.record.target, 1);
        self.record.copy = Some(CopyRecord {
            generation: table.generation,
            source,
            lineage,
            ranges: Vec::new(),
            rows: 0,
            spool_id: self.env.runtime.random_id(),
            spooled: Extent::default(),
            read_at: LogPoint::default(),
            has_cascades: false,
        });
        self.run_copy(table, plan, false)?;
        if self.record.origin.is_empty() { Ok(()) } else { self.widen_as_members(table) }
    }

    /// Takes up a copy that an earlier lane left, if any of it is worth keeping.
    pub(super) fn resume_copy(&mut self, entry: &Entry<'_>) -> Result<bool> {
        let (id, label) = (self.id(), self.record.label());
        let is_sound = |copy: &&mut CopyRecord| !copy.has_cascades && copy.read_at <= self.stream.reached();
        let Some(copy) = self.record.copy.as_mut().filter(is_sound) else { return Ok(false) };
        let (table, writer) = (TableRef { id, generation: copy.generation }, self.stores.writer());
        let (finished, all) = (copy.ranges.iter().filter(|(_, is_done)| *is_done).count(), copy.ranges.len());
        let sql_revision = copy.lineage.sql_revision;
        let plan = entry.compile(&copy.source, &mut copy.lineage).ok();
        let plan = plan.filter(|plan| plan.can_resume() && copy.lineage.sql_revision == sql_revision);
        let is_stored = |plan: &Arc<TablePlan>| {
            writer.damage(table).is_none() && writer.spec(table).is_ok_and(|it| it == *plan.rows())
        };
        let Some(plan) = plan.filter(|plan| finished > 0 && is_stored(plan) && self.join_members(plan).is_ok()) else {
            return Ok(false);
        };
        tracing::info!(table = label, "resuming the copy: {finished} of {all} ranges are done");
        self.run_copy(table, plan, true)?;
        Ok(self.state.backfill_mut(table)?.spool.is_as_committed())
    }

    fn run_copy(&mut self, table: TableRef, plan: Arc<TablePlan>, is_resumed: bool) -> Result<()> {
        let (env, schema) = (self.env, plan.shaped().clone());
        let copy = self.copy()?;
        let progress = CopyProgress { rows: copy.rows, expected_rows: copy.source.estimated_rows };
        let spool = Spool::open(&env.spools(), copy.spool_id, table, schema, copy.spooled);
        self.show_progress(Some(progress));
        self.state.copy = Some(Copy::Running(Box::new(Backfill {
            generation: Generation::new(table, plan),
            spool,
            is_resumed,
            is_seamless: false,
            needs: Needs::default(),
            stage: Stage::AwaitingSnapshot { since: env.runtime.instant() },
            comparing: Comparing::Unbegun,
            past: Past::Undecided,
            snapshot_at: 0,
            forking: None,
            forks_left: MOST_FORKS,
            awaits_worker: false,
            cancel: CancellationToken::new().drop_guard(),
        })));
        Ok(())
    }

    /// A foreign key has acted on the table. That is in no spool, so its copy cannot be resumed.
    pub fn note_cascade(&mut self) -> Result<()> {
        self.copy().map(|copy| copy.has_cascades = true)
    }

    pub fn on_snapshot(&mut self, table: TableRef, snapshot: &Result<Arc<dyn Snapshot>>) -> Result<()> {
        let (Ok(backfill), Some(copy)) = (self.state.backfill_mut(table), &self.record.copy) else { return Ok(()) };
        match snapshot {
            Ok(snapshot) => {
                let unfinished = copy.ranges.iter().enumerate().filter(|(_, (_, is_done))| !is_done);
                let jobs = if backfill.is_resumed {
                    unfinished.map(|(at, _)| Job::Copy(at)).collect()
                } else {
                    [Job::Split].into()
                };
                backfill.stage = Stage::Copying { snapshot: snapshot.clone(), jobs, busy: 0 };
                backfill.snapshot_at = self.env.time().now;
                self.end_copy_if_whole(table)
            }
            Err(error) if error.kind == ErrorKind::Transient => Err(error.clone()),
            Err(error) => self.fail_copy(error.cause.clone(), Until::Mended),
        }
    }

    /// Its copy's next job, for a worker.
    pub fn next_work(&mut self, throttle: &Arc<Throttle>, examiner: &Arc<Examiner>) -> Result<Work> {
        match self.state.running().filter(|it| it.awaits_worker).map(|it| (it.generation.table, it.past)) {
            Some((table, _)) if self.is_forked() => return self.work_on_fork(table),
            Some((table, Past::Wanted)) => return self.write_first_past(table),
            Some((table, _)) => return self.compare(table, examiner.clone()),
            None => {}
        }
        let (workers, replaced) = (self.env.config.copy.parallelism(), self.record.not_to_lose().cloned());
        let (Some(Copy::Running(backfill)), Some(copy)) = (&mut self.state.copy, &self.record.copy) else {
            return Err(Error::bug("a worker was given a table with no copy"));
        };
        let Stage::Copying { snapshot, jobs, busy } = &mut backfill.stage else {
            return Err(Error::bug("a worker was given a copy with no snapshot"));
        };
        *busy += 1;
        let (table, memory) = (backfill.generation.table, self.env.sink.fit_memory(self.env.memory.bulk) / workers);
        let (snapshot, checked, source) = (snapshot.clone(), snapshot.clone(), copy.source.clone());
        let work = match jobs.pop_front().unwrap_or(Job::Split) {
            Job::Split => {
                let bytes = throttle.range_bytes(&source, workers, memory);
                async move { snapshot.ranges(&source, bytes).await.map(Product::Ranges) }.boxed()
            }
            Job::Copy(at) => {
                let job = RangeJob {
                    snapshot,
                    source,
                    target: self.record.target.clone(),
                    label: self.record.label(),
                    range: copy.ranges[at].0.clone(),
                    plan: backfill.generation.plan.clone(),
                    throttle: throttle.clone(),
                    observed: self.env.observed.clone(),
                    runtime: self.env.runtime.clone(),
                };
                let loader = if copy.ranges.len() > 1 { Writer::part_loader } else { Writer::loader };
                job.run(loader(self.stores.writer(), table, memory)?)
                    .map(move |end| Ok(Product::Copied(at, end?)))
                    .boxed()
            }
            Job::Gather(gather) => {
                let cancel = backfill.cancel.token().clone();
                let task = self.env.runtime.blocking(move || gather.run(|| cancel.is_cancelled()));
                async move { Ok(Product::Gathered(Box::new(task.await??))) }.boxed()
            }
        };
        // After the split for a quick refusal, and after each range because a source may forget meanwhile.
        let work = async move {
            let product = work.await?;
            let Some(replaced) = replaced else { return Ok(product) };
            Ok(checked.forgotten_since(&replaced).await?.map_or(product, Product::Forgotten))
        };
        Ok(backfill.cancel.token().clone().run_until_cancelled_owned(work.map(move |result| (table, result))).boxed())
    }

    pub fn take_product(&mut self, table: TableRef, product: Product) -> Result<()> {
        match product {
            Product::Compared(found, rounds) => {
                self.state.backfill_mut(table).map(|backfill| backfill.comparing = Comparing::Done { found, rounds })
            }
            Product::FirstPast(written) => self.take_first_past(table, written),
            Product::TakenOver(taken) => self.take_fork_back(table, *taken),
            product => self.take_read(table, product),
        }
    }

    /// For what a worker has done under the copy's snapshot.
    fn take_read(&mut self, table: TableRef, product: Product) -> Result<()> {
        let (Stage::Copying { snapshot, jobs, busy }, Some(copy)) =
            (&mut self.state.backfill_mut(table)?.stage, &mut self.record.copy)
        else {
            return Err(Error::bug("a range finished after its copy"));
        };
        *busy -= 1;
        match product {
            Product::Ranges(ranges) => {
                jobs.extend((0..ranges.len()).map(Job::Copy));
                copy.ranges = ranges.into_iter().map(|range| (range, false)).collect();
            }
            Product::Gathered(gathered) => self.stores.writer_mut().add_gathered(*gathered)?,
            Product::Compared(..) | Product::FirstPast(_) | Product::TakenOver(_) => {}
            Product::Forgotten(cause) => return Err(self.on_forgotten(cause)),
            Product::Copied(at, RangeEnd::GaveWay) => jobs.push_back(Job::Copy(at)),
            Product::Copied(at, RangeEnd::Outgrown(needs)) => {
                jobs.push_front(Job::Copy(at));
                self.widen_copy(table, needs)?;
            }
            // A column was widened while it was read.
            Product::Copied(at, RangeEnd::Copied(copied)) if !self.stores.writer().takes(&copied.files) => {
                jobs.push_front(Job::Copy(at));
                self.env.observed.update_copy(&self.record.label(), |it| it.rows = it.rows.saturating_sub(copied.rows));
            }
            Product::Copied(at, RangeEnd::Copied(copied)) => {
                self.stores.writer_mut().add_loaded(copied.files)?;
                (copy.ranges[at].1, copy.rows, copy.read_at) = (true, copy.rows + copied.rows, snapshot.point());
                self.record_exceptions(&copied.exceptions)?;
            }
        }
        self.end_copy_if_whole(table)
    }

    fn end_copy_if_whole(&mut self, table: TableRef) -> Result<()> {
        let backfill = self.state.backfill_mut(table)?;
        let Stage::Copying { snapshot, jobs, busy: 0 } = &mut backfill.stage else { return Ok(()) };
        if jobs.is_empty() {
            let memory = self.env.sink.fit_memory(self.env.memory.bulk) / self.env.config.copy.parallelism();
            jobs.extend(self.stores.writer_mut().gathers(table, memory)?.into_iter().map(Box::new).map(Job::Gather));
        }
        if !jobs.is_empty() {
            return Ok(());
        }
        let from = snapshot.point();
        if backfill.is_resumed {
            backfill.stage = Stage::Rereading { snapshot: snapshot.clone(), segment: 0 };
            self.stream.cut_at(from);
        } else {
            backfill.stage = Stage::Replaying { from, segment: 0 };
        }
        let rows = self.copy()?.rows;
        tracing::info!(table = self.record.label(), rows, "copied");
        self.show_progress(None);
        self.trigger(Trigger::Copied)
    }
}
