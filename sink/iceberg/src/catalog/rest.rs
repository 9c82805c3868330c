//! An Iceberg REST catalog.
//!
//! Alluvia writes each table's metadata file as it does for any catalog. One commit to the `ledger` table names those
//! files and checks the lease, and that commit is the pipeline's: Alluvia's own readers go by it, so they never see a
//! mix. The catalog's tables `mirror` it for other engines, in the same transaction where the catalog has them and
//! else one by one, rolled forward by whoever holds the lease. A commit is reported only when all have landed.
//!
//! A table is always loaded *before* the ledger is found unchanged, and its commit requires the snapshot that was
//! loaded. So a writer that has lost the lease can at worst repeat what its successor has done. Each commit leaves its
//! mark in the table, so after a lost reply one look tells whether it landed. What another engine committed between the
//! ledger and the table is set aside, like a rollback: the prepared snapshot is a whole table, and needs none of it.
//!
//! Every commit reads the ledger, so it must not grow with the tables. A table takes a copy of its entry when it is
//! brought to it, and the ledger lets go of an entry only after it has seen that copy.

mod client;
mod http;
mod ledger;
mod login;
mod mailbox;
mod mirror;
mod tables;
mod throttle;
mod unity;
mod vendor;

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use alluvia_model::{Error, ErrorKind, Result};
use client::Client;
use http::{ATTEMPTS, pause};
use itertools::Itertools;
use ledger::{Edit, Entry, Ledger};
use serde_json::{Value, json};
use tables::{Loaded, Tables, listed_name};

use super::{
    Catalog, CatalogConfig, CatalogType, CatalogView, CommitFailure, Contents, Grant, Mailbox, Move, Pointers,
    changed_by_another, fenced, not_ours,
};
use crate::format::TableMetadata;
use crate::names::CHECKPOINT_TABLE;
use crate::storage::{self, Access, REQUESTS};
use crate::threads::parallel_map;

/// The one column of a table until its first rows are published.
const PLACEHOLDER: &str = "alluvia_pending";

pub struct RestCatalog {
    tables: Arc<Tables>,
    mailbox: mailbox::Files,
}

struct View<'a> {
    catalog: &'a RestCatalog,
    ledger: Ledger,
}

/// One table's share of a commit.
struct Step {
    name: String,
    entry: Entry,
    base: Loaded,
    change: Value,
}

/// The ledger's new head, and whether the tables went with it.
struct Published {
    head: i64,
    is_whole: bool,
}

impl RestCatalog {
    /// Makes no request. `root` is the pipeline's folder.
    pub fn new(config: &CatalogConfig, pipeline: &str, root: &str, access: &Arc<Access>) -> Result<Self> {
        let (storage, folder) = access.settings();
        let tables = Arc::new(Tables::new(Client::new(config, storage, folder)?, pipeline, root, access.clone()));
        Ok(Self { mailbox: mailbox::Files::new(tables.clone()), tables })
    }

    /// See [`Tables::own_root`].
    pub fn own_root(&self) -> Result<Option<String>> {
        self.tables.own_root()
    }

    /// As of the last request.
    pub fn last_own_root(&self) -> Option<String> {
        self.tables.last_own_root()
    }

    fn is_unity(&self) -> bool {
        self.tables.client.config.kind == CatalogType::Unity
    }

    fn held(&self, grant: &Grant) -> Result<Ledger> {
        Ledger::read(&self.tables)?.filter(|ledger| ledger.grant().as_ref() == Some(grant)).ok_or_else(fenced)
    }

    /// A table that another engine has made unusable counts as absent.
    fn load_all(&self, names: Vec<String>) -> Result<Vec<(String, Option<Loaded>)>> {
        parallel_map(names, REQUESTS, |name| match self.tables.load(&name) {
            Err(error) if error.kind == ErrorKind::Recopy => Ok((name, None)),
            loaded => Ok((name, loaded?)),
        })
    }

    fn load_others(&self, unwanted: &[&str]) -> Result<Vec<Loaded>> {
        let unwanted: HashSet<_> = unwanted.iter().map(|name| listed_name(name)).collect();
        let names = self.tables.names()?.into_iter().filter(|name| !unwanted.contains(name));
        Ok(self.load_all(names.collect())?.into_iter().filter_map(|(_, table)| table).collect())
    }

