//! The record as the checkpoint has it: a small root that every commit writes, and a part for each table, which only the
//! commits that change it write.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::mem::take;
use std::ops::Bound;

use alluvia_iceberg::{State, StateChange};
use alluvia_model::{Context, Difference, Error, ErrorKind, Result, SharedMap, TableId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::migration::{FIRST_FORMAT, FORMAT, migrate};
use super::pipeline::Record;
use super::source::SourceRecord;
use super::table::ReplicaRecord;

const DAMAGED: &str = "the checkpoint is damaged";
const REVISION: &str = "revision";
const DERIVED: &str = "derived/";

type Changes = BTreeMap<String, Option<String>>;

fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::bug)
}

fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).context(ErrorKind::Fatal, DAMAGED)
}

/// What the keys of one of a source's maps begin with. A source's name has no slash.
fn prefix(source: &str, map: &str) -> String {
    format!("source/{source}/{map}/")
}

/// The parts whose keys begin so, by the rest of their keys.
fn under<'a>(state: &'a State, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    let from = state.parts.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
    from.map_while(move |(key, text)| Some((key.strip_prefix(prefix)?, text.as_str())))
}

fn load<V: DeserializeOwned>(state: &State, prefix: &str, into: &mut impl Extend<(String, V)>) -> Result<()> {
    under(state, prefix).try_for_each(|(key, text)| decode(text).map(|value| into.extend([(key.to_owned(), value)])))
}

fn store<K: Ord, V: PartialEq, S: Display>(
    changes: &mut Changes,
    (prefix, spell): (&str, impl Fn(&K) -> S),
    (now, earlier): (&SharedMap<K, V>, &SharedMap<K, V>),
    encode: impl Fn(&V) -> Result<String>,
) -> Result<()> {
    for Difference { key, after, .. } in now.differences(earlier) {
        changes.insert(format!("{prefix}{}", spell(key)), after.map(&encode).transpose()?);
    }
    Ok(())
}

impl Record {
    pub(super) fn load(state: &State) -> Result<Self> {
        let root = &state.root;
        let mut record = match root["format"].as_u64() {
            _ if root.is_null() => Self::default(),
            Some(FORMAT) => Self::deserialize(root).context(ErrorKind::Fatal, DAMAGED)?,
            Some(format @ FIRST_FORMAT..FORMAT) => {
                let migrated = migrate(root.clone(), format).unwrap_or_default();
                Self::deserialize(migrated).context(ErrorKind::Fatal, DAMAGED)?
            }
            format => {
                let what = format!(
                    "the checkpoint has format {}, and this release reads format {FORMAT}",
                    format.unwrap_or_default()
                );
                return Err(Error::fatal(what).remedy("run the release of Alluvia that wrote it, or a later one"));
            }
        };
        record.revision = state.parts.get(REVISION).map(|text| decode(text)).transpose()?.or(record.revision);
        load(state, DERIVED, &mut record.derived)?;
        record.sources.iter_mut().try_for_each(|(name, source)| source.load_parts(name, state))?;
        Ok(record)
    }

    /// What takes the checkpoint to this record from `earlier`, which must be the last one committed, or else from any.
    pub fn to_state(&self, earlier: Option<&Self>) -> Result<StateChange> {
        let (none, no_source) = (Self::default(), SourceRecord::default());
        let (is_whole, earlier) = (earlier.is_none(), earlier.unwrap_or(&none));
        let (mut root, mut parts) = (self.clone(), Changes::new());
        if take(&mut root.revision) != earlier.revision {
            parts.insert(REVISION.to_owned(), self.revision.as_ref().map(encode).transpose()?);
        }
        let derived = [take(&mut root.derived), earlier.derived.clone()].map(SharedMap::from_iter);
        store(&mut parts, (DERIVED, String::clone), (&derived[0], &derived[1]), encode)?;
        for (name, source) in &mut root.sources {
            source.take_parts(name, earlier.sources.get(name).unwrap_or(&no_source), &mut parts)?;
        }
        for (name, gone) in earlier.sources.iter().filter(|(name, _)| !self.sources.contains_key(*name)) {
            SourceRecord::default().take_parts(name, gone, &mut parts)?;
        }
        let mut root = serde_json::to_value(root).map_err(Error::bug)?;
        root["format"] = FORMAT.into();
        Ok(StateChange { root, parts, is_whole })
    }
}

impl SourceRecord {
    fn load_parts(&mut self, name: &str, state: &State) -> Result<()> {
        for (_, text) in under(state, &prefix(name, "replicas")) {
            let replica: ReplicaRecord = decode(text)?;
            self.replicas.insert(replica.lifecycle.id, replica);
        }
        load(state, &prefix(name, "retired"), &mut self.retired)?;
        load(state, &prefix(name, "hidden"), &mut self.hidden_tables)?;
        load(state, &prefix(name, "lookalikes"), &mut self.lookalikes)?;
        if let Some(position) = &mut self.position {
            let own = prefix(name, "position");
            position.parts.extend(under(state, &own).map(|(key, text)| (key.to_owned(), text.to_owned())));
        }
        Ok(())
    }

    /// Leaves what belongs in the root, and adds to `changes` how the rest differs from `earlier`.
    fn take_parts(&mut self, name: &str, earlier: &Self, changes: &mut Changes) -> Result<()> {
        let replicas = (&take(&mut self.replicas), &earlier.replicas);
        store(changes, (&prefix(name, "replicas"), |id: &TableId| id.0), replicas, encode)?;
        let retired = (&take(&mut self.retired), &earlier.retired);
        store(changes, (&prefix(name, "retired"), String::clone), retired, encode)?;
        let hidden = (&take(&mut self.hidden_tables), &earlier.hidden_tables);
        store(changes, (&prefix(name, "hidden"), String::clone), hidden, encode)?;
        let lookalikes = (&take(&mut self.lookalikes), &earlier.lookalikes);
        store(changes, (&prefix(name, "lookalikes"), String::clone), lookalikes, encode)?;
        let now = self.position.as_mut().map(|position| take(&mut position.parts)).unwrap_or_default();
        let before = earlier.position.as_ref().map(|position| position.parts.clone()).unwrap_or_default();
        store(changes, (&prefix(name, "position"), String::clone), (&now, &before), |text| Ok(text.clone()))
    }
}
