//! Locations in object storage, in all their spellings.

use std::fmt::{self, Display};

use object_store::path::Path;

pub const AZURE_PUBLIC: &str = "core.windows.net";
pub const AZURE_GOVERNMENT: &str = "core.usgovcloudapi.net";
pub const AZURE_CHINA: &str = "core.chinacloudapi.cn";
pub const ONELAKE: &str = "fabric.microsoft.com";
/// S3 keeps this ending for the buckets of S3 Tables.
const TABLE_BUCKET_SUFFIX: &str = "--table-s3";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cloud {
    S3,
    Google,
    /// Some spellings leave the account to the settings.
    Azure {
        account: Option<String>,
        /// What follows `ACCOUNT.dfs.` and `ACCOUNT.blob.` in its hosts.
        domain: &'static str,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub cloud: Cloud,
    pub bucket: String,
    /// Taken as it is written: Iceberg's locations are not percent-encoded.
    pub key: Path,
}

fn is_plain_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it))
}

/// The account goes into a URL, where a `#` or the like would make another host of it.
fn account_of(host: &str) -> Option<Cloud> {
    [AZURE_PUBLIC, AZURE_GOVERNMENT, AZURE_CHINA, ONELAKE].into_iter().find_map(|domain| {
        let service = host.strip_suffix(domain)?;
        let account = service.strip_suffix(".dfs.").or(service.strip_suffix(".blob."))?;
        is_plain_name(account).then(|| Cloud::Azure { account: Some(account.to_owned()), domain })
    })
}

impl Address {
    /// The error quotes nothing but the scheme, as the rest may hold a password or a signature.
    pub fn parse(location: &str) -> Result<Self, String> {
        let (scheme, rest) = location.split_once("://").ok_or("it is not a URL")?;
        let (host, key) = rest.split_once('/').unwrap_or((rest, ""));
        let (cloud, bucket, key) = match (scheme.to_lowercase().as_str(), account_of(host)) {
            ("s3" | "s3a" | "s3n", _) => (Cloud::S3, host, key),
            ("gs" | "gcs", _) => (Cloud::Google, host, key),
            ("az" | "azure" | "abfs" | "abfss" | "wasb" | "wasbs", _) => match host.split_once('@') {
                Some((container, host)) => (account_of(host).ok_or("its host is not Azure's")?, container, key),
                None => (Cloud::Azure { account: None, domain: AZURE_PUBLIC }, host, key),
            },
            ("https", Some(cloud)) => {
                let (container, key) = key.split_once('/').unwrap_or((key, ""));
                (cloud, container, key)
            }
            _ => return Err(format!("Alluvia cannot use `{scheme}://`")),
        };
        if !is_plain_name(bucket) {
            return Err("it does not begin with the name of a bucket".to_owned());
        }
        let key = Path::parse(key.trim_end_matches('/')).map_err(|_| "its path has an empty part, `.` or `..`")?;
        Ok(Self { cloud, bucket: bucket.to_owned(), key })
    }

    pub fn shares_bucket_with(&self, other: &Self) -> bool {
        let is_one_cloud = match (&self.cloud, &other.cloud) {
            (Cloud::Azure { account: None, .. }, Cloud::Azure { .. })
            | (Cloud::Azure { .. }, Cloud::Azure { account: None, .. }) => true,
            (one, other) => one == other,
        };
        is_one_cloud && self.bucket == other.bucket
    }

    pub fn contains(&self, other: &Self) -> bool {
        self.shares_bucket_with(other) && other.key.prefix_matches(&self.key)
    }

    /// The folder that it is in, unless it is the whole bucket.
    pub fn parent(&self) -> Option<Self> {
        let key = Some(self.key.as_ref()).filter(|key| !key.is_empty())?;
        Some(Self { key: Path::parse(key.rsplit_once('/').map_or("", |(folder, _)| folder)).ok()?, ..self.clone() })
    }

    /// Whether it is in a table of S3 Tables. That neither lists nor deletes, and itself removes what no snapshot names.
    pub fn is_managed(&self) -> bool {
        self.cloud == Cloud::S3 && self.bucket.ends_with(TABLE_BUCKET_SUFFIX)
    }
}

/// The spelling that every Iceberg library reads.
impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cloud, bucket, key } = self;
        match cloud {
            Cloud::S3 => write!(f, "s3://{bucket}"),
            Cloud::Google => write!(f, "gs://{bucket}"),
            Cloud::Azure { account: None, .. } => write!(f, "az://{bucket}"),
            Cloud::Azure { account: Some(account), domain } => write!(f, "abfss://{bucket}@{account}.dfs.{domain}"),
        }?;
        if key.as_ref().is_empty() { Ok(()) } else { write!(f, "/{key}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_place_gives_one_location() {
        const AZURE: &str = "abfss://lake@acme.dfs.core.windows.net/a";
        for (written, meant) in [
            ("S3A://lake/a/b%2F/", "s3://lake/a/b%2F"),
            ("s3://lake/", "s3://lake"),
            ("gcs://lake/a", "gs://lake/a"),
            ("wasbs://lake@acme.blob.core.windows.net/a", AZURE),
            ("https://acme.blob.core.windows.net/lake/a", AZURE),
            (AZURE, AZURE),
            ("https://acme.blob.core.usgovcloudapi.net/lake", "abfss://lake@acme.dfs.core.usgovcloudapi.net"),
            ("wasbs://lake@acme.blob.core.chinacloudapi.cn", "abfss://lake@acme.dfs.core.chinacloudapi.cn"),
            ("https://onelake.dfs.fabric.microsoft.com/w/Files", "abfss://w@onelake.dfs.fabric.microsoft.com/Files"),
        ] {
            assert_eq!(Address::parse(written).unwrap().to_string(), meant);
        }
    }

    #[test]
    fn what_is_no_place_in_a_bucket_is_refused_without_being_quoted() {
        let elsewhere = "abfss://lake@hunter2.example#.dfs.core.windows.net";
        for written in
            ["s3://key:hunter2@lake/a", "s3:///hunter2", "s3://lake/hunter2/../b", "ftp://hunter2/a", elsewhere]
        {
            assert!(!Address::parse(written).unwrap_err().contains("hunter2"), "{written}");
        }
    }
}
