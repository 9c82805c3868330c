//! A machine whose clock is wrong.

use serde_json::json;

use crate::support::{Pipeline, Postgres, Process, guarded, wait_until};

const ORDERS: &str = "
    create table orders (id int primary key, at timestamptz, v int);
    insert into orders select n, now() - n * interval '1 day', 0 from generate_series(0, 40, 10) n;
    create table trials (id int primary key); insert into trials values (1)";
const EXPIRING: &str = "
tables:
  public.orders: { partition_by: day(at), partition_expiration: 90d, changes: true, history: true, retention: 30d }
  public.trials: { expiration: 30d }
denormalize:
  recent: { from: orders, partition_by: day(at), partition_expiration: 60d }";
const IS_ON_TIME: &str = "
    import time
    times = [it.timestamp_ms for it in table.metadata.snapshot_log] + [table.metadata.last_updated_ms]
    result = times == sorted(times) and all(abs(it / 1000 - time.time()) < 3600 for it in times)";

/// For the commands that the pipeline starts from now on.
fn set_clock(pipeline: &Pipeline, error_days: i32) {
    let (source, library) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/clock.c"), pipeline.folder().join("clock.so"));
    if !library.exists() {
        Process::run(guarded("cc").args(["-shared", "-fPIC", "-Wall", source, "-o"]).arg(&library)).ok();
    }
    pipeline.set_env("LD_PRELOAD", library.to_str().unwrap());
    pipeline.set_env("CLOCK_ERROR_DAYS", &error_days.to_string());
}

#[track_caller]
fn assert_whole(pipeline: &Pipeline) {
    pipeline.assert_replica("orders");
    pipeline.assert_replica("trials");
    pipeline.assert_matches("recent", "table orders");
    assert_eq!(pipeline.pyiceberg("orders", IS_ON_TIME), true);
}

#[test]
fn a_clock_that_is_ahead_removes_no_partition_table_event_version_or_snapshot() {
    let pg = Postgres::with(ORDERS);
    let pipeline = pg.pipeline(EXPIRING);
    pipeline.once();
    let first = pg.value("select clock_timestamp()");
    pg.sql("update orders set v = 1");
    set_clock(&pipeline, 400);
    let output = pipeline.once();
    pipeline.cli(&["optimize"]).ok();
    assert_whole(&pipeline);
    output.says("this machine's clock says");
    let past = pipeline.cli(&["query", "select max(v) as v from orders", "--as-of", &first, "--format", "json"]);
    assert_eq!(past.ok().json(), json!({ "v": 0 }));

    set_clock(&pipeline, 0);
    pg.sql("insert into orders values (1, now(), 0)");
    pipeline.once().never_says("copying");
    assert_whole(&pipeline);
    assert_eq!(pipeline.duckdb("select count(*) from orders_changes"), [["11"]]);
    assert_eq!(pipeline.duckdb("select count(*) from orders_history"), [["11"]]);
}

#[test]
fn what_is_written_under_a_clock_that_is_behind_does_not_expire_early() {
    let pg = Postgres::with(ORDERS);
    let pipeline = pg.pipeline("tables: { public.trials: {} }");
    pipeline.once();
    pipeline.configure(EXPIRING);
    set_clock(&pipeline, -400);
    pipeline.once();
    set_clock(&pipeline, 0);
    pipeline.once();
    assert_eq!(pipeline.duckdb("select count(*) from orders_changes"), [["5"]]);
    assert_whole(&pipeline);
}

#[test]
fn purging_goes_on_after_a_commit_under_a_clock_that_is_ahead() {
    let pg = Postgres::with(ORDERS);
    let pipeline = pg.pipeline(
        "warehouse: { location: ./warehouse, purge_deleted_after: 1s, time_travel: 200ms, cleanup_after: 200ms }",
    );
    set_clock(&pipeline, 400);
    pipeline.once();
    let first = crate::support::files_under(&pipeline.table_folder("orders").join("data")).remove(0);
    set_clock(&pipeline, 0);
    pg.sql("delete from orders where id = 10");
    let _daemon = pipeline.start_synced();
    wait_until("the file with the deleted row is gone", || !first.exists());
    pipeline.assert_replica("orders");
}

#[test]
fn a_horizon_and_snapshots_that_are_already_in_the_future_are_taken_back() {
    let pg = Postgres::with(ORDERS);
    let pipeline = pg.pipeline(&EXPIRING.replace("90d", "5d").replace("60d", "4d"));
    pipeline.once();
    assert_eq!(pipeline.duckdb("select count(*) from orders"), [["1"]]);
    // As the first release left a warehouse, after a run with the clock 400 days ahead.
    let move_ahead = r#"
        import pathlib, re
        latest = pathlib.Path(table.metadata_location)
        for file in [latest, *latest.parent.glob('*.layer')]:
            text = file.read_text()
            for short, long in (5, 90), (4, 60):
                text = re.sub(rf':{short * 86400}\b', f':{long * 86400}', text)
            text = re.sub(r',"alluvia-xxh3":"\w+"|,\\"time_passed\\":\d+', '', text)
            for keys, unit in ('timestamp-ms|last-updated-ms', 10**3), ('before|committed_at', 10**6):
                ahead = lambda it: f'{it[1]}{int(it[2]) + 400 * 86400 * unit}'
                text = re.sub(rf'("(?:{keys})\\?":)(\d+)', ahead, text)
            file.write_text(text)"#;
    ["_checkpoint", "orders"].into_iter().for_each(|table| drop(pipeline.pyiceberg(table, move_ahead)));
    pipeline.configure(EXPIRING);
    pg.sql("insert into orders values (1, now(), 0)");
    let output = pipeline.once();
    assert_whole(&pipeline);
    output.says("expired its partitions too early");
}

#[test]
fn a_standby_whose_clock_is_ahead_leaves_the_lease_to_its_holder() {
    let pg = Postgres::with(ORDERS);
    let pipeline = pg.pipeline("");
    let holder = pipeline.start_synced();
    set_clock(&pipeline, 400);
    let standby = pipeline.start();
    wait_until("it has looked at the lease", || ["standby", "following"].iter().any(|it| standby.log().contains(it)));
    assert!(!standby.log().contains("following"), "{}", standby.log());
    assert!(pipeline.status().running);
    holder.stop().never_says("standby");
}
