//! Keeps Alluvia's own publications to the tables that it follows, on a connection of its own.
//!
//! Adding or dropping a table takes a lock that reads and writes pass, but that waits for a vacuum or a migration. So
//! each table has its own short transaction, and one that cannot get its lock is tried again later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use alluvia_model::{Cause, Error, Result};
use serde::Deserialize;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::catalog::{Catalog, Publishing};
use crate::connection::{Connection, Fault, Purpose, Target, array, connect, identifier};
use crate::connection::{INSUFFICIENT_PRIVILEGE, LOCK_NOT_AVAILABLE, UNDEFINED_SCHEMA, UNDEFINED_TABLE};

const RETRY_AFTER: Duration = Duration::from_millis(250);
/// The catalog is read for so many joining tables at a time, to bound its memory.
const TABLES_AT_ONCE: usize = 500;
/// The first minor release of 14, 15, 16 and 17 that does not need [`outlast_open_transactions`].
const FIXED_RELEASES: [u32; 4] = [140_018, 150_013, 160_009, 170_005];

/// Each table comes with whether only its inserts are wanted.
#[derive(Clone, Default)]
struct Order {
    number: u64,
    /// By their ids in the catalog, so that a rename takes none out of its publication.
    followed: BTreeSet<(u32, bool)>,
    joining: BTreeSet<(String, bool)>,
}

/// Every table of the order is now published, unless it is unfit or is named here.
#[derive(Default)]
pub struct Report {
    pub order: u64,
    pub waiting: BTreeSet<String>,
    pub refused: BTreeMap<String, Cause>,
}

pub struct Publisher {
    orders: watch::Sender<Order>,
    reports: mpsc::UnboundedReceiver<Result<Report>>,
    task: AbortOnDropHandle<()>,
    /// A table waits for the next order, so it must be placed even if it is like the last.
    is_order_owed: bool,
}

impl Publisher {
    pub fn start(target: Arc<Target>, publishing: Publishing) -> Self {
        let (orders, placed) = watch::channel(Order::default());
        let (report, reports) = mpsc::unbounded_channel();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(error) = work(&target, &publishing, placed, &report).await {
                report.send(Err(error)).ok();
            }
        }));
        Self { orders, reports, task, is_order_owed: true }
    }

    /// The number that the next order will have.
    pub fn next_order(&mut self) -> u64 {
        self.is_order_owed = true;
        self.orders.borrow().number + 1
    }

    pub fn order(&mut self, followed: BTreeSet<(u32, bool)>, joining: BTreeSet<(String, bool)>) {
        let is_owed = std::mem::take(&mut self.is_order_owed);
        self.orders.send_if_modified(|order| {
            let is_new = is_owed || order.followed != followed || order.joining != joining;
            if is_new {
                *order = Order { number: order.number + 1, followed, joining };
            }
            is_new
        });
    }

    /// Safe to cancel.
    pub async fn report(&mut self) -> Result<Report> {
        self.reports.recv().await.ok_or_else(|| Error::bug("the publisher stopped"))?
    }

    /// Gives the last order some time to be carried out.
    pub async fn finish(self, patience: Duration) {
        drop(self.orders);
        tokio::time::timeout(patience, self.task).await.ok();
    }
}

async fn work(
    target: &Target,
    publishing: &Publishing,
    mut orders: watch::Receiver<Order>,
    reports: &mpsc::UnboundedSender<Result<Report>>,
) -> Result<()> {
    let mut is_retry = false;
    loop {
        let is_new = if is_retry {
            tokio::time::timeout(RETRY_AFTER, orders.changed()).await.ok()
        } else {
            Some(orders.changed().await)
        };
        if let Some(Err(_stopped)) = is_new {
            return Ok(());
        }
        let order = orders.borrow_and_update().clone();
        let mut report = Report { order: order.number, ..Report::default() };
        if let Publishing::Own(_) = publishing {
            let mut connection = connect(target, Purpose::Sql).await?;
            // Autovacuum gives its lock up only to someone who has waited a second.
            let patience = if is_new.is_some() { "50ms" } else { "1500ms" };
            connection.query(&format!("SET lock_timeout = '{patience}'")).await?;
            carry_out(&mut connection, publishing, &order, &mut report).await?;
        }
        if !is_retry && !report.waiting.is_empty() {
            tracing::info!(tables = ?report.waiting, "waiting for a lock in order to alter the publication");
        }
        is_retry = !report.waiting.is_empty();
        reports.send(Ok(report)).ok();
    }
}

