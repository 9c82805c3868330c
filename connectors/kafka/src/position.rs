//! What the connector keeps in the checkpoint.
//!
//! Kafka has no one order of all records, so a [`LogPoint`] is the connector's own: each record that the stream takes
//! gets the next. The offsets beside it say where that is in each partition.

use std::collections::BTreeMap;

use alluvia_model::{
    Bookmark, Claim, Context, Error, ErrorKind, LogPoint, Position, Result, SharedMap, SourceTable, TableRef,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The remedy wherever the brokers no longer have what a position stands for.
pub const ACCEPT_LOSS: &str = "have the producer send every row again (in Debezium, a snapshot), and then run \
    `alluvia reload` on this table with `--accept-loss`";

const FORMAT: u64 = 2;
/// It has no parts. Its cursors lack their last records, and its columns their source types.
const FIRST_FORMAT: u64 = 1;
const DAMAGED: &str = "the checkpoint's Kafka position is damaged";

/// The content of a [`Claim`]. Alluvia makes nothing on the brokers.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Ownership {
    pub cluster: String,
}

/// The content of a [`Position`], which has a part for each topic. It is quicker to read as one of [`Offsets`].
#[derive(Deserialize)]
pub struct Detail<T> {
    #[serde(default = "BTreeMap::new")]
    pub topics: BTreeMap<String, T>,
}

/// Makes one position after another. A topic that has not moved keeps its part.
#[derive(Default)]
pub struct Positions {
    topics: BTreeMap<String, Followed>,
    parts: SharedMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    pub id: String,
    /// By partition.
    pub cursors: Vec<Cursor>,
    pub tables: Vec<(TableRef, SourceTable)>,
}

/// The content of a [`Bookmark`].
#[derive(Serialize, Deserialize)]
pub struct Offsets {
    pub id: String,
    /// By partition.
    pub cursors: Vec<Cursor>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The first that is still to be read.
    pub offset: i64,
    /// What is still to be read was written after this time.
    pub since_millis: i64,
    /// The last record that came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<Fingerprint>,
}

/// Tells a record from another that took its offset. It has none of its values, which the file may hide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    pub offset: i64,
    pub millis: i64,
    pub key_bytes: usize,
}

impl Cursor {
    pub fn at(offset: i64, since_millis: i64) -> Self {
        Self { offset, since_millis, last: None }
    }
}

impl Ownership {
    pub fn of(claim: &Claim) -> Result<Self> {
        read(&claim.0)
    }

    pub fn claim(&self) -> Result<Claim> {
        write(self).map(Claim)
    }
}

impl Positions {
    pub fn next(&mut self, point: LogPoint, topics: BTreeMap<String, Followed>) -> Result<Position> {
        self.parts.retain(|name, _| topics.contains_key(name));
        for (name, topic) in topics.iter().filter(|(name, topic)| self.topics.get(*name) != Some(*topic)) {
            self.parts.insert(name.clone(), serde_json::to_string(topic).map_err(Error::bug)?);
        }
        self.topics = topics;
        Ok(Position { point, detail: write(&serde_json::Map::new())?, parts: self.parts.clone() })
    }
}

impl<T: DeserializeOwned> Detail<T> {
    pub fn of(position: &Position) -> Result<Self> {
        let mut detail: Self = read(&position.detail)?;
        for (name, part) in position.parts.iter() {
            detail.topics.insert(name.clone(), serde_json::from_str(part).context(ErrorKind::Fatal, DAMAGED)?);
        }
        Ok(detail)
    }
}

pub fn lacks_source_types(position: &Position) -> bool {
    position.detail["kafka"] == FIRST_FORMAT
}

impl Detail<Followed> {
    pub fn bookmarks(self) -> Result<Vec<(TableRef, Bookmark)>> {
        let mut bookmarks = Vec::new();
        for Followed { id, cursors, tables } in self.topics.into_values() {
            let bookmark = Bookmark(write(&Offsets { id, cursors })?);
            bookmarks.extend(tables.into_iter().map(|(table, _)| (table, bookmark.clone())));
        }
        Ok(bookmarks)
    }
}

impl Detail<Offsets> {
    /// Whether each of these topics that it follows is read to these ends.
    pub fn has_reached(&self, ends: &BTreeMap<String, Vec<i64>>) -> bool {
        let mut followed = ends.iter().filter_map(|(name, ends)| Some((&self.topics.get(name)?.cursors, ends)));
        followed.all(|(cursors, ends)| {
            let offsets = cursors.iter().map(|cursor| cursor.offset).chain(std::iter::repeat(0));
            offsets.zip(ends).all(|(offset, end)| offset >= *end)
        })
    }
}

impl Offsets {
    pub fn of(bookmark: &Bookmark) -> Result<Self> {
        read(&bookmark.0)
    }
}

/// Gives a cursor to each partition that was added since the others were read.
pub fn add_partitions(cursors: &mut Vec<Cursor>, partitions: usize) {
    let since_millis = cursors.iter().map(|cursor| cursor.since_millis).min().unwrap_or(0);
    cursors.resize(partitions.max(cursors.len()), Cursor::at(0, since_millis));
}

fn write(content: &impl Serialize) -> Result<Value> {
    let mut value = serde_json::to_value(content).map_err(Error::bug)?;
    value["kafka"] = FORMAT.into();
    Ok(value)
}

fn read<T: DeserializeOwned>(value: &Value) -> Result<T> {
    if !matches!(value["kafka"].as_u64(), Some(FIRST_FORMAT..=FORMAT)) {
        return Err(Error::fatal("the checkpoint is from another kind of source, or from a later release")
            .remedy("give this pipeline another `name`, or run the release that wrote it"));
    }
    T::deserialize(value).context(ErrorKind::Fatal, DAMAGED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_end_is_reached_only_in_every_partition_of_the_topics_that_are_followed() {
        let cursors = [5, 2].map(|offset| Cursor::at(offset, 0)).to_vec();
        let followed = Followed { id: String::new(), cursors, tables: Vec::new() };
        let mut positions = Positions::default();
        positions.next(LogPoint(1), [("unfollowed".to_owned(), followed.clone())].into()).unwrap();
        let position = positions.next(LogPoint(2), [("t".to_owned(), followed)].into()).unwrap();
        let detail = Detail::<Offsets>::of(&position).unwrap();
        let has_reached = |name: &str, ends: &[i64]| detail.has_reached(&[(name.to_owned(), ends.to_vec())].into());
        assert!(has_reached("t", &[5, 2]) && has_reached("t", &[4, 2, 0]) && has_reached("unfollowed", &[9]));
        assert!(!has_reached("t", &[5, 3]) && !has_reached("t", &[5, 2, 1]));
    }
}
