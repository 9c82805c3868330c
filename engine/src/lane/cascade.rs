//! Passing the triggers of foreign keys from table to table. The pipeline works out what they do to one table.
//!
//! Each generation of a child table queues its triggers and plays them with its own changes: at the next merge, or for
//! a copy when it catches up. The rows that they change are parents in turn, and one generation of each table, the live
//! one if there is one, *relays* their triggers to its children. So tables are merged parents first, and a copy does
//! not catch up before the copies that relay to it. Whenever a trigger cannot be relayed, or not in time, every table
//! that it could have reached has a *loss* at its point, and is copied again unless its snapshot is later than that.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use alluvia_model::{Changes, Error, Link, LogPoint, Result, TableRef, Triggers};
use alluvia_pipeline::{Expansion, Firing, Ticks, Trigger};

use super::environment::Environment;
use super::table::{Generation, Running};
use super::tables::Tables;
use crate::collations;

/// A merge starts when the triggers have taken this part of the pending share, since each may bring many rows.
const PENDING_PART: usize = 8;

pub struct Cascades<'a> {
    env: &'a Environment,
    links: Vec<Arc<Link>>,
    /// The source tables that are children in the links.
    children: HashSet<String>,
    /// Of the last trigger.
    tick: u64,
    /// For the generations of child tables.
    queues: BTreeMap<TableRef, Queue>,
    /// How many triggers have come since the last merge.
    arrived: usize,
}

#[derive(Default)]
struct Queue {
    /// The source table's.
    name: String,
    ticks: Ticks,
    triggers: Vec<Trigger>,
    /// The kinds among them that it is to relay.
    relaying: Vec<Firing>,
    /// A trigger with a lower tick would come too late.
    floor: u64,
    /// The latest point at which it missed a trigger, and the table by which that would have come.
    loss: Option<(LogPoint, String)>,
}

/// Each kind of firing among the triggers, with its last point.
fn latest<'a>(triggers: impl Iterator<Item = &'a Trigger>) -> Vec<(Firing, LogPoint)> {
    let mut kinds: Vec<(Firing, LogPoint)> = Vec::new();
    for trigger in triggers {
        match kinds.iter_mut().find(|(firing, _)| *firing == trigger.firing) {
            Some((_, point)) => *point = trigger.point.max(*point),
            None => kinds.push((trigger.firing.clone(), trigger.point)),
        }
    }
    kinds
}

fn is_relay(tables: &Tables<'_>, table: TableRef) -> bool {
    let exact = tables.state(table.id).and_then(Running::exact);
    exact.map_or(!tables.is_live(table), |exact| exact.table() == table)
}

/// Whether its changes are merged as they come, rather than spooled.
fn is_merging(tables: &Tables<'_>, table: TableRef) -> bool {
    tables.state(table.id).is_some_and(|state| state.merges_from(table).is_some())
}

fn is_resumed(tables: &Tables<'_>, table: TableRef) -> bool {
    tables.state(table.id).is_some_and(|state| state.is_resumed(table))
}

impl<'a> Cascades<'a> {
    pub fn new(env: &'a Environment) -> Self {
        Self { env, links: Vec::new(), children: HashSet::new(), tick: 0, queues: BTreeMap::new(), arrived: 0 }
    }

    /// Whether a foreign key can change the generation.
    pub fn acts_on(&self, table: TableRef) -> bool {
        self.queues.contains_key(&table)
    }

    pub fn is_full(&self) -> bool {
        self.arrived * Trigger::BYTES * PENDING_PART >= self.env.memory.pending
    }

    /// Everything must be merged. A trigger that still waits would no longer find its way along a link that has gone.
    pub fn relink(&mut self, tables: &Tables<'_>, links: Vec<Arc<Link>>) {
        let waiting = self.queues.values().flat_map(|queue| &queue.triggers).filter(|trigger| trigger.relays);
        for (firing, point) in latest(waiting) {
            if firing.reach(&links).len() < firing.reach(&self.links).len() {
                self.lose_beyond(&firing, point, |_| true);
            }
        }
        (self.children, self.links) = (links.iter().map(|link| link.child.clone()).collect(), links);
        self.follow(tables);
    }

