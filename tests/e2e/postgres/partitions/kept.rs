//! `keep_dropped_partitions`.

use super::RANGES;
use crate::differences::data_files;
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
fn a_copy_leaves_the_kept_rows_where_they_are() {
    let pg = Postgres::with(&format!(
        "{RANGES}; create table rest partition of t default; insert into t select n, n from generate_series(13, 19) n"
    ));
    let pipeline = pg.pipeline(
        "tables: { public.t: { keep_dropped_partitions: true, changes: true, history: true } }\nwarehouse: { location: ./warehouse, recluster: false }",
    );
    pipeline.once();
    let files = data_files(&pipeline, "t");
    let unlogged = |statements: &str| {
        pg.sql(&format!("select pg_drop_replication_slot('alluvia_shop'); {statements}"));
        pipeline.once();
        let of = |table| pipeline.duckdb(&format!("select id || '=' || v from {table} where id < 13 order by id"));
        assert_eq!(of("(from t_history where _is_current)"), of("t"));
        of("t").concat().join(" ")
    };
    assert_eq!(unlogged("drop table t1; delete from t where id = 11"), "1=1 2=2 12=12");
    assert_eq!(unlogged("insert into t values (2, 0)"), "1=1 2=0 12=12");
    assert!(data_files(&pipeline, "t").is_superset(&files));
    // Most rows differ, so the copy takes the place of the files.
    assert_eq!(unlogged("delete from rest; update t set v = 0"), "1=1 2=0 12=0");
    assert_eq!(ids(&pipeline, "(from t_changes where _op = 'delete' and id < 13)"), "11");
}

#[test]
fn only_the_kept_rows_that_cannot_be_told_apart_are_lost_and_only_if_an_operator_agrees() {
    let pg = Postgres::with(
        "create table t (id int primary key) partition by range (id);
         create table old partition of t for values from (0) to (10);
         create table new partition of t for values from (10) to (20) partition by hash (id);
         create table t1 partition of new for values with (modulus 2, remainder 0);
         create table t2 partition of new for values with (modulus 2, remainder 1);
         insert into t select generate_series(9, 19)",
    );
    let pipeline = pg.pipeline(FILE);
    let daemon = pipeline.start_synced();
    pg.sql("drop table old; drop table t1");
    let stopped = daemon.wait_state("t", "suspended");
    assert!(stopped.remedy.unwrap().contains("--accept-loss") && stopped.rows == 11);
    pipeline.cli(&["reload", "t", "--accept-loss"]).ok();
    pipeline.assert_matches("t", "table t union all select 9");
    pipeline.cli(&["verify"]).ok();
}
