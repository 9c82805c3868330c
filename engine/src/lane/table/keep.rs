//! Swapping in a copy by writing only the rows in which it differs, into the generation that it replaces.
//!
//! The copy then goes on with that generation's files. The writes are ordinary ones, so derived tables follow them.

use alluvia_iceberg::Comparison;
use alluvia_model::{Identity, Micros, Result, TableRef};
use alluvia_pipeline::keeps_deleted_rows;

use super::view::Table;

impl Table<'_> {
    /// Says whether `previous` now has the copy's rows. If not, it is as it was. With `spares_kept`, it also has rows of
    /// dropped partitions that were not compared.
    pub(super) fn amend(
        &mut self,
        table: TableRef,
        (previous, found): &(TableRef, Comparison),
        spares_kept: bool,
        at: Micros,
    ) -> Result<bool> {
        let (plan, previous, [removed, added]) = (self.plan(table)?, *previous, found.rows());
        let (identity, writer) = (&plan.rows().schema.identity, self.stores.writer());
        // The stream waits while they are written, and the copy's own files are there already.
        let are_few = 2 * removed.max(added) <= writer.rows(previous)?.max(writer.rows(table)?)
            && found.bytes() <= self.env.memory.bulk as u64;
        if !are_few || (removed > 0 && *identity == Identity::AppendOnly) || !self.may_keep_files(table, previous)? {
            return Ok(false);
        }
        // Then something has changed the table behind the log, and a derived table cannot tell by a key what it missed.
        if removed + added > 0 && !matches!(identity, Identity::Key(_)) && self.record.lifecycle.phase.is_current() {
            self.stores.mark_rewritten(previous);
        }

        let savepoint = self.stores.writer().savepoint([previous]);
        let mut write = || {
            plan.horizon().map(|horizon| self.stores.remove_passed(previous, horizon)).transpose()?;
            let replica = &self.state.generation_mut(table)?.replica;
            replica.amend(previous, &|side| found.scan(side), at, self.stores)?;
            let writer = self.stores.writer();
            Ok(spares_kept
                || keeps_deleted_rows(&plan.rows().schema)
                || writer.rows(previous)? == writer.rows(table)?)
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
