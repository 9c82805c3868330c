//! What time alone asks of a file: to be purged, or to be recompressed.
//!
//! Why deleted bytes go in time, with no record of when anything was deleted: a row or a column can only be deleted
//! from a file after that file was written. So it is enough to rewrite every file that holds something deleted once
//! the file itself is old, and its age is in its name, which no restart loses. It also means that purging rewrites a
//! row once in each such age at most, however often its neighbours are deleted.

use std::collections::HashSet;
use std::time::Duration;

use crate::clock::SKEW_MS;
use crate::names::Origin;
use crate::shape::Shape;
use crate::stamp::{Grade, Stamp, now_ms};
use crate::version::LiveFile;

/// What the pipeline file says of the optimizer.
#[derive(Clone, Copy, Debug)]
pub struct OptimizerSettings {
    pub recluster: bool,
    pub long_term_after: Duration,
    pub purge_deleted_after: Duration,
}

impl OptimizerSettings {
    /// The other half is for the rewrite itself, for the pauses between scheduled runs, and for thinning, which lets
    /// a snapshot stand for those after it and so keeps it a little longer.
    pub(crate) fn purge_age(&self) -> Duration {
        self.purge_deleted_after / 2
    }
}

/// One table's files as of one moment.
pub struct Aging {
    settings: OptimizerSettings,
    now_ms: u64,
    fields: HashSet<i32>,
}

impl Aging {
    pub fn new(settings: OptimizerSettings, shape: &Shape) -> Self {
        Self { settings, now_ms: now_ms(), fields: shape.leaves.iter().map(|leaf| leaf.id).collect() }
    }

    pub fn must_purge(&self, live: &LiveFile) -> bool {
        let is_old = stamp(live).is_none_or(|stamp| self.age(stamp.written_ms) >= self.settings.purge_age());
        is_old && (!live.deleted.is_empty() || self.has_dropped_column(live))
    }

    pub fn has_dropped_column(&self, live: &LiveFile) -> bool {
        live.file.metrics.field_ids().any(|id| !self.fields.contains(&id))
    }

    pub fn is_long_term(&self, partition: &[&LiveFile]) -> bool {
        partition.iter().all(|live| self.age(touched_ms(live)) >= self.settings.long_term_after)
    }

    /// A file that a wrong clock dated ahead may have any age.
    fn age(&self, time_ms: u64) -> Duration {
        if time_ms > self.now_ms + SKEW_MS.cast_unsigned() {
            return Duration::MAX;
        }
        Duration::from_millis(self.now_ms.saturating_sub(time_ms))
    }
}

/// Other engines' files have none, nor have those of the first releases.
fn stamp(live: &LiveFile) -> Option<Stamp> {
    Origin::of(live.file.location())?.stamp
}

pub fn grade(live: &LiveFile) -> Grade {
    stamp(live).map_or(Grade::Fast, |stamp| stamp.grade)
}

/// Never too early: what an earlier process deleted counts as deleted when this one started.
pub fn touched_ms(live: &LiveFile) -> u64 {
    match stamp(live) {
        Some(stamp) if live.deleted.is_empty() => stamp.touched_ms,
        _ => now_ms().saturating_sub(live.changed_at.elapsed().as_millis() as u64),
    }
}
