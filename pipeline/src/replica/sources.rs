//! Where the values that the log leaves out come from, and which rows have one that is ahead of the log.

use alluvia_model::{Key, SourceRows, StoredRows, TableRef};
use hashbrown::HashSet;

use super::allowance::Allowance;
use super::doubt::Doubts;
use crate::TablePlan;

const MAX_PROVISIONAL_KEYS: usize = 1 << 19;

/// The keys of the rows that hold a value read from the source ahead of the log.
#[derive(Default)]
pub struct Provisional {
    keys: HashSet<Key>,
    /// There were too many to list, so every row counts.
    overflowed: bool,
    pub doubts: Doubts,
}

impl Provisional {
    /// The table's keys are others from now on, so none of those that were noted will be seen again.
    pub fn forget_keys(&mut self, plan: &TablePlan) {
        self.overflowed |= !self.keys.is_empty();
        self.doubts.doubt_all(plan);
    }

    pub(super) fn contains(&self, key: Key) -> bool {
        self.overflowed || self.keys.contains(&key)
    }

    pub(super) fn insert(&mut self, key: Key) {
        self.overflowed |= self.keys.len() >= MAX_PROVISIONAL_KEYS;
        if !self.overflowed {
            self.keys.insert(key);
        }
    }
}

pub struct Sources<'a> {
    pub table: TableRef,
    pub stored: Option<&'a dyn StoredRows>,
    pub source: &'a mut dyn SourceRows,
    pub provisional: &'a mut Provisional,
    pub allowance: &'a mut Allowance,
}

impl Sources<'_> {
    /// Spooled changes fill a copy, which records no events or versions until it is whole.
    pub fn keeps_past(&self, plan: &TablePlan) -> bool {
        let has_companions = plan.changes().is_some() || plan.history().is_some();
        plan.deleted_at.is_some() || (has_companions && self.stored.is_some())
    }
}
