//! Numbers with no declared scale: stored as decimals, and widened from the warehouse when a value needs it.

use serde_json::json;

use crate::support::bigquery::BigQuery;
use crate::support::kafka::{Kafka, Record};
use crate::support::mysql::{Database, Flavor};
use crate::support::{Pipeline, Postgres, wait_until};

const THIRD: &str = "0.33333333333333333333";

#[track_caller]
fn kind(pipeline: &Pipeline, table: &str, column: &str) -> String {
    pipeline
        .duckdb(&format!("select column_type from (describe {table}) where column_name = '{column}'"))
        .concat()
        .concat()
}

/// A column's values in their shortest spelling.
#[track_caller]
pub fn numbers(pipeline: &Pipeline, column: &str, rest: &str) -> String {
    let short = format!("regexp_replace(regexp_replace({column}::text, '(\\.[0-9]*?)0+$', '\\1'), '\\.$', '')");
    pipeline.duckdb(&format!("select {short} {rest}")).concat().join(" ")
}

#[test]
fn a_large_number_and_a_small_one_in_different_batches_share_a_column() {
    let rows = "select g, case g when 1 then 1e20 when 70000 then 1e-25 end from generate_series(1, 70000) g";
    let pg = Postgres::with(&format!(
        "create table copied (id int primary key, n numeric); insert into copied {rows};
         create table streamed (id int primary key, n numeric)"
    ));
    let pipeline = pg.pipeline("");
    pipeline.once();
    pg.sql(&format!("insert into streamed {rows}"));
    pipeline.once();
    for table in ["copied", "streamed"] {
        assert_eq!(
            numbers(&pipeline, "n", &format!("from {table} where n is not null order by id")),
            pg.value(&format!("select string_agg(n::text, ' ' order by id) from {table}"))
        );
    }
}

#[test]
fn a_column_widens_with_its_past_and_its_dependents_and_no_copy() {
    let pg = Postgres::with(
        "create table t (id numeric primary key, price numeric, parts numeric[]);
         create table lines (id int primary key, t_id numeric, cost numeric);
         create table log (n numeric); alter table log replica identity full;
         insert into t values (1, 91.57, '{1.5,NULL}'), (2.50, 3578.27, '{}'), (3, 1e16, null);
         insert into lines values (1, 2.5, 1), (2, 1.000, 2); insert into log values (1.0), (1.00), (7)",
    );
    let pipeline = pg.pipeline(
        "
        tables:
          public.*: {}
          public.t: { history: true, changes: true, soft_delete: true, partition_by: 'bucket(id, 2)' }
        denormalize:
          wide: { from: lines, columns: [id], join: { t: { table: t, match: { t_id: id }, columns: [price] } } }
        materialized_views:
          counts: { sql: 'SELECT price, count(*) AS n FROM t WHERE _deleted_at IS NULL GROUP BY 1' }",
    );
    let mut daemon = pipeline.start_synced();
    let generations = || ["t", "lines", "log"].map(|table| pipeline.table(table).generation);
    let (copied, kinds) = (generations(), || ["t", "t_changes", "t_history"].map(|it| kind(&pipeline, it, "price")));
    let assert_exact = || {
        assert_eq!(
            numbers(&pipeline, "n", "from log order by n::double"),
            pg.value("select string_agg(trim_scale(n)::text, ' ' order by n) from log")
        );
        let joined =
            "select string_agg(trim_scale(price)::text, ' ' order by lines.id) from lines join t on t.id = t_id";
        assert_eq!(numbers(&pipeline, "t.price", "from wide where t is not null order by id"), pg.value(joined));
        assert_eq!(generations(), copied);
        pipeline.cli(&["verify"]).ok().never_says("not compared");
    };
    assert_eq!(kinds(), ["DECIMAL(38,9)"; 3]);
    assert_eq!(numbers(&pipeline, "max(price)", "from t where id < 3"), "3578.27");

    // Only the past has the large value, and the scale must still leave room for it.
    pg.sql("update t set price = 5 where id = 3; delete from t where id = 3");
    daemon.sync();
    pg.sql("update t set price = 1 / 3.0, parts = array[1e-12] where id = 1; insert into log values (1e-15)");
    pg.sql("delete from log where n::text = '1.00'");
    daemon.sync();
    assert_eq!(kinds(), ["DECIMAL(38,20)"; 3]);
    assert_eq!(kind(&pipeline, "t", "parts"), "DECIMAL(38,18)[]");
    pipeline.assert_matches_where("t", "_deleted_at is null", "table t");
    assert_exact();

    // The key takes another scale than the column that it is joined to, across a crash.
    pg.sql("update t set id = 1e-10 where id = 2.5; update lines set t_id = 1 where id = 1");
    daemon.kill();
    daemon = pipeline.start_synced();
    assert_eq!([kind(&pipeline, "t", "id"), kind(&pipeline, "lines", "t_id")], ["DECIMAL(38,18)", "DECIMAL(38,9)"]);
    assert_exact();

    pg.sql("insert into t values ('NaN', 'Infinity', '{NaN,1.50}'); insert into lines values (3, 1.0, 'NaN')");
    pg.sql("update t set price = 2.50 where id = 1; insert into log values ('NaN'); delete from log where n = 1");
    daemon.sync();
    assert_eq!(kinds(), ["VARCHAR"; 3]);
    assert_exact();
    let past = format!("91.57 {THIRD} 2.5");
    assert_eq!(numbers(&pipeline, "price", "from t_history where id = '1' order by _valid_from"), past);
    assert_eq!(numbers(&pipeline, "price", "from t_changes where id = '3' order by _seq"), "10000000000000000 5 5");
    assert_eq!(numbers(&pipeline, "id", "from t where _deleted_at is not null order by id"), "2.5 3");
    assert_eq!(pipeline.duckdb("select count(*) from _exceptions"), [["0"]]);
    pipeline.cli(&["check"]).ok().says("`price` has had values that no one decimal holds");

    // A fresh copy returns to decimals only where no past needs text.
    pg.sql("delete from log where n = 'NaN'; delete from t where id = 'NaN'");
    for table in ["log", "t"] {
        pipeline.cli(&["reload", table]).ok();
    }
    daemon.sync();
    assert_eq!([kind(&pipeline, "log", "n"), kind(&pipeline, "t", "price")], ["DECIMAL(38,18)", "VARCHAR"]);
    assert_eq!(pipeline.duckdb("select count(*) from t_changes where _op = 'gap'"), [["0"]]);
}

