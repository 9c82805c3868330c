//! The file of one sorted run: immutable, memory-mapped, and checked block by block as it is read.
//!
//! What a block holds is up to its owner. The index after the blocks has, for each one, its first key (16 bytes), its
//! end (8) and its checksum (8). Last come the number of blocks (8) and the seeded checksum of the index with that
//! number (8). Numbers are little-endian. The row store and the key index must both raise their versions if this changes.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use tempfile::SpooledTempFile;
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

const BUFFER_BYTES: usize = 256 << 10;

type IndexEntry = [u8; 32];

pub struct RunFile {
    path: PathBuf,
    map: Mmap,
    index_at: usize,
}

/// The blocks of a [`RunFile`], by position.
#[derive(Clone, Copy)]
pub struct Blocks<'a> {
    data: &'a [u8],
    index: &'a [IndexEntry],
}

pub struct RunFileWriter {
    out: BufWriter<File>,
    /// It grows with the run, so a large one waits in a temporary file.
    index: BufWriter<SpooledTempFile>,
    index_checksum: Xxh3,
    written: u64,
    blocks: u64,
}

impl RunFile {
    /// Maps the file that is at `path`. Returns `None` if it is damaged or was written with another seed.
    #[expect(unsafe_code, reason = "a run is never written once it is mapped, and its bytes are checked before use")]
    pub fn map(file: &File, path: &Path, seed: u64) -> io::Result<Option<Self>> {
        let map = unsafe { Mmap::map(file) }?;
        let find_index = || {
            let (checked, checksum) = map.split_last_chunk()?;
            let (rest, blocks) = checked.split_last_chunk()?;
            let index_bytes = usize::try_from(u64::from_le_bytes(*blocks)).ok()?.checked_mul(size_of::<IndexEntry>())?;
            let index_at = rest.len().checked_sub(index_bytes)?;
            (xxh3_64_with_seed(&checked[index_at..], seed) == u64::from_le_bytes(*checksum)).then_some(index_at)
        };
        Ok(find_index().map(|index_at| Self { path: path.to_owned(), map, index_at }))
    }

    pub fn bytes(&self) -> usize {
        self.map.len()
    }

    /// Ask before reading, since touching a mapped page past the end of a truncated file kills the process. It fails
    /// if the file has been removed, which leaves the mapping whole.
    pub fn is_truncated(&self) -> io::Result<bool> {
        Ok(self.path.metadata()?.len() < self.map.len() as u64)
    }

    #[inline]
    pub fn blocks(&self) -> Blocks<'_> {
        let (data, index) = self.map.split_at(self.index_at);
        Blocks { data, index: index.as_chunks().0 }
    }
}

#[inline]
fn field<const BYTES: usize>(entry: &IndexEntry, at: usize) -> [u8; BYTES] {
    std::array::from_fn(|byte| entry[at + byte])
}

impl<'a> Blocks<'a> {
    #[inline]
    pub fn count(&self) -> usize {
        self.index.len()
    }

    #[inline]
    pub fn first_key(&self, block: usize) -> u128 {
        u128::from_le_bytes(field(&self.index[block], 0))
    }

    /// How many of the blocks after this one begin below `key`. The fewer they are, the less it reads.
    #[inline]
    pub fn count_below(&self, after: usize, key: u128) -> usize {
        let (rest, mut reach) = (&self.index[after + 1..], 1);
        let is_below = |entry: &IndexEntry| u128::from_le_bytes(field(entry, 0)) < key;
        while rest.get(reach - 1).is_some_and(is_below) {
            reach *= 2;
        }
        reach / 2 + rest[reach / 2..rest.len().min(reach - 1)].partition_point(is_below)
    }

    /// The size of all the blocks before this one.
    #[inline]
    pub fn start(&self, block: usize) -> usize {
        block.checked_sub(1).map_or(0, |previous| u64::from_le_bytes(field(&self.index[previous], 16)) as usize)
    }

    /// Returns `None` if the block is damaged.
    #[inline]
    pub fn get(&self, block: usize) -> Option<&'a [u8]> {
        self.unchecked(block).filter(|bytes| self.is_intact(block, bytes))
    }

    /// As [`Self::get`], for records of one size. They are copied first, so that the bytes used are the bytes checked.
    #[inline]
    pub fn copy<const BYTES: usize>(&self, block: usize) -> Option<Vec<[u8; BYTES]>> {
        let records = self.unchecked(block)?.as_chunks().0.to_vec();
        self.is_intact(block, records.as_flattened()).then_some(records)
    }

    #[inline]
    fn unchecked(&self, block: usize) -> Option<&'a [u8]> {
        self.data.get(self.start(block)..self.start(block + 1))
    }

    #[inline]
    fn is_intact(&self, block: usize, bytes: &[u8]) -> bool {
        xxh3_64(bytes) == u64::from_le_bytes(field(&self.index[block], 24))
    }
}

