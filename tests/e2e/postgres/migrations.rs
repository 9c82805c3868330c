//! What the connector sends for a table that was migrated while nobody read the log. The engine is left out, so that
//! each event is seen.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use alluvia_model::{
    Claim, Event, Home, Partitioning, Position, Request, Result, SourceLog, Standing, TableId, TableRef, Wanted,
};
use alluvia_postgres::PostgresSource;
use arrow::util::display::array_value_to_string;
use itertools::Itertools;
use tokio::runtime::Runtime;

use crate::support::Postgres;

/// The set-up of a table `t` in a schema of its own; transactions, each on a line, where `restart` has the log read so
/// far; and the events.
type Case = (&'static str, &'static str, &'static str);

const PLAIN: &str = "create table t (id int primary key, a numeric(3,1), b text); insert into t values (1, 1.5, 'x')";
const PARTITIONED: &str = "create table t (id int primary key, a int) partition by range (id);
    create table t1 partition of t for values from (0) to (10);
    create table t2 (a int, id int not null); alter table t attach partition t2 for values from (10) to (20)";

const CASES: &[Case] = &[
    (
        PLAIN,
        "update t set a = 2.5
        alter table t alter a type int
        update t set a = 4
        alter table t alter a type text using 'n' || a, alter id type bigint
        restart
        delete from t
        alter table t add c int
        insert into t values (5000000000, 'y', 'z', 7)",
        "diverged t (id int, a decimal(3,1), b text); Update 1,2.5,x; diverged t (id int, a int, b text); Update 1,4,x; \
         diverged t (id bigint, a text, b text); \
         diverged t (id bigint, a text, b text, c int); Delete 1,,,; Insert 5000000000,y,z,7",
    ),
    (
        PLAIN,
        "update t set b = 'y'
        alter table t add c float8 default random() * 0
        update t set b = 'z'",
        "diverged t (id int, a decimal(3,1), b text, c double); Update 1,1.5,y,; Update 1,1.5,z,0.0",
    ),
    (
        PLAIN,
        "update t set b = 'y'
        alter table t add next int; update t set next = 7
        alter table t drop b; alter table t rename next to b
        update t set b = 8",
        "Schema; diverged t (id int, a decimal(3,1), b text); \
         Update 1,1.5,y; Update 1,1.5,y; diverged t (id int, a decimal(3,1), b int); Update 1,1.5,8",
    ),
    (
        PLAIN,
        "update t set b = 'y'
        alter table t rename to u
        update u set b = 'z'
        restart
        create schema elsewhere; alter table u set schema elsewhere
        restart
        delete from elsewhere.u",
        "diverged u (id int, a decimal(3,1), b text); Update 1,1.5,y; Update 1,1.5,z; \
         diverged u (id int, a decimal(3,1), b text); Delete 1,,",
    ),
    (
        PLAIN,
        "update t set b = 'y'
        alter table t add c int; insert into t values (2, 0, 'z', 7)
        drop table t",
        "Update 1,1.5,y; Insert 2,0.0,z; ended",
    ),
    (
        PLAIN,
        "update t set b = 'y'
        alter table t drop constraint t_pkey, add primary key (b)
        update t set id = 2",
        "Update 1,1.5,y; diverged t (id int, a decimal(3,1), b text); ended",
    ),
    (
        PLAIN,
        "update t set b = 'y'; alter table t drop constraint t_pkey, add primary key (b); update t set id = 2",
        "void",
    ),
    (
        "create type mood as enum ('sad'); create table t (id int primary key, m mood)",
        "insert into t values (1, 'sad')
        alter type mood rename value 'sad' to 'low'
        insert into t values (2, 'low')",
        "diverged t (id int, m text); Insert 1,sad; Insert 2,low",
    ),
    (
        PARTITIONED,
        "insert into t values (11, 1)
        alter table t detach partition t2
        update t2 set a = 2
        create table t3 (like t including all); insert into t3 values (21, 3)
        alter table t attach partition t3 for values from (20) to (30)
        update t set a = 4
        restart
        truncate t3; insert into t values (1, 5)",
        "diverged t (id int, a int); Insert 11,1; Update 21,4; diverged t (id int, a int); truncated; Insert 1,5",
    ),
];

struct Nowhere;

impl Home for Nowhere {
    fn location(&self) -> String {
        String::new()
    }

    fn instance(&self) -> String {
        String::new()
    }

    fn original(&self, _: Option<&str>) -> Result<Option<String>> {
        Ok(None)
    }
}

struct Log {
    runtime: Runtime,
    source: PostgresSource,
    claim: Claim,
    position: Position,
    events: BTreeMap<TableRef, Vec<String>>,
}

impl Log {
    fn start(pg: &Postgres, settings: &str) -> Self {
        let config = alluvia_yaml::from_str(&format!("{{ type: postgres, url: '{}', {settings} }}", pg.url())).unwrap();
        let source = PostgresSource::new(&config, "shop", Path::new("."), Arc::new(Nowhere)).unwrap();
        let runtime = Runtime::new().unwrap();
        let Standing::Restart { claim, .. } = runtime.block_on(source.standing(None, None)).unwrap() else { panic!() };
        let position = runtime.block_on(source.start_log(&claim)).unwrap();
        Self { runtime, source, claim, position, events: BTreeMap::new() }
    }

    /// Opens the stream, follows these tables too, and reads to the end of the log.
    fn read(&mut self, wanted: Vec<Wanted>) {
        let Self { runtime, source, claim, position, events } = self;
        let (requests, receiver) = tokio::sync::mpsc::unbounded_channel();
        let (sender, mut sent) = alluvia_model::event_channel(16 << 20);
        let stream = source.stream(claim, position.clone(), events.keys().copied().collect(), receiver, sender);
        let listen = async {
            let mut count = wanted.len();
            requests.send(Request::Follow(wanted)).unwrap();
            while count > 0 {
                match sent.recv().await.unwrap() {
                    Event::Following { table, .. } => (_, count) = (events.insert(table, Vec::new()), count - 1),
                    other => assert!(render(other).1.is_empty(), "a table was refused"),
                }
            }
            requests.send(Request::Cut { not_before: source.mark().await.unwrap() }).unwrap();
            while let Some(event) = sent.recv().await {
                if let Event::Commit(reached) = event {
                    *position = reached;
                    break;
                }
                let (table, lines) = render(event);
                events.get_mut(&table).unwrap().extend(lines);
            }
            drop(requests);
        };
        runtime.block_on(async { tokio::join!(stream, listen) }).0.unwrap();
    }
}

fn render(event: Event) -> (TableRef, Vec<String>) {
    let (table, line) = match event {
        Event::Changes(changes) => {
            let cells = |row| changes.rows.columns().iter().map(|it| array_value_to_string(it, row).unwrap()).join(",");
            let lines = changes.ops.iter().enumerate().map(|(row, op)| format!("{op:?} {}", cells(row)));
            return (changes.table, lines.collect());
        }
        Event::Diverged { table, source, .. } => {
            let columns = source.schema.columns.iter().map(|it| format!("{} {}", it.name, it.kind)).join(", ");
            (table, format!("diverged {} ({columns})", source.name.split_once('.').unwrap().1))
        }
        Event::Partitioning { table, change: Partitioning::Listed { .. } } => return (table, Vec::new()),
        Event::Partitioning { table, change: Partitioning::Truncated { .. } } => (table, "truncated".to_owned()),
        Event::Schema { table, .. } => (table, "Schema".to_owned()),
        Event::Ended { table, .. } => (table, "ended".to_owned()),
        Event::NeedsCopy { table, .. } => (table, "void".to_owned()),
        other => panic!("{other:?}"),
    };
    (table, vec![line])
}

fn expect_events(pg: &Postgres, settings: &str, cases: &[Case]) {
    let mut wanted = Vec::new();
    for (id, (setup, ..)) in (0..).zip(cases) {
        pg.sql(&format!("create schema case{id}; set search_path = case{id}; {setup}"));
        let table = TableRef { id: TableId(id), generation: 1 };
        wanted.push(Wanted { table, name: format!("case{id}.t"), append_only: false, resume: None });
    }
    let mut log = Log::start(pg, settings);
    log.read(wanted);
    for round in 0..cases.iter().map(|(_, steps, _)| steps.split("restart").count()).max().unwrap() {
        for (id, (_, steps, _)) in cases.iter().enumerate() {
            pg.sql(&format!("set search_path = case{id}"));
            let steps = steps.split("restart").nth(round).unwrap_or_default().lines().map(str::trim);
            steps.filter(|step| !step.is_empty()).for_each(|step| drop(pg.sql(step)));
        }
        log.read(Vec::new());
    }
    let sent = log.events.values().map(|lines| lines.join("; "));
    let wrong = sent.zip(cases).filter(|(sent, (.., expected))| sent != expected).collect_vec();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_change_in_the_log_is_sent_in_the_types_that_it_had() {
    expect_events(&Postgres::builder().start(), "slot: shop", CASES);
}

#[test]
fn rows_of_a_detached_partition_that_is_still_published_are_not_taken_for_the_tables() {
    let steps = "insert into t values (1, 1)
        alter table t detach partition t2
        insert into t2 values (2, 11)";
    let case = (PARTITIONED, steps, "diverged t (id int, a int); Insert 1,1; ended");
    expect_events(&Postgres::with("create publication dba for all tables"), "publication: dba", &[case]);
}
