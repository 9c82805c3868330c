//! Where each table stands in a log that can be read again, kept up from the parts of the position that change.

use std::collections::{BTreeMap, BTreeSet};

use alluvia_model::{Bookmark, Position, Replay, Result, SharedMap, TableId, TableRef};

#[derive(Default)]
pub struct Bookmarks {
    /// Of the last position.
    parts: SharedMap<String, String>,
    all: BTreeMap<TableRef, Bookmark>,
    /// The tables whose records may need another resume point.
    unnoted: BTreeSet<TableId>,
}

impl Bookmarks {
    pub fn touch(&mut self, id: TableId) {
        self.unnoted.insert(id);
    }

    pub fn of(&self, table: TableRef) -> Option<Bookmark> {
        self.all.get(&table).cloned()
    }

    /// Gives the tables whose resume points must be noted at this position.
    pub fn advance(&mut self, replay: &dyn Replay, position: &Position) -> Result<BTreeSet<TableId>> {
        let mut before = Position::new(position.point, position.detail.clone());
        let mut after = before.clone();
        for it in position.parts.differences(&self.parts) {
            before.parts.extend(it.before.map(|text| (it.key.clone(), text.clone())));
            after.parts.extend(it.after.map(|text| (it.key.clone(), text.clone())));
        }
        for (table, _) in replay.bookmarks(&before)? {
            self.unnoted.insert(table.id);
            self.all.remove(&table);
        }
        for (table, bookmark) in replay.bookmarks(&after)? {
            self.unnoted.insert(table.id);
            self.all.insert(table, bookmark);
        }
        self.parts = position.parts.clone();
        Ok(self.unnoted.clone())
    }

    pub fn mark_noted(&mut self) {
        self.unnoted.clear();
    }
}
