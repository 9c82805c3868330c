//! One flipped bit in any file gives an error that names the file, or leaves the answer right.

use std::fmt::Debug;
use std::fs;

use alluvia_model::ErrorKind;
use parquet::arrow::ArrowWriter;
use rand::prelude::*;

use super::*;
use crate::files::{Condition, FileId, StoredFile, examine};
use crate::format::Metrics;
use crate::names::Holds;
use crate::partition::Partition;

/// Flips one bit in each of so many bytes of a file, one at a time, and leaves the file as it was.
fn with_flips(path: &Path, count: usize, mut check: impl FnMut(usize)) {
    let (intact, mut random) = (fs::read(path).unwrap(), StdRng::seed_from_u64(count as u64));
    for at in (0..intact.len()).choose_multiple(&mut random, count.min(intact.len())) {
        let mut bytes = intact.clone();
        bytes[at] ^= 1 << random.random_range(0..8);
        fs::write(path, bytes).unwrap();
        check(at);
    }
    fs::write(path, intact).unwrap();
}

/// Says whether it is an error.
#[track_caller]
fn assert_right_or_named<T: PartialEq + Debug>(found: Result<T>, right: &T, path: &Path, at: usize) -> bool {
    match &found {
        Ok(found) => assert_eq!(found, right, "byte {at} of {path:?}"),
        Err(error) => {
            let is_named = error.cause.what.contains(path.to_str().unwrap());
            assert!(is_named && error.kind != ErrorKind::Transient, "byte {at} of {path:?}: {error:?}");
        }
    }
    found.is_err()
}

fn scanned(view: &TableView) -> Result<Vec<Row>> {
    view.scan(&[0, 1, 2])?.try_fold(Vec::new(), |rows, batch| Ok([rows, rows_of(&batch?)].concat()))
}

fn stored(path: &Path, rows: u64) -> StoredFile {
    let held = Holds::default().hold(path.display().to_string());
    held.mark_committed();
    let (bytes, partition) = (path.metadata().unwrap().len(), Partition { scheme: Arc::default(), values: Vec::new() });
    let (sorted_by, metrics) = (Arc::default(), Metrics::new(&[]));
    let (vector, lineage) = Default::default();
    StoredFile {
        id: FileId::next(),
        held,
        rows,
        bytes,
        partition: partition.into(),
        sorted_by,
        metrics,
        vector,
        lineage,
    }
}

fn small_table(site: &Site) -> Writer {
    let mut writer = site.with_table(keyed_spec(), &(0..20).map(|id| [id, 0, id * 7]).collect::<Vec<_>>());
    writer.change(&[], &[3, 11]).commit();
    writer
}

#[test]
fn every_byte_of_a_data_file_and_a_delete_file_is_under_a_checksum() {
    let site = Site::new("");
    let (_writer, checkpoint) = (small_table(&site), site.warehouse.checkpoint().unwrap().unwrap());
    let (right, paths) = (site.published(), files_under(&site.table_folder().join("data")));
    assert_eq!(paths.len(), 2);
    for path in paths {
        let file = stored(&path, if path.to_str().unwrap().ends_with("-deletes.parquet") { 2 } else { 20 });
        with_flips(&path, usize::MAX, |at| {
            assert!(matches!(examine(&file), Ok(Condition::Damaged(_))), "byte {at} of {path:?}");
            if at % 4 == 0 {
                assert_right_or_named(scanned(&checkpoint.table("t").unwrap()), &right, &path, at);
            }
        });
        assert_eq!(examine(&file), Ok(Condition::Intact));
    }
}

#[test]
fn every_byte_of_a_puffin_file_is_under_a_checksum() {
    let site = Site::new(VERSION_3);
    drop(small_table(&site));
    let (right, checkpoint) = (site.published(), site.warehouse.checkpoint().unwrap().unwrap());
    let path = PathBuf::from(site.view().files().unwrap()[0].delete_files().next().unwrap().0);
    with_flips(&path, usize::MAX, |at| {
        assert!(assert_right_or_named(scanned(&checkpoint.table("t").unwrap()), &right, &path, at), "byte {at}");
    });
    with_flips(&path, 3, |_| assert_eq!(site.open().damage(TABLE).unwrap().kind, ErrorKind::Recopy));
    fs::write(&path, fs::read(&path).unwrap().split_last().unwrap().1).unwrap();
    assert!(assert_right_or_named(scanned(&site.view()), &right, &path, 0));
}

