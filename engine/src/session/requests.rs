//! What commands ask of a session. A request whose reply is dropped is made again, so a command outlives a session.

use alluvia_iceberg::Effort;
use alluvia_model::{Error, ErrorKind, Result, TableState};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::committer::Committer;
use super::lanes::Lanes;
use super::setting::Setting;
use crate::command::Unchecked;
use crate::lane::{Goal, Instruction, Memory, Reply};
use crate::record::Lifecycle;
use crate::runtime::Task;
use crate::state_dir::StateDir;
use crate::verify::{self, TableReport};

/// Derived tables by name, each with the generation that must be replaced.
pub type Rebuilds = Vec<(String, Option<u32>)>;
type Compared = (Vec<TableReport>, Vec<Unchecked>, Rebuilds);

pub enum Request {
    /// For the lane of this source.
    Lane(String, Instruction),
    /// With `reopens`, a daemon that has a damaged table first opens it again, in case its files were put back.
    Locate {
        table: Option<String>,
        reopens: bool,
        reply: Reply<Location>,
    },
    /// Answered once these are built, and so are those whose inputs were reloaded.
    Rebuild(Rebuilds, Reply<Vec<String>>),
    /// `has_damage` if a replicated table was found damaged. It also gives the derived tables that differ.
    VerifyDerived {
        has_damage: bool,
        reply: Reply<Compared>,
    },
    Optimize(Reply<()>),
}

/// Who may have a table of some name.
pub enum Location {
    Derived(String, Option<u32>),
    /// With the names of the derived tables, for a hint.
    Sources(Vec<String>, Vec<String>),
}

/// It is handed from one session to the next.
pub struct Requests {
    pub incoming: mpsc::UnboundedReceiver<Request>,
    /// A run that is meant to end goes on while any of these is open.
    pub commands: TaskTracker,
}

/// The requests that a session has taken and cannot answer yet.
pub struct Open<'a> {
    setting: &'a Setting,
    state: &'a StateDir,
    /// With whether a commit has begun since each came.
    waiting: Vec<(Request, bool)>,
    comparisons: Vec<Task<()>>,
}

impl<'a> Open<'a> {
    pub fn new(setting: &'a Setting, state: &'a StateDir) -> Self {
        Self { setting, state, waiting: Vec::new(), comparisons: Vec::new() }
    }

    pub fn take(&mut self, request: Request, committer: &mut Committer<'_>, lanes: &Lanes) {
        match request {
            Request::Lane(source, instruction) => return lanes.instruct(&source, instruction),
            Request::Locate { reopens: true, .. }
                if self.setting.goal == Goal::Follow && committer.sink().has_damage() =>
            {
                return self.setting.stop.cancel();
            }
            Request::Locate { table, reply, .. } => {
                return drop(reply.send(Ok(self.locate(committer, table.as_deref()))));
            }
            Request::Rebuild(ref tables, _) => {
                tables.iter().for_each(|(name, replaced)| committer.derived().rebuild(name, *replaced))
            }
            Request::Optimize(_) => committer.sink().set_effort(Effort::Full),
            Request::VerifyDerived { .. } => {}
        }
        self.waiting.push((request, false));
    }

    fn locate(&self, committer: &Committer<'_>, table: Option<&str>) -> Location {
        let (config, record) = (&self.setting.config, committer.record());
        if let Some((name, derived)) =
            table.and_then(|name| record.derived.get_key_value(name)).filter(|(name, _)| config.is_derived(name))
        {
            return Location::Derived(name.clone(), derived.lifecycle.published);
        }
        let holders = record.replicas_of(config).filter(|(_, replica)| table.is_some_and(|name| replica.goes_by(name)));
        let mut sources: Vec<_> = holders.map(|(source, _)| source.name.clone()).collect();
        sources.dedup();
        if sources.is_empty() {
            sources.extend(config.sources.iter().map(|source| source.name.clone()));
        }
        Location::Sources(sources, config.derived().map(|(name, _)| name.value.clone()).collect())
    }

