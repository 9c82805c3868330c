//! Commands and replies as files in the warehouse, where a commit for each would be too heavy.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use alluvia_model::Result;
use parking_lot::Mutex;
use uuid::Uuid;

use super::tables::Tables;
use crate::catalog::{Mailbox, changed_by_another};
use crate::names::{CHECKPOINT_TABLE, STRICT_SUFFIX, lease_folder};
use crate::storage;

/// Listings cost money.
const LISTING_SECONDS: u64 = 2;

/// An id is the holder's token and 32 random bits.
pub struct Files {
    tables: Arc<Tables>,
    listed_at: Mutex<Option<Instant>>,
}

fn token_of(id: i64) -> u64 {
    id.cast_unsigned() >> 32
}

impl Files {
    pub fn new(tables: Arc<Tables>) -> Self {
        Self { tables, listed_at: Mutex::default() }
    }

    fn folder(&self) -> Result<String> {
        Ok(lease_folder(&self.tables.own_root()?.ok_or_else(|| changed_by_another(CHECKPOINT_TABLE))?))
    }

    fn location(&self, kind: &str, id: i64) -> Result<String> {
        Ok(format!("{}/{kind}-{id}{STRICT_SUFFIX}", self.folder()?))
    }

    fn ids(&self, kind: &str) -> Result<Vec<i64>> {
        let id = |name: String| name.strip_prefix(kind)?.strip_prefix('-')?.strip_suffix(STRICT_SUFFIX)?.parse().ok();
        Ok(storage::list(&self.folder()?)?.into_iter().filter_map(id).collect())
    }

    fn text(&self, kind: &str, id: i64) -> Result<Option<String>> {
        Ok(storage::find(&self.location(kind, id)?)?.map(|(bytes, _)| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Removes what was left for, or by, the holders before this one.
    pub fn clear_before(&self, token: u64) -> Result<()> {
        for kind in ["command", "reply"] {
            for id in self.ids(kind)?.into_iter().filter(|id| token_of(*id) < token) {
                storage::remove(&self.location(kind, id)?);
            }
        }
        Ok(())
    }
}

impl Mailbox for Files {
    fn post(&self, token: u64, command: &str) -> Result<i64> {
        let id = (token << 32 | u64::from(Uuid::new_v4().as_fields().0)).cast_signed();
        storage::replace(&self.location("command", id)?, command.as_bytes()).map(|()| id)
    }

    fn commands(&self, token: u64, seen: &HashSet<i64>) -> Result<Vec<(i64, String)>> {
        let mut listed_at = self.listed_at.lock();
        if listed_at.is_some_and(|at| at.elapsed().as_secs() < LISTING_SECONDS) {
            return Ok(Vec::new());
        }
        *listed_at = Some(Instant::now());
        let new = self.ids("command")?.into_iter().filter(|id| token_of(*id) == token && !seen.contains(id));
        new.filter_map(|id| self.text("command", id).transpose().map(|text| Ok((id, text?)))).collect()
    }

    fn set_reply(&self, id: i64, reply: &str) -> Result<()> {
        // Nobody collects the reply to a command that was withdrawn.
        if self.text("command", id)?.is_none() {
            return Ok(());
        }
        storage::replace(&self.location("reply", id)?, reply.as_bytes())
    }

    fn reply(&self, id: i64) -> Result<Option<String>> {
        self.text("reply", id)
    }

    fn remove(&self, id: i64) -> Result<()> {
        ["command", "reply"].into_iter().try_for_each(|kind| storage::remove_now(&self.location(kind, id)?))
    }
}
