//! Connections with pinned session settings, and the server's errors in our words.

use std::time::Duration;

use alluvia_model::{Error, Result};
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, IoError, Opts, Row, SslOpts, Value};

use crate::config::Endpoint;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The time allowed to anything but a read of a table's rows.
const QUERY_TIMEOUT: Duration = Duration::from_secs(600);

/// Text arrives in each column's own character set and times in UTC, as they do in the binlog. The server's timeouts
/// are long because a reader that the pipeline holds back reads nothing meanwhile. A key that the server generated is
/// in the binlog, so the catalog must show it.
pub const SESSION: [&str; 2] = [
    "SET NAMES utf8mb4",
    "SET character_set_results = NULL, time_zone = '+00:00', sql_mode = '',
    sql_quote_show_create = 1, autocommit = 1, sql_select_limit = 18446744073709551615, sql_big_selects = 1,
    sql_auto_is_null = 0, lock_wait_timeout = 60, wait_timeout = 604800, net_write_timeout = 86400
    /*!50708 , max_execution_time = 0 */ /*!80003 , information_schema_stats_expiry = 0 */
    /*!80030 , show_gipk_in_create_table_and_information_schema = 1 */
    /*M! , max_statement_time = 0, idle_transaction_timeout = 0 */",
];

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

pub struct Connection(pub Conn);

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        within_connect_timeout(endpoint, async {
            let mut connection = Self(reach(endpoint, Conn::new).await?);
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

/// Has `log_in` try the options that `ssl-mode` allows, the safest first.
pub async fn reach<T, F: Future<Output = Answer<T>>>(endpoint: &Endpoint, log_in: impl Fn(Opts) -> F) -> Result<T> {
    let with = |tls: Option<SslOpts>| Opts::from(endpoint.options.clone().ssl_opts(tls));
    let tls = match log_in(with(endpoint.tls.clone())).await {
        Err(error) if endpoint.is_tls_optional && lacks_usable_tls(&error) => None,
        Err(error) if endpoint.tls.as_ref().is_some_and(SslOpts::skip_domain_validation) => {
            let name = certified_name(&error).ok_or_else(|| refusal(error))?;
            endpoint.tls.clone().map(|tls| tls.with_danger_tls_hostname_override(Some(name)))
        }
        other => return other.map_err(refusal),
    };
    log_in(with(tls)).await.map_err(refusal)
}

pub async fn within_connect_timeout<T>(endpoint: &Endpoint, connect: impl Future<Output = Result<T>>) -> Result<T> {
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
    let connected = connected.unwrap_or_else(|_| Err(Error::transient("no answer")));
    connected.map_err(|error| error.within(format!("cannot connect to {}", endpoint.address)))
}

/// An older server may have only protocols, or only a form of certificate, that are no longer accepted.
fn lacks_usable_tls(error: &mysql_async::Error) -> bool {
    match error {
        mysql_async::Error::Io(IoError::Io(cause)) => cause.kind() == std::io::ErrorKind::InvalidData,
        other => matches!(other, mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)),
    }
}

/// The library checks the host name even when it is told not to. So `verify_ca` tries again with a name that the
/// certificate has, and the chain is verified as before.
fn certified_name(error: &mysql_async::Error) -> Option<String> {
    let text = message(error);
    let (_, name) = text.split_once("DnsName(\"").or_else(|| text.split_once("IpAddress("))?;
    Some(name.split(['"', ')']).next()?.replace('*', "any"))
}

fn refusal(error: mysql_async::Error) -> Error {
    use code::*;
    use std::io::ErrorKind::{InvalidData, NotFound};
    let remedy = match (&error, code_of(&error)) {
        (_, Some(LOGIN_DENIED | LOGIN_DENIED_WITHOUT_PASSWORD | HOST_DENIED)) => {
            "check the user and the password in `source.url`, and the hosts that the user may come from"
        }
        (_, Some(DATABASE_DENIED | NO_SUCH_DATABASE)) => "check the database in `source.url`, and GRANT SELECT on it",
        (_, Some(TLS_REQUIRED)) => "use `ssl-mode=required` or stricter in `source.url`",
        (mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer), _) => {
            "turn TLS on in the server, or lower `ssl-mode` in `source.url`"
        }
        (mysql_async::Error::Driver(DriverError::UnknownAuthPlugin { .. }), _) => {
            "have the user log in with `caching_sha2_password`, `mysql_native_password` or `ed25519`"
        }
        (mysql_async::Error::Io(IoError::Tls(_)), _) => "check `ssl-ca`, `ssl-cert` and `ssl-key` in `source.url`",
        (mysql_async::Error::Io(IoError::Io(cause)), _) if cause.kind() == InvalidData => {
            "check the host name, `ssl-mode` and `ssl-ca` in `source.url`"
        }
        (mysql_async::Error::Io(IoError::Io(cause)), _) if cause.kind() == NotFound => {
            return Error::transient(message(&error)).remedy("check the files and the socket named in `source.url`");
        }
        _ => return Error::transient(message(&error)),
    };
    Error::fatal(message(&error)).remedy(remedy)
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
