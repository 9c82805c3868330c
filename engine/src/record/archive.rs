//! The partitions whose rows a table keeps after its source has lost them.

use std::collections::BTreeSet;

use alluvia_model::{Bounds, SourcePartition};
use serde::{Deserialize, Serialize};

/// Its bounds are over the stored columns, whose ids outlast a generation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    /// Of the source table that has `present`.
    incarnation: String,
    /// As last listed. They tell what was dropped while the log went unread.
    present: Vec<SourcePartition>,
    kept: Vec<SourcePartition>,
}

impl Archive {
    pub fn is_unused(&self) -> bool {
        self.present.is_empty() && self.kept.is_empty()
    }

    pub fn keeps_rows(&self) -> bool {
        !self.kept.is_empty()
    }

    /// `None` if the rows of some kept partition cannot be told by their values.
    pub fn bounds(&self) -> Option<Bounds> {
        self.kept.iter().map(|partition| partition.bounds.clone()).collect::<Option<_>>().map(Bounds::any)
    }

    /// Of the kept partitions whose rows can be told, if there are any.
    pub fn known_bounds(&self) -> Option<Bounds> {
        let known: Vec<_> = self.kept.iter().filter_map(|partition| partition.bounds.clone()).collect();
        (!known.is_empty()).then(|| Bounds::any(known))
    }

    pub fn has_list(&self) -> bool {
        !self.present.is_empty()
    }

    /// Takes the partitions that the source has now, and gives the topmost of those that it has lost.
    pub fn list(&mut self, incarnation: &str, partitions: Vec<SourcePartition>) -> Vec<SourcePartition> {
        let mut lost = std::mem::replace(&mut self.present, partitions);
        let is_same_table = std::mem::replace(&mut self.incarnation, incarnation.to_owned()) == incarnation;
        // A partition may be emptied and attached again for other rows.
        let is_moved = |was: &SourcePartition, is: &SourcePartition| {
            was.bounds.as_ref().zip(is.bounds.as_ref()).is_some_and(|(was, is)| was.is_apart_from(is))
        };
        lost.retain(|was| is_same_table && !self.present.iter().any(|is| is.id == was.id && !is_moved(was, is)));
        let ids: BTreeSet<_> = lost.iter().map(|partition| partition.id).collect();
        lost.retain(|partition| !ids.contains(&partition.parent));
        lost
    }

    /// Takes a partition, and all below it, off the list.
    pub fn unlist(&mut self, id: u32) {
        let below: Vec<_> = self.present.iter().filter(|it| it.parent == id).map(|it| it.id).collect();
        self.present.retain(|partition| partition.id != id);
        below.into_iter().for_each(|id| self.unlist(id));
    }

    pub fn keep(&mut self, partition: SourcePartition) {
        if !self.kept.contains(&partition) {
            self.kept.push(partition);
        }
    }

    /// Says whether this very partition was kept, which it no longer is.
    pub fn release(&mut self, partition: &SourcePartition) -> bool {
        self.kept.extract_if(.., |kept| kept == partition).count() > 0
    }

    pub fn release_unknown(&mut self) {
        self.kept.retain(|partition| partition.bounds.is_some());
    }

    pub fn release_all(&mut self) {
        self.kept.clear();
    }
}
