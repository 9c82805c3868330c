//! Logins through an AWS profile. S3, STS, SSO and the metadata service are all one mock on the loopback address.

use std::fs;
use std::sync::{Arc, Mutex};

use super::*;
use crate::support::Output;
use crate::support::gateway::{Gateway, Request, Response};

const KEYS: &str = "aws_access_key_id = OWN\naws_secret_access_key = hunter2";
const ROLE: &str = "role_arn = arn:aws:iam::000000000000:role/lake";
const ASSUMED: &str = "<AssumeRoleResponse><AssumeRoleResult><Credentials>
    <AccessKeyId>ASSUMED</AccessKeyId><SecretAccessKey>hunter2</SecretAccessKey><SessionToken>hunter2</SessionToken>
    <Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>";
const REFUSED: &str =
    "<ErrorResponse><Error><Code>AccessDenied</Code><Message>hunter2</Message></Error></ErrorResponse>";
const SSO_START: &str = "https://sso.invalid/start";
/// The cache is named for the SHA-1 of that URL.
const SSO_CACHE: &str = ".aws/sso/cache/24259bbb4f9566835fa614515705228e45bf6f67.json";

struct Account {
    pipeline: Pipeline,
    /// Each request's key, region and service, or its path if it was not signed.
    requests: Arc<Mutex<Vec<String>>>,
    aws: Gateway,
}

impl Account {
    fn new() -> Self {
        let (aws, requests) = (Gateway::to(0), Arc::new(Mutex::new(Vec::new())));
        let seen = requests.clone();
        aws.answer(move |request| {
            seen.lock().unwrap().push(signer(&request));
            answer(&request)
        });
        let (pg, url) = (Postgres::with(SHOP), aws.url());
        let catalog = format!("{{ type: postgres, url: '{}' }}", catalog_database(&pg));
        let pipeline = pg.pipeline(&format!(
            "{TABLES}warehouse: {{ location: 's3://lake', storage: {{ endpoint: '{url}' }}, catalog: {catalog} }}\n"
        ));
        for variable in ["AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "AWS_METADATA_ENDPOINT"] {
            pipeline.set_env(variable, &url);
        }
        pipeline.set_env("HOME", pipeline.folder().to_str().unwrap());
        pipeline.set_env("AWS_CONFIG_FILE", pipeline.folder().join("profiles").to_str().unwrap());
        pipeline.set_env("AWS_PROFILE", "lake");
        Self { pipeline, requests, aws }
    }

    /// Runs `check` with these settings in the profile, and asserts who signed the requests.
    #[track_caller]
    fn check(&self, settings: &str, signers: &[&str]) -> Output {
        let profiles = format!("[profile lake]\nregion = eu-west-1\n{settings}\n[profile base]\n{KEYS}\n");
        fs::write(self.pipeline.folder().join("profiles"), profiles).unwrap();
        let output = self.pipeline.cli(&["check"]).never_says("hunter2");
        let mut requests = std::mem::take(&mut *self.requests.lock().unwrap());
        requests.dedup();
        assert_eq!(requests, signers, "{settings}");
        output
    }
}

fn signer(request: &Request) -> String {
    match request.header("authorization").and_then(|header| header.split_once("Credential=")) {
        Some((_, scope)) => [0, 2, 3].map(|part| scope.split('/').nth(part).unwrap()).join(" "),
        None => request.target.split('?').next().unwrap().to_owned(),
    }
}

fn answer(request: &Request) -> Response {
    let body = String::from_utf8_lossy(&request.body);
    if request.header("x-amz-sso_bearer_token") == Some("hunter2") {
        let role = json!({
            "accessKeyId": "SSO", "secretAccessKey": "hunter2", "sessionToken": "hunter2", "expiration": 4102444800000u64,
        });
        Response::of(200, json!({ "roleCredentials": role }))
    } else if body.contains("Action=AssumeRole") {
        if body.contains("forbidden") { Response::of(403, REFUSED) } else { Response::of(200, ASSUMED) }
    } else {
        Response::of(404, "<Error><Code>NoSuchBucket</Code></Error>")
    }
}

#[test]
fn a_profile_signs_with_its_keys_its_role_its_program_or_its_sso_login() {
    let account = Account::new();
    account.check(KEYS, &["OWN eu-west-1 s3"]).says("create the bucket");
    let assumed = ["OWN eu-west-1 sts", "ASSUMED eu-west-1 s3"];
    account.check(&format!("{ROLE}\nsource_profile = base"), &assumed);
    account.check(&format!("{ROLE}\nsource_profile = lake\n{KEYS}"), &assumed);

    let script = account.pipeline.folder().join("login.sh");
    let printed = json!({ "Version": 1, "AccessKeyId": "PROGRAM", "SecretAccessKey": "hunter2" });
    fs::write(&script, format!("echo '{printed}'")).unwrap();
    account.check(&format!("credential_process = sh {}", script.display()), &["PROGRAM eu-west-1 s3"]);

    let sso = format!("sso_start_url = {SSO_START}\nsso_region = eu-west-1\nsso_account_id = 0\nsso_role_name = lake");
    account.check(&sso, &[]).says("aws sso login");
    let cache = account.pipeline.folder().join(SSO_CACHE);
    fs::create_dir_all(cache.parent().unwrap()).unwrap();
    fs::write(cache, json!({ "accessToken": "hunter2", "expiresAt": "2100-01-01T00:00:00Z" }).to_string()).unwrap();
    account.check(&sso, &["/federation/credentials", "SSO eu-west-1 s3"]);
}

#[test]
fn a_catalog_has_the_same_login_and_never_the_machines_unless_it_is_awss_own() {
    let account = Account::new();
    let file = fs::read_to_string(account.pipeline.file()).unwrap();
    let postgres = file.split_once("catalog: ").unwrap().1.lines().next().unwrap();
    account.pipeline.configure(&file.replace(postgres, &format!("{{ type: glue, url: '{}' }} }}", account.aws.url())));
    let (sts, glue) = ("OWN eu-west-1 sts", "ASSUMED eu-west-1 glue");
    let signers = [sts, glue, sts, "ASSUMED eu-west-1 s3", glue];
    account.check(&format!("{ROLE}\nsource_profile = base"), &signers);

    account.pipeline.set_env("AWS_EC2_METADATA_DISABLED", "false");
    account.pipeline.set_env("AWS_SKIP_SIGNATURE", "true");
    account.check("", &["/lake"]).says("an endpoint that is not the cloud's own");
}

#[test]
fn a_login_that_fails_is_explained_and_no_other_identity_stands_in() {
    let account = Account::new();
    account.check(&format!("{ROLE}-forbidden\nsource_profile = base"), &["OWN eu-west-1 sts"]).says("AccessDenied");
    for (settings, cause) in [
        (format!("{ROLE}\n{KEYS}"), "must contain `source_profile`"),
        (format!("{ROLE}\ncredential_source = Ec2InstanceMetadata"), "may not ask the metadata service"),
        ("credential_process = echo hunter2 >&2 && false".to_owned(), "external process exited"),
        ("hunter2".to_owned(), "profiles on line 3"),
        (String::new(), "there are no credentials"),
    ] {
        account.check(&settings, &[]).exits(2).says(cause);
    }
}
