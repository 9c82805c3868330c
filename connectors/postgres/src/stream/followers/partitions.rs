//! The events by which a table loses and gains partitions. [`crate::stream::turnover`] says why they come where they do.

use alluvia_model::{
    Bounds, Cause, ChangeList, ColumnId, ErrorKind, Event, LogPoint, Micros, Op, Partitioning, Result, Rows, Snapshot,
    Span, TableRef,
};
use tokio::sync::mpsc;

use super::Followers;
use crate::catalog::{Fingerprint, datum};
use crate::copy::whole_leaf;
use crate::decode::pgoutput::{Cell, Transaction};
use crate::stream::follower::Follower;
use crate::stream::mapping::{Mapping, Origin};
use crate::stream::turnover::{Arrival, has_same_siblings};

/// A point of the log, and its time.
pub type Moment = (LogPoint, Micros);

/// A row of the log, as far as its partition goes.
pub struct LoggedRow<'a> {
    pub relation: u32,
    /// The new tuple, which a delete lacks.
    pub cells: &'a [Cell],
    pub message: &'a [u8],
}

impl LoggedRow<'_> {
    fn is_within(&self, bounds: &Bounds, table: &Fingerprint, mapping: &Mapping) -> Option<bool> {
        let span = |id: ColumnId| {
            let at = table.schema.index_of(id)?;
            let Origin::Cell(cell) = mapping.origins[at] else { return None };
            let value = match *self.cells.get(cell)? {
                Cell::Null => None,
                Cell::Unchanged => return None,
                Cell::Text(start, end) => Some(datum(table.stamps[at].codec, &self.message[start..end]).ok()?),
            };
            Some((id, Span::exactly(value)))
        };
        bounds.judge(&bounds.columns().into_iter().filter_map(span).collect::<Vec<_>>())
    }
}

fn out_of_order() -> Cause {
    Cause::plain("its partitions changed, and the log does not say which of its rows came before that")
}

impl Followers {
    /// Sends what must come before a row of a relation that the follower [guards](Follower::guards). Says whether the
    /// row itself is to be sent.
    pub async fn admit(
        &mut self,
        (place, mapping): &(usize, Mapping),
        op: Op,
        open: Transaction,
        row: &LoggedRow<'_>,
    ) -> Result<bool> {
        let follower = &self.all[*place];
        let Some(turnover) = follower.turnover().filter(|_| op == Op::Insert || !follower.append_only) else {
            return Ok(true);
        };
        if let Some(arrival) = turnover.arrival_of(row.relation) {
            return self.admit_to_arrival(*place, arrival, open).await;
        } else if turnover.emptied.iter().any(|(leaf, visibility)| *leaf == row.relation && visibility.sees(open.xid)) {
            return self.pass_over(*place, follower.usage.needs_only_rows).await;
        }
        let is_within = |bounds| row.is_within(bounds, &follower.fingerprint, mapping);
        let mut succeeded = Vec::new();
        let is_in_order = if follower.fingerprint.via_root {
            // The row may be of any leaf.
            !turnover.arrivals.iter().any(|it| it.snapshot.is_none() && it.visibility.sees(open.xid))
        } else if let Some(departure) = turnover.departure_of(row.relation) {
            !departure.is_sent && (op == Op::Delete || is_within(&departure.bounds) == Some(true))
        } else {
            let mut unsent = turnover.departures.iter().enumerate().filter(|(_, it)| !it.is_sent && op != Op::Delete);
            unsent.all(|(at, it)| is_within(&it.bounds).map(|is| succeeded.extend(is.then_some(at))).is_some())
        };
        if is_in_order {
            self.send_departures(*place, |at| succeeded.contains(&at), (open.point, open.committed_at)).await?;
        } else {
            self.diverge(follower.table, out_of_order()).await?;
        }
        Ok(true)
    }

