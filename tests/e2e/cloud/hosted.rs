//! The hosted catalogs, each against a stand-in that enforces its rules. Every secret has `hunter2` in it.
//!
//! A process has one set of settings for a location, so each warehouse that is opened here has a location of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, RwLock};

use alluvia_iceberg::{Effort, Sink, StateChange, Warehouse, Writer};
use alluvia_model::{
    Column, ColumnId, ColumnType, Delta, Identity, Layout, Result, TableId, TableRef, TableSchema, TableSpec,
    TableStore,
};
use arrow::array::{Int64Array, RecordBatch};

use super::check::{assert_fault, faults};
use super::*;
use crate::support::gateway::Gateway;
use crate::support::hosted::Hosted;
use crate::support::{Scratch, wait_until};

const TABLE: TableRef = TableRef { id: TableId(1), generation: 1 };
const KEEP_NOTHING: &str = "time_travel: 0s, cleanup_after: 0s";
const OAUTH2: &str = "client_id: alluvia, client_secret: hunter2-client";
const TABLE_BUCKET: &str = "arn:aws:s3tables:eu-west-1:123456789012:bucket/tables";

fn open(section: &str) -> Warehouse {
    Warehouse::new(&alluvia_yaml::from_str(section).unwrap(), Path::new("/"), "shop").unwrap()
}

/// The sink alone, with the table `t` of `id` and `value`.
struct Table {
    writer: Writer,
    spec: TableSpec,
    rows: BTreeMap<i64, i64>,
    _cache: Scratch,
}

impl Table {
    fn create(section: &str, partition_by: Option<&str>) -> Self {
        let (warehouse, cache) = (open(section), Scratch::new("cache"));
        let sink = Sink::open(warehouse.try_lease("test").unwrap().unwrap().into(), &cache, 8 << 20).unwrap();
        let columns = vec![Column::new(1, "id", ColumnType::Long), Column::new(2, "value", ColumnType::Long)];
        let schema = Arc::new(TableSchema { columns, identity: Identity::Key(vec![ColumnId(1)]), unique: Vec::new() });
        let layout = Layout { partition_by: partition_by.map(|by| by.parse().unwrap()), ..Layout::default() };
        let (mut writer, spec) = (Writer::open(&sink, 8 << 20, |_| true).unwrap(), TableSpec { schema, layout });
        writer.create(TABLE, "t", spec.clone()).unwrap();
        writer.promote(TABLE).unwrap();
        Self { writer, spec, rows: BTreeMap::new(), _cache: cache }
    }

    fn commit(&mut self, rows: &[[i64; 2]]) -> Result<()> {
        let column = |at: usize| Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row[at]))) as _;
        let batch = RecordBatch::try_new(self.spec.schema.arrow(), vec![column(0), column(1)]).unwrap();
        self.writer.apply(Delta::new(TABLE, batch, Vec::new()))?;
        let (cut, sink) = (self.writer.cut(), self.writer.sink());
        sink.accept(cut)?;
        sink.seal(StateChange::default())?.blocking_recv().unwrap()?;
        self.rows.extend(rows.iter().map(|[id, value]| (*id, *value)));
        Ok(())
    }

    /// Each commit meanwhile adds a row too, so the one that has the rewrite has two snapshots.
    fn optimize(&mut self) {
        let sink = self.writer.sink().clone();
        sink.set_effort(Effort::Full);
        wait_until("the optimizer is done", || {
            if self.writer.has_changes() || sink.has_changes() {
                self.commit(&[[100 + self.rows.len() as i64, 0]]).unwrap();
            }
            !sink.is_optimizing()
        });
        assert_eq!(sink.take_optimizer_failure(), None);
    }

    #[track_caller]
    fn assert_read_by_pyiceberg(&self, hosted: &Hosted) {
        assert_eq!(hosted.control("rows/t"), json!(Vec::from_iter(&self.rows)));
        hosted.assert_no_breach();
    }
}

#[test]
fn glue_takes_signed_requests_and_throttles_with_status_400() {
    let glue = Hosted::start("glue");
    let section = format!(
        "{{ location: 's3://lake/a', {}, catalog: {{ type: glue, url: '{}' }} }}",
        glue.aws_storage(),
        glue.url
    );
    assert_eq!(faults(&section), "");
    assert_fault(&section.replace("hunter2-own", "wrong"), "Token: <secret>. Remedy: correct the AWS credentials");
    assert_fault(&section.replace("type: glue", "type: glue, sigv4: { region: us-west-2 }"), "or the region");
    let breaches = glue.control("state")["breaches"].take();

    glue.control("set/throttled_commits/3");
    let mut table = Table::create(&section, Some("bucket(id, 2)"));
    table.commit(&[[1, 0], [2, 0]]).unwrap();
    glue.control("set/throttled_commits/2");
    table.commit(&[[1, 1]]).unwrap();
    // It lists the tables, page by page.
    assert_eq!(faults(&section), "");
    assert_eq!(glue.control("rows/t"), json!([[1, 1], [2, 0]]));
    assert_eq!((glue.count("throttled"), &glue.control("state")["breaches"]), (5, &breaches));
}

