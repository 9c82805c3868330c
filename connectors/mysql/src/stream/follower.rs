//! Turning committed rows and statements into events for the followed tables.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use alluvia_model::{
    Cascade, Cause, Error, Event, EventSender, LogPoint, Micros, Result, Shadow, ShadowStep, TableRef,
};
use tokio::sync::watch;

use super::Progress;
use super::admission::Admitted;
use super::defaults::defaults;
use super::reach::Reach;
use super::routes::Routes;
use super::shadow::ShadowRoute;
use crate::binlog::{Event as BinlogEvent, TableMap};
use crate::catalog::{self, Effect, Effects, Found, History, Listed, Observation, Table, TableName};
use crate::position::Place;
use crate::server::Server;
use crate::sql::{Statement, Uses};

/// The point and the time of the transaction that a change belongs to.
#[derive(Clone, Copy)]
pub struct CommitInfo {
    pub point: LogPoint,
    pub committed_at: Micros,
}

/// `routes` is built from `history`. So after a change to that, call [`Self::flush`], send the events, and call
/// [`Self::reroute`].
pub struct Follower {
    server: Arc<Server>,
    pub history: History,
    pub progress: watch::Sender<Progress>,
    routes: Routes,
    shadows: Vec<ShadowRoute>,
    reach: Reach,
    awaiting_rows: HashSet<TableName>,
    events: EventSender,
}

impl Follower {
    pub async fn start(
        server: Arc<Server>,
        history: History,
        progress: watch::Sender<Progress>,
        events: EventSender,
    ) -> Result<Self> {
        let (routes, shadows, reach, awaiting_rows) = Default::default();
        let mut follower = Self { server, history, progress, routes, shadows, reach, awaiting_rows, events };
        follower.reroute().await.map(|()| follower)
    }

    /// About how many bytes may be held back in any one place.
    pub fn budget(&self) -> usize {
        self.events.batch_bytes()
    }

    pub fn watches(&self, name: &TableName) -> bool {
        self.routes.has(name) || self.shadows.iter().any(|shadow| shadow.table.name == *name)
    }

    /// Says whether the log leaves out what foreign keys do.
    pub fn set_emulating(&mut self, is_emulating: bool) {
        self.routes.is_emulating = is_emulating;
    }

    async fn flush(&mut self) -> Result<()> {
        let mut events = self.routes.drain()?;
        for shadow in &mut self.shadows {
            events.extend(shadow.drain()?);
        }
        for event in events {
            self.events.send(event).await?;
        }
        Ok(())
    }

    async fn reroute(&mut self) -> Result<()> {
        self.progress.send_modify(|progress| progress.history.clone_from(&self.history));
        self.awaiting_rows = self.history.awaiting_rows();
        self.shadows = ShadowRoute::all_of(&self.server, &self.history).await?;
        let links = self.routes.rebuild(&self.server, &self.history).await?;
        match links {
            Some(links) => self.events.send(Event::Cascade(Cascade::Links(links))).await,
            None => Ok(()),
        }
    }

    pub async fn send_after_changes(&mut self, event: Event) -> Result<()> {
        self.flush().await?;
        self.events.send(event).await
    }

    /// Tells the engine what the release that it last heard from did not know of the tables.
    pub async fn describe_again(&mut self) -> Result<()> {
        let effects = self.history.undiverged(Effect::Evolved(Vec::new()));
        self.take_effects(effects, None).await
    }

