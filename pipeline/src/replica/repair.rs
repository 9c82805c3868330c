//! Putting right the rows of some keys, from what the source has under them at the point that the table is at.

use alluvia_model::{Bounds, Delta, Key, LogPoint, Micros, Result, TableStore, hash_rows};
use arrow::array::RecordBatch;
use hashbrown::{HashMap, HashSet};
use itertools::Itertools;

use super::events::{Event, Events};
use super::history::History;
use super::{Companions, Replica, additions};
use crate::batch::keep_rows;
use crate::plan::rows_within;

/// One repair of a table, which may come in several parts.
pub struct Repair {
    point: LogPoint,
    at: Micros,
    /// When the versions that it writes begin, once any row has differed.
    time: Option<Micros>,
    /// No row within these bounds is removed for being absent from the source.
    kept: Option<Bounds>,
}

impl Repair {
    pub fn new(point: LogPoint, at: Micros, kept: Option<Bounds>) -> Self {
        Self { point, at, time: None, kept }
    }
}

impl Replica {
    /// `right` has, fitted, every row that the source has under these distinct keys. As after a copy, what differs is
    /// recorded as having happened now, after a gap.
    pub fn repair(
        &mut self,
        repair: &mut Repair,
        (keys, right): (&[Key], &RecordBatch),
        companions: &mut Companions<'_>,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        let (plan, point, at) = (self.plan.clone(), repair.point, repair.at);
        let schema = &plan.rows().schema;
        let stored = plan.live(&store.fetch(self.table, keys, &(0..schema.columns.len()).collect_vec())?.rows)?;
        let hashes = |rows: &RecordBatch| hash_rows(&rows.columns()[..plan.width()], rows.num_rows());
        let (stored_keys, right_keys) = (schema.keys(&stored)?, schema.keys(right)?);
        let mut held = HashMap::<Key, Vec<u128>>::new();
        stored_keys.iter().zip(hashes(&stored)?).for_each(|(key, hash)| held.entry(*key).or_default().push(hash));

        // The source may hold keys to be equal that are spelled apart, and give a row that was not asked for.
        let asked: HashSet<_> = keys.iter().collect();
        let event = |(key, hash): (&Key, u128)| match held.get(key) {
            None => asked.contains(key).then_some(Event::Insert),
            Some(held) => (*held != [hash]).then_some(Event::Update),
        };
        let events = right_keys.iter().zip(hashes(right)?).map(event).collect_vec();
        let written = keep_rows(right, events.iter().map(Option::is_some).collect())?;
        let mut seen: HashSet<_> = right_keys.into_iter().collect();
        let mut gone = keep_rows(&stored, stored_keys.into_iter().map(|key| seen.insert(key)).collect())?;
        if let Some(kept) = &repair.kept {
            gone = keep_rows(&gone, !&rows_within(kept, schema, &gone))?;
        }
        if written.num_rows() + gone.num_rows() == 0 {
            return Ok(());
        }

        let (is_first, time) = (repair.time.is_none(), *repair.time.get_or_insert_with(|| self.clock.pass(at)));
        if let Some(mut log) = Events::of(&plan, companions) {
            is_first.then(|| log.write_bare(&plan, (Event::Gap, point, at), store)).transpose()?;
            log.write(written.columns(), events.into_iter().flatten().map(|event| (event, point, at)), store)?;
            log.write(gone.columns(), std::iter::repeat_n((Event::Delete, point, at), gone.num_rows()), store)?;
        }
        if let Some(history) = History::of(&plan, companions, &self.clock) {
            history.write_at(&written, false, time, &mut self.pace, store)?;
            history.write_at(&gone, true, time, &mut self.pace, store)?;
            is_first.then(|| history.write_gap(&plan, at, time, store)).transpose()?;
        }
        store.apply(Delta::new(self.table, written, schema.keys(&gone)?))?;
        self.as_deleted(&gone, at)?.map_or(Ok(()), |deleted| store.apply(additions(self.table, deleted)))
    }
}
