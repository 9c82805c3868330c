//! The MySQL and MariaDB source of Alluvia, for MySQL 5.7 to 9 and MariaDB 10.6 and later.
//!
//! `connection` and `server` reach the server, and `catalog` describes its tables, with `sql` to read definitions and
//! schema changes. `standing` decides where to go on in the `binlog`, which arrives over `wire`. `copy` reads tables under
//! a snapshot and `stream` follows the log, both through `decode`.

mod binlog;
mod bytes;
mod catalog;
mod config;
mod connection;
mod copy;
mod decode;
mod dial;
mod errors;
mod position;
mod readiness;
mod server;
mod source;
mod sql;
mod standing;
mod stream;
mod weights;
mod wire;

pub use config::MysqlConfig;
pub use source::MysqlSource;

#[doc(hidden)] // Public only for the fuzz targets.
pub mod parsers {
    pub use crate::binlog::{Assembler, Cell, Event, GtidSet, Item, RowsEvent, Wire, kind};
    pub use crate::catalog::{History, Kind, Size, TableName};
    pub use crate::decode::{Charset, ColumnBuilder, JsonStyle, literal_value};
    pub use crate::position::Place;
    pub use crate::sql::{Dialect, Statement, parse_references, parse_table};
}
