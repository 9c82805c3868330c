//! Row ids and sequence numbers, as a reader works them out by the specification.

use std::collections::BTreeMap;
use std::fs;

use iceberg::TableUpdate;
use iceberg::spec::{self as theirs, Manifest, ManifestContentType, ManifestList, ManifestStatus};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::*;

/// By row id: the row, and the sequence number of its last update.
pub type Numbered = BTreeMap<i64, (Row, i64)>;

/// The metadata is read by the `iceberg` crate, and only the deleted positions by our own code.
pub fn numbered_rows(site: &Site) -> Numbered {
    let metadata: theirs::TableMetadata = serde_json::from_slice(&fs::read(site.metadata_location()).unwrap()).unwrap();
    let (list, views) = (fs::read(metadata.current_snapshot().unwrap().manifest_list()).unwrap(), site.view().files());
    let list = ManifestList::parse_with_version(&list, theirs::FormatVersion::V3).unwrap();
    let (views, mut all) = (views.unwrap(), Numbered::new());
    for listing in list.entries().iter().filter(|it| it.content == ManifestContentType::Data) {
        let mut next = listing.first_row_id.unwrap().cast_signed();
        let manifest = Manifest::parse_avro(&fs::read(&listing.manifest_path).unwrap()).unwrap();
        for entry in manifest.entries().iter().filter(|entry| entry.status != ManifestStatus::Deleted) {
            let first = entry.data_file.first_row_id().unwrap_or(next);
            next += if entry.data_file.first_row_id().is_none() { entry.record_count().cast_signed() } else { 0 };
            let deleted = views.iter().find(|it| it.path() == entry.file_path()).unwrap().deleted().unwrap();
            for (position, (row, id, updated)) in (0..).zip(stored_rows(entry.file_path())) {
                let (id, updated) = (id.unwrap_or(first + i64::from(position)), updated.or(entry.sequence_number));
                assert!(id.cast_unsigned() < metadata.next_row_id());
                assert!(deleted.contains(position) || all.insert(id, (row, updated.unwrap())).is_none(), "{id} twice");
            }
        }
    }
    all
}

fn stored_rows(path: &str) -> Vec<(Row, Option<i64>, Option<i64>)> {
    let batches = ParquetRecordBatchReaderBuilder::try_new(fs::File::open(path).unwrap()).unwrap().build().unwrap();
    let rows = batches.map(Result::unwrap).flat_map(|batch| {
        let value = |id: &str, row: usize| {
            let at =
                batch.schema_ref().fields().iter().position(|it| it.metadata()[PARQUET_FIELD_ID_META_KEY] == id)?;
            batch.column(at).slice(row, 1).as_primitive::<Int64Type>().iter().next()?
        };
        let rows = rows_of(&batch).into_iter().enumerate();
        rows.map(|(at, row)| (row, value("2147483540", at), value("2147483539", at))).collect::<Vec<_>>()
    });
    rows.collect()
}

fn ids(numbered: &Numbered) -> Vec<(i64, Row)> {
    numbered.iter().map(|(id, (row, _))| (*id, *row)).collect()
}

#[test]
fn rows_keep_their_ids_through_every_rewrite_and_count_as_updated_by_one_that_changes_them() {
    let site = Site::new(VERSION_3);
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0], [2, 1, 0], [3, 0, 0], [4, 0, 0]]);
    writer.change(&[[5, 1, 0]], &[3]).commit();
    let first = numbered_rows(&site);
    assert_eq!(first.values().map(|(_, updated)| *updated).collect::<Vec<_>>(), [1, 1, 1, 2]);
    for layout in [keyed_spec(), spec(by_id(), Some("bucket(id, 2)"), &["value"])] {
        let files = site.data_files();
        writer.evolve(TABLE, layout, &[]).unwrap();
        writer.commit();
        writer.optimize(Effort::Full);
        assert!(site.data_files().is_disjoint(&files));
        assert_eq!(numbered_rows(&site), first);
    }

    // No engine is trusted with such a default, so it is written into the files. The name is the lineage column's.
    let (mut spec, large) = (writer.spec(TABLE).unwrap(), Arc::new(Int64Array::from(vec![i64::MAX])));
    for (id, name) in [(4, "_row_id"), (5, "later"), (6, "last")] {
        Arc::make_mut(&mut spec.schema).columns.push(Column::new(id, name, ColumnType::Long));
        let (defaults, files) = ([(ColumnId(id), large.clone() as _)], site.data_files());
        match id {
            4 => assert!(writer.evolve(TABLE, spec.clone(), &defaults).unwrap()),
            5 => {
                assert!(writer.evolve_later(TABLE, spec.clone(), &defaults, &[]).unwrap());
                super::conversion::finish(&mut writer);
            }
            _ => {
                let widen = |rows: &RecordBatch, _: &TableSchema| {
                    Ok(RecordBatch::try_new(spec.schema.arrow(), [rows.columns(), &rows.columns()[..1]].concat())?)
                };
                writer.rewrite(TABLE, &spec, 1 << 20, widen).unwrap();
            }
        }
        writer.commit();
        let now = numbered_rows(&site);
        assert!(site.data_files().is_disjoint(&files));
        assert_eq!(ids(&now), ids(&first));
        assert!(now.values().all(|(_, updated)| *updated == site.metadata().last_sequence_number));
    }
}

