//! Showing the lanes' writes to the derived tables that read them.

use std::sync::Arc;

use alluvia_model::{Delta, Identity, Result, TableRef, TableSchema};
use arrow::array::RecordBatch;

use super::inputs::Input;
use super::stores::as_merged;
use super::tables::DerivedTables;
use crate::lane::{Moved, Rows};
use crate::lifecycle::Trigger;

impl DerivedTables<'_> {
    /// A table whose input has another generation was stopped before any write to that could come.
    fn input(&self, name: &str, table: TableRef) -> Option<&Input> {
        let mut inputs = self.attached.values().filter_map(|attached| attached.inputs.get(name));
        inputs.find(|input| input.is_merged() || input.table.id == table.id)
    }

    /// Whether a write can be taken before its cut has come: no scan is to agree with it, and it has no new columns.
    pub fn can_observe_early(&self, rows: &Rows) -> bool {
        let has_columns =
            |input: &Input| input.schema == rows.schema || input.plans.iter().any(|it| it.rows().schema == rows.schema);
        !self.is_building() && self.input(&rows.name, rows.delta.table).is_none_or(has_columns)
    }

    pub fn observe(&mut self, Rows { name, mut schema, mut delta, is_removal }: Rows) -> Result<()> {
        let Some(input) = self.input(&name, delta.table) else { return Ok(()) };
        let last: Arc<TableSchema> = input.schema.clone();
        if input.is_merged() {
            (delta, schema) = (Delta::new(input.table, as_merged(&delta.upserts, &last)?, delta.deletes), last.clone());
        }
        delta.table = self.stores.handle(&name);
        self.materializer.evolved(delta.table, schema);
        let observed = if is_removal {
            self.materializer.observe_removal(delta.table, &delta.upserts)
        } else {
            self.materializer.observe(&delta)
        };
        self.materializer.evolved(delta.table, last);
        observed
    }

    pub fn observe_truncate(&mut self, table: TableRef) -> Result<()> {
        let mut inputs = self.attached.values().flat_map(|attached| &attached.inputs);
        let Some((name, _)) = inputs.find(|(_, input)| !input.is_merged() && input.table.id == table.id) else {
            return Ok(());
        };
        self.materializer.observe_truncate(self.stores.handle(name))
    }

    /// If the rows cannot be read, the tables that were to take them are built again.
    pub fn observe_moved(&mut self, moved: &Moved) -> Result<()> {
        let Moved { name, table, .. } = moved;
        match self.input(name, *table).is_some().then(|| self.read_moved(moved)) {
            Some(Err(error)) if error.kind.stops_one_table() => {
                let readers = self.attached.iter().filter(|(_, attached)| attached.inputs.contains_key(name));
                let readers: Vec<_> = readers.map(|(reader, _)| reader.clone()).collect();
                readers.iter().try_for_each(|reader| self.trigger(reader, Trigger::Edited))
            }
            observed => observed.unwrap_or(Ok(())),
        }
    }

    fn read_moved(&mut self, Moved { name, table, schema, removed, added }: &Moved) -> Result<()> {
        let mut observe =
            |delta, is_removal| self.observe(Rows { name: name.clone(), schema: schema.clone(), delta, is_removal });
        for rows in removed.scan() {
            let rows = rows?;
            if matches!(schema.identity, Identity::Key(_)) {
                observe(Delta::new(*table, RecordBatch::new_empty(schema.arrow()), schema.keys(&rows)?), false)?;
            } else {
                observe(Delta::new(*table, rows, Vec::new()), true)?;
            }
        }
        added.scan().try_for_each(|rows| observe(Delta::new(*table, rows?, Vec::new()), false))
    }
}
