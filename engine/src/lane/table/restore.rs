//! Bringing a table from its record to running, under the file and the release as they are now.

use std::sync::Arc;

use alluvia_model::{Cause, Error, ErrorKind, Position, Result, SourceType, TableRef, TableSpec};
use alluvia_pipeline::config::OnRecopy;
use alluvia_pipeline::{Needs, Rework, Stored, TablePlan};

use super::view::Table;
use crate::config::Entry;
use crate::lifecycle::{NEW_SQL, Phase, Trigger, Until};

/// How the table stands to the log when its lane begins.
#[derive(Clone, Copy)]
pub struct Start<'a> {
    pub position: Option<&'a Position>,
    /// Why the log does not go on from there.
    pub gap: Option<&'a Cause>,
    /// The file has just put another source table under its name.
    pub has_new_source: bool,
}

/// An append-only table has the rows that its source has deleted since, which a copy would lose. Only a copy gives a
/// history its new versions, and checks a key that the source does not vouch for.
fn can_remake_in_place(plan: &TablePlan) -> bool {
    plan.is_append_only() && !plan.is_decoded() && plan.history().is_none() && !plan.needs_key_check()
}

impl Table<'_> {
    pub fn restore(&mut self, Start { position, gap, has_new_source }: Start<'_>) -> Result<()> {
        // A review stops one that the file no longer has.
        let Some(entry) = self.env.source.entry(&self.record.source_name) else { return Ok(()) };
        self.note_lost_hold();
        let (lifecycle, is_sound) = (&self.record.lifecycle, self.damage().is_none());
        // A first copy that failed, as under too fine a `partition_by`, is tried again after any edit.
        let is_retried = matches!(lifecycle.phase, Phase::Stopped { until: Until::Reloaded, .. })
            && lifecycle.published.is_none()
            && lifecycle.file_digest != entry.digest();
        let is_current = lifecycle.phase.is_current();
        let is_edited = self.take_settings(&entry)? || is_retried;
        let sql_revision = self.record.lineage.sql_revision;
        let plan =
            (is_current && is_sound && !is_edited && !has_new_source).then(|| self.stored_plan(&entry)).flatten();
        let is_outdated = self.record.lineage.sql_revision != sql_revision;
        let has_replay = self.stream.source().replay().is_some();
        let is_remade = is_outdated && !has_replay && plan.as_ref().is_some_and(|(_, plan)| can_remake_in_place(plan));
        let (plan, outdated) = if is_outdated && !is_remade { (None, plan) } else { (plan, None) };
        let is_frozen = !is_current && self.record.divergence.is_none() && self.record.resume.is_none();
        if let Some(source) =
            self.record.source.as_ref().filter(|_| is_frozen && !is_edited && self.record.copy.is_none())
        {
            // A record of format 1 does not name its companions' columns, which must outlast those of the source.
            drop(entry.compile(source, &mut self.record.lineage));
        }

        let must_copy = is_edited || has_new_source || (is_current && plan.is_none());
        if must_copy && !is_edited && !has_new_source && is_sound {
            let cause = if outdated.is_some() { NEW_SQL } else { "this release cannot go on from its stored rows" };
            if self.suspend_in_upgrade(cause)? {
                return Ok(());
            }
        }
        if let Some((table, plan)) = &outdated {
            self.note_first_resume_point(*table, plan, position)?;
        } else if must_copy {
            tracing::info!(table = self.record.label(), "copying again: its settings or its stored tables changed");
        }
        let is_carried_over = must_copy && self.awaits_carry_over()?;
        if (is_edited || outdated.is_some()) && !is_carried_over {
            // They may quote values that the file now hides. The copy records again those that still apply.
            self.forget_exceptions(|_| true)?;
        }
        if gap.is_some() {
            self.end_following();
        } else if plan.is_none() && !is_carried_over {
            self.follow_apart(is_edited, has_new_source)?;
        }
        if outdated.is_some() {
            return self.copy_for_new_sql(&entry);
        } else if must_copy {
            return self.trigger(Trigger::Edited);
        }

        if self.record.lifecycle.phase.is_filling() && (gap.is_some() || !self.resume_copy(&entry)?) {
            self.trigger(Trigger::CopySpoiled)?;
        }
        let Some((table, plan)) = plan else { return Ok(()) };
        self.start_following(table, plan)?;
        let restored = match gap {
            Some(cause) => Err(Error::caused(ErrorKind::Recopy, cause.clone())),
            None => self.take_up_plan(table, is_remade),
        };
        self.contain(table, restored)
    }

    /// Notes what the file now says of the table's rows, and returns whether that is something else.
    pub fn take_settings(&mut self, entry: &Entry<'_>) -> Result<bool> {
        if self.record.origin != entry.settings.origin {
            // They are recorded under its origin, so nothing would find them again.
            self.forget_exceptions(|_| true)?;
            self.record.origin = entry.settings.origin.clone();
        }
        let is_edited = std::mem::replace(&mut self.record.signature, entry.signature()) != self.record.signature;
        self.record.has_new_settings |= is_edited;
        Ok(is_edited)
    }

    /// The published generation and its plan, unless this release or this file cannot go on from its rows.
    fn stored_plan(&mut self, entry: &Entry<'_>) -> Option<(TableRef, Arc<TablePlan>)> {
        let (source, table) = self.record.source.as_ref().zip(self.record.lifecycle.published())?;
        let lineage = &mut self.record.lineage;
        let (respelled_keys, had_srids) = (lineage.respells_keys, lineage.has_srids);
        let plan = entry.compile(source, lineage).ok()?;
        // No change would find a row whose key was stored in another spelling.
        let finds_rows = lineage.respells_keys == respelled_keys || plan.is_append_only();
        // The file may now want partitions that have expired.
        let has_rows = plan.horizon().is_some() == lineage.expired.is_some();
        (finds_rows && has_rows && (had_srids || !lineage.has_srids)).then_some((table, plan))
    }

    fn take_up_plan(&mut self, table: TableRef, is_remade: bool) -> Result<()> {
        if is_remade {
            self.remake_in_place(table)?;
        }
        self.widen(table, Needs::default(), &[])?;
        self.evolve_stored(table, &[])
    }

    fn copy_for_new_sql(&mut self, entry: &Entry<'_>) -> Result<()> {
        if self.record.lifecycle.phase == Phase::Live && entry.settings.on_recopy() == OnRecopy::Suspend {
            return self.trigger(Trigger::Gap(Cause::plain(NEW_SQL), OnRecopy::Suspend));
        }
        tracing::info!(table = self.record.label(), "making it again: {NEW_SQL}");
        self.trigger(Trigger::Edited)
    }

    /// Computes and filters a live table's stored rows again. They are left shaped, for a widening to fit their numbers.
    fn remake_in_place(&mut self, table: TableRef) -> Result<()> {
        self.finish_removals()?;
        let (plan, settings, lineage) = (self.plan(table)?, self.entry()?.settings, &self.record.lineage);
        tracing::info!(table = self.record.label(), "making it again from its stored rows: {NEW_SQL}");
        let source = self.record.source.as_ref().ok_or_else(|| Error::bug(format!("{table} has no source")))?;
        let (schema, provenance) = (self.stores.schema(table)?, plan.first_provenance(&settings, lineage)?);
        let stored = Stored { schema: &schema, source: &source.schema, provenance: &provenance };
        let rework = Rework::new(plan.clone(), &settings, lineage, stored)?;

        let shaped = plan.shaped().with_source_types(|_| SourceType::Plain);
        let spec = TableSpec { schema: shaped.into(), layout: plan.rows().layout.clone() };
        let mut exceptions = Vec::new();
        self.stores.rewrite(table, &spec, self.env.memory.bulk, |rows, _| {
            let (rows, found) = rework.apply(rows)?;
            exceptions.extend(found);
            Ok(rows)
        })?;
        self.record_exceptions(&exceptions)
    }
}
