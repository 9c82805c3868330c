//! When a client that was given no credentials may ask the machine's metadata service for some.
//!
//! What that service gives opens the whole cloud account, and goes out with each request. So it is only for the cloud's
//! own hosts, and never stands in for an identity that the user has named.

use alluvia_model::{Error, Result};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use url::Url;

const AWS_HOSTS: &[&str] = &[".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];
const GOOGLE_HOSTS: &[&str] = &[".googleapis.com"];
const AZURE_HOSTS: &[&str] =
    &[".core.windows.net", ".core.usgovcloudapi.net", ".core.chinacloudapi.cn", ".fabric.microsoft.com"];
const AWS_REMEDY: &str =
    "set `access_key_id` and `secret_access_key` under `warehouse.storage`, or the `AWS_*` variables";

pub fn is_on(flag: Option<String>) -> bool {
    flag.is_some_and(|flag| matches!(flag.to_lowercase().as_str(), "1" | "true" | "on" | "yes" | "y"))
}

fn check_endpoint(endpoint: Option<String>, own_hosts: &[&str], remedy: &str) -> Result<()> {
    let is_own = |url: Url| url.domain().is_some_and(|host| own_hosts.iter().any(|own| host.ends_with(*own)));
    if endpoint.is_none_or(|endpoint| Url::parse(&endpoint).is_ok_and(is_own)) {
        return Ok(());
    }
    Err(Error::config("there are no credentials for an endpoint that is not the cloud's own").remedy(remedy))
}

/// Checks a client for which neither the file nor the profile names an identity.
pub fn check_s3(builder: &AmazonS3Builder, is_service_disabled: bool) -> Result<()> {
    use AmazonS3ConfigKey as Key;
    let has = |key: Key| builder.get_config_value(&key).is_some();
    if has(Key::AccessKeyId)
        || (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
        || has(Key::ContainerCredentialsRelativeUri)
        || (has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile))
        || is_on(builder.get_config_value(&Key::SkipSignature))
    {
        return Ok(());
    }
    check_aws_service(builder.get_config_value(&Key::S3Endpoint), is_service_disabled)
}

/// Whether AWS's metadata service may be asked for credentials that could go to these endpoints.
pub fn check_aws_service(endpoints: impl IntoIterator<Item = String>, is_service_disabled: bool) -> Result<()> {
    if is_service_disabled {
        return Err(
            Error::config("there are no credentials for AWS, and AWS_EC2_METADATA_DISABLED is set").remedy(AWS_REMEDY)
        );
    }
    endpoints.into_iter().try_for_each(|endpoint| check_endpoint(Some(endpoint), AWS_HOSTS, AWS_REMEDY))
}

pub fn check_google(builder: &GoogleCloudStorageBuilder) -> Result<()> {
    use GoogleConfigKey as Key;
    let sources = [Key::ServiceAccount, Key::ServiceAccountKey, Key::ApplicationCredentials];
    if sources.iter().any(|key| builder.get_config_value(key).is_some())
        || is_on(builder.get_config_value(&Key::SkipSignature))
    {
        return Ok(());
    }
    check_endpoint(builder.get_config_value(&Key::BaseUrl), GOOGLE_HOSTS, "set `warehouse.storage.service_account`")
}

pub fn check_azure(builder: &MicrosoftAzureBuilder) -> Result<()> {
    use AzureConfigKey as Key;
    let has = |key: Key| builder.get_config_value(&key).is_some();
    let has_principal =
        has(Key::ClientId) && has(Key::AuthorityId) && (has(Key::ClientSecret) || has(Key::FederatedTokenFile));
    let flags = [Key::SkipSignature, Key::UseEmulator, Key::UseAzureCli];
    if has_principal
        || has(Key::AccessKey)
        || has(Key::SasKey)
        || has(Key::Token)
        || flags.iter().any(|key| is_on(builder.get_config_value(key)))
    {
        return Ok(());
    }
    let remedy = "set `account_key` or `sas_token` under `warehouse.storage`";
    check_endpoint(builder.get_config_value(&Key::Endpoint), AZURE_HOSTS, remedy)
}

/// These build no client, so none can make a request.
#[cfg(test)]
mod tests {
    use super::*;

    const ELSEWHERE: &str = "http://127.0.0.1:1";

    #[test]
    fn the_machines_identity_is_only_for_the_clouds_own_hosts() {
        let s3 = |endpoint: &str| AmazonS3Builder::new().with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
        let is_allowed = |builder: AmazonS3Builder| check_s3(&builder, false).is_ok();
        assert!(is_allowed(AmazonS3Builder::new()) && is_allowed(s3("https://s3.eu-west-1.amazonaws.com")));
        assert!(!is_allowed(s3(ELSEWHERE)) && !is_allowed(s3("https://s3.amazonaws.com.example")));
        assert!(is_allowed(s3(ELSEWHERE).with_access_key_id("key")));

        let google = || GoogleCloudStorageBuilder::new().with_base_url(ELSEWHERE);
        assert!(check_google(&GoogleCloudStorageBuilder::new()).is_ok() && check_google(&google()).is_err());
        assert!(check_google(&google().with_service_account_key("{}")).is_ok());

        let azure = || MicrosoftAzureBuilder::new().with_config(AzureConfigKey::Endpoint, ELSEWHERE);
        assert!(check_azure(&MicrosoftAzureBuilder::new()).is_ok() && check_azure(&azure()).is_err());
        assert!(check_azure(&azure().with_access_key("a2V5")).is_ok());
    }

    #[test]
    fn the_instances_role_needs_every_endpoint_to_be_awss_own_and_can_be_switched_off() {
        let own = || "https://sts.amazonaws.com".to_owned();
        assert!(check_aws_service([own()], false).is_ok());
        assert!(check_aws_service([own(), ELSEWHERE.to_owned()], false).is_err());
        assert!(check_aws_service([own()], true).is_err() && check_s3(&AmazonS3Builder::new(), true).is_err());
    }
}