#[test]
fn crashes_among_widenings_lose_no_row_and_no_event() {
    let pg = Postgres::with(
        "create table t (id numeric primary key, band numeric, n numeric, secret numeric, parts numeric[]);
         create table events (op text, id numeric, n numeric);
         create function note() returns trigger language plpgsql as $$ begin
           if tg_op <> 'DELETE' then insert into events values (lower(tg_op), new.id, new.n); end if; return null; end $$;
         insert into t select g, g % 3, g, g from generate_series(1, 3000) g;
         create trigger note after insert or update on t for each row execute function note();
         create table parents (band numeric(3,1) primary key); insert into parents values (0), (1), (2)",
    );
    let pipeline = pg.pipeline(
        "
        mask_key: for-this-test
        tables:
          public.parents: {}
          public.t: { changes: true, history: true, partition_by: band, cluster_by: [n], mask: { secret: hash } }
        denormalize:
          nested: { from: parents, nest: { rows: { table: t, match: { band: band }, columns: [id, n], order_by: [n] } } }",
    );
    let mut daemon = pipeline.start_synced();
    for (round, column) in [10, 19, 25].into_iter().flat_map(|digits| ["n", "id", "band"].map(|it| (digits, it))) {
        pg.sql(&format!(
            "update t set n = n + 1, parts = array[n, 1e-{round}] where id < 300; delete from t where id = (select max(id) from t);
             update t set {column} = {column} + 1e-{round}, secret = 1e-{round} where id = {round} + length('{column}');
             insert into t values (-(select count(*) from events), 1.0, 2.50)"
        ));
        daemon.wait_log(&format!("converting `{column}`"));
        daemon.kill();
        daemon = pipeline.start_synced();
    }
    pipeline.cli(&["verify"]).ok().never_says("not compared");
    let rows =
        "select string_agg(concat_ws(' ', trim_scale(id), trim_scale(band), trim_scale(n)), ' ' order by id) from t";
    for table in ["t", "t_history where _is_current"] {
        let [ids, bands, ns] =
            ["id", "band", "n"].map(|it| numbers(&pipeline, it, &format!("from {table} order by id")));
        let stored = itertools::izip!(ids.split(' '), bands.split(' '), ns.split(' '));
        assert_eq!(
            stored.map(|(id, band, n)| format!("{id} {band} {n}")).collect::<Vec<_>>().join(" "),
            pg.value(rows)
        );
    }
    assert_eq!(
        numbers(&pipeline, "n", "from t_changes where _op in ('insert', 'update') order by t_changes.n"),
        pg.value("select string_agg(trim_scale(n)::text, ' ' order by n) from events")
    );
    assert_eq!(pipeline.table("t").generation, Some(1));
}

