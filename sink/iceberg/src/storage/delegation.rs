//! Reaching a table's files with the credentials that its catalog vends.
//!
//! The catalog is asked when the first file is wanted. Credentials that are in use are renewed in the background, well
//! before they expire; those of an idle table lapse, and its next request waits for new ones. Each attempt of a request
//! is signed as it is sent, and one that is refused goes again with new credentials. So neither a wrong clock nor an
//! expiry that the catalog does not tell stops a pipeline.

use std::collections::HashMap;
use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use alluvia_model::{Error, Result};
use object_store::client::HttpRequest;
use parking_lot::Mutex;

use super::address::{Address, Cloud};
use super::bucket::Bucket;
use super::vended::{Scope, Vended};
use crate::network;

/// For credentials that come with no expiry. AWS gives none that last less.
const USUAL_LIFETIME: Duration = Duration::from_secs(900);
const LONGEST_LIFETIME: Duration = Duration::from_secs(86_400);
/// By a clock that is ahead, credentials have expired when they arrive.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(2);
const RENEW_BEFORE: Duration = Duration::from_secs(300);
const STOP_BEFORE: Duration = Duration::from_secs(60);
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);
/// All the requests that waited for one renewal share its failure.
const FAILURE_KEPT: Duration = Duration::from_secs(1);

/// One table of a catalog.
pub trait Vendor: Send + Sync {
    /// It blocks.
    fn vend(&self) -> Result<Vended>;

    /// Whether the credentials have come over plain HTTP already.
    fn is_plain_http(&self) -> bool;
}

pub struct Delegation {
    pub table: String,
    renewal: Arc<Renewal>,
    /// By the cloud, the bucket and the prefix.
    buckets: Mutex<HashMap<(Cloud, String, String), Arc<Bucket>>>,
}

struct Renewal {
    vendor: Box<dyn Vendor>,
    held: Mutex<Option<Held>>,
    /// The last failure. It is locked while the catalog is asked.
    asking: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

struct Held {
    vended: Arc<Vended>,
    renew_at: Instant,
    use_until: Instant,
}

/// Signs the requests for the files of one prefix.
#[derive(Clone)]
pub struct Signer {
    renewal: Arc<Renewal>,
    /// One of those files.
    file: Address,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

fn not_vended(file: &Address) -> Error {
    Error::transient(format!("the catalog vends no credentials for {file}"))
        .remedy("turn credential vending on in the catalog, or set `catalog.vended_credentials: false`")
}

impl Delegation {
    pub fn new(table: String, vendor: Box<dyn Vendor>) -> Self {
        let renewal = Renewal { vendor, held: Mutex::default(), asking: Default::default() }.into();
        Self { table, renewal, buckets: Mutex::default() }
    }

    /// Whether the catalog has named this file's folder as one of the table's.
    pub fn names(&self, file: &Address) -> bool {
        self.renewal.last().is_some_and(|vended| vended.names(file))
    }

    pub fn bucket(&self, file: &Address, connect: impl FnOnce(Signer) -> Result<Bucket>) -> Result<Arc<Bucket>> {
        let vended = match self.renewal.last() {
            Some(vended) if vended.scope(file).is_some() => vended,
            stale => network::wait(self.renewal.clone().replace(stale))??,
        };
        let Scope { prefix, endpoint, region, .. } = vended.scope(file).ok_or_else(|| not_vended(file))?;
        let (mut buckets, name) = (self.buckets.lock(), (file.cloud.clone(), file.bucket.clone(), prefix.to_owned()));
        if let Some(bucket) = buckets.get(&name) {
            return Ok(bucket.clone());
        }
        let (region, endpoint) = (region.map(str::to_owned), endpoint.map(str::to_owned));
        let bucket = Arc::new(connect(Signer { renewal: self.renewal.clone(), file: file.clone(), region, endpoint })?);
        buckets.insert(name, bucket.clone());
        Ok(bucket)
    }

