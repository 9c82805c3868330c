//! Gathering the rows that a build has staged into their partitions, on another thread, before it is published.

use std::collections::BTreeMap;
use std::time::Duration;

use alluvia_iceberg::{Gathered, Writer};
use alluvia_model::{Result, TableRef};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::runtime::{Runtime, Task};

/// How long a step waits, and so at most how long a lane's report does.
const STEP: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Gathers(BTreeMap<TableRef, (Task<Result<Gathered>>, DropGuard)>);

impl Gathers {
    /// Begins the table's next gather, or waits a moment for the one that is running.
    pub fn step(&mut self, table: TableRef, writer: &mut Writer, runtime: &Runtime, memory_bytes: usize) -> Result<()> {
        let Some((task, _)) = self.0.get_mut(&table) else {
            let Some(gather) = writer.gathers(table, memory_bytes)?.into_iter().next() else { return Ok(()) };
            let cancel = CancellationToken::new();
            let guard = cancel.clone().drop_guard();
            self.0.insert(table, (runtime.blocking(move || gather.run(|| cancel.is_cancelled())), guard));
            return Ok(());
        };
        let Some(gathered) = runtime.block_on(runtime.timeout(STEP, task)) else { return Ok(()) };
        self.cancel(table);
        writer.add_gathered(gathered??)
    }

    pub fn cancel(&mut self, table: TableRef) {
        self.0.remove(&table);
    }
}
