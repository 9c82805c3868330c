use std::fs;

use super::*;
use crate::names::Folders;

const AT_ONCE: &str = "time_travel: 0s\ncleanup_after: 0s";

fn data_files(site: &Site) -> BTreeSet<PathBuf> {
    files_under(&site.table_folder().join("data"))
}

/// What the holder of `lease_token` leaves if it is killed before its commit.
fn leftover(site: &Site, lease_token: u64) -> PathBuf {
    let folder = Folders::new(site.lease.root.clone(), lease_token, false).of("t");
    let path = PathBuf::from(folder.data_file(&folder.uuid(), 0).location());
    fs::write(&path, "torn").unwrap();
    path
}

#[test]
fn leftovers_go_but_not_foreign_staged_or_scanned_files_nor_a_successors() {
    let site = Site::new(AT_ONCE);
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    let scan = writer.scan(TABLE, &[0, 1, 2]);
    writer.change(&[[1, 0, 1]], &[]).commit();
    let mut loader = writer.part_loader(TABLE, 0).unwrap();
    (2..4).for_each(|id| loader.push(batch(&[[id, 0, 0]])).unwrap());
    fs::write(site.table_folder().join(format!("data/{}-0.parquet", uuid::Uuid::new_v4())), "foreign").unwrap();
    leftover(&site, site.lease.token + 1);
    let spared = data_files(&site);
    leftover(&site, site.lease.token);

    writer.optimize(Effort::Full);
    assert_eq!(data_files(&site), spared);
    assert_eq!(sorted_rows(scan), [[1, 0, 0]]);
    drop(loader);
    writer.optimize(Effort::Full);
    // The scanned file goes, and the loader's two.
    assert_eq!(data_files(&site).len(), spared.len() - 3);
}

#[test]
fn the_grace_period_runs_on_across_a_restart() {
    let site = Site::new("time_travel: 0s\ncleanup_after: 1h");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    let reader = site.view();
    writer.change(&[[1, 0, 1]], &[]).optimize(Effort::Full);
    drop(writer);
    site.open().optimize(Effort::Full);
    assert_eq!(sorted_rows(reader.scan(&[0, 1, 2])), [[1, 0, 0]]);

    for list in files_under(&site.table_folder()).iter().filter(|it| it.extension().unwrap() == "unreferenced") {
        let (ms, rest) = list.file_name().unwrap().to_str().unwrap().split_once('-').unwrap();
        fs::rename(list, list.with_file_name(format!("{}-{rest}", ms.parse::<i64>().unwrap() - 3_600_000))).unwrap();
    }
    site.open().optimize(Effort::Full);
    assert_eq!((data_files(&site).len(), site.published()), (1, vec![[1, 0, 1]]));
}

#[test]
fn a_list_that_a_wrong_clock_dated_ahead_is_made_anew() {
    let site = Site::new("time_travel: 0s\ncleanup_after: 1h");
    site.with_table(keyed_spec(), &[[1, 0, 0]]).change(&[[1, 0, 1]], &[]).optimize(Effort::Full);
    let lists = || files_under(&site.table_folder()).into_iter().filter(|it| it.extension().unwrap() == "unreferenced");
    let name = |list: &Path| list.file_name().unwrap().to_str().unwrap().to_owned();
    lists().for_each(|list| fs::rename(&list, list.with_file_name(format!("9{}", name(&list)))).unwrap());
    site.open().optimize(Effort::Full);
    assert!(lists().count() > 0 && lists().all(|list| !name(&list).starts_with('9')));
    assert_eq!(data_files(&site).len(), 2);
}

#[test]
fn the_files_of_snapshots_within_time_travel_stay() {
    let site = Site::new("cleanup_after: 0s");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    let earlier = site.view();
    writer.change(&[[1, 0, 1]], &[]).optimize(Effort::Full);
    assert_eq!(sorted_rows(earlier.scan(&[0, 1, 2])), [[1, 0, 0]]);
}

#[test]
fn a_fenced_writer_removes_nothing() {
    let site = Site::new(AT_ONCE);
    let writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    let leftover = leftover(&site, site.lease.token);
    site.in_catalog("UPDATE alluvia_leases SET token = token + 1");
    writer.sink().set_effort(Effort::Full);
    wait_until("the sweep ends", || !writer.sink().is_optimizing());
    assert_eq!(writer.sink().take_optimizer_failure().unwrap().kind, alluvia_model::ErrorKind::Fenced);
    assert!(leftover.exists());
}

#[test]
fn a_table_that_another_engine_renamed_keeps_its_files() {
    let site = Site::new(AT_ONCE);
    drop(site.with_table(keyed_spec(), &[[1, 0, 0]]));
    let files = data_files(&site);
    site.in_catalog("UPDATE iceberg_tables SET table_name = 'archive' WHERE table_name = 't'");
    let (mut writer, next) = (site.open(), TableRef { generation: 2, ..TABLE });
    writer.create(next, "t", keyed_spec()).unwrap();
    writer.promote(next).unwrap();
    writer.commit();
    writer.optimize(Effort::Full);
    assert_eq!(data_files(&site), files);
}
