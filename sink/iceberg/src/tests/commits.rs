use alluvia_model::ErrorKind;
use iceberg::spec::{Manifest, ManifestStatus};

use super::*;
use crate::format::read_manifest_list;

const NEXT: TableRef = TableRef { generation: 2, ..TABLE };

fn rows(ids: std::ops::Range<i64>, value: i64) -> Vec<Row> {
    ids.map(|id| [id, id % 2, value]).collect()
}

fn operations(site: &Site) -> Vec<String> {
    site.metadata().snapshots.iter().map(|snapshot| snapshot.summary["operation"].clone()).collect()
}

#[test]
fn rows_deleted_while_their_files_are_rewritten_stay_deleted() {
    let site = Site::new("");
    let mut writer = site.with_table(spec(by_id(), None, &["id"]), &rows(0..10, 0));
    writer.change(&rows(5..15, 1), &[]).commit();
    writer.sink().set_effort(Effort::Full);
    wait_until("the rewrite waits for a seal", || writer.has_changes());
    writer.change(&[[12, 0, 2]], &[0, 1, 2, 3, 4, 7]).commit();
    writer.sink().set_effort(Effort::Off);
    writer.change(&[], &[8]).commit();

    let expected = [[5, 1, 1], [6, 0, 1], [9, 1, 1], [10, 0, 1], [11, 1, 1], [12, 0, 2], [13, 1, 1], [14, 0, 1]];
    assert_eq!(site.published(), expected);
    assert_eq!(operations(&site), ["append", "overwrite", "overwrite", "replace", "delete"]);
}

#[test]
fn seals_that_do_not_wait_for_each_other_land_in_order() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &[]);
    let seal = |value| writer.change(&rows(0..10 - value, value), &[]).seal(json!(value)).unwrap();
    let answers: Vec<_> = (0..10).map(seal).collect();
    answers.into_iter().for_each(|answer| answer.blocking_recv().unwrap().unwrap());
    assert_eq!(site.published(), (0..10).map(|id| [id, id % 2, 9 - id]).collect::<Vec<_>>());
    assert_eq!(site.warehouse.checkpoint().unwrap().unwrap().state.root, 9);
}

#[test]
fn an_idle_commit_touches_only_the_checkpoint_and_leaves_nothing_behind() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &rows(0..4, 0));
    (0..3).for_each(|_| writer.commit());
    let (table, all) = (files_under(&site.table_folder()), files_under(site.folder.path()).len());
    for position in 0..10 {
        assert!(!writer.change(&[], &[99]).has_changes());
        writer.try_commit(json!(position)).unwrap();
    }
    assert_eq!((files_under(&site.table_folder()), files_under(site.folder.path()).len()), (table, all));
}

#[test]
fn manifests_and_delete_files_stay_few_and_entries_keep_their_sequence_numbers() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &rows(0..2_000, 0));
    (0..70).for_each(|commit| writer.change(&rows(commit * 20..commit * 20 + 20, 1), &[]).commit());
    assert!(writer.sink().stats("t").delete_files <= 6);

    let manifests = read_manifest_list(site.metadata().current_snapshot().unwrap()).unwrap();
    assert!(manifests.len() <= 6, "{}", manifests.len());
    let data = manifests.iter().filter(|it| it.content == iceberg::spec::ManifestContentType::Data);
    let parsed = data.map(|it| Manifest::parse_avro(&std::fs::read(&it.manifest_path).unwrap()).unwrap());
    let live = parsed.flat_map(|it| it.into_parts().0).filter(|entry| entry.status != ManifestStatus::Deleted);
    let mut numbers: Vec<_> = live.map(|entry| entry.sequence_number.unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (1..=71).flat_map(|number| [number; 2]).collect::<Vec<_>>());
    serde_json::from_slice::<iceberg::spec::TableMetadata>(&std::fs::read(site.metadata_location()).unwrap()).unwrap();
}

#[test]
fn an_unpublished_generation_keeps_only_its_loaded_files_across_a_restart() {
    let site = Site::new("time_travel: 0s\ncleanup_after: 0s");
    let mut writer = site.with_table(keyed_spec(), &rows(0..2, 0));
    writer.create(NEXT, "t", keyed_spec()).unwrap();
    let mut loader = writer.loader(NEXT, 1 << 20).unwrap();
    loader.push(batch(&rows(10..14, 1))).unwrap();
    writer.add_loaded(loader.finish().unwrap()).unwrap();
    writer.apply(Delta::new(NEXT, batch(&rows(20..22, 2)), keys(&[10, 12]))).unwrap();
    writer.commit();
    drop(writer);

    let mut writer = site.open();
    writer.optimize(Effort::Full);
    assert_eq!(site.published(), rows(0..2, 0));
    writer.promote(NEXT).unwrap();
    writer.commit();
    assert_eq!((site.published(), writer.generations()), (rows(10..14, 1), [NEXT].into()));
}

