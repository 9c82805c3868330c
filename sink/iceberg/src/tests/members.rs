//! Several writers on one sink, and tables that are merged from their generations.

use std::sync::Arc;

use alluvia_model::{
    Column, ColumnId, ColumnType, Delta, Layout, TableId, TableRef, TableSchema, TableSpec, TableStore,
};
use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;
use itertools::Itertools;
use rand::prelude::*;

use super::{Row, Site, VERSION_3, batch, by_id, keys, spec};
use crate::{Effort, Sink, Writer};

const A: TableRef = TableRef { id: TableId(1), generation: 1 };
const B: TableRef = TableRef { id: TableId(2), generation: 1 };

/// The members share one partition, so that the optimizer could mix their files.
fn member_spec() -> TableSpec {
    let TableSpec { schema, layout } = spec(by_id(), None, &["id"]);
    TableSpec { schema, layout: Layout { origin: vec![("shard".to_owned(), "one".to_owned())], ..layout } }
}

fn with_value_as(column: Column) -> TableSpec {
    let mut schema = TableSchema::clone(&member_spec().schema);
    schema.columns[2] = column;
    TableSpec { schema: Arc::new(schema), ..member_spec() }
}

fn writer_of(sink: &Sink, table: TableRef) -> Writer {
    Writer::open(sink, 128 << 10, |it| it.id == table.id).unwrap()
}

fn member(sink: &Sink, table: TableRef, rows: &[Row]) -> Writer {
    let mut writer = writer_of(sink, table);
    writer.create(table, "t", member_spec()).unwrap();
    writer.promote(table).unwrap();
    change(&mut writer, table, rows, &[]);
    writer.commit();
    writer
}

fn change(writer: &mut Writer, table: TableRef, upserts: &[Row], deleted: &[i64]) {
    writer.apply(Delta::new(table, batch(upserts), keys(deleted))).unwrap();
}

