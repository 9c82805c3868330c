//! The words and traits that the parts of Alluvia share. Nothing here does I/O.

mod aggregation;
mod bounds;
mod cascade;
mod change;
mod change_list;
mod channel;
mod clock;
mod collation;
mod deferred;
mod error;
mod expiry;
mod finding;
mod float_sum;
mod home;
mod key;
mod layout;
mod nan;
mod partitioning;
mod replay;
mod schema;
mod setting;
mod shadow;
mod shared_map;
mod size;
mod source;
mod source_table;
mod source_type;
mod store;
mod survey;
mod table;
mod union;

pub use aggregation::{Aggregate, Aggregation, Formula, Measure};
pub use bounds::{Bounds, Datum, Span};
pub use cascade::{Action, Cascade, Link, Triggers};
pub use change::{
    BadKind, BadValue, Changes, Event, LogPoint, OldRows, Op, Position, Rows, UnchangedValues, Unreadable,
};
pub use change_list::ChangeList;
pub use channel::{EventReceiver, EventSender, event_channel};
pub use clock::{SystemTime, TimeSource, keep_up_with, machine_time, now};
pub use collation::{Collation, PLAIN, Weights};
pub use deferred::{Deferred, Generated, Generator, Operand};
pub use error::{Cause, Context, Error, ErrorKind, Result, root_cause};
pub use expiry::{Expired, Horizon, day_start, earlier, values_at};
pub use finding::{Finding, Verdict};
pub use float_sum::FloatSum;
pub use home::Home;
pub use key::{Key, hash_rows, keys_of};
pub use layout::{Layout, MAX_CLUSTER_COLUMNS, PartitionBy, TableSpec, Transform};
pub use nan::with_one_nan;
pub use partitioning::{Partitioning, SourcePartition};
pub use replay::{Bookmark, Replay};
pub use schema::{Column, ColumnId, ColumnType, Comparison, Identity, MAX_PRECISION, TableSchema, UTC};
pub use setting::{Entries, Interval, Lifetime, Located, Secret, Size, edit_hint, near_miss, split_scheme};
pub use shadow::{Shadow, ShadowStep};
pub use shared_map::{Difference, SharedMap};
pub use size::{row_bytes, split_by_size, value_bytes};
pub use source::{
    Claim, CopyPart, CopyRange, LogEnd, Request, Snapshot, Source, SourceCatalog, SourceLog, SourceSnapshots, Standing,
    Usage, Wanted,
};
pub use source_table::{Shapeless, SourceTable};
pub use source_type::SourceType;
pub use store::{Batches, Delta, Fetched, MAX_PIECE_BYTES, SourceRows, StoredRows, TableStore};
pub use survey::{Inspection, Period, Reference, Survey};
pub use table::{TableId, TableRef, TableState};
pub use union::{Conflict, conflict, union_schema};

/// Microseconds since the Unix epoch, in UTC.
pub type Micros = i64;

pub const MICROS_PER_DAY: Micros = 86_400_000_000;
/// 0001-01-01 and 9999-12-31, which stand for the infinities.
pub const FIRST_DAY: i32 = -719_162;
pub const LAST_DAY: i32 = 2_932_896;
pub const FIRST_INSTANT: Micros = FIRST_DAY as i64 * MICROS_PER_DAY;
pub const LAST_INSTANT: Micros = (LAST_DAY as i64 + 1) * MICROS_PER_DAY - 1;
