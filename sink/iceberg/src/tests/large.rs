use arrow::array::{ArrayRef, ListBuilder, StringArray, StringBuilder, StructArray};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::DataType;

use super::*;

const LARGE: usize = 2_200_000;

/// Row 1 has a large value at the top, row 3 in a list of lists in a struct, and row 4 at the top beside a NULL struct.
fn rows_of_all_sizes() -> (TableSpec, RecordBatch) {
    let lists = ColumnType::List(ColumnType::List(ColumnType::Text.into()).into());
    let nested = ColumnType::Struct(vec![("id".into(), ColumnType::Long), ("lists".into(), lists.clone())]);
    let columns = [("id", ColumnType::Long), ("text", ColumnType::Text), ("nested", nested.clone())];
    let columns = (1..).zip(columns).map(|(id, (name, kind))| Column::new(id, name, kind)).collect();
    let schema = Arc::new(TableSchema { columns, identity: by_id(), unique: Vec::new() });

    let large = "é".repeat(LARGE / 2);
    let mut builder = ListBuilder::new(ListBuilder::new(StringBuilder::new()));
    for row in 0..6 {
        let many = vec![Some("a"); 300];
        let items = [Some(vec![None, Some(if row == 3 { &*large } else { "b" })]), None, Some(vec![]), Some(many)];
        builder.append_value(items);
    }
    let DataType::Struct(fields) = nested.arrow() else { unreachable!() };
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..6));
    let under = vec![ids.clone(), cast(&builder.finish(), &lists.arrow()).unwrap()];
    let nested = StructArray::new(fields, under, Some((0..6).map(|row| row != 4).collect()));
    let texts = StringArray::from(vec![Some("a"), Some(&large), None, Some("b"), Some(&large), Some("c")]);
    let rows = RecordBatch::try_new(schema.arrow(), vec![ids, Arc::new(texts), Arc::new(nested)]).unwrap();
    (TableSpec { schema, layout: Layout { cluster_by: vec!["id".into()], ..Layout::default() } }, rows)
}

#[test]
fn a_large_row_is_read_alone_and_as_it_was_written_also_after_a_merge() {
    let (site, (spec, rows)) = (Site::new(""), rows_of_all_sizes());
    let mut writer = site.with_table(spec, &[]);
    for half in [rows.slice(0, 3), rows.slice(3, 3)] {
        writer.apply(Delta::new(TABLE, half, Vec::new())).unwrap();
        writer.commit();
    }
    let check = |writer: &Writer| {
        let mut read: Vec<_> = site.view().scan(&[0, 1, 2]).unwrap().map(Result::unwrap).collect();
        read.sort_by_key(|rows| rows.column(0).as_primitive::<Int64Type>().value(0));
        assert_eq!(read.iter().map(RecordBatch::num_rows).collect::<Vec<_>>(), [1; 6]);
        assert!(concat_batches(rows.schema_ref(), &read).unwrap() == rows);
        let fetch = |ids: &[i64], columns: &[usize], max_bytes| {
            writer.fetch_within(TABLE, &keys(ids), columns, max_bytes).unwrap().map(|it| it.rows.num_rows())
        };
        assert_eq!(fetch(&[0, 2, 5], &[0, 1, 2], LARGE / 2), Some(3));
        assert_eq!(fetch(&[0, 3], &[0, 1], LARGE / 2), Some(2));
        assert_eq!(fetch(&[0, 3], &[0, 2], LARGE / 2), None);
        assert_eq!(fetch(&[1, 4], &[1], LARGE / 2 * 3), None);
    };
    check(&writer);
    writer.optimize(Effort::Full);
    check(&writer);
    let files = site.view().files().unwrap();
    assert_eq!((files.len(), files[0].column(&[1]).nulls), (1, Some(1)));
    assert!(files[0].column(&[1]).upper.is_none() && files[0].column(&[0]).upper.is_some());
}
