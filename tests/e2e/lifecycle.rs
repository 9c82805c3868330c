//! Changing a running pipeline: new tables, reloads, interrupted copies, suspensions and standbys.

use std::fs;

use crate::support::{Daemon, Pipeline, Postgres, Signal, wait_until};

const TWO_TABLES: &str = "
    create table orders (id int primary key, customer_id int, total numeric(8, 2));
    create table customers (id int primary key, name text);
    insert into customers select g, 'name ' || g from generate_series(1, 20) g;
    insert into orders select g, 1 + g % 20, g from generate_series(1, 200) g";

/// Some ten ranges at `SLOW_COPY`, and a value stored out of line in every fiftieth row.
const LARGE_TABLE: &str = "
    create table large (id int primary key, n int, note text, body text);
    alter table large alter body set storage external;
    insert into large
    select g, 0, md5(g::text), case when g % 50 = 0 then repeat(md5(g::text), 80) end from generate_series(1, 20000) g;
    analyze large";
const SLOW_COPY: &str = "copy: { parallelism: 1, max_rate: 1000 rows/s }";

const WIDE: &str = "
denormalize:
  wide:
    from: orders
    join: { customer: { table: customers, match: { customer_id: id }, columns: [name] } }";
const WIDE_SQL: &str = "select *, (select row(name) from customers where id = customer_id) as customer from orders";

fn copied_rows(daemon: &Daemon, table: &str) -> f64 {
    daemon.metric("alluvia_copy_rows_total", &[("table", table)]).unwrap_or_default()
}

/// Leaves a copy of `large` killed halfway, with changes on both sides of where it stopped.
fn interrupted_copy() -> (Postgres, Pipeline) {
    let pg = Postgres::with(LARGE_TABLE);
    let pipeline = pg.pipeline(SLOW_COPY);
    let daemon = pipeline.start();
    wait_until("two ranges are copied", || copied_rows(&daemon, "large") > 3500.0);
    pg.sql(
        "update large set n = n + 1 where id % 25 = 0;
         update large set id = id + 100000 where id in (50, 19950);
         delete from large where id in (7, 19997)",
    );
    let lsn = pg.value("select pg_current_wal_flush_lsn()");
    pg.wait_for(&format!("select confirmed_flush_lsn >= '{lsn}' from pg_replication_slots where not temporary"));
    daemon.kill();
    pg.sql("update large set n = n + 1 where id % 40 = 0; update large set id = 7 where id = 100050");
    pipeline.configure("");
    (pg, pipeline)
}

#[test]
fn a_restart_publishes_what_was_waiting_without_waiting_out_the_interval() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline("commit_interval: 1h");
    pipeline.once();
    pg.sql("delete from orders where id > 1");
    let _daemon = pipeline.start();
    wait_until("the delete is published", || pipeline.query("select id from orders").len() == 1);
}

#[test]
fn an_interrupted_copy_resumes_from_its_finished_ranges() {
    let (_pg, pipeline) = interrupted_copy();
    let daemon = pipeline.start_synced();
    daemon.wait_log("resuming the copy");
    assert!(copied_rows(&daemon, "large") < 19000.0);
    pipeline.assert_replica("large");
}

#[test]
fn an_interrupted_copy_whose_spool_is_gone_starts_again() {
    let (_pg, pipeline) = interrupted_copy();
    fs::remove_dir_all(pipeline.state_dir()).unwrap();
    pipeline.once();
    pipeline.assert_replica("large");
}

#[test]
fn a_table_added_to_the_file_is_copied_while_the_rest_flow() {
    let pg = Postgres::with(&format!("{TWO_TABLES}; {LARGE_TABLE}"));
    let pipeline = pg.pipeline("tables: { public.orders: {} }");
    let daemon = pipeline.start_synced();
    let both = "tables: { public.orders: {}, public.large: {} }";
    daemon.reconfigure(&format!("{both}\ncopy: {{ max_rate: 100 rows/s }}"));
    daemon.wait_state("large", "copying");

    pg.sql("insert into orders values (1000, 1, 1); update large set n = 5 where id < 300");
    let status = daemon.wait_status("the order arrives", |status| status.find("orders").unwrap().rows == 201);
    assert_eq!(status.find("large").unwrap().state, "copying");
    assert_eq!(daemon.get("/readyz").0, 503);

    daemon.reconfigure(both);
    daemon.sync();
    pipeline.assert_replica("large");
    assert_eq!(pipeline.table("orders").generation, Some(1));
}

