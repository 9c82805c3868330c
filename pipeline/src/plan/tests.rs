use std::sync::Arc;

use alluvia_model::ColumnType::{Decimal, Double, Int, List, Long, Text, TimestampTz};
use alluvia_model::{Column, ColumnId, ColumnType, Comparison, ErrorKind, Rows, SourceTable};
use arrow::array::{ArrayRef, Date32Array, Int64Array, RecordBatch, StringArray, StructArray};
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::{Lineage, TablePlan};
use crate::testing::{Row, altered, batch, compile, compile_with, rows, source, texts};

fn people() -> SourceTable {
    source(&[("id", Long), ("email", Text), ("age", Int), ("secret", Text)], 1)
}

fn names(plan: &TablePlan) -> String {
    plan.rows().schema.columns.iter().map(|column| &column.name).join(" ")
}

/// The stored rows, and each exception's key, column and text.
fn shape(plan: &TablePlan, lines: &[&str]) -> alluvia_model::Result<(Vec<Row>, Vec<Row>)> {
    let (shaped, exceptions) =
        plan.shape_rows(Rows { batch: batch(&plan.source, &rows(lines)), bad_values: vec![] })?;
    let exceptions = exceptions.iter().flat_map(texts).collect_vec();
    assert!(!format!("{exceptions:?}").contains("CLEAR"));
    Ok((texts(&shaped), exceptions.into_iter().map(|row| row[..3].to_vec()).collect()))
}

/// The value of an expression over one column `x`, or None if it failed.
fn evaluate(sql: &str, kind: ColumnType, value: &str) -> Option<String> {
    let plan = compile(&format!("compute:\n  y: >-\n    {sql}"), &source(&[("id", Long), ("x", kind)], 1));
    let (shaped, exceptions) =
        shape(&plan.unwrap_or_else(|error| panic!("{sql}: {error}")), &[&format!("1|{value}")]).unwrap();
    exceptions.is_empty().then(|| shaped[0][2].clone().unwrap_or("NULL".to_owned()))
}

#[test]
fn expressions_are_exact_and_in_utc() {
    let money = || Decimal { precision: 10, scale: 2 };
    for (sql, kind, value, expected) in [
        ("x * 1.1", money(), "0.10", "0.110"),
        ("x * 1.5", Double, "NaN", "NaN"),
        ("x = 0 AND x >= 0 AND x IN (0, 1) AND x BETWEEN 0 AND 1", Double, "-0", "true"),
        ("CASE x WHEN 0 THEN NULLIF(x, 0) ELSE 1 END", Double, "-0", "NULL"),
        ("-x", Int, "5", "-5"),
        ("coalesce(x, 'none')", Text, "NULL", "none"),
        ("upper(x) || '!'", Text, "é", "É!"),
        ("substring(x from 2 for 2)", Text, "abcd", "bc"),
        ("x ~ '^a.c' AND X LIKE 'a%' AND x IN ('abc', 'z')", Text, "abc", "true"),
        ("CASE WHEN x <> 0 THEN 10 / x END", Int, "0", "NULL"),
        ("round(abs(x), 1)", money(), "-1.25", "1.3"),
        ("extract(hour from x)", TimestampTz, "2024-01-01T23:30:00-02:00", "1"),
        ("CAST(x AS date)", TimestampTz, "2024-01-01T23:30:00-02:00", "2024-01-02"),
        ("date_trunc('month', x) + interval '1 day'", TimestampTz, "2024-03-15T10:00:00Z", "2024-03-02T00:00:00Z"),
        ("x > '2024-01-01' AND x > timestamp '2024-01-01 00:00:00'", TimestampTz, "9999-12-31T23:59:59Z", "true"),
        ("x >= date '2024-01-01'", TimestampTz, "9999-12-31T23:59:59Z", "true"),
        ("'a' = ANY(x) AND cardinality(x) = 1 AND x[1] = 'a'", List(Box::new(Text)), "a", "true"),
        ("string_to_array(x, ',')", Text, "a,b", "[a, b]"),
        ("7", Int, "1", "7"),
        ("DATE_ADD(x::date, INTERVAL 1 DAY)", TimestampTz, "2024-01-08T02:00:00Z", "2024-01-09"),
        ("x::int", money(), "4.99", "5"),
        ("to_char(x, 'YYYY-MM')", TimestampTz, "2024-01-31T23:30:00-02:00", "2024-02"),
        ("x - '2024-01-01'", TimestampTz, "2024-01-08T02:00:00Z", "7 days 02:00:00"),
        ("date_bin('1 day', x, '2000-01-01')", TimestampTz, "9999-12-30T10:00:00Z", "9999-12-30T00:00:00Z"),
        ("DATE_DIFF(x::date, date '2024-01-01', DAY)", TimestampTz, "2024-01-08T02:00:00Z", "7"),
    ] {
        assert_eq!(evaluate(sql, kind, value).as_deref(), Some(expected), "{sql}");
    }
}

