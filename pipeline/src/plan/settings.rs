//! One table's keys in the pipeline file, laid over `defaults`.

use std::time::Duration;

use alluvia_model::{Entries, Located, PartitionBy, Secret};
use itertools::Itertools;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::INGESTED_AT;
use crate::Origin;
use crate::config::{Mask, OnBadValue, OnRecopy, OnSchemaChange, TableConfig, Text};
use crate::mask::Hasher;
use crate::paths::{Paths, Rule, splits};

#[derive(Clone)]
pub struct TableSettings<'a> {
    pub own: &'a TableConfig,
    pub defaults: &'a TableConfig,
    /// `own` stands under a pattern, so it too speaks of many tables.
    pub by_pattern: bool,
    pub mask_key: Option<&'a Located<Secret>>,
    /// The source may send an insert for a row that it has sent already.
    pub repeats_inserts: bool,
    /// The file's `origin`, with its placeholders filled in for this table.
    pub origin: Origin,
}

/// A setting, and whether it was written for many tables and so applies only to those that it fits.
#[derive(Clone, Copy)]
pub(super) struct Given<T> {
    pub value: T,
    pub shared: bool,
}

impl<'a> TableSettings<'a> {
    pub fn append_only(&self) -> bool {
        self.switch(|config| &config.append_only).is_some()
    }

    pub fn on_schema_change(&self) -> OnSchemaChange {
        self.own.on_schema_change.or(self.defaults.on_schema_change).unwrap_or_default()
    }

    pub fn on_recopy(&self) -> OnRecopy {
        self.own.on_recopy.or(self.defaults.on_recopy).unwrap_or_default()
    }

    pub fn changes(&self) -> bool {
        self.switch(|config| &config.changes).is_some()
    }

    /// Whether it is asked for. `defaults` do not give it to a table with no key; the plan has the last word.
    pub fn history(&self) -> bool {
        self.switch(|config| &config.history).is_some()
    }

    pub fn keeps_dropped_partitions(&self) -> bool {
        self.switch(|config| &config.keep_dropped_partitions).is_some()
    }

    pub fn expiration(&self) -> Option<Duration> {
        self.one(|config| &config.expiration)?.value.0
    }

    pub fn retention(&self) -> Option<Duration> {
        self.one(|config| &config.retention)?.value.0
    }

    /// A digest of all that decides the stored rows or turns a companion on.
    pub fn signature(&self) -> String {
        let texts = |texts: &[Text]| texts.iter().map(|text| text.value.clone()).collect_vec();
        let pairs = |pick| self.entries(pick).map(|it: Given<&(Text, Text)>| (&it.value.0.value, &it.value.1.value));
        let masks = self.entries(|config| &config.mask).map(|it| (&it.value.0.value, it.value.1)).collect_vec();
        let mask_key = self.mask_key.filter(|_| masks.iter().any(|(_, mask)| *mask == Mask::Hash));
        let mut all = json!({
            "columns": self.one(|config| &config.columns).map(|it| texts(it.value).into_iter().sorted().collect_vec()),
            "exclude": self.excluded().map(|it| &it.value.value).sorted().collect_vec(),
            "rename": pairs(|config| &config.rename).sorted().collect_vec(),
            "cast": pairs(|config| &config.cast).sorted().collect_vec(),
            "types": pairs(|config| &config.types).sorted().collect_vec(),
            "compute": pairs(|config| &config.compute).collect_vec(),
            "mask": masks.iter().sorted_by_key(|(name, _)| name).collect_vec(),
            "mask_key": mask_key.and_then(|key| Hasher::new(key).ok()).map(|hasher| hasher.hex(b"")),
            "where": self.one(|config| &config.filter).map(|it| &it.value.value),
            "key": self.one(|config| &config.key).map(|it| texts(it.value)),
            "append_only": self.append_only(),
            "soft_delete": self.switch(|config| &config.soft_delete).is_some(),
            "changes": self.changes(),
            "history": self.history(),
            "ingested_at": self.ingested_at().is_some(),
        });
        if !self.origin.is_empty() {
            all["origin"] = json!(self.origin);
        }
        hex::encode(&Sha256::digest(all.to_string())[..16])
    }

    pub(super) fn on_bad_value(&self) -> OnBadValue {
        self.own.on_bad_value.or(self.defaults.on_bad_value).unwrap_or_default()
    }

