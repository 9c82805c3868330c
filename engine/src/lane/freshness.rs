//! How recent the warehouse is.
//!
//! A commit with no changes proves nothing: the stream may be far behind, in the log of tables that it does not follow.
//! So the source is asked again and again where its log ends, and the warehouse counts as complete up to a time only
//! once it has reached the end that the log had then, or holds a change that is as late.

use std::collections::VecDeque;

use alluvia_model::{LogEnd, Micros, Position};

/// A stream that is far behind keeps every other one whenever it has this many to reach.
const MOST_ENDS: usize = 256;

#[derive(Default)]
pub struct Freshness {
    /// The ends that are not reached yet, with their times, the earliest first.
    ends: VecDeque<(Micros, LogEnd)>,
}

impl Freshness {
    pub fn expect(&mut self, asked_at: Micros, end: LogEnd) {
        if self.ends.len() >= MOST_ENDS {
            self.ends = std::mem::take(&mut self.ends).into_iter().step_by(2).collect();
        }
        self.ends.push_back((asked_at, end));
    }

    /// The time of the latest end that this position is the first to reach.
    pub fn reach(&mut self, position: &Position) -> Option<Micros> {
        let last = self.ends.iter().rposition(|(_, is_reached)| is_reached(position))?;
        self.ends.drain(..=last).next_back().map(|(time, _)| time)
    }

    /// The time of the earliest end that is not reached.
    pub fn behind_since(&self) -> Option<Micros> {
        self.ends.front().map(|(time, _)| *time)
    }
}

#[cfg(test)]
mod tests {
    use alluvia_model::LogPoint;

    use super::*;

    #[test]
    fn only_an_end_that_is_reached_gives_its_time_however_many_wait() {
        let at = |point| Position::new(LogPoint(point), serde_json::Value::Null);
        let mut freshness = Freshness::default();
        for second in 1..=10_000 {
            freshness.expect(second, Box::new(move |position: &Position| position.point.0 >= second as u64 * 10));
        }
        assert!(freshness.ends.len() <= MOST_ENDS);
        assert_eq!((freshness.reach(&at(9)), freshness.behind_since()), (None, Some(1)));
        assert!(freshness.reach(&at(99_000)).is_some_and(|time| (1..=9_900).contains(&time)));
        assert_eq!((freshness.reach(&at(100_000)), freshness.behind_since()), (Some(10_000), None));
    }
}
