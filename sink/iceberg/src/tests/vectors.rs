//! Deletion vectors, and the upgrade to format version 3.

use std::fs;

use alluvia_model::ErrorKind;

use super::lineage::numbered_rows;
use super::*;

fn rows(ids: std::ops::Range<i64>, partitions: i64) -> Vec<Row> {
    ids.map(|id| [id, id % partitions, 0]).collect()
}

fn summary(site: &Site, key: &str) -> u64 {
    site.metadata().current_snapshot().unwrap().summary.get(key).map_or(0, |count| count.parse().unwrap())
}

fn puffins(site: &Site) -> usize {
    files_under(&site.table_folder()).iter().filter(|path| path.extension().unwrap() == "puffin").count()
}

#[test]
fn an_idle_table_is_upgraded_with_its_data_files_and_its_past_and_cannot_go_back() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &rows(0..9, 3));
    writer.change(&[[4, 1, 7]], &[0, 3]).commit();
    drop(writer);
    let (files, published, before) = (site.data_files(), site.published(), site.metadata());
    assert_eq!(before.next_row_id, None);

    let site = site.restart(VERSION_3);
    let mut writer = site.open();
    assert!(writer.sink().has_changes());
    writer.commit();
    assert!(!writer.sink().has_changes());
    assert_eq!((site.data_files(), site.published()), (files, published));
    let counts = ["added-dvs", "total-delete-files", "total-position-deletes"].map(|key| summary(&site, key));
    assert_eq!((counts, puffins(&site), numbered_rows(&site).len()), ([2, 2, 3], 1, 7));
    let past = site.view().files_at(before.current_snapshot().map(|it| it.snapshot_id)).unwrap();
    assert_eq!(past.iter().map(|file| file.deleted().unwrap().len()).sum::<u64>(), 3);
    drop(writer);
    assert!(!site.sink().has_changes());

    let site = site.restart("format_version: 2");
    let error = Sink::open(site.lease.clone(), &site.cache(), 1 << 20).err().unwrap();
    assert!(error.kind == ErrorKind::Config && error.to_string().contains("cannot go back to 2"), "{error}");
}

#[test]
fn a_table_that_cannot_be_read_is_not_upgraded_to_an_empty_one() {
    let site = Site::new("");
    drop(site.with_table(keyed_spec(), &rows(0..4, 1)));
    let (location, list) = (site.metadata_location(), site.metadata().snapshots[0].manifest_list.clone());
    let intact = fs::read(&list).unwrap();
    fs::write(&list, "torn").unwrap();
    let site = site.restart(VERSION_3);
    site.open().commit();
    assert_eq!(site.metadata_location(), location);

    fs::write(&list, intact).unwrap();
    site.open().commit();
    assert_eq!(numbered_rows(&site).len(), 4);
}

#[test]
fn a_commit_writes_the_vectors_that_changed_and_a_shared_file_stays_until_it_is_mostly_dead() {
    let site = Site::new(&format!("{VERSION_3}\ntime_travel: 0s\ncleanup_after: 0s\nrecluster: false"));
    let (all, mut deleted) = (rows(0..240, 60), Vec::from_iter(0..60));
    let mut writer = site.with_table(keyed_spec(), &all);
    writer.change(&[], &deleted).commit();
    for (ids, written, files) in [(60..61, 1, 2), (61..90, 29, 3), (90..115, 30, 3), (120..121, 1, 3)] {
        deleted.extend(ids.clone());
        writer.change(&[], &Vec::from_iter(ids)).commit();
        assert_eq!((summary(&site, "added-dvs"), summary(&site, "total-delete-files")), (written, 60));
        drop(writer);
        writer = site.open();
        writer.optimize(Effort::Background);
        let expected: Vec<_> = all.iter().filter(|row| !deleted.contains(&row[0])).copied().collect();
        assert_eq!((puffins(&site), site.published(), writer.staged()), (files, expected.clone(), expected));
    }
    let sizes = files_under(&site.table_folder().join("data")).into_iter().map(|path| path.metadata().unwrap().len());
    assert_eq!(site.view().stats().bytes, sizes.sum::<u64>());
}

#[test]
fn every_snapshot_of_a_moved_warehouse_keeps_its_deletes_and_its_row_ids() {
    let site = Site::new("");
    site.with_table(keyed_spec(), &rows(0..12, 3)).change(&[], &[0]).commit();
    let site = site.restart(VERSION_3);
    let mut writer = site.open();
    [[1, 2], [4, 3]].iter().for_each(|ids| writer.change(&[[ids[0] + 20, 0, 0]], ids).commit());
    let deletes = |site: &Site| {
        let of = |id| site.view().files_at(Some(id)).unwrap().iter().map(|it| it.deleted().unwrap().len()).sum::<u64>();
        site.metadata().snapshots.iter().map(|snapshot| of(snapshot.snapshot_id)).collect::<Vec<_>>()
    };
    let numbered = numbered_rows(&site);
    drop((writer, site.lease));

    let folder = tempfile::tempdir().unwrap();
    let warehouse = warehouse_in(folder.path(), "shop", VERSION_3);
    fs::create_dir_all(warehouse.root().parent().unwrap()).unwrap();
    fs::rename(site.warehouse.root(), warehouse.root()).unwrap();
    warehouse.relocate("test").unwrap();
    let site = Site { lease: warehouse.try_lease("test").unwrap().unwrap().into(), warehouse, folder };
    assert_eq!((deletes(&site), numbered_rows(&site)), (vec![0, 1, 1, 3, 5], numbered.clone()));
    site.open().optimize(Effort::Full);
    assert_eq!(numbered_rows(&site), numbered);
}
