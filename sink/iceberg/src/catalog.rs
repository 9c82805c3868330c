//! What Alluvia needs of a catalog: where each table's metadata is, a lease, and a commit that checks both.

mod hosted;
mod postgres;
mod rest;
mod settings;
mod sql;
mod sqlite;

use std::collections::{BTreeMap, HashSet};

use alluvia_model::{Error, ErrorKind, Result};
pub use postgres::Postgres;
pub use rest::RestCatalog;
pub use settings::{CatalogConfig, CatalogType};
pub use sql::{Database, SqlCatalog};
pub use sqlite::Sqlite;

use crate::format::TableMetadata;
use crate::names::CHECKPOINT_TABLE;

/// Each table's current metadata file, by the table's name.
pub type Pointers = BTreeMap<String, String>;

/// By location, metadata files that were just written, so that a catalog need not read them back.
pub type Contents = BTreeMap<String, Vec<u8>>;

/// One taking of the lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// Grows with each holder.
    pub token: u64,
    pub who: String,
}

/// Why a commit is not known to have landed.
pub enum CommitFailure {
    Refused(Error),
    /// It may have landed, so its files must stay.
    Unknown(Error),
}

/// One commit.
pub struct Move<'a> {
    /// Where the tables must still be. One that is not here must have no pointer, or be marked as this pipeline's.
    pub expected: &'a Pointers,
    pub next: &'a Pointers,
    pub contents: &'a Contents,
    /// Whether all of `expected` must be checked, and not only the tables that move.
    pub checks_all: bool,
}

/// The catalog as of one commit.
pub trait CatalogView {
    fn checkpoint(&self) -> Option<&str>;

    /// `_checkpoint` and at least the tables of `recorded`, which has their files as that checkpoint does. A table is
    /// later only if another engine has changed it.
    fn pointers(self: Box<Self>, recorded: &Pointers) -> Result<Pointers>;
}

impl CatalogView for Pointers {
    fn checkpoint(&self) -> Option<&str> {
        self.get(CHECKPOINT_TABLE).map(String::as_str)
    }

    fn pointers(self: Box<Self>, _: &Pointers) -> Result<Pointers> {
        Ok(*self)
    }
}

pub fn fenced() -> Error {
    Error::new(ErrorKind::Fenced, "another process has taken over this pipeline's lease")
}

pub fn forgotten(root: &str) -> Error {
    Error::fatal(format!("{root} has tables, but the catalog has no checkpoint for them"))
        .remedy("run `alluvia relocate` to enter them in this catalog, or remove that folder to start afresh")
}

fn changed_by_another(table: &str) -> Error {
    Error::transient(format!("another engine has changed the table `{table}`"))
}

fn not_ours(table: &str) -> Error {
    Error::table(format!("the catalog has a table `{table}` that this pipeline did not make"))
        .remedy("choose another name with `target`, or drop that table and run `alluvia reload` on this one")
}

/// One pipeline's part of a catalog. It displays as a name with no secret in it.
pub trait Catalog: std::fmt::Display + Send + Sync {
    /// Whether anything but [`Self::set_up`] and [`Self::check`] can be called.
    fn is_set_up(&self) -> Result<bool>;

    /// Makes whatever is missing for taking the lease.
    fn set_up(&self) -> Result<()>;

    /// Fails if the catalog cannot be reached, or is known to refuse writes. Changes nothing.
    fn check(&self) -> Result<()>;

    fn view(&self) -> Result<Box<dyn CatalogView + '_>>;

    /// The metadata files that other engines find, under any name. It may leave out these tables of ours.
    fn all_metadata(&self, unwanted: &[&str]) -> Result<Vec<String>>;

    /// Fails if the name belongs to a table that this pipeline did not make.
    fn check_free(&self, table: &str) -> Result<()>;

    /// For a catalog that decides a table's folder and ids: makes the table unless it exists, proposing `folder`, and
    /// returns what new metadata for it must start from.
    fn reserve(&self, _table: &str, _folder: &str) -> Result<Option<TableMetadata>> {
        Ok(None)
    }

    /// The tables that [`Self::reserve`] has made, but for these.
    fn reserved(&self, _unwanted: &[&str]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Makes the outcome of every earlier commit final, durable and whole. Its writer may have stopped at any point.
    fn recover(&self, grant: &Grant) -> Result<()>;

    /// Moves all the tables at once, if the lease is still this grant's and each of them is where it is expected. It may
    /// also fail for another table that is not.
    fn commit(&self, grant: &Grant, change: &Move<'_>) -> Result<(), CommitFailure>;

    /// Whoever took the lease last.
    fn lease(&self) -> Result<Option<Grant>>;

    /// Gives the lease to `grant`, unless it has moved on from `previous`. Unanswered commands are dropped. A reply
    /// outlasts one change of holder, so that whoever waits for it can still collect it.
    fn take_lease(&self, previous: Option<&Grant>, grant: &Grant) -> Result<bool>;

    fn mailbox(&self) -> &dyn Mailbox;
}

/// Commands for a holder of the lease, and its replies.
pub trait Mailbox {
    fn post(&self, token: u64, command: &str) -> Result<i64>;

    /// The unanswered ones for this holder, but for those that it has `seen`.
    fn commands(&self, token: u64, seen: &HashSet<i64>) -> Result<Vec<(i64, String)>>;

    fn set_reply(&self, id: i64, reply: &str) -> Result<()>;

    fn reply(&self, id: i64) -> Result<Option<String>>;

    fn remove(&self, id: i64) -> Result<()>;
}

impl From<CommitFailure> for Error {
    fn from((CommitFailure::Refused(error) | CommitFailure::Unknown(error)): CommitFailure) -> Self {
        error
    }
}
