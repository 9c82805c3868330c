//! The record of one table.

use std::collections::BTreeSet;
use std::time::Duration;

use alluvia_iceberg::{SKEW_MS, Time};
use alluvia_model::{
    Bounds, Cause, CopyRange, Expired, Horizon, LAST_INSTANT, LogPoint, Micros, SourceTable, TableId, TableRef,
    TableSpec, TableState,
};
use alluvia_pipeline::{Deletion, Lineage, Origin};
use serde::{Deserialize, Serialize};

use super::archive::Archive;
use super::companions::{Companion, PerCompanion};
use super::resume::ResumePoint;
use crate::lifecycle::{Phase, Until};
use crate::spool::Extent;

/// What replicated and derived tables have in common.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lifecycle {
    pub id: TableId,
    pub phase: Phase,
    pub last_generation: u32,
    /// The generation that readers see.
    pub published: Option<u32>,
    /// When the published generation stopped following the log, or the table was first wanted if it has none.
    pub frozen_at: Option<Micros>,
    /// While its files are rewritten or many of its rows removed beside the stream, the time as of which its readers see it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub converting_since: Option<Micros>,
    /// Of the table's part of the file. While it is the same, a table that no longer fits the file is the source's
    /// doing and is suspended alone; once it differs, the file is refused.
    pub file_digest: u64,
    /// When the table is emptied and no longer followed, if the file gives it an `expiration`.
    pub expires_at: Option<Micros>,
    /// What `expires_at` was set from.
    expiration: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReplicaRecord {
    #[serde(rename = "life")]
    pub lifecycle: Lifecycle,
    pub source_name: String,
    pub target: String,
    /// What tells its rows from those of the other members of a merged table.
    #[serde(default, skip_serializing_if = "Origin::is_empty")]
    pub origin: Origin,
    /// Of the settings that shape its rows.
    pub signature: String,
    /// They are others than those that the published generation was made under.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_new_settings: bool,
    pub lineage: Lineage,
    /// The source table as the published generation last knew it.
    pub source: Option<SourceTable>,
    pub copy: Option<CopyRecord>,
    /// Once they exist.
    pub companions: PerCompanion<Option<Companion>>,
    pub next_seq: i64,
    #[serde(default, skip_serializing_if = "Archive::is_unused")]
    pub archive: Archive,
    /// An operator has agreed that the next copy may lose what only the warehouse has.
    pub accepts_loss: bool,
    /// Only while the table is not current. With none, it has read nothing since it was frozen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub divergence: Option<Divergence>,
    /// Its tables that are withheld from readers only because a fork may replace them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<TableRef>,
    /// Only where the source is a log that can be read again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resume: Option<ResumePoint>,
    /// Another source has given it up, so its source table is none of this source's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_handed_over: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shadow: Option<ShadowSum>,
    /// Those that are under way, in log order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removals: Vec<Removal>,
}

/// Rows that the source has lost at once, and that are recorded as deleted in pieces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Removal {
    pub deletion: Deletion,
    /// As its source writes it, since the table may pass to another.
    pub position: String,
    /// The rows are those within these bounds in these files.
    pub bounds: Bounds,
    pub files: Vec<u64>,
    /// The next of the `_seq` that are set aside for their events.
    pub next_seq: i64,
}

/// The sum of the hashes of the rows that an online schema change has put in its shadow table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ShadowSum {
    pub generation: u32,
    pub sum: u64,
}

/// How far a table that no longer equals its source has gone on reading the log, for the sake of its past.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Divergence {
    /// It still reads it. `is_unlogged` unless only an edit of the file set the table apart from its source.
    Following { is_unlogged: bool },
    /// It has read nothing since this time.
    Ended { at: Micros },
}

/// A copy under way, with what it takes to resume it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyRecord {
    pub generation: u32,
    pub source: SourceTable,
    pub lineage: Lineage,
    /// Each range, and whether its files are in the generation.
    pub ranges: Vec<(CopyRange, bool)>,
    pub rows: u64,
    /// Random, and names the spool's folder.
    pub spool_id: u64,
    pub spooled: Extent,
    /// The latest snapshot that a range was read under. After a failover, the source's history is known to hold only
    /// what the checkpoint has reached.
    pub read_at: LogPoint,
    /// A foreign key has acted on the table since the copy began. That is in no spool, so the copy cannot be resumed.
    pub has_cascades: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DerivedRecord {
    #[serde(rename = "life")]
    pub lifecycle: Lifecycle,
    /// The plan and the input generations that it was last built, or failed to build, from.
    pub basis: Option<(String, Vec<TableRef>)>,
    /// The partitions that its last generation has lost.
    pub expired: Option<Expired>,
}

