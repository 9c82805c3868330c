//! The protocol's packets. Each is one or more numbered frames, of which all but the last are full.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use super::Socket;

const FULL_FRAME: usize = 0xff_ffff;
const BUFFER_BYTES: usize = 128 << 10;
/// Only events are longer.
const LONGEST_ANSWER: usize = 64 << 10;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

pub struct Packets {
    socket: Socket,
    buffer: Vec<u8>,
    /// How much of the buffer has been handed out.
    taken: usize,
    /// What is still to come of the current frame.
    left: usize,
    is_frame_full: bool,
    /// The number of the next frame, whoever sends it.
    sequence: u8,
    /// It outlasts a wait that is cancelled, so that frequent requests cannot hide a silence.
    waits_since: Option<Instant>,
}

/// The next bytes of a packet.
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    pub is_last: bool,
}

impl Packets {
    pub fn new(socket: Socket) -> Self {
        let buffer = Vec::with_capacity(BUFFER_BYTES);
        Self { socket, buffer, taken: 0, left: 0, is_frame_full: false, sequence: 0, waits_since: None }
    }

    /// Goes on over what `wrap` makes of the socket. Whatever came before is dropped, as it was not protected.
    pub async fn wrapped<E, F>(self, wrap: impl FnOnce(Socket) -> F) -> Result<Self, E>
    where
        F: Future<Output = Result<Socket, E>>,
    {
        Ok(Self { sequence: self.sequence, ..Self::new(wrap(self.socket).await?) })
    }

    /// Waits until there is a piece. Safe to cancel.
    pub async fn piece(&mut self) -> io::Result<Piece<'_>> {
        if self.left == 0 {
            let [low, middle, high, sequence] = loop {
                match self.buffer[self.taken..].first_chunk() {
                    Some(header) => break *header,
                    None => self.receive().await?,
                }
            };
            if sequence != self.sequence {
                return Err(io::Error::other("packets out of order"));
            }
            self.left = u32::from_le_bytes([low, middle, high, 0]) as usize;
            self.is_frame_full = self.left == FULL_FRAME;
            (self.taken, self.sequence) = (self.taken + 4, sequence.wrapping_add(1));
        }
        if self.left > 0 && self.taken == self.buffer.len() {
            self.receive().await?;
        }
        let (start, count) = (self.taken, self.left.min(self.buffer.len() - self.taken));
        (self.taken, self.left) = (start + count, self.left - count);
        Ok(Piece { bytes: &self.buffer[start..self.taken], is_last: self.left == 0 && !self.is_frame_full })
    }

    async fn receive(&mut self) -> io::Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        let deadline = *self.waits_since.get_or_insert_with(Instant::now) + LONGEST_SILENCE;
        let silence =
            |_| io::Error::other(format!("it has sent nothing, not even a heartbeat, for {LONGEST_SILENCE:?}"));
        let count =
            tokio::time::timeout_at(deadline, self.socket.read_buf(&mut self.buffer)).await.map_err(silence)??;
        self.waits_since = None;
        if count == 0 { Err(io::Error::new(io::ErrorKind::UnexpectedEof, "connection closed")) } else { Ok(()) }
    }

    /// A short packet, whole.
    pub async fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut packet = Vec::new();
        loop {
            let piece = self.piece().await?;
            gather(&mut packet, piece.bytes)?;
            if piece.is_last {
                return Ok(packet);
            }
        }
    }

    /// Sends the next packet of an exchange.
    pub async fn write(&mut self, packet: &[u8]) -> io::Result<()> {
        self.socket.write_all(&framed(packet, &mut self.sequence)).await?;
        self.socket.flush().await
    }

    /// Starts an exchange.
    pub async fn command(&mut self, packet: &[u8]) -> io::Result<()> {
        self.sequence = 0;
        self.write(packet).await
    }
}

/// Adds to a packet that is no event.
pub fn gather(packet: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    if packet.len() + bytes.len() > LONGEST_ANSWER {
        return Err(io::Error::other("an answer is too long"));
    }
    packet.extend_from_slice(bytes);
    Ok(())
}

pub fn framed(packet: &[u8], sequence: &mut u8) -> Vec<u8> {
    let mut frames = Vec::new();
    for frame in packet.chunks(FULL_FRAME).chain(packet.len().is_multiple_of(FULL_FRAME).then_some(&[][..])) {
        frames.extend_from_slice(&(frame.len() as u32 | u32::from(*sequence) << 24).to_le_bytes());
        frames.extend_from_slice(frame);
        *sequence = sequence.wrapping_add(1);
    }
    frames
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use futures::FutureExt;

    use super::*;

    fn receiving(bytes: Vec<u8>) -> Packets {
        Packets::new(Box::new(Cursor::new(bytes)))
    }

    #[tokio::test]
    async fn a_packet_ends_with_its_first_frame_that_is_not_full() {
        let full = |sequence: u8| [&[0xff, 0xff, 0xff, sequence][..], &vec![7; FULL_FRAME]].concat();
        let bytes = [full(0), vec![0, 0, 0, 1], full(2), vec![2, 0, 0, 3, 7, 7], vec![0, 0, 0, 4]].concat();
        let (lengths, mut sequence) = ([FULL_FRAME, FULL_FRAME + 2, 0], 0);
        assert!(lengths.map(|length| framed(&vec![7; length], &mut sequence)).concat() == bytes);
        let mut packets = receiving(bytes);
        for length in lengths {
            let (mut packet, mut is_whole) = (Vec::new(), false);
            while !is_whole {
                let piece = packets.piece().await.unwrap();
                packet.extend_from_slice(piece.bytes);
                is_whole = piece.is_last;
            }
            assert!(packet == vec![7; length]);
        }
        assert_eq!(packets.buffer.capacity(), BUFFER_BYTES);
    }

    #[tokio::test]
    async fn a_frame_out_of_order_or_cut_short_and_an_endless_answer_are_errors() {
        let long = framed(&vec![0; LONGEST_ANSWER + 1], &mut 0);
        for (bytes, error) in [(vec![1, 0, 0, 1, 7], "order"), (vec![2, 0, 0, 0, 7], "closed"), (long, "too long")] {
            assert!(receiving(bytes).read().await.unwrap_err().to_string().contains(error), "{error}");
        }
    }

    #[tokio::test]
    async fn a_silence_counts_from_the_first_wait_even_if_that_was_cancelled() {
        let (_server, client) = tokio::io::duplex(1);
        let mut packets = Packets::new(Box::new(client));
        assert!(packets.piece().now_or_never().is_none());
        packets.waits_since = Some(packets.waits_since.unwrap() - LONGEST_SILENCE);
        let error = tokio::time::timeout(LONGEST_SILENCE / 2, packets.read()).await.unwrap().unwrap_err();
        assert!(error.to_string().contains("sent nothing"));
    }
}
