//! Gathers the rows that the shadow table of an online schema change gains and loses.

use alluvia_model::{ColumnId, Error, Event, Result, Shadow, ShadowStep, SourceTable, TableRef};
use arrow::array::ArrayRef;

use super::defaults::defaults;
use crate::binlog::{Cell, Event as BinlogEvent, RowsEvent, TableMap};
use crate::catalog::{History, Listed, Table};
use crate::decode::{RowsBuilder, rows_builder};
use crate::server::Server;

pub struct ShadowRoute {
    pub table: Table,
    /// The original's.
    generations: Vec<TableRef>,
    source: SourceTable,
    defaults: Vec<(ColumnId, ArrayRef)>,
    is_first: bool,
    logs_index_columns: bool,
    added: RowsBuilder,
    removed: RowsBuilder,
}

impl ShadowRoute {
    pub async fn all_of(server: &Server, history: &History) -> Result<Vec<Self>> {
        let mut routes = Vec::new();
        for (shadowing, table) in history.shadows() {
            let swapped = Table { name: shadowing.original.clone(), ..table.clone() };
            let added = history.last_known(&swapped.name).map(|it| table.added_since(it)).unwrap_or_default();
            routes.push(Self {
                table: table.clone(),
                generations: history.generations(&swapped.name),
                source: Listed::unmeasured(&swapped.name).describe(server, Ok(&swapped)),
                defaults: defaults(server, table, &added).await?,
                is_first: !shadowing.has_rows,
                logs_index_columns: server.logs_index_columns(),
                added: rows_builder(server, &table.columns).await?,
                removed: rows_builder(server, &table.columns).await?,
            });
        }
        Ok(routes)
    }

    pub fn bytes(&self) -> usize {
        self.added.bytes() + self.removed.bytes()
    }

    /// Says whether the event has whole rows that can be read. If not, the route must be dropped.
    pub fn push(&mut self, map: &TableMap, event: &BinlogEvent) -> bool {
        let (mut is_read, width) =
            (self.table.is_written_as(&map.columns, self.logs_index_columns), self.table.columns.len());
        let push = |rows: &mut RowsBuilder, cells: &[Cell<'_>], before: &[Cell<'_>]| {
            for (column, (wire, cell)) in map.columns.iter().zip(cells).take(width).enumerate() {
                if *cell == Cell::Absent {
                    return Err(Error::recopy("the binlog leaves out a value"));
                }
                rows.push(column, (*wire, *cell, before.get(column).copied().unwrap_or(Cell::Absent)))?;
            }
            if !cells.is_empty() {
                rows.end_row();
            }
            Ok(())
        };
        let parsed = RowsEvent::parse(event.header().event_type_raw(), event.data(), map).and_then(|rows| {
            rows.for_each(|before, after| {
                is_read = is_read
                    && push(&mut self.removed, before, &[]).is_ok()
                    && push(&mut self.added, after, before).is_ok();
            })
        });
        is_read && parsed.is_ok()
    }

    pub fn drain(&mut self) -> Result<Vec<Event>> {
        if self.added.rows() + self.removed.rows() == 0 {
            return Ok(Vec::new());
        }
        let (is_first, added, removed) =
            (std::mem::take(&mut self.is_first), self.added.finish()?, self.removed.finish()?);
        let event = |table: &TableRef| {
            let step = ShadowStep::Written { is_first, added: added.clone(), removed: removed.clone() };
            Event::Shadow(Box::new(Shadow {
                table: *table,
                source: self.source.clone(),
                defaults: self.defaults.clone(),
                step,
            }))
        };
        Ok(self.generations.iter().map(event).collect())
    }
}
