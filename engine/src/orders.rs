//! Carrying out `reload`, `verify` and `optimize`, as a series of requests to whichever session is running.

use alluvia_model::{Error, Result, edit_hint};
use futures::future::join_all;
use itertools::Itertools;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use crate::command::{Command, Order, Outcome};
use crate::lane::{Found, Instruction, Reloads, Repaired, Repairs, Reply};
use crate::session::{Location, Rebuilds, Request, Requests};

#[derive(Clone)]
pub struct Orders {
    requests: mpsc::UnboundedSender<Request>,
    open: TaskTracker,
}

impl Orders {
    /// Orders end unanswered once the second part is dropped.
    pub fn new() -> (Self, Requests) {
        let ((requests, incoming), open) = (mpsc::unbounded_channel(), TaskTracker::new());
        (Self { requests, open: open.clone() }, Requests { incoming, commands: open })
    }

    /// The order counts as open from now on, and is carried out as the future is polled.
    pub fn carry_out(&self, Order { command, reply }: Order) -> impl Future<Output = ()> + Send + use<> {
        let this = self.clone();
        let carry_out = async move {
            let outcome = match command {
                Command::Reload { table, source, accept_loss } => this.reload(table, source, accept_loss).await,
                Command::Verify { repair } => this.verify(repair).await,
                Command::Optimize => this.ask(Request::Optimize).await.map(|()| Outcome::default()),
                Command::Pause { .. } | Command::Resume { .. } => Err(Error::bug("a session was told to pause")),
            };
            if outcome.is_ok() || !this.requests.is_closed() {
                // Whoever asked may have stopped waiting.
                let _ = reply.send(outcome);
            }
        };
        self.open.track_future(carry_out.in_current_span())
    }

    /// Asks until a session answers.
    async fn ask<T>(&self, mut request: impl FnMut(Reply<T>) -> Request) -> Result<T> {
        loop {
            let (reply, answer) = oneshot::channel();
            self.requests.send(request(reply)).map_err(|_| Error::fatal("the pipeline has stopped"))?;
            if let Ok(answer) = answer.await {
                return answer;
            }
        }
    }

    async fn locate(&self, table: Option<String>, mut reopens: bool) -> Result<Location> {
        self.ask(|reply| Request::Locate { table: table.clone(), reopens: std::mem::take(&mut reopens), reply }).await
    }

    async fn reload(&self, table: Option<String>, only: Option<String>, accept_loss: bool) -> Result<Outcome> {
        let (mut sources, mut known) = match self.locate(table.clone(), true).await? {
            Location::Derived(name, replaced) => {
                return self.reload_all(Vec::new(), vec![(name, replaced)], false).await;
            }
            Location::Sources(sources, derived) => (sources, derived),
        };
        if let Some(only) = &only {
            sources = vec![only.clone()];
        }
        let find = |source: &String| {
            let (source, table) = (source.clone(), table.clone());
            self.ask(move |reply| Request::Lane(source.clone(), Instruction::Find(table.clone(), reply)))
        };
        let mut reloads = Vec::new();
        for (found, source) in join_all(sources.iter().map(find)).await.into_iter().zip(sources) {
            let Found { tables, known: own } = found?;
            known.extend(own);
            reloads.extend((!tables.is_empty()).then_some((source, tables)));
        }
        if let Some(name) = table.filter(|_| reloads.is_empty()) {
            let hint = edit_hint(&name, known.iter().map(String::as_str).unique());
            let place = only.map_or("the pipeline".to_owned(), |source| format!("the source `{source}`"));
            return Err(Error::config(format!("{place} has no table `{name}` to reload")).remedy(hint));
        }
        self.reload_all(reloads, Vec::new(), accept_loss).await
    }

    /// Answers once the tables, and the derived ones that they feed, are done.
    async fn reload_all(
        &self,
        reloads: Vec<(String, Reloads)>,
        rebuilds: Rebuilds,
        accept_loss: bool,
    ) -> Result<Outcome> {
        let reload = |(source, tables): (String, Reloads)| {
            self.ask(move |reply| {
                Request::Lane(source.clone(), Instruction::Reload { tables: tables.clone(), accept_loss, reply })
            })
        };
        let mut reloaded = join_all(reloads.into_iter().map(reload)).await;
        reloaded.push(self.ask(|reply| Request::Rebuild(rebuilds.clone(), reply)).await);
        Ok(Outcome { reloaded: reloaded.into_iter().collect::<Result<Vec<_>>>()?.concat(), ..Outcome::default() })
    }

    async fn verify(&self, repair: bool) -> Result<Outcome> {
        let Location::Sources(sources, _) = self.locate(None, false).await? else {
            return Err(Error::bug("no source was located"));
        };
        let verify = |source: &String| {
            let source = source.clone();
            self.ask(move |reply| Request::Lane(source.clone(), Instruction::Verify(reply)))
        };
        let (mut outcome, mut differing, is_alone) = (Outcome::default(), Vec::new(), sources.len() == 1);
        for (verified, source) in join_all(sources.iter().map(verify)).await.into_iter().zip(sources) {
            match verified {
                Ok(verified) => {
                    verified.reports.into_iter().for_each(|report| outcome.add(report));
                    outcome.unchecked.extend(verified.unchecked);
                    if !(verified.differing.is_empty() && verified.repairs.is_empty()) {
                        differing.push((source, verified.differing, verified.repairs));
                    }
                }
                Err(error) if is_alone => return Err(error),
                Err(error) => _ = outcome.unread_sources.insert(source, error.cause),
            }
        }
        let has_damage = outcome.reports.iter().any(|report| report.damage.is_some());
        let (reports, unchecked, rebuilds) = self.ask(|reply| Request::VerifyDerived { has_damage, reply }).await?;
        outcome.reports.extend(reports);
        outcome.unchecked.extend(unchecked);
        if repair && !(differing.is_empty() && rebuilds.is_empty()) {
            outcome.reloaded = self.repair(differing, rebuilds).await?;
        }
        Ok(outcome)
    }

    /// Gives the names of the tables that it has put right.
    async fn repair(&self, differing: Vec<(String, Reloads, Repairs)>, mut rebuilds: Rebuilds) -> Result<Vec<String>> {
        let (mut repaired, mut reloads, has_wrong_inputs) = (Vec::new(), Vec::new(), !differing.is_empty());
        for (source, mut tables, repairs) in differing {
            if !repairs.is_empty() {
                let repair = |reply| Request::Lane(source.clone(), Instruction::Repair(repairs.clone(), reply));
                let Repaired { names, reloads } = self.ask(repair).await?;
                repaired.extend(names);
                tables.extend(reloads);
            }
            reloads.extend((!tables.is_empty()).then_some((source, tables)));
        }
        if has_wrong_inputs {
            repaired.extend(self.reload_all(reloads, Vec::new(), false).await?.reloaded);
            // A derived table may have differed only from wrong rows of its inputs.
            if !rebuilds.is_empty() {
                let (reports, ..) = self.ask(|reply| Request::VerifyDerived { has_damage: false, reply }).await?;
                let is_right =
                    |(name, _): &mut (String, _)| reports.iter().any(|it| it.table == *name && it.is_equal());
                repaired.extend(rebuilds.extract_if(.., is_right).map(|(name, _)| name));
            }
        }
        repaired.extend(self.reload_all(Vec::new(), rebuilds, false).await?.reloaded);
        Ok(repaired)
    }
}
