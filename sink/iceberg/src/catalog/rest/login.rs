//! Who the catalog is told that a request is from.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_model::{Error, Result, root_cause};
use object_store::CredentialProvider;
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::HttpRequest;
use object_store::gcp::GcpCredentialProvider;
use parking_lot::Mutex;
use reqwest::Method;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HOST, HeaderMap, HeaderValue};
use url::{Url, form_urlencoded};

use super::http::{Request, parse_url, persist};
use super::throttle::Throttle;
use crate::catalog::hosted::aws_service;
use crate::catalog::settings::OAuth2Config;
use crate::catalog::{CatalogConfig, CatalogType};
use crate::network;
use crate::storage::{self, StorageConfig};

/// Iceberg's own, and then that of Polaris, which refuses any that names no role.
const USUAL_SCOPES: [&str; 2] = ["catalog", "PRINCIPAL_ROLE:ALL"];

pub enum Login {
    Nobody,
    Token(String),
    OAuth2(Box<OAuth2>),
    Aws(Box<Aws>),
    Google(Box<Google>),
}

pub struct OAuth2 {
    config: OAuth2Config,
    /// It lacks only the form.
    request: Request,
    throttle: Throttle,
    /// Those that have not been refused, in the order in which they are tried.
    scopes: Mutex<Vec<String>>,
    /// With when to renew it.
    token: Mutex<Option<(String, Instant)>>,
}

pub struct Aws {
    storage: StorageConfig,
    service: String,
    /// With the region.
    login: Mutex<Option<(AwsCredentialProvider, String)>>,
}

pub struct Google {
    storage: StorageConfig,
    folder: PathBuf,
    login: Mutex<Option<GcpCredentialProvider>>,
}

impl Login {
    /// Makes no request. `base` is a request for the catalog's `/v1`, with the file's headers.
    pub fn new(config: &CatalogConfig, storage: &StorageConfig, folder: &Path, base: &Request) -> Result<Self> {
        Ok(if let Some(token) = &config.token {
            Self::Token(token.expose().trim().to_owned())
        } else if let Some(oauth2) = &config.oauth2 {
            Self::OAuth2(OAuth2::new(oauth2, config.kind, base)?.into())
        } else if config.signs() {
            let given = config.sigv4.clone().unwrap_or_default();
            let region = given.region.or_else(|| Some(aws_service(&base.url)?.1.to_owned())).or(storage.region.clone());
            let service =
                given.service.unwrap_or_else(|| config.kind.signing_name().unwrap_or("execute-api").to_owned());
            Self::Aws(Aws { storage: StorageConfig { region, ..storage.clone() }, service, login: None.into() }.into())
        } else if config.kind == CatalogType::Biglake && !base.headers.contains_key(AUTHORIZATION) {
            Self::Google(Google { storage: storage.clone(), folder: folder.to_owned(), login: None.into() }.into())
        } else {
            Self::Nobody
        })
    }

    pub fn authorize(&self, request: &mut Request) -> Result<()> {
        let token = match self {
            Self::Nobody => return Ok(()),
            Self::Aws(aws) => return aws.sign(request),
            Self::Token(token) => token.clone(),
            Self::OAuth2(oauth2) => oauth2.token()?,
            Self::Google(google) => google.token(&request.url)?,
        };
        let mut header = HeaderValue::from_str(&format!("Bearer {token}"))
            .map_err(|_| Error::transient("the catalog's token has a line break in it").remedy(self.remedy()))?;
        header.set_sensitive(true);
        request.headers.insert(AUTHORIZATION, header);
        request.secrets.push(token);
        Ok(())
    }

    /// Gives up the token of a request that was refused, and says whether another can be had.
    pub fn forget(&self, refused: &Request) -> bool {
        match self {
            Self::OAuth2(oauth2) => drop(oauth2.token.lock().take_if(|(token, _)| refused.secrets.contains(token))),
            Self::Google(google) => drop(google.login.lock().take()),
            Self::Nobody | Self::Token(_) | Self::Aws(_) => return false,
        }
        true
    }

    /// For credentials that the catalog does not take.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Aws(_) => {
                "correct the AWS credentials or the region, in `warehouse.storage` or the `AWS_*` variables"
            }
            Self::Google(_) => "correct `storage.service_account`, or the application default credentials",
            _ => "correct `catalog.token` or `catalog.oauth2`",
        }
    }
}

