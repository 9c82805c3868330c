//! The tables that the stream follows, and every event that the engine is sent about them.

mod partitions;

use std::collections::BTreeSet;
use std::time::Duration;

use alluvia_model::{
    Cause, ColumnId, Comparison, ErrorKind, Event, EventSender, LogPoint, Op, Result, SharedMap, TableRef, Usage,
    Wanted,
};

pub use self::partitions::{LoggedRow, Moment};
use super::drift::{self, Drift, Evidence};
use super::follower::{Follower, ambiguous_rows, stray_rows};
use super::mapping::Mapping;
use super::roster::Roster;
use crate::catalog::{Catalog, Fingerprint, Stamp, Table};
use crate::connection::oversized_row;
use crate::decode::pgoutput::{Transaction, Tuples};
use crate::position::Followed;

pub struct Followers {
    all: Roster,
    events: EventSender,
    /// The memory that all the batches take together.
    held_bytes: usize,
    layout_version: u64,
    has_new_unfit: bool,
}

impl Followers {
    pub fn new(tables: Vec<Followed>, events: EventSender) -> Self {
        let mut all = Roster::default();
        tables.into_iter().for_each(|followed| all.push(Follower::new(followed)));
        Self { all, events, held_bytes: 0, layout_version: 0, has_new_unfit: false }
    }

    /// A number that changes whenever a follower's position in the list or its columns do.
    pub fn layout_version(&self) -> u64 {
        self.layout_version
    }

