//! Defaults and other types that reach the files later, beside writes.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, Decimal128Array, TimestampMicrosecondArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, TimestampMicrosecondType};
use rand::prelude::*;

use super::*;
use crate::conversion::convert;

pub const PRICE: ColumnId = ColumnId(4);

pub fn priced(kind: ColumnType) -> TableSpec {
    let TableSpec { schema, layout } = keyed_spec();
    let columns = schema.columns.iter().cloned().chain([Column::new(PRICE.0, "price", kind)]).collect();
    TableSpec { schema: Arc::new(TableSchema { columns, ..TableSchema::clone(&schema) }), layout }
}

pub fn decimal(scale: u8) -> ColumnType {
    ColumnType::Decimal { precision: 38, scale }
}

/// By `id`, the whole number in `price`.
pub fn prices(batches: Result<Batches>) -> BTreeMap<i64, i64> {
    let pairs = batches.unwrap().flat_map(|rows| {
        let rows = rows.unwrap();
        let [ids, prices] = [0, 1].map(|at| cast(rows.column(at), &DataType::Int64).unwrap());
        let [ids, prices] = [&ids, &prices].map(|it| it.as_primitive::<Int64Type>());
        ids.iter().zip(prices).map(|(id, price)| (id.unwrap(), price.unwrap())).collect::<Vec<_>>()
    });
    pairs.collect()
}

#[test]
fn readers_wait_for_a_conversion_that_goes_on_through_writes_rollbacks_and_restarts() {
    for seed in 0..3 {
        let (site, mut random) = (Site::new(""), StdRng::seed_from_u64(seed));
        let first: Vec<Row> = (0..200).map(|id| [id, id % 3, 0]).collect();
        let mut writer = site.with_table(keyed_spec(), &first);
        let seven: ArrayRef = Arc::new(Decimal128Array::from(vec![7000]).with_data_type(decimal(3).arrow()));
        assert!(writer.evolve_later(TABLE, priced(decimal(3)), &[(PRICE, seven)], &[]).unwrap());
        writer.commit();

        let mut expected: BTreeMap<i64, i64> = (0..200).map(|id| (id, 7)).collect();
        let mut kinds = [decimal(9), decimal(2), ColumnType::Text].into_iter().peekable();
        while kinds.peek().is_some() || !writer.is_converted(TABLE) {
            let (job, before) = (writer.next_conversion(TABLE, 128 << 10), expected.clone());
            let converted = job.map(|job| job.run(|| false).unwrap());
            let [id, gone, price] = [(); 3].map(|()| random.random_range(0..220));
            let schema = writer.spec(TABLE).unwrap().schema.arrow();
            let mut columns = batch(&[[id, id % 3, 0]]).columns().to_vec();
            columns.push(cast(&Int64Array::from(vec![price]), schema.field(3).data_type()).unwrap());
            writer.apply(Delta::new(TABLE, RecordBatch::try_new(schema, columns).unwrap(), keys(&[gone]))).unwrap();
            expected.remove(&gone);
            expected.insert(id, price);
            if random.random_bool(0.5) {
                converted.into_iter().for_each(|converted| writer.add_gathered(converted).unwrap());
            }
            if random.random_bool(0.2) {
                writer.rollback(TABLE).unwrap();
                expected = before;
            } else if let Some(kind) = kinds.next_if(|_| random.random_bool(0.5)) {
                assert!(writer.evolve_later(TABLE, priced(kind), &[], &[(PRICE, PRICE)]).unwrap());
            }
            writer.commit();
            if random.random_bool(0.3) {
                drop(writer);
                writer = site.open();
            }
            assert_eq!(prices(writer.scan(TABLE, &[0, 3])), expected, "seed {seed}");
            assert_eq!(prices(writer.sink().scan("t", &[0, 3])), expected, "seed {seed}");
            assert_eq!((site.view().spec().schema.columns.len(), site.published()), (3, first.clone()));
        }
        writer.end_conversion(TABLE).unwrap();
        writer.commit();
        assert_eq!(prices(site.view().scan(&[0, 3])), expected, "seed {seed}");
    }
}

