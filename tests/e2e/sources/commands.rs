//! The commands, on one source of several.

use super::{NAMES, WIDE, rows, shop_and_crm, wait_source};

#[test]
fn one_source_is_paused_across_a_restart_and_reloaded_while_the_other_goes_on() {
    let (shop, crm, both) = shop_and_crm();
    let pipeline = both.pipeline(WIDE);
    let daemon = pipeline.start_synced();
    pipeline.cli(&["pause", "--source", "shpo"]).exits(2).says("`shop`");
    pipeline.cli(&["pause", "--source", "shop"]).ok().says("Source shop: paused").says("Source crm: up");
    shop.wait_for("select not active from pg_replication_slots");
    shop.sql("insert into orders values (3, 1)");

    daemon.stop();
    both.without("shop").feed(&pipeline);
    let daemon = pipeline.start();
    crm.sql("update customers set name = 'Al' where id = 1");
    daemon.sync();
    assert_eq!(rows(&pipeline, NAMES), "1 Al, 2 Bo");
    assert_eq!(daemon.metric("alluvia_source_paused", &[("source", "shop")]), Some(1.0));
    pipeline.cli(&["reload", "orders"]).exits(1).says("paused");
    pipeline.cli(&["verify"]).exits(1).says("customers: equal").says("Source shop: not compared").says("paused");

    pipeline.cli(&["resume", "--source", "shop"]).ok();
    both.feed(&pipeline);
    wait_source(&daemon, "shop", "up");
    daemon.sync();
    assert_eq!(rows(&pipeline, NAMES), "1 Al, 2 Bo, 3 Al");

    pipeline.cli(&["reload", "--all", "--source", "crn"]).exits(2).says("no source `crn`");
    pipeline.cli(&["reload", "--all", "--source", "crm"]).ok();
    assert_eq!(["orders", "customers"].map(|table| pipeline.table(table).generation), [Some(1), Some(2)]);
    assert_eq!(rows(&pipeline, NAMES), "1 Al, 2 Bo, 3 Al");
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn check_status_and_drop_tell_the_sources_apart() {
    let (shop, crm, both) = shop_and_crm();
    let pipeline = both.pipeline(WIDE);
    pipeline.cli(&["check"]).ok().says("source `shop`").says("source `crm`").says("wide can be made from");
    pipeline.once();
    pipeline.cli(&["status"]).ok().says("Source shop: stopped, at ").says("Source crm: stopped, at binlog");

    shop.stop();
    pipeline.cli(&["check"]).exits(1).says("FAILED   source `shop`").never_says("FAILED   source `crm`");
    crm.sql("update customers set name = 'Al' where id = 1");
    pipeline.cli(&["run", "--once"]).exits(1).says("source `shop`");
    assert_eq!(rows(&pipeline, NAMES), "1 Al, 2 Bo");
    shop.resume();

    pipeline.cli(&["drop", "--source", "crm", "--yes"]).ok().never_says("Removed");
    assert_eq!(shop.value("select count(*) from pg_replication_slots"), "1");
    pipeline.cli(&["drop", "--source", "shop", "--yes"]).ok().says("alluvia_shop_shop");
    assert_eq!(shop.value("select count(*) from pg_replication_slots"), "0");

    shop.sql("insert into orders values (3, 1)");
    pipeline.once();
    assert_eq!(rows(&pipeline, NAMES), "1 Al, 2 Bo, 3 Al");
    pipeline.cli(&["verify"]).ok();
}
