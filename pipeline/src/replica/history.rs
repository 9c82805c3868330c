//! The `history` table: type 2 slowly changing rows.
//!
//! It is keyed by the table's key and `_valid_to`, so the current version of a row is the one under (key, NULL), and
//! the one that a transaction closed is under (key, its time). Times rise strictly from commit to commit, so no two
//! versions share a key. A transaction that comes in several parts first takes back what it did to a row in an earlier
//! part, so the result does not depend on where it was split.

use std::sync::Arc;

use alluvia_model::{
    Batches, Delta, Key, LogPoint, Micros, Result, TableRef, TableSchema, TableStore, hash_rows, keys_of,
};
use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{filter_record_batch, max};
use arrow::datatypes::TimestampMicrosecondType;
use hashbrown::{HashMap, HashSet};
use itertools::Itertools;

use super::fetch::{Budget, Pace};
use super::{Companions, additions, as_companion, scan_all};
use crate::TablePlan;
use crate::batch::{batch_of, in_pieces, instants, large_rows, pick, pieces, row_bytes, same_instant, select};

/// `_valid_from`, `_valid_to` and `_is_current`.
pub(super) const ADDED: usize = 3;

/// Commit times, moved on by a microsecond where one is not after the last.
#[derive(Default)]
pub struct Clock {
    point: Option<LogPoint>,
    time: Option<Micros>,
}

impl Clock {
    pub fn tick(&mut self, point: LogPoint, committed_at: Micros) -> Micros {
        let time = self.time.filter(|_| self.point == Some(point)).unwrap_or_else(|| self.pass(committed_at));
        self.point = Some(point);
        time
    }

    /// Whether this transaction has had a time already.
    pub fn is_at(&self, point: LogPoint) -> bool {
        self.point == Some(point)
    }

    /// The time of something that is no transaction.
    pub fn pass(&mut self, at: Micros) -> Micros {
        self.point = None;
        *self.time.insert(self.time.map_or(at, |last| at.max(last + 1)))
    }
}

/// What one transaction made of one row.
#[derive(Clone, Copy)]
pub struct Outcome {
    pub deleted: bool,
    pub time: Micros,
}

pub struct History<'a> {
    /// The replicated table's columns, and how many of them are data.
    rows: &'a TableSchema,
    width: usize,
    table: TableRef,
    schema: &'a TableSchema,
    /// The time of the transaction that may have been written in part.
    open_transaction: Option<Micros>,
}

#[derive(Clone, Copy)]
struct Version {
    /// In the new rows (0) or the fetched ones (1).
    row: (usize, usize),
    hash: u128,
    from: Micros,
    /// It is in the table already as the current version.
    is_written: bool,
}

impl<'a> History<'a> {
    pub fn of(plan: &'a TablePlan, companions: &Companions<'_>, clock: &Clock) -> Option<Self> {
        let own = (companions.history?, &*plan.history()?.schema);
        Some(Self::new(own, (&plan.rows().schema, plan.width()), clock.point.and(clock.time)))
    }