    fn prepare(&self, grant: &Grant, change: &Move<'_>) -> Result<(Ledger, Vec<Step>)> {
        let &Move { expected, next, contents, checks_all } = change;
        let others = checks_all.then(|| expected.keys()).into_iter().flatten();
        let names = next.keys().chain(others).filter(|it| *it != CHECKPOINT_TABLE).unique().cloned().collect();
        let tables = self.load_all(names)?;
        let ledger = self.held(grant)?;
        if ledger.checkpoint() != expected.get(CHECKPOINT_TABLE).map(String::as_str) {
            return Err(changed_by_another(CHECKPOINT_TABLE));
        }
        let steps = parallel_map(tables, REQUESTS, |(name, table)| {
            let is_at = |location: &String| {
                let found = table.as_ref().and_then(|table| Some((ledger.entry_for(&name, table, location)?, table)));
                found.is_some_and(|(entry, table)| entry.is_at(table, location))
            };
            // A restored checkpoint does not know the tables that were made after it, and replaces them.
            let is_as_expected = expected.get(&name).is_none_or(is_at);
            let base = table.filter(|table| is_as_expected && table.is_made_for(&name));
            let base = base.ok_or_else(|| changed_by_another(&name))?;
            let Some(metadata) = next.get(&name) else { return Ok(None) };
            let entry = Entry::upon(&base, metadata, ledger.next_sequence());
            let mut change = entry.change(&base, contents)?;
            if self.is_unity() {
                unity::check(&name, base.format_version, &change)?;
            }
            self.upgrade_first(&name, &base, &mut change)?;
            Ok(Some(Step { change, name, entry, base }))
        })?;
        Ok((ledger, steps.into_iter().flatten().collect()))
    }

    /// A catalog may refuse a format version. The ledger must not be ahead of it then, or no start could roll it forward.
    fn upgrade_first(&self, name: &str, base: &Loaded, change: &mut Value) -> Result<()> {
        let is_upgrade =
            |updates: &&mut Vec<Value>| updates.first().is_some_and(|it| it["action"] == "upgrade-format-version");
        let Some(updates) = change["updates"].as_array_mut().filter(is_upgrade) else { return Ok(()) };
        let alone = json!({ "requirements": base.metadata.requirements(), "updates": [updates.remove(0)] });
        let reply = self.tables.client.post_persistently(&self.tables.path(name), &alone)?;
        let failed = || self.tables.client.failed(&format!("upgrade the table `{name}` to format version 3"), &reply);
        if reply.is(&[400, 406, 422]) {
            return Err(Error::config(failed().cause.what).remedy("set `warehouse.format_version: 2`"));
        }
        if reply.is_success() { Ok(()) } else { Err(failed()) }
    }

    /// The tables whose entries this commit takes out of the ledger. One that cannot be loaded just now keeps its own.
    fn settled(&self, ledger: &Ledger, next: &Pointers) -> Result<Vec<String>> {
        let settled = parallel_map(ledger.surplus(next), REQUESTS, |(name, entry)| {
            let copy = self.tables.load(&name).ok().flatten().and_then(|table| Entry::copied_to(&table));
            Ok((copy == Some(entry)).then_some(name))
        })?;
        Ok(settled.into_iter().flatten().collect())
    }

