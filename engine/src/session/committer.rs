//! Making one commit of the lanes' cuts and of all that is made from them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use alluvia_iceberg::{Sink, Writer};
use alluvia_model::{Result, TableStore};
use alluvia_pipeline::{exceptions_delta, forget_exceptions};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::frozen::FrozenMembers;
use super::purge::Purge;
use super::setting::Setting;
use super::stash::Stash;
use crate::config::EXCEPTIONS_NAME;
use crate::derived::{DerivedTables, Inputs, Plans};
use crate::lane::{Cut, Memory, Occasion, Verdict, Write};
use crate::namespace::Namespace;
use crate::record::Record;

pub struct Committer<'a> {
    setting: &'a Setting,
    sink: Sink,
    namespace: Arc<Namespace>,
    /// As it was last handed to the sink, but for the file's edits before the first commit.
    record: Record,
    is_edited: bool,
    plans: Plans,
    derived: DerivedTables<'a>,
    exceptions: Writer,
    purge: Purge<'a>,
    /// It has observed writes whose cut has not come, so no commit can be made without that.
    is_ahead: bool,
    has_committed: bool,
    /// Whether `record` has been handed to the sink, so that a commit need only say how its own differs.
    has_sealed: bool,
    /// [`Sink::removals`] when `record` was last held against all the generations.
    removals: Option<u64>,
    in_flight: Option<InFlight>,
}

struct InFlight {
    answer: BoxFuture<'static, Result<()>>,
    landing: Landing,
    /// `None` if there was nothing to write.
    began: Option<Instant>,
    purges: bool,
}

/// The cuts that a commit has made durable.
pub struct Landing {
    pub cuts: Vec<LandedCut>,
    next_cut: Instant,
}

pub struct LandedCut {
    pub lane: usize,
    pub has_read: bool,
    pub is_caught_up: bool,
    answer: oneshot::Sender<Verdict>,
}

impl Landing {
    /// Lets the lanes acknowledge their sources. One that has failed meanwhile no longer listens.
    pub fn announce(self) {
        self.cuts.into_iter().for_each(|cut| _ = cut.answer.send(Verdict::Landed(self.next_cut)));
    }
}

