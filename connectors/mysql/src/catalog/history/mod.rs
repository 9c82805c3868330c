//! The definitions of the followed tables and their ancestors, as they stand at one place in the log.
//!
//! By default the binlog has no column names, signs, character sets or labels, and the catalog is ahead of it. So a
//! definition is read from the catalog once, and from there on changed only by the statements in the log. A generation
//! is followed for as long as its table's definition is known and its key is the same, even once it needs a copy.

mod links;
mod observations;
mod parts;
mod shadows;
mod statements;

use std::collections::{BTreeMap, BTreeSet};

use alluvia_model::{ColumnId, TableRef};
use serde::{Deserialize, Serialize};

pub use self::observations::Observation;
pub use self::parts::HistoryParts;
use self::shadows::Shadowing;
use super::{StorageState, Table, TableName, reach};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Sorted by name. One that is no longer followed stays, so that its columns keep their ids through renames.
    tables: Vec<Known>,
    followed: Vec<(TableRef, TableName)>,
    /// The followed generations that need a copy, each with the name that its table had until then.
    #[serde(default)]
    diverged: Vec<(TableRef, TableName)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shadows: Vec<Shadowing>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Known {
    table: Table,
    /// False once something happened to its definition that could not be followed.
    is_exact: bool,
    #[serde(default)]
    storage: StorageState,
}

/// What happened to a generation, from the least to the gravest. The texts are causes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Truncated,
    /// Its columns changed with no need of a copy. These are the ids of those that it gained.
    Evolved(Vec<ColumnId>),
    /// Its shadow has taken its name, with these new columns. It needs a copy unless the rows are the same.
    Swapped(Vec<ColumnId>, String),
    /// It needs a copy, and is followed on.
    Diverged(String),
    /// It cannot be followed any further.
    Ended(String),
    /// It cannot be followed any further, and what was sent for it since the last commit is void.
    Lost(String),
}

/// The gravest effect on each generation.
#[derive(Debug, Default)]
pub struct Effects(pub BTreeMap<TableRef, Effect>);

impl Effects {
    pub fn and(mut self, more: Self) -> Self {
        for (table, effect) in more.0 {
            if self.0.get(&table).is_none_or(|known| *known < effect) {
                self.0.insert(table, effect);
            }
        }
        self
    }
}

impl FromIterator<Self> for Effects {
    fn from_iter<I: IntoIterator<Item = Self>>(all: I) -> Self {
        all.into_iter().fold(Self::default(), Self::and)
    }
}

impl History {
    fn find(&self, name: &TableName) -> Result<usize, usize> {
        self.tables.binary_search_by(|known| known.table.name.cmp(name))
    }

    fn known_mut(&mut self, name: &TableName) -> Option<&mut Known> {
        self.find(name).ok().map(|at| &mut self.tables[at])
    }

    fn insert(&mut self, known: Known) {
        match self.find(&known.table.name) {
            Ok(at) => self.tables[at] = known,
            Err(at) => self.tables.insert(at, known),
        }
    }

    fn remove(&mut self, name: &TableName) -> Option<Known> {
        self.find(name).ok().map(|at| self.tables.remove(at))
    }

    /// The last definition that a table was known to have.
    pub fn last_known(&self, name: &TableName) -> Option<&Table> {
        self.find(name).ok().map(|at| &self.tables[at].table)
    }

    pub fn exact(&self, name: &TableName) -> Option<&Table> {
        self.find(name).ok().map(|at| &self.tables[at]).filter(|known| known.is_exact).map(|known| &known.table)
    }

    pub fn follow(&mut self, table: TableRef, name: TableName) {
        self.followed.push((table, name));
    }

    pub fn keep_following(&mut self, is_kept: impl Fn(TableRef) -> bool) {
        self.followed.retain(|(table, _)| is_kept(*table));
        self.diverged.retain(|(table, _)| is_kept(*table));
    }

    pub fn name_of(&self, table: TableRef) -> Option<&TableName> {
        self.followed.iter().find(|(followed, _)| *followed == table).map(|(_, name)| name)
    }

    /// `None` unless it has diverged.
    fn former_name(&self, table: TableRef) -> Option<&TableName> {
        self.diverged.iter().find(|(diverged, _)| *diverged == table).map(|(_, name)| name)
    }

    /// These tables, and all whose changes can cascade to them.
    fn with_ancestors<'a>(&'a self, names: impl IntoIterator<Item = &'a TableName>) -> BTreeSet<&'a TableName> {
        reach(names, |name| self.last_known(name).map(Table::parents).unwrap_or_default())
    }

    /// The tables whose rows are read from the log.
    pub fn watched(&self) -> BTreeSet<&TableName> {
        self.with_ancestors(self.followed.iter().map(|(_, name)| name))
    }

    pub fn generations(&self, name: &TableName) -> Vec<TableRef> {
        self.followed.iter().filter(|(_, own)| own == name).map(|(table, _)| *table).collect()
    }

    /// The followed generations of a table, and of all that it can cascade to.
    fn dependents(&self, name: &TableName) -> Vec<TableRef> {
        let followed = self.followed.iter().filter(|(_, own)| self.with_ancestors([own]).contains(name));
        followed.map(|(table, _)| *table).collect()
    }

    /// Applies an effect to a table, and to all that it can cascade to.
    pub fn spread(&mut self, name: &TableName, effect: Effect) -> Effects {
        self.affect(self.dependents(name), effect)
    }

    /// Applies to the chosen tables an effect that leaves their definitions as they are.
    pub fn affect_all(&mut self, is_affected: impl Fn(&Table) -> bool, effect: Effect) -> Effects {
        let is_news = |table| !matches!(effect, Effect::Diverged(_)) || self.former_name(table).is_none();
        let is_due = |name| self.last_known(name).is_some_and(&is_affected);
        let due = self.followed.iter().filter(|(table, name)| is_due(name) && is_news(*table));
        self.affect(due.map(|(table, _)| *table).collect(), effect)
    }

    /// The effect for each generation that needs no copy.
    pub fn undiverged(&self, effect: Effect) -> Effects {
        let tables = self.followed.iter().map(|(table, _)| *table).filter(|table| self.former_name(*table).is_none());
        Effects(tables.map(|table| (table, effect.clone())).collect())
    }

    /// Has the tables diverge that changes to these can reach, which the log does not show.
    pub fn diverge_from(&mut self, written: &BTreeSet<TableName>, cause: String) -> Effects {
        let is_reached = |name: &&TableName| self.with_ancestors([*name]).iter().any(|it| written.contains(it));
        let reached: BTreeSet<_> = self.followed.iter().map(|(_, name)| name).filter(is_reached).cloned().collect();
        self.affect_all(|table| reached.contains(&table.name), Effect::Diverged(cause))
    }

    fn affect(&mut self, tables: Vec<TableRef>, effect: Effect) -> Effects {
        let mut effects = Effects::default();
        for table in tables {
            let Some(name) = self.name_of(table).cloned() else { continue };
            let effect = match (&effect, self.former_name(table).is_some()) {
                (Effect::Evolved(_), true) => Effect::Diverged(format!("{name} was altered while it awaited a copy")),
                (Effect::Swapped(_, cause), true) => Effect::Diverged(cause.clone()),
                _ => effect.clone(),
            };
            match effect {
                Effect::Diverged(_) if self.former_name(table).is_none() => self.diverged.push((table, name)),
                Effect::Ended(_) | Effect::Lost(_) => self.keep_following(|other| other != table),
                _ => {}
            }
            effects.0.insert(table, effect);
        }
        effects
    }
}
