//! Swapping in a copy by writing only the rows in which it differs, into the generation that it replaces.
//!
//! The copy then goes on with that generation's files. The writes are ordinary ones, so derived tables follow them.

use alluvia_iceberg::Comparison;
use alluvia_model::{Bounds, Identity, Micros, Result, TableRef};
use alluvia_pipeline::keeps_deleted_rows;

use super::view::Table;
use crate::config::Memory;

/// The stream may have to wait while they are written, and the copy's own files are there already.
fn are_few(found: &Comparison, rows: u64, memory: Memory) -> bool {
    let [removed, added] = found.rows();
    2 * removed.max(added) <= rows && found.bytes() <= memory.bulk as u64
}

impl Table<'_> {
    pub(super) fn differs_little(&self, table: TableRef, (previous, found): &(TableRef, Comparison)) -> Result<bool> {
        let rows = self.stores.writer().rows(*previous)?.max(self.stores.writer().rows(table)?);
        Ok(are_few(found, rows, Memory::of(&self.env.config)))
    }

    pub(super) fn may_amend(&self, table: TableRef, compared: &(TableRef, Comparison)) -> Result<bool> {
        let can_remove = compared.1.rows()[0] == 0 || self.stores.schema(table)?.identity != Identity::AppendOnly;
        Ok(can_remove && self.differs_little(table, compared)? && self.may_keep_files(table, compared.0)?)
    }

    /// Says whether `previous` now has the copy's rows, besides its own within `spared`. If not, it is as it was.
    pub(super) fn amend(
        &mut self,
        table: TableRef,
        compared @ (previous, found): &(TableRef, Comparison),
        spared: Option<&Bounds>,
        at: Micros,
    ) -> Result<bool> {
        if !self.may_amend(table, compared)? {
            return Ok(false);
        }
        let (plan, previous, [removed, added]) = (self.plan(table)?, *previous, found.rows());
        let identity = &plan.rows().schema.identity;
        // Then something has changed the table behind the log, and a derived table cannot tell by a key what it missed.
        if removed + added > 0 && !matches!(identity, Identity::Key(_)) && self.record.lifecycle.phase.is_current() {
            self.stores.mark_rewritten(previous);
        }

        let savepoint = self.stores.writer().savepoint([previous]);
        let mut write = || {
            self.stores.evolve(previous, &self.stores.writer().spec(table)?, &[])?;
            plan.horizon().map(|horizon| self.stores.remove_passed(previous, horizon)).transpose()?;
            let replica = &self.state.generation_mut(table)?.replica;
            replica.amend(previous, &|side| found.scan(side), at, self.stores)?;
            let writer = self.stores.writer();
            let kept = spared.map_or(Ok(0), |kept| writer.find_within(previous, kept).map(|found| found.rows()))?;
            Ok(keeps_deleted_rows(&plan.rows().schema) || writer.rows(previous)? == writer.rows(table)? + kept)
        };
        let written: Result<bool> = write();
        match written {
            Ok(true) => return Ok(true),
            Err(error) if !error.kind.stops_one_table() => return Err(error),
            _ => {}
        }
        self.stores.rollback_to(savepoint).map(|()| false)
    }
}
