//! The succession of one table's metadata files, and its version hint.
//!
//! An engine with no catalog reads the metadata file that has the highest number. So a table's next file gets a higher
//! one than any in its folder, and appears whole, after all that it names and just before the catalog's commit. If that
//! fails, the file is removed. Rows that are not to be published have their metadata under a name of another kind.

use std::collections::BTreeMap;
use std::path::Path;

use alluvia_model::{Error, Result};

use super::Draft;
use crate::format::TableMetadata;
use crate::names::{Folder, Held, METADATA_SUFFIX, Origin, metadata_number, version_hint};
use crate::storage;
use crate::threads::parallel_map;

const FIRST_PAUSE_MS: i64 = 500;
const LONGEST_PAUSE_MS: i64 = 600_000;

pub struct MetadataFile {
    pub folder: Folder,
    pub metadata: TableMetadata,
    /// `None` until it is first written.
    pub location: Option<String>,
    /// Whether this process has synced the folders that lead to the table's.
    is_anchored: bool,
    /// Known once the folder has been listed.
    next_number: Option<u64>,
}

impl MetadataFile {
    pub fn new(folder: Folder) -> Self {
        let metadata = TableMetadata::new(&folder.location);
        Self { metadata, folder, location: None, is_anchored: false, next_number: None }
    }

    pub fn must_list(&self) -> bool {
        self.next_number.is_none() && !self.folder.is_strict
    }

    pub fn next_number(&mut self) -> Result<u64> {
        if self.must_list() {
            let names = storage::list(&format!("{}/metadata", self.folder.location))?;
            let highest = names.iter().chain(&self.location).filter_map(|name| metadata_number(name)).max();
            self.next_number = Some(highest.map_or(0, |highest| highest + 1));
        }
        Ok(self.next_number.unwrap_or(0))
    }

    /// Writes the metadata as the next file. Of the earlier files, the last `keep` stay.
    pub fn write(&mut self, keep: usize, draft: &mut Draft) -> Result<String> {
        let number = self.next_number()?;
        self.next_number = Some(number + 1);
        self.write_as(self.folder.metadata(number), keep, draft)
    }

    pub fn write_progress(&mut self, draft: &mut Draft) -> Result<String> {
        self.write_as(self.folder.progress(), 0, draft)
    }

    pub fn looks_published(&self) -> bool {
        self.hint().is_some()
    }

    fn write_as(&mut self, held: Held, keep: usize, draft: &mut Draft) -> Result<String> {
        if let Some(previous) = &self.location {
            let is_ours = |location: &String| Origin::of(location).is_some();
            draft.obsolete.extend(self.metadata.supersede(previous, keep).into_iter().filter(is_ours));
        }
        self.metadata.last_updated_ms = draft.now_ms;
        self.metadata.rewind(draft.now_ms);
        let (location, bytes) = (self.location.insert(held.location().to_owned()).clone(), self.metadata.encode()?);
        if metadata_number(&location).is_none() {
            storage::write(&location, &bytes)?;
        }
        draft.contents.extend(self.looks_published().then(|| (location.clone(), bytes)));
        draft.metadata.push(held);

        // `data` comes into being with the first rows, which may be at any commit.
        draft.folders.insert(self.folder.location.to_string());
        if !std::mem::replace(&mut self.is_anchored, true) && !storage::is_remote(&self.folder.location) {
            let above = Path::new(&*self.folder.location).ancestors().skip(1).take(2);
            draft.folders.extend(above.map(|folder| folder.display().to_string()));
        }
        Ok(location)
    }

    fn hint(&self) -> Option<&str> {
        storage::split(self.location.as_ref()?).1.strip_suffix(METADATA_SUFFIX)
    }

    /// The hint's location and its content. A folder that S3 Tables manages has none, as it would be removed.
    fn hint_file(&self) -> Option<(String, String)> {
        let hint = self.hint().filter(|_| !storage::is_managed(&self.folder.location))?;
        Some((version_hint(&self.folder.location), hint.to_owned()))
    }
}

/// Writes hints. Their commit has landed by then, so one that fails only calls for another commit, which tries again.
#[derive(Default)]
pub struct Hints {
    /// The content of each, by its location.
    unwritten: BTreeMap<String, String>,
    pause_ms: i64,
    pub due_ms: Option<i64>,
}

impl Hints {
    /// A hint is written after the commit, so a crash can leave it behind.
    pub fn repair<'a>(files: impl Iterator<Item = &'a MetadataFile>, now_ms: i64) -> Self {
        let mut hints = Self { unwritten: files.filter_map(MetadataFile::hint_file).collect(), ..Self::default() };
        hints.keep_failures(|location, hint| Ok(storage::read(location)? == hint));
        hints.write([], now_ms);
        hints
    }

    pub fn write<'a>(&mut self, files: impl IntoIterator<Item = &'a MetadataFile>, now_ms: i64) {
        self.unwritten.extend(files.into_iter().filter_map(MetadataFile::hint_file));
        let failure = self.keep_failures(|location, hint| storage::replace(location, hint.as_bytes()).map(|()| true));
        self.pause_ms = failure.as_ref().map_or(0, |_| (2 * self.pause_ms).clamp(FIRST_PAUSE_MS, LONGEST_PAUSE_MS));
        self.due_ms = failure.map(|error| {
            tracing::warn!(%error, "readers that go by a table's folder are behind until its version hint is written");
            now_ms + self.pause_ms
        });
    }

    /// Lets go of those for which the step says that they are in place, and gives one of its errors.
    fn keep_failures(&mut self, step: impl Fn(&str, &str) -> Result<bool> + Sync) -> Option<Error> {
        let threads = self.unwritten.keys().next().map_or(1, |location| storage::readers(location));
        let outcomes =
            parallel_map(self.unwritten.iter().collect(), threads, |(location, hint)| Ok(step(location, hint)));
        let outcomes = outcomes.unwrap_or_default();
        let mut in_order = outcomes.iter();
        self.unwritten.retain(|_, _| in_order.next() != Some(&Ok(true)));
        outcomes.into_iter().find_map(Result::err)
    }
}