#[test]
fn overflow_is_a_bad_value_and_never_wraps() {
    let widest = Decimal { precision: 38, scale: 0 };
    for (sql, kind, value) in [
        ("x + x", Int, "2147483647"),
        ("x * 2", Long, "9223372036854775807"),
        ("-x", Long, "-9223372036854775808"),
        ("abs(x)", Int, "-2147483648"),
        ("coalesce(x - 1, 0)", Long, "-9223372036854775808"),
        ("CAST(x AS int)", Long, "2147483648"),
        ("x + x", widest, &format!("6{}", "0".repeat(37))),
    ] {
        assert_eq!(evaluate(sql, kind, value), None, "{sql}");
    }
}

#[test]
fn a_number_too_large_for_a_float_is_a_bad_value_and_infinity_is_not() {
    for (kind, to) in [(Double, "real"), (Text, "real"), (List(Box::new(Double)), "real[]")] {
        let plan = compile(&format!("cast: {{ x: '{to}' }}"), &source(&[("id", Long), ("x", kind)], 1)).unwrap();
        let (_, exceptions) = shape(&plan, &["1|1.5", "2|1e300", "3|-Infinity"]).unwrap();
        assert_eq!(exceptions.iter().map(|row| row[0].as_deref()).collect_vec(), [Some("id=2")], "{to}");
    }
}

#[test]
fn numbers_kept_as_text_compare_as_numbers() {
    let table = altered(&people(), |schema| schema.columns[1].comparison = Comparison::Number);
    let (kept, _) = shape(&compile("where: email > 100", &table).unwrap(), &["1|99.5|1|a", "2|100.25|1|a"]).unwrap();
    assert_eq!(kept, rows(&["2|100.25|1|a"]));
}

#[test]
fn a_failing_row_becomes_an_exception_and_spares_the_others() {
    let file = "cast: { email: int }\nrename: { email: code }\ncompute: { share: 100 / age }";
    let (shaped, exceptions) = shape(&compile(file, &people()).unwrap(), &["1|7|50|a", "2|x|10|b", "3|9|0|c"]).unwrap();
    assert_eq!(shaped, rows(&["1|7|50|a|2", "2|NULL|10|b|10", "3|9|0|c|NULL"]));
    assert_eq!(exceptions, rows(&["id=2|code|x", "id=3|share|age=0"]));
    let strict = compile(&format!("{file}\non_bad_value: suspend"), &people()).unwrap();
    assert_eq!(shape(&strict, &["2|x|10|b"]).unwrap_err().kind, ErrorKind::Table);
}

#[test]
fn hidden_values_are_in_no_exception_and_no_error() {
    let file = "exclude: [secret]\nmask: { email: redact }\ncast: { email: int }\ncompute: { n: 'CAST(secret AS int)' }\n\
                where: CAST(secret AS int) IS DISTINCT FROM 0";
    let (_, exceptions) = shape(&compile(file, &people()).unwrap(), &["1|CLEAR|1|1", "2|1|1|CLEAR"]).unwrap();
    assert_eq!(exceptions, rows(&["id=1|email|NULL", "id=2|(where)|NULL"]));
    let strict = compile(&format!("{file}\non_bad_value: suspend"), &people()).unwrap();
    assert!(!shape(&strict, &["1|CLEAR|1|1"]).unwrap_err().to_string().contains("CLEAR"));
}

#[test]
fn a_cast_that_could_merge_two_keys_stops_the_table() {
    let plan = compile("cast: { id: int }", &source(&[("id", Text)], 1)).unwrap();
    assert_eq!(shape(&plan, &["1"]).unwrap().0, rows(&["1"]));
    assert_eq!(shape(&plan, &["01"]).unwrap_err().kind, ErrorKind::Table);
}

