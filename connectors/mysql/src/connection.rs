//! Connections for queries, with pinned session settings.

use std::time::Duration;

use alluvia_model::{Error, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, Opts, Row, Value};

use crate::config::Endpoint;
use crate::dial::{SESSION, reach, within_connect_timeout};
use crate::errors::{Answer, code, code_of, explain};
use crate::wire;

/// The time allowed to anything but a read of a table's rows.
const QUERY_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Connection(pub Conn);

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        within_connect_timeout(endpoint, async {
            let mut connection = Self(reach(endpoint, log_in).await?);
            connection.rows(&SESSION.join("; ")).await.map(|_| connection)
        })
        .await
    }

    /// Runs one or more statements, and gives the rows of all of them.
    pub async fn try_raw(&mut self, sql: &str) -> Answer<Vec<Row>> {
        let run = async {
            let (mut result, mut rows) = (self.0.query_iter(sql).await?, Vec::new());
            while !result.is_empty() {
                rows.extend(result.collect::<Row>().await?);
            }
            result.drop_result().await.map(|()| rows)
        };
        let timed_out = |_| std::io::Error::from(std::io::ErrorKind::TimedOut);
        tokio::time::timeout(QUERY_TIMEOUT, run).await.map_err(timed_out)?
    }

    pub async fn try_rows(&mut self, sql: &str) -> Answer<Vec<TextRow>> {
        self.try_raw(sql).await.map(|rows| rows.into_iter().map(TextRow).collect())
    }

    pub async fn rows(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        self.try_rows(sql).await.map_err(explain)
    }

    /// `None` if the server answers with an error, as it does where it lacks a feature or the user a right.
    pub async fn rows_unless_refused(&mut self, sql: &str) -> Result<Option<Vec<TextRow>>> {
        match self.try_rows(sql).await {
            Err(error) if code_of(&error).is_some() => Ok(None),
            rows => rows.map(Some).map_err(explain),
        }
    }

    pub async fn row(&mut self, sql: &str) -> Result<TextRow> {
        self.rows(sql).await?.pop().ok_or_else(|| Error::transient(format!("the source gave no row for {sql}")))
    }
}

/// The library drops a zero byte at the end of an `ed25519` nonce, so one such login in 256 is denied. The binlog's own
/// login tells that from a wrong password.
async fn log_in(options: Opts) -> Answer<Conn> {
    for _ in 0..3 {
        match Conn::new(options.clone()).await {
            Err(error) if code_of(&error) == Some(code::LOGIN_DENIED) => drop(wire::log_in(options.clone()).await?),
            other => return other,
        }
    }
    Conn::new(options).await
}

/// A row of the text protocol, in which NULL and a missing column read as empty.
pub struct TextRow(Row);

impl TextRow {
    pub fn bytes(&self, at: usize) -> &[u8] {
        if let Some(Value::Bytes(bytes)) = self.0.as_ref(at) { bytes } else { &[] }
    }

    pub fn text(&self, at: usize) -> String {
        String::from_utf8_lossy(self.bytes(at)).into_owned()
    }

    /// Whether a column of one of these names has the text.
    pub fn says(&self, names: &[&str], text: &str) -> bool {
        let is_named = |at: &usize| names.contains(&self.0.columns_ref()[*at].name_str().as_ref());
        (0..self.0.len()).filter(is_named).any(|at| self.text(at) == text)
    }

    pub fn number(&self, at: usize) -> u64 {
        self.text(at).parse().unwrap_or_default()
    }
}

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// In hexadecimal, which no setting of the server can read as anything but a value.
pub fn text_literal(text: &str) -> String {
    format!("_utf8mb4 x'{}'", hex::encode(text))
}
