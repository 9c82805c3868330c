//! Replays some changes and triggers over a table's rows, to find what the foreign keys did to them.

use std::collections::VecDeque;
use std::sync::Arc;

use alluvia_model::{Action, ChangeList, Changes, Error, Identity, Link, Op, Result, StoredRows, TableRef, keys_of};
use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use datafusion_common::ScalarValue;
use hashbrown::HashSet;
use itertools::Itertools;

use super::Piece;
use super::matching::{ParentKeys, hashes};
use super::rows::{Row, Rows, pick};
use super::trigger::{Firing, Trigger, values};
use crate::TablePlan;
use crate::batch::{concat_changes, old_positions, select};

pub struct Simulation<'a> {
    plan: &'a TablePlan,
    table: TableRef,
    triggers: &'a [Trigger],
    /// The stored columns that a narrow row has, ascending.
    narrow: Vec<usize>,
    /// Positions in a narrow row, here and below.
    identity: Vec<usize>,
    wanted: Vec<ParentKeys>,
    acts: Vec<LinkAction>,
    most_rows: usize,
}

/// What a firing does here.
struct LinkAction {
    firing: Firing,
    /// The link's position in `wanted`.
    link: usize,
    /// What it sets off, with the columns that each refers to.
    next: Vec<(Firing, Vec<usize>)>,
}

/// What a trigger did to one row.
struct CascadedChange {
    /// How many logged changes come before it.
    after: usize,
    /// The logged trigger that it goes back to.
    root: usize,
    old: Row,
    new: Option<Row>,
}

#[derive(Default)]
struct Outcome {
    made: Vec<CascadedChange>,
    onward: Vec<Trigger>,
    /// The triggers that the table gave itself, for keys that the scan did not look for.
    unforeseen: Vec<(usize, Row)>,
}

/// A logged change, as narrow rows.
struct Logged<'a> {
    changes: &'a Changes,
    new: Vec<ArrayRef>,
    old: Vec<ArrayRef>,
    old_positions: Vec<Option<u32>>,
}

impl<'a> Simulation<'a> {
    pub fn new(
        plan: &'a TablePlan,
        table: TableRef,
        triggers: &'a [Trigger],
        links: &[Arc<Link>],
        most_rows: usize,
    ) -> Result<Self> {
        let schema = &plan.rows().schema;
        let is_keyed = matches!(plan.source.identity, Identity::Key(_));
        let identity = if is_keyed { schema.identity_indices() } else { (0..plan.width()).collect() };
        let mut firings: Vec<Firing> = Vec::new();
        let mut open = triggers.iter().map(|trigger| trigger.firing.clone()).dedup().collect_vec();
        while let Some(firing) = open.pop() {
            if !firings.contains(&firing) {
                open.extend(firing.next(links).into_iter().filter(|next| next.link.child == next.link.parent));
                firings.push(firing);
            }
        }

        let mut narrow = identity.clone();
        for firing in &firings {
            narrow.extend(child_columns(plan, firing)?);
            narrow
                .extend(firing.next(links).iter().flat_map(|next| plan.verbatim(&next.link.parent_columns)).flatten());
        }
        let narrow = narrow.into_iter().sorted().dedup().collect_vec();
        let in_narrow = |stored: &[usize]| stored.iter().map(|at| narrow.partition_point(|it| it < at)).collect_vec();
        let (mut wanted, mut acts) = (Vec::<ParentKeys>::new(), Vec::new());
        for firing in firings {
            let link = wanted.iter().position(|wanted| wanted.link == firing.link).unwrap_or(wanted.len());
            if link == wanted.len() {
                let stored = child_columns(plan, &firing)?;
                let columns = stored.iter().map(|at| &schema.columns[*at]).collect_vec();
                wanted.push(ParentKeys::new(firing.link.clone(), in_narrow(&stored), &columns)?);
            }
            let mut next = Vec::new();
            for onward in firing.next(links) {
                match plan.verbatim(&onward.link.parent_columns).filter(|_| plan.stores_parents_of(&onward.link)) {
                    Some(stored) => next.push((onward, in_narrow(&stored))),
                    None if onward.link.child == onward.link.parent => {
                        return Err(Error::recopy(
                            "a foreign key cascades within it, through rows that are not stored",
                        ));
                    }
                    None => {}
                }
            }
            acts.push(LinkAction { firing, link, next });
        }
        let mut simulation =
            Self { plan, table, triggers, identity: in_narrow(&identity), narrow, wanted, acts, most_rows };
        for trigger in triggers {
            let link = simulation.act(&trigger.firing)?.link;
            simulation.wanted[link].add(&trigger.old)?;
        }
        Ok(simulation)
    }

    fn act(&self, firing: &Firing) -> Result<&LinkAction> {
        self.acts.iter().find(|act| act.firing == *firing).ok_or_else(|| Error::bug("a trigger of an unknown link"))
    }

