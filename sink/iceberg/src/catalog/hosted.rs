//! Where the hosted catalogs differ from the REST protocol. Their pages in docs/catalogs/ say the same to users.

use alluvia_model::{Error, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::{CatalogConfig, CatalogType};
use crate::storage::{self, StorageConfig};

/// What must be escaped in one part of a path.
pub const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-').remove(b'.');
/// A snapshot takes about a kilobyte of the megabyte that BigLake allows a table's metadata.
const BIGLAKE_RECENT_SNAPSHOTS: usize = 500;

impl CatalogType {
    /// None of these has transactions over several tables, and each words its errors in its own way.
    pub(crate) fn is_hosted(self) -> bool {
        !matches!(self, Self::Rest | Self::Postgres)
    }

    /// Whether it always chooses a table's folder, and removes the files there that the table does not name.
    pub(crate) fn manages_tables(self) -> bool {
        matches!(self, Self::S3Tables | Self::Unity)
    }

    pub(crate) fn signing_name(self) -> Option<&'static str> {
        match self {
            Self::Glue => Some("glue"),
            Self::S3Tables => Some("s3tables"),
            _ => None,
        }
    }

    pub(crate) fn most_recent_snapshots(self) -> usize {
        if self == Self::Biglake { BIGLAKE_RECENT_SNAPSHOTS } else { usize::MAX }
    }

    /// What comes after `/v1/`, if neither the catalog nor the file says.
    pub(crate) fn usual_prefix(self, warehouse: Option<&str>) -> String {
        match self {
            Self::Glue => format!("catalogs/{}", warehouse.unwrap_or(":").replace('/', ":")),
            Self::S3Tables => utf8_percent_encode(warehouse.unwrap_or_default(), ESCAPED).to_string(),
            _ => String::new(),
        }
    }

    /// Why it takes no table or namespace of this name, where that is known without asking.
    pub(crate) fn name_rule(self, name: &str) -> Option<&'static str> {
        let is_plain = name.bytes().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'_');
        let is_taken = is_plain && name.len() <= 255 && !name.starts_with('_') && !name.ends_with('_');
        (self == Self::S3Tables && !is_taken)
            .then_some("S3 Tables takes only lower-case letters and digits, with underscores between them")
    }
}

/// The service and the region of a host such as `glue.eu-west-1.amazonaws.com`, or of its VPC endpoint.
pub fn aws_service(url: &Url) -> Option<(&str, &str)> {
    let endings = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];
    let host = endings.into_iter().find_map(|ending| url.domain()?.strip_suffix(ending))?;
    let mut labels = host.trim_end_matches(".vpce").rsplit('.');
    let (region, service) = (labels.next()?, labels.next()?.trim_end_matches("-fips"));
    matches!(service, "glue" | "s3tables" | "execute-api").then_some((service, region))
}

impl CatalogConfig {
    /// Refuses what cannot work with this pipeline's name, location and storage.
    pub(crate) fn check_fit(&self, pipeline: &str, location: &str, storage: &StorageConfig) -> Result<()> {
        let refuse = |what: &str, remedy: &str| Err(Error::config(what).remedy(remedy).at(self.url.line));
        let url = Url::parse(self.url.expose().trim()).ok().filter(|_| self.kind == CatalogType::Rest);
        if url.as_ref().and_then(aws_service).is_some_and(|(service, _)| service != "execute-api") {
            return refuse(
                "this catalog is AWS's, which has rules of its own",
                "set `type: glue` or `type: s3_tables`",
            );
        }
        if (self.kind.is_hosted() || self.vends_credentials()) && !storage::is_remote(location) {
            return refuse(
                "this catalog needs a `location` in object storage",
                "name a bucket, as in s3://BUCKET/PATH",
            );
        }
        if storage::is_managed(location) {
            let remedy = "give `location` an ordinary bucket; the tables still go to the table bucket";
            return refuse("Alluvia's own files cannot be in S3 Tables, which would remove them", remedy);
        }
        if self.vends_credentials() && storage.customer_key.is_some() {
            return refuse("`customer_key` would be sent to any endpoint that the catalog names", "use `kms_key`");
        }
        let warehouse = self.warehouse.as_deref().unwrap_or_default();
        match self.kind {
            CatalogType::S3Tables if !warehouse.starts_with("arn:") => {
                let remedy = "set `catalog.warehouse` to arn:aws:s3tables:REGION:ACCOUNT:bucket/NAME";
                refuse("S3 Tables needs the ARN of a table bucket", remedy)
            }
            CatalogType::S3Tables if self.kind.name_rule(pipeline).is_some() || pipeline.starts_with("aws") => {
                let remedy = "choose a `name` that does not begin with `aws`, and has no underscore at either end";
                refuse(&format!("S3 Tables takes no namespace `{pipeline}`"), remedy)
            }
            CatalogType::S3Tables if storage.kms_key.is_some() || storage.customer_key.is_some() => {
                let remedy = "remove it from `storage`, and set the encryption on both buckets instead";
                refuse("S3 Tables takes no key with each file", remedy)
            }
            CatalogType::Biglake if warehouse.is_empty() => {
                refuse("BigLake needs the name of a catalog", "set `catalog.warehouse`, as in gs://BUCKET")
            }
            CatalogType::Unity if warehouse.is_empty() => {
                refuse("Unity Catalog needs the name of a catalog", "set `catalog.warehouse`")
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_awss_own_hosts_name_a_service_and_a_region() {
        for (host, named) in [
            ("glue.eu-west-1.amazonaws.com", Some(("glue", "eu-west-1"))),
            ("glue-fips.us-gov-west-1.amazonaws.com", Some(("glue", "us-gov-west-1"))),
            ("s3tables.cn-north-1.amazonaws.com.cn", Some(("s3tables", "cn-north-1"))),
            ("vpce-1-a.s3tables.us-east-2.vpce.amazonaws.com", Some(("s3tables", "us-east-2"))),
            ("a1.execute-api.us-east-2.amazonaws.com", Some(("execute-api", "us-east-2"))),
            ("glue.eu-west-1.elb.amazonaws.com", None),
            ("glue.eu-west-1.amazonaws.com.example", None),
        ] {
            assert_eq!(aws_service(&Url::parse(&format!("https://{host}/iceberg")).unwrap()), named, "{host}");
        }
    }
}
