//! Removals that are large enough to be recorded beside the stream. Postgres, which has kept the rows, is the oracle.

use super::super::generations;
use super::rows;
use crate::support::Postgres;

const FILE: &str = "
tables:
  public.t: { changes: true, history: true, soft_delete: true, where: v >= 0 }
  public.other: {}
materialized_views:
  totals: { sql: 'select count(*) as n from t where _deleted_at is null' }
";

#[test]
fn a_dropped_partition_and_a_truncate_are_recorded_through_kills_while_another_table_flows() {
    let pg = Postgres::with(
        "create table t (id int primary key, v int, pad text) partition by range (id);
         alter table t alter pad set storage external;
         create table t1 partition of t for values from (0) to (40000);
         create table t2 partition of t for values from (40000) to (maxvalue);
         insert into t select n, 0, (select string_agg(md5(n || '.' || m), '') from generate_series(1, 30) m)
         from generate_series(0, 79999) n;
         create table other (id int primary key)",
    );
    let pipeline = pg.pipeline(FILE);
    pipeline.once();
    let before = generations(&pipeline);
    let statements = [
        "drop table t1; create table t1 partition of t for values from (0) to (40000); insert into t values (39999, 1, '')",
        // The filter hides the new row 79999, so the value that its update leaves out is not the doomed row's.
        "truncate t; insert into t values (79998, 1, ''), (79999, -1, repeat('new', 5000)); update t set v = 1 where id = 79999",
    ];
    for (round, statement) in statements.into_iter().enumerate() {
        let daemon = pipeline.start_synced();
        pg.sql(&format!("{statement}; insert into other values ({round})"));
        daemon.wait_state("t", "catching_up");
        daemon.kill();
        assert_eq!(rows(&pipeline, "select count(*) from other"), (round + 1).to_string());
        let live = ["80000", "40001"][round];
        assert_eq!(
            rows(&pipeline, "select count(*) from t where _deleted_at is null union all select n from totals"),
            format!("{live}, {live}")
        );
        pipeline.once();
    }

    assert_eq!(generations(&pipeline), before);
    pipeline.cli(&["verify"]).ok();
    assert_eq!(rows(&pipeline, "select count(*), count(_deleted_at) from t"), "80000, 79998");
    let events = "select _op, count(*), min(_seq), max(_seq) from t_changes where _op in ('delete', 'truncate') group by 1 order by 1";
    assert_eq!(rows(&pipeline, events), "delete, 40000, 80001, 120000, truncate, 1, 120002, 120002");
    let versions = "select count(*), count(_valid_to), count(distinct _valid_to) from t_history";
    assert_eq!(rows(&pipeline, versions), "80003, 80001, 2");
}
