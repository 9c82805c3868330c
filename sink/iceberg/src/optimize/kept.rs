//! The storage that time travel keeps: the files that only a table's earlier snapshots have.
//!
//! Each sweep counts them in the manifests, so a restart forgets nothing. In between, each rewrite adds its inputs.

use std::collections::HashMap;
use std::sync::Arc;

use alluvia_model::TableId;

use crate::names::Folder;

/// Bytes in one folder. A merged table's data files are counted for their members.
pub type ByMember = HashMap<Option<TableId>, u64>;

#[derive(Default)]
pub struct Kept(HashMap<Arc<str>, ByMember>);

impl Kept {
    pub fn of(&self, folder: &Folder) -> u64 {
        self.0.get(&folder.location).and_then(|members| members.get(&folder.member)).copied().unwrap_or_default()
    }

    pub fn set(&mut self, folder: &Folder, bytes: ByMember) {
        self.0.insert(folder.location.clone(), bytes);
    }

    pub fn add(&mut self, folder: &Folder, bytes: u64) {
        *self.0.entry(folder.location.clone()).or_default().entry(folder.member).or_default() += bytes;
    }

    /// Takes the counts of a sweep, to which it adds the rewrites that no snapshot had yet.
    pub fn recount(&mut self, mut counted: Self, unpublished: &[(Folder, u64)]) {
        for (folder, bytes) in unpublished {
            if counted.0.contains_key(&folder.location) {
                counted.add(folder, *bytes);
            }
        }
        self.0.extend(counted.0);
    }
}
