//! What a connector sends.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};

use crate::{
    Cascade, Cause, ColumnId, Deferred, Micros, Partitioning, Shadow, SharedMap, SourceTable, TableRef, TableSchema,
};

/// A place in the source's log, ordered as commits are. A transaction has the point of its commit. Something that
/// stands "at" point P, a position or a snapshot, holds exactly the transactions whose point is less than P.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct LogPoint(pub u64);

/// All that a connector needs to carry on after a restart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    pub point: LogPoint,
    /// Only the connector reads this. It has the tables that are followed and their schema history.
    pub detail: serde_json::Value,
    /// More of that, as texts that are not empty, by keys of the connector's choosing. Each commit stores all of
    /// `detail`, but only those of these that changed, so what grows with the tables belongs here.
    #[serde(default, skip_serializing_if = "SharedMap::is_empty")]
    pub parts: SharedMap<String, String>,
}

impl Position {
    pub fn new(point: LogPoint, detail: serde_json::Value) -> Self {
        Self { point, detail, parts: SharedMap::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Insert,
    Update,
    Delete,
}

/// A value that its column's type cannot hold exactly. A connector reports every one, in deletes and old rows too.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadValue {
    pub row: usize,
    pub column: usize,
    pub kind: BadKind,
    pub text: String,
    /// Never quotes the value, which may be one that the file masks.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BadKind {
    /// The batch has NULL. The text is the source's for this value, with `\xNN` for bytes that are no characters.
    Unheld,
    /// As `Unheld`, but the batch has a value that also stands for another, as the year 9999 does for infinity.
    /// That is no exception, and matters only in a key.
    Approximate,
    /// The batch has NULL, and the text only says what the value would have been made from.
    Failed,
}

impl BadValue {
    /// The bad values in these rows, numbered from the first of the rows.
    fn within(all: &[Self], rows: Range<usize>) -> Vec<Self> {
        let inside = all.iter().filter(|bad| rows.contains(&bad.row));
        inside.map(|bad| Self { row: bad.row - rows.start, ..bad.clone() }).collect()
    }
}

/// A record of the log that could not be read as a change, and was passed over.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unreadable {
    /// Where it is, in the source's own words.
    pub place: String,
    /// The whole record, so it may hold values that the file masks or excludes.
    pub text: String,
    /// Never quotes the record.
    pub reason: String,
}

impl Unreadable {
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.place.len() + self.text.len() + self.reason.len()
    }
}

/// Rows read from a table rather than from the log.
#[derive(Clone, Debug)]
pub struct Rows {
    pub batch: RecordBatch,
    pub bad_values: Vec<BadValue>,
}

/// The rows in which the log omits one column's value because it did not change, as with Postgres's unchanged TOAST
/// values and MySQL's minimal row images. The batch has NULL there.
#[derive(Clone, Debug)]
pub struct UnchangedValues {
    pub column: usize,
    pub rows: BooleanBuffer,
}

/// What some of a batch's updates replaced. An update that is not listed kept its identity.
#[derive(Clone, Debug)]
pub struct OldRows {
    /// The table's columns, of which only the identifying ones are sure to hold values.
    pub rows: RecordBatch,
    /// For each old row, ascending, the row of [`Changes::rows`] that replaced it.
    pub replaced_by: Vec<u32>,
    pub bad_values: Vec<BadValue>,
}

/// Changes to one table in log order, not netted. A batch may span transactions and may end inside one.
#[derive(Clone, Debug)]
pub struct Changes {
    pub table: TableRef,
    pub schema: Arc<TableSchema>,
    pub ops: Vec<Op>,
    /// The new row of an insert or update; the old row of a delete, where only the identifying columns are sure.
    pub rows: RecordBatch,
    pub old: Option<OldRows>,
    /// Only updates have unchanged values, and never in an identifying column.
    pub unchanged: Vec<UnchangedValues>,
    pub deferred: Vec<Deferred>,
    pub bad_values: Vec<BadValue>,
    /// The point and the time of each row's transaction.
    pub points: Vec<LogPoint>,
    pub committed_at: Vec<Micros>,
}

