//! The history as the parts of a position, so that a commit stores only the definitions that have changed.

use alluvia_model::SharedMap;

use super::{History, Known};

/// The key of all but the definitions.
const REST: &str = "history";

#[derive(Default)]
pub struct HistoryParts {
    /// What the parts were made from.
    last: History,
    parts: SharedMap<String, String>,
}

impl HistoryParts {
    pub fn of(&mut self, history: &History) -> serde_json::Result<SharedMap<String, String>> {
        if self.last != *history {
            let key = |known: &Known| format!("table {}", known.table.name.quoted());
            let is_in = |other: &History, known: &Known| {
                other.find(&known.table.name).is_ok_and(|at| other.tables[at] == *known)
            };
            for gone in self.last.tables.iter().filter(|known| history.find(&known.table.name).is_err()) {
                self.parts.remove(&key(gone));
            }
            for known in history.tables.iter().filter(|known| !is_in(&self.last, known)) {
                self.parts.set(key(known), serde_json::to_string(known)?);
            }
            self.last.clone_from(history);
            let History { followed, diverged, shadows, .. } = history;
            let (followed, diverged, shadows) = (followed.clone(), diverged.clone(), shadows.clone());
            let rest = History { tables: Vec::new(), followed, diverged, shadows };
            self.parts.set(REST.to_owned(), serde_json::to_string(&rest)?);
        }
        Ok(self.parts.clone())
    }
}

impl History {
    pub fn from_parts(parts: &SharedMap<String, String>) -> serde_json::Result<Self> {
        let mut history: Self = serde_json::from_str(parts.get(REST).map_or("", String::as_str))?;
        for (_, text) in parts.iter().filter(|(key, _)| *key != REST) {
            history.insert(serde_json::from_str(text)?);
        }
        Ok(history)
    }
}