    /// `from` is the point of [`Admitted::from`].
    pub async fn admit(&mut self, admitted: Admitted, from: LogPoint) -> Result<()> {
        let Admitted { tables, families, fingerprints, .. } = admitted;
        self.flush().await?;
        let (mut answers, mut followed, mut learned) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (wanted, listed) in &tables {
            let (table, found) =
                (wanted.table, listed.as_ref().map(|it| (it, catalog::with_fit_ancestors(&families, &it.name))));
            match found {
                Some((listed, Found::Table(_))) => {
                    learned.extend(catalog::family(&families, &listed.name));
                    followed.push((table, listed));
                }
                Some((_, Found::Unfit(cause))) => answers.push(Event::Unfit { table, cause }),
                _ => answers.push(Event::Unfit {
                    table,
                    cause: Cause::new(
                        format!("{} was dropped or renamed", wanted.name),
                        "restore it, or take it out of the pipeline file",
                    ),
                }),
            }
        }
        let mut effects = Effects::default();
        for name in learned {
            let Some(Found::Table(table)) = families.get(name) else { continue };
            effects = effects.and(self.history.learn(table.clone()));
            if let Some(fingerprint) = fingerprints.get(name) {
                let observation = Observation { name: name.clone(), found: Some((table.clone(), *fingerprint)) };
                effects = effects.and(self.history.compare(&observation, from, self.server.has_dictionary()));
            }
        }
        self.take_effects(effects, None).await?;
        for (table, listed) in followed {
            answers.push(Event::Following {
                table,
                source: listed.describe(&self.server, Ok(self.definition(&listed.name)?)),
            });
            self.history.follow(table, listed.name.clone());
        }
        self.reroute().await?;
        for answer in answers {
            self.events.send(answer).await?;
        }
        Ok(())
    }

    pub async fn unfollow(&mut self, table: TableRef) -> Result<()> {
        if self.history.name_of(table).is_none() {
            return Ok(());
        }
        self.flush().await?;
        self.history.keep_following(|other| other != table);
        self.reroute().await
    }

    pub async fn on_rows(
        &mut self,
        map: &Arc<TableMap>,
        event: BinlogEvent,
        is_undone: bool,
        commit_info: CommitInfo,
    ) -> Result<()> {
        if self.awaiting_rows.remove(&map.name) {
            self.history.note_rows(&map.name);
        }
        let tick = self.routes.tick;
        let lost = self.routes.push(map, &event, is_undone, commit_info);
        let has_lost_shadow = self.push_to_shadow(map, &event, is_undone, self.routes.tick > tick);
        // A large row's event is not held while the row is written.
        drop(event);
        if lost.is_empty() && !has_lost_shadow {
            let bytes = self.routes.bytes + self.shadows.iter().map(ShadowRoute::bytes).sum::<usize>();
            return if bytes >= self.budget() { self.flush().await } else { Ok(()) };
        }
        self.flush().await?;
        let effects = lost.into_iter().map(|(name, reason)| self.history.spread(&name, Effect::Lost(reason))).collect();
        self.take_effects(effects, None).await?;
        self.reroute().await
    }

    /// Says whether a shadow was given up. The log does not show what a cascade does to one.
    fn push_to_shadow(&mut self, map: &TableMap, event: &BinlogEvent, is_undone: bool, has_cascaded: bool) -> bool {
        let is_written = |it: &ShadowRoute| it.table.name == map.name && !(is_undone && it.table.is_transactional());
        let mut is_unlogged = has_cascaded;
        if let Some(at) = self.shadows.iter().position(is_written) {
            self.history.note_shadow_rows(&map.name);
            if !self.shadows[at].push(map, event) {
                self.shadows.remove(at);
                is_unlogged = true;
            }
        }
        is_unlogged && self.history.give_up_shadows(|name| *name == map.name)
    }

    /// The statement ended in the second `ended`.
    pub async fn on_statement(
        &mut self,
        statement: &Statement,
        place: &Place,
        commit_info: CommitInfo,
        ended: u64,
    ) -> Result<()> {
        if let Statement::Changes(uses) = statement {
            return self.on_unlogged_rows(uses.as_ref(), place).await;
        }
        self.reach.forget();
        match statement {
            Statement::Harmless | Statement::Redefine(_) => return Ok(()),
            Statement::Unreadable => {
                let effect = Effect::Ended(format!("the schema change at {place} cannot be read"));
                return self.affect_all(|_| true, effect).await;
            }
            _ => {}
        }
        let is_watched = self.history.watched().into_iter().any(|name| statement.concerns(name));
        let effects = self.history.apply(statement);
        self.history.note_statement(statement, commit_info.point, ended);
        let has_shadows = !self.shadows.is_empty() || self.history.shadows().next().is_some();
        if !is_watched && !has_shadows && effects.0.is_empty() {
            return Ok(());
        }
        self.flush().await?;
        self.take_effects(effects, Some(commit_info)).await?;
        self.reroute().await
    }

