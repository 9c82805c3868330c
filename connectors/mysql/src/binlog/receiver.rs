//! Making events of packets as their pieces arrive.
//!
//! All that has arrived is kept here and not in a future, so a wait can be cancelled anywhere. A large compressed
//! transaction goes to an unnamed file, so that its checksum is known before any of it is unpacked.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use alluvia_model::Error;

use super::event::{Event, HEADER_BYTES};
use super::kind;
use super::payload::Packed;
use crate::bytes::{Decoded, Malformed};
use crate::wire::{OK, Packets, error_in, gather, is_end};

const CHECKSUM_BYTES: usize = 4;
/// A compressed transaction that is larger goes to a file.
pub(super) const LARGEST_HELD: usize = 1 << 20;

pub enum Fault {
    Connection(mysql_async::Error),
    /// An event's length is not what its header says.
    Malformed,
    Local(Error),
}

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Connection(error.into())
    }
}

pub struct Received {
    pub event: Event,
    /// The checksum of its bytes, whether or not the log has one.
    pub digest: u32,
    pub fails_checksum: bool,
    /// A compressed transaction's data, which its event then lacks.
    pub packed: Option<Packed>,
}

pub struct Receiver {
    packets: Packets,
    /// With none, the data of compressed transactions is dropped.
    pub scratch: Option<PathBuf>,
    /// Unknown until the first format description.
    has_checksums: Option<bool>,
    /// The start of an event's packet, or all of any other.
    head: Vec<u8>,
    arriving: Option<Arriving>,
}

struct Arriving {
    event: Event,
    packed: Option<Packed>,
    data_left: usize,
    hasher: crc32fast::Hasher,
    checksum: [u8; CHECKSUM_BYTES],
    checksum_left: usize,
    has_checksum: bool,
}

impl Receiver {
    pub fn new(packets: Packets, scratch: Option<PathBuf>) -> Self {
        Self { packets, scratch, has_checksums: None, head: Vec::new(), arriving: None }
    }

    pub fn knows_format(&self) -> bool {
        self.has_checksums.is_some()
    }

    /// `None` once the server says that there are no more. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Received>, Fault> {
        let scratch = self.scratch.as_deref();
        loop {
            let mut piece = self.packets.piece().await?;
            if self.head.first().or(piece.bytes.first()) != Some(&OK) {
                gather(&mut self.head, piece.bytes)?;
                if piece.is_last {
                    let packet = std::mem::take(&mut self.head);
                    return if is_end(&packet) { Ok(None) } else { Err(Fault::Connection(error_in(&packet))) };
                }
                continue;
            }
            if self.arriving.is_none() {
                self.head.extend_from_slice(take_up_to(&mut piece.bytes, 1 + HEADER_BYTES - self.head.len()));
                if self.head.len() > HEADER_BYTES {
                    self.arriving = Some(Arriving::start(&self.head[1..], self.has_checksums == Some(true), scratch)?);
                }
            }
            if let Some(arriving) = &mut self.arriving {
                arriving.push(piece.bytes, scratch)?;
            }
            if piece.is_last {
                self.head.clear();
                let received = self.arriving.take().ok_or(Malformed)?.finish()?;
                if received.event.header().event_type_raw() == kind::FORMAT_DESCRIPTION {
                    self.has_checksums = Some(promises_checksums(&received.event)?);
                }
                return Ok(Some(received));
            }
        }
    }
}

impl Arriving {
    fn start(header: &[u8], has_checksums: bool, scratch: Option<&Path>) -> Result<Self, Fault> {
        let (mut event, length) = Event::start(header)?;
        let kind = event.header().event_type_raw();
        // A format description says itself whether it ends with one.
        let has_checksum = has_checksums && kind != kind::FORMAT_DESCRIPTION;
        let checksum_left = if has_checksum { CHECKSUM_BYTES } else { 0 };
        let data_left = length.checked_sub(checksum_left).ok_or(Malformed)?;
        let packed = match scratch {
            _ if kind != kind::TRANSACTION_PAYLOAD => {
                event.data_mut().try_reserve_exact(data_left).map_err(io::Error::from)?;
                None
            }
            None => None,
            Some(_) if data_left <= LARGEST_HELD => Some(Packed::Held(Vec::with_capacity(data_left))),
            // The state folder may be deleted at any time.
            Some(folder) => {
                let file = std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
                Some(Packed::Spooled(file.map_err(cannot_spool(folder))?))
            }
        };
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(header);
        Ok(Self { event, packed, data_left, hasher, checksum: [0; CHECKSUM_BYTES], checksum_left, has_checksum })
    }

    fn push(&mut self, mut bytes: &[u8], scratch: Option<&Path>) -> Result<(), Fault> {
        let data = take_up_to(&mut bytes, self.data_left);
        self.data_left -= data.len();
        self.hasher.update(data);
        match (&mut self.packed, scratch) {
            (Some(Packed::Held(held)), _) => held.extend_from_slice(data),
            (Some(Packed::Spooled(file)), Some(folder)) => file.write_all(data).map_err(cannot_spool(folder))?,
            _ if self.event.header().event_type_raw() == kind::TRANSACTION_PAYLOAD => {}
            _ => self.event.data_mut().extend_from_slice(data),
        }
        let room = &mut self.checksum[CHECKSUM_BYTES - self.checksum_left..];
        room.get_mut(..bytes.len()).ok_or(Malformed)?.copy_from_slice(bytes);
        self.checksum_left -= bytes.len();
        Ok(())
    }

    fn finish(self) -> Decoded<Received> {
        if self.data_left + self.checksum_left > 0 {
            return Err(Malformed);
        }
        let digest = self.hasher.finalize();
        let fails_checksum = self.has_checksum && u32::from_le_bytes(self.checksum) != digest;
        Ok(Received { event: self.event, digest, fails_checksum, packed: self.packed })
    }
}

/// From MySQL 5.6.1 on, a format description ends with the file's type of checksum and room for one.
fn promises_checksums(description: &Event) -> Decoded<bool> {
    Ok(description.server_version()? >= (5, 6, 1) && description.data().iter().nth_back(CHECKSUM_BYTES) != Some(&0))
}

fn take_up_to<'a>(bytes: &mut &'a [u8], most: usize) -> &'a [u8] {
    let taken;
    (taken, *bytes) = bytes.split_at(most.min(bytes.len()));
    taken
}

fn cannot_spool(folder: &Path) -> impl FnOnce(io::Error) -> Fault {
    move |error| {
        let what = format!("cannot keep a compressed transaction in {}: {error}", folder.display());
        Fault::Local(Error::transient(what).remedy("make room in `state_dir`, and check that it can be written to"))
    }
}