    /// Keeps a queue for each generation of a child table, and for no other.
    fn follow(&mut self, tables: &Tables<'_>) {
        for table in tables.generations().map(Generation::table) {
            self.queue(tables, table);
        }
        let stopped: Vec<_> = self.queues.extract_if(.., |table, _| tables.generation(*table).is_none()).collect();
        stopped.into_iter().for_each(|(_, queue)| self.lose(&queue.triggers));
    }

    fn queue(&mut self, tables: &Tables<'_>, table: TableRef) -> Option<&mut Queue> {
        let name = &tables.generation(table).and(tables.record().replicas.get(&table.id))?.source_name;
        if !self.queues.contains_key(&table) && self.children.contains(name) {
            self.queues.insert(table, Queue { name: name.clone(), ..Queue::default() });
        }
        self.queues.get_mut(&table)
    }

    /// Notes changes that come with no trigger among them.
    pub fn count_changes(&mut self, tables: &Tables<'_>, changes: &Changes) {
        let tick = self.tick;
        self.queue(tables, changes.table).into_iter().for_each(|queue| queue.ticks.gather(tick, changes.len()));
    }

    /// Notes where each of some changes stands among the triggers.
    pub fn count_ticks(&mut self, tables: &Tables<'_>, table: TableRef, ticks: Vec<u64>) {
        if let Some(queue) = self.queue(tables, table) {
            ticks.into_iter().for_each(|tick| queue.ticks.gather(tick, 1));
        }
    }

    pub fn on_triggers(&mut self, tables: &mut Tables<'_>, triggers: &Triggers) -> Result<()> {
        self.follow(tables);
        self.tick = triggers.ticks.iter().copied().fold(self.tick, u64::max);
        self.arrived += triggers.ticks.len();
        self.deliver(tables, Trigger::all_of(triggers)?)
    }

    /// These will not be relayed after all.
    fn lose(&mut self, triggers: &[Trigger]) {
        for (firing, point) in latest(triggers.iter().filter(|trigger| trigger.relays)) {
            self.lose_beyond(&firing, point, |_| true);
        }
    }

    /// Gives a loss to the chosen generations of the tables that a firing reaches by way of its child.
    fn lose_beyond(&mut self, firing: &Firing, point: LogPoint, is_chosen: impl Fn(TableRef) -> bool) {
        let reach = firing.reach(&self.links);
        for (_, queue) in
            self.queues.iter_mut().filter(|(table, queue)| reach.contains(&queue.name) && is_chosen(**table))
        {
            queue.loss = queue.loss.take().max(Some((point, firing.link.child.clone())));
        }
    }

    /// Queues triggers for every generation of their children.
    fn deliver(&mut self, tables: &mut Tables<'_>, triggers: Vec<Trigger>) -> Result<()> {
        let merging: Vec<_> = self.queues.keys().copied().filter(|table| is_merging(tables, *table)).collect();
        for (firing, point) in latest(triggers.iter()) {
            let (next, reach) = (firing.next(&self.links), firing.reach(&self.links));
            let mut relay = None;
            for (&table, queue) in &mut self.queues {
                let is_child = queue.name == firing.link.child;
                if (is_child || reach.contains(&queue.name)) && !tables.is_live(table) {
                    tables.table(table.id)?.note_cascade()?;
                }
                if !is_child {
                    continue;
                }
                let plan = tables.table(table.id)?.plan(table)?;
                let relays = is_relay(tables, table) && next.iter().all(|next| plan.stores_parents_of(&next.link));
                relay = relay.or(relays.then_some(table));
                let own = triggers.iter().filter(|trigger| trigger.firing == firing);
                queue.triggers.extend(own.map(|trigger| trigger.to_relay(relays)));
                queue.relaying.extend((relays && !queue.relaying.contains(&firing)).then(|| firing.clone()));
            }
            match relay {
                None => self.lose_beyond(&firing, point, |_| true),
                Some(relay) if merging.contains(&relay) => {}
                Some(_) => self.lose_beyond(&firing, point, |table| merging.contains(&table)),
            }
        }
        Ok(())
    }

