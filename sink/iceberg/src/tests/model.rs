//! Random histories, against a list of rows.

use std::fs;

use rand::prelude::*;

use super::lineage::{Numbered, numbered_rows};
use super::*;

const KEEP_NOTHING: &str = "time_travel: 0s\ncleanup_after: 0s";
const IDS: std::ops::Range<i64> = 0..400;
const PARTITIONINGS: [Option<&str>; 4] = [None, Some("part"), Some("bucket(id, 3)"), Some("range(value, 2)")];
const CLUSTERINGS: [&[&str]; 3] = [&[], &["id"], &["value", "id"]];

struct History {
    random: StdRng,
    identity: Identity,
    table: TableRef,
    staged: Vec<Row>,
    sealed: Vec<Row>,
    writer: Writer,
    /// As of the last commit, in format version 3.
    numbered: Option<Numbered>,
    /// How many rows have been written since then.
    written: usize,
}

impl History {
    fn rows(&mut self) -> Vec<Row> {
        let count = *[1, 5, 40, 600].choose(&mut self.random).unwrap();
        self.written += count;
        (0..count).map(|_| [IDS, 0..3, -2..3].map(|range| self.random.random_range(range))).collect()
    }

    fn layout(&mut self) -> TableSpec {
        let partition_by = *PARTITIONINGS.choose(&mut self.random).unwrap();
        spec(self.identity.clone(), partition_by, CLUSTERINGS.choose(&mut self.random).unwrap())
    }

    fn apply(&mut self) {
        let upserts = self.rows();
        let deletes = match self.identity {
            Identity::Key(_) => {
                let ids: Vec<_> = self.rows().iter().map(|row| row[0]).collect();
                self.written -= ids.len();
                let replaced: BTreeSet<_> = ids.iter().chain(upserts.iter().map(|row| &row[0])).collect();
                self.staged.retain(|row| !replaced.contains(&row[0]));
                keys(&ids)
            }
            Identity::WholeRow => {
                self.staged.shuffle(&mut self.random);
                let deleted = self.staged.split_off(self.random.random_range(0..=self.staged.len()));
                self.layout().schema.keys(&batch(&deleted)).unwrap()
            }
            Identity::AppendOnly => Vec::new(),
        };
        self.staged.extend(&upserts);
        self.writer.apply(Delta::new(self.table, batch(&upserts), deletes)).unwrap();
    }

    fn reload(&mut self) {
        self.table.generation += 1;
        let layout = self.layout();
        self.writer.create(self.table, "t", layout).unwrap();
        let mut loader = self.writer.loader(self.table, 32 << 10).unwrap();
        self.staged.clear();
        for _ in 0..3 {
            let rows = self.rows();
            loader.push(batch(&rows)).unwrap();
            self.staged.extend(rows);
        }
        self.writer.add_loaded(loader.finish().unwrap()).unwrap();
        self.apply();
        self.writer.promote(self.table).unwrap();
    }

    fn commit(&mut self, site: &Site) {
        self.writer.commit();
        self.staged.sort_unstable();
        self.sealed.clone_from(&self.staged);
        assert_eq!(site.published(), self.sealed);
        assert_eq!(site.view().stats().rows, self.sealed.len() as u64);
        self.check_lineage(site);
    }

    /// A row that had an id is unchanged under it, and only the rows that were written have new ones.
    fn check_lineage(&mut self, site: &Site) {
        let now = site.metadata().next_row_id.map(|_| numbered_rows(site));
        if let Some((before, now)) = self.numbered.as_ref().zip(now.as_ref()) {
            assert!(now.iter().all(|(id, row)| before.get(id).is_none_or(|earlier| earlier == row)));
            assert!(now.keys().filter(|id| !before.contains_key(id)).count() <= self.written);
            assert_eq!(now.len(), self.sealed.len());
        }
        (self.numbered, self.written) = (now, 0);
    }

    fn damage_cache(&mut self, site: &Site) {
        for path in files_under(&site.cache()) {
            // The merger may remove a run at any moment.
            let Ok(file) = fs::OpenOptions::new().write(true).open(&path) else { continue };
            match self.random.random_range(0..3) {
                0 => drop(fs::remove_file(path)),
                1 => {
                    let at = self.random.random_range(0..=file.metadata().unwrap().len().saturating_sub(4));
                    std::os::unix::fs::FileExt::write_all_at(&file, b"junk", at).unwrap();
                }
                _ => {}
            }
        }
    }

