//! Filling a generation from the stored rows of the one before, where the source is only a log.
//!
//! Why it is exact. Each cut records, with a live table's rows, their bookmark in the log and how they were made. A
//! table that stops is rolled back to its last cut, so that record stays true. The new generation is those rows under
//! the new plan, and is swapped in before the connector sends the changes from the bookmark on. So each change is
//! applied once, and reaches the change and history tables as if the table had never stopped.

use std::sync::Arc;

use alluvia_model::{
    Bookmark, Cause, Error, ErrorKind, LogPoint, Position, Request, Result, SourceTable, TableRef, Wanted,
};
use alluvia_pipeline::{Needs, Rework, TablePlan};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::state::Stage;
use super::view::Table;
use crate::lane::range::CopiedRange;
use crate::lifecycle::{Phase, Trigger};
use crate::record::{Compiled, ResumePoint, out_of_reach};

pub enum Step {
    Examined {
        /// Why a copy would lose rows.
        forgotten: Option<Cause>,
        /// The table, if the log goes on from its stored rows.
        ahead: Box<Result<Option<SourceTable>>>,
    },
    Filled(Box<CopiedRange>),
    /// It must be filled again from these stored rows, once its columns have room.
    Outgrown(Needs, TableRef, Arc<Rework>),
}

/// Work for the background, whose result goes to [`Table::carry_on`] with this request.
pub type NextStep = (Wanted, BoxFuture<'static, Result<Step>>);

impl Table<'_> {
    /// Called before each cut, with the live generation's bookmark.
    pub fn note_resume_point(&mut self, bookmark: Option<Bookmark>) -> Result<()> {
        if let Some(live) = self.state.live() {
            let provenance = live.plan.provenance(&self.entry()?.settings, &self.record.lineage)?;
            let (rows, signature) = (live.table, self.record.signature.clone());
            self.record.resume = bookmark.map(|bookmark| ResumePoint { rows, bookmark, provenance, signature });
        }
        if self.record.lifecycle.phase.is_expired() {
            // It is empty, so a copy takes nothing from it.
            (self.record.resume, self.record.accepts_loss) = (None, true);
        } else if self.record.divergence.is_some() {
            self.record.resume = None;
        }
        Ok(())
    }

    /// The first release recorded none, and its rows are about to be made again under this plan of the same settings.
    pub(super) fn note_first_resume_point(
        &mut self,
        rows: TableRef,
        plan: &TablePlan,
        position: Option<&Position>,
    ) -> Result<()> {
        let Some((replay, position)) = self.stream.source().replay().zip(position) else { return Ok(()) };
        let bookmark = replay.bookmarks(position)?.into_iter().find(|(table, _)| *table == rows);
        if let Some((_, bookmark)) = bookmark.filter(|_| self.record.resume.is_none()) {
            let provenance = plan.first_provenance(&self.entry()?.settings, &self.record.lineage)?;
            self.record.resume =
                Some(ResumePoint { rows, bookmark, provenance, signature: self.record.signature.clone() });
        }
        Ok(())
    }

    /// The stored rows that a copy of this table could be made from, and their source table.
    fn resume_point(&self) -> Option<(&ResumePoint, &SourceTable)> {
        self.record.resume_point().filter(|_| !self.record.lifecycle.phase.is_current())
    }

    /// Whether a table that is about to be copied again had better stop at its last cut than diverge, after which
    /// nothing but a copy from the source could bring it back.
    pub(super) fn awaits_carry_over(&self) -> Result<bool> {
        let (Some(replay), Some((resume, earlier))) = (self.stream.source().replay(), self.record.resume_point())
        else {
            return Ok(false);
        };
        if self.try_rework(resume, earlier, earlier).is_ok_and(|rework| !rework.may_differ()) {
            return Ok(true);
        }
        self.env.unless_given_up(replay.may_have_forgotten(earlier))
    }

    fn try_rework(&self, resume: &ResumePoint, earlier: &SourceTable, next: &SourceTable) -> Result<Rework> {
        let (entry, mut lineage) = (self.entry()?, self.next_lineage(next)?);
        let plan = entry.compile(next, &mut lineage)?;
        self.stores.writer().damage(resume.rows).cloned().map_or(Ok(()), Err)?;
        resume.rework(
            &*self.stores.schema(resume.rows)?,
            earlier,
            Compiled { plan, settings: entry.settings, lineage: &lineage },
        )
    }

    /// Looks into whether a copy can be made from the stored rows. `None` if it can only be made from the source.
    pub fn examine(&mut self, wanted: &Wanted) -> Option<NextStep> {
        let found = self.state.carry_over.forgotten.take();
        let (replay, (resume, earlier)) = self.stream.source().replay().zip(self.resume_point())?;
        let (bookmark, earlier) = (resume.bookmark.clone(), earlier.clone());
        // A copy from the source would net the changes that these are owed one by one.
        let has_companions = self.record.has_companions();
        let examine = async move {
            let forgotten = if found.is_some() { found } else { replay.forgotten_since(&earlier).await? };
            let is_worth_it = forgotten.is_some() || has_companions;
            let ahead = if is_worth_it { replay.read_ahead(&earlier, &bookmark).await } else { Ok(None) };
            Ok(Step::Examined { forgotten, ahead: Box::new(ahead) })
        };
        Some((wanted.clone(), examine.boxed()))
    }

    /// A copy would lose rows. It starts again from the stored ones, unless they are live or cannot be followed on.
    pub(super) fn on_forgotten(&mut self, cause: Cause) -> Error {
        if self.resume_point().is_none() {
            return Error::caused(ErrorKind::Table, cause);
        }
        self.state.carry_over.forgotten = Some(cause.clone());
        Error::caused(ErrorKind::Recopy, cause)
    }

    /// `check` is what must hold of the source table before a copy of it begins.
    pub fn carry_on(&mut self, wanted: Wanted, step: Result<Step>, check: Result<()>) -> Result<Option<NextStep>> {
        let table = wanted.table;
        if !self.state.is_copy(table) {
            return Ok(None);
        }
        let next = step.and_then(|step| match step {
            Step::Examined { forgotten, ahead } => self.choose_rows(wanted, forgotten, *ahead, check),
            Step::Outgrown(needs, stored, rework) => {
                self.widen_copy(table, needs)?;
                self.fill(stored, rework, wanted).map(Some)
            }
            Step::Filled(filled) => {
                self.stores.writer_mut().add_loaded(filled.files)?;
                self.record_exceptions(&filled.exceptions)?;
                tracing::info!(table = self.record.label(), rows = filled.rows, "made from its stored rows");
                self.show_progress(None);
                self.trigger(Trigger::Copied)?;
                self.follow_after_takeover(wanted).map(|()| None)
            }
        });
        next.or_else(|error| {
            if error.kind == ErrorKind::Recopy {
                self.state.carry_over.damage = Some(error.clone());
            }
            self.contain(table, Err(error)).map(|()| None)
        })
    }

    fn choose_rows(
        &mut self,
        wanted: Wanted,
        forgotten: Option<Cause>,
        ahead: Result<Option<SourceTable>>,
        check: Result<()>,
    ) -> Result<Option<NextStep>> {
        // An operator may have accepted the loss meanwhile.
        let Some((resume, earlier)) = self.resume_point().map(|(resume, it)| (resume.clone(), it.clone())) else {
            return self.copy_from_source(wanted);
        };
        let is_asked = matches!(self.record.lifecycle.phase, Phase::Filling { asked: true, .. });
        let tried = self.state.carry_over.tried.as_ref().filter(|_| !is_asked);
        let is_untried = |source: &SourceTable| tried.is_none_or(|it| (&it.0, &it.1) != (&resume.bookmark, source));
        let (source, forgotten) = match (ahead?.filter(is_untried), forgotten) {
            (Some(source), forgotten) => (source, forgotten),
            (None, Some(forgotten)) => return Err(Error::caused(ErrorKind::Table, forgotten)),
            (None, None) => return self.copy_from_source(wanted),
        };

        let (entry, damage) = (self.entry()?, self.state.carry_over.damage.take());
        match (damage.map_or_else(|| self.try_rework(&resume, &earlier, &source), Err), forgotten) {
            (Ok(trial), None) if trial.may_differ() => return self.copy_from_source(wanted),
            (Ok(_), _) => {}
            (Err(_), None) => return self.copy_from_source(wanted),
            (Err(error), _) if error.kind == ErrorKind::Config => return Err(error),
            (Err(lack), Some(Cause { what, remedy })) => {
                let undo = if resume.signature == entry.signature() { "" } else { "undo the edit; or " };
                return Err(
                    Error::table(out_of_reach(&what, &lack)).remedy(undo.to_owned() + &remedy.unwrap_or_default())
                );
            }
        }

        self.state.carry_over.tried = Some(Box::new((resume.bookmark.clone(), source.clone())));
        check?;
        self.begin_copy(wanted.table, source.clone())?;
        let is_own = resume.rows.id == self.id();
        let backfill = self.state.backfill_mut(wanted.table)?;
        (backfill.stage, backfill.is_seamless) = (Stage::CarryingOver, is_own);
        let (plan, schema) = (backfill.generation.plan.clone(), self.stores.schema(resume.rows)?);
        let next = Compiled { plan, settings: entry.settings, lineage: &self.copy()?.lineage };
        let rework = Arc::new(resume.rework(&schema, &earlier, next)?);
        // Under another table's rows, those of this name are from settings that nothing remembers.
        let hiding = rework.clone();
        self.forget_exceptions(move |column| !is_own || hiding.may_hide(column))?;
        self.fill(resume.rows, rework, Wanted { resume: Some((resume.bookmark, source)), ..wanted }).map(Some)
    }

    fn copy_from_source(&mut self, wanted: Wanted) -> Result<Option<NextStep>> {
        if self.record.resume.as_ref().is_some_and(|resume| resume.signature != self.record.signature) {
            // They may quote values that the file now hides. The copy records again those that still apply.
            self.forget_exceptions(|_| true)?;
        }
        self.stream.request(Request::Follow(vec![wanted]));
        Ok(None)
    }

    fn fill(&mut self, stored: TableRef, rework: Arc<Rework>, wanted: Wanted) -> Result<NextStep> {
        let (env, writer, plan) = (self.env, self.stores.writer(), self.plan(wanted.table)?);
        let mut loader = writer.loader(wanted.table, env.memory.bulk / env.config.copy.parallelism())?;
        let (batches, expected_rows) = (self.stores.scan_all(stored)?, writer.rows(stored)?);
        let cancel = self.state.backfill_mut(wanted.table)?.cancel.token().clone();
        let (observed, label, runtime) = (env.observed.clone(), self.record.label(), env.runtime.clone());
        let fill = move || {
            let (mut rows, mut exceptions, mut needs) = (0, Vec::new(), Needs::default());
            for batch in batches.take_while(|_| !cancel.is_cancelled()) {
                let (batch, found) = rework.apply(&batch?)?;
                rows += batch.num_rows() as u64;
                exceptions.extend(found);
                match plan.fit_rows(&batch)? {
                    Ok(batch) if needs.is_empty() => loader.push(batch)?,
                    Ok(_) => {}
                    Err(more) => needs.extend(more),
                }
                observed.update_copy(&label, |it| (it.rows, it.expected_rows) = (rows, expected_rows));
            }
            if !needs.is_empty() {
                return Ok(Step::Outgrown(needs, stored, rework));
            }
            // Only a copy that is no longer there is cancelled, so nothing takes a part for the whole.
            Ok(Step::Filled(Box::new(CopiedRange { files: loader.finish()?, rows, exceptions })))
        };
        Ok((wanted, async move { runtime.blocking(fill).await? }.boxed()))
    }

    /// The connector now follows a generation that was carried over, and a commit comes next.
    pub fn on_resumed(&mut self, table: TableRef) -> Result<()> {
        let Ok(backfill) = self.state.backfill_mut(table) else { return Ok(()) };
        if matches!(backfill.stage, Stage::CarryingOver) {
            backfill.stage = Stage::Direct { from: LogPoint::default() };
            let end = self.env.unless_given_up(self.stream.source().mark())?;
            self.stream.catch_up(end);
        }
        Ok(())
    }
}
