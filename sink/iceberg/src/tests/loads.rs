//! Loads into many partitions, and what the optimizer makes of them, by counts of files, commits and bytes.

use itertools::Itertools;
use rand::prelude::*;

use super::*;

const NEXT: TableRef = TableRef { generation: 2, ..TABLE };
const PARTITIONS: usize = 70;
/// Holds a few hundred rows, and so only a few of each partition.
const MEMORY: usize = 48 << 10;

fn scattered(seed: u64, rows: i64) -> Vec<Row> {
    let mut random = StdRng::seed_from_u64(seed);
    (0..rows).map(|id| [id, random.random_range(0..PARTITIONS as i64), random.random()]).collect()
}

fn empty_copy(site: &Site) -> Writer {
    let mut writer = site.open();
    writer.create(NEXT, "t", keyed_spec()).unwrap();
    writer
}

fn load_part(writer: &mut Writer, rows: &[Row]) {
    let mut loader = writer.part_loader(NEXT, MEMORY).unwrap();
    rows.chunks(100).for_each(|rows| loader.push(batch(rows)).unwrap());
    writer.add_loaded(loader.finish().unwrap()).unwrap();
}

fn run_gathers(writer: &mut Writer) -> Vec<crate::Gathered> {
    writer.gathers(NEXT, MEMORY).unwrap().into_iter().map(|gather| gather.run(|| false).unwrap()).collect()
}

fn gather(writer: &mut Writer) {
    run_gathers(writer).into_iter().for_each(|gathered| writer.add_gathered(gathered).unwrap());
    assert!(!writer.has_staged(NEXT));
}

/// Returns the number of files.
fn publish(site: &Site, writer: &mut Writer, rows: &[Row]) -> usize {
    writer.promote(NEXT).unwrap();
    writer.commit();
    assert_eq!(site.published(), rows.iter().copied().sorted().collect_vec());
    let ids = rows.iter().map(|row| row[0]).collect_vec();
    assert_eq!(writer.fetch(NEXT, &keys(&ids), &[0]).unwrap().rows.num_rows(), rows.len());
    let stats = writer.sink().stats("t");
    assert_eq!((stats.spread.partitions, stats.spread.outdated_rows), (PARTITIONS as u64, 0));
    stats.data_files as usize
}

fn data_files(site: &Site) -> BTreeSet<PathBuf> {
    files_under(&site.table_folder().join("data"))
}

#[test]
fn a_copy_in_no_order_that_is_interrupted_gives_each_partition_one_file_and_leaves_no_other() {
    let (site, rows) = (Site::new(""), scattered(1, 6_000));
    let mut writer = empty_copy(&site);
    for (at, part) in rows.chunks(500).enumerate() {
        load_part(&mut writer, part);
        if at % 6 == 5 {
            writer.commit();
            drop(run_gathers(&mut writer));
            drop(writer);
            writer = site.open();
        }
    }
    assert!(data_files(&site).len() < PARTITIONS);
    gather(&mut writer);
    writer.commit();
    drop(writer);
    let mut writer = site.open();
    assert_eq!(publish(&site, &mut writer, &rows), PARTITIONS);
    writer.optimize(Effort::Overdue);
    assert_eq!(data_files(&site).len(), PARTITIONS);
}

#[test]
fn a_copy_in_order_is_mostly_written_once_and_small_parts_add_one_file_to_a_partition() {
    let rows = scattered(2, 4_000).into_iter().sorted_by_key(|row| row[1]).collect_vec();
    for (part_rows, staged_share) in [(2_000, 0.2), (25, 1.0)] {
        let site = Site::new("");
        let mut writer = empty_copy(&site);
        rows.chunks(part_rows).for_each(|part| load_part(&mut writer, part));
        let size = |path: &PathBuf| path.metadata().unwrap().len() as f64;
        let (all, is_staged) = (data_files(&site), |path: &&PathBuf| crate::names::is_staged(path.to_str().unwrap()));
        assert!(all.iter().filter(is_staged).map(size).sum::<f64>() < staged_share * all.iter().map(size).sum::<f64>());
        gather(&mut writer);
        assert!(publish(&site, &mut writer, &rows) <= 2 * PARTITIONS);
    }
}

#[test]
fn one_loader_spills_and_cuts_only_the_partition_that_outgrows_its_memory() {
    let (site, mut rows) = (Site::new(""), scattered(3, 8_000));
    rows.iter_mut().step_by(8).for_each(|row| row[1] = 0);
    let mut writer = empty_copy(&site);
    let mut loader = writer.loader(NEXT, MEMORY).unwrap();
    rows.chunks(100).for_each(|rows| loader.push(batch(rows)).unwrap());
    writer.add_loaded(loader.finish().unwrap()).unwrap();
    let files = publish(&site, &mut writer, &rows);
    assert!((PARTITIONS + 1..PARTITIONS + 8).contains(&files), "{files}");
}

