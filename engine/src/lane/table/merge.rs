//! The path of a change through one table: gathered, shaped, fitted and netted into its rows.

use alluvia_model::{Changes, Error, LogPoint, Result, StoredRows, TableRef, Unreadable};
use alluvia_pipeline::Shaped;

use super::removal::Surviving;
use super::state::Generation;
use super::view::Table;

impl Table<'_> {
    /// Keeps changes for the next merge, unless their generation is no longer followed.
    pub fn gather(&mut self, changes: Changes) {
        if let Ok(generation) = self.state.generation_mut(changes.table) {
            generation.pending.push(changes);
        }
    }

    pub fn merge(&mut self, table: TableRef) -> Result<()> {
        let mut changes = self.take_pending(table)?;
        loop {
            let shaped = self.shape_first(table, &mut changes, Some(self.stores.piece_bytes()))?;
            match self.state.merges_from(table) {
                Some(from) => {
                    self.keep_resumable(table, &shaped)?;
                    self.fit_changes(table, shaped, from).and_then(|fitted| self.write(table, fitted))?;
                }
                None => self.spool(table, &shaped)?,
            }
            if changes.is_empty() {
                return Ok(());
            }
        }
    }

    /// Without those that a copy's snapshot has already.
    pub fn take_pending(&mut self, table: TableRef) -> Result<Vec<Changes>> {
        let changes = std::mem::take(&mut self.state.generation_mut(table)?.pending);
        let (Some(from), Ok(backfill)) = (self.state.merges_from(table), self.state.backfill_mut(table)) else {
            return Ok(changes);
        };
        // They come before the swap, so the change table will not get them one by one.
        backfill.is_seamless = false;
        Ok(split_at(&changes, from).1)
    }

    /// Transforms changes. They must be written or spooled before more are shaped.
    pub fn shape(&mut self, table: TableRef, mut changes: Vec<Changes>) -> Result<Vec<Changes>> {
        self.shape_first(table, &mut changes, None)
    }

    /// With `max_bytes`, it leaves the changes that would take the values which the log left out beyond that.
    fn shape_first(
        &mut self,
        table: TableRef,
        changes: &mut Vec<Changes>,
        max_bytes: Option<usize>,
    ) -> Result<Vec<Changes>> {
        let is_live = self.state.is_live(table);
        if is_live {
            self.find_doomed()?;
        }
        let source = if is_live { self.record.source.as_ref() } else { self.record.copy.as_ref().map(|it| &it.source) };
        let source = source.ok_or_else(|| Error::bug(format!("{table} has no source")))?;
        let last = changes.last().and_then(|changes| changes.points.last()).copied().unwrap_or_default();
        let (is_spooled, reads) = (self.state.merges_from(table).is_none(), self.stream.reads_ahead());
        let (Generation { replica, .. }, doomed) = self.state.generation_with_doomed(table)?;
        let surviving = Surviving { writer: self.stores.writer(), doomed };
        let stored = (!is_spooled).then_some(&surviving as &dyn StoredRows);
        let Shaped { changes, exceptions } = match max_bytes {
            Some(most) => replica.shape_first(changes, stored, &mut self.stream.reader(source, last), most)?,
            None => replica.shape(std::mem::take(changes), stored, &mut self.stream.reader(source, last))?,
        };
        // Such a value is right for the row in the end, but maybe not for this change.
        if is_spooled && self.stream.reads_ahead() != reads {
            self.leave_past_to_swap(table);
        }
        self.record_exceptions(&exceptions).map(|()| changes)
    }

    /// Gives the shaped changes from a point on their stored types.
    pub fn fit_changes(&mut self, table: TableRef, shaped: Vec<Changes>, from: LogPoint) -> Result<Vec<Changes>> {
        let mut shaped = if from == LogPoint::default() { shaped } else { split_at(&shaped, from).1 };
        self.fit(table, |plan| plan.fit_changes(&mut shaped)).map(|()| shaped)
    }

    pub fn write(&mut self, table: TableRef, fitted: Vec<Changes>) -> Result<()> {
        self.keep_for_fork(table, &fitted)?;
        self.clear_the_way(table, &fitted)?;
        self.write_with(table, |generation, companions, stores| generation.replica.merge(fitted, companions, stores))
    }

    pub fn spool(&mut self, table: TableRef, shaped: &[Changes]) -> Result<()> {
        self.copy()?.spooled = self.state.backfill_mut(table)?.spool.append(shaped)?;
        Ok(())
    }

    pub fn record_unreadable(&mut self, table: TableRef, records: &[Unreadable]) -> Result<()> {
        let Some(generation) = self.state.generation(table) else { return Ok(()) };
        self.record_exceptions(&[generation.plan.unreadable(records)?])
    }
}

/// The changes that a snapshot at `point` has, and those that it lacks.
pub(super) fn split_at(all: &[Changes], point: LogPoint) -> (Vec<Changes>, Vec<Changes>) {
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for changes in all {
        let at = changes.points.partition_point(|it| *it < point);
        before.extend((at > 0).then(|| changes.slice(0..at)));
        after.extend((at < changes.len()).then(|| changes.slice(at..changes.len())));
    }
    (before, after)
}
