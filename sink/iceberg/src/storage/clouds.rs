//! Each cloud's client, from the settings and the environment.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use alluvia_model::{Error, Located, Result, Secret};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, AwsCredentialProvider};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder, authority_hosts};
use object_store::client::HttpConnector;
use object_store::gcp::{GcpCredential, GcpCredentialProvider, GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::{
    BackoffConfig, ClientConfigKey, ClientOptions, HeaderValue, ObjectStore, RetryConfig, StaticCredentialProvider,
};
use parking_lot::Mutex;
use serde_json::Value;
use url::Url;

use super::address::{AZURE_CHINA, AZURE_GOVERNMENT, AZURE_PUBLIC, Address, Cloud, ONELAKE};
use super::delegation::Signer;
use super::profile::{self, Profile};
use super::removal::{Blobs, Remover};
use super::settings::is_service_url;
use super::transport::{Pools, Transport};
use super::{StorageConfig, identity};
use crate::network;

/// Rides out throttling and short outages. After a longer one the pipeline starts again from its checkpoint.
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig { init_backoff: Duration::from_millis(50), max_backoff: Duration::from_secs(4), base: 3.0 },
    max_retries: 7,
    retry_timeout: Duration::from_secs(40),
};

/// The region that object_store assumes too.
const DEFAULT_REGION: &str = "us-east-1";
/// Stands for a bucket in a client that is built only for its login.
const CATALOG: &str = "catalog";

/// Makes the clients of one set of settings, and makes no request.
pub struct Connector {
    pub config: StorageConfig,
    /// Where relative paths start.
    pub folder: PathBuf,
    pools: Pools,
    /// Kept so that all buckets share one login.
    s3: Mutex<Option<AmazonS3Builder>>,
}

pub struct Client {
    pub store: Arc<dyn ObjectStore>,
    pub remover: Remover,
    pub is_vended: bool,
}

impl Connector {
    pub fn new(config: &StorageConfig, folder: &Path) -> Self {
        Self { config: config.clone(), folder: folder.to_owned(), pools: Pools::default(), s3: Mutex::default() }
    }

    /// A client with a signer has none of the user's credentials, and cannot ask a metadata service for any.
    pub fn connect(&self, address: &Address, signer: Option<Signer>) -> Result<Client> {
        let (is_vended, endpoint) = (signer.is_some(), self.endpoint(signer.as_ref())?);
        let transport = transport(self.pools.clone(), signer)?;
        let store = match &address.cloud {
            Cloud::S3 => self.s3(endpoint, transport, &address.bucket)?,
            Cloud::Google => self.google(endpoint, transport, &address.bucket)?,
            Cloud::Azure { account, domain } => {
                let account = account.clone().or_else(|| self.config.azure_account());
                return azure(&self.config, endpoint, transport, &address.bucket, account, domain);
            }
        };
        let remover = if address.is_managed() { Remover::Service } else { Remover::Client(store.clone()) };
        Ok(Client { store, remover, is_vended })
    }

    /// Vended credentials go to the endpoint that came with them.
    fn endpoint(&self, signer: Option<&Signer>) -> Result<Option<String>> {
        let own = text(&self.config.endpoint);
        let Some((vended, signer)) = signer.and_then(|it| Some((it.endpoint.as_deref()?.trim(), it))) else {
            return Ok(own);
        };
        let is_own = own.is_some_and(|own| own.trim_end_matches('/') == vended.trim_end_matches('/'));
        if !is_service_url(vended) || (is_http(Some(vended)) && !is_own && !signer.is_plain_http()) {
            return Err(Error::transient("the catalog names a storage endpoint that is not an https:// URL")
                .remedy("correct it in the catalog, or allow plain HTTP by giving the same as `storage.endpoint`"));
        }
        Ok(Some(vended.to_owned()))
    }

    fn s3(&self, endpoint: Option<String>, mut transport: Transport, bucket: &str) -> Result<Arc<dyn ObjectStore>> {
        let (config, mut logged_in) = (&self.config, self.s3.lock());
        let mut builder = match &mut transport.signer {
            Some(signer) => vended_s3(config, endpoint, signer)?,
            None => logged_in.clone().map_or_else(|| own_s3(AmazonS3Builder::from_env(), config, endpoint), Ok)?,
        };
        if let Some(key) = &config.kms_key {
            builder = builder.with_sse_kms_encryption(&key.value);
        }
        if let Some(key) = text(&config.customer_key) {
            builder = builder.with_ssec_encryption(key);
        }
        let (is_own, builder) = (transport.signer.is_none(), builder.with_retry(RETRY).with_http_connector(transport));
        let store = built(builder.clone().with_bucket_name(bucket).build(), bucket)?;
        if is_own {
            *logged_in = Some(builder.with_credentials(store.credentials().clone()));
        }
        Ok(Arc::new(store))
    }

