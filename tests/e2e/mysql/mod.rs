//! The MySQL and MariaDB source. Each case runs on both servers, unless only one has the feature.

/// Declares a test on each server for each of these functions of a `Flavor`.
macro_rules! on_both {
    ($($case:ident),+ $(,)?) => {
        on_both!(@ on_mysql, Mysql, $($case),+);
        on_both!(@ on_mariadb, Mariadb, $($case),+);
    };
    (@ $module:ident, $flavor:ident, $($case:ident),+) => {
        mod $module {
            $(
                #[test]
                fn $case() {
                    super::$case(crate::support::mysql::Flavor::$flavor);
                }
            )+
        }
    };
}

mod cascades;
mod collations;
mod connecting;
mod connector;
mod events;
mod heavy_toolkit;
mod in_place;
mod position;
mod schema;
mod snapshot;
mod statements;
mod unlogged;
mod values;

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use crate::support::Pipeline;
use crate::support::mysql::Database;

/// A table expression with the column `n`, from 0 to 999.
const THOUSAND: &str = "(select a.d * 100 + b.d * 10 + c.d as n from digits a, digits b, digits c) numbers";
const DIGITS: &str = "
    create view digits as select 0 d union select 1 union select 2 union select 3 union select 4
        union select 5 union select 6 union select 7 union select 8 union select 9;";

/// The generation of each table, which a fresh copy changes.
fn generations(pipeline: &Pipeline, tables: &[&str]) -> Vec<u64> {
    let status = pipeline.status();
    tables.iter().map(|table| status.find(table).unwrap().generation.unwrap()).collect()
}

/// Runs `body` while another connection runs `statement(0)`, `statement(1)` and so on.
fn while_writing<T>(db: &Database, statement: impl Fn(u32) -> String + Sync, body: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (session, is_done) = (db.session(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                session.sql(&format!("{}; do sleep(0.01)", statement(round)));
            }
        });
        let _stop = Stop(&is_done);
        body()
    })
}
