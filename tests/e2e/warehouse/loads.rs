use crate::support::{Postgres, files_under, wait_until};

const DAYS: u64 = 100;
/// Its last row needs a wider decimal, so the rows that were staged before it are converted.
const TABLES: &str = "
    create table t (id int primary key, at date, kind int, amount numeric, note text);
    insert into t
    select id, date '2020-01-01' + id * 37 % 100, id % 2, case when id = 15000 then 1e-12 else id end, md5(id::text)
    from generate_series(1, 15000) id;
    create table kinds (id int primary key, name text);
    insert into kinds values (0, repeat('even', 300)), (1, repeat('odd', 400))";
const FILE: &str = "
memory_limit: 128MiB
tables: { public.t: { partition_by: day(at) }, public.kinds: {} }
denormalize:
  wide:
    from: t
    join: { of: { table: kinds, match: { kind: id }, columns: [name] } }
    partition_by: day(at)";

#[test]
fn a_slow_copy_in_no_order_resumes_and_leaves_each_partition_a_few_files() {
    let pg = Postgres::with(TABLES);
    let pipeline = pg.pipeline(&format!("{FILE}\ncopy: {{ parallelism: 1, max_rate: 2000 rows/s }}"));
    let daemon = pipeline.start();
    let copied = || daemon.metric("alluvia_copy_rows_total", &[("table", "t")]).unwrap_or_default();
    wait_until("two ranges are copied", || copied() > 4500.0);
    pg.sql("update t set at = at + 1 where id = 100; delete from t where id in (7, 14007)");
    let lsn = pg.value("select pg_current_wal_flush_lsn()");
    pg.wait_for(&format!("select confirmed_flush_lsn >= '{lsn}' from pg_replication_slots where not temporary"));
    daemon.kill();
    assert!(files_under(&pipeline.table_folder("t").join("data")).len() < 20);

    pipeline.configure(FILE);
    pipeline.once().says("resuming the copy").never_says("starting the copy again");
    pipeline.assert_replica("t");
    let whole = "select count(*), count(distinct id), sum(length(\"of\".name)) from wide";
    assert_eq!(pipeline.duckdb(whole), [["14998", "14998", "17997600"]]);
    for name in ["t", "wide"] {
        let (files, on_disk) = (pipeline.table(name).files, files_under(&pipeline.table_folder(name).join("data")));
        assert!((DAYS..=3 * DAYS).contains(&files), "{name} has {files} files");
        assert!(on_disk.iter().all(|file| !file.file_name().unwrap().to_string_lossy().contains("-u")), "{on_disk:?}");
    }
}
