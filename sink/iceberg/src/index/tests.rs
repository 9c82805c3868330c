use rand::prelude::*;

use super::*;
use crate::names::Folders;
use crate::shape::Shape;
use crate::tests::{Row, TABLE, batch, by_id, files_under, keys, spec, wait_until};
use crate::write::{Destination, Output};

/// An index, and each row's id by its file.
struct Indexed {
    store: IndexStore,
    index: Arc<KeyIndex>,
    version: Version,
    ids: HashMap<FileId, Vec<i64>>,
    folder: tempfile::TempDir,
}

impl Indexed {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let version = Version::empty(Shape::following(spec(by_id(), None, &[]), None, &mut 0).unwrap());
        let store = IndexStore::open(folder.path().join("keys"), 16 << 10).unwrap();
        Self { index: store.index(TABLE, &version.shape, None).unwrap(), store, version, ids: HashMap::new(), folder }
    }

    fn add(&mut self, ids: Vec<i64>) {
        let root = self.folder.path().display().to_string();
        let folder = Folders::new(root, 1, false).of("t");
        let destination = Destination { folder, shape: self.version.shape.clone(), index: Some(self.index.clone()) };
        let output = Output::new(destination, 16 << 10, 1);
        let partition = crate::partition::Partition { scheme: Arc::default(), values: Vec::new() };
        let rows: Vec<Row> = ids.iter().map(|id| [*id, 0, 0]).collect();
        output
            .write_run(&partition.into(), rows.len() as u64, rows.chunks(100).map(|rows| Ok(batch(rows).into())))
            .unwrap();
        let written = output.finish().unwrap();
        self.ids.insert(written.files[0].id, ids);
        self.version.add(&written.files);
        self.index.add(written.run);
    }

    fn reopen(mut self) -> Self {
        drop(self.store);
        drop(self.index);
        self.store = IndexStore::open(self.folder.path().join("keys"), 16 << 10).unwrap();
        self.index = self.store.reopen(TABLE, &self.version).unwrap();
        self
    }

    fn check(&self, wanted: &[i64]) {
        let hits = self.index.probe(&self.version, &keys(wanted)).unwrap();
        let found = hits.iter().map(|hit| (hit.file, hit.row, wanted[hit.key as usize])).sorted();
        let all = self.version.files.iter().flat_map(|(file, live)| {
            let rows = (0..).zip(&self.ids[file]).filter(|(row, _)| !live.deleted.contains(*row));
            rows.map(|(row, id)| (*file, row, *id))
        });
        itertools::assert_equal(found, all.filter(|(.., id)| wanted.binary_search(id).is_ok()));
    }
}

#[test]
fn a_probe_finds_exactly_the_live_rows_through_spills_merges_and_restarts() {
    for seed in 0..6 {
        let (mut random, mut indexed) = (StdRng::seed_from_u64(seed), Indexed::new());
        // With few distinct keys, equal ones run on over many blocks.
        let span = [3, 200, 100_000][seed as usize % 3];
        for _ in 0..30 {
            let count = *[1, 255, 256, 257, 1_500].choose(&mut random).unwrap();
            indexed.add((0..count).map(|_| random.random_range(-span..span)).collect());
            let file = indexed.version.files.values().choose(&mut random).unwrap().file.clone();
            let share = *[0.1, 1.0].choose(&mut random).unwrap();
            indexed.version.delete(file.id, &(0..file.rows as u32).filter(|_| random.random_bool(share)).collect());
            if random.random_bool(0.1) {
                indexed = indexed.reopen();
            }
            let stored = indexed.ids.values().flatten().copied().sorted().choose_multiple(&mut random, 20);
            let any = (0..random.random_range(0..300)).map(|_| random.random_range(-span - 1..=span));
            indexed.check(&any.chain(stored).sorted().dedup().collect_vec());
        }
        wait_until("the runs are merged", || indexed.index.state.lock().runs.len() <= MAX_RUNS);
    }
}

#[test]
fn a_restart_reads_no_data_file_that_a_run_covers() {
    let mut indexed = Indexed::new();
    indexed.add((0..1_000).collect());
    std::fs::remove_dir_all(indexed.folder.path().join("t")).unwrap();
    indexed.reopen().check(&[0, 999, 1_000]);
}

#[test]
fn a_run_that_is_cut_short_or_overwritten_while_mapped_is_rebuilt() {
    let mut indexed = Indexed::new();
    indexed.add((0..1_000).collect());
    for keeps_length in [false, true] {
        for run in files_under(&indexed.folder.path().join("keys")) {
            let length = if keeps_length { run.metadata().unwrap().len() } else { 10 };
            std::fs::write(run, vec![1; length as usize]).unwrap();
        }
        indexed.check(&[0, 500, 999]);
    }
}

#[test]
fn a_wrong_first_key_in_a_mapped_run_hides_no_row() {
    const BLOCKS: u64 = 16;
    for (block, byte) in (0..BLOCKS).step_by(3).cartesian_product([0, 0xff]) {
        let mut indexed = Indexed::new();
        indexed.add((0..1_000).collect());
        let run = files_under(&indexed.folder.path().join("keys")).pop_first().unwrap();
        let at = run.metadata().unwrap().len() - 16 - 32 * (BLOCKS + 1 - block);
        let file = std::fs::OpenOptions::new().write(true).open(run).unwrap();
        std::os::unix::fs::FileExt::write_all_at(&file, &[byte; 16], at).unwrap();
        (0..1_000).step_by(50).for_each(|id| indexed.check(&[id]));
    }
}
