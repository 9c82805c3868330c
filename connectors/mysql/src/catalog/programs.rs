//! Where the use of a table or a routine leads: through its triggers, its query or its body.

use alluvia_model::Result;
use mysql_async::prelude::Queryable;

use super::{ENGINES, TableName};
use crate::connection::{Connection, TextRow, quote, text_literal};
use crate::errors::{code, code_of, explain};
use crate::server::Server;
use crate::sql::{Use, Uses, parse_program};

pub enum Leads {
    To(Uses),
    /// It calls one of the server's own functions, which no statement can redefine.
    Nowhere,
    /// This user cannot see what it is, or whether it has triggers. The text says so.
    Hidden(String),
    Unknown(String),
}

pub async fn leads(server: &Server, connection: &mut Connection, used: &Use) -> Result<Leads> {
    match used {
        Use::Read(name) => through_table(server, connection, name, false).await,
        Use::Write(name) => through_table(server, connection, name, true).await,
        Use::Function(_, Some(spelling)) if is_built_in(connection, spelling).await? => Ok(Leads::Nowhere),
        Use::Function(name, _) => through_program(server, connection, "FUNCTION", name).await,
        Use::Procedure(name) => through_program(server, connection, "PROCEDURE", name).await,
    }
}

/// The call is only prepared. A stored function takes one number of arguments, so it fails for at least one of two.
async fn is_built_in(connection: &mut Connection, spelling: &str) -> Result<bool> {
    for arguments in ["", "NULL"] {
        match connection.0.prep(format!("SELECT {spelling}({arguments})")).await {
            Ok(statement) => connection.0.close(statement).await.map_err(explain)?,
            Err(error) => match code_of(&error) {
                Some(code) if code::BAD_CALL.contains(&code) => {}
                Some(_) => return Ok(false),
                None => return Err(explain(error)),
            },
        }
    }
    Ok(true)
}

async fn through_table(server: &Server, connection: &mut Connection, name: &TableName, writes: bool) -> Result<Leads> {
    // A change of its triggers holds its lock until it is logged, and the definition waits for that lock.
    let triggers = if writes { triggers(connection, name).await? } else { Some(Vec::new()) };
    let definition = match connection.try_rows(&format!("SHOW CREATE TABLE {}", name.quoted())).await {
        Ok(mut rows) => rows.pop(),
        Err(error) => match code_of(&error) {
            // It is the name of a subquery, or a statement in the log has dropped it since.
            Some(code::NO_SUCH_TABLE | code::NO_SUCH_DATABASE) if !writes => return Ok(Leads::To(Uses::new())),
            Some(_) => None,
            None => return Err(explain(error)),
        },
    };
    let Some(row) = definition else {
        return Ok(Leads::Hidden(format!("{name} is gone, or this user lacks SELECT or SHOW VIEW on it")));
    };
    let text = row.text(1);
    if !text.starts_with("CREATE TABLE") {
        let written =
            |used| if let (Use::Read(table), true) = (&used, writes) { Use::Write(table.clone()) } else { used };
        let uses = read_program(server, name, &row, 1, "").map(|uses| uses.into_iter().map(written).collect());
        return Ok(uses.map_or_else(|| unreadable(name), Leads::To));
    }
    let engine = text.split_once("\n) ENGINE=").and_then(|(_, rest)| rest.split_whitespace().next());
    if writes && !engine.is_some_and(|engine| ENGINES.contains(&engine.to_lowercase().as_str())) {
        return Ok(Leads::Unknown(format!("the engine of {name} may write to other tables")));
    }
    let Some(triggers) = triggers else {
        return Ok(Leads::Hidden(format!("this user needs TRIGGER on {name} to see whether it has triggers")));
    };
    let mut all = Uses::new();
    for trigger in triggers {
        match through_program(server, connection, "TRIGGER", &trigger).await? {
            Leads::To(uses) => all.extend(uses),
            _ => return Ok(unreadable(&trigger)),
        }
    }
    Ok(Leads::To(all))
}

/// `None` unless this user is sure to be shown them.
async fn triggers(connection: &mut Connection, table: &TableName) -> Result<Option<Vec<TableName>>> {
    let grants: Vec<_> = connection.rows("SHOW GRANTS").await?.iter().map(|row| row.text(0)).collect();
    let mut scopes = vec![format!("{}.*", quote(&table.database)), table.quoted()];
    scopes.push(scopes[0].replace('_', "\\_"));
    // A right on everything may have been revoked in part.
    scopes.extend(grants.iter().all(|grant| !grant.starts_with("REVOKE")).then(|| "*.*".to_owned()));
    let shows_them = |grant: &String| {
        grant.strip_prefix("GRANT ").and_then(|grant| grant.split_once(" ON ")).is_some_and(|(rights, on)| {
            rights.split(", ").any(|right| ["TRIGGER", "ALL PRIVILEGES"].contains(&right))
                && scopes.iter().any(|scope| on.starts_with(&format!("{scope} TO ")))
        })
    };
    if !grants.iter().any(shows_them) {
        return Ok(None);
    }
    let sql = format!(
        "SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = {} AND event_object_table = {}",
        text_literal(&table.database),
        text_literal(&table.table)
    );
    let name = |row: &TextRow| TableName { database: table.database.clone(), table: row.text(0) };
    Ok(Some(connection.rows(&sql).await?.iter().map(name).collect()))
}

async fn through_program(server: &Server, connection: &mut Connection, kind: &str, name: &TableName) -> Result<Leads> {
    let rows = connection.rows_unless_refused(&format!("SHOW CREATE {kind} {}", name.quoted())).await?;
    Ok(match rows.unwrap_or_default().pop().filter(|row| !row.bytes(2).is_empty()) {
        Some(row) => read_program(server, name, &row, 2, &row.text(1)).map_or_else(|| unreadable(name), Leads::To),
        None => Leads::Hidden(format!("{name} is gone, or this user may not read its body")),
    })
}

/// The row has the text in the column `at`, and then the character set that it is in.
fn read_program(server: &Server, name: &TableName, row: &TextRow, at: usize, sql_mode: &str) -> Option<Uses> {
    let text = str::from_utf8(row.bytes(at)).ok().filter(|it| it.is_ascii() || row.text(at + 1).starts_with("utf8"))?;
    parse_program(text, &name.database, server.dialect().under(sql_mode))
}

fn unreadable(name: &TableName) -> Leads {
    Leads::Unknown(format!("it is not clear which tables {name} uses"))
}
