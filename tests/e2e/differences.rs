//! Where the source is read again, only the rows that differ are written, and nothing is built again.

use std::collections::BTreeSet;

use serde_json::{Value, from_value};

use crate::support::{Pipeline, Postgres};
use crate::verify::tamper;

const SHOP: &str = "
    create table customers (id int primary key, name text);
    create table orders (id int primary key, customer_id int, total int);
    create table visits (customer_id int, page text); alter table visits replica identity full;
    insert into customers select g, 'name ' || g from generate_series(1, 20) g;
    insert into orders select g, g % 20 + 1, g from generate_series(1, 200) g;
    insert into visits select g % 20 + 1, 'home' from generate_series(1, 60) g";

const FILE: &str = "
    tables:
      public.customers: { partition_by: day(_ingested_at) }
      public.orders: { changes: true, history: true, soft_delete: true }
      public.visits: {}
    denormalize:
      wide:
        from: orders
        columns: [total]
        join: { customer: { table: customers, match: { customer_id: id }, columns: [name], flatten: true } }
    materialized_views:
      spent: { sql: 'select customer_name, sum(total) as total from wide group by 1' }
      pages: { sql: 'select page, count(*) as n from visits group by 1' }
      ops: { sql: 'select _op as op, count(*) as n from orders_changes group by 1' }";

const DERIVED: [&str; 4] = ["wide", "spent", "pages", "ops"];

pub fn data_files(pipeline: &Pipeline, table: &str) -> BTreeSet<String> {
    let files: Value =
        pipeline.pyiceberg(table, "result = [task.file.file_path for task in table.scan().plan_files()]");
    from_value(files).unwrap()
}

fn rows(pipeline: &Pipeline, query: &str) -> String {
    pipeline.duckdb(query).into_iter().map(|row| row.join(" ")).collect::<Vec<_>>().join(", ")
}

/// Those since the first copy.
fn events(pipeline: &Pipeline) -> String {
    rows(
        pipeline,
        "select _op || coalesce(' ' || id || '=' || total, '') from orders_changes where _seq > 200 order by _seq",
    )
}

/// `verify` holds the derived tables against their definitions.
#[track_caller]
fn assert_right_and_not_rebuilt(pipeline: &Pipeline) {
    DERIVED.iter().fold(pipeline.cli(&["verify"]).ok(), |output, table| output.says(&format!("{table}: equal")));
    let status = pipeline.status();
    assert_eq!(DERIVED.map(|table| status.find(table).unwrap().generation), [Some(1); 4]);
    let columns = "select id, customer_id, total";
    let current = rows(pipeline, &format!("{columns} from orders_history where _is_current order by id"));
    assert_eq!(current, rows(pipeline, &format!("{columns} from orders where _deleted_at is null order by id")));
}

#[test]
fn a_lost_slot_a_rewrite_and_a_reload_write_only_the_rows_that_differ() {
    let pg = Postgres::with(SHOP);
    let pipeline = pg.pipeline(&format!("{FILE}\n    warehouse: {{ location: ./warehouse, recluster: false }}"));
    pipeline.once();
    let tables = ["customers", "orders", "visits", "wide"];
    let files = tables.map(|table| data_files(&pipeline, table));
    let ingested = || rows(&pipeline, "select id, _ingested_at from customers where id > 1 order by id");
    let first_ingested = ingested();

    pg.sql("select pg_drop_replication_slot('alluvia_shop')");
    pg.sql(
        "update customers set name = 'Ann' where id = 1; update orders set total = 0 where id = 5;
         delete from orders where id = 6; insert into orders values (201, 2, 7);
         delete from visits where ctid = '(0,1)'; insert into visits values (3, 'cart'), (3, 'cart')",
    );
    let daemon = pipeline.start_synced();
    assert_eq!(tables.map(|table| pipeline.table(table).generation), [Some(2), Some(2), Some(2), Some(1)]);
    assert_eq!(events(&pipeline), "gap, insert 201=7, update 5=0, delete 6=6");

    // The writes before the rewrite have reached the derived tables, and are taken back with the table.
    pg.sql(
        "update orders set total = 1 where id = 7; update customers set name = 'Bo' where id = 1;
         alter table orders alter total type int using case id when 8 then 0 else total end;
         alter table customers alter name type text using name || ''",
    );
    daemon.wait_status("it is copied again", |status| status.find("orders").unwrap().generation > Some(2));
    daemon.sync();
    pipeline.cli(&["reload", "--all"]).ok();
    daemon.stop();
    pg.sql("update orders set total = 2 where id = 9; delete from visits where page = 'cart'");
    pipeline.once();

    assert!(events(&pipeline).ends_with("delete 6=6, update 7=1, gap, update 8=0, update 9=2"));
    assert_eq!(rows(&pipeline, "select id from orders where _deleted_at is not null"), "6");
    assert_eq!(ingested(), first_ingested);
    for (table, before) in tables.into_iter().zip(files) {
        assert!(data_files(&pipeline, table).is_superset(&before), "`{table}` was written again");
    }
    pipeline.assert_replica("visits");
    assert_right_and_not_rebuilt(&pipeline);
}

