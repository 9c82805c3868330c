//! Places in a server's binlog, their points, and what the checkpoint keeps.
//!
//! A point is a file number and an offset packed into one number, counted from the start of an [`Era`]. Offsets belong
//! to one server, so a failover starts a new era above every point of the old one, and points never go back.
//! A transaction has the point at which it starts.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use alluvia_model::{Context, Error, ErrorKind, LogPoint, Position, Result};
use serde::{Deserialize, Serialize};

use crate::binlog::GtidSet;
use crate::catalog::History;

/// Raise it when a stored [`Detail`] would no longer mean the same. The first had no fingerprints and no diverged
/// tables, and reads as having none. The second knew less of each column.
const FORMAT: u64 = 3;
const OFFSET_BITS: u32 = 39;
/// Where the first event of a file is.
pub const FILE_START: u64 = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub file: u64,
    pub offset: u64,
    /// The file's name without its number.
    pub stem: Arc<str>,
}

impl Place {
    pub fn new(file_name: &str, offset: u64) -> Result<Self> {
        let parts = file_name.rsplit_once('.').and_then(|(stem, number)| Some((stem, number.parse().ok()?)));
        let (stem, file) =
            parts.ok_or_else(|| Error::transient(format!("`{file_name}` is not a binlog file's name")))?;
        Ok(Self { file, offset, stem: stem.into() })
    }

    pub fn at(&self, offset: u64) -> Self {
        Self { offset, ..self.clone() }
    }

    pub fn file_name(&self) -> String {
        format!("{}.{:06}", self.stem, self.file)
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file_name(), self.offset)
    }
}

/// The time in which one server's log is read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Era {
    pub server: String,
    first: Place,
    base: u64,
}

impl Era {
    pub fn new(server: &str, first: &Place, after: LogPoint) -> Self {
        Self { server: server.to_owned(), first: first.at(0), base: after.0 }
    }

    pub fn point(&self, place: &Place) -> LogPoint {
        let files = place.file.saturating_sub(self.first.file);
        LogPoint(self.base.saturating_add(files.saturating_mul(1 << OFFSET_BITS)).saturating_add(place.offset))
    }

    pub fn place(&self, point: LogPoint) -> Place {
        let distance = point.0.saturating_sub(self.base);
        Place { file: self.first.file + (distance >> OFFSET_BITS), ..self.first.at(distance % (1 << OFFSET_BITS)) }
    }
}

/// The event that ends at a position. A restored server can reach the same offset by another history, but not with
/// the same event there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landmark {
    pub offset: u64,
    pub digest: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detail {
    pub era: Era,
    pub place: Place,
    pub landmark: Landmark,
    /// The place is past the event that closes its file. A crash leaves a file without one.
    #[serde(default)]
    pub is_file_closed: bool,
    /// The transactions that the warehouse has.
    pub gtids: GtidSet,
    /// False after a transaction that had no GTID.
    pub has_gtids: bool,
    /// After a failover, the log up to here may have transactions that are in `gtids` already.
    pub overlap_ends: LogPoint,
    /// Where each prepared XA transaction starts. Its rows stay in the binlog, as they may have excluded values.
    pub prepared: BTreeMap<String, Place>,
    /// It is stored in the position's parts. Earlier formats have it here.
    #[serde(default, skip_serializing)]
    pub history: History,
    /// It was read from an earlier format, whose tables were described without their collations.
    #[serde(skip)]
    pub is_outdated: bool,
}

impl Detail {
    pub fn of(position: &Position) -> Result<Self> {
        if !matches!(position.detail["mysql_format"].as_u64(), Some(1..=FORMAT)) {
            return Err(Error::fatal("the checkpoint is not from a MySQL source that this release can read")
                .remedy("check `source.type`, and run the release of Alluvia that wrote it or a later one"));
        }
        let damaged = "the checkpoint's position is damaged";
        let mut detail = Self::deserialize(&position.detail).context(ErrorKind::Fatal, damaged)?;
        if !position.parts.is_empty() {
            detail.history = History::from_parts(&position.parts).context(ErrorKind::Fatal, damaged)?;
        }
        detail.is_outdated = position.detail["mysql_format"] != FORMAT;
        if detail.is_outdated {
            detail.history.look_again();
        }
        Ok(detail)
    }

    pub fn point(&self) -> LogPoint {
        self.era.point(&self.place)
    }

    /// Without the history.
    pub fn to_position(&self) -> Result<Position> {
        let mut detail = serde_json::to_value(self).map_err(Error::bug)?;
        detail["mysql_format"] = FORMAT.into();
        Ok(Position::new(self.point(), detail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn points_rise_past_four_gibibytes_through_rotation_and_through_failover() {
        let place = |name, offset| Place::new(name, offset).unwrap();
        let places = [place("a.b.999999", 4), place("a.b.999999", 5 << 30), place("a.b.1000000", 4)];
        let old = Era::new("old", &places[0], LogPoint(0));
        let mut points: Vec<_> = places.iter().map(|place| old.point(place)).collect();
        assert_eq!(points.iter().map(|point| old.place(*point)).collect::<Vec<_>>(), places);
        let promoted = place("binlog.000001", 4);
        points.push(Era::new("new", &promoted, points[2]).point(&promoted));
        assert!(points.is_sorted_by(|earlier, later| earlier < later));
    }
}
