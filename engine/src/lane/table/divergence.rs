//! Following the log for the sake of a table's past, while the table itself waits for a fresh copy.
//!
//! Why no event is lost. A table with changes, history or soft deletes that has *diverged*, by a migration or by an edit
//! of the file, keeps its live generation. That takes the new columns and goes on writing the companions. It merges into
//! a version of the table that the sink withholds from readers, since that no longer equals the source, but which still
//! tells what each delete removed. The copy takes over from that version at a commit, so the two meet at one point of
//! the log, and what differs between them is just what the log did not tell. If it has to stop before that, the record
//! says when, and the takeover marks the gap.

use alluvia_model::{Error, Result, SourceTable, TableRef, TableSpec};
use alluvia_pipeline::{Lineage, Needs, TablePlan, keeps_deleted_rows};

use super::view::Table;
use crate::record::{Divergence, PerCompanion};

impl Table<'_> {
    pub(super) fn keeps_past(&self, table: TableRef) -> Result<bool> {
        Ok(self.record.has_companions() || keeps_deleted_rows(&*self.stores.schema(table)?))
    }

    /// Stops the table for `error`, but not its past. `source` has the columns of its later changes, if any will come,
    /// and `is_allowed` is false if it now looks like a copy of a hidden table. Its earlier changes must be merged.
    pub fn diverge(
        &mut self,
        table: TableRef,
        source: Option<SourceTable>,
        is_allowed: bool,
        error: Error,
    ) -> Result<()> {
        if !self.state.is_live(table) || !self.keeps_past(table)? || !self.try_to_finish_removals()? {
            return self.contain(table, Err(error));
        }
        let was_exact = self.state.exact().is_some();
        self.set_apart(table, true)?;
        match source {
            Some(source) if is_allowed && self.may_follow_as(&source) => self.conform(table, source)?,
            Some(_) => self.end_following(),
            None => {
                // Its last changes leave it as the source last had it.
                self.stores.set_withheld(table, !was_exact)?;
                self.end_following();
            }
        }
        if was_exact { self.stop_for(&error) } else { Ok(()) }
    }

    /// At the start of a lane, takes up a table that has diverged or is about to be copied again. `is_edited` if the
    /// file now shapes its rows differently, and `has_new_source` if it has just followed a rename.
    pub(super) fn follow_apart(&mut self, is_edited: bool, has_new_source: bool) -> Result<()> {
        if self.record.lifecycle.phase.is_current() && !self.try_to_finish_removals()? {
            return Ok(());
        }
        let record = &*self.record;
        let (Some(table), Some(source)) = (record.lifecycle.published(), record.source.clone()) else { return Ok(()) };
        let has_its_rows = record.lifecycle.phase.is_current()
            || (record.is_following_apart() && self.stores.writer().is_withheld(table));
        let is_allowed = has_new_source || self.keeps_settings_as(&source.name);
        let may_follow = has_its_rows && is_allowed && self.damage().is_none() && self.keeps_past(table)?;
        let entry = self.entry()?;
        let lineage = if is_edited { self.lineage_after_edit(&source)? } else { Some(record.lineage.clone()) };
        let compile = |mut lineage: Lineage| Some((entry.compile(&source, &mut lineage).ok()?, lineage));
        let Some((plan, lineage)) = lineage.filter(|_| may_follow).and_then(compile) else {
            self.end_following();
            return Ok(());
        };
        self.record.lineage = lineage;
        self.start_following(table, plan)?;
        self.set_apart(table, false)?;
        self.conform(table, source)
    }

    /// An edit speaks of the columns as they are now, and the log may still have them as in `earlier`. `None` if it
    /// cannot be told which of those the file means to hide.
    fn lineage_after_edit(&self, earlier: &SourceTable) -> Result<Option<Lineage>> {
        let mut lineage = self.record.lineage.clone();
        let Some(now) = self.described() else { return Ok(None) };
        let is_kept = |name: &String| now.schema.columns.iter().any(|column| column.name == *name);
        let is_understood = if now.incarnation == earlier.incarnation {
            self.entry()?.compile(now, &mut lineage).is_ok()
        } else {
            earlier.schema.columns.iter().all(|column| is_kept(&column.name))
        };
        Ok(is_understood.then_some(lineage))
    }

    /// Makes the live generation one that readers do not see.
    fn set_apart(&mut self, table: TableRef, is_unlogged: bool) -> Result<()> {
        self.stores.set_withheld(table, true)?;
        let is_unlogged = is_unlogged || self.record.divergence == Some(Divergence::Following { is_unlogged: true });
        self.record.divergence = Some(Divergence::Following { is_unlogged });
        let live = self.state.generation_mut(table)?;
        live.is_diverged = true;
        live.replica.expect_unlogged_rows();
        Ok(())
    }

    /// Whether the file lets the table's changes be stored under its present settings, with these columns and this name.
    fn may_follow_as(&self, source: &SourceTable) -> bool {
        let was_named = self.record.source.as_ref().is_some_and(|known| known.name == source.name);
        (was_named || self.keeps_settings_as(&source.name)) && self.check_schema_policy(source).is_ok()
    }

    /// Whether the file says nothing else of a table under this name than it does of the replica.
    fn keeps_settings_as(&self, name: &str) -> bool {
        let file = &self.env.source;
        file.entry(name).map_or_else(|| !file.excludes(name), |entry| entry.signature() == self.record.signature)
    }

    /// Brings a diverged table and its companions to these columns under the file as it is, or else stops following it.
    fn conform(&mut self, table: TableRef, source: SourceTable) -> Result<()> {
        let savepoint = self.stores.writer().savepoint(self.record.stored().into_iter().map(|(_, table)| table));
        match self.try_to_conform(table, source) {
            Err(error) if error.kind.stops_one_table() => {
                let what = error.cause.what;
                tracing::warn!(table = self.record.label(), "its changes go unrecorded until it is copied: {what}");
                self.stores.rollback_to(savepoint)?;
                self.end_following();
                Ok(())
            }
            conformed => conformed,
        }
    }

    fn try_to_conform(&mut self, table: TableRef, source: SourceTable) -> Result<()> {
        let (mut lineage, companions) = (self.record.lineage.clone(), self.record.companions_on());
        let plan = self.entry()?.compile(&source, &mut lineage)?;
        let stored = self.stores.writer().spec(table)?;
        // Its companions would take the place of their merged tables.
        let leaves_members = stored.layout.is_member() && plan.origin().is_empty();
        if leaves_members || !plan.has_key_of(&stored.schema) {
            return Err(Error::recopy("its key is another"));
        }
        self.env.namespace.check_origin(self.id(), &self.record.target, plan.origin())?;
        self.withhold_conflicting(&plan)?;
        let tables: Vec<_> = std::iter::once(table).chain(companions.into_iter().flatten()).collect();
        let plan = self.plan_with_room((&source, &mut lineage), plan, Needs::default(), &tables)?;
        self.convert_numbers(table, &plan)?;
        self.check_keeps_deleted_rows(table, &plan)?;
        if plan.must_convert(&*self.stores.schema(table)?) {
            self.stores.rewrite(table, plan.rows(), self.env.memory.bulk, |rows, earlier| plan.adopt(rows, earlier))?;
        } else {
            self.stores.evolve_later(table, plan.rows(), &[])?;
        }
        let specs = PerCompanion::specs(&plan);
        for (companion, spec) in companions.zip(specs).into_iter().filter_map(|(table, spec)| table.zip(spec)) {
            self.evolve_companion(companion, spec, &plan)?;
        }

        for (companion, spec) in self.record.companions.as_mut().zip(specs) {
            companion.iter_mut().for_each(|companion| companion.is_on &= spec.is_some());
        }
        (self.record.source, self.record.lineage) = (Some(source), lineage);
        let live = self.state.generation_mut(table)?;
        live.set_plan(plan);
        live.replica.expect_unlogged_rows();
        Ok(())
    }

    /// Gives a changes or history table its next columns, with none of its past lost that the file lets it keep.
    pub(super) fn evolve_companion(&mut self, table: TableRef, spec: &TableSpec, plan: &TablePlan) -> Result<()> {
        self.convert_numbers(table, plan)?;
        if plan.must_hide(&*self.stores.schema(table)?) {
            self.stores
                .rewrite(table, spec, self.env.memory.bulk, |rows, earlier| plan.hide_past(&spec.schema, rows, earlier))
        } else {
            self.stores.evolve(table, spec, &[])
        }
    }
}
