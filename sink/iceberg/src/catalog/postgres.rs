//! The Postgres database that hosts a catalog.

mod connect;

use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use alluvia_model::{Error, ErrorKind, Located, Result, Secret, root_cause};
use alluvia_postgres_client::{Host, Target};
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};

use super::Database;
use crate::network;

/// Longer than a frozen process can keep a row locked.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Postgres {
    target: Arc<Target>,
    client: Option<Arc<Client>>,
}

impl Postgres {
    /// Does not connect yet. `folder` is where relative paths start.
    pub fn new(url: &Located<Secret>, folder: &Path) -> Result<Self> {
        // The `PG` variables and the files in the home folder are the source's, and must not redirect the catalog.
        let variable = |name: &str| std::env::var(name).ok().filter(|_| ["USER", "LOGNAME"].contains(&name));
        let target =
            Target::parse("`catalog.url`", url.expose(), folder, variable).map_err(|error| error.at(url.line))?;
        Ok(Self { target: target.into(), client: None })
    }

    /// The same database, on a connection of its own.
    pub fn another(&self) -> Self {
        Self { target: self.target.clone(), client: None }
    }

    fn client(&self) -> Result<Arc<Client>> {
        self.client.clone().ok_or_else(|| self.failed("the connection is lost", None))
    }

    /// After anything but the server's own answer, the connection is given up, and its transaction with it.
    fn wait<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = Result<T, tokio_postgres::Error>> + Send + 'static,
    ) -> Result<T> {
        let error = match network::wait(async { tokio::time::timeout(PATIENCE, work).await })? {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => match error.as_db_error() {
                Some(answer) => return Err(self.failed(answer.message(), Some(answer.code()))),
                None => root_cause(&error),
            },
            Err(_) => "it does not answer".to_owned(),
        };
        self.client = None;
        Err(self.failed(&error, None))
    }

    fn failed(&self, why: &str, code: Option<&SqlState>) -> Error {
        let remedy = match code {
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                "let the role create tables in its schema, and change `iceberg_*` and `alluvia_*`"
            }
            _ => "check `catalog.url`, with its password and `sslmode`, and that the server is up",
        };
        Error::transient(format!("cannot use the catalog {self}: {why}")).remedy(remedy)
    }
}

impl Database for Postgres {
    // The source is told to forget what is committed here, so the commit must be on disk whatever the server's default.
    const BEGIN: &str = "
        BEGIN ISOLATION LEVEL READ COMMITTED;
        SET LOCAL idle_in_transaction_session_timeout = '15s';
        SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'";
    const LOCKING: &str = "FOR UPDATE";
    const PAIRS: &str = "json_each_text(CAST(?2 AS json))";
    const IS_SET_UP: &str = "SELECT text 'yes' WHERE to_regclass('alluvia_commands') IS NOT NULL";
    const OWN_TABLES: &str = "
        SELECT pg_advisory_xact_lock(hashtext('alluvia catalog'));
        CREATE UNLOGGED TABLE IF NOT EXISTS alluvia_holders (
            id BIGINT PRIMARY KEY, note TEXT NOT NULL, seen_at TIMESTAMPTZ NOT NULL);
        CREATE TABLE IF NOT EXISTS alluvia_commands (
            id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, pipeline TEXT NOT NULL, token BIGINT NOT NULL,
            command TEXT NOT NULL, reply TEXT);";

    fn ready(&mut self) -> Result<()> {
        if self.client.as_ref().is_some_and(|client| !client.is_closed()) {
            return Ok(());
        }
        let target = self.target.clone();
        let client = network::wait(async move { connect::connect(&target).await })?.map_err(|error| {
            let failure = self.failed(&error.cause.what, None);
            match (error.kind, error.cause.remedy) {
                (ErrorKind::Config, _) => Error::config(failure.cause.what),
                (ErrorKind::Fatal, Some(remedy)) => failure.remedy(remedy),
                _ => failure,
            }
        })?;
        self.client = Some(client.into());
        Ok(())
    }

    fn batch(&mut self, sql: &str) -> Result<()> {
        let (client, sql) = (self.client()?, sql.to_owned());
        self.wait(async move { client.batch_execute(&sql).await })
    }

    fn rows(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>> {
        let (client, sql) = (self.client()?, sql.replace('?', "$"));
        let parameters: Vec<String> = parameters.iter().map(ToString::to_string).collect();
        self.wait(async move {
            let typed: Vec<_> = parameters.iter().map(|it| (it as &(dyn ToSql + Sync), Type::TEXT)).collect();
            let rows = client.query_typed(&sql, &typed).await?;
            rows.iter().map(|row| (0..row.len()).map(|at| row.try_get(at)).collect()).collect()
        })
    }

    fn check_writable(&mut self) -> Result<()> {
        let sql = "SELECT text 'yes' WHERE current_setting('transaction_read_only') = 'off'
                   AND coalesce(has_table_privilege(to_regclass('iceberg_tables'), 'UPDATE'), true)
                   AND coalesce(has_table_privilege(to_regclass('alluvia_leases'), 'UPDATE'),
                                has_schema_privilege(current_schema(), 'CREATE'))";
        if self.rows(sql, &[])?.is_empty() {
            return Err(self.failed("this role cannot write there", Some(&SqlState::INSUFFICIENT_PRIVILEGE)));
        }
        Ok(())
    }

    /// A commit is on disk before anyone sees it.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Display for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let database = &self.target.database;
        match self.target.hosts.first() {
            Some(Host::Tcp { name, port, .. }) => write!(f, "postgres://{name}:{port}/{database}"),
            Some(Host::Socket { folder, port }) => write!(f, "postgres://{}:{port}/{database}", folder.display()),
            None => write!(f, "postgres:///{database}"),
        }
    }
}
