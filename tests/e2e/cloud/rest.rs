//! S3 with a REST catalog that commits one table at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::*;
use crate::support::gateway::Response;
use crate::support::seaweed::{PLAIN_BUCKET, SECRET, Seaweed, TABLE_BUCKET};
use crate::support::wait_until;

const DATA_FILES: &str = "
    from pyarrow.fs import FileSelector
    files = table.io.fs_by_scheme('s3', None).get_file_info(FileSelector(table.location()[5:] + '/data'))
    result = [len(files), len(list(table.scan().plan_files()))]";

/// Has the catalog refuse the folders that Alluvia proposes.
fn choose_folders(weed: &Seaweed) {
    weed.catalog.answer(|request| {
        let proposes_folder =
            request.is("POST", "/tables") && String::from_utf8_lossy(&request.body).contains("\"location\"");
        if proposes_folder { Response::of(400, "") } else { request.send() }
    });
}

#[test]
fn cleanup_spares_a_table_that_the_catalog_put_in_a_folder_of_another_name() {
    let (weed, pg) = (Seaweed::start(), Postgres::with(SHOP));
    choose_folders(&weed);
    let pipeline = weed.pipeline(&pg, "aside", "tables: { public.orders: { target: _orders } }", "cleanup_after: 0s");
    for _ in 0..2 {
        pg.sql(TRADE);
        pipeline.once();
    }
    let folder = pipeline.pyiceberg("alluvia_orders", "result = table.location()");
    assert_eq!(folder, format!("s3://{TABLE_BUCKET}/aside/alluvia_orders"));
    pipeline.cli(&["optimize"]).ok();
    pipeline.assert_matches("alluvia_orders", "table orders");
}

#[test]
fn another_engine_may_expire_snapshots_and_remove_orphans_behind_a_rest_catalog() {
    const REMOVE_ORPHANS: &str = "
        from pyarrow.fs import FileSelector
        s3 = table.io.fs_by_scheme('s3', None)
        files = [it.path for it in s3.get_file_info(FileSelector(table.location()[5:] + '/metadata'))]
        result = [s3.delete_file(it) for it in files if '/a11c0de5' in it and it.endswith('.metadata.json')]";
    let (weed, pg) = (Seaweed::start(), Postgres::with(SHOP));
    let pipeline = weed.pipeline(&pg, "tended", TABLES, "");
    let trade = || {
        pg.sql(TRADE);
        pipeline.once();
    };
    (0..3).for_each(|_| trade());
    let first = generations(&pipeline);
    assert_ne!(pipeline.pyiceberg("documents", REMOVE_ORPHANS), json!([]));
    assert_query_is_exact(&pipeline, &pg);

    pipeline
        .pyiceberg("orders", "table.maintenance.expire_snapshots().by_id(table.snapshots()[1].snapshot_id).commit()");
    let named = "result = [it.snapshot_id == table.current_snapshot().snapshot_id for it in table.refs().values()]";
    pipeline.once();
    assert_eq!(pipeline.pyiceberg("orders", named), json!([true, true]));
    trade();
    assert_eq!(pipeline.pyiceberg("orders", named), json!([true, true]));
    assert_exact(&pipeline);
    assert_eq!(generations(&pipeline), first);
}

#[test]
fn a_name_that_the_catalog_refuses_is_changed_with_target() {
    let (weed, pg) = (Seaweed::start(), Postgres::with(SHOP));
    let pipeline = weed.pipeline(&pg, "strict", "tables: { public.orders: { target: Orders } }", "");
    pipeline.cli(&["run", "--once"]).says("a name that the catalog takes, with `target`");
    let file = std::fs::read_to_string(pipeline.file()).unwrap();
    pipeline.configure(&file.replace("Orders", "orders"));
    pipeline.once();
    pipeline.assert_replica("orders");
}

