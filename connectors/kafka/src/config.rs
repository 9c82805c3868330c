//! The `source` section of the pipeline file, and what the connector needs to know of the other sections.

use std::path::PathBuf;
use std::sync::Arc;

use alluvia_connector_kit::json::{Rules, TableSettings};
use alluvia_kafka_client::{SaslConfig, TlsConfig, present};
use alluvia_model::{Cause, Entries, Located, Result, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::decode::Format;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    /// Kafka 2.8 and later.
    #[serde(rename = "type")]
    pub kind: Kind,
    /// `host:port`; several as a list, or with commas between them.
    #[serde(deserialize_with = "brokers")]
    #[schemars(with = "Brokers")]
    pub brokers: Located<String>,
    /// What the records are: Debezium's changes in JSON (with or without schemas) or in Avro, or one JSON object each.
    pub format: Located<Format>,
    /// A registry with Confluent's API. Needed for Avro.
    pub schema_registry: Option<Located<RegistryConfig>>,
    /// Connect with TLS. `tls: {}` trusts the system's certificate authorities. Default: no TLS.
    #[serde(default, deserialize_with = "present")]
    pub tls: Option<TlsConfig>,
    /// A login. Default: none.
    pub sasl: Option<SaslConfig>,
    /// Any librdkafka property but those that exactness depends on, such as `enable.auto.commit`, `auto.offset.reset`
    /// and `isolation.level`.
    #[serde(default)]
    pub properties: Entries<Secret>,
}

impl KafkaConfig {
    /// Checks what the file says of a topic, or of a pattern that no topic may match yet.
    pub fn check_table(&self, settings: TopicSettings) -> Result<()> {
        Rules::new(self.format.value.dialect(), settings).map(drop)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Kafka,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegistryConfig {
    /// As `https://host:8081`.
    pub url: Located<Secret>,
    /// For basic authentication.
    pub username: Option<String>,
    /// For basic authentication.
    pub password: Option<Secret>,
    /// A PEM file of authorities to trust beside the system's.
    pub ca: Option<Located<PathBuf>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
enum Brokers {
    Joined(String),
    Listed(Vec<String>),
}

/// Kafka's own settings write a scheme before each. Only one that asks for no TLS or login can be dropped.
fn brokers<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Located<String>, D::Error> {
    let Located { value, line } = Located::<Brokers>::deserialize(deserializer).map_err(|_| {
        Cause::new("this is not a list of addresses", "write host:port, with commas between several").into_serde()
    })?;
    let joined = match value {
        Brokers::Joined(joined) => joined,
        Brokers::Listed(listed) => listed.join(","),
    };
    let bare = joined.split(',').map(str::trim).map(|broker| match broker.split_once("://") {
        Some((scheme, address)) if ["plaintext", "kafka"].contains(&scheme.to_lowercase().as_str()) => address,
        _ => broker,
    });
    Ok(Located { value: bare.collect::<Vec<_>>().join(","), line })
}

/// What the file says of a topic, or `None` if it does not ask for it.
pub type Topics = Arc<dyn Fn(&str) -> Option<TopicSettings> + Send + Sync>;

/// The pipeline that the connector works for.
#[derive(Clone)]
pub struct Host {
    pub pipeline: String,
    /// Holds the pipeline file.
    pub folder: PathBuf,
    /// For temporary files.
    pub scratch: PathBuf,
    /// For the records that the stream has fetched and not read yet.
    pub prefetch_bytes: usize,
    /// For each worker of a copy.
    pub copy_bytes: usize,
    pub tables: Topics,
}

pub type TopicSettings = TableSettings;
