//! A lane's part of `reload` and `verify`, carried out beside the stream.

use std::sync::Arc;

use alluvia_model::{Cause, Error, ErrorKind, Result, Snapshot, SourceTable, TableId, TableState};
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use super::environment::{Environment, Goal};
use super::epoch::Epoch;
use super::message::{Found, Instruction, Reloads, Repaired, Repairs, Reply, Verified};
use super::tables::Tables;
use crate::command::Unchecked;
use crate::record::{Lifecycle, ReplicaRecord};
use crate::runtime::Task;
use crate::selection::Candidate;
use crate::verify::{self, Subject, TableReport};

const VERIFY_ATTEMPTS: u32 = 6;

pub struct Orders<'a> {
    env: &'a Environment,
    reloads: Vec<(Reloads, Reply<Vec<String>>)>,
    /// Those that wait for an exact cut.
    verifications: Vec<Verification>,
    repairs: Vec<(Repairs, Reply<Repaired>)>,
    /// Those whose rows wait for the next cut.
    repaired: Vec<(Repaired, Reply<Repaired>)>,
    tasks: FuturesUnordered<Task<Done>>,
}

pub struct Verification {
    reply: Reply<Verified>,
    failed_attempts: u32,
}

pub enum Done {
    Described(Option<String>, Reply<Found>, Result<Vec<SourceTable>>),
    Compared(Verification, Result<Verified>),
}

impl<'a> Orders<'a> {
    pub fn new(env: &'a Environment) -> Self {
        let (reloads, verifications, repairs, repaired) = Default::default();
        Self { env, reloads, verifications, repairs, repaired, tasks: FuturesUnordered::new() }
    }

    /// `None` while there is no task. Safe to cancel.
    pub async fn next(&mut self) -> Option<Result<Done>> {
        self.tasks.next().await
    }

    pub fn take(&mut self, instruction: Instruction, tables: &mut Tables<'_>) -> Result<()> {
        match instruction {
            Instruction::Hurry => tables.stream_mut().hurry(),
            Instruction::Find(name, reply) => {
                let source = tables.stream().source().clone();
                self.tasks
                    .push(self.env.runtime.task(async move { Done::Described(name, reply, source.describe().await) }));
            }
            Instruction::Reload { tables: reloads, accept_loss, reply } => {
                for &(id, replaced) in &reloads {
                    let Some(mut table) = tables.get(id) else { continue };
                    if table.record().lifecycle.published == replaced && !table.record().lifecycle.phase.is_skipped() {
                        table.reload(accept_loss)?;
                    }
                }
                self.reloads.push((reloads, reply));
                tables.stream_mut().hurry();
            }
            Instruction::Verify(reply) => {
                // A repair goes by the writer's rows, so they must be the ones that readers see.
                self.env.sink.check_all_tables();
                self.verifications.push(Verification { reply, failed_attempts: 0 });
            }
            Instruction::Repair(repairs, reply) => self.repairs.push((repairs, reply)),
        }
        Ok(())
    }

    /// Whoever asked may have stopped waiting, so an answer that cannot be sent is dropped.
    pub fn on_done(&mut self, done: Done, epoch: &mut Epoch<'_>, tables: &mut Tables<'_>) -> Result<()> {
        match done {
            Done::Described(name, reply, described) => {
                tables.set_described(described?);
                epoch.review(tables)?;
                drop(reply.send(self.find(tables, name.as_deref())));
            }
            Done::Compared(verification, Err(error))
                if matches!(error.kind, ErrorKind::Recopy | ErrorKind::Transient) =>
            {
                tables.stream_mut().hurry();
                self.retry(verification, &error, 1);
            }
            Done::Compared(verification, verified) => drop(verification.reply.send(verified)),
        }
        Ok(())
    }