#[test]
fn s3_tables_chooses_the_folders_and_removes_what_no_snapshot_names() {
    let (aws, pg) = (Hosted::start("s3tables"), Postgres::with(SHOP));
    let catalog = format!("catalog: {{ type: s3_tables, url: '{}', warehouse: '{TABLE_BUCKET}' }}", aws.url);
    let section = format!("warehouse: {{ location: 's3://own', {}, {catalog}, {KEEP_NOTHING} }}", aws.aws_storage());
    let pipeline =
        pg.pipeline(&format!("{}{section}", TABLES.replace("documents: {}", "documents: { target: Texts }")));
    aws.attach(&pipeline);
    pipeline.cli(&["run", "--once"]).says("only lower-case letters").says("with `target`");
    pipeline.configure(&format!("{TABLES}{section}"));
    pipeline.once();
    let first = generations(&pipeline);

    aws.control("remove-orphans");
    assert!(aws.count("orphans") > 0);
    pg.sql(TRADE);
    pipeline.once().never_says("WARN");
    pipeline.cli(&["optimize"]).ok().never_says("cannot");
    aws.control("remove-orphans");
    assert_query_is_exact(&pipeline, &pg);
    assert_exact(&pipeline);
    assert_eq!(generations(&pipeline), first);
    assert!(aws.files().iter().all(|file| file.starts_with("own/shop/_") || file.contains("--table-s3/")));
    pipeline.cli(&["relocate"]).exits(2).says("folders of its own");
    aws.assert_no_breach();
}

#[test]
fn biglake_takes_a_google_login_and_neither_its_quota_nor_its_buckets_write_rate_is_passed() {
    let google = Hosted::start("biglake");
    let key = json!(google.control("key").to_string());
    let catalog = format!(
        "type: biglake, url: '{}', warehouse: 'gs://lake', headers: {{ x-goog-user-project: acme-billing }}",
        google.url
    );
    let section = format!(
        "{{ location: 'gs://lake', storage: {{ service_account: {key} }}, catalog: {{ {catalog}, vended_credentials: true }} }}"
    );
    google.control("set/lifetime/2");
    let mut table = Table::create(&section, None);
    table.commit(&[[1, 0], [2, 0]]).unwrap();
    table.commit(&[[1, 1]]).unwrap();
    google.control("set/throttled_commits/1");
    table.commit(&[[2, 2]]).unwrap();
    table.assert_read_by_pyiceberg(&google);
    assert!(google.count("throttled") == 1 && google.count("vended") > 2);

    let federated = json!(json!({ "type": "external_account" }).to_string());
    assert_fault(&section.replace(&key.to_string(), &federated.to_string()), "workload identity federation");
}

#[test]
fn polaris_needs_no_scope_and_no_storage_keys_while_its_tokens_and_credentials_expire() {
    let (polaris, pg) = (Hosted::start("polaris"), Postgres::with(SHOP));
    polaris.control("set/lifetime/3");
    let login = format!("oauth2: {{ {OAUTH2} }}, headers: {{ Polaris-Realm: acme }}, vended_credentials: true");
    let catalog = format!("catalog: {{ type: rest, url: '{}', warehouse: lake, {login} }}", polaris.url);
    let pipeline = pg.pipeline(&format!("{TABLES}warehouse: {{ location: 's3://lake/a', {catalog}, {KEEP_NOTHING} }}"));
    polaris.attach(&pipeline);
    pipeline.cli(&["check"]).ok().says("is not tried");
    assert_eq!(polaris.files(), [""; 0]);

    let daemon = pipeline.start_synced();
    // The heartbeat keeps the ledger's credentials in use, and the tables' lapse meanwhile.
    let renewed = polaris.count("renewed");
    wait_until("credentials are renewed twice", || polaris.count("renewed") >= renewed + 2);
    pg.sql(TRADE);
    daemon.sync();
    polaris.control("set/lifetime/3600");
    polaris.control("revoke");
    pg.sql(TRADE);
    daemon.sync();
    polaris.control("revoke");
    pipeline.cli(&["optimize"]).ok().never_says("hunter2");
    assert!(polaris.count("expired") > 0 && polaris.count("removed") > 0);
    daemon.stop().never_says("hunter2").never_says("cannot");

    pipeline.cli(&["check"]).ok().says("can be written");
    assert_query_is_exact(&pipeline, &pg);
    assert_exact(&pipeline);
    assert!(polaris.files().iter().any(|file| file.starts_with("lake/a/shop/alluvia_checkpoint/_checkpoint/")));
    polaris.assert_no_breach();
}

