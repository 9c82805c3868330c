//! Finding out whether all that a table has in the warehouse can be read, before a copy builds on it.

use std::time::{Duration, Instant};

use alluvia_iceberg::{Checkpoint, TableVersion, Warehouse};
use alluvia_model::{ErrorKind, Result, TableId};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::lane::environment::Environment;
use crate::runtime::Runtime;

/// A checkpoint names every table, so the copies that end within this time share one.
const SHARED_FOR: Duration = Duration::from_secs(10);

pub struct Examiner {
    warehouse: Warehouse,
    runtime: Runtime,
    recent: Mutex<Option<(Instant, Checkpoint)>>,
}

impl Examiner {
    pub fn new(env: &Environment) -> Self {
        Self { warehouse: env.warehouse.clone(), runtime: env.runtime.clone(), recent: Mutex::default() }
    }

    /// For when no table is being copied.
    pub fn rest(&self) {
        self.recent.try_lock().into_iter().for_each(|mut recent| *recent = None);
    }

    /// Reads these tables' data files, and their manifests and delete files as readers find them.
    pub fn is_sound(&self, tables: &[(String, TableId, TableVersion)], cancel: &CancellationToken) -> Result<bool> {
        let Some(checkpoint) = self.checkpoint()? else { return Ok(false) };
        for (name, id, version) in tables {
            let published = checkpoint.member(name, *id).and_then(|table| table.files());
            match published.and_then(|files| files.iter().try_for_each(|file| file.deleted().map(drop))) {
                Err(error) if error.kind == ErrorKind::Transient => return Err(error),
                Err(_) => return Ok(false),
                Ok(()) => {}
            }
            for is_intact in version.examine() {
                if cancel.is_cancelled() || !is_intact? {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        let mut recent = self.recent.lock();
        if recent.as_ref().is_none_or(|(read_at, _)| *read_at + SHARED_FOR < self.runtime.instant()) {
            *recent = self.warehouse.checkpoint()?.map(|checkpoint| (self.runtime.instant(), checkpoint));
        }
        Ok(recent.as_ref().map(|(_, checkpoint)| checkpoint.clone()))
    }
}
