//! Finding what a generation has lost, and going on without it.

use std::sync::Arc;

use alluvia_model::{Error, Result, TableRef};

use super::{Writer, unknown};
use crate::files::{Condition, FileId, examine};
use crate::generation::Contents;
use crate::version::{LiveFile, Version};

/// What cannot be read of a generation.
pub struct Loss {
    table: TableRef,
    /// `None` if it is not even known which files the generation has.
    files: Option<Vec<FileId>>,
    /// An earlier version that has more rows than are left.
    instead: Option<Arc<Version>>,
    /// Names the first file at fault.
    pub error: Error,
}

impl Loss {
    /// Whether doing without it goes back to the rows that readers see.
    pub fn goes_back(&self) -> bool {
        self.instead.is_some()
    }

    /// How many data files are lost, unless all is.
    pub fn files(&self) -> Option<usize> {
        self.files.as_ref().map(Vec::len)
    }
}

impl Writer {
    /// Reads all of a generation's data files.
    pub fn loss(&self, table: TableRef) -> Result<Option<Loss>> {
        let generation = self.known(table)?;
        if let Some(error) = generation.damage.clone().filter(|_| generation.current.version.files.is_empty()) {
            return Ok(Some(Loss { table, files: None, instead: self.published_beyond(table, 0)?, error }));
        }
        let version = &generation.current.version;
        let (files, errors): (Vec<_>, Vec<_>) = self.lost_files(version)?.into_iter().unzip();
        let Some(error) = errors.into_iter().next().or_else(|| generation.damage.clone()) else { return Ok(None) };
        let rest = version.rows() - files.iter().map(|file| version.files[file].rows()).sum::<u64>();
        let instead = if files.is_empty() { None } else { self.published_beyond(table, rest)? };
        Ok(Some(Loss { table, files: Some(files), instead, error }))
    }

    /// The data files that cannot be read, each with the reason.
    fn lost_files(&self, version: &Version) -> Result<Vec<(FileId, Error)>> {
        let mut lost = Vec::new();
        for LiveFile { file, .. } in version.files.values() {
            self.stop.check()?;
            match examine(file)? {
                Condition::Intact => {}
                Condition::Lost => lost.push((file.id, Error::recopy(format!("{} is gone", file.location())))),
                Condition::Damaged(error) => lost.push((file.id, error)),
            }
        }
        Ok(lost)
    }

    /// What readers see of a generation that has a later version, if that is whole and more than so many rows. Another
    /// engine does not know of the later one, so its compaction may take nearly all of that one's files.
    fn published_beyond(&self, table: TableRef, rows: u64) -> Result<Option<Arc<Version>>> {
        let entry = self.sink.ledger().entries().get(&table).filter(|entry| entry.progress.is_some()).cloned();
        let Some(published) = entry.and_then(|entry| entry.visible).filter(|it| it.rows() > rows) else {
            return Ok(None);
        };
        Ok(self.lost_files(&published)?.is_empty().then_some(published))
    }

    /// Drops the lost files. Says whether that leaves the generation usable.
    pub fn salvage(&mut self, Loss { table, files, instead, .. }: Loss) -> Result<bool> {
        let generation = self.generations.get_mut(&table).ok_or_else(|| unknown(table))?;
        let Contents { version, index, .. } = &mut generation.current;
        match (instead, files) {
            (Some(published), _) => {
                *index = self.indexes.index(table, &published.shape, index.as_ref());
                *version = published;
            }
            (None, Some(files)) => Arc::make_mut(version).files.retain(|id, _| !files.contains(id)),
            (None, None) => return Ok(false),
        }
        generation.damage = None;
        generation.current.index.iter().for_each(|index| index.expect_gaps());
        Ok(true)
    }
}