#[test]
fn a_key_whose_twin_could_pass_unseen_stops_the_table() {
    let folded = altered(&source(&[("k", Text), ("v", Int)], 1), |schema| {
        schema.columns[0].comparison = Comparison::IgnoreCase;
    });
    let lists = source(&[("k", List(Box::new(Text))), ("v", Int)], 1);
    for (table, file, usual, odd) in [
        (&folded, "mask: { k: hash }", "Aé|1", "É|1"),
        (&folded, "cast: { k: text }", r"a\b|1", r"caf\xe9|1"),
        (&lists, "mask: { k: hash }", "a|1", "a, b|1"),
        (&lists, "cast: { k: text }", "a|1", "|1"),
    ] {
        let guarded = compile(file, table).unwrap();
        let stored = batch(&guarded.rows().schema, &shape(&guarded, &[usual, odd]).unwrap().0);
        assert!(guarded.may_collide(&stored).is_some() && guarded.key_collision().is_some(), "{file}");
        for unguarded in ["where: v > 0", "append_only: true"] {
            let plan = compile(&format!("{file}\n{unguarded}"), table).unwrap();
            assert!(shape(&plan, &[usual]).is_ok(), "{file}");
            assert_eq!(shape(&plan, &[odd]).unwrap_err().kind, ErrorKind::Table, "{file}");
        }
    }
    let mended = compile("mask: { k: hash }\ncast: { k: bytes }\nwhere: v > 0", &folded).unwrap();
    assert!(shape(&mended, &["É|1", "é|1"]).unwrap().0.iter().all_unique());
}

#[test]
fn bad_settings_are_refused_with_their_line() {
    for (setting, words) in [
        ("exclude: [emial]", "did you mean `email`"),
        ("exclude: [id]", "part of the key"),
        ("columns: [email]", "part of the key"),
        ("mask: { id: redact }", "cannot be redacted"),
        ("rename: { email: AGE }", "letter case"),
        ("rename: { email: _op }", "two columns"),
        ("compute: { age: id + 1 }", "two columns"),
        ("cast: { age: money }", "not a type"),
        ("cast: { age: date }", "cannot be cast"),
        ("where: age + 1", "not true or false"),
        ("where: age >", "not a SQL expression"),
        ("where: age > 1; DROP TABLE t", "not a SQL expression"),
        ("where: age > 'old'", "old"),
        ("where: email + 1 > 2", "text + integer"),
        ("where: to_date(email, '%Y-%m-%d') IS NULL", "PARSE_TIMESTAMP"),
        ("where: age > random()", "another result"),
        ("where: now() > '2020-01-01'", "another result"),
        ("where: current_date > '2020-01-01'", "another result"),
        ("where: age IN (SELECT 1)", "outside the row"),
        ("where: sum(age) > 1", "aggregate"),
        ("compute: { a: lower(email) }\nmask: { email: hash }", "clear text of `email`"),
        ("compute: { a: to_json(email) }\nmask: { email: hash }", "clear text of `email`"),
        ("compute: { a: +age }\nmask: { age: hash }", "clear text of `age`"),
        ("compute: { a: secret }\nexclude: [secret]", "clear text of `secret`"),
        ("key: [email]", "identifies this table's rows by (id)"),
        ("partition_by: day(age)", "needs a date"),
    ] {
        let error = compile(&format!("changes: true\n{setting}"), &people()).err().expect(setting);
        assert_eq!((error.kind, error.line), (ErrorKind::Config, Some(2)), "{setting}: {error}");
        assert!(error.to_string().contains(words), "{setting}: {error}");
    }
}

#[test]
fn the_longest_allowed_expression_runs_and_a_longer_one_is_refused() {
    assert_eq!(evaluate(&vec!["x"; 251].join("+"), Int, "1").as_deref(), Some("251"));
    assert!(compile(&format!("where: {}", vec!["age"; 5000].join("+")), &people()).is_err());
    assert!(compile(&format!("where: age{}", " IS NULL".repeat(5000)), &people()).is_err());
}

#[test]
fn long_lists_chains_and_cases_run() {
    let each = |count: i32, form: &str| (1..count).map(|at| form.replace('@', &at.to_string())).collect::<String>();
    for (sql, value) in [
        (format!("x IN (0{})", each(5_000, ", @")), "true"),
        (format!("x = 0{}", each(900, " OR x = @")), "true"),
        (format!("CASE{} END", each(900, " WHEN x = @ THEN -@")), "-899"),
        (format!("abs({}x{})", "(".repeat(40), " / 1)::int".repeat(40)), "899"),
    ] {
        assert_eq!(evaluate(&sql, Int, "899").as_deref(), Some(value));
    }
}

