//! A pipeline file, read whole.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use alluvia_iceberg::Warehouse;
use alluvia_kafka::{Host, KafkaSource};
use alluvia_model::{Entries, Error, Located, Result, Source, edit_hint};
use alluvia_mysql::MysqlSource;
use alluvia_postgres::PostgresSource;
use alluvia_yaml::{Environment, Section};
use itertools::Itertools;
use schemars::Schema;
use schemars::generate::SchemaSettings;

use super::connector::Connector;
use super::fingerprint::{FileVersion, Fingerprint};
use super::sap;
use super::settings::Settings;
use super::source::{SHORT_FORM, SourceConfig, SourceKeys};
use super::target::{TargetConfig, check_targets};

/// With `alluvia_` before them, `_` between them and a suffix, the two names must fit in the 63 bytes of a Postgres name.
const MAX_NAMES_BYTES: usize = 45;
/// Each source has a thread and a share of `memory_limit`.
const MIN_SOURCE_MEMORY: usize = 4 << 20;

#[derive(Clone, Debug)]
pub struct PipelineConfig {
    /// In the file's order. There is at least one.
    pub(crate) sources: Vec<Arc<SourceConfig>>,
    pub targets: Vec<TargetConfig>,
    /// The folder that holds the file; relative paths start there.
    pub folder: PathBuf,
    /// Absent where the text is not from a file.
    pub file: Option<FileVersion>,
    pub(crate) fingerprint: Fingerprint,
    settings: Settings,
}

impl Deref for PipelineConfig {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}

impl PipelineConfig {
    /// The keys and values of the file, each in its one proper spelling.
    pub fn schema() -> &'static Schema {
        static SCHEMA: LazyLock<Schema> =
            LazyLock::new(|| SchemaSettings::draft07().into_generator().into_root_schema_for::<Settings>());
        &SCHEMA
    }

    /// Reads a file's text, and checks all that can be checked without the sources.
    pub fn parse(text: &str, folder: &Path, environment: &Environment) -> Result<Self> {
        alluvia_yaml::load(text, Self::schema().as_value(), environment, |file| Self::read(file, folder))
    }

    fn read(file: &Section, folder: &Path) -> Result<Self> {
        let mut settings: Settings = file.read()?;
        let sources = read_sources(&settings, &file.read()?)?;
        sources.iter().try_for_each(|source| sap::add_objects(source, &mut settings.denormalize))?;
        let targets = settings.targets.iter().map(TargetConfig::read).collect::<Result<_>>()?;
        let fingerprint = Fingerprint::of(file, &sources)?;
        let config = Self { sources, targets, folder: folder.to_owned(), file: None, fingerprint, settings };
        config.check().map(|()| config)
    }

    fn check(&self) -> Result<()> {
        self.settings.check()?;
        for source in &self.sources {
            source.check()?;
            self.open_source(source, &self.name, &self.state_dir())?;
        }
        self.check_partition_filters()?;
        check_targets(&self.targets, &self.name, &self.folder)?;
        self.open_warehouse()?;
        self.check_materialized_views()
    }

    fn check_partition_filters(&self) -> Result<()> {
        let tables = self.sources.iter().flat_map(|source| source.listed()).filter_map(|(_, table)| table.as_ref());
        let tables = tables.map(|it| {
            (&it.require_partition_filter, it.partition_by.is_some() || self.defaults.partition_by.is_some())
        });
        let denormalized =
            self.denormalize.iter().map(|(_, it)| (&it.require_partition_filter, it.partition_by.is_some()));
        for (required, is_partitioned) in tables.chain(denormalized) {
            if let Some(Located { value: true, line }) = required.as_ref().filter(|_| !is_partitioned) {
                let error = Error::config("`require_partition_filter` is set on a table that has no partitions");
                return Err(error.remedy("add `partition_by`, or remove it").at(*line));
            }
        }
        Ok(())
    }

    pub(crate) fn source(&self, name: &str) -> Option<&Arc<SourceConfig>> {
        self.sources.iter().find(|source| source.name == name)
    }

    /// The source that a command names, or else all of them.
    pub(crate) fn chosen_sources(&self, name: Option<&str>) -> Result<Vec<&Arc<SourceConfig>>> {
        let Some(name) = name else { return Ok(self.sources.iter().collect()) };
        let hint = || edit_hint(name, self.sources.iter().map(|source| source.name.as_str()));
        Ok(vec![
            self.source(name)
                .ok_or_else(|| Error::config(format!("the pipeline has no source `{name}`")).remedy(hint()))?,
        ])
    }

    /// Whether this source, or else any, keeps its log until the pipeline has read it.
    pub fn has_slot(&self, only: Option<&str>) -> Result<bool> {
        Ok(self.chosen_sources(only)?.iter().any(|source| source.connector.has_slot()))
    }

    /// What becomes of the sources' logs during a pause.
    pub fn pause_effect(&self) -> String {
        self.sources.iter().map(|source| source.connector.pause_effect()).unique().join(" ")
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.join(self.settings.state_dir.clone().unwrap_or_else(|| ".alluvia".into()))
    }

    pub fn open_warehouse(&self) -> Result<Warehouse> {
        Warehouse::new(&self.warehouse, &self.folder, &self.name)
    }

    /// Opens no connection. `client` names what is made on the source, and `scratch` is for its temporary files.
    pub(crate) fn open_source(&self, source: &SourceConfig, client: &str, scratch: &Path) -> Result<Arc<dyn Source>> {
        let shares = self.shares();
        // A row is held up to three times on its way into a file.
        let large_rows = shares.lane.bulk / 4;
        Ok(match &source.connector {
            Connector::Postgres(own) => {
                let source = PostgresSource::new(own, client, &self.folder, Arc::new(self.open_warehouse()?))?;
                Arc::new(source.with_large_rows(large_rows))
            }
            Connector::Mysql(own) => {
                let source = MysqlSource::new(own, client, &self.folder)?.with_readers(self.copy.parallelism());
                Arc::new(source.with_large_rows(large_rows).with_scratch(scratch))
            }
            Connector::Kafka(own) => {
                let file = source.clone();
                let host = Host {
                    pipeline: client.to_owned(),
                    folder: self.folder.clone(),
                    scratch: scratch.to_owned(),
                    prefetch_bytes: shares.prefetch,
                    copy_bytes: shares.topic_copy,
                    tables: Arc::new(move |topic| Some(file.topic_settings(file.entry(topic)?.settings.own))),
                };
                Arc::new(KafkaSource::new(own, host)?)
            }
        })
    }

    /// Each target with its name in `status` and the metrics.
    pub(crate) fn named_targets(&self) -> Vec<(String, &TargetConfig)> {
        let names: Vec<_> = self.targets.iter().map(|target| target.name(&self.name)).collect();
        let numbered = |(at, name): (usize, &String)| match names[..at].iter().filter(|other| *other == name).count() {
            0 => name.clone(),
            earlier => format!("{name}#{}", earlier + 1),
        };
        names.iter().enumerate().map(numbered).zip(&self.targets).collect()
    }
}