#[test]
fn a_repair_reads_and_writes_only_the_wrong_keys() {
    let pg = Postgres::with(SHOP);
    let pipeline = pg.pipeline(FILE);
    pipeline.once();
    let files = data_files(&pipeline, "orders");
    let append = "
        row = table.scan(row_filter='id = 4').to_arrow()
        table.append(pa.concat_tables([row, row.set_column(0, row.field(0), pa.array([900], pa.int32()))]))
        result = None";
    tamper(&pipeline, "orders", "row.update({7: {'total': 0}, 8: {'id': 999}}.get(row['id'], {}))");
    pipeline.pyiceberg("orders", append);

    let daemon = pipeline.start_synced();
    pipeline.cli(&["verify", "--repair"]).ok().says("orders: repaired");
    assert_eq!(daemon.metric("alluvia_copies_total", &[]).unwrap_or_default(), 0.0);
    assert!(data_files(&pipeline, "orders").is_superset(&files));
    let repairs = "select _op || coalesce(' ' || id, '') from orders_changes where _seq > 200 order by 1";
    assert_eq!(rows(&pipeline, repairs), "delete 900, delete 999, gap, insert 8, update 4, update 7");
    assert_eq!(rows(&pipeline, "select id from orders where _deleted_at is not null order by id"), "900, 999");
    assert_right_and_not_rebuilt(&pipeline);
}

#[test]
fn a_write_that_the_table_refuses_does_not_stay_in_its_views() {
    let pg = Postgres::with(SHOP);
    let pipeline = pg.pipeline(FILE);
    pipeline.once();
    tamper(&pipeline, "visits", "row.update({'customer_id': 99} if row['customer_id'] == 1 else {})");
    std::fs::remove_dir_all(pipeline.state_dir()).unwrap();
    pg.sql("update visits set page = 'cart' where customer_id = 1");
    pipeline.once();
    assert_eq!(pipeline.table("visits").generation, Some(2));
    assert_eq!(rows(&pipeline, "from pages order by 1"), "cart 3, home 57");
}

/// Its files take about 5 MiB.
const LARGE: &str = "
    create table t (id int primary key, n int, price numeric, at timestamp, body text);
    insert into t select g, 0, g, '2020-01-01', (select string_agg(md5(g || ':' || k), '') from generate_series(1, 100) k)
    from generate_series(1, 3000) g";