    fn check(&mut self) {
        self.staged.sort_unstable();
        assert_eq!(sorted_rows(self.writer.scan(self.table, &[0, 1, 2])), self.staged);
        if self.identity != by_id() {
            return;
        }
        let ids = IDS.choose_multiple(&mut self.random, 30);
        let fetched = self.writer.fetch(self.table, &keys(&ids), &[0, 1, 2]).unwrap();
        let mut rows = rows_of(&fetched.rows);
        assert!(rows.iter().map(|row| row[0]).eq(fetched.key_indices.iter().map(|at| ids[*at as usize])));
        rows.sort_unstable();
        assert!(rows.iter().eq(self.staged.iter().filter(|row| ids.contains(&row[0]))));
        let present: Vec<_> = ids.iter().map(|id| rows.iter().any(|row| row[0] == *id)).collect();
        assert_eq!(self.writer.contains(self.table, &keys(&ids)).unwrap(), present);
        let has_duplicates = self.staged.windows(2).any(|pair| pair[0][0] == pair[1][0]);
        assert_eq!(self.writer.has_duplicate_keys(self.table).unwrap(), has_duplicates);
    }
}

/// The warehouse has format version 3 from the step `upgrade_at` on.
fn follow_history(seed: u64, identity: Identity, upgrade_at: Option<usize>) {
    println!("seed {seed}");
    let mut site = Site::new(KEEP_NOTHING);
    let writer = site.with_table(spec(identity.clone(), None, &[]), &[]);
    let random = StdRng::seed_from_u64(seed);
    let (staged, sealed, numbered, written) = Default::default();
    let mut history = History { random, identity, table: TABLE, staged, sealed, writer, numbered, written };
    for step in 0..60 {
        if upgrade_at == Some(step) {
            drop(history.writer);
            site = site.restart(&format!("{KEEP_NOTHING}\n{VERSION_3}"));
            history.writer = site.open();
            history.staged.clone_from(&history.sealed);
        }
        match history.random.random_range(0..24) {
            0..9 => history.apply(),
            9..14 => history.commit(&site),
            14 => {
                history.writer.rollback(history.table).unwrap();
                history.staged.clone_from(&history.sealed);
            }
            15 => {
                history.writer.truncate(history.table).unwrap();
                history.staged.clear();
            }
            16 => {
                let layout = history.layout();
                history.writer.evolve(history.table, layout, &[]).unwrap();
            }
            17 => {
                history.reload();
                history.commit(&site);
            }
            18 => history.damage_cache(&site),
            19 => {
                drop(history.writer);
                history.writer = site.open();
                history.staged.clone_from(&history.sealed);
            }
            20 => history.writer.sink().set_effort(Effort::Background),
            _ => {
                // Leaves finished rewrites waiting, for the next writes to land on their inputs.
                history.writer.sink().set_effort(Effort::Full);
                wait_until("a rewrite is done", || {
                    history.writer.has_changes() || !history.writer.sink().is_optimizing()
                });
            }
        }
        history.check();
    }
    history.commit(&site);
    history.writer.optimize(Effort::Full);
    history.check();
    history.check_lineage(&site);
    assert_eq!((site.published(), history.numbered.is_some()), (history.sealed, upgrade_at.is_some()));
    let stats = history.writer.sink().stats("t");
    assert!(stats.delete_files == 0 && stats.data_files <= 3 && stats.clustering_depth <= 1.0, "{stats:?}");
    assert_eq!(files_under(&site.table_folder().join("data")).len() as u64, stats.data_files);
}

#[test]
fn a_keyed_table_equals_its_model_through_random_histories() {
    (0..3).for_each(|seed| follow_history(seed, by_id(), None));
}

#[test]
fn tables_equal_their_models_in_format_version_3_and_through_an_upgrade() {
    follow_history(0, by_id(), Some(0));
    follow_history(1, by_id(), Some(25));
    follow_history(10, Identity::WholeRow, Some(15));
    follow_history(20, Identity::AppendOnly, Some(15));
}

#[test]
fn heavy_more_histories_of_a_keyed_table() {
    for seed in 3..10 {
        follow_history(seed, by_id(), None);
        follow_history(seed, by_id(), Some(5 * (seed as usize - 3)));
    }
}

#[test]
fn a_table_with_no_key_equals_its_model_through_random_histories() {
    (10..13).for_each(|seed| follow_history(seed, Identity::WholeRow, None));
}

#[test]
fn an_append_only_table_equals_its_model_through_a_random_history() {
    follow_history(20, Identity::AppendOnly, None);
}
