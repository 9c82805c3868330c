//! What foreign keys do to child rows, which the binlog leaves out.

use super::{DIGITS, THOUSAND, generations, while_writing};
use crate::support::mysql::{Database, Flavor};

on_both!(
    every_action_is_reproduced_in_order_over_several_levels,
    a_parent_that_is_not_replicated_still_cascades,
    a_child_is_copied_again_where_a_needed_row_is_not_stored,
    cascades_during_the_copy_do_not_restart_it,
    a_join_between_two_collations_ignores_case_and_stops_at_other_text,
);

const FAMILY: &str = "
    create table countries (code varchar(5) collate utf8mb4_general_ci primary key);
    create table customers (id int primary key, country varchar(5) collate utf8mb4_general_ci, boss int, note text,
        changed timestamp not null default '2020-01-01' on update current_timestamp,
        foreign key (country) references countries (code) on delete set null on update cascade,
        foreign key (boss) references customers (id) on delete cascade);
    create table orders (customer int, n int, note text, primary key (customer, n),
        foreign key (customer) references customers (id) on delete cascade on update cascade);
    create table items (id int primary key, customer int, n int, note text,
        foreign key (customer, n) references orders (customer, n) on delete cascade on update cascade);
    create table tags (item int, tag text, foreign key (item) references items (id) on delete cascade on update set null);
    insert into countries values ('b'), ('pt'), ('nl');
    insert into customers (id, country, boss, note) values (1, 'B', null, 'c1'), (2, 'pt', null, 'c2'), (3, 'PT', 2, 'c3'),
        (4, 'nl', 3, 'c4'), (5, 'nl', null, 'c5'), (6, 'b', null, 'c6'), (7, null, null, 'c7');
    insert into orders select id, 1, note from customers union all select id, 2, note from customers;
    insert into items select customer * 10 + n, customer, n, note from orders;
    insert into tags select id, 'twice' from items union all select id, 'twice' from items;";
const TABLES: [&str; 5] = ["countries", "customers", "orders", "items", "tags"];

fn every_action_is_reproduced_in_order_over_several_levels(flavor: Flavor) {
    let db = Database::with(flavor, FAMILY);
    let pipeline = db.pipeline(
        "
        tables:
          ~.*: {}
          ~.items: { changes: true }
        denormalize:
          wide:
            from: items
            columns: [id]
            join:
              buyer: { table: customers, match: { customer: id }, columns: [id, country] }",
    );
    pipeline.once();
    db.sql(
        "update countries set code = 'br' where code = 'b';
         delete from countries where code = 'nl';
         update customers set id = 10 where id = 1;
         update items set id = 99 where id = 12;
         begin;
         insert into items values (1, 3, 1, 'goes with its parent');
         update items set customer = 5 where id = 41;
         delete from customers where id = 2;
         insert into customers (id) values (2); insert into orders values (2, 1, 'new'); insert into items values (2, 2, 1, 'stays');
         commit;
         replace into customers (id, note) values (6, 'replaced');
         set foreign_key_checks = 0; delete from customers where id = 7; set foreign_key_checks = 1;
         set binlog_row_image = 'MINIMAL';
         update items set n = 2 where id = 51; update orders set n = 3 where customer = 5 and n = 2;
         alter table customers change id number int; alter table customers change number id int;
         update customers set id = 50 where id = 5",
    );
    pipeline.once();
    db.assert_replicas(&pipeline, &TABLES);
    db.assert_matches(
        &pipeline,
        "wide",
        "select i.id, (select json_object('id', c.id, 'country', c.country) from customers c where c.id = i.customer) as buyer from items i",
    );
    assert_eq!(generations(&pipeline, &TABLES), [1; 5]);
    assert_eq!(
        pipeline.duckdb("select _op, note from items_changes where id = 1 order by _seq"),
        [["insert", "goes with its parent"], ["delete", "goes with its parent"]]
    );
}

