//! Events that are missing, misleading or in a form that a session asked for.

use std::fs;
use std::os::unix::fs::FileExt;

use super::{DIGITS, THOUSAND, generations};
use crate::support::mysql::{Database, Flavor};

on_both!(
    a_prepared_xa_transaction_waits_for_its_commit_across_restarts,
    rows_that_were_logged_and_then_rolled_back_are_not_applied,
    minimal_images_keep_what_they_leave_out,
    a_row_that_enters_where_with_a_minimal_image_is_read_by_its_key,
    compressed_events_and_a_transaction_larger_than_memory_are_applied,
    a_change_logged_as_a_statement_brings_a_fresh_copy,
    an_event_that_fails_its_checksum_is_never_applied,
    keys_that_the_collation_holds_equal_stay_one_row,
);

const TABLE: &str = "create table t (id int primary key, v text); insert into t values (1, 'a'), (2, 'b');";

fn a_prepared_xa_transaction_waits_for_its_commit_across_restarts(flavor: Flavor) {
    let db = Database::with(flavor, TABLE);
    let pipeline = db.pipeline("");
    let prepare = |name: &str, sql: &str| {
        let session = db.session();
        session.sql(&format!("xa start '{name}'; {sql}; xa end '{name}'; xa prepare '{name}'"));
        session
    };
    let daemon = pipeline.start_synced();
    let soon = prepare("soon", "insert into t values (3, 'c')");
    let late = prepare("late", "update t set v = 'late' where id = 1");
    let never = prepare("never", "delete from t where id = 2");
    db.sql("xa start 'one'; insert into t values (4, 'd'); xa end 'one'; xa commit 'one' one phase");
    soon.sql("xa commit 'soon'");
    daemon.sync();
    db.assert_replicas(&pipeline, &["t"]);
    daemon.kill();

    late.sql("xa commit 'late'");
    never.sql("xa rollback 'never'");
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
    assert_eq!(generations(&pipeline, &["t"]), [1]);
}

fn rows_that_were_logged_and_then_rolled_back_are_not_applied(flavor: Flavor) {
    let db = Database::with(
        flavor,
        &format!("{TABLE} create table plain (id int) engine=MyISAM; insert into plain values (0)"),
    );
    let pipeline = db.pipeline("");
    pipeline.once();
    let (file, offset) = db.log_end();
    db.sql(
        "begin; insert into t values (3, 'kept'); insert into plain values (1);
         savepoint `Outer`; insert into t values (4, 'undone'); savepoint inner_one; delete from t where id = 1;
         insert into plain values (2); rollback to `OUTER`; insert into t values (5, 'kept'); commit;
         begin; insert into t values (6, 'undone'); insert into plain values (3); rollback",
    );
    let logged = db.sql(&format!("show binlog events in '{file}' from {offset}")).concat();
    // MySQL 8 takes the undone rows out of the log itself.
    assert!(logged.iter().any(|text| text.starts_with(flavor.pick("SAVEPOINT", "ROLLBACK TO"))), "{logged:?}");
    pipeline.once();
    db.assert_replicas(&pipeline, &["t", "plain"]);
    assert_eq!(generations(&pipeline, &["t", "plain"]), [1, 1]);
}

fn minimal_images_keep_what_they_leave_out(flavor: Flavor) {
    let db = Database::with(
        flavor,
        "create table t (id int primary key, n int not null default 7, label varchar(9) default 'é', body text,
             price decimal(5,2) default 1.5, day date default '2024-02-29', kind enum('a','b') not null);
         create table doubled (id int primary key, n int, twice int as (n * 2)); insert into doubled (id, n) values (1, 1);
         create table keyless (a int, b text);
         insert into t (id, body) values (1, 'one'), (2, 'two'), (3, 'three');
         insert into keyless values (1, null), (1, null), (2, 'x')",
    );
    let pipeline = db.pipeline("");
    pipeline.once();
    db.sql(
        "set binlog_row_image = 'MINIMAL';
         insert into t (id) values (4); update t set n = 8 where id in (1, 4); update t set id = 5 where id = 1;
         delete from t where id = 2; alter table t alter label set default 'new'; insert into t (id, n) values (6, 1);
         update keyless set b = 'y' where a = 1 limit 1; delete from keyless where a = 2; update doubled set n = 5;
         set binlog_row_image = 'NOBLOB'; update t set label = null, id = 7 where id = 3",
    );
    pipeline.once();
    db.assert_replicas(&pipeline, &["t", "keyless", "doubled"]);
    assert_eq!(generations(&pipeline, &["t", "keyless"]), [1, 1]);
}

fn a_row_that_enters_where_with_a_minimal_image_is_read_by_its_key(flavor: Flavor) {
    let db = Database::with(
        flavor,
        r"create table t (name varchar(9) character set latin1, made timestamp(3), price decimal(50,1), code binary(2),
              kind enum('2','1'), shown int, body text, primary key (name, made, price, code, kind));
          insert into t values ('é\' or 1', '2024-02-29 01:02:03.4', 1e40, x'27', '1', 0, 'only at the source')",
    );
    let pipeline = db.pipeline("tables: { ~.t: { where: shown = 1 } }");
    pipeline.once();
    db.sql("set binlog_row_image = 'MINIMAL'; update t set shown = 1");
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
    assert_eq!(generations(&pipeline, &["t"]), [1]);
}