#[test]
fn a_pipeline_that_turns_to_vended_credentials_keeps_its_checkpoint_where_it_is() {
    let polaris = Hosted::start("polaris");
    polaris.control("grant-own");
    let login = format!("oauth2: {{ {OAUTH2} }}, headers: {{ Polaris-Realm: acme }}");
    let catalog = format!("catalog: {{ type: rest, url: '{}', {login} }}", polaris.url);
    let section = format!("{{ location: 's3://lake/turning', {}, {catalog} }}", polaris.aws_storage());
    Table::create(&section, None).commit(&[[1, 0]]).unwrap();
    assert_eq!(polaris.count("vended"), 0);

    let warehouse = open(&section.replace("oauth2", "vended_credentials: true, oauth2"));
    let _lease = warehouse.try_lease("later").unwrap().unwrap();
    let table = warehouse.checkpoint().unwrap().unwrap().table("t").unwrap();
    assert_eq!(table.scan(&[0]).unwrap().map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 1);
    assert!(
        polaris.count("vended") > 0 && polaris.files().iter().any(|file| file.starts_with("lake/turning/shop/_lease/"))
    );
    polaris.assert_no_breach();
}

#[test]
fn vended_credentials_never_take_an_existing_warehouse_for_a_new_one_or_for_another() {
    let polaris = Hosted::start("polaris");
    polaris.control("grant-own");
    let login = format!("oauth2: {{ {OAUTH2} }}, headers: {{ Polaris-Realm: acme }}");
    let catalog = format!("catalog: {{ type: rest, url: '{}', {login} }}", polaris.url);
    let own = |folder: &str| format!("{{ location: 's3://lake/{folder}', {}, {catalog} }}", polaris.aws_storage());
    let vended = |folder: &str| own(folder).replace("oauth2", "vended_credentials: true, oauth2");
    Table::create(&vended("new"), None).commit(&[[1, 0]]).unwrap();
    let says = |result: Result<()>, text: &str| {
        assert!(result.as_ref().is_err_and(|error| error.to_string().contains(text)), "{text}: {result:?}");
    };
    polaris.control("drop-tables");
    says(open(&own("new")).checkpoint().map(drop), "the catalog has no checkpoint");

    Table::create(&vended("first"), None).commit(&[[1, 0]]).unwrap();
    says(open(&vended("moved")).checkpoint().map(drop), "has this pipeline at");
    polaris.control("drop-tables");

    let mut table = Table::create(&own("old"), None);
    table.commit(&[[1, 0]]).unwrap();
    let spec = table.spec.clone();
    drop(table);
    polaris.control("drop-tables");
    // The second time, the catalog has the table that the first has made.
    for _ in 0..2 {
        let (lease, cache) = (open(&vended("old")).try_lease("test").unwrap().unwrap(), Scratch::new("cache"));
        let writer = Sink::open(lease.into(), &cache, 8 << 20).and_then(|sink| Writer::open(&sink, 8 << 20, |_| true));
        says(writer.and_then(|mut writer| writer.create(TABLE, "t", spec.clone())), "the catalog has no checkpoint");
    }
}

#[test]
fn a_pipeline_that_started_with_vended_credentials_is_entered_in_a_new_catalog_as_the_manual_says() {
    let polaris = Hosted::start("polaris");
    let login = format!("oauth2: {{ {OAUTH2} }}, headers: {{ Polaris-Realm: acme }}, vended_credentials: true");
    let catalog = format!("catalog: {{ type: rest, url: '{}', {login} }}", polaris.url);
    let vended = format!("{{ location: 's3://lake/restored', {}, {catalog} }}", polaris.aws_storage());
    Table::create(&vended, None).commit(&[[1, 0]]).unwrap();

    polaris.control("grant-own");
    let own = vended.replace("vended_credentials: true", "vended_credentials: false");
    for (section, remedy) in [(&vended, "`vended_credentials: false`"), (&own, "move the `_checkpoint`")] {
        assert!(open(section).relocate("test").is_err_and(|error| error.to_string().contains(remedy)));
    }
    polaris.control("move-checkpoint");
    polaris.control("drop-tables");
    assert_eq!(open(&own).relocate("test").unwrap().tables, 1);
    assert_eq!(polaris.control("rows/t"), json!([[1, 0]]));
    assert!(open(&vended).checkpoint().unwrap().unwrap().has_table("t"));
    polaris.assert_no_breach();
}

