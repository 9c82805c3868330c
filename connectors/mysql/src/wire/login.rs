//! The handshake, with the plugins that the client library is set up for.
//!
//! The password itself is sent only when `caching_sha2_password` has no cached hash of it: as it is over TLS or a Unix
//! socket, and otherwise under the server's RSA key. A server that asks for any other plugin is sent nothing.

use std::io;

use mysql_async::consts::CapabilityFlags as Flags;
use mysql_async::{DriverError, Opts};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};

use super::{OK, Packets, Socket, answer, serialized, tls, unexpected};
use crate::config::MAX_PACKET_BYTES;
use crate::errors::Answer;

const SWITCH_PLUGIN: u8 = 0xfe;
/// What `caching_sha2_password` and its client say to each other.
const MORE_DATA: u8 = 1;
const SEND_KEY: u8 = 2;
const HASH_IS_CACHED: u8 = 3;
const SEND_PASSWORD: u8 = 4;

const ED25519_NONCE_BYTES: usize = 32;
const UTF8MB4_GENERAL_CI: u8 = 45;

pub async fn log_in(options: Opts) -> Answer<Packets> {
    greet(Packets::new(dial(&options).await?), &options).await
}

async fn dial(options: &Opts) -> io::Result<Socket> {
    if let Some(path) = options.socket() {
        return Ok(Box::new(UnixStream::connect(path).await?));
    }
    let socket = TcpStream::connect((options.ip_or_hostname(), options.tcp_port())).await?;
    socket.set_nodelay(true)?;
    if let Some(time) = options.tcp_keepalive() {
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(time))?;
    }
    Ok(Box::new(socket))
}

async fn greet(mut packets: Packets, options: &Opts) -> Answer<Packets> {
    let greeting = answer(&mut packets).await?;
    let greeting: HandshakePacket<'_> = ParseBuf(&greeting).parse(()).map_err(|_| unexpected())?;
    let mut flags = Flags::CLIENT_PROTOCOL_41
        | Flags::CLIENT_SECURE_CONNECTION
        | Flags::CLIENT_LONG_PASSWORD
        | Flags::CLIENT_TRANSACTIONS
        | Flags::CLIENT_PLUGIN_AUTH;
    flags.set(Flags::CLIENT_CONNECT_WITH_DB, options.db_name().is_some());
    flags.set(Flags::CLIENT_SSL, options.ssl_opts().is_some());
    flags &= greeting.capabilities();
    if let Some(tls) = options.ssl_opts() {
        if !flags.contains(Flags::CLIENT_SSL) {
            return Err(DriverError::NoClientSslFlagFromServer.into());
        }
        packets.write(&serialized(&SslRequest::new(flags, MAX_PACKET_BYTES as u32, UTF8MB4_GENERAL_CI))).await?;
        packets = packets.wrapped(|socket| tls::secure(socket, options.ip_or_hostname(), tls)).await?;
    }

    let plugin = greeting.auth_plugin().filter(is_allowed).unwrap_or(AuthPlugin::MysqlNativePassword);
    let nonce = greeting.nonce();
    let response = serialized(&HandshakeResponse::new(
        plugin.gen_data(options.pass(), &nonce).as_deref(),
        greeting.server_version_parsed().unwrap_or_default(),
        options.user().map(str::as_bytes),
        options.db_name().map(str::as_bytes),
        Some(plugin.clone()),
        flags,
        None,
        MAX_PACKET_BYTES as u32,
    ));
    packets.write(&response).await?;
    prove(&mut packets, options, plugin.into_owned(), nonce).await?;
    Ok(packets)
}

fn is_allowed(plugin: &AuthPlugin<'_>) -> bool {
    matches!(plugin, AuthPlugin::MysqlNativePassword | AuthPlugin::CachingSha2Password | AuthPlugin::Ed25519)
}

/// Answers the server until it lets the user in.
async fn prove(packets: &mut Packets, options: &Opts, mut plugin: AuthPlugin<'_>, mut nonce: Vec<u8>) -> Answer<()> {
    let mut reply = answer(packets).await?;
    if reply.first() == Some(&SWITCH_PLUGIN) {
        let switch: AuthSwitchRequest<'_> = ParseBuf(&reply).parse(()).map_err(|_| unexpected())?;
        (plugin, nonce) = (switch.auth_plugin().into_owned(), switch.plugin_data().to_vec());
        if plugin == AuthPlugin::Ed25519 {
            // Its last byte may be a zero, which the library takes for the end of a text.
            nonce = reply.last_chunk::<ED25519_NONCE_BYTES>().ok_or_else(unexpected)?.to_vec();
        } else if !is_allowed(&plugin) {
            let name = String::from_utf8_lossy(plugin.as_bytes()).into_owned();
            return Err(DriverError::UnknownAuthPlugin { name }.into());
        }
        packets.write(plugin.gen_data(options.pass(), &nonce).as_deref().unwrap_or_default()).await?;
        reply = answer(packets).await?;
    }
    if plugin == AuthPlugin::CachingSha2Password && reply.first() == Some(&MORE_DATA) {
        match reply[1..] {
            [HASH_IS_CACHED] => {}
            [SEND_PASSWORD] => send_password(packets, options, &nonce).await?,
            _ => return Err(unexpected()),
        }
        reply = answer(packets).await?;
    }
    if reply.first() == Some(&OK) { Ok(()) } else { Err(unexpected()) }
}

