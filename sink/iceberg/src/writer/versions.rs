//! Taking a generation's rows as they are now or as readers have them, and going on from those.

use std::collections::HashMap;
use std::sync::Arc;

use alluvia_model::{Result, TableRef};

use super::{Writer, unknown};
use crate::generation::{Contents, Generation};
use crate::row_set::TableVersion;
use crate::version::{LiveFile, Version};

impl Writer {
    /// With every write so far.
    pub fn version(&self, table: TableRef) -> Result<TableVersion> {
        Ok(TableVersion(self.sound(table)?.current.version.clone()))
    }

    /// What derived tables would see of a published generation after a cut now. Its last cut but one must be accepted.
    pub fn visible(&self, table: TableRef) -> Option<TableVersion> {
        let generation = self.generations.get(&table).filter(|generation| generation.is_published)?;
        let shown = [&generation.current, &generation.sealed].into_iter().find(|contents| contents.is_followed());
        let published = || self.sink.ledger().entries().get(&table)?.visible.clone();
        shown.map(|contents| contents.version.clone()).or_else(published).map(TableVersion)
    }

    /// Whether derived tables are to see what is written to it.
    pub fn is_followed(&self, table: TableRef) -> bool {
        self.generations.get(&table).is_some_and(|it| it.is_published && it.current.is_followed())
    }

    /// Whether the next cut publishes it for the first time.
    pub fn is_promoted(&self, table: TableRef) -> bool {
        self.generations.get(&table).is_some_and(Generation::is_promoted)
    }

    /// Takes a withheld generation back to what its readers see.
    pub fn drop_withheld(&mut self, table: TableRef) -> Result<()> {
        let Some(TableVersion(version)) = self.visible(table).filter(|_| self.is_withheld(table)) else {
            return Ok(());
        };
        let generation = self.generations.get_mut(&table).ok_or_else(|| unknown(table))?;
        let index = self.indexes.index(table, &version.shape, generation.current.index.as_ref());
        generation.restore(Contents::new(version, index));
        Ok(())
    }

    /// As [`Self::promote`], but the generation drops its own files and goes on with those of the one that it replaces.
    pub fn promote_with_files_of(&mut self, table: TableRef, replaced: TableRef) -> Result<()> {
        let Contents { version, index, .. } = self.sound(replaced)?.current.clone();
        let index = self.indexes.inherit(table, &version.shape, index.as_deref());
        self.sound_mut(table)?.current = Contents::new(version, index);
        Ok(())
    }
}

/// A withheld version and the visible one are read from the warehouse apart. The files that both have must be known as
/// the same, or publishing the withheld one would remove each and add it again.
pub(super) fn sharing_files(withheld: Arc<Version>, visible: &Version) -> Arc<Version> {
    let known: HashMap<_, _> = visible.files.values().map(|live| (live.file.location(), live)).collect();
    let twin = |live: &LiveFile| known.get(live.file.location()).filter(|twin| twin.file.id != live.file.id).copied();
    if withheld.files.values().all(|live| twin(live).is_none()) {
        return withheld;
    }
    let files = withheld.files.values().map(|live| match twin(live) {
        Some(twin) => (twin.file.id, LiveFile { deleted: live.deleted.clone(), ..twin.clone() }),
        None => (live.file.id, live.clone()),
    });
    Arc::new(Version { shape: withheld.shape.clone(), files: files.collect() })
}