    /// Changes the ledger, if nobody else has. Sending the same commit twice lands it once.
    fn publish(&self, ledger: &Ledger, edit: &Edit, steps: &[Step]) -> Result<Published, CommitFailure> {
        let (client, (change, head)) = (&self.tables.client, ledger.change(edit));
        let (mut attempt, mut may_land_yet) = (0, false);
        loop {
            attempt += 1;
            let is_whole = client.has_transactions() && !steps.is_empty();
            let sent = if is_whole {
                // The ledger is first, for catalogs whose transactions can stop halfway.
                let changes =
                    [(CHECKPOINT_TABLE, &change)].into_iter().chain(steps.iter().map(|it| (&*it.name, &it.change)));
                let named = changes.map(|(table, change)| {
                    let mut change = change.clone();
                    change["identifier"] = self.tables.identifier(table);
                    change
                });
                client.post("transactions/commit", &json!({ "table-changes": named.collect::<Vec<_>>() }))
            } else {
                client.post(&self.tables.path(CHECKPOINT_TABLE), &change)
            };
            let reply = sent.map_err(CommitFailure::Unknown)?;
            if reply.is_success() {
                Tables::prune(&ledger.0, &reply);
                return Ok(Published { head, is_whole });
            }
            if is_whole && reply.is(&[404, 405, 406, 501]) && !reply.is_absent() {
                client.lacks_transactions();
                continue;
            }
            may_land_yet |= reply.may_pass();
            let now = Ledger::read(&self.tables).map_err(CommitFailure::Unknown)?;
            let failed = client.failed("commit", &reply);
            match now {
                Some(now) if now.head() == Some(head) => return Ok(Published { head, is_whole: false }),
                Some(now) if now.grant() != ledger.grant() => return Err(CommitFailure::Unknown(fenced())),
                _ if reply.may_pass() && attempt < ATTEMPTS => pause(attempt),
                _ if may_land_yet => return Err(CommitFailure::Unknown(failed)),
                _ => return Err(CommitFailure::Refused(failed)),
            }
        }
    }

    /// Brings a table to its entry while the ledger is at `head`. `first` is an attempt from before it got there.
    fn roll_forward(&self, head: i64, name: &str, entry: &Entry, mut first: Option<(Loaded, Value)>) -> Result<()> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let (table, mut change) = match first.take() {
                Some(first) => first,
                None => {
                    let Some(table) = self.tables.load(name)?.filter(|it| entry.is_pending(it)) else { return Ok(()) };
                    if Ledger::read(&self.tables)?.and_then(|ledger| ledger.head()) != Some(head) {
                        return Err(changed_by_another(CHECKPOINT_TABLE));
                    }
                    entry.change(&table, &Contents::new()).map(|change| (table, change))?
                }
            };
            let is_all = !self.is_unity() || unity::cut_to_fit(&mut change);
            let reply = self.tables.client.post(&self.tables.path(name), &change)?;
            if reply.is_success() && is_all {
                Tables::prune(&table, &reply);
                return Ok(());
            }
            if attempt == ATTEMPTS || !(reply.is_success() || reply.may_pass() || reply.is(&[409]) || reply.is_absent())
            {
                return Err(self.tables.client.failed(&format!("commit to the table `{name}`"), &reply));
            }
            pause(attempt - 1);
        }
    }
}

impl CatalogView for View<'_> {
    fn checkpoint(&self) -> Option<&str> {
        self.ledger.checkpoint()
    }

    fn pointers(self: Box<Self>, recorded: &Pointers) -> Result<Pointers> {
        let Self { catalog, ledger } = *self;
        let tables = catalog.load_all(recorded.keys().cloned().collect())?;
        let pointer = |(name, table): (String, Option<Loaded>)| {
            let found = table.and_then(|table| Some((ledger.entry_for(&name, &table, &recorded[&name])?, table)));
            let Some((entry, table)) = found else { return Ok(None) };
            Ok(entry.present_pointer(&table)?.map(|it| (name, it)))
        };
        let pointers = parallel_map(tables, storage::readers(&catalog.tables.root), pointer)?.into_iter().flatten();
        Ok(pointers.chain(ledger.checkpoint().map(|file| (CHECKPOINT_TABLE.to_owned(), file.to_owned()))).collect())
    }
}

impl Display for RestCatalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tables.client.fmt(f)
    }
}

impl Catalog for RestCatalog {
    fn is_set_up(&self) -> Result<bool> {
        Ok(true)
    }

    /// The namespace comes before any file, as a table bucket cannot make one of a folder that exists.
    fn set_up(&self) -> Result<()> {
        self.tables.ensure_namespace()?;
        // A holder shows that it is alive before it takes the lease, and may need the ledger's folder for that.
        if self.tables.client.config.vends_credentials() && self.own_root()?.is_none() {
            Ledger::ensure(&self.tables)?;
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        self.tables.names()?;
        let Some(ledger) = Ledger::read(&self.tables)? else { return Ok(()) };
        if self.tables.client.config.vends_credentials() {
            ledger.check_storage()?;
        }
        // A commit that cannot land still shows whether it is allowed.
        let never = json!({ "requirements": [{ "type": "assert-create" }], "updates": [] });
        let reply = self.tables.client.post(&self.tables.path(CHECKPOINT_TABLE), &never)?;
        if reply.is(&[401, 403]) { Err(self.tables.client.failed("commit", &reply)) } else { Ok(()) }
    }

    fn view(&self) -> Result<Box<dyn CatalogView + '_>> {
        let Some(ledger) = Ledger::read(&self.tables)? else { return Ok(Box::new(Pointers::new())) };
        Ok(Box::new(View { catalog: self, ledger }))
    }