#[test]
fn a_first_copy_widens_as_it_goes_and_resumes_after_a_crash() {
    let pg = Postgres::with(
        "create table t (id numeric primary key, n numeric, pad text);
         insert into t select g, case when g > 5000 then g / 7.0 when g > 1500 then g * 1e-11 else g end, repeat('x', 200)
         from generate_series(1, 6000) g; analyze t",
    );
    let pipeline = pg.pipeline("copy: { parallelism: 2, max_rate: 1000 rows/s }");
    let daemon = pipeline.start();
    daemon.wait_log("converting `n`");
    pg.sql(
        "update t set n = 1e-22 where id = 1; update t set id = 2.00000000001 where id = 2; delete from t where id = 3",
    );
    wait_until("more is copied", || daemon.metric("alluvia_copy_rows_total", &[]).is_some_and(|rows| rows > 4000.0));
    daemon.kill();
    pipeline.configure("copy: { parallelism: 2 }");
    pipeline.once().says("resuming the copy").never_says("starting the copy again");
    pipeline.assert_replica("t");
    assert_eq!([kind(&pipeline, "t", "id"), kind(&pipeline, "t", "n")], ["DECIMAL(38,18)", "DECIMAL(38,24)"]);
}

#[test]
fn a_copy_and_the_past_that_it_takes_over_agree_on_a_scale() {
    let pg = Postgres::with("create table t (id int primary key, n numeric); insert into t values (1, 1e15), (2, 2)");
    let pipeline = pg.pipeline("tables: { public.t: { history: true, where: id < 3 } }");
    pipeline.once();
    pg.sql("update t set n = 1 where id = 1; insert into t values (3, 1 / 3.0), (4, 'NaN'); update t set id = 5 where id = 4");
    pg.sql("alter table t add more numeric default 1e-12");
    pipeline.once().never_says("copying");
    assert_eq!([kind(&pipeline, "t", "n"), kind(&pipeline, "t", "more")], ["DECIMAL(38,9)", "DECIMAL(38,18)"]);

    pipeline.configure("tables: { public.t: { history: true, where: id < 4 } }");
    pipeline.once();
    pipeline.assert_matches("t", "select * from t where id < 4");
    assert_eq!([kind(&pipeline, "t", "n"), kind(&pipeline, "t_history", "n")], ["DECIMAL(38,21)"; 2]);
    let past = numbers(&pipeline, "n", "from t_history where id is not null order by id, _valid_from");
    assert_eq!(past, format!("1000000000000000 1 2 {THIRD}"));
}

#[test]
fn targets_follow_a_column_that_is_widened() {
    let pg =
        Postgres::with("create table t (id numeric primary key, n numeric); insert into t values (1, 1.5), (2, 2)");
    let (kafka, bigquery) = (Kafka::new("widened"), BigQuery::start());
    let pipeline = pg.pipeline(&format!(
        "targets:
           - {{ type: kafka, brokers: '${{BROKERS}}', topic_prefix: widened, partitions: 1 }}
           - {{ type: bigquery, project: acme, endpoint: '{}' }}",
        bigquery.url()
    ));
    pipeline.set_env("BROKERS", &crate::support::Source::address(&kafka));
    let reader = kafka.pipeline("");
    pipeline.once();
    reader.once();
    for change in ["update t set n = 1e-12 where id = 1", "insert into t values (1e-12, 3); delete from t where id = 2"]
    {
        pg.sql(change);
        pipeline.once();
        bigquery.assert_matches(&pipeline, "t", "table t");
        reader.once();
        let read = |pipeline| ["id", "n"].map(|column| numbers(pipeline, column, "from t order by id::double"));
        assert_eq!(read(&reader), read(&pipeline));
    }
}