    fn google(&self, endpoint: Option<String>, transport: Transport, bucket: &str) -> Result<Arc<dyn ObjectStore>> {
        let key = self.config.kms_key.as_ref().map(|key| HeaderValue::from_str(key).map_err(|_| key.line)).transpose();
        let google_key = key.map_err(|line| Error::config("`kms_key` is not the name of a key").at(line))?;
        let builder = if transport.signer.is_some() {
            let nobody = StaticCredentialProvider::new(GcpCredential { bearer: String::new() });
            GoogleCloudStorageBuilder::new().with_credentials(Arc::new(nobody)).with_skip_signature(true)
        } else {
            own_google(&self.config, &self.folder)?
        };
        let builder = google_at(builder, endpoint)?.with_http_connector(Transport { google_key, ..transport });
        Ok(Arc::new(built(builder.with_bucket_name(bucket).build(), bucket)?))
    }
}

/// The login that S3 would have, and its region, for requests to a catalog at this URL.
pub fn aws_login(config: &StorageConfig, url: &Url) -> Result<(AwsCredentialProvider, String)> {
    let builder = own_s3(AmazonS3Builder::from_env().with_skip_signature(false), config, Some(url.to_string()))?;
    let region = builder.get_config_value(&AmazonS3ConfigKey::Region).unwrap_or_default();
    let builder = builder.with_retry(RETRY).with_http_connector(transport(Pools::default(), None)?);
    let builder = builder.with_s3_express(false).with_bucket_name(CATALOG);
    Ok((built(builder.build(), CATALOG)?.credentials().clone(), region))
}

/// The login that Google's storage would have, for requests to a catalog at this URL.
pub fn google_login(config: &StorageConfig, folder: &Path, url: &Url) -> Result<GcpCredentialProvider> {
    let builder = google_at(own_google(config, folder)?.with_skip_signature(false), Some(url.to_string()))?;
    let builder = builder.with_http_connector(transport(Pools::default(), None)?).with_bucket_name(CATALOG);
    Ok(built(builder.build(), CATALOG)?.credentials().clone())
}

fn transport(pools: Pools, signer: Option<Signer>) -> Result<Transport> {
    Ok(Transport { runtime: network::runtime()?.clone(), pools, google_key: None, signer })
}

fn built<T>(built: object_store::Result<T>, bucket: &str) -> Result<T> {
    built.map_err(|error| {
        // A parser's error may quote the key.
        let why = match &error {
            object_store::Error::Generic { source, .. } => source.to_string(),
            other => other.to_string(),
        };
        let why = why.split([':', '"', '\'']).next().unwrap_or_default();
        Error::config(format!("cannot set up the client for {bucket}: {why}"))
            .remedy("check `warehouse.storage` and the cloud's variables")
    })
}

/// Drops the line break that a secret read from a file often has.
fn text(setting: &Option<Located<Secret>>) -> Option<String> {
    setting.as_ref().map(|it| it.expose().trim().to_owned())
}

/// Plain HTTP is allowed only where an endpoint asks for it.
fn is_http(endpoint: Option<&str>) -> bool {
    endpoint.is_some_and(|endpoint| endpoint.to_lowercase().starts_with("http:"))
}

fn s3_at(builder: AmazonS3Builder, region: &str, endpoint: Option<&str>) -> AmazonS3Builder {
    use AmazonS3ConfigKey as Key;
    let builder = endpoint.iter().fold(builder.with_region(region), |it, url| it.with_config(Key::S3Endpoint, *url));
    builder.with_config(Key::Client(ClientConfigKey::AllowHttp), is_http(endpoint).to_string())
}

