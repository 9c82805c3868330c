//! From SAP's spellings to typed values, a column at a time. A reason never quotes the value, which may be masked.

use std::borrow::Cow;
use std::sync::Arc;

use alluvia_model::{ColumnType, Error, MICROS_PER_DAY, Result};
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Date32Array, Decimal128Array, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type};
use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use crate::batch::instants;
use crate::expression::Outcome;

/// A value, NULL, or why it is neither.
pub type Decoded<T> = Result<Option<T>, &'static str>;

/// `digits` / 10^`scale`.
#[derive(Clone, Copy)]
pub struct Number {
    pub digits: i128,
    pub scale: i32,
}

/// A decimal type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Width {
    pub precision: u8,
    pub scale: u8,
}

impl Number {
    /// SAP's own programs write the sign last.
    fn parse(text: &str) -> Option<Self> {
        let (text, sign) = text.strip_suffix('-').filter(|it| !it.starts_with('-')).map_or((text, 1), |it| (it, -1));
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let digits = format!("{whole}{fraction}").parse::<i128>().ok().filter(|_| is_digits(fraction))?;
        let scale = i32::from(u8::try_from(fraction.len()).ok()?) - i32::from(exponent.parse::<i16>().ok()?);
        Some(Self { digits: digits.checked_mul(sign)?, scale })
    }

    /// Returns the number's digits at another scale, unless one would be lost.
    fn at_scale(self, scale: i32) -> Option<i128> {
        let factor = 10_i128.checked_pow(scale.abs_diff(self.scale))?;
        if scale >= self.scale {
            return self.digits.checked_mul(factor);
        }
        (self.digits % factor == 0).then(|| self.digits / factor)
    }
}

impl Width {
    pub fn kind(self) -> ColumnType {
        ColumnType::Decimal { precision: self.precision, scale: self.scale }
    }

    /// Holds exactly what `convert` makes of each number.
    pub fn fill(self, values: &ArrayRef, mut convert: impl FnMut(usize, Number) -> Decoded<Number>) -> Result<Outcome> {
        let limit = 10_u128.pow(self.precision.into());
        let (digits, failures) = numbers(values, |row, number| {
            let Some(number) = convert(row, number)? else { return Ok(None) };
            let digits = number.at_scale(self.scale.into()).filter(|digits| digits.unsigned_abs() < limit);
            digits.map(Some).ok_or("it has more digits than its column holds")
        })?;
        let values =
            Decimal128Array::from(digits).with_precision_and_scale(self.precision, self.scale.cast_signed())?;
        Ok(Outcome { values: Arc::new(values), failures })
    }
}

pub fn as_text(values: &ArrayRef) -> Result<StringArray> {
    let texts = cast_with_options(values, &DataType::Utf8, &CastOptions { safe: false, ..CastOptions::default() });
    let texts = texts.map_err(|_| {
        Error::table(format!("a column of {} does not hold the text that SAP's dictionary says", values.data_type()))
            .remedy("give it a text type in the source")
    })?;
    Ok(texts.as_string().clone())
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

type Column<T> = (Vec<Option<T>>, Vec<(usize, String)>);

fn gather<T>(values: impl Iterator<Item = Decoded<T>>) -> Column<T> {
    let mut failures = Vec::new();
    let values = values.enumerate().map(|(row, value)| {
        value.unwrap_or_else(|reason| {
            failures.push((row, reason.to_owned()));
            None
        })
    });
    (values.collect(), failures)
}

/// Gives `decode` each text without its trailing spaces.
fn each_text<'a, T>(texts: &'a StringArray, decode: impl Fn(&'a str) -> Decoded<T>) -> Column<T> {
    gather(texts.iter().map(|text| text.map_or(Ok(None), |text| decode(text.trim_end_matches(' ')))))
}

fn numbers<T>(values: &ArrayRef, mut decode: impl FnMut(usize, Number) -> Decoded<T>) -> Result<Column<T>> {
    if let Some(decimals) = values.as_primitive_opt::<Decimal128Type>() {
        let scale = decimals.scale().into();
        let each = |(row, digits): (usize, Option<i128>)| {
            digits.map_or(Ok(None), |digits| decode(row, Number { digits, scale }))
        };
        return Ok(gather(decimals.iter().enumerate().map(each)));
    }
    Ok(gather(as_text(values)?.iter().enumerate().map(|(row, text)| match text.map(str::trim) {
        None | Some("") => Ok(None),
        Some(text) => decode(row, Number::parse(text).ok_or("it is not a number")?),
    })))
}

/// `respell` sees each text without its trailing spaces. In a key, NULL is blank: SAP knows no difference.
pub fn texts(
    values: &ArrayRef,
    is_key: bool,
    respell: impl for<'a> Fn(&'a str) -> Decoded<Cow<'a, str>>,
) -> Result<Outcome> {
    let stored = as_text(values)?;
    let (texts, failures) = each_text(&stored, respell);
    let texts = texts.iter().map(|text| text.as_deref().or(is_key.then_some("")));
    Ok(Outcome { values: Arc::new(texts.collect::<StringArray>()), failures })
}

