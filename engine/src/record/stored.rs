//! The record as the checkpoint has it: a small root that every commit writes, and a part for each table, which only the
//! commits that change it write.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::mem::take;

use alluvia_iceberg::{LazyText, State, StateChange};
use alluvia_model::{Context, Difference, Error, ErrorKind, Result, SharedMap, TableId};
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::migration::{FIRST_FORMAT, FORMAT, migrate};
use super::pipeline::Record;
use super::source::SourceRecord;
use crate::config::PipelineConfig;

const DAMAGED: &str = "the checkpoint is damaged";
const REVISION: &str = "revision";
const DERIVED: &str = "derived/";
const SOURCE: &str = "source/";

type Changes = BTreeMap<String, Option<LazyText>>;

fn encode(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(Error::bug)
}

fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).context(ErrorKind::Fatal, DAMAGED)
}

/// What the keys of one of a source's maps begin with. A source's name has no slash.
fn prefix(source: &str, map: &str) -> String {
    format!("{SOURCE}{source}/{map}/")
}

/// `None` removes the entry.
fn load<K: Ord + Clone, V: DeserializeOwned + Clone>(
    map: &mut SharedMap<K, V>,
    key: K,
    text: Option<&String>,
) -> Result<()> {
    match text {
        Some(text) => map.insert(key, decode(text)?),
        None => drop(map.remove(&key)),
    }
    Ok(())
}

/// The text of an entry that the map has. It shares the map, and copies no value.
fn text_of<K, V>(map: &SharedMap<K, V>, key: &K, encode: fn(&V) -> Result<String>) -> LazyText
where
    K: Ord + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    let (map, key) = (map.clone(), key.clone());
    LazyText::new(move || encode(map.get(&key).ok_or_else(|| Error::bug("a part has no entry"))?))
}

fn store<K, V, S: Display>(
    changes: &mut Changes,
    (prefix, spell): (&str, impl Fn(&K) -> S),
    (now, earlier): (&SharedMap<K, V>, &SharedMap<K, V>),
    encode: fn(&V) -> Result<String>,
) where
    K: Ord + Clone + Send + Sync + 'static,
    V: PartialEq + Send + Sync + 'static,
{
    for Difference { key, after, .. } in now.differences(earlier) {
        changes.insert(format!("{prefix}{}", spell(key)), after.map(|_| text_of(now, key, encode)));
    }
}

impl Record {
    /// Parses only the parts that differ from those of `earlier`, which is a record with the state that it was read from.
    pub(super) fn load(state: &State, earlier: Option<(&Self, &State)>) -> Result<Self> {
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
        // An older format has in its root what is now in parts.
        let is_current = |state: &State| state.root["format"] == FORMAT;
        let (mut known, earlier) = (SharedMap::default(), earlier.filter(|it| is_current(it.1) && is_current(state)));
        if let Some((earlier, state)) = earlier {
            record.share_parts(earlier);
            known = state.parts.clone();
        }
        state.parts.differences(&known).into_iter().try_for_each(|it| record.load_part(it.key, it.after))?;
        Ok(record)
    }

    fn share_parts(&mut self, earlier: &Self) {
        (self.revision, self.derived) = (earlier.revision.clone(), earlier.derived.clone());
        for (name, source) in &mut self.sources {
            earlier.sources.get(name).into_iter().for_each(|earlier| source.share_parts(earlier));
        }
    }

    fn load_part(&mut self, key: &str, text: Option<&String>) -> Result<()> {
        if key == REVISION {
            self.revision = text.map(|text| decode(text)).transpose()?;
        } else if let Some(name) = key.strip_prefix(DERIVED) {
            self.derived.remove(name);
            self.derived.extend(text.map(|text| decode(text)).transpose()?.map(|it| (name.to_owned(), it)));
        } else if let Some((name, map, key)) = key.strip_prefix(SOURCE).and_then(|it| it.splitn(3, '/').collect_tuple())
            && let Some(source) = self.sources.get_mut(name)
        {
            source.load_part(map, key, text)?;
        }
        Ok(())
    }

