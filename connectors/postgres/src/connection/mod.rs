//! One kind of connection for SQL, COPY and replication.
//!
//! `tokio-postgres` has no replication mode, so logging in had to be written here anyway. The rest is the simple query
//! protocol, which is all that a replication connection speaks. Sharing it gives the copy and the log the same TLS,
//! settings and framing, and lets both decode from the socket's buffer.

mod characters;
mod fault;
mod frames;
mod pool;
mod startup;
mod transcript;

use std::io;
use std::time::Duration;

use alluvia_model::{Context, Error, ErrorKind, Result};
pub use alluvia_postgres_client::Target;
use alluvia_postgres_client::{Host, Socket, dial};
use bytes::{BufMut, BytesMut};
pub use fault::*;
pub use frames::{Frame, malformed, oversized_row};
use futures::FutureExt;
pub use pool::Pool;
pub use postgres_protocol::escape::{escape_identifier as identifier, escape_literal as literal};
use postgres_protocol::message::frontend;
use serde::de::DeserializeOwned;
pub use startup::{Purpose, connect};
use tokio::io::{AsyncWriteExt, ReadHalf, WriteHalf};
use transcript::Digest;
pub use transcript::Transcript;

use crate::decode::{Cursor, Encoding};

/// A server that takes this long over a statement that waits for nothing is taken for dead.
pub const DEADLINE: Duration = Duration::from_secs(30);

pub type Frames = frames::Frames<ReadHalf<Socket>>;

/// A row's values as text. NULL is empty.
pub type Row = Vec<String>;

pub struct Writer(WriteHalf<Socket>);

impl Writer {
    pub async fn send(&mut self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        encode(&mut message).context(ErrorKind::Fatal, "cannot put a message to Postgres into words")?;
        let written = async {
            self.0.write_all(&message).await?;
            self.0.flush().await
        };
        written.await.context(ErrorKind::Transient, "the connection to Postgres failed")
    }

    pub async fn terminate(&mut self) -> Result<()> {
        self.send(|out| {
            frontend::terminate(out);
            Ok(())
        })
        .await
    }
}

pub struct Connection {
    pub frames: Frames,
    pub writer: Writer,
    /// As `server_version_num`.
    pub version: u32,
    /// The digits that `money` has after the point under the database's own `lc_monetary`.
    pub money_scale: u8,
    /// Of all text in both directions.
    pub encoding: Encoding,
    pub process: i32,
    cancel_key: i32,
    host: Host,
    state: State,
    transcript: Option<Transcript>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Idle,
    InTransaction,
    InStatement,
    Streaming,
}

impl Connection {
    fn over(socket: Socket, host: Host) -> Self {
        let (reader, writer) = tokio::io::split(socket);
        let (frames, writer) = (Frames::new(reader), Writer(writer));
        let (encoding, state, transcript) = (Encoding::Utf8, State::Idle, None);
        Self {
            frames,
            writer,
            version: 0,
            money_scale: 0,
            encoding,
            process: 0,
            cancel_key: 0,
            host,
            state,
            transcript,
        }
    }

    pub fn is_tcp(&self) -> bool {
        matches!(self.host, Host::Tcp { .. })
    }

