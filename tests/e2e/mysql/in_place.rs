//! Migrations and online schema changes that need no copy, and their neighbours that do.

use super::generations;
use crate::support::mysql::{Database, Flavor};

on_both!(a_migration_is_applied_in_place_if_it_keeps_every_value, a_shadow_is_taken_in_place_if_it_has_the_same_rows);

fn a_migration_is_applied_in_place_if_it_keeps_every_value(flavor: Flavor) {
    let db = Database::with(
        flavor,
        "create table kept (id int auto_increment primary key, d double, f float(7,3), price decimal(5,2) unsigned,
             n int, s varchar(9), at timestamp not null default '2020-01-01');
         set sql_mode = 'NO_AUTO_VALUE_ON_ZERO';
         insert into kept (id, d, f, price, n, s) values (0, 0.1, 1234.567, 1.5, 0, ''), (7, -1e300, 0.001, 0, 7, 'x');
         set sql_mode = default;
         create table numbered (id int primary key); insert into numbered values (0), (5);
         create table lenient (id int primary key, n int); insert into lenient values (1, null);
         create table stamped (id int primary key, at timestamp null); insert into stamped values (1, null);
         create table rounded (id int primary key, d double); insert into rounded values (1, 0.126)",
    );
    let pipeline = db.pipeline("");
    pipeline.once();
    db.sql(
        "alter table kept modify id bigint auto_increment;
         alter table kept modify id bigint not null auto_increment comment 'the key', algorithm = copy;
         alter table kept change d ratio double, modify f double, modify price decimal(9,2) unsigned;
         alter table kept modify n int unsigned not null, modify s varchar(20) not null, modify at timestamp default current_timestamp;
         set time_zone = '+05:30';
         alter table kept add half double default 0.5, add tenth float not null default .1, add small double default -1.5e-20,
             add quarter double(6,2) default '0.25', add opens time default '9:30', add span time(3) not null default '-100:00:01.5',
             add since datetime(3) default '2024-02-29 01:02:03.45',
             add midnight datetime default '2024-02-29', add seen timestamp(2) null default '2024-02-29 01:02:03.5';
         set time_zone = '+00:00';
         insert into kept (id, n, s) values (5000000000, 1, 'y');
         alter table numbered modify id int auto_increment;
         set explicit_defaults_for_timestamp = off;
         alter table stamped modify at timestamp not null default current_timestamp, algorithm = copy;
         alter table rounded modify d double(5,2), algorithm = copy;
         set sql_mode = ''; alter table lenient modify n int not null",
    );
    pipeline.once();
    let tables = ["kept", "numbered", "lenient", "stamped", "rounded"];
    db.assert_replicas(&pipeline, &tables);
    assert_eq!(generations(&pipeline, &tables), [1, 2, 2, 2, 2]);
}

/// The statements that gh-ost sends before it copies rows, and those with which it ends.
fn gh_ost(table: &str, alter: &str) -> [String; 2] {
    let begin = format!(
        "create /* gh-ost */ table _{table}_ghc (id bigint auto_increment, hint varchar(64) charset ascii not null, primary key (id));
         create /* gh-ost */ table _{table}_gho like {table}; alter /* gh-ost */ table _{table}_gho {alter};
         insert /* gh-ost */ into _{table}_ghc (hint) values ('state')"
    );
    let end = format!(
        "create /* gh-ost */ table _{table}_del (id int auto_increment primary key) engine = InnoDB comment = 'ghost-cut-over-sentry';
         drop /* gh-ost */ table if exists _{table}_del;
         rename /* gh-ost */ table {table} to _{table}_del, _{table}_gho to {table};
         drop /* gh-ost */ table if exists _{table}_ghc"
    );
    [begin, end]
}

