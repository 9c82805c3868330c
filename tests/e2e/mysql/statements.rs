//! Changes that are logged as statements, and the tables that they reach.

use super::generations;
use crate::support::mysql::{Database, Flavor};

on_both!(a_statement_brings_a_copy_of_the_tables_that_it_can_reach);

fn a_statement_brings_a_copy_of_the_tables_that_it_can_reach(flavor: Flavor) {
    let tables = ["quiet", "plain", "audited", "viewed", "called", "child"];
    let db = Database::alone(
        flavor,
        "create table door (id int); create table parent (id int primary key); insert into parent values (1)",
    );
    for table in tables {
        db.sql(&format!("create table {table} (id int primary key, v int); insert into {table} values (1, 1)"));
    }
    db.sql(
        "alter table child add foreign key (v) references parent (id) on delete cascade;
         create procedure audit() update audited set v = v + length('it''s');
         create trigger hidden after insert on door for each row call audit();
         create view window_on as select * from viewed;
         create function bump() returns int deterministic begin update called set v = v + 1; return 1; end;
         create view bumping as select bump() as id",
    );
    let pipeline = db.pipeline("exclude_tables: [~.door, ~.parent]");
    pipeline.once();

    // The user has no right on this database, and cannot see any table's triggers.
    db.sql(
        "drop database if exists percona; create database percona;
         create table if not exists percona.checksums (tbl char(64) primary key, n int, crc char(40));
         set binlog_format = 'STATEMENT';
         replace into `percona`.`checksums` (tbl, n, crc) select 'quiet', count(*) as cnt,
             coalesce(lower(conv(bit_xor(cast(crc32(concat_ws('#', id, v, concat(isnull(v)))) as unsigned)), 10, 16)), 0) as crc
             from quiet force index(`PRIMARY`) where ((`id` >= 1)) /*checksum chunk*/;
         update `percona`.`checksums` set n = 2 where tbl = 'quiet'",
    );
    pipeline.once();
    assert_eq!(generations(&pipeline, &tables), [1; 6]);

    db.sql(&format!(
        "grant trigger, show view on {0}.* to {0}; grant {1} to {0};
         update plain set v = (select max(v) + 1 from quiet); insert into door values (1); update window_on set v = 2;
         insert into door select id from bumping; delete from parent",
        db.name,
        flavor.pick("show_routine on *.*", "select on mysql.proc")
    ));
    pipeline.once();
    db.assert_replicas(&pipeline, &tables[1..]);
    assert_eq!(generations(&pipeline, &tables), [1, 2, 2, 2, 2, 2]);

    db.sql("insert into door values (2); drop trigger hidden");
    pipeline.once().says("may have been redefined since");
    db.assert_replicas(&pipeline, &["audited"]);
}
