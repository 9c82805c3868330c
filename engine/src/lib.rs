//! The run loop and table lifecycle of Alluvia.
//!
//! A [`Pipeline`] takes the lease and runs *sessions*. A session opens everything from the last checkpoint, runs a
//! *lane* for each source, and commits what the lanes cut. A lane or a session that fails is opened again from the last
//! checkpoint, so a lost connection, a full disk and a `kill -9` all recover by the same path.

mod check;
mod clock;
mod collations;
mod command;
mod config;
mod derived;
mod fit;
mod host;
pub mod inspect;
mod lane;
mod layout_status;
mod lifecycle;
mod maintenance;
mod metrics;
mod namespace;
mod observed;
mod orders;
mod pipeline;
mod record;
mod rescale;
mod runtime;
mod selection;
mod session;
#[cfg(test)]
mod simulation;
mod sources;
mod spool;
mod sql;
mod state_dir;
mod status;
mod targets;
mod verify;

pub use command::{Command, Outcome};
pub use config::{FileVersion, PipelineConfig, TargetConfig};
pub use layout_status::{Migration, Warning};
pub use observed::{AssertionStatus, CopyProgress, TargetStatus};
pub use pipeline::{Activity, Pipeline, Sample};
pub use sql::{Sql, SqlOptions, check_assertions, check_sql};
pub use status::{MemberStatus, SourceStatus, Status, TableStatus, status, table_states};
pub use verify::TableReport;
