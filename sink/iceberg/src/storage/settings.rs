//! `warehouse.storage`.

use alluvia_model::{Error, Located, Result, Secret};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::address::Cloud;

/// How to reach object storage. What is left out comes from the cloud's usual variables and files.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StorageConfig {
    /// The URL of a compatible service, such as `http://127.0.0.1:8333`. Default: the cloud's own.
    pub endpoint: Option<Located<Secret>>,
    /// S3: the bucket's region. Default: `AWS_REGION`, the profile's, or `us-east-1`.
    pub region: Option<String>,
    /// S3: an access key. Default: the `AWS_*` variables, the profile, or the role of the pod, task or instance.
    pub access_key_id: Option<Located<Secret>>,
    /// S3: the secret of `access_key_id`.
    pub secret_access_key: Option<Located<Secret>>,
    /// S3: the token of a temporary `access_key_id`. Default: none.
    pub session_token: Option<Located<Secret>>,
    /// Google: a service account's JSON key, or the path of its file. Default: the application default credentials.
    pub service_account: Option<Secret>,
    /// Azure: the storage account, if `location` does not name it. Default: `AZURE_STORAGE_ACCOUNT_NAME`.
    pub account: Option<String>,
    /// Azure: the account's key. Default: the `AZURE_*` variables, or the managed identity.
    pub account_key: Option<Secret>,
    /// Azure: a shared access signature, in place of `account_key`.
    pub sas_token: Option<Secret>,
    /// S3 and Google: the key of the cloud's key service that encrypts new files. Default: the bucket's setting.
    pub kms_key: Option<Located<String>>,
    /// S3: 32 bytes in base64 that encrypt every file (SSE-C). Every reader needs them too. Default: none.
    pub customer_key: Option<Located<Secret>>,
}

/// The clients panic on a URL with a space or a strange letter in it.
pub(super) fn is_service_url(text: &str) -> bool {
    let is_plain =
        |url: Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@') && url.query().is_none();
    let is_sendable = |letter: u8| letter.is_ascii_alphanumeric() || b"-._~:/[]%+=!$&'()*,;".contains(&letter);
    text.trim().bytes().all(is_sendable) && Url::parse(text).is_ok_and(is_plain)
}

impl StorageConfig {
    /// `cloud` is the warehouse's, unless that is in a folder.
    pub(crate) fn check(&self, cloud: Option<&Cloud>) -> Result<()> {
        let refuse = |what: &str, remedy: &str, line| Err(Error::config(what).remedy(remedy).at(line));
        if let Some(endpoint) = self.endpoint.as_ref().filter(|endpoint| !is_service_url(endpoint.expose())) {
            let remedy = "write it as https://host:port, with no password and no query";
            return refuse("`storage.endpoint` is not the URL of a service", remedy, endpoint.line);
        }
        let keys = [&self.access_key_id, &self.secret_access_key, &self.session_token];
        if let Some(given) = keys.into_iter().flatten().next().filter(|_| keys[..2].iter().any(|it| it.is_none())) {
            return refuse("`access_key_id` and `secret_access_key` go together", "give both, or neither", given.line);
        }
        // The client panics on what cannot go into a header.
        if let Some(key) =
            keys.into_iter().flatten().find(|key| !key.expose().trim().bytes().all(|it| it.is_ascii_graphic()))
        {
            return refuse("a key of `storage` has a space or a strange letter in it", "copy it again", key.line);
        }
        if let Some(key) = &self.customer_key {
            if !BASE64_STANDARD.decode(key.expose().trim()).is_ok_and(|bytes| bytes.len() == 32) {
                let remedy = "make one with `openssl rand -base64 32`";
                return refuse("`customer_key` is not 32 bytes in base64", remedy, key.line);
            }
            if self.kms_key.is_some() || cloud.is_some_and(|cloud| *cloud != Cloud::S3) {
                return refuse("`customer_key` is for S3, and in place of `kms_key`", "remove it", key.line);
            }
        }
        match (&self.kms_key, cloud) {
            (Some(key), Some(Cloud::Azure { .. })) => {
                let remedy = "remove it, and set the key on the storage account or the container's encryption scope";
                refuse("Azure takes no key with each file", remedy, key.line)
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn azure_account(&self) -> Option<String> {
        let variables = ["AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT"];
        self.account.clone().or_else(|| variables.into_iter().find_map(|name| std::env::var(name).ok()))
    }
}
