//! One number's text, the digits that it needs, and the decimal that has room for them.

use std::borrow::Cow;

use alluvia_model::MAX_PRECISION;

const PRECISION: u32 = MAX_PRECISION as u32;
/// The first is BigQuery's NUMERIC, and leaves 20 whole digits to a product in engines that add the scales. The last
/// holds Postgres's quotients.
const SCALES: [u32; 3] = [9, 18, 24];
/// Past this, writing a number out would take room that no real value needs.
const MAX_EXPONENT: u32 = 1000;

/// How many digits some numbers have before and after the point, less the zeros at either end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Digits {
    whole: u32,
    fraction: u32,
}

impl Digits {
    /// More than any decimal has.
    pub const UNBOUNDED: Self = Self { whole: u32::MAX, fraction: 0 };

    /// All that the decimal of this scale has, so that no other has room for them.
    pub fn filling(scale: u8) -> Self {
        Self { whole: PRECISION.saturating_sub(scale.into()), fraction: scale.into() }
    }

    pub fn after_point(digits: u8) -> Self {
        Self { whole: 0, fraction: digits.into() }
    }

    /// NaN and the infinities need more than any decimal has.
    pub fn of(text: &str) -> Self {
        let count = |digits: &str| u32::try_from(digits.len()).unwrap_or(u32::MAX);
        shortest(text).map_or(Self::UNBOUNDED, |text| {
            let (whole, fraction) = parts(&text);
            Self { whole: count(whole), fraction: count(fraction) }
        })
    }

    #[must_use]
    pub fn max(self, other: Self) -> Self {
        Self { whole: self.whole.max(other.whole), fraction: self.fraction.max(other.fraction) }
    }

    pub fn fits(self, scale: u8) -> bool {
        self.fraction <= scale.into() && self.whole.saturating_add(scale.into()) <= PRECISION
    }

    /// Where no usual scale has room, the spare digits go to both sides, so that a column is widened only a few times.
    pub fn scale(self) -> Option<u8> {
        let scales = self.fraction..=PRECISION.checked_sub(self.whole)?;
        let usual = SCALES.into_iter().find(|scale| scales.contains(scale));
        let scale = usual.unwrap_or_else(|| scales.start().midpoint(*scales.end()));
        u8::try_from(scale).ok().filter(|_| !scales.is_empty())
    }
}

/// The one spelling of a number: no exponent, and no zero that it can do without. `None` if it is no finite number.
pub fn shortest(text: &str) -> Option<Cow<'_, str>> {
    let (sign, rest) = text.split_at(usize::from(text.starts_with('-')));
    let is_digits = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, fraction) = rest.split_once('.').unwrap_or((rest, ""));
    if whole.is_empty() || !is_digits(whole) || !is_digits(fraction) {
        return shortest(&written_out(sign, rest)?).map(|text| text.into_owned().into());
    }
    let (kept, fraction) = (whole.trim_start_matches('0').len().max(1), fraction.trim_end_matches('0'));
    let end = whole.len() + if fraction.is_empty() { 0 } else { fraction.len() + 1 };
    Some(match &rest[whole.len() - kept..end] {
        "0" => "0".into(),
        _ if kept == whole.len() => text[..sign.len() + end].into(),
        digits => format!("{sign}{digits}").into(),
    })
}

/// The number times ten to the `scale`, if a decimal of that scale holds it exactly.
pub fn unscaled(text: &str, scale: u8) -> Option<i128> {
    let text = shortest(text)?;
    let (whole, fraction) = parts(&text);
    let missing = u32::try_from(usize::from(scale).checked_sub(fraction.len())?).ok()?;
    if whole.len() + usize::from(scale) > PRECISION as usize {
        return None;
    }
    let digits = whole.bytes().chain(fraction.bytes());
    let magnitude = digits.fold(0, |sum, digit| sum * 10 + i128::from(digit - b'0')) * 10i128.pow(missing);
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

/// The digits before and after the point of a number in its shortest spelling.
fn parts(text: &str) -> (&str, &str) {
    let digits = text.trim_start_matches(['-', '0']);
    digits.split_once('.').unwrap_or((digits, ""))
}

/// A number with an exponent, as JSON may have it, without one.
fn written_out(sign: &str, text: &str) -> Option<String> {
    let (mantissa, exponent) = text.split_once(['e', 'E'])?;
    let exponent = exponent.parse::<i32>().ok().filter(|it| it.unsigned_abs() <= MAX_EXPONENT)?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let zeros = "0".repeat(exponent.unsigned_abs() as usize);
    let (digits, point) = match exponent {
        ..0 => (format!("{zeros}{whole}{fraction}"), whole.len()),
        0.. => (format!("{whole}{fraction}{zeros}"), whole.len() + zeros.len()),
    };
    Some(format!("{sign}{}.{}", &digits[..point], &digits[point..]))
}