/// `builder` has the environment's variables.
fn own_s3(builder: AmazonS3Builder, config: &StorageConfig, endpoint: Option<String>) -> Result<AmazonS3Builder> {
    use AmazonS3ConfigKey as Key;
    let keys = text(&config.access_key_id).zip(text(&config.secret_access_key));
    let variable = |key| builder.get_config_value(&key);
    let is_named = keys.is_some() || variable(Key::AccessKeyId).or(variable(Key::WebIdentityTokenFile)).is_some();
    let profile = (!is_named).then(Profile::load).transpose()?;
    let region = config.region.clone().or(variable(Key::Region)).or_else(|| profile.as_ref()?.get("region"));
    let region = region.unwrap_or_else(|| DEFAULT_REGION.to_owned());
    let endpoint = endpoint.or(variable(Key::S3Endpoint)).or(variable(Key::Endpoint));
    let sent = if keys.is_some() { Vec::new() } else { [Key::AccessKeyId, Key::Token].map(variable).into() };
    check_sendable(&sent, &region)?;
    let builder = s3_at(builder, &region, endpoint.as_deref());

    let is_service_disabled = identity::is_on(env::var("AWS_EC2_METADATA_DISABLED").ok());
    if let Some((key_id, secret_key)) = keys {
        let credential = AwsCredential { key_id, secret_key, token: text(&config.session_token) };
        Ok(builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential))))
    } else if let Some(profile) = profile.filter(Profile::names_identity) {
        let endpoints = endpoint.into_iter().chain(profile.sts_endpoints());
        let may_ask_metadata_service = identity::check_aws_service(endpoints, is_service_disabled).is_ok();
        Ok(builder.with_credentials(profile::credentials(region, may_ask_metadata_service)?))
    } else {
        identity::check_s3(&builder, is_service_disabled).map(|()| builder)
    }
}

/// Also tells the signer its region, if the catalog has not.
fn vended_s3(config: &StorageConfig, endpoint: Option<String>, signer: &mut Signer) -> Result<AmazonS3Builder> {
    use AmazonS3ConfigKey as Key;
    let variables = AmazonS3Builder::from_env();
    let variable = |key| variables.get_config_value(&key);
    let region = config.region.clone().or(variable(Key::Region)).unwrap_or_else(|| DEFAULT_REGION.to_owned());
    let region = signer.region.get_or_insert(region);
    check_sendable(&[], region)?;
    let endpoint = endpoint.or(variable(Key::S3Endpoint)).or(variable(Key::Endpoint));
    let nobody = AmazonS3Builder::new().with_access_key_id("").with_secret_access_key("").with_skip_signature(true);
    Ok(s3_at(nobody, region, endpoint.as_deref()))
}

/// The client panics on what cannot go into a header or a host's name.
fn check_sendable(keys: &[Option<String>], region: &str) -> Result<()> {
    if keys.iter().flatten().any(|key| key.bytes().any(|it| !it.is_ascii_graphic())) {
        return Err(Error::config(
            "the AWS access key or its token has a space, a line break or a strange letter in it",
        )
        .remedy("set it again, in the `AWS_*` variables"));
    }
    if region.bytes().any(|it| !it.is_ascii_alphanumeric() && !b"-_.".contains(&it)) {
        return Err(Error::config("the region of S3 is not a region's code")
            .remedy("write it as `eu-west-1`, in `warehouse.storage.region` or `AWS_REGION`"));
    }
    Ok(())
}

fn own_google(config: &StorageConfig, folder: &Path) -> Result<GoogleCloudStorageBuilder> {
    use GoogleConfigKey as Key;
    let builder = match config.service_account.as_ref().map(|it| it.expose().trim()) {
        Some(key) if key.contains('{') => GoogleCloudStorageBuilder::new().with_service_account_key(key),
        Some(path) => GoogleCloudStorageBuilder::new().with_service_account_path(folder.join(path).to_string_lossy()),
        None => GoogleCloudStorageBuilder::from_env(),
    };
    let file =
        builder.get_config_value(&Key::ServiceAccount).or(builder.get_config_value(&Key::ApplicationCredentials));
    let key = builder.get_config_value(&Key::ServiceAccountKey).or_else(|| fs::read_to_string(file?).ok());
    let key: Value = key.and_then(|key| serde_json::from_str(&key).ok()).unwrap_or_default();
    if matches!(key["type"].as_str(), Some("external_account" | "impersonated_service_account")) {
        return Err(Error::config(
            "Alluvia cannot use Google's files for workload identity federation or impersonation",
        )
        .remedy("use a service account's key, or attach the account to the machine or the pod"));
    }
    Ok(builder)
}

fn google_at(builder: GoogleCloudStorageBuilder, endpoint: Option<String>) -> Result<GoogleCloudStorageBuilder> {
    let builder = endpoint.iter().fold(builder, |builder, url| builder.with_base_url(url.trim_end_matches('/')));
    identity::check_google(&builder)?;
    let is_http = is_http(builder.get_config_value(&GoogleConfigKey::BaseUrl).as_deref());
    Ok(builder.with_config(GoogleConfigKey::Client(ClientConfigKey::AllowHttp), is_http.to_string()).with_retry(RETRY))
}

