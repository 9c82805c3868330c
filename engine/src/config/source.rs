//! What the file says of one source, and of each of its tables.

use std::sync::{Arc, LazyLock};

use alluvia_kafka::{KafkaConfig, TopicSettings};
use alluvia_model::{Entries, Error, Located, Result, Secret, SourceTable};
use alluvia_mysql::MysqlConfig;
use alluvia_pipeline::config::{TableConfig, Text};
use alluvia_pipeline::sap::{SapConfig, table_name};
use alluvia_pipeline::{Lineage, Origin, Placeholders, TablePlan, TableSettings, path_splits};
use alluvia_postgres::PostgresConfig;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use tracing::Span;

use super::connector::Connector;
use super::names::{digest, matches};

/// The name of the source of a file that has `source`, and not `sources`.
pub const SHORT_FORM: &str = "default";

static NO_SETTINGS: LazyLock<TableConfig> = LazyLock::new(TableConfig::default);

pub type Tables = Located<Entries<Option<TableConfig>>>;

#[derive(Clone, Debug)]
pub struct SourceConfig {
    pub name: String,
    /// It stands under `sources`.
    pub is_named: bool,
    pub connector: Connector,
    pub tables: Option<Tables>,
    pub exclude_tables: Vec<Text>,
    pub sap: Option<Located<SapConfig>>,
    pub defaults: TableConfig,
    pub mask_key: Option<Located<Secret>>,
}

/// The keys of a source under `sources`, besides its connector's.
#[derive(Deserialize, JsonSchema)]
pub struct SourceKeys {
    /// Its tables or topics to replicate, as under the top-level `tables`. Default: every table.
    #[serde(default, deserialize_with = "present")]
    pub tables: Option<Tables>,
    /// Names or patterns of its tables to leave out.
    #[serde(default)]
    pub exclude_tables: Vec<Text>,
    /// Decodes its tables by SAP's data dictionary, as the top-level `sap` does.
    pub sap: Option<Located<SapConfig>>,
}

/// One entry of `sources`.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it only describes the keys, which are read in two parts")]
pub enum NamedSource {
    Postgres(WithTables<PostgresConfig>),
    Mysql(WithTables<MysqlConfig>),
    Kafka(Box<WithTables<KafkaConfig>>),
}

#[derive(JsonSchema)]
#[schemars(deny_unknown_fields, rename = "Named{C}")]
#[expect(dead_code, reason = "it only describes the keys, which are read in two parts")]
pub struct WithTables<C> {
    #[schemars(flatten)]
    connector: C,
    #[schemars(flatten)]
    keys: SourceKeys,
}

/// Keeps a key with nothing under it from reading as an absent one: `tables:` alone must not mean every table.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// What the file says of one source table.
#[derive(Clone)]
pub struct Entry<'a> {
    pub settings: TableSettings<'a>,
    /// Unless the table is replicated as it is.
    pub sap: Option<&'a SapConfig>,
    /// What `sap` adds to the signature.
    sap_signature: String,
    /// With its placeholders filled in, if the file gives one.
    pub named_target: Option<Text>,
    /// Of its name or pattern; 0 where the file has no `tables`.
    pub line: u64,
}

impl SourceConfig {
    /// The names and patterns under `tables`, with their settings.
    pub fn listed(&self) -> impl Iterator<Item = &(Text, Option<TableConfig>)> {
        self.tables.iter().flat_map(|tables| tables.iter())
    }

    /// Whether the file gives any of its tables an origin.
    pub fn has_origins(&self) -> bool {
        let own = self.listed().filter_map(|(_, table)| table.as_ref());
        own.chain([&self.defaults]).any(|table| !table.origin.is_empty())
    }

    pub fn excludes(&self, table: &str) -> bool {
        self.exclude_tables.iter().any(|excluded| matches(excluded, table))
    }

