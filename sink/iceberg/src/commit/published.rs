//! The published tables as last committed, indexed so that a commit need not look at those that it leaves alone.

use std::collections::{BTreeMap, BTreeSet};

use super::table::Table;

#[derive(Default)]
pub struct Published {
    /// In boxes, as a tree's nodes may be half empty.
    by_name: BTreeMap<String, Box<Table>>,
    by_due_time: BTreeSet<(i64, String)>,
    by_update_time: BTreeSet<(i64, String)>,
}

impl Published {
    pub fn get(&self, name: &str) -> Option<&Table> {
        self.by_name.get(name).map(Box::as_ref)
    }

    pub fn all(&self) -> impl Iterator<Item = &Table> {
        self.by_name.values().map(Box::as_ref)
    }

    /// A table changes only while it is out.
    pub fn take(&mut self, name: &str) -> Option<Table> {
        let table = *self.by_name.remove(name)?;
        table.due_ms.map(|at| self.by_due_time.remove(&(at, name.to_owned())));
        self.by_update_time.remove(&(table.file.metadata.last_updated_ms, name.to_owned()));
        Some(table)
    }

    pub fn put(&mut self, table: Table) {
        let name = table.record.name.clone();
        self.by_due_time.extend(table.due_ms.map(|at| (at, name.clone())));
        self.by_update_time.insert((table.file.metadata.last_updated_ms, name.clone()));
        self.by_name.insert(name, Box::new(table));
    }

    pub fn next_due_ms(&self) -> Option<i64> {
        self.by_due_time.first().map(|(at, _)| *at)
    }

    /// Takes those whose metadata must be written by this time.
    pub fn take_due(&mut self, time_ms: i64) -> Vec<Table> {
        let due: Vec<_> = self.by_due_time.iter().take_while(|(at, _)| *at <= time_ms).cloned().collect();
        due.iter().filter_map(|(_, name)| self.take(name)).collect()
    }

    /// The latest time of a table's metadata that is not after this one.
    pub fn last_update_until(&self, time_ms: i64) -> Option<i64> {
        self.by_update_time.range(..(time_ms.saturating_add(1), String::new())).next_back().map(|(at, _)| *at)
    }
}
