//! Writes to a published generation that its readers are not to see, or that may have to be taken back.

use std::sync::Arc;

use alluvia_model::{Result, TableRef, TableSchema, TableSpec};
use arrow::array::RecordBatch;

use super::{Writer, unknown};
use crate::generation::Contents;
use crate::row_lineage::keeping_lineage;
use crate::version::Version;

/// Some generations as they were at one moment of an epoch.
pub struct Savepoint(Vec<(TableRef, Contents)>);

impl Savepoint {
    pub fn tables(&self) -> impl Iterator<Item = TableRef> {
        self.0.iter().map(|(table, _)| *table)
    }
}

impl Writer {
    /// While a generation is withheld, readers keep its last sealed rows. The writes since then stay durable and
    /// visible to this writer and the next, so it can go on following changes that no longer leave it exact.
    pub fn set_withheld(&mut self, table: TableRef, is_withheld: bool) -> Result<()> {
        self.generations.get_mut(&table).ok_or_else(|| unknown(table))?.current.is_withheld = is_withheld;
        Ok(())
    }

    pub fn is_withheld(&self, table: TableRef) -> bool {
        self.generations.get(&table).is_some_and(|generation| generation.current.is_withheld)
    }

    /// Empties a generation and gives it any columns, also those that it could not evolve to.
    fn reset(&mut self, table: TableRef, spec: TableSpec) -> Result<()> {
        self.check_whole(table)?;
        let generation = self.sound(table)?;
        let (name, before) = (generation.name.clone(), generation.shape().clone());
        let shape = self.bind(&name, spec, Some(&before))?;
        let index = self.indexes.index(table, &shape, None);
        let contents = &mut self.sound_mut(table)?.current;
        (contents.version, contents.index) = (Arc::new(Version::empty(shape)), index);
        contents.loaded.iter_mut().for_each(|loaded| *loaded = contents.version.clone());
        Ok(())
    }

    /// Fills a generation anew from its own rows, which `convert` brings from their schema to the spec's.
    pub fn rewrite(
        &mut self,
        table: TableRef,
        spec: &TableSpec,
        memory_bytes: usize,
        mut convert: impl FnMut(&RecordBatch, &TableSchema) -> Result<RecordBatch>,
    ) -> Result<()> {
        let earlier = self.spec(table)?.schema;
        let mut stored = self.stoppable(self.sound(table)?.current.version.scan_to_move(true));
        self.reset(table, spec.clone())?;
        let mut loader = self.loader(table, memory_bytes)?;
        stored.try_for_each(|rows| loader.push(keeping_lineage(&rows?, |rows| convert(rows, &earlier))?))?;
        self.add_loaded(loader.finish()?)
    }

    pub fn savepoint(&self, tables: impl IntoIterator<Item = TableRef>) -> Savepoint {
        let contents = |table| Some((table, self.generations.get(&table)?.current.clone()));
        Savepoint(tables.into_iter().filter_map(contents).collect())
    }

    /// There must have been no cut since.
    pub fn rollback_to(&mut self, savepoint: Savepoint) {
        for (table, contents) in savepoint.0 {
            if let Some(generation) = self.generations.get_mut(&table) {
                generation.restore(contents);
            }
        }
    }
}
