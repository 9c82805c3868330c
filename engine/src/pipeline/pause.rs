//! Pausing: the daemon keeps the lease and runs no session.
//!
//! A pause ends the session as SIGTERM would, and a resume opens one as a start would, so neither has a path of its own
//! through the data. The pause is in the checkpoint, so a restart or a standby keeps it. One source is paused the same
//! way: the next session opens no lane for it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use alluvia_iceberg::Lease;
use alluvia_model::{Error, ErrorKind, Micros, Result, now};
use tokio_util::sync::CancellationToken;

use super::{Pipeline, STANDBY_POLL};
use crate::command::{Command, Order, Outcome};
use crate::lane::Goal;
use crate::metrics::source_label;
use crate::orders::Orders;
use crate::record::{Record, SourceRecord};

const RETAINED_LOG_POLL: Duration = Duration::from_secs(10);

fn paused() -> Error {
    Error::fatal("the pipeline is paused").remedy("run `alluvia resume` first")
}

impl Pipeline {
    /// Gives an order to the session, unless it pauses or resumes, which is done between two sessions.
    pub(super) fn route(&self, order: Order, goal: Goal, orders: &Orders) {
        let (mut moment, mut switches) = (self.observed.now.lock(), self.switches.lock());
        let is_running =
            !moment.sources.is_empty() && !moment.is_paused && moment.sources.values().all(|source| !source.is_paused);
        // No send fails but to one who has stopped waiting.
        match &order.command {
            // A run that is meant to end is left to do so. The sender then finds the lease free.
            Command::Pause { .. } | Command::Resume { .. } if goal != Goal::Follow => {}
            Command::Resume { .. } if is_running && switches.is_empty() => {
                drop(order.reply.send(Ok(Outcome::default())))
            }
            Command::Pause { source } | Command::Resume { source } => {
                // Or else a resume that came while this is being stored would find nothing to do.
                match source.as_ref().and_then(|name| moment.sources.get_mut(name)) {
                    _ if matches!(order.command, Command::Resume { .. }) => {}
                    Some(source) => source.is_paused = true,
                    None => moment.is_paused = true,
                }
                switches.push(order);
                drop((moment, switches));
                std::mem::replace(&mut self.current.lock().1, self.stop.child_token()).cancel();
            }
            _ if moment.is_paused => drop(order.reply.send(Err(paused()))),
            _ => drop(tokio::spawn(orders.carry_out(order))),
        }
    }

    /// Takes the place of a session, until `end`, if the pipeline is paused. Since `end` was taken before the orders
    /// are, an order that comes too late to be seen here cancels it.
    pub(super) async fn rest(&self, lease: &Arc<Lease>, goal: Goal, end: &CancellationToken) -> Option<Result<()>> {
        let switches = std::mem::take(&mut *self.switches.lock());
        for Order { command, reply } in switches {
            let stored = self.store_pause(lease.clone(), &command).await;
            drop(reply.send(stored.map(|()| Outcome::default())));
        }
        let record = match tokio::task::block_in_place(|| Record::read(&self.warehouse)) {
            Ok(record) => record,
            Err(error) => return Some(Err(error)),
        };
        self.observed.show_paused(record.paused_at.is_some());
        record.paused_at?;
        if goal != Goal::Follow {
            return Some(Err(paused()));
        }
        tracing::warn!("paused until `alluvia resume`. {}", self.config().pause_effect());
        self.observed.show_sources(&self.config(), &record, now());
        {
            let mut moment = self.observed.now.lock();
            (moment.frozen_at, moment.error) = (record.frozen_at(), None);
        }
        let lost = async {
            while !lease.is_lost() {
                tokio::time::sleep(STANDBY_POLL).await;
            }
        };
        Some(tokio::select! {
            () = end.cancelled() => Ok(()),
            () = lost => Err(Error::new(ErrorKind::Fenced, "another process has taken the lease")),
            never = self.watch_retained_log() => match never {},
        })
    }

    /// A `resume` with no source ends every pause.
    pub(super) async fn store_pause(&self, lease: Arc<Lease>, command: &Command) -> Result<()> {
        let (config, is_paused) = (self.config(), matches!(command, Command::Pause { .. }));
        config.chosen_sources(command.source())?;
        let only = command.source().filter(|_| config.sources.len() > 1).map(str::to_owned);
        let is_new = |record: Record, name: &str| record.sources.get(name).is_none_or(SourceRecord::is_unidentified);
        if let Some(name) = only.as_ref().filter(|name| Record::read(&self.warehouse).is_ok_and(|it| is_new(it, name)))
        {
            return Err(
                Error::fatal(format!("the source `{name}` has not run yet")).remedy("let the pipeline run first")
            );
        }
        if only.is_some() && !is_paused && Record::read(&self.warehouse)?.paused_at.is_some() {
            return Err(Error::fatal("the whole pipeline is paused").remedy("run `alluvia resume` with no `--source`"));
        }
        let (is_whole, switch) =
            (only.is_none(), move |since: &mut Option<Micros>| *since = is_paused.then(|| since.unwrap_or_else(now)));
        let amend = move |record: &mut Record| {
            let is_meant = |name: &String| only.as_ref().map_or(!is_paused, |only| only == name);
            record
                .sources
                .iter_mut()
                .filter(|(name, _)| is_meant(name))
                .for_each(|(_, source)| switch(&mut source.paused_at));
            if is_whole {
                switch(&mut record.paused_at);
            }
        };
        self.amend_record(lease, amend).await?;
        if is_whole {
            self.observed.show_paused(is_paused);
        }
        Ok(())
    }

    /// Keeps the metric of each slot's log true while no lane does, which is just when it grows.
    pub async fn watch_retained_log(&self) -> Infallible {
        self.watch_retained_log_of(|_| true).await
    }

    pub(super) async fn watch_retained_log_of(&self, is_chosen: impl Fn(&str) -> bool) -> Infallible {
        loop {
            let config = self.config();
            let chosen: Vec<_> =
                config.sources.iter().filter(|it| it.connector.has_slot() && is_chosen(&it.name)).collect();
            let record = if chosen.is_empty() {
                None
            } else {
                tokio::task::block_in_place(|| Record::read(&self.warehouse)).ok()
            };
            for source in chosen {
                // A new connection each time, so that none stands in the way of work on the source.
                let client = record.as_ref().map_or(config.name.as_str(), |record| record.client(&config, source));
                if let Ok(opened) = config.open_source(source, client, &config.state_dir())
                    && let Ok(bytes) = opened.retained_bytes().await
                {
                    self.observed
                        .metrics
                        .retained_bytes
                        .with_label_values(&[source_label(&source.name)])
                        .set(bytes as f64);
                }
            }
            tokio::time::sleep(RETAINED_LOG_POLL).await;
        }
    }
}
