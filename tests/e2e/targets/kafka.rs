//! The Kafka target, read back by Alluvia's own Kafka source and compared with Postgres.

use serde_json::{Value, json};

use super::{NESTED, NESTED_QUERY, SCHEMA, change, delivered, wait_error};
use crate::support::kafka::{Kafka, Record, Topic};
use crate::support::{Pipeline, Postgres, Source, wait_until};

fn writer(pg: &Postgres, kafka: &Kafka, yaml: &str) -> Pipeline {
    let pipeline = pg.pipeline(yaml);
    pipeline.set_env("BROKERS", &kafka.address());
    pipeline
}

fn payload(bytes: Vec<u8>) -> Value {
    serde_json::from_slice::<Value>(&bytes).unwrap()["payload"].take()
}

/// Each record as `op before after` of the column `v`, or `tombstone`, after its key's `id`.
fn changes(topic: &Topic) -> Vec<String> {
    let change = |it: Value| format!("{} {} {}", it["op"].as_str().unwrap(), it["before"]["v"], it["after"]["v"]);
    let line = |Record { key, value, .. }| {
        format!("{} {}", payload(key.unwrap())["id"], value.map(payload).map_or("tombstone".to_owned(), change))
    };
    topic.records().into_iter().map(line).collect()
}

#[test]
fn every_type_and_kind_of_table_comes_back_exactly_through_kills_and_changes_of_schema() {
    let (pg, kafka) = (Postgres::with(SCHEMA), Kafka::new("round"));
    pg.sql(
        "insert into films (id, features, twice, single, day, zoned, local) values
         (1000, '{a,NULL}', '-0', 1e-40, '0044-03-15 BC', '0044-03-15 12:00+00 BC', '12345-01-01'),
         (1001, null, 1e300, 3.4e38, '12345-01-01', '12345-01-01 00:00+00', null)",
    );
    let file = format!(
        "{NESTED}
tables:
  public.*: {{}}
  public.rentals: {{ history: true, changes: true }}
targets:
  - {{ type: kafka, brokers: '${{BROKERS}}', topic_prefix: round, partitions: 2 }}"
    );
    let (writer, reader) = (writer(&pg, &kafka, &file), kafka.pipeline(""));
    reader.compare_with(&pg);
    let mut daemon = writer.start();
    delivered(&daemon);
    let reading = reader.start_synced();

    change(&pg, 1);
    daemon.sync();
    daemon.kill();
    pg.sql("alter table log add more text default 'x'; alter table shops alter id type bigint, add more int");
    pg.sql("insert into shops (id, name) values (5000000000, 'far'); update shops set more = 1 where id = 1");
    daemon = writer.start();
    pg.sql("delete from log where ctid in (select ctid from log order by n limit 2); delete from films where id = 3");
    delivered(&daemon);
    reading.sync();

    ["films", "shops", "rentals", "log"].iter().for_each(|table| reader.assert_replica(table));
    reader.assert_matches("films_wide", NESTED_QUERY);
    for table in ["rentals_history", "rentals_changes"] {
        let rows =
            |pipeline: &Pipeline, columns| pipeline.duckdb(&format!("select {columns} from {table} order by all"));
        assert_eq!(rows(&reader, "columns(c -> c != '_row')"), rows(&writer, "*"));
    }
    assert!(reader.cli(&["status", "--json"]).json()["exceptions"] == 0);
    // A fresh copy of the topics gives the same as following them did.
    reader.cli(&["verify"]).ok().never_says("not compared");
}

