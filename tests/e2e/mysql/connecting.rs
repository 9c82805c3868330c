//! Reaching the server, and what is said when it will not do.

use crate::support::mysql::{Database, Flavor, Server};
use crate::support::{Scratch, Source};

on_both!(tls_is_verified_as_far_as_the_url_asks, a_wrong_setting_or_a_missing_right_is_named_with_its_remedy);

const TABLE: &str = "create table t (id int primary key); insert into t values (1)";

fn tls_is_verified_as_far_as_the_url_asks(flavor: Flavor) {
    let db = Database::with(flavor, TABLE);
    db.sql(&format!("alter user {} require x509", db.name));
    let (pipeline, client) = (db.pipeline(""), db.server.client_certificate(&db.name));
    let identity = format!("ssl-cert={}&ssl-key={}", client.certificate.display(), client.key.display());
    let authority = format!("ssl-ca={}", db.server.folder().join("ca.crt").display());
    let run = |host: &str, parameters: &str| {
        pipeline.set_url(&format!("{}?{parameters}", db.url_at(host, db.server.port())));
        pipeline.cli(&["run", "--once"]).never_says("s3cret")
    };
    run("127.0.0.1", "ssl-mode=disabled").exits(1).says("Access denied");
    run("localhost", &format!("ssl-mode=verify_identity&{identity}")).exits(1).says("certificate");
    run("127.0.0.1", &format!("ssl-mode=verify_identity&{authority}&{identity}")).exits(1).says("certificate");
    run("127.0.0.1", "ssl-mode=verify").exits(2).says("ssl-mode");
    run("127.0.0.1", &format!("ssl-mode=VERIFY_CA&{authority}&{identity}")).ok();
    db.sql("insert into t values (2)");
    run("localhost", &format!("ssl-mode=verify_identity&{authority}&{identity}")).ok();
    db.assert_replicas(&pipeline, &["t"]);
}

/// `FLUSH PRIVILEGES` empties the cache of hashes. The binlog's connection is the first to log in after it, because it
/// reads a large XA transaction again.
#[test]
fn the_binlog_is_read_under_each_password_plugin_and_transport() {
    let db = Server::start(Flavor::Mysql, &["--mysql-native-password=ON"])
        .database("create table t (id int primary key, v longtext)");
    let pipeline = db.pipeline("memory_limit: 64MiB");
    let socket = format!("socket={}", db.server.folder().join("socket").display());
    for (id, parameter) in ["ssl-mode=disabled", "ssl-mode=required", &socket].into_iter().enumerate() {
        pipeline.set_url(&format!("{}?{parameter}", db.address()));
        let daemon = pipeline.start_synced();
        db.sql(&format!(
            "flush local privileges; xa start 'x'; insert into t values ({id}, repeat('v', 2000000));
             xa end 'x'; xa prepare 'x'; xa commit 'x'"
        ));
        daemon.sync();
        assert!(!daemon.log().contains("cannot connect"), "{parameter}");
        daemon.stop();
    }
    db.sql(&format!("alter user {} identified with mysql_native_password by ''", db.name));
    db.sql("insert into t values (3, '')");
    pipeline.set_url(&db.address().replace(":s3cret-word", ""));
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
}

#[test]
fn an_encrypted_binlog_is_read_under_an_ed25519_login_and_a_database_that_it_leaves_out_is_refused() {
    let keys = Scratch::new("keys");
    std::fs::write(keys.join("keys"), format!("1;{}\n", "ab".repeat(32))).unwrap();
    let file = format!("--file-key-management-filename={}", keys.join("keys").display());
    let options = ["--plugin-load-add=file_key_management", &file, "--encrypt-binlog", "--binlog-ignore-db=unlogged"];
    let db = Server::start(Flavor::Mariadb, &options).database(TABLE);
    db.sql(&format!(
        "create database unlogged; create table unlogged.t (n int); grant select on unlogged.* to {}",
        db.name
    ));
    db.sql(&format!(
        "install soname 'auth_ed25519'; alter user {} identified via ed25519 using password('s3cret-word')",
        db.name
    ));
    let pipeline = db.pipeline("tables: { ~.*: {}, unlogged.*: {} }");
    for id in 2..4 {
        pipeline.once();
        db.sql(&format!("insert into t values ({id})"));
    }
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
    assert!(pipeline.table("unlogged_t").cause.unwrap().contains("out of its binlog"));
    db.server.restart_without("--binlog-ignore-db=unlogged");
    pipeline.once();
    assert_eq!(pipeline.table("unlogged_t").state, "live");
}

fn a_wrong_setting_or_a_missing_right_is_named_with_its_remedy(flavor: Flavor) {
    let db = Database::alone(flavor, TABLE);
    let pipeline = db.pipeline("");
    let refusal = || pipeline.cli(&["run"]).exits(1).never_says("s3cret");
    db.sql("set global binlog_format = 'MIXED'");
    refusal().says("SET GLOBAL binlog_format = 'ROW'");
    db.sql(&format!("set global binlog_format = 'ROW'; revoke replication slave on *.* from {}", db.name));
    refusal().says("GRANT REPLICATION SLAVE");
    pipeline.set_url(&db.address().replace("s3cret", "s3cret-no"));
    refusal().says("check the user and the password");
    assert!(!pipeline.warehouse().exists());

    db.sql(&format!(
        "grant replication slave on *.* to {0}; create database unseen_{0}; create table unseen_{0}.parents (id int primary key);
         create table children (parent int, foreign key (parent) references unseen_{0}.parents (id) on delete cascade)",
        db.name
    ));
    pipeline.set_url(&format!("{}?socket={}", db.address(), db.server.folder().join("socket").display()));
    pipeline.once();
    let remedy = pipeline.table("children").remedy.unwrap();
    assert!(remedy.contains("GRANT SELECT, LOCK TABLES ON `unseen_"));
    db.assert_replicas(&pipeline, &["t"]);
    db.sql(&remedy.replace(" to it", &format!(" to {}", db.name)));
    pipeline.once();
    assert_eq!(pipeline.table("children").state, "live");
}

