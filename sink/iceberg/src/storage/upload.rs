//! Writes an object in the background: in one request if it is small, and else in parts as they fill.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

use alluvia_model::{Error, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use object_store::{MultipartUpload, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use super::bucket::Object;
use crate::network;

/// The least that S3 takes. Some stores want all parts but the last of one size.
const PART_BYTES: usize = 5 << 20;
/// Writers wait while so much is on its way to one bucket.
pub const IN_FLIGHT_BYTES: usize = 32 << 20;
/// So many go up at once. A commit writes six for each table that it changes.
const SMALL_FILES: usize = 192;

pub type Outcome = Shared<BoxFuture<'static, Result<()>>>;

/// By location, those that are running, and those that failed until their file is removed.
pub static UPLOADS: Mutex<BTreeMap<String, Outcome>> = Mutex::new(BTreeMap::new());

/// Dropping it sends the rest.
pub struct Upload {
    buffer: Vec<u8>,
    parts: mpsc::UnboundedSender<Part>,
    budget: Arc<Semaphore>,
    outcome: Outcome,
}

struct Part {
    bytes: Vec<u8>,
    is_last: bool,
    share: OwnedSemaphorePermit,
}

impl Upload {
    pub fn start(object: Object) -> Result<Self> {
        let (parts, received) = mpsc::unbounded_channel();
        let (budget, location) = (object.bucket.budget.clone(), object.location.clone());
        let task = network::runtime()?.spawn(async move {
            let is_whole = send(&object, received).await.map_err(|error| object.failed("write", &error))?;
            if !is_whole {
                return Err(Error::bug("an upload has no end"));
            }
            UPLOADS.lock().remove(&object.location);
            Ok(())
        });
        let outcome = task.map(|ended| ended.map_err(Error::bug)?).boxed().shared();
        UPLOADS.lock().insert(location, outcome.clone());
        Ok(Self { buffer: Vec::new(), parts, budget, outcome })
    }

    fn hand_over(&self, bytes: Vec<u8>, is_last: bool) -> Result<()> {
        // A small file counts as a share of the requests.
        let cost = bytes.len().max(IN_FLIGHT_BYTES / SMALL_FILES) as u32;
        let share = network::wait(self.budget.clone().acquire_many_owned(cost))?.map_err(Error::bug)?;
        self.parts.send(Part { bytes, is_last, share }).or_else(|_| network::wait(self.outcome.clone())?)
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.buffer.len() == PART_BYTES && !bytes.is_empty() {
            let full = std::mem::replace(&mut self.buffer, Vec::with_capacity(PART_BYTES));
            self.hand_over(full, false).map_err(|error| io::Error::other(error.cause.what))?;
        }
        let taken = bytes.len().min(PART_BYTES - self.buffer.len());
        self.buffer.extend(&bytes[..taken]);
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let rest = std::mem::take(&mut self.buffer);
        // A failure shows in the outcome.
        let _ = self.hand_over(rest, true);
    }
}

/// Says whether the last part came.
async fn send(object: &Object, mut parts: mpsc::UnboundedReceiver<Part>) -> object_store::Result<bool> {
    let Some(first) = parts.recv().await else { return Ok(false) };
    let store = &object.bucket.store;
    if first.is_last {
        return store.put(&object.key, first.bytes.into()).await.map(|_| true);
    }
    let mut upload = store.put_multipart(&object.key).await?;
    let sent = send_parts(upload.as_mut(), first, parts).await;
    if !matches!(sent, Ok(true)) {
        // Parts that stay are for the bucket's lifecycle rule.
        let _ = upload.abort().await;
    }
    sent
}

async fn send_parts(
    upload: &mut dyn MultipartUpload,
    first: Part,
    mut parts: mpsc::UnboundedReceiver<Part>,
) -> object_store::Result<bool> {
    let (mut running, mut next) = (JoinSet::new(), Some(first));
    while let Some(Part { bytes, is_last, share }) = next {
        running.spawn(upload.put_part(bytes.into()).inspect(move |_| drop(share)));
        while let Some(sent) = if is_last { running.join_next().await } else { running.try_join_next() } {
            sent??;
        }
        if is_last {
            return upload.complete().await.map(|_| true);
        }
        next = parts.recv().await;
    }
    Ok(false)
}