#[test]
fn fetches_and_the_rebuild_of_the_index_check_what_they_read() {
    let site = Site::new("");
    let rows: Vec<Row> = (0..5_000).map(|id| [id, 0, id * id % 1_009]).collect();
    let mut writer = site.with_table(spec(by_id(), None, &["value"]), &rows);
    writer.optimize(Effort::Full);
    let path = PathBuf::from(site.view().files().unwrap()[0].path());
    let fetch = |writer: &Writer| Ok(rows_of(&writer.fetch(TABLE, &keys(&[7, 4_321]), &[0, 1, 2])?.rows));
    let (right, mut errors) = (fetch(&writer).unwrap(), 0);
    with_flips(&path, 150, |at| errors += usize::from(assert_right_or_named(fetch(&writer), &right, &path, at)));
    assert!((1..150).contains(&errors), "a fetch reads only some pages, yet {errors} flips showed");

    drop(writer);
    let mut errors = 0;
    with_flips(&path, 12, |at| {
        fs::remove_dir_all(site.cache()).unwrap_or_default();
        let writer = site.open();
        errors += usize::from(writer.damage(TABLE).is_some());
        assert_right_or_named(fetch(&writer), &right, &path, at);
    });
    assert!(errors > 0);
}

#[test]
fn a_file_with_no_checksums_is_intact_until_it_is_undecodable_or_lost() {
    let folder = tempfile::tempdir().unwrap();
    let (path, rows) = (folder.path().join("foreign.parquet"), batch(&[[1, 2, 3]]));
    let mut writer = ArrowWriter::try_new(fs::File::create(&path).unwrap(), rows.schema(), None).unwrap();
    writer.write(&rows).and_then(|()| writer.close()).unwrap();
    let file = stored(&path, 1);
    assert_eq!(examine(&file), Ok(Condition::Intact));
    let mut bytes = fs::read(&path).unwrap();
    bytes[4..12].fill(0);
    fs::write(&path, bytes).unwrap();
    assert!(matches!(examine(&file), Ok(Condition::Damaged(_))));
    fs::remove_file(&path).unwrap();
    assert_eq!(examine(&file), Ok(Condition::Lost));
}

#[test]
fn a_flipped_bit_in_metadata_changes_no_row_count_or_bound() {
    let site = Site::new("");
    let _writer = small_table(&site);
    let read = || {
        let view = site.warehouse.checkpoint()?.unwrap().table("t")?;
        let files = view.files()?;
        let told = files.iter().map(|file| format!("{:?}", (file.rows(), file.column(&[2]), file.partition())));
        Ok((scanned(&view)?, view.stats(), told.collect::<Vec<_>>()))
    };
    let (right, snapshot) = (read().unwrap(), site.metadata().current_snapshot().unwrap().clone());
    let manifests = crate::format::read_manifest_list(&snapshot).unwrap().into_iter().map(|it| it.manifest_path);
    let json = site.pointers().into_values();
    for path in manifests.chain([snapshot.manifest_list]).chain(json).map(PathBuf::from) {
        with_flips(&path, 100, |at| assert!(assert_right_or_named(read(), &right, &path, at), "byte {at} of {path:?}"));
    }
}

#[test]
fn a_flipped_bit_in_the_key_index_has_it_rebuilt() {
    let site = Site::new("");
    drop(small_table(&site));
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..40 {
        let run = files_under(&site.cache()).into_iter().find(|it| it.extension() == Some("run".as_ref())).unwrap();
        let mut bytes = fs::read(&run).unwrap();
        *bytes.choose_mut(&mut random).unwrap() ^= 1 << random.random_range(0..8);
        fs::write(run, bytes).unwrap();
        let fetched = site.open().fetch(TABLE, &keys(&(0..20).collect::<Vec<_>>()), &[0, 1, 2]).unwrap();
        assert_eq!(rows_of(&fetched.rows), site.published());
    }
}
