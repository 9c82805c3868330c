//! A statement in the binlog, with the session settings that decide what its text means.

use alluvia_model::Result;

use super::{Event, kind};
use crate::bytes::{Cursor, Decoded, signed};
use crate::connection::text_literal;
use crate::server::Server;
use crate::sql::{Clause, Dialect, Repertoire, Statement};

/// In an event's flags: the statement used a temporary table, which may hide a real one of the same name.
const THREAD_SPECIFIC: u16 = 4;

/// Its text may hold passwords and masked values, so it is never shown.
pub struct Query {
    database: String,
    pub text: Vec<u8>,
    sql_mode: u64,
    /// The number of a collation whose character set the text is in.
    client_collation: u64,
    connection_collation: u64,
    /// The session's, if the statement used it.
    time_zone: Option<String>,
    /// The second in which it ended, by this server's clock.
    pub ended: u64,
    /// It failed part of the way, or may have meant a temporary table.
    is_doubtful: bool,
}

impl Query {
    pub fn parse(event: &Event) -> Decoded<Self> {
        let kind = event.header().event_type_raw();
        let mut body = Cursor(event.data());
        let (_thread, duration) = (body.take(4)?, signed(body.take(4)?));
        let ended = u64::from(event.header().timestamp()) + duration.max(0).unsigned_abs();
        let (database_bytes, error, status_bytes) = (body.byte()?, body.number(2)?, body.number(2)?);
        if kind == kind::EXECUTE_LOAD_QUERY {
            let _file = body.take(13)?;
        }
        let mut status = Cursor(body.take(status_bytes as usize)?);
        let database = String::from_utf8_lossy(body.take(database_bytes.into())?).into_owned();
        let _terminator = body.byte()?;
        let text = if kind == kind::MARIADB_COMPRESSED_QUERY { body.inflate()? } else { body.0.to_vec() };

        // The settings have no lengths, and both servers write those that matter here first.
        let (mut sql_mode, mut client_collation, mut connection_collation) = (0, 0, 0);
        let mut time_zone = None;
        while let Ok(code) = status.byte() {
            match code {
                0 | 3 => drop(status.take(4)?),
                1 => sql_mode = status.number(8)?,
                6 => drop(status.sized(1)?),
                4 => {
                    (client_collation, connection_collation) = (status.number(2)?, status.number(2)?);
                    let _server_collation = status.take(2)?;
                }
                5 => {
                    time_zone = Some(String::from_utf8_lossy(status.sized(1)?).into_owned());
                    break;
                }
                _ => break,
            }
        }
        let is_doubtful = error != 0 || event.header().flags_raw() & THREAD_SPECIFIC != 0;
        Ok(Self { database, text, sql_mode, client_collation, connection_collation, time_zone, ended, is_doubtful })
    }

    pub async fn read(&self, server: &Server) -> Result<Statement> {
        let client = server.charsets.of_collation(server, self.client_collation).await?;
        let connection = server.charsets.of_collation(server, self.connection_collation).await?;
        let literals = Repertoire::between(&client, &connection);
        let mut scratch = String::new();
        let text = if self.text.is_ascii() {
            str::from_utf8(&self.text).ok()
        } else {
            server.charsets.named(server, &client).await?.decode(&self.text, &mut scratch)
        };
        let is_doubtful = self.is_doubtful || text.is_none();
        let text = text.map_or_else(|| String::from_utf8_lossy(&self.text), Into::into);
        let dialect = Dialect { sql_mode: self.sql_mode, literals, ..server.dialect() };
        let mut statement = Statement::parse(&text, &self.database, dialect, is_doubtful);
        if let (Statement::Alter { clauses, .. }, Some(zone)) = (&mut statement, &self.time_zone) {
            convert_defaults(server, clauses, zone).await?;
        }
        Ok(statement)
    }
}

/// Has the server say which instants the defaults of new `TIMESTAMP` columns are, as only it has its zones' rules.
async fn convert_defaults(server: &Server, clauses: &mut [Clause], zone: &str) -> Result<()> {
    for clause in clauses {
        let Clause::Add { column, .. } = clause else { continue };
        let Some((local, digits)) = column.local_default() else { continue };
        let (local, zone) = (text_literal(local), text_literal(zone));
        let sql = format!("SELECT CAST(CONVERT_TZ({local}, {zone}, '+00:00') AS DATETIME({digits}))");
        column.set_default_instant(server.connect().await?.row(&sql).await?.text(0));
    }
    Ok(())
}
