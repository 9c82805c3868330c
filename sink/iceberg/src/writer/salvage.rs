//! Finding what a generation has lost, and going on without it.

use std::sync::Arc;

use alluvia_model::{Error, Result, TableRef};

use super::{Writer, unknown};
use crate::files::FileId;

/// What cannot be read of a generation.
pub struct Loss {
    table: TableRef,
    /// `None` if it is not even known which files the generation has.
    files: Option<Vec<FileId>>,
    /// Names the first file at fault.
    pub error: Error,
}

impl Loss {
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
            return Ok(Some(Loss { table, files: None, error }));
        }
        let (files, errors): (Vec<_>, Vec<_>) = generation.lost_files(|| self.stop.check())?.into_iter().unzip();
        let error = errors.into_iter().next().or_else(|| generation.damage.clone());
        Ok(error.map(|error| Loss { table, files: Some(files), error }))
    }

    /// Drops the lost files. Says whether that leaves the generation usable.
    pub fn salvage(&mut self, Loss { table, files, .. }: Loss) -> Result<bool> {
        let Some(files) = files else { return Ok(false) };
        let generation = self.generations.get_mut(&table).ok_or_else(|| unknown(table))?;
        Arc::make_mut(&mut generation.current.version).files.retain(|id, _| !files.contains(id));
        generation.damage = None;
        generation.current.index.iter().for_each(|index| index.expect_gaps());
        Ok(true)
    }
}
