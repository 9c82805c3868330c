//! The cuts, pauses and acknowledgements that the engine has asked of a stream.
//!
//! A stream gives each request to [`StreamControl::accept`], and reads its log unless it [is
//! paused](StreamControl::is_paused). Whenever it is between two transactions, at the point `reached`, it does this:
//!
//! 1. If [a cut is due](StreamControl::is_cut_due), it sends its batches and a `Commit`, and calls
//!    [`StreamControl::committed`]. It may put the commit off, as while a schema change makes the point unsafe.
//! 2. If [`StreamControl::take_pause`] says so, it sends its batches and `Paused`.
//!
//! No cut is lost, because only a commit at or past its point removes it.

use std::collections::BTreeSet;

use alluvia_model::{LogPoint, Request, TableRef, Wanted};

#[derive(Debug, Default)]
pub struct StreamControl {
    /// The points at or after which a commit is owed.
    cuts: BTreeSet<LogPoint>,
    exact_cut: Option<LogPoint>,
    state: State,
    acknowledged: LogPoint,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Reading,
    /// The stream reads on to the end of the open transaction.
    Pausing,
    Paused,
}

/// The part of a request that only the connector can carry out.
#[derive(Debug, PartialEq)]
pub enum Task {
    Follow(Vec<Wanted>),
    Unfollow(TableRef),
    /// The source may forget the log before this point, which is later than any given before.
    Acknowledge(LogPoint),
}

impl StreamControl {
    /// Notes a request, and returns what is left for the connector to do.
    #[must_use]
    pub fn accept(&mut self, request: Request) -> Option<Task> {
        match request {
            Request::Follow(tables) => return Some(Task::Follow(tables)),
            Request::Unfollow(table) => return Some(Task::Unfollow(table)),
            Request::Acknowledge(point) if point > self.acknowledged => {
                self.acknowledged = point;
                return Some(Task::Acknowledge(point));
            }
            Request::Acknowledge(_) | Request::Use(_) => {}
            Request::Cut { not_before } => _ = self.cuts.insert(not_before),
            Request::Pause => self.state = State::Pausing,
            Request::Resume { cut_at } => {
                self.state = State::Reading;
                // The cut of an earlier pause is still owed, though no longer at its exact point.
                self.cuts.extend(std::mem::replace(&mut self.exact_cut, cut_at));
            }
        }
        None
    }

    /// Whether the stream must leave its log unread.
    #[inline]
    pub fn is_paused(&self) -> bool {
        self.state == State::Paused
    }

    /// Completes a pause that was asked for, and says whether there was one. The stream must then send `Paused`.
    #[inline]
    pub fn take_pause(&mut self) -> bool {
        let is_pausing = self.state == State::Pausing;
        if is_pausing {
            self.state = State::Paused;
        }
        is_pausing
    }

    /// The point at which the engine wants a commit exactly. A stream that would pass over it must stop there first.
    #[inline]
    pub fn exact_cut(&self) -> Option<LogPoint> {
        self.exact_cut
    }

    /// The latest point for which a commit is owed.
    pub fn last_cut(&self) -> Option<LogPoint> {
        self.cuts.last().copied().max(self.exact_cut)
    }

    /// Whether a stream that has read every transaction before `reached` owes a commit.
    #[inline]
    pub fn is_cut_due(&self, reached: LogPoint) -> bool {
        self.cuts.first().into_iter().chain(&self.exact_cut).any(|cut| *cut <= reached)
    }

    /// Notes a commit at `reached`, which answers every cut up to there.
    pub fn committed(&mut self, reached: LogPoint) {
        self.cuts.retain(|cut| *cut > reached);
        self.exact_cut.take_if(|cut| *cut <= reached);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(requests: impl IntoIterator<Item = Request>) -> StreamControl {
        let mut control = StreamControl::default();
        requests.into_iter().for_each(|request| assert_eq!(control.accept(request), None));
        control
    }

    fn resume(cut_at: u64) -> Request {
        Request::Resume { cut_at: Some(LogPoint(cut_at)) }
    }

    #[test]
    fn a_commit_answers_the_cuts_that_it_has_reached_and_no_others() {
        let mut control = after([9, 3, 5].map(|point| Request::Cut { not_before: LogPoint(point) }));
        assert!(!control.is_cut_due(LogPoint(2)) && control.is_cut_due(LogPoint(3)));
        control.committed(LogPoint(5));
        assert!(!control.is_cut_due(LogPoint(8)) && control.is_cut_due(LogPoint(9)));
        assert_eq!(control.last_cut(), Some(LogPoint(9)));
        control.committed(LogPoint(20));
        assert_eq!(control.last_cut(), None);
    }

    #[test]
    fn a_pause_begins_only_between_transactions_and_is_answered_once() {
        let mut control = after([Request::Pause]);
        assert!(!control.is_paused());
        assert!(control.take_pause() && control.is_paused() && !control.take_pause());
        assert_eq!(control.accept(Request::Resume { cut_at: None }), None);
        assert!(!control.is_paused() && !control.take_pause());
    }

    #[test]
    fn an_exact_cut_that_a_later_one_replaces_is_still_owed() {
        let mut control = after([Request::Pause, resume(4), Request::Pause, resume(7)]);
        assert_eq!(control.exact_cut(), Some(LogPoint(7)));
        assert!(control.is_cut_due(LogPoint(4)));
        control.committed(LogPoint(6));
        assert!(!control.is_cut_due(LogPoint(6)) && control.is_cut_due(LogPoint(7)));
        control.committed(LogPoint(7));
        assert_eq!((control.exact_cut(), control.last_cut()), (None, None));
    }

    #[test]
    fn acknowledgements_only_move_forward() {
        let mut control = StreamControl::default();
        let tasks = [5, 3, 5, 6].map(|point| control.accept(Request::Acknowledge(LogPoint(point))));
        assert_eq!(tasks, [Some(5), None, None, Some(6)].map(|point| point.map(LogPoint).map(Task::Acknowledge)));
    }
}
