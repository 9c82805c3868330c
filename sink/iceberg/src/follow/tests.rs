use std::collections::BTreeMap;
use std::sync::Arc;

use alluvia_disk::MemoryBudget;
use alluvia_model::{
    Column, ColumnId, ColumnType, Delta, Identity, TableRef, TableSchema, TableSpec, TableStore, keys_of,
};
use arrow::array::AsArray;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::Effort;
use crate::tests::{Row, Site, TABLE, VERSION_3, batch, keyed_spec, rows_of, spec};

fn unique_spec() -> TableSpec {
    changed(keyed_spec(), |schema| schema.unique = vec![vec![ColumnId(1)]])
}

fn changed(mut spec: TableSpec, change: impl FnOnce(&mut TableSchema)) -> TableSpec {
    change(Arc::make_mut(&mut spec.schema));
    spec
}

/// With so little memory that a few dozen rows spill.
fn diff(site: &Site, from: Option<Mark>) -> Diff {
    Diff::new(site.view(), from, &MemoryBudget { scratch: site.cache(), memory_bytes: 4 << 10 }).unwrap()
}

fn changes(diff: &Diff) -> Vec<(Side, Row)> {
    let mut all = Vec::new();
    diff.read(&mut |difference| {
        all.extend(difference.sides.into_iter().zip(rows_of(&difference.rows)));
        Ok(())
    })
    .unwrap();
    all
}

#[test]
fn a_follower_of_random_changes_and_rewrites_gets_each_changed_key_once_and_no_other() {
    let (mut site, mut random) = (Site::new(""), StdRng::seed_from_u64(1));
    let (mut writer, mut pin) = (site.with_table(unique_spec(), &[]), site.warehouse.pin());
    let (mut copy, mut mark) = (BTreeMap::<i64, Row>::new(), diff(&site, None).mark());
    for round in 0..12 {
        if round == 7 {
            drop(writer);
            site = site.restart(VERSION_3);
            (writer, pin) = (site.open(), site.warehouse.pin());
        }
        pin.keep_only(mark.snapshot);
        for _ in 0..random.random_range(1..4) {
            let mut row = |id| (id, [id, random.random_range(0..2), random.random_range(0..2)]);
            let upserts: BTreeMap<_, _> = (0..300).filter(|id| (id + round) % 3 == 0).map(&mut row).collect();
            let deleted: Vec<i64> = (0..20).map(|_| random.random_range(0..300)).collect();
            writer.change(&upserts.into_values().collect::<Vec<_>>(), &deleted).commit();
        }
        match round {
            2 | 3 | 9 => writer.optimize(Effort::Full),
            5 => {
                writer.truncate(TABLE).unwrap();
                writer.change(&[[1, 1, 1]], &[]).commit();
            }
            _ => {}
        }
        let diff = diff(&site, Some(mark));
        let mut changes = changes(&diff).into_iter();
        let before = copy.clone();
        while let Some((side, row)) = changes.next() {
            assert_eq!(copy.get(&row[0]), before.get(&row[0]), "the key came twice");
            match side {
                Side::Added => assert_eq!(copy.insert(row[0], row), None),
                Side::Removed => assert_eq!(copy.remove(&row[0]), Some(row)),
                Side::Replaced => {
                    let (_, new) = changes.next().unwrap();
                    assert_ne!(new, row);
                    assert_eq!(copy.insert(new[0], new), Some(row));
                }
            }
        }
        assert_eq!(copy.values().copied().collect::<Vec<_>>(), site.published());
        mark = diff.mark();
    }
}

#[test]
fn a_key_that_rows_may_share_is_no_row_key() {
    let shared = changed(unique_spec(), |schema| schema.identity = Identity::Key(vec![ColumnId(1), ColumnId(2)]));
    assert_eq!([unique_spec(), keyed_spec(), shared].map(|spec| row_key(&spec.schema)), [Some(vec![0]), None, None]);
}

#[test]
fn a_large_rewrite_is_not_even_read() {
    let site = Site::new("");
    let rows: Vec<Row> = (0..6000).map(|id| [id, 0, 0]).collect();
    let mut writer = site.with_table(unique_spec(), &rows);
    let (mark, files) = (diff(&site, None).mark(), site.view().files().unwrap());
    writer.change(&[[7, 0, 1]], &[]).commit();
    writer.optimize(Effort::Full);
    let rewritten = site.view().files().unwrap();
    assert_ne!(rewritten[0].path(), files[0].path());
    rewritten.iter().for_each(|file| std::fs::write(file.path(), "").unwrap());
    assert_eq!(changes(&diff(&site, Some(mark))), [(Side::Replaced, [7, 0, 0]), (Side::Added, [7, 0, 1])]);
}

