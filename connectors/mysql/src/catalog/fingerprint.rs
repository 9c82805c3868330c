//! What the catalog shows of a table that was replaced with no word in the log, as by a dump that sets `sql_log_bin = 0`.
//!
//! A table that is made again, emptied or rebuilt has a new time of creation or new files. A statement in the log
//! explains such a change, and any other is unlogged. The time of the last write is heeded only while a replaced table
//! may still be filling, since writes that end up changing nothing move it too.

use std::collections::{BTreeSet, HashMap};

use alluvia_model::{LogPoint, Result};
use serde::{Deserialize, Serialize};

use super::TableName;
use crate::connection::{Connection, text_literal};
use crate::server::Server;

/// The catalog's times and the log's are each cut to whole seconds.
const SLACK_SECONDS: u64 = 2;
/// A write of the last second reads as 0, because another may follow with the same time.
const TIMES: &str = "SELECT table_schema, table_name, FLOOR(UNIX_TIMESTAMP(create_time)),
    IF(create_time > NOW() - INTERVAL 1 DAY,
        FLOOR(UNIX_TIMESTAMP(update_time)) * (update_time < NOW() - INTERVAL 1 SECOND), NULL),
    create_time >= NOW() - INTERVAL 1 SECOND
    FROM information_schema.tables";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub created: u64,
    /// The sum of InnoDB's numbers for the table and its partitions, if the server shows them.
    pub storage: Option<u64>,
    /// Of a table that is less than a day old, if the server remembers a write.
    pub written: Option<u64>,
    /// It was taken within a second of `created`, so a later `ALTER TABLE` may have left the same one.
    #[serde(default)]
    pub is_early: bool,
}

impl Fingerprint {
    pub fn is_of_same_files(&self, other: &Self) -> bool {
        (self.created, self.storage) == (other.created, other.storage)
    }
}

/// What is known of one table's storage on this server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StorageState {
    /// `None` if a statement in the log may have changed it since.
    seen: Option<Fingerprint>,
    /// The last such statement, with the second in which it ended.
    logged: Option<(LogPoint, u64)>,
    /// It was replaced unlogged, and the log has had no rows for it since.
    pub may_be_filling: bool,
}

impl StorageState {
    pub fn note_statement(&mut self, point: LogPoint, ended: u64) {
        (self.seen, self.logged) = (None, Some((point, ended)));
    }

    pub fn look_again(&mut self) {
        self.seen.iter_mut().for_each(|seen| seen.is_early = true);
    }

    pub fn has_statement_from(&self, from: LogPoint) -> bool {
        self.logged.is_some_and(|(point, _)| point >= from)
    }

    /// Whether the fingerprint tells nothing new.
    pub fn expects(&self, now: &Fingerprint) -> bool {
        self.seen.is_some_and(|seen| !seen.is_early && seen.is_of_same_files(now) && !self.is_written_since(&seen, now))
    }

    fn is_written_since(&self, seen: &Fingerprint, now: &Fingerprint) -> bool {
        self.may_be_filling && now.written.is_some() && now.written != seen.written
    }

    /// Takes a fingerprint that is later than every statement noted, and says whether it shows an unlogged change.
    /// Without `has_dictionary` the time of creation is a file's, which a change of its owner moves too.
    pub fn take(&mut self, now: Fingerprint, has_dictionary: bool) -> bool {
        let is_changed = match self.seen.replace(now) {
            None => self.logged.is_some_and(|(_, ended)| now.created > ended + SLACK_SECONDS),
            Some(seen) if self.is_written_since(&seen, &now) => true,
            Some(seen) => match seen.storage.zip(now.storage) {
                Some((was, is)) => was != is || (has_dictionary && seen.created != now.created),
                None => seen.created != now.created,
            },
        };
        self.may_be_filling |= is_changed;
        is_changed
    }
}

/// A table that the catalog does not list has none.
pub async fn fingerprints<'a>(
    server: &Server,
    connection: &mut Connection,
    names: impl IntoIterator<Item = &'a TableName>,
) -> Result<HashMap<TableName, Fingerprint>> {
    let (databases, tables): (BTreeSet<_>, BTreeSet<_>) =
        names.into_iter().map(|name| (text_literal(&name.database), text_literal(&name.table))).unzip();
    if tables.is_empty() {
        return Ok(HashMap::new());
    }
    let [databases, tables] = [databases, tables].map(|names| Vec::from_iter(names).join(", "));
    let sql = format!("{TIMES} WHERE table_schema IN ({databases}) AND table_name IN ({tables})");
    let (times, storage) = (connection.rows(&sql).await?, storage(server, connection).await?);
    let fingerprints = times.iter().map(|row| {
        let name = server.table_name(&row.text(0), &row.text(1));
        let (created, storage, written) = (row.number(2), storage.get(&name).copied(), row.text(3).parse().ok());
        (name, Fingerprint { created, storage, written, is_early: row.number(4) != 0 })
    });
    Ok(fingerprints.collect())
}

async fn storage(server: &Server, connection: &mut Connection) -> Result<HashMap<TableName, u64>> {
    let sql = if server.has_dictionary() {
        "SELECT name, space FROM information_schema.innodb_tablespaces_brief"
    } else {
        "SELECT name, table_id FROM information_schema.innodb_sys_tables"
    };
    let mut sums: HashMap<_, u64> = HashMap::new();
    for row in connection.rows_unless_refused(sql).await?.unwrap_or_default() {
        // A name with other escapes matches no table, which is then known by its time alone.
        let path = row.text(0).replace("@002d", "-").replace("#P#", "#p#");
        if let Some((database, table)) = path.split("#p#").next().and_then(|path| path.split_once('/')) {
            let sum = sums.entry(server.table_name(database, table)).or_default();
            *sum = sum.wrapping_add(row.number(1));
        }
    }
    Ok(sums)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_that_was_seen_in_the_second_of_its_creation_is_looked_at_again() {
        let later = Fingerprint { created: 100, storage: Some(1), written: None, is_early: false };
        let mut storage = StorageState::default();
        assert!(!storage.take(Fingerprint { is_early: true, ..later }, true));
        assert!(!storage.expects(&later));
        assert!(!storage.take(later, true), "the look alone is no change");
        assert!(storage.expects(&later));
    }
}
