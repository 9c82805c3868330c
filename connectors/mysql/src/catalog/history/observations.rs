//! What a look at the catalog adds to the history, and what it shows that the log left out.

use std::collections::HashSet;

use alluvia_model::LogPoint;

use super::{Effect, Effects, History, Known};
use crate::catalog::{Fingerprint, StorageState, Table, TableName, new_incarnation};

/// A table as the catalog had it.
#[derive(Clone)]
pub struct Observation {
    pub name: TableName,
    /// `None` if it is gone, or is one that cannot be followed.
    pub found: Option<(Table, Fingerprint)>,
}

impl History {
    /// Takes a definition from the catalog, which must be the table's at this place in the log.
    pub fn learn(&mut self, mut table: Table) -> Effects {
        let name = table.name.clone();
        let Some(Known { table: was, is_exact, .. }) = self.find(&name).ok().map(|at| self.tables[at].clone()) else {
            self.insert(Known { table, is_exact: true, storage: StorageState::default() });
            return Effects::default();
        };
        table.continue_from(&was);
        let cause = format!("the definition of {name} is not the one that the log led to");
        let effects = if is_exact && !was.reads_like(&table) {
            if !was.columns.iter().all(|column| table.position_of(&column.name).is_some()) {
                // Nothing tells which column became which.
                table.incarnation = new_incarnation();
            }
            self.spread(&name, Effect::Lost(cause))
        } else if !is_exact || !was.has_constraints_of(&table) {
            self.spread(&name, Effect::Ended(cause))
        } else if was.schema() != table.schema() {
            self.affect(self.generations(&name), Effect::Evolved(Vec::new()))
        } else {
            Effects::default()
        };
        if let Some(known) = self.known_mut(&name) {
            (known.table, known.is_exact) = (table, true);
        }
        effects
    }

    /// Takes an observation that was made after the log had reached `from`, and before it reached this place.
    pub fn compare(
        &mut self,
        Observation { name, found }: &Observation,
        from: LogPoint,
        has_dictionary: bool,
    ) -> Effects {
        let known = self.known_mut(name).filter(|known| known.is_exact && !known.storage.has_statement_from(from));
        let Some(known) = known else { return Effects::default() };
        let cause = |what| format!("{name} was {what} with no trace in the binlog, as when a dump is restored");
        let is_changed = found.as_ref().is_none_or(|(_, now)| known.storage.take(*now, has_dictionary));
        let effect = match found {
            None => Effect::Ended(cause("dropped or replaced")),
            Some((table, _)) if !known.table.reads_like(table) => Effect::Lost(cause("given other columns")),
            Some((table, _)) if !is_changed => {
                let was = known.table.schema();
                known.table.complete_from(table);
                let generations = if known.table.schema() == was { Vec::new() } else { self.generations(name) };
                return self.affect(generations, Effect::Evolved(Vec::new()));
            }
            Some((table, _)) if !known.table.has_constraints_of(table) => Effect::Ended(cause("given other keys")),
            Some(_) => Effect::Diverged(cause("replaced or changed")),
        };
        if !matches!(effect, Effect::Diverged(_)) {
            (known.table.incarnation, known.is_exact, known.storage.may_be_filling) = (new_incarnation(), false, true);
        }
        self.spread(name, effect)
    }

    /// What is known of the storage of each watched table.
    pub fn storage_states(&self) -> Vec<(TableName, StorageState)> {
        let watched = self.watched();
        let known = self.tables.iter().filter(|known| known.is_exact && watched.contains(&known.table.name));
        known.map(|known| (known.table.name.clone(), known.storage.clone())).collect()
    }

    /// Has every definition compared with the catalog's once more.
    pub fn look_again(&mut self) {
        self.tables.iter_mut().for_each(|known| known.storage.look_again());
    }

    /// Forgets what is known of storage, because another server has other files.
    pub fn forget_storage(&mut self) {
        self.tables.iter_mut().for_each(|known| known.storage = StorageState::default());
    }

    fn filling(&self) -> impl Iterator<Item = &TableName> {
        self.tables.iter().filter(|known| known.storage.may_be_filling).map(|known| &known.table.name)
    }

    /// The tables whose next rows in the log must be told to [`Self::note_rows`].
    pub fn awaiting_rows(&self) -> HashSet<TableName> {
        self.with_ancestors(self.filling()).into_iter().cloned().collect()
    }

    /// From here on the log explains writes to this table, and to those that it cascades to.
    pub fn note_rows(&mut self, name: &TableName) {
        let written: Vec<_> = self.filling().filter(|it| self.with_ancestors([*it]).contains(name)).cloned().collect();
        for known in self.tables.iter_mut().filter(|known| written.contains(&known.table.name)) {
            known.storage.may_be_filling = false;
        }
    }
}
