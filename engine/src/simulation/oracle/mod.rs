//! What every commit must be, worked out from the sources' own logs with none of the engine's code.

mod derived;
mod past;

use std::collections::{BTreeMap, BTreeSet};

use alluvia_iceberg::Checkpoint;
use alluvia_model::{LogPoint, TableState};
use itertools::Itertools;

use self::past::Past;
use super::database::Database;
use super::file::{File, LEAST_AMOUNT};
use super::published::{Values, named, number, only, read};
use super::source::Connector;
use crate::config::PipelineConfig;
use crate::lifecycle::Phase;
use crate::record::{Lifecycle, Record, ReplicaRecord};

/// The columns that no migration or edit touches.
const STABLE: [&str; 4] = ["id", "customer_id", "amount", "price"];

#[derive(Default)]
pub struct Oracle {
    pub commits: usize,
    /// The source tables that some commit has kept from readers for a conversion.
    pub converted: BTreeSet<String>,
    /// Those that have had a removal under way at some commit.
    pub removed: BTreeSet<String>,
    checkpoint: Option<Checkpoint>,
    record: Record,
    /// By source table.
    tables: BTreeMap<String, Seen>,
    /// The file that gave each signature, as a source that is down has yet to follow an edit.
    files: BTreeMap<String, File>,
    /// The sources that have lost their log or left the file, and so may have gaps.
    lost_logs: BTreeSet<&'static str>,
    /// With soft deletes, the keys that each table has had.
    keys: BTreeMap<&'static str, BTreeSet<String>>,
    derived: derived::Derived,
}

/// A source table, as of the last commit.
struct Seen {
    rows: Vec<Values>,
    /// The rows that it had when it last followed its log, while readers have yet to see them.
    awaited: Option<Vec<Values>>,
    past: Past,
}

fn stable(rows: &[Values]) -> Vec<Values> {
    rows.iter().map(|row| only(row, &STABLE)).sorted().collect()
}

impl Oracle {
    pub fn note_lost_log(&mut self, source: &'static str) {
        self.lost_logs.insert(source);
    }

    /// Panics unless the last commit is right, and says what it has.
    pub fn check(&mut self, file: File, config: &PipelineConfig, sources: &[Connector; 2]) -> String {
        let warehouse = config.open_warehouse().unwrap();
        // As a target reads them.
        let checkpoint = warehouse.checkpoint_after(self.checkpoint.as_ref()).unwrap().unwrap();
        let record = Record::after(self.checkpoint.as_ref().zip(Some(&self.record)), &checkpoint).unwrap();
        assert_eq!(record, Record::read(&warehouse).unwrap());
        let mut tables: BTreeMap<_, _> =
            checkpoint.table_names().into_iter().map(|name| (name.clone(), read(&checkpoint, &name))).collect();
        if file.keeps_deleted {
            self.check_deleted(&record, &mut tables);
        }
        let (mut told, mut inputs) = (Vec::new(), tables.clone());
        assert!(record.sources.len() <= 1 + usize::from(file.has_two_sources), "a source has two records");
        for (name, own) in &record.sources {
            let (source, settings) = (&sources[usize::from(name.starts_with("west"))], config.source(name));
            self.lost_logs.extend(settings.is_none().then_some(source.name));
            let (server, position) = (source.server.lock(), own.position.as_ref().map(|position| position.point));
            told.push(format!("{} at {:?}", source.name, position.map(|point| point.0)));
            for replica in own.replicas.values() {
                let name = &replica.source_name;
                let signature = settings.map(|settings| settings.entry(name).unwrap().signature());
                self.files.extend(signature.map(|signature| (format!("{name} {signature}"), file)));
                let held = if replica.held.is_empty() { "" } else { " and held" };
                let removals = " with a removal".repeat(replica.removals.len());
                told.push(format!("{name} {}{held}{removals}", describe(&replica.lifecycle)));
                assert!(held.is_empty() || !replica.lifecycle.phase.is_current(), "{name} is live, and held");
                let may_have_gaps = self.lost_logs.contains(source.name);
                self.check_replica(replica, &tables, (&server.database, position), may_have_gaps);
                // Derived tables go ahead of a table's readers, but not of a member's, and wait for a removal.
                self.removed.extend(replica.removals.first().map(|_| name.clone()));
                let awaited = self.tables.get(name).and_then(|seen| seen.awaited.clone());
                inputs.extend(awaited.filter(|_| replica.origin.is_empty()).map(|rows| (replica.target.clone(), rows)));
            }
        }
        told.extend(record.derived.iter().map(|(name, it)| format!("{name} {}", describe(&it.lifecycle))));
        self.derived.check(&record, &inputs);
        assert_eq!(tables["_exceptions"], []);
        (self.checkpoint, self.record, self.commits) = (Some(checkpoint), record, self.commits + 1);
        told.join(", ")
    }

    /// No key leaves a table with soft deletes, and none is doubled. Takes the deleted rows out of `tables`.
    fn check_deleted(&mut self, record: &Record, tables: &mut BTreeMap<String, Vec<Values>>) {
        for name in ["customers", "items"] {
            let keys = |name: &str| tables.get(name).into_iter().flatten().filter_map(|row| row.get("id")).cloned();
            let (found, known) = (BTreeSet::from_iter(keys(name)), self.keys.entry(name).or_default());
            if record.replicas().any(|it| it.target == name && it.lifecycle.phase.is_current()) {
                known.extend(keys(&format!("{name}_changes")));
            }
            assert_eq!(known.difference(&found).next(), None, "{name} has lost a row");
            assert!(keys(name).all_unique(), "{name} has a key twice");
            *known = found;
            tables.get_mut(name).into_iter().for_each(|rows| rows.retain(|row| !row.contains_key("_deleted_at")));
        }
    }

