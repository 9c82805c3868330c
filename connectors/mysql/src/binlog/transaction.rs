//! Gathering events into transactions.
//!
//! Being in the log does not make a row committed: `ROLLBACK` and `ROLLBACK TO` are logged after the rows they undo
//! when the transaction also touched a table that cannot roll back, and an XA transaction is logged when it is
//! prepared. So rows are held until their transaction ends. One that outgrows memory is let go in parts, and if it then
//! undoes a part that has gone, it says that the log can no longer be followed.

use std::collections::HashMap;
use std::sync::Arc;

use alluvia_model::{Error, Micros, Result};
use mysql_common::binlog::BinlogCtx;
use mysql_common::binlog::consts::BinlogVersion;
use mysql_common::binlog::events::{FormatDescriptionEvent, GtidEvent};
use mysql_common::io::ParseBuf;

use super::gtid::Gtid;
use super::{Event, Query, RowsEvent, TableMap, kind};
use crate::bytes::{Cursor, Decoded, Malformed};
use crate::catalog::TableName;
use crate::position::Place;

/// In an event's flags: a reader that does not know it may pass over it.
const IGNORABLE: u16 = 0x80;
const MOST_TABLE_MAPS: usize = 4096;

pub enum Item {
    Rows {
        map: Arc<TableMap>,
        event: Event,
        is_undone: bool,
    },
    Statement(Query),
    /// Any table may have changed in a way that cannot be read, for this reason.
    Gap(String),
}

pub struct Transaction {
    pub start: Place,
    pub gtid: Option<Gtid>,
    pub committed_at: Micros,
    pub items: Vec<Item>,
    pub bytes: usize,
    /// How many items were let go.
    pub released: usize,
    /// The XA transaction's id, once it is known.
    pub xid: Option<String>,
    /// It ends with a commit, rather than with its one statement.
    has_begun: bool,
    /// The first or the abandoned phase of MariaDB's two-phase `ALTER`, which changes nothing.
    is_void: bool,
    savepoints: Vec<(String, usize)>,
}

pub enum Ending {
    Commit,
    Prepare(String),
    CommitPrepared(String),
    RollbackPrepared(String),
}

pub type Ended = (Transaction, Ending);

pub struct Assembler {
    folds_names: bool,
    /// By table id, with the bytes that each was read from.
    maps: HashMap<u64, (Vec<u8>, Arc<TableMap>)>,
    pub open: Option<Transaction>,
}

impl Transaction {
    fn new(start: Place, gtid: Option<Gtid>, event: &Event) -> Self {
        Self {
            start,
            gtid,
            committed_at: i64::from(event.header().timestamp()) * 1_000_000,
            items: Vec::new(),
            bytes: 0,
            released: 0,
            xid: None,
            has_begun: false,
            is_void: false,
            savepoints: Vec::new(),
        }
    }

    fn of_mysql(start: Place, event: &Event) -> Decoded<Self> {
        // Its reader looks only at the event's type.
        let format = FormatDescriptionEvent::new(BinlogVersion::Version4);
        let context = BinlogCtx::new(event.header().event_size() as usize, &format, event.header().event_type_raw());
        let header: GtidEvent = ParseBuf(event.data()).parse(context).map_err(|_| Malformed)?;
        let gtid = (event.header().event_type_raw() != kind::ANONYMOUS_GTID).then(|| Gtid::Mysql {
            server: uuid::Uuid::from_bytes(header.sid()),
            tag: header.tag().map(|tag| tag.as_str().to_owned()),
            number: header.gno(),
        });
        let mut transaction = Self::new(start, gtid, event);
        if header.immediate_commit_timestamp() > 0 {
            transaction.committed_at = header.immediate_commit_timestamp().cast_signed();
        }
        Ok(transaction)
    }