fn own_azure(config: &StorageConfig) -> MicrosoftAzureBuilder {
    match (&config.account_key, &config.sas_token, env::var("AZURE_STORAGE_KEY")) {
        (Some(key), ..) => MicrosoftAzureBuilder::new().with_access_key(key.expose().trim()),
        (_, Some(token), _) => MicrosoftAzureBuilder::new().with_config(AzureConfigKey::SasKey, token.expose().trim()),
        (.., Ok(key)) => MicrosoftAzureBuilder::from_env().with_access_key(key),
        _ => MicrosoftAzureBuilder::from_env(),
    }
}

/// Each of Azure's clouds has its own hosts, for logins too. What the builder has already stays.
fn azure_in(mut builder: MicrosoftAzureBuilder, account: &str, domain: &str) -> MicrosoftAzureBuilder {
    use AzureConfigKey as Key;
    let authority = match domain {
        AZURE_GOVERNMENT => Some(authority_hosts::AZURE_GOVERNMENT.to_owned()),
        AZURE_CHINA => Some(authority_hosts::AZURE_CHINA.to_owned()),
        _ => None,
    };
    let endpoint = (domain != AZURE_PUBLIC).then(|| format!("https://{account}.blob.{domain}"));
    for (key, value) in [(Key::Endpoint, endpoint), (Key::AuthorityHost, authority)] {
        let value = value.filter(|_| builder.get_config_value(&key).is_none());
        builder = value.into_iter().fold(builder, |builder, value| builder.with_config(key, value));
    }
    builder
}

fn azure(
    config: &StorageConfig,
    endpoint: Option<String>,
    transport: Transport,
    container: &str,
    account: Option<String>,
    domain: &str,
) -> Result<Client> {
    use AzureConfigKey as Key;
    let is_vended = transport.signer.is_some();
    let nobody = || MicrosoftAzureBuilder::new().with_bearer_token_authorization("").with_skip_signature(true);
    let mut builder = if is_vended { nobody() } else { own_azure(config) };
    for (key, value) in [(Key::AccountName, account.clone()), (Key::Endpoint, endpoint)] {
        builder = value.into_iter().fold(builder, |builder, value| builder.with_config(key, value));
    }
    let account = account.unwrap_or_default();
    let builder = azure_in(builder, &account, domain);
    identity::check_azure(&builder)?;
    let endpoint = builder.get_config_value(&Key::Endpoint);
    let is_http = is_http(endpoint.as_deref());
    let builder = builder.with_config(Key::Client(ClientConfigKey::AllowHttp), is_http.to_string()).with_retry(RETRY);
    let store =
        built(builder.with_container_name(container).with_http_connector(transport.clone()).build(), container)?;

    let (credentials, store) = ((!is_vended).then(|| store.credentials().clone()), Arc::new(store));
    let remover = if is_vended || domain == ONELAKE {
        let http = built(transport.connect(&ClientOptions::new().with_allow_http(is_http)), container)?;
        let endpoint = Url::parse(&endpoint.unwrap_or_else(|| format!("https://{account}.blob.{domain}")));
        let (endpoint, container) = (endpoint.map_err(Error::bug)?, container.to_owned());
        Remover::Blobs(Blobs { http, endpoint, account, container, credentials }.into())
    } else {
        Remover::Client(store.clone())
    };
    Ok(Client { store, remover, is_vended })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_or_a_region_that_cannot_be_sent_is_refused() {
        let some = |text: &str| Some(text.to_owned());
        assert!(check_sendable(&[some("key"), None], "eu-west-1").is_ok());
        assert!(check_sendable(&[some("key\n"), None], "eu-west-1").is_err());
        assert!(check_sendable(&[], "US East (Ohio)").is_err());
    }

    #[test]
    fn each_of_azures_clouds_is_reached_and_logged_in_to_at_its_own_hosts() {
        let hosts = |builder, domain| {
            let builder = azure_in(builder, "acme", domain);
            [AzureConfigKey::Endpoint, AzureConfigKey::AuthorityHost].map(|key| builder.get_config_value(&key))
        };
        for (domain, endpoint, authority) in [
            (AZURE_PUBLIC, None, None),
            (AZURE_GOVERNMENT, Some("acme.blob.core.usgovcloudapi.net"), Some("login.microsoftonline.us")),
            (AZURE_CHINA, Some("acme.blob.core.chinacloudapi.cn"), Some("login.chinacloudapi.cn")),
            (ONELAKE, Some("acme.blob.fabric.microsoft.com"), None),
        ] {
            let expected = [endpoint, authority].map(|host| host.map(|host| format!("https://{host}")));
            assert_eq!(hosts(MicrosoftAzureBuilder::new(), domain), expected);
        }
        let given = MicrosoftAzureBuilder::new().with_endpoint("http://127.0.0.1:1".to_owned());
        assert_eq!(hosts(given, ONELAKE)[0].as_deref(), Some("http://127.0.0.1:1"));
    }
}
