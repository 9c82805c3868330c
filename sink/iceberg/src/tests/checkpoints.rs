//! A checkpoint that has outgrown its own file.

use std::collections::BTreeMap;

use alluvia_model::ErrorKind;

use super::*;
use crate::names::is_layer;

const IDLE_TABLES: u32 = 70;

fn commit(writer: &mut Writer, parts: impl IntoIterator<Item = (u32, Option<String>)>, is_whole: bool) -> Result<()> {
    let (cut, parts) =
        (writer.cut(), parts.into_iter().map(|(key, text)| (key.to_string(), text.map(Into::into))).collect());
    writer.sink().accept(cut)?;
    writer.sink().seal(StateChange { root: json!(1), parts, is_whole })?.blocking_recv().unwrap()
}

fn text(word: &str) -> Option<String> {
    Some(word.repeat(300))
}

fn checkpoint_files(warehouse: &Warehouse) -> BTreeMap<PathBuf, String> {
    let files = files_under(&warehouse.root().join("_checkpoint")).into_iter();
    files.filter_map(|file| Some((file.clone(), std::fs::read_to_string(file).ok()?))).collect()
}

#[test]
fn a_commit_to_one_of_many_tables_writes_only_its_own_parts_and_all_are_kept_through_cleanup_and_a_move() {
    let site = Site::new("cleanup_after: 0s");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    for id in 2..2 + IDLE_TABLES {
        let table = TableRef { id: TableId(id), generation: 1 };
        writer.create(table, &format!("idle{id}"), keyed_spec()).unwrap();
        writer.promote(table).unwrap();
    }
    commit(&mut writer, (0..1_000).map(|key| (key, text("old"))), true).unwrap();
    assert_eq!(writer.sink().take_written().len(), 1 + IDLE_TABLES as usize);
    for value in 1..=4 {
        let before = checkpoint_files(&site.warehouse);
        commit(writer.change(&[[1, 0, value]], &[]), [(7, text(&value.to_string())), (8, None)], false).unwrap();
        let written = checkpoint_files(&site.warehouse).into_iter().filter(|(file, _)| !before.contains_key(file));
        assert!(written.map(|(_, text)| text.len()).sum::<usize>() < 5_000);
    }
    assert_eq!(writer.sink().take_written(), ["t".to_owned()].into());
    writer.optimize(Effort::Full);
    drop(writer);

    let elsewhere = tempfile::tempdir().unwrap();
    let moved = warehouse_in(elsewhere.path(), "shop", "");
    std::fs::create_dir_all(moved.root().parent().unwrap()).unwrap();
    drop(site.lease);
    std::fs::rename(site.warehouse.root(), moved.root()).unwrap();
    moved.relocate("test").unwrap();
    let checkpoint = moved.checkpoint().unwrap().unwrap();
    assert_eq!(checkpoint.table_names().len(), 1 + IDLE_TABLES as usize);
    assert_eq!(sorted_rows(checkpoint.table("t").unwrap().scan(&[0, 1, 2])), [[1, 0, 4]]);
    let parts = &checkpoint.state.parts;
    assert_eq!((parts.keys().count(), parts.get("7").cloned(), parts.get("9").cloned()), (999, text("4"), text("old")));

    // The commits look at the idle tables in turn.
    let lease = Arc::new(moved.try_lease("test").unwrap().unwrap());
    let site = Site { warehouse: moved, lease, folder: elsewhere };
    let mut writer = site.open();
    writer.commit();
    site.in_catalog("DELETE FROM iceberg_tables WHERE table_name = 'idle2'");
    let failure = (0..2).find_map(|_| writer.try_commit(json!(null)).err());
    assert_eq!(failure.unwrap().kind, ErrorKind::Transient);
    drop(writer);

    // That table is not among the first in turn.
    let mut writer = site.open();
    site.in_catalog("DELETE FROM iceberg_tables WHERE table_name = 't'");
    writer.sink().check_all_tables();
    assert!(writer.sink().has_changes());
    assert_eq!(writer.try_commit(json!(null)).unwrap_err().kind, ErrorKind::Transient);
}

#[test]
fn a_later_checkpoint_reads_only_the_tables_that_were_written() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    let after = |earlier| site.warehouse.checkpoint_after(earlier).unwrap().unwrap();
    let rows = |checkpoint: &crate::Checkpoint| sorted_rows(checkpoint.table("t").unwrap().scan(&[0, 1, 2]));
    let first = after(None);
    writer.change(&[[1, 0, 1]], &[]).commit();
    let second = after(Some(&first));
    writer.commit();
    std::fs::remove_file(&site.pointers()["t"]).unwrap();
    let third = after(Some(&second));
    assert_eq!((third.sequence, rows(&third)), (second.sequence + 1, vec![[1, 0, 1]]));
}

#[test]
fn a_later_checkpoint_reads_no_layer_again_and_loses_what_was_removed() {
    let site = Site::new("");
    let mut writer = site.open();
    commit(&mut writer, (0..700).map(|key| (key, text("old"))), true).unwrap();
    let first = site.warehouse.checkpoint().unwrap().unwrap();
    commit(&mut writer, [(7, text("new")), (8, None)], false).unwrap();
    let layers = checkpoint_files(&site.warehouse).into_keys().filter(|file| is_layer(&file.to_string_lossy()));
    assert!(layers.map(|file| std::fs::remove_file(file).unwrap()).count() > 0);
    let second = site.warehouse.checkpoint_after(Some(&first)).unwrap().unwrap();
    let differences = second.state.parts.differences(&first.state.parts);
    let differences: Vec<_> = differences.iter().map(|it| (it.key.as_str(), it.after.cloned())).collect();
    assert_eq!(differences, [("7", text("new")), ("8", None)]);
}

#[test]
fn an_overridden_part_is_purged_from_its_layer_while_readers_see_whole_checkpoints() {
    let site = Site::new("purge_deleted_after: 0s");
    let mut writer = site.open();
    commit(&mut writer, (0..700).map(|key| (key, text(if key == 3 { "secret" } else { "000" }))), true).unwrap();
    assert!(checkpoint_files(&site.warehouse).keys().any(|file| is_layer(&file.to_string_lossy())));
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| {
            for round in 1..=5 {
                let word = format!("{round:03}");
                commit(&mut writer, [0, 3, 699].map(|key| (key, text(&word))), false).unwrap();
            }
        });
        while !writing.is_finished() {
            let parts = site.warehouse.state().unwrap().parts;
            assert_eq!((parts.keys().count(), parts.get("0")), (700, parts.get("699")));
        }
    });
    assert!(checkpoint_files(&site.warehouse).values().all(|text| !text.contains("secret")));

    let layers = checkpoint_files(&site.warehouse).into_keys().filter(|file| is_layer(&file.to_string_lossy()));
    layers.for_each(|layer| std::fs::remove_file(layer).unwrap());
    assert!(site.warehouse.state().err().unwrap().to_string().contains("restore the warehouse"));
}