    fn of_mariadb(start: Place, event: &Event) -> Decoded<Self> {
        const STANDALONE: u8 = 1;
        const HAS_COMMIT_ID: u8 = 2;
        const PREPARES_XA: u8 = 64;
        const COMPLETES_XA: u8 = 128;
        const STARTS_OR_ABANDONS_ALTER: u8 = 2 | 8;
        let mut body = Cursor(event.data());
        let (number, domain, flags) = (body.number(8)?, body.number(4)?, body.byte()?);
        if flags & HAS_COMMIT_ID != 0 {
            body.take(8)?;
        }
        let more_flags = if flags & (PREPARES_XA | COMPLETES_XA) == 0 { body.byte().unwrap_or(0) } else { 0 };
        let gtid = Gtid::Mariadb { domain, server: event.header().server_id().into(), number };
        Ok(Self {
            has_begun: flags & STANDALONE == 0,
            is_void: more_flags & STARTS_OR_ABANDONS_ALTER != 0,
            xid: (flags & PREPARES_XA != 0).then(String::new),
            ..Self::new(start, Some(gtid), event)
        })
    }

    /// Gives up the items so far.
    pub fn release(&mut self) -> Vec<Item> {
        (self.released, self.bytes) = (self.released + self.items.len(), 0);
        std::mem::take(&mut self.items)
    }

    fn undo_from(&mut self, first: usize) {
        for item in self.items.iter_mut().skip(first.saturating_sub(self.released)) {
            if let Item::Rows { is_undone, .. } = item {
                *is_undone = true;
            }
        }
        if first < self.released {
            self.items.push(Item::Gap("a large transaction rolled back rows that it had logged".to_owned()));
        }
    }

    /// The server writes these statements itself, so their spelling is fixed.
    fn take_statement(&mut self, query: Query) -> Option<Ending> {
        let after = |start: &str| query.text.strip_prefix(start.as_bytes()).map(|rest| String::from_utf8_lossy(rest));
        let savepoint = |name: &str| name.trim_matches(['`', '"']).to_lowercase();
        if query.text == b"BEGIN" {
            self.has_begun = true;
        } else if query.text == b"COMMIT" {
            return Some(Ending::Commit);
        } else if query.text == b"ROLLBACK" {
            self.undo_from(0);
            return Some(Ending::Commit);
        } else if let Some(name) = after("SAVEPOINT ") {
            self.savepoints.push((savepoint(&name), self.released + self.items.len()));
        } else if let Some(name) = after("ROLLBACK TO ") {
            let name = savepoint(&name);
            match self.savepoints.iter().rfind(|(known, _)| *known == name) {
                Some(&(_, first)) => self.undo_from(first),
                None => self.items.push(Item::Gap("a transaction rolled back to an unknown savepoint".to_owned())),
            }
        } else if let Some(xid) = after("XA START ").or_else(|| after("XA END ")) {
            (self.has_begun, self.xid) = (true, Some(xid.into_owned()));
        } else if let Some(xid) = after("XA COMMIT ") {
            return Some(if self.xid.is_some() { Ending::Commit } else { Ending::CommitPrepared(xid.into_owned()) });
        } else if let Some(xid) = after("XA ROLLBACK ") {
            let xid = xid.into_owned();
            self.undo_from(0);
            return Some(Ending::RollbackPrepared(xid));
        } else {
            // MySQL logs CREATE TABLE ... SELECT in this form, and the rows after it.
            self.has_begun |= query.text.starts_with(b"CREATE TABLE") && query.text.ends_with(b" START TRANSACTION");
            self.bytes += size_of::<Item>() + query.text.len();
            self.items.extend((!self.is_void).then_some(Item::Statement(query)));
            return (!self.has_begun).then_some(Ending::Commit);
        }
        None
    }
}

impl Assembler {
    pub fn new(folds_names: bool) -> Self {
        Self { folds_names, maps: HashMap::new(), open: None }
    }

