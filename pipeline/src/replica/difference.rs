//! The difference between two states of a table, each of which can only be scanned.

use std::path::Path;

use alluvia_model::{Batches, Identity, Key, Op, Result, TableSchema, TableStore, hash_rows, keys_of};
use arrow::array::RecordBatch;
use itertools::Itertools;

use crate::batch::{BatchBuffer, keep_rows, select};
use crate::store::{Address, Store, io_error};

pub struct Difference<'a> {
    pub schema: &'a TableSchema,
    /// How many of the first columns are compared.
    pub width: usize,
    pub scratch: &'a Path,
    pub memory_bytes: usize,
}

/// Under one key, how many old rows no new one has matched yet, and the hash of their values.
#[derive(Clone, Copy, Default, PartialEq)]
struct Unmatched {
    count: u64,
    hash: u128,
}

impl Difference<'_> {
    /// Reports the new rows that are inserts or updates, and then the old rows that are deletes. Returns whether
    /// there were any.
    pub fn find(
        &self,
        old: impl Fn(&dyn TableStore) -> Result<Batches>,
        new: impl Fn(&dyn TableStore) -> Result<Batches>,
        store: &mut dyn TableStore,
        mut report: impl FnMut(Op, &RecordBatch, &mut dyn TableStore) -> Result<()>,
    ) -> Result<bool> {
        std::fs::create_dir_all(self.scratch).map_err(io_error)?;
        let folder = tempfile::tempdir_in(self.scratch).map_err(io_error)?;
        let mut counts = Store::open(folder.path())?;
        let mut old_rows = 0;
        for rows in old(store)? {
            let rows = rows?;
            old_rows += rows.num_rows();
            self.visit(&mut counts, &rows, |seen, hash| {
                *seen = Unmatched { count: seen.count + 1, hash };
                None
            })?;
        }

        let mut differs = false;
        let mut buffers = [Op::Insert, Op::Update, Op::Delete].map(|op| (op, BatchBuffer::new(store.piece_bytes())));
        let mut sort = |rows: Option<(&RecordBatch, Vec<Option<Op>>)>, store: &mut dyn TableStore| -> Result<()> {
            for (op, buffer) in &mut buffers {
                if let Some((rows, ops)) = &rows {
                    buffer.push_keyed(keep_rows(rows, ops.iter().map(|found| *found == Some(*op)).collect())?);
                }
                if let Some(full) = if rows.is_none() || buffer.is_full() { buffer.take()? } else { None } {
                    differs |= full.num_rows() > 0;
                    report(*op, &full, store)?;
                }
            }
            Ok(())
        };
        for rows in new(store)? {
            let rows = rows?;
            let matched = |seen: &mut Unmatched, hash| {
                let Some(left) = seen.count.checked_sub(1) else { return Some(Op::Insert) };
                seen.count = left;
                (seen.hash != hash).then_some(Op::Update)
            };
            let ops = match old_rows {
                0 => vec![Some(Op::Insert); rows.num_rows()],
                _ => self.visit(&mut counts, &rows, matched)?,
            };
            sort(Some((&rows, ops)), store)?;
        }
        // `report` may have changed the old state under the keys reported so far, which are all matched by now.
        for rows in (old_rows > 0).then(|| old(store)).transpose()?.into_iter().flatten() {
            let rows = rows?;
            let ops = self.visit(&mut counts, &rows, |seen, _| {
                seen.count = seen.count.checked_sub(1)?;
                Some(Op::Delete)
            })?;
            sort(Some((&rows, ops)), store)?;
        }
        sort(None, store)?;
        Ok(differs)
    }

    /// Lets `judge` see and change the counts under each row's key.
    fn visit(
        &self,
        counts: &mut Store,
        rows: &RecordBatch,
        judge: impl Fn(&mut Unmatched, u128) -> Option<Op>,
    ) -> Result<Vec<Option<Op>>> {
        let hashes = hash_rows(&rows.columns()[..self.width], rows.num_rows())?;
        let keys: Vec<Key> = match self.schema.identity {
            Identity::Key(_) => keys_of(&select(rows.columns(), &self.schema.identity_indices()))?,
            Identity::WholeRow | Identity::AppendOnly => hashes.clone(),
        };
        let order = (0..keys.len()).sorted_by_key(|row| keys[*row]).collect_vec();
        let groups = order.chunk_by(|left, right| keys[*left] == keys[*right]).collect_vec();
        let addresses = groups.iter().map(|rows| Address::new(0).key(keys[rows[0]])).collect_vec();
        let mut ops = vec![None; keys.len()];
        for ((rows, address), value) in groups.iter().zip(&addresses).zip(counts.get_all(&addresses)?) {
            let before = value.as_deref().and_then(Unmatched::decode).unwrap_or_default();
            let mut seen = before;
            rows.iter().for_each(|row| ops[*row] = judge(&mut seen, hashes[*row]));
            if seen != before {
                counts.set(address, Some(&[&seen.count.to_le_bytes()[..], &seen.hash.to_le_bytes()].concat()));
            }
        }
        if counts.buffered_bytes() > self.memory_bytes / 4 {
            counts.write_out()?;
        }
        Ok(ops)
    }
}

impl Unmatched {
    fn decode(bytes: &[u8]) -> Option<Self> {
        let (count, hash) = bytes.split_first_chunk()?;
        Some(Self { count: u64::from_le_bytes(*count), hash: u128::from_le_bytes(hash.try_into().ok()?) })
    }
}
