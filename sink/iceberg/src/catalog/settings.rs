//! `warehouse.catalog`.

use alluvia_model::{Entries, Error, Located, Result, Secret};
use schemars::JsonSchema;
use serde::Deserialize;

/// A catalog on a server, which object storage needs.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CatalogConfig {
    /// The kind of catalog. All but `postgres` speak Iceberg's REST protocol.
    #[serde(rename = "type")]
    pub kind: CatalogType,
    /// The catalog's URL, without `/v1`; or that of a Postgres database other than the source's.
    pub url: Located<Secret>,
    /// REST: the warehouse to ask the catalog for. Default: none.
    pub warehouse: Option<String>,
    /// REST: what comes after `/v1/` in its paths, if the catalog does not say. Default: none.
    pub prefix: Option<String>,
    /// REST: a bearer token. Default: none.
    pub token: Option<Secret>,
    /// REST: client credentials, for tokens that are renewed before they expire. Default: none.
    pub oauth2: Option<OAuth2Config>,
    /// REST: signs each request with the AWS credentials that `storage` gives or finds. Default: on for `glue` and
    /// `s3_tables`.
    pub sigv4: Option<SigV4Config>,
    /// REST: more headers for each request to the catalog, such as `x-goog-user-project`. Default: none.
    #[serde(default)]
    pub headers: Entries<Secret>,
    /// REST: whether each table's files are reached with credentials that the catalog gives for it. Default: `true` for
    /// `unity`, and else `false`.
    pub vended_credentials: Option<bool>,
    /// REST: the most requests that one pipeline's process sends in a second. Default: as many as the catalog takes.
    pub max_requests_per_second: Option<Located<u32>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CatalogType {
    /// An Iceberg REST catalog, such as Polaris or Lakekeeper.
    Rest,
    /// Iceberg's SQL catalog in a Postgres database, under the catalog name `alluvia`.
    Postgres,
    /// The AWS Glue Data Catalog.
    Glue,
    /// A table bucket of Amazon S3 Tables.
    S3Tables,
    /// Google's BigLake metastore.
    Biglake,
    /// Unity Catalog on Databricks.
    Unity,
}

/// OAuth2's client credentials grant.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OAuth2Config {
    /// The client's id.
    pub client_id: String,
    /// The client's secret.
    pub client_secret: Secret,
    /// The scope to ask for. Default: `catalog`, and `PRINCIPAL_ROLE:ALL` if that is refused; `all-apis` for `unity`.
    pub scope: Option<String>,
    /// The token endpoint. Default: the catalog's own, `URL/v1/oauth/tokens`; the workspace's for `unity`.
    pub url: Option<Located<Secret>>,
}

/// AWS Signature Version 4.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SigV4Config {
    /// The service to sign for. Default: `glue` or `s3tables` for those catalogs, and else `execute-api`.
    pub service: Option<String>,
    /// The region to sign for. Default: the one in `url`, or else that of `storage`.
    pub region: Option<String>,
}

impl CatalogConfig {
    pub(crate) fn vends_credentials(&self) -> bool {
        self.vended_credentials.unwrap_or(self.kind == CatalogType::Unity)
    }

    pub(crate) fn signs(&self) -> bool {
        self.sigv4.is_some() || self.kind.signing_name().is_some()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let refuse = |what: &str, remedy: &str| Err(Error::config(what).remedy(remedy).at(self.url.line));
        let has_authorization = self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let logins = [
            ("`token`", self.token.is_some()),
            ("`oauth2`", self.oauth2.is_some()),
            ("an `authorization` header", has_authorization),
            ("an AWS signature", self.signs()),
        ];
        let logins: Vec<_> = logins.into_iter().filter(|(_, is_given)| *is_given).map(|(login, _)| login).collect();
        let is_for_rest = !logins.is_empty()
            || self.warehouse.is_some()
            || self.prefix.is_some()
            || !self.headers.is_empty()
            || self.vended_credentials.is_some()
            || self.max_requests_per_second.is_some();
        if self.kind == CatalogType::Postgres && is_for_rest {
            return refuse("a Postgres catalog takes only `url`", "remove the other keys of `catalog`");
        }
        if let [one, other, ..] = logins[..] {
            return refuse(&format!("`catalog` has both {one} and {other}"), "keep one of them");
        }
        if let Some(rate) = self.max_requests_per_second.as_ref().filter(|rate| rate.value == 0) {
            return Err(Error::config("`max_requests_per_second` is 0").remedy("give 1 or more").at(rate.line));
        }
        let names = self.sigv4.iter().flat_map(|sigv4| [&sigv4.service, &sigv4.region]).flatten();
        if names.flat_map(|name| name.bytes()).any(|it| !it.is_ascii_alphanumeric() && !b"-_.".contains(&it)) {
            return refuse(
                "`sigv4` has a space or a strange letter in it",
                "write it as `{ service: glue, region: eu-west-1 }`",
            );
        }
        Ok(())
    }
}