#[test]
fn a_large_table_begins_its_past_and_takes_a_default_and_a_scale_beside_the_stream() {
    let pg = Postgres::with(LARGE);
    let pipeline = pg.pipeline(
        "
        tables: { public.t: { changes: true, history: true } }
        materialized_views: { total: { sql: 'select count(*) as rows, sum(n) as n from t' } }",
    );
    let daemon = pipeline.start();
    let update = || pg.sql("update t set n = n + 1 where id = 1");
    daemon.wait_status("it is live", |status| {
        !update().is_empty() || status.find("t").is_some_and(|it| it.state == "live")
    });
    daemon.wait_log("writing its first changes and history beside the stream");
    daemon.sync();
    let one = |query: &str| rows(&pipeline, query);
    assert_eq!(
        one("select count(*) filter (_op = 'read'), min(_seq), max(_seq) = count(*) from t_changes"),
        "3000 1 true"
    );
    for table in ["t_changes", "t_history"] {
        let last = one(&format!("select min(n) + count(*) - 1 from {table} where id = 1"));
        assert_eq!(last, pg.value("select n from t where id = 1"), "`{table}` has each update once");
    }

    pg.sql(
        "alter table t add flag int default 7; update t set n = 5, flag = 8 where id = 2; delete from t where id = 3",
    );
    daemon.wait_log("rewriting its files beside the stream");
    daemon.stop();
    pg.sql("update t set n = 6 where id = 4");
    pipeline.once();
    assert_eq!(one("select flag, count(*) from t group by 1 order by 1"), "7 2998, 8 1");
    assert_eq!(pipeline.table("total").generation, Some(1));

    pg.sql("update t set price = 1e-12 where id = 5; alter table t add tags text[] default '{a,b}'");
    pipeline.once().says("rewriting its files beside the stream");
    pipeline.assert_replica("t");
    let current =
        |table: &str| one(&format!("select count(*), sum(n), sum(price), sum(flag), count(tags) from {table}"));
    assert_eq!(current("t_history where _is_current"), current("t"));
    assert_eq!(one("select count(*) from t_changes where flag is null or price is null or tags is null"), "0");
    assert_eq!(pipeline.table("t").generation, Some(1));
    pipeline.cli(&["verify"]).ok().says("total: equal");
}

#[test]
fn large_members_and_keyless_tables_are_rewritten_beside_the_stream() {
    let pg = Postgres::with(LARGE);
    pg.sql(
        "create schema s1; create table s1.m (like t including all); insert into s1.m table t;
        create schema s2; create table s2.m (like t including all); insert into s2.m select * from t where id < 3;
        create table k as select *, array[price] as parts from t; alter table k replica identity full",
    );
    let pipeline = pg.pipeline(
        r#"
        tables: { public.k: {}, s*.m: { target: m, origin: { tenant: "{schema}" } } }
        materialized_views: { total: { sql: 'select tenant, sum(n) as n from m group by 1' } }"#,
    );
    pipeline.once();
    let follow = |sql: &str| {
        pg.sql(sql);
        pipeline.once().says("rewriting its files beside the stream");
    };
    follow(
        "alter table s1.m add flag int default 7; update s1.m set n = 5 where id = 1; delete from s1.m where id = 2",
    );
    follow("alter table s1.m rename price to cost");
    let merged = "select tenant, count(*), count(price), count(cost), count(flag), max(flag * n) from m where tenant = 's1' group by 1";
    assert_eq!(rows(&pipeline, merged), "s1 2999 0 2999 2999 35");
    follow("alter table k add flag int default 7; delete from k where id = 1");
    follow("update k set price = 1e-12, parts = '{NaN}' where id = 2; delete from k where id = 3");
    follow("set timezone = 'UTC'; alter table k alter at type timestamptz; delete from k where id = 4");
    assert_eq!(rows(&pipeline, "select count(*), sum(flag), max(parts[1]) from k"), "2997 20979 NaN");
    assert_eq!(pipeline.table("k").generation, Some(1));
    pipeline.cli(&["verify"]).ok().says("total: equal");
}