    /// The table's own value for a key, or else the default.
    pub(super) fn one<T>(&self, pick: fn(&TableConfig) -> &Option<T>) -> Option<Given<&'a T>> {
        let own = pick(self.own).as_ref().map(|value| Given { value, shared: self.by_pattern });
        own.or_else(|| pick(self.defaults).as_ref().map(|value| Given { value, shared: true }))
    }

    /// The line of a key that is set to true.
    pub(super) fn switch(&self, pick: fn(&TableConfig) -> &Option<Located<bool>>) -> Option<Given<u64>> {
        self.one(pick).filter(|it| it.value.value).map(|it| Given { value: it.value.line, shared: it.shared })
    }

    /// The defaults' entries that the table does not set itself, then its own.
    pub(super) fn entries<V: 'a>(
        &self,
        pick: fn(&TableConfig) -> &Entries<V>,
    ) -> impl Iterator<Item = Given<&'a (Text, V)>> + use<'a, V> {
        let (own, shared) = (pick(self.own), self.by_pattern);
        let defaults = pick(self.defaults).iter().filter(move |(name, _)| own.named(name).is_none());
        defaults.map(|value| Given { value, shared: true }).chain(own.iter().map(move |value| Given { value, shared }))
    }

    pub(super) fn excluded(&self) -> impl Iterator<Item = Given<&'a Text>> + use<'a> {
        let shared = self.by_pattern;
        let defaults = self.defaults.exclude.iter().map(|value| Given { value, shared: true });
        defaults.chain(self.own.exclude.iter().map(move |value| Given { value, shared }))
    }

    /// Whether some value of the source may have to stay out of the warehouse.
    pub fn hides_values(&self) -> bool {
        let masks = self.entries(|config| &config.mask).count();
        masks + self.excluded().count() > 0 || self.one(|config| &config.columns).is_some()
    }

    /// Each entry of `mask` and `exclude`, which has `None` for its mask.
    pub(super) fn hiding(&self) -> impl Iterator<Item = Given<(&'a Text, Option<Mask>)>> + use<'a> {
        let masks = self.entries(|config| &config.mask);
        let masks = masks.map(|it| Given { value: (&it.value.0, Some(it.value.1)), shared: it.shared });
        masks.chain(self.excluded().map(|it| Given { value: (it.value, None), shared: it.shared }))
    }

    fn means(&self, name: &str, names: &[&str]) -> bool {
        let is_own = |name: &str| names.iter().any(|own| own.eq_ignore_ascii_case(name));
        is_own(name) || self.entries(|config| &config.rename).any(|it| it.value.1.value == name && is_own(&it.value.0))
    }

    /// What the file hides inside a source column that goes by these names.
    pub fn paths_in(&self, names: &[&str]) -> Paths {
        let mut paths = Paths::default();
        for (name, mask) in self.hiding().map(|it| it.value) {
            let own = splits(name).filter(|(column, _)| self.means(column, names));
            own.filter_map(|(_, path)| Rule::parse(path, mask).ok()).for_each(|rule| paths.add(rule));
        }
        paths
    }

    /// Whether the file leaves out or masks a source column that goes by these names.
    pub fn hides(&self, names: &[&str]) -> bool {
        let means_it = |name: &Text| self.means(name, names);
        self.hiding().any(|it| means_it(it.value.0))
            || self.one(|config| &config.columns).is_some_and(|listed| !listed.value.iter().any(means_it))
    }

    /// The `where` that keeps some rows out of the warehouse.
    pub fn filter(&self) -> Option<&'a str> {
        self.one(|config| &config.filter).map(|it| it.value.value.as_str())
    }

    pub(super) fn partition_by(&self) -> Option<Given<&'a Located<PartitionBy>>> {
        self.one(|config| &config.partition_by)
    }

    pub(super) fn partition_expiration(&self) -> Option<Given<Located<Duration>>> {
        let Given { value: written, shared } = self.one(|config| &config.partition_expiration)?;
        Some(Given { value: written.duration()?, shared })
    }

    /// The line of the layout that names the time of ingestion.
    pub(super) fn ingested_at(&self) -> Option<Given<u64>> {
        let partition = self.partition_by().filter(|it| it.value.column.eq_ignore_ascii_case(INGESTED_AT));
        partition.map(|it| Given { value: it.value.line, shared: it.shared }).or_else(|| {
            let cluster = self.one(|config| &config.cluster_by)?;
            let column = cluster.value.iter().find(|column| column.eq_ignore_ascii_case(INGESTED_AT))?;
            Some(Given { value: column.line, shared: cluster.shared })
        })
    }
}