#[test]
fn large_files_schema_changes_commands_and_cleanup_work_in_a_table_bucket() {
    let (weed, pg) = (Seaweed::start(), Postgres::with(SHOP));
    pg.sql(
        "create table blobs (id int primary key, revision int, bytes bytea); alter table blobs alter bytes set storage external;
         insert into blobs select id, 0, (select string_agg(sha512((id * 1000 + part)::text::bytea), '')
         from generate_series(1, 640) part) from generate_series(1, 160) id",
    );
    let (parts, reads) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let counted = (parts.clone(), reads.clone());
    weed.s3.answer(move |request| {
        counted.0.fetch_add(request.is("PUT", "partNumber=").into(), SeqCst);
        counted.1.fetch_add(request.is("GET", "/blobs/data/").into(), SeqCst);
        request.send()
    });
    let tables = "tables: { public.orders: { partition_by: day }, public.documents: {}, public.blobs: {} }";
    let pipeline = weed.pipeline(&pg, "large", tables, "time_travel: 0s, cleanup_after: 0s");
    pipeline.once();
    assert!(parts.load(SeqCst) >= 2, "6 MB went up in one piece");
    let first = generations(&pipeline);

    std::fs::remove_dir_all(pipeline.state_dir()).unwrap();
    let daemon = pipeline.start();
    pg.sql(&format!("{TRADE}; update blobs set revision = 1 where id = 150"));
    daemon.sync();
    pipeline.cli(&["verify"]).ok();
    assert!(reads.load(SeqCst) < 20, "indexing, a look-up and a scan took {reads:?} requests");
    pg.sql("alter table orders rename total to amount; alter table orders add note text; update orders set note = 'n' where id = 9");
    daemon.sync();
    pg.sql("alter table orders rename amount to total; update orders set note = 'm' where id = 10");
    daemon.sync();
    // It keeps no file for a reader that is running.
    daemon.stop();
    assert_query_is_exact(&pipeline, &pg);

    pipeline.cli(&["optimize"]).ok();
    assert_eq!(pipeline.pyiceberg("orders", DATA_FILES), json!([3, 3]));
    assert_exact(&pipeline);
    pipeline.assert_replica("blobs");
    assert_eq!(generations(&pipeline), first);
}

#[test]
fn a_commit_that_stopped_between_tables_is_whole_to_query_and_is_rolled_forward_past_another_engines() {
    let (weed, pg) = (Seaweed::start(), Postgres::with(SHOP));
    choose_folders(&weed);
    let pipeline =
        pg.pipeline(&format!("name: halted\n{TABLES}{}", weed.section(&format!("s3://{PLAIN_BUCKET}/a"), "", "")));
    weed.attach(&pipeline);
    let daemon = pipeline.start_synced();
    let first = generations(&pipeline);
    let folder = pipeline.pyiceberg("orders", "result = list(table.scan().plan_files())[0].file.file_path");
    assert!(folder.as_str().unwrap().starts_with(&format!("s3://{TABLE_BUCKET}/halted/orders/data/")), "{folder}");

    weed.catalog.answer(|request| if request.is("POST", "/orders") { Response::of(503, "") } else { request.send() });
    pg.sql(TRADE);
    let written = pg.value("select pg_current_wal_lsn()");
    daemon.sync();
    daemon.kill();
    assert_query_is_exact(&pipeline, &pg);
    assert_eq!(pg.value(&format!("select confirmed_flush_lsn < '{written}' from pg_replication_slots")), "t");
    pipeline.pyiceberg("orders", "table.overwrite(table.scan().to_arrow())");

    weed.catalog.heal();
    let daemon = pipeline.start_synced();
    assert_exact(&pipeline);
    pg.sql(TRADE);
    daemon.sync();
    assert_exact(&pipeline);

    pipeline.pyiceberg("documents", "table.overwrite(table.scan().to_arrow())");
    pg.sql(TRADE);
    daemon.sync();
    assert_exact(&pipeline);
    assert_eq!(generations(&pipeline), first);
}

