//! The history as a position has it: a part for each definition and for each followed generation, and the small rest.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};

use alluvia_model::{Error, Result, SharedMap};

use super::History;

/// What the keys of the parts begin with.
const TABLE: &str = "table/";
const FOLLOWED: &str = "followed/";

/// A history that notes when it may have changed, so that most commits need not look at it.
pub struct TrackedHistory {
    history: History,
    parts: SharedMap<String, String>,
    is_changed: bool,
}

impl Deref for TrackedHistory {
    type Target = History;

    fn deref(&self) -> &History {
        &self.history
    }
}

impl DerefMut for TrackedHistory {
    fn deref_mut(&mut self) -> &mut History {
        self.is_changed = true;
        &mut self.history
    }
}

impl TrackedHistory {
    pub fn new(history: History) -> Self {
        Self { history, parts: SharedMap::default(), is_changed: true }
    }

    /// Gives its parts, and the history without them.
    pub fn split(&mut self) -> Result<(SharedMap<String, String>, History)> {
        let History { tables, followed, diverged, shadows } = &self.history;
        if self.is_changed {
            let tables =
                tables.iter().map(|it| (format!("{TABLE}{}", it.table.name.quoted()), serde_json::to_string(it)));
            let followed = followed
                .iter()
                .map(|it| (format!("{FOLLOWED}{}/{}", it.0.id.0, it.0.generation), serde_json::to_string(it)));
            let all: BTreeMap<_, _> = tables.chain(followed).collect();
            self.parts.retain(|key, _| all.contains_key(key));
            for (key, text) in all {
                self.parts.set(key, text.map_err(Error::bug)?);
            }
            self.is_changed = false;
        }
        let rest = History { diverged: diverged.clone(), shadows: shadows.clone(), ..History::default() };
        Ok((self.parts.clone(), rest))
    }
}

impl History {
    /// Undoes [`TrackedHistory::split`].
    pub fn join(&mut self, parts: &SharedMap<String, String>) -> serde_json::Result<()> {
        for (key, text) in parts.iter() {
            if key.starts_with(TABLE) {
                self.insert(serde_json::from_str(text)?);
            } else {
                self.followed.push(serde_json::from_str(text)?);
            }
        }
        Ok(())
    }
}
