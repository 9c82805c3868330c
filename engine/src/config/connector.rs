//! The connectors, by a source's `type`. Nothing outside this folder knows which one it runs.

use alluvia_kafka::KafkaConfig;
use alluvia_model::Result;
use alluvia_mysql::MysqlConfig;
use alluvia_postgres::PostgresConfig;
use alluvia_yaml::Section;
use schemars::JsonSchema;
use serde::Deserialize;

/// The database or the brokers to read.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, rename = "SourceConfig")]
pub enum Connector {
    Postgres(PostgresConfig),
    Mysql(MysqlConfig),
    Kafka(Box<KafkaConfig>),
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    #[serde(alias = "postgresql")]
    Postgres,
    #[serde(alias = "mariadb")]
    Mysql,
    Kafka,
}

impl Connector {
    pub fn read(section: &Section) -> Result<Self> {
        Ok(match section.kind()? {
            Kind::Postgres => Self::Postgres(section.read()?),
            Kind::Mysql => Self::Mysql(section.read()?),
            Kind::Kafka => Self::Kafka(section.read()?),
        })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Postgres(_) => "postgres",
            Self::Mysql(_) => "mysql",
            Self::Kafka(_) => "kafka",
        }
    }

    /// Whether the source keeps its log until the pipeline has read it.
    pub fn has_slot(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    /// Whether the source may send an insert for a row that it has sent already.
    pub fn repeats_inserts(&self) -> bool {
        matches!(self, Self::Kafka(_))
    }

    /// Whether a file with no `tables` asks for this table. MySQL lists those of every database, also where the URL
    /// names one.
    pub fn is_at_home(&self, table: &str) -> bool {
        let Self::Mysql(source) = self else { return true };
        let has = |database: &str| table.strip_prefix(database).is_some_and(|rest| rest.starts_with('.'));
        source.database().is_none_or(|database| has(&database) || has(&database.to_lowercase()))
    }

    /// The table whose online schema change has a working table of this name, if there is such a table.
    pub fn migrated_by(&self, table: &str) -> Option<String> {
        let (database, own) = matches!(self, Self::Mysql(_)).then(|| self.split(table))?;
        let (original, role) = own.strip_prefix('_')?.rsplit_once('_')?;
        ["gho", "ghc", "ghk", "del", "new", "old"].contains(&role).then(|| format!("{database}.{original}"))
    }

    /// A table's schema or database, and its own name. Debezium's topics end in those two.
    pub fn split<'a>(&self, table: &'a str) -> (&'a str, &'a str) {
        match self {
            Self::Kafka(_) => {
                let mut parts = table.rsplit('.');
                let own = parts.next().unwrap_or_default();
                (parts.next().unwrap_or_default(), own)
            }
            Self::Postgres(_) | Self::Mysql(_) => table.split_once('.').unwrap_or(("", table)),
        }
    }

    /// What becomes of the source's log during a pause.
    pub fn pause_effect(&self) -> &'static str {
        match self {
            Self::Postgres(_) => {
                "Postgres keeps its log for the slot meanwhile, which takes room on its disk. Past \
                 max_slot_wal_keep_size the slot is lost, and every table is copied again."
            }
            Self::Mysql(_) => {
                "The server expires its binlog as usual. If the pause outlasts it, the pipeline stops until \
                 `alluvia reload --all` has copied every table again."
            }
            Self::Kafka(_) => {
                "The topics expire records as usual. If the pause outlasts a topic's retention, its table is suspended."
            }
        }
    }
}
