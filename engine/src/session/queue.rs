//! The cuts that wait for a commit, and when that is due.
//!
//! The lanes cut at one time, so their cuts share a commit, and `commit_interval` is the least time between two commits
//! however many sources there are. A lane that is late is waited for only a little, and only if it was not late before.

use std::time::{Duration, Instant};

use crate::lane::Occasion;

const LONGEST_GATHERING: Duration = Duration::from_secs(1);
/// A lane that opens later has the derived tables judge its inputs by the record alone.
const OPENING: Duration = Duration::from_secs(3);

pub struct Queue<T> {
    interval: Duration,
    waiting: Vec<Waiting<T>>,
    /// For each lane, whether a commit has gone without it since its last cut.
    is_late: Vec<bool>,
    /// When the lanes are next to cut. `None` before the first commit.
    next_round: Option<Instant>,
}

pub struct Waiting<T> {
    pub lane: usize,
    pub occasion: Occasion,
    /// When the lane began the cut.
    pub began: Instant,
    pub cut: T,
}

impl<T> Queue<T> {
    pub fn new(lanes: usize, interval: Duration) -> Self {
        Self { interval, waiting: Vec::new(), is_late: vec![false; lanes], next_round: None }
    }

    pub fn push(&mut self, waiting: Waiting<T>) {
        self.is_late[waiting.lane] = false;
        self.waiting.push(waiting);
    }

    pub fn discard(&mut self, is_chosen: impl Fn(usize) -> bool) {
        self.waiting.retain(|waiting| !is_chosen(waiting.lane));
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Waiting<T>> {
        self.waiting.iter_mut()
    }

    pub fn has(&self, lane: usize) -> bool {
        self.waiting.iter().any(|waiting| waiting.lane == lane)
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    fn missing(&self, is_running: &impl Fn(usize) -> bool) -> impl Iterator<Item = usize> {
        (0..self.is_late.len()).filter(move |at| is_running(*at) && !self.is_late[*at] && !self.has(*at))
    }

    /// `None` while no cut waits for the time alone. The cuts of a lane that `is_held` stay out of any commit.
    pub fn due_at(&self, is_running: impl Fn(usize) -> bool, is_held: impl Fn(usize) -> bool) -> Option<Instant> {
        let is_whole = self.missing(&is_running).next().is_none();
        let due = |waiting: &Waiting<T>| match (waiting.occasion, self.next_round) {
            (Occasion::Opening, None) if !is_whole => waiting.began + OPENING,
            (Occasion::Interval, Some(round)) if is_whole => round,
            (Occasion::Interval, Some(round)) => round.max(waiting.began) + (self.interval / 2).min(LONGEST_GATHERING),
            _ => waiting.began,
        };
        self.waiting.iter().filter(|waiting| !is_held(waiting.lane)).map(due).min()
    }

    /// The cuts for a commit that begins now, and the time for their lanes' next ones.
    pub fn take(
        &mut self,
        now: Instant,
        is_running: impl Fn(usize) -> bool,
        is_held: impl Fn(usize) -> bool,
    ) -> (Vec<Waiting<T>>, Instant) {
        let missing: Vec<_> = self.missing(&is_running).collect();
        let cuts: Vec<_> = self.waiting.extract_if(.., |waiting| !is_held(waiting.lane)).collect();
        let (round, read) =
            (*self.next_round.get_or_insert(now), cuts.iter().filter(|it| it.occasion != Occasion::Opening));
        if let Some(began) = read.map(|waiting| waiting.began).max().filter(|_| round <= now || missing.is_empty()) {
            self.next_round = Some(began + self.interval);
            let is_regular = cuts.iter().all(|waiting| waiting.occasion == Occasion::Interval);
            missing.into_iter().for_each(|at| self.is_late[at] |= is_regular);
        }
        (cuts, self.next_round.unwrap_or(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn cut(lane: usize, occasion: Occasion, began: Instant) -> Waiting<()> {
        Waiting { lane, occasion, began, cut: () }
    }

    fn take(queue: &mut Queue<()>, now: Instant) -> Vec<usize> {
        queue.take(now, |_| true, |_| false).0.iter().map(|waiting| waiting.lane).collect()
    }

    #[test]
    fn lanes_share_a_commit_and_one_that_is_stuck_delays_the_others_once() {
        let (mut queue, start) = (Queue::new(2, 10 * SECOND), Instant::now());
        take(&mut queue, start);
        queue.push(cut(0, Occasion::Interval, start));
        assert_eq!(queue.due_at(|_| true, |_| false), Some(start + SECOND));
        assert_eq!(queue.due_at(|lane| lane == 0, |_| false), Some(start), "a lane that is down is not waited for");
        assert_eq!(take(&mut queue, start + SECOND), [0]);

        queue.push(cut(0, Occasion::Interval, start + 10 * SECOND));
        assert_eq!(queue.due_at(|_| true, |_| false), Some(start + 10 * SECOND));
        take(&mut queue, start + 10 * SECOND);
        queue.push(cut(1, Occasion::Interval, start + 12 * SECOND));
        assert_eq!(queue.due_at(|_| true, |_| false), Some(start + 21 * SECOND), "a late cut waits for the next round");
    }
}