fn a_parent_that_is_not_replicated_still_cascades(flavor: Flavor) {
    let db = Database::with(
        flavor,
        &format!(
            "{DIGITS} create table parents (note text, id int primary key);
             create table children (id int primary key, parent int, foreign key (parent) references parents (id) on delete cascade);
             insert into parents select 'never stored', n from {THOUSAND};
             insert into children select n, n div 2 from {THOUSAND}"
        ),
    );
    let pipeline = db.pipeline("commit_interval: 1h\ntables: { ~.children: { where: id <> 7 } }");
    pipeline.once();
    db.sql("alter table parents drop note");
    db.sql(&(0..300).map(|id| format!("delete from parents where id = {id};")).collect::<String>());
    let snapshots = || pipeline.pyiceberg("children", "result = len(table.snapshots())").as_u64().unwrap();
    let before = snapshots();
    pipeline.once();
    db.assert_matches(&pipeline, "children", "select * from children where id <> 7");
    assert_eq!(generations(&pipeline, &["children"]), [1]);
    assert!(snapshots() <= before + 2 && pipeline.table("children").delete_files <= 2);
    assert!(!pipeline.catalog_tables().contains(&"parents".to_owned()));
}

fn a_child_is_copied_again_where_a_needed_row_is_not_stored(flavor: Flavor) {
    let db = Database::with(flavor, FAMILY);
    let pipeline = db.pipeline("exclude_tables: [~.orders]");
    pipeline.once();
    db.sql("delete from customers where id = 1");
    pipeline.once().says("that are not stored");
    db.assert_replicas(&pipeline, &["customers", "items", "tags"]);
    assert_eq!(generations(&pipeline, &["customers", "items", "tags"]), [1, 2, 2]);

    db.sql("insert into customers (id, country) values (8, 'pţ '); delete from countries where code = 'pt'");
    pipeline.once();
    db.assert_replicas(&pipeline, &["customers"]);
    assert_eq!(generations(&pipeline, &["customers"]), [1]);
}

fn a_join_between_two_collations_ignores_case_and_stops_at_other_text(flavor: Flavor) {
    let db = Database::with(
        flavor,
        "create table countries (code varchar(5) collate latin1_swedish_ci primary key); insert into countries values ('pt');
         create table customers (id int primary key, country varchar(5)); insert into customers values (1, 'PT'), (7, null)",
    );
    let pipeline = db.pipeline(
        "
        tables: { ~.customers: {}, ~.countries: {} }
        denormalize:
          wide:
            from: customers
            columns: [id]
            join:
              land: { table: countries, match: { country: code }, flatten: true }",
    );
    let daemon = pipeline.start_synced();
    let join = "select id, code as land_code from customers left join countries on country = code";
    db.assert_matches(&pipeline, "wide", join);
    db.sql("update customers set country = 'pţ' where id = 7");
    assert!(daemon.wait_state("wide", "suspended").cause.unwrap().contains("collation"));
}

fn cascades_during_the_copy_do_not_restart_it(flavor: Flavor) {
    let db = Database::with(
        flavor,
        &format!(
            "{FAMILY} {DIGITS} insert into customers (id) select 100 + n from {THOUSAND};
             insert into orders select 100 + n, 1, repeat('o', 300) from {THOUSAND};
             insert into items select 100 + n, 100 + n, 1, '' from {THOUSAND};
             insert into tags select 100 + n, '' from {THOUSAND}"
        ),
    );
    let pipeline = db.pipeline("copy: { max_rate: 3000 rows/s }");
    let change = |round| {
        let (id, moved) = (100 + round, 100_000 + round);
        format!(
            "begin; insert ignore into customers (id) values ({id}); insert into orders values ({id}, 2, '');
             insert into items values ({moved}, {id}, 2, ''); update customers set id = {moved} where id = {id};
             delete from customers where id = {moved} - 1 and id % 2 = 0; commit"
        )
    };
    let daemon = while_writing(&db, change, || {
        let daemon = pipeline.start_synced();
        assert_eq!(generations(&pipeline, &TABLES), [1; 5]);
        pipeline.cli(&["reload", "items"]).ok();
        pipeline.cli(&["verify"]).ok();
        daemon
    });
    daemon.sync();
    db.assert_replicas(&pipeline, &TABLES);
    assert_eq!(generations(&pipeline, &TABLES), [1, 1, 1, 2, 1]);
}
