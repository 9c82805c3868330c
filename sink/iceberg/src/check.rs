//! The warehouse's part of `alluvia check`.

use alluvia_model::{Error, Finding, Result};

use crate::checkpoint::{Head, Wanted};
use crate::names::{STRICT_SUFFIX, lease_folder};
use crate::place::unwritable;
use crate::storage;
use crate::warehouse::Warehouse;

impl Warehouse {
    /// Whether the files and the catalog can be read and written. It leaves nothing behind.
    pub fn check(&self) -> Vec<Finding> {
        let (location_line, catalog_line) = self.place.lines();
        let finding = |found: Result<String>, line| found.map_or_else(|error| error.at(line).into(), Finding::ok);
        // The catalog comes first, as it may say where the files are.
        let (catalog, files) = (self.check_catalog(), self.check_files());
        let checkpoint = (files.is_ok() && catalog.is_ok()).then(|| self.check_checkpoint().err()).flatten();
        let findings = [finding(files, location_line), finding(catalog, catalog_line)];
        findings.into_iter().chain(checkpoint.map(|error| error.at(location_line).into())).collect()
    }

    fn check_checkpoint(&self) -> Result<()> {
        self.checkpoint()?;
        Head::read(self, &|_| false, Wanted::None)?.map_or(Ok(()), |head| self.check_format_version(&head.record))
    }

    fn check_files(&self) -> Result<String> {
        let location = self.place.location.display();
        let Some(root) = self.place.last_own_root() else {
            return Ok(format!("the warehouse at {location} is not tried before the catalog has a table to vend for"));
        };
        if storage::is_remote(&root.to_string_lossy()) {
            self.place.mount();
            // A table bucket cannot make a namespace of a folder that exists, so a new pipeline's is left alone.
            let is_new = storage::list(&root.to_string_lossy())?.is_empty() && root == self.root();
            let root = if is_new { root.with_file_name("alluvia_check") } else { root };
            if is_new {
                self.place.access.mount(&root.to_string_lossy());
            }
            let folder = lease_folder(&root.to_string_lossy());
            let probe = format!("{folder}/check-{}{STRICT_SUFFIX}", uuid::Uuid::new_v4());
            storage::replace(&probe, b"probe")?;
            let read = storage::read(&probe);
            storage::remove_now(&probe).and(read)?;
        } else {
            let nearest = root.ancestors().find(|folder| folder.exists());
            let nearest = nearest.ok_or_else(|| Error::bug("a path has no root"))?;
            tempfile::tempfile_in(nearest).map_err(|error| unwritable(&root, &error))?;
        }
        Ok(format!("the warehouse at {location} can be written"))
    }

    fn check_catalog(&self) -> Result<String> {
        match self.place.catalog(false)? {
            Some(catalog) => catalog.check().map(|()| format!("the catalog {catalog} can be used")),
            None => Ok(format!("the catalog will be {}", self.place.catalog_path().display())),
        }
    }
}
