//! The versions of Iceberg's table format that Alluvia writes.

use alluvia_model::Cause;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "u8")]
pub enum FormatVersion {
    #[default]
    V2 = 2,
    /// It has deletion vectors, row lineage and column defaults.
    V3 = 3,
}

impl FormatVersion {
    pub fn of(number: u8) -> Option<Self> {
        [Self::V2, Self::V3].into_iter().find(|version| *version as u8 == number)
    }

    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl From<FormatVersion> for u8 {
    fn from(version: FormatVersion) -> Self {
        version as Self
    }
}

impl<'de> Deserialize<'de> for FormatVersion {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let number = u8::deserialize(from)?;
        Self::of(number).ok_or_else(|| {
            Cause::new(format!("Alluvia does not write Iceberg's format version {number}"), "use 2 or 3").into_serde()
        })
    }
}