    /// Merges the tables that have triggers, and stops those that have lost one.
    pub fn merge_triggered(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        self.arrived = 0;
        loop {
            self.follow(tables);
            let queued: Vec<_> = self.queues.keys().copied().collect();
            if let Some((table, error)) =
                queued.into_iter().find_map(|table| Some((table, self.failure(tables, table)?)))
            {
                tables.contained(table, |_| Err(error))?;
                continue;
            }
            let due = || {
                self.queues.iter().filter(|(table, queue)| !queue.triggers.is_empty() && is_merging(tables, **table))
            };
            let is_awaiting = |name: &String| {
                let mut others = due().filter(|(_, other)| other.name != *name).flat_map(|(_, other)| &other.relaying);
                others.any(|firing| firing.reach(&self.links).contains(name))
            };
            // In a cycle one has to go first, and is copied again if a trigger does come back to it too late.
            let Some((&table, _)) = due().min_by_key(|(_, queue)| is_awaiting(&queue.name)) else { return Ok(()) };
            self.merge(tables, table)?;
        }
    }

    /// Why a generation cannot go on, if it cannot. A loss that its snapshot covers is forgotten.
    fn failure(&mut self, tables: &Tables<'_>, table: TableRef) -> Option<Error> {
        let queue = self.queues.get_mut(&table)?;
        if !is_merging(tables, table) && queue.triggers.len() * Trigger::BYTES > self.env.memory.bulk {
            return Some(Error::recopy("more cascades came during the copy than fit in memory"));
        }
        // The finished ranges of a resumed copy are older than its snapshot.
        let needs_all = tables.is_live(table) || is_resumed(tables, table);
        let from = if needs_all { LogPoint::default() } else { tables.state(table.id)?.replays_from(table)? };
        let (point, through) = queue.loss.take()?;
        (from <= point).then(|| {
            Error::recopy(format!("a foreign key cascaded to it through rows of {through} that are not stored"))
        })
    }

    /// Whether a copy must let another catch up first.
    pub fn awaits_relay(&self, tables: &Tables<'_>, table: TableRef) -> bool {
        let is_replaying = tables.state(table.id).is_some_and(|state| state.replays_from(table).is_some());
        let Some(Queue { name, .. }) = self.queues.get(&table).filter(|_| is_replaying) else { return false };
        let spooling = self
            .queues
            .iter()
            .filter(|(other, _)| tables.generation(**other).is_some() && !is_merging(tables, **other));
        let mut relays = spooling.filter(|(other, _)| is_relay(tables, **other));
        relays.any(|(_, other)| self.can_reach(&other.name, name) && !self.can_reach(name, &other.name))
    }

    /// Whether a trigger of one table can ever go on to another.
    fn can_reach(&self, from: &str, to: &str) -> bool {
        let mut firings = self.links.iter().filter(|link| link.child == from).flat_map(Firing::all_of);
        firings.any(|firing| firing.reach(&self.links).iter().any(|name| name == to))
    }

    /// Merges or spools the pending changes of a child table's generation.
    pub fn merge(&mut self, tables: &mut Tables<'_>, table: TableRef) -> Result<()> {
        let mut merge = || {
            let (mut own, ticks) = (tables.table(table.id)?, &mut self.known(table)?.ticks);
            let mut changes = own.take_pending(table)?;
            let numbered = ticks.number(&mut changes);
            let mut shaped = own.shape(table, changes)?;
            ticks.unnumber(&mut shaped, &numbered);
            match own.state().merges_from(table) {
                Some(from) => {
                    own.keep_resumable(table, &shaped)?;
                    self.merge_shaped(tables, table, shaped, from)
                }
                None => own.spool(table, &shaped),
            }
        };
        let merged = merge();
        tables.contained(table, |_| merged)
    }

