//! Engines that guess a table's metadata file, or that maintain the table.

use crate::chaos::shim::{Action, Shim};
use crate::support::{Daemon, Pipeline, Postgres, Process, files_under, guarded, installed, wait_until};

const TABLE: &str = "create table t (id int primary key, v text); insert into t select generate_series(1, 1000)";
/// Every data file stays live.
const UNMERGED: &str = "commit_interval: 10ms\nwarehouse: { location: ./warehouse, recluster: false }";

/// What each step of `scripts/iceberg-java/Maintain.java` prints.
fn java(pipeline: &Pipeline, steps: &[&str]) -> Vec<String> {
    let jars = installed("iceberg-java");
    let mut java = guarded(jars.join("java"));
    java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &format!("{0}:{0}/*", jars.display())]);
    java.arg("Maintain").arg(pipeline.warehouse().join("catalog.db")).arg("shop.t").args(steps);
    Process::run(&mut java).ok().stdout.lines().map(str::to_owned).collect()
}

fn clickhouse(pipeline: &Pipeline) -> String {
    clickhouse_query(pipeline, "select concat(count(), ' ', sum(id))")
}

/// `select` is a query of `t` without its FROM.
pub fn clickhouse_query(pipeline: &Pipeline, select: &str) -> String {
    let sql = format!("{select} from icebergLocal('{}/')", pipeline.table_folder("t").display());
    let mut python = guarded(installed("clickhouse-python/bin/python"));
    python.args(["-c", "import chdb, sys; print(chdb.query(sys.argv[1], 'TSV'))", &sql]);
    Process::run(python.current_dir(pipeline.folder())).ok().stdout.trim().to_owned()
}

/// As both engines print it.
fn totals(pg: &Postgres) -> String {
    pg.value("select count(*) || ' ' || sum(id) from t")
}

fn current_snapshot(pipeline: &Pipeline) -> String {
    pipeline.pyiceberg("t", "result = table.current_snapshot().snapshot_id").to_string()
}

fn metadata_files(pipeline: &Pipeline) -> Vec<String> {
    let files = files_under(&pipeline.table_folder("t")).into_iter();
    let names = files.map(|file| file.file_name().unwrap().to_str().unwrap().to_owned());
    names.filter(|name| name.ends_with(".metadata.json")).collect()
}

fn append(pg: &Postgres, daemon: &Daemon, commits: usize) {
    let session = pg.session();
    for _ in 0..commits {
        let written = session.value("insert into t select max(id) + 1 from t returning pg_current_wal_insert_lsn()");
        let is_acknowledged = format!("select bool_and(confirmed_flush_lsn > '{written}') from pg_replication_slots");
        wait_until("the row is committed", || session.value(&is_acknowledged) == "t");
    }
    daemon.sync();
}

#[test]
fn an_older_iceberg_for_java_expires_snapshots_and_removes_no_live_file() {
    let pg = Postgres::with(TABLE);
    let pipeline = pg.pipeline(UNMERGED);
    let daemon = pipeline.start_synced();
    append(&pg, &daemon, 70);
    assert_eq!(java(&pipeline, &["expire=20", "read"]), ["expired", &totals(&pg)]);
    append(&pg, &daemon, 1);
    pipeline.assert_replica("t");
    daemon.stop();

    // The first release left such gaps, and nothing that guards them.
    pipeline.pyiceberg("t", "table.maintenance.expire_snapshots().by_id(table.snapshots()[-3].snapshot_id).commit()");
    pipeline.once();
    assert_eq!(java(&pipeline, &["expire=1", "read"]), ["expired", &totals(&pg)]);
    assert_eq!(pipeline.table("t").generation, Some(1));
}

#[test]
fn expiry_by_iceberg_for_java_keeps_a_puffin_file_that_still_has_a_vector() {
    let pg = Postgres::with(TABLE);
    let pipeline = pg.pipeline(&UNMERGED.replace("warehouse: {", "warehouse: { format_version: 3,"));
    pipeline.once();
    for statement in [
        "insert into t select generate_series(100001, 100009)",
        "insert into t select generate_series(100011, 100019)",
        "delete from t where id in (100001, 100011)",
        "delete from t where id = 100002",
        "insert into t values (100020)",
    ] {
        pg.sql(statement);
        pipeline.once();
    }
    assert_eq!(pipeline.pyiceberg("t", "result = table.format_version"), 3);
    assert_eq!(java(&pipeline, &["expire=1", "read"]), ["expired", &totals(&pg)]);
}

#[test]
fn another_engines_rewrite_outlasts_many_commits_and_brings_no_deleted_row_back() {
    let pg = Postgres::with(TABLE);
    let pipeline = pg.pipeline(UNMERGED);
    let daemon = pipeline.start_synced();
    let start = current_snapshot(&pipeline);
    append(&pg, &daemon, 40);
    assert_eq!(java(&pipeline, &[&format!("rewrite={start}"), "read"]), ["rewritten", &totals(&pg)]);

    let start = current_snapshot(&pipeline);
    pg.sql("delete from t where id = 7");
    append(&pg, &daemon, 2);
    let said = java(&pipeline, &[&format!("rewrite={start}"), "read"]);
    assert!(said[0].contains("found new position delete") && said[1] == totals(&pg), "{said:?}");
    pipeline.assert_replica("t");
    assert_eq!(pipeline.table("t").generation, Some(1));
}

#[test]
fn clickhouse_never_reads_the_progress_of_a_copy() {
    let pg = Postgres::with(&format!(
        "{TABLE}; alter table t alter v set storage plain; update t set v = repeat('x', 4000); analyze t"
    ));
    let pipeline = pg.pipeline("copy: { parallelism: 1, max_rate: 300 rows/s }");
    let daemon = pipeline.start();
    wait_until("a part is committed", || files_under(&pipeline.table_folder("t").join("metadata")).len() > 3);
    let during = metadata_files(&pipeline);
    daemon.sync();
    daemon.stop();
    assert_eq!(clickhouse(&pipeline), totals(&pg));
    let code = "result = [it.metadata_file for it in table.metadata.metadata_log] + [table.metadata_location]";
    let published = pipeline.pyiceberg("t", code).to_string();
    assert!(during.iter().chain(&metadata_files(&pipeline)).all(|file| published.contains(file)), "{during:?}");
}

#[test]
fn clickhouse_finds_the_published_metadata_after_a_commit_that_was_killed() {
    let pg = Postgres::with(TABLE);
    let pipeline = pg.pipeline("");
    let shim = Shim::install(&pipeline);
    // A commit may come before the change is read, and then has no file of the table.
    let abandoned = (2..20).find_map(|bound| {
        let daemon = pipeline.start_synced();
        let published = metadata_files(&pipeline);
        shim.arm(Action::KillAtWrite, "committer", "warehouse/catalog.db-journal", 0);
        pg.sql(&format!("delete from t where id < {bound}"));
        daemon.wait().exits(137);
        metadata_files(&pipeline).into_iter().find(|file| !published.contains(file))
    });
    let abandoned = abandoned.unwrap();
    pg.sql("delete from t where id < 20");
    pipeline.once();
    assert!(!metadata_files(&pipeline).contains(&abandoned));
    assert_eq!(clickhouse(&pipeline), totals(&pg));

    // The table that takes its place must not be numbered below the files that are left.
    pipeline.pyiceberg("t", "table.append(table.scan(limit=1).to_arrow()); table.catalog.drop_table('shop.t')");
    pipeline.once();
    assert_eq!(clickhouse(&pipeline), totals(&pg));
}