    /// What takes the checkpoint to this record from `earlier`, which must be the last one committed, or else from any.
    pub fn to_state(&self, earlier: Option<&Self>) -> Result<StateChange> {
        let (none, no_source) = (Self::default(), SourceRecord::default());
        let (is_whole, earlier) = (earlier.is_none(), earlier.unwrap_or(&none));
        let (mut root, mut parts) = (self.clone(), Changes::new());
        if take(&mut root.revision) != earlier.revision {
            parts.insert(REVISION.to_owned(), self.revision.clone().map(LazyText::json));
        }
        let derived = [take(&mut root.derived), earlier.derived.clone()].map(SharedMap::from_iter);
        store(&mut parts, (DERIVED, String::clone), (&derived[0], &derived[1]), encode);
        for (name, source) in &mut root.sources {
            source.take_parts(name, earlier.sources.get(name).unwrap_or(&no_source), &mut parts);
        }
        for (name, gone) in earlier.sources.iter().filter(|(name, _)| !self.sources.contains_key(*name)) {
            SourceRecord::default().take_parts(name, gone, &mut parts);
        }
        let mut root = serde_json::to_value(root).map_err(Error::bug)?;
        root["format"] = FORMAT.into();
        Ok(StateChange { root, parts, is_whole })
    }

    /// Adds the SAP tables whose decodings have changed in place, which no difference between two records shows.
    pub fn add_changed_decodings(&self, config: &PipelineConfig, state: &mut StateChange) {
        for (source, own) in self.sources_of(config).filter(|(source, _)| source.sap.is_some()) {
            for (id, replica) in own.replicas.iter() {
                let lineages = replica.copy.iter().map(|copy| &copy.lineage).chain([&replica.lineage]);
                if lineages.flat_map(|it| &it.decoding).fold(false, |any, decoding| any | decoding.take_changed()) {
                    let key = format!("{}{}", prefix(&source.name, "replicas"), id.0);
                    state.parts.insert(key, Some(text_of(&own.replicas, id, encode)));
                }
            }
        }
    }
}

impl SourceRecord {
    fn share_parts(&mut self, earlier: &Self) {
        (self.replicas, self.retired) = (earlier.replicas.clone(), earlier.retired.clone());
        (self.hidden_tables, self.lookalikes) = (earlier.hidden_tables.clone(), earlier.lookalikes.clone());
        if let Some((position, earlier)) = self.position.as_mut().zip(earlier.position.as_ref()) {
            position.parts = earlier.parts.clone();
        }
    }

    fn load_part(&mut self, map: &str, key: &str, text: Option<&String>) -> Result<()> {
        match (map, &mut self.position, text) {
            ("replicas", ..) => load(&mut self.replicas, TableId(decode(key)?), text)?,
            ("retired", ..) => load(&mut self.retired, key.to_owned(), text)?,
            ("hidden", ..) => load(&mut self.hidden_tables, key.to_owned(), text)?,
            ("lookalikes", ..) => load(&mut self.lookalikes, key.to_owned(), text)?,
            ("position", Some(position), Some(text)) => position.parts.insert(key.to_owned(), text.clone()),
            ("position", Some(position), None) => drop(position.parts.remove(key)),
            _ => {}
        }
        Ok(())
    }

    /// Leaves what belongs in the root, and adds to `changes` how the rest differs from `earlier`.
    fn take_parts(&mut self, name: &str, earlier: &Self, changes: &mut Changes) {
        let replicas = (&take(&mut self.replicas), &earlier.replicas);
        store(changes, (&prefix(name, "replicas"), |id: &TableId| id.0), replicas, encode);
        let retired = (&take(&mut self.retired), &earlier.retired);
        store(changes, (&prefix(name, "retired"), String::clone), retired, encode);
        let hidden = (&take(&mut self.hidden_tables), &earlier.hidden_tables);
        store(changes, (&prefix(name, "hidden"), String::clone), hidden, encode);
        let lookalikes = (&take(&mut self.lookalikes), &earlier.lookalikes);
        store(changes, (&prefix(name, "lookalikes"), String::clone), lookalikes, encode);
        let now = self.position.as_mut().map(|position| take(&mut position.parts)).unwrap_or_default();
        let before = earlier.position.as_ref().map(|position| position.parts.clone()).unwrap_or_default();
        store(changes, (&prefix(name, "position"), String::clone), (&now, &before), |text| Ok(text.clone()));
    }
}