#[test]
fn a_row_that_asks_for_a_huge_value_fails_alone_and_many_stop_the_table() {
    let plan = compile("compute: { y: \"repeat('x', n)\" }", &source(&[("id", Long), ("n", Long)], 1)).unwrap();
    let (shaped, exceptions) = shape(&plan, &["1|2", "2|2000000000", "3|1"]).unwrap();
    assert_eq!(shaped.iter().map(|row| row[2].as_deref()).collect_vec(), [Some("xx"), None, Some("x")]);
    assert_eq!(exceptions.len(), 1);
    let error = shape(&plan, &["1|2000000000"; 17]).unwrap_err();
    assert!(error.kind == ErrorKind::Table && error.to_string().contains("more than 128 MiB"), "{error}");
}

#[test]
fn defaults_apply_where_they_fit_and_add_to_a_tables_own() {
    let defaults = "exclude: [secret, ssn]\nwhere: tenant = 1\npartition_by: day(created_at)\nhistory: true";
    let plan = compile_with("exclude: [age]", defaults, &people(), &mut Lineage::default()).unwrap();
    assert_eq!((names(&plan).as_str(), plan.has_filter(), plan.history().is_some()), ("id email", false, true));
    let keyless = source(&[("a", Int)], 0);
    assert!(compile_with("", defaults, &keyless, &mut Lineage::default()).unwrap().history().is_none());
    assert!(compile("history: true", &keyless).is_err());
}

#[test]
fn either_name_of_a_renamed_column_will_do() {
    let file = "rename: { age: years }\nwhere: years > 1 AND age < 9\ncast: { years: bigint }\ncluster_by: [age]";
    let plan = compile(file, &people()).unwrap();
    assert_eq!(plan.rows().layout.cluster_by, ["years"]);
    assert_eq!(shape(&plan, &["1|a|1|s", "2|a|2|s"]).unwrap().0, rows(&["2|a|2|s"]));
}

#[test]
fn a_column_stays_hidden_when_it_is_renamed_and_when_its_name_is_reused() {
    let (file, mut lineage) = ("exclude: [secret]\nmask: { email: redact }\nwhere: age > 0", Lineage::default());
    let first = compile_with(file, "", &people(), &mut lineage).unwrap();
    let mut renamed = altered(&people(), |schema| {
        for (column, name) in schema.columns.iter_mut().zip(["id", "mail", "years", "old_secret"]) {
            column.name = name.to_owned();
        }
        schema.columns.push(Column::new(5, "secret", Text));
    });
    for incarnation in ["1", "1", "swapped"] {
        renamed.incarnation = incarnation.to_owned();
        let plan = compile_with(file, "", &renamed, &mut lineage).unwrap();
        assert_eq!(shape(&plan, &["1|a|1|s|t"]).unwrap().0, rows(&["1|[redacted]|1"]));
        assert!(plan.evolve_from(&first, &[]).unwrap().is_empty());
    }
    assert_eq!(serde_json::from_value::<Lineage>(serde_json::to_value(&lineage).unwrap()).unwrap(), lineage);
}

#[test]
fn a_replacement_table_that_may_hold_a_hidden_column_under_a_new_name_is_refused() {
    let mut lineage = Lineage::default();
    compile_with("", "exclude: [secret]", &people(), &mut lineage).unwrap();
    let mut swapped = altered(&people(), |schema| schema.columns[3].name = "token".to_owned());
    swapped.incarnation = "2".to_owned();
    for _ in 0..2 {
        assert!(compile_with("", "exclude: [secret]", &swapped, &mut lineage).is_err());
    }
    assert_eq!(names(&compile_with("", "exclude: [secret, token]", &swapped, &mut lineage).unwrap()), "id email age");
}

