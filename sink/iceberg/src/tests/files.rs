use alluvia_model::ErrorKind;
use arrow::array::{ArrayRef, Float64Array, StringArray, StructArray};
use parquet::file::reader::{FileReader, SerializedFileReader};

use super::*;
use crate::FileView;

fn unkeyed(columns: Vec<(&str, ColumnType)>) -> TableSpec {
    let columns = (1..).zip(columns).map(|(id, (name, kind))| Column::new(id, name, kind)).collect();
    let schema = TableSchema { columns, identity: Identity::AppendOnly, unique: Vec::new() };
    TableSpec { schema: schema.into(), layout: Layout::default() }
}

fn only_file(site: &Site, spec: TableSpec, columns: Vec<ArrayRef>) -> FileView {
    let upserts = RecordBatch::try_new(spec.schema.arrow(), columns).unwrap();
    let mut writer = site.with_table(spec, &[]);
    writer.apply(Delta::new(TABLE, upserts, Vec::new())).unwrap();
    writer.commit();
    site.view().files().unwrap()[0].clone()
}

fn row_groups(file: &FileView) -> usize {
    SerializedFileReader::new(std::fs::File::open(file.path()).unwrap()).unwrap().num_row_groups()
}

#[test]
fn bounds_span_all_row_groups_round_long_text_up_and_are_left_out_beside_nan() {
    let greatest = "ü".repeat(200);
    let texts = (0..20_000).map(|row| if row == 19_000 { greatest.as_str() } else { "a" });
    let floats = (0..20_000).map(|row| if row % 10_000 == 0 { f64::NAN } else { f64::from(row) });
    let (site, spec) = (Site::new(""), unkeyed(vec![("text", ColumnType::Text), ("float", ColumnType::Double)]));
    let texts = Arc::new(StringArray::from_iter_values(texts));
    let file = only_file(&site, spec, vec![texts, Arc::new(Float64Array::from_iter_values(floats))]);
    assert!(row_groups(&file) > 1);

    let (text, float) = (file.column(&[0]), file.column(&[1]));
    let upper = text.upper.unwrap().as_string::<i32>().value(0).to_owned();
    assert!(upper > greatest && upper.len() <= 64, "{upper}");
    assert_eq!((float.lower, float.upper, float.nans, float.nulls), (None, None, Some(2), Some(0)));
}

#[test]
fn a_field_of_a_null_struct_is_null_whatever_lies_under_it() {
    let kind = ColumnType::Struct(vec![("country".into(), ColumnType::Text)]);
    let arrow::datatypes::DataType::Struct(fields) = kind.arrow() else { unreachable!() };
    let customer = StructArray::new(fields, vec![Arc::new(StringArray::from(vec!["NO"]))], Some(vec![false].into()));
    let (site, mut spec) = (Site::new(""), unkeyed(vec![("customer", kind)]));
    spec.layout.partition_by = Some("customer.country".parse().unwrap());
    let file = only_file(&site, spec, vec![Arc::new(customer)]);
    assert!(file.partition()[0].value.is_null(0));
    assert_eq!(file.column(&[0, 0]).nulls, Some(1));
}

#[test]
fn a_fetch_reads_only_the_row_groups_that_hold_its_keys() {
    let site = Site::new("");
    let rows: Vec<Row> = (0..30_000).map(|id| [id, 0, id * 7]).collect();
    let writer = site.with_table(keyed_spec(), &rows);
    let file = site.view().files().unwrap()[0].clone();
    let parquet = std::fs::OpenOptions::new().write(true).open(file.path()).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&parquet, &[0xff; 1000], 4).unwrap();

    let fetched = writer.fetch(TABLE, &keys(&[29_999, 20_000]), &[0, 1, 2]).unwrap();
    assert_eq!(rows_of(&fetched.rows), [rows[20_000], rows[29_999]]);
    assert_eq!(writer.fetch(TABLE, &keys(&[0]), &[0]).unwrap_err().kind, ErrorKind::Recopy);
    assert_eq!(writer.fetch(TABLE, &keys(&[20_000]), &[]).unwrap().rows.num_rows(), 1);
}

