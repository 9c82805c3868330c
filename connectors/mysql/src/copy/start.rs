//! Starting several transactions that see the same data, and learning its place in the log.
//!
//! A transaction is in the binlog before readers see it, so a place read beside a snapshot may be past a transaction
//! that the snapshot lacks. MariaDB tells each snapshot its own place. On MySQL, and where MariaDB is too busy for two
//! snapshots to agree, commits are held off for the moment that it takes to start them.
//!
//! The global read lock does that without waiting for open transactions and cannot deadlock with them. But it queues
//! behind a running statement and stalls writers until that ends, even after it has given up. So it is used only when
//! no statement is lingering. Otherwise the tables are locked, in short attempts that leave nothing behind.

use std::time::Duration;

use alluvia_model::{Error, Result};
use futures::future::try_join_all;

use crate::catalog::{self, Found, TableName};
use crate::connection::Connection;
use crate::errors::{code, code_of, explain, is_denied};
use crate::position::Place;
use crate::server::Server;

pub const RELEASE_TABLE: &str = "ROLLBACK TO SAVEPOINT unlocked";
const BEGIN: &str = "ROLLBACK; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
    START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY; SAVEPOINT unlocked";
const STATEMENTS: &str = "SELECT id, LEFT(info, 1000) FROM information_schema.processlist
    WHERE id <> CONNECTION_ID() AND command IN ('Query', 'Execute') AND info IS NOT NULL AND info NOT LIKE 'COMMIT%'";

const TRIES: u32 = 3;
/// How long writers may queue behind a lock that has not been granted yet.
const LONGEST_WAIT: Duration = Duration::from_millis(300);
const LONGEST_HOLD: Duration = Duration::from_secs(5);
const LINGERING: Duration = Duration::from_millis(50);

pub async fn start(
    server: &Server,
    tables: &[TableName],
    count: usize,
    refused: impl Fn(),
) -> Result<(Place, Vec<Connection>)> {
    let (mut readers, mut locker) =
        tokio::try_join!(try_join_all((0..count).map(|_| server.connect())), server.connect())?;
    if server.is_mariadb
        && let Some(place) = start_unlocked(server, &mut locker, &mut readers).await?
    {
        return Ok((place, readers));
    }
    locker.rows("SET lock_wait_timeout = 1").await?;
    let mut attempt = 0;
    while !lock(server, &mut locker, &mut readers[0], tables, attempt).await? {
        refused();
        attempt += 1;
        if attempt == 2 * TRIES {
            tracing::warn!("the snapshot is waiting for long statements or open transactions on the source to end");
        }
        tokio::time::sleep(LONGEST_WAIT * attempt.min(20)).await;
    }
    let begin = async {
        tokio::try_join!(try_join_all(readers.iter_mut().map(|it| it.rows(BEGIN))), server.log_end(&mut locker))
    };
    let begun = tokio::time::timeout(LONGEST_HOLD, begin).await;
    let (_, place) = begun.map_err(|_| Error::transient("the source took too long to start a snapshot"))??;
    locker.rows("UNLOCK TABLES").await?;
    Ok((place, readers))
}

async fn start_unlocked(server: &Server, other: &mut Connection, readers: &mut [Connection]) -> Result<Option<Place>> {
    let begin = format!("{BEGIN}; SHOW STATUS LIKE 'binlog\\_snapshot\\_%'");
    // The snapshot must not be behind what the stream has read.
    let not_before = server.log_end(other).await?;
    for _ in 0..TRIES {
        let mut places = Vec::new();
        for status in try_join_all(readers.iter_mut().map(|reader| reader.rows(&begin))).await? {
            let [file, offset] = status.as_slice() else { return Ok(None) };
            places.push(Place::new(&file.text(1), offset.number(1))?);
        }
        places.dedup();
        if places.len() == 1 && places[0] >= not_before {
            // XA COMMIT is not ordered with snapshots as other commits are.
            let uses_xa = other.row("SHOW GLOBAL STATUS LIKE 'Com_xa_commit'").await?.number(1) > 0;
            return Ok(places.pop().filter(|_| !uses_xa));
        }
    }
    Ok(None)
}

