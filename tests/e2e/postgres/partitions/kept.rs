//! `keep_dropped_partitions`.

use super::RANGES;
use crate::support::{Pipeline, Postgres};

const FILE: &str = "defaults: { keep_dropped_partitions: true }\ntables: { '*.t': { changes: true } }";

fn ids(pipeline: &Pipeline, table: &str) -> String {
    pipeline.duckdb(&format!("select id from {table} order by id")).concat().join(" ")
}

#[test]
fn kept_rows_outlast_truncates_copies_repairs_and_a_lost_slot() {
    let pg = Postgres::with(&format!(
        "{RANGES}; create table t3 partition of t for values from (20) to (30); insert into t values (21, 21);
         create schema bag; set search_path = bag; {RANGES}; insert into t values (3, 3); alter table t drop constraint t_pkey;
         alter table t1 replica identity full; alter table t2 replica identity full; insert into t values (1, 1); reset search_path"
    ));
    let pipeline = pg.pipeline("tables: { '*.t': { changes: true } }");
    pipeline.once();
    pipeline.configure(FILE);
    pg.sql("insert into t values (3, 3); drop table t1; alter table bag.t detach partition bag.t1");
    pipeline.once();
    assert_eq!((ids(&pipeline, "t").as_str(), pipeline.table("t").generation), ("1 2 3 11 12 21", Some(1)));
    pipeline.cli(&["verify"]).ok();

    // Neither the drop nor the delete is in any log that is read.
    pg.sql(
        "select pg_drop_replication_slot('alluvia_shop'); drop table t2; delete from t; insert into t values (22, 22)",
    );
    pipeline.once();
    assert_eq!([ids(&pipeline, "t"), ids(&pipeline, "bag_t")], ["1 2 3 11 12 22", "1 1 2 3 11 12"]);
    assert_eq!(ids(&pipeline, "(from t_changes where _op = 'delete')"), "21");

    pg.sql("truncate t; delete from bag.t1 where id = 3; alter table bag.t attach partition bag.t1 for values from (0) to (10)");
    pg.sql("set session_replication_role = replica; insert into t values (23, 23)");
    pipeline.once();
    pipeline.pyiceberg("t", "table.delete('id = 23')");
    pipeline.cli(&["verify", "--repair"]);
    assert_eq!([ids(&pipeline, "t"), ids(&pipeline, "bag_t")], ["1 2 3 11 12 23", "1 1 2 11 12"]);
    pipeline.cli(&["verify"]).ok();

    pipeline.configure("tables: { '*.t': { changes: true } }");
    pipeline.cli(&["reload", "t"]).ok();
    assert_eq!(ids(&pipeline, "t"), "1 2 3 11 12 23");
    pipeline.cli(&["reload", "t", "--accept-loss"]).ok();
    pipeline.assert_replica("t");
}

#[test]
fn a_table_whose_kept_rows_cannot_be_told_apart_waits_for_an_operator() {
    let pg = Postgres::with(
        "create table t (id int primary key) partition by hash (id);
         create table t1 partition of t for values with (modulus 2, remainder 0);
         create table t2 partition of t for values with (modulus 2, remainder 1); insert into t select generate_series(1, 9)",
    );
    let pipeline = pg.pipeline(FILE);
    let daemon = pipeline.start_synced();
    pg.sql("drop table t1");
    let stopped = daemon.wait_state("t", "suspended");
    assert!(stopped.remedy.unwrap().contains("--accept-loss") && stopped.rows == 9);
    pipeline.cli(&["reload", "t", "--accept-loss"]).ok();
    pipeline.assert_replica("t");
    pipeline.cli(&["verify"]).ok();
}
