//! The contract between a connector and the engine.

use std::sync::Arc;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::{
    Bookmark, Cause, ColumnId, Deferred, Error, EventSender, Generated, Inspection, LogPoint, Micros, Position, Replay,
    Result, Rows, SourceTable, Survey, TableRef, Unreadable, Weights,
};

/// The connector's record of which database it reads and what it made there. It is in the checkpoint before
/// anything is made, so a crash never leaves behind a slot that the pipeline would refuse as someone else's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Claim(pub serde_json::Value);

/// How the source stands to the checkpoint.
#[derive(Debug)]
pub enum Standing {
    /// The log goes on from the checkpoint's position.
    Continues,
    /// There is no position, or the same database no longer has the log from it. Every table needs a copy.
    Restart { claim: Claim, cause: Cause },
    /// Another database, or a history that does not continue ours. The claim is used only if an operator asks.
    Foreign { claim: Claim, cause: Cause },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Wanted {
    pub table: TableRef,
    pub name: String,
    /// Follow inserts and truncates only, so that the table needs no replica identity.
    pub append_only: bool,
    /// Only for a source with a [`Replay`], and a table of which no other generation is followed: send its changes from
    /// this bookmark on, with these columns. A `Commit` comes between `Following` and the first of them.
    pub resume: Option<(Bookmark, SourceTable)>,
}

/// What the engine does with a table's changes. The default allows a connector no short cut.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    /// The columns that are stored as the source has them. No value of another may be kept in a position.
    pub plain_columns: Vec<ColumnId>,
    /// Only its rows at each commit count, and not the changes that led to them.
    pub needs_only_rows: bool,
    /// The stream may read a part of it at full speed.
    pub may_be_read: bool,
}

/// What the engine asks of a running stream.
#[derive(Debug)]
pub enum Request {
    /// Start to send these tables' changes. Each is answered by `Following` or `Unfit`, and the other tables keep
    /// flowing meanwhile. Two generations of one source table may be followed at once.
    Follow(Vec<Wanted>),
    /// It comes before any cut for the tables that a stream begins with, and for the others after their `Following`.
    Use(Vec<(TableRef, Usage)>),
    /// Events already in the channel still arrive.
    Unfollow(TableRef),
    /// Send a `Commit` as soon as the stream is between transactions at or past this point, even if nothing changed.
    /// Several may be open at once; a commit answers all those that it has reached.
    Cut { not_before: LogPoint },
    /// Stop between two transactions and answer `Paused`.
    Pause,
    /// Read on. With `cut_at`, a point not yet passed, send a `Commit` at exactly that point; or at a later one,
    /// where a schema change makes that point unsafe.
    Resume { cut_at: Option<LogPoint> },
    /// The warehouse holds everything before this point on disk. The source may forget that much and no more.
    Acknowledge(LogPoint),
}

/// Says whether a position has come as far as the log had at one moment.
pub type LogEnd = Box<dyn Fn(&Position) -> bool + Send>;

/// A part of a table, in the connector's own words. It stays meaningful under a later snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct CopyRange(pub serde_json::Value);

#[derive(Clone, Debug)]
pub enum CopyPart {
    Range(CopyRange),
    /// The rows that have these keys: a batch of the table's identifying columns.
    Keys(RecordBatch),
}

/// The source as it stood at one point of its log. Dropping it releases it.
#[async_trait]
pub trait Snapshot: Send + Sync {
    fn point(&self) -> LogPoint;

    /// Splits a table into ranges of about `range_bytes`. A row that no transaction touches is in the same single
    /// range under every later snapshot, or else copying that range fails with `Recopy`.
    async fn ranges(&self, table: &SourceTable, range_bytes: u64) -> Result<Vec<CopyRange>>;

    /// Sends a part's rows, with the values that the log would give. Any number may run at once, and dropping the
    /// future stops one.
    ///
    /// Returns `false` if it gave way to a connection that it blocked: what it sent is void, and it may be tried
    /// again. Fails with `Recopy` if the table is not as `table` describes it or was rewritten since the snapshot,
    /// and with `Table` if it cannot be read.
    async fn copy(&self, table: &SourceTable, part: &CopyPart, out: mpsc::Sender<Rows>) -> Result<bool>;

    /// The records that copying the table has passed over. Each is given once.
    fn take_unreadable(&self, _table: &SourceTable) -> Vec<Unreadable> {
        Vec::new()
    }

    /// Why a copy, as far as it has come, may lack what a replica has that has followed the table since it was
    /// `earlier`. A database has all its rows, but a topic forgets.
    async fn forgotten_since(&self, _earlier: &SourceTable) -> Result<Option<Cause>> {
        Ok(None)
    }
}

