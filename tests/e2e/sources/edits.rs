//! Edits of the file that name, add and remove sources, and files that are refused.

use super::{CUSTOMERS, NAMES, ORDERS, WIDE, generations, rows, shop_and_crm, wait_source};
use crate::support::{Postgres, Several};

const SLOTS: &str = "select slot_name from pg_replication_slots";
const MADE: &str = "select (select count(*) from pg_replication_slots) + (select count(*) from pg_publication)";

#[test]
fn moving_from_source_to_sources_and_renaming_a_source_copy_nothing() {
    let pg = Postgres::with(&format!("{ORDERS}; {CUSTOMERS}"));
    let (pipeline, named) = (pg.pipeline(WIDE), |name| Several::default().with(name, pg.clone()));
    pipeline.once();
    let (before, slots) = (generations(&pipeline.status()), pg.sql(SLOTS));

    pg.sql("update customers set name = 'Al' where id = 1");
    named("second").feed(&pipeline);
    named("first").feed(&pipeline);
    pipeline.configure(WIDE);
    pipeline.cli(&["check"]).ok().says("continues the warehouse's checkpoint");
    let daemon = pipeline.start_synced();
    assert_eq!(rows(&pipeline, NAMES), "1 Al, 2 Bo");

    named("second").feed(&pipeline);
    daemon.reconfigure(WIDE);
    pg.sql("insert into orders values (3, 1)");
    let status = daemon.sync();
    assert_eq!(rows(&pipeline, NAMES), "1 Al, 2 Bo, 3 Al");
    assert_eq!((status.sources.len(), generations(&status), pg.sql(SLOTS)), (1, before, slots));
    daemon.stop().never_says("copying").never_says("building");
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn a_new_name_whose_server_is_down_holds_up_no_other_source_and_is_told_apart_once_it_answers() {
    let (shop, crm, other) = (Postgres::with(ORDERS), Postgres::with(CUSTOMERS), Postgres::with(ORDERS));
    let named = |name, server: &Postgres| Several::default().with("crm", crm.clone()).with(name, server.clone());
    let pipeline = named("shop", &shop).pipeline(WIDE);
    pipeline.once();
    let start_without = |name, server: &Postgres, file: &str| {
        named(name, server).feed(&pipeline);
        pipeline.configure(file);
        server.stop();
        named(name, server).without(name).feed(&pipeline);
        let daemon = pipeline.start();
        crm.sql(&format!("update customers set name = '{name}' where id = 1"));
        daemon.sync();
        assert_eq!(rows(&pipeline, "select name from customers where id = 1"), name);
        wait_source(&daemon, name, "down");
        server.resume();
        named(name, server).feed(&pipeline);
        daemon
    };

    shop.sql("insert into orders values (3, 1)");
    let daemon = start_without("store", &shop, WIDE);
    daemon.sync();
    assert_eq!(rows(&pipeline, NAMES), "1 store, 2 Bo, 3 store");
    daemon.stop().says("goes on from `shop`").never_says("copying");

    other.sql("alter table orders rename to returns");
    let daemon = start_without("other", &other, "");
    daemon.wait_state("returns", "live");
    daemon.wait_state("orders", "skipped");
    assert_eq!(rows(&pipeline, "select id from orders"), "1, 2, 3");
}

#[test]
fn a_new_name_that_is_down_takes_no_record_from_one_that_answers_and_no_pause_hides_that_it_is_down() {
    let (shop, crm) = (Postgres::with(ORDERS), Postgres::with(CUSTOMERS));
    let pipeline = Several::default().with("a", shop.clone()).with("b", crm.clone()).pipeline(WIDE);
    pipeline.once();
    pipeline.cli(&["pause", "--source", "b"]).ok();
    let before = (generations(&pipeline.status()), shop.sql(SLOTS), crm.sql(SLOTS));

    Several::default().with("c", crm.clone()).with("d", shop.clone()).feed(&pipeline);
    pipeline.configure(WIDE);
    crm.sql("update customers set name = 'Al' where id = 1");
    crm.stop();
    shop.sql("insert into orders values (3, 1)");
    let daemon = pipeline.start();
    wait_source(&daemon, "c", "down");
    pipeline.cli(&["pause", "--source", "c"]).exits(1).says("has not run yet");
    crm.resume();
    wait_source(&daemon, "c", "paused");
    pipeline.cli(&["resume"]).ok();
    let status = daemon.sync();
    assert_eq!(rows(&pipeline, NAMES), "1 Al, 2 Bo, 3 Al");
    assert_eq!((generations(&status), shop.sql(SLOTS), crm.sql(SLOTS)), before);
    daemon.stop().never_says("copying");
}

#[test]
fn a_name_does_not_pass_to_another_database_in_one_edit_and_a_slot_is_known_through_a_rename() {
    let (shop, crm) = (Postgres::with(ORDERS), Postgres::with(CUSTOMERS));
    let named = |of_shop, of_crm| Several::default().with(of_shop, shop.clone()).with(of_crm, crm.clone());
    let pipeline = named("z", "y").pipeline("");
    pipeline.once();
    named("y", "x").feed(&pipeline);
    pipeline.configure("");
    pipeline.cli(&["run", "--once"]).exits(2).says("source `y`").says("first rename or remove");

    named("z", "x").feed(&pipeline);
    pipeline.configure("");
    pipeline.cli(&["status"]).never_says("alluvia drop");
    named("z", "y").feed(&pipeline);
    pipeline.configure("");
    let daemon = pipeline.start_synced();
    pipeline.cli(&["pause"]).ok();
    named("z", "x").feed(&pipeline);
    daemon.reconfigure("");
    daemon.wait_log("applying");
    named("z", "x").without("x").feed(&pipeline);
    daemon.reconfigure("");
    crm.wait_for(&format!("select ({MADE}) = 0"));
    assert_eq!(shop.sql(SLOTS), [["alluvia_shop_z"]]);
    daemon.stop().never_says("skipped");
}

#[test]
fn a_source_is_added_and_removed_by_an_edit_and_its_slot_goes_with_it() {
    let (shop, crm, both) = shop_and_crm();
    let pipeline = both.pipeline("");
    both.without("shop").feed(&pipeline);
    pipeline.configure("");
    let daemon = pipeline.start_synced();

    both.feed(&pipeline);
    daemon.reconfigure(WIDE);
    daemon.wait_state("wide", "live");
    crm.sql("update customers set name = 'Al' where id = 1");
    daemon.sync();
    assert_eq!(rows(&pipeline, NAMES), "1 Al, 2 Bo");
    assert_eq!(shop.sql(SLOTS), [["alluvia_shop_shop"]]);

    both.without("shop").feed(&pipeline);
    daemon.reconfigure("");
    shop.wait_for(&format!("select ({MADE}) = 0"));
    shop.sql("insert into orders values (3, 1)");
    crm.sql("update customers set name = 'Ava' where id = 1");
    daemon.wait_state("orders", "skipped");
    wait_source(&daemon, "shop", "removed");
    daemon.sync();
    assert_eq!(
        rows(&pipeline, "select o.id, name from orders o join customers c on c.id = customer_id"),
        "1 Ava, 2 Bo"
    );
    assert_eq!(daemon.metric("alluvia_source_up", &[("source", "shop")]), None);
    pipeline.cli(&["status"]).ok().says("Source shop: removed").never_says("keep its log");
    pipeline.cli(&["verify"]).ok();

    both.feed(&pipeline);
    daemon.reconfigure(WIDE);
    wait_source(&daemon, "shop", "up");
    daemon.wait_state("wide", "live");
    daemon.sync();
    assert_eq!(rows(&pipeline, NAMES), "1 Ava, 2 Bo, 3 Ava");
    assert_eq!(pipeline.table("customers").generation, Some(1));
}

#[test]
fn a_file_that_is_unclear_about_its_sources_is_refused_with_the_line() {
    let pg = Postgres::with(&format!("{ORDERS}; create schema eu; create table eu.orders (like orders including all)"));
    let pipeline = Several::default().with("a", pg.clone()).pipeline("");
    let source = "type: postgres, url: '${A_URL}'";
    let of = |table: &str, settings: &str| format!("{{ {source}, tables: {{ {table}: {{ {settings} }} }} }}");
    let cases = [
        (format!("source: {{ {source} }}\nsources: #!\n  a: {{ {source} }}"), "both `source` and `sources`"),
        ("name: shop\ntables: #!\n  public.orders: {}".to_owned(), "which of the `sources`"),
        (format!("sources:\n  My Shop: {{ {source} }} #!"), "cannot name a source"),
        (format!("sources:\n  a: {{ {source}, tabels: {{}} }} #!"), "did you mean `tables`"),
        (format!("sources:\n  a: {} #!", of("'*.orders'", "target: orders")), "`origin"),
        (
            format!("sources:\n  a: {} #!", of("'*.orders'", "target: orders, origin: { o: '{table}' }")),
            "same `origin`",
        ),
        (format!("sources:\n  a: {} #!", of("'*.orders'", "origin: { o: '{db}' }")), "no placeholder `{db}`"),
        (format!("sources:\n  a: {} #!", of("public.orders", "origin: { id: x }")), "`id`"),
        (
            format!("sources:\n  a: {}\n  b: {} #!", of("public.orders", ""), of("public.orders", "")),
            "public.orders of `a`",
        ),
    ];
    let mut failures = Vec::new();
    for (file, says) in cases {
        pipeline.configure(&file);
        let place = format!("pipeline.yaml:{}:", file.lines().position(|line| line.ends_with("#!")).unwrap() + 1);
        for command in [&["run", "--once"][..], &["check"]] {
            let output = pipeline.cli(command);
            let text = output.to_string();
            if output.code != 2 || !text.contains(&place) || !text.contains(says) {
                failures.push(format!("expected {place} and `{says}` for:\n{file}\n{output}"));
            }
        }
        assert_eq!(pg.value(MADE), "0", "{file}");
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_table_that_moves_to_another_source_keeps_its_history() {
    let (old, new) = (Postgres::with(&format!("{ORDERS}; {CUSTOMERS}")), Postgres::with(CUSTOMERS));
    let file = |old: &str, new: &str| {
        let source =
            |name: &str, rest| format!("{{ type: postgres, url: '${{{name}_URL}}', exclude_tables: [{rest}] }}");
        format!(
            "defaults: {{ history: true }}\nsources: {{ old: {}, new: {} }}{WIDE}",
            source("OLD", old),
            source("NEW", new)
        )
    };
    let pipeline =
        Several::default().with("old", old.clone()).with("new", new.clone()).pipeline(&file("", "public.customers"));
    let daemon = pipeline.start_synced();
    old.sql("update customers set name = 'Al' where id = 1");
    new.sql("update customers set name = 'Ava' where id = 1");
    daemon.sync();

    daemon.reconfigure(&file("public.customers", ""));
    daemon.wait_log("goes on from");
    new.sql("update customers set name = 'Bea' where id = 2");
    old.sql("delete from customers");
    daemon.wait_status("it is copied", |status| status.find("customers").is_some_and(|it| it.generation > Some(1)));
    daemon.sync();
    assert_eq!(rows(&pipeline, NAMES), "1 Ava, 2 Bea");
    let versions = "select name, _is_current from customers_history where id = 1";
    assert_eq!(rows(&pipeline, versions), "Al false, Ann false, Ava true");
    pipeline.cli(&["verify"]).ok();
}
