//! What every request to an object store passes through.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use alluvia_model::Error;
use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    SpawnedReqwestConnector,
};
use object_store::{ClientOptions, HeaderValue};
use parking_lot::Mutex;
use reqwest::Method;
use tokio::runtime::Handle;

use super::delegation::Signer;

/// By their options. A catalog may give each table a bucket or credentials of its own, and all share the connections.
pub type Pools = Arc<Mutex<HashMap<String, HttpClient>>>;

#[derive(Clone, Debug)]
pub struct Transport {
    pub runtime: Handle,
    pub pools: Pools,
    /// The Cloud KMS key of new objects, which object_store has no setting for.
    pub google_key: Option<HeaderValue>,
    /// For a client that does not sign.
    pub signer: Option<Signer>,
}

#[derive(Debug)]
struct Service {
    client: HttpClient,
    google_key: Option<HeaderValue>,
    signer: Option<Signer>,
}

/// Carries the catalog's error through object_store.
#[derive(Debug)]
pub struct NoCredentials(pub Error);

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let (mut pools, name) = (self.pools.lock(), format!("{options:?}"));
        let connect = || SpawnedReqwestConnector::new(self.runtime.clone()).connect(options);
        let client = pools.get(&name).cloned().map_or_else(connect, Ok)?;
        pools.insert(name, client.clone());
        Ok(HttpClient::new(Service { client, google_key: self.google_key.clone(), signer: self.signer.clone() }))
    }
}

impl Service {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let response = self.client.execute(request).await?;
        if response.status().is_success() {
            return Ok(response);
        }
        // A refusal may echo the request, with its session token and its encryption key. Only its code is kept.
        let (head, body) = response.into_parts();
        let code = error_code(&String::from_utf8_lossy(&body.bytes().await?)).unwrap_or_default().to_owned();
        Ok(HttpResponse::from_parts(head, code.into()))
    }
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let query = request.uri().query().unwrap_or_default();
        let begins_object = match *request.method() {
            Method::PUT => query.is_empty(),
            Method::POST => query.starts_with("uploads"),
            _ => false,
        };
        if let Some(key) = self.google_key.clone().filter(|_| begins_object) {
            request.headers_mut().insert("x-goog-encryption-kms-key-name", key);
        }
        let Some(signer) = &self.signer else { return self.send(request).await };
        let unsigned = |error| HttpError::new(HttpErrorKind::Unknown, NoCredentials(error));
        let mut first = request.clone();
        let used = signer.sign(&mut first, None).await.map_err(unsigned)?;
        let response = self.send(first).await?;
        // S3 answers an expired token with 400.
        if !matches!(response.status().as_u16(), 400 | 401 | 403) {
            return Ok(response);
        }
        signer.sign(&mut request, Some(used)).await.map_err(unsigned)?;
        self.send(request).await
    }
}

impl Display for NoCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.cause.what)
    }
}

impl std::error::Error for NoCredentials {}

pub fn error_code(body: &str) -> Option<&str> {
    let code = body.split_once("<Code>")?.1.split_once("</Code>")?.0;
    Some(code).filter(|code| code.len() <= 64)
}
