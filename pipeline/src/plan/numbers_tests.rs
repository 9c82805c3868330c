use alluvia_model::ColumnType::{Decimal, Int, List, Text};
use alluvia_model::{Batches, Comparison, Error, Rows, SourceTable, SourceType};
use arrow::array::RecordBatch;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Lineage, TablePlan};
use crate::numeric::tests::number;
use crate::testing::{altered, batch, compile, compile_with, rows, source, texts};

fn prices() -> SourceTable {
    altered(&source(&[("id", Text), ("price", Text), ("parts", List(Box::new(Text)))], 1), |schema| {
        for column in &mut schema.columns {
            (column.comparison, column.source_type) = (Comparison::Number, SourceType::Numeric);
        }
    })
}

fn shaped(plan: &TablePlan, line: &str) -> RecordBatch {
    plan.shape_rows(Rows { batch: batch(&plan.source, &rows(&[line])), bad_values: Vec::new() }).unwrap().0
}

#[test]
fn widening_loses_no_value_and_gives_up_on_decimals_only_when_it_must() {
    for seed in 0..60 {
        let (random, source, mut lineage) = (&mut StdRng::seed_from_u64(seed), prices(), Lineage::default());
        let mut plan = compile_with("", "", &source, &mut lineage).unwrap();
        let (mut stored, mut expected) = (Vec::<RecordBatch>::new(), Vec::new());
        let most_digits = random.random_range(5..30);
        for _ in 0..12 {
            let numbers = [(); 3].map(|()| number(random, most_digits));
            let next = shaped(&plan, &numbers.iter().map(|(text, _)| text).join("|"));
            let key = plan.keys_of_shaped(&next.columns()[..1]).unwrap();
            if let Err(mut needs) = plan.fit_rows(&next).unwrap() {
                let scan = |_, column| {
                    let batches = stored.iter().map(|rows| Ok(rows.project(&[column])?)).collect_vec();
                    Ok(Box::new(batches.into_iter()) as Batches)
                };
                // As if each row had a file of its own.
                let extremes = |_, column: usize| {
                    let values = stored.iter().map(|rows| &**rows.column(column)).collect_vec();
                    let is_decimal = matches!(plan.rows.schema.columns[column].kind, Decimal { .. });
                    arrow::compute::concat(&values).ok().filter(|_| is_decimal && seed % 2 == 0)
                };
                plan.survey(std::slice::from_ref(&plan.rows.schema), extremes, scan, &mut needs).unwrap();
                lineage.make_room(&plan, &needs);
                let earlier = std::mem::replace(&mut plan, compile_with("", "", &source, &mut lineage).unwrap());
                assert_eq!(plan.with_its_numbers(&earlier.rows).as_ref(), Some(&plan.rows), "seed {seed}");
                stored = stored.iter().map(|rows| plan.convert_numbers(rows, &plan.rows.schema).unwrap()).collect();
                stored.push(plan.fit_rows(&next).unwrap().unwrap());
            } else {
                stored.push(plan.fit_rows(&next).unwrap().unwrap());
                assert_eq!(plan.rows.schema.keys(stored.last().unwrap()).unwrap(), key, "seed {seed}");
            }
            expected.push(numbers.map(|(_, short)| short));
        }
        let lines = expected.iter().map(|[id, price, part]| format!("{id}|{price}|[{part}]")).collect_vec();
        let read = stored.iter().flat_map(|rows| texts(&plan.replicated(rows).unwrap())).collect_vec();
        assert_eq!(read, rows(&lines.iter().map(String::as_str).collect_vec()), "seed {seed}");
        for (at, column) in plan.rows.schema.columns.iter().enumerate() {
            let parts = expected.iter().map(|row| row[at].split_once('.').unwrap_or((&row[at], "")));
            let whole = parts.clone().map(|(whole, _)| whole.trim_start_matches(['-', '0']).len()).max().unwrap();
            let fraction = parts.map(|(_, fraction)| fraction.len()).max().unwrap();
            assert_eq!(*column.kind.innermost() == Text, whole + fraction > 38, "seed {seed}");
        }
    }
}

#[test]
fn expressions_and_masks_see_the_text_and_a_cast_keeps_it() {
    let plan = compile("mask: { id: hash }\ncast: { price: text, parts: 'text[]' }", &prices()).unwrap();
    let stored = |line| texts(&plan.fit_rows(&shaped(&plan, line)).unwrap().unwrap()).remove(0);
    assert_eq!(stored("1.0|NaN|2.50")[0], stored("1.00|0|0")[0]);
    assert_eq!(stored("1|1.50|2.50")[1..], rows(&["1.50|[2.50]"])[0]);

    let plan = compile("where: id > 5", &prices()).unwrap();
    assert_eq!(plan.fit_rows(&shaped(&plan, "1|NaN|NaN")).unwrap().unwrap().num_rows(), 0);
    assert_eq!(plan.rows.schema.columns[1].kind, Decimal { precision: 38, scale: 9 });
}

#[test]
fn keys_that_do_not_fit_stay_apart_from_each_other_and_from_stored_ones() {
    let plan = compile("", &prices()).unwrap();
    let ids = ["1", "1.0", "1.0000000001", "1.00000000010", "1.0000000002", "NaN", "0"];
    let keys = plan.keys_of_shaped(&[std::sync::Arc::new(arrow::array::StringArray::from(ids.to_vec()))]).unwrap();
    let firsts = keys.iter().map(|key| keys.iter().position(|it| it == key).unwrap()).collect_vec();
    assert_eq!(firsts, [0, 0, 2, 2, 4, 5, 6]);
}

#[test]
fn a_source_type_goes_with_its_column_until_a_cast_or_a_mask() {
    let mood = SourceType::Enum(vec!["sad".to_owned(), "glad".to_owned()]);
    let table = altered(&source(&[("id", Int), ("a", Text), ("b", Text), ("c", Text)], 1), |schema| {
        schema.columns[1..].iter_mut().for_each(|column| column.source_type = mood.clone());
    });
    let mut lineage = Lineage::default();
    let plan = compile_with("cast: { b: text }\nmask: { c: hash }\nhistory: true", "", &table, &mut lineage).unwrap();
    for spec in [plan.rows(), plan.history().unwrap()] {
        let types = spec.schema.columns[1..4].iter().map(|column| column.sql_type()).collect_vec();
        assert_eq!(types, [mood.clone(), SourceType::Plain, SourceType::Plain]);
    }
    assert!(!serde_json::json!([table, lineage]).to_string().contains("glad"));
}

#[test]
fn a_column_is_read_only_if_its_extremes_leave_its_next_type_open() {
    let plan = compile_with("", "", &prices(), &mut Lineage::default()).unwrap();
    let is_read = |stored: &str, next: &str| {
        let stored = plan.fit_rows(&shaped(&plan, &format!("1|{stored}|1"))).unwrap().unwrap();
        let mut needs = plan.fit_rows(&shaped(&plan, &format!("1|{next}|1"))).unwrap().unwrap_err();
        let (extremes, scan) = (|_, at| Some(stored.column(at).clone()), |_, _| Err(Error::bug("it is read")));
        plan.survey(std::slice::from_ref(&plan.rows.schema), extremes, scan, &mut needs).is_err()
    };
    assert!(!is_read("1000000", "0.0000000001") && !is_read("1", "NaN"));
    assert!(is_read(&"9".repeat(21), "0.0000000001"), "it has too many whole digits for the usual scale");
    assert!(is_read("1", &"9".repeat(30)), "a smaller scale may not hold its fractions");
}
