//! A column's default, in the form in which the copy would receive it.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use mysql_async::Value;

use super::decimal::Digits;
use crate::catalog::{Fallback, Kind};

/// `None` where the server might round, convert or respell it. Text is in UTF-8.
pub fn literal_value(kind: &Kind, default: &Fallback) -> Option<Value> {
    let bytes = |text: &str| Value::Bytes(text.into());
    let (text, is_quoted) = match (default, kind) {
        (Fallback::Null, _) => return Some(Value::NULL),
        (Fallback::Bits(number), Kind::Bit(_)) => return Some(Value::UInt(*number)),
        (Fallback::Instant(text), Kind::Timestamp(digits)) => return datetime(text, *digits),
        (Fallback::Text(text), _) => (text.as_str(), true),
        (Fallback::Number(text), _) => (text.as_str(), false),
        _ => return None,
    };
    match kind {
        Kind::Integer { .. } => text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::UInt)).ok(),
        Kind::Bit(_) if !is_quoted => text.parse().map(Value::UInt).ok(),
        Kind::Year => text.parse().ok().filter(|year| (1901..=2155).contains(year)).map(Value::Int),
        Kind::Decimal { precision, scale } => {
            Digits::parse(text.as_bytes(), *precision, *scale).ok().map(|_| bytes(text))
        }
        Kind::Float => float(text).map(|number| Value::Float(number as f32)),
        Kind::Double => float(text).map(Value::Double),
        _ if !is_quoted => None,
        Kind::Text(_) if !text.ends_with(' ') => Some(bytes(text)),
        Kind::Bytes(_) if text.is_ascii() => Some(bytes(text)),
        Kind::Set(_) if text.is_empty() => Some(bytes(text)),
        Kind::Enum(labels) | Kind::Set(labels) => labels.contains(&Some(text.to_owned())).then(|| bytes(text)),
        Kind::Date => civil(NaiveDate::parse_from_str(text, "%F").ok()?.into(), 0),
        Kind::Datetime(digits) => datetime(text, *digits),
        Kind::Time(digits) => duration(text, *digits),
        _ => None,
    }
}

/// The servers cut a long literal short, and differ over the sign of zero.
fn float(text: &str) -> Option<f64> {
    let is_plain = |number: &f64| number.is_normal() || (*number == 0.0 && number.is_sign_positive());
    text.parse().ok().filter(|number| text.len() <= 30 && is_plain(number))
}

/// A time without its fraction, and that in microseconds, if the column has all its digits.
fn split_fraction(text: &str, digits: u8) -> Option<(&str, u32)> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let fraction = fraction.trim_end_matches('0');
    let fits = fraction.len() <= digits.into() && is_digits(fraction);
    Some((whole, format!("{fraction:0<6}").parse().ok().filter(|_| fits)?))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn duration(text: &str, digits: u8) -> Option<Value> {
    let (whole, micros) = split_fraction(text.strip_prefix('-').unwrap_or(text), digits)?;
    let parts = whole.split(':').map(|part| part.parse().ok().filter(|_| is_digits(part) && part.len() <= 3));
    let (hours, minutes, seconds) = match parts.collect::<Option<Vec<u32>>>()?[..] {
        [hours @ ..838, minutes @ ..60, seconds @ ..60] => (hours, minutes, seconds),
        [hours @ ..838, minutes @ ..60] if !text.contains('.') => (hours, minutes, 0),
        _ => return None,
    };
    let is_negative = text.starts_with('-');
    let time = Value::Time(is_negative, hours / 24, (hours % 24) as u8, minutes as u8, seconds as u8, micros);
    (!is_negative || hours + minutes + seconds + micros > 0).then_some(time)
}

fn datetime(text: &str, digits: u8) -> Option<Value> {
    let (whole, micros) = split_fraction(text, digits)?;
    let midnight = |_| NaiveDate::parse_from_str(text, "%F").map(NaiveDateTime::from);
    civil(NaiveDateTime::parse_from_str(whole, "%F %T").or_else(midnight).ok()?, micros)
}

/// The server reads a short year as one near 2000.
fn civil(time: NaiveDateTime, micros: u32) -> Option<Value> {
    let year = u16::try_from(time.year()).ok().filter(|year| *year >= 1000)?;
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(|part| part as u8);
    Some(Value::Date(year, month, day, hour, minute, second, micros))
}