#[test]
fn a_copy_that_lost_a_file_to_another_engines_orphan_removal_is_never_published() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &rows(0..2, 0));
    let published = files_under(&site.table_folder().join("data"));
    writer.create(NEXT, "t", keyed_spec()).unwrap();
    let mut loader = writer.loader(NEXT, 1 << 20).unwrap();
    loader.push(batch(&rows(10..14, 1))).unwrap();
    writer.add_loaded(loader.finish().unwrap()).unwrap();
    writer.commit();
    let all = files_under(&site.table_folder().join("data"));
    std::fs::remove_file(all.difference(&published).next().unwrap()).unwrap();

    writer.promote(NEXT).unwrap();
    assert_eq!(writer.try_commit(json!(null)).unwrap_err().kind, ErrorKind::Transient);
    drop(writer);
    assert_eq!(site.open().damage(NEXT).unwrap().kind, ErrorKind::Recopy);
    assert_eq!(site.published(), rows(0..2, 0));
}

#[test]
fn progress_that_is_named_as_metadata_gets_another_name_at_the_first_commit() {
    let site = Site::new("");
    let mut writer = site.open();
    writer.create(TABLE, "t", keyed_spec()).unwrap();
    writer.commit();
    drop(writer);
    let named = |suffix: &str| {
        let files = files_under(&site.table_folder()).into_iter().map(|file| file.display().to_string());
        files.filter(|file| file.ends_with(suffix)).collect::<Vec<_>>()
    };
    assert_eq!(named(".metadata.json"), [""; 0]);

    let progress = named(".progress").remove(0);
    let exposed = progress.replace("/metadata/", "/metadata/00007-").replace(".progress", ".metadata.json");
    std::fs::rename(&progress, &exposed).unwrap();
    let checkpoint = site.pointers().remove("_checkpoint").unwrap();
    let mut metadata = TableMetadata::read(&checkpoint).unwrap();
    metadata.properties.values_mut().for_each(|value| *value = value.replace(&progress, &exposed));
    std::fs::write(&checkpoint, metadata.encode().unwrap()).unwrap();
    let mut writer = site.open();
    assert!(writer.damage(TABLE).is_none() && writer.sink().has_changes());
    writer.commit();
    assert_eq!((named(".metadata.json").len(), named(".progress").len()), (0, 1));
}

#[test]
fn a_commit_that_fails_publishes_nothing_and_leaves_no_files() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &rows(0..4, 0));
    let before = files_under(&site.table_folder());
    site.in_catalog(
        "CREATE TRIGGER full BEFORE UPDATE ON iceberg_tables WHEN new.table_name = 't'
         BEGIN SELECT raise(FAIL, 'disk full'); END",
    );
    let error = writer.change(&rows(2..6, 1), &[]).try_commit(json!("lost")).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Transient);
    site.in_catalog("DROP TRIGGER full");
    assert_eq!(writer.try_commit(json!("later")), Err(error));
    drop(writer);

    assert_eq!(files_under(&site.table_folder()), before);
    assert_eq!(site.warehouse.checkpoint().unwrap().unwrap().state.root, json!(null));
    assert_eq!(site.open().staged(), rows(0..4, 0));
}

#[test]
fn a_table_that_another_engine_rolled_back_is_taken_as_it_now_is() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &rows(0..4, 0));
    writer.change(&rows(2..6, 1), &[0]).commit();
    site.in_catalog("UPDATE iceberg_tables SET metadata_location = previous_metadata_location WHERE table_name = 't'");
    assert_eq!(writer.try_commit(json!(null)).unwrap_err().kind, ErrorKind::Transient);
    drop(writer);

    site.open().change(&[[0, 0, 7]], &[3, 5]).commit();
    assert_eq!(site.published(), [[0, 0, 7], [1, 1, 0], [2, 0, 0]]);
}

#[test]
fn a_table_whose_files_are_lost_asks_for_a_copy_and_can_be_replaced() {
    let site = Site::new("");
    drop(site.with_table(keyed_spec(), &rows(0..4, 0)));
    std::fs::remove_dir_all(site.table_folder()).unwrap();
    let mut writer = site.open();
    assert_eq!(writer.damage(TABLE).unwrap().kind, ErrorKind::Recopy);
    assert_eq!(writer.truncate(TABLE).unwrap_err().kind, ErrorKind::Recopy);
    writer.commit();
    writer.create(NEXT, "t", keyed_spec()).unwrap();
    writer.apply(Delta::new(NEXT, batch(&rows(0..4, 1)), Vec::new())).unwrap();
    writer.promote(NEXT).unwrap();
    writer.commit();
    assert_eq!(site.published(), rows(0..4, 1));
}

