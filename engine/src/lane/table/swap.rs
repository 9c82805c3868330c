//! Putting a filled generation in place of the published one, at a commit.

use std::sync::Arc;

use alluvia_iceberg::Comparison;
use alluvia_model::{Error, ErrorKind, LogPoint, Micros, Result, TableRef};
use alluvia_pipeline::{Companions, Gap, Lineage, Needs, TablePlan, Takeover, Unmatched};

use super::compare::Comparisons;
use super::state::{Converting, Copy, Past};
use super::view::Table;
use crate::lane::stores::Promotion;
use crate::lifecycle::{Phase, Trigger, Until, cause_of};
use crate::record::{Companion, CompanionKind, Divergence, PerCompanion, ReplicaRecord};

/// A generation whose companions are written and which only has to be promoted.
pub struct Swap {
    pub table: TableRef,
    pub(super) companions: PerCompanion<Option<TableRef>>,
    /// The generation that it replaces has been given its rows, so it goes on with that one's files.
    pub(super) is_amended: bool,
}

impl Table<'_> {
    /// All that can fail is done here, since nothing may be rolled back once anything is promoted.
    pub fn prepare_swap(&mut self, point: LogPoint) -> Result<Option<Swap>> {
        self.try_to_finish_removals()?;
        let Some(table) = self.state.ready_at(point).map(|copy| copy.table) else { return Ok(None) };
        let is_due = self
            .awaits_fork(table, point)
            .and_then(|awaits| if awaits { Ok(false) } else { self.check_named_key(table).map(|()| true) });
        if is_due != Ok(true) {
            return self.contain(table, is_due.map(drop)).map(|()| None);
        } else if self.is_forked() {
            return self.adopt_fork(table).map(Some);
        }
        let taken = self.take_over_at(table, point);
        self.unless_refused(taken)
    }

    pub(super) fn unless_refused(&mut self, taken: Result<Swap>) -> Result<Option<Swap>> {
        match taken {
            Err(error) if error.kind.stops_one_table() => {
                self.fail_copy(cause_of(&error), Until::Reloaded).map(|()| None)
            }
            taken => taken.map(Some),
        }
    }

    /// The copy must be exact at `point`.
    pub(super) fn take_over_at(&mut self, table: TableRef, point: LogPoint) -> Result<Swap> {
        if let Some((plan, lineage)) = self.later_plan(table)? {
            self.state.generation_mut(table)?.set_plan(plan);
            self.copy()?.lineage = lineage;
        }
        let salvages = self.must_salvage(table);
        match self.try_to_take_over(table, point, salvages) {
            Err(error) if error.kind == ErrorKind::Recopy && !salvages => self.try_to_take_over(table, point, true),
            taken => taken,
        }
    }

    /// Whether the stored tables are known or feared to have lost a file.
    pub(super) fn must_salvage(&self, table: TableRef) -> bool {
        let is_asked_for =
            self.record.accepts_loss || matches!(self.record.lifecycle.phase, Phase::Filling { beside_live: true, .. });
        self.damage().is_some() || (is_asked_for && self.record.has_companions() && !self.is_found_sound(table))
    }

    pub(super) fn check_named_key(&self, table: TableRef) -> Result<()> {
        if self.plan(table)?.needs_key_check() && self.stores.writer().has_duplicate_keys(table)? {
            return Err(Error::table("two rows have the same values in the columns named by `key`: a duplicate key")
                .remedy(
                    "name columns that are unique, or remove the duplicates and run `alluvia reload` on this table",
                ));
        }
        Ok(())
    }

    pub(super) fn plan_at_swap(&self, table: TableRef) -> Result<Arc<TablePlan>> {
        self.later_plan(table)?.map_or_else(|| self.plan(table), |(plan, _)| Ok(plan))
    }

    /// A diverged table may have given its companions columns since the copy began, and they must keep them.
    fn later_plan(&self, table: TableRef) -> Result<Option<(Arc<TablePlan>, Lineage)>> {
        let ReplicaRecord { lineage, copy: Some(copy), divergence: Some(_), .. } = &*self.record else {
            return Ok(None);
        };
        let (own, mut later) = (self.plan(table)?, lineage.clone());
        (later.decoding, later.expired) = (copy.lineage.decoding.clone(), copy.lineage.expired.clone());
        later.make_room(&own, &Needs::default());
        let plan = self.entry()?.compile(&copy.source, &mut later).ok();
        Ok(plan.filter(|plan| plan.rows() == own.rows()).map(|plan| (plan, later)))
    }

    /// Changes nothing if it fails, as the companions may be those of a table that stays live.
    fn try_to_take_over(&mut self, table: TableRef, point: LogPoint, salvages: bool) -> Result<Swap> {
        let (next_seq, stored) = (self.record.next_seq, self.record.stored());
        let savepoint = self.stores.writer().savepoint(stored.into_iter().map(|(_, table)| table).chain([table]));
        let mut companions = PerCompanion::default();
        let taken = self.take_over(table, point, salvages, &mut companions);
        if taken.is_err() {
            self.stores.rollback_to(savepoint)?;
            companions.into_iter().flatten().for_each(|created| self.stores.writer_mut().discard(created));
            self.leave_past_to_swap(table);
            self.record.next_seq = next_seq;
        }
        taken.map(|is_amended| Swap { table, companions, is_amended })
    }

    /// With `salvages`, the stored tables are first read for what they have lost. Says whether the previous generation was
    /// amended.
    fn take_over(
        &mut self,
        table: TableRef,
        point: LogPoint,
        salvages: bool,
        companions: &mut PerCompanion<Option<TableRef>>,
    ) -> Result<bool> {
        let plan = self.plan(table)?;
        let losses = if salvages { self.salvage(&plan)? } else { Vec::new() };
        let is_usable = |table: &TableRef| !losses.contains(&(*table, false));
        let has_lost = |table: Option<TableRef>| losses.iter().any(|(lost, _)| Some(*lost) == table);
        let (record, is_seamless) = (self.record.clone(), self.state.backfill_mut(table)?.is_seamless);
        // The changes since the table stopped are still to come.
        let (stopped_at, reached) = (record.lifecycle.frozen_at.filter(|_| is_seamless), self.stream.time_reached());
        let at = stopped_at.unwrap_or(reached).min(reached);
        let previous = record.lifecycle.published().filter(is_usable);
        if let Some(previous) = previous.filter(|_| !record.accepts_loss) {
            self.check_keeps_deleted_rows(previous, &plan)?;
        }

        let continued = record.companions.zip(PerCompanion::specs(&plan)).into_iter();
        let continued = continued.filter_map(|(known, spec)| spec.and(known)).map(|known| known.table);
        let succeeded: Vec<_> = continued
            .filter(is_usable)
            .chain(previous.filter(|_| plan.keeps_past() || record.archive.keeps_rows()))
            .collect();
        if record.archive.keeps_rows() {
            self.leave_past_to_swap(table);
        }
        self.widen(table, Needs::default(), &succeeded)?;
        let (keeper, spared) = (previous.filter(|_| record.accepts_loss || !has_lost(previous)), self.spared(table)?);
        if spared.is_none() {
            self.carry_kept(table, keeper)?;
        }
        let written = self.companions_of(table);
        if let Past::Kept { next_seq, .. } = self.state.backfill_mut(table)?.past {
            self.record.next_seq = next_seq;
        }
        let plan = self.plan(table)?;

        let (mut gaps, mut history_is_rekeyed, mut latest) = (PerCompanion::default(), false, None);
        for kind in CompanionKind::ALL {
            let known = record.companions[kind];
            let kept = known.map(|known| known.table).filter(is_usable);
            let Some(spec) = PerCompanion::specs(&plan)[kind] else {
                if let Some(kept) = kept.filter(|kept| self.stores.writer().damage(*kept).is_none()) {
                    self.stores.evolve(kept, &plan.without_hidden(&self.stores.writer().spec(kept)?), &[])?;
                }
                continue;
            };
            let begun = kept.or(written[kind]);
            let companion = begun.unwrap_or_else(|| TableRef { id: self.env.namespace.new_table_id(), generation: 1 });
            companions[kind] = Some(companion);
            if begun.is_none() {
                self.stores.writer_mut().create(companion, &PerCompanion::names(&record.target)[kind], spec.clone())?;
            } else {
                if kind == CompanionKind::History {
                    history_is_rekeyed = !plan.has_key_of(&*self.stores.schema(companion)?);
                    latest = self.stores.latest_version(companion)?;
                }
                self.evolve_companion(companion, spec, &plan)?;
            }
            gaps[kind] = match known {
                None => None,
                Some(known) if has_lost(Some(known.table)) => Some(Gap { since: 0, is_certain: true }),
                Some(known) if !known.is_on => Some(Gap { since: latest.unwrap_or(at), is_certain: true }),
                Some(_) if is_seamless => None,
                Some(_) => gap_before_copy(&record, at, has_lost(record.lifecycle.published())),
            };
        }

        let Comparisons { rows, versions, .. } =
            if salvages { Comparisons::default() } else { self.settled_comparisons(table)? };
        let rows = rows.filter(|(stored, _)| Some(*stored) == previous);
        let versions = versions.filter(|(stored, _)| Some(*stored) == companions.history);
        // Otherwise the history is held against the whole copy, which must then have the kept rows.
        let may_spare = spared.is_none() || versions.is_some() || companions.history.is_none();
        let is_amended = rows
            .as_ref()
            .filter(|_| may_spare)
            .map_or(Ok(false), |rows| self.amend(table, rows, spared.as_ref(), at))?;
        if spared.is_some() && !is_amended {
            self.carry_kept(table, keeper)?;
        }
        let scan = |(_, found): (_, Comparison)| move |side| found.scan(side);
        let (rows, versions) = (rows.map(scan), versions.map(scan));
        let takeover = Takeover {
            unmatched: rows.as_ref().map(|scan| scan as Unmatched<'_>),
            unmatched_versions: versions.as_ref().map(|scan| scan as Unmatched<'_>),
            is_amended,
            previous: previous.map(|old| self.stores.schema(old).map(|schema| (old, schema))).transpose()?,
            changes_is_new: record.companions_on().changes != companions.changes,
            history_is_rekeyed,
            gaps: gaps.into(),
            accepts_loss: record.accepts_loss,
            point,
            at,
            scratch: &self.env.state.scratch(),
            memory_bytes: self.env.memory.bulk,
        };
        let PerCompanion { changes, history } =
            companions.zip(written).map(|(table, written)| table.filter(|_| written.is_none()));
        let (next_seq, format_point) = (&mut self.record.next_seq, &|point| self.stream.source().format_point(point));
        let replica = &mut self.state.generation_mut(table)?.replica;
        latest.into_iter().for_each(|latest| replica.resume_history(latest));
        replica.take_over(takeover, &mut Companions { changes, history, next_seq, format_point }, self.stores)?;
        Ok(is_amended)
    }

    pub fn promote(&mut self, Swap { table, companions, is_amended }: Swap) -> Result<()> {
        self.forget_uncarried(table)?;
        let (Some(Copy::Running(backfill)), Some(copy)) = (self.state.copy.take(), self.record.copy.take()) else {
            return Err(Error::bug("swapping a table with no copy"));
        };
        self.stop_following();
        (self.state.live, self.state.restarts) = (Some(backfill.generation), 0);
        // After an edit, the derived tables and their row stores may have values that the file now hides.
        let is_edited = std::mem::take(&mut self.record.has_new_settings);
        let unamended = if is_edited { Promotion::Rewritten } else { Promotion::Replaced };
        let previous = self.record.lifecycle.published();
        self.stores.promote(table, previous, if is_amended { Promotion::Amended } else { unamended })?;
        // A join over an SAP table looks up currencies in what belongs to one generation.
        if copy.lineage.decoding.is_some() {
            self.stores.mark_rewritten(table);
        }
        if self.state.converting == Converting::Failed {
            self.state.converting = Converting::Idle;
        }
        let name = self.env.source.qualify(&self.record.source_name);
        self.env.namespace.take_origin(table.id, (&self.record.target, &self.record.origin), name);
        for (known, written) in self.record.companions.as_mut().zip(companions) {
            if let Some(new) = written.filter(|new| known.is_none_or(|known| known.table != *new)) {
                self.stores.promote(new, known.map(|known| known.table), unamended)?;
            }
            let table = written.or(known.map(|known| known.table));
            table.into_iter().try_for_each(|table| self.stores.set_withheld(table, false))?;
            *known = table.map(|table| Companion { table, is_on: written.is_some() });
        }
        (self.record.source, self.record.lineage) = (Some(copy.source), copy.lineage);
        self.record.lifecycle.published = Some(table.generation);
        (self.record.accepts_loss, self.record.divergence) = (false, None);
        self.trigger(Trigger::Swapped)
    }
}

/// What the companions of a table may have missed before its copy takes over at `at`.
fn gap_before_copy(replica: &ReplicaRecord, at: Micros, has_lost_rows: bool) -> Option<Gap> {
    let followed = replica.source.as_ref().zip(replica.copy.as_ref().map(|copy| &copy.source));
    let is_other_table = followed.is_some_and(|(was, is)| was.name != is.name || was.incarnation != is.incarnation);
    let since = replica.lifecycle.frozen_at.unwrap_or(at);
    match replica.divergence {
        None if replica.lifecycle.phase.is_current() => Some(Gap { since, is_certain: has_lost_rows }),
        None => Some(Gap { since, is_certain: true }),
        Some(Divergence::Ended { at }) => Some(Gap { since: at, is_certain: true }),
        Some(Divergence::Following { is_unlogged }) => {
            let is_certain = is_other_table || has_lost_rows;
            (is_certain || is_unlogged).then_some(Gap { since, is_certain })
        }
    }
}
