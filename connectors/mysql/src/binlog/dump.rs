//! A connection that receives the binlog, checks each event and knows where it is.

use std::time::Duration;

use alluvia_model::{Error, Result};
use mysql_common::packets::{BinlogDumpFlags, ComBinlogDump, ComRegisterSlave};

use super::payload::Payload;
use super::receiver::{Fault, Received, Receiver};
use super::{Event, GtidSet, kind};
use crate::bytes::{Cursor, Malformed};
use crate::errors::{code, code_of, explain, message};
use crate::position::{Landmark, Place};
use crate::server::Server;
use crate::wire::Packets;

const HEARTBEAT: Duration = Duration::from_secs(2);
/// In an event's flags: the server made it up for this connection, and it is in no file.
const ARTIFICIAL: u16 = 0x20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Until {
    LogEnds,
    Dropped,
}

pub struct Dump {
    receiver: Receiver,
    until: Until,
    /// Past the last event.
    place: Place,
    landmark: Option<Landmark>,
    /// The compressed transaction whose events come next.
    payload: Option<Payload>,
    is_refused: bool,
}

impl Dump {
    pub async fn open(server: &Server, from: &Place, until: Until) -> Result<Self> {
        let packets = request(server, "", &from.file_name(), from.offset, until).await?;
        Ok(Self::new(Receiver::new(packets, Some(server.endpoint.scratch.clone())), from, until))
    }

    pub(super) fn new(receiver: Receiver, from: &Place, until: Until) -> Self {
        Self { receiver, until, place: from.clone(), landmark: None, payload: None, is_refused: false }
    }

    /// Says which event ends where the dump starts.
    pub fn after(self, landmark: Landmark) -> Self {
        Self { landmark: Some(landmark), ..self }
    }

    /// Leaves out the events inside compressed transactions, and so needs no disk.
    pub fn without_unpacking(mut self) -> Self {
        self.receiver.scratch = None;
        self
    }

    /// Asks MariaDB whether it could go on from these GTIDs with no gap. The inner error is its reason.
    pub async fn probe_mariadb(server: &Server, gtids: &GtidSet) -> Result<Result<(), String>> {
        let state = format!(", @slave_connect_state = '{}', @slave_gtid_strict_mode = 1", gtids.to_mariadb_text());
        let mut receiver = Receiver::new(request(server, &state, "", 4, Until::LogEnds).await?, None);
        loop {
            match receiver.next().await {
                Ok(Some(received)) if received.event.header().event_type_raw() != kind::MARIADB_GTID => {}
                Ok(_) => return Ok(Ok(())),
                Err(Fault::Connection(error)) if code_of(&error) == Some(code::BINLOG_UNREADABLE) => {
                    return Ok(Err(message(&error)));
                }
                Err(Fault::Connection(error)) => return Err(explain(error)),
                Err(Fault::Malformed) => return Err(Malformed.into()),
                Err(Fault::Local(error)) => return Err(error),
            }
        }
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// `None` where reading could not start again: at the top of a file, inside a compressed transaction, or past what
    /// a request can name.
    pub fn landmark(&self) -> Option<Landmark> {
        self.landmark.filter(|_| self.payload.is_none() && self.place.offset <= u32::MAX.into())
    }

    /// Whether the last error was the server's word that it does not have this part of the log.
    pub fn is_refused(&self) -> bool {
        self.is_refused
    }

    /// The next event of a file. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Event>> {
        if let Some(payload) = &mut self.payload {
            // Unpacking never waits, and may go on for minutes.
            tokio::task::coop::consume_budget().await;
            let event = payload.next();
            if event.is_ok() && payload.is_finished() {
                self.payload = None;
            }
            return event.map(Some).map_err(|error| self.cannot_unpack(&error));
        }
        loop {
            let received = match self.receiver.next().await {
                Ok(Some(received)) => received,
                Ok(None) if self.until == Until::LogEnds => return Ok(None),
                Ok(None) => return Err(Error::transient("the source closed the binlog connection")),
                Err(Fault::Connection(error)) => {
                    self.is_refused = code_of(&error) == Some(code::BINLOG_UNREADABLE);
                    return Err(explain(error));
                }
                Err(Fault::Malformed) => return Err(self.damaged("an event is not as long as it says")),
                Err(Fault::Local(error)) => return Err(error),
            };
            if self.pass(&received)? {
                let payload = received.packed.map(Payload::open).transpose();
                self.payload = payload.map_err(|error| self.cannot_unpack(&error))?;
                return Ok(Some(received.event));
            }
        }
    }

