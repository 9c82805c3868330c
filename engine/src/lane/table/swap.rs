//! Putting a filled generation in place of the published one, at a commit.

use alluvia_model::{Error, ErrorKind, LogPoint, Micros, Result, TableRef};
use alluvia_pipeline::{Companions, Gap, Needs, Takeover};

use super::state::Copy;
use super::view::Table;
use crate::lifecycle::{Phase, Trigger, Until, cause_of};
use crate::record::{Companion, CompanionKind, Divergence, PerCompanion, ReplicaRecord};

/// A generation whose companions are written and which only has to be promoted.
pub struct Swap {
    pub table: TableRef,
    companions: PerCompanion<Option<TableRef>>,
}

impl Table<'_> {
    /// All that can fail is done here, since nothing may be rolled back once anything is promoted.
    pub fn prepare_swap(&mut self, point: LogPoint) -> Result<Option<Swap>> {
        let Some(table) = self.state.ready_at(point).map(|copy| copy.table) else { return Ok(None) };
        let checked = self.check_named_key(table);
        self.contain(table, checked)?;
        if !self.state.is_copy(table) {
            return Ok(None);
        }
        self.adopt_later_lineage(table)?;
        let is_asked_for =
            self.record.accepts_loss || matches!(self.record.lifecycle.phase, Phase::Filling { beside_live: true, .. });
        let salvages = self.damage().is_some() || (is_asked_for && self.record.has_companions());
        let taken = match self.try_to_take_over(table, point, salvages) {
            Err(error) if error.kind == ErrorKind::Recopy && !salvages => self.try_to_take_over(table, point, true),
            taken => taken,
        };
        match taken {
            Err(error) if error.kind.stops_one_table() => {
                self.fail_copy(cause_of(&error), Until::Reloaded).map(|()| None)
            }
            taken => Ok(Some(Swap { table, companions: taken? })),
        }
    }

    fn check_named_key(&self, table: TableRef) -> Result<()> {
        if self.plan(table)?.needs_key_check() && self.stores.writer().has_duplicate_keys(table)? {
            return Err(Error::table("two rows have the same values in the columns named by `key`: a duplicate key")
                .remedy(
                    "name columns that are unique, or remove the duplicates and run `alluvia reload` on this table",
                ));
        }
        Ok(())
    }

    /// A diverged table may have given its companions columns since the copy began, and they must keep them.
    fn adopt_later_lineage(&mut self, table: TableRef) -> Result<()> {
        let (entry, generation) = (self.entry()?, self.state.generation_mut(table)?);
        let ReplicaRecord { lineage, copy: Some(copy), divergence: Some(_), .. } = self.record else { return Ok(()) };
        let mut later = lineage.clone();
        (later.decoding, later.expired) = (copy.lineage.decoding.clone(), copy.lineage.expired.clone());
        later.make_room(&generation.plan, &Needs::default());
        if let Ok(plan) = entry.compile(&copy.source, &mut later)
            && plan.rows() == generation.plan.rows()
        {
            generation.set_plan(plan);
            copy.lineage = later;
        }
        Ok(())
    }

    /// Changes nothing if it fails, as the companions may be those of a table that stays live.
    fn try_to_take_over(
        &mut self,
        table: TableRef,
        point: LogPoint,
        salvages: bool,
    ) -> Result<PerCompanion<Option<TableRef>>> {
        let (next_seq, stored) = (self.record.next_seq, self.record.stored());
        let savepoint = self.stores.writer().savepoint(stored.into_iter().map(|(_, table)| table).chain([table]));
        let mut companions = PerCompanion::default();
        let taken = self.take_over(table, point, salvages, &mut companions);
        if taken.is_err() {
            self.stores.rollback_to(savepoint);
            companions.into_iter().flatten().for_each(|created| self.stores.writer_mut().discard(created));
            self.record.next_seq = next_seq;
        }
        taken.map(|()| companions)
    }

    /// With `salvages`, the stored tables are first read for what they have lost.
    fn take_over(
        &mut self,
        table: TableRef,
        point: LogPoint,
        salvages: bool,
        companions: &mut PerCompanion<Option<TableRef>>,
    ) -> Result<()> {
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
        self.widen(table, Needs::default(), &succeeded)?;
        self.carry_kept(table, previous.filter(|_| record.accepts_loss || !has_lost(previous)))?;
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
            let companion = kept.unwrap_or_else(|| TableRef { id: self.env.namespace.new_table_id(), generation: 1 });
            companions[kind] = Some(companion);
            if kept.is_none() {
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

        let takeover = Takeover {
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
        let PerCompanion { changes, history } = *companions;
        let (next_seq, format_point) = (&mut self.record.next_seq, &|point| self.stream.source().format_point(point));
        let replica = &mut self.state.generation_mut(table)?.replica;
        latest.into_iter().for_each(|latest| replica.resume_history(latest));
        replica.take_over(takeover, &mut Companions { changes, history, next_seq, format_point }, self.stores)
    }

    pub fn promote(&mut self, Swap { table, companions }: Swap) -> Result<()> {
        self.forget_uncarried(table)?;
        let (Some(Copy::Running(backfill)), Some(copy)) = (self.state.copy.take(), self.record.copy.take()) else {
            return Err(Error::bug("swapping a table with no copy"));
        };
        self.stop_following();
        (self.state.live, self.state.restarts) = (Some(backfill.generation), 0);
        self.stores.writer_mut().promote(table)?;
        let name = self.env.source.qualify(&self.record.source_name);
        self.env.namespace.take_origin(table.id, (&self.record.target, &self.record.origin), name);
        for (known, written) in self.record.companions.as_mut().zip(companions) {
            if let Some(new) = written.filter(|new| known.is_none_or(|known| known.table != *new)) {
                self.stores.writer_mut().promote(new)?;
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
