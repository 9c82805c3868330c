//! Reads tables as they stood at one point of the log.
//!
//! A new slot exports a snapshot that sees exactly the transactions which commit before its consistent point, which
//! no position taken beside an ordinary snapshot can promise. A holder connection imports it and exports it again, so
//! the slot is dropped at once and keeps no log. Each range is then read in a transaction of its own under that
//! snapshot, and locks its table only for that long.

mod attached;
mod keys;
mod read;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use alluvia_connector_kit::LargeRows;
use alluvia_model::{Context, CopyPart, CopyRange, Error, ErrorKind, LogPoint, Result, Rows, Snapshot, SourceTable};
use async_trait::async_trait;
pub use attached::whole_leaf;
pub use keys::spellings;
use parking_lot::Mutex;
pub use read::{Scope, describe, read, take_line};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use crate::catalog::{BEGIN, Publishing, Table};
use crate::connection::{Connection, Pool, Purpose, Target, array, connect, literal};
use crate::slot;

/// How soon a copy learns that it is in someone's way.
const BLOCKING_POLL: Duration = Duration::from_millis(200);
const MAX_PARALLELISM: usize = 64;

/// The content of a [`CopyRange`]: the rows that lie in some blocks.
#[derive(Serialize, Deserialize)]
pub struct Range {
    /// A leaf, or a partitioned root and so the same blocks of all its leaves.
    relation: u32,
    /// Each leaf with its file. Rows keep their blocks for as long as these stay.
    files: Vec<(u32, u32)>,
    from: u64,
    to: Option<u64>,
}

pub struct ExportedSnapshot {
    point: LogPoint,
    /// Begins a transaction under it.
    begin: String,
    pool: Pool,
    publishing: Publishing,
    large_rows: Arc<LargeRows>,
    /// Those that were read lately.
    tables: Mutex<HashMap<String, Arc<Table>>>,
    /// The server's processes that hold up a lock on a table.
    blockers: watch::Sender<Result<Vec<i32>>>,
    _holder: AbortOnDropHandle<()>,
}

impl ExportedSnapshot {
    pub async fn take(target: Arc<Target>, publishing: Publishing, large_rows: Arc<LargeRows>) -> Result<Self> {
        let holder = connect(&target, Purpose::Sql).await?;
        let mut exporter =
            connect(&target, Purpose::Replication { application_name: &target.application_name }).await?;
        let name = format!("alluvia_copy_{}", uuid::Uuid::new_v4().simple());
        let (point, exported) =
            slot::create(&mut exporter, &name, "TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT").await?;
        let snapshot = Self::import(holder, &exported, point, target.clone(), publishing).await?;
        exporter.query(&format!("DROP_REPLICATION_SLOT {name}")).await?;
        Ok(Self { large_rows, ..snapshot })
    }

    async fn import(
        mut holder: Connection,
        exported: &str,
        point: LogPoint,
        target: Arc<Target>,
        publishing: Publishing,
    ) -> Result<Self> {
        let import = |snapshot: &str| format!("{BEGIN}; SET TRANSACTION SNAPSHOT {}", literal(snapshot));
        let held = holder.query(&format!("{}; SELECT pg_export_snapshot()", import(exported))).await?.concat().concat();
        let blockers = watch::Sender::new(Ok(Vec::new()));
        Ok(Self {
            point,
            begin: import(&held),
            pool: Pool::new(target, MAX_PARALLELISM),
            publishing,
            large_rows: Arc::default(),
            tables: Mutex::default(),
            _holder: AbortOnDropHandle::new(tokio::spawn(hold(holder, blockers.clone()))),
            blockers,
        })
    }

    /// Begins a transaction under the snapshot, and gives the table as it is there.
    async fn enter(&self, connection: &mut Connection, table: &SourceTable) -> Result<Arc<Table>> {
        connection.query(&self.begin).await?;
        let known = self.tables.lock().get(&table.name).cloned();
        let found = match known {
            Some(found) => found,
            None => Arc::new(describe(connection, &self.publishing, table).await?),
        };
        {
            let mut tables = self.tables.lock();
            if tables.len() > 2 * MAX_PARALLELISM {
                tables.clear();
            }
            tables.insert(table.name.clone(), found.clone());
        }
        read::expect_unchanged(&found, table)?;
        Ok(found)
    }
}

