//! Column defaults of format version 3, which no file has.

use alluvia_disk::MemoryBudget;
use arrow::array::{ArrayRef, Date32Array, Decimal128Array};

use super::conversion::{PRICE, decimal, finish, priced, prices, seven};
use super::*;
use crate::follow::{Diff, Side};

#[test]
fn a_default_rewrites_nothing_and_every_reader_has_it() {
    let site = Site::new(VERSION_3);
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0], [2, 0, 0], [3, 0, 0]]);
    let (files, default) =
        (site.data_files(), [(PRICE, Arc::new(arrow::array::Int32Array::from(vec![7])) as ArrayRef)]);
    assert!(!writer.evolve_later(TABLE, priced(ColumnType::Int), &default, &[]).unwrap());
    assert!(!writer.evolve(TABLE, priced(ColumnType::Int), &default).unwrap());
    writer.evolve(TABLE, priced(ColumnType::Long), &[]).unwrap();
    writer.commit();
    assert_eq!(site.data_files(), files);
    let stats = site.view().files().unwrap()[0].column(&[3]);
    assert_eq!((stats.lower, stats.upper, stats.nulls), (Some(seven()), Some(seven()), Some(0)));

    drop(writer);
    let mut writer = site.open();
    assert_eq!(writer.fetch(TABLE, &keys(&[2]), &[3]).unwrap().rows.column(0), &seven());
    writer
        .apply(Delta::new(TABLE, RecordBatch::new_empty(priced(ColumnType::Long).schema.arrow()), keys(&[2])))
        .unwrap();
    writer.commit();
    let past = site.warehouse.checkpoint_at(alluvia_model::now()).unwrap().unwrap().checkpoint.table("t").unwrap();
    writer.optimize(Effort::Full);
    assert!(site.data_files().is_disjoint(&files));
    for view in [past, site.view()] {
        assert_eq!(prices(view.scan(&[0, 3])), [(1, 7), (3, 7)].into());
    }
    let schema = json!(site.metadata().current_schema());
    assert_eq!((&schema["fields"][3]["type"], &schema["fields"][3]["initial-default"]), (&json!("long"), &json!(7)));
}

#[test]
fn a_row_with_no_key_is_found_by_a_default_that_its_file_lacks() {
    let [mut narrow, mut wide] = [keyed_spec(), priced(ColumnType::Long)];
    [&mut narrow, &mut wide].into_iter().for_each(|it| Arc::make_mut(&mut it.schema).identity = Identity::WholeRow);
    let site = Site::new(VERSION_3);
    let mut writer = site.with_table(narrow, &[[1, 0, 0], [2, 0, 0]]);
    assert!(!writer.evolve(TABLE, wide.clone(), &[(PRICE, seven())]).unwrap());
    let keys = keys_of(&[batch(&[[1, 0, 0]]).columns(), &[seven()]].concat()).unwrap();
    writer.apply(Delta::new(TABLE, RecordBatch::new_empty(wide.schema.arrow()), keys)).unwrap();
    writer.commit();
    assert_eq!(prices(site.view().scan(&[0, 3])), [(2, 7)].into());
}

#[test]
fn a_default_counts_among_a_columns_values_when_that_gets_another_scale() {
    let site = Site::new(VERSION_3);
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    let default: ArrayRef = Arc::new(Decimal128Array::from(vec![7000]).with_data_type(decimal(3).arrow()));
    assert!(!writer.evolve(TABLE, priced(decimal(3)), &[(PRICE, default.clone())]).unwrap());
    assert_eq!(&writer.version(TABLE).unwrap().extremes(3).unwrap().slice(0, 1), &default);
    assert!(writer.evolve_later(TABLE, priced(decimal(9)), &[], &[(PRICE, PRICE)]).unwrap());
    writer.commit();
    drop(writer);
    finish(&mut site.open());
    assert_eq!(prices(site.view().scan(&[0, 3])), [(1, 7)].into());
}

#[test]
fn a_date_and_any_default_in_version_2_are_written_into_the_files() {
    let date: ArrayRef = Arc::new(Date32Array::from(vec![7]));
    for (settings, kind, default) in [(VERSION_3, ColumnType::Date, date), ("", ColumnType::Long, seven())] {
        let site = Site::new(settings);
        let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
        assert!(writer.evolve(TABLE, priced(kind), &[(PRICE, default)]).unwrap());
        writer.commit();
        assert!(json!(site.metadata().current_schema())["fields"][3]["initial-default"].is_null());
    }
}

#[test]
fn a_follower_is_sent_each_row_once_for_a_default_and_then_only_what_changes() {
    let (site, [mut narrow, mut wide]) = (Site::new(VERSION_3), [keyed_spec(), priced(ColumnType::Long)]);
    [&mut narrow, &mut wide].into_iter().for_each(|it| Arc::make_mut(&mut it.schema).unique = vec![vec![ColumnId(1)]]);
    let mut writer = site.with_table(narrow, &[[1, 0, 0], [2, 0, 0]]);
    let (memory, mut mark) = (MemoryBudget { scratch: site.cache(), memory_bytes: 1 << 20 }, None);
    let mut follow = || {
        let (diff, mut sent) = (Diff::new(site.view(), mark, &memory).unwrap(), Vec::new());
        diff.read(&mut |it| {
            let last = it.rows.column(it.rows.num_columns() - 1).as_primitive::<Int64Type>();
            sent.extend(itertools::izip!(rows_of(&it.rows).into_iter().map(|row| row[0]), it.sides.clone(), last));
            Ok(())
        })
        .unwrap();
        mark = Some(diff.mark());
        sent.sort_by_key(|(id, ..)| *id);
        sent
    };
    follow();
    writer.change(&[], &[2]).evolve(TABLE, wide.clone(), &[(PRICE, seven())]).unwrap();
    writer.commit();
    assert_eq!(follow(), [(1, Side::Replaced, None), (1, Side::Added, Some(7)), (2, Side::Removed, None)]);
    writer.optimize(Effort::Full);
    assert_eq!(follow(), []);
    writer.apply(Delta::new(TABLE, RecordBatch::new_empty(wide.schema.arrow()), keys(&[1]))).unwrap();
    writer.commit();
    assert_eq!(follow(), [(1, Side::Removed, Some(7))]);
}
