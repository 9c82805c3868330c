//! Netting by key.
//!
//! Each change is one or two *steps*: a change of key deletes the old one and inserts the new. The table gets the last
//! step of each key, history the last of each key in each transaction, and the changes table all of them. A step names
//! its row by number, and values are only copied, a column at a time, for the rows that are written.

use alluvia_model::{Changes, Delta, Error, Op, Result, TableStore};
use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::take;
use hashbrown::{HashMap, HashSet};
use itertools::Itertools;

use super::chain::{Before, Keys};
use super::events::Events;
use super::fetch::Budget;
use super::history::{History, Outcome};
use super::{Companions, Replica};
use crate::TablePlan;
use crate::batch::{batch_of, instants, old_positions, pick, pieces, row_bytes};

/// Rows are numbered through the changes' own, their old rows, and then those fetched from the table.
type Row = u32;

#[derive(Clone, Copy)]
struct Step {
    op: Op,
    change: u32,
    row: Row,
}

/// What a change replaces, as far as anyone needs to know.
#[derive(Clone, Copy)]
enum Replaced {
    Unknown,
    Nothing,
    Row(Row),
}

/// The values of all the numbered rows.
struct Images<'a> {
    changes: &'a Changes,
    /// By column; None where it was not fetched.
    fetched: Vec<Option<ArrayRef>>,
    /// For each column with left-out values and each change, the row that has the value.
    origins: HashMap<usize, Vec<Row>>,
    /// About how many bytes each row takes once filled. Empty if none is larger than it came.
    weights: Vec<usize>,
    piece_bytes: usize,
}

impl Replica {
    pub(super) fn merge_keyed(
        &mut self,
        changes: Changes,
        companions: &mut Companions<'_>,
        store: &mut dyn TableStore,
    ) -> Result<()> {
        let mut done = self.merge_some(&changes, companions, store)?;
        let mut merged = done;
        while done < changes.len() {
            let next = changes.slice(done..changes.len().min(done + 2 * merged));
            merged = self.merge_some(&next, companions, store)?;
            done += merged;
        }
        Ok(())
    }

    /// Merges as many changes as the stored rows that they need leave memory for.
    fn merge_some(
        &mut self,
        changes: &Changes,
        companions: &mut Companions<'_>,
        store: &mut dyn TableStore,
    ) -> Result<usize> {
        let plan = self.plan.clone();
        let schema = &plan.rows().schema;
        let old_keys = changes.old.as_ref().map(|old| schema.keys(&old.rows)).transpose()?.unwrap_or_default();
        let keys = Keys::new(changes, schema.keys(&changes.rows)?, old_keys);
        let logs_events = Events::of(&plan, companions).is_some();
        let (images, replaced) = self.look_back(changes, &keys, logs_events, store)?;
        let steps = steps(changes, &keys, &replaced, logs_events || plan.deleted_at.is_some());
        let key = |step: &Step| match step.op {
            Op::Delete => keys.old(step.change as usize),
            Op::Insert | Op::Update => keys.new[step.change as usize],
        };
        let point = |step: &Step| changes.points[step.change as usize];
        let committed_at = |step: &Step| changes.committed_at[step.change as usize];

        if let Some(mut events) = Events::of(&plan, companions) {
            for steps in images.pieces(&steps) {
                let told = steps.iter().map(|step| (step.op.into(), point(step), committed_at(step)));
                events.write(&images.take(steps)?, told, store)?;
            }
        }
        if let Some(history) = History::of(&plan, companions, &self.clock) {
            for steps in images.pieces(&last_of_each(&steps, |step| (key(step), point(step).0))) {
                let time = steps.iter().map(|step| self.clock.tick(point(step), committed_at(step)));
                let outcomes =
                    steps.iter().zip(time).map(|(step, time)| Outcome { deleted: step.op == Op::Delete, time });
                history.write(&images.take(steps)?, &outcomes.collect_vec(), &mut self.pace, store)?;
            }
        }
        let mut written = last_of_each(&steps, key);
        let removes = |step: &mut Step| step.op == Op::Delete && plan.deleted_at.is_none();
        let mut deletes = written.extract_if(.., removes).map(|step| key(&step)).collect_vec();
        for steps in images.pieces(&written).filter(|_| !steps.is_empty()) {
            let mut columns = images.take(steps)?;
            if let Some(at) = plan.deleted_at {
                let times = steps.iter().map(|step| (step.op == Op::Delete).then(|| committed_at(step)));
                columns[at] = instants(times.collect_vec());
            }
            let (deletes, keys) = (std::mem::take(&mut deletes), Some(steps.iter().map(key).collect()));
            store.apply(Delta { table: self.table, upserts: batch_of(schema, columns)?, deletes, keys })?;
        }
        Ok(replaced.len())
    }

