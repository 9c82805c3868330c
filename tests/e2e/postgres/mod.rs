//! The Postgres source against real servers.

mod claimants;
mod connecting;
mod copying;
mod extensions;
mod generated;
mod history;
mod migrations;
mod partitions;
mod publications;
mod rows;
mod slots;
pub mod source_types;
mod unlogged_changes;
mod values;
mod widened;

use crate::support::{Daemon, Pipeline, Postgres};

const ONE_TABLE: &str = "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b')";

/// Copies a source, changes it with one transaction for each item, and catches up with no second copy.
#[track_caller]
fn streamed(pg: &Postgres, yaml: &str, changes: &[&str]) -> Pipeline {
    let pipeline = pg.pipeline(yaml);
    pipeline.once();
    let before = generations(&pipeline);
    for change in changes {
        pg.sql(change);
    }
    pipeline.once();
    assert_eq!(generations(&pipeline), before, "a table was copied again");
    pipeline
}

fn generations(pipeline: &Pipeline) -> Vec<(String, Option<u64>)> {
    pipeline.status().tables.into_iter().map(|table| (table.table, table.generation)).collect()
}

fn published(pg: &Postgres) -> Vec<String> {
    pg.sql("select pubname || ' ' || tablename from pg_publication_tables order by pubname, tablename").concat()
}

/// Waits until the table has been copied again and all is published.
#[track_caller]
fn wait_for_copy(daemon: &Daemon, table: &str, earlier: Option<u64>) {
    daemon.wait_status("it is copied again", |status| status.find(table).is_some_and(|it| it.generation != earlier));
    daemon.sync();
}
