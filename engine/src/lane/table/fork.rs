//! A table with its copy, apart from its lane, so that any thread can work on it.

use alluvia_model::{Result, TableRef};
use tokio_util::sync::CancellationToken;

use super::state::{Backfill, Comparing, Copy, Generation, Running, Stage};
use super::view::{SourceFacts, Table};
use crate::config::Memory;
use crate::lane::environment::Environment;
use crate::lane::stores::Stores;
use crate::lane::stream::Stream;
use crate::record::ReplicaRecord;

/// It follows no log and is in no cut. What is done to it shows only if its lane adopts it.
pub struct Fork {
    env: Environment,
    record: ReplicaRecord,
    pub(super) state: Running,
    pub(super) stores: Stores,
    stream: Stream,
}

impl Fork {
    pub(super) fn table(&mut self) -> Table<'_> {
        let facts = SourceFacts { described: &[], sealed: None, complete_at: None, is_upgrading: false };
        Table::new(&self.env, (&mut self.record, &mut self.state), (&mut self.stores, &mut self.stream), facts)
    }
}

impl Table<'_> {
    /// All its changes must be merged. The fork works within one worker's share of memory, until `stop`.
    pub(super) fn fork(&mut self, table: TableRef, stop: CancellationToken) -> Result<Fork> {
        let half = self.env.memory.bulk / self.env.config.copy.parallelism() / 2;
        let env = Environment { memory: Memory { writer: half, bulk: half, ..self.env.memory }, ..self.env.clone() };
        let unpublished = self.companions_of(table).into_iter().flatten().chain([table]).collect();
        let (is_live, own) = (self.state.exact().is_some(), self.state.backfill_mut(table)?);
        let backfill = Backfill {
            generation: Generation::new(table, own.generation.plan.clone()),
            spool: own.spool.clone(),
            needs: own.needs.clone(),
            stage: Stage::Direct { from: self.stream.reached() },
            // With no comparison it does not take the files of a table that readers see move on.
            comparing: if is_live { Comparing::Unbegun } else { own.comparing.clone() },
            forking: None,
            forks_left: 0,
            awaits_worker: false,
            cancel: CancellationToken::new().drop_guard(),
            ..*own
        };
        Ok(Fork {
            record: self.record.clone(),
            state: Running { copy: Some(Copy::Running(Box::new(backfill))), ..Running::default() },
            stores: self.stores.fork(&env, self.record, unpublished, stop),
            stream: self.stream.detached(),
            env,
        })
    }
}