    /// Runs statements that wait for nothing, and returns the rows of them all.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>, Fault> {
        tokio::time::timeout(DEADLINE, self.query_patiently(sql)).await.unwrap_or_else(|_| Err(silence().into()))
    }

    /// Runs statements that may wait for a lock or for other transactions.
    pub async fn query_patiently(&mut self, sql: &str) -> Result<Vec<Row>, Fault> {
        let mut rows = Vec::new();
        self.for_each_row(sql, |row| rows.push(row)).await?;
        Ok(rows)
    }

    async fn for_each_row(&mut self, sql: &str, mut take: impl FnMut(Row)) -> Result<(), Fault> {
        self.start(sql).await?;
        let (mut digest, encoding) = (self.transcript.as_ref().map(|_| Digest::default()), self.encoding.clone());
        let mut keep = |frame: Frame<'_>| {
            if frame.tag == b'D' {
                let row = data_row(frame.body, &encoding).ok_or_else(|| malformed("a row"))?;
                digest.iter_mut().for_each(|digest| digest.add(&row));
                take(row);
            }
            Ok(true)
        };
        while self.read(&mut keep).await? {}
        if let Some((transcript, digest)) = self.transcript.as_mut().zip(digest) {
            transcript.note(sql, &digest);
        }
        Ok(())
    }

    /// As [`Self::query`], but hands each row over as it comes, so that a long answer is never held whole.
    async fn scan(&mut self, sql: &str, take: impl FnMut(Row)) -> Result<(), Fault> {
        tokio::time::timeout(DEADLINE, self.for_each_row(sql, take)).await.unwrap_or_else(|_| Err(silence().into()))
    }

    /// The rows of one SELECT, as structs with a field for each column.
    pub async fn select<T: DeserializeOwned>(&mut self, select: &str) -> Result<Vec<T>, Fault> {
        let mut rows = Vec::new();
        self.scan(&format!("SELECT to_json(found) FROM ({select}) found"), |row| rows.push(from_json(&row))).await?;
        rows.into_iter().collect()
    }

    /// The values of a list of expressions, as a tuple.
    pub async fn evaluate<T: DeserializeOwned>(&mut self, expressions: &str) -> Result<T, Fault> {
        from_json(&self.query(&format!("SELECT json_build_array({expressions})")).await?.concat())
    }

    /// Sends statements, whose answers are then taken with [`Self::read`].
    pub async fn start(&mut self, sql: &str) -> Result<()> {
        let sql = self.encoding.encode(sql).map_err(|character| {
            Error::fatal(format!("the database's encoding has no `{character}`"))
                .remedy("write the names in the file as the database has them")
        })?;
        self.state = State::InStatement;
        self.writer.send(|out| write_query(&sql, out)).await
    }

    /// Hands messages to `take` until it returns false or the statements end. Says whether they go on.
    pub async fn read(&mut self, take: impl FnMut(Frame<'_>) -> Result<bool>) -> Result<bool, Fault> {
        self.read_up_to(usize::MAX, take).await
    }

    /// As [`Self::read`], but it also stops rather than wait for a message of more than `max_bytes`.
    pub async fn read_up_to(
        &mut self,
        max_bytes: usize,
        mut take: impl FnMut(Frame<'_>) -> Result<bool>,
    ) -> Result<bool, Fault> {
        let mut fault = None;
        loop {
            let Some(frame) = self.frames.peek()? else {
                if fault.is_none() && self.frames.awaited_bytes() > max_bytes {
                    return Ok(true);
                }
                if let Err(error) = self.frames.fill().await {
                    return Err(fault.unwrap_or(error.into()));
                }
                continue;
            };
            let (mut wants_more, is_last) = (true, frame.tag == b'Z');
            match frame.tag {
                b'Z' => self.state = if frame.body == b"I" { State::Idle } else { State::InTransaction },
                b'E' => fault = Some(Fault::parse(self.encoding.decode(frame.body).as_bytes())),
                _ => wants_more = take(frame)?,
            }
            self.frames.skip(frame.size());
            if is_last || !wants_more {
                return fault.map_or(Ok(!is_last), Err);
            }
        }
    }

    /// Runs `START_REPLICATION`. From then on, `frames` and `writer` carry the stream.
    pub async fn start_streaming(&mut self, command: &str) -> Result<()> {
        self.start(command).await?;
        let started = tokio::time::timeout(DEADLINE, self.read(|frame| Ok(frame.tag != b'W')));
        if !started.await.map_err(|_| silence())?? {
            return Err(malformed("an answer to START_REPLICATION"));
        }
        self.state = State::Streaming;
        Ok(())
    }

    async fn receive(&mut self) -> Result<(u8, Vec<u8>)> {
        loop {
            if let Some(frame) = self.frames.peek()? {
                let message = (frame.tag, frame.body.to_vec());
                self.frames.skip(frame.size());
                return Ok(message);
            }
            self.frames.fill().await?;
        }
    }

    /// Whatever the server says unasked is most likely its notice that it closes the connection.
    fn is_idle(&mut self) -> bool {
        self.state == State::Idle && self.frames.fill().now_or_never().is_none()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.state != State::InStatement {
            self.writer.terminate().now_or_never();
        } else if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // A backend that is waiting does not notice a closed socket, and would keep its locks or its slot.
            let (host, mut request) = (self.host.clone(), BytesMut::new());
            frontend::cancel_request(self.process, self.cancel_key, &mut request);
            let cancel = async move { dial(&host).await?.write_all(&request).await };
            runtime.spawn(async { tokio::time::timeout(DEADLINE, cancel).await });
        }
    }
}

/// An SQL array of these values.
pub fn array<T: ToString>(values: impl IntoIterator<Item = T>, element_type: &str) -> String {
    let quoted = values.into_iter().map(|value| quoted_element(&value.to_string()));
    format!("{}::{element_type}[]", literal(&format!("{{{}}}", quoted.collect::<Vec<_>>().join(","))))
}

/// A value as it is written inside an array's braces.
pub fn quoted_element(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

pub fn silence() -> Error {
    Error::transient(format!("Postgres has not answered for {} seconds", DEADLINE.as_secs()))
}

/// The library's own takes only UTF-8.
fn write_query(sql: &[u8], out: &mut BytesMut) -> io::Result<()> {
    let length = i32::try_from(sql.len() + 5).ok().filter(|_| !sql.contains(&0));
    out.put_u8(b'Q');
    out.put_i32(length.ok_or_else(|| io::Error::other("a statement is too long, or has a zero byte"))?);
    out.put_slice(sql);
    out.put_u8(0);
    Ok(())
}

fn data_row(body: &[u8], encoding: &Encoding) -> Option<Row> {
    let mut cursor = Cursor::new(body);
    let count = cursor.u16()?;
    let value = |_| match cursor.u32()? {
        u32::MAX => Some(String::new()),
        length => Some(encoding.decode(cursor.bytes(length as usize)?)),
    };
    (0..count).map(value).collect()
}

fn from_json<T: DeserializeOwned>(row: &[String]) -> Result<T, Fault> {
    let parsed = serde_json::from_str(row.first().map_or("", String::as_str));
    Ok(parsed.context(ErrorKind::Transient, "cannot understand an answer from Postgres")?)
}