#[test]
fn standbys_take_over_and_fence_beside_another_pipeline_with_tokens_that_expire() {
    let (weed, pg) = (Seaweed::start(), Postgres::with(SHOP));
    let issued = Arc::new(AtomicUsize::new(0));
    let (oldest, revoked) = (Arc::new(AtomicUsize::new(0)), issued.clone());
    let valid_from = oldest.clone();
    weed.catalog.answer(move |mut request| {
        if request.is("POST", "/oauth/tokens") {
            assert!(String::from_utf8_lossy(&request.body).contains("client_secret=open-sesame"));
            return Response::of(
                200,
                json!({ "access_token": issued.fetch_add(1, SeqCst).to_string(), "expires_in": 600 }),
            );
        }
        let token = request.header("authorization").and_then(|it| it.strip_prefix("Bearer ")?.parse::<usize>().ok());
        request.headers.retain(|(name, _)| name != "authorization");
        if token.is_some_and(|token| token >= valid_from.load(SeqCst)) { request.send() } else { Response::of(401, "") }
    });
    let section =
        weed.section(&format!("s3a://{TABLE_BUCKET}/"), "", "oauth2: { client_id: a, client_secret: open-sesame }");
    let [pipeline, neighbour] =
        ["guarded", "next_door"].map(|name| pg.pipeline(&format!("name: {name}\n{TABLES}{section}")));
    [&pipeline, &neighbour].into_iter().for_each(|it| weed.attach(it));
    neighbour.once();
    let first = pipeline.start_synced();
    let second = pipeline.start();
    second.wait_log("standby");
    oldest.store(revoked.load(SeqCst), SeqCst);
    first.kill();
    pg.sql(TRADE);
    second.sync();

    // The second is alive and goes on committing, but nobody sees its heartbeat.
    weed.s3.answer(|request| if request.is("GET", "/holder-2-") { Response::of(404, "") } else { request.send() });
    let third = pipeline.start();
    wait_until("the second daemon gives way", || {
        pg.sql(TRADE);
        second.log().matches("standby").count() > 1
    });
    third.sync();
    assert_exact(&pipeline);
    neighbour.once();
    assert_exact(&neighbour);
    second.stop().never_says("open-sesame").never_says(SECRET);
}

#[test]
fn a_numeric_that_partitions_is_widened_behind_a_rest_catalog() {
    let pg =
        Postgres::with("create table t (id numeric primary key, n numeric); insert into t values (1, 1.5), (2, 2)");
    let weed = Seaweed::start();
    let pipeline = weed.pipeline(&pg, "widened", "tables: { public.t: { partition_by: n, history: true } }", "");
    pipeline.once();
    for change in
        ["update t set n = 1e-12 where id = 1", "insert into t values (1e-20, 1e-20)", "delete from t where id = 2"]
    {
        pg.sql(change);
        pipeline.once().never_says("copying");
        pipeline.assert_replica("t");
    }
    assert_eq!(pipeline.query("select count(*) as n from t_history")[0]["n"], 4);
}

#[test]
fn a_table_bucket_takes_the_upgrade_to_format_version_3_its_vectors_and_a_default() {
    let (weed, pg) = (Seaweed::start(), Postgres::with(SHOP));
    let pipeline = weed.pipeline(&pg, "upgraded", TABLES, "");
    pipeline.once();
    pg.sql(TRADE);
    pipeline.once();
    let (copied, section) =
        (generations(&pipeline), weed.section("s3://warehouse", "format_version: 3, column_defaults: true", ""));
    pipeline.configure(&format!("name: upgraded\n{TABLES}{section}"));
    for change in [TRADE, "alter table orders add fee int default 7; delete from orders where id % 5 = 0"] {
        pg.sql(change);
        pipeline.once();
        assert_exact(&pipeline);
    }
    assert_query_is_exact(&pipeline, &pg);
    let state = "last = table.current_snapshot()
result = [table.format_version, table.metadata.next_row_id - last.first_row_id - last.added_rows, table.schema().find_field('fee').initial_default]";
    assert_eq!((pipeline.pyiceberg("orders", state), generations(&pipeline)), (json!([3, 0, 7]), copied));
}
