//! Schema changes, and everything else that changes rows with no row in the log.
//!
//! Each case has a test in which the daemon is stopped while it happens, so that all its steps share one window. They
//! also run together under a running daemon, and on the oldest and the newest Postgres.

use crate::support::{Pipeline, Postgres};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    Kept,
    Copied,
}

/// Its table is `t`, in a schema of its own.
struct Case {
    name: &'static str,
    setup: &'static str,
    steps: &'static [&'static str],
    outcome: Outcome,
}

const PLAIN: &str = "create table t (id int primary key, a int, b varchar(9), c int);
    insert into t values (1, 10, 'x', 100), (2, 20, 'y', 200)";
const KEYLESS: &str = "create table t (a int, b text); alter table t replica identity full;
    insert into t values (1, 'x'), (1, 'x'), (2, 'y')";
const NUMBERS: &str = "create table t (id int primary key, n numeric(5,2)); insert into t values (1, 1.5)";
const TIMES: &str = "create table t (id int primary key, at timestamp);
    insert into t values (1, '2024-06-01 12:00:00.5'), (2, '0044-03-15 BC'), (3, null)";
const ENUM: &str = "create type mood as enum ('sad', 'ok'); create table t (id int primary key, m mood, ms mood[]);
    insert into t values (1, 'sad', '{ok}')";
const PARTITIONED: &str = "create table t (id int primary key, a int, b int) partition by range (id);
    create table t1 partition of t for values from (0) to (10);
    create table t2 partition of t for values from (10) to (20);
    insert into t values (1, 1, 2), (11, 3, 4)";
const REORDERED: &str = "create table t (id int primary key, a int, b int) partition by range (id);
    create table t1 (b int, a int, id int not null); alter table t attach partition t1 for values from (0) to (10);
    insert into t values (1, 1, 2)";

macro_rules! cases {
    ($($name:ident: $outcome:ident, $setup:expr, $steps:expr;)*) => {
        const CASES: &[Case] =
            &[$(Case { name: stringify!($name), setup: $setup, steps: &$steps, outcome: Outcome::$outcome }),*];
        $(
            #[test]
            fn $name() {
                while_stopped(&Postgres::builder().start(), &CASES.iter().filter(|case| case.name == stringify!($name)).collect::<Vec<_>>());
            }
        )*
    };
}

