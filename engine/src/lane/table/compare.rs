//! Finding, beside the stream, how a copy differs from the table that it replaces and from that table's history.
//!
//! A worker compares them once the copy has worked through its spool. Changes are spooled again meanwhile, so the copy
//! can still be resumed. The swap is then left with only the rows that have changed since.

use std::sync::Arc;

use alluvia_disk::MemoryBudget;
use alluvia_iceberg::{Comparison, Normalize, TableVersion};
use alluvia_model::{Bounds, Error, Result, TableRef};
use alluvia_pipeline::{Normal, TablePlan, rows_within};
use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use super::backfill::{Product, Work};
use super::soundness::Examiner;
use super::state::Comparing;
use super::view::Table;

/// A worker goes over what has changed during its last round if that is more rows than this, and so often at most.
const FEW_ROWS: u64 = 50_000;
const MOST_ROUNDS: u32 = 4;

/// Each with the stored table that the copy is compared with. A swap without one reads both tables itself.
#[derive(Clone, Default)]
pub struct Comparisons {
    pub rows: Option<(TableRef, Comparison)>,
    pub versions: Option<(TableRef, Comparison)>,
    /// All that the table has in the warehouse was read, and nothing of it is lost.
    pub is_sound: bool,
    /// Both leave out the kept rows of dropped partitions, which lie within these bounds.
    pub spared: Option<Bounds>,
}

impl Comparisons {
    fn each_mut(&mut self) -> impl Iterator<Item = &mut Comparison> {
        self.rows.iter_mut().chain(&mut self.versions).map(|(_, comparison)| comparison)
    }
}

fn normalize(plan: &Arc<TablePlan>, normal: Normal, spared: Option<Bounds>, cancel: &CancellationToken) -> Normalize {
    let (plan, cancel) = (plan.clone(), cancel.clone());
    Arc::new(move |rows| {
        if cancel.is_cancelled() {
            return Err(Error::transient("the copy was given up"));
        }
        let (rows, mut hashes) = normal.of(&plan, rows)?;
        if let Some(spared) = &spared {
            rows_within(spared, &plan.rows().schema, &rows).set_indices().for_each(|row| hashes[row] = None);
        }
        Ok((rows, hashes))
    })
}

