//! Random logs, cut at random places, against a model that applies one change at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use alluvia_model::{MICROS_PER_DAY, Micros};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{HISTORY, Logged, Rig, documents, shown};
use crate::Lineage;
use crate::testing::{MASK_KEY, Row, compile_with, table_ref};

/// What the file says, and the same in Rust.
type Transform = (&'static str, fn(&Row) -> Option<Row>);

fn number(row: &Row) -> Option<usize> {
    row[1].as_ref().map(|n| n.parse().unwrap())
}

fn length(row: &Row, column: usize) -> Option<usize> {
    row[column].as_ref().map(String::len)
}

fn hashed(row: &Row) -> Row {
    use hmac::{KeyInit, Mac};

    let mac = hmac::Hmac::<sha2::Sha256>::new_from_slice(MASK_KEY.as_bytes()).unwrap();
    let hash = |text: &String| hex::encode(mac.clone().chain_update(text).finalize().into_bytes());
    vec![row[0].as_ref().map(hash), row[1].clone(), row[2].as_ref().map(hash), row[3].clone()]
}

fn with_size(row: &Row) -> Row {
    [&row[..], &[length(row, 2).zip(number(row)).map(|(length, n)| (length + n).to_string())]].concat()
}

const PLAIN: Transform = ("", |row| Some(row.clone()));
const FILTERED: Transform = ("where: n > 1", |row| (number(row)? > 1).then(|| row.clone()));
const HASHED: Transform = ("mask: { id: hash, doc: hash }", |row| Some(hashed(row)));
const COMPUTED: Transform = ("compute: { size: length(doc) + n }", |row| Some(with_size(row)));
const READING: [Transform; 7] = [
    FILTERED,
    ("where: length(doc) > n", |row| (length(row, 2)? > number(row)?).then(|| row.clone())),
    ("where: length(doc) > 2", |row| (length(row, 2)? > 2).then(|| row.clone())),
    ("where: length(doc) > length(note)", |row| (length(row, 2)? > length(row, 3)?).then(|| row.clone())),
    ("where: length(doc) > n\nmask: { id: hash, doc: hash }", |row| {
        (length(row, 2)? > number(row)?).then(|| hashed(row))
    }),
    ("compute: { size: length(doc) + n }\nexclude: [doc]", |row| Some([&row[..2], &with_size(row)[3..]].concat())),
    ("compute: { size: length(doc) + n }\nwhere: size > 3", |row| {
        (length(row, 2)? + number(row)? > 3).then(|| with_size(row))
    }),
];

/// Tables expire as of the fourth day of 1970, so days 0 and 1 are gone.
const EXPIRY: &str = "partition_by: day\npartition_expiration: 1d";
const EXPIRING: [Transform; 3] = [
    ("compute: { day: date '1970-01-01' + n::int }", |row| unexpired(row, number(row))),
    ("compute: { day: date '1970-01-01' + length(doc) }", |row| unexpired(row, length(row, 2))),
    ("compute: { day: date '1970-01-01' + n::int }\nwhere: length(doc) > 2", |row| {
        unexpired(row, number(row)).filter(|_| length(row, 2) > Some(2))
    }),
];

fn unexpired(row: &Row, day: Option<usize>) -> Option<Row> {
    day.is_none_or(|day| day >= 2).then(|| [&row[..], &[day.map(|day| format!("1970-01-0{}", day + 1))]].concat())
}

struct Writer {
    random: StdRng,
    has_key: bool,
    unique: bool,
    leaves_out: bool,
    point: u64,
    clock: Micros,
}

impl Writer {
    fn value(&mut self, column: usize) -> Option<String> {
        let size = self.random.random_range(0..5);
        let value =
            if column == 1 { size.to_string() } else { ["x", "y"][self.random.random_range(0..2)].repeat(size) };
        self.random.random_bool(0.9).then_some(value)
    }

    /// Some commits share a time with the one before, or are earlier.
    fn transaction(&mut self, rows: &mut Vec<Row>) -> Vec<Logged> {
        self.point += 1;
        self.clock += [-3, 0, 1000][self.random.random_range(0..3)];
        (0..self.random.random_range(1..8)).map(|_| self.change(rows)).collect()
    }

    fn change(&mut self, rows: &mut Vec<Row>) -> Logged {
        let at = self.random.random_range(0..7);
        let old = (at < rows.len()).then(|| rows.swap_remove(at));
        let id = loop {
            let id = Some(self.random.random_range(0..9).to_string());
            if !self.unique || rows.iter().all(|row| row[0] != id) {
                break id;
            }
        };
        let (mut new, mut left_out) = (vec![id, self.value(1), self.value(2), self.value(3)], Vec::new());
        for (column, value) in old.iter().flatten().enumerate().filter(|_| self.random.random_bool(0.7)) {
            new[column] = value.clone();
            left_out.extend((column > 1 && value.is_some() && self.has_key && self.leaves_out).then_some(column));
        }
        let new = (old.is_none() || self.random.random_bool(0.85)).then_some(new);
        left_out.retain(|_| new.is_some());
        rows.extend(new.clone());
        Logged { old, new, left_out, point: self.point, at: self.clock }
    }
}

/// What the table and its companions should hold.
#[derive(Default)]
struct Model {
    deleted: BTreeMap<Option<String>, (Row, Micros)>,
    events: Vec<(String, Row)>,
    /// Each version's row, and the transactions that began and ended it.
    versions: Vec<(Row, u64, Option<u64>)>,
}

impl Model {
    fn record(&mut self, log: &[Logged], after: &[Row], shape: fn(&Row) -> Option<Row>, unique: bool) {
        for change in log {
            let [old, new] = [&change.old, &change.new].map(|row| row.as_ref().and_then(shape));
            match (old, new) {
                (Some(old), Some(new)) if old == new || (unique && old[0] == new[0]) => {
                    self.events.push(("update".into(), new))
                }
                (old, new) => {
                    self.deleted.extend(old.clone().map(|old| (old[0].clone(), (old, change.at))));
                    self.deleted.retain(|key, _| new.as_ref().is_none_or(|new| new[0] != *key));
                    self.events.extend(old.map(|old| ("delete".into(), old)));
                    self.events.extend(new.map(|new| ("insert".into(), new)));
                }
            }
        }
        let mut rows = after.iter().filter_map(shape).collect_vec();
        for (row, _, end) in self.versions.iter_mut().filter(|(.., end)| end.is_none()) {
            *end = rows.extract_if(.., |now| now == row).next().is_none().then_some(log[0].point);
        }
        self.versions.extend(rows.into_iter().map(|row| (row, log[0].point, None)));
    }
}

struct Case {
    transform: Transform,
    options: &'static str,
    has_key: bool,
    leaves_out: bool,
    spooling: bool,
}

/// Runs a random log and checks the table after each epoch. Gives each transaction's time too.
fn run(case: &Case, seed: u64) -> (Rig, Model, BTreeMap<u64, Micros>) {
    let (file, shape) = (format!("{}\n{}", case.transform.0, case.options), case.transform.1);
    let table = documents(case.has_key.into());
    let mut lineage = Lineage::default();
    let compile = |lineage: &mut Lineage| compile_with(file.trim(), "", &table, lineage).unwrap();
    lineage.expired = compile(&mut lineage).rows().layout.expired_by(3 * MICROS_PER_DAY);
    let mut rig = Rig::new(table.clone(), compile(&mut lineage));
    // In these, a row is too large for a piece, or a few are.
    rig.store.piece_bytes = [None, Some(1), None, Some(100)][seed as usize % 4];
    let unique = case.has_key || file.contains("key:");
    let random = StdRng::seed_from_u64(seed);
    let mut writer =
        Writer { random, has_key: case.has_key, unique, leaves_out: case.leaves_out, point: 0, clock: 1 << 40 };
    let (mut model, mut times) = (Model::default(), BTreeMap::new());
    for _ in 0..6 {
        // The whole epoch has happened before any of it is applied, so reads of the source are ahead of the log.
        let mut log = Vec::new();
        for _ in 0..4 {
            let transaction = writer.transaction(&mut rig.source.rows);
            model.record(&transaction, &rig.source.rows, shape, unique);
            times.insert(writer.point, writer.clock);
            log.extend(transaction);
        }
        let mut spool = Vec::new();
        for part in log.chunks(writer.random.random_range(1..20)) {
            if case.spooling {
                spool.extend(rig.shape(part, true).unwrap());
            } else {
                rig.apply(part).unwrap();
            }
        }
        rig.merge(spool).unwrap();
        rig.replica.settle();
        let live =
            rig.store.rows(rig.table).into_iter().filter(|row| rig.plan.deleted_at.is_none_or(|at| row[at].is_none()));
        let live = live.map(|row| row[..rig.plan.width()].to_vec()).collect_vec();
        assert_eq!(live, rig.source.rows.iter().filter_map(shape).sorted().collect_vec(), "seed {seed} of {file}");
    }
    (rig, model, times)
}

fn check_history(rig: &Rig, model: &Model, times: &BTreeMap<u64, Micros>, seed: u64) {
    let width = rig.plan.width();
    let found = rig
        .store
        .rows(table_ref(HISTORY))
        .into_iter()
        .sorted_by_key(|row| (row[0].clone(), row[width].clone().map(ordered)));
    let expected = model.versions.iter().sorted_by_key(|(row, begin, _)| (row[0].clone(), *begin)).collect_vec();
    assert_eq!(found.len(), expected.len(), "seed {seed}");
    let mut used = BTreeMap::new();
    for (found, (row, begin, end)) in found.zip(expected) {
        assert_eq!(found[..width], row[..], "seed {seed}");
        assert_eq!(
            (found[width + 1].is_none(), found[width + 2] == Some("true".into())),
            (end.is_none(), end.is_none())
        );
        for (point, time) in [(Some(*begin), &found[width]), (*end, &found[width + 1])] {
            let Some(point) = point else { continue };
            let time = ordered(time.clone().unwrap());
            assert_eq!(*used.entry(point).or_insert(time), time, "one transaction has two times; seed {seed}");
            assert!((0..100).contains(&(time - times[&point])), "a time is not its commit's; seed {seed}");
        }
    }
    assert!(used.values().tuple_windows().all(|(earlier, later)| earlier < later), "seed {seed}");
}

fn ordered(time: String) -> Micros {
    arrow::compute::kernels::cast_utils::string_to_timestamp_nanos(&time).unwrap() / 1000
}

#[test]
fn netting_fills_left_out_values_along_key_changes_without_reading_the_source() {
    for (transform, seed) in [PLAIN, HASHED, COMPUTED].into_iter().cartesian_product(0..25) {
        let (rig, ..) = run(&Case { transform, options: "", has_key: true, leaves_out: true, spooling: false }, seed);
        assert_eq!(rig.source.reads, 0);
    }
}

fn read_left_out_values(seeds: Range<u64>) {
    for (transform, seed) in READING.into_iter().cartesian_product(seeds) {
        let options = if seed % 3 == 0 { "soft_delete: true\nchanges: true\nhistory: true" } else { "" };
        let (rig, ..) =
            run(&Case { transform, options, has_key: true, leaves_out: true, spooling: seed % 4 == 0 }, seed);
        assert!(rig.source.reads > 0 || seed > 0, "{}", transform.0);
    }
}

#[test]
fn values_that_were_never_stored_come_from_a_source_that_is_ahead_of_the_log() {
    read_left_out_values(0..18);
}

#[test]
fn soft_deletes_changes_and_history_equal_the_model_wherever_transactions_are_split() {
    let transforms = [(PLAIN, true), (HASHED, true), (COMPUTED, true), (FILTERED, false)];
    for ((transform, leaves_out), seed) in transforms.into_iter().cartesian_product(0..20) {
        let options = "soft_delete: true\nchanges: true\nhistory: true";
        let (rig, model, times) = run(&Case { transform, options, has_key: true, leaves_out, spooling: false }, seed);
        assert_eq!(rig.events(), model.events, "seed {seed}");
        check_history(&rig, &model, &times, seed);
        let deleted = rig.store.rows(rig.table).into_iter().filter(|row| row[row.len() - 1].is_some()).collect_vec();
        let expected = model.deleted.values().map(|(row, at)| [&row[..], &[shown(*at)]].concat());
        assert_eq!(deleted, expected.collect_vec(), "seed {seed}");
    }
}

fn expire_partitions(seeds: Range<u64>) {
    for (transform, seed) in EXPIRING.into_iter().cartesian_product(seeds) {
        let has_key = seed % 5 != 0;
        run(&Case { transform, options: EXPIRY, has_key, leaves_out: true, spooling: seed % 4 == 0 }, seed);
    }
}

#[test]
fn rows_move_into_and_out_of_expired_partitions() {
    expire_partitions(0..20);
}

#[test]
fn heavy_more_seeds_of_left_out_values_and_expiry() {
    read_left_out_values(18..100);
    expire_partitions(20..100);
}

#[test]
fn history_alone_equals_the_model() {
    for seed in 0..20 {
        let case =
            Case { transform: PLAIN, options: "history: true", has_key: true, leaves_out: true, spooling: false };
        let (rig, model, times) = run(&case, seed);
        check_history(&rig, &model, &times, seed);
    }
}

#[test]
fn tables_with_no_key_keep_their_duplicates() {
    let narrowed: Transform = ("columns: [n]", |row| Some(row[1..2].to_vec()));
    for (transform, seed) in [PLAIN, FILTERED, narrowed].into_iter().cartesian_product(0..15) {
        let case = Case { transform, options: "changes: true", has_key: false, leaves_out: false, spooling: false };
        let (rig, model, _) = run(&case, seed);
        assert_eq!(rig.events(), model.events, "seed {seed}");
    }
}

#[test]
fn a_named_key_gives_changes_and_history_as_the_sources_own_does() {
    for (transform, seed) in [PLAIN, FILTERED].into_iter().cartesian_product(0..15) {
        let options = "key: [id]\nchanges: true\nhistory: true\nsoft_delete: true";
        let (rig, model, times) =
            run(&Case { transform, options, has_key: false, leaves_out: false, spooling: false }, seed);
        assert_eq!(rig.events(), model.events, "seed {seed}");
        check_history(&rig, &model, &times, seed);
    }
}
