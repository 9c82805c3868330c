//! The storage credentials that a REST catalog gives for one table, under the names of Iceberg's properties.
//!
//! Nothing here can be printed, as all of it is secret.

use std::time::{Duration, SystemTime};

use object_store::HeaderValue;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::azure::{AzureAuthorizer, AzureCredential};
use object_store::client::HttpRequest;
use percent_encoding::percent_decode_str;
use reqwest::header::AUTHORIZATION;
use serde_json::{Map, Value};

use super::address::{Address, Cloud};

const S3_ENDPOINT: &str = "s3.endpoint";
const S3_REGIONS: [&str; 2] = ["s3.region", "client.region"];
const GOOGLE_ENDPOINT: &str = "gcs.service.host";
/// What the names of the expiry times begin with. All are in milliseconds.
const EXPIRIES: [&str; 4] = [
    "s3.session-token-expires-at-ms",
    "gcs.oauth2.token-expires-at",
    "adls.sas-token-expires-at-ms",
    "expiration-time",
];

type Properties = Map<String, Value>;

/// Where the storage is. Credentials that are renewed may come without it.
#[derive(Clone, Default)]
pub struct Whereabouts(Properties);

/// One answer of the catalog.
pub struct Vended {
    pub whereabouts: Whereabouts,
    /// Each set of properties with the prefix that it is for. The table's `config` is the first, and has none.
    sets: Vec<(String, Properties)>,
}

/// What is vended for one file.
pub struct Scope<'a> {
    pub prefix: &'a str,
    pub endpoint: Option<&'a str>,
    pub region: Option<&'a str>,
    pub credential: Credential,
}

pub enum Credential {
    Aws(AwsCredential),
    Google(HeaderValue),
    Azure(AzureCredential),
}

fn text<'a>(properties: &'a Properties, name: &str) -> Option<&'a str> {
    properties.get(name)?.as_str().filter(|text| !text.is_empty())
}

impl Whereabouts {
    /// What the properties say overrides what is known.
    pub fn with(mut self, properties: &Value) -> Self {
        let names = [S3_ENDPOINT, GOOGLE_ENDPOINT].into_iter().chain(S3_REGIONS);
        self.0.extend(names.filter_map(|name| Some((name.to_owned(), properties.get(name)?.clone()))));
        self
    }
}

impl Vended {
    /// Reads a loaded table, or the answer of its credentials endpoint.
    pub fn new(answer: &Value, known: Whereabouts) -> Self {
        let set = |prefix: &str, config: &Value| Some((prefix.to_owned(), config.as_object()?.clone()));
        let listed = answer["storage-credentials"].as_array().into_iter().flatten();
        let listed = listed.filter_map(|it| set(it["prefix"].as_str()?, &it["config"]));
        let sets = set("", &answer["config"]).into_iter().chain(listed).collect();
        Self { whereabouts: known.with(&answer["config"]), sets }
    }

    /// The set with the longest prefix of the file. One that names no bucket, such as `s3`, is for all of the table's.
    pub fn scope(&self, file: &Address) -> Option<Scope<'_>> {
        let candidates = self.sets.iter().filter_map(|(prefix, properties)| {
            let depth = match Address::parse(prefix) {
                Ok(folder) => Some(folder.contains(file).then(|| folder.key.as_ref().len())?),
                Err(_) if prefix.trim_end_matches(['/', ':']).contains('/') => return None,
                Err(_) => None,
            };
            Some((depth, prefix, properties, Credential::read(properties, &file.cloud)?))
        });
        let (_, prefix, properties, credential) = candidates.max_by_key(|(depth, ..)| *depth)?;
        let setting = |name: &str| text(properties, name).or_else(|| text(&self.whereabouts.0, name));
        let (endpoint, region) = match file.cloud {
            Cloud::S3 => (setting(S3_ENDPOINT), S3_REGIONS.into_iter().find_map(setting)),
            Cloud::Google => (setting(GOOGLE_ENDPOINT), None),
            Cloud::Azure { .. } => (None, None),
        };
        Some(Scope { prefix, endpoint, region, credential })
    }

    /// Whether a prefix says in so many words that it is for this file.
    pub fn names(&self, file: &Address) -> bool {
        self.sets.iter().any(|(prefix, _)| Address::parse(prefix).is_ok_and(|folder| folder.contains(file)))
    }

    /// When the first of them expires, if the catalog says.
    pub fn expires_at(&self) -> Option<SystemTime> {
        let properties = self.sets.iter().flat_map(|(_, properties)| properties);
        let times = properties.filter(|(name, _)| EXPIRIES.iter().any(|expiry| name.starts_with(expiry)));
        let first_ms = times.filter_map(|(_, time)| time.as_u64().or_else(|| time.as_str()?.parse().ok())).min()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(first_ms))
    }
}