    async fn on_unlogged_rows(&mut self, uses: Option<&Uses>, place: &Place) -> Result<()> {
        let cause = format!("the transaction at {place} logged a statement in place of its rows");
        let written = match self.reach.written(&self.server, uses, place).await? {
            Ok(written) => written,
            Err(doubt) => return self.affect_all(|_| true, Effect::Diverged(format!("{cause}, and {doubt}"))).await,
        };
        let has_lost_shadow = self.history.give_up_shadows(|name| written.contains(name));
        let effects = self.history.diverge_from(&written, cause);
        self.take_news(effects, has_lost_shadow).await
    }

    pub async fn on_observations(&mut self, observations: &[Observation], from: LogPoint) -> Result<()> {
        // A dump that is restored with logging off brings its triggers along.
        self.reach.forget();
        self.flush().await?;
        let has_dictionary = self.server.has_dictionary();
        let effects = observations.iter().map(|it| self.history.compare(it, from, has_dictionary)).collect();
        self.take_effects(effects, None).await?;
        self.reroute().await
    }

    pub async fn affect_all(&mut self, is_affected: impl Fn(&Table) -> bool, effect: Effect) -> Result<()> {
        let has_lost_shadow = self.history.give_up_shadows(|_| true);
        let effects = self.history.affect_all(is_affected, effect);
        self.take_news(effects, has_lost_shadow).await
    }

    async fn take_news(&mut self, effects: Effects, has_lost_shadow: bool) -> Result<()> {
        if effects.0.is_empty() && !has_lost_shadow {
            return Ok(());
        }
        self.flush().await?;
        self.take_effects(effects, None).await?;
        self.reroute().await
    }

    fn definition(&self, name: &TableName) -> Result<&Table> {
        self.history.exact(name).ok_or_else(|| Error::bug(format!("{name} is followed with no definition")))
    }

    fn definition_of(&self, table: TableRef) -> Result<&Table> {
        self.definition(self.history.name_of(table).ok_or_else(|| Error::bug(format!("{table} is not followed")))?)
    }

    /// Only a statement in the log, which has a commit, can truncate.
    async fn take_effects(&mut self, effects: Effects, commit_info: Option<CommitInfo>) -> Result<()> {
        for (table, effect) in effects.0 {
            let describe = |now: &Table| Listed::unmeasured(&now.name).describe(&self.server, Ok(now));
            let event = match (effect, commit_info) {
                (Effect::Truncated, None) => continue,
                (Effect::Truncated, Some(CommitInfo { point, committed_at })) => {
                    Event::Truncate { table, point, committed_at }
                }
                (Effect::Evolved(added), _) => {
                    let now = self.definition_of(table)?;
                    Event::Schema { table, source: describe(now), defaults: defaults(&self.server, now, &added).await? }
                }
                (Effect::Swapped(added, what), _) => {
                    let now = self.definition_of(table)?;
                    let (defaults, cause) = (defaults(&self.server, now, &added).await?, Cause::plain(what));
                    Event::Shadow(Box::new(Shadow {
                        table,
                        source: describe(now),
                        defaults,
                        step: ShadowStep::Swapped { cause },
                    }))
                }
                (Effect::Diverged(what), _) if self.server.logs(&self.definition_of(table)?.name.database) => {
                    Event::Diverged { table, source: describe(self.definition_of(table)?), cause: Cause::plain(what) }
                }
                (Effect::Diverged(what) | Effect::Ended(what), _) => {
                    self.history.keep_following(|other| other != table);
                    Event::Ended { table, cause: Cause::plain(what) }
                }
                (Effect::Lost(what), _) => Event::NeedsCopy { table, cause: Cause::plain(what) },
            };
            self.events.send(event).await?;
        }
        Ok(())
    }
}
