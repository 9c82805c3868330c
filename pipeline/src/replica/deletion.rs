//! Recording that stored rows were deleted all at once, by a `TRUNCATE` or with their partition.
//!
//! It needs no plan, so it can be finished under any later file.

use alluvia_model::{Batches, Changes, Identity, Key, LogPoint, Micros, Result, TableRef, TableSchema, TableStore};
use arrow::compute::{filter_record_batch, is_null};
use serde::{Deserialize, Serialize};

use super::events::{Event, Events};
use super::fetch::Pace;
use super::history::History;
use super::{Companions, Replica, additions};
use crate::batch::{batch_of, in_pieces, same_instant};
use crate::keeps_deleted_rows;
use crate::plan::DELETED_AT_ID;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deletion {
    pub point: LogPoint,
    pub committed_at: Micros,
    /// When the rows' versions end.
    pub time: Micros,
    /// Its transaction has written to the history before it.
    is_resumed: bool,
    /// Each row is an event, which those of a `TRUNCATE` are not.
    pub has_events: bool,
    /// How many of the table's columns are data.
    width: usize,
}

/// Of a table and its companions.
pub struct StoredSchemas<'a> {
    pub rows: &'a TableSchema,
    pub changes: Option<&'a TableSchema>,
    pub history: Option<&'a TableSchema>,
}

impl Replica {
    /// Takes the place in the table's past of rows that leave with their partition.
    pub fn begin_deletion(&mut self, (point, committed_at): (LogPoint, Micros)) -> Deletion {
        let (is_resumed, time) = (self.clock.is_at(point), self.clock.tick(point, committed_at));
        let (has_events, width) = (self.plan.changes().is_some(), self.plan.width());
        Deletion { point, committed_at, time, is_resumed, has_events, width }
    }

    /// As [`Self::begin_deletion`], and records the one event.
    pub fn begin_truncation(
        &mut self,
        (point, committed_at): (LogPoint, Micros),
        companions: &mut Companions<'_>,
        store: &mut dyn TableStore,
    ) -> Result<Deletion> {
        if let Some(mut events) = Events::of(&self.plan, companions) {
            events.write_bare(&self.plan, (Event::Truncate, point, committed_at), store)?;
        }
        Ok(Deletion { has_events: false, ..self.begin_deletion((point, committed_at)) })
    }

    /// The keys of all the stored rows that merging these changes may read or replace.
    pub fn touched_keys(&self, fitted: &[Changes]) -> Result<Vec<Key>> {
        let (schema, mut keys) = (&self.plan.rows().schema, Vec::new());
        for changes in fitted.iter().filter(|_| schema.identity != Identity::AppendOnly) {
            keys.extend(schema.keys(&changes.rows)?);
            keys.extend(changes.old.as_ref().map(|old| schema.keys(&old.rows)).transpose()?.unwrap_or_default());
        }
        Ok(keys)
    }
}

impl Deletion {
    /// Whether [`Self::record`] reads the rows.
    pub fn reads_rows(&self, schema: &TableSchema, history: Option<TableRef>) -> bool {
        self.has_events || history.is_some() || keeps_deleted_rows(schema)
    }

    /// Records some of its rows as deleted: in the changes, in the history and, with soft deletes, in the table. Says
    /// whether they have yet to be removed from it.
    pub fn record(
        &self,
        (table, stored): (TableRef, Batches),
        schemas: &StoredSchemas<'_>,
        companions: &mut Companions<'_>,
        store: &mut dyn TableStore,
    ) -> Result<bool> {
        if !self.reads_rows(schemas.rows, companions.history) {
            return Ok(true);
        }
        let deleted_at = schemas.rows.index_of(DELETED_AT_ID).filter(|_| keeps_deleted_rows(schemas.rows));
        let history = companions.history.zip(schemas.history);
        let history =
            history.map(|own| History::new(own, (schemas.rows, self.width), self.is_resumed.then_some(self.time)));
        let changes = schemas.changes.filter(|_| self.has_events);
        let mut events = changes.and_then(|schema| Events::new(schema, self.width, companions));
        let live = stored.map(|rows| {
            let Some(at) = deleted_at else { return rows };
            let rows = rows?;
            Ok(filter_record_batch(&rows, &is_null(rows.column(at))?)?)
        });
        let mut pace = Pace::default();
        for rows in in_pieces(live, store.piece_bytes()) {
            let rows = rows?;
            if let Some(events) = &mut events {
                let deletes = std::iter::repeat_n((Event::Delete, self.point, self.committed_at), rows.num_rows());
                events.write(rows.columns(), deletes, store)?;
            }
            if let Some(history) = &history {
                history.write_at(&rows, true, self.time, &mut pace, store)?;
            }
            if let Some(at) = deleted_at {
                let mut columns = rows.columns().to_vec();
                columns[at] = same_instant(self.committed_at, rows.num_rows());
                store.apply(additions(table, batch_of(schemas.rows, columns)?))?;
            }
        }
        Ok(deleted_at.is_none())
    }
}
