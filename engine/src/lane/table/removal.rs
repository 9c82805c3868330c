//! Recording the rows of a `TRUNCATE` or of a lost partition as deleted, in pieces between the stream's changes.
//!
//! Why it is exact. The rows are *doomed*: they stay in their files until a piece records them in the changes, the history
//! and the table together. Their time and their `_seq` are fixed when the removal begins. A later change has the doomed
//! rows under its keys recorded first, and no look-up of a left-out value finds one. So each key meets its events in log
//! order, and the end is as if all had been recorded at once. Until then the three tables are partial, and readers see
//! none of it. The record says which files have the rows, so a restart goes on. Whatever would rewrite those files, or
//! take their rows for the source's, finishes the removals first.

use alluvia_iceberg::{RowSet, Writer};
use alluvia_model::{
    Batches, Bounds, Changes, Error, Fetched, Key, LogPoint, Micros, Result, StoredRows, TableRef, TableStore,
};
use alluvia_pipeline::{Companions, Deletion, StoredSchemas};
use hashbrown::HashSet;

use super::partitions::not_plain;
use super::view::Table;
use crate::record::{Divergence, PerCompanion, Removal};

impl Table<'_> {
    /// Its earlier changes must be merged.
    pub fn truncate(&mut self, table: TableRef, at: (LogPoint, Micros)) -> Result<()> {
        if !self.state.is_live(table) {
            return Err(Error::recopy("it was truncated"));
        } else if self.record.archive.keeps_rows() {
            return self.remove_within(table, Some(Bounds::EVERYTHING), at);
        }
        let deletion =
            self.write_with(table, |live, companions, stores| live.replica.begin_truncation(at, companions, stores))?;
        let all = self.stores.writer().find_within(table, &Bounds::EVERYTHING)?;
        if self.may_wait(&deletion, &all)? {
            self.begin_removal(deletion, Bounds::EVERYTHING, all)
        } else if self.record_deleted(&deletion, &all, None)? {
            self.stores.truncate(table)
        } else {
            Ok(())
        }
    }

    /// Deletes the rows within bounds over the stored columns, but for those that are kept.
    pub(super) fn remove_within(
        &mut self,
        table: TableRef,
        bounds: Option<Bounds>,
        at: (LogPoint, Micros),
    ) -> Result<()> {
        // The dictionary of an SAP source learns only of deletes by key.
        let bounds = bounds.zip(self.record.archive.bounds()).filter(|_| self.stores.dictionary().is_none());
        let bounds = bounds.map(|(own, kept)| own.without(kept)).ok_or_else(not_plain)?;
        let found = self.stores.writer().find_within(table, &bounds)?;
        let deletion = self.state.generation_mut(table)?.replica.begin_deletion(at);
        let remove = || match self.may_wait(&deletion, &found)? {
            true => self.begin_removal(deletion, bounds, found),
            false if self.record_deleted(&deletion, &found, None)? => self.stores.remove(table, &found),
            false => Ok(()),
        };
        let removed = remove();
        self.contain(table, removed)
    }

    /// Whether to leave these rows to later pieces. None may pass a removal that is under way.
    fn may_wait(&self, deletion: &Deletion, rows: &RowSet) -> Result<bool> {
        let is_free = self.state.exact().is_some()
            && self.stores.dictionary().is_none()
            && !self.record.generations().any(|table| self.stores.writer().is_converting(table));
        let (table, history) = (self.stores.schema(self.published()?)?, self.record.companions_on().history);
        let is_long = deletion.reads_rows(&table, history) && rows.bytes() > self.env.runtime.small_table_bytes();
        Ok(self.is_removing() || (is_free && is_long))
    }

    fn begin_removal(&mut self, deletion: Deletion, bounds: Bounds, rows: RowSet) -> Result<()> {
        let (table, count) = (self.record.label(), rows.rows());
        tracing::info!(table, rows = count, "recording rows as deleted, after a TRUNCATE or with their partition");
        self.find_doomed()?;
        self.set_partial(true)?;
        let position = self.stream.source().format_point(deletion.point);
        self.record.removals.push(Removal {
            deletion,
            position,
            bounds,
            files: rows.file_digests(),
            next_seq: self.record.next_seq,
        });
        self.record.next_seq += if deletion.has_events { rows.rows() as i64 } else { 0 };
        self.state.doomed.push(rows);
        self.stream.hurry();
        Ok(())
    }

    pub fn is_removing(&self) -> bool {
        !self.record.removals.is_empty()
    }

    /// Records the next piece. If it fails for a reason of the table's own, the table has been stopped.
    pub fn advance_removal(&mut self) -> Result<()> {
        if !self.is_removing() {
            return Ok(());
        }
        let bytes = self.env.runtime.small_table_bytes();
        let is_done = self.record_piece(0, |writer, table, doomed| writer.first_of(table, doomed, bytes))?;
        if is_done {
            self.record.removals.remove(0);
            self.state.doomed.remove(0);
        }
        if !self.is_removing() {
            // They may have values that readers have never seen, and that the file now hides.
            if self.record.has_new_settings && !self.record.lifecycle.phase.is_current() {
                self.withhold_all()?;
            }
            self.set_partial(false)?;
            self.stream.hurry();
        }
        Ok(())
    }

    /// As [`Self::advance_removal`], for all that is left. The stream waits.
    pub fn finish_removals(&mut self) -> Result<()> {
        while self.is_removing() {
            self.advance_removal()?;
        }
        Ok(())
    }

    /// For a step that goes on whether or not the table does. Says whether they could be finished.
    pub fn try_to_finish_removals(&mut self) -> Result<bool> {
        match self.finish_removals() {
            Err(error) if error.kind.stops_one_table() => Ok(false),
            finished => finished.map(|()| true),
        }
    }

    /// Records the doomed rows that these changes would meet.
    pub(super) fn clear_the_way(&mut self, table: TableRef, fitted: &[Changes]) -> Result<()> {
        if !self.stores.writer().is_partial(table) {
            return Ok(());
        }
        let keys = self.state.generation_mut(table)?.replica.touched_keys(fitted)?;
        (0..self.record.removals.len()).try_for_each(|at| {
            self.record_piece(at, |writer, table, doomed| writer.keyed_of(table, doomed, &keys)).map(drop)
        })
    }

    /// Records those of one removal's rows that `choose` gives, and says whether there were none.
    fn record_piece(
        &mut self,
        at: usize,
        choose: impl FnOnce(&Writer, TableRef, &RowSet) -> Result<RowSet>,
    ) -> Result<bool> {
        let savepoint = self.stores.writer().savepoint(self.record.generations());
        let record = || {
            self.find_doomed()?;
            let (table, deletion) = (self.published()?, self.record.removals[at].deletion);
            let piece = choose(self.stores.writer(), table, &self.state.doomed[at])?;
            if self.record_deleted(&deletion, &piece, Some(at))? {
                self.stores.remove(table, &piece)?;
            }
            self.state.doomed[at].leave_out(&piece);
            Result::<_>::Ok(piece.is_empty())
        };
        match record() {
            Err(error) if error.kind.stops_one_table() => {
                self.stores.rollback_to(savepoint)?;
                self.abandon_removals(&error).and(Err(error))
            }
            recorded => recorded,
        }
    }

    /// Says whether the rows have yet to be removed from the table. Their events come next, unless they are a removal's.
    fn record_deleted(&mut self, deletion: &Deletion, rows: &RowSet, removal: Option<usize>) -> Result<bool> {
        let (table, PerCompanion { changes, history }) = (self.published()?, self.record.companions_on());
        let schema = |table: Option<TableRef>| table.map(|table| self.stores.schema(table)).transpose();
        let (own, of_changes, of_history) = (self.stores.schema(table)?, schema(changes)?, schema(history)?);
        let schemas = StoredSchemas { rows: &own, changes: of_changes.as_deref(), history: of_history.as_deref() };
        let (next_seq, position) = match removal.map(|at| &mut self.record.removals[at]) {
            Some(removal) => (&mut removal.next_seq, removal.position.clone()),
            None => (&mut self.record.next_seq, self.stream.source().format_point(deletion.point)),
        };
        let mut companions = Companions { changes, history, next_seq, format_point: &|_| position.clone() };
        deletion.record((table, rows.scan()), &schemas, &mut companions, self.stores)
    }

    /// After a restart or a rollback, finds again what is left of each removal.
    pub(super) fn find_doomed(&mut self) -> Result<()> {
        for removal in &self.record.removals[self.state.doomed.len()..] {
            self.state.doomed.push(self.stores.writer().find_again(
                self.published()?,
                &removal.bounds,
                &removal.files,
            )?);
        }
        Ok(())
    }

    /// Leaves the rest to a copy, and readers see nothing new until then. Its gap begins with what they last saw.
    fn abandon_removals(&mut self, error: &Error) -> Result<()> {
        tracing::warn!(table = self.record.label(), "cannot record its deleted rows: {}", error.cause.what);
        self.withhold_all().and_then(|()| self.set_partial(false))?;
        let times = std::mem::take(&mut self.record.removals).into_iter().map(|removal| removal.deletion.committed_at);
        let at = times.chain(self.record.lifecycle.stale_since()).min().unwrap_or_default();
        self.state.doomed.clear();
        self.record.divergence = Some(Divergence::Ended { at });
        self.stop_following();
        if self.record.lifecycle.phase.is_current() { self.stop_for(error) } else { Ok(()) }
    }

    fn withhold_all(&mut self) -> Result<()> {
        let mut tables = self.record.tables().into_iter().filter_map(|(_, table)| table);
        tables.try_for_each(|table| self.stores.set_withheld(table, true))
    }

    fn set_partial(&mut self, is_partial: bool) -> Result<()> {
        let mut tables = self.record.tables().into_iter().filter_map(|(_, table)| table);
        tables.try_for_each(|table| self.stores.set_partial(table, is_partial))
    }

    fn published(&self) -> Result<TableRef> {
        self.record.lifecycle.published().ok_or_else(|| Error::recopy("another table has taken its name"))
    }
}