#[test]
fn a_table_that_cannot_be_followed_is_live_after_its_remedy() {
    let db = Database::with(Flavor::Mysql, "create table t (id int not null) engine = CSV; insert into t values (1)");
    let pipeline = db.pipeline("");
    pipeline.once();
    db.sql(pipeline.table("t").remedy.unwrap().split(',').next().unwrap());
    pipeline.once();
    assert_eq!(pipeline.table("t").state, "live");
    db.assert_replicas(&pipeline, &["t"]);
}

#[test]
fn a_replica_that_logs_nothing_is_refused_until_it_does() {
    let silent = "--log-replica-updates=OFF";
    let db = Server::start(Flavor::Mysql, &[silent]).database(TABLE);
    db.sql("change replication source to source_host = '127.0.0.1'; set global read_only = on");
    let pipeline = db.pipeline("");
    pipeline.cli(&["run", "--once"]).exits(1).says("--log-slave-updates");
    db.sql("reset replica all");
    db.server.restart_without(silent);
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
}

#[test]
fn a_table_that_cannot_be_read_stops_alone_until_it_is_repaired_or_granted() {
    let db = Database::with(
        Flavor::Mysql,
        &format!(
            "{TABLE}; create table discarded (id int primary key); alter table discarded discard tablespace;
             create table fileless (id int primary key) engine = MyISAM; insert into fileless values (1);
             flush tables fileless"
        ),
    );
    let other = format!("{}_other", db.name);
    db.sql(&format!(
        "create database {other}; create table {other}.closed (id int primary key); insert into {other}.closed values (1);
         grant insert on {other}.closed to {}",
        db.name
    ));
    let file = db.server.folder().join("data").join(&db.name).join("fileless.MYD");
    let rows = std::fs::read(&file).unwrap();
    std::fs::remove_file(&file).unwrap();
    let pipeline = db.pipeline(&format!("tables: {{ ~.*: {{}}, {other}.closed: {{ target: closed }} }}"));
    pipeline.cli(&["run", "--once"]);
    db.assert_replicas(&pipeline, &["t"]);
    for (table, remedy) in [("fileless", "repair or drop"), ("discarded", "repair the"), ("closed", "GRANT SELECT")] {
        assert!(pipeline.table(table).remedy.unwrap().contains(remedy), "{table}");
    }

    std::fs::write(&file, rows).unwrap();
    db.sql(&format!(
        "repair table fileless; drop table discarded; create table discarded (id int primary key);
         grant select on {other}.closed to {}",
        db.name
    ));
    pipeline.cli(&["reload", "discarded"]);
    pipeline.cli(&["reload", "closed"]).ok();
    pipeline.once();
    assert_eq!(["fileless", "discarded", "closed"].map(|table| pipeline.table(table).state), ["live"; 3]);
    db.assert_replicas(&pipeline, &["fileless"]);
    db.assert_matches(&pipeline, "closed", "select 1 as id");
}

#[test]
fn a_server_with_no_binlog_and_a_versioned_table_are_refused_until_their_remedies_are_followed() {
    let db = Server::start(Flavor::Mariadb, &["--skip-log-bin"])
        .database(&format!("{TABLE}; create table versioned (id int primary key) with system versioning"));
    let pipeline = db.pipeline("tables: { ~.t: {}, ~.versioned: {} }");
    pipeline.cli(&["run", "--once"]).exits(1).says("start the server with --log-bin");
    db.server.restart_without("--skip-log-bin");
    pipeline.cli(&["run", "--once"]).says("leave the table out");
    pipeline.configure(&format!("tables: {{ {}.t: {{}} }}", db.name));
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
}

/// RDS is stood in for by procedures with the names and the columns of its own.
#[test]
fn check_asks_rds_how_long_it_keeps_the_binlog() {
    let db = Database::alone(Flavor::Mysql, TABLE);
    db.sql(&format!(
        "create table mysql.rds_configuration (name text, value text, description text);
         insert into mysql.rds_configuration values ('source delay', '0', ''), ('binlog retention hours', null, '');
         create procedure mysql.rds_show_configuration() select * from mysql.rds_configuration;
         create procedure mysql.rds_set_configuration(setting text, hours int)
             update mysql.rds_configuration set value = hours where name = setting;
         grant execute on procedure mysql.rds_show_configuration to {}",
        db.name
    ));
    let (pipeline, set) =
        (db.pipeline(""), |hours| format!("CALL mysql.rds_set_configuration('binlog retention hours', {hours})"));
    pipeline.cli(&["check"]).exits(1).says("purged at once").says(&set(168));
    db.sql(&set(24));
    pipeline.cli(&["check"]).ok().says("only 24 hours");
    db.sql(&set(168));
    pipeline.cli(&["check"]).ok().says("`binlog retention hours` keeps the binlog for 7 days");
    db.sql("drop procedure mysql.rds_show_configuration");
}
