//! Whether the server's log continues the checkpoint, and from where.
//!
//! On the same server, the event before the position must still be the one that was read. On another, or once that file
//! is purged, only GTIDs can prove it: the server must have every transaction that we have, and one of its files must
//! start with nothing that we lack. Reading starts again there, and passes over what we have.

use std::collections::BTreeMap;

use alluvia_model::{Cause, Error, LogPoint, Result};

use crate::binlog::{Dump, GtidSet, Until, kind};
use crate::catalog::History;
use crate::connection::Connection;
use crate::position::{Detail, Era, FILE_START, Place};
use crate::server::Server;

/// A position at the top of a file, the only place where the log states all the transactions before it.
pub async fn top_of_file(server: &Server, file: &Place, after: LogPoint) -> Result<Detail> {
    let mut dump = Dump::open(server, &file.at(FILE_START), Until::LogEnds).await?;
    while let Some(event) = dump.next().await? {
        let gtids = match event.header().event_type_raw() {
            kind::PREVIOUS_GTIDS => GtidSet::from_mysql_event(&event)?,
            kind::MARIADB_GTID_LIST => GtidSet::from_mariadb_event(event.data())?,
            _ => continue,
        };
        let Some(landmark) = dump.landmark() else { continue };
        return Ok(Detail {
            era: Era::new(server.id(), dump.place(), after),
            place: dump.place().clone(),
            landmark,
            is_file_closed: false,
            gtids,
            has_gtids: server.has_gtids(),
            overlap_ends: LogPoint::default(),
            prepared: BTreeMap::new(),
            history: History::default(),
            is_outdated: false,
        });
    }
    Err(Error::transient(format!("{} does not start as a binlog file does", file.file_name())))
}

/// The position from which to read on, or why there is none.
pub async fn continuation(server: &Server, connection: &mut Connection, ours: Detail) -> Result<Result<Detail, Cause>> {
    let files = server.log_files(connection).await?;
    let is_same_server = ours.era.server == server.id();
    let is_purged = files.first().is_some_and(|oldest| ours.place.file < oldest.file);
    let refuse = |what: String| Ok(Err(Cause::plain(what)));
    if is_same_server && !is_purged {
        if has_landmark(server, &files, &ours).await? {
            return Ok(Ok(ours));
        }
        return refuse(format!(
            "the source's binlog does not continue the checkpoint at {}: it was restored or reset, or is a different database",
            ours.place
        ));
    }

    let purged = || format!("the source has purged binlog that the warehouse still needs, from {} on", ours.place);
    let foreign =
        || "the source is a different server, and its GTIDs do not prove that it continues the checkpoint".to_owned();
    if !ours.has_gtids || !server.has_gtids() || (ours.gtids.is_empty() && !is_same_server) {
        return refuse(if is_same_server { purged() } else { foreign() });
    }
    if server.is_mariadb {
        if let Err(reason) = Dump::probe_mariadb(server, &ours.gtids).await? {
            return refuse(format!("{} ({reason})", if is_same_server { purged() } else { foreign() }));
        }
    } else {
        let row = connection.row("SELECT @@GLOBAL.gtid_executed, @@GLOBAL.gtid_purged").await?;
        if !ours.gtids.is_within(&GtidSet::from_mysql_text(&row.text(0))?) {
            return refuse(format!("{}: it lacks transactions that the warehouse has", foreign()));
        }
        if !GtidSet::from_mysql_text(&row.text(1))?.is_within(&ours.gtids) {
            return refuse(purged());
        }
    }
    let end = server.log_end(connection).await?;
    for file in files.iter().rev() {
        let top = top_of_file(server, file, ours.point()).await?;
        // A stranger can have our `server_id` and our GTIDs, but hardly a file that starts exactly where we stopped.
        if top.gtids.is_within(&ours.gtids) && (!is_same_server || ours.gtids.is_within(&top.gtids)) {
            tracing::info!("continuing by GTID from {}, after {}", top.place, ours.place);
            let mut history = ours.history;
            if !is_same_server {
                history.forget_storage();
            }
            let (overlap_ends, is_outdated) = (top.era.point(&end), ours.is_outdated);
            return Ok(Ok(Detail { overlap_ends, gtids: ours.gtids, history, is_outdated, ..top }));
        }
    }
    refuse(purged())
}

async fn has_landmark(server: &Server, files: &[Place], ours: &Detail) -> Result<bool> {
    if !files.iter().any(|end| end.file_name() == ours.place.file_name() && ours.place <= *end) {
        return Ok(false);
    }
    let mut dump = Dump::open(server, &ours.place.at(ours.landmark.offset), Until::LogEnds).await?.without_unpacking();
    loop {
        match dump.next().await {
            Ok(Some(_)) if *dump.place() < ours.place => {}
            Ok(_) => return Ok(*dump.place() == ours.place && dump.landmark() == Some(ours.landmark)),
            Err(_) if dump.is_refused() => return Ok(false),
            Err(error) => return Err(error),
        }
    }
}