    fn known(&mut self, table: TableRef) -> Result<&mut Queue> {
        self.queues.get_mut(&table).ok_or_else(|| Error::bug(format!("{table} is no child")))
    }

    /// Merges a generation's next shaped changes from `from` on, with what the triggers among them do.
    pub fn merge_shaped(
        &mut self,
        tables: &mut Tables<'_>,
        table: TableRef,
        shaped: Vec<Changes>,
        from: LogPoint,
    ) -> Result<()> {
        self.follow(tables);
        let queue = self.known(table)?;
        let mut ticks = queue.ticks.take(&shaped);
        let fitted = tables.table(table.id)?.fit_changes(table, shaped, from)?;
        ticks.drain(..ticks.len() - fitted.iter().map(Changes::len).sum::<usize>());
        queue.triggers.sort_by_key(|trigger| trigger.tick);
        let due = queue.triggers.partition_point(|trigger| queue.ticks.next().is_none_or(|next| trigger.tick <= next));
        let (copied, triggers): (Vec<_>, Vec<_>) =
            queue.triggers.drain(..due).partition(|trigger| trigger.point < from);
        if queue.triggers.is_empty() {
            queue.relaying.clear();
        }
        let is_late = triggers.first().is_some_and(|trigger| trigger.tick < queue.floor);
        let reached = ticks.last().map(|tick| tick + 1).max(triggers.last().map(|trigger| trigger.tick));
        queue.floor = queue.floor.max(reached.unwrap_or_default());
        self.lose(&copied);

        let relayed = latest(triggers.iter().filter(|trigger| trigger.relays));
        let merged = if is_late {
            Err(Error::recopy("a cycle of foreign keys cascaded back to it"))
        } else if !copied.is_empty() && is_resumed(tables, table) {
            Err(Error::recopy("a foreign key cascaded to it while its copy was interrupted"))
        } else if triggers.is_empty() {
            return tables.table(table.id)?.write(table, fitted);
        } else {
            self.expand(tables, table, (fitted, ticks), triggers)
        };
        if !merged.as_ref().is_ok_and(|is_relayed| *is_relayed) {
            relayed.iter().for_each(|(firing, point)| self.lose_beyond(firing, *point, |other| other != table));
        }
        merged.map(drop)
    }

    /// Returns whether there was room to relay all that followed from the triggers.
    fn expand(
        &mut self,
        tables: &mut Tables<'_>,
        table: TableRef,
        changes: (Vec<Changes>, Vec<u64>),
        triggers: Vec<Trigger>,
    ) -> Result<bool> {
        // The children are looked for among the stored rows.
        if tables.is_live(table) {
            tables.table(table.id)?.finish_removals()?;
        }
        let plan = tables.table(table.id)?.plan(table)?;
        let name = self.known(table)?.name.clone();
        for collation in self.links.iter().filter(|link| link.child == name).flat_map(|link| plan.collations_of(link)) {
            self.env.unless_given_up(collations::learn(collation, &self.env.config, &self.env.runtime))?;
        }
        let mut expansion = Expansion::new((table, plan), changes, triggers, &self.links, self.env.memory.bulk)?;
        let mut room = Some(self.env.memory.bulk / Trigger::BYTES);
        while let Some(piece) = expansion.next(tables.stores_mut())? {
            tables.table(table.id)?.write(table, vec![piece.changes])?;
            room = room.and_then(|room| room.checked_sub(piece.onward.len()));
            if room.is_some() {
                self.deliver(tables, piece.onward)?;
            }
        }
        Ok(room.is_some())
    }
}