impl Table<'_> {
    /// Called when a copy has worked through its spool. Says whether it must wait for a worker to compare it.
    pub(super) fn awaits_comparison(&mut self, table: TableRef) -> Result<bool> {
        let is_due = match self.state.backfill_mut(table)?.comparing {
            Comparing::Done { rounds, .. } => {
                let unsettled: u64 = self.advanced(table)?.each_mut().map(|it| it.unsettled()).sum();
                rounds < MOST_ROUNDS && unsettled > FEW_ROWS
            }
            _ => {
                let stored = self.record.lifecycle.published().filter(|_| self.damage().is_none());
                stored.map_or(Ok(false), |stored| self.is_worth_comparing(table, stored))?
            }
        };
        self.state.backfill_mut(table)?.awaits_worker = is_due;
        Ok(is_due)
    }

    fn is_worth_comparing(&self, table: TableRef, stored: TableRef) -> Result<bool> {
        Ok(self.record.has_companions() || self.may_keep_files(table, stored)?)
    }

    /// Whether the published generation's files could serve the copy too. After an edit they may have values that the
    /// file now hides.
    pub(super) fn may_keep_files(&self, table: TableRef, stored: TableRef) -> Result<bool> {
        let (writer, spec) = (self.stores.writer(), self.stores.writer().spec(table)?);
        let is_shown_so = writer.visible(stored).is_some_and(|visible| visible.spec().widens_to(&spec));
        let is_stored_so = !writer.is_converting(stored) && writer.spec(stored)?.widens_to(&spec);
        Ok(!self.record.has_new_settings && is_shown_so && is_stored_so)
    }

    fn versions_of(&self, stored: TableRef, table: TableRef) -> Result<[TableVersion; 2]> {
        Ok([self.stores.writer().version(stored)?, self.stores.writer().version(table)?])
    }

    fn begin_comparisons(&self, table: TableRef, cancel: &CancellationToken) -> Result<Comparisons> {
        let plan = self.plan_at_swap(table)?;
        let spared = self.sparable(table)?;
        let compare = |stored, normals: [Normal; 2]| -> Result<_> {
            Ok((
                stored,
                Comparison::new(
                    self.versions_of(stored, table)?,
                    normals.map(|it| normalize(&plan, it, spared.clone(), cancel)),
                ),
            ))
        };
        let rows = self.record.lifecycle.published();
        let rows = rows.map(|rows| compare(rows, [Normal::Previous(self.stores.schema(rows)?), Normal::Copy]));
        let has_its_columns = |history: &TableRef| self.stores.writer().spec(*history).ok().as_ref() == plan.history();
        let history = self.record.companions.history.map(|history| history.table).filter(has_its_columns);
        let versions = history.map(|history| compare(history, [Normal::Versions, Normal::CopyAsVersions]));
        Ok(Comparisons { rows: rows.transpose()?, versions: versions.transpose()?, is_sound: false, spared })
    }

    /// The comparisons that a worker has made, with what has changed since. One whose columns have changed is void.
    fn advanced(&self, table: TableRef) -> Result<Comparisons> {
        let Some(Comparing::Done { found, .. }) = self.state.backfill(table).map(|backfill| &backfill.comparing) else {
            return Ok(Comparisons::default());
        };
        let advance = |known: &Option<(TableRef, Comparison)>| {
            let (stored, comparison) = known.clone()?;
            Some((stored, comparison.advanced(self.versions_of(stored, table).ok()?)?))
        };
        Ok(Comparisons {
            rows: advance(&found.rows),
            versions: advance(&found.versions),
            is_sound: found.is_sound,
            spared: found.spared.clone(),
        })
    }

    /// What the worker has found, without those comparisons that have become void. It reads nothing.
    pub(super) fn last_found(&self, table: TableRef) -> Result<Comparisons> {
        let Some(Comparing::Done { found, .. }) = self.state.backfill(table).map(|backfill| &backfill.comparing) else {
            return Ok(Comparisons::default());
        };
        let now = self.advanced(table)?;
        Ok(Comparisons {
            rows: now.rows.and(found.rows.clone()),
            versions: now.versions.and(found.versions.clone()),
            ..now
        })
    }

    /// The bounds that the comparison leaves out. If it no longer may, it is void.
    pub(super) fn spared(&mut self, table: TableRef) -> Result<Option<Bounds>> {
        let sparable = self.sparable(table)?;
        let Comparing::Done { found, .. } = &mut self.state.backfill_mut(table)?.comparing else { return Ok(None) };
        if found.spared.take_if(|spared| sparable.as_ref() != Some(&*spared)).is_some() {
            (found.rows, found.versions) = (None, None);
        }
        Ok(found.spared.clone())
    }

    /// For the swap, as the tables are now.
    pub(super) fn settled_comparisons(&self, table: TableRef) -> Result<Comparisons> {
        let (mut found, memory) = (self.advanced(table)?, self.budget(self.env.memory.bulk));
        found.each_mut().try_for_each(|comparison| comparison.settle(&memory, || false))?;
        Ok(found)
    }

    /// Whether a worker has found all that the table has stored to be readable.
    pub(super) fn is_found_sound(&self, table: TableRef) -> bool {
        let comparing = self.state.backfill(table).map(|backfill| &backfill.comparing);
        matches!(comparing, Some(Comparing::Done { found, .. }) if found.is_sound)
    }

    fn budget(&self, memory_bytes: usize) -> MemoryBudget {
        MemoryBudget { scratch: self.env.state.scratch(), memory_bytes }
    }

    pub(super) fn compare(&mut self, table: TableRef, examiner: Arc<Examiner>) -> Result<Work> {
        let is_first = matches!(self.state.backfill_mut(table)?.comparing, Comparing::Unbegun);
        let cancel = self.state.backfill_mut(table)?.cancel.token().clone();
        let mut found = if is_first { self.begin_comparisons(table, &cancel)? } else { self.advanced(table)? };
        let stored = self.record.tables().into_iter().filter(|_| is_first);
        let stored =
            stored.filter_map(|(name, table)| Some((name, table?.id, self.stores.writer().version(table?).ok()?)));
        let (stored, memory) =
            (Vec::from_iter(stored), self.budget(self.env.memory.bulk / self.env.config.copy.parallelism()));
        let runtime = self.env.runtime.clone();
        let backfill = self.state.backfill_mut(table)?;
        backfill.awaits_worker = false;
        let rounds = if let Comparing::Done { rounds, .. } = backfill.comparing { rounds + 1 } else { 1 };
        backfill.comparing = Comparing::Running;

        let token = cancel.clone();
        let mut compare = move || {
            if is_first {
                found.is_sound = examiner.is_sound(&stored, &token)?;
            }
            if !found.is_sound {
                return Ok(Comparisons::default());
            }
            found.each_mut().try_for_each(|comparison| comparison.settle(&memory, || token.is_cancelled()))?;
            Ok(std::mem::take(&mut found))
        };
        // What cannot be read is left to the swap, which knows what may be done without.
        let compare = move || match compare() {
            Err::<_, Error>(error) if error.kind.stops_one_table() => Ok(Comparisons::default()),
            found => found,
        };
        let work =
            async move { runtime.blocking(compare).await?.map(|found| Product::Compared(Box::new(found), rounds)) };
        Ok(cancel.run_until_cancelled_owned(work.map(move |result| (table, result))).boxed())
    }
}
