use serde_json::{Value, json};

use super::{assert_filters, file_for_t};
use crate::support::{Pipeline, Postgres};

const TABLE: &str = "
    create table t (id int primary key, customer bigint, at timestamp, status text, score float8, note text,
                    price numeric(12,2), late int, tags int[]);
    insert into t
    select id * 7919 % 10007, id * 3, timestamp '2020-01-01' + id * interval '1.001 s', 's' || hashint4(id) % 3,
           1000 + sqrt(id), case when id % 9 > 0 then left(md5(id::text), 9 + id % 3) end, id * 1.01,
           case when id < 2500 then id * 5 end, array[id, id + 1]
    from generate_series(1, 6000) id;
    update t set late = 2147483647 * (1 - 2 * (id % 2)), price = 9999999999.99 where customer > 17990;
    insert into t (id, customer) values (-1, 9223372036854775807)";

/// Of the one data file.
fn inspect(pipeline: &Pipeline, expression: &str) -> Value {
    let code = format!(
        "
        import duckdb, pyarrow.parquet as pq
        [file] = [task.file for task in table.scan().plan_files()]
        chunks = lambda what: dict(duckdb.sql(f\"select path_in_schema, {{what}} from parquet_metadata('{{file.file_path}}')\").fetchall())
        result = {expression}"
    );
    pipeline.pyiceberg("t", &code)
}

#[test]
fn a_rewrite_suits_each_column_to_its_data_and_an_old_partition_is_recompressed_once() {
    let pg = Postgres::with(TABLE);
    let layout = file_for_t("cluster_by: [customer]");
    let compact = |more: &str| format!("{layout}\nwarehouse: {{ location: ./warehouse, encodings: compact, {more} }}");
    let pipeline = pg.pipeline(&layout);
    pipeline.once();
    let filtered = "sorted(name for name, has in chunks('bloom_filter_length > 0').items() if has)";
    assert_eq!(inspect(&pipeline, filtered), json!([]));

    pipeline.cli(&["optimize"]).ok();
    assert_eq!(inspect(&pipeline, filtered), json!(["customer", "id"]));
    let all = "sorted({it for used in chunks('encodings').values() for it in used.split(', ')})";
    assert_eq!(inspect(&pipeline, all), json!(["PLAIN", "RLE", "RLE_DICTIONARY"]));
    let vectorization = "table.properties.get('read.parquet.vectorization.enabled')";
    assert_eq!(inspect(&pipeline, vectorization), Value::Null);

    pipeline.configure(&compact(""));
    pg.sql("delete from t where customer = 6");
    pipeline.once();
    pipeline.cli(&["optimize"]).ok();
    assert_eq!(inspect(&pipeline, vectorization), "false");
    let encodings = inspect(&pipeline, "chunks('encodings')");
    for (column, encoding) in [
        ("at", "DELTA_BINARY_PACKED"),
        ("late", "DELTA_BINARY_PACKED"),
        ("price", "DELTA_BINARY_PACKED"),
        ("status", "RLE_DICTIONARY"),
        ("score", "BYTE_STREAM_SPLIT"),
        ("note", "DELTA_LENGTH_BYTE_ARRAY"),
    ] {
        assert!(encodings[column].as_str().unwrap().contains(encoding), "{column}: {encodings}");
    }
    assert_eq!(inspect(&pipeline, "pq.read_metadata(file.file_path).row_group(0).column(1).has_column_index"), true);
    assert_filters(&pipeline, "t", &["id > -2", "id = 7919", "customer = 300", "customer = 301", "late < 0"]);
    assert_eq!(pipeline.query("select id from t where customer = 3 and id = 7919"), [json!({ "id": 7919 })]);

    let size_and_name = || inspect(&pipeline, "[file.file_size_in_bytes, file.file_path]");
    let shaped = size_and_name();
    pipeline.configure(&compact("long_term_after: 1ms"));
    pipeline.once();
    let recompressed = size_and_name();
    assert!(recompressed[0].as_u64() < shaped[0].as_u64(), "{shaped} became {recompressed}");
    pipeline.once();
    pipeline.cli(&["optimize"]).ok();
    assert_eq!(size_and_name(), recompressed);
    pipeline.assert_replica("t");
}