impl Credential {
    /// The signers panic on what cannot go into a header, so that counts as absent.
    fn read(properties: &Properties, cloud: &Cloud) -> Option<Self> {
        let get = |name: &str| text(properties, name).filter(|text| text.bytes().all(|it| it.is_ascii_graphic()));
        match cloud {
            Cloud::S3 => Some(Self::Aws(AwsCredential {
                key_id: get("s3.access-key-id")?.to_owned(),
                secret_key: text(properties, "s3.secret-access-key")?.to_owned(),
                token: get("s3.session-token").map(str::to_owned),
            })),
            Cloud::Google => {
                let mut header = HeaderValue::from_str(&format!("Bearer {}", get("gcs.oauth2.token")?)).ok()?;
                header.set_sensitive(true);
                Some(Self::Google(header))
            }
            Cloud::Azure { account, domain } => {
                let account = account.as_deref().unwrap_or_default();
                let ends =
                    [format!(".{account}.dfs.{domain}"), format!(".{account}.blob.{domain}"), format!(".{account}")];
                let mut ends = ends.iter().map(String::as_str).chain([""]);
                let signature = ends.find_map(|end| get(&format!("adls.sas-token{end}")))?;
                let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
                let pairs = signature.trim_start_matches('?').split('&').filter_map(|pair| pair.split_once('='));
                let pairs = pairs.map(|(name, value)| (decoded(name), decoded(value)));
                Some(Self::Azure(AzureCredential::SASToken(pairs.collect())))
            }
        }
    }

    /// `region` is S3's.
    pub fn sign(&self, request: &mut HttpRequest, region: &str) {
        match self {
            Self::Aws(credential) => {
                // The pieces of an upload cannot be read from here, and S3 takes a body that is not signed.
                let is_readable = request.body().as_bytes().is_some();
                AwsAuthorizer::new(credential, "s3", region).with_sign_payload(is_readable).authorize(request, None);
            }
            Self::Google(header) => drop(request.headers_mut().insert(AUTHORIZATION, header.clone())),
            Self::Azure(signature) => AzureAuthorizer::new(signature, "").authorize(request),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn keys(id: &str) -> Value {
        json!({ "s3.access-key-id": id, "s3.secret-access-key": "secret" })
    }

    fn key_for(vended: &Vended, file: &str) -> Option<String> {
        match vended.scope(&Address::parse(file).unwrap())?.credential {
            Credential::Aws(credential) => Some(credential.key_id),
            _ => None,
        }
    }

    #[test]
    fn a_file_takes_the_credentials_with_its_longest_prefix_and_else_those_of_the_config() {
        let listed = json!([
            { "prefix": "s3://lake/a/t/data/", "config": keys("data") },
            { "prefix": "s3a://lake/a/t", "config": keys("table") },
            { "prefix": "s3://lake/a/t/bad", "config": keys("line\nbreak") },
            { "prefix": "s3://lake/a/../b", "config": keys("malformed") },
        ]);
        let vended = Vended::new(&json!({ "storage-credentials": listed }), Whereabouts::default());
        for (file, key) in [
            ("s3://lake/a/t/data/1", Some("data")),
            ("s3://lake/a/t/metadata/1", Some("table")),
            ("s3://lake/a/t/bad/1", Some("table")),
            ("s3://lake/a/t2/1", None),
            ("s3://other/a/t/1", None),
        ] {
            assert_eq!(key_for(&vended, file).as_deref(), key, "{file}");
        }
        let mut answer = json!({ "config": keys("config"), "storage-credentials": listed });
        assert_eq!(key_for(&Vended::new(&answer, Whereabouts::default()), "s3://other/1").unwrap(), "config");
        answer["storage-credentials"] = json!([{ "prefix": "s3", "config": keys("any") }]);
        let vended = Vended::new(&answer, Whereabouts::default());
        assert_eq!(key_for(&vended, "s3://other/1").unwrap(), "any");
        assert!(!vended.names(&Address::parse("s3://other/1").unwrap()));
    }

    #[test]
    fn a_signature_for_one_azure_account_is_not_used_for_another() {
        let config = json!({ "adls.sas-token.acme.dfs.core.windows.net": "sv=1&sig=a%2Bb+c=" });
        let vended = Vended::new(&json!({ "config": config }), Whereabouts::default());
        let scope = |host: &str| vended.scope(&Address::parse(&format!("abfss://lake@{host}/t")).unwrap());
        assert!(scope("other.dfs.core.windows.net").is_none() && scope("acme.dfs.core.chinacloudapi.cn").is_none());
        let mut request = HttpRequest::new(Vec::new().into());
        scope("acme.dfs.core.windows.net").unwrap().credential.sign(&mut request, "");
        assert_eq!(request.uri().query(), Some("sv=1&sig=a%2Bb%2Bc%3D"));
    }
}
