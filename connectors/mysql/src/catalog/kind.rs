//! Column types, and what they become in the warehouse.

use alluvia_model::{ColumnType, Comparison, MAX_PRECISION};
use serde::{Deserialize, Serialize};

use crate::binlog::Wire;

const UNSIGNED_LONG: ColumnType = ColumnType::Decimal { precision: 20, scale: 0 };

/// `None` is a label that the server could not spell in its catalog.
pub type Labels = Vec<Option<String>>;

/// Times have the number of their fractional digits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Integer { bytes: u8, is_unsigned: bool },
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Year,
    Bit(u8),
    Date,
    Time(u8),
    Datetime(u8),
    Timestamp(u8),
    Text(Size),
    Bytes(Size),
    Enum(Labels),
    Set(Labels),
    Json,
    Geometry,
    Uuid,
    Inet4,
    Inet6,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Size {
    /// `CHAR` and `BINARY`.
    Fixed(u64),
    /// In characters.
    Varying(u64),
    /// `TEXT` and `BLOB`, in bytes.
    Large(u64),
}

/// What a `DECIMAL`, `FLOAT` or `DOUBLE` does to a number before it stores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub is_unsigned: bool,
    /// The M and D of `FLOAT(M,D)` and `DOUBLE(M,D)`.
    pub digits: Option<(u8, u8)>,
}

impl Size {
    fn fits_in(self, other: Self) -> bool {
        match (self, other) {
            (Self::Fixed(from) | Self::Varying(from), Self::Varying(to)) | (Self::Large(from), Self::Large(to)) => {
                from <= to
            }
            (Self::Fixed(from) | Self::Varying(from), Self::Large(to)) => from.saturating_mul(4) <= to,
            _ => self == other,
        }
    }
}

impl Kind {
    pub fn stored(&self) -> ColumnType {
        match *self {
            Self::Integer { bytes: 8, is_unsigned: true } | Self::Bit(64) => UNSIGNED_LONG,
            Self::Integer { bytes: 8, .. } | Self::Integer { bytes: 4, is_unsigned: true } | Self::Bit(32..) => {
                ColumnType::Long
            }
            Self::Integer { .. } | Self::Bit(_) | Self::Year => ColumnType::Int,
            Self::Float => ColumnType::Float,
            Self::Double => ColumnType::Double,
            Self::Decimal { precision, scale } if precision <= MAX_PRECISION => {
                ColumnType::Decimal { precision, scale }
            }
            Self::Date => ColumnType::Date,
            Self::Datetime(_) => ColumnType::Timestamp,
            Self::Timestamp(_) => ColumnType::TimestampTz,
            Self::Bytes(_) | Self::Geometry => ColumnType::Bytes,
            _ => ColumnType::Text,
        }
    }