cases! {
    old_rows_read_an_added_default: Kept, PLAIN, [
        "insert into t values (3, 30, 'z', 300)",
        r#"alter table t add d int default 7, add e text[] default '{"a b",NULL}'"#,
        "update t set a = 11 where id = 1; insert into t values (4, 40, 'w', 400, null, null)",
        "alter table t add f date",
        "alter table t alter d set default 8",
    ];
    an_added_default_needs_no_row_after_it: Kept, PLAIN, ["alter table t add d numeric(4,1) default 7.5"];
    a_volatile_default_is_copied: Copied, PLAIN, ["alter table t add d float8 default random()"];
    a_default_that_vacuum_full_erased_is_copied: Copied, PLAIN, ["alter table t add d int default 7", "vacuum full t"];
    a_dropped_column_goes: Kept, PLAIN, [
        "insert into t values (3, 30, 'z', 300)", "alter table t drop a", "insert into t values (4, 'w', 400)",
    ];
    a_column_dropped_and_added_again_is_null: Kept, PLAIN, ["alter table t drop c", "alter table t add c int"];
    rows_around_a_drop_and_an_add_are_copied: Copied, PLAIN, [
        "insert into t values (3, 30, 'z', 300); alter table t drop c; alter table t add c int;
         insert into t values (4, 40, 'w', 400)",
    ];
    a_column_that_is_backfilled_takes_the_place_of_another: Kept, PLAIN, [
        "insert into t values (3, 30, 'z', 300)",
        "alter table t add d int default 7; update t set d = c + 1 where id > 1; alter table t drop c;
         insert into t values (4, 40, 'w', 400); alter table t rename d to c",
        "update t set c = 0 where id = 2",
    ];
    timestamptz_under_utc_is_kept: Kept, TIMES, [
        "insert into t values (4, '2025-01-01')",
        "set local timezone = 'UTC'; alter table t alter at type timestamptz",
        "insert into t values (5, '2025-01-01 05:00+05')",
    ];
    timestamptz_under_another_zone_is_copied: Copied, TIMES, [
        "set local timezone = 'Asia/Tokyo'; alter table t alter at type timestamptz",
    ];
    swapped_names_keep_their_values: Kept, PLAIN, [
        "insert into t values (3, 30, 'z', 300)",
        "alter table t rename a to x; alter table t rename c to a; alter table t rename x to c",
        "update t set a = 101 where id = 1",
    ];
    a_wider_numeric_is_kept: Kept, NUMBERS, [
        "insert into t values (2, 2.5)", "alter table t alter n type numeric(20,2)", "insert into t values (3, 1e17)",
    ];
    varchar_to_text_is_kept: Kept, PLAIN, [
        "update t set b = 'before'", "alter table t alter b type text", "update t set b = repeat('long', 9) where id = 1",
    ];
    a_bigint_key_is_copied: Copied, PLAIN, ["alter table t alter id type bigint", "insert into t values (5000000000)"];
    values_rewritten_under_the_same_type_are_copied: Copied, PLAIN, ["alter table t alter c type int using c + 1"];
    vacuum_full_is_kept: Kept, "create table t (id int primary key); insert into t values (1); alter table t add d int default 7", [
        "vacuum full t", "insert into t values (2, 8)",
    ];
    a_keyless_table_finds_its_rows_after_an_add: Kept, KEYLESS, [
        "delete from t where a = 2", "alter table t add c int default 7",
        "delete from t where ctid = (select min(ctid) from t); insert into t values (3, 'z', 8)",
    ];
    another_key_is_copied: Copied, PLAIN, [
        "alter table t drop constraint t_pkey, add primary key (a)", "update t set id = 1",
    ];
    a_swapped_table_is_copied: Copied, PLAIN, [
        "create table u (like t including all); insert into u values (9, 9, 'new', 9)",
        "alter table t rename to old; alter table u rename to t; drop table old",
        "insert into t values (10)",
    ];
    a_new_enum_label_is_kept: Kept, ENUM, ["alter type mood add value 'glad'", "insert into t values (2, 'glad', '{glad}')"];
    a_renamed_enum_label_is_copied: Copied, ENUM, ["alter type mood rename value 'ok' to 'fine'"];
    a_label_added_used_and_renamed_is_copied: Copied, ENUM, [
        "alter type mood add value 'glad'", "insert into t values (2, 'glad')", "alter type mood rename value 'glad' to 'happy'",
    ];
    a_new_field_of_a_composite_is_copied: Copied,
        "create type pair as (x int); create table t (id int primary key, p pair); insert into t values (1, row(1))",
        ["alter type pair add attribute y int"];
    new_empty_partitions_are_kept: Kept, PARTITIONED, [
        "create table t3 partition of t for values from (20) to (30)",
        "create table t4 (like t including all); alter table t attach partition t4 for values from (30) to (40)",
        "insert into t values (21, 5, 6); update t set id = 22 where id = 1",
    ];
    a_partition_attached_with_rows_is_read_alone: Kept, PARTITIONED, [
        "create table t3 (like t including all); insert into t3 values (21, 5, 6);
         alter table t attach partition t3 for values from (20) to (30)",
    ];
    a_dropped_partition_takes_its_rows: Kept, PARTITIONED, ["drop table t2"];
    a_partition_changed_while_detached_is_read_again: Kept, PARTITIONED, [
        "alter table t detach partition t2; update t2 set a = 99;
         alter table t attach partition t2 for values from (10) to (20)",
    ];
    a_truncated_partition_loses_its_rows: Kept, PARTITIONED, ["truncate t2"];
    truncating_all_partitions_is_kept: Kept, PARTITIONED, ["truncate t; insert into t values (12, 0, 0)"];
    vacuum_full_of_partitions_is_kept: Kept, PARTITIONED, ["vacuum full t"];
    a_partition_unlogged_for_a_time_is_copied: Copied, PARTITIONED, [
        "alter table t2 set unlogged; insert into t values (12, 0, 0); alter table t2 set logged",
    ];
    partitions_read_an_added_default: Kept, PARTITIONED, [
        "insert into t values (2, 0, 0)", "alter table t add c text default 'old'", "insert into t values (12, 0, 0, 'new')",
    ];
    a_partition_in_another_order_is_read_by_name: Kept, REORDERED, ["insert into t values (2, 3, 4); update t set a = 9 where id = 1"];
    swapped_names_over_a_reordered_partition_are_copied: Copied, REORDERED, [
        "insert into t values (2, 3, 4); alter table t rename a to x; alter table t rename b to a;
         alter table t rename x to b; insert into t values (3, 5, 6)",
    ];
}

