//! Applying `ALTER TABLE` to a definition.
//!
//! As in the server, every clause names a column by what it was called before the statement, but `AFTER` by what it is
//! called afterwards. A clause that may have changed stored values puts the whole statement in doubt. The rest is
//! applied all the same, so that later rows can be read, and a renamed column keeps its id through the fresh copy.

use std::collections::HashSet;

use alluvia_model::ColumnId;

use super::conversion::keeps_values;
use super::{Collation, ColumnDef, ENGINES, Fallback, Kind, Table, Unique, same_name};
use crate::sql::{Clause, ColumnSpec, Placement};

/// What the log leaves unsaid of a statement, and why.
pub enum Doubt {
    /// The stored rows may no longer be the table's, but its definition is known.
    Rows(String),
    Definition(String),
}

pub fn alter(table: &mut Table, clauses: &[Clause]) -> Option<Doubt> {
    let mut edit = Edit { before: table.clone(), table, of_rows: None, of_definition: None };
    for clause in clauses {
        if let Clause::Collation(collation) = clause {
            edit.table.collation = collation.clone();
        }
    }
    let moved: Vec<_> = clauses.iter().filter_map(|clause| edit.change_column(clause)).collect();
    for (column, placement) in moved {
        edit.place(column, placement);
    }
    clauses.iter().for_each(|clause| edit.drop_constraint(clause));
    clauses.iter().for_each(|clause| edit.add_constraint(clause));
    if let Some(Clause::Convert(collation)) = clauses.iter().rfind(|clause| matches!(clause, Clause::Convert(_))) {
        edit.convert(collation, clauses);
    }
    edit.review_generated(clauses);
    edit.of_definition.map(Doubt::Definition).or(edit.of_rows.map(Doubt::Rows))
}

struct Edit<'a> {
    table: &'a mut Table,
    before: Table,
    of_rows: Option<String>,
    of_definition: Option<String>,
}

