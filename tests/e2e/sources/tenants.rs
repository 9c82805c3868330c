//! One table of the like-named tables of many schemas.

use serde_json::json;

use super::{generations, rows, wait_member};
use crate::support::bigquery::BigQuery;
use crate::support::{Daemon, Pipeline, Postgres};
use crate::targets::{delivered, to_bigquery};
use crate::verify::tamper;

const FILE: &str = r#"
tables:
  public.customers: {}
  tenant_*.orders: { target: orders, origin: { tenant: "{schema}" }, changes: true, history: true }
denormalize:
  wide:
    from: orders
    join: { customer: { table: customers, match: { customer_id: id }, columns: [name] } }
materialized_views:
  totals: { sql: "select tenant, count(*) as n, sum(total) as total from orders group by tenant" }"#;

/// One step of a migration after another.
const MIGRATION: [&str; 4] =
    ["add priority int default 5", "rename note to remark", "alter quantity type bigint", "drop legacy"];

struct Tenants {
    pg: Postgres,
    pipeline: Pipeline,
}

impl Tenants {
    fn start(count: usize) -> (Self, Daemon) {
        let pg = Postgres::with(super::CUSTOMERS);
        let tenants = Self { pipeline: pg.pipeline(FILE), pg };
        (1..=count).for_each(|number| tenants.add(number));
        let daemon = tenants.pipeline.start_synced();
        (tenants, daemon)
    }

    /// All tenants have the same keys.
    fn add(&self, number: usize) {
        self.pg.sql(&format!(
            "create schema tenant_{number};
             create table tenant_{number}.orders
                 (id int primary key, customer_id int, total numeric, quantity int, note text, legacy text);
             insert into tenant_{number}.orders
                 select g, g, g + {number}.25, g, 'note {number}', 'old' from generate_series(1, 3) g"
        ));
    }

    /// The query for the rows of all tenants, with the union of their columns.
    fn union(&self) -> String {
        let query = "
            with own as (select table_schema::text as tenant, column_name::text as name, data_type::text as kind
                         from information_schema.columns where table_name = 'orders'),
                 every as (select name, min(kind) as kind from own group by name)
            select format('select %L::text as tenant, %s from %I.orders', tenant, string_agg(
                format('%s::%s as %s', coalesce(own.name, 'null'), every.kind, name), ', ' order by name), tenant)
            from (select distinct tenant from own) tenants cross join every left join own using (tenant, name)
            group by tenant";
        self.pg.sql(query).concat().join(" union all ")
    }

    #[track_caller]
    fn assert_exact(&self) {
        let (union, pipeline) = (self.union(), &self.pipeline);
        pipeline.assert_matches("orders", &union);
        let customer = "(select row(name) from customers c where c.id = customer_id) as customer";
        pipeline.assert_matches("wide", &format!("select o.*, {customer} from ({union}) o"));
        let totals = format!("select tenant, count(*) as n, sum(total) as total from ({union}) o group by tenant");
        pipeline.assert_matches("totals", &totals);
        let current = "select tenant, id, total, quantity from";
        assert_eq!(
            rows(pipeline, &format!("{current} orders_history where _is_current")),
            rows(pipeline, &format!("{current} orders"))
        );
    }
}

#[test]
fn a_new_tenant_joins_by_itself_and_a_truncate_or_a_reload_touches_one_origin() {
    let (tenants, daemon) = Tenants::start(2);
    let Tenants { pg, pipeline } = &tenants;
    tenants.assert_exact();

    pg.sql("update tenant_1.orders set quantity = 10 where id = 1; delete from tenant_2.orders where id = 1");
    tenants.add(3);
    wait_member(&daemon, "orders", "tenant=tenant_3", "live");
    pg.sql("update customers set name = 'Al' where id = 1; update tenant_3.orders set id = 9 where id = 2");
    daemon.sync();
    tenants.assert_exact();

    pg.sql("truncate tenant_2.orders; insert into tenant_2.orders values (7, 1, 1.5, 1)");
    let before = generations(&daemon.sync());
    tenants.assert_exact();

    pipeline.cli(&["reload", "tenant_1.orders"]).ok();
    pg.sql("delete from tenant_1.orders where id = 3");
    let after = generations(&daemon.sync());
    let copied = before.keys().filter(|table| table.starts_with("orders[") && before[*table] != after[*table]);
    assert_eq!(copied.collect::<Vec<_>>(), ["orders[tenant=tenant_1]"]);
    tenants.assert_exact();

    daemon.kill();
    pg.sql("update tenant_2.orders set quantity = 2");
    pipeline.once();
    tenants.assert_exact();
    let changes = "select tenant, string_agg(_op || coalesce(id::text, ''), ' ' order by _seq)
                   from orders_changes where _op <> 'read' group by tenant";
    let expected = "tenant_1 update1 delete3, tenant_2 delete1 truncate insert7 update7, tenant_3 delete2 insert9";
    assert_eq!(rows(pipeline, changes), expected);
    pipeline.cli(&["optimize"]).ok();
    tenants.assert_exact();
    pipeline.cli(&["verify"]).ok().says("orders: equal, 6 rows");
}