    /// Takes the event that ends at `end`. Rows are kept if `wants` their table, and in an XA transaction always,
    /// since other tables may be followed by the time it commits. So are those of `CREATE TABLE ... SELECT`.
    pub fn feed(&mut self, event: Event, end: &Place, wants: impl FnOnce(&TableName) -> bool) -> Result<Option<Ended>> {
        use kind::*;
        let header = event.header();
        let kind = header.event_type_raw();
        let start = || end.at(end.offset.saturating_sub(header.event_size().into()));
        match kind {
            GTID | ANONYMOUS_GTID | TAGGED_GTID | MARIADB_GTID => {
                let begin = if kind == MARIADB_GTID { Transaction::of_mariadb } else { Transaction::of_mysql };
                if self.maps.len() > MOST_TABLE_MAPS {
                    self.maps.clear();
                }
                return Ok(self.abandon(Some(begin(start(), &event)?)));
            }
            FORMAT_DESCRIPTION => return Ok(self.abandon(None)),
            TABLE_MAP => return self.note_map(event.data()).map(|()| None),
            STOP
            | ROTATE
            | PREVIOUS_GTIDS
            | MARIADB_GTID_LIST
            | MARIADB_CHECKPOINT
            | MARIADB_START_ENCRYPTION
            | TRANSACTION_PAYLOAD
            | TRANSACTION_CONTEXT
            | VIEW_CHANGE
            | ROWS_QUERY
            | MARIADB_ANNOTATE_ROWS => {
                return Ok(None);
            }
            // These only lead up to a statement.
            INTVAR | RAND | USER_VAR | BEGIN_LOAD_QUERY | APPEND_BLOCK | DELETE_FILE => return Ok(None),
            _ if header.flags_raw() & IGNORABLE != 0 => return Ok(None),
            _ => {}
        }

        let open = self.open.get_or_insert_with(|| Transaction::new(start(), None, &event));
        let ending = match kind {
            XID => Some(Ending::Commit),
            XA_PREPARE if Cursor(event.data()).byte()? != 0 => Some(Ending::Commit),
            XA_PREPARE => Some(Ending::Prepare(open.xid.clone().unwrap_or_default())),
            QUERY | MARIADB_COMPRESSED_QUERY | EXECUTE_LOAD_QUERY => open.take_statement(Query::parse(&event)?),
            _ if RowsEvent::is_kind(kind) => {
                let id = Cursor(event.data()).number(6)?;
                let may_be_wanted = open.xid.is_some() || matches!(open.items.first(), Some(Item::Statement(_)));
                match self.maps.get(&id) {
                    Some((_, map)) if wants(&map.name) || may_be_wanted => {
                        open.bytes += 2 * size_of::<Item>() + event.data().len();
                        open.items.push(Item::Rows { map: map.clone(), event, is_undone: false });
                    }
                    Some(_) => {}
                    // The server may end a statement with an event that has no table and no rows.
                    None if event.data().len() <= 12 => {}
                    None => return Err(Error::transient(format!("the rows before {end} have no table map"))),
                }
                None
            }
            _ => {
                open.items.push(Item::Gap(match kind {
                    INCIDENT => "the source logged that changes are missing from its binlog".to_owned(),
                    _ => format!("the binlog has an event of the unknown type {kind}"),
                }));
                (!open.has_begun).then_some(Ending::Commit)
            }
        };
        Ok(ending.and_then(|ending| Some((self.open.take()?, ending))))
    }

    /// A transaction that never ended was cut short by a crash, and nothing tells what became of it.
    fn abandon(&mut self, next: Option<Transaction>) -> Option<Ended> {
        let mut unfinished = std::mem::replace(&mut self.open, next)?;
        unfinished.items = vec![Item::Gap(format!("the transaction at {} has no end", unfinished.start))];
        Some((unfinished, Ending::Commit))
    }

    fn note_map(&mut self, data: &[u8]) -> Result<()> {
        let id = Cursor(data).number(6)?;
        if self.maps.get(&id).is_none_or(|(known, _)| known != data) {
            self.maps.insert(id, (data.to_vec(), Arc::new(TableMap::parse(data, self.folds_names)?)));
        }
        Ok(())
    }
}