impl Changes {
    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    /// The changes in `range`, sharing this batch's memory.
    pub fn slice(&self, range: Range<usize>) -> Self {
        let Range { start, end } = range;
        let old = self.old.as_ref().map(|old| {
            let [from, to] = [start, end].map(|edge| old.replaced_by.partition_point(|row| (*row as usize) < edge));
            let replaced_by = old.replaced_by[from..to].iter().map(|row| row - start as u32).collect();
            let bad_values = BadValue::within(&old.bad_values, from..to);
            OldRows { rows: old.rows.slice(from, to - from), replaced_by, bad_values }
        });
        let unchanged =
            |it: &UnchangedValues| UnchangedValues { column: it.column, rows: it.rows.slice(start, end - start) };
        let deferred = self.deferred.iter().filter(|value| (start..end).contains(&value.row));
        Self {
            deferred: deferred.map(|value| Deferred { row: value.row - start, ..value.clone() }).collect(),
            table: self.table,
            schema: self.schema.clone(),
            ops: self.ops[start..end].to_vec(),
            rows: self.rows.slice(start, end - start),
            old,
            unchanged: self.unchanged.iter().map(unchanged).collect(),
            bad_values: BadValue::within(&self.bad_values, start..end),
            points: self.points[start..end].to_vec(),
            committed_at: self.committed_at[start..end].to_vec(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        const PER_ROW: usize = size_of::<(Op, LogPoint, Micros)>();
        let old = self.old.as_ref().map_or(0, |old| old.rows.get_array_memory_size());
        let bad = self.bad_values.iter().chain(self.old.iter().flat_map(|old| &old.bad_values));
        let bad: usize = bad.map(|bad| size_of::<BadValue>() + bad.text.len() + bad.reason.len()).sum();
        let deferred: usize = self.deferred.iter().map(Deferred::memory_bytes).sum();
        self.rows.get_array_memory_size() + old + bad + deferred + self.len() * PER_ROW
    }
}

/// Events of one table come in log order. Those of different tables are ordered only by [`Event::Commit`].
#[derive(Debug)]
pub enum Event {
    /// Answers [`crate::Request::Follow`]. Every transaction that a snapshot taken from now on does not see will be
    /// sent for this table. Some that it does see may be sent too.
    Following {
        table: TableRef,
        source: SourceTable,
    },
    Changes(Changes),
    /// Only from a source whose log leaves out what foreign keys do.
    Cascade(Cascade),
    Shadow(Box<Shadow>),
    Truncate {
        table: TableRef,
        point: LogPoint,
        committed_at: Micros,
    },
    Partitioning {
        table: TableRef,
        change: Partitioning,
    },
    /// The table's columns changed in a way that needs no copy; later batches have the new schema. `defaults` has,
    /// for each added column that rows sent so far do not read as NULL, their value as an array of one. It may also
    /// come when only source types are others, or none, and then after the first rows that have a new enum label.
    Schema {
        table: TableRef,
        source: SourceTable,
        defaults: Vec<(ColumnId, ArrayRef)>,
    },
    /// Something that the log does not show has changed the table's rows or its name, so it needs a fresh copy. But
    /// the log still has its changes, which its change and history tables are owed. What was sent for it stands, and it
    /// is followed on, also after a restart, until [`crate::Request::Unfollow`].
    ///
    /// Later batches have the columns of `source`, which may differ in any way but the key. The event may come early,
    /// but never after a commit that is past the cause. It comes again whenever the columns or the name are others.
    Diverged {
        table: TableRef,
        source: SourceTable,
        cause: Cause,
    },
    /// The log says no more of this table, as when it was dropped, and it is no longer followed. What was sent for it
    /// is whole transactions, and stands.
    Ended {
        table: TableRef,
        cause: Cause,
    },
    /// The log no longer tells the whole story of this table. What was sent for it since the last commit is void,
    /// and it is no longer followed.
    NeedsCopy {
        table: TableRef,
        cause: Cause,
    },
    /// As `NeedsCopy`, but a copy would not help yet: the table is gone, or cannot be followed as it is.
    Unfit {
        table: TableRef,
        cause: Cause,
    },
    /// As `NeedsCopy`, but only an operator can tell whether a copy would do.
    Halted {
        table: TableRef,
        cause: Cause,
    },
    Unreadable {
        table: TableRef,
        records: Vec<Unreadable>,
    },
    /// Answers [`crate::Request::Pause`]: no transaction is read until [`crate::Request::Resume`].
    Paused,
    /// What was sent so far is whole transactions, exactly those before the position, and the connector has made
    /// sure that nothing unlogged changed a followed table up to there. Only here may the warehouse be published.
    Commit(Position),
}
