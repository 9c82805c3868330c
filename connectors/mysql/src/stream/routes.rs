//! Where each watched table's rows go: to its own batch, to the triggers of its children, or both.

use std::collections::HashMap;
use std::sync::Arc;

use alluvia_model::{Cascade, Changes, Event, Link, Result, TableRef};

use super::batch::Batch;
use super::follower::CommitInfo;
use super::triggers::Trigger;
use crate::binlog::{Event as BinlogEvent, RowsEvent, TableMap};
use crate::catalog::{History, Table, TableName};
use crate::server::Server;

#[derive(Default)]
pub struct Routes {
    by_name: HashMap<TableName, Route>,
    links: Vec<Arc<Link>>,
    /// How many rows have set off a foreign key so far.
    pub tick: u64,
    /// The memory that has been gathered since the last drain.
    pub bytes: usize,
    pub is_emulating: bool,
}

struct Route {
    table: Table,
    logs_index_columns: bool,
    /// The last map that was found to agree with `table`.
    checked: Option<Arc<TableMap>>,
    generations: Vec<TableRef>,
    batch: Option<Batch>,
    triggers: Vec<Trigger>,
}

impl Routes {
    /// The routes must be drained first. Returns the links if they have changed.
    pub async fn rebuild(&mut self, server: &Server, history: &History) -> Result<Option<Vec<Arc<Link>>>> {
        let by_parent = history.links();
        self.by_name.clear();
        for table in history.watched().into_iter().filter_map(|name| history.exact(name)) {
            let generations = history.generations(&table.name);
            let batch = if generations.is_empty() { None } else { Some(Batch::new(server, table).await?) };
            let mut triggers = Vec::new();
            for (child, link) in by_parent.get(&table.name).into_iter().flatten() {
                triggers.extend(Trigger::of(server, table, child, link).await?);
            }
            let logs_index_columns = server.logs_index_columns();
            let route = Route { table: table.clone(), logs_index_columns, checked: None, generations, batch, triggers };
            self.by_name.insert(table.name.clone(), route);
        }
        let links: Vec<_> = by_parent.into_values().flatten().map(|(_, link)| link).collect();
        Ok((std::mem::replace(&mut self.links, links) != self.links).then(|| self.links.clone()))
    }

    pub fn has(&self, name: &TableName) -> bool {
        self.by_name.contains_key(name)
    }

    /// Returns the tables that cannot be followed past this event, and why. What was gathered for them is gone.
    pub fn push(
        &mut self,
        map: &Arc<TableMap>,
        event: &BinlogEvent,
        is_undone: bool,
        commit_info: CommitInfo,
    ) -> Vec<(TableName, String)> {
        let mut lost = Vec::new();
        let Some(route) = self.by_name.get_mut(&map.name).filter(|route| !is_undone || !route.table.is_transactional())
        else {
            return lost;
        };
        let whole_table =
            |reason: &str| vec![(map.name.clone(), format!("the binlog has rows of {} that {reason}", map.name))];
        if !route.agrees_with(map) {
            return whole_table("do not fit its definition");
        }
        let bytes_before = route.bytes();
        let read = RowsEvent::parse(event.header().event_type_raw(), event.data(), map).and_then(|rows| {
            let cascades = self.is_emulating && rows.checks_foreign_keys;
            rows.for_each(|before, after| {
                if let Some(Err(error)) =
                    route.batch.as_mut().map(|it| it.push(rows.op, &map.columns, before, after, commit_info, self.tick))
                {
                    route.batch = None;
                    lost.push((map.name.clone(), error.within(&map.name).cause.what));
                }
                let mut has_fired = false;
                route.triggers.retain_mut(|trigger| {
                    if !cascades || !trigger.fires(rows.op, before, after) {
                        return true;
                    }
                    has_fired = true;
                    let pushed = trigger.push(&map.columns, before, after, commit_info, self.tick + 1);
                    pushed.map_err(|error| lost.push((trigger.child.clone(), error.cause.what))).is_ok()
                });
                self.tick += u64::from(has_fired);
            })
        });
        self.bytes += route.bytes().saturating_sub(bytes_before);
        if read.is_ok() { lost } else { whole_table("cannot be decoded") }
    }

    pub fn drain(&mut self) -> Result<Vec<Event>> {
        self.bytes = 0;
        let (mut changes, mut triggers) = (Vec::new(), Vec::new());
        for route in self.by_name.values_mut() {
            for trigger in &mut route.triggers {
                triggers.extend(trigger.finish()?);
            }
            let (Some(batch), Some((first, others))) = (&mut route.batch, route.generations.split_first()) else {
                continue;
            };
            if let Some((batch, ticks)) = batch.finish(*first)? {
                changes.extend(others.iter().map(|table| (Changes { table: *table, ..batch.clone() }, ticks.clone())));
                changes.push((batch, ticks));
            }
        }
        if triggers.is_empty() {
            return Ok(changes.into_iter().map(|(changes, _)| Event::Changes(changes)).collect());
        }
        Ok(vec![Event::Cascade(Cascade::Stretch { changes, triggers })])
    }
}

impl Route {
    fn agrees_with(&mut self, map: &Arc<TableMap>) -> bool {
        if self.checked.as_ref().is_some_and(|checked| Arc::ptr_eq(checked, map)) {
            return true;
        }
        let agrees = self.table.is_written_as(&map.columns, self.logs_index_columns);
        self.checked = agrees.then(|| map.clone());
        agrees
    }

    fn bytes(&self) -> usize {
        self.batch.iter().map(Batch::bytes).chain(self.triggers.iter().map(Trigger::bytes)).sum()
    }
}
