use std::time::Instant;

use alluvia_model::ColumnType;

use super::*;
use crate::WarehouseConfig;
use crate::files::StoredFile;
use crate::format::{ColumnMetrics, Metrics, Value};
use crate::names::Folders;
use crate::partition::Partition;
use crate::stamp::{Stamp, now_ms};
use crate::tests::{TABLE, by_id, spec};

const ROW_BYTES: u64 = 64;
const LARGE: u64 = 2 << 20;

fn table() -> Version {
    Version::empty(Shape::following(spec(by_id(), None, &["id"]), None, &mut 0).unwrap())
}

const DAY_MS: u64 = 86_400_000;

/// Adds a run of one file, which the planner knows only by its description.
fn add(version: &mut Version, rows: u64, ids: [i128; 2]) -> FileId {
    add_stamped(version, rows, ids, Stamp { grade: Grade::Shaped, ..Stamp::fast() })
}

fn aged(grade: Grade, days: u64) -> Stamp {
    Stamp { grade, written_ms: now_ms() - days * DAY_MS, touched_ms: now_ms() - days * DAY_MS }
}

fn add_stamped(version: &mut Version, rows: u64, ids: [i128; 2], stamp: Stamp) -> FileId {
    let folder = Folders::new("/warehouse".into(), 1, false).of("t");
    let held = folder.data_file(&format!("{}-{stamp}", folder.uuid()), 0);
    held.mark_committed();
    let [lower, upper] = ids.map(|id| Some(Value::Integer(id).encode(&ColumnType::Long)));
    let file = Arc::new(StoredFile {
        vector: None,
        lineage: Default::default(),
        id: FileId::next(),
        held,
        rows,
        bytes: rows * ROW_BYTES,
        partition: Partition { scheme: Arc::default(), values: Vec::new() }.into(),
        sorted_by: version.shape.sorted_by.clone(),
        metrics: Metrics::new(&[(1, ColumnMetrics { lower, upper, ..ColumnMetrics::default() })]),
    });
    version.add(std::slice::from_ref(&file));
    file.id
}

fn jobs(version: &Version, effort: Effort, since: FileId, budget: &mut Budget) -> Vec<Job> {
    jobs_keeping(0, version, effort, since, budget)
}

/// `kept` is what only earlier snapshots have.
fn jobs_keeping(kept: u64, version: &Version, effort: Effort, since: FileId, budget: &mut Budget) -> Vec<Job> {
    let config: WarehouseConfig = alluvia_yaml::from_str("location: here").unwrap();
    let (taken, settings, effort_since) = (&HashSet::new(), config.optimizer(), Some(since));
    budget.update(version, kept);
    Planner {
        table: TABLE,
        version,
        effort,
        effort_since,
        taken,
        awaits_row_ids: false,
        max_runs: 32,
        settings,
        budget: *budget,
    }
    .plan()
}

fn inputs(job: &Job) -> Vec<FileId> {
    match &job.work {
        Work::Merge(runs) => runs.concat(),
        Work::Migrate(files) => files.clone(),
    }
}

/// All files but the first have paid for their rewrites.
fn planned_since(version: &Version, effort: Effort, since: FileId) -> Vec<FileId> {
    let budget = &mut Budget::new(*version.files.keys().next().unwrap());
    jobs(version, effort, since, budget).iter().flat_map(inputs).sorted().collect()
}

fn let_rest(version: &mut Version) {
    version.files.values_mut().for_each(|live| live.changed_at = Instant::now() - QUIET_AFTER);
}

fn planned(version: &Version, effort: Effort) -> Vec<FileId> {
    planned_since(version, effort, FileId::next())
}

#[test]
fn a_few_new_rows_never_rewrite_large_files_even_once_it_is_quiet() {
    let mut version = table();
    for at in 0..8 {
        add(&mut version, LARGE, [at * 100, at * 100 + 100]);
    }
    assert_eq!(planned(&version, Effort::Full), []);
    let small: Vec<_> = (0..4).map(|_| add(&mut version, 100, [0, 800])).collect();
    assert_eq!(planned(&version, Effort::Background), small);
    assert_eq!(planned(&version, Effort::Overdue), []);

    version.files.retain(|id, _| !small[1..].contains(id));
    let_rest(&mut version);
    assert_eq!(planned(&version, Effort::Background), []);
    assert_eq!(planned(&version, Effort::Full).len(), 9);
}

#[test]
fn a_file_is_rewritten_alone_once_enough_of_it_is_deleted() {
    let mut version = table();
    let file = add(&mut version, LARGE, [0, 9]);
    add(&mut version, LARGE, [10, 19]);
    let mut rows = roaring::RoaringBitmap::new();
    for (share, expected) in [(10, vec![]), (4, vec![file])] {
        rows.insert_range(0..(LARGE / share) as u32);
        version.delete(file, &rows);
        assert_eq!(planned(&version, Effort::Background), expected);
    }
}

#[test]
fn full_effort_leaves_what_came_after_it_began() {
    let mut version = table();
    let earlier = [add(&mut version, 10, [0, 9]), add(&mut version, 10, [0, 9])];
    let since = FileId::next();
    add(&mut version, 10, [0, 9]);
    assert_eq!(planned_since(&version, Effort::Full, since), earlier);
}

#[test]
fn a_quiet_partition_is_made_as_good_as_new_until_its_spare_funds_are_spent() {
    let (mut version, mut budget) = (table(), Budget::new(FileId::next()));
    let large = add(&mut version, LARGE, [0, 9]);
    version.delete(large, &(0..LARGE as u32 / 50).collect());
    let all = [large, add(&mut version, LARGE / 50, [0, 9])];
    assert_eq!(planned(&version, Effort::Background), []);
    let_rest(&mut version);
    assert_eq!(planned(&version, Effort::Background), all);

    let affordable = (0..10).filter(|_| {
        let jobs = jobs(&version, Effort::Background, FileId::next(), &mut budget);
        jobs.iter().any(|job| budget.spend(job.funds, job.cost))
    });
    assert_eq!(affordable.count(), 4);
}

