//! Keeping the set of a source's tables in step with the file and with the source.

use std::collections::BTreeSet;
use std::sync::Arc;

use alluvia_model::{Cause, Error, Result, TableId};

use super::Tables;
use crate::lane::succession;
use crate::lane::table::Generation;
use crate::lifecycle::{Phase, Trigger, Until};
use crate::record::ReplicaRecord;
use crate::selection::{Candidate, recall};

/// The file is the same for as long as a lane runs, so after the first review only an obstacle can stop such a table.
pub fn is_settled(replica: &ReplicaRecord) -> bool {
    replica.lifecycle.phase == Phase::Live && replica.lifecycle.expires_at.is_none()
}

impl Tables<'_> {
    /// Passes each stored table that has lost its source on to the source table that the file now stores under its
    /// name. Returns those, which must be copied again.
    pub fn pass_on(&mut self) -> Result<BTreeSet<TableId>> {
        recall(Arc::make_mut(&mut self.described).as_mut_slice(), &self.record);
        let (env, described, mut passed) = (self.env, self.described(), BTreeSet::new());
        let candidates = env.namespace.select(&env.source, &described, &self.record);
        for (candidate, id) in succession::heirs(&env.source, &candidates, &self.record) {
            let (source, label) = (candidate.source, candidate.label());
            let earlier = self.record.by_source_name().get(source.name.as_str()).map(|replica| replica.lifecycle.id);
            let earlier = earlier.map(|earlier| self.retire(earlier, &candidate.target)).transpose()?;
            let (former, is_renamed) = succession::inherit(&mut self.record, (id, &label), source, earlier)?;
            tracing::info!(table = label, "goes on from {}, in place of {former}", source.name);
            // Otherwise the log has the changes of a table that the file no longer stores here.
            if !is_renamed && described.iter().any(|table| table.name == former) {
                let mut table = self.table(id)?;
                table.trigger(Trigger::Stop(Cause::plain(format!("it no longer follows {former}")), Until::Wanted))?;
                table.end_following();
            }
            passed.insert(id);
        }
        Ok(passed)
    }

    /// Has a table that was passed on under a running lane copied again. Its earlier changes must be merged.
    pub fn take_new_source(&mut self, id: TableId) -> Result<()> {
        let mut table = self.table(id)?;
        if table.take_settings(&table.entry()?)? {
            table.end_following();
        } else if let Some(live) = table.state().exact().map(Generation::table) {
            let source = table.record().source.clone();
            self.diverge(live, source, Error::recopy("it was renamed"))?;
        }
        self.table(id)?.trigger(Trigger::Edited)
    }

    /// Starts the tables that are new or mended, and stops those that the file or the source no longer has.
    pub fn review(&mut self) -> Result<()> {
        for id in succession::followed_elsewhere(&self.record) {
            self.table(id)?.end_following();
        }
        let has_reviewed = std::mem::replace(&mut self.has_reviewed, true);
        let is_settled = |replica: &ReplicaRecord| has_reviewed && is_settled(replica);
        for id in self.ids() {
            if !self.record.replicas.get(&id).is_some_and(is_settled) && self.table(id)?.review_absence()? {
                self.remove(id);
            }
        }
        let (env, described) = (self.env, self.described());
        let noted: BTreeSet<String> = self.record.hidden_tables.values().cloned().collect();
        let excluded = described
            .iter()
            .filter(|it| !it.is_shapeless() && !noted.contains(&it.name) && env.source.excludes(&it.name));
        self.record.hidden_tables.extend(excluded.map(|table| (table.incarnation.clone(), table.name.clone())));

        let (known, candidates) =
            (self.record.by_source_name(), env.namespace.select(&env.source, &described, &self.record));
        let known: Vec<_> =
            candidates.iter().map(|it| known.get(it.source.name.as_str()).map(|it| it.lifecycle.id)).collect();
        self.record.lookalikes =
            candidates.iter().filter_map(|it| Some((it.source.name.clone(), it.original.clone()?))).collect();
        for (candidate, known) in candidates.iter().zip(known) {
            let id = match known.and_then(|id| self.record.replicas.get(&id)).filter(|it| it.target == candidate.target)
            {
                Some(replica) if is_settled(replica) && candidate.obstacle.is_none() => continue,
                Some(replica) => replica.lifecycle.id,
                None => self.add(candidate, known)?,
            };
            self.table(id)?.review(candidate)?;
        }
        self.were_settled = self.record.replicas.values().all(self::is_settled);
        Ok(())
    }

    /// With `earlier`, the file has given the table another `target`.
    fn add(&mut self, candidate: &Candidate<'_>, earlier: Option<TableId>) -> Result<TableId> {
        let earlier = earlier.map(|earlier| self.retire(earlier, &candidate.target)).transpose()?;
        let id = self.env.namespace.new_table_id();
        self.record.replicas.insert(id, succession::new_replica(id, candidate, earlier, self.env.runtime.now()));
        self.table(id)?.trigger(Trigger::Edited).map(|()| id)
    }

    /// Leaves a table in the warehouse as it is, since its source is stored as `target` from now on.
    fn retire(&mut self, id: TableId, target: &str) -> Result<ReplicaRecord> {
        let mut table = self.table(id)?;
        table.trigger(Trigger::Stop(Cause::plain(format!("it is stored as `{target}` from now on")), Until::Wanted))?;
        table.release_held()?;
        table.try_to_finish_removals()?;
        table.finish_conversions()?;
        table.end_following();
        let mut replica = table.record().clone();
        replica.resume = replica.resume.filter(|_| replica.divergence.is_none());
        self.remove(id);
        if !replica.stored().is_empty() {
            self.record.retired.insert(replica.label(), replica.clone());
        }
        Ok(replica)
    }

    fn remove(&mut self, id: TableId) {
        self.record.replicas.remove(&id);
        self.running.remove(&id);
        self.active.insert(id);
        self.copy_queue.touch(id);
    }
}
