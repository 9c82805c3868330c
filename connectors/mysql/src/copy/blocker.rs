//! Naming what keeps a snapshot waiting. No statement's text is shown, as it may hold masked values.

use alluvia_model::{Cause, Result};

use super::blocking::awaited;
use crate::catalog::TableName;
use crate::connection::{Connection, TextRow};
use crate::errors::{code, code_of, explain};
use crate::server::Server;

/// A prepared transaction whose connection has gone has the thread 0.
const OLDEST_WRITER: &str = "SELECT trx_mysql_thread_id, trx_started FROM information_schema.innodb_trx
    WHERE trx_rows_modified > 0 ORDER BY trx_started LIMIT 1";
const LONGEST_STATEMENT: &str = "SELECT id, time FROM information_schema.processlist
    WHERE id <> CONNECTION_ID() AND command IN ('Query', 'Execute') AND time > 0 ORDER BY time DESC LIMIT 1";

/// An open transaction is in the way only of some ways to start a snapshot, so it is named only if `is_refused` says
/// that a snapshot has just failed to get its lock.
pub async fn blocker(server: &Server, tables: &[TableName], is_refused: bool) -> Result<Option<Cause>> {
    let mut connection = server.connect().await?;
    let locked = locked_table(server, &mut connection, tables).await?;
    if locked.is_none() && !is_refused {
        return Ok(None);
    }
    let holder = holder(&mut connection).await?;
    let lock = "find the connection with SHOW PROCESSLIST, and let it finish or end it with KILL";
    Ok(Some(match (locked, holder) {
        (Some(name), Some(holder)) => {
            Cause { what: format!("{name} is locked at the source, perhaps because {}", holder.what), ..holder }
        }
        (Some(name), None) => Cause::new(format!("{name} is locked at the source by LOCK TABLES or a migration"), lock),
        (None, Some(holder)) => holder,
        (None, None) => Cause::new(
            "an open transaction or a lock at the source keeps the snapshot from starting",
            format!("{lock}; XA RECOVER lists the prepared transactions, which have no connection"),
        ),
    }))
}

/// One that cannot be read now. Only those that are in use or waited for are tried.
async fn locked_table(server: &Server, connection: &mut Connection, tables: &[TableName]) -> Result<Option<TableName>> {
    let in_use = connection.rows("SET lock_wait_timeout = 1; SHOW OPEN TABLES WHERE In_use > 0").await?;
    let mut suspects = awaited(server, connection, tables).await?;
    let in_use = in_use.iter().map(|row| server.table_name(&row.text(0), &row.text(1)));
    suspects.extend(in_use.filter(|name| tables.contains(name)));
    for name in suspects {
        match connection.try_rows(&format!("SELECT 1 FROM {} LIMIT 0", name.quoted())).await {
            Err(error) if code_of(&error) == Some(code::LOCK_TIMEOUT) => return Ok(Some(name)),
            Err(error) if code_of(&error).is_none() => return Err(explain(error)),
            _ => {}
        }
    }
    Ok(None)
}

/// The likeliest holder of a lock, among what this user may see.
async fn holder(connection: &mut Connection) -> Result<Option<Cause>> {
    if let Some(prepared) = connection.rows_unless_refused("XA RECOVER").await?.unwrap_or_default().first() {
        let id = xid(prepared);
        return Ok(Some(Cause::new(
            format!("the XA transaction {id} is prepared and holds its locks"),
            format!("end it at the source with XA COMMIT {id} or XA ROLLBACK {id}"),
        )));
    }
    if let Some(writer) = connection.rows_unless_refused(OLDEST_WRITER).await?.unwrap_or_default().first() {
        return Ok(Some(match (writer.number(0), writer.text(1)) {
            (0, since) => Cause::new(
                format!("an XA transaction from {since} is prepared and holds its locks"),
                "find it with XA RECOVER, and end it with XA COMMIT or XA ROLLBACK",
            ),
            (id, since) => Cause::new(
                format!("connection {id} has had a transaction open since {since}"),
                format!("let it commit, or end it with KILL {id}, or with XA ROLLBACK if it is prepared"),
            ),
        }));
    }
    Ok(connection.rows(LONGEST_STATEMENT).await?.first().map(|statement| {
        let (id, seconds) = (statement.number(0), statement.number(1));
        Cause::new(
            format!("connection {id} has been in one statement for {seconds} s"),
            format!("let it finish, or end it with KILL {id}"),
        )
    }))
}

/// A row of `XA RECOVER`, as `XA COMMIT` takes it.
fn xid(row: &TextRow) -> String {
    let data = row.bytes(3);
    let (global, branch) = data.split_at(data.len().min(row.number(1) as usize));
    let spell = |part: &[u8]| match str::from_utf8(part) {
        Ok(text) if text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte)) => {
            format!("'{text}'")
        }
        _ => format!("X'{}'", hex::encode(part)),
    };
    format!("{},{},{}", spell(global), spell(branch), row.text(0))
}
