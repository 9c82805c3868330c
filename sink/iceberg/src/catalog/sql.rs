//! Iceberg's SQL catalog, with each pipeline's lease and mailbox beside it.
//!
//! Transactions are few and brief, because a process that is frozen inside one blocks others.

use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Display};
use std::ops::Bound;

use alluvia_model::{Error, Result};
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;

use super::{
    Catalog, CatalogView, CommitFailure, Grant, Mailbox, Move, Pointers, changed_by_another, fenced, not_ours,
};

/// A commit also looks at so many tables that it leaves alone, in turn, to notice what another engine does to them.
const CHECKED_IN_TURN: usize = 64;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL, table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000), previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5) DEFAULT 'TABLE',
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL, property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, namespace, property_key));
    CREATE TABLE IF NOT EXISTS alluvia_leases (pipeline TEXT PRIMARY KEY, token BIGINT NOT NULL, who TEXT NOT NULL);";

const POINTERS: &str = "SELECT table_name, metadata_location FROM iceberg_tables
    WHERE catalog_name = 'alluvia' AND table_namespace = ?1 AND metadata_location IS NOT NULL";

/// A connection whose parameters (`?1`, `?2`) and results are all text.
pub trait Database: Display + Send {
    /// Begins a transaction that writes.
    const BEGIN: &str;
    /// Ends a query whose rows must stay as they are until the transaction ends.
    const LOCKING: &str;
    /// The rows `key` and `value` of the JSON object in `?2`.
    const PAIRS: &str;
    /// Finds a row if the tables exist.
    const IS_SET_UP: &str;
    /// Runs before the shared tables are made, and makes those whose types differ between databases.
    const OWN_TABLES: &str;

    /// Connects again if need be. Never called inside a transaction.
    fn ready(&mut self) -> Result<()>;

    fn batch(&mut self, sql: &str) -> Result<()>;

    fn rows(&mut self, sql: &str, parameters: &[&str]) -> Result<Vec<Vec<String>>>;

    fn check_writable(&mut self) -> Result<()>;

    /// Makes durable whatever a stopped writer committed.
    fn flush(&mut self) -> Result<()>;
}

pub struct SqlCatalog<D> {
    database: Mutex<D>,
    name: String,
    pipeline: String,
    /// The last table that was checked in its turn.
    checked: Mutex<String>,
}

fn number<T: std::str::FromStr>(text: &str) -> Result<T> {
    text.parse().map_err(|_| Error::fatal(format!("the catalog has `{text}` where a number belongs")))
}

fn pairs(rows: Vec<Vec<String>>) -> impl Iterator<Item = (String, String)> {
    rows.into_iter().filter_map(|row| <[String; 2]>::try_from(row).ok()).map(Into::into)
}

impl<D: Database> SqlCatalog<D> {
    pub fn new(database: D, pipeline: &str) -> Self {
        let checked = Mutex::default();
        Self { name: database.to_string(), database: database.into(), pipeline: pipeline.to_owned(), checked }
    }

