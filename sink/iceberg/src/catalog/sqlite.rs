//! `catalog.db`.

use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use alluvia_model::{Error, Result};
use rusqlite::{Connection, ErrorCode, MAIN_DB, OpenFlags, params_from_iter};

use super::Database;
use crate::storage;

const BUSY_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Sqlite {
    connection: Connection,
    path: PathBuf,
}

impl Sqlite {
    pub fn create(path: &Path) -> Result<Self> {
        Self::connect(path, OpenFlags::SQLITE_OPEN_CREATE)
    }

    /// `None` if there is no such file.
    pub fn open(path: &Path) -> Result<Option<Self>> {
        let exists = path.try_exists().map_err(|error| storage::failed("read", path.display(), error))?;
        exists.then(|| Self::connect(path, OpenFlags::empty())).transpose()
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self> {
        // A reader too opens for writing where it may, so that it can roll back what a killed writer left.
        let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_READ_WRITE);
        let database = Self { connection: connection.map_err(|error| explain(path, &error))?, path: path.to_owned() };
        database.run(|connection| {
            connection.busy_timeout(BUSY_TIMEOUT)?;
            // Removing the journal is the commit, and only EXTRA syncs the folder after it.
            connection.pragma_update(None, "synchronous", "EXTRA")
        })?;
        Ok(database)
    }

    fn run<T>(&self, work: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        work(&self.connection).map_err(|error| explain(&self.path, &error))
    }
}

impl Database for Sqlite {
    const BEGIN: &str = "BEGIN IMMEDIATE";
    const LOCKING: &str = "";
    const PAIRS: &str = "json_each(?2)";
    const IS_SET_UP: &str = "SELECT name FROM sqlite_schema WHERE name = 'alluvia_commands'";
    const OWN_TABLES: &str = "
        CREATE TABLE IF NOT EXISTS alluvia_commands (
            id INTEGER PRIMARY KEY AUTOINCREMENT, pipeline TEXT NOT NULL, token INTEGER NOT NULL, command TEXT NOT NULL,
            reply TEXT);";

    fn ready(&mut self) -> Result<()> {
        Ok(())
    }

    fn batch(&mut self, sql: &str) -> Result<()> {
        self.run(|connection| connection.execute_batch(sql))
    }

    fn rows(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        self.run(|connection| {
            let mut statement = connection.prepare(sql)?;
            let columns = statement.column_count();
            statement
                .query_map(params_from_iter(parameters), |row| (0..columns).map(|at| row.get(at)).collect())?
                .collect()
        })
    }

    fn check_writable(&mut self) -> Result<()> {
        if self.run(|connection| connection.is_readonly(MAIN_DB))? {
            return Err(storage::failed("write", self.path.display(), "it is read-only"));
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        storage::sync(self.path.parent().and_then(Path::to_str))
    }
}

impl Display for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}

fn explain(path: &Path, error: &rusqlite::Error) -> Error {
    // SQLite does not say why it cannot open a file. If no other can be opened either, that says it.
    let reason = std::fs::File::open("/dev/null").err().map(|error| format!(": {error}")).unwrap_or_default();
    let what = format!("cannot use the catalog {}: {error}{reason}", path.display());
    match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
            Error::fatal(what).remedy("remove it and run `alluvia relocate`, or restore the warehouse from a backup")
        }
        Some(ErrorCode::DatabaseBusy) => Error::transient(what).remedy("end the process that keeps it locked"),
        _ => Error::transient(what).remedy("check the free space, the permissions and the health of that disk"),
    }
}