impl<'a> Committer<'a> {
    /// `is_edited` if the record is not the checkpoint's any more.
    pub fn new(
        setting: &'a Setting,
        namespace: Arc<Namespace>,
        (record, is_edited): (Record, bool),
        (derived, exceptions): (DerivedTables<'a>, Writer),
        purge: Purge<'a>,
    ) -> Self {
        let (plans, sink) = (Plans::stored(&setting.config, &record), exceptions.sink().clone());
        Self {
            setting,
            sink,
            namespace,
            record,
            is_edited,
            plans,
            derived,
            exceptions,
            purge,
            is_ahead: false,
            has_committed: false,
            has_sealed: false,
            removals: None,
            in_flight: None,
        }
    }

    pub fn sink(&self) -> &Sink {
        &self.sink
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn derived(&mut self) -> &mut DerivedTables<'a> {
        &mut self.derived
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_none()
    }

    /// Whether a commit would publish work of the optimizer that needs no lane's cut.
    pub fn has_rewrites(&self) -> bool {
        self.sink.has_changes() || self.derived.writer().has_changes() || self.exceptions.has_changes()
    }

    pub fn is_ahead(&self) -> bool {
        self.is_ahead
    }

    /// Takes a write of a pipeline's only lane at once, so that the joins overlap its reading. Gives back one that
    /// must wait for its cut. No earlier write or cut may be waiting.
    pub fn observe_early(&mut self, write: Write) -> Result<Option<Write>> {
        let can = if let Write::Rows(rows) = &write {
            self.derived.can_observe_early(rows)
        } else {
            !self.derived.is_building() && !matches!(write, Write::Moved(_))
        };
        if !can || !self.has_committed {
            return Ok(Some(write));
        }
        self.is_ahead = true;
        self.observe(write).map(|()| None)
    }

    fn observe(&mut self, write: Write) -> Result<()> {
        match write {
            Write::Rows(rows) if rows.name == EXCEPTIONS_NAME => self.exceptions.apply(rows.delta),
            Write::Rows(rows) => self.derived.observe(rows),
            Write::Moved(moved) => self.derived.observe_moved(&moved),
            Write::Truncate { table } => self.derived.observe_truncate(table),
            Write::ForgetExceptions(is_chosen) => {
                forget_exceptions(&mut self.exceptions, self.record.exceptions(), is_chosen)
            }
        }
    }

    /// The widenings that the members need, also those that no lane keeps.
    pub fn survey_members(&self, has_lane: &dyn Fn(&str) -> bool) -> Result<u64> {
        FrozenMembers { record: &self.record, sink: &self.sink, namespace: &self.namespace, has_lane }.survey()?;
        Ok(self.namespace.widenings())
    }

    /// Begins a commit of these cuts, each with its lane and the writes that led to it. No other may be in flight.
    /// If they publish a widening, `has_lane` says of a source's name whether its lane is running.
    pub fn commit(
        &mut self,
        cuts: Vec<(usize, Box<Cut>, Stash)>,
        next_cut: Instant,
        has_lane: Option<&dyn Fn(&str) -> bool>,
    ) -> Result<()> {
        let Setting { config, runtime, .. } = self.setting;
        let (mut record, mut began) = (self.record.clone(), runtime.instant());
        let (mut rewritten, mut stashes, mut landing) =
            (BTreeSet::new(), Vec::new(), Landing { cuts: Vec::new(), next_cut });
        for (lane, cut, stash) in cuts {
            let (source, has_read) = (&config.sources[lane].name, cut.occasion != Occasion::Opening);
            self.sink.accept(cut.tables)?;
            record.sources.insert(source.clone(), cut.record);
            self.plans.set(source, cut.plans);
            rewritten.extend(cut.rewritten);
            stashes.push(stash);
            landing.cuts.push(LandedCut { lane, has_read, is_caught_up: cut.is_caught_up, answer: cut.verdict });
            began = began.min(cut.began);
        }
        if let Some(has_lane) = has_lane {
            let members = FrozenMembers { record: &record, sink: &self.sink, namespace: &self.namespace, has_lane };
            rewritten.extend(members.widen(Memory::of(config).bulk)?);
        }

        let inputs = Inputs { record: &record, plans: &self.plans, sink: &self.sink };
        self.derived.review(&inputs, &rewritten, self.record.complete_at())?;
        if !std::mem::replace(&mut self.has_committed, true) {
            self.derived.storage().0.sweep()?;
        }
        stashes.into_iter().try_for_each(|stash| stash.replay(|write| self.observe(write)))?;
        self.derived.finish(&Inputs { record: &record, plans: &self.plans, sink: &self.sink })?;
        self.record_unresolved(&record)?;
        self.is_ahead = false;

        // An opening lane's writes to the caches are not worth a purge of their own.
        let purges = landing.cuts.iter().any(|cut| cut.has_read) && self.purge.is_due();
        let (materializer, derived) = self.derived.storage();
        if purges {
            materializer.write_out()?;
        }
        [derived, &mut self.exceptions].into_iter().try_for_each(|writer| self.sink.accept(writer.cut()))?;
        (record.derived, record.last_table_id) = (self.derived.records().clone(), self.namespace.last_table_id());
        self.forget_missing(&mut record);

        let materializer = self.derived.storage().0;
        // The row store's journal is let go only when a later epoch is published, so a purge needs one.
        if !(std::mem::take(&mut self.is_edited) || purges || self.sink.has_changes() || record != self.record) {
            self.in_flight =
                Some(InFlight { answer: std::future::ready(Ok(())).boxed(), landing, began: None, purges });
            // It is equal, and shares more with the lanes' next ones.
            self.record = record;
            return materializer.tidy();
        }
        record.epoch = runtime.random_id();
        materializer.seal(record.epoch)?;
        let earlier = std::mem::replace(&mut self.has_sealed, true).then_some(&self.record);
        let mut state = record.to_state(earlier)?;
        record.add_changed_decodings(config, &mut state);
        let answer = runtime.commit(&self.sink, state)?;
        (self.record, self.in_flight) = (record, Some(InFlight { answer, landing, began: Some(began), purges }));
        Ok(())
    }

    fn forget_missing(&mut self, record: &mut Record) {
        let removals = Some(self.sink.removals());
        let has_lost_none = std::mem::replace(&mut self.removals, removals) == removals;
        for (name, source) in &mut record.sources {
            let earlier = self.record.sources.get(name).filter(|_| has_lost_none);
            source.forget_missing(earlier, &|table| self.sink.has_generation(table));
        }
    }

    /// Records the amounts for which the joins have found no currency.
    fn record_unresolved(&mut self, record: &Record) -> Result<()> {
        let decoded = record.sources_of(&self.setting.config).filter(|(source, _)| source.sap.is_some());
        for replica in decoded.flat_map(|(_, own)| own.replicas.values()).filter(|it| it.lineage.decoding.is_some()) {
            let Some(rows) = self.plans.get(replica.lifecycle.id).map_or(Ok(None), |plan| plan.take_unresolved())?
            else {
                continue;
            };
            self.setting.observed.note_exceptions(replica, rows.num_rows());
            self.exceptions.apply(exceptions_delta(record.exceptions(), &replica.label(), &[rows])?)?;
        }
        Ok(())
    }

    /// `None` while no commit is in flight. Safe to cancel, and [`Self::on_answer`] must follow.
    pub async fn answer(&mut self) -> Option<Result<()>> {
        Some((&mut self.in_flight.as_mut()?.answer).await)
    }

    pub fn on_answer(&mut self, answer: Result<()>) -> Result<Option<Landing>> {
        let Some(InFlight { landing, began, purges, .. }) = self.in_flight.take() else { return answer.map(|()| None) };
        answer?;
        let materializer = self.derived.storage().0;
        if let Some(began) = began {
            let took = self.setting.runtime.instant() - began;
            materializer.published(self.record.epoch)?;
            self.setting.observed.note_commit(took);
            tracing::debug!(position = self.record.position_text(&self.setting.config), ?took, "committed");
        }
        if purges {
            self.purge.start(materializer, &self.sink)?;
        }
        Ok(Some(landing))
    }

    /// Gives the last record, and the session's own generations as that has them.
    pub fn close(self) -> (Record, [Writer; 2]) {
        let mut writers = [self.derived.into_writer(), self.exceptions];
        writers.iter_mut().for_each(Writer::rollback_all);
        (self.record, writers)
    }
}
