//! The contract of a source that is only a log: it forgets old changes, but can be read again from any that it has.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Cause, Position, Result, SourceTable, TableRef};

/// Where one table stands in the log, in the connector's own words.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Bookmark(pub serde_json::Value);

#[async_trait]
pub trait Replay: Send + Sync {
    /// The bookmark of each table that the position follows. Each is in one of its `parts`, and the position may be given
    /// with only some of those.
    fn bookmarks(&self, position: &Position) -> Result<Vec<(TableRef, Bookmark)>>;

    /// Why a copy would lack rows of a replica that has followed the table since it was `earlier`. A copy may yet find
    /// another reason: see [`crate::Snapshot::forgotten_since`].
    async fn forgotten_since(&self, earlier: &SourceTable) -> Result<Option<Cause>>;

    /// Whether a copy may yet find such a reason.
    async fn may_have_forgotten(&self, earlier: &SourceTable) -> Result<bool>;

    /// The table with the columns that it needs for all its changes from a bookmark on, at which it was `earlier`.
    /// `None` if the log no longer has them all. Fails with `Table` if one of them would halt the table.
    async fn read_ahead(&self, earlier: &SourceTable, from: &Bookmark) -> Result<Option<SourceTable>>;
}
