//! One event of the binlog.

use mysql_common::binlog::events::BinlogEventHeader;
use mysql_common::io::ParseBuf;

use crate::bytes::{Cursor, Decoded, Malformed};
use crate::server::Version;

pub const HEADER_BYTES: usize = BinlogEventHeader::LEN;

#[derive(Debug)]
pub struct Event {
    header: BinlogEventHeader,
    data: Vec<u8>,
}

impl Event {
    /// An event that has no data yet, and how many bytes its header says will follow.
    pub fn start(header: &[u8]) -> Decoded<(Self, usize)> {
        let header: BinlogEventHeader = ParseBuf(header).parse(()).map_err(|_| Malformed)?;
        let length = (header.event_size() as usize).checked_sub(HEADER_BYTES).ok_or(Malformed)?;
        Ok((Self { header, data: Vec::new() }, length))
    }

    /// From all its bytes, with no checksum.
    pub fn parse(bytes: &[u8]) -> Decoded<Self> {
        let mut bytes = Cursor(bytes);
        let (event, length) = Self::start(bytes.take(HEADER_BYTES)?)?;
        Ok(Self { data: bytes.take(length)?.to_vec(), ..event })
    }

    pub fn header(&self) -> BinlogEventHeader {
        self.header
    }

    /// What lies between the header and the checksum.
    pub fn data(&self) -> &[u8] {
        &self.data
    }

    pub(super) fn data_mut(&mut self) -> &mut Vec<u8> {
        &mut self.data
    }

    /// Of a format description: the server that wrote the file.
    pub fn server_version(&self) -> Decoded<Version> {
        let (major, minor, patch) = mysql_common::misc::split_version(self.data.get(2..52).ok_or(Malformed)?);
        Ok((major.into(), minor.into(), patch.into()))
    }
}
