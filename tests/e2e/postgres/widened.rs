//! A rewrite to a wider type. Nothing shows whether it changed values, so the source is read, but the files stay.

use crate::differences::data_files;
use crate::support::Postgres;

const TABLES: [&str; 3] = ["plain", "past", "bag"];
const FILE: &str = "
    tables:
      public.plain: { partition_by: 'range(id, 10)' }
      public.past: { changes: true, history: true }
      public.bag: {}
    materialized_views:
      totals: { sql: 'SELECT v % 2 AS k, sum(v) AS total, max(id) AS top FROM plain GROUP BY 1' }
    warehouse: { location: ./warehouse, recluster: false }";

#[test]
fn int_to_bigint_writes_only_the_rows_that_differ() {
    let pg = Postgres::with(
        "create table plain (id int primary key, v int); insert into plain select n, n from generate_series(1, 25) n;
         create table past (like plain including all); insert into past table plain;
         create table bag as table plain; alter table bag replica identity full",
    );
    let pipeline = pg.pipeline(FILE);
    pipeline.once();
    let files = TABLES.map(|table| data_files(&pipeline, table));
    for steps in [
        "update $t set v = -1 where id = 2;
         alter table $t alter id type bigint, alter v type bigint using case id when 3 then 0 else v end;
         insert into $t values (5000000000, 5000000000)",
        "update $t set v = 6000000000 where id = 4; delete from $t where id in (3, 5)",
    ] {
        TABLES.iter().for_each(|table| drop(pg.sql(&steps.replace("$t", table))));
        pipeline.once();
    }
    for (table, before) in TABLES.into_iter().zip(files) {
        assert!(data_files(&pipeline, table).is_superset(&before), "`{table}` was written again");
        pipeline.assert_replica(table);
    }
    let total: serde_json::Value =
        pipeline.pyiceberg("plain", "result = sum(table.scan(row_filter='id < 5').to_arrow()['v'].to_pylist())");
    assert_eq!(total, 6_000_000_000_i64);
    pipeline.assert_matches_where("past_history", "_is_current = true", "table past");
    pipeline.cli(&["verify"]).ok().says("totals: equal");
}