#[test]
fn a_large_copy_in_which_most_rows_differ_takes_over_beside_the_stream() {
    let pg = Postgres::with(LARGE);
    let pipeline = pg.pipeline(
        "
        tables: { public.t: { changes: true, history: true, soft_delete: true } }
        materialized_views: { ops: { sql: 'select _op as op, count(*) as n from t_changes group by 1' } }
        warehouse: { location: ./warehouse, recluster: false }",
    );
    pipeline.once();
    // The table is live and wrong when it is reloaded.
    tamper(&pipeline, "t", "row.update({'body': row['body'][:2000]})");
    let daemon = pipeline.start_synced();
    pipeline.cli(&["reload", "t"]).ok();
    daemon.wait_log("many of its rows differ");

    // The log leaves the large `body` out of these updates.
    pg.sql("delete from t where id > 2990; alter table t alter at type timestamp using at + interval '1 day'");
    daemon.wait_status("it is copied again", |status| {
        pg.sql("update t set n = n + 1 where id = 1");
        status.find("t").is_some_and(|it| it.state == "live" && it.generation > Some(2))
    });
    daemon.sync();
    assert!(daemon.log().matches("swapping in its copy beside the stream").count() >= 2);

    let one = |query: &str| rows(&pipeline, query);
    let ops = "select _op, count(*) from t_changes where id is distinct from 1 group by 1 order by 1";
    assert_eq!(one(ops), "delete 10, gap 2, read 2999, update 5988");
    assert_eq!(one("select count(distinct _seq) = count(*) and max(_seq) = count(*) from t_changes"), "true");
    assert_eq!(one("select count(*), min(id) from t where _deleted_at is not null"), "10 2991");
    assert_eq!(
        one("select count(*) from t_history where _is_current and day(\"at\") = 2 and len(body) = 3200"),
        "2990"
    );
    let updates = pg.value("select n from t where id = 1");
    for table in ["t_changes", "t_history"] {
        let once =
            format!("select count(*), count(distinct n) from {table} where id = 1 and n > 0 and day(\"at\") = 2");
        assert_eq!(one(&once), format!("{updates} {updates}"), "`{table}` has each update once");
    }
    pipeline.cli(&["verify"]).ok().says("ops: equal");
}

#[test]
fn a_member_that_joins_is_truncated_or_is_reloaded_rebuilds_nothing() {
    let tenant = |name: &str| {
        format!(
            "create schema {name}; create table {name}.orders (id int primary key, total int);
             create table {name}.visits (page text); alter table {name}.visits replica identity full;
             insert into {name}.orders select g, g from generate_series(1, 10) g;
             insert into {name}.visits values ('home'), ('home'), ('cart');"
        )
    };
    let pg = Postgres::with(&(tenant("t_1") + &tenant("t_2")));
    let pipeline = pg.pipeline(
        r#"
        tables:
          t_*.orders: { target: orders, origin: { tenant: "{schema}" }, changes: true }
          t_*.visits: { target: visits, origin: { tenant: "{schema}" } }
        denormalize:
          wide: { from: orders, nest: { visits: { table: visits, match: { tenant: tenant }, columns: [page] } } }
        materialized_views:
          totals: { sql: 'select tenant, max(total) as most from orders group by 1' }
          pages: { sql: 'select page, count(*) as n from visits group by 1' }
          ops: { sql: 'select tenant, count(*) as n from orders_changes group by 1' }"#,
    );
    pipeline.once();
    let derived = ["wide", "totals", "pages", "ops"];
    let generations = || {
        let status = pipeline.status();
        derived.map(|table| status.find(table).unwrap().generation)
    };
    let before = generations();
    pg.sql(&(tenant("t_3") + "truncate t_1.orders, t_1.visits"));
    pipeline.once();
    pg.sql("alter table t_2.orders alter total type int using total * 2");
    pipeline.cli(&["reload", "t_3.visits"]).ok();

    assert_eq!(generations(), before);
    assert_eq!(rows(&pipeline, "from totals order by 1"), "t_2 20, t_3 10");
    assert_eq!(rows(&pipeline, "from pages order by 1"), "cart 2, home 4");
    derived.iter().fold(pipeline.cli(&["verify"]).ok(), |output, table| output.says(&format!("{table}: equal")));
}