#[test]
fn partial_json_updates_are_applied_to_the_old_value() {
    let document = r#"{"a": "some long text", "b c": [1, 2, {"d": "more long text"}], "z": 1, "pad": "so that edits are the shorter form of an update, which the server checks first"}"#;
    let db = Database::with(Flavor::Mysql, "create table t (id int primary key, other json, j json)");
    db.sql(&format!("insert into t values (1, '[]', '{document}'), (2, null, '{document}'), (3, null, '{document}')"));
    let pipeline = db.pipeline("");
    pipeline.once();
    let (file, offset) = db.log_end();
    db.sql(
        r#"set binlog_row_value_options = 'PARTIAL_JSON';
           update t set j = json_set(j, '$.a', 'short', '$."b c"[last].d', 1.50) where id < 3;
           update t set j = json_remove(j, '$."b c"[0]', '$.z') where id = 2;
           update t set j = json_set(j, '$.new', 1, '$."b c"[9]', true) where id = 3"#,
    );
    assert!(
        db.sql(&format!("show binlog events in '{file}' from {offset}"))
            .concat()
            .contains(&"Update_rows_partial".into())
    );
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
    assert_eq!(generations(&pipeline, &["t"]), [1]);

    db.sql("set binlog_row_image = 'MINIMAL'; update t set j = json_replace(j, '$.a', 'x')");
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
}

fn compressed_events_and_a_transaction_larger_than_memory_are_applied(flavor: Flavor) {
    let db = Database::alone(flavor, &format!("{TABLE} {DIGITS}"));
    let pipeline = db.pipeline("memory_limit: 64MiB");
    pipeline.once();
    let large = |from: u32| format!("insert into t select {from} + n, repeat(n, 700) from {THOUSAND}");
    db.sql(&format!("{}; xa start 'x'; {}; xa end 'x'; xa prepare 'x'; xa commit 'x'", large(1000), large(2000)));
    let compress = flavor.pick("binlog_transaction_compression", "global log_bin_compress");
    db.sql(&format!(
        "set {compress} = on; {}; alter table t add c int default 7 comment '{}';
         update t set c = 8 where id > 2900; {}; delete from t where id between 1100 and 1900; set {compress} = off",
        large(3000),
        "long enough to be compressed ".repeat(12),
        // Even compressed, MySQL's is too large to be held.
        format_args!("update t set v = {}", flavor.pick("hex(random_bytes(500))", "reverse(v)"))
    ));
    pipeline.once();
    // The next start finds its place by a compressed event.
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
    assert_eq!(generations(&pipeline, &["t"]), [1]);
}

fn a_change_logged_as_a_statement_brings_a_fresh_copy(flavor: Flavor) {
    let db = Database::alone(
        flavor,
        &format!(
            "{TABLE} create table other (id int); create trigger hidden after insert on other for each row delete from t where id = new.id"
        ),
    );
    let pipeline = db.pipeline("tables: { ~.t: {} }");
    pipeline.once();
    for statement in ["update t set v = 'a secret'", "insert into other values (1)"] {
        db.sql(&format!("set binlog_format = 'STATEMENT'; {statement}"));
        pipeline.once().says("logged a statement in place of its rows").never_says("a secret");
        db.assert_replicas(&pipeline, &["t"]);
    }
}

fn an_event_that_fails_its_checksum_is_never_applied(flavor: Flavor) {
    let db = Database::alone(flavor, TABLE);
    let pipeline = db.pipeline("");
    pipeline.once();
    db.sql("insert into t values (3, 'sound value')");
    let last_value = || {
        let file = db.server.folder().join("data").join(db.log_end().0);
        db.sql("flush binary logs");
        let at = fs::read(&file).unwrap().windows(11).rposition(|bytes| bytes == b"sound value").unwrap();
        move |byte: &[u8]| fs::File::options().write(true).open(&file).unwrap().write_all_at(byte, at as u64).unwrap()
    };
    let write = last_value();
    write(b"r");

    let daemon = pipeline.start();
    daemon.wait_log("fails its checksum");
    db.assert_matches(&pipeline, "t", "select * from t where id < 3");
    write(b"s");
    daemon.sync();
    db.assert_replicas(&pipeline, &["t"]);
    daemon.stop();

    db.sql("insert into t values (4, 'sound value')");
    last_value()(b"r");
    let daemon = pipeline.start();
    daemon.wait_log("PURGE BINARY LOGS");
    daemon.kill();
    super::position::purge(&db);
    pipeline.cli(&["reload", "--all"]).ok();
    db.assert_replicas(&pipeline, &["t"]);
}

fn keys_that_the_collation_holds_equal_stay_one_row(flavor: Flavor) {
    let db = Database::with(
        flavor,
        &format!(
            "{DIGITS} create table t (k varchar(20) collate utf8mb4_general_ci primary key, v text);
             insert into t select concat(elt(n % 4 + 1, 'a', 'B', 'é', 'Z'), n), repeat('x', 500) from {THOUSAND};
             insert into t values ('a', ''); analyze table t"
        ),
    );
    // The rate makes the ranges small, so that there are several.
    let pipeline = db.pipeline("copy: { max_rate: 600KiB/s }");
    pipeline.once();
    db.sql(
        "update t set k = 'A' where k = 'a'; update t set k = 'e2' where k = 'é2'; replace into t values ('b1', 'new')",
    );
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
    pipeline.cli(&["verify"]).ok();
}