    pub fn database(&self) -> Result<MutexGuard<'_, D>> {
        let mut database = self.database.lock();
        database.ready().map(|()| database)
    }

    fn transaction<T>(&self, work: impl FnOnce(&mut D) -> Result<T>) -> Result<T, CommitFailure> {
        let mut database = self.database().map_err(CommitFailure::Refused)?;
        let done = database.batch(D::BEGIN).and_then(|()| work(&mut database)).map_err(CommitFailure::Refused);
        let committed = done.and_then(|value| database.batch("COMMIT").map(|()| value).map_err(CommitFailure::Unknown));
        if committed.is_err() {
            // It fails where the transaction has ended already.
            let _ = database.batch("ROLLBACK");
        }
        committed
    }

    fn lease_in(&self, database: &mut D, locking: &str) -> Result<Option<Grant>> {
        let sql = format!("SELECT CAST(token AS TEXT), who FROM alluvia_leases WHERE pipeline = ?1 {locking}");
        let found = pairs(database.rows(&sql, &[&self.pipeline])?).next();
        found.map(|(token, who)| Ok(Grant { token: number(&token)?, who })).transpose()
    }

    fn hold(&self, database: &mut D, grant: &Grant) -> Result<()> {
        if self.lease_in(database, D::LOCKING)?.as_ref() == Some(grant) { Ok(()) } else { Err(fenced()) }
    }

    /// Of the tables that are the keys of a JSON object.
    fn pointers_in(&self, database: &mut D, tables: &serde_json::Value, locking: &str) -> Result<Pointers> {
        let sql = format!("{POINTERS} AND table_name IN (SELECT key FROM {}) {locking}", D::PAIRS);
        Ok(pairs(database.rows(&sql, &[&self.pipeline, &tables.to_string()])?).collect())
    }

    /// Those that this commit looks at, whether or not it changes them.
    fn in_turn<'a>(&self, expected: &'a Pointers, checks_all: bool) -> Vec<&'a String> {
        let count = if checks_all { expected.len() } else { expected.len().min(CHECKED_IN_TURN) };
        let mut checked = self.checked.lock();
        let later = expected.range::<str, _>((Bound::Excluded(checked.as_str()), Bound::Unbounded));
        let names: Vec<_> = later.chain(expected).map(|(name, _)| name).take(count).collect();
        *checked = names.last().map(|name| (*name).clone()).unwrap_or_default();
        names
    }
}

impl<D> Display for SqlCatalog<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl<D: Database> Catalog for SqlCatalog<D> {
    fn is_set_up(&self) -> Result<bool> {
        Ok(!self.database()?.rows(D::IS_SET_UP, &[])?.is_empty())
    }

    fn set_up(&self) -> Result<()> {
        if self.is_set_up()? {
            return Ok(());
        }
        Ok(self.transaction(|database| database.batch(&format!("{} {TABLES}", D::OWN_TABLES)))?)
    }

    fn check(&self) -> Result<()> {
        self.database()?.check_writable()
    }