#[test]
fn a_merge_leaves_each_partition_in_cluster_order() {
    let site = Site::new("");
    let mut writer = site.with_table(spec(by_id(), None, &["value", "id"]), &[]);
    for run in 0..6 {
        writer.change(&(0..3_000).map(|row| [row * 6 + run, 0, row * 7_919 % 101]).collect::<Vec<_>>(), &[]).commit();
    }
    assert_eq!(writer.sink().stats("t").clustering_depth, 6.0);
    writer.optimize(Effort::Full);
    let rows: Vec<_> = site.view().scan(&[0, 1, 2]).unwrap().flat_map(|batch| rows_of(&batch.unwrap())).collect();
    assert!(rows.len() == 18_000 && rows.is_sorted_by_key(|[id, _, value]| (*value, *id)));
}

#[test]
fn columns_that_iceberg_would_confuse_and_too_many_partitions_are_refused() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &[]);
    let inner = ColumnType::Struct(vec![("b".into(), ColumnType::Int)]);
    let confusing = unkeyed(vec![("a.b", ColumnType::Int), ("a", inner)]);
    let other = TableRef { id: TableId(2), generation: 1 };
    assert_eq!(writer.create(other, "u", confusing).unwrap_err().kind, ErrorKind::Table);

    let upserts = batch(&(0..10_001).map(|id| [id, id, 0]).collect::<Vec<_>>());
    assert_eq!(writer.apply(Delta::new(TABLE, upserts, Vec::new())).unwrap_err().kind, ErrorKind::Table);
}

#[test]
fn heavy_a_copy_stops_when_its_ranges_together_make_too_many_partitions() {
    let (site, next) = (Site::new(""), TableRef { generation: 2, ..TABLE });
    let mut writer = site.with_table(spec(Identity::AppendOnly, None, &[]), &[]);
    writer.create(next, "t", spec(Identity::AppendOnly, Some("part"), &[])).unwrap();
    let mut load = |parts: std::ops::Range<i64>| {
        let mut loader = writer.loader(next, 16 << 20).unwrap();
        loader.push(batch(&parts.map(|part| [0, part, 0]).collect::<Vec<_>>())).unwrap();
        writer.add_loaded(loader.finish().unwrap())
    };
    load(0..10_000).unwrap();
    load(0..1).unwrap();
    assert_eq!(load(10_000..10_001).unwrap_err().kind, ErrorKind::Table);
}

#[test]
fn a_wide_table_is_written_and_read_a_few_columns_at_a_time() {
    let names: Vec<_> = (0..40).map(|at| format!("c{at}")).collect();
    let mut columns: Vec<_> = names.iter().map(|name| (name.as_str(), ColumnType::Long)).collect();
    let pair = ColumnType::Struct(vec![("text".into(), ColumnType::Text), ("float".into(), ColumnType::Double)]);
    let arrow::datatypes::DataType::Struct(fields) = pair.arrow() else { unreachable!() };
    columns[5].1 = pair;
    let mut spec = unkeyed(columns);
    Arc::make_mut(&mut spec.schema).identity = by_id();
    spec.layout.cluster_by = vec!["c0".into()];
    let ids = 0..7_000;
    let mut arrays: Vec<ArrayRef> =
        (1..=40).map(|factor| Arc::new(Int64Array::from_iter_values(ids.clone().map(|id| id * factor))) as _).collect();
    let texts = Arc::new(StringArray::from_iter_values(ids.clone().map(|id| id.to_string())));
    let floats = Arc::new(Float64Array::from_iter_values(ids.map(|id| if id == 9 { f64::NAN } else { 0.5 })));
    arrays[5] = Arc::new(StructArray::new(fields, vec![texts, floats], None));
    let (site, all) = (Site::new(""), Vec::from_iter(0..40));
    let rows = RecordBatch::try_new(spec.schema.arrow(), arrays).unwrap();
    let mut writer = site.with_table(spec, &[]);
    writer.apply(Delta::new(TABLE, rows.clone(), Vec::new())).unwrap();
    writer.change(&[], &[0]).commit();
    for _ in 0..2 {
        let files = site.view().files().unwrap().to_vec();
        assert!(files.len() > 1 && files.iter().all(|file| row_groups(file) <= 2), "each footer is bounded");
        assert_eq!(files.iter().filter_map(|file| file.column(&[5, 1]).nans).sum::<u64>(), 1);
        let read: Vec<_> = writer.scan(TABLE, &all).unwrap().map(Result::unwrap).collect();
        assert!(arrow::compute::concat_batches(rows.schema_ref(), &read).unwrap() == rows.slice(1, 6_999));
        assert_eq!(writer.fetch(TABLE, &keys(&[4_001, 4_000]), &all).unwrap().rows, rows.slice(4_000, 2));
        writer.optimize(Effort::Full);
    }
}
