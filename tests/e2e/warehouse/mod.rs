//! The Iceberg tables as other engines see them.

mod commits;
mod engines;
mod evolution;
mod files;
mod large;
mod layouts;
mod loads;
mod optimizer;
mod partitions;
mod purge;
mod remedies;
mod shaped;
mod version_3;

use crate::support::{Pipeline, Postgres};

/// Nothing is kept for time travel or for running readers.
const KEEP_NOTHING: &str = "warehouse: { location: ./warehouse, time_travel: 0s, cleanup_after: 0s }";

/// A pipeline that replicates `public.t` with these settings.
fn pipeline_for_t(pg: &Postgres, settings: &str) -> Pipeline {
    pg.pipeline(&file_for_t(settings))
}

fn file_for_t(settings: &str) -> String {
    format!("tables:\n  public.t: {{ {settings} }}")
}

/// Both readers find the rows that Postgres does, with the condition pushed into their scans.
#[track_caller]
fn assert_filters(pipeline: &Pipeline, table: &str, conditions: &[&str]) {
    for condition in conditions {
        pipeline.assert_matches_where(table, condition, &format!("select * from {table} where {condition}"));
    }
}

/// The operation of each snapshot, oldest first.
fn operations(pipeline: &Pipeline, table: &str) -> Vec<String> {
    let code = "result = [snapshot.summary.operation.value for snapshot in table.snapshots()]";
    serde_json::from_value(pipeline.pyiceberg(table, code)).unwrap()
}