    /// Moves past an event, and says whether it is one of the log's own.
    fn pass(&mut self, received: &Received) -> Result<bool> {
        let header = received.event.header();
        let is_made_up = header.flags_raw() & ARTIFICIAL != 0 || header.timestamp() == 0;
        match header.event_type_raw() {
            kind::HEARTBEAT | kind::HEARTBEAT_V2 => return Ok(false),
            // These are sent wherever the request starts, and altered to suit it.
            kind::FORMAT_DESCRIPTION | kind::MARIADB_START_ENCRYPTION => return Ok(true),
            kind::ROTATE if is_made_up => return self.rotate(&received.event).map(|()| false),
            kind::TRANSACTION_PAYLOAD => {}
            _ if header.flags_raw() & ARTIFICIAL != 0 => return Ok(true),
            _ => {}
        }
        if received.fails_checksum {
            return Err(self.damaged("an event fails its checksum"));
        }
        // The header has the low 32 bits of the offset, or inside a transaction of MariaDB 11.4 nothing.
        if header.log_pos() != 0 {
            self.place.offset += u64::from(header.log_pos().wrapping_sub(self.place.offset as u32));
            let offset = self.place.offset.saturating_sub(header.event_size().into());
            self.landmark = Some(Landmark { offset, digest: received.digest });
        }
        Ok(true)
    }

    /// The server announces each file that it starts to send. The first is the one asked for, and at that time a
    /// checksum cannot be told from the name.
    fn rotate(&mut self, event: &Event) -> Result<()> {
        if !self.receiver.knows_format() {
            return Ok(());
        }
        let mut body = Cursor(event.data());
        let offset = body.number(8)?;
        self.place = Place::new(&String::from_utf8_lossy(body.0), offset)?;
        self.landmark = None;
        Ok(())
    }

    fn cannot_unpack(&self, error: &std::io::Error) -> Error {
        self.damaged(&format!("a compressed transaction cannot be unpacked: {error}"))
    }

    fn damaged(&self, what: &str) -> Error {
        Error::transient(format!("the binlog is damaged after {}: {what}", self.place)).remedy(
            "if the file itself is damaged, purge it with PURGE BINARY LOGS and run `alluvia reload FILE --all`",
        )
    }
}

async fn request(server: &Server, variables: &str, file: &str, offset: u64, until: Until) -> Result<Packets> {
    let mut connection = server.connect_raw().await?;
    let period = HEARTBEAT.as_nanos();
    let heartbeat = format!("@master_heartbeat_period = {period}, @source_heartbeat_period = {period}");
    let abilities = "@master_binlog_checksum = 'ALL', @mariadb_slave_capability = 4";
    connection.run(&format!("SET {abilities}, {heartbeat}{variables}")).await?;
    // The server drops a reader when another comes with its id, and real replicas have small ones.
    let id = uuid::Uuid::new_v4().as_fields().0 | 1 << 31;
    connection.send(&ComRegisterSlave::new(id)).await?;
    connection.expect_ok().await?;
    let mut flags = BinlogDumpFlags::empty();
    flags.set(BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK, until == Until::LogEnds);
    let dump = ComBinlogDump::new(id).with_filename(file.as_bytes()).with_pos(offset as u32).with_flags(flags);
    connection.send(&dump).await?;
    Ok(connection.0)
}