#[test]
fn a_long_decimal_of_mysql_is_stored_by_value() {
    let db = Database::with(
        Flavor::Mysql,
        "create table t (id decimal(50,2) primary key, n decimal(65,30)); insert into t values (1, 91.57)",
    );
    let pipeline = db.pipeline("");
    pipeline.once();
    assert_eq!(kind(&pipeline, "t", "n"), "DECIMAL(38,9)");
    db.sql("update t set n = 1e-12; insert into t values (2, 3578.27)");
    pipeline.once().never_says("copying");
    assert_eq!(numbers(&pipeline, "n", "from t order by t.n desc"), "3578.27 0.000000000001");
    pipeline.cli(&["verify"]).ok();
}

/// One of Debezium's records for a row with a plain `numeric`, whose unscaled value has one byte.
pub fn priced(op: &str, id: i64, base64: &str, scale: u32) -> Record {
    let price = json!({ "field": "price", "type": "struct", "name": "io.debezium.data.VariableScaleDecimal" });
    let after = json!({ "field": "after", "type": "struct", "fields": [{ "field": "id", "type": "int64" }, price] });
    let row = json!({ "id": id, "price": { "scale": scale, "value": base64 } });
    let payload = json!({ "op": op, "before": null, "after": row, "source": {} });
    Record::of(json!({ "id": id }), json!({ "schema": { "type": "struct", "fields": [after] }, "payload": payload }))
}

#[test]
fn a_decimal_of_variable_scale_widens_after_its_topic_has_forgotten() {
    let kafka = Kafka::new("variable");
    let (topic, pipeline) = (kafka.topic("t", 1), kafka.pipeline("defaults: { history: true }"));
    topic.send([priced("c", 1, "Dw==", 1), priced("c", 2, "ZA==", 0)]);
    pipeline.once();
    assert_eq!(kind(&pipeline, "t", "price"), "DECIMAL(38,9)");
    topic.expire();
    topic.send([priced("u", 1, "AQ==", 12)]);
    pipeline.once().never_says("copying");
    assert_eq!(numbers(&pipeline, "price", "from t_history order by id, _valid_from"), "1.5 0.000000000001 100");

    pipeline.configure("defaults: { history: true, rename: { price: cost } }");
    pipeline.once().says("made from its stored rows");
    assert_eq!(numbers(&pipeline, "cost", "from t order by t.cost"), "0.000000000001 100");
}

#[test]
fn a_field_is_stored_by_value_for_as_long_as_its_types_are_numbers() {
    let kafka = Kafka::new("by_value");
    let (topic, pipeline) = (kafka.topic("t", 1), kafka.pipeline("defaults: { history: true }"));
    let send = |id: i64, kind: &str, price: serde_json::Value| {
        let fields = json!([{ "field": "id", "type": "int64" }, { "field": "price", "type": kind }]);
        let schema = json!({ "type": "struct", "fields": [{ "field": "after", "type": "struct", "fields": fields }] });
        let payload = json!({ "op": "c", "before": null, "after": { "id": id, "price": price }, "source": {} });
        topic.send([Record::of(json!({ "id": id }), json!({ "schema": schema, "payload": payload }))]);
    };
    send(1, "int32", json!(7));
    pipeline.once();
    topic.send([priced("c", 2, "AQ==", 12)]);
    pipeline.once();
    assert_eq!(kind(&pipeline, "t", "price"), "DECIMAL(38,18)");
    assert_eq!(numbers(&pipeline, "price", "from t order by id"), "7 0.000000000001");

    topic.expire();
    send(3, "string", json!("007.50"));
    pipeline.once().says("made from its stored rows");
    assert_eq!(pipeline.duckdb("select price from t order by id").concat(), ["7", "0.000000000001", "007.50"]);
}
