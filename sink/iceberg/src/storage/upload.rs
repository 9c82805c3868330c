//! Writes an object in the background: in one request if it is small, and else in parts as they fill.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use alluvia_model::{Error, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::task::JoinSet;

use super::bucket::Object;
use crate::network;

/// The least that S3 takes. Some stores want all parts but the last of one size.
const PART_BYTES: usize = 5 << 20;
/// More on its way would not be faster.
const MAX_IN_FLIGHT_BYTES: usize = 32 << 20;
/// About how many files are written at once.
const OPEN_FILES: usize = 6;
/// So many go up at once. A commit writes six for each table that it changes.
const SMALL_FILES: usize = 192;

pub type Outcome = Shared<BoxFuture<'static, Result<()>>>;

/// By location, those that are running, and those that failed until their file is removed.
pub static UPLOADS: Mutex<BTreeMap<String, Outcome>> = Mutex::new(BTreeMap::new());

/// The memory of the uploads with one set of settings: as much for the parts on their way as for those that are filling.
pub struct UploadBudget {
    /// It has a permit for each of [`MAX_IN_FLIGHT_BYTES`]. Where fewer bytes are allowed, each costs more.
    permits: Arc<Semaphore>,
    in_flight_bytes: AtomicUsize,
}

impl Default for UploadBudget {
    fn default() -> Self {
        Self { permits: Semaphore::new(MAX_IN_FLIGHT_BYTES).into(), in_flight_bytes: MAX_IN_FLIGHT_BYTES.into() }
    }
}

impl UploadBudget {
    pub fn limit(&self, bytes: usize) {
        self.in_flight_bytes.fetch_min((bytes / 2).max(1), Ordering::Relaxed);
    }

    /// A small file counts as a share of the requests, and a part that is over the budget goes alone.
    fn cost(&self, bytes: usize) -> u32 {
        let cost = bytes * MAX_IN_FLIGHT_BYTES / self.in_flight_bytes.load(Ordering::Relaxed);
        cost.clamp(MAX_IN_FLIGHT_BYTES / SMALL_FILES, MAX_IN_FLIGHT_BYTES) as u32
    }

    fn new_part(&self) -> FillingPart {
        let max_held = (self.in_flight_bytes.load(Ordering::Relaxed) / OPEN_FILES).min(PART_BYTES);
        FillingPart { max_held, ..FillingPart::default() }
    }
}

/// Its start is in memory, and the rest in a temporary file until the part may go.
#[derive(Default)]
struct FillingPart {
    held: Vec<u8>,
    max_held: usize,
    rest: Option<File>,
    length: usize,
}

impl FillingPart {
    /// Takes at least a byte of those given, unless the part is full.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_held = self.length < self.max_held;
        let bytes = &bytes[..bytes.len().min(if is_held { self.max_held } else { PART_BYTES } - self.length)];
        match &mut self.rest {
            _ if is_held || bytes.is_empty() => self.held.extend(bytes),
            Some(file) => file.write_all(bytes)?,
            none => none.insert(tempfile::tempfile()?).write_all(bytes)?,
        }
        self.length += bytes.len();
        Ok(bytes.len())
    }

    fn into_bytes(self) -> io::Result<Vec<u8>> {
        let (start, mut bytes) = (self.held.len(), self.held);
        bytes.resize(self.length, 0);
        self.rest.map_or(Ok(()), |file| file.read_exact_at(&mut bytes[start..], 0))?;
        Ok(bytes)
    }
}

/// Dropping it sends the rest.
pub struct Upload {
    part: FillingPart,
    parts: mpsc::UnboundedSender<Part>,
    budget: Arc<UploadBudget>,
    outcome: Outcome,
}

struct Part {
    /// An error ends the upload, so that no object lacks a part.
    bytes: Result<Vec<u8>>,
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
        Ok(Self { part: budget.new_part(), parts, budget, outcome })
    }

    fn hand_over(&mut self, is_last: bool) -> Result<()> {
        let cost = self.budget.cost(self.part.length);
        let share = network::wait(self.budget.permits.clone().acquire_many_owned(cost))?.map_err(Error::bug)?;
        let bytes = std::mem::replace(&mut self.part, self.budget.new_part()).into_bytes().map_err(unusable_folder);
        self.parts.send(Part { bytes, is_last, share }).or_else(|_| network::wait(self.outcome.clone())?)
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.part.length == PART_BYTES && !bytes.is_empty() {
            self.hand_over(false).map_err(|error| io::Error::other(error.cause.what))?;
        }
        self.part.write(bytes).map_err(|error| io::Error::other(unusable_folder(error).cause.what))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // A failure shows in the outcome.
        let _ = self.hand_over(true);
    }
}

fn unusable_folder(error: io::Error) -> Error {
    super::failed("use a temporary file in", std::env::temp_dir().display(), error)
}

fn or_abandon(bytes: Result<Vec<u8>>) -> object_store::Result<PutPayload> {
    bytes.map(Into::into).map_err(|error| object_store::Error::Generic { store: "upload", source: error.into() })
}

/// Says whether the last part came.
async fn send(object: &Object, mut parts: mpsc::UnboundedReceiver<Part>) -> object_store::Result<bool> {
    let Some(first) = parts.recv().await else { return Ok(false) };
    let store = &object.bucket.store;
    if first.is_last {
        return store.put(&object.key, or_abandon(first.bytes)?).await.map(|_| true);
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
        running.spawn(upload.put_part(or_abandon(bytes)?).inspect(move |_| drop(share)));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_a_small_budget_a_part_fills_on_disk_and_goes_alone() {
        let (usual, small) =
            (UploadBudget::default(), UploadBudget { in_flight_bytes: (3 << 20).into(), ..Default::default() });
        let bytes: Vec<u8> = (0..=250).collect::<Vec<_>>().repeat(PART_BYTES / 250);
        for (budget, held, cost) in [(usual, PART_BYTES, PART_BYTES), (small, 1 << 19, MAX_IN_FLIGHT_BYTES)] {
            let mut part = budget.new_part();
            while part.write(&bytes[part.length..bytes.len().min(part.length + 70_001)]).unwrap() > 0 {}
            assert_eq!((part.held.len(), budget.cost(part.length) as usize), (held, cost));
            assert!(part.into_bytes().unwrap() == bytes[..PART_BYTES]);
        }
    }
}
