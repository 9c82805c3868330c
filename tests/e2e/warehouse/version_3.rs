//! Iceberg's format version 3, as other engines read it.

use serde_json::{Value, json};

use super::engines::clickhouse_query;
use super::*;

const VERSION_3: &str = "warehouse: { location: ./warehouse, format_version: 3, column_defaults: true }";
/// One default of each type that a schema states.
const ADD_DEFAULTS: &str = "
    alter table t add yes boolean default true, add small int default -7, add large bigint default 9007199254740992,
    add price numeric(10,2) default 12.5, add zero numeric default 0, add word text default 'it''s \"é\"'";
const TOTALS: &str = "select concat(count(*), ' ', sum(id), ' ', sum(v), ' ', sum(small), ' ', count(word)) as totals";

fn data_files(pipeline: &Pipeline) -> Value {
    pipeline.pyiceberg("t", "result = sorted(task.file.file_path for task in table.scan().plan_files())")
}

fn row_ids(pipeline: &Pipeline) -> Vec<Vec<String>> {
    let scan = format!("iceberg_scan('{}')", pipeline.table_folder("t").display());
    pipeline.duckdb(&format!("select id, _row_id, _last_updated_sequence_number from {scan} order by id"))
}

#[track_caller]
fn assert_all_read(pipeline: &Pipeline, pg: &Postgres) {
    pipeline.assert_replica("t");
    let totals = pg.value(&format!("{TOTALS} from t"));
    assert_eq!(pipeline.query(&format!("{TOTALS} from t"))[0]["totals"], totals);
    assert_eq!(clickhouse_query(pipeline, TOTALS), totals);
}

#[test]
fn engines_read_a_table_through_an_upgrade_in_place_deletes_defaults_and_the_optimizer() {
    let pg = Postgres::with(
        "create table t (id int primary key, part int, v int); insert into t select i, i % 3, i from generate_series(1, 900) i",
    );
    let (file, pipeline) = (file_for_t("partition_by: part"), pipeline_for_t(&pg, "partition_by: part"));
    pipeline.once();
    pg.sql("delete from t where id between 100 and 400; update t set v = 0 where id % 50 = 0");
    pipeline.once();
    let (files, generation) = (data_files(&pipeline), pipeline.table("t").generation);

    pipeline.configure(&format!("{file}\n{VERSION_3}"));
    pipeline.once();
    pipeline.assert_replica("t");
    let formats = "result = [table.format_version] + [it.file_format.value for task in table.scan().plan_files() for it in task.delete_files][:1]";
    assert_eq!(pipeline.pyiceberg("t", formats), json!([3, "PUFFIN"]));
    pg.sql(ADD_DEFAULTS);
    pipeline.once();
    assert_eq!((data_files(&pipeline), pipeline.table("t").generation), (files, generation));
    let (then, earlier) = (pg.value("select clock_timestamp()"), pg.value(&format!("{TOTALS} from t")));

    pg.sql("delete from t where id % 7 = 0; update t set small = null, word = 'own' where id % 10 = 1");
    pipeline.once();
    assert_all_read(&pipeline, &pg);
    let conditions = ["small = -7", "small is null", "word > 'j'", "word is not null", "yes = true", "price = 12.50"];
    assert_filters(&pipeline, "t", &conditions);
    for condition in conditions {
        let sql = format!("select count(*) as n from t where {condition}");
        assert_eq!(pipeline.query(&sql)[0]["n"].to_string(), pg.value(&sql), "{condition}");
    }

    let ids = row_ids(&pipeline);
    assert!(ids.iter().flatten().all(|value| value != "NULL"), "{ids:?}");
    pipeline.cli(&["optimize"]).ok();
    assert_eq!((pipeline.table("t").delete_files, row_ids(&pipeline)), (0, ids));
    pg.sql("alter table t add day date default '2020-02-29'; alter table t alter small type bigint");
    pipeline.once();
    pg.sql("delete from t where id % 11 = 0");
    pipeline.once();
    assert_all_read(&pipeline, &pg);
    assert_filters(&pipeline, "t", &["day = '2020-02-29'"]);
    let past = pipeline.cli(&["query", &format!("{TOTALS} from t"), "--as-of", &then, "--format", "json"]);
    assert_eq!(past.ok().json()["totals"], earlier);

    pipeline.configure(&file);
    pipeline.cli(&["run", "--once"]).exits(2).says("cannot go back to 2").says("format_version: 3");
    pipeline.configure(&format!("{file}\n{}", VERSION_3.replace('3', "4")));
    pipeline.cli(&["run", "--once"]).exits(2).says("use 2 or 3");
}
