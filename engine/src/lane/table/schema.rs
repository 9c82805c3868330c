//! Following a change of a table's columns that needs no copy.
//!
//! A change of source types alone, such as a new enum label, changes no stored value, so it spoils no copy either. SQL
//! is compiled for an enum's labels, and a connector may tell of a new one only at the next cut. So a row that has an
//! unknown label has the source described at once, before anything computes on it.

use std::collections::BTreeSet;

use alluvia_model::{Changes, Column, ColumnId, Error, Result, SourceTable, SourceType, TableRef};
use alluvia_pipeline::TablePlan;
use alluvia_pipeline::config::OnSchemaChange;
use arrow::array::{ArrayRef, AsArray};
use hashbrown::HashSet;

use super::view::Table;
use crate::record::PerCompanion;

impl Table<'_> {
    /// For the live generation.
    pub fn evolve(&mut self, table: TableRef, source: SourceTable, defaults: &[(ColumnId, ArrayRef)]) -> Result<()> {
        self.check_schema_policy(&source)?;
        self.finish_removals()?;
        let plan = self.entry()?.compile(&source, &mut self.record.lineage)?;
        let earlier = self.plan(table)?;
        let defaults = plan.evolve_from(&earlier, defaults)?;
        if self.state.exact().is_some() {
            self.join_members(&plan)?;
        } else {
            self.withhold_conflicting(&plan)?;
        }
        tracing::info!(table = self.record.label(), "following a schema change");
        let rezoned = plan.rezoned(&earlier);
        if !rezoned.is_empty() && !self.stores.convert_later(table, plan.rows(), &rezoned)? {
            self.stores.rewrite(table, plan.rows(), self.env.memory.bulk, |rows, stored| plan.adopt(rows, stored))?;
        }
        self.record.source = Some(source);
        self.state.generation_mut(table)?.set_plan(plan);
        // The defaults are of columns that nothing stores yet, so making room for them rewrites nothing.
        let defaults = self.fit(table, |plan| plan.fit_defaults(&defaults))?;
        self.evolve_stored(table, &defaults)
    }

    pub(super) fn check_schema_policy(&self, source: &SourceTable) -> Result<()> {
        let shape = |table: &SourceTable| {
            table.schema.columns.iter().map(|it| (it.id, it.name.clone(), it.kind.clone())).collect::<Vec<_>>()
        };
        let has_changed = self.record.source.as_ref().is_some_and(|known| shape(known) != shape(source));
        if has_changed && self.entry()?.settings.on_schema_change() == OnSchemaChange::Suspend {
            let what = format!("the columns of {} changed, and `on_schema_change` is `suspend`", source.name);
            return Err(Error::table(what).remedy("run `alluvia reload` on this table to accept the change"));
        }
        Ok(())
    }

    /// Brings the live generation and its companions to its plan's columns and layout.
    pub(super) fn evolve_stored(&mut self, table: TableRef, defaults: &[(ColumnId, ArrayRef)]) -> Result<()> {
        let plan = self.plan(table)?;
        let companions = self.record.companions_on().zip(PerCompanion::specs(&plan));
        let mut tables =
            std::iter::once((table, plan.rows())).chain(companions.into_iter().filter_map(|(it, spec)| it.zip(spec)));
        tables.try_for_each(|(table, spec)| {
            if self.stores.writer().spec(table)? != *spec {
                self.finish_removals()?;
            }
            self.stores.evolve_later(table, spec, defaults)
        })
    }

    /// While a diverged member's columns conflict with the others', readers keep its past as it was before.
    pub(super) fn withhold_conflicting(&mut self, plan: &TablePlan) -> Result<()> {
        if self.check_members(plan).is_ok() {
            return Ok(());
        }
        let companions = self.record.companions_on();
        self.record.held.retain(|held| !companions.into_iter().any(|table| table == Some(*held)));
        companions.into_iter().flatten().try_for_each(|table| self.stores.set_withheld(table, true))
    }

    pub fn is_stored_as(&self, table: TableRef, source: &SourceTable) -> bool {
        self.source_of(table).is_some_and(|known| known.schema.is_stored_as(&source.schema))
    }

    /// For a copy, whose source types alone are others.
    pub fn retype_copy(&mut self, table: TableRef, source: SourceTable) -> Result<()> {
        let (entry, earlier) = (self.entry()?, self.plan(table)?);
        let copy = self.copy()?;
        let plan = entry.compile(&source, &mut copy.lineage)?;
        plan.evolve_from(&earlier, &[])?;
        copy.source.schema = source.schema;
        self.state.generation_mut(table)?.set_plan(plan.clone());
        self.stores.evolve(table, plan.rows(), &[])
    }

    pub fn has_enum(&self, table: TableRef) -> bool {
        self.source_of(table).is_some_and(|source| source.schema.columns.iter().any(|it| labels(it).is_some()))
    }

    /// A generation's source table with the labels that its enums have now.
    pub fn relabelled(&self, table: TableRef, described: &[SourceTable]) -> Option<SourceTable> {
        let known = self.source_of(table)?;
        let now = described.iter().find(|it| it.incarnation == known.incarnation)?;
        let schema = known.schema.with_source_types(|column| {
            let now = now.schema.index_of(column.id).map(|at| &now.schema.columns[at]);
            now.filter(|now| labels(now).and(labels(column)).is_some()).unwrap_or(column).source_type.clone()
        });
        Some(SourceTable { schema: schema.into(), ..known.clone() })
    }

    pub fn has_new_labels(&self, changes: &Changes) -> bool {
        !self.unknown_labels(changes).is_subset(&self.state.former_labels)
    }

    /// The source has just been described, so the labels that are still unknown are ones that it has no more.
    pub fn note_former_labels(&mut self, changes: &Changes) {
        let former = self.unknown_labels(changes);
        self.state.former_labels.extend(former);
    }

    fn unknown_labels(&self, changes: &Changes) -> BTreeSet<String> {
        let (mut unknown, columns) =
            (BTreeSet::new(), self.source_of(changes.table).into_iter().flat_map(|it| &it.schema.columns));
        for (id, labels) in columns.filter_map(|column| Some((column.id, labels(column)?))) {
            let Some(at) = changes.schema.index_of(id) else { continue };
            let Some(texts) = elements(changes.rows.column(at)).as_string_opt::<i32>() else { continue };
            let mut seen: HashSet<&str> = labels.iter().map(String::as_str).collect();
            unknown.extend(texts.iter().flatten().filter(|text| seen.insert(text)).map(str::to_owned));
        }
        unknown
    }
}

fn labels(column: &Column) -> Option<&[String]> {
    if let SourceType::Enum(labels) = &column.source_type { Some(labels) } else { None }
}

fn elements(values: &ArrayRef) -> &ArrayRef {
    values.as_list_opt::<i32>().map_or(values, |lists| elements(lists.values()))
}