#[test]
fn a_bad_edit_is_reported_and_the_running_file_stays() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline("");
    let daemon = pipeline.start_synced();
    daemon.reconfigure("tables: { public.oders: {} }");
    daemon.wait_log("did you mean `public.orders`");
    pg.sql("delete from customers where id = 3");
    daemon.sync();
    pipeline.assert_replica("customers");
}

#[test]
fn a_new_table_that_matches_is_picked_up_and_a_skipped_one_once_it_is_mended() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline("");
    let daemon = pipeline.start_synced();
    pg.sql("create table later (id int primary key); insert into later values (1), (2); create table log (line text)");
    daemon.wait_state("later", "live");
    assert!(daemon.wait_state("log", "skipped").remedy.unwrap().contains("REPLICA IDENTITY"));

    pg.sql("insert into log values ('a'), ('a'); alter table log replica identity full");
    daemon.wait_state("log", "live");
    daemon.sync();
    pipeline.assert_replica("later");
    pipeline.assert_replica("log");
}

#[test]
fn a_table_taken_out_of_the_file_keeps_its_rows_and_is_copied_when_it_returns() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline("");
    pipeline.once();
    pg.sql("create table as_it_was as select * from customers; delete from customers where id > 10");
    pipeline.configure("tables: { public.orders: {} }");
    pipeline.once();
    pipeline.assert_matches("customers", "select * from as_it_was");
    pipeline.cli(&["query", "select count(*) from customers"]).ok().says("no longer in the pipeline file");

    pipeline.configure("");
    pipeline.once();
    pipeline.assert_replica("customers");
}

#[test]
fn another_target_fills_a_new_table_and_leaves_the_old_one() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline("");
    pipeline.once();
    pg.sql("delete from orders where id > 100");
    pipeline.configure("tables: { public.orders: { target: sales } }");
    pipeline.once();
    pipeline.assert_matches("sales", "select * from orders");
    assert_eq!(pipeline.query("select count(*) as n from orders")[0]["n"], 200);
}

#[test]
fn reload_swaps_in_one_commit_while_the_old_rows_stay_live() {
    let pg = Postgres::with(LARGE_TABLE);
    let pipeline = pg.pipeline("");
    pipeline.once();
    pipeline.configure("copy: { parallelism: 1, max_rate: 6000 rows/s }");
    let daemon = pipeline.start_synced();
    let reload = pipeline.spawn(&["reload", "large"]);
    while reload.is_running() {
        pg.sql("update large set n = n + case id when 50 then 1 else -1 end where id in (50, 19950)");
        daemon.wait_status("the daemon runs", |status| status.running);
        let seen = &pipeline.query("select count(*) as rows, sum(n) as total from large")[0];
        assert_eq!((&seen["rows"], &seen["total"]), (&20000.into(), &0.into()));
    }
    reload.wait().ok();
    assert_eq!(daemon.sync().find("large").unwrap().generation, Some(2));
    pipeline.assert_replica("large");
}

#[test]
fn reload_works_with_no_daemon_and_the_dependents_follow() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline(WIDE);
    pipeline.once();
    pg.sql("update customers set name = upper(name)");
    pipeline.cli(&["reload", "public.customers"]).ok();
    let generation = |table| pipeline.table(table).generation;
    assert_eq!([generation("orders"), generation("customers"), generation("wide")], [Some(1), Some(2), Some(1)]);
    pipeline.assert_matches("wide", WIDE_SQL);
    pipeline.cli(&["reload", "custmers"]).exits(2).says("did you mean `customers`");
}

#[test]
fn a_suspended_table_freezes_its_dependents_and_holds_back_neither_the_log_nor_the_others() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline(&format!("defaults: {{ on_bad_value: suspend }}{WIDE}"));
    let daemon = pipeline.start_synced();
    pg.sql(
        "update customers set name = 'x'; update orders set total = 0; update orders set total = 'NaN' where id = 9",
    );
    assert!(daemon.wait_state("orders", "suspended").cause.unwrap().contains("total"));
    assert!(daemon.wait_state("wide", "suspended").cause.unwrap().contains("orders"));

    pg.sql("update orders set total = 9 where id = 9; insert into customers values (21, 'new')");
    let lsn = pg.value("select pg_current_wal_flush_lsn()");
    daemon.sync();
    pg.wait_for(&format!("select confirmed_flush_lsn >= '{lsn}' from pg_replication_slots"));
    pipeline.assert_replica("customers");
    // Neither frozen table has any part of the transaction that stopped them.
    let frozen = &pipeline.query("select min(total) as least, max(customer['name']) as name from wide")[0];
    assert_eq!((frozen["least"].to_string().trim_matches('"').parse(), &frozen["name"]), (Ok(1.0), &"name 9".into()));
    assert_eq!(daemon.metric("alluvia_table_state", &[("table", "orders"), ("state", "suspended")]), Some(1.0));
    pipeline.cli(&["status"]).exits(1).says("orders is suspended");

    pipeline.cli(&["reload", "orders"]).ok();
    pipeline.assert_replica("orders");
    pipeline.assert_matches("wide", WIDE_SQL);
}

