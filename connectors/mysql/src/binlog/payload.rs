//! The events inside one of MySQL's compressed transactions, unpacked one at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};

use super::event::{Event, HEADER_BYTES};
use super::kind;
use crate::bytes::{Cursor, Decoded, Malformed};

const ZSTD: usize = 0;
const UNCOMPRESSED: usize = 255;

/// The data of a `TRANSACTION_PAYLOAD` event.
pub enum Packed {
    Held(Vec<u8>),
    Spooled(File),
}

pub struct Payload {
    events: Box<dyn Read + Send + Sync>,
    /// The unpacked bytes that are still to come.
    left: usize,
}

impl Payload {
    pub fn open(packed: Packed) -> io::Result<Self> {
        let mut data: Box<dyn BufRead + Send + Sync> = match packed {
            Packed::Held(bytes) => Box::new(io::Cursor::new(bytes)),
            Packed::Spooled(mut file) => Box::new(file.rewind().map(|()| BufReader::with_capacity(128 << 10, file))?),
        };
        let start = data.fill_buf()?;
        let mut rest = Cursor(start);
        let (compression, left) = read_fields(&mut rest).map_err(malformed)?;
        let fields_bytes = start.len() - rest.0.len();
        data.consume(fields_bytes);
        let events: Box<dyn Read + Send + Sync> = match compression {
            ZSTD => Box::new(BufReader::new(zstd::Decoder::with_buffer(data)?)),
            UNCOMPRESSED => Box::new(data),
            unknown => return Err(io::Error::other(format!("it has the unknown compression type {unknown}"))),
        };
        Ok(Self { events, left })
    }

    pub fn is_finished(&self) -> bool {
        self.left == 0
    }

    /// The last event commits the transaction, so it is given only if the data ends with it.
    pub fn next(&mut self) -> io::Result<Event> {
        let mut header = [0; HEADER_BYTES];
        self.events.read_exact(&mut header)?;
        let (mut event, length) = Event::start(&header).map_err(malformed)?;
        self.left = self.left.checked_sub(HEADER_BYTES + length).ok_or(Malformed).map_err(malformed)?;
        event.data_mut().try_reserve_exact(length)?;
        let is_whole = self.events.by_ref().take(length as u64).read_to_end(event.data_mut())? == length;
        let is_misplaced =
            matches!(event.header().event_type_raw(), kind::TRANSACTION_PAYLOAD | kind::FORMAT_DESCRIPTION);
        if !is_whole || is_misplaced || (self.is_finished() && self.events.read(&mut [0])? > 0) {
            return Err(malformed(Malformed));
        }
        Ok(event)
    }
}

/// The type of compression and the unpacked size.
fn read_fields(data: &mut Cursor<'_>) -> Decoded<(usize, usize)> {
    let (mut size, mut compression, mut unpacked_size) = (None, None, None);
    loop {
        let field = match data.packed()? {
            0 => break,
            1 => &mut size,
            2 => &mut compression,
            3 => &mut unpacked_size,
            _ => {
                data.packed_bytes()?;
                continue;
            }
        };
        let _length = data.packed()?;
        *field = Some(data.packed()?);
    }
    compression.zip(if compression == Some(UNCOMPRESSED) { size } else { unpacked_size }).ok_or(Malformed)
}

fn malformed(_: Malformed) -> io::Error {
    io::Error::other("it is malformed")
}