#[test]
fn a_build_keeps_the_changes_that_come_before_and_during_its_gather() {
    let (site, mut rows) = (Site::new(""), scattered(4, 3_000));
    let mut writer = empty_copy(&site);
    writer.stage_deltas(NEXT).unwrap();
    let apply = |writer: &mut Writer, upserts: &[Row], deletes: &[i64]| {
        writer.apply(Delta::new(NEXT, batch(upserts), keys(deletes))).unwrap()
    };
    rows.chunks(300).for_each(|part| apply(&mut writer, part, &[]));
    rows[1_000][1] = 0;
    apply(&mut writer, &rows[1_000..=1_000], &[2_999]);
    let gathered = run_gathers(&mut writer);
    rows[2_000][1] = 1;
    apply(&mut writer, &rows[2_000..=2_000], &(2_600..2_999).collect_vec());
    gathered.into_iter().for_each(|gathered| writer.add_gathered(gathered).unwrap());
    assert!(publish(&site, &mut writer, &rows[..2_600]) <= 2 * PARTITIONS + 1);
}

#[test]
fn a_gather_is_void_once_a_rollback_has_brought_back_rows_that_it_left_out() {
    let (site, rows) = (Site::new(""), scattered(5, 1_000));
    let mut writer = empty_copy(&site);
    load_part(&mut writer, &rows);
    drop(writer.cut());
    writer.apply(Delta::new(NEXT, batch(&[]), keys(&[7]))).unwrap();
    let gathered = run_gathers(&mut writer);
    writer.rollback(NEXT).unwrap();
    gathered.into_iter().for_each(|gathered| writer.add_gathered(gathered).unwrap());
    gather(&mut writer);
    publish(&site, &mut writer, &rows);
}

#[test]
fn the_optimizer_migrates_to_whole_files_and_merges_all_partitions_in_one_commit() {
    let (site, rows) = (Site::new(""), scattered(6, 4_000));
    let mut writer = site.with_table(spec(by_id(), None, &["id"]), &rows[..3_000]);
    writer.evolve(TABLE, keyed_spec(), &[]).unwrap();
    for (more, snapshots) in [(&rows[..0], 2), (&rows[3_000..], 4)] {
        writer.change(more, &[]).commit();
        writer.optimize(Effort::Full);
        assert_eq!(site.metadata().snapshots.len(), snapshots);
        assert_eq!(writer.sink().stats("t").data_files, PARTITIONS as u64);
    }
    assert_eq!(site.published(), rows);
}

#[test]
fn a_new_process_counts_what_the_snapshots_keep_and_then_merges_less() {
    let rows = (0..12_000).map(|id: i64| [id, 0, (id * id).wrapping_mul(0x5851_f42d_4c95_7f2d)]).collect_vec();
    for (time_travel, files) in [("0s", 2), ("7d", 5)] {
        let site = Site::new(&format!("time_travel: {time_travel}"));
        let mut writer = site.with_table(keyed_spec(), &rows);
        (0..8).for_each(|_| writer.change(&rows, &[]).commit());
        drop(writer);
        let mut writer = site.open();
        writer.optimize(Effort::Background);
        writer.sink().set_effort(Effort::Background);
        (0..4).for_each(|id| writer.change(&[[id, 0, 0]], &[]).commit());
        wait_until("the small files are merged or passed over", || {
            writer.commit();
            !writer.sink().is_optimizing()
        });
        assert_eq!(writer.sink().stats("t").data_files, files);
    }
}

#[test]
fn batches_that_are_larger_than_the_buffer_are_staged_too() {
    let (site, rows) = (Site::new(""), scattered(7, 3_000));
    let mut writer = empty_copy(&site);
    let mut loader = writer.part_loader(NEXT, MEMORY).unwrap();
    rows.chunks(600).for_each(|rows| loader.push(batch(rows)).unwrap());
    writer.add_loaded(loader.finish().unwrap()).unwrap();
    gather(&mut writer);
    assert_eq!(publish(&site, &mut writer, &rows), PARTITIONS);
}

#[test]
fn buffers_make_room_for_the_list_of_files_while_it_is_long() {
    const SHARE: usize = 32 << 10;
    let site = Site::new("");
    let writer = site.with_table(keyed_spec(), &scattered(8, 1_000));
    assert_eq!(writer.sink().fit_memory(SHARE), SHARE);
    drop(writer);
    let mut writer = site.open();
    let left = |writer: &Writer, limit| {
        writer.sink().set_memory_limit(limit);
        writer.sink().fit_memory(SHARE)
    };
    assert_eq!([64 << 20, 128 << 10].map(|limit| left(&writer, limit)), [SHARE, SHARE / 2]);
    assert!((SHARE / 2 + 1..SHARE).contains(&left(&writer, 1 << 20)));
    writer.truncate(TABLE).unwrap();
    writer.commit();
    assert_eq!(writer.sink().fit_memory(SHARE), SHARE);
}