#[test]
fn a_table_that_the_pipeline_did_not_make_is_not_overwritten() {
    let site = Site::new("");
    site.in_catalog("INSERT INTO iceberg_tables VALUES ('alluvia', 'shop', 't', '/elsewhere', NULL, 'TABLE')");
    assert_eq!(site.open().create(TABLE, "t", keyed_spec()).unwrap_err().kind, ErrorKind::Table);
}

#[test]
fn deleting_a_whole_row_that_is_not_there_asks_for_a_copy_and_changes_nothing() {
    let (site, spec) = (Site::new(""), spec(Identity::WholeRow, None, &[]));
    let mut writer = site.with_table(spec.clone(), &[[1, 1, 1]]);
    let deletes = spec.schema.keys(&batch(&[[1, 1, 1], [1, 1, 1]])).unwrap();
    let error = writer.apply(Delta::new(TABLE, batch(&[[2, 2, 2]]), deletes)).unwrap_err();
    assert_eq!((error.kind, writer.staged()), (ErrorKind::Recopy, vec![[1, 1, 1]]));
}

#[test]
fn a_default_reaches_stored_rows_and_their_keys_unless_it_is_rolled_back() {
    let (site, wide) = (Site::new(""), spec(Identity::WholeRow, Some("part"), &[]));
    let mut narrow = wide.clone();
    Arc::make_mut(&mut narrow.schema).columns.pop();
    let mut writer = site.with_table(wide.clone(), &rows(0..3, 0));
    let add_value = |writer: &mut Writer, value: i64| {
        writer.evolve(TABLE, narrow.clone(), &[]).unwrap();
        writer.evolve(TABLE, wide.clone(), &[(ColumnId(3), Arc::new(Int64Array::from(vec![value])))]).unwrap();
    };
    add_value(&mut writer, 6);
    writer.rollback(TABLE).unwrap();
    assert_eq!(writer.staged(), rows(0..3, 0));

    add_value(&mut writer, 7);
    let deletes = wide.schema.keys(&batch(&[[2, 0, 7]])).unwrap();
    writer.apply(Delta::new(TABLE, batch(&[]), deletes)).unwrap();
    writer.commit();
    assert_eq!(site.published(), rows(0..2, 7));
}

#[test]
fn a_moved_warehouse_and_a_lost_catalog_are_refused() {
    let site = Site::new("");
    drop(site.with_table(keyed_spec(), &rows(0..4, 0)));
    let elsewhere = tempfile::tempdir().unwrap();
    let (from, to) = (site.folder.path().join("warehouse"), elsewhere.path().join("warehouse"));
    std::fs::rename(&from, &to).unwrap();
    let moved = warehouse_in(elsewhere.path(), "shop", "");
    assert!(moved.checkpoint().err().unwrap().to_string().contains("alluvia relocate"));
    std::os::unix::fs::symlink(&to, &from).unwrap();
    assert_eq!(moved.checkpoint().unwrap().unwrap().table_names(), ["t"]);

    std::fs::remove_file(moved.place.catalog_path()).unwrap();
    assert!(moved.checkpoint().err().unwrap().to_string().contains("alluvia relocate"));
}

#[test]
fn a_copy_under_another_name_needs_none_of_the_originals_files_once_it_is_relocated() {
    let site = Site::new("");
    site.with_table(keyed_spec(), &rows(0..4, 0)).change(&[], &[1]).commit();
    let copy = warehouse_in(site.folder.path(), "copy", "");
    for file in files_under(&site.warehouse.root()) {
        let target = copy.root().join(file.strip_prefix(site.warehouse.root()).unwrap());
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::copy(&file, target).unwrap();
    }
    copy.relocate("test").unwrap();
    std::fs::remove_dir_all(site.table_folder()).unwrap();
    let table = copy.checkpoint().unwrap().unwrap().table("t").unwrap();
    assert_eq!(sorted_rows(table.scan(&[0, 1, 2])), [[0, 0, 0], [2, 0, 0], [3, 1, 0]]);
}

#[test]
fn a_version_hint_that_cannot_be_written_fails_no_commit_or_start_and_is_written_later() {
    let site = Site::new("");
    drop(site.with_table(keyed_spec(), &[[1, 0, 0]]));
    let hint = site.table_folder().join("metadata/version-hint.text");
    std::fs::remove_file(&hint).and_then(|()| std::fs::create_dir(&hint)).unwrap();
    let mut writer = site.open();
    writer.change(&[[1, 0, 1]], &[]).commit();
    assert_eq!(site.published(), [[1, 0, 1]]);

    std::fs::remove_dir(&hint).unwrap();
    wait_until("a commit is due", || writer.sink().has_changes());
    writer.commit();
    assert!(site.metadata_location().ends_with(&format!("/{}.metadata.json", std::fs::read_to_string(hint).unwrap())));
    assert!(!writer.sink().has_changes());
}
