//! Which rows of which files lie between two snapshots.

use std::collections::{HashMap, HashSet};

use alluvia_model::{Batches, Result};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::format::{Snapshot, TableMetadata};
use crate::view::{FileView, TableView};

/// A rewrite of fewer rows is read rather than stepped over, which takes reading two more sets of manifests.
const FEW_REWRITTEN_ROWS: u64 = 4096;

/// A step from one snapshot, or from no rows at all, to another.
pub type Leg = (Option<i64>, i64);

/// Rows that a leg removes or adds.
pub struct Piece {
    file: FileView,
    rows: RoaringBitmap,
    pub is_added: bool,
}

/// The legs from a snapshot to the current one, or `None` if it has expired. They leave out the rewrites whose parent
/// is still there, as those are known to change no row.
pub fn legs(metadata: &TableMetadata, from: i64) -> Option<Vec<Leg>> {
    let find = |id: i64| metadata.snapshots.iter().find(|snapshot| snapshot.snapshot_id == id);
    let (first, last) = (find(from)?, metadata.current_snapshot()?);
    let is_between = |it: &&Snapshot| (first.sequence_number + 1..=last.sequence_number).contains(&it.sequence_number);
    let (mut legs, mut start) = (Vec::new(), from);
    for rewrite in metadata.snapshots.iter().filter(is_between).filter(|snapshot| is_large_rewrite(snapshot)) {
        if let Some(parent) = rewrite.parent_snapshot_id.and_then(find) {
            legs.push((start, parent.snapshot_id));
            start = rewrite.snapshot_id;
        }
    }
    legs.push((start, last.snapshot_id));
    Some(legs.into_iter().filter(|(from, to)| from != to).map(|(from, to)| (Some(from), to)).collect())
}

fn is_large_rewrite(snapshot: &Snapshot) -> bool {
    let rows = snapshot.summary.get("added-records").and_then(|rows| rows.parse::<u64>().ok());
    snapshot.summary.get("operation").is_some_and(|it| it == "replace") && rows > Some(FEW_REWRITTEN_ROWS)
}

/// Reads the deleted positions only of files whose delete files or deletion vector have changed.
pub fn pieces(view: &TableView, (from, to): Leg) -> Result<Vec<Piece>> {
    let (before, after) = (view.files_at(from)?, view.files_at(Some(to))?);
    let mut gone: HashMap<&str, &FileView> = before.iter().map(|file| (file.path(), file)).collect();
    let mut pieces = Vec::new();
    for file in after.iter() {
        match gone.remove(file.path()) {
            None => pieces.push(Piece::live(file, true)?),
            Some(earlier) if delete_files(earlier) == delete_files(file) => {}
            Some(earlier) => {
                let (then, now) = (earlier.deleted()?, file.deleted()?);
                pieces.push(Piece { file: file.clone(), rows: &*now - &*then, is_added: false });
                // Only another engine's rollback brings rows back.
                pieces.push(Piece { file: file.clone(), rows: &*then - &*now, is_added: true });
            }
        }
    }
    let removed: Vec<_> = gone.into_values().map(|file| Piece::live(file, false)).try_collect()?;
    Ok(removed.into_iter().chain(pieces).filter(|piece| !piece.rows.is_empty()).collect())
}

fn delete_files(file: &FileView) -> HashSet<&str> {
    file.delete_files().map(|(location, _)| location).collect()
}

impl Piece {
    pub fn live(file: &FileView, is_added: bool) -> Result<Self> {
        let mut rows = RoaringBitmap::new();
        rows.insert_range(0..file.rows() as u32);
        Ok(Self { file: file.clone(), rows: rows - &*file.deleted()?, is_added })
    }

    pub fn read(self) -> Result<Batches> {
        self.file.read(self.rows)
    }
}