impl RunFileWriter {
    pub fn new(file: File, scratch: &Path, seed: u64) -> Self {
        let out = BufWriter::with_capacity(BUFFER_BYTES, file);
        let index = BufWriter::with_capacity(32 << 10, tempfile::spooled_tempfile_in(BUFFER_BYTES, scratch));
        Self { out, index, index_checksum: Xxh3::with_seed(seed), written: 0, blocks: 0 }
    }

    /// First keys must not descend.
    pub fn push(&mut self, first_key: u128, block: &[u8]) -> io::Result<()> {
        self.out.write_all(block)?;
        (self.written, self.blocks) = (self.written + block.len() as u64, self.blocks + 1);
        let end_and_checksum = u128::from(xxh3_64(block)) << 64 | u128::from(self.written);
        self.add_to_index([first_key, end_and_checksum].map(u128::to_le_bytes).as_flattened())
    }

    fn add_to_index(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.index_checksum.update(bytes);
        self.index.write_all(bytes)
    }

    /// Returns the whole file, which is not synced yet. A file that was never finished cannot be mapped.
    pub fn finish(mut self) -> io::Result<File> {
        self.add_to_index(&self.blocks.to_le_bytes())?;
        let mut index = self.index.into_inner()?;
        index.rewind()?;
        io::copy(&mut index, &mut self.out)?;
        self.out.write_all(&self.index_checksum.digest().to_le_bytes())?;
        Ok(self.out.into_inner()?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::FileExt;

    use super::*;

    const SEED: u64 = 7;

    /// Block `n` has the first key `10 * n`, and holds the number `n`.
    fn write(folder: &Path, blocks: u32) -> (File, PathBuf) {
        let path = folder.join(blocks.to_string());
        let mut writer = RunFileWriter::new(File::create_new(&path).unwrap(), folder, SEED);
        (0..blocks).for_each(|block| writer.push(10 * u128::from(block), &block.to_le_bytes()).unwrap());
        (writer.finish().unwrap(), path)
    }

    #[test]
    fn blocks_are_found_by_key_whether_or_not_the_index_outgrew_memory() {
        let folder = tempfile::tempdir().unwrap();
        for count in [0, 3, 20_000] {
            let (file, path) = write(folder.path(), count);
            assert!(RunFile::map(&file, &path, SEED + 1).unwrap().is_none());
            let run = RunFile::map(&file, &path, SEED).unwrap().unwrap();
            let blocks = run.blocks();
            assert_eq!(blocks.count(), count as usize);
            for (at, number) in (0..count).enumerate() {
                assert_eq!(blocks.count_below(0, blocks.first_key(at) + 1), at);
                assert_eq!(blocks.get(at).unwrap(), number.to_le_bytes());
                assert_eq!(blocks.copy(at).unwrap(), [number.to_le_bytes()]);
            }
        }
    }

    #[test]
    fn a_change_to_any_byte_is_noticed() {
        let folder = tempfile::tempdir().unwrap();
        let (file, path) = write(folder.path(), 3);
        for (at, byte) in (0..).zip(fs::read(&path).unwrap()) {
            file.write_all_at(&[byte ^ 1], at).unwrap();
            if let Some(run) = RunFile::map(&file, &path, SEED).unwrap() {
                let block = at as usize / 4;
                assert_eq!((run.blocks().get(block), run.blocks().copy::<4>(block)), (None, None));
            }
            file.write_all_at(&[byte], at).unwrap();
        }
    }

    #[test]
    fn damage_to_a_mapped_file_is_noticed_and_truncation_is_told_from_removal() {
        let folder = tempfile::tempdir().unwrap();
        let (file, path) = write(folder.path(), 3);
        let run = RunFile::map(&file, &path, SEED).unwrap().unwrap();
        file.write_all_at(&vec![9; run.bytes()], 0).unwrap();
        assert_eq!((run.blocks().get(2), run.is_truncated().unwrap()), (None, false));
        file.set_len(5).unwrap();
        assert!(run.is_truncated().unwrap());
        fs::remove_file(path).unwrap();
        assert!(run.is_truncated().is_err());
    }
}