    pub fn get(&self, table: TableRef) -> Option<&Follower> {
        self.place(table).map(|place| &self.all[place])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Follower> {
        self.all.iter()
    }

    /// The positions in the list of those that have the relation's rows.
    pub fn covering(&self, relation: u32) -> Vec<usize> {
        (0..self.all.len()).filter(|place| self.all[*place].covers(relation)).collect()
    }

    pub fn at(&mut self, place: usize) -> &mut Follower {
        &mut self.all[place]
    }

    pub fn tables(&self) -> Vec<TableRef> {
        self.all.iter().map(|follower| follower.table).collect()
    }

    /// The wanted tables, among those that are followed from `at` or earlier.
    pub fn select(&self, at: LogPoint, wanted: impl Fn(&Follower) -> bool) -> Vec<TableRef> {
        self.all.iter().filter(|it| it.since <= at && wanted(it)).map(|follower| follower.table).collect()
    }

    /// Whether the relation could be a partition that is newer than some follower's fingerprint.
    pub fn may_lack_leaf(&self, relation: u32) -> bool {
        let fingerprints = || self.all.iter().map(Follower::shape);
        let root = fingerprints().find(|fingerprint| fingerprint.covers(relation)).map(|fingerprint| fingerprint.oid);
        fingerprints().any(|fingerprint| {
            fingerprint.is_partitioned()
                && !fingerprint.covers(relation)
                && root.is_none_or(|root| root == fingerprint.oid)
        })
    }

    /// Each table's id in the catalog, and whether it is followed as append-only.
    pub fn members(&self) -> BTreeSet<(u32, bool)> {
        self.all.iter().map(|follower| (follower.fingerprint.oid, follower.append_only)).collect()
    }

    /// The parts of a commit's position, just after [`Self::settle`].
    pub fn commit(&mut self) -> Result<SharedMap<String, String>> {
        self.all.commit()
    }

    /// Whether a table was found unfit since the last call.
    pub fn take_unfit(&mut self) -> bool {
        std::mem::take(&mut self.has_new_unfit)
    }

    pub async fn send(&self, event: Event) -> Result<()> {
        let sent = self.events.send(event).await;
        if sent.is_err() {
            // An engine that is stopping closes the requests too, and then the stream ends cleanly instead.
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        sent
    }

    pub async fn add(&mut self, wanted: Wanted, since: LogPoint, found: &Table) -> Result<()> {
        let Wanted { table, name, append_only, .. } = wanted;
        self.remove(table);
        let followed =
            Followed { table, name, append_only, since, fingerprint: found.fingerprint.clone(), diverged: None };
        let mut follower = Follower::new(followed);
        follower.source = Some(found.source.clone());
        self.all.push(follower);
        self.send(Event::Following { table, source: found.source.clone() }).await?;
        self.list_partitions(self.all.len() - 1, true).await
    }

    pub fn set_usage(&mut self, usage: Vec<(TableRef, Usage)>) {
        for (table, usage) in usage {
            if let Some(place) = self.place(table) {
                self.all[place].usage = usage;
            }
        }
    }

    /// Lists the partitions that the tables had at the position that the stream begins with.
    pub async fn list_earlier_partitions(&mut self) -> Result<()> {
        for place in 0..self.all.len() {
            self.list_partitions(place, false).await?;
        }
        Ok(())
    }

    pub fn remove(&mut self, table: TableRef) {
        if self.all.remove(table).is_some() {
            self.held_bytes = self.all.touched().into_iter().map(|place| self.all[place].batch.bytes()).sum();
        }
        self.layout_version += 1;
    }

    /// Says that the table needs a copy, unless that is known, and goes on following it.
    pub async fn diverge(&mut self, table: TableRef, cause: Cause) -> Result<()> {
        let is_news = |it: &Follower| it.table == table && it.diverged.is_none() && it.ending.is_none();
        let Some(place) = self.all.iter().position(is_news) else { return Ok(()) };
        self.all[place].diverged = Some(cause);
        self.announce(place).await
    }

    /// Says that the table needs a copy, and that its next rows have these types.
    pub async fn retype(&mut self, table: TableRef, retyped: Vec<(ColumnId, Stamp, Comparison)>) -> Result<()> {
        let Some(place) = self.place(table) else { return Ok(()) };
        self.flush_one(place).await?;
        self.layout_version += 1;
        let follower = &mut self.all[place];
        follower.loosen(follower.fingerprint.clone(), retyped);
        follower.diverged.get_or_insert_with(ambiguous_rows);
        self.announce(place).await
    }

    async fn announce(&self, place: usize) -> Result<()> {
        let Some(event) = self.all[place].divergence() else { return Ok(()) };
        self.send(event).await
    }

    /// Stops following a table at a row of the transaction `at`. What came before stands, if it is whole transactions.
    pub async fn stop_at(&mut self, table: TableRef, cause: Cause, at: LogPoint) -> Result<()> {
        let Some(follower) = self.get(table) else { return Ok(()) };
        let (cause, is_torn) = (follower.ending.clone().unwrap_or(cause), follower.changed_at == Some(at));
        if is_torn { self.recopy(table, cause).await } else { self.end(table, cause).await }
    }

    /// A table that still exists diverges first, as it has changes that were not sent.
    async fn end(&mut self, table: TableRef, cause: Cause) -> Result<()> {
        let Some(place) = self.place(table) else { return Ok(()) };
        self.flush_one(place).await?;
        if self.all[place].diverged.is_none() {
            self.all[place].diverged = Some(cause.clone());
            self.announce(place).await?;
        }
        self.remove(table);
        self.send(Event::Ended { table, cause }).await
    }

    async fn recopy(&mut self, table: TableRef, cause: Cause) -> Result<()> {
        self.remove(table);
        self.send(Event::NeedsCopy { table, cause }).await
    }

    pub async fn give_up(&mut self, table: TableRef, cause: Cause) -> Result<()> {
        self.remove(table);
        self.has_new_unfit = true;
        self.send(Event::Unfit { table, cause }).await
    }

    /// Adds a row to the batch of each target. Gives the tables where that failed, for [`Self::drop_and_flush`].
    #[inline]
    pub fn push(
        &mut self,
        targets: &[(usize, Mapping)],
        op: Op,
        open: Transaction,
        message: &[u8],
        tuples: &Tuples,
    ) -> Vec<(TableRef, Cause)> {
        let mut failures = Vec::new();
        for (place, mapping) in targets {
            let follower = &mut self.all[*place];
            if follower.append_only && op != Op::Insert {
                continue;
            }
            let before = follower.batch.bytes();
            follower.changed_at = Some(open.point);
            if let Err(error) = follower.batch.push(op, open, message, tuples, mapping) {
                failures.push((follower.table, error.cause));
            }
            self.held_bytes += follower.batch.bytes() - before;
        }
        failures
    }

    pub fn is_full(&self) -> bool {
        self.held_bytes >= self.events.batch_bytes()
    }

    /// Drops the tables that failed, and sends the largest batches, so that quiet tables keep gathering.
    pub async fn drop_and_flush(&mut self, failures: Vec<(TableRef, Cause)>) -> Result<()> {
        for (table, cause) in failures {
            self.recopy(table, cause).await?;
        }
        while self.held_bytes > self.events.batch_bytes() / 2
            && let Some(largest) = self.all.touched().into_iter().max_by_key(|place| self.all[*place].batch.bytes())
        {
            self.flush_one(largest).await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        for place in self.all.touched() {
            self.flush_one(place).await?;
        }
        Ok(())
    }

    async fn flush_one(&mut self, place: usize) -> Result<()> {
        self.held_bytes -= self.all[place].batch.bytes();
        match self.all[place].take_changes()? {
            Some(changes) => self.send(Event::Changes(changes)).await,
            None => Ok(()),
        }
    }

    pub async fn truncate(&mut self, relations: &[u32], open: Transaction) -> Result<()> {
        for table in self.select(open.point, |it| relations.iter().any(|relation| it.covers(*relation))) {
            let Some(place) = self.place(table) else { continue };
            let is_whole = self.all[place].note_truncate(relations, open.xid);
            if relations.iter().any(|relation| self.all[place].is_stray(*relation)) {
                self.diverge(table, stray_rows()).await?;
            } else if is_whole {
                self.all[place].changed_at = Some(open.point);
                self.flush_one(place).await?;
                self.send(Event::Truncate { table, point: open.point, committed_at: open.committed_at }).await?;
            } else {
                self.truncate_leaves(table, relations, open).await?;
            }
        }
        Ok(())
    }

    pub async fn refuse_oversized(&mut self, relation: u32, at: LogPoint) -> Result<()> {
        for table in self.select(at, |follower| follower.covers(relation)) {
            self.give_up(table, oversized_row()).await?;
        }
        Ok(())
    }

    /// Brings a follower up to what the catalog says of its table. Says whether that needs a horizon.
    pub async fn update(&mut self, table: TableRef, catalog: &Catalog, evidence: &Evidence) -> Result<bool> {
        let Some(place) = self.place(table) else { return Ok(false) };
        let follower = &mut self.all[place];
        let found = catalog.by_oid(follower.fingerprint.oid);
        let earlier = follower.replace_source(found.map(|found| found.source.clone()));
        let Some(found) = found else {
            let is_replaced = catalog.tables.contains_key(&follower.name);
            let what =
                if is_replaced { "its name has passed to another table" } else { "it was dropped in the source" };
            return Ok(self.end_at_horizon(place, Cause::plain(what)));
        };
        if let Some(cause) = found.unfit_to_go_on(follower.append_only) {
            return self.give_up(table, cause.clone()).await.map(|()| false);
        }
        let interruption = drift::interruption(&follower.fingerprint, &found.fingerprint, follower.append_only);
        if let Some(cause) = follower.ending.clone().or(interruption) {
            return Ok(self.end_at_horizon(place, cause));
        }
        let name = &found.source.name;
        let is_renamed = std::mem::replace(&mut follower.name, name.clone()) != *name;
        // Before the first look, nothing says which source types the engine knows.
        let is_retyped = follower.diverged.is_none() && earlier.is_none_or(|it| it.schema != found.source.schema);
        let links = |it: &Fingerprint| it.parts.iter().map(|part| (part.oid, part.link)).collect::<Vec<_>>();
        follower.is_listed &= links(&follower.fingerprint) == links(&found.fingerprint);
        let judged = drift::judge(&follower.before(), found, evidence, follower.append_only);
        let cause = match (judged, follower.diverged.clone()) {
            _ if is_renamed => Cause::plain(format!("it was renamed to {name}")),
            (Err(cause), _) => cause,
            (Ok(drift), Some(cause)) if drift.needs_horizon => cause,
            (Ok(drift), _) => match self.evolve(place, found, drift, is_retyped).await {
                Err(error) if error.kind == ErrorKind::Recopy => error.cause,
                Ok(_) if self.all[place].note_strays(catalog) => stray_rows(),
                evolved => return evolved,
            },
        };
        self.flush_one(place).await?;
        self.layout_version += 1;
        let follower = &mut self.all[place];
        follower.loosen(found.fingerprint.clone(), Vec::new());
        follower.diverged = Some(cause);
        if follower.note_strays(catalog) {
            return self.recopy(table, stray_rows()).await.map(|()| false);
        }
        self.announce(place).await.map(|()| true)
    }

    /// Follows the table only as far as the horizon. Says whether that was not settled before.
    fn end_at_horizon(&mut self, place: usize, cause: Cause) -> bool {
        self.layout_version += 1;
        self.all[place].ending.replace(cause).is_none()
    }

    /// Follows a change that leaves the stored rows right. Says whether it needs a horizon.
    async fn evolve(&mut self, place: usize, found: &Table, drift: Drift, is_retyped: bool) -> Result<bool> {
        let Follower { table, ref fingerprint, .. } = self.all[place];
        let (needs_horizon, is_reshaped) = (drift.needs_horizon, fingerprint.schema != found.fingerprint.schema);
        if needs_horizon {
            self.flush_one(place).await?;
            self.layout_version += 1;
        }
        let defaults = self.all[place].adopt(found.fingerprint.clone(), drift)?;
        if is_reshaped || is_retyped {
            self.send(Event::Schema { table, source: found.source.clone(), defaults }).await?;
        }
        Ok(needs_horizon)
    }

    /// Sends all that is held, and ends every window.
    pub async fn settle(&mut self, at: Moment) -> Result<()> {
        self.flush().await?;
        let touched = self.all.touched().into_iter().map(|place| &self.all[place]);
        let ending: Vec<_> = touched.filter_map(|it| Some((it.table, it.ending.clone()?))).collect();
        for (table, cause) in ending {
            self.end(table, cause).await?;
        }
        for place in self.all.touched() {
            self.settle_partitions(place, at).await?;
            let follower = &self.all[place];
            self.layout_version += u64::from(follower.is_loose() || follower.window.is_some());
            if self.all[place].settle() {
                self.announce(place).await?;
            }
        }
        Ok(())
    }

    fn place(&self, table: TableRef) -> Option<usize> {
        self.all.place(table)
    }
}
