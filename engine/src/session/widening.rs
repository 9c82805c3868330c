//! Publishing a wider type for a merged table's numbers in all its members at once.
//!
//! Why readers never see two types. A cut says how many of the namespace's widenings its members have followed. One that
//! has followed more than are published is held, until the last cut of every running lane with members has followed them
//! all. Its lane stands still meanwhile, so it can widen further and cut again at the same position. The commit that
//! takes those cuts also widens the members that no lane does. A lane that keeps the others waiting is ended, and so
//! becomes one of those.

use std::time::{Duration, Instant};

/// How long held cuts wait before the lanes that have not followed are told to end.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

pub struct Widening {
    /// What each lane's last cut has followed. `None` for a lane with no members.
    followed: Vec<Option<u64>>,
    published: u64,
    wanted: u64,
    held_since: Option<Instant>,
}

impl Widening {
    /// `lanes` says of each whether it may have members.
    pub fn new(lanes: impl IntoIterator<Item = bool>) -> Self {
        let followed = lanes.into_iter().map(|has_members| has_members.then_some(0)).collect();
        Self { followed, published: 0, wanted: 0, held_since: None }
    }

    pub fn note_cut(&mut self, lane: usize, widenings: u64, now: Instant) {
        let Some(followed) = &mut self.followed[lane] else { return };
        *followed = widenings;
        if widenings > self.published {
            self.held_since.get_or_insert(now);
            self.want(widenings);
        }
    }

    pub fn want(&mut self, widenings: u64) {
        self.wanted = self.wanted.max(widenings);
    }

    pub fn is_pending(&self) -> bool {
        self.held_since.is_some()
    }

    fn is_ahead(&self, lane: usize) -> bool {
        self.followed[lane] > Some(self.published)
    }

    pub fn is_behind(&self, lane: usize) -> bool {
        self.followed[lane].is_some_and(|followed| followed < self.wanted)
    }

    /// Whether a lane's held cut must be made again.
    pub fn is_outgrown(&self, lane: usize) -> bool {
        self.is_ahead(lane) && self.is_behind(lane)
    }

    /// Whether the next commit would publish a widening.
    pub fn is_ready(&self, is_running: impl Fn(usize) -> bool) -> bool {
        self.is_pending() && !(0..self.followed.len()).any(|lane| self.is_behind(lane) && is_running(lane))
    }

    /// Whether a lane's cuts must stay out of the next commit.
    pub fn holds(&self, lane: usize, is_running: impl Fn(usize) -> bool) -> bool {
        self.is_ahead(lane) && !self.is_ready(is_running)
    }

    /// Whether a lane has kept the others waiting for too long.
    pub fn is_overdue(&self, lane: usize, now: Instant) -> bool {
        self.held_since.is_some_and(|since| since + LONGEST_HOLD <= now) && self.is_behind(lane) && !self.is_ahead(lane)
    }

    pub fn publish(&mut self) {
        (self.published, self.held_since) = (self.wanted, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_are_held_until_every_running_lane_with_members_has_the_widest_types() {
        let (mut widening, now, all) = (Widening::new([true, true, false]), Instant::now(), |_| true);
        widening.note_cut(0, 1, now);
        widening.note_cut(1, 0, now);
        assert_eq!([0, 1, 2].map(|lane| widening.holds(lane, all)), [true, false, false]);
        assert!(widening.is_ready(|lane| lane != 1), "a lane that is down is not waited for");
        assert_eq!([0, 1, 2].map(|lane| widening.is_overdue(lane, now + LONGEST_HOLD)), [false, true, false]);

        widening.note_cut(1, 2, now);
        assert!(widening.is_outgrown(0) && widening.holds(0, all) && widening.holds(1, all));
        widening.note_cut(0, 2, now);
        assert!(widening.is_ready(all));
        widening.publish();
        widening.note_cut(0, 2, now);
        assert!(!widening.is_pending() && !widening.holds(0, all));
    }
}