    /// Finds the rows that the first changes replace, wherever their values or their presence matter.
    fn look_back<'a>(
        &mut self,
        changes: &'a Changes,
        keys: &Keys,
        logs_events: bool,
        store: &dyn TableStore,
    ) -> Result<(Images<'a>, Vec<Replaced>)> {
        let plan = &self.plan;
        let (fetched, piece_bytes) = (vec![None; changes.rows.num_columns()], store.piece_bytes());
        let mut images = Images { changes, fetched, origins: HashMap::new(), weights: Vec::new(), piece_bytes };
        let keeps_deleted = logs_events || plan.deleted_at.is_some();
        let needs_row = |change: usize| {
            (keeps_deleted && (changes.ops[change] == Op::Delete || keys.moves(change)))
                || (logs_events && plan.has_filter() && changes.ops[change] == Op::Update)
                || changes.unchanged.iter().any(|left| left.rows.value(change))
        };
        if !(0..changes.len()).any(needs_row) {
            return Ok((images, vec![Replaced::Unknown; changes.len()]));
        }
        let before = keys.link(&changes.ops);
        let asking = (0..changes.len()).filter(|at| before[*at] == Before::Stored && needs_row(*at)).collect_vec();
        let columns = if keeps_deleted {
            (0..changes.rows.num_columns()).collect_vec()
        } else {
            changes.unchanged.iter().map(|left| left.column).sorted().collect()
        };
        let wanted = asking.iter().map(|change| keys.old(*change)).collect_vec();
        let found = self.pace.fetch(store, self.table, &wanted, &columns, Budget { bytes: piece_bytes, least: 1 })?;
        let count = asking.get(found.positions.len()).copied().unwrap_or(changes.len());

        let known = |before: &Before| match before {
            Before::Nothing => Replaced::Nothing,
            Before::Change(earlier) => Replaced::Row(*earlier),
            Before::Stored => Replaced::Unknown,
        };
        let mut replaced = before[..count].iter().map(known).collect_vec();
        let is_live = |row: &u32| plan.deleted_at.is_none_or(|at| found.rows.column(at).is_null(*row as usize));
        for (change, row) in asking.into_iter().zip(&found.positions) {
            let first = images.first_fetched() as Row;
            replaced[change] = match row {
                None if self.may_lack_rows => Replaced::Unknown,
                row => row.filter(is_live).map_or(Replaced::Nothing, |row| Replaced::Row(first + row)),
            };
        }
        images.fill(plan, &columns, &found.rows, &replaced)?;
        Ok((images, replaced))
    }
}

/// A deleted row has all its values if it `keeps_deleted`, and otherwise its key.
fn steps(changes: &Changes, keys: &Keys, replaced: &[Replaced], keeps_deleted: bool) -> Vec<Step> {
    let old_rows = if changes.old.is_some() { old_positions(changes) } else { Vec::new() };
    let mut steps = Vec::with_capacity(replaced.len());
    for (at, (op, replaced)) in changes.ops.iter().zip(replaced).enumerate() {
        let (change, moves) = (at as u32, keys.moves(at));
        if *op == Op::Delete || moves {
            let logged = old_rows.get(at).copied().flatten().map_or(change, |old| changes.len() as Row + old);
            match replaced {
                Replaced::Nothing => {}
                Replaced::Row(row) if keeps_deleted => steps.push(Step { op: Op::Delete, change, row: *row }),
                _ => steps.push(Step { op: Op::Delete, change, row: logged }),
            }
        }
        if *op != Op::Delete {
            let op = if moves || matches!(replaced, Replaced::Nothing) { Op::Insert } else { *op };
            steps.push(Step { op, change, row: change });
        }
    }
    steps
}

