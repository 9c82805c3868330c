//! Every kind of bounds, and every order of rows around a change of partitions.

use itertools::Itertools;

use super::{ATTACH, LOADED, RANGES};
use crate::support::{Pipeline, Postgres};

/// What it shows; whether the table is copied; the set-up of `t`; and transactions.
type Case = (&'static str, bool, &'static [&'static str], &'static [&'static str]);

const IN_PLACE: bool = false;
const COPIED: bool = true;
const DEFAULT: &str = "create table rest partition of t default; insert into t values (50, 50)";
const AGAIN: &str = "create table again partition of t for values from (10) to (20)";
const KEYLESS: &str = "alter table t1 replica identity full; alter table t2 replica identity full;
    alter table rest replica identity full";
const LISTS: &str = r"create table t (k text, v int) partition by list (k);
    create table t1 partition of t for values in ('it''s, (a)', 'b\', null);
    create table t2 partition of t for values in ('NULL', '', 'é'); create table rest partition of t default;
    insert into t values ('it''s, (a)', 1), ('b\', 2), (null, 3), (null, 3), ('NULL', 4), ('', 5), ('é', 6), ('e', 7)";
const DAYS: &str = "create table t (k date, v int) partition by range (k);
    create table t1 partition of t for values from ('-infinity') to ('2024-01-01');
    create table t2 partition of t for values from ('2024-01-01') to ('infinity'); create table rest partition of t default;
    insert into t values ('0044-03-15 BC', 1), ('2023-12-31', 2), ('2024-01-01', 3), ('infinity', 4), (null, 5)";
const LEVELS: &str = "create table t (at timestamptz, k uuid, n numeric(6,2), primary key (at, k, n)) partition by range (at);
    create table t1 partition of t for values from (minvalue) to ('2024-01-01 05:00+05') partition by hash (k);
    create table t1a partition of t1 for values with (modulus 2, remainder 0);
    create table t1b partition of t1 for values with (modulus 2, remainder 1);
    create table t2 partition of t default partition by range (k, n);
    create table t2a partition of t2 for values from ('80000000-0000-0000-0000-000000000000', -1.5) to ('c0000000-0000-0000-0000-000000000000', minvalue);
    create table t2b partition of t2 default;
    insert into t select '2024-01-01Z'::timestamptz + d * interval '1 microsecond', rpad(k, 32, '0')::uuid, n
        from generate_series(-1, 1) d, unnest('{7f,8,a,c}'::text[]) k, unnest('{-1.51,-1.5,9}'::numeric[]) n";

const CASES: &[Case] = &[
    (
        "rows come before a drop, and after it in the same bounds",
        IN_PLACE,
        &[RANGES],
        &["insert into t values (13, 0)", "drop table t2", AGAIN, "insert into t values (11, 7), (14, 7)"],
    ),
    (
        "all of that is one transaction",
        IN_PLACE,
        &[RANGES],
        &["insert into t values (13, 0); drop table t2; create table again partition of t for values from (5 + 5) to (30);
           insert into t values (25, 7), (11, 7), (14, 7)"],
    ),
    (
        "a new partition is written to before an old one's last rows",
        IN_PLACE,
        &[RANGES],
        &["create table t3 partition of t for values from (20) to (30)", "insert into t values (21, 0), (3, 0)", "drop table t1"],
    ),
    (
        "the default takes over",
        IN_PLACE,
        &[RANGES, DEFAULT],
        &["insert into t values (51, 0), (13, 0)", "drop table t2; update t set id = 11 where id = 50", "insert into t values (15, 0)"],
    ),
    ("the default goes", IN_PLACE, &[RANGES, DEFAULT], &["insert into t values (-1, 0)", "drop table rest"]),
    ("the default goes with a sibling", COPIED, &[RANGES, DEFAULT], &["drop table t2; insert into t values (15, 0); drop table rest"]),
    ("a detach is concurrent", IN_PLACE, &[RANGES], &["alter table t detach partition t1 concurrently", "update t1 set v = 0"]),
    (
        "a partition in another order leaves",
        IN_PLACE,
        &[RANGES, LOADED, ATTACH],
        &["insert into t values (23, 1)", "update t set id = 3 where id = 21", "alter table t detach partition t3"],
    ),
    (
        "several are truncated in turn",
        IN_PLACE,
        &[RANGES, DEFAULT],
        &["truncate t1; insert into t values (3, 0)", "insert into t values (13, 0); truncate t2, rest", "insert into t values (51, 0)"],
    ),
    ("a list has NULL and quotes", IN_PLACE, &[LISTS, KEYLESS], &["drop table t1", "insert into t values (null, 8)"]),
    ("a list's default is truncated", IN_PLACE, &[LISTS, KEYLESS], &["truncate rest", "truncate t2"]),
    ("dates have NULL and infinities beside them", IN_PLACE, &[DAYS, KEYLESS], &["drop table t1"]),
    ("a stored infinity may be on either side", COPIED, &[DAYS, KEYLESS], &["drop table t2"]),
    ("a range holds hashes", IN_PLACE, &[LEVELS], &["drop table t1"]),
    ("a range of two columns lies in a default", IN_PLACE, &[LEVELS], &["truncate t2a"]),
    ("a default lies in a default", IN_PLACE, &[LEVELS], &["alter table t2 detach partition t2b"]),
    ("a hash has no bounds", COPIED, &[LEVELS], &["drop table t1a"]),
    (
        "text is sorted by a collation other than C",
        COPIED,
        &[r#"create table t (k text collate "ucs_basic" primary key) partition by range (k);
            create table t1 partition of t for values from ('a') to ('c'); create table t2 partition of t default;
            insert into t values ('a'), ('B'), ('D')"#],
        &["drop table t1"],
    ),
    (
        "text is sorted by its bytes",
        IN_PLACE,
        &[r#"create table t (k varchar(9) collate "C" primary key) partition by range (k);
            create table t1 partition of t for values from ('a') to ('c'); create table t2 partition of t default;
            insert into t values ('a'), ('B'), ('bé'), ('c')"#],
        &["drop table t1"],
    ),
    (
        "a list is of labels and truth values",
        IN_PLACE,
        &["create type mood as enum ('sad', 'ok'); create table t (m mood, b bool, primary key (m, b)) partition by list (m);
           create table t1 partition of t for values in ('ok') partition by list (b); create table t2 partition of t default;
           create table t1a partition of t1 for values in (true); create table t1b partition of t1 for values in (false);
           insert into t values ('ok', true), ('ok', false), ('sad', true)"],
        &["drop table t1a"],
    ),
    (
        "the key is an expression",
        COPIED,
        &["create table t (k int) partition by list ((k % 2)); create table t1 partition of t for values in (0);
           create table t2 partition of t for values in (1); create table rest partition of t default; insert into t values (0), (1), (2)",
          KEYLESS],
        &["drop table t1"],
    ),
    (
        "an attached partition is written to",
        IN_PLACE,
        &[RANGES, LOADED],
        &[ATTACH, "update t set v = 0 where id = 21; delete from t where id = 22; update t set id = 23 where id = 1"],
    ),
    (
        "rows move from the default into one that is attached",
        IN_PLACE,
        &[RANGES, DEFAULT, "insert into t values (21, 1); create table t3 (like t including all)"],
        &["with moved as (delete from rest where id = 21 returning *) insert into t3 table moved", ATTACH],
    ),
    (
        "one is exchanged for another",
        IN_PLACE,
        &[RANGES, "create table new (like t including all); insert into new values (11, 0), (19, 0)"],
        &["insert into t values (13, 0); alter table t detach partition t2; alter table t attach partition new for values from (10) to (20)"],
    ),
    (
        "equal rows are attached and written to",
        IN_PLACE,
        &[LISTS, KEYLESS, "create table t3 (like t); alter table t3 replica identity full; insert into t3 values ('x', 1), ('x', 1)"],
        &["alter table t attach partition t3 for values in ('x'); insert into t values ('x', 1)", "insert into t values ('x', 1)"],
    ),
];

fn set_up(pg: &Postgres, cases: &[Case]) {
    for (id, (_, _, setup, _)) in cases.iter().enumerate() {
        pg.sql(&format!("create schema case{id}; set search_path = case{id}; {}", setup.join(";")));
    }
}

/// Runs the first step of every case, then the second, and so on.
fn expect_outcomes(pg: &Postgres, pipeline: &Pipeline, cases: &[Case], after_round: impl Fn(bool)) {
    let (before, rounds) = (pipeline.status(), cases.iter().map(|(.., steps)| steps.len()).max().unwrap());
    for round in 0..rounds {
        for (id, step) in cases.iter().enumerate().filter_map(|(id, (.., steps))| Some((id, steps.get(round)?))) {
            pg.sql(&format!("set search_path = case{id}"));
            pg.sql(step);
        }
        after_round(round + 1 == rounds);
    }
    let after = pipeline.status();
    let wrong = cases.iter().enumerate().filter(|(id, (_, is_copied, ..))| {
        let table = format!("case{id}_t");
        *is_copied != (before.find(&table).unwrap().generation != after.find(&table).unwrap().generation)
    });
    assert_eq!(wrong.map(|(_, (name, ..))| *name).collect_vec(), [""; 0], "copied, or not, against expectation");
    pipeline.cli(&["verify"]).ok();
    assert!(after.tables.iter().all(|table| table.state == "live"), "{after:#?}");
}

fn while_stopped(pg: &Postgres, pipeline: &Pipeline, cases: &[Case]) {
    pipeline.once();
    expect_outcomes(pg, pipeline, cases, |is_last| drop(is_last.then(|| pipeline.once())));
}

#[test]
fn every_case_holds_in_a_backlog() {
    let pg = Postgres::builder().version(14).start();
    set_up(&pg, CASES);
    while_stopped(&pg, &pg.pipeline("tables: { '*.t': {} }"), CASES);
}

#[test]
fn heavy_every_case_holds_under_a_running_daemon() {
    let pg = Postgres::builder().version(18).start();
    set_up(&pg, CASES);
    let pipeline = pg.pipeline("tables: { '*.t': {} }");
    let daemon = pipeline.start_synced();
    expect_outcomes(&pg, &pipeline, CASES, |_| drop(daemon.sync()));
    (0..CASES.len()).for_each(|id| pipeline.assert_matches(&format!("case{id}_t"), &format!("table case{id}.t")));
}

#[test]
fn a_table_that_is_published_while_it_is_no_partition_brings_no_wrong_row() {
    const STRAYS: &[Case] = &[
        ("it is written to and dropped", IN_PLACE, &[RANGES], &["insert into t values (13, 0)", "drop table t2"]),
        (
            "it is detached, given other rows and dropped",
            COPIED,
            &[RANGES],
            &["alter table t detach partition t2", "insert into t2 values (1, 9), (99, 9)", "drop table t2"],
        ),
        (
            "it is loaded and attached",
            IN_PLACE,
            &[RANGES],
            &[LOADED, "insert into t3 values (0, 1)", "delete from t3 where id = 1", ATTACH],
        ),
        (
            "it is loaded, emptied and attached",
            IN_PLACE,
            &[RANGES],
            &[LOADED, "insert into t3 values (0, 1)", "delete from t3", "vacuum t3", ATTACH],
        ),
        ("it is detached and truncated", COPIED, &[RANGES], &["alter table t detach partition t2", "truncate t2"]),
        (
            "it is truncated while another has its bounds",
            COPIED,
            &[RANGES, DEFAULT],
            &[LOADED, "truncate t3", "insert into t values (25, 0); delete from t where id = 25", ATTACH],
        ),
    ];
    let pg = Postgres::with("create publication dba for all tables");
    set_up(&pg, STRAYS);
    let file = "source: { type: postgres, url: '${SOURCE_URL}', publication: dba }\ntables: { '*.t': {} }";
    while_stopped(&pg, &pg.pipeline(file), STRAYS);
}

#[test]
fn rows_that_are_logged_under_the_root_are_told_apart_where_they_can_be() {
    const UNDER_ROOT: &[Case] = &[
        (
            "the oldest goes and a new one comes",
            IN_PLACE,
            &[RANGES],
            &[
                "create table t3 partition of t for values from (20) to (30)",
                "insert into t values (21, 0), (3, 0)",
                "drop table t1",
            ],
        ),
        ("another takes its place", COPIED, &[RANGES], &["drop table t2", AGAIN, "insert into t values (11, 7)"]),
        ("the default takes its place", COPIED, &[RANGES, DEFAULT], &["drop table t2", "insert into t values (11, 7)"]),
        ("one is attached", IN_PLACE, &[RANGES, LOADED], &[ATTACH, "insert into t values (3, 0)"]),
        ("one is attached and written to", COPIED, &[RANGES, LOADED], &[ATTACH, "delete from t where id = 21"]),
    ];
    let pg = Postgres::with("create publication dba for all tables with (publish_via_partition_root)");
    set_up(&pg, UNDER_ROOT);
    let file = "source: { type: postgres, url: '${SOURCE_URL}', publication: dba }\ntables: { '*.t': {} }";
    while_stopped(&pg, &pg.pipeline(file), UNDER_ROOT);
}

#[test]
fn heavy_an_attached_partition_that_stays_locked_does_not_stop_the_other_tables() {
    let pg = Postgres::with(&format!("{RANGES}; {LOADED}; create table other (id int primary key)"));
    let pipeline = pg.pipeline("tables: { public.t: {}, public.other: {} }");
    pipeline.once();
    pg.sql(&format!("{ATTACH}; insert into other values (1)"));
    let locker = pg.session();
    locker.sql("begin; lock table t3");
    let daemon = pipeline.start();
    daemon.wait_status("the other table has its row", |status| status.find("other").is_some_and(|it| it.rows == 1));
    locker.sql("commit");
    daemon.sync();
    pipeline.assert_replica("t");
}
