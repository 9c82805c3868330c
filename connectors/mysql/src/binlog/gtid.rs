//! Global transaction ids in both dialects, as one kind of set.
//!
//! MySQL numbers the transactions of each origin, `uuid` or `uuid:tag`, and a set may have holes. MariaDB numbers those
//! of each domain, and a server's numbers only rise, so `domain-server` with the range up to its last number does too.

use std::collections::BTreeMap;

use alluvia_model::{Error, Result};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Event;
use crate::bytes::{Cursor, Malformed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gtid {
    Mysql { server: Uuid, tag: Option<String>, number: u64 },
    Mariadb { domain: u64, server: u64, number: u64 },
}

impl Gtid {
    /// Its origin, and the numbers that having it implies.
    fn span(&self) -> (String, (u64, u64)) {
        match self {
            Self::Mysql { server, tag, number } => (origin(server, tag.as_deref()), (*number, *number)),
            Self::Mariadb { domain, server, number } => (format!("{domain}-{server}"), (0, *number)),
        }
    }
}

fn origin(server: &Uuid, tag: Option<&str>) -> String {
    tag.map_or_else(|| server.to_string(), |tag| format!("{server}:{tag}"))
}

/// For each origin, inclusive ranges that are sorted and do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct GtidSet(BTreeMap<String, Vec<(u64, u64)>>);

impl GtidSet {
    pub fn from_mysql_text(text: &str) -> Result<Self> {
        let malformed = || Error::transient("the source gave a malformed GTID set");
        let mut set = Self::default();
        for entry in text.split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
            let mut parts = entry.split(':');
            let server = parts.next().and_then(|server| Uuid::parse_str(server).ok()).ok_or_else(malformed)?;
            let mut tag = None;
            for part in parts {
                let (first, last) = part.split_once('-').unwrap_or((part, part));
                match (first.parse(), last.parse()) {
                    (Ok(first), Ok(last)) => set.add_range(origin(&server, tag), (first, last)),
                    _ => tag = Some(part),
                }
            }
        }
        Ok(set)
    }

    /// The library's reader is not used, as it allocates for whatever counts the event claims.
    pub fn from_mysql_event(event: &Event) -> Result<Self> {
        let (mut body, mut set) = (Cursor(event.data()), Self::default());
        // With tags, the count lies between two bytes that name the format.
        let head = body.number(8)?;
        let has_tags = head >> 56 != 0;
        for _ in 0..if has_tags { (head >> 8) % (1 << 48) } else { head } {
            let server = Uuid::from_slice(body.take(16)?).map_err(|_| Malformed)?;
            // A tag is at most 32 bytes, and a number that small is written as one byte of twice its value.
            let tag_bytes = if has_tags { body.byte()? / 2 } else { 0 };
            let tag = str::from_utf8(body.take(tag_bytes.into())?).map_err(|_| Malformed)?;
            let origin = origin(&server, Some(tag).filter(|tag| !tag.is_empty()));
            for _ in 0..body.number(8)? {
                set.add_range(origin.clone(), (body.number(8)?, body.number(8)?.saturating_sub(1)));
            }
        }
        Ok(set)
    }

    pub fn from_mariadb_event(data: &[u8]) -> Result<Self> {
        let (mut body, mut set) = (Cursor(data), Self::default());
        // The top four bits are flags.
        for _ in 0..body.number(4)? % (1 << 28) {
            set.add(&Gtid::Mariadb { domain: body.number(4)?, server: body.number(4)?, number: body.number(8)? });
        }
        Ok(set)
    }

    /// The last transaction of each domain.
    pub fn to_mariadb_text(&self) -> String {
        let mut all: Vec<_> = self.0.iter().filter_map(|(origin, ranges)| Some((ranges.last()?.1, origin))).collect();
        all.sort();
        let of_domain = all.iter().map(|(number, origin)| (origin.split('-').next(), format!("{origin}-{number}")));
        of_domain.collect::<BTreeMap<_, _>>().into_values().collect::<Vec<_>>().join(",")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, gtid: &Gtid) {
        let (origin, range) = gtid.span();
        self.add_range(origin, range);
    }

    fn add_range(&mut self, origin: String, (first, last): (u64, u64)) {
        let ranges = self.0.entry(origin).or_default();
        let from = ranges.partition_point(|range| range.1.saturating_add(1) < first);
        let to = ranges.partition_point(|range| range.0 <= last.saturating_add(1)).max(from);
        let joined = ranges.drain(from..to).fold((first, last), |all, range| (all.0.min(range.0), all.1.max(range.1)));
        ranges.insert(from, joined);
    }

    pub fn contains(&self, gtid: &Gtid) -> bool {
        let (origin, range) = gtid.span();
        self.has_range(&origin, range)
    }

    fn has_range(&self, origin: &str, (first, last): (u64, u64)) -> bool {
        self.0.get(origin).is_some_and(|ranges| ranges.iter().any(|range| range.0 <= first && last <= range.1))
    }

    pub fn is_within(&self, other: &Self) -> bool {
        self.0.iter().all(|(origin, ranges)| ranges.iter().all(|range| other.has_range(origin, *range)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binlog::kind;

    const SERVER: &str = "3e11fa47-71ca-11e1-9e33-c80aa9429562";

    fn set(ranges: &str) -> GtidSet {
        GtidSet::from_mysql_text(&format!("{SERVER}:{ranges}")).unwrap()
    }

    fn logged(body: &[u8]) -> Result<GtidSet> {
        let size = (19 + body.len() as u32).to_le_bytes();
        let event = [&[0, 0, 0, 0, kind::PREVIOUS_GTIDS, 0, 0, 0, 0], &size[..], &[0; 6], body].concat();
        GtidSet::from_mysql_event(&Event::parse(&event).unwrap())
    }

    #[test]
    fn a_logged_set_is_read_with_or_without_tags_and_refused_if_it_claims_more_than_it_has() {
        let numbers = |all: &[u64]| all.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>();
        let server = SERVER.parse::<Uuid>().unwrap().as_bytes().to_vec();
        let plain = [numbers(&[1]), server.clone(), numbers(&[2, 1, 5, 6, 10])];
        assert_eq!(logged(&plain.concat()), Ok(set("1-4:6-9")));
        let untagged = [server.clone(), vec![0], numbers(&[1, 1, 4])].concat();
        let tagged = [server.clone(), b"\x0aadmin".to_vec(), numbers(&[1, 1, 3])].concat();
        assert_eq!(logged(&[vec![1, 2, 0, 0, 0, 0, 0, 1], untagged, tagged].concat()), Ok(set("1-3:admin:1-2")));
        assert!(logged(&numbers(&[1 << 50])).is_err());
        assert!(logged(&[numbers(&[1]), server, numbers(&[1 << 50])].concat()).is_err());
    }

    #[test]
    fn a_hole_is_not_in_the_set_until_it_is_filled() {
        let mut holed = set("1-4:6-9");
        assert!(holed.is_within(&set("1-9")) && !set("1-9").is_within(&holed));
        holed.add(&Gtid::Mysql { server: SERVER.parse().unwrap(), tag: None, number: 5 });
        assert_eq!(holed, set("1-9"));
    }

    #[test]
    fn tagged_transactions_are_numbered_apart() {
        assert!(set("1-3:admin:1-2").is_within(&set("1-9:admin:1-2")));
        assert!(!set("1-3:admin:1-2").is_within(&set("1-9")));
    }

    #[test]
    fn mariadb_is_asked_for_the_last_transaction_of_each_domain() {
        let mut set = GtidSet::default();
        for (domain, server, number) in [(0, 2, 7), (0, 1, 12), (3, 2, 1)] {
            set.add(&Gtid::Mariadb { domain, server, number });
        }
        assert_eq!(set.to_mariadb_text(), "0-1-12,3-2-1");
    }
}
