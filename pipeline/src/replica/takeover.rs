//! What a fresh copy owes to the generation that it replaces.

use std::path::Path;
use std::sync::Arc;

use alluvia_model::{Batches, Error, LogPoint, Micros, Op, Result, TableRef, TableSchema, TableStore};
use arrow::array::{Array, RecordBatch};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{filter_record_batch, is_null};
use hashbrown::HashSet;

use super::difference::Difference;
use super::events::{Event, Events};
use super::history::History;
use super::{Companions, Replica, additions, scan_all};
use crate::batch::{batch_of, in_pieces, keep_rows, same_instant};
use crate::plan::DELETED_AT_ID;

pub struct Takeover<'a> {
    pub previous: Option<(TableRef, Arc<TableSchema>)>,
    /// Between the previous generation and this one, if they were compared already.
    pub unmatched: Option<Unmatched<'a>>,
    /// Likewise between the history's current versions and this generation.
    pub unmatched_versions: Option<Unmatched<'a>>,
    /// The previous generation was brought to this one's rows, and has kept its soft-deleted ones.
    pub is_amended: bool,
    /// The changes table does not have the events that led to the previous generation.
    pub changes_is_new: bool,
    /// The history table has been written under another key.
    pub history_is_rekeyed: bool,
    /// What the changes table and the history table may have missed.
    pub gaps: [Option<Gap>; 2],
    /// Soft-deleted rows that this generation cannot hold may be left behind.
    pub accepts_loss: bool,
    pub point: LogPoint,
    pub at: Micros,
    pub scratch: &'a Path,
    pub memory_bytes: usize,
}

/// Scans, as [`super::Normal`] gives them, the rows that only the old side (0) or only the new side (1) has.
pub type Unmatched<'a> = &'a dyn Fn(usize) -> Batches;

/// A stretch of time, up to the takeover, of which the log did not tell everything.
#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub since: Micros,
    /// Changes went by unread. Otherwise something was missed only if the rows differ.
    pub is_certain: bool,
}

impl Replica {
    /// Makes this generation ready to be promoted. The log did not say how the previous one became this one, so the
    /// difference is recorded as having happened at `takeover.at`.
    pub fn take_over(
        &mut self,
        takeover: Takeover<'_>,
        companions: &mut Companions<'_>,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        let (plan, table) = (self.plan.clone(), self.table);
        let schema = &plan.rows().schema;
        let Takeover { previous, gaps: [changes_gap, history_gap], point, at, scratch, memory_bytes, .. } = &takeover;
        let (point, at) = (*point, *at);
        let live = |batches: Batches| -> Batches {
            let plan = plan.clone();
            Box::new(batches.map(move |rows| plan.live(&rows?)))
        };
        let new_rows = |store: &dyn TableStore| scan_all(store, table, schema).map(live);
        let difference = Difference { schema, width: plan.width(), scratch, memory_bytes: *memory_bytes };
        let old_rows = |previous, store: &dyn TableStore| match takeover.unmatched {
            Some(scan) => Ok(scan(0)),
            None => self.previous_rows(previous, true, store),
        };
        let changed_rows =
            |store: &dyn TableStore| takeover.unmatched.map_or_else(|| new_rows(store), |scan| Ok(live(scan(1))));
        let mut differs = None;

        if let Some(mut events) = Events::of(&plan, companions) {
            let mut unmarked = *changes_gap;
            if unmarked.take_if(|gap| gap.is_certain).is_some() {
                events.write_bare(&plan, (Event::Gap, point, at), store)?;
            }
            let mut record = |event, rows: &RecordBatch, store: &mut dyn TableStore| {
                if event != Event::Read && unmarked.take().is_some() {
                    events.write_bare(&plan, (Event::Gap, point, at), store)?;
                }
                events.write(rows.columns(), std::iter::repeat_n((event, point, at), rows.num_rows()), store)
            };
            match previous.as_ref().filter(|_| !takeover.changes_is_new) {
                Some(previous) => {
                    let report =
                        |op: Op, rows: &RecordBatch, store: &mut dyn TableStore| record(op.into(), rows, store);
                    differs = Some(difference.find(|store| old_rows(previous, store), changed_rows, store, report)?);
                }
                None => in_pieces(new_rows(store)?, store.piece_bytes())
                    .try_for_each(|rows| record(Event::Read, &rows?, store))?,
            }
        }
        let missed_since = match (history_gap, previous, differs) {
            (None, ..) | (Some(Gap { is_certain: false, .. }), _, Some(false)) => None,
            (Some(Gap { is_certain: false, since }), Some(previous), None) => difference
                .find(|store| old_rows(previous, store), changed_rows, store, |_, _, _| Ok(()))?
                .then_some(*since),
            (Some(gap), ..) => Some(gap.since),
        };
        if let Some(history) = History::of(&plan, companions, &self.clock) {
            if takeover.history_is_rekeyed {
                history.close_all(&mut self.clock, at, store)?;
            }
            let time = self.clock.pass(at);
            let known = takeover.unmatched_versions.filter(|_| !takeover.history_is_rekeyed);
            difference.find(
                |store| known.map_or_else(|| history.current(store), |scan| Ok(scan(0))),
                |store| known.map_or_else(|| new_rows(store), |scan| Ok(scan(1))),
                store,
                |op, rows, store| history.write_at(rows, op == Op::Delete, time, &mut self.pace, store),
            )?;
            missed_since.into_iter().try_for_each(|since| history.write_gap(&plan, since, time, store))?;
        }
        match (previous, plan.deleted_at) {
            (Some(previous), Some(deleted_at)) if !takeover.is_amended => {
                self.carry_deleted(previous, deleted_at, &takeover, store)
            }
            _ => Ok(()),
        }
    }

