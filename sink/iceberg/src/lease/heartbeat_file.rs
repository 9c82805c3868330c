//! A holder writes a file in the warehouse again and again, where the catalog has no cheap place for that.
//!
//! It also keeps a file locked in its machine's temporary folder. A process on that machine sees by it that the holder
//! was killed, and need not wait.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use alluvia_model::Result;
use serde_json::Value;

use super::locked_file::{if_locked, lock};
use super::presence::{Presence, Pulse, id_of, is_fresh, time_in};
use crate::catalog::Grant;
use crate::names::{STRICT_SUFFIX, lease_folder};
use crate::storage;

/// Under the folder that has Alluvia's own files.
pub struct HeartbeatFile(pub String);

impl HeartbeatFile {
    fn places(&self, grant: &Grant) -> (String, PathBuf) {
        let id = id_of(&self.0, grant);
        let witness = std::env::temp_dir().join(format!("alluvia-lease-{id:x}"));
        (format!("{}/holder-{}-{id:x}{STRICT_SUFFIX}", lease_folder(&self.0), grant.token), witness)
    }

    fn look_at(&self, grant: &Grant, is_alive: impl FnOnce(SystemTime) -> Result<bool>) -> Result<Option<Value>> {
        let (location, witness) = self.places(grant);
        if matches!(if_locked(&witness), Ok(None)) {
            return Ok(None);
        }
        let Some((note, written_at)) = storage::find(&location)? else { return Ok(None) };
        Ok(is_alive(written_at)?.then(|| serde_json::from_slice(&note).unwrap_or_default()))
    }

    fn is_fresh_in_storage(&self, written_at: SystemTime) -> Result<bool> {
        Ok(is_fresh(written_at, time_in(&lease_folder(&self.0))?))
    }
}

impl Presence for HeartbeatFile {
    fn heartbeat(&self) -> Duration {
        Duration::from_secs(2)
    }

    fn look(&self, grant: &Grant) -> Result<Option<Value>> {
        // A reader may have no right to write the probe.
        self.look_at(grant, |at| Ok(is_fresh(at, SystemTime::now()) || self.is_fresh_in_storage(at).unwrap_or(false)))
    }

    /// By the store's clock alone, or a standby whose own runs ahead would take over from a healthy holder.
    fn has_ended(&self, grant: &Grant) -> Result<bool> {
        Ok(self.look_at(grant, |at| self.is_fresh_in_storage(at))?.is_none())
    }

    fn claim(&self, grant: &Grant) -> Result<Option<Pulse>> {
        let (location, witness) = self.places(grant);
        // Without it, a successor only waits longer.
        let (witness, mut last) = (lock(&witness).ok(), Value::Null.to_string());
        let mut pulse: Pulse = Box::new(move |note| {
            let _locked = &witness;
            if let Some(note) = note {
                last = note.to_string();
            }
            storage::replace(&location, last.as_bytes())
        });
        pulse(None).inspect_err(|_| storage::remove(&self.places(grant).1.to_string_lossy()))?;
        Ok(Some(pulse))
    }

    fn forget(&self, grant: &Grant) {
        let (location, witness) = self.places(grant);
        // The witness stays if the file does, and then tells that it is stale.
        match storage::remove_now(&location) {
            Ok(()) => storage::remove(&witness.to_string_lossy()),
            Err(error) => tracing::debug!(%error, "cannot remove a holder's file"),
        }
    }
}
