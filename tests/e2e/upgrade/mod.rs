//! Warehouses that a release wrote, which every later build must open whole and carry on from.
//!
//! `format-N/SOURCE.tar.xz` has a pipeline file, its warehouse and caches, the rows that were read from them at the time,
//! and the data folder of the stopped source, with changes waiting in its log. These files are never edited.
//! [`heavy_recipe`] says how to make those of a new format.

mod append_only;
mod archive;
mod columns;
mod dataset;
mod heavy_recipe;
mod heavy_rest;
mod numbers_and_sql;
mod rows;
mod source;
mod story;

use std::collections::BTreeMap;
use std::fs;

use self::archive::Folder;
use self::rows::{Stored, lines};
use self::source::{Kind, Server};
use crate::support::{Pipeline, Several};

/// Each format that a release has written.
const FORMATS: [&str; 1] = ["1"];

fn opens_every_format(kind: Kind) {
    for format in FORMATS {
        let folder = Folder::lock(format, kind);
        folder.unpack(&folder.archive());
        assert_carries_on(&folder, kind);
    }
}

#[test]
fn a_released_warehouse_of_postgres_carries_on_and_so_does_its_target() {
    opens_every_format(Kind::Postgres);
}

#[test]
fn a_released_warehouse_of_mysql_carries_on() {
    opens_every_format(Kind::Mysql);
}

#[test]
fn a_released_warehouse_of_mariadb_carries_on() {
    opens_every_format(Kind::Mariadb);
}

/// It needs a broker of its own, as the position has the ids of the cluster and of the topics.
#[test]
fn heavy_a_released_warehouse_of_kafka_carries_on_and_so_does_its_target() {
    opens_every_format(Kind::Kafka);
}

#[test]
fn a_released_warehouse_moves_from_source_to_sources_with_no_copy() {
    let folder = Folder::lock(FORMATS[0], Kind::Postgres);
    folder.unpack(&folder.archive());
    let server = Server::open(Kind::Postgres, &folder.source());
    let (pipeline, Server::Postgres(pg)) = (folder.pipeline(&server), &server) else { panic!("it is not Postgres") };
    let bigquery = dataset::restore(&folder.dataset());
    pipeline.set_env("BIGQUERY", &bigquery.url());

    let file = fs::read_to_string(folder.file()).unwrap();
    let part = |from: &str, to: &str| &file[file.find(from).unwrap()..file.find(to).unwrap()];
    let (tables, source) = (part("tables:\n", "targets:"), part("source:\n", "commit_interval:"));
    let moved: String = tables.lines().map(|line| format!("    {line}\n")).collect();
    let sources = format!("sources:\n  main:\n    type: postgres\n    url: ${{MAIN_URL}}\n{moved}");
    Several::default().with("main", pg.clone()).feed(&pipeline);
    pipeline.configure(&file.replace(tables, "").replace(source, &sources));

    for changes in [story::NEW, story::LAST] {
        server.apply(changes);
        pipeline.once().never_says("copying").never_says("sending the whole table");
    }
    assert_story(&pipeline);
    assert_eq!(pg.value("select count(*) from pg_replication_slots"), "1");
    pipeline.cli(&["verify"]).ok();
}

fn assert_carries_on(folder: &Folder, kind: Kind) {
    let server = Server::open(kind, &folder.source());
    let pipeline = folder.pipeline(&server);
    let bigquery = folder.dataset().exists().then(|| dataset::restore(&folder.dataset()));
    bigquery.iter().for_each(|bigquery| pipeline.set_env("BIGQUERY", &bigquery.url()));
    let stored: BTreeMap<String, Stored> = serde_json::from_slice(&fs::read(folder.rows()).unwrap()).unwrap();
    let run = || {
        // A table of changes or history has no state of its own, so the log is what shows a copy of any kind.
        pipeline.once().never_says("copying").never_says("sending the whole table");
        stored.iter().for_each(|(table, stored)| stored.assert_lasts(&pipeline, table, table == story::VIEW));
    };

    // Commands that only read take the warehouse as the release left it.
    for (table, stored) in &stored {
        assert_eq!(pipeline.query(&format!("select * from {table}")).len(), stored.rows.len(), "{table}");
    }
    pipeline.cli(&["check"]).ok();

    server.apply(story::NEW);
    run();
    assert_eq!(lines(&pipeline, "select _op, id from customers_changes order by _seq").last().unwrap(), "update 2");

    // What the caches held is also in the warehouse, and the release's files can be rewritten.
    fs::remove_dir_all(folder.state_dir()).unwrap();
    server.apply(story::LAST);
    pipeline.cli(&["optimize"]).ok();
    run();
    assert_story(&pipeline);
    bigquery.iter().for_each(|bigquery| bigquery.assert_matches(&pipeline, "items", "table items"));
    pipeline.cli(&["verify"]).ok();
}

fn assert_story(pipeline: &Pipeline) {
    for (query, expected) in story::OUTCOME {
        assert_eq!(lines(pipeline, query).join(", "), *expected, "{query}");
    }
}
