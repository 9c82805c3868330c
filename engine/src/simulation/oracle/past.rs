//! A table's changes and history: nothing ever leaves them, and they have every event but those that a gap accounts for.

use std::collections::{BTreeMap, BTreeSet};

use alluvia_model::{LogPoint, Op};
use itertools::Itertools;

use super::STABLE;
use crate::simulation::database::{Database, Step, key_of};
use crate::simulation::published::{Values, named, number, only};

pub struct Past {
    /// Where its first copy read the table, or else where that was published.
    since: LogPoint,
    events: Vec<Event>,
    versions: BTreeSet<Values>,
}

/// A delete has only its key here.
#[derive(Clone, Debug, PartialEq)]
struct Event {
    point: u64,
    op: String,
    row: Values,
}

impl Event {
    fn new(point: u64, op: &str, row: &Values) -> Self {
        Self { point, op: op.to_owned(), row: only(row, if op == "delete" { &["id"] } else { &STABLE }) }
    }
}

fn events(changes: &[Values]) -> Vec<Event> {
    assert!(changes.iter().map(|row| &row["_seq"]).all_unique(), "two events have one `_seq`");
    let ordered = changes.iter().sorted_by_key(|row| number(row, "_seq"));
    ordered.map(|row| Event::new(row["_position"].parse().unwrap(), &row["_op"], row)).collect()
}

/// The events that the log has of a table between two positions.
fn logged(name: &str, database: &Database, from: LogPoint, to: LogPoint) -> Vec<Event> {
    let mut events = Vec::new();
    for transaction in &database.log[from.0 as usize / 2..to.0 as usize / 2] {
        let (point, state) = (transaction.point.0, database.at(transaction.point));
        for (_, step) in transaction.steps.iter().filter(|(table, _)| table == name) {
            let mut push = |op, row: &Values| events.push(Event::new(point, op, row));
            match step {
                Step::Change(_, row, Some(old_key)) => {
                    push("delete", &[("id".to_owned(), old_key.to_string())].into());
                    push("insert", &named(&state[name], row));
                }
                Step::Change(Op::Insert, row, _) => push("insert", &named(&state[name], row)),
                Step::Change(Op::Update, row, _) => push("update", &named(&state[name], row)),
                Step::Change(Op::Delete, row, _) => {
                    push("delete", &[("id".to_owned(), key_of(row).to_string())].into())
                }
                Step::Truncate => push("truncate", &Values::new()),
                Step::Prune(_, keys) => {
                    keys.iter().for_each(|key| push("delete", &[("id".to_owned(), key.to_string())].into()))
                }
                Step::Create | Step::Alter(_) | Step::Rewrite => {}
            }
        }
    }
    events
}

/// A partition's rows leave in no order.
fn with_deletes_sorted(mut events: Vec<Event>) -> Vec<Event> {
    let are_together =
        |one: &Event, next: &Event| one.point == next.point && [one, next].iter().all(|it| it.op == "delete");
    events.chunk_by_mut(are_together).for_each(|deletes| deletes.sort_by(|one, other| one.row.cmp(&other.row)));
    events
}

impl Past {
    pub fn beginning_with(changes: &[Values], published_at: LogPoint) -> Self {
        let read = events(changes).into_iter().next().filter(|event| event.op == "read");
        let since = read.map_or(published_at, |event| LogPoint(event.point));
        Self { since, events: Vec::new(), versions: BTreeSet::new() }
    }

    /// Holds at every commit.
    pub fn check_kept(&mut self, name: &str, changes: &[Values], history: &[Values]) {
        let (events, columns) = (events(changes), [&STABLE[..], &["_valid_from"]].concat());
        assert_eq!(events.get(..self.events.len()), Some(&self.events[..]), "{name} has lost or changed an event");
        let versions: BTreeSet<_> =
            history.iter().filter(|row| row.contains_key("id")).map(|row| only(row, &columns)).collect();
        assert_eq!(self.versions.difference(&versions).next(), None, "{name} has lost a version");
        (self.events, self.versions) = (events, versions);

        let spans = history
            .iter()
            .filter_map(|row| Some((row.get("id")?, number(row, "_valid_from"), number(row, "_valid_to"))));
        for (earlier, later) in spans.sorted().tuple_windows().filter(|(earlier, later)| earlier.0 == later.0) {
            assert!(
                earlier.2.is_some() && earlier.2 <= later.1,
                "two versions of {name} overlap: {earlier:?}, {later:?}"
            );
        }
    }

    /// Holds while the table is live. `rows` are its own, and [`Self::check_kept`] must have seen the rest.
    pub fn check_whole(
        &self,
        (name, database, position): (&str, &Database, LogPoint),
        (rows, history): (&[Values], &[Values]),
        may_have_gaps: bool,
    ) {
        let mut replayed = BTreeMap::new();
        for Event { op, row, .. } in &self.events {
            match op.as_str() {
                "truncate" => replayed.clear(),
                "delete" => _ = replayed.remove(&row["id"]),
                "gap" => {}
                _ => _ = replayed.insert(row["id"].clone(), row.clone()),
            }
        }
        assert_eq!(
            replayed.into_values().sorted().collect_vec(),
            rows,
            "the changes of {name} do not lead to its rows"
        );
        let current = history.iter().filter(|row| row["_is_current"] == "true").map(|row| only(row, &STABLE));
        assert_eq!(current.sorted().collect_vec(), rows, "the current versions of {name} are not its rows");

        // A gap accounts for the events between the one before it and itself.
        let gaps = self.events.iter().tuple_windows().filter(|(_, event)| event.op == "gap");
        let first_gap = self.events.first().filter(|event| event.op == "gap").map(|gap| 0..gap.point);
        let gaps =
            gaps.map(|(last, gap)| last.point + 1..gap.point).chain(first_gap).filter(|_| may_have_gaps).collect_vec();
        // The past of a large table begins before the table is published.
        let since = self.events.first().filter(|event| event.op == "read").map_or(self.since, |it| LogPoint(it.point));
        let mut expected = logged(name, database, since.min(self.since), position);
        expected.retain(|event| !gaps.iter().any(|gap| gap.contains(&event.point)));
        let found = self.events.iter().filter(|event| event.point % 2 == 1).cloned().collect_vec();
        assert_eq!(
            with_deletes_sorted(found),
            with_deletes_sorted(expected.clone()),
            "the changes of {name} are not its log"
        );

        let versions: BTreeSet<_> = self.versions.iter().map(|version| only(version, &STABLE)).collect();
        for Event { point, row, .. } in &expected {
            let state = database.at(LogPoint(point + 1));
            let is_last = |own: &_| only(&named(&state[name], own), &STABLE) == *row;
            assert!(
                !state[name].rows.values().any(is_last) || versions.contains(row),
                "{name} has no version {row:?} of {point}"
            );
        }
    }
}
