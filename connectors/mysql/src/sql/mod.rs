//! Reading the SQL in the binlog and in `SHOW CREATE TABLE`.
//!
//! The server has accepted every statement already, so nothing is validated. What matters is never to take a statement
//! for less than it is: whatever is not positively recognized counts as having changed the table.
//!
//! `sqlparser` cannot take its place. Version 0.62, in its MySQL dialect, refuses 31 of 150 DDL statements from this
//! connector's tests. They include `ENGINE =`, `FORCE`, `COMMENT`, `CONVERT TO CHARACTER SET`, `DROP KEY`, `ZEROFILL`,
//! `ADD (...)`, `OPTIMIZE`, `REPAIR` and every operation on partitions. Each refusal would stop every followed table.

mod clause;
mod column;
mod default;
mod definition;
mod dialect;
mod statement;
mod tokens;
mod uses;

pub use clause::{Clause, Placement};
pub use column::ColumnSpec;
pub use definition::{parse_references, parse_table};
pub use dialect::{Dialect, Repertoire};
pub use statement::{Origin, Statement};
pub use tokens::words;
pub use uses::{Use, Uses, parse_program};
