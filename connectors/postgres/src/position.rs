//! What the connector keeps in the checkpoint.

use alluvia_model::{Cause, Claim, Context, Error, ErrorKind, LogPoint, Position, Result, TableRef};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::catalog::{Fingerprint, Publishing};
use crate::decode::pgoutput::Transaction;

/// Earlier formats lack only the fields that have a default.
const FORMAT: u64 = 3;
const UNREADABLE: &str = "cannot read the source's part of the checkpoint";

/// One database of one cluster. A physical standby, and a restored backup, have the same.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Database {
    pub system: String,
    pub oid: u32,
}

/// The content of a [`Claim`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ownership {
    pub database: Database,
    /// Names this warehouse on the source: in its publications' comments, and in its walsender's name.
    pub token: String,
    pub slot: String,
    /// A publication that someone else keeps.
    pub publication: Option<String>,
    /// The slot of the claim before, which `start_log` drops.
    pub former_slot: Option<String>,
    /// Where the warehouse was when it made the claim.
    #[serde(default)]
    pub home: Option<String>,
    /// The slot was seen to be another warehouse's, so it stays that one's while that one is stopped.
    #[serde(default)]
    pub is_overtaken: bool,
}

/// The content of a [`Position`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Detail {
    pub history: History,
    /// The publications that the slot was made after.
    pub publications: Vec<u32>,
    /// Every transaction that the fingerprints do not reflect has this id or a later one.
    pub reflects_before: u32,
    /// Each is stored as a part of the position. The first release had them here.
    #[serde(default, skip_serializing)]
    pub tables: Vec<Followed>,
    /// Where the warehouse was when it last read the slot.
    #[serde(default)]
    pub home: Option<String>,
}

/// What tells the log that a position is in from another with the same numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct History {
    pub timeline: u32,
    pub server_started: String,
    /// The last one before the position that changed a published table.
    pub last_transaction: Option<Transaction>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Followed {
    pub table: TableRef,
    pub name: String,
    pub append_only: bool,
    /// Earlier transactions are in its copy, and may be older than its fingerprint.
    pub since: LogPoint,
    #[serde(rename = "print")]
    pub fingerprint: Fingerprint,
    /// Why it needs a copy, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diverged: Option<Cause>,
}

impl Ownership {
    pub fn of(claim: &Claim) -> Result<Self> {
        load(&claim.0)
    }

    pub fn to_claim(&self) -> Result<Claim> {
        store(self).map(Claim)
    }

    pub fn publishing(&self) -> Publishing {
        Publishing::new(&self.slot, self.publication.as_deref())
    }
}

impl Detail {
    pub fn of(position: &Position) -> Result<Self> {
        let mut detail: Self = load(&position.detail)?;
        for part in position.parts.values() {
            detail.tables.push(serde_json::from_str(part).context(ErrorKind::Fatal, UNREADABLE)?);
        }
        Ok(detail)
    }

    /// It has no tables yet.
    pub fn at(&self, point: LogPoint) -> Result<Position> {
        Ok(Position::new(point, store(self)?))
    }
}

pub fn part_key(table: TableRef) -> String {
    format!("{}/{}", table.id.0, table.generation)
}

impl Followed {
    pub fn to_part(&self) -> Result<String> {
        let mut part = serde_json::to_string(self).map_err(Error::bug)?;
        part.shrink_to_fit();
        Ok(part)
    }
}

fn store(content: &impl Serialize) -> Result<Value> {
    let mut stored = serde_json::to_value(content).map_err(Error::bug)?;
    stored["format"] = FORMAT.into();
    Ok(stored)
}

fn load<T: DeserializeOwned>(stored: &Value) -> Result<T> {
    if !stored["format"].as_u64().is_some_and(|format| (1..=FORMAT).contains(&format)) {
        return Err(Error::fatal("the checkpoint is not from this version's Postgres source")
            .remedy("run the version of Alluvia, and the type of source, that wrote it"));
    }
    T::deserialize(stored).context(ErrorKind::Fatal, UNREADABLE)
}
