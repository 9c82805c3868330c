//! Following the partitions that a table's source drops, truncates and attaches, with no copy.
//!
//! The connector says where in the log the rows within some bounds are exactly a partition's, and they are removed
//! there. With `keep_dropped_partitions` they stay, and the record has their bounds instead. Within kept bounds the
//! source is no longer the whole truth, so nothing there is removed for being absent from it: not by a `TRUNCATE`, a
//! copy or a repair. A copy that could not carry those rows over is refused, until an operator accepts the loss.

use alluvia_model::{Bounds, Error, Partitioning, Result, SourcePartition, TableRef, TableSpec, Usage};
use alluvia_pipeline::TablePlan;

use super::view::Table;
use crate::record::PerCompanion;

impl Table<'_> {
    pub fn usage(&self, table: TableRef) -> Result<Usage> {
        let plan = self.plan(table)?;
        // A key that the source does not enforce may pass to another partition's row before a dropped one's are removed.
        // With no bounds in the position, a drop in a long backlog has the table copied instead.
        let plain_columns = if plan.needs_key_check() { Vec::new() } else { plan.plain_columns() };
        let may_be_read = self.env.config.copy.max_rate.is_none();
        Ok(Usage { plain_columns, needs_only_rows: !plan.keeps_past(), may_be_read })
    }

    /// The generation's earlier changes must be merged. Fails with `Recopy` if the stored rows cannot follow.
    pub fn repartition(&mut self, table: TableRef, change: Partitioning) -> Result<()> {
        let (plan, keeps) = (self.plan(table)?, self.entry()?.settings.keeps_dropped_partitions());
        match change {
            Partitioning::Listed { partitions, is_current } => {
                let partitions = partitions.into_iter().filter(|_| keeps).map(|it| stored(&plan, it)).collect();
                self.list_partitions(table, partitions, is_current, keeps);
                Ok(())
            }
            _ if !self.state.is_live(table) => Err(Error::recopy("its partitions changed")),
            Partitioning::Dropped { partition, .. } if keeps => self.keep_partition(table, stored(&plan, partition)),
            Partitioning::Dropped { partition, point, committed_at } => {
                self.remove_within(table, stored(&plan, partition).bounds, (point, committed_at))
            }
            Partitioning::Truncated { bounds, point, committed_at } => {
                self.remove_within(table, plan.stored_bounds(&bounds), (point, committed_at))
            }
            // One that comes back brings its rows anew.
            Partitioning::Attached { partitions, point, committed_at } => {
                for partition in partitions.into_iter().map(|it| stored(&plan, it)).filter(|it| it.bounds.is_some()) {
                    if self.state.exact().is_some() && self.record.archive.release(&partition) {
                        self.remove_within(table, partition.bounds, (point, committed_at))?;
                    }
                }
                Ok(())
            }
        }
    }

    fn list_partitions(&mut self, table: TableRef, partitions: Vec<SourcePartition>, is_current: bool, keeps: bool) {
        let incarnation = self.source_of(table).map(|source| source.incarnation.clone()).unwrap_or_default();
        let (has_rows, archive) = (self.record.lifecycle.published.is_some(), &mut self.record.archive);
        if (keeps || archive.has_list()) && (is_current || !archive.has_list()) {
            let lost = archive.list(&incarnation, partitions).into_iter().filter(|_| keeps && has_rows);
            lost.for_each(|partition| archive.keep(partition));
        }
    }

    fn keep_partition(&mut self, table: TableRef, partition: SourcePartition) -> Result<()> {
        self.record.archive.unlist(partition.id);
        self.find_doomed()?;
        let mut found = partition.bounds.as_ref().map(|bounds| self.stores.writer().find_within(table, bounds));
        for rows in found.iter_mut().flatten() {
            self.state.doomed.iter().for_each(|doomed| rows.leave_out(doomed));
        }
        if !found.as_ref().is_some_and(|found| found.as_ref().is_ok_and(|rows| rows.is_empty())) {
            self.record.archive.keep(partition);
        }
        found.map(drop).ok_or_else(not_plain)
    }

    /// Gives a copy the kept rows of the generation that it replaces. `previous` is `None` if that has lost any rows.
    pub(super) fn carry_kept(&mut self, table: TableRef, previous: Option<TableRef>) -> Result<()> {
        if !self.record.archive.keeps_rows() || self.record.lifecycle.published.is_none() {
            return Ok(());
        }
        let previous = previous.map(|old| self.stores.schema(old).map(|schema| (old, schema))).transpose()?;
        let Some((kept, previous)) = self.kept_for(table)?.zip(previous) else {
            return if self.record.accepts_loss { Ok(()) } else { Err(would_lose_rows()) };
        };
        let (scratch, replica) = (self.env.state.scratch(), &self.state.generation_mut(table)?.replica);
        replica.carry_kept(&previous, &kept, (&scratch, self.env.memory.bulk), self.stores)
    }

    /// The bounds of the kept rows, if a copy can and is to take those over.
    fn kept_for(&self, table: TableRef) -> Result<Option<Bounds>> {
        let (plan, Some(previous)) = (self.plan(table)?, self.record.lifecycle.published()) else { return Ok(None) };
        let (earlier, later) = (self.stores.schema(previous)?, &plan.rows().schema);
        let is_in_both = |id| earlier.index_of(id).and(later.index_of(id)).is_some();
        let kept = match self.record.accepts_loss {
            false => self.record.archive.bounds(),
            true if self.entry()?.settings.keeps_dropped_partitions() => self.record.archive.known_bounds(),
            true => None,
        };
        let can_carry = |kept: &Bounds| plan.has_key_of(&earlier) && kept.columns().into_iter().all(is_in_both);
        Ok(kept.filter(can_carry))
    }

    /// The bounds of the kept rows, if those can stay in their files unread: the copy has no row within them, and the
    /// changes and the history have them already.
    pub(super) fn sparable(&self, table: TableRef) -> Result<Option<Bounds>> {
        let plan = self.plan(table)?;
        let goes_on = |(known, spec): (Option<TableRef>, Option<&TableSpec>)| {
            spec.is_none() || known.and_then(|known| self.stores.writer().spec(known).ok()).as_ref() == spec
        };
        // Versions are judged by the table's own types, and those of kept rows that have expired must be closed.
        let has_its_types = |history: &TableSpec| {
            let mut columns = plan.rows().schema.columns.iter().zip(&history.schema.columns);
            let bounded = self.record.archive.known_bounds().map(|kept| kept.columns()).unwrap_or_default();
            plan.horizon().is_none() && columns.all(|(own, held)| own.kind == held.kind || !bounded.contains(&own.id))
        };
        if !self.record.archive.keeps_rows()
            || !self.record.companions_on().zip(PerCompanion::specs(&plan)).into_iter().all(goes_on)
            || !plan.history().is_none_or(has_its_types)
        {
            return Ok(None);
        }
        let lacks = |kept: &Bounds| self.stores.writer().find_within(table, kept).is_ok_and(|found| found.is_empty());
        Ok(self.kept_for(table)?.filter(lacks))
    }

    /// For a copy that is about to be promoted.
    pub(super) fn forget_uncarried(&mut self, table: TableRef) -> Result<()> {
        if self.record.archive.keeps_rows() && self.kept_for(table)?.is_none() {
            self.record.archive.release_all();
        }
        self.record.archive.release_unknown();
        Ok(())
    }
}

fn stored(plan: &TablePlan, partition: SourcePartition) -> SourcePartition {
    SourcePartition { bounds: partition.bounds.and_then(|bounds| plan.stored_bounds(&bounds)), ..partition }
}

pub(super) fn not_plain() -> Error {
    Error::recopy("it has lost a partition, and its stored rows do not tell which were in that one")
}

fn would_lose_rows() -> Error {
    Error::table(
        "a copy would lose the rows that it keeps of dropped partitions, as it cannot read them or tell them apart",
    )
    .remedy(
        "give the table another `target` to keep them under this name, or run `alluvia reload --accept-loss` on it \
             to do without",
    )
}