    /// An exact name wins over `exclude_tables`, which wins over patterns, of which the first wins.
    pub fn entry(&self, name: &str) -> Option<Entry<'_>> {
        let named = self.listed().find(|(listed, _)| listed.value == name);
        let found = match named {
            Some(named) => Some(named),
            None if self.excludes(name) => return None,
            None if self.tables.is_none() => self.connector.is_at_home(name).then_some(None)?,
            None => match self.listed().find(|(pattern, _)| matches(pattern, name)) {
                None if !self.sap_implies(name) => return None,
                found => found,
            },
        };
        let (own, (schema, table)) =
            (found.and_then(|(_, own)| own.as_ref()).unwrap_or(&NO_SETTINGS), self.connector.split(name));
        let placeholders = Placeholders { source: &self.name, schema, table };
        let settings = TableSettings {
            own,
            defaults: &self.defaults,
            by_pattern: named.is_none(),
            mask_key: self.mask_key.as_ref(),
            repeats_inserts: self.connector.repeats_inserts(),
            origin: Origin::of(own, &self.defaults, &placeholders),
        };
        let target = own.target.as_ref().or(self.defaults.target.as_ref());
        let named_target = target.map(|target| Text { value: placeholders.expand(target), line: target.line });
        let sap = self.sap_for(name);
        let sap_signature = sap.map(|sap| sap.signature(&table_name(name))).unwrap_or_default();
        Some(Entry { settings, sap, sap_signature, named_target, line: found.map_or(0, |(name, _)| name.line) })
    }

    /// The `sap` section, unless it leaves this table alone.
    pub fn sap_for(&self, table: &str) -> Option<&SapConfig> {
        let sap = &self.sap.as_ref()?.value;
        (!sap.plain_tables.iter().any(|plain| matches(plain, table))).then_some(sap)
    }

    /// Whether the dictionary or an object needs a table that `tables` leaves out. Only the schemas that `tables`
    /// speaks of count, since another may hold another SAP system.
    fn sap_implies(&self, name: &str) -> bool {
        let schema = |name: &str| name.rsplit_once('.').map_or("", |(schema, _)| schema).to_owned();
        let table = table_name(name);
        self.sap_for(name).is_some_and(|sap| sap.implies(&table))
            && self.listed().any(|(listed, _)| matches(&schema(listed).into(), &schema(name)))
            && !self.listed().any(|(listed, _)| table_name(listed) == table)
    }

    /// One of its tables, as a message names it among those of other sources.
    pub fn qualify(&self, table: &str) -> String {
        if self.is_named { format!("{table} of `{}`", self.name) } else { table.to_owned() }
    }

    /// Says which source an error is of.
    pub fn blame(&self, error: Error) -> Error {
        if self.is_named { error.within(format_args!("source `{}`", self.name)) } else { error }
    }

    /// Says which source a log line is of.
    pub fn span(&self) -> Span {
        if self.is_named { tracing::error_span!("source", name = self.name) } else { Span::none() }
    }

    pub(super) fn topic_settings(&self, own: &TableConfig) -> TopicSettings {
        let key = own.key.as_ref().or(self.defaults.key.as_ref());
        let both = [own, &self.defaults].into_iter();
        let hidden = both.flat_map(|table| table.exclude.iter().chain(table.mask.iter().map(|(column, _)| column)));
        let hidden = hidden.flat_map(|name| path_splits(name).map(|it| it.0).chain([name.as_str()]));
        TopicSettings {
            key: key.map(|key| key.iter().map(|column| column.value.clone()).collect()),
            types: own.types.clone(),
            cast_to_text: own.cast_to_text(&self.defaults),
            hidden: hidden.map(str::to_owned).collect(),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let refuse = |what: &str, remedy: &str, line| Err(Error::config(what).remedy(remedy).at(line));
        if let Some(tables) = self.tables.as_ref().filter(|tables| tables.is_empty()) {
            return refuse("`tables` is empty", "name a table, or remove the key to replicate them all", tables.line);
        }
        if let Some((column, _)) = self.defaults.types.first() {
            return refuse("`types` cannot be in `defaults`", "move it under a topic", column.line);
        }
        let own = || self.listed().filter_map(|(_, table)| table.as_ref());
        for table in own().chain([&self.defaults]) {
            let target = table.target.iter().filter(|_| self.is_named);
            table.origin.iter().map(|(_, value)| value).chain(target).try_for_each(Placeholders::check)?;
        }
        let mut kept = own().chain([&self.defaults]).filter_map(|table| table.keep_dropped_partitions.as_ref());
        if let (Connector::Mysql(_), Some(kept)) = (&self.connector, kept.find(|kept| kept.value)) {
            let what = "`keep_dropped_partitions` would not keep the rows of a MySQL table";
            return refuse(what, "set it only on tables of a Postgres source", kept.line);
        }
        for table in own() {
            match (&self.connector, table.types.first()) {
                (Connector::Kafka(source), _) => source.check_table(self.topic_settings(table))?,
                (_, Some((column, _))) => {
                    let what = "`types` is for Kafka topics whose records have no schema";
                    return refuse(what, "use `cast` to change a column's type", column.line);
                }
                (_, None) => {}
            }
        }
        Ok(())
    }
}

impl Entry<'_> {
    pub fn digest(&self) -> u64 {
        let settings = &self.settings;
        digest(&(settings.own, settings.defaults, settings.by_pattern, self.signature()))
    }

    /// A digest of all that the file says of its rows.
    pub fn signature(&self) -> String {
        self.settings.signature() + &self.sap_signature
    }

    /// The table's name in the warehouse.
    pub fn target(&self, source: &SourceTable) -> String {
        let default = || self.sap.map_or_else(|| source.default_target.clone(), |_| table_name(&source.name));
        self.named_target.as_ref().map_or_else(default, |target| target.value.clone())
    }

    pub fn hides_values(&self) -> bool {
        let own = self.settings.own;
        own.columns.is_some() || !own.exclude.is_empty() || !own.mask.is_empty()
    }

    /// Leaves `lineage` as it was if the table does not fit.
    pub fn compile(&self, source: &SourceTable, lineage: &mut Lineage) -> Result<Arc<TablePlan>> {
        let mut updated = lineage.clone();
        updated.decoding.take_if(|_| self.sap.is_none());
        let plan = TablePlan::compile(&self.settings, source, &mut updated);
        let plan = plan.map_err(|error| error.at(self.line))?;
        *lineage = updated;
        Ok(Arc::new(plan))
    }
}
