//! The tables of a pipeline's namespace, as the catalog has them.

use std::sync::Arc;

use alluvia_model::{Error, Result};
use bytes::Bytes;
use parking_lot::Mutex;
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use super::client::Client;
use super::http::Reply;
use super::vendor::TableVendor;
use crate::catalog::hosted::ESCAPED;
use crate::catalog::not_ours;
use crate::format::TableMetadata;
use crate::names::CHECKPOINT_TABLE;
use crate::storage::{self, Access};

/// Marks a table as the pipeline's, with the name that it has there.
const OWNER: &str = "alluvia.table";
const PRUNING: &str = "write.metadata.delete-after-commit.enabled";
/// Marks a ledger whose folder has the checkpoint and the lease, since vended credentials reach only tables' folders.
const HOLDS_OWN_FILES: &str = "alluvia.holds-own-files";

pub struct Tables {
    pub client: Arc<Client>,
    pub namespace: String,
    /// The pipeline's folder.
    pub root: String,
    access: Arc<Access>,
    /// [`Self::own_root`] by the ledger, if there was one when it was last loaded.
    own_root: Mutex<Option<String>>,
}

/// A table at one moment.
pub struct Loaded {
    pub metadata: TableMetadata,
    pub location: String,
    pub format_version: u64,
    bytes: Bytes,
}

impl Loaded {
    fn from(reply: &Reply) -> Result<Self> {
        let location = reply.body["metadata-location"].as_str().unwrap_or_default().to_owned();
        let bytes = Bytes::from(reply.body["metadata"].to_string());
        let format_version = reply.body["metadata"]["format-version"].as_u64().unwrap_or_default();
        Ok(Self { metadata: TableMetadata::decode(&location, &bytes)?, location, format_version, bytes })
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        self.metadata.properties.get(name).map(String::as_str)
    }

    pub fn made_for(&self) -> Option<&str> {
        self.property(OWNER)
    }

    pub fn is_made_for(&self, table: &str) -> bool {
        self.property(OWNER) == Some(table)
    }

    /// Where storage gives this metadata.
    pub fn readable(&self) -> String {
        storage::remember(&self.location, self.bytes.clone());
        self.location.clone()
    }
}

/// Several catalogs take no name that begins with an underscore, and no URL can have one that is only dots.
pub fn listed_name(table: &str) -> String {
    if table.starts_with(['_', '.']) { format!("alluvia{table}") } else { table.to_owned() }
}

/// SeaweedFS refuses a name with the status of an outage.
fn refuses_name(reply: &Reply) -> bool {
    reply.message.contains("table name")
}

fn bad_name(error: Error) -> Error {
    Error::table(error.cause.what).remedy("choose a name that the catalog takes, with `target`")
}

impl Tables {
    pub fn new(client: Client, namespace: &str, root: &str, access: Arc<Access>) -> Self {
        let (namespace, root) = (namespace.to_owned(), root.to_owned());
        Self { client: client.into(), namespace, root, access, own_root: Mutex::default() }
    }

    /// The folder that has the checkpoint and the lease. `None` if it will be the ledger's, and there is no ledger yet.
    pub fn own_root(&self) -> Result<Option<String>> {
        if self.own_root.lock().is_none() {
            self.load(CHECKPOINT_TABLE)?;
        }
        Ok(self.last_own_root())
    }

    /// As [`Self::own_root`], with no request.
    pub fn last_own_root(&self) -> Option<String> {
        self.own_root.lock().clone().or_else(|| (!self.wants_own_files_in_ledger()).then(|| self.root.clone()))
    }

    /// A catalog that manages its tables would take those files for orphans.
    fn wants_own_files_in_ledger(&self) -> bool {
        self.client.config.vends_credentials() && !self.client.config.kind.manages_tables()
    }

    /// A checkpoint in the ledger's folder is found under any `location`, so the ledger says which one is right.
    fn check_root(&self, ledger: Option<&Loaded>) -> Result<()> {
        let Some(there) = ledger.and_then(|it| it.property(HOLDS_OWN_FILES)).filter(|it| *it != self.root) else {
            return Ok(());
        };
        Err(Error::fatal(format!("the catalog has this pipeline at {there}, and not at {}", self.root)).remedy(
            "correct `warehouse.location`; or if its files were moved, drop its tables from the catalog and run `alluvia relocate`",
        ))
    }

    fn note_ledger(&self, ledger: Option<&Loaded>) {
        let holds_files =
            |it: &&Loaded| it.property(HOLDS_OWN_FILES).is_some() && !storage::is_managed(it.metadata.location());
        let inside = ledger.filter(holds_files).map(|ledger| ledger.metadata.location().to_owned());
        self.access.set_all_vended(ledger.map_or(self.wants_own_files_in_ledger(), |_| inside.is_some()));
        *self.own_root.lock() = ledger.map(|_| inside.unwrap_or_else(|| self.root.clone()));
    }

    pub fn path(&self, table: &str) -> String {
        format!("namespaces/{}/tables/{}", self.namespace, utf8_percent_encode(&listed_name(table), ESCAPED))
    }

    pub fn identifier(&self, table: &str) -> Value {
        json!({ "namespace": [self.namespace], "name": listed_name(table) })
    }