    fn view(&self) -> Result<Box<dyn CatalogView + '_>> {
        let pointers: Pointers = pairs(self.database()?.rows(POINTERS, &[&self.pipeline])?).collect();
        Ok(Box::new(pointers))
    }

    fn all_metadata(&self, _: &[&str]) -> Result<Vec<String>> {
        let sql = "SELECT metadata_location FROM iceberg_tables WHERE metadata_location IS NOT NULL";
        Ok(self.database()?.rows(sql, &[])?.concat())
    }

    fn check_free(&self, table: &str) -> Result<()> {
        let found = self.pointers_in(&mut *self.database()?, &json!({ table: "" }), "")?;
        if found.is_empty() { Ok(()) } else { Err(not_ours(table)) }
    }

    fn recover(&self, grant: &Grant) -> Result<()> {
        // A transaction that is still on its way has the lease's row locked.
        self.transaction(|database| self.hold(database, grant))?;
        self.database()?.flush()
    }

    fn commit(&self, grant: &Grant, &Move { expected, next, checks_all, .. }: &Move<'_>) -> Result<(), CommitFailure> {
        let checked: BTreeMap<_, _> =
            next.keys().chain(self.in_turn(expected, checks_all)).map(|name| (name, "")).collect();
        let (moved, new): (BTreeMap<_, _>, BTreeMap<_, _>) = next.iter().partition(|it| expected.contains_key(it.0));
        self.transaction(|database| {
            self.hold(database, grant)?;
            let found = self.pointers_in(database, &json!(checked), D::LOCKING)?;
            if let Some(name) = checked.keys().find(|name| found.get(**name) != expected.get(**name)) {
                return Err(changed_by_another(name));
            }
            if expected.is_empty() {
                let sql = "INSERT INTO iceberg_namespace_properties VALUES ('alluvia', ?1, 'exists', 'true')
                           ON CONFLICT DO NOTHING";
                database.rows(sql, &[&self.pipeline])?;
            }
            // One statement moves any number of tables. Those that exist are locked, so each of them conflicts.
            let update = "ON CONFLICT (catalog_name, table_namespace, table_name) DO UPDATE
                          SET previous_metadata_location = iceberg_tables.metadata_location,
                              metadata_location = excluded.metadata_location";
            for (tables, on_conflict) in [(&moved, update), (&new, "")].into_iter().filter(|it| !it.0.is_empty()) {
                let sql = format!(
                    "INSERT INTO iceberg_tables (catalog_name, table_namespace, table_name, metadata_location)
                     SELECT 'alluvia', ?1, key, value FROM {} WHERE true {on_conflict}",
                    D::PAIRS
                );
                database.rows(&sql, &[&self.pipeline, &json!(tables).to_string()])?;
            }
            Ok(())
        })
    }

    fn lease(&self) -> Result<Option<Grant>> {
        self.lease_in(&mut *self.database()?, "")
    }

    fn take_lease(&self, previous: Option<&Grant>, grant: &Grant) -> Result<bool> {
        let (previous, token) = (previous.map_or(0, |it| it.token).to_string(), grant.token.to_string());
        Ok(self.transaction(|database| {
            let sql = "INSERT INTO alluvia_leases VALUES (?1, CAST(?2 AS BIGINT), ?3)
                       ON CONFLICT (pipeline) DO UPDATE SET token = excluded.token, who = excluded.who
                       WHERE alluvia_leases.token = CAST(?4 AS BIGINT) RETURNING who";
            if database.rows(sql, &[&self.pipeline, &token, &grant.who, &previous])?.is_empty() {
                return Ok(false);
            }
            let sql =
                "DELETE FROM alluvia_commands WHERE pipeline = ?1 AND (reply IS NULL OR token < CAST(?2 AS BIGINT))";
            database.rows(sql, &[&self.pipeline, &previous]).map(|_| true)
        })?)
    }

    fn mailbox(&self) -> &dyn Mailbox {
        self
    }
}

impl<D: Database> Mailbox for SqlCatalog<D> {
    fn post(&self, token: u64, command: &str) -> Result<i64> {
        let sql = "INSERT INTO alluvia_commands (pipeline, token, command) VALUES (?1, CAST(?2 AS BIGINT), ?3)
                   RETURNING CAST(id AS TEXT)";
        number(&self.database()?.rows(sql, &[&self.pipeline, &token.to_string(), command])?.concat().concat())
    }

    fn commands(&self, token: u64, seen: &HashSet<i64>) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT CAST(id AS TEXT) AS text, command FROM alluvia_commands
                   WHERE pipeline = ?1 AND token = CAST(?2 AS BIGINT) AND reply IS NULL ORDER BY id";
        let rows = pairs(self.database()?.rows(sql, &[&self.pipeline, &token.to_string()])?);
        let mut commands = rows.map(|(id, command)| Ok((number(&id)?, command))).collect::<Result<Vec<_>>>()?;
        commands.retain(|(id, _)| !seen.contains(id));
        Ok(commands)
    }

    fn set_reply(&self, id: i64, reply: &str) -> Result<()> {
        let sql = "UPDATE alluvia_commands SET reply = ?2 WHERE id = CAST(?1 AS BIGINT)";
        self.database()?.rows(sql, &[&id.to_string(), reply]).map(drop)
    }

    fn reply(&self, id: i64) -> Result<Option<String>> {
        let sql = "SELECT reply FROM alluvia_commands WHERE id = CAST(?1 AS BIGINT) AND reply IS NOT NULL";
        Ok(self.database()?.rows(sql, &[&id.to_string()])?.concat().pop())
    }

    fn remove(&self, id: i64) -> Result<()> {
        self.database()?
            .rows("DELETE FROM alluvia_commands WHERE id = CAST(?1 AS BIGINT)", &[&id.to_string()])
            .map(drop)
    }
}