    /// The previous generation's rows in this one's schema. Those that have expired since were not deleted.
    pub(super) fn previous_rows(
        &self,
        (table, schema): &(TableRef, Arc<TableSchema>),
        live_only: bool,
        store: &dyn TableStore,
    ) -> Result<Batches> {
        let (plan, schema) = (self.plan.clone(), schema.clone());
        let deleted_at = schema.index_of(DELETED_AT_ID).filter(|_| live_only);
        Ok(Box::new(scan_all(store, *table, &schema)?.map(move |rows| {
            let rows = rows?;
            plan.unexpired(match deleted_at {
                Some(at) => plan.adopt(&filter_record_batch(&rows, &is_null(rows.column(at))?)?, &schema)?,
                None => plan.adopt(&rows, &schema)?,
            })
        })))
    }

    /// Keeps the rows that the source no longer has, as deleted.
    fn carry_deleted(
        &self,
        previous: &(TableRef, Arc<TableSchema>),
        deleted_at: usize,
        &Takeover { at, accepts_loss, .. }: &Takeover<'_>,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        let schema = &self.plan.rows().schema;
        let mut added = schema.identity_indices();
        added.retain(|at| previous.1.index_of(schema.columns[*at].id).is_none());
        for rows in in_pieces(self.previous_rows(previous, false, store)?, store.piece_bytes()) {
            // A row that has no value in a new key's column cannot be told from the others.
            let rows = rows?;
            let has_key = |row: usize| added.iter().all(|at| rows.column(*at).is_valid(row));
            if !accepts_loss && (0..rows.num_rows()).any(|row| rows.column(deleted_at).is_valid(row) && !has_key(row)) {
                return Err(Error::table("its soft-deleted rows have no value in its new key, and would be lost")
                    .remedy("go back to the old key, or run `alluvia reload --accept-loss` on this table"));
            }
            let rows = keep_rows(&rows, (0..rows.num_rows()).map(has_key).collect())?;
            let keys = schema.keys(&rows)?;
            let (mut seen, kept) = (HashSet::new(), store.contains(self.table, &keys)?);
            let rows = keep_rows(&rows, keys.iter().zip(kept).map(|(key, kept)| !kept && seen.insert(key)).collect())?;
            if rows.num_rows() > 0 {
                let mut columns = rows.columns().to_vec();
                let earlier = rows.column(deleted_at);
                columns[deleted_at] = zip(&is_null(earlier)?, &same_instant(at, rows.num_rows()), earlier)?;
                store.apply(additions(self.table, batch_of(schema, columns)?))?;
            }
        }
        Ok(())
    }
}
