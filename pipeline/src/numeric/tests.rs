use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;

/// A number as Postgres may print it, and its shortest spelling.
pub fn number(random: &mut StdRng, most_digits: usize) -> (String, String) {
    let mut digits = || -> String {
        (0..random.random_range(0..=most_digits)).map(|_| char::from(random.random_range(b'0'..=b'9'))).collect()
    };
    let (whole, fraction) = (digits(), digits());
    let whole = Some(whole.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0");
    let short = format!("{whole}.{fraction}").trim_end_matches('0').trim_end_matches('.').to_owned();
    let sign = if short != "0" && random.random_bool(0.3) { "-" } else { "" };
    let printed = format!("{sign}{whole}.{fraction}{}", "0".repeat(random.random_range(0..3)));
    (printed.trim_end_matches('.').to_owned(), format!("{sign}{short}"))
}

#[test]
fn equal_numbers_have_one_spelling() {
    for (text, short) in [
        ("1.50", "1.5"),
        ("100", "100"),
        ("100.00", "100"),
        ("-0.000", "0"),
        ("-007.10", "-7.1"),
        ("1E+3", "1000"),
        ("-12.5e-3", "-0.0125"),
        ("1.25e1", "12.5"),
        ("0e-7", "0"),
    ] {
        assert_eq!(shortest(text).as_deref(), Some(short), "{text}");
    }
    for text in ["NaN", "Infinity", "-Infinity", "", "-", ".5", "1e", "1e99999", "1.2.3", "é", "1e1e1", "--1"] {
        assert_eq!((shortest(text), Digits::of(text).scale()), (None, None), "{text}");
    }
}

#[test]
fn a_scale_is_a_usual_one_where_that_has_room() {
    let scale =
        |whole: usize, fraction: usize| Digits::of(&format!("0{}.{}", "9".repeat(whole), "9".repeat(fraction))).scale();
    let cases = [(0, 0, 9), (29, 9, 9), (1, 10, 18), (3, 20, 24), (30, 2, 5), (38, 0, 0), (0, 38, 38), (18, 20, 20)];
    for (whole, fraction, expected) in cases {
        assert_eq!(scale(whole, fraction), Some(expected), "{whole} and {fraction}");
    }
    assert_eq!([scale(39, 0), scale(19, 20), scale(0, 39)], [None; 3]);
}

#[test]
fn a_number_is_held_exactly_by_the_scales_that_have_room_and_by_no_other() {
    let random = &mut StdRng::seed_from_u64(15);
    for _ in 0..5000 {
        let ((text, short), scale) = (number(random, 24), random.random_range(0..=MAX_PRECISION));
        let values: ArrayRef = Arc::new(StringArray::from(vec![Some(&*text), None]));
        let (stored, holds_all) = fitted(&values, &ColumnType::Decimal { precision: MAX_PRECISION, scale }).unwrap();
        let (whole, fraction) = short.split_once('.').unwrap_or((&short, ""));
        let has_room =
            fraction.len() <= scale.into() && whole.trim_start_matches(['-', '0']).len() + usize::from(scale) <= 38;
        assert_eq!((holds_all, Digits::of(&text).fits(scale)), (has_room, has_room), "{text} at scale {scale}");
        let read = spelled(&stored).unwrap();
        assert_eq!(Vec::from_iter(read.as_string::<i32>()), [has_room.then_some(&*short), None], "{text} at {scale}");
    }
}