impl DerivedRecord {
    pub fn horizon(&self, spec: &TableSpec) -> Option<Horizon> {
        self.expired.as_ref()?.horizon(&spec.layout, &spec.schema)
    }
}

impl Lifecycle {
    pub fn new(id: TableId, now: Micros) -> Self {
        let (last_generation, published, file_digest, expires_at, expiration) = Default::default();
        Self {
            id,
            phase: Phase::FIRST_COPY,
            last_generation,
            published,
            frozen_at: Some(now),
            converting_since: None,
            file_digest,
            expires_at,
            expiration,
        }
    }

    /// Whether it follows the log, and its readers wait for a conversion or a removal.
    pub fn is_behind(&self) -> bool {
        self.phase.is_current() && self.converting_since.is_some()
    }

    /// Whether readers see it at the checkpoint.
    pub fn is_shown_current(&self) -> bool {
        self.phase.is_current() && self.converting_since.is_none()
    }

    pub fn state(&self) -> TableState {
        if self.is_behind() { TableState::CatchingUp } else { self.phase.state() }
    }

    /// Since when its readers have seen nothing new.
    pub fn stale_since(&self) -> Option<Micros> {
        self.frozen_at.into_iter().chain(self.converting_since).min()
    }

    pub fn new_generation(&mut self) -> TableRef {
        self.last_generation += 1;
        self.last()
    }

    pub fn last(&self) -> TableRef {
        TableRef { id: self.id, generation: self.last_generation }
    }

    pub fn published(&self) -> Option<TableRef> {
        self.published.map(|generation| TableRef { id: self.id, generation })
    }

    /// It counts from now if it is new or another, so that adding the key never empties an old table at once.
    pub fn set_expiration(&mut self, expiration: Option<Duration>, time: Time) {
        let micros = |after: Duration| Micros::try_from(after.as_micros()).unwrap_or(Micros::MAX);
        let from_now = expiration.map(|after| time.latest.saturating_add(micros(after)).min(LAST_INSTANT));
        let was_set_ahead = self.expires_at > from_now.map(|at| at + SKEW_MS * 1000);
        if std::mem::replace(&mut self.expiration, expiration) != expiration || was_set_ahead {
            self.expires_at = from_now;
        }
    }

    pub fn is_expired(&self, time: Time) -> bool {
        self.expires_at.is_some_and(|at| at <= time.passed)
    }

    /// Forgets a published generation that the warehouse no longer has, as when another table took its name.
    pub fn forget_missing(&mut self, stored: &BTreeSet<TableRef>) {
        self.published = self.published().filter(|table| stored.contains(table)).map(|table| table.generation);
    }

    /// Moves to a phase, logging what an operator would want to know.
    pub fn enter(&mut self, name: &str, phase: Phase, complete_at: Option<Micros>, now: Micros) {
        if phase.state() != self.phase.state() {
            match &phase {
                Phase::Stopped { cause, .. } => tracing::warn!(table = name, "{}: {cause}", phase.state().name()),
                Phase::Live => tracing::info!(table = name, "live"),
                Phase::Filling { .. } => {}
            }
        }
        self.move_to(phase, complete_at, now);
    }

    fn move_to(&mut self, phase: Phase, complete_at: Option<Micros>, now: Micros) {
        if phase.is_current() {
            self.frozen_at = None;
        } else if self.phase.is_current() {
            self.frozen_at = complete_at;
        } else if self.published.is_none() && self.phase.is_skipped() {
            self.frozen_at = (!phase.is_skipped()).then_some(now);
        } else if self.published.is_none() && phase.is_skipped() {
            self.frozen_at = None;
        }
        self.phase = phase;
    }
}

