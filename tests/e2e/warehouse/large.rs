//! Rows that are written as row groups of their own, and read and merged one at a time.

use serde_json::json;

use super::assert_filters;
use crate::support::Postgres;

/// Each odd row has a large text, every fourth large bytes, and row 6 a large item in its array.
const TABLE: &str = "
    create table t (id int primary key, n int, score float8, body text, data bytea, tags text[]);
    create function add_rows(first int, last int) returns void language sql as $$
        insert into t
        select id, 0, case when id = 3 then 'NaN'::float8 else id end,
               case when id % 2 = 1 then repeat(md5(id::text) || E'é\\\\\\n', 60000) else 'small' end,
               case when id % 4 = 0 then convert_to(repeat(md5(id::text), 40000), 'utf8') end,
               case when id = 6 then array['a', null, repeat('b', 1200000)] when id > 2 then '{}' end
        from generate_series(first, last) id $$;
    select add_rows(1, 6)";

#[test]
fn large_rows_from_the_copy_and_the_log_read_the_same_in_every_engine() {
    let pg = Postgres::with(TABLE);
    let pipeline = pg.pipeline("memory_limit: 64MiB\ntables: { public.t: { history: true } }");
    pipeline.once();
    pg.sql("select add_rows(7, 8); update t set n = 1 where id between 3 and 7; delete from t where id = 5");
    pipeline.once();
    pipeline.assert_replica("t");
    pipeline.cli(&["optimize"]).ok();
    let code = "
        import pyarrow.parquet as pq
        result = [pq.ParquetFile(task.file.file_path).num_row_groups for task in table.scan().plan_files()]";
    assert_eq!(pipeline.pyiceberg("t", code), json!([7]));
    assert_filters(&pipeline, "t", &["id > 0", "body = 'small'", "body < 'g'", "data is not null"]);
    pipeline.assert_matches_where("t_history", "_is_current = true", "table t");
    assert_eq!(pipeline.query("select count(*) as n from t where body < 'g'"), [json!({ "n": 3 })]);
    pipeline.cli(&["verify"]).ok();
}
