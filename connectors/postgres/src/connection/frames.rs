//! Cuts the server's bytes into messages, without copying them.

use alluvia_model::{Cause, Context, Error, ErrorKind, Result};
use bytes::{Buf, BytesMut};
use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt};

/// The largest row, as Postgres sends it. A larger one is never held in memory.
const MAX_ROW_BYTES: usize = 256 << 20;
/// Postgres cannot build a longer message, so a greater length is damage.
const MAX_MESSAGE_BYTES: usize = (1 << 30) + 1024;
const HEADER_BYTES: usize = 5;
/// Enough of an oversized message to tell whose it is.
const HEAD_BYTES: usize = 64;
const READ_BYTES: usize = 512 << 10;

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub tag: u8,
    /// Only the first bytes, if it is oversized.
    pub body: &'a [u8],
    length: usize,
}

impl Frame<'_> {
    pub fn is_oversized(&self) -> bool {
        self.length > MAX_ROW_BYTES
    }

    /// What to give to [`Frames::skip`] to pass this frame.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.length
    }
}

pub struct Frames<R> {
    socket: R,
    buffer: BytesMut,
    /// Bytes that were skipped before they arrived.
    owed: usize,
}

impl<R: AsyncRead + Unpin> Frames<R> {
    pub fn new(socket: R) -> Self {
        Self { socket, buffer: BytesMut::new(), owed: 0 }
    }

    /// The next message, if it has arrived.
    pub fn peek(&self) -> Result<Option<Frame<'_>>> {
        let Some((&[tag, a, b, c, d], rest)) = self.buffer.split_first_chunk() else { return Ok(None) };
        let length = (u32::from_be_bytes([a, b, c, d]) as usize).wrapping_sub(4);
        if length > MAX_MESSAGE_BYTES {
            return Err(malformed("a message of an impossible length"));
        }
        let kept = if length > MAX_ROW_BYTES { HEAD_BYTES } else { length };
        Ok(rest.get(..kept).map(|body| Frame { tag, body, length }))
    }

    /// The length of the next message, if it will be held and only a part of it has arrived. Otherwise zero.
    pub fn awaited_bytes(&self) -> usize {
        let Some((&[_, a, b, c, d], rest)) = self.buffer.split_first_chunk() else { return 0 };
        let length = (u32::from_be_bytes([a, b, c, d]) as usize).wrapping_sub(4);
        if (rest.len() + 1..=MAX_ROW_BYTES).contains(&length) { length } else { 0 }
    }

    pub fn skip(&mut self, size: usize) {
        let here = size.min(self.buffer.len());
        self.buffer.advance(here);
        self.owed = size - here;
        if here > 4 * READ_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
    }

    /// Waits for bytes, takes all that are ready up to a limit, and says how many. Safe to cancel.
    pub async fn fill(&mut self) -> Result<usize> {
        let mut total = self.read().await?;
        // TLS gives one record at a time. A failure here shows again at the next call.
        while total < READ_BYTES
            && self.buffer.len() <= 4 * READ_BYTES
            && let Some(Ok(more)) = tokio::task::unconstrained(self.read()).now_or_never()
        {
            total += more;
        }
        Ok(total)
    }

    async fn read(&mut self) -> Result<usize> {
        // Room for all of a long message is made at once, as each doubling would copy it.
        let awaited = self.awaited_bytes();
        let missing = if awaited > 4 * READ_BYTES { HEADER_BYTES + awaited - self.buffer.len() } else { 0 };
        self.buffer.reserve(missing + READ_BYTES / 8);
        let read = self.socket.read_buf(&mut self.buffer).await;
        match read.context(ErrorKind::Transient, "the connection to Postgres failed")? {
            0 => Err(Error::transient("Postgres closed the connection")),
            read => {
                self.skip(self.owed);
                Ok(read)
            }
        }
    }
}

pub fn oversized_row() -> Cause {
    let what = format!("one of its rows is over the limit of {} MiB as Postgres sends it", MAX_ROW_BYTES >> 20);
    Cause::new(what, "shorten or delete that row, and reload the table")
}

pub fn malformed(what: &str) -> Error {
    Error::transient(format!("Postgres sent {what}, which is malformed"))
        .remedy("if this repeats, check what lies between Alluvia and the server; nothing past it was acknowledged")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_oversized_message_is_passed_without_being_held() {
        let length = MAX_ROW_BYTES + 1;
        let header = [b"d".as_slice(), &(length as u32 + 4).to_be_bytes()].concat();
        let after = b"Z\0\0\0\x05I".as_slice();
        let mut frames =
            Frames::new(AsyncReadExt::chain(&header[..], tokio::io::repeat(7).take(length as u64)).chain(after));
        let mut seen = Vec::new();
        while seen.len() < 2 {
            if let Some(frame) = frames.peek().unwrap() {
                seen.push((frame.tag, frame.is_oversized()));
                frames.skip(frame.size());
            } else {
                frames.fill().await.unwrap();
                assert!(frames.buffer.capacity() <= 4 * READ_BYTES);
            }
        }
        assert_eq!(seen, [(b'd', true), (b'Z', false)]);
    }

    #[tokio::test]
    async fn a_long_message_takes_about_its_own_size_and_only_until_it_is_passed() {
        let length = 9 << 20;
        let header = [b"d".as_slice(), &(length as u32 + 4).to_be_bytes()].concat();
        let mut frames = Frames::new(AsyncReadExt::chain(&header[..], tokio::io::repeat(7)));
        while frames.peek().unwrap().is_none() {
            assert!([0, length].contains(&frames.awaited_bytes()));
            frames.fill().await.unwrap();
        }
        assert!(frames.buffer.capacity() <= length + READ_BYTES && frames.awaited_bytes() == 0);
        frames.skip(HEADER_BYTES + length);
        assert!(frames.buffer.capacity() <= READ_BYTES);
    }

    #[tokio::test]
    async fn an_impossible_length_is_an_error() {
        for bytes in [b"d\0\0\0\x03", b"d\xff\xff\xff\xff"] {
            let mut frames = Frames::new(bytes.as_slice());
            frames.fill().await.unwrap();
            assert!(frames.peek().is_err());
        }
    }
}