#[test]
fn a_rolling_migration_is_followed_with_the_union_of_the_columns() {
    let (tenants, mut daemon) = Tenants::start(2);
    let Tenants { pg, pipeline } = &tenants;
    for step in MIGRATION {
        for tenant in ["tenant_1", "tenant_2"] {
            println!("{tenant}: {step}");
            pg.sql(&format!("alter table {tenant}.orders {step}"));
            pg.sql("update tenant_1.orders set quantity = quantity + 1 where id = 1");
            pg.sql("update tenant_2.orders set quantity = quantity + 1 where id = 2");
            daemon.sync();
            tenants.assert_exact();
            if step.starts_with("rename") {
                pipeline.cli(&["verify"]).ok();
                daemon.kill();
                daemon = pipeline.start();
                daemon.sync();
            }
        }
    }
    pg.sql("update tenant_2.orders set quantity = 5000000000 where id = 3");
    daemon.sync();
    tenants.assert_exact();
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn a_conflict_of_types_names_both_tables_and_leaves_the_other_tenants_flowing() {
    let (tenants, daemon) = Tenants::start(3);
    let Tenants { pg, pipeline } = &tenants;
    pg.sql("alter table tenant_2.orders alter quantity type text; update tenant_2.orders set quantity = 'many'");
    let status = wait_member(&daemon, "orders", "tenant=tenant_2", "suspended");
    let cause = status.member("orders", "tenant=tenant_2").unwrap().cause.clone().unwrap();
    assert!(["`quantity`", "tenant_2.orders", "tenant_1.orders"].iter().all(|it| cause.contains(it)), "{cause}");
    pipeline.cli(&["status"]).exits(1).says("orders[tenant=tenant_2] is suspended").says("`cast`");

    pg.sql("update tenant_1.orders set quantity = 10; update tenant_3.orders set quantity = 30");
    daemon.sync();
    for table in ["orders", "wide"] {
        let quantities = rows(pipeline, &format!("select tenant, quantity from {table} where id = 1"));
        assert_eq!(quantities, "tenant_1 10, tenant_2 1, tenant_3 30", "{table}");
    }
    pipeline.cli(&["verify"]).exits(1).says("not compared");
    pipeline.cli(&["query", "select count(*) from orders"]).ok().says("in its member `orders[tenant=");

    pg.sql("alter table tenant_2.orders alter quantity type int using 20");
    wait_member(&daemon, "orders", "tenant=tenant_2", "live");
    daemon.sync();
    tenants.assert_exact();
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn a_change_of_type_that_reaches_every_tenant_ends_its_conflict() {
    let (tenants, daemon) = Tenants::start(2);
    let Tenants { pg, pipeline } = &tenants;
    pg.sql("alter table tenant_1.orders alter quantity type text using 'n' || quantity");
    wait_member(&daemon, "orders", "tenant=tenant_1", "suspended");
    pg.sql("alter table tenant_2.orders alter quantity type text using 'm' || quantity");
    wait_member(&daemon, "orders", "tenant=tenant_1", "live");
    daemon.sync();
    tenants.assert_exact();
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn a_number_that_outgrows_its_scale_in_one_tenant_widens_them_all() {
    let (tenants, daemon) = Tenants::start(2);
    let Tenants { pg, pipeline } = &tenants;
    let before = generations(&pipeline.status());
    pg.sql("update tenant_2.orders set total = 0.123456789012345 where id = 1");
    daemon.sync();
    tenants.assert_exact();

    tenants.add(3);
    pg.sql("update tenant_1.orders set total = total + 1");
    wait_member(&daemon, "orders", "tenant=tenant_3", "live");
    let after = generations(&daemon.sync());
    tenants.assert_exact();
    assert!(before.iter().all(|(table, was)| !table.starts_with("orders[") || after[table] == *was), "{after:?}");
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn verify_names_the_tenant_whose_row_differs_and_repairs_that_one() {
    let (tenants, daemon) = Tenants::start(2);
    let pipeline = &tenants.pipeline;
    daemon.stop();
    tamper(pipeline, "orders", "row['quantity'] += row['tenant'] == 'tenant_2' and row['id'] == 3");
    pipeline.cli(&["verify"]).exits(1).says("tenant=tenant_2, id=3 in quantity").never_says("tenant_1");
    pipeline.cli(&["verify", "--repair"]).ok();
    assert_eq!(pipeline.status().member("orders", "tenant=tenant_1").unwrap().generation, Some(1));
    tenants.assert_exact();
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn a_tenant_that_is_dropped_leaves_its_rows_and_one_of_its_name_takes_their_place() {
    let (tenants, daemon) = Tenants::start(2);
    let Tenants { pg, pipeline } = &tenants;
    pg.sql("drop schema tenant_1 cascade");
    wait_member(&daemon, "orders", "tenant=tenant_1", "skipped");
    pg.sql("delete from tenant_2.orders where id = 1; update customers set name = 'Bea' where id = 2");
    daemon.sync();
    let names = "select tenant, count(*), max(customer.name) from wide group by tenant";
    assert_eq!(rows(pipeline, names), "tenant_1 3 Bea, tenant_2 2 Bea");
    pipeline.cli(&["verify"]).ok();

    tenants.add(1);
    pg.sql("delete from tenant_1.orders where id > 1");
    wait_member(&daemon, "orders", "tenant=tenant_1", "live");
    daemon.sync();
    tenants.assert_exact();
}

#[test]
fn a_tenant_that_is_renamed_takes_its_rows_and_its_past_to_its_new_origin() {
    let (tenants, daemon) = Tenants::start(2);
    let Tenants { pg, pipeline } = &tenants;
    pg.sql("update tenant_1.orders set quantity = 7 where id = 1");
    pg.sql("alter schema tenant_1 rename to tenant_a; delete from tenant_a.orders where id = 2");
    wait_member(&daemon, "orders", "tenant=tenant_a", "live");
    daemon.sync();
    tenants.assert_exact();

    daemon.stop();
    pg.sql("alter schema tenant_a rename to tenant_b; update tenant_b.orders set quantity = 8 where id = 1");
    pipeline.once();
    tenants.assert_exact();
    let past = "select tenant, quantity from orders_history where id = 1";
    assert_eq!(rows(pipeline, past), "tenant_2 1, tenant_b 1, tenant_b 7, tenant_b 8");
    pipeline.cli(&["verify"]).ok();
}

#[test]
fn a_target_and_a_query_of_the_past_see_a_merged_table_whole() {
    let ((tenants, daemon), bigquery) = (Tenants::start(2), BigQuery::start());
    let Tenants { pg, pipeline } = &tenants;
    let first = pg.value("select clock_timestamp()");
    daemon.reconfigure(&format!("{FILE}\n{}", to_bigquery(&bigquery, "tables: [orders]")));
    daemon.wait_status("it has a target", |status| status.targets.iter().any(|it| it.checkpoint.is_some()));
    tenants.add(3);
    wait_member(&daemon, "orders", "tenant=tenant_3", "live");
    for sql in [
        "update tenant_1.orders set quantity = 9 where id = 1; delete from tenant_2.orders where id = 1",
        "alter table tenant_2.orders rename note to remark; alter table tenant_1.orders add priority int default 5",
        "truncate tenant_3.orders",
    ] {
        pg.sql(sql);
        delivered(&daemon);
        bigquery.assert_matches(pipeline, "orders", &tenants.union());
    }
    let count = "select count(*) as n, count(note) as notes from orders";
    assert_eq!(pipeline.query(count), [json!({ "n": 5, "notes": 3 })]);
    let past = pipeline.cli(&["query", count, "--as-of", &first, "--format", "json"]).ok();
    assert_eq!(past.json(), json!({ "n": 6, "notes": 6 }));
}

#[test]
fn heavy_two_hundred_tenants_are_one_table_through_a_rolling_migration() {
    let (tenants, daemon) = Tenants::start(200);
    let Tenants { pg, pipeline } = &tenants;
    tenants.assert_exact();
    for wave in [1..=100, 101..=200] {
        for number in wave {
            for step in MIGRATION {
                pg.sql(&format!("alter table tenant_{number}.orders {step}"));
                pg.sql(&format!("update tenant_{number}.orders set quantity = quantity + 1 where id = 1"));
            }
        }
        daemon.sync();
        tenants.assert_exact();
        pipeline.cli(&["verify"]).ok().says("orders: equal, 600 rows");
    }
}