#[async_trait]
impl Snapshot for ExportedSnapshot {
    fn point(&self) -> LogPoint {
        self.point
    }

    async fn ranges(&self, table: &SourceTable, range_bytes: u64) -> Result<Vec<CopyRange>> {
        let mut connection = self.pool.get().await?;
        let found = self.enter(&mut connection, table).await?;
        let leaves: Vec<_> = found.fingerprint.leaves().map(|leaf| (leaf.oid, leaf.file)).collect();
        let sizes = format!(
            "SELECT coalesce(pg_relation_size(leaf), 0) / size, size \
             FROM unnest({}) leaf, CAST(current_setting('block_size') AS int8) size; COMMIT",
            array(leaves.iter().map(|(oid, _)| oid), "oid")
        );
        let numbers = connection.query_patiently(&sizes).await?.concat();
        let numbers =
            numbers.iter().map(|number| number.parse()).collect::<Result<Vec<u64>, _>>().map_err(Error::bug)?;
        let Some(&[_, block_bytes]) = numbers.first_chunk() else { return Ok(Vec::new()) };
        let blocks = numbers.iter().copied().step_by(2);
        // A right on a partitioned table does not reach its leaves, so such a role must read through the root.
        let scans = if found.partitions.iter().all(|partition| partition.is_readable()) {
            leaves.iter().zip(blocks).map(|(leaf, blocks)| (leaf.0, vec![*leaf], blocks, blocks)).collect()
        } else {
            vec![(found.root.oid, leaves, blocks.clone().max().unwrap_or(0), blocks.sum())]
        };
        let mut ranges = Vec::new();
        for (relation, files, longest, total) in scans {
            let count = (total * block_bytes).div_ceil(range_bytes.max(1)).clamp(1, longest.max(1));
            let edge = |at: u64| longest * at / count;
            // The last has no end, so that the ranges cover the table however it grows.
            ranges.extend((0..count).map(|at| Range {
                relation,
                files: files.clone(),
                from: edge(at),
                to: (at + 1 < count).then(|| edge(at + 1)),
            }));
        }
        ranges.iter().map(|range| serde_json::to_value(range).map(CopyRange).map_err(Error::bug)).collect()
    }

    async fn copy(&self, table: &SourceTable, part: &CopyPart, out: mpsc::Sender<Rows>) -> Result<bool> {
        let scope = match part {
            CopyPart::Keys(keys) => Scope::Keys(keys),
            CopyPart::Range(range) => {
                let range = Range::deserialize(&range.0).context(ErrorKind::Recopy, "cannot resume its copy")?;
                Scope::Range(range, &self.large_rows)
            }
        };
        let mut connection = self.pool.get().await?;
        let (process, mut blockers) = (connection.process, self.blockers.subscribe());
        let copy = async {
            let found = self.enter(&mut connection, table).await?;
            read(&mut connection, &found, scope, &out).await
        };
        let is_blocking = async {
            while blockers.changed().await.is_ok()
                && !blockers.borrow().as_ref().map_err(Error::clone)?.contains(&process)
            {}
            Ok(false)
        };
        // Dropping the copy closes its connection and so frees its locks, even while `out` is holding it back.
        tokio::select! {
            copied = copy => copied.map(|()| true),
            gave_way = is_blocking => gave_way,
        }
    }
}

/// Keeps the snapshot, and while ranges are being copied, tells them who is blocking another connection.
async fn hold(mut connection: Connection, blockers: watch::Sender<Result<Vec<i32>>>) {
    const BLOCKERS: &str =
        "ARRAY(SELECT unnest(pg_blocking_pids(pid)) FROM pg_locks WHERE NOT granted AND locktype = 'relation')";
    loop {
        tokio::time::sleep(BLOCKING_POLL).await;
        if blockers.receiver_count() > 0 {
            let found = connection.evaluate::<(Vec<i32>,)>(BLOCKERS).await;
            blockers.send_modify(|latest| *latest = found.map(|(found,)| found).map_err(Error::from));
        }
    }
}