#[test]
fn a_conversion_that_has_lost_a_file_is_damage_and_not_an_earlier_table() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    let known = files_under(&site.table_folder());
    assert!(writer.evolve_later(TABLE, priced(ColumnType::Long), &[(PRICE, seven())], &[]).unwrap());
    let converted = writer.next_conversion(TABLE, 128 << 10).unwrap().run(|| false).unwrap();
    writer.add_gathered(converted).unwrap();
    writer.commit();
    drop(writer);

    let new = &files_under(&site.table_folder()) - &known;
    let data = new.iter().filter(|path| path.extension().is_some_and(|it| it == "parquet"));
    data.for_each(|path| std::fs::remove_file(path).unwrap());
    for _ in 0..2 {
        let mut writer = site.open();
        assert!(writer.damage(TABLE).is_some() && !writer.is_converted(TABLE));
        writer.commit();
    }

    // Once the loss is accepted, the published rows are more than the rest of the conversion's.
    let mut writer = site.open();
    assert!(writer.salvage(writer.loss(TABLE).unwrap().unwrap()).unwrap());
    writer.change(&[[2, 0, 0]], &[]);
    writer.commit();
    assert_eq!(site.published(), [[1, 0, 0], [2, 0, 0]]);
}

pub fn seven() -> ArrayRef {
    Arc::new(Int64Array::from(vec![7]))
}

pub fn finish(writer: &mut Writer) {
    while let Some(job) = writer.next_conversion(TABLE, 128 << 10) {
        writer.add_gathered(job.run(|| false).unwrap()).unwrap();
    }
    writer.end_conversion(TABLE).unwrap();
    writer.commit();
}

#[test]
fn a_conversion_moves_with_its_warehouse() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0], [2, 0, 0], [3, 0, 0]]);
    writer.change(&[[4, 0, 0]], &[2]);
    assert!(writer.evolve_later(TABLE, priced(ColumnType::Long), &[(PRICE, seven())], &[]).unwrap());
    writer.commit();
    drop(writer);

    let site = moved(site);
    finish(&mut site.open());
    assert_eq!(prices(site.view().scan(&[0, 3])), [(1, 7), (3, 7), (4, 7)].into());
}

#[test]
fn withheld_writes_move_with_their_warehouse() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0], [2, 0, 0]]);
    writer.set_withheld(TABLE, true).unwrap();
    writer.change(&[[3, 0, 0]], &[2]);
    writer.commit();
    drop(writer);

    let site = moved(site);
    let mut writer = site.open();
    assert_eq!((writer.is_withheld(TABLE), site.published()), (true, vec![[1, 0, 0], [2, 0, 0]]));
    writer.set_withheld(TABLE, false).unwrap();
    writer.commit();
    assert_eq!(site.published(), [[1, 0, 0], [3, 0, 0]]);
}

fn moved(site: Site) -> Site {
    drop(site.lease);
    let folder = tempfile::tempdir().unwrap();
    let warehouse = warehouse_in(folder.path(), "shop", "");
    std::fs::create_dir_all(warehouse.root().parent().unwrap()).unwrap();
    std::fs::rename(site.warehouse.root(), warehouse.root()).unwrap();
    warehouse.relocate("test").unwrap();
    Site { lease: warehouse.try_lease("test").unwrap().unwrap().into(), warehouse, folder }
}

#[test]
fn a_withheld_conversion_stays_withheld_and_no_other_does() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    assert!(writer.evolve_later(TABLE, priced(ColumnType::Long), &[(PRICE, seven())], &[]).unwrap());
    for is_withheld in [false, true, false] {
        writer.set_withheld(TABLE, is_withheld).unwrap();
        writer.commit();
        drop(writer);
        writer = site.open();
        assert_eq!((writer.is_withheld(TABLE), writer.sink().is_ahead("t")), (is_withheld, !is_withheld));
    }
}

#[test]
fn a_row_with_no_key_is_found_by_its_default_before_and_after_its_file_is_rewritten() {
    let keyless = |TableSpec { schema, layout }| TableSpec {
        schema: Arc::new(TableSchema { identity: Identity::WholeRow, ..TableSchema::clone(&schema) }),
        layout,
    };
    let (site, spec) = (Site::new(""), keyless(priced(ColumnType::Long)));
    let mut writer = site.with_table(keyless(keyed_spec()), &[[1, 0, 0], [1, 0, 0], [2, 0, 0], [3, 0, 0]]);
    assert!(writer.evolve_later(TABLE, spec.clone(), &[(PRICE, seven())], &[]).unwrap());
    let delete = |writer: &mut Writer, id| {
        let keys = keys_of(&[batch(&[[id, 0, 0]]).columns(), &[seven()]].concat()).unwrap();
        writer.apply(Delta::new(TABLE, RecordBatch::new_empty(spec.schema.arrow()), keys)).unwrap();
    };
    let converted = writer.next_conversion(TABLE, 128 << 10).unwrap().run(|| false).unwrap();
    delete(&mut writer, 1);
    writer.add_gathered(converted).unwrap();
    delete(&mut writer, 2);
    finish(&mut writer);
    assert_eq!(sorted_rows(site.view().scan(&[0, 1, 3])), [[1, 0, 7], [3, 0, 7]]);
}