/// One attempt to hold off all commits to these tables.
async fn lock(
    server: &Server,
    locker: &mut Connection,
    other: &mut Connection,
    tables: &[TableName],
    attempt: u32,
) -> Result<bool> {
    let mut existing = Vec::new();
    let quiet = is_quiet(locker).await?;
    let mut may_lock_all = quiet.is_some();
    if quiet == Some(true) {
        match try_lock(locker, other, "FLUSH NO_WRITE_TO_BINLOG TABLES WITH READ LOCK").await {
            Err(error) if is_denied(&error) => may_lock_all = false,
            // It also waits for locks on tables that are not followed.
            Ok(false) if attempt >= TRIES => {}
            locked => return locked.map_err(explain),
        }
    }
    for (name, found) in catalog::read_families(server, other, tables).await? {
        existing.extend(matches!(found, Found::Table(_)).then_some(name));
    }
    // A read lock yields to every new writer, so on a busy table only a write lock is ever granted.
    let mode = if attempt >= TRIES && attempt % 2 == 1 { "WRITE" } else { "READ" };
    let locks: Vec<_> = existing.iter().map(|name| format!("{} {mode}", name.quoted())).collect();
    if locks.is_empty() {
        return Ok(true);
    }
    match try_lock(locker, other, &format!("LOCK TABLES {}", locks.join(", "))).await {
        Err(error) if may_lock_all && is_denied(&error) => Ok(false),
        // A read-only replica refuses it.
        Err(error) if mode == "WRITE" && code_of(&error).is_some() => Ok(false),
        locked => locked.map_err(explain),
    }
}

/// Whether no statement is taking long, if that can be seen.
async fn is_quiet(connection: &mut Connection) -> Result<Option<bool>> {
    // This fails without PROCESS, where the process list would only leave out other users.
    match connection.try_rows("SELECT 1 FROM information_schema.innodb_trx LIMIT 1").await {
        Err(error) if is_denied(&error) => return Ok(None),
        other => other.map_err(explain)?,
    };
    for _ in 0..TRIES {
        let earlier = connection.rows(STATEMENTS).await?;
        tokio::time::sleep(LINGERING).await;
        let running = connection.rows(STATEMENTS).await?;
        if !running
            .iter()
            .any(|now| earlier.iter().any(|then| [0, 1].iter().all(|at| now.bytes(*at) == then.bytes(*at))))
        {
            return Ok(Some(true));
        }
    }
    Ok(Some(false))
}

/// The server's shortest timeout is a second for each table, so `other` cuts the wait short.
async fn try_lock(locker: &mut Connection, other: &mut Connection, sql: &str) -> Result<bool, mysql_async::Error> {
    let id = locker.0.id();
    let locked = {
        let mut locking = std::pin::pin!(locker.try_rows(sql));
        match tokio::time::timeout(LONGEST_WAIT, &mut locking).await {
            Ok(locked) => locked.map(|_| true),
            Err(_) => {
                other.try_rows(&format!("KILL QUERY {id}")).await?;
                locking.await.map(|_| false)
            }
        }
    };
    let may_pass = [code::LOCK_TIMEOUT, code::DEADLOCK, code::INTERRUPTED, code::NO_SUCH_TABLE];
    match locked {
        Ok(true) => return Ok(true),
        Err(error) if code_of(&error).is_none_or(|code| !may_pass.contains(&code)) => return Err(error),
        _ => {}
    }
    // The lock may have been granted just before the KILL, which may then hit the first try.
    if locker.try_rows("UNLOCK TABLES").await.is_err() {
        locker.try_rows("UNLOCK TABLES").await?;
    }
    Ok(false)
}