fn a_shadow_is_taken_in_place_if_it_has_the_same_rows(flavor: Flavor) {
    let db = Database::with(flavor, "create table owners (id int primary key); insert into owners values (1), (2)");
    let tables = ["ghosted", "zeroed", "renamed", "triggered", "pruned", "filled", "cascaded", "seeded"];
    for table in tables {
        db.sql(&format!(
            "create table {table} (id int auto_increment primary key, owner int, email varchar(30), v int);
             insert into {table} values (1, 1, 'a@hidden', 1), (2, 2, 'b@hidden', 2), (3, 1, 'c@hidden', -3)"
        ));
    }
    for table in ["triggered", "cascaded"] {
        db.sql(&format!("alter table {table} add foreign key (owner) references owners (id) on delete cascade"));
    }
    let pipeline = db.pipeline(
        "mask_key: k\ntables: { ~.*: {}, ~.ghosted: { mask: { email: hash }, where: v > 0, soft_delete: true, changes: true }, \
             ~.zeroed: {}, ~.renamed: {}, ~.triggered: {}, ~.pruned: {}, ~.filled: {}, ~.cascaded: {}, ~.seeded: {} }",
    );
    pipeline.once();
    let spelled = |table: &str| {
        let definition = db.sql(&format!("show create table {table}"))[0][1].replace("CONSTRAINT `", "CONSTRAINT `_");
        definition.replacen(&format!("`{table}`"), &format!("`_{table}_new`"), 1)
    };

    // A cascade leaves a shadow without a row that the log put there, and that its original gets back.
    db.sql(&format!(
        "{}; insert into owners values (3); insert into cascaded values (4, 3, '', 0); insert into _cascaded_new select * from cascaded;
         delete from owners where id = 3; insert into owners values (3); insert into cascaded values (4, 3, '', 0);
         rename table cascaded to _cascaded_old, _cascaded_new to cascaded",
        spelled("cascaded")
    ));
    let [begin, end] = gh_ost(
        "ghosted",
        "modify id bigint auto_increment, change email mail varchar(20) not null, add w int default 7 first",
    );
    db.sql(&format!(
        "{begin}; insert ignore into _ghosted_gho (id, owner, mail, v) select * from ghosted where id < 3;
         {}; alter table _triggered_new drop email, add unique (v);
         create trigger pt_osc_upd after update on triggered for each row replace into _triggered_new values (new.id, new.owner, new.v);
         insert low_priority ignore into _triggered_new select id, owner, v from triggered where id < 3",
        spelled("triggered")
    ));
    pipeline.once();

    db.sql(&format!(
        "delete from ghosted where id = 2; update ghosted set v = 4; delete from _ghosted_gho where id = 2;
         update _ghosted_gho set v = 4; insert ignore into _ghosted_gho (id, owner, mail, v) select * from ghosted; {end};
         insert into ghosted values (8, 5000000000, 1, 'd@hidden', 5);
         update triggered set v = 9 where id = 1; insert low_priority ignore into _triggered_new select id, owner, v from triggered;
         rename table triggered to _triggered_old, _triggered_new to triggered; drop table _triggered_old;
         delete from owners where id = 2"
    ));
    db.sql(&format!(
        "{} select 9 as id, 1 as owner, '' as email, 0 as v; insert into _seeded_new select * from seeded;
         rename table seeded to _seeded_old, _seeded_new to seeded",
        spelled("seeded")
    ));
    for (table, rows) in [("pruned", "*, null from pruned where id < 3"), ("filled", "*, v from filled")] {
        let [begin, end] = gh_ost(table, "add w int");
        db.sql(&format!("{begin}; insert into _{table}_gho select {rows}; {end}"));
    }
    let [begin, end] = gh_ost("renamed", "drop v, change owner v int");
    db.sql(&format!("{begin}; insert into _renamed_gho select id, owner, email from renamed; {end}"));
    let [begin, end] = gh_ost("zeroed", "add day date not null");
    db.sql(&format!("{begin}; insert ignore into _zeroed_gho (id, owner, email, v) select * from zeroed; {end}"));
    pipeline.once();
    db.assert_replicas(&pipeline, &tables[2..]);
    assert_eq!(generations(&pipeline, &tables), [1, 2, 1, 1, 2, 2, 2, 2]);
    assert_eq!(
        pipeline.duckdb("select id, w, length(mail), _deleted_at is null from ghosted order by id"),
        [
            ["1", "7", "64", "true"],
            ["2", "7", "64", "false"],
            ["3", "7", "64", "true"],
            ["5000000000", "8", "64", "true"]
        ]
    );
    assert_eq!(pipeline.duckdb("select count(*) from ghosted_changes where _op = 'gap'"), [["0"]]);
    assert!(!pipeline.catalog_tables().iter().any(|name| tables.iter().any(|it| name.starts_with(&format!("_{it}")))));
    pipeline.cli(&["verify"]).ok();
}
