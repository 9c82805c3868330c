//! What time alone removes: expired partitions and tables, and what has outlived its `retention`.
//!
//! All of it happens at a commit, with no change pending, and is cut with the horizon that it was judged by. So each
//! checkpoint holds exactly the rows that its own horizons leave, in every table that is made from them too. Ages are
//! counted up to a time that has surely passed, and never by this machine's clock alone.

use alluvia_iceberg::Time;
use alluvia_model::{Error, Horizon, Micros, Result, TableRef, TableStore};

use super::state::Running;
use super::view::Table;
use crate::lifecycle::Trigger;
use crate::record::{PerCompanion, ReplicaRecord};

/// Whether [`is_expiry_due`] can come to hold through time alone.
pub fn may_expire(record: &ReplicaRecord, state: &Running) -> bool {
    let ReplicaRecord { lifecycle, lineage, .. } = record;
    lifecycle.expires_at.is_some()
        || lifecycle.phase.is_expired()
        || lineage.expired.is_some()
        || state.live().is_some_and(|live| live.plan.rows().layout.partition_expiration.is_some())
}

/// Whether [`Table::expire`] may have anything to do.
pub fn is_expiry_due(ReplicaRecord { lifecycle, lineage, .. }: &ReplicaRecord, state: &Running, time: Time) -> bool {
    let known = lineage.expired.as_ref();
    lifecycle.is_expired(time)
        || lifecycle.phase.is_expired()
        || known.is_some_and(|known| known.is_premature(time.latest))
        || state.live().is_some_and(|live| live.plan.rows().layout.expired_since(known, time.passed).is_some())
}

impl Table<'_> {
    pub fn expire(&mut self) -> Result<()> {
        if self.record.lifecycle.is_expired(self.env.time()) && !self.record.lifecycle.phase.is_expired() {
            self.trigger(Trigger::Expired)?;
            self.forget_exceptions(|_| true)?;
        }
        // At every commit, since stopping a table again would take back what was done to it in that epoch.
        if self.record.lifecycle.phase.is_expired() {
            let mut sound = self.record.stored();
            sound.retain(|(_, table)| self.stores.writer().damage(*table).is_none());
            sound.into_iter().try_for_each(|(_, table)| self.stores.truncate(table))?;
        }
        let Some(table) = self.state.live().map(|live| live.table) else { return Ok(()) };
        let expired = self.expire_partitions(table);
        self.contain(table, expired)
    }

    fn expire_partitions(&mut self, table: TableRef) -> Result<()> {
        let (known, time) = (self.record.lineage.expired.as_ref(), self.env.time());
        let is_settled = self.record.copy.is_none() && self.state.exact().is_some();
        if is_settled && known.is_some_and(|known| known.is_premature(time.latest)) {
            return Err(Error::recopy("a clock that was ahead has expired its partitions too early"));
        }
        // A copy keeps the horizon that it began with, and must not bring back rows that the live table has lost.
        // Rows that a removal has doomed were deleted first.
        let due = self.plan(table)?.rows().layout.expired_since(known, time.passed).filter(|_| !self.is_removing());
        let (Some(due), Some(source), None) = (due, &self.record.source, &self.record.copy) else { return Ok(()) };
        let entry = self.entry()?;
        self.record.lineage.expired = Some(due);
        let (plan, at) = (entry.compile(source, &mut self.record.lineage)?, self.stream.time_reached());
        self.write_with(table, |live, companions, stores| {
            live.set_plan(plan.clone());
            let Some(horizon) = plan.horizon() else { return Ok(()) };
            let removed = stores.remove_passed(table, horizon)?;
            live.replica.close_versions(removed, at, companions, stores)
        })
    }

    /// Removes the change events and closed versions from before this time.
    pub fn trim_past(&mut self, before: Micros) -> Result<()> {
        let times = PerCompanion { changes: "_committed_at", history: "_valid_to" };
        let mut companions =
            self.record.companions.zip(times).into_iter().filter_map(|(it, time)| Some((it?.table, time)));
        let trimmed = companions.try_for_each(|(table, time)| {
            let column = self.stores.schema(table)?.resolve(time)?.0;
            self.stores.remove_passed(table, &Horizon { column, before }).map(drop)
        });
        match self.record.lifecycle.published() {
            Some(table) => self.contain(table, trimmed),
            None => trimmed,
        }
    }
}
