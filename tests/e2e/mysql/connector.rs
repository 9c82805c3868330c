//! What the connector tells the engine, with no engine: the events of a table that needs a copy, and what blocks one.

use std::path::Path;
use std::sync::Arc;

use alluvia_model::{
    Claim, Event, EventReceiver, Position, Request, ShadowStep, SourceCatalog, SourceLog, SourceSnapshots, Standing,
    TableId, TableRef, Wanted, event_channel,
};
use alluvia_mysql::{MysqlConfig, MysqlSource};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use crate::support::mysql::{Database, Flavor};
use crate::support::{Source as _, eventually};

on_both!(a_table_that_needs_a_copy_is_followed_on_across_restarts, what_keeps_a_snapshot_waiting_is_named);

const TABLE: TableRef = TableRef { id: TableId(1), generation: 1 };

/// One run of the connector, which follows the table `t`.
struct Run {
    source: Arc<MysqlSource>,
    requests: mpsc::UnboundedSender<Request>,
    events: EventReceiver,
    claim: Claim,
    position: Position,
    runtime: Runtime,
}

impl Run {
    fn start(db: &Database, earlier: Option<Self>) -> Self {
        let config: MysqlConfig = alluvia_yaml::from_str(&format!("type: mysql\nurl: {}", db.address())).unwrap();
        assert_eq!(config.database().as_ref(), Some(&db.name));
        let source = Arc::new(MysqlSource::new(&config, "test", Path::new("")).unwrap());
        let (runtime, is_first) = (Runtime::new().unwrap(), earlier.is_none());
        let (claim, position) = earlier.map(|run| (run.claim, run.position)).unzip();
        let (claim, position) = match runtime.block_on(source.standing(claim.as_ref(), position.as_ref())).unwrap() {
            Standing::Restart { claim, .. } => (claim.clone(), runtime.block_on(source.start_log(&claim)).unwrap()),
            _ => (claim.unwrap(), position.unwrap()),
        };
        let ((requests, inbox), (sender, mut events)) = (mpsc::unbounded_channel(), event_channel(1 << 20));
        let (own, own_claim, from) = (source.clone(), claim.clone(), position.clone());
        runtime.spawn(async move { own.stream(&own_claim, from, vec![TABLE], inbox, sender).await.unwrap() });
        if is_first {
            let wanted = Wanted { table: TABLE, name: format!("{}.t", db.name), append_only: false, resume: None };
            requests.send(Request::Follow(vec![wanted])).unwrap();
            assert!(matches!(runtime.block_on(events.recv()), Some(Event::Following { .. })));
        }
        Self { source, requests, events, claim, position, runtime }
    }

    /// The events up to the end of the log, in short.
    fn read(&mut self) -> Vec<String> {
        let not_before = self.runtime.block_on(self.source.mark()).unwrap();
        self.requests.send(Request::Cut { not_before }).unwrap();
        let mut seen = Vec::new();
        loop {
            match self.runtime.block_on(self.events.recv()).unwrap() {
                Event::Commit(position) => {
                    self.position = position;
                    return seen;
                }
                Event::Changes(changes) => {
                    let columns: Vec<_> = changes.schema.columns.iter().map(|column| column.name.as_str()).collect();
                    seen.extend(changes.ops.iter().map(|op| format!("{op:?} {}", columns.join(","))));
                }
                Event::Diverged { source, .. } => seen.push(format!("Diverged {}", source.name)),
                Event::Shadow(shadow) => {
                    let is_swap = matches!(shadow.step, ShadowStep::Swapped { .. });
                    seen.extend(is_swap.then(|| format!("Swapped {}", shadow.source.name)));
                }
                other => seen.extend(format!("{other:?}").split(' ').next().map(str::to_owned)),
            }
        }
    }
}

fn a_table_that_needs_a_copy_is_followed_on_across_restarts(flavor: Flavor) {
    let db = Database::with(flavor, "create table t (id int primary key auto_increment, v int)");
    let (home, away) = (format!("Diverged {}.t", db.name), format!("{}_away", db.name));
    let mut run = Run::start(&db, None);
    db.sql(
        "insert into t values (1, 1); alter table t modify id bigint auto_increment, modify v text; update t set v = 2",
    );
    assert_eq!(run.read(), ["Insert id,v", &home, "Update id,v"]);

    db.sql(
        "delete from t; create table _t_gho like t; alter table _t_gho add w int; insert into _t_gho values (2, 2, 2);
         rename table t to _t_del, _t_gho to t; insert into _t_del values (8, 8); update t set w = 3",
    );
    let definition = db.sql("show create table t")[0][1].replace("`t`", "`_t_new`");
    db.sql(&format!(
        "{definition}; alter table _t_new drop v; rename table t to _t_old, _t_new to t; drop table _t_old, _t_del;
         insert into t values (3, 3); create database {away}; alter table t rename {away}.u; delete from {away}.u"
    ));
    let mut run = Run::start(&db, Some(run));
    let moved = format!("Diverged {away}.u");
    assert_eq!(run.read(), ["Delete id,v", &home, "Update id,v,w", &home, "Insert id,w", &moved, "Delete id,w"]);

    db.sql(&format!("insert into {away}.u values (4, 4); drop database {away}"));
    assert_eq!(Run::start(&db, Some(run)).read(), ["Insert id,w", "Ended"]);
}

fn what_keeps_a_snapshot_waiting_is_named(flavor: Flavor) {
    let db = Database::alone(flavor, "create table t (id int primary key)");
    let run = Run::start(&db, None);
    let now = db.sql("select unix_timestamp()")[0][0].parse::<i64>().unwrap();
    assert!((now..now + 600).contains(&(run.runtime.block_on(run.source.clock()).unwrap().unwrap() / 1_000_000)));
    let blocker = || run.runtime.block_on(run.source.snapshot_blocker()).unwrap();
    assert_eq!(blocker(), None);

    let holder = db.session();
    holder.sql("lock tables t write");
    assert!(blocker().unwrap().what.contains(&format!("{}.t is locked", db.name)));
    db.sql(&format!("kill {}", holder.sql("select connection_id()")[0][0]));
    eventually(|| blocker().map_or(Ok(()), |cause| Err(cause.what)));
    let holder = db.session();
    holder.sql("xa start 'x'; xa end 'x'; xa commit 'x' one phase");

    // Without RELOAD the snapshot locks its tables, which the prepared transaction has written to.
    db.sql(&format!("revoke reload on *.* from {}", db.name));
    db.sql(flavor.pick(&format!("grant xa_recover_admin on *.* to {}", db.name), "do 0"));
    holder.sql(flavor.pick("set xa_detach_on_prepare = off", "do 0"));
    holder.sql("xa start 'forgotten'; insert into t values (1); xa end 'forgotten'; xa prepare 'forgotten'");
    let source = run.source.clone();
    let snapshot = run.runtime.spawn(async move { source.snapshot().await.map(drop) });
    let cause = eventually(|| blocker().filter(|cause| cause.what.contains("'forgotten'")).ok_or("no blocker".into()));
    let remedy = cause.remedy.unwrap();
    holder.sql(&remedy[remedy.find("XA ROLLBACK").unwrap()..]);
    run.runtime.block_on(snapshot).unwrap().unwrap();
    assert_eq!(blocker(), None);
}
