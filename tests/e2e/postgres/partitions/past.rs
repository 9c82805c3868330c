//! What is made from a partitioned table sees ordinary deletes and inserts.

use super::super::generations;
use super::{ATTACH, LOADED, RANGES, rows};
use crate::support::Postgres;

const FILE: &str = "
    mask_key: sesame
    tables:
      public.t: { changes: true, history: true }
      soft.t: { soft_delete: true }
      log.t: { append_only: true, changes: true }
      hidden.t: { mask: { k: hash } }
    materialized_views:
      totals: { sql: 'SELECT count(*) AS n, max(id) AS top FROM t' }
      logged: { sql: 'SELECT count(*) AS n, max(id) AS top FROM log_t' }";

#[test]
fn changes_history_soft_deletes_and_views_follow_the_partitions() {
    let pg = Postgres::with(&format!(
        "{RANGES}; {LOADED}; create schema soft; set search_path = soft; {RANGES};
         create schema log; set search_path = log; {RANGES};
         create schema hidden; set search_path = hidden; create table t (k text primary key) partition by list (k);
         create table t1 partition of t for values in ('top secret'); create table t2 partition of t for values in ('b');
         insert into t values ('top secret'), ('b'); reset search_path"
    ));
    let pipeline = pg.pipeline(FILE);
    pipeline.once();
    let mut before = generations(&pipeline);
    for statement in [
        "update t set v = 0 where id = 11",
        "drop table t2, soft.t2, log.t2, hidden.t2",
        "create table again partition of t for values from (10) to (20)",
        "insert into t values (11, 7)",
        "truncate t1",
        ATTACH,
    ] {
        pg.sql(statement);
    }
    pipeline.once();
    before.iter_mut().filter(|(table, _)| table == "hidden_t").for_each(|(_, generation)| *generation = Some(2));
    assert_eq!(generations(&pipeline), before);

    let events = "select string_agg(_op || ' ' || id || '=' || v, ' ' order by _op, id) from t_changes where _seq > 4
        group by _position order by min(_seq)";
    assert_eq!(
        rows(&pipeline, events),
        "update 11=0, delete 11=0 delete 12=12 insert 11=7, delete 1=1 delete 2=2, insert 21=21 insert 22=22"
    );
    let versions = "select id || '=' || v || if(_is_current, '!', '') from t_history order by id, _valid_from";
    assert_eq!(rows(&pipeline, versions), "1=1, 2=2, 11=11, 11=0, 11=7!, 12=12, 21=21!, 22=22!");
    assert_eq!(rows(&pipeline, "select id from soft_t where _deleted_at is not null order by id"), "11, 12");
    assert_eq!(rows(&pipeline, "select id from log_t_changes where _op = 'delete' order by id"), "11, 12");
    assert_eq!(
        rows(&pipeline, "select n, top from totals union all select n, top from logged order by n"),
        "2, 2, 3, 22"
    );
    pipeline.cli(&["verify"]).ok();
    assert_eq!(rows(&pipeline, "select count(*) from _checkpoint c where c::varchar like '%top secret%'"), "0");

    // Its events would be lost in the reading, so it is followed for them and copied.
    pg.sql("create table t4 (like t including all); insert into t4 values (31, 31)");
    pg.sql("alter table t attach partition t4 for values from (30) to (40); update t set v = 0 where id = 31");
    pipeline.once();
    assert_eq!(rows(&pipeline, "select _op from t_changes where id = 31"), "update");
    pipeline.assert_replica("t");
}
