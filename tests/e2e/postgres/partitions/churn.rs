//! Random changes of partitions among random writes, under a daemon that is killed now and then.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::support::Postgres;

const SLOTS: u32 = 4;
const TABLES: [&str; 3] = ["keyed", "bag", "past"];

/// A statement may fail, as when its row has no partition.
fn step(random: &mut StdRng, table: &str, serial: u32) -> String {
    let (slot, id) = (random.random_range(0..SLOTS), random.random_range(0..SLOTS * 10 + 5));
    let (part, bounds) = (format!("{table}_{slot}"), format!("for values from ({slot}0) to ({}0)", slot + 1));
    let full = if table == "bag" { format!("alter table {part} replica identity full") } else { "null".to_owned() };
    let gone = format!("drop table if exists {part}");
    let evict = format!("delete from {table} where id / 10 = {slot}");
    let sql = match random.random_range(0..40) {
        0 => gone,
        1 => format!("alter table {table} detach partition {part}; update {part} set v = {serial}"),
        2 => format!("truncate {part}"),
        3 | 4 => format!("{gone}; {evict}; create table {part} partition of {table} {bounds}; {full}"),
        5 => format!(
            "{gone}; {evict}; create table {part} (like {table} including all); {full};
             insert into {part} select n, {serial} from generate_series({slot}0, {slot}5) n;
             alter table {table} attach partition {part} {bounds}"
        ),
        6 => format!("{evict}; alter table {table} attach partition {part} {bounds}"),
        7..22 => format!("insert into {table} values ({id}, {serial})"),
        22..30 => format!("update {table} set v = {serial} where id between {id} and {id} + 3"),
        30..36 => format!("update {table} set id = {} where id = {id}", random.random_range(0..SLOTS * 10)),
        _ => format!("delete from {table} where id = {id}"),
    };
    format!("do $$ begin {sql}; exception when others then end $$")
}

#[test]
fn heavy_the_tables_stay_exact_under_random_changes_of_partitions() {
    let pg = Postgres::with(
        "create table keyed (id int primary key, v int) partition by range (id);
         create table keyed_rest partition of keyed default;
         create table bag (id int, v int) partition by range (id);
         create table bag_rest partition of bag default; alter table bag_rest replica identity full;
         create table past (like keyed including all) partition by range (id)",
    );
    let pipeline = pg.pipeline(
        "tables: { public.keyed: {}, public.bag: {}, public.past: { history: true } }
materialized_views: { totals: { sql: 'SELECT v % 3 AS k, count(*) AS n FROM bag GROUP BY 1' } }",
    );
    let (mut daemon, mut random, mut serial) = (pipeline.start_synced(), StdRng::seed_from_u64(1), 0);
    let (mut in_place, mut before) = (0, pipeline.status());
    for round in 0..40 {
        if round % 4 == 1 {
            daemon.kill();
        }
        for _ in 0..60 {
            serial += 1;
            pg.sql(&step(&mut random, TABLES[serial as usize % TABLES.len()], serial));
        }
        if round % 4 == 3 {
            daemon.kill();
        }
        if round % 2 == 1 {
            daemon = pipeline.start();
        }
        let after = daemon.sync();
        for table in TABLES {
            assert_eq!(
                pipeline.duckdb(&format!("from {table} order by 1, 2")),
                pg.sql(&format!("table {table} order by 1, 2"))
            );
            in_place += usize::from(before.find(table).unwrap().generation == after.find(table).unwrap().generation);
        }
        before = after;
    }
    pipeline.assert_matches_where("past_history", "_is_current = true", "table past");
    pipeline.cli(&["verify"]).ok();
    // The others were copied, which would hide a wrong row.
    assert!(in_place > 60, "only {in_place} of 120 were followed in place");
}