    pub fn buckets(&self) -> Vec<Arc<Bucket>> {
        self.buckets.lock().values().cloned().collect()
    }
}

impl Held {
    fn new(vended: Vended, time: SystemTime, now: Instant) -> Self {
        let lifetime = vended.expires_at().map_or(USUAL_LIFETIME, |end| end.duration_since(time).unwrap_or_default());
        let lifetime = lifetime.clamp(SHORTEST_LIFETIME, LONGEST_LIFETIME);
        let before_end = |most: Duration, share: u32| now + lifetime - most.min(lifetime / share);
        Self { vended: vended.into(), renew_at: before_end(RENEW_BEFORE, 2), use_until: before_end(STOP_BEFORE, 4) }
    }

    /// Whether a renewal should begin. If it fails, another is due after a pause.
    fn take_due(&mut self, now: Instant) -> bool {
        let is_due = now >= self.renew_at;
        if is_due {
            self.renew_at = now + RENEWAL_PAUSE;
        }
        is_due
    }
}

impl Renewal {
    fn last(&self) -> Option<Arc<Vended>> {
        self.held.lock().as_ref().map(|held| held.vended.clone())
    }

    async fn current(self: Arc<Self>) -> Result<Arc<Vended>> {
        let now = Instant::now();
        let held = self.held.lock().as_mut().map(|it| (it.vended.clone(), now < it.use_until, it.take_due(now)));
        let Some((vended, true, is_due)) = held else { return self.replace(held.map(|(stale, ..)| stale)).await };
        if is_due {
            let renewed = self.replace(Some(vended.clone()));
            network::runtime()?.spawn(async move {
                if let Err(error) = renewed.await {
                    tracing::warn!(%error, "cannot renew the vended credentials, which expire soon");
                }
            });
        }
        Ok(vended)
    }

    /// Asks the catalog, unless another request has had these replaced meanwhile.
    async fn replace(self: Arc<Self>, stale: Option<Arc<Vended>>) -> Result<Arc<Vended>> {
        let mut failure = self.asking.lock().await;
        if let Some(newer) = self.last().filter(|last| stale.is_none_or(|stale| !Arc::ptr_eq(&stale, last))) {
            return Ok(newer);
        }
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| at.elapsed() < FAILURE_KEPT) {
            return Err(error.clone());
        }
        let asker = self.clone();
        let answer = network::runtime()?.spawn_blocking(move || asker.vendor.vend()).await.map_err(Error::bug)?;
        let vended = answer.inspect_err(|error| *failure = Some((Instant::now(), error.clone())))?;
        Ok(self.held.lock().insert(Held::new(vended, SystemTime::now(), Instant::now())).vended.clone())
    }
}

impl Signer {
    pub fn is_plain_http(&self) -> bool {
        self.renewal.vendor.is_plain_http()
    }

    /// Returns the credentials that it took, which are not those that were `refused`.
    pub async fn sign(&self, request: &mut HttpRequest, refused: Option<Arc<Vended>>) -> Result<Arc<Vended>> {
        let renewal = self.renewal.clone();
        let vended = if refused.is_some() { renewal.replace(refused).await? } else { renewal.current().await? };
        let scope = vended.scope(&self.file).ok_or_else(|| not_vended(&self.file))?;
        scope.credential.sign(request, self.region.as_deref().unwrap_or_default());
        Ok(vended)
    }
}

impl Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("vended credentials")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::storage::Whereabouts;

    #[test]
    fn credentials_are_renewed_and_put_aside_before_they_expire() {
        let (time, now) = (SystemTime::UNIX_EPOCH + Duration::from_secs(1000), Instant::now());
        for (expiry, renew_at, use_until) in [
            (json!({ "s3.session-token-expires-at-ms": "4600000" }), 3300, 3540),
            (json!({ "adls.sas-token-expires-at-ms.a": "1040000", "expiration-time": 4600000 }), 20, 30),
            (json!({ "gcs.oauth2.token-expires-at": "5" }), 1, 1),
            (json!({}), 600, 840),
        ] {
            let mut held = Held::new(Vended::new(&json!({ "config": expiry }), Whereabouts::default()), time, now);
            assert_eq!([held.renew_at, held.use_until].map(|at| (at - now).as_secs()), [renew_at, use_until]);
            let due = [0, renew_at, renew_at + 9, renew_at + 10].map(|at| held.take_due(now + Duration::from_secs(at)));
            assert_eq!(due, [false, true, false, true]);
        }
    }
}
