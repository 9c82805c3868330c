//! Committing and optimizing with the positions standing still.

use std::sync::Arc;
use std::time::Duration;

use alluvia_iceberg::{Effort, Lease, Sink, StateChange, Warehouse, Writer};
use alluvia_model::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::clock::Timekeeper;
use crate::config::PipelineConfig;
use crate::record::Record;
use crate::runtime::Runtime;
use crate::state_dir::StateDir;

/// The sink, for a holder of the lease that runs no session.
pub struct Offline {
    // Fields drop in order.
    pub sink: Sink,
    _timekeeper: Timekeeper,
    _state: StateDir,
}

impl Offline {
    /// It needs the sources only for their clocks. It blocks, so it is for a thread of its own.
    pub fn open(lease: Arc<Lease>, config: &PipelineConfig, warehouse: &Warehouse, record: &Record) -> Result<Self> {
        let state = StateDir::open(&config.state_dir(), &config.name)?;
        let sources = config
            .sources
            .iter()
            .filter_map(|it| config.open_source(it, record.client(config, it), &state.scratch()).ok());
        let timekeeper = Timekeeper::start(&Runtime::system(), warehouse, sources.collect())?;
        let sink = Sink::open(lease, &state.key_index(), config.shares().maintenance)?;
        Ok(Self { sink, _timekeeper: timekeeper, _state: state })
    }
}

/// Works at `effort` on these writers' tables until nothing is left. They must hold no staged changes, and `record`
/// must be the last one committed.
pub fn optimize(
    sink: &Sink,
    writers: &mut [Writer],
    effort: Effort,
    record: &Record,
    stop: &CancellationToken,
) -> Result<()> {
    sink.set_effort(effort);
    let mut committed = None;
    while sink.is_optimizing() && !stop.is_cancelled() {
        if sink.has_changes() || writers.iter().any(Writer::has_changes) {
            commit(sink, writers, record.to_state(committed.replace(record))?)?;
        } else {
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(())
}

pub fn commit_now(sink: &Sink, writers: &mut [Writer], record: &Record) -> Result<()> {
    commit(sink, writers, record.to_state(None)?)
}

fn commit(sink: &Sink, writers: &mut [Writer], state: StateChange) -> Result<()> {
    writers.iter_mut().try_for_each(|writer| sink.accept(writer.cut()))?;
    sink.seal(state)?.blocking_recv().map_err(|_| Error::bug("the committer stopped"))?
}
