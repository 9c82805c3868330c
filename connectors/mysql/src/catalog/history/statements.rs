//! What the statements in the log do to the history.

use alluvia_model::{LogPoint, TableRef};

use super::{Effect, Effects, History};
use crate::catalog::alter::{Doubt, alter};
use crate::catalog::{Table, TableName};
use crate::sql::{Clause, Statement};

impl History {
    /// Passes over a statement that may concern any table, which the caller must answer for.
    pub fn apply(&mut self, statement: &Statement) -> Effects {
        let swapped = self.review_shadows(statement);
        match statement {
            Statement::Harmless | Statement::Redefine(_) | Statement::Optimize(_) => Effects::default(),
            Statement::Changes(_) | Statement::Unreadable => Effects::default(),
            Statement::Truncate(name) => self.affect(self.generations(name), Effect::Truncated),
            Statement::Rewrite(names) => names.iter().map(|name| self.rewrite(name)).collect(),
            Statement::Create(name, origin) => {
                let effects = self.replace(name);
                self.note_created(name, origin);
                effects
            }
            Statement::CreateIfAbsent(name) if self.exact(name).is_some() => Effects::default(),
            Statement::CreateIfAbsent(name) => self.replace(name),
            Statement::Replace(names) => names.iter().map(|name| self.replace(name)).collect(),
            Statement::Rename(pairs) => self.rename(pairs, &swapped),
            Statement::DropDatabase(database) => {
                let names = self.tables.iter().map(|known| &known.table.name).filter(|name| name.database == *database);
                names.cloned().collect::<Vec<_>>().iter().map(|name| self.replace(name)).collect()
            }
            Statement::Alter { table, clauses } => {
                let own = self.alter(table, clauses);
                let others = clauses.iter().map(|clause| match clause {
                    Clause::RenameTo(name) if name != table => self.rename(&[(table.clone(), name.clone())], &[]),
                    Clause::Exchange(name) => self.rewrite(name),
                    Clause::Replace(name) => self.replace(name),
                    _ => Effects::default(),
                });
                own.and(others.collect())
            }
        }
    }

    /// Notes that an applied statement explains new fingerprints. It ended in the second `ended`.
    pub fn note_statement(&mut self, statement: &Statement, point: LogPoint, ended: u64) {
        for known in self.tables.iter_mut().filter(|known| statement.concerns(&known.table.name)) {
            known.storage.note_statement(point, ended);
        }
    }

    fn rewrite(&mut self, name: &TableName) -> Effects {
        self.spread(name, Effect::Diverged(format!("a statement may have changed the rows of {name}")))
    }

    /// The name has passed to another table, or to none.
    fn replace(&mut self, name: &TableName) -> Effects {
        let effects = self.spread(name, Effect::Ended(format!("{name} was dropped, renamed or replaced")));
        self.remove(name);
        effects
    }

    /// A generation stays with its name if another table takes that, and otherwise goes with its table. The
    /// `swapped` names are taken by their shadows.
    fn rename(&mut self, pairs: &[(TableName, TableName)], swapped: &[TableName]) -> Effects {
        let last_use = |name: &TableName| pairs.iter().rfind(|(from, to)| from == name || to == name);
        let is_taken = |name: &TableName| last_use(name).is_some_and(|(_, to)| to == name);
        let mut moves = Vec::new();
        for (table, name) in &self.followed {
            let home = self.former_name(*table).unwrap_or(name);
            let renamed = self.with_ancestors([name]).into_iter().chain([home]).find(|it| last_use(it).is_some());
            let (Some(renamed), Some(was)) = (renamed, self.exact(name)) else { continue };
            let moved_to = pairs.iter().fold(name, |at, (from, to)| if at == from { to } else { at });
            let (next, cause) = if is_taken(home) {
                (home, format!("{home} was replaced by another table"))
            } else if moved_to != name {
                (moved_to, format!("{name} was renamed to {moved_to}"))
            } else {
                (name, format!("{renamed} was renamed or replaced"))
            };
            moves.push((*table, was.clone(), next.clone(), cause));
        }
        for (from, to) in pairs {
            self.move_definition(from, to);
        }
        let follow = |(table, was, next, cause): (TableRef, Table, TableName, String)| {
            let is_readable = self.exact(&next).is_some_and(|now| now.continues_key_of(&was))
                && self.with_ancestors([&next]).into_iter().all(|name| self.exact(name).is_some());
            let effect = match self.exact(&next).filter(|_| is_readable) {
                Some(now) if was.name == next && swapped.contains(&next) => {
                    Effect::Swapped(now.added_since(&was), cause)
                }
                Some(_) => Effect::Diverged(cause),
                None => Effect::Ended(cause),
            };
            let effects = self.affect(vec![table], effect);
            if let Some((_, name)) = self.followed.iter_mut().find(|(followed, _)| *followed == table) {
                *name = next;
            }
            effects
        };
        moves.into_iter().map(follow).collect()
    }

    fn move_definition(&mut self, from: &TableName, to: &TableName) {
        let moved = self.remove(from);
        self.remove(to);
        if let Some(mut known) = moved {
            known.table.name = to.clone();
            self.insert(known);
        }
        let keys = self.tables.iter_mut().flat_map(|known| &mut known.table.foreign_keys);
        keys.filter(|key| key.parent == *from).for_each(|key| key.parent = to.clone());
    }

    fn alter(&mut self, name: &TableName, clauses: &[Clause]) -> Effects {
        let Some(known) = self.known_mut(name) else { return Effects::default() };
        let was = known.table.clone();
        let doubt = alter(&mut known.table, clauses);
        known.is_exact &= !matches!(doubt, Some(Doubt::Definition(_)));
        let now = known.table.clone();
        let keys = self.tables.iter_mut().flat_map(|known| &mut known.table.foreign_keys);
        for column in keys.filter(|key| key.parent == *name).flat_map(|key| &mut key.parent_columns) {
            let id = was.position_of(column).map(|at| was.columns[at].id);
            if let Some(renamed) = now.columns.iter().find(|it| Some(it.id) == id) {
                column.clone_from(&renamed.name);
            }
        }
        let cause = |reason| format!("{name} was altered, and {reason}");
        match doubt {
            Some(Doubt::Rows(reason)) if now.continues_key_of(&was) => {
                self.spread(name, Effect::Diverged(cause(reason)))
            }
            Some(Doubt::Rows(reason) | Doubt::Definition(reason)) => self.spread(name, Effect::Ended(cause(reason))),
            None if was.schema() == now.schema() => Effects::default(),
            None => self.affect(self.generations(name), Effect::Evolved(now.added_since(&was))),
        }
    }
}