#[test]
fn a_default_is_masked_and_a_changed_input_needs_a_copy() {
    let (defaults, mut lineage) = ("mask: { phone: redact }\ncompute: { next: age + 1 }", Lineage::default());
    let first = compile_with("", defaults, &people(), &mut lineage).unwrap();
    let added = altered(&people(), |schema| schema.columns.push(Column::new(5, "phone", Text)));
    let value: ArrayRef = Arc::new(StringArray::from(vec!["555"]));
    let stored = compile_with("", defaults, &added, &mut lineage).unwrap().evolve_from(&first, &[(ColumnId(5), value)]);
    assert_eq!(crate::batch::show_value(&stored.unwrap()[0].1, 0), "[redacted]");
    let readded = altered(&people(), |schema| schema.columns[2].id = ColumnId(6));
    let error = compile_with("", defaults, &readded, &mut lineage).unwrap().evolve_from(&first, &[]).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Recopy);
}

#[test]
fn history_keeps_a_retyped_column_and_forgets_a_newly_masked_one() {
    let mut lineage = Lineage::default();
    let first = compile_with("history: true", "", &people(), &mut lineage).unwrap();
    let file = "history: true\ncast: { age: text }\nmask: { email: hash }";
    let second = compile_with(file, "", &people(), &mut lineage).unwrap();
    let [before, after] = [&first, &second].map(|plan| plan.history().unwrap().schema.clone());
    let name_now = |at: usize| after.index_of(before.columns[at].id).map(|at| after.columns[at].name.as_str());
    assert_eq!([0, 1, 2].map(name_now), [Some("id"), None, Some("age_v1")]);

    let adopted = second.adopt(&batch(&first.rows().schema, &rows(&["1|a|7|s"])), &first.rows().schema).unwrap();
    assert_eq!(texts(&adopted), shape(&second, &["1|a|7|s"]).unwrap().0);
}

#[test]
fn rows_expire_by_a_field_of_a_struct() {
    let visit = ColumnType::Struct(vec![("day".to_owned(), ColumnType::Date)]);
    let table = source(&[("id", Long), ("visit", visit.clone())], 1);
    let (file, mut lineage) = ("partition_by: day(visit.day)\npartition_expiration: 1d", Lineage::default());
    let layout = compile_with(file, "", &table, &mut lineage).unwrap().rows().layout.clone();
    lineage.expired = layout.expired_by(alluvia_model::day_start(10));
    let plan = compile_with(file, "", &table, &mut lineage).unwrap();

    let DataType::Struct(fields) = visit.arrow() else { panic!("a struct is no struct in Arrow") };
    let days: ArrayRef = Arc::new(Date32Array::from(vec![8, 9, 8]));
    let visits: ArrayRef = Arc::new(StructArray::new(fields, vec![days], Some(vec![true, true, false].into())));
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 3]));
    let batch = RecordBatch::try_new(table.schema.arrow(), vec![ids, visits]).unwrap();
    let (kept, _) = plan.shape_rows(Rows { batch, bad_values: vec![] }).unwrap();
    assert_eq!(texts(&kept.project(&[0]).unwrap()), rows(&["2", "3"]));
}

#[test]
fn plans_share_what_is_equal_and_nothing_else() {
    let table = source(&[("id", Long), ("mood", Text)], 1);
    let labelled = |labels: [&str; 2]| {
        let source_type = alluvia_model::SourceType::Enum(labels.map(str::to_owned).into());
        altered(&table, |schema| schema.columns[1].source_type = source_type)
    };
    let shared = |one: &TablePlan, other: &TablePlan| {
        let schema = Arc::ptr_eq(&one.rows.schema, &other.rows.schema);
        [schema, Arc::ptr_eq(&one.slots, &other.slots), Arc::ptr_eq(&one.outputs, &other.outputs)]
    };
    let both = |own, other| [own, other].map(|file| compile(file, &table).unwrap());
    let [one, other] = both("", "");
    assert_eq!(shared(&one, &other), [true; 3]);
    let [one, other] = both("", "mask: { mood: redact }");
    assert_eq!(shared(&one, &other)[1..], [false; 2]);
    let [one, other] = both("compute: { n: id + 1 }", "compute: { n: id + 2 }");
    assert_eq!(shared(&one, &other), [true, false, true]);
    assert_eq!([one, other].map(|plan| shape(&plan, &["1|a"]).unwrap().0), [rows(&["1|a|2"]), rows(&["1|a|3"])]);
    let [one, other] = [["a", "b"], ["b", "a"]].map(|labels| compile("", &labelled(labels)).unwrap());
    assert_eq!(shared(&one, &other)[..2], [false; 2]);
}
