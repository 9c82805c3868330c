//! From a [`Target`] to a session: authentication, and pinned settings.

use alluvia_model::{Context, Error, ErrorKind, Result};
use alluvia_postgres_client::{Binding, Host, Target, Transport, first_host, with_transport};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::frontend;

use super::characters::encoding_named;
use super::{Connection, Fault, malformed};

/// These outrank the server's, the database's and the role's settings, and the URL's `options`.
const PINNED: [(&str, &str); 20] = [
    // The text of values, which must be the same in the copy and the log.
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO, YMD"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("search_path", "pg_catalog"),
    ("quote_all_identifiers", "off"),
    ("standard_conforming_strings", "on"),
    // A row policy becomes an error instead of a silent filter.
    ("row_security", "off"),
    ("statement_timeout", "0"),
    ("lock_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("wal_sender_timeout", "60s"),
    // A marker must be flushed to be decoded, and must not wait for a standby.
    ("synchronous_commit", "local"),
    ("default_transaction_read_only", "off"),
    ("default_transaction_isolation", "read committed"),
    ("max_parallel_workers_per_gather", "0"),
    ("jit", "off"),
    ("client_min_messages", "error"),
];

#[derive(Clone, Copy)]
pub enum Purpose<'a> {
    Sql,
    Replication { application_name: &'a str },
}

/// Connects to the first host that is a primary.
pub async fn connect(target: &Target, purpose: Purpose<'_>) -> Result<Connection> {
    first_host(target, |host| async move {
        let mut connection = with_transport(target, host, |transport| log_in(target, host, purpose, transport)).await?;
        settle(&mut connection).await?;
        Ok(connection)
    })
    .await
}

async fn log_in(target: &Target, host: &Host, purpose: Purpose<'_>, transport: Transport) -> Result<Connection> {
    let mut parameters = vec![("user", target.user.as_str()), ("database", &target.database)];
    parameters.extend(target.options.as_deref().map(|options| ("options", options)));
    parameters.extend(PINNED);
    match purpose {
        Purpose::Sql => parameters.push(("application_name", &target.application_name)),
        Purpose::Replication { application_name } => {
            parameters.extend([("application_name", application_name), ("replication", "database")]);
        }
    }
    let mut connection = Connection::over(transport.socket, host.clone());
    connection.writer.send(|out| frontend::startup_message(parameters, out)).await?;
    authenticate(&mut connection, target, transport.end_point).await?;
    loop {
        match connection.receive().await? {
            (b'K', body) => {
                let (process, key) = body.split_first_chunk().ok_or_else(|| malformed("a backend key"))?;
                connection.process = i32::from_be_bytes(*process);
                connection.cancel_key = i32::from_be_bytes(key.try_into().map_err(|_| malformed("a backend key"))?);
            }
            (b'E', body) => return Err(Fault::parse(&body).into()),
            (b'Z', _) => return Ok(connection),
            _ => {}
        }
    }
}

async fn authenticate(connection: &mut Connection, target: &Target, end_point: Option<Vec<u8>>) -> Result<()> {
    const OK: u32 = 0;
    const CLEAR_TEXT: u32 = 3;
    const MD5: u32 = 5;
    const SASL: u32 = 10;
    let (method, challenge) = next_challenge(connection).await?;
    let offers = |mechanism: &str| challenge.split(|byte| *byte == 0).any(|name| name == mechanism.as_bytes());
    let end_point = end_point.filter(|_| target.binding != Binding::Disable);
    let binds = method == SASL && end_point.is_some() && offers(SCRAM_SHA_256_PLUS);
    if target.binding == Binding::Require && !binds {
        return Err(Error::fatal("the server does not offer channel binding")
            .remedy("use TLS and scram-sha-256, or remove channel_binding=require"));
    }
    if method == OK {
        return Ok(());
    }
    if !matches!(method, CLEAR_TEXT | MD5 | SASL) || (method == SASL && !binds && !offers(SCRAM_SHA_256)) {
        return Err(Error::fatal("the server asks for a kind of authentication that is not supported")
            .remedy("use scram-sha-256, md5, password, cert or peer in pg_hba.conf"));
    }
    let password = target.password(&connection.host).ok_or_else(|| {
        Error::fatal("the server asks for a password").remedy("put it in `url`, in PGPASSWORD or in ~/.pgpass")
    })?;
    let password = password.expose().as_bytes();
    match (method, end_point) {
        (CLEAR_TEXT, _) => connection.writer.send(|out| frontend::password_message(password, out)).await?,
        (MD5, _) => {
            let salt = challenge.as_slice().try_into().map_err(|_| malformed("a salt"))?;
            let hash = md5_hash(target.user.as_bytes(), password, salt);
            connection.writer.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
        }
        (_, Some(end_point)) if binds => {
            scram(connection, SCRAM_SHA_256_PLUS, password, ChannelBinding::tls_server_end_point(end_point)).await?;
        }
        (_, Some(_)) => scram(connection, SCRAM_SHA_256, password, ChannelBinding::unrequested()).await?,
        (_, None) => scram(connection, SCRAM_SHA_256, password, ChannelBinding::unsupported()).await?,
    }
    match next_challenge(connection).await? {
        (OK, _) => Ok(()),
        _ => Err(malformed("a second request for a password")),
    }
}

async fn scram(connection: &mut Connection, mechanism: &str, password: &[u8], binding: ChannelBinding) -> Result<()> {
    const FAILED: &str = "the server did not prove that it knows the password";
    let mut scram = ScramSha256::new(password, binding);
    connection.writer.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out)).await?;
    scram.update(&next_challenge(connection).await?.1).context(ErrorKind::Fatal, FAILED)?;
    connection.writer.send(|out| frontend::sasl_response(scram.message(), out)).await?;
    scram.finish(&next_challenge(connection).await?.1).context(ErrorKind::Fatal, FAILED)
}

async fn next_challenge(connection: &mut Connection) -> Result<(u32, Vec<u8>)> {
    let (tag, body) = connection.receive().await?;
    match (tag, body.split_first_chunk()) {
        (b'R', Some((method, rest))) => Ok((u32::from_be_bytes(*method), rest.to_vec())),
        (b'E', _) => Err(Fault::parse(&body).into()),
        _ => Err(malformed("an authentication message")),
    }
}

/// Pins the settings that depend on the server, and refuses one that cannot be a source.
async fn settle(connection: &mut Connection) -> Result<()> {
    let facts = "current_setting('server_version_num')::int, pg_is_in_recovery(), \
                 current_setting('server_encoding'), scale(0::money::numeric)";
    let (version, is_standby, encoding, money_scale): (u32, bool, String, u8) = connection.evaluate(facts).await?;
    if version < 140_000 {
        return Err(Error::fatal(format!("the server is Postgres {}", version / 10_000)).remedy("use 14 or later"));
    }
    if is_standby {
        return Err(Error::transient("the server is a standby").remedy("point `url` at the primary, or list both"));
    }
    (connection.version, connection.money_scale) = (version, money_scale);
    let mut settings = "SET lc_monetary = 'C'; SET idle_session_timeout = 0".to_owned();
    if version >= 170_000 {
        settings += "; SET transaction_timeout = 0";
    }
    if encoding != "UTF8" {
        // The server then converts nothing. It would end the stream for good at the first text that it cannot convert.
        settings += "; SET client_encoding = 'SQL_ASCII'";
    }
    connection.query(&settings).await?;
    connection.encoding = encoding_named(connection, &encoding).await?;
    Ok(())
}