    pub fn new(
        (table, schema): (TableRef, &'a TableSchema),
        (rows, width): (&'a TableSchema, usize),
        open_transaction: Option<Micros>,
    ) -> Self {
        Self { rows, width, table, schema, open_transaction }
    }

    /// The current versions, with the table's data columns first.
    pub fn current(&self, store: &dyn TableStore) -> Result<Batches> {
        let is_current = self.schema.columns.len() - 1;
        Ok(Box::new(scan_all(store, self.table, self.schema)?.map(move |rows| {
            let rows = rows?;
            Ok(filter_record_batch(&rows, rows.column(is_current).as_boolean())?)
        })))
    }

    /// Closes every current version without looking any up, for when the key is another and does not tell them apart.
    /// Each piece gets a time of its own, or it would replace the closed versions of the last.
    pub fn close_all(&self, clock: &mut Clock, at: Micros, store: &mut dyn TableStore) -> Result<()> {
        for rows in in_pieces(self.current(store)?, store.piece_bytes()) {
            let rows = rows?;
            let (count, mut columns) = (rows.num_rows(), rows.columns()[..rows.num_columns() - 2].to_vec());
            let latest = max(columns[columns.len() - 1].as_primitive::<TimestampMicrosecondType>());
            let time = clock.pass(at.max(latest.unwrap_or(at)) + 1);
            columns.extend([same_instant(time, count), Arc::new(BooleanArray::from(vec![false; count]))]);
            let (upserts, deletes) = (batch_of(self.schema, columns)?, self.schema.keys(&rows)?);
            store.apply(Delta::new(self.table, upserts, deletes))?;
        }
        Ok(())
    }

    /// Adds a row with no values but the origin's, which says that versions between these times may be missing.
    pub fn write_gap(&self, plan: &TablePlan, from: Micros, to: Micros, store: &mut dyn TableStore) -> Result<()> {
        let mut columns = plan.bare_row(&self.schema.columns[..self.schema.columns.len() - ADDED]);
        let from = from.min(to - 1);
        columns.extend([same_instant(from, 1), same_instant(to, 1), Arc::new(BooleanArray::from(vec![false]))]);
        store.apply(additions(self.table, batch_of(self.schema, columns)?))
    }

    pub fn write_at(
        &self,
        rows: &RecordBatch,
        deleted: bool,
        time: Micros,
        pace: &mut Pace,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        self.write(rows.columns(), &vec![Outcome { deleted, time }; rows.num_rows()], pace, store)
    }

    /// Records outcomes in log order, at most one for each key and time. Of a deleted row only the key is read.
    pub fn write(
        &self,
        rows: &[ArrayRef],
        outcomes: &[Outcome],
        pace: &mut Pace,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        let rows = as_companion(&rows[..self.width], self.schema, ADDED)?;
        let mut done = 0;
        while done < outcomes.len() {
            let rest = rows.iter().map(|column| column.slice(done, outcomes.len() - done)).collect_vec();
            done += self.write_some(&rest, &outcomes[done..], pace, store)?;
        }
        Ok(())
    }

    /// Writes as many outcomes as the versions that they replace leave memory for.
    fn write_some(
        &self,
        rows: &[ArrayRef],
        outcomes: &[Outcome],
        pace: &mut Pace,
        store: &mut dyn TableStore,
    ) -> Result<usize> {
        let is_resumed = |row: usize| Some(outcomes[row].time) == self.open_transaction;
        let current_keys = self.keys(rows, None)?;
        let closed_keys = if is_resumed(0) { self.keys(rows, self.open_transaction)? } else { Vec::new() };
        let (mut wanted, mut wanted_by, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for row in (0..outcomes.len()).filter(|row| seen.insert(current_keys[*row])) {
            for key in std::iter::once(current_keys[row]).chain(is_resumed(row).then(|| closed_keys[row])) {
                wanted.push(key);
                wanted_by.push(row);
            }
        }
        let (columns, least) = ((0..=rows.len()).collect_vec(), 1 + usize::from(is_resumed(0)));
        let found = pace.fetch(store, self.table, &wanted, &columns, Budget { bytes: store.piece_bytes(), least })?;
        let count = wanted_by.get(found.positions.len()).copied().unwrap_or(outcomes.len());

        let width = self.width;
        let hashes = hash_rows(&rows[..width], count)?;
        let found_hashes = hash_rows(&found.rows.columns()[..width], found.rows.num_rows())?;
        let found_from = found.rows.column(rows.len()).as_primitive::<TimestampMicrosecondType>();
        let version = |at: u32| {
            let at = at as usize;
            Version { row: (1, at), hash: found_hashes[at], from: found_from.value(at), is_written: true }
        };
        let stored: HashMap<Key, Version> =
            wanted.iter().zip(&found.positions).filter_map(|(key, at)| Some((*key, version((*at)?)))).collect();

        let (mut current, mut written, mut deletes) = (HashMap::new(), Vec::new(), Vec::new());
        for (row, (outcome, key)) in outcomes.iter().zip(current_keys).enumerate().take(count) {
            let open = current.entry(key).or_insert_with(|| {
                let open = stored.get(&key).copied();
                if !is_resumed(row) || open.is_some_and(|open| open.from != outcome.time) {
                    return open;
                }
                deletes.extend([key, closed_keys[row]]);
                stored.get(&closed_keys[row]).map(|closed| Version { is_written: false, ..*closed })
            });
            if !outcome.deleted && open.is_some_and(|open| open.hash == hashes[row]) {
                continue;
            }
            let mut time = outcome.time;
            if let Some(closed) = open.take() {
                // A version may be later than the clock, which knows only of transactions.
                time = time.max(closed.from + 1);
                written.push((closed, Some(time)));
                deletes.extend(closed.is_written.then_some(key));
            }
            *open = (!outcome.deleted).then_some(Version {
                row: (0, row),
                hash: hashes[row],
                from: time,
                is_written: false,
            });
        }
        written.extend(current.into_values().flatten().filter(|open| !open.is_written).map(|open| (open, None)));
        if written.is_empty() && deletes.is_empty() {
            return Ok(count);
        }

        self.store_versions(&written, [rows, &found.rows.columns()[..rows.len()]], deletes, store).map(|()| count)
    }

    /// Each version comes with the time at which it ends. Its values are among the new rows or the fetched ones.
    fn store_versions(
        &self,
        versions: &[(Version, Option<Micros>)],
        values: [&[ArrayRef]; 2],
        mut deletes: Vec<Key>,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        let limit = store.piece_bytes();
        let has_large = values.iter().any(|columns| !large_rows(columns, limit).is_empty());
        let weight = |(Version { row: (side, row), .. }, _): &(Version, _)| {
            if has_large { row_bytes(values[*side], *row..row + 1) } else { 0 }
        };
        for piece in pieces(versions.iter().map(weight), limit) {
            let versions = &versions[piece];
            let picks = versions.iter().map(|(version, _)| version.row).collect_vec();
            let columns = values[0].iter().zip(values[1]).map(|(new, old)| pick(&[new, old], &picks));
            let mut columns: Vec<ArrayRef> = columns.try_collect()?;
            columns.push(instants(versions.iter().map(|(version, _)| version.from).collect_vec()));
            columns.push(instants(versions.iter().map(|(_, to)| *to).collect_vec()));
            columns.push(Arc::new(BooleanArray::from(versions.iter().map(|(_, to)| to.is_none()).collect_vec())));
            store.apply(Delta::new(self.table, batch_of(self.schema, columns)?, std::mem::take(&mut deletes)))?;
        }
        Ok(())
    }

    fn keys(&self, rows: &[ArrayRef], valid_to: Option<Micros>) -> Result<Vec<Key>> {
        let mut columns = select(rows, &self.rows.identity_indices());
        columns.push(instants(vec![valid_to; rows[0].len()]));
        keys_of(&columns)
    }
}
