//! A column's default: how a statement spells it, and whether the server is sure to store just that.

use super::tokens::Parser;
use crate::catalog::{ColumnDef, Fallback, Kind};
use crate::decode::literal_value;

impl Fallback {
    /// Reads what follows `DEFAULT`.
    pub(super) fn parse(parser: &mut Parser<'_>) -> Self {
        if parser.eat("NULL") {
            return Self::Null;
        }
        if let Some(mut text) = parser.text().map(str::to_owned) {
            text.extend(std::iter::from_fn(|| parser.text()));
            return if parser.dialect.literals.holds(&text) { Self::Text(text) } else { Self::Unknown };
        }
        let sign = sign(parser);
        let mut word = parser.name().unwrap_or_default().to_lowercase();
        if parser.symbol('.') {
            word = format!("{word}.{}", parser.name().unwrap_or_default().to_lowercase());
        } else if word.is_empty() {
            parser.skip();
            return Self::Unknown;
        }
        let is_number = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if word.strip_suffix('e').is_some_and(is_number) {
            word = format!("{word}{}{}", self::sign(parser), parser.name().unwrap_or_default());
        }
        match (word.as_str(), parser.text(), parser.group()) {
            ("true", None, None) => Self::Number("1".into()),
            ("false", None, None) => Self::Number("0".into()),
            ("b", Some(bits), None) => u64::from_str_radix(bits, 2).map_or(Self::Unknown, Self::Bits),
            (_, None, None) if word.split('e').next().is_some_and(|it| !it.is_empty() && is_number(it)) => {
                Self::Number(format!("{sign}{word}"))
            }
            _ => Self::Unknown,
        }
    }
}

fn sign(parser: &mut Parser<'_>) -> &'static str {
    if !parser.symbol('+') && parser.symbol('-') { "-" } else { "" }
}

impl ColumnDef {
    /// It becomes unknown, unless the server is sure to make of it what [`literal_value`] does.
    pub fn set_default(&mut self, default: Fallback) {
        let is_sure = match (&default, &self.kind) {
            (Fallback::Null | Fallback::Unknown, _) => true,
            (Fallback::Text(text), kind) if kind.has_charset() && !self.collation.holds(text) => false,
            (Fallback::Text(text) | Fallback::Number(text), Kind::Float | Kind::Double) if self.may_round(text) => {
                false
            }
            (_, kind) => literal_value(kind, &default).is_some(),
        };
        self.default = if is_sure { default } else { Fallback::Unknown };
    }

    /// The server rounds to D digits in binary arithmetic, which is exact for a short binary fraction. One of D bits has
    /// D digits.
    fn may_round(&self, number: &str) -> bool {
        let bits = match self.bounds.map(|bounds| bounds.digits) {
            Some(None) => return false,
            Some(Some((_, scale @ ..=15))) => scale.min(8),
            _ => 0,
        };
        !number.parse::<f64>().is_ok_and(|number| (number * f64::from(1u16 << bits)).fract() == 0.0)
    }
}