    fn all_metadata(&self, unwanted: &[&str]) -> Result<Vec<String>> {
        Ok(self.load_others(unwanted)?.iter().map(Loaded::readable).collect())
    }

    fn reserved(&self, unwanted: &[&str]) -> Result<Vec<String>> {
        let tables = self.load_others(unwanted)?;
        Ok(tables.iter().filter_map(Loaded::made_for).filter(|it| *it != CHECKPOINT_TABLE).map(str::to_owned).collect())
    }

    fn check_free(&self, table: &str) -> Result<()> {
        self.tables.check_name(table)?;
        let is_taken = self.tables.load(table)?.is_some_and(|found| !found.is_made_for(table));
        if is_taken { Err(not_ours(&listed_name(table))) } else { Ok(()) }
    }

    /// The table is made without its columns. A catalog numbers anew the fields of a table that it creates, but not those
    /// of a schema that is added later, and by then the data files have their ids. It gets a placeholder instead, since
    /// Lakekeeper cannot load a table that has no column.
    fn reserve(&self, table: &str, folder: &str) -> Result<Option<TableMetadata>> {
        match self.tables.ensure(table, folder, PLACEHOLDER) {
            Err(error) if error.kind == ErrorKind::Recopy => Err(not_ours(&listed_name(table))),
            loaded => Ok(Some(loaded?.metadata.emptied())),
        }
    }

    fn recover(&self, grant: &Grant) -> Result<()> {
        let ledger = self.held(grant)?;
        // After this change, a commit that is still on its way cannot land.
        let Published { head, .. } = self.publish(&ledger, &Edit::default(), &[])?;
        let roll = |(name, entry): (String, Entry)| match self.roll_forward(head, &name, &entry, None) {
            // Loading the table finds that too, and has it copied again.
            Err(error) if error.kind == ErrorKind::Recopy => Ok(()),
            rolled => rolled,
        };
        parallel_map(ledger.entries().into_iter().collect(), REQUESTS, roll).map(drop)
    }

    fn commit(&self, grant: &Grant, change: &Move<'_>) -> Result<(), CommitFailure> {
        let as_passing =
            |error: Error| if error.kind == ErrorKind::Recopy { Error::transient(error.cause.what) } else { error };
        let (ledger, steps) = self.prepare(grant, change).map_err(as_passing).map_err(CommitFailure::Refused)?;
        let settled = self.settled(&ledger, change.next).map_err(CommitFailure::Refused)?;
        let entries = steps.iter().map(|it| (&it.name, &it.entry));
        let edit = Edit::committing(&change.next[CHECKPOINT_TABLE], entries, &settled);
        let Published { head, is_whole } = self.publish(&ledger, &edit, &steps)?;
        let roll = |Step { name, entry, base, change }| self.roll_forward(head, &name, &entry, Some((base, change)));
        let rolled = if is_whole { Ok(()) } else { parallel_map(steps, REQUESTS, roll).map(drop) };
        rolled.map_err(as_passing).map_err(CommitFailure::Unknown)
    }

    fn lease(&self) -> Result<Option<Grant>> {
        Ok(Ledger::read(&self.tables)?.and_then(|ledger| ledger.grant()))
    }

    fn take_lease(&self, previous: Option<&Grant>, grant: &Grant) -> Result<bool> {
        let ledger = Ledger::ensure(&self.tables)?;
        if ledger.grant().as_ref() != previous {
            return Ok(false);
        }
        match self.publish(&ledger, &Edit::granting(grant), &[]).map_err(Error::from) {
            Err(error) if error.kind == ErrorKind::Fenced => Ok(false),
            published => {
                published.and_then(|_| self.mailbox.clear_before(previous.map_or(0, |it| it.token))).map(|()| true)
            }
        }
    }

    fn mailbox(&self) -> &dyn Mailbox {
        &self.mailbox
    }
}
