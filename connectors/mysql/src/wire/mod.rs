//! A connection whose packets can be read piece by piece, as the binlog needs.
//!
//! The client library holds each packet whole, and unpacks each compressed transaction whole. This connection does only
//! what it takes to ask for the binlog. It has the library's settings and errors, so `dial` treats both alike.

mod login;
mod packets;
mod tls;

use alluvia_model::Result;
use mysql_async::{DriverError, ServerError};
use mysql_common::proto::MySerialize;
use tokio::io::{AsyncRead, AsyncWrite};

pub use self::login::log_in;
#[cfg(test)]
pub use self::packets::framed;
pub use self::packets::{Packets, gather};
use crate::bytes::Cursor;
use crate::config::Endpoint;
use crate::dial::{SESSION, reach, within_connect_timeout};
use crate::errors::{Answer, explain};

/// The first byte of a packet.
pub const OK: u8 = 0;
pub const END: u8 = 0xfe;
pub const ERROR: u8 = 0xff;

const COM_QUERY: u8 = 3;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Duplex for T {}

pub type Socket = Box<dyn Duplex>;

pub struct RawConnection(pub Packets);

impl RawConnection {
    pub async fn open(endpoint: &Endpoint) -> Result<Self> {
        within_connect_timeout(endpoint, async {
            let mut connection = Self(reach(endpoint, log_in).await?);
            for statement in SESSION {
                connection.run(statement).await?;
            }
            Ok(connection)
        })
        .await
    }

    /// Runs one statement that gives no rows.
    pub async fn run(&mut self, sql: &str) -> Result<()> {
        self.0.command(&[&[COM_QUERY], sql.as_bytes()].concat()).await.map_err(|error| explain(error.into()))?;
        self.expect_ok().await
    }

    /// Runs a query of one row and one column.
    pub async fn value(&mut self, sql: &str) -> Result<String> {
        let ask = async {
            self.0.command(&[&[COM_QUERY], sql.as_bytes()].concat()).await?;
            let mut packets: [Vec<u8>; 5] = Default::default();
            for packet in &mut packets {
                *packet = answer(&mut self.0).await?;
            }
            let [count, _column, _end_of_columns, row, end] = packets;
            if count != [1] || !is_end(&end) {
                return Err(unexpected());
            }
            Ok(String::from_utf8_lossy(Cursor(&row).packed_bytes().map_err(|_| unexpected())?).into_owned())
        };
        ask.await.map_err(explain)
    }

    pub async fn send(&mut self, command: &(impl MySerialize + Sync)) -> Result<()> {
        self.0.command(&serialized(command)).await.map_err(|error| explain(error.into()))
    }

    pub async fn expect_ok(&mut self) -> Result<()> {
        let packet = answer(&mut self.0).await.map_err(explain)?;
        if packet.first() == Some(&OK) { Ok(()) } else { Err(explain(unexpected())) }
    }
}

/// The next packet, unless it is an error.
async fn answer(packets: &mut Packets) -> Answer<Vec<u8>> {
    let packet = packets.read().await?;
    if packet.first() == Some(&ERROR) { Err(error_in(&packet)) } else { Ok(packet) }
}

/// Whether the packet ends a list, be it of rows or of events.
pub fn is_end(packet: &[u8]) -> bool {
    packet.first() == Some(&END) && packet.len() < 9
}

/// The server's error, or else that the packet is none.
pub fn error_in(packet: &[u8]) -> mysql_async::Error {
    let [ERROR, low, high, rest @ ..] = packet else { return unexpected() };
    // An error that comes before the login has no state.
    let (state, message) = rest.strip_prefix(b"#").and_then(|rest| rest.split_at_checked(5)).unwrap_or((b"", rest));
    let [state, message] = [state, message].map(|text| String::from_utf8_lossy(text).into_owned());
    ServerError { code: u16::from_le_bytes([*low, *high]), message, state }.into()
}

fn unexpected() -> mysql_async::Error {
    DriverError::UnexpectedPacket { payload: Vec::new() }.into()
}

fn serialized(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}