fn schema(case: &Case) -> String {
    format!("case{}", CASES.iter().position(|other| other.name == case.name).unwrap())
}

fn set_up(pg: &Postgres, cases: &[&Case]) -> Pipeline {
    for case in cases {
        pg.sql(&format!("create schema {0}; set search_path = {0}; {1}", schema(case), case.setup));
    }
    pg.pipeline("tables: { '*.t': {} }")
}

fn change(pg: &Postgres, case: &Case, step: &str) {
    pg.sql(&format!("set search_path = {}", schema(case)));
    pg.sql(step);
}

/// Runs `act`, which must leave each case's table exact, and copied again only if it has to be.
fn expect_outcomes(pipeline: &Pipeline, cases: &[&Case], act: impl FnOnce()) {
    let before = pipeline.status();
    act();
    let after = pipeline.status();
    for case in cases {
        let table = format!("{}_t", schema(case));
        pipeline.assert_matches(&table, &format!("table {}.t", schema(case)));
        let is_kept = before.find(&table).unwrap().generation == after.find(&table).unwrap().generation;
        assert_eq!(if is_kept { Outcome::Kept } else { Outcome::Copied }, case.outcome, "{}", case.name);
    }
}

fn while_stopped(pg: &Postgres, cases: &[&Case]) {
    let pipeline = set_up(pg, cases);
    pipeline.once();
    expect_outcomes(&pipeline, cases, || {
        cases.iter().for_each(|case| case.steps.iter().for_each(|step| change(pg, case, step)));
        pipeline.once();
    });
}

#[test]
fn every_case_holds_on_postgres_14() {
    while_stopped(&Postgres::builder().version(14).start(), &CASES.iter().collect::<Vec<_>>());
}

#[test]
fn every_case_holds_under_a_running_daemon_on_postgres_18() {
    // A running daemon sees the default before it is erased.
    let cases: Vec<_> = CASES.iter().filter(|case| !case.name.contains("erased")).collect();
    let pg = Postgres::builder().version(18).start();
    let pipeline = set_up(&pg, &cases);
    let daemon = pipeline.start_synced();
    expect_outcomes(&pipeline, &cases, || {
        for round in 0..cases.iter().map(|case| case.steps.len()).max().unwrap() {
            for case in &cases {
                case.steps.get(round).into_iter().for_each(|step| change(&pg, case, step));
            }
            daemon.sync();
        }
        daemon.wait_status("all are live", |status| status.tables.iter().all(|table| table.state == "live"));
    });
}

#[test]
fn a_dropped_table_keeps_its_rows_and_the_others_flow() {
    let pg = Postgres::with(&format!("{PLAIN}; create table u (id int primary key)"));
    let pipeline = pg.pipeline("");
    let daemon = pipeline.start_synced();
    pg.sql("create temp table kept as table t; drop table t; insert into u values (1)");
    daemon.sync();
    assert_ne!(pipeline.table("t").state, "live");
    assert_eq!(pipeline.duckdb("select * from t order by id"), pg.sql("table kept"));
    pipeline.assert_replica("u");
}

#[test]
fn a_commit_that_waits_for_a_standby_is_not_published_without_its_new_column() {
    let pg = Postgres::builder().set("synchronous_standby_names", "absent").set("synchronous_commit", "local").start();
    pg.sql(PLAIN);
    let pipeline = pg.pipeline("");
    let daemon = pipeline.start_synced();
    let waiting =
        pg.session().spawn("set synchronous_commit = on; insert into t values (3); alter table t add d int default 7");
    daemon.wait_log("waiting for a commit to become visible");
    // The stream is held back, and still sends heartbeats.
    pg.wait_for(&format!("select reply_time > '{}' from pg_stat_replication", pg.value("select now()")));
    assert_eq!(pipeline.duckdb("select count(*) from t"), [["2"]]);
    pg.sql("select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'");
    waiting.join().unwrap().unwrap();
    daemon.sync();
    pipeline.assert_replica("t");
}