    /// `None` if too many rows are involved.
    pub fn run(mut self, changes: Option<Changes>, ticks: &[u64], stored: &dyn StoredRows) -> Result<Option<Piece>> {
        let logged = changes.as_ref().map(|changes| Logged::new(changes, &self.narrow));
        let mut needed = HashSet::new();
        for (logged, at) in logged.iter().cartesian_product(0..ticks.len()) {
            if self.narrow.iter().any(|column| logged.is_left_out(*column, at)) {
                needed.insert(logged.old_identity(at, &self.identity)?);
            }
        }
        // Each round goes one level further down a tree that the table has within itself.
        loop {
            let mut rows = Rows::new(&self.wanted, &self.identity, &needed);
            if !self.load(&mut rows, &needed, stored)? {
                return Ok(None);
            }
            let Outcome { made, onward, unforeseen } = self.replay(&mut rows, logged.as_ref(), ticks)?;
            if made.len() > self.most_rows {
                return Ok(None);
            }
            if unforeseen.is_empty() {
                return Ok(Some(Piece { changes: self.weave(changes.as_ref(), &made)?, onward }));
            }
            for (link, key) in unforeseen {
                self.wanted[link].add(&key)?;
            }
        }
    }

    fn load(&self, rows: &mut Rows<'_>, needed: &HashSet<Row>, stored: &dyn StoredRows) -> Result<bool> {
        let wanted = self.wanted.iter().filter(|wanted| !wanted.keys.is_empty());
        let wanted: Vec<_> = wanted.map(|wanted| hashes(&wanted.keys).map(|keys| (wanted, keys))).try_collect()?;
        let needed = hashes(needed)?;
        let columns = self.narrow.iter().copied().chain(self.plan.deleted_at).collect_vec();
        for batch in stored.scan(self.table, &columns)? {
            let batch = batch?;
            let (narrow, deleted_at) = batch.columns().split_at(self.narrow.len());
            let mut hits = Vec::new();
            for (wanted, keys) in &wanted {
                hits.extend(wanted.hashes_in(narrow)?.iter().positions(|key| keys.contains(key)));
            }
            if !needed.is_empty() {
                hits.extend(keys_of(&select(narrow, &self.identity))?.iter().positions(|key| needed.contains(key)));
            }
            for row in hits.into_iter().sorted().dedup().filter(|row| deleted_at.iter().all(|it| it.is_null(*row))) {
                rows.add(values(narrow, row)?)?;
            }
            if rows.count() > self.most_rows + needed.len() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn replay(&self, rows: &mut Rows<'_>, logged: Option<&Logged<'_>>, ticks: &[u64]) -> Result<Outcome> {
        let (mut outcome, mut after) = (Outcome::default(), 0);
        for (root, trigger) in self.triggers.iter().enumerate() {
            while let Some(logged) = logged.filter(|_| ticks.get(after).is_some_and(|tick| *tick < trigger.tick)) {
                self.follow(rows, logged, after)?;
                after += 1;
            }
            let mut open = VecDeque::from([trigger.clone()]);
            while let Some(trigger) = open.pop_front().filter(|_| outcome.made.len() <= self.most_rows) {
                let act = self.act(&trigger.firing)?;
                let wanted = &self.wanted[act.link];
                if !wanted.keys.contains(&wanted.key(&trigger.old)) {
                    outcome.unforeseen.push((act.link, trigger.old.clone()));
                }
                for old in rows.remove_children(act.link, &trigger.old) {
                    let new = changed(&old, &wanted.columns, &trigger)?;
                    if new.as_ref() == Some(&old) {
                        rows.add(old)?;
                        continue;
                    }
                    for next in act.next.iter().filter_map(|next| set_off(&trigger, next, &old, new.as_ref())) {
                        if next.firing.link.child == next.firing.link.parent {
                            open.push_back(next);
                        } else if trigger.relays {
                            outcome.onward.push(next);
                        }
                    }
                    new.iter().try_for_each(|new| rows.add(new.clone()))?;
                    outcome.made.push(CascadedChange { after, root, old, new });
                }
            }
        }
        Ok(outcome)
    }

    fn follow(&self, rows: &mut Rows<'_>, logged: &Logged<'_>, at: usize) -> Result<()> {
        let op = logged.changes.ops[at];
        let was = if op == Op::Insert { None } else { rows.remove(&logged.old_identity(at, &self.identity)?) };
        if op == Op::Delete {
            return Ok(());
        }
        let mut row = values(&logged.new, at)?;
        for column in self.narrow.iter().positions(|stored| logged.is_left_out(*stored, at)) {
            let was = was
                .as_ref()
                .ok_or_else(|| Error::recopy("the log left out a foreign key of a row that is not stored"))?;
            row[column] = was[column].clone();
        }
        rows.add(row)
    }

    /// The logged changes with the made ones in their places.
    fn weave(&self, logged: Option<&Changes>, made: &[CascadedChange]) -> Result<Changes> {
        let schema = &self.plan.rows().schema;
        if schema.identity == Identity::AppendOnly && !made.is_empty() {
            return Err(Error::table("a foreign key updated or deleted a row, but the table is `append_only`")
                .remedy("remove `append_only`"));
        }
        let (mut list, mut old_rows) = (ChangeList::default(), Vec::new());
        let left_out = (0..self.plan.width()).filter(|column| !self.narrow.contains(column)).collect_vec();
        for CascadedChange { root, old, new, .. } in made {
            if let Some(new) = new {
                left_out.iter().for_each(|column| list.mark_unchanged(*column));
                if self.identity.iter().any(|at| old[*at] != new[*at]) {
                    list.note_old_row();
                    old_rows.push(old);
                }
            }
            let Trigger { point, committed_at, .. } = self.triggers[*root];
            list.push(if new.is_some() { Op::Update } else { Op::Delete }, point, committed_at);
        }
        let batch = self.widen(&made.iter().map(|made| made.new.as_ref().unwrap_or(&made.old)).collect_vec())?;
        let [rows, old] =
            [batch, self.widen(&old_rows)?].map(|batch| alluvia_model::Rows { batch, bad_values: Vec::new() });
        let all = list.finish(self.table, schema.clone(), rows, old);

        let Some(logged) = logged else { return Ok(all) };
        let (mut parts, mut logged_done, mut made_done) = (Vec::new(), 0, 0);
        for run in made.chunk_by(|left, right| left.after == right.after) {
            parts.extend([logged.slice(logged_done..run[0].after), all.slice(made_done..made_done + run.len())]);
            (logged_done, made_done) = (run[0].after, made_done + run.len());
        }
        parts.push(logged.slice(logged_done..logged.len()));
        concat_changes(parts)
    }

    /// Narrow rows as stored ones, with NULL in the other columns.
    fn widen(&self, rows: &[&Row]) -> Result<RecordBatch> {
        let column = |stored: usize| match self.narrow.binary_search(&stored) {
            Ok(at) if !rows.is_empty() => {
                ScalarValue::iter_to_array(rows.iter().map(|row| row[at].clone())).map_err(Error::bug)
            }
            _ => Ok(new_null_array(&self.plan.rows().schema.columns[stored].kind.arrow(), rows.len())),
        };
        self.plan.stored_now((0..self.plan.width()).map(column).try_collect()?)
    }
}

/// The stored positions of the columns by which the table refers to its parent.
fn child_columns(plan: &TablePlan, firing: &Firing) -> Result<Vec<usize>> {
    let Link { parent, columns, .. } = firing.link.as_ref();
    let refuse = |why: &str| Error::recopy(format!("a change to {parent} cascades to it, and {why}"));
    if firing.action() == Some(Action::Unknown) {
        return Err(refuse("only the source can work out the result"));
    }
    if !firing.deletes() && plan.computes_from(columns) {
        return Err(refuse("`where` or `compute` reads the foreign key"));
    }
    plan.verbatim(columns)
        .ok_or_else(|| refuse("the foreign key is excluded, masked, cast or a decimal of over 38 digits"))
}

/// A child row after the trigger; `None` if it is deleted.
fn changed(old: &Row, columns: &[usize], trigger: &Trigger) -> Result<Option<Row>> {
    if trigger.firing.deletes() {
        return Ok(None);
    }
    let mut new = old.clone();
    for (part, &at) in columns.iter().enumerate() {
        // InnoDB touches only the columns that changed in the parent, unless it sets them all to NULL.
        if trigger.firing.action() == Some(Action::SetNull) {
            new[at] = ScalarValue::try_new_null(&old[at].data_type()).map_err(Error::bug)?;
        } else if trigger.new[part] != trigger.old[part] {
            new[at] = trigger.new[part].clone();
        }
    }
    Ok(Some(new))
}

/// The trigger that a changed row is for its own children, unless they cannot refer to it or notice nothing.
fn set_off(cause: &Trigger, (firing, columns): &(Firing, Vec<usize>), old: &Row, new: Option<&Row>) -> Option<Trigger> {
    let (old, new) = (pick(old, columns), new.map(|new| pick(new, columns)).unwrap_or_default());
    let is_felt = old != new && !old.iter().any(ScalarValue::is_null);
    is_felt.then(|| Trigger { firing: firing.clone(), old, new, ..*cause })
}

impl<'a> Logged<'a> {
    fn new(changes: &'a Changes, narrow: &[usize]) -> Self {
        let old = changes.old.as_ref().map(|old| select(old.rows.columns(), narrow)).unwrap_or_default();
        Self { changes, new: select(changes.rows.columns(), narrow), old, old_positions: old_positions(changes) }
    }

    fn is_left_out(&self, stored_column: usize, at: usize) -> bool {
        self.changes.unchanged.iter().any(|left| left.column == stored_column && left.rows.value(at))
    }

    fn old_identity(&self, at: usize, identity: &[usize]) -> Result<Row> {
        let (columns, row) = self.old_positions[at].map_or((&self.new, at), |old| (&self.old, old as usize));
        values(&select(columns, identity), row)
    }
}
