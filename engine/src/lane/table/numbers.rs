//! Widening the columns that hold numbers with no declared scale, from the warehouse alone.
//!
//! Why it is exact. A column's next type is chosen only after every table that will have to take it has been surveyed,
//! so it holds all their values. The tables are then filled anew from their own rows in the staged state, and are cut
//! together with the lineage that names the type. A crash takes both back, and the log brings the value again. A large
//! table has its files rewritten later, and is read in the new type meanwhile.
//!
//! A live table and its copy are widened each by itself. What a stored table has is always read from its spec, so
//! whenever a plan takes tables over, at a swap, a divergence or a start, the same steps make the two agree. That also
//! converts the text that the first release stored. The members of a merged table take the widest of their types
//! before each cut.

use std::sync::Arc;

use alluvia_model::{
    ColumnType, Delta, Error, Identity, Result, SourceTable, StoredRows, TableRef, TableSpec, TableStore,
};
use alluvia_pipeline::{Fitted, Lineage, Needs, TablePlan, keeps_deleted_rows};
use arrow::compute::{filter_record_batch, is_null};
use hashbrown::HashSet;

use super::state::Stage;
use super::view::Table;

impl Table<'_> {
    /// Fits shaped rows by a generation's plan, and widens it first if it must.
    pub(super) fn fit<T>(&mut self, table: TableRef, mut fit: impl FnMut(&TablePlan) -> Fitted<T>) -> Result<T> {
        // Rows that had room before may have none in the next type, and only then say what they need.
        let mut needs = Needs::default();
        loop {
            let known = needs.clone();
            match fit(&*self.plan(table)?)? {
                Ok(stored) => return Ok(stored),
                Err(more) => needs.extend(more),
            }
            if needs == known {
                return Err(Error::bug("a widened column has no room"));
            }
            self.widen(table, needs.clone(), &[])?;
        }
    }

    /// For rows that a copy will read again. It keeps all that such rows have needed, so the types cannot go in a circle.
    pub(super) fn widen_copy(&mut self, table: TableRef, more: Needs) -> Result<()> {
        let needs = &mut self.state.backfill_mut(table)?.needs;
        needs.extend(more);
        let needs = needs.clone();
        self.widen(table, needs, &[])
    }

    /// Gives a generation room for these needs and for the values of the tables that it `succeeds`, and brings the
    /// tables that it writes to its plan.
    pub(super) fn widen(&mut self, table: TableRef, needs: Needs, succeeds: &[TableRef]) -> Result<()> {
        let (is_live, plan) = (self.state.is_live(table), self.plan(table)?);
        let companions = self.companions_of(table).into_iter().flatten();
        let written: Vec<_> = std::iter::once(table).chain(companions).collect();
        let source = self.source_of(table).cloned().ok_or_else(|| Error::bug(format!("{table} has no source")))?;
        let mut lineage = if is_live { self.record.lineage.clone() } else { self.copy()?.lineage.clone() };

        let plan = self.plan_with_room((&source, &mut lineage), plan, needs, &[&written, succeeds].concat())?;
        written.into_iter().try_for_each(|written| self.convert_numbers(written, &plan))?;
        *(if is_live { &mut self.record.lineage } else { &mut self.copy()?.lineage }) = lineage;
        self.state.generation_mut(table)?.set_plan(plan);
        Ok(())
    }

    /// Gives a member's generation the types that its merged table's numbers have needed anywhere.
    pub fn widen_as_members(&mut self, table: TableRef) -> Result<()> {
        let plan = self.plan(table)?;
        let needs = plan.needs_for(&self.env.namespace.widest(&self.record.target, &plan.rows().schema));
        if !needs.is_empty() {
            self.widen(table, needs, &[])?;
            // Its values may have too many whole digits for that scale, and then all must take text.
            self.env.namespace.widest(&self.record.target, &self.plan(table)?.rows().schema);
        }
        Ok(())
    }

    /// `plan`, or another from the same source and lineage that has room for these needs and these tables' values.
    pub(super) fn plan_with_room(
        &self,
        (source, lineage): (&SourceTable, &mut Lineage),
        plan: Arc<TablePlan>,
        mut needs: Needs,
        tables: &[TableRef],
    ) -> Result<Arc<TablePlan>> {
        let schemas = tables.iter().map(|table| self.stores.schema(*table)).collect::<Result<Vec<_>>>()?;
        let extremes = |table: usize, column| self.stores.writer().version(tables[table]).ok()?.extremes(column);
        plan.survey(&schemas, extremes, |table, column| self.stores.scan(tables[table], &[column]), &mut needs)?;
        if needs.is_empty() {
            return Ok(plan);
        }
        lineage.make_room(&plan, &needs);
        self.entry()?.compile(source, lineage)
    }

    /// Rewrites a table that has some numbers in another form than the plan, which must have room for them.
    pub(super) fn convert_numbers(&mut self, table: TableRef, plan: &TablePlan) -> Result<()> {
        let stored = self.stores.writer().spec(table)?;
        let Some(spec) = plan.with_its_numbers(&stored) else { return Ok(()) };
        if self.stores.writer().is_partial(table) {
            self.finish_removals()?;
        }
        let converted = spec.schema.columns.iter().zip(&stored.schema.columns).filter(|(next, was)| next != was);
        let (mut respells_key, mut are_decimals, mut columns) = (false, true, Vec::new());
        for (next, was) in converted {
            are_decimals &= !was.source_type.is_plain() && next.kind != was.kind;
            columns.push((next.id, next.id));
            let name = self.stores.writer().name(table)?;
            let spelling =
                if *next.kind.innermost() == ColumnType::Text { ", each number in its shortest spelling" } else { "" };
            tracing::info!(table = name, "converting `{}` from {} to {}{spelling}", next.name, was.kind, next.kind);
            respells_key |= was.source_type.is_plain()
                && matches!(&spec.schema.identity, Identity::Key(key) if key.contains(&next.id));
        }
        // A copy's workers convert its files as they gather them, after its last range.
        let is_copying = self.state.backfill(table).is_some_and(|it| matches!(it.stage, Stage::Copying { .. }));
        let has_workers = is_copying || self.stores.writer().is_published(table);
        if are_decimals && has_workers && self.stores.convert_later(table, &spec, &columns)? {
            return Ok(());
        }
        self.stores.rewrite(table, &spec, self.env.memory.bulk, |rows, _| plan.convert_numbers(rows, &spec.schema))?;
        if respells_key && keeps_deleted_rows(&spec.schema) && self.stores.writer().has_duplicate_keys(table)? {
            self.drop_replaced_rows(table, &spec)?;
        }
        if respells_key && self.state.exact().is_some() && self.stores.writer().has_duplicate_keys(table)? {
            return Err(Error::recopy("two of its stored keys are one number, as 1.0 and 1.00 are"));
        }
        Ok(())
    }

    /// A row replaces the soft-deleted one that has its key. The first release missed that where 1.00 followed 1.0.
    fn drop_replaced_rows(&mut self, table: TableRef, spec: &TableSpec) -> Result<()> {
        let deleted_at = spec.schema.index_named("_deleted_at").ok_or_else(|| Error::bug("no row can be deleted"))?;
        let all = self.stores.scan_all(table)?;
        self.stores.rewrite(table, spec, self.env.memory.bulk, |rows, _| {
            Ok(filter_record_batch(rows, &is_null(rows.column(deleted_at))?)?)
        })?;
        for rows in all {
            let rows = rows?;
            let (keys, mut seen) = (spec.schema.keys(&rows)?, HashSet::new());
            let is_stored = self.stores.contains(table, &keys)?;
            let is_left: Vec<_> = keys.iter().zip(is_stored).map(|(key, is)| !is && seen.insert(key)).collect();
            self.stores.writer_mut().apply(Delta::new(
                table,
                filter_record_batch(&rows, &is_left.into())?,
                Vec::new(),
            ))?;
        }
        Ok(())
    }
}
