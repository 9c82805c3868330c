//! What each column is in the source, as it is stored with the table for SQL to go by.

use alluvia_model::SourceType::{self, *};

use super::generations;
use crate::support::{Pipeline, Postgres};

/// From the table's spec in the checkpoint.
#[track_caller]
pub fn source_types(pipeline: &Pipeline, table: &str) -> Vec<SourceType> {
    let parts = pipeline.pyiceberg("_checkpoint", PARTS);
    let record: serde_json::Value =
        serde_json::from_str(parts[format!("alluvia.part.table/{table}")].as_str().unwrap()).unwrap();
    let spec: alluvia_model::TableSpec = serde_json::from_value(record["spec"].clone()).unwrap();
    spec.schema.columns.iter().map(|column| column.source_type.clone()).collect()
}

const PARTS: &str = "
    import json, pathlib
    folder, result = pathlib.Path(table.metadata_location).parent, {}
    for layer in json.loads(table.properties['alluvia.checkpoint'])['layers']:
        result |= json.loads((folder / layer).read_text())['properties']
    result |= table.properties";

#[test]
fn they_reach_every_table_and_change_in_place() {
    let pg = Postgres::with(
        "create extension citext; create type mood as enum ('sad', 'glad'); create domain code as char(2);
         create table t (id smallint primary key, m mood, v varchar(9), c code[], ci citext, n numeric, d numeric(5,2),
            cash money, u uuid, j json, jb jsonb, at time, i interval, ip inet, plain text);
         create table u (id int primary key, t_id int); insert into t (id, m) values (1, 'sad'); insert into u values (1, 1)",
    );
    let pipeline = pg.pipeline(
        "
        defaults: { history: true }
        denormalize:
          wide: { from: u, join: { t: { table: t, match: { t_id: id }, columns: [m, v] } } }",
    );
    let mood = |labels: &str| Enum(labels.split(' ').map(str::to_owned).collect());
    let daemon = pipeline.start_synced();
    let rest =
        [Char(Some(2)), Citext, Numeric, Plain, Money, Uuid, Json, Jsonb, Time, Interval, Other("inet".into()), Plain];
    assert_eq!(source_types(&pipeline, "t"), [&[SmallInt, mood("sad glad"), Varchar], &rest[..]].concat());
    let before = generations(&pipeline);

    pg.sql("alter type mood add value 'fine' before 'glad'");
    daemon.sync();
    assert_eq!(source_types(&pipeline, "t")[1], mood("sad fine glad"));
    daemon.stop();
    pg.sql("alter type mood add value 'elated'; alter table t alter v type text");
    pipeline.once();
    let now = [mood("sad fine glad elated"), Plain];
    assert_eq!(source_types(&pipeline, "t_history")[1..3], now);
    assert_eq!(source_types(&pipeline, "wide")[2], Struct(now.to_vec()));
    assert_eq!(generations(&pipeline), before);
    assert_eq!(pipeline.duckdb("select count(*) from t_history"), [["1"]]);
}

#[test]
fn a_new_label_is_known_before_the_rows_that_have_it_fill_their_memory() {
    let pg = Postgres::with(
        "create type mood as enum ('sad', 'glad'); create table t (id int primary key, m mood, pad text)",
    );
    let pipeline =
        pg.pipeline("memory_limit: 64MiB\ncommit_interval: 1h\ntables: { public.t: { where: \"m <> 'sad'\" } }");
    pipeline.once();
    let daemon = pipeline.start();
    daemon.wait_log("following the log");
    pg.sql("insert into t values (0, 'glad')");
    pg.sql("alter type mood add value 'fine' before 'glad'");
    pg.sql("insert into t select g, 'fine', repeat('x', 1000) from generate_series(1, 10000) g");
    daemon.wait_log("following a schema change");
    daemon.stop();
    pipeline.once();
    pipeline.assert_replica("t");
    assert_eq!(pipeline.duckdb("select count(*) from _exceptions"), [["0"]]);
}
