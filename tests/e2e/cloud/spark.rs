//! Spark with the reference Iceberg library reads our tables, and maintains them under a running pipeline.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use super::*;
use crate::support::gateway::{Request, Response};
use crate::support::{Daemon, Process, Scratch, guarded, installed};

const EVERY_KIND: &str = "
tables:
  public.orders: { partition_by: day, cluster_by: [total] }
  public.documents: { partition_by: 'bucket(id, 2)' }
  public.customers: { partition_by: country, history: true, changes: true, soft_delete: true }
  public.kinds: {}
  public.moments: { partition_by: hour(at) }
  public.tallies: { partition_by: 'range(kind, 10)' }
denormalize:
  wide:
    from: customers
    join: { document: { table: documents, match: { id: id }, columns: [revision] } }
    nest: { orders: { table: orders, match: { id: total } } }
    cluster_by: [document.revision]
";
const CHANGES: &str = "
    update customers set country = 'FR' where id = 1; delete from customers where id = 2;
    delete from kinds where id % 1000 = 1; delete from moments where id = 0;
    delete from tallies where ctid = (select min(ctid) from tallies)";

struct Spark {
    port: u16,
    _process: Process,
    folder: Scratch,
}

impl Spark {
    fn start(pg: &Postgres) -> Self {
        let (jars, folder) = (installed("spark"), Scratch::new("spark"));
        let java = jars.join("java").canonicalize().unwrap();
        let mut python = guarded(installed("spark-python/bin/python"));
        python.arg("-B").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/spark.py")).arg(&jars);
        python.arg(format!("jdbc:postgresql://127.0.0.1:{}/catalog?user=postgres", pg.port())).arg(&*folder);
        python.env("JAVA_HOME", java.ancestors().nth(2).unwrap()).env("SPARK_LOCAL_IP", "127.0.0.1");
        let process = Process::spawn(python.current_dir(&*folder));
        // With no deadline, as a busy machine can take minutes to start it.
        let port = loop {
            let log = process.log();
            assert!(process.is_running(), "{log}");
            match log.split_once("serving on port ").and_then(|(_, rest)| rest.split_once('.')?.0.parse().ok()) {
                Some(port) => break port,
                None => thread::sleep(Duration::from_millis(200)),
            }
        };
        Self { port, _process: process, folder }
    }

    fn try_sql(&self, sql: &str) -> Response {
        Request::new(self.port, "POST", "/sql", sql).send()
    }

    /// Spark finds the rows that PyIceberg finds. `dataset` is a catalog and a pipeline.
    #[track_caller]
    fn assert_reads(&self, pipeline: &Pipeline, dataset: &str, table: &str) {
        let copy = self.folder.join("copy").display().to_string();
        self.try_sql(&format!("insert overwrite directory '{copy}' using parquet select * from {dataset}.{table}"))
            .json();
        let compare = format!(
            "import pyarrow.parquet, readers, values
ours, sparks = table.scan().to_arrow(), pyarrow.parquet.read_table('{copy}')
assert ours.column_names == sparks.column_names and ours.num_rows > 0
result = readers.differences('Spark', ours.column_names, values.stored_rows(ours), values.stored_rows(sparks))"
        );
        assert_eq!(pipeline.pyiceberg(table, &compare), json!([]), "{table}");
    }

    fn maintain(&self, catalog: &str, name: &str, pg: &Postgres, pipeline: &Pipeline, daemon: &Daemon) {
        let call = |procedure: &str, table: &str, more: &str| {
            self.try_sql(&format!("call {catalog}.system.{procedure}(table => '{name}.{table}'{more})"))
        };
        let (all, copied) = (", options => map('rewrite-all', 'true')", generations(pipeline));
        let trade = || {
            pg.sql(TRADE);
            daemon.sync();
        };
        // Spark must give up if a row that it is rewriting has been deleted meanwhile. Either way, none comes back.
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                call("rewrite_data_files", "orders", all);
                is_done.store(true, SeqCst);
            });
            while !is_done.load(SeqCst) {
                pg.sql(TRADE);
                thread::sleep(Duration::from_millis(500));
            }
        });
        for (procedure, more, count) in [
            ("rewrite_position_delete_files", all, "rewritten_delete_files_count"),
            ("rewrite_manifests", "", "rewritten_manifests_count"),
            ("rewrite_data_files", all, "rewritten_data_files_count"),
        ] {
            trade();
            let done = call(procedure, "documents", more).json();
            assert!(done[0][count].as_u64() > Some(0) || procedure == "rewrite_manifests", "{procedure}: {done}");
        }
        // The files in which the daemon last saw the documents' bodies are then gone.
        let expired = call("expire_snapshots", "documents", ", older_than => timestamp '2999-01-01 00:00:00'").json();
        assert!(expired[0]["deleted_data_files_count"].as_u64() > Some(0), "{expired}");
        trade();
        assert_exact(pipeline);
        self.assert_reads(pipeline, &format!("{catalog}.{name}"), "documents");
        pipeline.cli(&["optimize"]).ok();
        assert_query_is_exact(pipeline, pg);
        assert_eq!(generations(pipeline), copied);
    }
}

