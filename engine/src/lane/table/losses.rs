//! Keeping a copy from taking with it what only the warehouse has: changes, history and soft-deleted rows.
//!
//! A copy that would is refused, at its start where that is cheap to tell and in any case at its takeover, until an
//! operator accepts the loss.

use alluvia_iceberg::Loss;
use alluvia_model::{Error, Result, StoredRows, TableRef};
use alluvia_pipeline::{TablePlan, holds_past};

use super::view::Table;
use crate::record::PerCompanion;
use crate::selection::name_has_past;

const ACCEPT: &str = "run `alluvia reload --accept-loss` on this table";

impl Table<'_> {
    /// The first of its tables that was found unusable when the lane began.
    pub(super) fn damage(&self) -> Option<&Error> {
        self.record.tables().into_iter().find_map(|(_, table)| self.stores.writer().damage(table?))
    }

    /// Refuses a copy under this plan if it is known by now to lose something.
    pub(super) fn check_loses_nothing(&self, plan: &TablePlan) -> Result<()> {
        if self.record.accepts_loss {
            return Ok(());
        }
        for (name, own) in self.succeeded(plan) {
            let others = self.env.sink.published(&name).into_iter().filter(|it| !self.record.owns(it.table.id));
            // Publishing a member writes its merged table anew, without the files of the members that are damaged.
            let mut replaced = others.filter(|it| {
                plan.origin().is_empty() || !it.spec.layout.is_member() || (it.is_damaged && own.is_none())
            });
            if replaced.any(|it| holds_past(&it.spec.schema)) {
                let remedy = format!("give it another name with `target`, or {ACCEPT} to replace that one");
                return Err(name_has_past(&name).remedy(remedy));
            }
            let Some(own) = own.filter(|own| self.stores.writer().damage(*own).is_some()) else { continue };
            if self.holds_past(own)? {
                self.stores.writer().loss(own)?.map_or(Ok(()), |loss| Err(refusal(&name, &loss)))?;
            }
        }
        self.record.lifecycle.published().map_or(Ok(()), |table| self.check_keeps_deleted_rows(table, plan))
    }

    pub(super) fn check_keeps_deleted_rows(&self, table: TableRef, plan: &TablePlan) -> Result<()> {
        if plan.drops_deleted_rows(&*self.stores.schema(table)?, |column| self.stores.scan(table, &[column]))? {
            return Err(Error::table("without `soft_delete` it would lose its soft-deleted rows")
                .remedy(format!("turn `soft_delete` on again, or {ACCEPT} to remove them")));
        }
        Ok(())
    }

    /// Reads all that a takeover under this plan builds on, and goes on without what is lost, if that may be.
    /// Returns the tables that have lost something, each with whether the rest of it can be used.
    pub(super) fn salvage(&mut self, plan: &TablePlan) -> Result<Vec<(TableRef, bool)>> {
        let mut losses = Vec::new();
        for (name, table) in self.succeeded(plan).into_iter().filter_map(|(name, table)| Some((name, table?))) {
            let Some(loss) = self.stores.writer().loss(table)? else { continue };
            if self.holds_past(table)? && !self.record.accepts_loss {
                return Err(refusal(&name, &loss));
            }
            tracing::warn!(table = name, "going on without what is lost: {}", loss.error.cause.what);
            losses.push((table, loss));
        }
        losses.into_iter().map(|(table, loss)| Ok((table, self.stores.salvage(table, loss)?))).collect()
    }

    /// The names that the table writes under this plan, with what it has under them so far.
    fn succeeded(&self, plan: &TablePlan) -> Vec<(String, Option<TableRef>)> {
        let companions = PerCompanion::names(&self.record.target).zip(self.record.companions.map(|it| Some(it?.table)));
        let companions =
            companions.zip(PerCompanion::specs(plan)).into_iter().filter_map(|(it, spec)| spec.and(Some(it)));
        std::iter::once((self.record.target.clone(), self.record.lifecycle.published())).chain(companions).collect()
    }

    fn holds_past(&self, table: TableRef) -> Result<bool> {
        Ok(holds_past(&*self.stores.schema(table)?))
    }
}

fn refusal(name: &str, loss: &Loss) -> Error {
    let (lost, without) = match loss.files() {
        _ if loss.goes_back() => ("unpublished files".to_owned(), "all that its readers have yet to see"),
        Some(1) => ("a data file".to_owned(), "its rows"),
        Some(files) => (format!("{files} data files"), "their rows"),
        None => ("a file without which it cannot be read".to_owned(), "all of its past"),
    };
    Error::table(format!("`{name}` has lost {lost}, and no copy can bring back its past: {}", loss.error.cause.what))
        .remedy(format!(
            "put back what is lost and run `alluvia reload` on this table, or {ACCEPT} to do without {without}"
        ))
}
