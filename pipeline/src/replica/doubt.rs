//! Values read from the source that may be newer than the change which they fill.
//!
//! The table heals when the log catches up, but events, versions and soft-deleted rows keep what they were given. A
//! value is as it was at its change unless the log, before it passes the read, sets that column or ends that row.
//! Where the batch in hand shows this, the value becomes NULL. Where only a later batch does, it is written already.
//! Either way it is an exception.

use alluvia_model::{ColumnId, Key, Op, Result};
use arrow::array::RecordBatch;
use hashbrown::{HashMap, HashSet};

use super::chain::Keys;
use crate::TablePlan;
use crate::batch::show_key;
use crate::plan::{Frame, Verdict};

/// Past this, a value counts as doubtful at once.
const MAX_WATCHED_KEYS: usize = 1 << 18;

/// One value that was asked of the source.
pub struct Read {
    pub row: usize,
    pub slot: usize,
    pub key: Key,
    /// The row was found, and its batch says nothing against the value.
    pub is_used: bool,
}

/// A batch as the log gave it.
pub struct Logged<'a> {
    pub ops: &'a [Op],
    pub keys: &'a Keys,
    pub frame: &'a Frame,
}

#[derive(Clone, Default)]
pub struct Doubts {
    /// The rows whose read values still stand: each one's key as shown, and those columns.
    watched: HashMap<Key, (String, Vec<ColumnId>)>,
    /// The shown key and the slot of each value that does not.
    found: Vec<(String, usize)>,
}

impl Logged<'_> {
    fn ends_value(&self, slot: usize, row: usize) -> bool {
        self.ops[row] != Op::Update || self.keys.moves(row) || !self.frame.is_left_out(slot, row)
    }

    /// For each change, whether a later one ends the value that its row has in this slot.
    pub fn overtaken(&self, slot: usize) -> Vec<bool> {
        let (mut overtaken, mut ends_later) = (vec![false; self.ops.len()], HashSet::new());
        for row in (0..self.ops.len()).rev() {
            overtaken[row] = ends_later.contains(&self.keys.new[row]);
            if self.ends_value(slot, row) {
                ends_later.extend([self.keys.old(row), self.keys.new[row]]);
            }
        }
        overtaken
    }
}

impl Doubts {
    pub fn is_watching(&self) -> bool {
        !self.watched.is_empty()
    }

    /// The next batch can no longer tell which values it ends. If none comes, they stand.
    pub fn doubt_all(&mut self, plan: &TablePlan) {
        for (_, (shown, columns)) in self.watched.drain() {
            self.found.extend(columns.iter().filter_map(|id| Some((shown.clone(), plan.source.index_of(*id)?))));
        }
    }

    /// Finds the values of earlier batches that this one ends.
    pub fn review(&mut self, plan: &TablePlan, logged: &Logged<'_>) {
        for row in 0..logged.ops.len() {
            for key in [logged.keys.old(row), logged.keys.new[row]] {
                let Some((shown, columns)) = self.watched.get_mut(&key) else { continue };
                columns.retain(|id| {
                    let ended = plan.source.index_of(*id).filter(|slot| logged.ends_value(*slot, row));
                    self.found.extend(ended.map(|slot| (shown.clone(), slot)));
                    ended.is_none()
                });
            }
        }
    }

    /// Takes in a batch's own reads, and gives the exceptions that are due.
    pub fn record(
        &mut self,
        plan: &TablePlan,
        reads: Vec<Read>,
        verdict: &Verdict,
        shaped: &RecordBatch,
    ) -> Result<Option<RecordBatch>> {
        for read in reads.into_iter().filter(|read| verdict.keeps(read.row) || plan.filters_by(read.slot)) {
            let shown = show_key(&plan.rows().schema, shaped.columns(), read.row);
            if read.is_used && self.watched.len() < MAX_WATCHED_KEYS {
                let (_, columns) = self.watched.entry(read.key).or_insert((shown, Vec::new()));
                let id = plan.source.columns[read.slot].id;
                columns.extend((!columns.contains(&id)).then_some(id));
            } else {
                self.found.push((shown, read.slot));
            }
        }
        plan.doubtful(std::mem::take(&mut self.found))
    }
}