    /// Under the root's name, the only sign of a leaf's first row is that the leaf is described.
    pub async fn admit_described(&mut self, leaf: u32, open: Transaction) -> Result<()> {
        for place in 0..self.all.len() {
            let follower = &self.all[place];
            let turnover =
                follower.turnover().filter(|_| follower.fingerprint.via_root && follower.since <= open.point);
            if let Some(arrival) = turnover.and_then(|turnover| turnover.arrival_of(leaf))
                && !self.admit_to_arrival(place, arrival, open).await?
            {
                self.diverge(self.all[place].table, out_of_order()).await?;
            }
        }
        Ok(())
    }

    async fn admit_to_arrival(&mut self, place: usize, arrival: usize, open: Transaction) -> Result<bool> {
        let follower = &self.all[place];
        let Some(turnover) = follower.turnover() else { return Ok(true) };
        let Arrival { leaves, visibility, .. } = &turnover.arrivals[arrival];
        // The row may be from before it left, and belong with those that the table keeps of it.
        let has_come_back = || leaves.iter().any(|leaf| turnover.departure_of(leaf.oid).is_some());
        if visibility.sees(open.xid) {
            return self.pass_over(place, follower.usage.needs_only_rows && !has_come_back()).await;
        }
        self.send_arrival(place, arrival, (open.point, open.committed_at)).await.map(|()| true)
    }

    /// For a row that may be from before its leaf was attached. Says whether it is to be sent.
    async fn pass_over(&mut self, place: usize, is_allowed: bool) -> Result<bool> {
        if !is_allowed {
            let cause = Cause::plain("a partition was written to around the time it was attached");
            self.diverge(self.all[place].table, cause).await?;
        }
        Ok(!is_allowed)
    }

    /// Sends what the log has not called for by the horizon, and the partitions if they are others.
    pub(super) async fn settle_partitions(&mut self, place: usize, at: Moment) -> Result<()> {
        self.send_departures(place, |_| true, at).await?;
        for arrival in 0..self.all[place].turnover().map_or(0, |turnover| turnover.arrivals.len()) {
            self.send_arrival(place, arrival, at).await?;
        }
        if self.all[place].is_listed { Ok(()) } else { self.list_partitions(place, true).await }
    }

    pub(super) async fn list_partitions(&mut self, place: usize, is_current: bool) -> Result<()> {
        let Follower { table, fingerprint, is_listed, .. } = &mut self.all[place];
        *is_listed = is_current;
        if !fingerprint.is_partitioned() {
            return Ok(());
        }
        let (table, partitions) = (*table, fingerprint.parts.iter().map(|part| fingerprint.partition(part)).collect());
        self.send(Event::Partitioning { table, change: Partitioning::Listed { partitions, is_current } }).await
    }

    async fn send_departures(&mut self, place: usize, is_due: impl Fn(usize) -> bool, at: Moment) -> Result<()> {
        let departures = self.all[place].turnover_mut().into_iter().flat_map(|it| it.departures.iter_mut().enumerate());
        let mut due = Vec::new();
        for (_, departure) in departures.filter(|(at, departure)| !departure.is_sent && is_due(*at)) {
            departure.is_sent = true;
            due.push(departure.partition.clone());
        }
        for partition in due {
            self.send_in_order(place, Partitioning::Dropped { partition, point: at.0, committed_at: at.1 }, at.0)
                .await?;
        }
        Ok(())
    }

    async fn send_in_order(&mut self, place: usize, change: Partitioning, point: LogPoint) -> Result<()> {
        self.flush_one(place).await?;
        self.all[place].changed_at = Some(point);
        self.layout_version += 1;
        self.send(Event::Partitioning { table: self.all[place].table, change }).await
    }