    pub fn load(&self, table: &str) -> Result<Option<Loaded>> {
        let loaded = self.fetch(table)?;
        if let Some(loaded) = &loaded {
            let (folder, name) = (loaded.metadata.location(), listed_name(table));
            let vendor = || Box::new(TableVendor::new(self.client.clone(), name.clone(), self.path(table))) as _;
            self.access.delegate(folder, &name, loaded.is_made_for(table), vendor);
            storage::attach(folder, &self.root);
        }
        if table == CHECKPOINT_TABLE {
            self.check_root(loaded.as_ref())?;
            self.note_ledger(loaded.as_ref());
        }
        Ok(loaded)
    }

    fn fetch(&self, table: &str) -> Result<Option<Loaded>> {
        match self.client.get(&self.path(table))? {
            reply if reply.is_absent() => Ok(None),
            reply if reply.is_success() && reply.body["metadata"].is_object() => Loaded::from(&reply).map(Some),
            reply => {
                let error = self.client.failed(&format!("load the table `{table}`"), &reply);
                Err(if refuses_name(&reply) { bad_name(error) } else { error })
            }
        }
    }

    /// As [`listed_name`] gives them.
    pub fn names(&self) -> Result<Vec<String>> {
        let (mut names, mut query) = (Vec::new(), String::new());
        loop {
            let reply = self.client.get(&format!("namespaces/{}/tables{query}", self.namespace))?;
            if !reply.is_success() && !reply.is_absent() {
                return Err(self.client.failed("list the tables", &reply));
            }
            let listed = reply.body["identifiers"].as_array().into_iter().flatten();
            names.extend(listed.filter_map(|it| it["name"].as_str()).map(str::to_owned));
            let Some(next) = reply.body["next-page-token"].as_str().filter(|it| !it.is_empty()) else {
                return Ok(names);
            };
            let next = format!("?pageToken={}", utf8_percent_encode(next, ESCAPED));
            if next == query {
                return Err(Error::transient(format!(
                    "the catalog {} lists one page of tables again and again",
                    self.client
                ))
                .remedy("check that whatever is in front of it passes `pageToken` on"));
            }
            query = next;
        }
    }

    pub fn check_name(&self, table: &str) -> Result<()> {
        let name = listed_name(table);
        let rule = self.client.config.kind.name_rule(&name);
        rule.map_or(Ok(()), |rule| Err(bad_name(Error::table(format!("there can be no table `{name}`: {rule}")))))
    }

    /// Loads the table, after making it with this column if it is absent.
    pub fn ensure(&self, table: &str, folder: &str, column: &str) -> Result<Loaded> {
        self.check_name(table)?;
        let loaded = match self.load(table)? {
            Some(loaded) => loaded,
            None => self.create(table, folder, column)?,
        };
        if loaded.is_made_for(table) { Ok(loaded) } else { Err(not_ours(&listed_name(table))) }
    }

    pub fn ensure_namespace(&self) -> Result<()> {
        if !self.client.get(&format!("namespaces/{}", self.namespace))?.is_success() {
            let reply = self
                .client
                .post_persistently("namespaces", &json!({ "namespace": [self.namespace], "properties": {} }))?;
            if !reply.is_success() && !reply.is(&[409]) {
                return Err(self.client.failed(&format!("create the namespace `{}`", self.namespace), &reply));
            }
        }
        Ok(())
    }

    fn create(&self, table: &str, folder: &str, column: &str) -> Result<Loaded> {
        let path = format!("namespaces/{}/tables", self.namespace);
        let fields = json!([{ "id": 1, "name": column, "type": "long", "required": false }]);
        let mut body = json!({
            "name": listed_name(table),
            "schema": { "type": "struct", "schema-id": 0, "fields": fields },
            "properties": { "format-version": "2", OWNER: table },
        });
        if !self.client.config.kind.manages_tables() {
            body["location"] =
                json!(if storage::is_remote(folder) { folder.to_owned() } else { format!("file://{folder}") });
            body["properties"][PRUNING] = json!("true");
            body["properties"]["write.metadata.previous-versions-max"] = json!("32");
        }
        if table == CHECKPOINT_TABLE && self.wants_own_files_in_ledger() {
            body["properties"][HOLDS_OWN_FILES] = json!(self.root);
            // Iceberg's library then refuses to remove orphans there.
            body["properties"]["gc.enabled"] = json!("false");
        }
        let mut reply = self.client.post_persistently(&path, &body)?;
        // It may want to choose the folder itself. If it needs one after all, the first refusal has the reason.
        if reply.is(&[400, 403, 406, 422]) && body.as_object_mut().and_then(|body| body.remove("location")).is_some() {
            let second = self.client.post_persistently(&path, &body)?;
            if !second.message.to_lowercase().contains("location") {
                reply = second;
            }
        }
        // Whatever the reply: an earlier attempt, or another process, may have made it.
        self.load(table)?.ok_or_else(|| {
            let error = self.client.failed(&format!("create the table `{}`", listed_name(table)), &reply);
            if reply.is(&[400, 422]) || refuses_name(&reply) { bad_name(error) } else { error }
        })
    }

    /// Removes the catalog's metadata files that a commit took off the log, as not every catalog does.
    pub fn prune(before: &Loaded, committed: &Reply) {
        let Some(log) = committed.body["metadata"]["metadata-log"].as_array() else { return };
        let is_gone = |file: &&str| log.iter().all(|kept| kept["metadata-file"] != *file);
        if before.property(PRUNING) == Some("true") {
            before.metadata.earlier_files().filter(is_gone).for_each(storage::remove);
        }
    }
}