impl Edit<'_> {
    fn doubt_rows(&mut self, reason: impl Into<String>) {
        self.of_rows.get_or_insert_with(|| reason.into());
    }

    fn doubt_definition(&mut self, reason: impl Into<String>) {
        self.of_definition.get_or_insert_with(|| reason.into());
    }

    /// The present position of the column that had this name.
    fn find(&mut self, name: &str, is_optional: bool) -> Option<usize> {
        let id = self.before.position_of(name).map(|at| self.before.columns[at].id);
        let found = self.table.columns.iter().position(|column| Some(column.id) == id);
        if found.is_none() && (!is_optional || self.table.position_of(name).is_some()) {
            self.doubt_definition(format!("a statement names the unknown column `{name}`"));
        }
        found
    }

    /// Returns a column that is still to be placed.
    fn change_column<'c>(&mut self, clause: &'c Clause) -> Option<(ColumnDef, &'c Placement)> {
        match clause {
            Clause::Add { column, placement, is_optional } => {
                if *is_optional && self.before.position_of(&column.name).is_some() {
                    return None;
                }
                self.table.last_column_id += 1;
                let added = self.define(column, ColumnId(self.table.last_column_id))?;
                if added.default == Fallback::Unknown {
                    self.doubt_rows(format!("the log does not say what the new column `{}` holds", added.name));
                }
                return Some((added, placement));
            }
            Clause::Change { from, column, placement, is_optional } => {
                let at = self.find(from, *is_optional)?;
                self.table.columns[at].name.clone_from(&column.name);
                let was = self.table.columns[at].clone();
                let mut now = self.define(column, was.id)?;
                if !keeps_values(&was, &now, column, self.table.is_transactional()) {
                    self.doubt_rows(format!("the values of `{}` may have been converted", now.name));
                }
                let has_primary_key = self.table.unique.first().is_some_and(|unique| unique.name == "PRIMARY");
                let is_unique = self.table.unique.iter().any(|unique| unique.columns.contains(&now.id));
                match (self.table.key.contains(&now.id), has_primary_key) {
                    (true, true) => now.is_nullable = false,
                    (true, false) if now.is_nullable => self.doubt_definition("its key may now be NULL"),
                    (false, false) if is_unique && was.is_nullable && !now.is_nullable => {
                        self.doubt_definition("it may have a new key")
                    }
                    _ => {}
                }
                if *placement != Placement::Unsaid {
                    self.table.columns.remove(at);
                    return Some((now, placement));
                }
                self.table.columns[at] = now;
            }
            Clause::Rename { from, to, is_optional } => {
                let at = self.find(from, *is_optional)?;
                self.table.columns[at].name.clone_from(to);
                // MariaDB rewrites the expressions that read it.
                for words in self.table.columns.iter_mut().filter_map(|column| column.generated_from.as_mut()) {
                    let (from, to) = (from.to_lowercase(), to.to_lowercase());
                    words.extend((words.contains(&from) && !words.contains(&to)).then_some(to));
                }
            }
            Clause::Drop { name, is_optional } => {
                let at = self.find(name, *is_optional)?;
                let id = self.table.columns.remove(at).id;
                self.table.unique.retain(|unique| !unique.columns.contains(&id));
                if self.table.key.contains(&id) {
                    self.doubt_definition("a column of its key was dropped");
                }
            }
            Clause::SetDefault { name, default } => {
                let at = self.find(name, true)?;
                self.table.columns[at].set_default(default.clone());
            }
            _ => {}
        }
        None
    }

    fn define(&mut self, spec: &ColumnSpec, id: ColumnId) -> Option<ColumnDef> {
        let defined = spec.define(id, &self.table.collation);
        let Some(mut column) = defined.filter(|_| !spec.is_key) else {
            self.doubt_definition(format!("the definition of `{}` cannot be followed from the log", spec.name));
            return None;
        };
        if column.forget_converted_labels() {
            self.doubt_rows(format!("the labels of `{}` may have been converted", spec.name));
        }
        if spec.is_unique {
            self.table.unique.push(Unique { name: String::new(), columns: vec![id] });
            self.table.has_hidden_columns = true;
        }
        Some(column)
    }

    fn place(&mut self, column: ColumnDef, placement: &Placement) {
        let at = match placement {
            Placement::First => Some(0),
            Placement::After(name) => self.table.position_of(name).map(|at| at + 1),
            Placement::Unsaid => Some(self.table.columns.len()),
        };
        if at.is_none() || self.table.position_of(&column.name).is_some() {
            self.doubt_definition(format!("it is not clear where `{}` now is", column.name));
        }
        self.table.columns.insert(at.unwrap_or_default(), column);
    }

    fn drop_constraint(&mut self, clause: &Clause) {
        if let Clause::DropForeignKey(name) | Clause::DropConstraint(name) = clause {
            self.table.foreign_keys.retain(|key| !same_name(&key.name, name));
        }
        if let Clause::DropIndex(name) | Clause::DropConstraint(name) = clause {
            // One whose name the server chose may be the one that is meant.
            self.table.unique.retain(|unique| !unique.name.is_empty() && !same_name(&unique.name, name));
            let table = &self.table;
            if !table.key.is_empty() && !table.unique.iter().any(|unique| unique.columns == table.key) {
                self.doubt_definition("its key was dropped");
            }
        }
    }

    fn add_constraint(&mut self, clause: &Clause) {
        match clause {
            Clause::AddIndex(index) if index.is_primary => self.doubt_definition("it has a new primary key"),
            Clause::AddIndex(index) => {
                // MariaDB hashes a unique value that is too long for an index, without being asked.
                self.table.has_hidden_columns |= index.has_hidden_column || index.is_unique;
                self.table.unique.extend(index.unique_in(self.table).filter(|_| !index.is_optional));
            }
            Clause::RenameIndex { from, to } => {
                let renamed = self.table.unique.iter_mut().filter(|unique| same_name(&unique.name, from));
                renamed.for_each(|unique| unique.name.clone_from(to));
            }
            Clause::AddForeignKey(key) if key.has_action() => {
                self.doubt_definition("it has a new foreign key that cascades")
            }
            Clause::Engine(engine) if !ENGINES.contains(&engine.as_str()) => {
                self.doubt_definition("it has another engine")
            }
            Clause::Engine(engine) if *engine != self.table.engine => {
                self.table.engine.clone_from(engine);
                self.doubt_rows("it has another engine");
            }
            Clause::Rewrite(reason) => self.doubt_rows(*reason),
            Clause::Inexact(reason) => self.doubt_definition(*reason),
            _ => {}
        }
    }

    /// The server may also lengthen a text type, which changes nothing in how it is read.
    fn convert(&mut self, collation: &Collation, clauses: &[Clause]) {
        let defines_columns = clauses.iter().any(|it| matches!(it, Clause::Add { .. } | Clause::Change { .. }));
        if defines_columns || collation.charset == "binary" {
            return self.doubt_definition("the character sets of its columns cannot be followed from the log");
        }
        self.table.collation = collation.clone();
        for column in self.table.columns.iter_mut().filter(|column| column.kind.has_charset()) {
            column.collation = collation.clone();
            column.forget_converted_labels();
            column.set_default(column.default.clone());
        }
        self.doubt_rows("its text was converted to another character set");
    }

    /// An expression can tell apart what is stored alike, such as a time's digits or a collation. So any new definition
    /// of what it reads counts. So does writing the rows again if it reads a TIMESTAMP, in the session's time zone.
    fn review_generated(&mut self, clauses: &[Clause]) {
        let mut changed = HashSet::new();
        let mut may_rebuild = false;
        for clause in clauses {
            match clause {
                Clause::Add { column, .. } => changed.extend([column.name.to_lowercase()]),
                Clause::Change { from, column, .. } => changed.extend([from, &column.name].map(|it| it.to_lowercase())),
                Clause::SetDefault { .. } => changed.extend(["default".to_owned()]),
                _ => {}
            }
            may_rebuild |= matches!(
                clause,
                Clause::Add { .. } | Clause::Change { .. } | Clause::Drop { .. } | Clause::Engine(_) | Clause::Rebuild
            );
        }
        let zoned = self.before.columns.iter().filter(|it| may_rebuild && matches!(it.kind, Kind::Timestamp(_)));
        changed.extend(zoned.map(|column| column.name.to_lowercase()));
        let reads_changed = |it: &&ColumnDef| it.generated_from.iter().flatten().any(|word| changed.contains(word));
        if let Some(name) = self.table.columns.iter().find(reads_changed).map(|column| column.name.clone()) {
            self.doubt_rows(format!("the generated column `{name}` may have other values"));
        }
    }
}
