//! The Iceberg warehouse.
//!
//! Any process reads it through a [`Warehouse`] and its [`Checkpoint`]. The holder of the [`Lease`] writes it through
//! a [`Sink`] and its [`Writer`]s, which keep each table as a `version`: data files, and the rows deleted from them. `write` turns
//! rows into `files`, `index` finds the rows that a change replaces, `commit` turns the difference between two
//! versions into Iceberg's `format`, and `optimize` rewrites files and cleans up.

mod bounds;
mod catalog;
mod check;
mod checkpoint;
mod clock;
mod clustering;
mod commit;
mod comparison;
mod config;
mod conversion;
mod defaults;
mod expiry;
mod files;
pub mod follow;
mod footprint;
mod format;
mod frozen;
mod generation;
mod home;
mod index;
mod lease;
mod ledger;
mod member;
mod names;
mod network;
mod optimize;
mod partition;
mod place;
mod row_lineage;
mod row_set;
mod shape;
mod sink;
mod spread;
mod stamp;
mod storage;
#[cfg(test)]
mod tests;
mod threads;
mod version;
mod view;
mod warehouse;
mod write;
mod writer;

pub use checkpoint::parts::LazyText;
pub use checkpoint::past::{PastCheckpoint, time_text};
pub use checkpoint::{Checkpoint, State, StateChange};
pub use clock::{Clock, READING_INTERVAL, Reading, SKEW_MS, Time};
pub use commit::Relocated;
pub use comparison::{Comparison, Normalize};
pub use config::WarehouseConfig;
pub use files::{Checksums, Condition, Encodings, footer_start};
pub use format::FormatVersion;
pub use frozen::Frozen;
pub use lease::{Holder, Lease};
pub use ledger::Cut;
pub use names::check_table_name;
pub use optimize::Effort;
pub use partition::partition_values;
pub use row_set::{RowSet, TableVersion};
pub use sink::{Published, Sink};
pub use spread::{MAX_PARTITIONS, Spread, too_many_partitions};
pub use storage::damaged;
pub use view::{ColumnStats, FileView, PartitionValue, TableStats, TableView};
pub use warehouse::Warehouse;
pub use write::{Loaded, Loader};
pub use writer::{Gather, Gathered, Loss, Savepoint, Writer};
