//! Partitions that are dropped, detached, truncated and attached, none of which should cost a copy of their table.

mod cases;
mod churn;
mod heavy_removal;
mod kept;
mod past;

use crate::support::Pipeline;

const RANGES: &str = "create table t (id int primary key, v int) partition by range (id);
    create table t1 partition of t for values from (0) to (10);
    create table t2 partition of t for values from (10) to (20);
    insert into t values (1, 1), (2, 2), (11, 11), (12, 12)";
const LOADED: &str = "create table t3 (v int, id int primary key); insert into t3 values (21, 21), (22, 22)";
const ATTACH: &str = "alter table t attach partition t3 for values from (20) to (30)";

fn rows(pipeline: &Pipeline, query: &str) -> String {
    pipeline.duckdb(query).concat().join(", ")
}
