//! Writing some generations on another thread, while their own writer goes on with them.
//!
//! Files never change, so a fork begins with the same ones and copies no row. It has key indexes of its own, since an
//! index looks for the files that it lacks only in the version that it is next asked about. A fork is never cut, so
//! dropping it leaves no trace.

use std::sync::Arc;

use alluvia_model::{Error, Result, TableRef};

use super::Writer;
use super::generations::Generations;
use crate::generation::{Contents, Generation};

/// Tells a fork that nobody waits for its work any more.
#[derive(Clone, Default)]
pub(super) struct Stop(Option<Arc<dyn Fn() -> bool + Send + Sync>>);

impl Stop {
    pub fn check(&self) -> Result<()> {
        let is_stopped = self.0.as_ref().is_some_and(|is_stopped| is_stopped());
        if is_stopped { Err(Error::transient("the fork was given up")) } else { Ok(()) }
    }
}

impl Writer {
    /// These generations as they are now. Its reads and writes fail soon after `is_stopped` says so.
    #[must_use]
    pub fn fork(
        &self,
        tables: impl IntoIterator<Item = TableRef>,
        memory_bytes: usize,
        is_stopped: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        let mut generations = Generations::default();
        for own in tables.into_iter().filter_map(|table| self.generations.get(&table)) {
            let index = self.indexes.inherit(own.table, own.shape(), own.current.index.as_deref());
            let forked = like(own, Contents { index, ..own.current.clone() });
            generations.insert(own.table, Generation { sealed: own.sealed.clone(), ..forked });
        }
        Self {
            indexes: self.indexes.share(),
            generations,
            at_cut: Default::default(),
            replaced_at_cut: 0,
            memory_bytes,
            stop: Stop(Some(Arc::new(is_stopped))),
            sink: self.sink.clone(),
        }
    }

    /// Puts what a fork has of the chosen generations in place of all that this writer has done to them since. Readers
    /// must have seen none of that, as a deleted row cannot come back in its file.
    pub fn adopt(&mut self, fork: &Self, is_chosen: impl Fn(TableRef) -> bool) {
        for forked in fork.generations.values().filter(|it| is_chosen(it.table)) {
            let Some(own) = self.generations.get_mut(&forked.table) else {
                self.generations.insert(forked.table, like(forked, forked.current.clone()));
                continue;
            };
            own.current = Contents { is_withheld: own.current.is_withheld, ..forked.current.clone() };
            own.damage.clone_from(&forked.damage);
        }
    }
}

fn like(other: &Generation, contents: Contents) -> Generation {
    let generation = Generation::new(other.table, other.name.clone(), other.folder.clone(), contents);
    Generation { damage: other.damage.clone(), is_published: other.is_published, ..generation }
}
