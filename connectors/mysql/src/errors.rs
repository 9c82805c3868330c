//! The server's errors in our words.

use alluvia_model::Error;
use mysql_async::{DriverError, IoError};

/// The server's error numbers.
pub mod code {
    pub const DATABASE_DENIED: u16 = 1044;
    pub const LOGIN_DENIED: u16 = 1045;
    pub const NO_SUCH_DATABASE: u16 = 1049;
    pub const NO_SUCH_COLUMN: u16 = 1054;
    /// What a call of a keyword or of one of the server's own functions gets for the wrong arguments.
    pub const BAD_CALL: [u16; 4] = [1064, 1582, 1583, 1584];
    pub const HOST_DENIED: u16 = 1130;
    pub const TABLE_DENIED: u16 = 1142;
    pub const COLUMN_DENIED: u16 = 1143;
    pub const NO_SUCH_TABLE: u16 = 1146;
    pub const LOCK_TIMEOUT: u16 = 1205;
    pub const DEADLOCK: u16 = 1213;
    pub const PRIVILEGE_MISSING: u16 = 1227;
    pub const BINLOG_UNREADABLE: u16 = 1236;
    pub const INTERRUPTED: u16 = 1317;
    pub const TABLE_CHANGED: u16 = 1412;
    pub const LOGIN_DENIED_WITHOUT_PASSWORD: u16 = 1698;
    pub const TLS_REQUIRED: u16 = 3159;
    /// A table whose files or engine are missing or damaged.
    pub const BROKEN_TABLE: [u16; 17] =
        [29, 126, 130, 144, 145, 1017, 1030, 1033, 1034, 1194, 1195, 1286, 1712, 1812, 1814, 1877, 1932];
}

/// A result whose error still has the server's number.
pub type Answer<T> = std::result::Result<T, mysql_async::Error>;

pub fn code_of(error: &mysql_async::Error) -> Option<u16> {
    if let mysql_async::Error::Server(error) = error { Some(error.code) } else { None }
}

pub fn is_denied(error: &mysql_async::Error) -> bool {
    use code::*;
    matches!(code_of(error), Some(DATABASE_DENIED | LOGIN_DENIED | TABLE_DENIED | COLUMN_DENIED | PRIVILEGE_MISSING))
}

pub fn message(error: &mysql_async::Error) -> String {
    match error {
        mysql_async::Error::Server(error) => format!("{} (error {})", error.message, error.code),
        mysql_async::Error::Io(IoError::Io(error)) => error.to_string(),
        // Its own text has the packet, which may hold a row.
        mysql_async::Error::Driver(DriverError::UnexpectedPacket { .. }) => "an unexpected packet".to_owned(),
        other => other.to_string(),
    }
}

pub fn explain(error: mysql_async::Error) -> Error {
    if !is_denied(&error) {
        return Error::transient(format!("the source: {}", message(&error)));
    }
    Error::fatal(format!("the source refused: {}", message(&error))).remedy(
        "GRANT REPLICATION SLAVE, REPLICATION CLIENT, RELOAD, PROCESS ON *.* and SELECT, LOCK TABLES on the database to this user",
    )
}
