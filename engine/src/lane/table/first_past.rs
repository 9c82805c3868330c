//! Beginning a large table's changes and history beside the stream.
//!
//! Why it is exact. Before its spool is replayed, a copy has just the rows of its snapshot. A worker writes those as the
//! first events and versions, at the snapshot's point. The changes from that point on are then recorded as they are
//! merged, as a live table's are. All of it is unpublished, so it can be dropped at any time, and the swap then writes
//! the rows that the copy has by then. That happens if a spooled change has a value that was read ahead of the log.

use alluvia_iceberg::{Loaded, Loader};
use alluvia_model::{Error, Result, TableRef};
use alluvia_pipeline::FirstPast;
use futures::FutureExt;

use super::backfill::{Product, Work};
use super::state::{Past, Stage};
use super::view::Table;
use crate::record::{CompanionKind, PerCompanion};

/// What a worker has written, and the `_seq` after it.
pub struct WrittenPast {
    files: Vec<Loaded>,
    next_seq: i64,
}

impl Table<'_> {
    /// Called before a copy replays anything. Says whether it must first wait for a worker.
    pub(super) fn awaits_first_past(&mut self, table: TableRef) -> Result<bool> {
        let (plan, label) = (self.plan(table)?, self.record.label());
        let is_new = self.record.companions == PerCompanion::default() && !self.record.archive.keeps_rows();
        let is_due = is_new && (plan.changes().is_some() || plan.history().is_some()) && self.stores.is_large(table);
        let backfill = self.state.backfill_mut(table)?;
        if !matches!(backfill.past, Past::Undecided) {
            return Ok(false);
        }
        (backfill.past, backfill.awaits_worker) = (if is_due { Past::Wanted } else { Past::LeftToSwap }, is_due);
        if is_due {
            tracing::info!(table = label, "writing its first changes and history beside the stream");
        }
        Ok(is_due)
    }

    pub(super) fn write_first_past(&mut self, table: TableRef) -> Result<Work> {
        let backfill = self.state.backfill_mut(table)?;
        let Stage::Replaying { from, .. } = backfill.stage else { return Err(Error::bug("a past begins too late")) };
        let (at, cancel, plan) =
            (backfill.snapshot_at, backfill.cancel.token().clone(), backfill.generation.plan.clone());
        backfill.generation.replica.resume_history(at);
        let new = |_| TableRef { id: self.env.namespace.new_table_id(), generation: 1 };
        let tables = PerCompanion::specs(&plan).map(|spec| spec.map(new));
        (backfill.past, backfill.awaits_worker) = (Past::Writing(tables), false);

        let memory_bytes = self.env.memory.bulk / self.env.config.copy.parallelism() / 2;
        let mut open = || {
            let mut loaders = PerCompanion::<Option<Loader>>::default();
            for kind in CompanionKind::ALL {
                let Some((companion, spec)) = tables[kind].zip(PerCompanion::specs(&plan)[kind]) else { continue };
                let writer = self.stores.writer_mut();
                writer.create(companion, &PerCompanion::names(&self.record.target)[kind], spec.clone())?;
                loaders[kind] = Some(writer.loader(companion, memory_bytes)?);
            }
            Result::<_>::Ok((loaders, self.stores.scan_all(table)?))
        };
        let opened = open();
        let mut past = FirstPast::new(plan, (self.stream.source().format_point(from), at), self.record.next_seq);
        let (runtime, token) = (self.env.runtime.clone(), cancel.clone());
        let write = move || {
            let (mut loaders, batches) = opened?;
            // Only a copy that is no longer there is cancelled, so nothing takes a part for the whole.
            for rows in batches.take_while(|_| !token.is_cancelled()) {
                for (loader, rows) in loaders.as_mut().into_iter().zip(past.of(&rows?)?) {
                    loader.as_mut().zip(rows).map(|(loader, rows)| loader.push(rows)).transpose()?;
                }
            }
            let files = loaders.into_iter().flatten().map(Loader::finish).collect::<Result<_>>()?;
            Result::<_>::Ok(Product::FirstPast(WrittenPast { files, next_seq: past.next_seq() }))
        };
        let work = async move { runtime.blocking(write).await? };
        Ok(cancel.run_until_cancelled_owned(work.map(move |result| (table, result))).boxed())
    }

    pub(super) fn take_first_past(&mut self, table: TableRef, written: WrittenPast) -> Result<()> {
        let past = &mut self.state.backfill_mut(table)?.past;
        let Past::Writing(tables) = *past else { return Ok(()) };
        *past = Past::Kept { tables, next_seq: written.next_seq };
        written.files.into_iter().try_for_each(|files| self.stores.writer_mut().add_until_restart(files))
    }

    /// Drops what has been written of a copy's changes and history.
    pub(super) fn leave_past_to_swap(&mut self, table: TableRef) {
        let Ok(backfill) = self.state.backfill_mut(table) else { return };
        match std::mem::replace(&mut backfill.past, Past::LeftToSwap) {
            Past::Writing(tables) | Past::Kept { tables, .. } => {
                tables.into_iter().flatten().for_each(|companion| self.stores.writer_mut().discard(companion));
            }
            Past::Wanted => backfill.awaits_worker = false,
            Past::Undecided | Past::LeftToSwap => {}
        }
    }
}