#[test]
fn a_topic_gets_each_change_once_fences_a_stale_writer_and_is_mended_when_its_cursor_has_expired() {
    let pg = Postgres::with(
        "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b'), (3, 'c');
         create table taken (id int primary key); create table big (id int primary key, v text)",
    );
    let kafka = Kafka::new("once");
    let (topic, taken) = (kafka.topic("t", 1), kafka.topic("taken", 1));
    taken.send([Record::of("theirs", "theirs")]);
    let target = |tables: &str| {
        format!("targets:\n  - {{ type: kafka, brokers: '${{BROKERS}}', topic_prefix: once, tables: {tables} }}")
    };
    let pipeline = writer(&pg, &kafka, &target("[t]"));

    let stale = kafka.begin_as("alluvia.shop.once");
    topic.send_in(&stale, [Record::change("c", json!({ "id": 9 }))]);
    let daemon = pipeline.start();
    assert_eq!(delivered(&daemon).targets[0].name, "kafka:once");
    assert!(stale.fails_to_commit());

    // Being fenced in turn, a rewrite and a reload send nothing twice.
    kafka.begin_as("alluvia.shop.once").abort();
    pg.sql("update t set v = 'A' where id = 1; delete from t where id = 2; insert into t values (4, 'd')");
    delivered(&daemon);
    pipeline.cli(&["optimize"]).ok();
    pipeline.cli(&["reload", "t"]).ok();
    delivered(&daemon);
    let mut expected = vec![
        r#"1 r null "a""#,
        r#"2 r null "b""#,
        r#"3 r null "c""#,
        r#"1 u "a" "A""#,
        r#"2 d "b" null"#,
        "2 tombstone",
        r#"4 c null "d""#,
    ];
    assert_eq!(changes(&topic), expected);

    // Tables that cannot be delivered stop alone.
    pg.sql("insert into big values (1, repeat('x', 9000000)); insert into t values (5, 'e')");
    daemon.sync();
    daemon.reconfigure(&target("[t, taken, big]"));
    wait_error(&daemon, "once.taken has records that this pipeline did not write");
    wait_error(&daemon, "raise max.message.bytes");
    daemon.stop();
    expected.push(r#"5 c null "e""#);
    assert_eq!(changes(&topic), expected);
    assert_eq!(taken.keys(), [b"theirs"]);

    // Their remedies work. A new topic takes its limit from the target's properties.
    [&taken, &kafka.named("big")].into_iter().for_each(Topic::delete);
    pg.sql("insert into taken values (1)");
    pipeline.configure(&target("[t, taken, big], properties: { message.max.bytes: 20000000 }"));
    pipeline.once();
    assert_eq!([taken.keys().len(), kafka.named("big").keys().len()], [1, 1]);

    pg.sql("delete from t where id > 1; insert into t values (2, 'B')");
    pipeline.configure(&format!("warehouse: {{ location: ./warehouse, time_travel: 0s }}\n{}", target("[t]")));
    pipeline.once();
    let mut mended = changes(&topic).split_off(expected.len());
    mended.sort();
    let deleted = (3..=5).flat_map(|id| [format!("{id} d null null"), format!("{id} tombstone")]);
    let sent = [r#"1 r null "A""#, r#"2 r null "B""#].map(str::to_owned);
    assert_eq!(mended, sent.into_iter().chain(deleted).collect::<Vec<_>>());
}

#[test]
fn a_merged_table_is_one_topic_and_its_members_expire_each_by_its_own_rows() {
    let tenant = |name| {
        format!(
            "create schema {name}; create table {name}.t (id int primary key, v text, at date);
             insert into {name}.t values (1, '{name}', current_date), (2, 'old', '2001-01-01');"
        )
    };
    let (pg, kafka) = (Postgres::with(&(tenant("a") + &tenant("b"))), Kafka::new("merged"));
    let topic = kafka.topic("t", 1);
    let file = |more: &str| {
        format!(
            "tables:\n  '*.t': {{ target: t, origin: {{ tenant: '{{schema}}' }}, partition_by: at{more} }}\n\
             targets:\n  - {{ type: kafka, brokers: '${{BROKERS}}', topic_prefix: merged }}"
        )
    };
    let pipeline = writer(&pg, &kafka, &file(""));
    let daemon = pipeline.start();
    let kept = || {
        delivered(&daemon);
        let last: std::collections::BTreeMap<_, _> =
            topic.records().into_iter().map(|it| (it.key, it.value.map(payload))).collect();
        let show = |it: Value| format!("{} {}", it["after"]["tenant"], it["after"]["v"]).replace('"', "");
        last.into_values().flatten().map(show).collect::<Vec<_>>()
    };
    assert_eq!(kept(), ["a a", "a old", "b b", "b old"]);
    pg.sql("truncate a.t; insert into a.t values (1, 'new', current_date), (3, 'old', '2001-01-01')");
    assert_eq!(kept(), ["a new", "a old", "b b", "b old"]);
    daemon.reconfigure(&file(", partition_expiration: 30d"));
    wait_until("the old rows have expired", || kept() == ["a new", "b b"]);
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn a_topic_that_gains_partitions_stops_its_table_and_one_that_is_made_again_is_sent_whole() {
    let pg = Postgres::with("create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')");
    let kafka = Kafka::new("regrown");
    let file = "targets:\n  - { type: kafka, brokers: '${BROKERS}', topic_prefix: regrown, partitions: 1 }";
    let (pipeline, topic) = (writer(&pg, &kafka, file), kafka.named("t"));
    let daemon = pipeline.start();
    delivered(&daemon);

    topic.grow_to(3);
    pg.sql("update t set v = 'A' where id = 1");
    wait_error(&daemon, "regrown.t has gained partitions");
    assert_eq!(changes(&topic), [r#"1 r null "a""#, r#"2 r null "b""#]);

    topic.ask_to_delete();
    delivered(&daemon);
    wait_until("the new topic has the table", || changes(&topic).len() >= 2);
    let mut sent = changes(&topic);
    sent.sort();
    assert_eq!(sent, [r#"1 r null "A""#, r#"2 r null "b""#]);
    assert_eq!(topic.ends().len(), 1);
}

#[test]
fn a_delivery_that_is_committed_in_parts_and_interrupted_is_mended() {
    let pg = Postgres::with(
        "create table t (id int primary key, v text); insert into t select n, 'a' from generate_series(1, 3000) n",
    );
    let kafka = Kafka::new("parts");
    // A part lasts a fifth of the timeout, and can end only between two batches, which the buckets keep small.
    // The producer sends no more than its queue in each linger, however fast the machine is.
    let file = |queue: u32| {
        format!(
            "
            tables: {{ public.t: {{ partition_by: 'bucket(id, 100)' }} }}
            targets:
              - type: kafka
                brokers: ${{BROKERS}}
                topic_prefix: parts
                properties: {{ transaction.timeout.ms: 15000, linger.ms: 50, queue.buffering.max.messages: {queue} }}"
        )
    };
    // At this pace the whole table would take longer than a test waits.
    let (writer, topic) = (writer(&pg, &kafka, &file(1)), kafka.topic("t", 1));
    let mut cursors = topic.clone();
    cursors.name = "__alluvia.shop.parts".to_owned();
    let parts = || cursors.records_so_far().iter().filter(|cursor| cursor.value.is_none()).count();
    let daemon = writer.start();
    wait_until("a part is committed", || topic.ends()[0] > 0 && parts() > 0);
    daemon.kill();
    let (sent, parts_before) = (topic.records_so_far(), parts());
    assert!((2..3000).contains(&sent.len()), "{} rows were sent", sent.len());

    let [gone, changed] = [0, 1].map(|at| payload(sent[at].key.clone().unwrap())["id"].clone());
    pg.sql(&format!("update t set v = 'b' where id = {changed} or id % 100 = 2"));
    pg.sql(&format!("delete from t where id = {gone} or id % 100 = 1"));
    writer.configure(&file(30));
    writer.once().says("sending the whole table");
    assert!(parts() > parts_before);
    writer.once().never_says("sending the whole table");
    let reader = kafka.pipeline("");
    reader.compare_with(&pg);
    reader.once();
    reader.assert_replica("t");
}