#[derive(Deserialize)]
struct Member {
    publication: String,
    oid: u32,
    name: String,
    sql_name: String,
}

async fn carry_out(
    connection: &mut Connection,
    publishing: &Publishing,
    order: &Order,
    report: &mut Report,
) -> Result<()> {
    let sql = format!(
        "SELECT pubname AS publication, c.oid::int8, nspname || '.' || relname AS name,
            format('%I.%I', nspname, relname) AS sql_name
        FROM pg_publication p JOIN pg_publication_rel ON prpubid = p.oid
        JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE pubname = ANY ({})",
        array(publishing.names(), "name")
    );
    let mut missing = order.joining.clone();
    for Member { publication, oid, name, sql_name } in connection.select::<Member>(&sql).await? {
        let member = (name, publication == publishing.name(true));
        missing.remove(&member);
        if !order.followed.contains(&(oid, member.1)) && !order.joining.contains(&member) {
            let dropped = connection.query(&alter(&publication, "DROP", &sql_name)).await;
            report.note(&member.0, dropped.err())?;
        }
    }
    let (joining, mut joined) = (Vec::from_iter(&order.joining), Vec::new());
    for some in joining.chunks(TABLES_AT_ONCE) {
        let names: Vec<_> = some.iter().map(|(name, _)| name.as_str()).collect();
        let catalog = Catalog::read(connection, publishing, Some(&names)).await?;
        for member @ (name, append_only) in some.iter().copied() {
            // Publishing the updates of a table with no replica identity would make them fail.
            let Some(table) = catalog.tables.get(name).filter(|table| table.unfit_to_start(*append_only).is_none())
            else {
                continue;
            };
            if missing.contains(member) {
                let added = connection.query(&alter(publishing.name(*append_only), "ADD", &table.root.sql_name)).await;
                report.note(name, added.err())?;
            }
            if !report.waiting.contains(name) {
                joined.push((name.as_str(), table.root.sql_name.clone()));
            }
        }
    }
    let version = connection.version;
    if !joined.is_empty() && FIXED_RELEASES.iter().any(|fixed| fixed / 100 == version / 100 && version < *fixed) {
        outlast_open_transactions(connection, &joined, report).await?;
    }
    Ok(())
}

fn alter(publication: &str, verb: &str, table: &str) -> String {
    format!("ALTER PUBLICATION {} {verb} TABLE ONLY {table}", identifier(publication))
}

impl Report {
    fn note(&mut self, name: &str, fault: Option<Fault>) -> Result<()> {
        const DEADLOCK: &str = "40P01";
        let Some(fault) = fault else { return Ok(()) };
        match fault.code.as_str() {
            LOCK_NOT_AVAILABLE | DEADLOCK | UNDEFINED_TABLE | UNDEFINED_SCHEMA => {
                _ = self.waiting.insert(name.to_owned())
            }
            INSUFFICIENT_PRIVILEGE => {
                tracing::warn!(table = name, "cannot alter the publication: {}", fault.error);
                self.refused.insert(name.to_owned(), fault.error.cause);
            }
            _ => return Err(fault.error),
        }
        Ok(())
    }
}

/// When older releases decode a transaction that was open while its table joined a publication, they go on treating
/// the table as unpublished. Publishing it once more after that transaction, if only in passing, makes them look again.
/// Each table comes with its name in SQL.
async fn outlast_open_transactions(
    connection: &mut Connection,
    joined: &[(&str, String)],
    report: &mut Report,
) -> Result<()> {
    let (later,): (String,) = connection.evaluate("pg_current_xact_id()::text").await?;
    let have_ended = format!("pg_snapshot_xmin(pg_current_snapshot()) > '{later}'");
    while !connection.evaluate::<(bool,)>(&have_ended).await?.0 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let name = format!("alluvia$passing_{}", connection.process);
    for (table, sql_name) in joined {
        let sql = format!("CREATE PUBLICATION {name} FOR TABLE ONLY {sql_name}; DROP PUBLICATION {name}");
        report.note(table, connection.query(&sql).await.err())?;
    }
    Ok(())
}
