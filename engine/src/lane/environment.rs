//! What a lane is given, and never changes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use alluvia_iceberg::{Sink, Time, Warehouse};
use alluvia_model::{Error, Micros, Result, TableRef};
use tokio_util::sync::CancellationToken;

pub use crate::config::Memory;
use crate::config::{PipelineConfig, SourceConfig};
use crate::namespace::Namespace;
use crate::observed::{Observed, SourceMoment};
use crate::runtime::Runtime;
use crate::state_dir::StateDir;

/// How long a stopping lane waits for the transaction in hand to end. Giving up loses nothing.
pub const LAST_CUT: Duration = Duration::from_secs(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Follow,
    /// End once the warehouse holds all that the sources had at the start.
    CatchUp,
}

#[derive(Clone)]
pub struct Environment {
    pub config: Arc<PipelineConfig>,
    pub source: Arc<SourceConfig>,
    /// The name by which the source knows the pipeline.
    pub client: String,
    pub goal: Goal,
    /// An operator has said that the source may be another database than the record's.
    pub may_adopt: bool,
    pub stop: CancellationToken,
    pub warehouse: Warehouse,
    pub sink: Sink,
    pub exceptions: TableRef,
    pub namespace: Arc<Namespace>,
    pub state: Arc<StateDir>,
    pub memory: Memory,
    pub observed: Arc<Observed>,
    pub runtime: Runtime,
}

impl Environment {
    pub fn time(&self) -> Time {
        self.warehouse.clock.time()
    }

    /// Waits for the source, but no longer than a lane that is told to stop waits for its last cut.
    pub fn unless_given_up<T>(&self, question: impl Future<Output = Result<T>>) -> Result<T> {
        let give_up = async {
            self.stop.cancelled().await;
            self.runtime.sleep(LAST_CUT).await;
        };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                answer = question => answer,
                () = give_up => Err(Error::transient("the source has not answered")),
            }
        })
    }

    pub fn spools(&self) -> PathBuf {
        self.state.spools().join(&self.client)
    }

    /// Changes what is shown of this source.
    pub fn show<T>(&self, change: impl FnOnce(&mut SourceMoment) -> T) -> T {
        change(self.observed.now.lock().sources.entry(self.source.name.clone()).or_default())
    }

    /// The live tables hold every change that was committed before this time. `sealed` is the record's.
    pub fn complete_at(&self, sealed: Option<Micros>) -> Option<Micros> {
        let sealed = sealed?;
        Some(self.show(|it| it.confirmed_at).map_or(sealed, |at| at.max(sealed)).min(self.runtime.now()))
    }
}