#[test]
fn no_other_credentials_stand_in_for_those_that_a_catalog_does_not_vend() {
    let glue = Hosted::start("glue");
    let catalog = format!("catalog: {{ type: glue, url: '{}', vended_credentials: true }}", glue.url);
    let refused =
        open(&format!("{{ location: 's3://lake/unvended', {}, {catalog} }}", glue.aws_storage())).try_lease("test");
    assert!(refused.is_err_and(|error| error.to_string().contains("the catalog vends no credentials for s3://lake/")));
    assert_eq!(glue.count("heartbeats"), 0);
}

#[test]
fn a_catalog_that_does_not_answer_holds_up_no_heartbeat() {
    let (glue, door) = (Hosted::start("glue"), Arc::new(RwLock::new(())));
    let (gateway, passed) = (Gateway::to(glue.port), door.clone());
    gateway.answer(move |request| passed.read().map(|_open| request.send()).unwrap_or_default());
    let catalog = format!("catalog: {{ type: glue, url: '{}/iceberg' }}", gateway.url());
    let warehouse = open(&format!("{{ location: 's3://lake/stalled', {}, {catalog} }}", glue.aws_storage()));
    let _lease = warehouse.try_lease("test").unwrap().unwrap();
    let (_shut, before) = (door.write().unwrap(), glue.count("heartbeats"));
    wait_until("there are two more heartbeats", || glue.count("heartbeats") >= before + 2);
}

#[test]
fn lakekeeper_can_load_every_table_and_its_signatures_for_azure_reach_only_their_folders() {
    let lakekeeper = Hosted::start("lakekeeper");
    let Hosted { url, storage_url, .. } = &lakekeeper;
    let login = format!("oauth2: {{ {OAUTH2}, url: '{storage_url}/token' }}, headers: {{ x-project-id: hunter2 }}");
    let section = format!(
        "{{ location: 'abfss://lake@acme.dfs.core.usgovcloudapi.net/a', storage: {{ endpoint: '{storage_url}' }},
           catalog: {{ type: rest, url: '{url}', {login}, vended_credentials: true }}, {KEEP_NOTHING} }}"
    );
    let mut table = Table::create(&section, None);
    table.commit(&[[1, 0], [2, 0]]).unwrap();
    // It does not say when its signatures expire.
    lakekeeper.control("revoke");
    table.commit(&[[1, 1]]).unwrap();
    table.optimize();
    wait_until("files are removed", || lakekeeper.count("removed") > 0);
    table.assert_read_by_pyiceberg(&lakekeeper);
    assert!(lakekeeper.count("expired") > 0);
}

#[test]
fn unity_gets_one_snapshot_at_a_time_and_nothing_that_databricks_would_misread() {
    let start = |folder: &str| {
        let unity = Hosted::start("unity");
        let catalog =
            format!("catalog: {{ type: unity, url: '{}', warehouse: main, oauth2: {{ {OAUTH2} }} }}", unity.url);
        (format!("{{ location: 's3://lake/{folder}', {}, {catalog} }}", unity.aws_storage()), unity)
    };
    let (section, unity) = start("unity");
    let mut table = Table::create(&section, None);
    (1..4).for_each(|id| table.commit(&[[id, 0], [-id, 0]]).unwrap());
    table.optimize();
    assert!(unity.count("rewrites") > 0);
    assert!(table.commit(&[[1, 1]]).unwrap_err().to_string().contains("`warehouse.format_version: 3`"));
    table.assert_read_by_pyiceberg(&unity);
    assert!(
        unity.files().iter().all(|file| file.starts_with("lake/unity/shop/_") || file.starts_with("managed/tables/"))
    );

    let (section, unity) = start("bucketed");
    let refused = Table::create(&section, Some("bucket(id, 2)")).commit(&[[1, 0]]).unwrap_err();
    assert!(refused.to_string().contains("only by a bare column"));
    unity.assert_no_breach();
}

#[test]
fn the_section_on_each_catalogs_page_is_accepted() {
    let pages = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/catalogs")).unwrap();
    let pages: Vec<_> = pages.map(|page| fs::read_to_string(page.unwrap().path()).unwrap()).collect();
    assert_eq!(pages.len(), 6);
    for page in pages {
        let file = page.split_once("```yaml\n").unwrap().1.split_once("```").unwrap().0;
        let section = file.split_once("\nwarehouse:\n").unwrap().1.replace("${", "{");
        open(&section);
    }
}
