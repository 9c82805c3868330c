//! Asks the catalog for one table's storage credentials.
//!
//! The first come with the table, which also says where its storage is. Later ones come from the table's credentials
//! endpoint if there is one, as that is less work for the catalog. A table may name that endpoint by a URL, which is
//! never followed: the request carries the catalog's login, so it goes only to the catalog.

use std::sync::Arc;

use alluvia_model::Result;
use parking_lot::Mutex;

use super::client::Client;
use crate::storage::{Vended, Vendor, Whereabouts};

pub struct TableVendor {
    client: Arc<Client>,
    table: String,
    path: String,
    /// What the table said of its storage, once its credentials endpoint is worth trying.
    renewable: Mutex<Option<Whereabouts>>,
}

impl TableVendor {
    pub fn new(client: Arc<Client>, table: String, path: String) -> Self {
        Self { client, table, path, renewable: Mutex::default() }
    }
}

impl Vendor for TableVendor {
    fn vend(&self) -> Result<Vended> {
        let Self { client, table, path, renewable } = self;
        let known = renewable.lock().clone();
        if let Some(known) = known {
            let reply = client.get_with_credentials(&format!("{path}/credentials"))?;
            if reply.is_success() && reply.body["storage-credentials"].as_array().is_some_and(|all| !all.is_empty()) {
                return Ok(Vended::new(&reply.body, known));
            }
        }
        let (reply, settings) = (client.get_with_credentials(path)?, client.settings()?);
        if !reply.is_success() {
            return Err(client.failed(&format!("get storage credentials for the table `{table}`"), &reply));
        }
        let vended = Vended::new(&reply.body, settings.storage.clone());
        let mut names = reply.body["config"].as_object().into_iter().flat_map(|config| config.keys());
        let has_endpoint =
            settings.has_credentials_endpoint || names.any(|it| it.ends_with("refresh-credentials-endpoint"));
        *renewable.lock() = has_endpoint.then(|| vended.whereabouts.clone());
        Ok(vended)
    }

    fn is_plain_http(&self) -> bool {
        self.client.is_plain_http()
    }
}
