//! What the comparison with Postgres cannot show: BigQuery's functions, mostly by its manual's examples, and the limits.

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::util::display::array_value_to_string;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::physical_expr::create_physical_expr;

use crate::call::{Purpose, Site, Typed};
use crate::functions::registry;
use crate::types::Type;

fn site() -> Site {
    Site::new(registry(), Some(0))
}

/// A call that was not computed as it was bound has failed, and fails again here.
fn shown(value: &Expr) -> String {
    let schema = DFSchema::empty();
    let options = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(schema.inner().clone(), Vec::new(), &options).unwrap();
    let physical = create_physical_expr(value, &schema, &ExecutionProps::new()).unwrap();
    match physical.evaluate(&row).and_then(|value| value.into_array(1)) {
        Ok(values) if values.is_null(0) => "NULL".to_owned(),
        Ok(values) => array_value_to_string(&values, 0).unwrap(),
        Err(error) => error.to_string(),
    }
}

fn answer(name: &str, args: &[&str]) -> String {
    shown(&site().call(name, args.iter().map(|arg| Typed::unknown(arg)).collect()).unwrap().expr)
}

#[test]
fn bigquerys_functions_give_its_answers() {
    for (name, args, expected) in [
        ("ends_with", &["apple", "e"][..], "true"),
        ("byte_length", &["абвгд"], "10"),
        ("split", &["a,b,,c"], "[a, b, , c]"),
        ("split", &["é b", ""], "[é,  , b]"),
        ("regexp_contains", &["foo@example.com", r"@[a-zA-Z0-9-]+\.[a-zA-Z0-9-.]+"], "true"),
        ("regexp_contains", &["é١", r"\w|[\d]"], "false"),
        ("regexp_contains", &["éa", r"\ba"], "true"),
        ("regexp_extract", &["foo@example.com", r"^[a-zA-Z0-9_.+-]+@[a-zA-Z0-9-]+\.([a-zA-Z0-9-.]+$)"], "com"),
        ("regexp_extract", &["ab", "a|ab"], "a"),
        ("regexp_extract", &["ab", "(z)?b"], "NULL"),
        ("regexp_extract", &["x<[&]1>", r"\<[][&&[:digit:]]+\>"], "<[&]1>"),
        ("regexp_extract_all", &["Try `func(x)` or `func(y)`", "`(.+?)`"], "[func(x), func(y)]"),
        ("from_hex", &["0AF"], "00af"),
        ("from_base64", &["/+A="], "ffe0"),
        ("to_base64", &[r"\xffe0"], "/+A="),
    ] {
        assert_eq!(answer(name, args), expected, "{name}{args:?}");
    }
    assert!(answer("regexp_extract", &["ab", "(a)(b)"]).contains("more than one group"));
    assert!(answer("regexp_contains", &["a", "("]).contains("unclosed group"));
}

#[test]
fn a_hash_takes_text_as_its_utf8_and_a_literal_as_bytea() {
    let of = |value| shown(&site().call("sha256", vec![value]).unwrap().expr);
    assert_eq!(of(Typed::text("abc")), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    assert_eq!(of(Typed::unknown(r"\x616263")), of(Typed::text("abc")));
    assert_ne!(of(Typed::text(r"\x616263")), of(Typed::text("abc")));
}

#[test]
fn each_random_uuid_is_another() {
    let call = site().call("gen_random_uuid", Vec::new()).unwrap().expr;
    assert_eq!(uuid::Uuid::parse_str(&shown(&call)).unwrap().get_version_num(), 4);
    assert_ne!(shown(&call), shown(&call));
}

#[test]
fn mysqls_invalid_enum_value_sorts_first() {
    let kind = Type::Enum(["b".to_owned(), "a".to_owned()].into());
    let key = |label| shown(&site().key(Typed::text(label).retyped(kind.clone()), Purpose::Order).unwrap());
    assert_eq!(["", "b", "a"].map(key), ["0", "1", "2"]);
}

#[test]
fn a_huge_result_is_refused() {
    let (long, most) = ("a".repeat(1 << 20), "2147483647");
    for (name, args) in [
        ("repeat", &["ab", most][..]),
        ("lpad", &["a", most]),
        ("rpad", &["a", most, "é"]),
        ("replace", &[&long, "a", &long]),
        ("regexp_replace", &[&long, "a", &long, "g"]),
        ("regexp_replace", &[&long, ".*", &r"\&".repeat(1_000)]),
        ("format", &["%2147483647s", "a"]),
        ("format", &[&"%1$s".repeat(1_000), &long]),
        ("concat_ws", &[[long.as_str()].as_slice(), &["a"; 1_000]].concat()),
    ] {
        assert!(answer(name, args).contains("would add more than"), "{name}");
    }
}

#[test]
fn heavy_a_match_that_takes_too_many_steps_is_stopped() {
    assert!(answer("regexp_count", &[&"a".repeat(20_000), "a(?!.*b)"]).contains("takes too long"));
}

#[test]
fn a_costly_regular_expression_is_refused_and_one_that_would_backtrack_is_not() {
    assert_eq!(answer("regexp_match", &[&"a".repeat(20_000), r"^(a+)+\yb"]), "NULL");
    for pattern in ["(((?:){255}){255}){255}", &"(".repeat(10_000), &"a".repeat(200_000)] {
        assert!(answer("~", &["a", pattern]).contains("too complex"));
    }
    assert!(answer("~", &["aa", r"(a)\1"]).contains("not supported: a back reference"));
}