    /// Reads the attached leaves and sends their rows as inserts, unless that is done.
    async fn send_arrival(&mut self, place: usize, arrival: usize, (point, committed_at): Moment) -> Result<()> {
        let follower = &mut self.all[place];
        let (table, source, may_read) = (follower.table, follower.source.clone(), follower.usage.may_be_read);
        let Some(arrival) = follower.turnover_mut().map(|turnover| &mut turnover.arrivals[arrival]) else {
            return Ok(());
        };
        let Some(snapshot) = arrival.snapshot.take() else { return Ok(()) };
        let (partitions, leaves) = (arrival.partitions.clone(), arrival.leaves.clone());
        let unread = |why: &str| Cause::plain(format!("a partition was attached with rows in it, and {why}"));
        let Some(source) = source.filter(|_| may_read) else {
            return self.diverge(table, unread("the file's settings call for a copy to read them")).await;
        };
        self.send_departures(place, |_| true, (point, committed_at)).await?;
        self.send_in_order(place, Partitioning::Attached { partitions, point, committed_at }, point).await?;
        for leaf in leaves {
            self.all[place].note_written(leaf.oid);
            let (part, (out, rows)) = (whole_leaf(&leaf)?, mpsc::channel(1));
            let (read, sent) =
                tokio::join!(snapshot.copy(&source, &part, out), self.send_inserts(place, rows, (point, committed_at)));
            sent?;
            match read {
                Ok(true) => {}
                Ok(false) => return self.diverge(table, unread("reading it held up another connection")).await,
                Err(error) if [ErrorKind::Recopy, ErrorKind::Table].contains(&error.kind) => {
                    return self.diverge(table, unread(&error.cause.what)).await;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn send_inserts(&self, place: usize, mut read: mpsc::Receiver<Rows>, (point, at): Moment) -> Result<()> {
        let Follower { table, fingerprint, .. } = &self.all[place];
        while let Some(rows) = read.recv().await {
            // Empty batches follow a large row.
            if rows.batch.num_rows() == 0 {
                continue;
            }
            let (mut list, old) =
                (ChangeList::default(), Rows { batch: rows.batch.slice(0, 0), bad_values: Vec::new() });
            (0..rows.batch.num_rows()).for_each(|_| list.push(Op::Insert, point, at));
            self.send(Event::Changes(list.finish(*table, fingerprint.schema.clone(), rows, old))).await?;
        }
        Ok(())
    }

    /// For a `TRUNCATE` that leaves some of the table's partitions alone. The fingerprints must be as new as it.
    pub(super) async fn truncate_leaves(
        &mut self,
        table: TableRef,
        relations: &[u32],
        open: Transaction,
    ) -> Result<()> {
        let Some(place) = self.place(table) else { return Ok(()) };
        let follower = &self.all[place];
        let leaves = relations.iter().filter(|leaf| follower.covers(**leaf));
        let Some(bounds) = leaves.map(|leaf| truncated(follower, *leaf, open.xid)).collect::<Option<Vec<_>>>() else {
            let what = "some of its partitions were truncated, and their bounds do not tell which rows were theirs";
            return self.diverge(table, Cause::plain(what)).await;
        };
        let bounds: Vec<_> = bounds.into_iter().flatten().collect();
        if bounds.is_empty() {
            return Ok(());
        }
        let change =
            Partitioning::Truncated { bounds: Bounds::any(bounds), point: open.point, committed_at: open.committed_at };
        self.send_in_order(place, change, open.point).await
    }
}

/// The bounds that a leaf had when it was truncated, or `Some(None)` if none of its rows has been sent.
fn truncated(follower: &Follower, leaf: u32, xid: u32) -> Option<Option<Bounds>> {
    let (start, now) = (follower.start(), &follower.fingerprint);
    if let Some(turnover) = follower.turnover() {
        if let Some(arrival) = turnover.arrival_of(leaf) {
            return turnover.arrivals[arrival].visibility.sees(xid).then_some(None);
        }
        if let Some(departure) = turnover.departure_of(leaf) {
            let is_own = !departure.is_sent && start.defaults_of(leaf).next().is_none();
            return start.bounds(leaf).filter(|_| is_own).map(Some);
        }
        // The rows of one that has left may still be within its bounds.
        if turnover.may_be_succeeded_by(leaf, start, now) {
            return None;
        }
    }
    // One that was attached may have been truncated before.
    let has_been_attached = now.ancestry(leaf).all(|it| start.lasts(it.oid, now) || it.is_born);
    now.bounds(leaf).filter(|_| has_been_attached && has_same_siblings(leaf, start, now)).map(Some)
}
