//! Settings that cannot work, and services that refuse.

use std::path::Path;

use alluvia_iceberg::Warehouse;
use alluvia_model::Verdict;

use super::*;
use crate::support::gateway::Response;
use crate::support::seaweed::{PLAIN_BUCKET, SECRET, Seaweed, TABLE_BUCKET};

/// What `check` finds wrong with a `warehouse` section.
pub fn faults(section: &str) -> String {
    let config = alluvia_yaml::from_str(section.trim_start_matches("warehouse:").trim()).unwrap();
    let findings =
        Warehouse::new(&config, Path::new("/"), "shop").map_or_else(|error| vec![error.into()], |it| it.check());
    let failed = findings.iter().filter(|finding| finding.verdict != Verdict::Ok);
    let text: String = failed.map(|finding| finding.cause.to_string()).collect();
    assert!(!text.contains("hunter2"), "{text}");
    text
}

#[track_caller]
pub fn assert_fault(section: &str, expected: &str) {
    let found = faults(section);
    assert!(found.contains(expected), "`{expected}` is not in `{found}`, for {section}");
}

#[test]
fn each_fault_of_the_storage_or_the_catalog_is_named_without_a_secret() {
    let (weed, pg) = (Seaweed::start(), Postgres::with("create role reader login"));
    let good = weed.section(&format!("s3://{TABLE_BUCKET}"), "", "");
    assert_eq!(faults(&good), "");
    assert_fault(&good.replace(SECRET, "wrong-hunter2"), "correct the credentials");
    assert_fault(&weed.section(&format!("s3://{TABLE_BUCKET}/deeper"), "", ""), "must be the bucket itself");
    assert_fault(&good.replace(&weed.catalog.url(), &format!("{}/wrong", weed.catalog.url())), "check `url`");

    let url = catalog_database(&pg);
    let with_postgres = |url: &str| {
        format!(
            "{{ location: 's3://{PLAIN_BUCKET}', storage: {{ {} }}, catalog: {{ type: postgres, url: '{url}' }} }}",
            weed.storage()
        )
    };
    assert_eq!(faults(&with_postgres(&url)), "");
    assert_fault(&with_postgres(&url.replace("postgres@", "reader:hunter2@")), "cannot write there");
    assert_fault(&with_postgres(&format!("{url}ue")), "create the database");
    assert_fault(&with_postgres(&url.replace("postgres@", "reader:a@hunter2@")), "cannot write there");
    assert_fault(&with_postgres(&url.replace("postgres@", "reader:12/hunter2@")), "not a Postgres connection string");
    pg.stop();
    assert_fault(&with_postgres(&url), "that the server is up");

    let refusal = json!({ "error": { "message": "token hunter2 has expired", "type": "NotAuthorizedException" } });
    weed.catalog.answer(move |_| Response::of(401, &refusal));
    assert_fault(&weed.section(&format!("s3://{TABLE_BUCKET}"), "", "token: hunter2"), "correct `catalog.token`");
    weed.catalog.heal();
    weed.s3.answer(|_| Response::of(404, "<Error><Code>NoSuchBucket</Code><Request>hunter2</Request></Error>"));
    assert_fault(&good, "create the bucket");
    weed.s3.heal();
    weed.catalog.answer(|_| Response::default());
    assert_fault(&good, "the catalog's health");
}

#[test]
fn a_pipeline_is_live_once_its_credentials_its_location_and_its_catalog_are_corrected() {
    let (weed, pg) = (Seaweed::start(), Postgres::with(SHOP));
    let pipeline = weed.pipeline(&pg, "mended", TABLES, "");
    let good = std::fs::read_to_string(pipeline.file()).unwrap();
    let (bucket, url) = (format!("s3://{TABLE_BUCKET}"), weed.catalog.url());
    for (wrong, remedy) in [
        (good.replace(SECRET, "wrong"), "correct the credentials"),
        (good.replace(&bucket, &format!("{bucket}/deeper")), "must be the bucket itself"),
        (good.replace(&url, &format!("{url}/wrong")), "check `url`"),
    ] {
        pipeline.configure(&wrong);
        pipeline.cli(&["check"]).exits(2).says(remedy);
    }
    pipeline.configure(&good);
    pipeline.once();
    assert_exact(&pipeline);
}

#[test]
fn settings_that_cannot_work_are_refused_before_any_request() {
    const CATALOG: &str = "catalog: { type: rest, url: 'http://127.0.0.1:1' }";
    let with = |location: &str, keys: &str| {
        format!("location: '{location}', catalog: {{ url: 'http://127.0.0.1:1', {keys} }}")
    };
    let s3_tables = "type: s3_tables, warehouse: 'arn:aws:s3tables:eu-west-1:0:bucket/a'";
    for (section, expected) in [
        (with("s3://lake", "type: glue, token: hunter2"), "both `token` and an AWS signature"),
        (with("s3://lake", "type: rest, headers: { a: \"hunter2\\nb\" }"), "cannot be sent as a header"),
        (with("s3://lake", "type: rest, headers: { X-Iceberg-Access-Delegation: a }"), "`vended_credentials: true`"),
        (with("s3://lake", "type: rest, max_requests_per_second: 0"), "1 or more"),
        (with("s3://lake", "type: s3_tables"), "the ARN"),
        (with("s3://a--table-s3", s3_tables), "an ordinary bucket"),
        (with("s3://lake", s3_tables) + ", storage: { kms_key: a }", "no key with each file"),
        (with("a", "type: rest, vended_credentials: true"), "in object storage"),
        (with("s3://lake", "type: rest").replace("127.0.0.1:1", "glue.eu-west-1.amazonaws.com"), "`type: glue`"),
        ("location: 's3://lake'".to_owned(), "needs a catalog"),
        (format!("location: 's3://key:hunter2@lake', {CATALOG}"), "the name of a bucket"),
        (format!("location: 'az://lake/a?sig=hunter2', {CATALOG}"), "under `storage`"),
        (format!("location: 'hdfs://lake', {CATALOG}"), "cannot use `hdfs://`"),
        (format!("location: 's3://lake', {CATALOG}, storage: {{ secret_access_key: hunter2 }}"), "go together"),
        (format!("location: 's3://lake', {CATALOG}, storage: {{ customer_key: hunter2 }}"), "not 32 bytes"),
        (format!("location: 's3://lake', {CATALOG}, storage: {{ endpoint: 'a:hunter2@b' }}"), "not the URL"),
        ("location: a, catalog: { type: rest, url: 'http://a:hunter2@b' }".to_owned(), "not the URL"),
    ] {
        let config = alluvia_yaml::from_str(&format!("{{ {section} }}")).unwrap();
        let error = Warehouse::new(&config, Path::new("/"), "shop").unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{section}: {error}");
    }
}
