//! A lane's copies by what each needs next. The lane asks after every event, and must not walk them all.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Instant;

use alluvia_model::{LogPoint, TableId};

use crate::lane::table::Running;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Request,
    Answer,
    /// Since this time.
    Snapshot(Instant),
    /// Besides the ones that it has.
    Worker(usize),
    CatchingUp,
    /// It waits for its workers or for its swap.
    Nothing,
}

impl Need {
    fn of(state: &Running) -> Option<Self> {
        (state.is_unrequested().then_some(Self::Request))
            .or_else(|| state.is_requested().then_some(Self::Answer))
            .or_else(|| state.awaiting_snapshot().map(|(_, since)| Self::Snapshot(since)))
            .or_else(|| state.busy_workers().map(Self::Worker))
            .or_else(|| state.catching_up(LogPoint(u64::MAX)).map(|_| Self::CatchingUp))
            .or_else(|| state.has_copy().then_some(Self::Nothing))
    }
}

#[derive(Default)]
pub struct CopyQueue {
    needs: BTreeMap<TableId, Need>,
    by_need: BTreeSet<(Need, TableId)>,
    /// Their needs may have changed since the last [`Self::refresh`].
    stale: BTreeSet<TableId>,
}

impl CopyQueue {
    pub(super) fn touch(&mut self, id: TableId) {
        self.stale.insert(id);
    }

    pub(super) fn refresh(&mut self, running: &BTreeMap<TableId, Running>) {
        for id in std::mem::take(&mut self.stale) {
            self.needs.remove(&id).map(|need| self.by_need.remove(&(need, id)));
            if let Some(need) = running.get(&id).and_then(Need::of) {
                self.needs.insert(id, need);
                self.by_need.insert((need, id));
            }
        }
    }

    /// At least those that have a spool to work through, even before a refresh.
    pub(super) fn catching_up(&self) -> impl Iterator<Item = TableId> {
        self.with(Need::CatchingUp).chain(self.stale.iter().copied())
    }

    fn with(&self, need: Need) -> impl Iterator<Item = TableId> {
        self.by_need.range((need, TableId(0))..=(need, TableId(u32::MAX))).map(|(_, id)| *id)
    }

    /// Whether no table has a copy.
    pub fn is_empty(&self) -> bool {
        self.needs.is_empty()
    }

    pub fn unrequested(&self) -> Vec<TableId> {
        self.with(Need::Request).collect()
    }

    /// Whether the connector has yet to answer for one.
    pub fn has_requested(&self) -> bool {
        self.with(Need::Answer).next().is_some()
    }

    /// With the times since which they have waited, the earliest first.
    pub fn awaiting_snapshot(&self) -> impl Iterator<Item = (TableId, Instant)> {
        let later = self.by_need.range((Bound::Excluded((Need::Answer, TableId(u32::MAX))), Bound::Unbounded));
        later.map_while(|(need, id)| if let Need::Snapshot(since) = need { Some((*id, *since)) } else { None })
    }

    /// Of those that have a job for another worker, the one that has the fewest.
    pub fn least_served(&self) -> Option<TableId> {
        self.by_need.range((Need::Worker(0), TableId(0))..(Need::CatchingUp, TableId(0))).next().map(|(_, id)| *id)
    }
}
