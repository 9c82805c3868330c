//! The partitions that have left or joined a table somewhere in a window, and where in the log that is put.
//!
//! **One that left** takes the rows within its bounds with it. The log does not say when. But all its own rows come
//! before that moment, and any other leaf's rows within its bounds come after. So its rows are removed just before the
//! first such row, or else at the horizon. A row that contradicts this, such as one of its own that comes later or lies
//! outside its bounds, makes the table diverge. No such row passes unseen, since Postgres describes a leaf again once
//! its bounds have changed, and the catalog is then read before the leaf's next row.
//!
//! **One that joined with rows** is read under the snapshot that first showed it. Its logged rows from transactions which
//! that snapshot sees are in the reading, and are passed over. The reading is sent just before its first other row, or
//! else at the horizon; both come after the `ATTACH`. Two transactions that write one row become visible in the order of
//! their commits, so those that the snapshot lacks apply to what it has. One that is empty by now need not be read, but
//! its rows are passed over alike, as they may be from when it stood alone.

use std::sync::Arc;

use alluvia_model::{Bounds, Cause, SourcePartition};
use itertools::Itertools;

use super::drift::{Evidence, Question};
use crate::catalog::{Fingerprint, Part, Table};
use crate::copy::ExportedSnapshot;
use crate::visibility::Visibility;

/// The stream waits while attached partitions are read. Past this size, and half of their table, a copy is as cheap.
const LARGE_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Turnover {
    pub departures: Vec<Departure>,
    pub arrivals: Vec<Arrival>,
    /// The attached leaves that are not read, each with the snapshot that first showed it.
    pub emptied: Vec<(u32, Visibility)>,
}

pub struct Departure {
    pub partition: SourcePartition,
    pub bounds: Bounds,
    /// Itself, and all below it.
    pub parts: Vec<Part>,
    pub is_sent: bool,
}

pub struct Arrival {
    /// All that are new, at every level.
    pub partitions: Vec<SourcePartition>,
    /// Those that have to be read.
    pub leaves: Vec<Part>,
    pub visibility: Visibility,
    /// `None` once they are read.
    pub snapshot: Option<Arc<ExportedSnapshot>>,
}

/// What a table was before the catalog showed it anew.
pub struct Before<'a> {
    /// At the last safe place.
    pub start: &'a Fingerprint,
    /// At the last look.
    pub last: &'a Fingerprint,
    /// Whether the log has had rows for it since the safe place.
    pub has_rows: bool,
}

impl Turnover {
    /// Fails with the reason for a fresh copy.
    pub fn between(before: &Before<'_>, table: &Table, evidence: &Evidence) -> Result<Self, Cause> {
        let (old, new) = (before.last, &table.fingerprint);
        let gone = old.parts.iter().filter(|part| !old.lasts(part.oid, new)).collect_vec();
        let topmost = gone.iter().filter(|part| gone.iter().all(|other| other.oid != part.parent));
        let departures =
            topmost.map(|part| Departure::of(part, before, new)).collect::<Option<_>>().ok_or_else(|| {
                Cause::plain("a partition was detached or dropped, and its bounds do not tell which rows were its own")
            })?;
        let mut turnover =
            Self { departures, arrivals: Vec::from_iter(Arrival::of(before, table, evidence)?), emptied: Vec::new() };
        let unread = attached(old, new).filter(|leaf| turnover.arrival_of(leaf.oid).is_none());
        turnover.emptied = unread.filter_map(|leaf| Some((leaf.oid, evidence.snapshot.as_ref()?.1.clone()))).collect();
        Ok(turnover)
    }

    pub fn is_empty(&self) -> bool {
        self.departures.is_empty() && self.arrivals.is_empty() && self.emptied.is_empty()
    }

    pub fn extend(&mut self, more: Self) {
        self.departures.extend(more.departures);
        self.arrivals.extend(more.arrivals);
        self.emptied.extend(more.emptied);
    }

    pub fn departed(&self) -> impl Iterator<Item = &Part> {
        self.departures.iter().flat_map(|departure| &departure.parts)
    }

    pub fn departure_of(&self, leaf: u32) -> Option<&Departure> {
        self.departures.iter().find(|departure| departure.parts.iter().any(|part| part.oid == leaf))
    }

    pub fn arrival_of(&self, leaf: u32) -> Option<usize> {
        self.arrivals.iter().position(|arrival| arrival.leaves.iter().any(|part| part.oid == leaf))
    }