fn last_of_each<K: std::hash::Hash + Eq>(steps: &[Step], identity: impl Fn(&Step) -> K) -> Vec<Step> {
    let mut seen = HashSet::with_capacity(steps.len());
    let mut last = steps.iter().rev().filter(|step| seen.insert(identity(step))).copied().collect_vec();
    last.reverse();
    last
}

impl Images<'_> {
    fn first_fetched(&self) -> usize {
        self.changes.len() + self.changes.old.as_ref().map_or(0, |old| old.rows.num_rows())
    }

    fn fill(
        &mut self,
        plan: &TablePlan,
        columns: &[usize],
        fetched: &RecordBatch,
        replaced: &[Replaced],
    ) -> Result<()> {
        for (column, values) in columns.iter().zip(fetched.columns()) {
            self.fetched[*column] = Some(values.clone());
        }
        let own = self.changes.rows.columns();
        self.weights = (0..replaced.len()).map(|row| row_bytes(own, row..row + 1)).collect();
        self.weights.resize(self.first_fetched(), 0);
        self.weights.extend((0..fetched.num_rows()).map(|row| row_bytes(fetched.columns(), row..row + 1)));
        for left in &self.changes.unchanged {
            let mut origins = (0..replaced.len() as Row).collect_vec();
            for change in left.rows.set_indices().take_while(|change| *change < replaced.len()) {
                let Replaced::Row(row) = replaced[change] else {
                    let name = &plan.rows().schema.columns[left.column].name;
                    return Err(Error::recopy(format!("the log left out `{name}` of a row that is not stored")));
                };
                origins[change] = origins.get(row as usize).copied().unwrap_or(row);
                self.weights[change] = self.weights[change].max(self.weights[row as usize]);
            }
            self.origins.insert(left.column, origins);
        }
        Ok(())
    }

    /// One large value may fill many rows, so filled rows are built a piece at a time.
    fn pieces<'s>(&self, steps: &'s [Step]) -> impl Iterator<Item = &'s [Step]> + use<'s> {
        let weights = steps.iter().map(|step| self.weights.get(step.row as usize).copied().unwrap_or(0));
        let as_it_came = row_bytes(self.changes.rows.columns(), 0..self.changes.len());
        pieces(weights, as_it_came + self.piece_bytes).into_iter().map(|piece| &steps[piece])
    }

    fn take(&self, steps: &[Step]) -> Result<Vec<ArrayRef>> {
        let (changes, first_fetched) = (self.changes.len(), self.first_fetched());
        let rows = UInt32Array::from_iter_values(steps.iter().map(|step| step.row));
        let all_own = rows.values().iter().all(|row| (*row as usize) < changes);
        let unchanged = all_own && rows.values().iter().copied().eq(0..changes as Row);
        let column = |(at, own): (usize, &ArrayRef)| {
            let origins = self.origins.get(&at);
            if origins.is_none() && all_own {
                return Ok(if unchanged { own.clone() } else { take(own, &rows, None)? });
            }
            let old = self.changes.old.as_ref().map_or(own, |old| old.rows.column(at));
            let place =
                |row: &Row| match *origins.and_then(|origins| origins.get(*row as usize)).unwrap_or(row) as usize {
                    row if row < changes => (0, row),
                    row if row < first_fetched => (1, row - changes),
                    row => (2, row - first_fetched),
                };
            let picks = rows.values().iter().map(place).collect_vec();
            match &self.fetched[at] {
                Some(fetched) => pick(&[own, old, fetched], &picks),
                None => pick(&[own, old], &picks),
            }
        };
        self.changes.rows.columns().iter().enumerate().map(column).try_collect()
    }
}