    /// A table is named as the warehouse or the source names it. `None` is every table that is not skipped.
    fn find(&self, tables: &Tables<'_>, name: Option<&str>) -> Result<Found> {
        let (described, known) = (tables.described(), tables.record().by_source_name());
        let candidates = self.env.namespace.select(&self.env.source, &described, tables.record());
        let named =
            |is_meant: &dyn Fn(&Candidate<'_>) -> bool| candidates.iter().filter(|it| is_meant(it)).collect::<Vec<_>>();
        let mut found =
            named(&|it| name.is_none_or(|name| it.target == name || it.source.name == name || it.label() == name));
        if found.is_empty() {
            found = named(&|it| it.warehouse_names().iter().any(|known| Some(known.as_str()) == name));
        }
        let obstacle = found.first().and_then(|first| first.obstacle.clone());
        found.retain(|candidate| candidate.obstacle.is_none());
        if let Some(obstacle) = obstacle.filter(|_| name.is_some() && found.is_empty()) {
            return Err(Error::caused(ErrorKind::Fatal, obstacle.cause));
        }
        let replicas = found.into_iter().filter_map(|it| known.get(it.source.name.as_str()));
        let tables = replicas.map(|it| (it.lifecycle.id, it.lifecycle.published)).collect();
        Ok(Found { tables, known: candidates.into_iter().map(|candidate| candidate.target).collect() })
    }

    pub fn wants_exact_cut(&self, tables: &Tables<'_>) -> bool {
        self.awaits_snapshot() && (self.env.goal == Goal::Follow || tables.is_caught_up())
    }

    fn awaits_snapshot(&self) -> bool {
        !self.verifications.is_empty() || !self.repairs.is_empty()
    }

    /// Counts a failure against the orders that wait for an exact cut. A copy waits for its snapshot with the stream
    /// running, so a repair is left to one.
    pub fn on_no_snapshot(&mut self, error: &Error, attempts: u32) {
        for (repairs, reply) in self.repairs.drain(..) {
            let reloads = repairs.iter().map(|(table, _)| (table.id, Some(table.generation))).collect();
            drop(reply.send(Ok(Repaired { names: Vec::new(), reloads })));
        }
        std::mem::take(&mut self.verifications)
            .into_iter()
            .for_each(|verification| self.retry(verification, error, attempts));
    }

    fn retry(&mut self, mut verification: Verification, error: &Error, attempts: u32) {
        verification.failed_attempts += attempts;
        if verification.failed_attempts < VERIFY_ATTEMPTS {
            self.verifications.push(verification);
        } else {
            drop(verification.reply.send(Err(error.clone())));
        }
    }

    /// Whether [`Self::answer`] has anything to do after this cut.
    pub fn awaits_landing(&self, tables: &Tables<'_>, is_exact: bool) -> bool {
        (is_exact && self.awaits_snapshot())
            || !self.repaired.is_empty()
            || self.reloads.iter().any(|(it, _)| reloaded(tables, it).is_some())
    }

    /// Called when a cut has landed and nothing has changed since. `snapshot` is the source at exactly that commit.
    pub fn answer(&mut self, tables: &mut Tables<'_>, snapshot: Option<Arc<dyn Snapshot>>) -> Result<()> {
        self.repaired.drain(..).for_each(|(repaired, reply)| drop(reply.send(Ok(repaired))));
        for (reloads, reply) in std::mem::take(&mut self.reloads) {
            match reloaded(tables, &reloads) {
                Some(result) => drop(reply.send(result)),
                None => self.reloads.push((reloads, reply)),
            }
        }
        let Some(snapshot) = snapshot else { return Ok(()) };
        for verification in std::mem::take(&mut self.verifications) {
            let comparing = self.compare(tables, snapshot.clone())?;
            self.tasks.push(self.env.runtime.task(async move { Done::Compared(verification, comparing.await) }));
        }
        for (repairs, reply) in std::mem::take(&mut self.repairs) {
            self.repaired.push((repair(tables, &repairs, &*snapshot)?, reply));
            tables.stream_mut().hurry();
        }
        Ok(())
    }

    fn compare(
        &self,
        tables: &Tables<'_>,
        snapshot: Arc<dyn Snapshot>,
    ) -> Result<impl Future<Output = Result<Verified>> + use<>> {
        let checkpoint = self.env.warehouse.checkpoint()?.ok_or_else(|| Error::bug("the checkpoint is gone"))?;
        let (mut subjects, mut compared, mut verified) = (Vec::new(), Vec::new(), Verified::default());
        for (id, replica) in tables.record().replicas.iter() {
            let exact =
                tables.state(*id).and_then(|state| state.exact()).filter(|_| replica.lifecycle.is_shown_current());
            let (Some(exact), Some(source)) = (exact, &replica.source) else {
                verified.unchecked.push(Unchecked { table: replica.label(), state: replica.lifecycle.state() });
                continue;
            };
            let tables = replica.tables().into_iter().filter_map(|(name, table)| Some((name, table?.id))).collect();
            let (label, plan, snapshot) = (replica.label(), exact.plan().clone(), snapshot.clone());
            let kept = replica.archive.bounds().filter(|_| replica.archive.keeps_rows());
            subjects.push(Subject::Replica { label, tables, source: source.clone().into(), plan, kept, snapshot });
            compared.push((source.clone(), replica.target.clone(), exact.table()));
        }
        let (workers, scratch) = (self.env.config.copy.parallelism(), self.env.state.scratch());
        let comparing = verify::compare(checkpoint, subjects, false, workers, self.env.memory.bulk, scratch);
        Ok(async move {
            for ((report, keys), (source, target, table)) in comparing.await?.into_iter().zip(compared) {
                if report.is_equal() {
                    verified.reports.push(TableReport { table: target, ..report });
                    continue;
                }
                // A difference proves nothing where the source has forgotten a part of the table.
                match if report.damage.is_none() { snapshot.forgotten_since(&source).await? } else { None } {
                    Some(cause) => verified
                        .unchecked
                        .push(Unchecked { table: report.table, state: TableState::Skipped(Cause::plain(cause.what)) }),
                    None => {
                        match keys {
                            Some(keys) => verified.repairs.push((table, keys)),
                            None => verified.differing.push((table.id, Some(table.generation))),
                        }
                        verified.reports.push(report);
                    }
                }
            }
            Ok(verified)
        })
    }
}

fn repair(tables: &mut Tables<'_>, repairs: &Repairs, snapshot: &dyn Snapshot) -> Result<Repaired> {
    // A source that is only a log cannot be asked for a key.
    let (mut repaired, has_rows) = (Repaired::default(), tables.stream().source().replay().is_none());
    for (table, keys) in repairs {
        let Some(mut own) = tables.get(table.id) else { continue };
        if has_rows && own.repair(*table, keys, snapshot)? {
            repaired.names.push(own.record().label());
        } else {
            repaired.reloads.push((table.id, Some(table.generation)));
        }
    }
    Ok(repaired)
}

/// `None` until the tables are done.
fn reloaded(tables: &Tables<'_>, reloads: &Reloads) -> Option<Result<Vec<String>>> {
    let replicas =
        || reloads.iter().filter_map(|(id, replaced)| Some((tables.record().replicas.get(id)?, *id, *replaced)));
    // Until then, the past that readers see may have values that the file now hides.
    let is_on_its_way = |it: &Lifecycle| it.phase.is_filling() || it.is_behind();
    if replicas().any(|(replica, ..)| is_on_its_way(&replica.lifecycle)) || !tables.stream().is_caught_up() {
        return None;
    }
    let result = |(replica, id, replaced): (&ReplicaRecord, TableId, Option<u32>)| {
        let failure =
            tables.state(id).and_then(|state| state.failure()).filter(|_| replica.lifecycle.published == replaced);
        match replica.lifecycle.phase.state().cause().or(failure) {
            Some(cause) => {
                Err(Error::caused(ErrorKind::Fatal, cause.clone()).within(format!("cannot reload {}", replica.label())))
            }
            None => Ok(replica.label()),
        }
    };
    Some(replicas().map(result).collect())
}
