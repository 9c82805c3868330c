//! Removing many rows in pieces, over several cuts and beside other writes.
//!
//! The rows are known by their files, so a *partial* generation keeps those: the optimizer leaves it alone, and its
//! columns cannot change. Its version is durable, and readers keep the last one that was whole.

use alluvia_model::{Bounds, Error, Key, Result, TableRef};
use hashbrown::HashSet;
use itertools::Itertools;
use roaring::RoaringBitmap;

use super::{Writer, unknown};
use crate::index::Hit;
use crate::row_set::RowSet;

impl Writer {
    /// A generation that is being converted cannot become partial.
    pub fn set_partial(&mut self, table: TableRef, is_partial: bool) -> Result<()> {
        if is_partial && self.is_converting(table) {
            return Err(Error::bug(format!("generation {table} became partial while its files were converted")));
        }
        self.generations.get_mut(&table).ok_or_else(|| unknown(table))?.current.is_partial = is_partial;
        Ok(())
    }

    pub fn is_partial(&self, table: TableRef) -> bool {
        self.generations.get(&table).is_some_and(|generation| generation.current.is_partial)
    }

    pub(super) fn check_whole(&self, table: TableRef) -> Result<()> {
        if self.is_partial(table) {
            return Err(Error::bug(format!("the columns of generation {table} changed while it was partial")));
        }
        Ok(())
    }

    /// As [`Self::find_within`], but only in the files that [`RowSet::file_digests`] has given.
    pub fn find_again(&self, table: TableRef, bounds: &Bounds, files: &[u64]) -> Result<RowSet> {
        let files: HashSet<_> = files.iter().collect();
        self.sound(table)?.find_within(bounds, |file| files.contains(&file.digest()))
    }

    /// The first of these rows that the generation still has, about `bytes` of their files and at least one.
    pub fn first_of(&self, table: TableRef, among: &RowSet, mut bytes: u64) -> Result<RowSet> {
        let (version, mut first) = (&self.sound(table)?.current.version, Vec::new());
        for (file, rows) in &among.files {
            let Some(live) = version.files.get(&file.id) else { continue };
            let row_bytes = file.bytes.div_ceil(file.rows.max(1)).max(1);
            let most = (bytes / row_bytes).max(u64::from(first.is_empty()));
            if most == 0 {
                break;
            }
            let rows: RoaringBitmap = (rows - &*live.deleted).into_iter().take(most as usize).collect();
            bytes = bytes.saturating_sub(rows.len() * row_bytes);
            first.extend((!rows.is_empty()).then(|| (file.clone(), rows)));
        }
        Ok(RowSet { shape: among.shape.clone(), files: first })
    }

    /// Those of these rows that the generation still has under some of these keys.
    pub fn keyed_of(&self, table: TableRef, among: &RowSet, keys: &[Key]) -> Result<RowSet> {
        let mut hits = self.hits_among(table, among, keys)?.into_iter().into_group_map_by(|hit| hit.file);
        let rows = among.files.iter().filter_map(|(file, _)| {
            Some((file.clone(), hits.remove(&file.id)?.into_iter().map(|hit| hit.row).sorted_unstable().collect()))
        });
        Ok(RowSet { shape: among.shape.clone(), files: rows.collect() })
    }

    /// Those of the keys under which the generation still has one of these rows.
    pub fn keys_among(&self, table: TableRef, among: &RowSet, keys: &[Key]) -> Result<Vec<Key>> {
        Ok(self.hits_among(table, among, keys)?.into_iter().map(|hit| keys[hit.key as usize]).collect())
    }

    fn hits_among(&self, table: TableRef, among: &RowSet, keys: &[Key]) -> Result<Vec<Hit>> {
        let (mut hits, files) = (self.sound(table)?.find(keys)?, among.files.iter());
        let by_file: hashbrown::HashMap<_, _> = files.map(|(file, rows)| (file.id, rows)).collect();
        hits.retain(|hit| by_file.get(&hit.file).is_some_and(|rows| rows.contains(hit.row)));
        Ok(hits)
    }
}
