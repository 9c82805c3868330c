//! What a connector tells of a partitioned table, whose partitions bring and take rows that the log does not have.

use serde::{Deserialize, Serialize};

use crate::{Bounds, LogPoint, Micros};

/// A partition of a source table, at any level.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourcePartition {
    pub id: u32,
    /// The id of the table or partition that it is attached to.
    pub parent: u32,
    /// `None` where its rows cannot be told by their values, as under a hash.
    pub bounds: Option<Bounds>,
}

#[derive(Debug)]
pub enum Partitioning {
    /// All its partitions. They are listed after `Following`, and before a commit if they have become others. A stream
    /// first lists those that it began with, which are not `is_current`.
    Listed { partitions: Vec<SourcePartition>, is_current: bool },
    /// It was dropped or detached. Of the rows sent so far, exactly those within its bounds were its own. The point and
    /// the time are those at which that is so, which may be later than the statement.
    Dropped { partition: SourcePartition, point: LogPoint, committed_at: Micros },
    /// The rows within these bounds were truncated.
    Truncated { bounds: Bounds, point: LogPoint, committed_at: Micros },
    /// These were attached, and their rows follow as inserts.
    Attached { partitions: Vec<SourcePartition>, point: LogPoint, committed_at: Micros },
}