#[test]
fn one_deleted_row_has_a_file_rewritten_once_that_file_is_old_and_not_before() {
    let mut version = table();
    let files = [(14, 0), (16, 10), (16, 20)]
        .map(|(days, id)| add_stamped(&mut version, LARGE, [id, id + 9], aged(Grade::Shaped, days)));
    files[..2].iter().for_each(|file| version.delete(*file, &[7].into()));
    assert_eq!(planned(&version, Effort::Background), [files[1]]);
    assert_eq!(planned(&version, Effort::Overdue), [files[1]]);
}

#[test]
fn a_partition_is_recompressed_only_when_all_of_it_is_old_and_only_once() {
    let mut version = table();
    add_stamped(&mut version, LARGE, [0, 9], aged(Grade::LongTerm, 400));
    let due = add_stamped(&mut version, LARGE, [10, 19], aged(Grade::Shaped, 91));
    let found = jobs(&version, Effort::Overdue, FileId::next(), &mut Budget::new(due));
    assert_eq!(found.iter().map(|job| (inputs(job), job.grade)).collect::<Vec<_>>(), [(vec![due], Grade::LongTerm)]);
    add_stamped(&mut version, LARGE, [20, 29], aged(Grade::Shaped, 89));
    assert_eq!(planned(&version, Effort::Background), []);
}

const ALL_IDS: [i128; 2] = [0, 1_000_000];

/// Returns the rows written.
fn carry_out(job: &Job, version: &mut Version, budget: &mut Budget) -> u64 {
    assert!(budget.spend(job.funds, job.cost));
    let inputs = inputs(job);
    let rows: u64 = inputs.iter().map(|id| version.files.remove(id).unwrap().rows()).sum();
    let output = add(version, rows, ALL_IDS);
    version.files.get_mut(&output).unwrap().ingested = inputs[0];
    rows
}

#[test]
fn scattered_updates_with_rests_between_them_leave_under_five_tables_in_the_snapshots() {
    const ROWS: u64 = 200_000;
    let (mut version, mut budget, mut kept) = (table(), Budget::new(FileId::next()), 0);
    add_stamped(&mut version, ROWS, ALL_IDS, Stamp::fast());
    for _ in 0..40 {
        for is_quiet in [false, true, true] {
            if is_quiet {
                let_rest(&mut version);
            }
            for job in jobs_keeping(kept, &version, Effort::Background, FileId::next(), &mut budget) {
                kept += job.cost.replaced;
                carry_out(&job, &mut version, &mut budget);
            }
        }
        for (id, live) in version.files.clone() {
            version.delete(id, &(0..(live.deleted.len() + live.rows() * 12 / 1000) as u32).collect());
        }
        add_stamped(&mut version, ROWS * 12 / 1000, ALL_IDS, Stamp::fast());
    }
    let stored = kept + version.files.values().map(|live| live.file.bytes).sum::<u64>();
    assert!(stored < 9 * ROWS * ROW_BYTES / 2 && version.files.len() <= 16, "{stored}, {}", version.files.len());
}

#[test]
fn a_file_is_purged_however_much_the_snapshots_keep() {
    let mut version = table();
    let file = add_stamped(&mut version, LARGE, [0, 9], aged(Grade::Shaped, 16));
    version.delete(file, &[7].into());
    let found = jobs_keeping(u64::MAX, &version, Effort::Background, FileId::next(), &mut Budget::new(file));
    assert_eq!(found.iter().flat_map(inputs).collect_vec(), [file]);
}

/// Each commit adds rows all over the cluster key to one partition, and deletes some evenly from its files. Returns
/// the most files that it had, and the most rows rewritten for each row ingested at any time.
fn simulate(kept: u64, loaded: u64, added: u64, deleted: u64, commits: u64) -> (usize, f64) {
    let (mut version, ids) = (table(), ALL_IDS);
    let mut budget = Budget::new(add(&mut version, loaded, ids));
    let (mut rewritten, mut most_files, mut amplification) = (0, 0, 0.0);
    for commit in 1..=commits {
        let rows = version.rows();
        for live in version.files.values_mut() {
            let gone = live.deleted.len() + (deleted * live.rows() + commit * 7_919 % rows) / rows;
            Arc::make_mut(&mut live.deleted).insert_range(0..gone.min(live.file.rows - 1) as u32);
            live.changed_at = Instant::now();
        }
        add(&mut version, added, ids);
        for job in jobs_keeping(kept, &version, Effort::Background, FileId::next(), &mut budget) {
            rewritten += carry_out(&job, &mut version, &mut budget);
        }
        most_files = version.files.len().max(most_files);
        amplification = f64::max(amplification, rewritten as f64 / (commit * added) as f64);
    }
    (most_files, amplification)
}

#[test]
fn heavy_steady_ingestion_keeps_few_files_and_rewrites_each_row_under_six_times() {
    // A month that takes only inserts, one that takes updates and deletes, and a large one that takes a trickle.
    for (loaded, added, deleted) in [(1, 2_500, 0), (83_000, 170, 180), (2_000_000, 10, 10)] {
        for kept in [0, u64::MAX] {
            let (files, amplification) = simulate(kept, loaded, added, deleted, 2_000);
            assert!(files <= 48 && amplification < 6.0, "{files} files, {amplification} times");
        }
    }
}
