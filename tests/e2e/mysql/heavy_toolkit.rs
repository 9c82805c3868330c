//! The real pt-online-schema-change and pt-table-checksum, beside a busy writer.

use super::{DIGITS, THOUSAND, generations, while_writing};
use crate::support::mysql::{Database, Flavor};
use crate::support::{Process, guarded, installed};

on_both!(perconas_tools_bring_no_copy);

fn perconas_tools_bring_no_copy(flavor: Flavor) {
    let db = Database::alone(
        flavor,
        &format!(
            "{DIGITS} create table t (id int auto_increment primary key, v int, note varchar(20), at timestamp null, d double);
             insert into t select n + 1, n, concat('é', n), now(), n / 7 from {THOUSAND}"
        ),
    );
    db.sql("drop database if exists percona");
    let run = |tool: &str, arguments: &[&str]| {
        let mut command = guarded(installed("percona-toolkit").join("bin").join(tool));
        let server = format!("S={},u=root,A=utf8mb4,D={},t=t", db.server.folder().join("socket").display(), db.name);
        command.args(["--no-version-check", "--recursion-method=none", "--chunk-size=50"]).args(arguments).arg(server);
        Process::run(&mut command).ok();
    };
    let pipeline = db.pipeline("");
    let daemon = pipeline.start_synced();
    // The tool copies until it finds no later row, so the table must grow more slowly than it copies. Most inserts bring
    // back a deleted id, on either side of the tool's place.
    let change = |round: u32| {
        let id = |round: u32| round * 37 % 1000;
        let earlier = round.checked_sub(100).map(|earlier| (id(earlier) + 1).to_string());
        let new = earlier.into_iter().chain(round.is_multiple_of(10).then(|| "null".to_owned()));
        let inserts =
            new.map(|new| format!("; insert into t (id, v, note, d) values ({new}, {round}, 'è', {round} / 7)"));
        let (id, inserts) = (id(round), inserts.collect::<String>());
        format!("update t set v = v + 1 where id = {id}; delete from t where id = {id} + 1{inserts}")
    };
    let daemon = while_writing(&db, change, || {
        let alter = "--alter=modify id bigint auto_increment, modify v int not null, add w double default 0.5, drop at";
        let daemon = std::thread::scope(|scope| {
            // It takes long enough for the stored rows to be summed in several rounds.
            scope.spawn(|| run("pt-online-schema-change", &["--execute", "--sleep=1", alter]));
            db.wait_for("select count(*) = 3 from information_schema.triggers where trigger_schema = database()");
            db.wait_for("select count(*) > 200 from _t_new");
            daemon.sync();
            daemon.kill();
            pipeline.start()
        });
        run("pt-table-checksum", &[&format!("--databases={}", db.name)]);
        daemon
    });
    assert_ne!(db.sql(&format!("select count(*) from percona.checksums where db = '{}'", db.name)), [["0"]]);
    daemon.sync();
    db.assert_replicas(&pipeline, &["t"]);
    assert_eq!(generations(&pipeline, &["t"]), [1]);
}