fn priced_rows(spec: &TableSpec, id: i64, price: i64) -> RecordBatch {
    let (schema, mut columns) = (spec.schema.arrow(), batch(&[[id, 0, 0]]).columns().to_vec());
    columns.push(cast(&Int64Array::from(vec![price]), schema.field(3).data_type()).unwrap());
    RecordBatch::try_new(schema, columns).unwrap()
}

#[test]
fn a_copy_that_is_interrupted_converts_its_files_as_it_gathers_them() {
    let (site, specs) = (Site::new(""), [9, 18].map(|scale| priced(decimal(scale))));
    let mut writer = site.open();
    let load = |writer: &mut Writer, rows| {
        let mut loader = writer.loader(TABLE, 128 << 10).unwrap();
        loader.push(rows).unwrap();
        writer.add_loaded(loader.finish().unwrap()).unwrap();
    };
    writer.create(TABLE, "t", specs[0].clone()).unwrap();
    load(&mut writer, priced_rows(&specs[0], 1, -5));
    let extremes = |writer: &Writer| writer.version(TABLE).unwrap().extremes(3);
    assert_eq!(&extremes(&writer).unwrap().slice(0, 1), priced_rows(&specs[0], 1, -5).column(3));
    assert!(writer.evolve_later(TABLE, specs[1].clone(), &[], &[(PRICE, PRICE)]).unwrap());
    load(&mut writer, priced_rows(&specs[1], 2, 6));
    assert!(extremes(&writer).is_none() && writer.promote(TABLE).is_err());
    for expected in [1, 0] {
        writer.commit();
        drop(writer);
        writer = site.open();
        let gathers = writer.gathers(TABLE, 128 << 10).unwrap();
        assert_eq!(gathers.len(), expected);
        gathers.into_iter().for_each(|gather| writer.add_gathered(gather.run(|| false).unwrap()).unwrap());
    }
    writer.promote(TABLE).unwrap();
    writer.commit();
    assert_eq!(prices(site.view().scan(&[0, 3])), [(1, -5), (2, 6)].into());
}

#[test]
fn a_column_that_no_commit_had_gives_its_values_to_no_later_one() {
    let (site, spec) = (Site::new(""), priced(ColumnType::Long));
    let mut writer = site.with_table(keyed_spec(), &[]);
    writer.evolve(TABLE, spec.clone(), &[]).unwrap();
    writer.apply(Delta::new(TABLE, priced_rows(&spec, 1, 5), Vec::new())).unwrap();
    writer.evolve(TABLE, keyed_spec(), &[]).unwrap();
    writer.commit();
    drop(writer);

    let mut writer = site.open();
    assert!(writer.evolve_later(TABLE, spec, &[(PRICE, seven())], &[]).unwrap());
    finish(&mut writer);
    assert_eq!(prices(site.view().scan(&[0, 3])), [(1, 7)].into());
}

#[test]
fn numbers_become_their_shortest_text_and_timestamps_keep_their_microseconds() {
    let numbers = Decimal128Array::from(vec![Some(0), Some(-500), Some(10_000), Some(1), None]);
    let texts = convert(&(Arc::new(numbers.with_data_type(decimal(3).arrow())) as ArrayRef), &DataType::Utf8).unwrap();
    assert_eq!(Vec::from_iter(texts.as_string::<i32>()), [Some("0"), Some("-0.5"), Some("10"), Some("0.001"), None]);

    let times = TimestampMicrosecondArray::from(vec![i64::MIN, 0, i64::MAX]);
    let zoned = convert(&(Arc::new(times.clone()) as ArrayRef), &ColumnType::TimestampTz.arrow()).unwrap();
    assert_eq!(
        *zoned.as_primitive::<TimestampMicrosecondType>(),
        times.with_data_type(ColumnType::TimestampTz.arrow())
    );
}