    pub fn has_charset(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Enum(_) | Self::Set(_))
    }

    /// Whether two values may have one text, as an empty label and the invalid value 0 do. All labels must be known.
    pub fn has_empty_label(&self) -> bool {
        let (Self::Enum(labels) | Self::Set(labels)) = self else { return false };
        labels.contains(&Some(String::new())) && !labels.contains(&None)
    }

    /// Whether changing a column to `other` leaves every value as it is, and the stored ones readable. It takes no
    /// account of [`Bounds`].
    pub fn grows_to(&self, other: &Self) -> bool {
        let keeps_values = match (self, other) {
            (Self::Integer { bytes, is_unsigned }, Self::Integer { bytes: to, is_unsigned: to_unsigned }) => {
                if is_unsigned == to_unsigned {
                    bytes <= to
                } else {
                    *is_unsigned && bytes < to
                }
            }
            (Self::Decimal { precision, scale }, Self::Decimal { precision: to, scale: to_scale }) => {
                precision <= to && scale == to_scale
            }
            (Self::Datetime(from), Self::Datetime(to)) | (Self::Timestamp(from), Self::Timestamp(to)) => from <= to,
            (Self::Text(Size::Fixed(from)), Self::Text(Size::Fixed(to))) => from <= to,
            (Self::Text(from), Self::Text(to)) | (Self::Bytes(from), Self::Bytes(to)) => from.fits_in(*to),
            (Self::Enum(from), Self::Enum(to)) | (Self::Set(from), Self::Set(to)) => to.starts_with(from),
            (Self::Float, Self::Double) => true,
            _ => self == other,
        };
        keeps_values && self.stored().widens_to(&other.stored())
    }

    /// Whether a value comes out the same as either, as far as both know its label.
    pub fn reads_like(&self, other: &Self) -> bool {
        use Size::{Large, Varying};
        match (self, other) {
            (Self::Text(Varying(_) | Large(_)), Self::Text(Varying(_) | Large(_)))
            | (Self::Bytes(Varying(_) | Large(_)), Self::Bytes(Varying(_) | Large(_))) => true,
            (Self::Enum(own), Self::Enum(theirs)) | (Self::Set(own), Self::Set(theirs)) => {
                own.len() == theirs.len() && own.iter().zip(theirs).all(|(a, b)| a.is_none() || b.is_none() || a == b)
            }
            _ => self == other,
        }
    }

    /// Whether the log's description of a column agrees with ours.
    pub fn is_written_as(&self, wire: Wire) -> bool {
        match (self, wire) {
            (Self::Integer { bytes, .. }, Wire::Integer(written)) => *bytes == written,
            (&Self::Decimal { precision, scale }, wire) => wire == Wire::Decimal { precision, scale },
            (Self::Bit(bits), Wire::Bit(bytes)) => bits.div_ceil(8) == bytes,
            (Self::Time(digits), Wire::Time(written))
            | (Self::Datetime(digits), Wire::Datetime(written))
            | (Self::Timestamp(digits), Wire::Timestamp(written)) => *digits == written,
            (Self::Time(0), Wire::OldTime)
            | (Self::Datetime(0), Wire::OldDatetime)
            | (Self::Timestamp(0), Wire::OldTimestamp)
            | (Self::Float, Wire::Float)
            | (Self::Double, Wire::Double)
            | (Self::Year, Wire::Year)
            | (Self::Date, Wire::Date)
            | (Self::Enum(_), Wire::Enum(_))
            | (Self::Set(_), Wire::Set(_))
            | (Self::Json, Wire::Json(_))
            | (Self::Text(_) | Self::Bytes(_), Wire::Sized(_) | Wire::Compressed(_))
            | (Self::Geometry | Self::Uuid | Self::Inet4 | Self::Inet6, Wire::Sized(_)) => true,
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collation {
    pub charset: String,
    /// Its name after the character set's, or empty for that set's default.
    pub rule: String,
}

impl Collation {
    pub fn new(charset: &str, rule: &str) -> Self {
        let charset = charset.to_lowercase();
        Self { charset: if charset == "utf8" { "utf8mb3".to_owned() } else { charset }, rule: rule.to_lowercase() }
    }

    /// MariaDB has names with no character set in them, which take `charset`.
    pub fn named(name: &str, charset: &str) -> Self {
        match name.split_once('_') {
            _ if name.to_lowercase().starts_with("uca") => Self::new(charset, name),
            Some((charset, rule)) => Self::new(charset, rule),
            None => Self::new(name, ""),
        }
    }

    /// Whether the text is sure to come through a conversion to this character set unchanged.
    pub fn holds(&self, text: &str) -> bool {
        match self.charset.as_str() {
            "utf8mb4" | "utf16" | "utf16le" | "utf32" => true,
            "utf8mb3" | "ucs2" => text.chars().all(|character| character.len_utf16() == 1),
            "swe7" => text.is_empty(),
            _ => text.is_ascii(),
        }
    }

    /// Whether it has one level of weights, none of more than two bytes, and one sequence of bytes for each character.
    pub fn has_one_level(&self) -> bool {
        let is_unicode = self.holds("\u{ffff}");
        let is_narrow = ["ascii", "latin1", "latin2", "cp1250", "cp1251"].contains(&self.charset.as_str());
        (is_unicode || is_narrow) && self.comparison() == Comparison::Collated && self.rule != "0900_as_ci"
    }

    pub fn comparison(&self) -> Comparison {
        match (self.charset.as_str(), self.rule.as_str()) {
            (_, "0900_bin" | "nopad_bin") => Comparison::Exact,
            (_, "bin" | "general_cs") => Comparison::IgnorePadding,
            ("latin5", "") => Comparison::Other("latin5_turkish_ci".to_owned()),
            (
                _,
                "" | "general_ci" | "unicode_ci" | "unicode_520_ci" | "0900_ai_ci" | "0900_as_ci" | "uca1400_ai_ci",
            )
            | (
                _,
                "uca1400_nopad_ai_ci"
                | "unicode_520_nopad_ci"
                | "general_nopad_ci"
                | "unicode_nopad_ci"
                | "chinese_ci"
                | "japanese_ci"
                | "korean_ci",
            )
            | ("latin1", "swedish_ci") => Comparison::Collated,
            (charset, rule) => Comparison::Other(format!("{charset}_{rule}")),
        }
    }
}
