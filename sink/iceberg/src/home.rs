//! Tells a warehouse that was copied from one that was moved: after a move, the old folder no longer has the pipeline.

use std::fs;
use std::os::unix::fs::MetadataExt;

use alluvia_model::{Error, Home, Result};

use crate::checkpoint::{Head, Wanted};
use crate::format::TableMetadata;
use crate::names::{CHECKPOINT_TABLE, version_hint};
use crate::storage::{self, Address};
use crate::warehouse::Warehouse;

/// A property of the checkpoint table: the folders that the pipeline was relocated from, oldest first.
const FORMER_ROOTS: &str = "alluvia.relocated-from";

fn former_roots(checkpoint: &TableMetadata) -> Vec<String> {
    checkpoint.properties.get(FORMER_ROOTS).and_then(|roots| serde_json::from_str(roots).ok()).unwrap_or_default()
}

pub fn note_former_root(checkpoint: &mut TableMetadata, root: &str) -> Result<()> {
    let mut roots = former_roots(checkpoint);
    roots.push(root.to_owned());
    checkpoint.properties.insert(FORMER_ROOTS.to_owned(), serde_json::to_string(&roots).map_err(Error::bug)?);
    Ok(())
}

impl Warehouse {
    pub fn was_moved_from(&self, location: &str) -> Result<bool> {
        let head = Head::read(self, &|_| false, Wanted::None)?;
        Ok(head.is_some_and(|head| former_roots(&head.metadata).iter().any(|root| root == location)))
    }
}

impl Home for Warehouse {
    fn location(&self) -> String {
        let root = self.root();
        root.canonicalize().unwrap_or(root).to_string_lossy().into_owned()
    }

    fn instance(&self) -> String {
        // Every machine and container that mounts a folder sees the same inode, though not the same device.
        format!("{} {}", self.location(), fs::metadata(self.root()).map_or(0, |folder| folder.ino()))
    }

    fn original(&self, claimed_at: Option<&str>) -> Result<Option<String>> {
        let here = self.location();
        if claimed_at == Some(&here) {
            return Ok(None);
        }
        let Some(head) = Head::read(self, &|_| false, Wanted::None)? else { return Ok(None) };
        let roots = former_roots(&head.metadata);
        // A folder from before the claim has a claim of its own.
        let first = roots.iter().rposition(|root| Some(root.as_str()) == claimed_at).unwrap_or(0);
        Ok(roots.into_iter().skip(first).rev().find(|root| has_pipeline_too(root, &here)))
    }
}

/// A folder that this pipeline's settings do not reach is taken to be gone.
fn has_pipeline_too(root: &str, here: &str) -> bool {
    let identity = |folder| fs::metadata(folder).ok().map(|folder| (folder.dev(), folder.ino()));
    if root == here || identity(root).is_some_and(|there| identity(here) == Some(there)) {
        return false;
    }
    if let Ok(there) = Address::parse(root) {
        if !Address::parse(here).is_ok_and(|here| here.cloud == there.cloud) {
            return false;
        }
        storage::attach(root, here);
    }
    storage::exists(&version_hint(&format!("{root}/{CHECKPOINT_TABLE}")))
}
