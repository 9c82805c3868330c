//! A writer's generations. Every way to change one notes it, so a cut need not look at the others.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use alluvia_model::TableRef;

use crate::generation::Generation;

#[derive(Default)]
pub struct Generations {
    all: BTreeMap<TableRef, Generation>,
    /// Those that may have changed, come or gone.
    touched: BTreeSet<TableRef>,
}

impl Deref for Generations {
    type Target = BTreeMap<TableRef, Generation>;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Generations {
    pub fn get_mut(&mut self, table: &TableRef) -> Option<&mut Generation> {
        self.all.get_mut(table).inspect(|_| _ = self.touched.insert(*table))
    }

    pub fn insert(&mut self, table: TableRef, generation: Generation) {
        self.touched.insert(table);
        self.all.insert(table, generation);
    }

    pub fn remove(&mut self, table: TableRef) {
        self.touched.extend(self.all.remove(&table).map(|_| table));
    }

    pub fn retain(&mut self, is_kept: impl Fn(&TableRef) -> bool) {
        self.touched.extend(self.all.extract_if(.., |table, _| !is_kept(table)).map(|(table, _)| table));
    }

    pub fn touched(&self) -> impl Iterator<Item = &Generation> {
        self.touched.iter().filter_map(|table| self.all.get(table))
    }

    /// Visits these and the touched ones, with `None` for one that has gone, and takes them as untouched from then on.
    pub fn settle(&mut self, also: Vec<TableRef>, mut visit: impl FnMut(TableRef, Option<&mut Generation>)) {
        self.touched.extend(also);
        std::mem::take(&mut self.touched).into_iter().for_each(|table| visit(table, self.all.get_mut(&table)));
    }
}
