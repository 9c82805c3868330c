//! Reaching the server, for both kinds of connection: the choice of TLS, and the session's settings.

use std::time::Duration;

use alluvia_model::{Error, Result};
use mysql_async::{DriverError, IoError, Opts, SslOpts};

use crate::config::Endpoint;
use crate::errors::{Answer, code, code_of, message};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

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