/// A generation's stored rows, of which a look-up finds none that is doomed.
pub(super) struct Surviving<'a> {
    pub writer: &'a Writer,
    pub doomed: &'a [RowSet],
}

impl Surviving<'_> {
    fn survive(&self, table: TableRef, keys: &[Key]) -> Result<Vec<bool>> {
        let mut doomed = HashSet::new();
        for rows in self.doomed {
            doomed.extend(self.writer.keys_among(table, rows, keys)?);
        }
        Ok(keys.iter().map(|key| !doomed.contains(key)).collect())
    }
}

impl StoredRows for Surviving<'_> {
    fn contains(&self, table: TableRef, keys: &[Key]) -> Result<Vec<bool>> {
        let stored = self.writer.contains(table, keys)?;
        Ok(stored
            .into_iter()
            .zip(self.survive(table, keys)?)
            .map(|(is_stored, survives)| is_stored && survives)
            .collect())
    }

    fn fetch(&self, table: TableRef, keys: &[Key], columns: &[usize]) -> Result<Fetched> {
        self.fetch_within(table, keys, columns, usize::MAX)?.ok_or_else(|| Error::bug("a fetch outgrew all memory"))
    }

    fn fetch_within(
        &self,
        table: TableRef,
        keys: &[Key],
        columns: &[usize],
        max_bytes: usize,
    ) -> Result<Option<Fetched>> {
        let asked = (0u32..).zip(keys).zip(self.survive(table, keys)?).filter(|(_, survives)| *survives);
        let (places, keys): (Vec<_>, Vec<Key>) = asked.map(|((place, key), _)| (place, *key)).unzip();
        let mut fetched = self.writer.fetch_within(table, &keys, columns, max_bytes)?;
        fetched.iter_mut().flat_map(|it| &mut it.key_indices).for_each(|at| *at = places[*at as usize]);
        Ok(fetched)
    }

    fn piece_bytes(&self) -> usize {
        self.writer.piece_bytes()
    }

    fn scan(&self, table: TableRef, columns: &[usize]) -> Result<Batches> {
        if self.doomed.is_empty() {
            self.writer.scan(table, columns)
        } else {
            Err(Error::bug("a scan met doomed rows"))
        }
    }
}