/// Each row as `name=value` for its columns that are not NULL.
fn named_rows(site: &Site) -> Vec<String> {
    let view = site.view();
    let schema = view.spec().schema.clone();
    let batches: Vec<RecordBatch> =
        view.scan(&Vec::from_iter(0..schema.columns.len())).unwrap().map(Result::unwrap).collect();
    let all = concat_batches(&schema.arrow(), &batches).unwrap();
    let texts: Vec<_> = all.columns().iter().map(|column| cast(column, &DataType::Utf8).unwrap()).collect();
    let row = |row| {
        let known = schema.columns.iter().zip(&texts).filter(|(_, text)| text.is_valid(row));
        known
            .map(|(column, text)| format!("{}={}", column.name, text.as_string::<i32>().value(row)))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let mut rows: Vec<_> = (0..all.num_rows()).map(row).collect();
    rows.sort();
    rows
}

#[test]
fn a_member_changes_its_own_rows_only_though_keys_repeat() {
    let site = Site::new("");
    let sink = site.sink();
    let (mut a, mut b) = (member(&sink, A, &[[1, 1, 10], [2, 1, 20]]), member(&sink, B, &[[1, 2, 30], [2, 2, 40]]));
    change(&mut a, A, &[[1, 1, 11]], &[2]);
    a.commit();
    assert_eq!(site.published(), [[1, 1, 11], [1, 2, 30], [2, 2, 40]]);
    b.truncate(B).unwrap();
    b.commit();
    assert_eq!(site.published(), [[1, 1, 11]]);
}

#[test]
fn a_commit_takes_nothing_that_another_writer_has_yet_to_cut() {
    let site = Site::new("");
    let sink = site.sink();
    let (mut a, mut b) = (member(&sink, A, &[[1, 1, 10]]), member(&sink, B, &[[1, 2, 30]]));
    change(&mut b, B, &[[1, 2, 31]], &[]);
    change(&mut a, A, &[[1, 1, 11]], &[]);
    a.commit();
    assert_eq!(site.published(), [[1, 1, 11], [1, 2, 30]]);

    drop(b);
    let mut b = writer_of(&sink, B);
    change(&mut b, B, &[[2, 2, 40]], &[]);
    b.commit();
    assert_eq!(site.published(), [[1, 1, 11], [1, 2, 30], [2, 2, 40]]);
}

#[test]
fn members_keep_their_rows_through_the_optimizer_and_a_restart_without_the_cache() {
    ["", VERSION_3].into_iter().for_each(|settings| optimize_and_restart(&Site::new(settings)));
}

fn optimize_and_restart(site: &Site) {
    let sink = site.sink();
    drop((member(&sink, A, &[]), member(&sink, B, &[])));
    let mut both = Writer::open(&sink, 128 << 10, |_| true).unwrap();
    for id in 0..12 {
        change(&mut both, A, &[[id % 4, 1, id]], &[]);
        change(&mut both, B, &[[id % 4, 2, id]], &[]);
        both.commit();
    }
    both.optimize(Effort::Full);
    assert_eq!(site.view().stats().data_files, 2);
    drop((both, sink));
    std::fs::remove_dir_all(site.cache()).unwrap();

    let mut b = writer_of(&site.sink(), B);
    change(&mut b, B, &[], &[0, 1, 2]);
    b.commit();
    assert_eq!(site.published(), [[0, 1, 8], [1, 1, 9], [2, 1, 10], [3, 1, 11], [3, 2, 11]]);
}

#[test]
fn a_new_generation_replaces_its_own_member_only() {
    let site = Site::new("");
    let sink = site.sink();
    let (mut a, _b) = (member(&sink, A, &[[1, 1, 10]]), member(&sink, B, &[[1, 2, 30]]));
    let next = TableRef { generation: 2, ..A };
    a.create(next, "t", member_spec()).unwrap();
    change(&mut a, next, &[[5, 1, 50]], &[]);
    a.commit();
    assert_eq!(site.published(), [[1, 1, 10], [1, 2, 30]]);
    a.promote(next).unwrap();
    a.commit();
    assert_eq!(site.published(), [[1, 2, 30], [5, 1, 50]]);
}

#[test]
fn a_rename_that_reaches_the_members_one_by_one_keeps_every_value() {
    let site = Site::new("");
    let sink = site.sink();
    let (mut a, mut b) = (member(&sink, A, &[[1, 1, 10]]), member(&sink, B, &[[1, 2, 30]]));
    let renamed = with_value_as(Column::new(3, "amount", ColumnType::Long));
    a.evolve(A, renamed.clone(), &[]).unwrap();
    a.commit();
    assert_eq!(named_rows(&site), ["id=1 part=1 amount=10", "id=1 part=2 value=30"]);
    b.evolve(B, renamed, &[]).unwrap();
    b.commit();
    assert_eq!(named_rows(&site), ["id=1 part=1 amount=10", "id=1 part=2 amount=30"]);
    assert_eq!(site.view().spec().schema.columns.len(), 3);
}

#[test]
fn a_column_that_one_member_drops_and_adds_again_is_null_in_its_rows() {
    let site = Site::new("");
    let sink = site.sink();
    let (mut a, _b) = (member(&sink, A, &[[1, 1, 10]]), member(&sink, B, &[[1, 2, 30]]));
    a.evolve(A, with_value_as(Column::new(4, "value", ColumnType::Long)), &[]).unwrap();
    a.commit();
    assert_eq!(named_rows(&site), ["id=1 part=1", "id=1 part=2 value=30"]);
}

/// Each column that is added has the default 7, or none. Names come back, so a member meets fields that it once had.
#[test]
fn a_member_shows_its_own_values_alone_however_its_columns_change_during_a_conversion() {
    for seed in 0..8 {
        let (site, mut random) = (Site::new(["", VERSION_3][seed as usize % 2]), StdRng::seed_from_u64(seed));
        // It keeps every name in the merged table, so a field that the other's files still had would show.
        let (mut other, mut schema) =
            (member(&site.sink(), B, &[[2, 2, 20]]), TableSchema::clone(&member_spec().schema));
        schema.columns.extend((16..).zip(["x", "y", "z"]).map(|(id, name)| Column::new(id, name, ColumnType::Long)));
        other.evolve(B, TableSpec { schema: Arc::new(schema), ..member_spec() }, &[]).unwrap();
        other.commit();
        drop(other);
        let mut writer = member(&site.sink(), A, &[[1, 1, 10]]);
        let mut extras: Vec<(Column, Option<i64>)> = Vec::new();
        let mut shown = named_rows(&site);
        for id in 20..40 {
            let (name, mut defaults) = (*["x", "y", "z"].choose(&mut random).unwrap(), Vec::new());
            match extras.iter().position(|(column, _)| column.name == name) {
                Some(at) => drop(extras.remove(at)),
                None if !extras.is_empty() && random.random_bool(0.5) => name.clone_into(&mut extras[0].0.name),
                None => {
                    let default = random.random_bool(0.5).then_some(7);
                    defaults.push((ColumnId(id), Arc::new(Int64Array::from(vec![default])) as _));
                    extras.push((Column::new(id, name, ColumnType::Long), default));
                }
            }
            let mut schema = TableSchema::clone(&member_spec().schema);
            schema.columns.extend(extras.iter().map(|(column, _)| column.clone()));
            let spec = TableSpec { schema: Arc::new(schema), ..member_spec() };
            if !writer.evolve_later(A, spec.clone(), &defaults, &[]).unwrap() {
                writer.evolve(A, spec, &defaults).unwrap();
            }
            if let Some(job) = writer.next_conversion(A, 128 << 10).filter(|_| random.random_bool(0.4)) {
                writer.add_gathered(job.run(|| false).unwrap()).unwrap();
            }
            if random.random_bool(0.5) {
                writer.end_conversion(A).unwrap();
            }
            writer.commit();
            if !writer.is_converting(A) {
                let values = extras.iter().filter_map(|(column, value)| Some(format!("{}={}", column.name, (*value)?)));
                shown[0] = values.chain(["id=1 part=1 value=10".to_owned()]).join(" ");
            }
            let in_order =
                |rows: &[String]| rows.iter().map(|row| row.split(' ').sorted().join(" ")).sorted().collect_vec();
            assert_eq!(in_order(&named_rows(&site)), in_order(&shown), "seed {seed}, column {id}");
            if random.random_bool(0.2) {
                drop(writer);
                writer = writer_of(&site.sink(), A);
            }
        }
    }
}