#[test]
fn the_suspend_policies_wait_for_an_operator_across_restarts() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline(
        "tables:
           public.orders: { on_recopy: suspend }
           public.customers: { on_schema_change: suspend }",
    );
    pipeline.once();
    pg.sql("alter table orders alter total type numeric(8, 2) using total + 1; alter table customers add city text");
    for _ in 0..2 {
        pipeline.cli(&["run", "--once"]).exits(1).says("orders is suspended").says("on_schema_change");
    }
    pipeline.cli(&["reload", "--all"]).ok();
    pipeline.assert_replica("orders");
    pipeline.assert_replica("customers");
}

#[test]
fn a_standby_takes_over_when_the_daemon_is_killed() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline(WIDE);
    let first = pipeline.start_synced();
    let second = pipeline.start();
    second.wait_log("standby");
    first.kill();
    pg.sql("update customers set name = 'moved' where id < 5");
    assert_eq!(second.sync().find("orders").unwrap().generation, Some(1));
    pipeline.assert_matches("wide", WIDE_SQL);
}

#[test]
fn a_daemon_that_hung_past_its_lease_can_no_longer_commit() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline(WIDE);
    let first = pipeline.start_synced();
    let second = pipeline.start();
    second.wait_log("standby");
    first.freeze();
    pg.sql("update orders set total = total + 1");
    second.wait_log("following the log");
    pg.sql("delete from orders where id % 3 = 0");
    second.sync();

    first.signal(Signal::CONT);
    first.wait_log("standby");
    pg.sql("update customers set name = 'after'");
    second.sync();
    pipeline.assert_replica("orders");
    pipeline.assert_matches("wide", WIDE_SQL);
    assert_eq!(first.log().matches("following the log").count(), 1);
}

#[test]
fn another_table_can_take_the_name_of_one_that_left_the_file() {
    let pg = Postgres::with(&format!("{TWO_TABLES}; create table orders_v2 (id int primary key)"));
    let pipeline = pg.pipeline("tables: { public.orders: {} }");
    pipeline.once();
    pipeline.configure("tables: { public.orders_v2: { target: orders }, public.new*: {} }");
    let daemon = pipeline.start_synced();
    pg.sql("insert into orders_v2 values (1); create table newer (id int primary key)");
    daemon.wait_state("newer", "live");
    daemon.sync();
    pipeline.assert_matches("orders", "select * from orders_v2");
}

#[test]
fn an_edit_that_would_overwrite_a_table_or_break_a_nested_one_is_refused() {
    let pg = Postgres::with(&format!("{TWO_TABLES}; create table orders_history (id int primary key)"));
    let pipeline = pg.pipeline(WIDE);
    pipeline.once();
    for (edit, cause) in [
        ("public.orders: { history: true }", "a name that public.orders_history has"),
        ("public.customers: { exclude: [name] }", "`name`"),
    ] {
        pipeline.configure(&format!("tables: {{ {edit}, public.*: {{}} }}{WIDE}"));
        pipeline.cli(&["run", "--once"]).exits(2).says(cause);
    }
}

#[test]
fn a_new_table_that_does_not_fit_the_defaults_stops_only_itself() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline = pg.pipeline("defaults: { partition_by: 'range(id, 100)' }");
    pipeline.once();
    pg.sql("create table odd (id text primary key); delete from orders where id < 5");
    pipeline.cli(&["run", "--once"]).exits(1).says("odd is suspended");
    pipeline.assert_replica("orders");
}

#[test]
fn a_pattern_does_not_pick_up_a_hidden_table_under_its_new_name() {
    let pg = Postgres::with(TWO_TABLES);
    let pipeline =
        pg.pipeline("exclude_tables: [public.orders]\ntables: { public.customers: { exclude: [name] }, public.*: {} }");
    pipeline.once();
    pg.sql("alter table customers rename to customers_old; create table customers (id int primary key, name text)");
    pg.sql("alter table orders rename to orders_old");
    for _ in 0..2 {
        pipeline.once();
        assert_eq!([pipeline.table("customers_old").state, pipeline.table("orders_old").state], ["skipped"; 2]);
    }
}