impl ReplicaRecord {
    pub fn new(lifecycle: Lifecycle, source_name: &str, target: &str) -> Self {
        Self {
            lifecycle,
            origin: Origin::default(),
            source_name: source_name.to_owned(),
            target: target.to_owned(),
            signature: String::new(),
            has_new_settings: false,
            lineage: Lineage::default(),
            source: None,
            copy: None,
            companions: PerCompanion::default(),
            next_seq: 1,
            archive: Archive::default(),
            accepts_loss: false,
            divergence: None,
            held: Vec::new(),
            resume: None,
            is_handed_over: false,
            shadow: None,
            removals: Vec::new(),
        }
    }

    /// Its place in the warehouse, by which messages and `_exceptions` name it.
    pub fn label(&self) -> String {
        label(&self.target, &self.origin)
    }

    /// Whether a command that has this name may mean it.
    pub fn goes_by(&self, name: &str) -> bool {
        self.source_name == name || self.label() == name || self.tables().iter().any(|(known, _)| known == name)
    }

    /// Whether this is its own id, or a companion's.
    pub fn owns(&self, id: TableId) -> bool {
        self.lifecycle.id == id || self.companions.into_iter().flatten().any(|companion| companion.table.id == id)
    }

    pub fn has_companions(&self) -> bool {
        self.companions_on() != PerCompanion::default()
    }

    /// Stops a table that has no lane, as of the time up to which its source was read.
    pub fn abandon(&mut self, cause: Cause, complete_at: Option<Micros>, now: Micros) {
        self.lifecycle.move_to(Phase::Stopped { cause, until: Until::Wanted }, complete_at, now);
        (self.copy, self.lifecycle.expires_at, self.lifecycle.expiration) = (None, None, None);
        if self.is_following_apart() {
            self.divergence = Some(Divergence::Ended { at: complete_at.unwrap_or_default() });
        }
    }

    pub fn is_following_apart(&self) -> bool {
        matches!(self.divergence, Some(Divergence::Following { .. }))
    }

    /// All that it has in the warehouse, by name, also the companions that are turned off.
    pub fn stored(&self) -> Vec<(String, TableRef)> {
        let companions = PerCompanion::names(&self.target).zip(self.companions.map(|it| Some(it?.table)));
        let all = std::iter::once((self.target.clone(), self.lifecycle.published())).chain(companions);
        all.filter_map(|(name, table)| Some((name, table?))).collect()
    }

    /// The source table of the published rows, unless a copy may do without them.
    pub fn not_to_lose(&self) -> Option<&SourceTable> {
        self.source
            .as_ref()
            .filter(|_| (self.lifecycle.published.is_some() || self.resume.is_some()) && !self.accepts_loss)
    }

    /// The stored rows that its next generation could be made from, and their source table.
    pub fn resume_point(&self) -> Option<(&ResumePoint, &SourceTable)> {
        let source = self.not_to_lose().filter(|source| source.name == self.source_name && self.divergence.is_none());
        self.resume.as_ref().zip(source)
    }

    /// Those that [`Self::forget_missing`] asks about.
    pub fn generations(&self) -> impl Iterator<Item = TableRef> {
        let companions = self.companions.into_iter().flatten().map(|companion| companion.table);
        self.lifecycle.published().into_iter().chain(self.resume.as_ref().map(|resume| resume.rows)).chain(companions)
    }

    pub fn forget_missing(&mut self, is_stored: &dyn Fn(TableRef) -> bool) {
        self.lifecycle.published = self.lifecycle.published().filter(|it| is_stored(*it)).map(|it| it.generation);
        self.resume.take_if(|resume| !is_stored(resume.rows));
        self.companions = self.companions.map(|companion| companion.filter(|it| is_stored(it.table)));
    }

    pub fn companions_on(&self) -> PerCompanion<Option<TableRef>> {
        self.companions.map(|companion| companion.filter(|it| it.is_on).map(|it| it.table))
    }

    /// The tables that its changes are written to, by name: itself, then its companions.
    pub fn tables(&self) -> Vec<(String, Option<TableRef>)> {
        let companions = PerCompanion::names(&self.target).zip(self.companions_on()).into_iter();
        let own = (self.target.clone(), self.lifecycle.published());
        std::iter::once(own).chain(companions.filter(|(_, table)| table.is_some())).collect()
    }
}

/// As `orders`, or `orders[tenant=acme]` for a member.
pub fn label(target: &str, origin: &Origin) -> String {
    if origin.is_empty() { target.to_owned() } else { format!("{target}[{origin}]") }
}
