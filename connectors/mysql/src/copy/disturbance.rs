//! What the log says has happened since a place in it, of the things that a snapshot does not hide.

use std::collections::HashSet;

use alluvia_model::{Error, Result};

use crate::binlog::{Assembler, Dump, Item, Until};
use crate::catalog::{Table, TableName};
use crate::position::Place;
use crate::server::Server;
use crate::sql::Statement;

pub struct Disturbances {
    read_to: Place,
    /// Each with the place at which it ends.
    schema_changes: Vec<(Place, Statement)>,
    written: HashSet<TableName>,
    /// Some change did not say which tables it wrote to.
    has_unknown_writes: bool,
}

impl Disturbances {
    pub fn since(place: Place) -> Self {
        Self { read_to: place, schema_changes: Vec::new(), written: HashSet::new(), has_unknown_writes: false }
    }

    /// Fails if rows that were read before the log ended at `end` may not be those of the snapshot.
    pub async fn check(&mut self, server: &Server, end: &Place, table: &Table) -> Result<()> {
        if self.read_to < *end {
            self.read_on(server, end).await?;
        }
        if self.schema_changes.iter().any(|(_, statement)| statement.touches(&table.name)) {
            return Err(Error::recopy("it was altered, emptied or replaced after the snapshot"));
        }
        if !table.is_transactional() && (self.has_unknown_writes || self.written.contains(&table.name)) {
            return Err(Error::recopy(format!(
                "it was written to during the copy, and {} keeps no snapshots",
                table.engine
            )));
        }
        Ok(())
    }

    /// The schema changes after `from`, up to `end` or further. `from` is a transaction's start, and never goes back.
    pub async fn after(&mut self, server: &Server, from: &Place, end: &Place) -> Result<&[(Place, Statement)]> {
        self.read_to = from.max(&self.read_to).clone();
        self.schema_changes.retain(|(place, _)| place > from);
        if self.read_to < *end {
            self.read_on(server, end).await?;
        }
        Ok(&self.schema_changes)
    }

    async fn read_on(&mut self, server: &Server, end: &Place) -> Result<()> {
        let mut dump = Dump::open(server, &self.read_to, Until::LogEnds).await?;
        let mut assembler = Assembler::new(server.folds_names());
        while let Some(event) = dump.next().await? {
            let note = |name: &TableName| {
                if !self.written.contains(name) {
                    self.written.insert(name.clone());
                }
                false
            };
            let items = match assembler.feed(event, dump.place(), note)? {
                Some((transaction, _)) => transaction.items,
                None => assembler.open.as_mut().map(|open| std::mem::take(&mut open.items)).unwrap_or_default(),
            };
            for item in items {
                match item {
                    Item::Rows { .. } => {}
                    Item::Gap(_) => self.has_unknown_writes = true,
                    Item::Statement(query) => match query.read(server).await? {
                        Statement::Changes(_) => self.has_unknown_writes = true,
                        Statement::Harmless | Statement::Optimize(_) | Statement::CreateIfAbsent(_) => {}
                        statement => self.schema_changes.push((dump.place().clone(), statement)),
                    },
                }
            }
            if assembler.open.is_none() && dump.landmark().is_some() {
                self.read_to.clone_from(dump.place());
                if self.read_to >= *end {
                    break;
                }
            }
        }
        Ok(())
    }
}