#[test]
fn equal_rows_of_a_keyless_table_have_the_keys_that_a_whole_copy_gives_them() {
    let (site, mut random) = (Site::new(""), StdRng::seed_from_u64(2));
    let mut writer = site.with_table(spec(Identity::WholeRow, Some("part"), &["id"]), &[]);
    let apply = |diff: &Diff, copy: &mut BTreeMap<String, Row>| {
        diff.read_numbered(&mut |Difference { rows, sides }| {
            for ((side, row), key) in sides.into_iter().zip(rows_of(&rows)).zip(rows.column(3).as_string::<i32>()) {
                match (side, key.unwrap().to_owned()) {
                    (Side::Added, key) => assert_eq!(copy.insert(key, row), None),
                    (_, key) => assert_eq!(copy.remove(&key), Some(row)),
                }
            }
            Ok(())
        })
        .unwrap();
    };
    let (mut copy, mut mark) = (BTreeMap::new(), None);
    for round in 0..6 {
        let added: Vec<Row> = (0..80).map(|_| [round * 10 + random.random_range(0..30), round % 2, 0]).collect();
        let removed: Vec<Row> = site.published().into_iter().filter(|_| round > 2 && random.random_bool(0.2)).collect();
        let deletes = keys_of(batch(&removed).columns()).unwrap();
        writer.apply(Delta::new(TABLE, batch(&added), deletes)).unwrap();
        writer.commit();
        let (diff, mut whole) = (diff(&site, mark), BTreeMap::new());
        apply(&diff, &mut copy);
        apply(&diff.whole(), &mut whole);
        assert_eq!(copy, whole);
        assert_eq!(whole.len(), site.published().len());
        mark = Some(diff.mark());
    }
}

#[test]
fn a_new_generation_and_an_added_column_cost_what_differs_and_a_rename_costs_the_table() {
    let site = Site::new("");
    let mut writer = site.with_table(unique_spec(), &[[1, 0, 0], [2, 0, 0]]);
    let mark = Some(diff(&site, None).mark());
    let second = TableRef { generation: 2, ..TABLE };
    writer.create(second, "t", unique_spec()).unwrap();
    writer.apply(Delta::new(second, batch(&[[2, 0, 0], [3, 0, 0]]), Vec::new())).unwrap();
    writer.promote(second).unwrap();
    writer.commit();
    let wider = changed(unique_spec(), |schema| schema.columns.push(Column::new(4, "more", ColumnType::Text)));
    writer.evolve(second, wider.clone(), &[]).unwrap();
    writer.commit();
    assert_eq!(changes(&diff(&site, mark)), [(Side::Removed, [1, 0, 0]), (Side::Added, [3, 0, 0])]);

    writer.evolve(second, changed(wider, |schema| schema.columns[2].name = "worth".into()), &[]).unwrap();
    writer.commit();
    assert!(diff(&site, mark).is_whole());
    assert_eq!(changes(&diff(&site, mark)), [(Side::Added, [2, 0, 0]), (Side::Added, [3, 0, 0])]);
}

#[test]
fn a_pin_keeps_a_snapshot_from_thinning_but_not_past_the_window() {
    for (settings, is_kept) in [("", true), ("time_travel: 0s", false)] {
        let site = Site::new(settings);
        let mut writer = site.with_table(unique_spec(), &[]);
        let mut marks = Vec::new();
        let pin = site.warehouse.pin();
        for id in 0..30 {
            writer.change(&[[id, 0, 0]], &[]).commit();
            marks.push(diff(&site, None).mark());
            if id == 5 {
                pin.keep_only(marks.iter().filter_map(|mark| mark.snapshot));
            }
        }
        for (at, mark) in marks[..6].iter().enumerate() {
            let diff = diff(&site, Some(*mark));
            assert_eq!((diff.is_whole(), changes(&diff).len()), if is_kept { (false, 29 - at) } else { (true, 30) });
        }
    }
}