    fn check_replica(
        &mut self,
        replica: &ReplicaRecord,
        tables: &BTreeMap<String, Vec<Values>>,
        (database, position): (&Database, Option<LogPoint>),
        may_have_gaps: bool,
    ) {
        let name = &replica.source_name;
        let tenant = name.split_once('.').map(|(schema, _)| schema).filter(|_| replica.target == "orders");
        let own = |suffix: &str| {
            let rows = tables.get(&format!("{}{suffix}", replica.target)).into_iter().flatten().cloned();
            rows.filter_map(|mut row| (row.remove("tenant").as_deref() == tenant).then_some(row)).collect_vec()
        };
        let (rows, changes, history) = (own("").into_iter().sorted().collect_vec(), own("_changes"), own("_history"));
        let (lifecycle, seen) = (&replica.lifecycle, self.tables.get(name));
        let (before, mut awaited) = seen.map(|seen| (seen.rows.clone(), seen.awaited.clone())).unwrap_or_default();
        // After an edit, no conversion or removal may show what the file may now hide.
        let may_catch_up = !replica.has_new_settings;
        if let Some(position) = position.filter(|_| lifecycle.phase.is_current()) {
            let (file, state) = (self.files[&format!("{name} {}", replica.signature)], database.at(position));
            let (hides, filters) =
                (file.hides_secrets && name != "shop.items", file.filters_items && name == "shop.items");
            let mut expected = state[name].rows.values().map(|row| named(&state[name], row)).collect_vec();
            expected.retain(|row| !filters || number(row, "amount") >= Some(LEAST_AMOUNT));
            expected.iter_mut().filter(|_| hides).for_each(|row| _ = row.remove("secret"));
            expected.sort();
            if lifecycle.is_behind() && rows == before {
                self.converted.extend(replica.removals.is_empty().then(|| name.clone()));
            } else {
                assert_eq!(rows, expected, "{name} is not its source at {position:?}");
            }
            awaited = (rows != expected).then_some(expected);
            let leak = changes.iter().chain(&history).find(|row| row.keys().any(|column| column.starts_with("secret")));
            let may_leak = !hides || lifecycle.is_behind();
            assert!(may_leak || leak.is_none(), "the past of {name} has a hidden value: {leak:?}");
            let past = Past::beginning_with(&changes, position);
            self.tables.entry(name.clone()).or_insert(Seen { rows: Vec::new(), awaited: None, past });
        } else if awaited.take_if(|awaited| *awaited == rows && may_catch_up).is_none() {
            assert_eq!(stable(&rows), stable(&before), "{name} has moved while it was stopped");
            assert!(awaited.is_none() || lifecycle.converting_since.is_some(), "{name} has lost its last changes");
        }
        let Some(seen) = self.tables.get_mut(name) else { return };
        if name != "shop.items" {
            seen.past.check_kept(name, &changes, &history);
            position.filter(|_| lifecycle.is_shown_current()).inspect(|position| {
                seen.past.check_whole((name, database, *position), (&stable(&rows), &history), may_have_gaps)
            });
        }
        (seen.rows, seen.awaited) = (rows, awaited);
    }

    /// Whether a copy is under way at the last commit.
    pub fn is_copying(&self) -> bool {
        self.record.replicas().any(|replica| replica.lifecycle.phase.is_filling())
    }

    /// Whether some table had a fork at the last commit.
    pub fn has_fork(&self) -> bool {
        self.record.replicas().any(|replica| !replica.held.is_empty())
    }

    /// Whether the last commit has all of a source's log.
    pub fn has_all_of(&self, source: &Connector) -> bool {
        let position = self.record.sources.get(source.name).and_then(|own| own.position.as_ref());
        position.is_some_and(|position| position.point == source.server.lock().database.end())
    }

    /// Whether the last commit has every table that the file asks for, live and at the end of its log.
    pub fn is_caught_up(&self, file: File, sources: &[Connector; 2]) -> bool {
        let has_all = self.record.sources.iter().all(|(name, own)| {
            let database = &sources[usize::from(name.starts_with("west"))].server.lock().database;
            let live = own.replicas.values().filter(|replica| replica.lifecycle.state() == TableState::Live);
            own.position.as_ref().is_some_and(|it| it.point == database.end())
                && live.count() == database.at(database.end()).len()
        });
        let is_live = |name| self.record.derived.get(name).is_some_and(|it| it.lifecycle.phase == Phase::Live);
        let wanted = [("orders_wide", file.has_joins), ("baskets", file.has_joins), ("totals", file.has_views)];
        self.record.sources.len() == 1 + usize::from(file.has_two_sources)
            && has_all
            && wanted.into_iter().all(|(name, is_wanted)| is_live(name) == is_wanted)
    }
}

fn describe(Lifecycle { phase, converting_since, .. }: &Lifecycle) -> String {
    let state = match phase.state().cause() {
        Some(cause) => format!("stopped ({})", cause.what),
        None if phase.is_filling() && phase.is_current() => "reloading".to_owned(),
        None => phase.state().name().to_owned(),
    };
    if converting_since.is_some() { state + " and behind" } else { state }
}
