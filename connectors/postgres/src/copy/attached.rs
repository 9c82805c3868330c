//! Reads the leaves that were attached to a table, under the snapshot that showed them in the catalog.

use std::sync::Arc;

use alluvia_model::{CopyPart, CopyRange, Error, LogPoint, Result};

use super::{ExportedSnapshot, Range};
use crate::catalog::{Part, Publishing};
use crate::connection::{Connection, Purpose, Target, connect};

/// Every table of the source waits while a leaf is read. A copy can wait for a lock alone.
const LOCK_TIMEOUT: &str = "10s";

impl ExportedSnapshot {
    /// Keeps the snapshot of the connection's open transaction. It stands at no point of the log.
    pub async fn share(connection: &mut Connection, target: Arc<Target>, publishing: Publishing) -> Result<Self> {
        let exported = connection.query("SELECT pg_export_snapshot()").await?.concat().concat();
        let holder = connect(&target, Purpose::Sql).await?;
        let shared = Self::import(holder, &exported, LogPoint::default(), target, publishing).await?;
        Ok(Self { begin: format!("{}; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'", shared.begin), ..shared })
    }
}

pub fn whole_leaf(leaf: &Part) -> Result<CopyPart> {
    let range = Range { relation: leaf.oid, files: vec![(leaf.oid, leaf.file)], from: 0, to: None };
    Ok(CopyPart::Range(CopyRange(serde_json::to_value(range).map_err(Error::bug)?)))
}
