//! A released warehouse on S3 and a REST catalog, whose ledger is a stored form of its own. The kept one has the folder
//! of a stopped SeaweedFS, and was made by this test:
//!
//! ```sh
//! ALLUVIA_TEST_BINARY=/path/to/the/release ALLUVIA_TEST_FORMAT=1 scripts/test --all --test e2e upgrade::heavy_rest
//! ```

use std::collections::BTreeMap;
use std::{env, fs};

use super::archive::Folder;
use super::source::{Kind, Server};
use super::{assert_story, story};
use crate::support::Pipeline;
use crate::support::seaweed::{Seaweed, TABLE_BUCKET};

fn pipeline_on(server: &Server, weed: &Seaweed) -> Pipeline {
    let section = weed.section(&format!("s3://{TABLE_BUCKET}"), "", "");
    let pipeline = server.pipeline(&(story::FILE.replace('~', "public") + &section));
    weed.attach(&pipeline);
    pipeline
}

fn ledger_version(pipeline: &Pipeline) -> serde_json::Value {
    pipeline.pyiceberg("alluvia_checkpoint", "result = table.properties['alluvia.ledger-version']")
}

fn make(folder: &Folder) {
    let (server, weed) = (Server::create(Kind::Postgres), Seaweed::in_folder(&folder.warehouse()));
    let pipeline = pipeline_on(&server, &weed);
    for changes in [story::FIRST, story::OPTIMIZED, story::FOLLOWED] {
        server.apply(changes);
        pipeline.once();
    }
    server.apply(story::WAITING);
    server.keep(&folder.source());
    weed.stop();
    fs::remove_file(folder.warehouse().join("filer.sock")).unwrap_or_default();
    folder.pack(&folder.archive());
}

#[test]
fn a_released_ledger_is_read_and_taken_over_with_no_copy() {
    let folder = Folder::lock("1-rest", Kind::Postgres);
    if env::var("ALLUVIA_TEST_FORMAT").is_ok() {
        return make(&folder);
    }
    folder.unpack(&folder.archive());
    let (server, weed) = (Server::open(Kind::Postgres, &folder.source()), Seaweed::in_folder(&folder.warehouse()));
    let pipeline = pipeline_on(&server, &weed);
    let generations = || -> BTreeMap<_, _> {
        ["customers", "orders", "items", "orders_wide"].map(|table| (table, pipeline.table(table).generation)).into()
    };
    assert_eq!(ledger_version(&pipeline), "1");
    assert_eq!(pipeline.query("select * from orders_wide").len(), 4);
    let before = generations();

    for changes in [story::NEW, story::LAST] {
        server.apply(changes);
        pipeline.once().never_says("copying");
        pipeline.cli(&["optimize"]).ok();
    }
    assert_eq!((ledger_version(&pipeline), generations()), ("2".into(), before));
    assert_story(&pipeline);
    pipeline.cli(&["verify"]).ok();
}
