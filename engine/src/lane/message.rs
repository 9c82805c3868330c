//! What a lane and its session say to each other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use alluvia_iceberg::RowSet;
use alluvia_model::{Delta, Error, Micros, Result, SharedMap, TableId, TableRef, TableSchema};
use alluvia_pipeline::TablePlan;
use arrow::array::RecordBatch;
use tokio::sync::{mpsc, oneshot};

use crate::command::Unchecked;
use crate::record::SourceRecord;
use crate::runtime::Runtime;
use crate::verify::TableReport;

pub enum Report {
    /// It counts only once a cut follows.
    Write(Write),
    Cut(Box<Cut>),
}

/// Picks exceptions by their table, their column and the time of their recording.
pub type ExceptionFilter = Box<dyn Fn(&str, Option<&str>, Micros) -> bool + Send>;

/// A change to a table that a derived table reads, or to `_exceptions`.
pub enum Write {
    Rows(Rows),
    Moved(Moved),
    Truncate { table: TableRef },
    ForgetExceptions(ExceptionFilter),
}

pub struct Rows {
    /// Of the table in the warehouse.
    pub name: String,
    pub schema: Arc<TableSchema>,
    pub delta: Delta,
    /// The delta's `upserts` are whole rows that leave the table.
    pub is_removal: bool,
}

/// Stored rows that have left a table or come into it other than by a write, as at a rollback or with a member's copy.
/// They are read only once their cut has come.
pub struct Moved {
    pub name: String,
    pub table: TableRef,
    pub schema: Arc<TableSchema>,
    pub removed: RowSet,
    pub added: RowSet,
}

/// One source's tables at one of its commits.
pub struct Cut {
    pub record: SourceRecord,
    pub tables: alluvia_iceberg::Cut,
    /// Of the tables that equal their source.
    pub plans: SharedMap<TableId, Arc<TablePlan>>,
    /// The tables, by name, whose rows are not what the reported writes have made of them.
    pub rewritten: BTreeSet<String>,
    /// [`crate::namespace::Namespace::widenings`], as far as these tables have followed them.
    pub widenings: u64,
    pub occasion: Occasion,
    /// It has all that the source had when the lane began, and no table waits for a copy.
    pub is_caught_up: bool,
    pub began: Instant,
    pub verdict: oneshot::Sender<Verdict>,
}

pub enum Verdict {
    /// It is durable, and this is the time for the next cut.
    Landed(Instant),
    /// It has widened members, and another lane has widened them further. It is published with the lane's next cut.
    Outgrown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// The lane has read nothing yet.
    Opening,
    /// `commit_interval` has passed, so it may wait a little for the other lanes' cuts.
    Interval,
    Urgent,
}

/// Each table to reload, with the generation that must be replaced.
pub type Reloads = Vec<(TableId, Option<u32>)>;

/// If it is dropped unanswered, the lane has ended and the next one can be asked.
pub type Reply<T> = oneshot::Sender<Result<T>>;

pub enum Instruction {
    /// Cut as soon as the last cut has landed.
    Hurry,
    /// Find the tables of this name, or all that are not skipped.
    Find(Option<String>, Reply<Found>),
    /// Answered with their names, once they are swapped in.
    Reload {
        tables: Reloads,
        accept_loss: bool,
        reply: Reply<Vec<String>>,
    },
    Verify(Reply<Verified>),
    /// Answered once the rows are durable.
    Repair(Repairs, Reply<Repaired>),
}

#[derive(Default)]
pub struct Found {
    pub tables: Reloads,
    /// The names that the source's tables have in the warehouse.
    pub known: Vec<String>,
}

#[derive(Default)]
pub struct Verified {
    pub reports: Vec<TableReport>,
    pub unchecked: Vec<Unchecked>,
    /// Those that must be copied again, and those of which only some rows must be.
    pub differing: Reloads,
    pub repairs: Repairs,
}

/// Each generation with the keys of its wrong rows.
pub type Repairs = Vec<(TableRef, RecordBatch)>;

#[derive(Default)]
pub struct Repaired {
    pub names: Vec<String>,
    /// Those that must be copied again after all.
    pub reloads: Reloads,
}

impl Instruction {
    /// Whoever asked may have stopped waiting.
    pub fn refuse(self, error: Error) {
        match self {
            Self::Hurry => {}
            Self::Find(_, reply) => drop(reply.send(Err(error))),
            Self::Reload { reply, .. } => drop(reply.send(Err(error))),
            Self::Verify(reply) => drop(reply.send(Err(error))),
            Self::Repair(_, reply) => drop(reply.send(Err(error))),
        }
    }
}

/// A lane's end of the channel to the session, which holds it back while the session is busy.
#[derive(Clone)]
pub struct Reporter {
    pub lane: usize,
    pub sender: mpsc::Sender<(usize, Report)>,
    pub runtime: Runtime,
}

impl Reporter {
    pub fn send(&self, report: Report) -> Result<()> {
        self.runtime.block_on(self.sender.send((self.lane, report))).map_err(|_| session_ended())
    }
}

pub fn session_ended() -> Error {
    Error::transient("the session has ended")
}