/// Gives back the zeros that a source with a number type has dropped.
pub fn padded(text: &str, length: usize) -> Cow<'_, str> {
    let is_short = !text.is_empty() && text.len() < length && is_digits(text);
    if is_short { format!("{text:0>length$}").into() } else { text.into() }
}

/// ALPHA pads every number to the field's length, so in a key a shorter one could become equal to another row's.
pub fn stripped(text: &str, length: usize, is_key: bool) -> Decoded<Cow<'_, str>> {
    if text.is_empty() || !is_digits(text) {
        return Ok(Some(text.into()));
    }
    if is_key && text.len() != length {
        return Err("it is not padded to its field's length, so `strip_leading_zeros` could make two keys one");
    }
    Ok(Some(text[text.find(|digit| digit != '0').unwrap_or(text.len() - 1)..].into()))
}

/// The digits of a date or a time, which may have been written with separators.
fn packed(text: &str, length: usize, separator: u8) -> Option<u32> {
    let bytes = text.as_bytes();
    let is_separated = bytes.len() == length + 2 && bytes[length - 4] == separator && bytes[length - 1] == separator;
    let digits = if is_separated { text.replace(char::from(separator), "").into() } else { Cow::from(text) };
    digits.parse().ok().filter(|_| digits.len() == length && is_digits(&digits))
}

fn days(date: u32) -> Option<i32> {
    let year = i32::try_from(date / 10_000).ok().filter(|year| (1..=9999).contains(year))?;
    NaiveDate::from_ymd_opt(year, date / 100 % 100, date % 100).map(Date32Type::from_naive_date)
}

/// A day ends at 240000.
fn seconds(time: u32) -> Option<u32> {
    let (hour, minute, second) = (time / 10_000, time / 100 % 100, time % 100);
    (time <= 240_000 && minute < 60 && second < 60).then_some((hour * 60 + minute) * 60 + second)
}

/// The length to which a value is padded first: only a number type drops zeros, and a short text is malformed.
fn padding(values: &ArrayRef, length: usize) -> usize {
    if values.data_type().is_numeric() { length } else { 0 }
}

pub fn dates(values: &ArrayRef) -> Result<Outcome> {
    let (dates, failures) = each_text(&as_text(values)?, |text| {
        if text.bytes().all(|byte| byte == b'0' || byte == b'-') {
            return Ok(None);
        }
        let date = packed(&padded(text, padding(values, 8)), 8, b'-').and_then(days);
        date.map(Some).ok_or("it is not a date of the form YYYYMMDD")
    });
    Ok(Outcome { values: Arc::new(Date32Array::from(dates)), failures })
}

pub fn times(values: &ArrayRef) -> Result<Outcome> {
    let length = padding(values, 6);
    texts(values, false, |text| {
        if text.is_empty() {
            return Ok(None);
        }
        let time = packed(&padded(text, length), 6, b':').filter(|time| seconds(*time).is_some());
        let time = time.ok_or("it is not a time of the form HHMMSS")?;
        Ok(Some(format!("{:02}:{:02}:{:02}", time / 10_000, time / 100 % 100, time % 100).into()))
    })
}

/// Drops the seventh decimal, for which Iceberg has no room.
pub fn timestamps(values: &ArrayRef) -> Result<Outcome> {
    const TICKS: i128 = 10_000_000;
    let micros = |number: Number| {
        let ticks = number.at_scale(7)?;
        let whole = u64::try_from(ticks / TICKS).ok()?;
        let (days, seconds) = (days((whole / 1_000_000).try_into().ok()?)?, seconds((whole % 1_000_000) as u32)?);
        Some(i64::from(days) * MICROS_PER_DAY + i64::from(seconds) * 1_000_000 + (ticks % TICKS / 10) as i64)
    };
    let (times, failures) = numbers(values, |_, number| match number.digits {
        0 => Ok(None),
        _ => micros(number).map(Some).ok_or("it is not a timestamp of the form YYYYMMDDhhmmss"),
    })?;
    Ok(Outcome { values: instants(times), failures })
}

pub fn flags(values: &ArrayRef) -> Result<Outcome> {
    let (flags, failures) = each_text(&as_text(values)?, |text| match text {
        "X" => Ok(Some(true)),
        "" => Ok(Some(false)),
        _ => Err("a flag is either X or blank"),
    });
    Ok(Outcome { values: Arc::new(BooleanArray::from(flags)), failures })
}
