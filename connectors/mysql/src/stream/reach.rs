//! Which tables a statement may have written to, when the log has the statement in place of its rows.
//!
//! Why it is exact. From the names in the statement, every trigger, view and routine is followed in the catalog. That
//! shows the present, so the log is then read ahead to its end. If nothing there has dropped, renamed or replaced any of
//! them, they led to no other tables when the statement ran. Whatever cannot be seen or read reaches every table.
//!
//! There is one assumption. The user is seldom allowed into pt-table-checksum's own database, so its table is taken to
//! have no triggers unless the catalog shows one. The tool reads only plain tables.

use std::collections::{BTreeMap, BTreeSet};

use alluvia_model::Result;

use crate::catalog::{Leads, TableName, leads};
use crate::copy::Disturbances;
use crate::position::Place;
use crate::server::Server;
use crate::sql::{Use, Uses};

#[derive(Default)]
pub struct Reach {
    /// What the catalog has said since the stream last passed a statement that could change it.
    known: BTreeMap<Use, Leads>,
    /// Where the log ended once it had.
    seen_at: Option<Place>,
    ahead: Option<Disturbances>,
}

impl Reach {
    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// For a statement in the transaction that starts at `place`. The inner error says why it may be any table.
    pub async fn written(
        &mut self,
        server: &Server,
        uses: Option<&Uses>,
        place: &Place,
    ) -> Result<Result<BTreeSet<TableName>, String>> {
        let Some(uses) = uses else { return Ok(Err("it is not clear which tables that uses".to_owned())) };
        let checksums = Use::Write(server.table_name("percona", "checksums"));
        let is_checksum = uses.contains(&checksums);
        let mut open: Vec<_> = uses.iter().filter(|it| !is_checksum || !matches!(it, Use::Read(_))).cloned().collect();
        let (mut followed, mut written, mut connection) = (BTreeSet::new(), BTreeSet::new(), None);
        while let Some(used) = open.pop() {
            if !self.known.contains_key(&used) {
                let connection = match &mut connection {
                    Some(connection) => connection,
                    None => connection.insert(server.connect().await?),
                };
                self.known.insert(used.clone(), leads(server, connection, &used).await?);
                self.seen_at = Some(server.log_end(connection).await?);
            }
            if let Use::Write(table) = &used {
                if used != checksums && server.may_fire_triggers_by_cascade() {
                    return Ok(Err("foreign keys may have set off the triggers of any table".to_owned()));
                }
                written.insert(table.clone());
            }
            match &self.known[&used] {
                Leads::To(further) if followed.insert(used.clone()) => open.extend(further.iter().cloned()),
                Leads::To(_) | Leads::Nowhere => {}
                Leads::Hidden(_) if used == checksums => {}
                Leads::Hidden(doubt) | Leads::Unknown(doubt) => return Ok(Err(doubt.clone())),
            }
        }
        Ok(match self.redirected(server, &followed, place).await? {
            Some(name) => Err(format!("{name} may have been redefined since")),
            None => Ok(written),
        })
    }

    async fn redirected(&mut self, server: &Server, uses: &Uses, place: &Place) -> Result<Option<TableName>> {
        let Some(end) = self.seen_at.as_ref().filter(|_| !uses.is_empty()) else { return Ok(None) };
        let later =
            self.ahead.get_or_insert_with(|| Disturbances::since(place.clone())).after(server, place, end).await?;
        let mut names = uses.iter().map(|used| match used {
            Use::Read(name) | Use::Write(name) | Use::Function(name, _) | Use::Procedure(name) => name,
        });
        Ok(names.find(|name| later.iter().any(|(_, statement)| statement.may_redirect(name))).cloned())
    }
}
