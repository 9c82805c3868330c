//! Carrying out a table's lifecycle, and keeping its errors from reaching the other tables.

use alluvia_model::{Cause, Error, ErrorKind, Request, Result, SourceTable, TableRef};
use alluvia_pipeline::config::OnRecopy;

use super::state::Copy;
use super::view::Table;
use crate::config::Entry;
use crate::lifecycle::{Action, Phase, Trigger, Until, cause_of};
use crate::record::Divergence;
use crate::selection::Candidate;

const MOST_RESTARTS: u32 = 10;

/// How long an error suspends its table. `None` if a fresh copy mends it.
fn until_for(error: &Error) -> Option<Until> {
    match error.kind {
        ErrorKind::Recopy => None,
        ErrorKind::Config => Some(Until::Mended),
        _ => Some(Until::Reloaded),
    }
}

impl Table<'_> {
    pub fn trigger(&mut self, trigger: Trigger) -> Result<()> {
        let (phase, actions) = self.record.lifecycle.phase.next(trigger);
        if phase != self.record.lifecycle.phase {
            self.stream.hurry();
        }
        let (label, complete_at) = (self.record.label(), self.complete_at());
        self.record.lifecycle.enter(&label, phase, complete_at, self.env.runtime.now());
        for action in actions {
            match action {
                Action::Freeze => self.freeze()?,
                Action::AbandonCopy => self.abandon_copy(),
                Action::StartCopy => self.start_copy(),
            }
        }
        let (id, phase) = (self.id(), &self.record.lifecycle.phase);
        if !phase.is_current() && self.record.copy.is_none() {
            self.env.namespace.leave(id);
        }
        self.env.namespace.set_stalled(matches!(phase, Phase::Stopped { .. }), |joining, _| joining == id);
        Ok(())
    }

    /// Stops the generation for an error that is its own. Any other error is returned.
    pub fn contain(&mut self, table: TableRef, result: Result<()>) -> Result<()> {
        let Err(error) = result else { return Ok(()) };
        if !error.kind.stops_one_table() {
            return Err(error);
        }
        match until_for(&error) {
            _ if self.state.is_live(table) => self.fail_live(&error),
            _ if !self.state.is_copy(table) => Ok(()),
            None => self.restart_copy(cause_of(&error)),
            Some(until) => self.fail_copy(cause_of(&error), until),
        }
    }

    /// Voids what the published generation has taken since the last cut.
    fn fail_live(&mut self, error: &Error) -> Result<()> {
        if self.state.exact().is_some() {
            return self.stop_for(error);
        }
        tracing::warn!(
            table = self.record.label(),
            "its changes go unrecorded until it is copied: {}",
            error.cause.what
        );
        self.end_following();
        self.roll_back()
    }

    /// Has a table that was current copied again, or suspends it.
    pub(super) fn stop_for(&mut self, error: &Error) -> Result<()> {
        let cause = cause_of(error);
        let Some(until) = until_for(error) else {
            if self.suspend_in_upgrade(&cause.what)? {
                return Ok(());
            }
            tracing::warn!(table = self.record.label(), "needs a fresh copy: {}", cause.what);
            return self.trigger(Trigger::Gap(cause, self.entry()?.settings.on_recopy()));
        };
        self.env.observed.metrics.errors.inc();
        self.trigger(Trigger::Stop(cause, until))
    }

    /// Suspends an append-only table that an upgrade would copy again, and says whether it did. A copy from a log that
    /// can be read again has its own check for rows that it would lose.
    pub(super) fn suspend_in_upgrade(&mut self, cause: &str) -> Result<bool> {
        let is_live = self.record.lifecycle.phase == Phase::Live;
        let is_at_risk = self.source.is_upgrading && is_live && self.stream.source().replay().is_none();
        if !is_at_risk || !self.entry()?.settings.append_only() {
            return Ok(false);
        }
        let cause = Cause::new(
            format!("{cause}, and a fresh copy would lose any rows that the source has deleted"),
            "give the table another `target` to keep them under this name, or run `alluvia reload` on it to do without",
        );
        self.trigger(Trigger::Stop(cause, Until::Reloaded)).map(|()| true)
    }

    fn restart_copy(&mut self, cause: Cause) -> Result<()> {
        self.state.restarts += 1;
        if self.state.restarts > MOST_RESTARTS {
            let what = format!("its copy was spoiled {MOST_RESTARTS} times in a row, last because {}", cause.what);
            return self.fail_copy(Cause::new(what, "let it rest for as long as one copy takes"), Until::Mended);
        }
        tracing::info!(table = self.record.label(), "starting the copy again: {}", cause.what);
        self.trigger(Trigger::CopySpoiled)
    }

    pub(super) fn fail_copy(&mut self, cause: Cause, until: Until) -> Result<()> {
        if self.state.exact().is_some() {
            tracing::warn!(table = self.record.label(), "the reload failed; the table stays live: {cause}");
        }
        self.env.observed.metrics.errors.inc();
        (self.state.restarts, self.state.failure, self.record.accepts_loss) = (0, Some(cause.clone()), false);
        self.trigger(Trigger::CopyFailed(cause, until))
    }

    /// The connector cannot follow this generation as its source table now is.
    pub fn on_unfit(&mut self, table: TableRef, cause: Cause) -> Result<()> {
        if !self.state.is_live(table) && !self.state.is_copy(table) {
            return Ok(());
        }
        let until = self.until_mended(&self.entry()?);
        if !self.state.is_live(table) {
            self.fail_copy(cause, until)
        } else if self.state.exact().is_some() {
            self.trigger(Trigger::Stop(cause, until))
        } else {
            self.fail_live(&Error::caused(ErrorKind::Table, cause))
        }
    }

    /// A table that only a pattern asks for is skipped if it never had rows here, or is gone from the source.
    fn until_mended(&self, entry: &Entry<'_>) -> Until {
        let (source, is_new) = (self.described(), self.record.lifecycle.published.is_none());
        let is_awaited = is_new && source.is_some_and(SourceTable::is_awaited);
        let is_skipped = is_awaited || (entry.settings.by_pattern && (is_new || source.is_none()));
        if is_skipped { Until::Wanted } else { Until::Mended }
    }

    /// Stops a table that the file or the source no longer has. Says whether its record can go too.
    pub fn review_absence(&mut self) -> Result<bool> {
        let (entry, time) = (self.env.source.entry(&self.record.source_name), self.env.time());
        self.record.lifecycle.set_expiration(entry.as_ref().and_then(|entry| entry.settings.expiration()), time);
        let is_stopped = matches!(self.record.lifecycle.phase, Phase::Stopped { .. });
        let (what, until) = match entry {
            _ if is_stopped && self.record.lifecycle.is_expired(time) => return Ok(false),
            None => ("it is no longer in the pipeline file".to_owned(), Until::Wanted),
            Some(entry) if is_stopped && self.described().is_none() => {
                (format!("{} was dropped or renamed", self.record.source_name), self.until_mended(&entry))
            }
            Some(_) => return Ok(false),
        };
        let kept = if self.record.lifecycle.published.is_some() { "; the warehouse keeps its last rows" } else { "" };
        let remedy = (until == Until::Mended).then(|| {
            let renamed = format!("if it was renamed, give the file its new name and `target: {}`", self.record.target);
            format!("{renamed}; or else restore it, or take it out of the pipeline file")
        });
        self.trigger(Trigger::Stop(Cause { what: what + kept, remedy }, until))?;
        Ok(self.record.stored().is_empty() && until == Until::Wanted)
    }

    /// Starts a table that is mended, and stops one that has an obstacle.
    pub fn review(&mut self, candidate: &Candidate<'_>) -> Result<()> {
        let (Candidate { source, entry, obstacle, .. }, time) = (candidate, self.env.time());
        let until = if candidate.shares_target { Until::Mended } else { self.until_mended(entry) };
        self.record.lifecycle.file_digest = entry.digest();
        self.record.lifecycle.set_expiration(entry.settings.expiration(), time);
        let fits = || self.check_members(&*entry.compile(source, &mut self.next_lineage(source)?)?);
        let lifecycle = &self.record.lifecycle;
        let trigger = match (&lifecycle.phase, obstacle) {
            _ if lifecycle.is_expired(time) => return Ok(()),
            (Phase::Stopped { until: Until::Reloaded, .. }, _) => return Ok(()),
            (phase, _) if phase.is_current() && source.is_shapeless() => return Ok(()),
            (_, Some(obstacle)) => Trigger::Stop(obstacle.cause.clone(), until),
            (Phase::Stopped { .. }, None) if self.awaits_dictionary() => return Ok(()),
            (Phase::Stopped { .. }, None) => match fits() {
                Ok(()) if lifecycle.published.is_none() => Trigger::Mended(OnRecopy::Auto),
                Ok(()) => Trigger::Mended(entry.settings.on_recopy()),
                Err(error) => Trigger::Stop(cause_of(&error), Until::Mended),
            },
            _ => return Ok(()),
        };
        self.trigger(trigger)
    }

    pub(super) fn awaits_dictionary(&self) -> bool {
        let name = &self.record.source_name;
        self.stores.dictionary().is_some_and(|it| self.env.source.sap_for(name).is_some() && it.holds_back_copy(name))
    }

    pub fn reload(&mut self, accept_loss: bool) -> Result<()> {
        self.record.accepts_loss |= accept_loss;
        self.trigger(Trigger::Reload)
    }

    fn freeze(&mut self) -> Result<()> {
        if self.record.lifecycle.published.is_none() || self.record.divergence.is_none() {
            self.stop_following();
            return self.roll_back();
        }
        // Its readers are at the last cut already, and its past goes on for as long as it is wanted.
        let is_expired = self.record.lifecycle.phase.is_expired();
        if is_expired || self.env.source.entry(&self.record.source_name).is_none() {
            self.end_following();
        }
        let emptied = self.record.stored().into_iter().filter(|_| is_expired);
        emptied.into_iter().try_for_each(|(_, table)| self.stores.set_withheld(table, false))
    }

    fn roll_back(&mut self) -> Result<()> {
        self.record.stored().into_iter().try_for_each(|(_, table)| self.stores.rollback(table))?;
        // This epoch's schema changes and removals went with the rollback.
        if let Some(sealed) = self.source.sealed {
            self.record.source.clone_from(&sealed.source);
            self.record.removals.clone_from(&sealed.removals);
        }
        self.state.doomed.clear();
        Ok(())
    }

    /// Stops reading the changes of a table that has diverged. Those that were merged stand.
    pub fn end_following(&mut self) {
        if self.record.is_following_apart() {
            self.record.divergence = Some(Divergence::Ended { at: self.complete_at().unwrap_or_default() });
            self.stop_following();
        }
    }

    fn start_copy(&mut self) {
        (self.state.copy, self.state.failure) = (Some(Copy::Unrequested(self.record.lifecycle.new_generation())), None);
    }

    fn abandon_copy(&mut self) {
        if let Some(table) = self.state.running().map(|backfill| backfill.generation.table) {
            self.leave_past_to_swap(table);
        }
        if let Some(Copy::Requested(table)) = self.state.copy.take() {
            self.stream.request(Request::Unfollow(table));
        }
        self.show_progress(None);
        if let Some(copy) = self.record.copy.take() {
            let table = TableRef { id: self.id(), generation: copy.generation };
            self.stores.writer_mut().discard(table);
            self.stream.request(Request::Unfollow(table));
        }
    }
}
