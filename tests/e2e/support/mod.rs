//! What the tests are written with. Everything blocks, and panics when it fails.
//!
//! ```ignore
//! let pg = Postgres::with("create table t (id int primary key)");
//! let pipeline = pg.pipeline("");
//! let daemon = pipeline.start();
//! pg.sql("insert into t values (1)");
//! daemon.sync();
//! pipeline.assert_replica("t");
//! ```

pub mod bigquery;
mod certificates;
mod daemon;
pub mod gateway;
pub mod hosted;
pub mod kafka;
pub mod mysql;
mod pipeline;
mod postgres;
mod process;
mod proxy;
mod readers;
mod scratch;
pub mod seaweed;
mod several;
mod source;
mod sql;
mod status;
mod tests;
mod wait;

pub use daemon::Daemon;
pub use pipeline::{Pipeline, alluvia, binary};
pub use postgres::Postgres;
pub use process::{Output, Process, Signal, guarded};
pub use proxy::Proxy;
pub use scratch::{Scratch, files_under, installed};
pub use several::Several;
pub use source::{Reached, Source};
pub use sql::Session;
pub use status::{Status, TableStatus};
pub use wait::{eventually, wait_until};

/// The text without its first empty line and its common indentation.
pub fn dedent(text: &str) -> String {
    let lines = text.strip_prefix('\n').unwrap_or(text).trim_end().lines();
    let filled = lines.clone().filter(|line| !line.trim().is_empty());
    let margin = filled.map(|line| line.len() - line.trim_start().len()).min().unwrap_or(0);
    lines.map(|line| format!("{}\n", line.get(margin..).unwrap_or(""))).collect()
}
