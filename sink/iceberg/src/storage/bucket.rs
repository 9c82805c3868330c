//! Files in object storage, which behave as on a disk: a write returns at once, and [`Object::uploaded`] waits for it.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use alluvia_model::{Error, Result, root_cause};
use bytes::Bytes;
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::address::{Address, Cloud};
use super::clouds::Client;
use super::damaged;
use super::profile::LOGIN_FAILED;
use super::removal::Remover;
use super::transport::NoCredentials;
use super::upload::{Outcome, UPLOADS, UploadBudget};
use crate::network;

/// S3 removes at most this many objects in one request.
const REMOVED_AT_ONCE: usize = 1000;
const SETTLING_PATIENCE: Duration = Duration::from_secs(30);
/// Google throttles writes to one name that come faster.
const GOOGLE_WRITE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    pub(super) budget: Arc<UploadBudget>,
    remover: Remover,
    removals: mpsc::UnboundedSender<Removal>,
    is_vended: bool,
    is_managed: bool,
    /// On Google, the names that were put lately, and when.
    written: Option<Mutex<HashMap<Path, Instant>>>,
}

enum Removal {
    File(Path, Option<Outcome>),
    /// Dropped when all before it are done.
    Mark(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Object {
    pub bucket: Arc<Bucket>,
    pub key: Path,
    pub location: String,
}

/// Bytes of an object, and what is known of all of it.
pub struct Piece {
    pub bytes: Bytes,
    pub length: u64,
    /// The time is by the store's clock.
    pub written_at: SystemTime,
}

impl Bucket {
    pub(super) fn new(address: &Address, client: Client, budget: Arc<UploadBudget>) -> Result<Self> {
        let Client { store, remover, is_vended } = client;
        let (removals, asked) = mpsc::unbounded_channel();
        network::runtime()?.spawn(remove_in_batches(remover.clone(), asked));
        let written = (address.cloud == Cloud::Google).then(Mutex::default);
        Ok(Self { store, budget, remover, removals, is_vended, is_managed: address.is_managed(), written })
    }

    pub fn settle(&self) {
        let (mark, reached) = oneshot::channel();
        if self.removals.send(Removal::Mark(mark)).is_ok() {
            // What is not removed by then is left for a later cleanup.
            let _ = network::wait(async { tokio::time::timeout(SETTLING_PATIENCE, reached).await });
        }
    }
}

async fn remove_in_batches(remover: Remover, mut asked: mpsc::UnboundedReceiver<Removal>) {
    let mut batch = Vec::new();
    while asked.recv_many(&mut batch, REMOVED_AT_ONCE).await > 0 {
        let (mut keys, mut marks) = (Vec::new(), Vec::new());
        for removal in batch.drain(..) {
            match removal {
                Removal::Mark(mark) => marks.push(mark),
                Removal::File(key, upload) => {
                    // Wait for the upload, or it would bring the file back.
                    if let Some(upload) = upload {
                        let _ = upload.await;
                    }
                    keys.push(key);
                }
            }
        }
        if let Err(error) = remover.clone().remove(keys).await {
            tracing::warn!(error = root_cause(&error), "cannot remove files");
        }
    }
}

impl Object {
    fn request<T: Send + 'static, F: Future<Output = object_store::Result<T>> + Send + 'static>(
        &self,
        send: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<object_store::Result<T>> {
        network::wait(send(self.bucket.store.clone(), self.key.clone()))
    }

    /// Waits until what this process wrote here is stored.
    pub fn uploaded(&self) -> Result<()> {
        let upload = UPLOADS.lock().get(&self.location).cloned();
        upload.map_or(Ok(()), |upload| network::wait(upload)?)
    }

    /// The range, or as much of it as there is, or all of the object. `None` if there is no such object.
    pub fn find(&self, range: Option<Range<u64>>) -> Result<Option<Piece>> {
        self.uploaded()?;
        let piece = self.request(|store, key| async move {
            let found = store.get_opts(&key, GetOptions::new().with_range(range)).await?;
            let (length, written_at) = (found.meta.size, found.meta.last_modified.into());
            Ok(Piece { bytes: found.bytes().await?, length, written_at })
        })?;
        match piece {
            Err(error @ object_store::Error::NotFound { .. }) if !is_about_bucket(&root_cause(&error)) => Ok(None),
            piece => piece.map(Some).map_err(|error| self.failed("read", &error)),
        }
    }

    pub fn get(&self, range: Option<Range<u64>>) -> Result<Piece> {
        self.find(range)?.ok_or_else(|| damaged(&self.location, "there is no such object"))
    }

    pub fn put(&self, bytes: &[u8]) -> Result<()> {
        let last_put = self.bucket.written.as_ref().and_then(|written| written.lock().get(&self.key).copied());
        std::thread::sleep(last_put.map_or(Duration::ZERO, |at| GOOGLE_WRITE_INTERVAL.saturating_sub(at.elapsed())));
        let bytes = Bytes::copy_from_slice(bytes);
        let put = self.request(|store, key| async move { store.put(&key, bytes.into()).await })?;
        if let Some(mut written) = self.bucket.written.as_ref().map(Mutex::lock) {
            written.retain(|_, at| at.elapsed() < GOOGLE_WRITE_INTERVAL);
            written.insert(self.key.clone(), Instant::now());
        }
        put.map(drop).map_err(|error| self.failed("write", &error))
    }

    /// The names of the objects and the folders in this folder.
    pub fn list(&self) -> Result<Vec<String>> {
        if self.bucket.is_managed {
            return Ok(Vec::new());
        }
        let listed = self.request(|store, key| async move { store.list_with_delimiter(Some(&key)).await })?;
        let listed = listed.map_err(|error| self.failed("list", &error))?;
        let keys = listed.objects.iter().map(|object| &object.location).chain(&listed.common_prefixes);
        Ok(keys.filter(|key| **key != self.key).filter_map(Path::filename).map(str::to_owned).collect())
    }

    pub fn remove(self) {
        let upload = UPLOADS.lock().remove(&self.location);
        // The task that receives it lives as long as the bucket.
        let _ = self.bucket.removals.send(Removal::File(self.key, upload));
    }

    pub fn remove_now(&self) -> Result<()> {
        let removed = network::wait(self.bucket.remover.clone().remove(vec![self.key.clone()]))?;
        removed.map_err(|error| self.failed("remove", &error))
    }

    /// Credentials and buckets are mended outside the pipeline, which meanwhile keeps trying.
    pub(super) fn failed(&self, doing: &str, error: &object_store::Error) -> Error {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        if let Some(NoCredentials(error)) = causes.last().and_then(|cause| cause.downcast_ref()) {
            return error.clone();
        }
        let why = root_cause(error);
        let why = why.trim_start_matches("Server returned non-2xx status code: ").trim_end_matches([':', ' ']);
        let remedy = if why.starts_with(LOGIN_FAILED) {
            "correct the profile, or run `aws sso login` if it uses SSO"
        } else if is_about_bucket(why) {
            "create the bucket, or correct `warehouse.location`"
        } else if self.bucket.is_vended && (why.starts_with("401") || why.starts_with("403")) {
            "let the catalog's login read and write this table's data, and the catalog's own role use the bucket"
        } else if why.contains("AccessDenied") {
            "let these credentials list, read, write and delete under `location`; in a table bucket, `location` must be the bucket itself"
        } else if why.starts_with("401") || why.starts_with("403") {
            "correct the credentials, in `warehouse.storage` or the cloud's variables"
        } else if why.contains("region") || why.contains("AuthorizationHeaderMalformed") {
            "set `warehouse.storage.region` to the bucket's region"
        } else {
            "check `warehouse.storage`, the credentials, the network and the health of the service"
        };
        Error::transient(format!("cannot {doing} {}: {why}", self.location)).remedy(remedy)
    }
}

fn is_about_bucket(why: &str) -> bool {
    why.contains("NoSuchBucket") || why.contains("ContainerNotFound")
}