fn read_sources(settings: &Settings, file: &Entries<Section>) -> Result<Vec<Arc<SourceConfig>>> {
    let line_of = |key: &str| file.iter().find(|(own, _)| own.value == key).map_or(0, |(own, _)| own.line);
    let refuse = |what: String, remedy: &str, line| Err(Error::config(what).remedy(remedy).at(line));
    let source = |name: &str, section: &Section, SourceKeys { tables, exclude_tables, sap }| {
        let (name, is_named, connector) = (name.to_owned(), settings.sources.is_some(), Connector::read(section)?);
        let (defaults, mask_key) = (settings.defaults.clone(), settings.mask_key.clone());
        Ok(Arc::new(SourceConfig { name, is_named, connector, tables, exclude_tables, sap, defaults, mask_key }))
    };
    let Settings { tables, exclude_tables, sap, .. } = settings.clone();
    let named = match (&settings.source, &settings.sources) {
        (Some(only), None) => return Ok(vec![source(SHORT_FORM, only, SourceKeys { tables, exclude_tables, sap })?]),
        (None, Some(named)) if !named.is_empty() => named,
        (None, Some(named)) => return refuse("`sources` is empty".into(), "name a source under it", named.line),
        (None, None) => {
            return refuse("the file has no `source`".into(), "add it, or `sources` for several", settings.name.line);
        }
        (Some(_), Some(_)) => {
            return refuse(
                "the file has both `source` and `sources`".into(),
                "move the one under `sources`, with a name",
                line_of("sources"),
            );
        }
    };
    let misplaced =
        [("tables", tables.is_some()), ("exclude_tables", !exclude_tables.is_empty()), ("sap", sap.is_some())];
    if let Some((key, _)) = misplaced.into_iter().find(|(_, is_there)| *is_there) {
        return refuse(
            format!("`{key}` does not say which of the `sources` it is for"),
            "move it under that source",
            line_of(key),
        );
    }
    if settings.memory_limit() / named.len() < MIN_SOURCE_MEMORY {
        return refuse(
            format!("`memory_limit` is too small for {} sources", named.len()),
            "allow 4MiB or more for each",
            named.line,
        );
    }
    let read = |(name, section): &(Located<String>, Section)| {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
        let most = MAX_NAMES_BYTES.saturating_sub(settings.name.len());
        if !is_plain || !(1..=most).contains(&name.len()) {
            let remedy = format!("use up to {most} lower-case letters, digits and underscores");
            return Err(Error::config(format!("`{}` cannot name a source and its slot", name.value))
                .remedy(remedy)
                .at(name.line));
        }
        let (keys, connector) = section.split(&["tables", "exclude_tables", "sap"])?;
        source(name, &connector, keys.read()?)
    };
    named.iter().map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checkpoints hold these digests, so the file's reader may never give its values another form.
    #[test]
    fn an_unchanged_file_keeps_its_fingerprint() {
        let text = r#"
name: shop
source: { type: PostgreSQL, url: ${URL:-postgres://app@localhost/shop}, slot: shop_slot }
warehouse: { location: here, recluster: Yes, time_travel: 7 Days, storage: }
targets:
mask_key: ${KEY:-a key of some length}
defaults: { on_recopy: SUSPEND, exclude: [007], cast: }
tables:
  public.d*:
  public.a: &kept
    history: on
    mask: { email: Hash }
    where: |
      email <> 'é"'
  public.b: { <<: *kept, history: n }
  public.c*: *kept
"#;
        let config = PipelineConfig::parse(text, Path::new("/pipelines"), &|_| Err(std::env::VarError::NotPresent));
        let stored = serde_json::json!({
            "defaults": "0ebb37274a882fac",
            "mask_key": "891c7ec1e54c43f9",
            "source": "8fff2cb414612098",
            "tables": "153ce1f2cfb48a8d",
            "warehouse": "439987d214c75bd5",
        });
        assert_eq!(serde_json::to_value(config.unwrap().fingerprint).unwrap(), stored);
    }
}