#[test]
fn heavy_spark_reads_every_kind_of_table_and_maintains_tables_under_a_running_pipeline() {
    let pg = Postgres::with(&format!("{SHOP}; {}", include_str!("spark.sql")));
    let host = Postgres::builder().start();
    let url = catalog_database(&host);
    let section =
        |catalog: &str| format!("\nwarehouse: {{ location: ./warehouse, recluster: false, catalog: {{ {catalog} }} }}");
    let pipeline = pg.pipeline(&format!("{EVERY_KIND}{}", section(&format!("type: postgres, url: '{url}'"))));
    pipeline.read_through(&sql_catalog(&url));
    pipeline.once();
    pg.sql("alter table kinds rename words to phrase; alter table kinds drop gone");
    pipeline.once();
    pg.sql("alter table kinds add late text; update kinds set late = 'late' where id = 7");
    pipeline.once();
    // Rewritten files have other encodings than new ones.
    pipeline.cli(&["optimize"]).ok();
    pg.sql(&format!("{CHANGES}; {TRADE}"));
    let daemon = pipeline.start_synced();

    let spark = Spark::start(&host);
    for table in pipeline.catalog_tables().iter().filter(|table| *table != "_checkpoint") {
        spark.assert_reads(&pipeline, "alluvia.shop", table);
    }
    ["moments", "tallies"].into_iter().for_each(|table| pipeline.assert_replica(table));
    spark.maintain("alluvia", "shop", &pg, &pipeline, &daemon);
    daemon.stop();

    // The library's own REST catalog has transactions, chooses the folders, and numbers what is added.
    let rest = format!("http://127.0.0.1:{}", spark.port);
    let file = |layout: &str| {
        let tables = format!("{{ public.orders: {{ {layout} }}, public.documents: {{}} }}");
        let nested =
            "{ wide: { from: documents, nest: { orders: { table: orders, match: { id: id }, columns: [total] } } } }";
        format!("name: far\ntables: {tables}\ndenormalize: {nested}{}", section(&format!("type: rest, url: '{rest}'")))
    };
    let pipeline = pg.pipeline(&file("partition_by: year(day)"));
    pipeline.read_through(&json!({ "uri": rest }));
    pipeline.once();
    pipeline.configure(&file("partition_by: 'bucket(id, 2)', cluster_by: [total]"));
    let daemon = pipeline.start_synced();
    spark.maintain("reference", "far", &pg, &pipeline, &daemon);
    pg.sql("alter table orders drop day; update orders set total = 3 where id = 30");
    daemon.sync();
    pipeline.assert_replica("orders");
    ["orders", "wide"].into_iter().for_each(|table| spark.assert_reads(&pipeline, "reference.far", table));
}

#[test]
fn heavy_spark_finds_the_same_row_ids_after_each_rewrite_of_tables_in_format_version_3() {
    let (pg, host) = (Postgres::with(SHOP), Postgres::builder().start());
    catalog_database(&host);
    let spark = Spark::start(&host);
    // The library's own catalog checks the upgrade, the defaults and each snapshot's first row id.
    let rest = format!("http://127.0.0.1:{}", spark.port);
    let file = |version: u8| {
        let tables = "{ public.orders: { partition_by: day }, public.documents: { origin: { shard: one } } }";
        let catalog = format!("catalog: {{ type: rest, url: '{rest}' }}");
        let warehouse = format!(
            "{{ location: ./warehouse, recluster: false, format_version: {version}, column_defaults: true, {catalog} }}"
        );
        format!("name: far\ntables: {tables}\nwarehouse: {warehouse}")
    };
    let pipeline = pg.pipeline(&file(2));
    pipeline.read_through(&json!({ "uri": rest }));
    for _ in 0..2 {
        pipeline.once();
        pg.sql(TRADE);
    }
    let copied = generations(&pipeline);
    pipeline.configure(&file(3));
    pipeline.once();
    pg.sql(
        "alter table orders add fee numeric default 0, add price numeric(10,2) default -1.5, add note text default 'é',
         add yes boolean default true; delete from orders where id % 5 = 0",
    );
    pipeline.once();
    spark.assert_reads(&pipeline, "reference.far", "orders");

    let lineage = || {
        ["orders", "documents"].map(|table| {
            let columns = "id, _row_id, _last_updated_sequence_number";
            spark.try_sql(&format!("select {columns} from reference.far.{table} order by id")).json()
        })
    };
    let call = |procedure: &str, table: &str, more: &str| {
        spark.try_sql(&format!("call reference.system.{procedure}(table => 'far.{table}'{more})")).json();
    };
    let all = ", options => map('rewrite-all', 'true')";
    for procedure in ["rewrite_manifests", "rewrite_position_delete_files", "rewrite_data_files"] {
        let before = lineage();
        for rows in before.iter().map(|rows| rows.as_array().unwrap()) {
            let ids: BTreeSet<_> = rows.iter().map(|row| row["_row_id"].as_u64().unwrap()).collect();
            assert_eq!(ids.len(), rows.len());
        }
        for table in ["orders", "documents"] {
            call(procedure, table, if procedure == "rewrite_manifests" { "" } else { all });
        }
        pipeline.once();
        assert_query_is_exact(&pipeline, &pg);
        pipeline.cli(&["optimize"]).ok();
        assert_eq!(lineage(), before, "{procedure}");
        pg.sql(TRADE);
        pipeline.once();
    }

    // Spark's own deletion vector is read, and replaced by one that has its rows too.
    spark.try_sql("alter table reference.far.orders set tblproperties ('write.delete.mode' = 'merge-on-read')").json();
    spark.try_sql("delete from reference.far.orders where id = 33").json();
    assert_eq!(pipeline.query("select count(*) as n from orders where id = 33")[0]["n"], 0);
    pg.sql("delete from orders where id in (33, 36)");
    pipeline.once();
    call("expire_snapshots", "orders", ", older_than => timestamp '2999-01-01 00:00:00'");
    pipeline.assert_replica("orders");
    ["orders", "documents"].into_iter().for_each(|table| spark.assert_reads(&pipeline, "reference.far", table));
    assert_eq!(generations(&pipeline), copied);
}