impl OAuth2 {
    fn new(config: &OAuth2Config, kind: CatalogType, base: &Request) -> Result<Self> {
        let mut own = base.url.clone();
        let is_unity = kind == CatalogType::Unity;
        own.set_path(&if is_unity { "/oidc/v1/token".to_owned() } else { format!("{}/oauth/tokens", own.path()) });
        let url = config.url.as_ref().map_or(Ok(own), parse_url)?;
        // The file's headers are for the catalog's host alone.
        let mut headers = if url.origin() == base.url.origin() { base.headers.clone() } else { HeaderMap::new() };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-www-form-urlencoded"));
        let mut request = Request { method: Method::POST, url, headers, ..base.clone() };
        request.secrets.push(config.client_secret.expose().trim().to_owned());
        let only = config.scope.clone().or(is_unity.then(|| "all-apis".to_owned()));
        let scopes = only.map_or_else(|| USUAL_SCOPES.map(str::to_owned).to_vec(), |scope| vec![scope]).into();
        Ok(Self { config: config.clone(), request, throttle: Throttle::new(None), scopes, token: None.into() })
    }

    fn token(&self) -> Result<String> {
        let mut known = self.token.lock();
        if let Some((token, _)) = known.as_ref().filter(|(_, due)| Instant::now() < *due) {
            return Ok(token.clone());
        }
        let (mut scopes, server) = (self.scopes.lock(), self.request.url.origin().ascii_serialization());
        let mut untried = scopes.len();
        let (reply, asked_at) = loop {
            let form = [
                ("grant_type", "client_credentials"),
                ("client_id", &self.config.client_id),
                ("client_secret", self.config.client_secret.expose().trim()),
                ("scope", &scopes[0]),
            ];
            let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
            let (request, asked_at) = (Request { body: form.into(), ..self.request.clone() }, Instant::now());
            let reply = persist(|| self.throttle.send(&server, || request.send()))?;
            if reply.body["error"] != "invalid_scope" {
                break (reply, asked_at);
            }
            // One that is refused now may be granted later.
            scopes.rotate_left(1);
            untried -= 1;
            if untried == 0 {
                break (reply, asked_at);
            }
        };
        let Some(token) = reply.body["access_token"].as_str().filter(|_| reply.is_success()) else {
            let what = format!("cannot get a token for the catalog from {server}, with the scope `{}`", scopes[0]);
            return Err(Error::transient(format!("{what}: {}", reply.why())).remedy("check `catalog.oauth2`"));
        };
        let lifetime = Duration::from_secs(reply.body["expires_in"].as_u64().unwrap_or(3600).min(86_400));
        *known = Some((token.to_owned(), asked_at + lifetime.mul_f32(0.8)));
        Ok(token.to_owned())
    }
}

impl Aws {
    fn sign(&self, request: &mut Request) -> Result<()> {
        let (login, region) = made_once(&self.login, || storage::aws_login(&self.storage, &request.url))?;
        let credential = credential_of(login, "AWS")?;
        let unsendable = |what: &str| Error::transient(format!("{what} has a space or a strange letter in it"));
        // The signer panics on what cannot go into a header.
        if !credential
            .token
            .iter()
            .chain([&credential.key_id])
            .flat_map(|it| it.bytes())
            .all(|it| it.is_ascii_graphic())
        {
            return Err(unsendable("the AWS access key or its token").remedy("check where the credentials come from"));
        }
        let mut signed = HttpRequest::new(request.body.clone().into());
        let uri = request.url.as_str().parse().map_err(|_| unsendable("the catalog's URL").remedy("check `prefix`"))?;
        (*signed.method_mut(), *signed.uri_mut()) = (request.method.clone(), uri);
        *signed.headers_mut() = std::mem::take(&mut request.headers);
        AwsAuthorizer::new(&credential, &self.service, &region).authorize(&mut signed, None);
        request.headers = signed.into_parts().0.headers;
        // The client sends the same itself, which over HTTP/2 is no header.
        request.headers.remove(HOST);
        request.secrets.extend(credential.token.clone());
        Ok(())
    }
}

impl Google {
    fn token(&self, url: &Url) -> Result<String> {
        let login = made_once(&self.login, || storage::google_login(&self.storage, &self.folder, url))?;
        Ok(credential_of(login, "Google")?.bearer.clone())
    }
}

/// A failure is not kept.
fn made_once<T: Clone>(known: &Mutex<Option<T>>, make: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut known = known.lock();
    let made = known.clone().map_or_else(make, Ok)?;
    Ok(known.insert(made).clone())
}

fn credential_of<T: Send + Sync + 'static>(
    login: Arc<dyn CredentialProvider<Credential = T>>,
    cloud: &str,
) -> Result<Arc<T>> {
    network::wait(async move { login.get_credential().await })?.map_err(|error| {
        Error::transient(format!("cannot log in to {cloud} for the catalog: {}", root_cause(&error)))
            .remedy("check the credentials, in `warehouse.storage` or the cloud's variables")
    })
}
