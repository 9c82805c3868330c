use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::checkpoint::keys::Keys;

fn holding(texts: Texts, now_ms: i64) -> TableMetadata {
    let mut metadata = TableMetadata::new("/checkpoint");
    metadata.last_updated_ms = now_ms;
    put_texts(&mut metadata, texts);
    metadata
}

/// Parts in a folder, with what they should hold.
struct Rig {
    folder: tempfile::TempDir,
    parts: Parts,
    expected: Texts,
    files: usize,
    written_bytes: usize,
}

impl Rig {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let parts = Parts::new(folder.path().display().to_string());
        Self { folder, parts, expected: Texts::new(), files: 0, written_bytes: 0 }
    }

    fn change(&mut self, changes: Texts, now_ms: i64, purged_ms: i64) {
        self.expected.extend(changes.clone());
        let write = |texts: Texts| {
            self.files += 1;
            self.written_bytes += texts.iter().map(size).sum::<usize>();
            let file = self.folder.path().join(self.files.to_string());
            std::fs::write(file, holding(texts, now_ms).encode()?).unwrap();
            Ok(self.files.to_string())
        };
        let changes = changes.into_iter().map(|(key, text)| (key, text.into())).collect();
        self.parts.change(changes, now_ms, |written_ms| written_ms <= purged_ms, write).unwrap();
        self.written_bytes += self.parts.inline.iter().map(size).sum::<usize>();
    }

    fn reopen(&mut self) {
        let (location, mut root) = (format!("{}/root", self.parts.folder), holding(self.parts.inline.clone(), 0));
        let (parts, texts) = Parts::read(&location, &mut root, &self.parts.layers(), &|_| true).unwrap();
        self.expected.retain(|_, text| !text.is_empty());
        assert!(texts == self.expected);
        assert_eq!(parts.stale_since(), self.parts.stale_since());
        self.parts = parts;
    }

    /// Takes a reader of an earlier state to this one.
    fn lead(&self, (keys, seen): &mut (Keys, Texts)) {
        let (location, mut root) = (format!("{}/root", self.parts.folder), holding(self.parts.inline.clone(), 0));
        let changes;
        (*keys, changes) = keys.follow(&location, &mut root, &self.parts.layers()).unwrap();
        seen.extend(changes);
        seen.retain(|_, text| !text.is_empty());
        assert!(seen.iter().eq(self.expected.iter().filter(|(_, text)| !text.is_empty())));
    }
}

fn part(key: u64, version: u64, bytes: usize) -> (String, String) {
    (format!("table/{key}"), format!("{version:08}").repeat(bytes / 8))
}

#[test]
fn any_changes_and_removals_are_read_back_from_a_few_layers() {
    let (mut rig, mut random) = (Rig::new(), (0u64..).map(|step| xxhash_rust::xxh3::xxh3_64(&step.to_le_bytes())));
    let mut readers = [1, 7, 50].map(|period| (period, <(Keys, Texts)>::default()));
    for commit in 0..120 {
        let count = if commit % 60 == 0 { 400 } else { commit % 12 };
        let change = |number: u64| part(number % 300, number >> 32 & 1, (number >> 40 & 3) as usize * 1_600);
        rig.change(random.by_ref().take(count).map(change).collect(), 0, -1);
        assert!(rig.parts.layers.len() <= 8);
        readers.iter_mut().filter(|(period, _)| commit % period == 0).for_each(|(_, reader)| rig.lead(reader));
        if commit % 20 == 19 {
            rig.reopen();
        }
    }
    rig.change(rig.expected.keys().map(|key| (key.clone(), String::new())).collect(), 0, 0);
    rig.change(Texts::new(), 0, 0);
    readers.iter_mut().for_each(|(_, reader)| rig.lead(reader));
    rig.reopen();
    assert!(rig.parts.layers.iter().all(|layer| layer.live_bytes < 8_000));
}

#[test]
fn a_change_costs_its_own_bytes_and_what_it_overrides_goes_in_time() {
    let mut rig = Rig::new();
    let all = || (0..1_000).map(|key| part(key, 0, 1_000)).collect();
    rig.change(all(), 10, -1);
    let before = rig.written_bytes;
    rig.change(all(), 20, -1);
    (1..=100).for_each(|version| rig.change([part(7, version, 1_000)].into(), 30, -1));
    assert_eq!((rig.written_bytes - before, rig.parts.stale_since()), (100 * 1_007, Some(10)));

    rig.change(Texts::new(), 40, 10);
    assert_eq!(rig.parts.stale_since(), None);
    rig.reopen();
}

#[test]
fn a_change_of_all_parts_holds_the_texts_of_one_layer_at_a_time() {
    let held = Arc::new(AtomicUsize::new(0));
    let lazy = |key| {
        let ((key, text), held) = (part(key, 0, 1_000), held.clone());
        let make = move || {
            assert!(held.fetch_add(text.len(), Relaxed) <= LAYER_BYTES);
            Ok(text)
        };
        (key, LazyText::new(make))
    };
    let (mut parts, mut written) = (Parts::default(), 0);
    let write = |texts: Texts| {
        held.fetch_sub(texts.values().map(String::len).sum(), Relaxed);
        written += texts.len();
        Ok(written.to_string())
    };
    parts.change((0..3_000).map(lazy).collect(), 0, |_| false, write).unwrap();
    assert_eq!((written, parts.layers.len()), (3_000, 6));
}
