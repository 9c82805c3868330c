//! Warehouses in object storage and behind catalog servers, other engines beside Alluvia, and moving a warehouse.

mod aws_profiles;
mod check;
mod hosted;
mod many_tables;
mod other_clouds;
mod postgres_catalog;
mod relocate;
mod rest;
mod spark;

use serde_json::{Value, json};

use crate::support::{Pipeline, Postgres};

/// An update of `documents` that leaves `body` out of the log has to read the stored row.
const SHOP: &str = "
    create table orders (id int primary key, day date, total int);
    insert into orders select id, date '2024-01-01' + id % 3, id from generate_series(1, 60) id;
    create table documents (id int primary key, revision int, body text);
    alter table documents alter body set storage external;
    insert into documents select id, 0, repeat(md5(id::text), 100) from generate_series(1, 5) id";
const TABLES: &str = "tables: { public.orders: { partition_by: day }, public.documents: {} }\n";
const TRADE: &str = "
    update orders set total = total + 1 where id % 7 = 0;
    delete from orders where id = (select min(id) from orders);
    insert into orders select max(id) + 1, '2024-01-02', 0 from orders;
    update documents set revision = revision + 1 where id < 3";

fn generations(pipeline: &Pipeline) -> Vec<Option<u64>> {
    pipeline.status().tables.into_iter().map(|table| table.generation).collect()
}

#[track_caller]
fn assert_exact(pipeline: &Pipeline) {
    ["orders", "documents"].into_iter().for_each(|table| pipeline.assert_replica(table));
}

#[track_caller]
fn assert_query_is_exact(pipeline: &Pipeline, pg: &Postgres) {
    let sql = "select (select sum(total) from orders) + (select sum(revision) from documents) as sum";
    assert_eq!(pipeline.query(sql)[0]["sum"].to_string(), pg.value(sql));
}

/// Makes a database for a catalog, and returns its URL.
fn catalog_database(pg: &Postgres) -> String {
    pg.sql("create database catalog");
    format!("postgres://postgres@127.0.0.1:{}/catalog", pg.port())
}

/// PyIceberg's settings for that database.
fn sql_catalog(url: &str) -> Value {
    json!({ "uri": url.replace("postgres://", "postgresql+psycopg://") })
}