    /// Whether a request waits for a commit, which need have no cut.
    pub fn wants_commit(&self, committer: &Committer<'_>) -> bool {
        self.waiting.iter().any(|(_, has_commit)| !has_commit) || (self.is_optimizing() && committer.has_rewrites())
    }

    pub fn is_optimizing(&self) -> bool {
        self.waiting.iter().any(|(request, _)| matches!(request, Request::Optimize(_)))
    }

    pub fn note_commit(&mut self) {
        self.waiting.iter_mut().for_each(|(_, has_commit)| *has_commit = true);
    }

    /// Answers those that are done. No commit may be in flight. Whoever asked may have stopped waiting.
    pub fn answer(&mut self, committer: &mut Committer<'_>) -> Result<()> {
        let (is_daemon, is_building) = (self.setting.goal == Goal::Follow, committer.derived().is_building());
        for (request, has_commit) in std::mem::take(&mut self.waiting) {
            match request {
                Request::Rebuild(tables, reply)
                    if has_commit && !is_building && rebuilt(committer, &tables).is_some() =>
                {
                    rebuilt(committer, &tables)
                        .into_iter()
                        .zip([reply])
                        .for_each(|(result, reply)| drop(reply.send(result)));
                }
                Request::Optimize(reply) if has_commit && !committer.sink().is_optimizing() => {
                    committer.sink().set_effort(if is_daemon {
                        self.setting.runtime.optimizer_effort()
                    } else {
                        Effort::Off
                    });
                    drop(reply.send(committer.sink().take_optimizer_failure().map_or(Ok(()), Err)));
                }
                Request::VerifyDerived { has_damage, reply } if has_commit && (is_daemon || !is_building) => {
                    let comparing = self.compare(committer, has_damage)?;
                    self.comparisons.retain_mut(|task| futures::FutureExt::now_or_never(task).is_none());
                    self.comparisons.push(self.setting.runtime.task(async move { drop(reply.send(comparing.await)) }));
                }
                request => self.waiting.push((request, has_commit)),
            }
        }
        Ok(())
    }

    fn compare(
        &self,
        committer: &mut Committer<'_>,
        has_damage: bool,
    ) -> Result<impl Future<Output = Result<Compared>> + use<>> {
        let Setting { config, warehouse, .. } = self.setting;
        let checkpoint = warehouse.checkpoint()?.ok_or_else(|| Error::bug("the checkpoint is gone"))?;
        let (memory, scratch) = (Memory::of(config).bulk * config.sources.len(), self.state.scratch());
        let comparing = verify::compare(
            checkpoint,
            committer.derived().subjects(),
            has_damage,
            config.copy.parallelism(),
            memory,
            scratch,
        );
        let records = committer.record().derived.clone();
        Ok(async move {
            let reports: Vec<_> = comparing.await?.into_iter().map(|(report, _)| report).collect();
            let differing = reports.iter().filter(|report| !report.is_equal());
            let differing = differing
                .filter_map(|it| Some((it.table.clone(), records.get(&it.table)?.lifecycle.published)))
                .collect();
            let left = records.into_iter().filter(|(name, _)| reports.iter().all(|report| report.table != *name));
            // One that is current was left out because its input is being converted.
            let state = |it: &Lifecycle| if it.phase.is_current() { TableState::CatchingUp } else { it.state() };
            let unchecked = left.map(|(table, record)| Unchecked { table, state: state(&record.lifecycle) }).collect();
            Ok((reports, unchecked, differing))
        })
    }
}

/// `None` until the tables are done.
fn rebuilt(committer: &Committer<'_>, tables: &Rebuilds) -> Option<Result<Vec<String>>> {
    let phases =
        || tables.iter().filter_map(|(name, _)| Some((name, &committer.record().derived.get(name)?.lifecycle.phase)));
    let results = phases().map(|(name, phase)| match phase.state().cause() {
        Some(cause) => Err(Error::caused(ErrorKind::Fatal, cause.clone()).within(format!("cannot reload {name}"))),
        None => Ok(name.clone()),
    });
    phases().all(|(_, phase)| !phase.is_filling()).then(|| results.collect())
}
