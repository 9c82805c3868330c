//! The commands that write, from the side of the process that gives them.

use std::sync::Arc;

use alluvia_iceberg::{Effort, Writer};
use alluvia_model::{Error, Result};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{Pipeline, on_own_thread};
use crate::command::{self, Command, Order, Outcome};
use crate::fit::layouts;
use crate::lane::Goal;
use crate::maintenance::{self, Offline};
use crate::record::{Purpose, Record};

impl Pipeline {
    /// Has the daemon carry out a command or, where none runs, takes the lease and does it here.
    pub async fn execute(self: &Arc<Self>, command: Command) -> Result<Outcome> {
        let execute = async {
            self.config().chosen_sources(command.source())?;
            if self.warehouse.checkpoint()?.is_none() && self.warehouse.holder()?.is_none() {
                return Err(Error::fatal("this pipeline has not run yet").remedy("start it with `alluvia run`"));
            }
            while !self.stop.is_cancelled() {
                if let Some(answer) = command::send(&self.warehouse, &command, &self.stop).await? {
                    return answer;
                }
                if let Some(outcome) = self.execute_here(&command).await? {
                    return Ok(outcome);
                }
            }
            Err(Error::fatal("interrupted").remedy("a reload that has begun goes on in the daemon, or at the next run"))
        };
        execute.instrument(self.span.clone()).await
    }

    async fn execute_here(self: &Arc<Self>, command: &Command) -> Result<Option<Outcome>> {
        if matches!(command, Command::Pause { .. } | Command::Resume { .. }) {
            let Some(lease) = self.try_lease(Purpose::Command)? else { return Ok(None) };
            return self.store_pause(lease, command).await.map(|()| Some(Outcome::default()));
        }
        if *command == Command::Optimize {
            let Some(lease) = self.try_lease(Purpose::Command)? else { return Ok(None) };
            let (this, config) = (self.clone(), self.config());
            let optimize = move || {
                let mut record = Record::read(&this.warehouse)?;
                let Offline { sink, .. } = &Offline::open(lease, &config, &this.warehouse, &record)?;
                let mut writer = Writer::open(sink, config.shares().maintenance, |_| true)?;
                record.adopt_settings(&config);
                layouts::take_up(&config, &record, &this.warehouse, &mut writer)?;
                let writers = &mut [writer];
                if writers[0].has_changes() {
                    maintenance::commit_now(sink, writers, &record)?;
                }
                maintenance::optimize(sink, writers, Effort::Full, &record, &this.stop)?;
                sink.take_optimizer_failure().map_or(Ok(()), Err)
            };
            on_own_thread(optimize).await??;
            return Ok((!self.stop.is_cancelled()).then(Outcome::default));
        }
        let Some(lease) = self.take_lease(Purpose::Command, Some(command)).await? else { return Ok(None) };
        let (reply, mut answered) = oneshot::channel();
        let held = self.hold(lease, Goal::CatchUp, Some(Order { command: command.clone(), reply })).await;
        // The command may have had no need of a source that failed.
        match answered.try_recv() {
            Ok(answer) if held.is_ok() || self.config().sources.len() > 1 => answer.map(Some),
            _ => held.map(|()| None),
        }
    }
}