async fn send_password(packets: &mut Packets, options: &Opts, nonce: &[u8]) -> Answer<()> {
    let mut password = [options.pass().unwrap_or_default().as_bytes(), &[0]].concat();
    if options.ssl_opts().is_none() && options.socket().is_none() {
        packets.write(&[SEND_KEY]).await?;
        let reply = answer(packets).await?;
        let key = reply.strip_prefix(&[MORE_DATA]).ok_or_else(unexpected)?;
        password.iter_mut().zip(nonce.iter().cycle()).for_each(|(byte, mask)| *byte ^= mask);
        // It panics on a malformed key, and on one that is too short for the password.
        let encrypted = std::panic::catch_unwind(|| mysql_common::crypto::encrypt(&password, key));
        password = encrypted.map_err(|_| io::Error::other("the server's RSA key cannot encrypt the password"))?;
    }
    Ok(packets.write(&password).await?)
}

#[cfg(test)]
mod tests {
    use mysql_async::{OptsBuilder, SslOpts};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::errors::message;
    use crate::wire::framed;

    /// Logs in to a server with no TLS that gives these replies. Returns the error, and whether the password showed.
    async fn attempt(options: OptsBuilder, replies: &[&[u8]]) -> (Option<String>, bool) {
        let flags = [0, 0x82, 45, 2, 0, 8, 0, 21];
        let greeting =
            [&b"\x0a8.4.0\0\x01\0\0\0abcdefgh\0"[..], &flags, &[0; 10], b"ijklmnopqrst\0caching_sha2_password\0"];
        let (mut server, client) = tokio::io::duplex(4096);
        for (turn, packet) in [&greeting.concat()[..]].iter().chain(replies).enumerate() {
            server.write_all(&framed(packet, &mut (2 * turn as u8))).await.unwrap();
        }
        server.shutdown().await.unwrap();
        let options = Opts::from(options.user(Some("u")).pass(Some("hunter2")));
        let error = greet(Packets::new(Box::new(client)), &options).await.err().map(|error| message(&error));
        let mut sent = Vec::new();
        server.read_to_end(&mut sent).await.unwrap();
        (error, sent.windows(7).any(|bytes| bytes == b"hunter2"))
    }

    #[tokio::test]
    async fn an_ed25519_nonce_that_ends_in_zero_is_signed_whole() {
        let (nonce, options) =
            ([&[7; 31][..], &[0]].concat(), Opts::from(OptsBuilder::default().pass(Some("hunter2"))));
        let (mut server, client) = tokio::io::duplex(4096);
        server.write_all(&framed(&[&b"\xfeclient_ed25519\0"[..], &nonce].concat(), &mut 0)).await.unwrap();
        server.write_all(&framed(&[OK], &mut 2)).await.unwrap();
        let mut packets = Packets::new(Box::new(client));
        prove(&mut packets, &options, AuthPlugin::MysqlNativePassword, Vec::new()).await.unwrap();
        let mut sent = [0; 4 + 64];
        server.read_exact(&mut sent).await.unwrap();
        assert_eq!(sent[4..], *AuthPlugin::Ed25519.gen_data(options.pass(), &nonce).unwrap());
    }

    #[tokio::test]
    async fn the_password_never_crosses_a_network_in_the_clear() {
        let (tcp, asks) = (OptsBuilder::default, &[MORE_DATA, SEND_PASSWORD][..]);
        assert_eq!(attempt(tcp().socket(Some("socket")), &[asks, &[OK]]).await, (None, true));
        assert_eq!(attempt(tcp(), &[b"\xfemysql_native_password\0abcdefghijklmnopqrst\0", &[OK]]).await, (None, false));
        let refused: [(_, &[&[u8]], _); 6] = [
            (tcp(), &[asks, b"\x01no key"], "RSA key"),
            (tcp(), &[b"\xfemysql_clear_password\0"], "mysql_clear_password"),
            (tcp(), &[b"\xfemysql_old_password\0abcdefgh\0"], "mysql_old_password"),
            (tcp(), &[b"\xfemysql_native_password\0abcdefghijklmnopqrst\0", asks], "unexpected"),
            (tcp(), &[b"\xff\x15\x04#28000Access denied"], "Access denied (error 1045)"),
            (tcp().ssl_opts(SslOpts::default()), &[asks], "SSL"),
        ];
        for (options, replies, expected) in refused {
            let (error, has_shown) = attempt(options, replies).await;
            assert!(
                error.as_ref().is_some_and(|error| error.contains(expected)) && !has_shown,
                "{expected}: {error:?}"
            );
        }
    }
}