    /// Whether a leaf that the table has now may have rows within the bounds of one that has left, and is yet to be sent.
    pub fn may_be_succeeded_by(&self, leaf: u32, start: &Fingerprint, now: &Fingerprint) -> bool {
        let mut unsent = self.departures.iter().filter(|departure| !departure.is_sent).peekable();
        if unsent.peek().is_none() || (start.lasts(leaf, now) && now.defaults_of(leaf).next().is_none()) {
            return false;
        }
        let outer = now.outer_bounds(leaf);
        unsent.any(|departure| !departure.bounds.is_apart_from(&outer))
    }
}

impl Departure {
    /// `None` if the rows within its bounds may not be just its own.
    fn of(part: &Part, before: &Before<'_>, new: &Fingerprint) -> Option<Self> {
        let (&Before { start, last, has_rows }, oid) = (before, part.oid);
        let below = || last.parts.iter().filter(|it| last.ancestry(it.oid).any(|above| above.oid == oid));
        let has_its_bounds = below().all(|it| start.lasts(it.oid, last))
            && has_same_siblings(oid, start, last)
            // A default that outlived a sibling may have taken rows within that one's bounds.
            && last.defaults_of(oid).flat_map(|parent| last.children(parent)).all(|other| {
                last.ancestry(oid).any(|own| own.oid == other.oid) || last.lasts(other.oid, new)
            });
        // The leaves below a default are not described again when it takes over a sibling's bounds.
        let has_silent_heir = last.children(part.parent).any(|it| it.is_default && it.file == 0 && it.oid != oid);
        if !has_its_bounds || (has_rows && has_silent_heir) {
            return None;
        }
        Some(Self {
            partition: last.partition(part),
            bounds: last.bounds(oid)?,
            parts: below().cloned().collect(),
            is_sent: false,
        })
    }
}

/// Whether the defaults at and above a partition have the same bounds in two fingerprints.
pub fn has_same_siblings(oid: u32, earlier: &Fingerprint, later: &Fingerprint) -> bool {
    let links = |of: &Fingerprint, parent| of.children(parent).map(|part| (part.oid, part.link)).collect_vec();
    later.defaults_of(oid).all(|parent| links(earlier, parent) == links(later, parent))
}

/// The new leaves that may have had rows before they were attached.
pub fn attached<'a>(old: &'a Fingerprint, new: &'a Fingerprint) -> impl Iterator<Item = &'a Part> {
    let is_born = |part: &Part| old.lasts(part.oid, new) || (part.is_born && old.part(part.oid).is_none());
    new.leaves().filter(move |leaf| !old.lasts(leaf.oid, new) && !new.ancestry(leaf.oid).all(is_born))
}

impl Arrival {
    fn of(before: &Before<'_>, table: &Table, evidence: &Evidence) -> Result<Option<Self>, Cause> {
        let (old, new) = (before.last, &table.fingerprint);
        // A default from before it was attached would be taken for that of the table's new column.
        let has_default = |leaf: &Part| table.relation(leaf.oid).is_some_and(|it| !it.missing.is_empty());
        if old.last_attnum != new.last_attnum && attached(old, new).any(has_default) {
            return Err(Cause::plain("a column was added and a partition was attached"));
        }
        // Only a snapshot tells the rows of one that has come back from those that it had before it left.
        let is_read =
            |leaf: &&Part| !evidence.shows(leaf.oid, Question::IsEmpty) || before.start.part(leaf.oid).is_some();
        let leaves = attached(old, new).filter(is_read).cloned().collect_vec();
        let relations = || leaves.iter().filter_map(|leaf| table.relation(leaf.oid));
        let Some(first) = relations().next() else { return Ok(None) };
        let bytes: u64 = relations().map(|leaf| leaf.bytes).sum();
        let is_cheap = bytes < LARGE_BYTES.max(table.source.estimated_bytes / 2);
        let Some((snapshot, visibility)) =
            evidence.snapshot.clone().filter(|_| is_cheap && relations().all(|leaf| leaf.is_readable()))
        else {
            return Err(Cause::plain(format!("the partition {} was attached with rows in it", first.sql_name)));
        };
        let partitions = new.parts.iter().filter(|part| !old.lasts(part.oid, new)).map(|part| new.partition(part));
        Ok(Some(Self { partitions: partitions.collect(), leaves, visibility, snapshot: Some(snapshot) }))
    }
}
