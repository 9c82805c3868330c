//! The ways in which buckets let their objects be removed.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use object_store::azure::{AzureAuthorizer, AzureCredentialProvider};
use object_store::client::{HttpClient, HttpRequest, HttpRequestBody};
use object_store::path::Path;
use object_store::{Error, ObjectStore, Result};
use reqwest::{Method, StatusCode};
use url::Url;

use super::REQUESTS;

const ATTEMPTS: u32 = 4;

#[derive(Clone)]
pub enum Remover {
    Client(Arc<dyn ObjectStore>),
    Blobs(Arc<Blobs>),
    /// The service removes what no table needs, and refuses to be asked.
    Service,
}

/// Removes Azure's blobs one by one. The client has only batches, which are requests for the whole container. A
/// signature for one folder does not allow those, and OneLake has no containers of the usual kind.
pub struct Blobs {
    pub http: HttpClient,
    pub endpoint: Url,
    pub account: String,
    pub container: String,
    /// `None` where the transport signs.
    pub credentials: Option<AzureCredentialProvider>,
}

impl Remover {
    /// Tries all of them. An object that is absent counts as removed.
    pub async fn remove(self, keys: Vec<Path>) -> Result<()> {
        let outcomes: Vec<Result<()>> = match self {
            Self::Client(store) => {
                store.delete_stream(stream::iter(keys).map(Ok).boxed()).map(|it| it.map(drop)).collect().await
            }
            Self::Blobs(blobs) => {
                let removals = stream::iter(keys).map(move |key| blobs.clone().remove(key));
                removals.buffer_unordered(REQUESTS).collect().await
            }
            Self::Service => Vec::new(),
        };
        outcomes.into_iter().filter(|outcome| !matches!(outcome, Err(Error::NotFound { .. }))).collect()
    }
}

fn failed(why: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "Azure", source: why.into() }
}

impl Blobs {
    async fn remove(self: Arc<Self>, key: Path) -> Result<()> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            let status = self.http.execute(self.request(&key).await?).await.map(|response| response.status());
            let may_pass = |status: &StatusCode| status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS;
            if attempt == ATTEMPTS || status.as_ref().is_ok_and(|status| !may_pass(status)) {
                let status = status.map_err(failed)?;
                let is_gone = status.is_success() || status == StatusCode::NOT_FOUND;
                return if is_gone { Ok(()) } else { Err(failed(status.to_string())) };
            }
            tokio::time::sleep(Duration::from_millis(100 << attempt)).await;
        }
    }

    async fn request(&self, key: &Path) -> Result<HttpRequest> {
        let mut url = self.endpoint.clone();
        let parts = [self.container.as_str()].into_iter().chain(key.as_ref().split('/'));
        url.path_segments_mut().map_err(|()| failed("the endpoint has no path"))?.pop_if_empty().extend(parts);
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = Method::DELETE;
        *request.uri_mut() = url.as_str().parse().map_err(|_| failed("the name cannot be sent"))?;
        if let Some(credentials) = &self.credentials {
            AzureAuthorizer::new(&*credentials.get_credential().await?, &self.account).authorize(&mut request);
        }
        Ok(request)
    }
}