#[test]
fn files_that_are_cut_and_not_yet_committed_wait_for_their_ids_before_they_are_merged() {
    let site = Site::new(VERSION_3);
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    let cut = writer.change(&[[2, 0, 0]], &[]).cut();
    writer.sink().accept(cut).unwrap();
    writer.sink().set_effort(Effort::Full);
    wait_until("it has planned", || !writer.sink().is_optimizing());
    assert!(!writer.has_changes());

    writer.commit();
    wait_until("the merge is done", || writer.has_changes());
    writer.commit();
    assert_eq!((site.data_files().len(), numbered_rows(&site)), (1, [(0, ([1, 0, 0], 1)), (1, ([2, 0, 0], 2))].into()));
}

#[test]
fn a_withheld_version_is_optimized_and_its_rows_keep_their_ids_even_in_a_table_that_is_made_anew() {
    for is_dropped in [false, true] {
        let site = Site::new(VERSION_3);
        let mut writer = site.with_table(keyed_spec(), &(1..9).map(|id| [id, 0, 0]).collect::<Vec<_>>());
        writer.change(&[[0, 0, 0]], &[1, 2, 3, 4, 5, 6, 7]).set_withheld(TABLE, true).unwrap();
        writer.commit();
        writer.optimize(Effort::Full);
        if is_dropped {
            site.in_catalog("DELETE FROM iceberg_tables WHERE table_name = 't'");
        }
        drop(writer);
        let mut writer = site.open();
        writer.set_withheld(TABLE, false).unwrap();
        writer.commit();
        assert_eq!((site.data_files().len(), ids(&numbered_rows(&site))), (1, vec![(7, [8, 0, 0]), (8, [0, 0, 0])]));
    }
}

/// As a REST catalog that is built on the `iceberg` crate commits them.
fn apply(updates: Vec<Value>, table: &TableMetadata) -> TableMetadata {
    let table: theirs::TableMetadata = serde_json::from_slice(&table.encode().unwrap()).unwrap();
    let updates = updates.into_iter().map(|update| serde_json::from_str::<TableUpdate>(&update.to_string()).unwrap());
    let next = updates.fold(table.into_builder(None), |table, update| update.apply(table).unwrap());
    TableMetadata::decode("theirs", &serde_json::to_vec(&next.build().unwrap().metadata).unwrap()).unwrap()
}

#[test]
fn a_catalog_counts_past_every_id_though_snapshots_expire_unsent_or_another_engine_takes_ids() {
    let site = Site::new("");
    site.with_table(keyed_spec(), &[[1, 0, 0], [2, 0, 0], [3, 0, 0]]).change(&[], &[2]).commit();
    let (before, site) = (site.metadata(), site.restart(&format!("{VERSION_3}\ntime_travel: 0s")));
    site.open().change(&[[4, 0, 0], [5, 0, 0]], &[]).commit();
    let ours = site.metadata();
    assert_eq!((ours.snapshots.len(), ours.snapshots[0].first_row_id, ours.next_row_id), (1, Some(3), Some(5)));
    let updates = ours.updates_from(&before, before.last_sequence_number).unwrap();
    let sent = updates.iter().find(|update| update["action"] == "add-snapshot").unwrap()["snapshot"].clone();
    assert_eq!((&sent["first-row-id"], &sent["added-rows"]), (&json!(0), &json!(5)));
    assert_eq!(apply(updates, &before).digest(), ours.digest());

    for taken in [4, 9] {
        let mut raced = before.clone();
        raced.upgrade(crate::FormatVersion::V3);
        raced.next_row_id = Some(taken);
        let updates = ours.updates_from(&raced, before.last_sequence_number).unwrap();
        assert_eq!(apply(updates, &raced).next_row_id, Some(taken.max(5)));
    }
}