/// A database or a broker whose log can be followed. A connector implements the three parts, and this follows.
///
/// No method retries: after a `Transient` error the engine drops all unpublished work and starts again from its
/// checkpoint, as it does after a crash.
pub trait Source: SourceCatalog + SourceLog + SourceSnapshots {}

impl<T: SourceCatalog + SourceLog + SourceSnapshots> Source for T {}

/// Describes the source and its tables.
#[async_trait]
pub trait SourceCatalog: Send + Sync {
    /// Checks settings and rights and lists every table. Changes nothing.
    async fn describe(&self) -> Result<Vec<SourceTable>>;

    /// As [`Self::describe`], but a missing setting or right is a finding, and the tables are listed all the same.
    async fn inspect(&self) -> Result<Inspection>;

    /// What a pipeline file can be proposed from. It needs no setting or right of replication, and scans no table.
    async fn survey(&self) -> Result<Survey>;

    /// Those of a collation that a column names. `None` if this source does not have it.
    async fn weights(&self, _collation: &str) -> Result<Option<Weights>> {
        Ok(None)
    }

    /// The time by a clock other than this machine's, or a time that such a clock has passed. `None` if none is known.
    async fn clock(&self) -> Result<Option<Micros>> {
        Ok(None)
    }

    /// Whether [`Self::clock`] gives the present time, and not only one that has passed.
    fn has_clock(&self) -> bool {
        true
    }
}

/// Follows the source's log, and owns whatever Alluvia makes at the source in order to do so.
#[async_trait]
pub trait SourceLog: Send + Sync {
    /// Compares the source with the checkpoint. Changes nothing, and fails if the slot belongs to someone else.
    async fn standing(&self, claim: Option<&Claim>, position: Option<&Position>) -> Result<Standing>;

    /// Makes what the claim names, replacing what an earlier attempt left. The position follows no table yet.
    async fn start_log(&self, claim: &Claim) -> Result<Position>;

    /// Sends events from `from` on, for those tables that it follows which are in `keep`. When `requests` closes, it
    /// delivers the last acknowledgement, frees the slot and returns.
    async fn stream(
        &self,
        claim: &Claim,
        from: Position,
        keep: Vec<TableRef>,
        requests: mpsc::UnboundedReceiver<Request>,
        events: EventSender,
    ) -> Result<()>;

    /// A point past every transaction that has committed so far, which the stream reaches with no further writes.
    async fn mark(&self) -> Result<LogPoint>;

    /// Where the log ends now. It is asked every few seconds, to tell a stream that is idle from one that is behind.
    async fn log_end(&self) -> Result<LogEnd> {
        let mark = self.mark().await?;
        Ok(Box::new(move |position: &Position| mark <= position.point))
    }

    /// `None` for a database, which can always be copied whole.
    fn replay(&self) -> Option<Arc<dyn Replay>> {
        None
    }

    /// How much log the source keeps for this pipeline.
    async fn retained_bytes(&self) -> Result<u64>;

    /// Removes what Alluvia made under this claim, and says what that was.
    async fn release(&self, claim: &Claim) -> Result<Vec<String>>;

    /// A point as the source's own tools write it.
    fn format_point(&self, point: LogPoint) -> String;

    /// A position as an operator would look for it at the source.
    fn format_position(&self, position: &Position) -> String {
        self.format_point(position.point)
    }
}

/// Reads the source's rows outside the log. Every point here is a point of [`SourceLog`].
#[async_trait]
pub trait SourceSnapshots: Send + Sync {
    /// A snapshot whose point the stream reaches with no further writes. It may wait for open transactions, and
    /// dropping the future gives up.
    async fn snapshot(&self) -> Result<Arc<dyn Snapshot>>;

    /// What a snapshot that is taken now would have to wait for, such as a forgotten prepared transaction.
    async fn snapshot_blocker(&self) -> Result<Option<Cause>> {
        Ok(None)
    }

    /// The present rows with these keys, seeing at least every transaction sent so far, and a mark taken after the
    /// read. `keys` has the columns that identify a row, by name.
    async fn read_rows(&self, table: &SourceTable, keys: &RecordBatch) -> Result<(Vec<Rows>, LogPoint)>;

    /// Works out values that all have one generator. A mark taken afterwards comes with them if any is unsure.
    async fn generate(&self, _values: &[&Deferred]) -> Result<(Generated, Option<LogPoint>)> {
        Err(Error::bug("this source defers no value"))
    }
}
