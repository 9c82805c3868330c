//! SQL over a pipeline's tables and all that its file adds to them.

mod assertions;
mod check;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alluvia_iceberg::{Checkpoint, PastCheckpoint, time_text};
use alluvia_model::{Error, Micros, Result};
use alluvia_pipeline::ViewPlan;
use alluvia_query::{CurrentView, Dataset, Definitions, ObjectStore, Query, Session, Statement, Surroundings, Url};

pub use self::assertions::{check_assertions, watch as watch_assertions};
pub use self::check::check_sql;
use crate::config::{Definition, PipelineConfig};
use crate::lifecycle::Phase;
use crate::record::Record;
use crate::status::table_states;

#[derive(Clone, Copy, Default)]
pub struct SqlOptions {
    /// The newest checkpoint by default.
    pub as_of: Option<Micros>,
    /// `memory_limit` by default.
    pub memory_bytes: Option<usize>,
    /// From `require_partition_filter`.
    pub is_exempt: bool,
}

/// All of its statements read the pipeline's own tables at one checkpoint.
pub struct Sql(Session);

/// The pipelines that share a file's warehouse.
struct Neighbours {
    config: PipelineConfig,
    as_of: Option<Micros>,
}

impl Sql {
    /// It blocks, to read the catalog.
    pub fn open(config: &PipelineConfig, options: SqlOptions) -> Result<Self> {
        let neighbours = Neighbours { config: config.clone(), as_of: options.as_of };
        let dataset = neighbours.dataset(&config.name)?.ok_or_else(|| {
            Error::fatal(format!("the warehouse has nothing of `{}` yet", config.name.value))
                .remedy("start the pipeline with `alluvia run` first")
        })?;
        let record = Record::of(&dataset.checkpoint)?;
        let definitions = Definitions {
            // The record is that of the present, and does not say which views were current in the past.
            materialized_views: match options.as_of {
                None => current_views(config, &record, &dataset.checkpoint),
                Some(_) => Vec::new(),
            },
            need_partition_filter: if options.is_exempt {
                BTreeSet::new()
            } else {
                need_partition_filter(config, &record)
            },
            source_schemas: source_schemas(&record),
            ..neighbours.into_definitions()
        };
        Session::with_definitions(dataset, definitions, options.memory_bytes.unwrap_or(config.memory_limit()), None)
            .map(Self)
    }

    pub async fn prepare(&self, statement: &Statement) -> Result<Query> {
        self.0.prepare(statement).await
    }
}

/// A merged table is in no schema: `tenant_1.orders` must not read every tenant's rows.
fn source_schemas(record: &Record) -> BTreeMap<String, String> {
    let named = record.replicas().filter(|replica| replica.origin.is_empty()).filter_map(|replica| {
        let schema = replica.source_name.strip_suffix(&replica.target)?.strip_suffix('.')?;
        Some((replica.target.clone(), schema.to_owned()))
    });
    named.collect()
}

/// The views that, at this checkpoint, equal the SQL that the file has now.
fn current_views(config: &PipelineConfig, record: &Record, checkpoint: &Checkpoint) -> Vec<CurrentView> {
    // A view goes ahead of a table whose files are being converted, and so would give other answers.
    let behind = record.replicas().filter(|it| it.origin.is_empty() && it.lifecycle.is_behind());
    let behind: BTreeSet<_> = behind.map(|replica| replica.lifecycle.id).collect();
    let current = config.materialized_views.iter().filter_map(|(name, view)| {
        let known = record.derived.get(&name.value)?;
        let (signature, _) =
            known.basis.as_ref().filter(|(_, inputs)| !inputs.iter().any(|it| behind.contains(&it.id)))?;
        let is_live = known.lifecycle.phase == Phase::Live && ViewPlan::is_of_this_sql(signature);
        let table = checkpoint
            .table(name)
            .ok()
            .filter(|_| is_live && known.lifecycle.file_digest == Definition::View(view).digest());
        Some(CurrentView { name: name.value.clone(), sql: view.sql.value.clone(), rows: table?.stats().rows })
    });
    current.collect()
}

fn need_partition_filter(config: &PipelineConfig, record: &Record) -> BTreeSet<String> {
    let replicas = record.replicas_of(config).filter_map(|(source, replica)| {
        let own = &source.entry(&replica.source_name)?.settings.own.require_partition_filter;
        own.as_ref().or(config.defaults.require_partition_filter.as_ref())?.then(|| replica.target.clone())
    });
    let denormalized = config.denormalize.iter();
    let denormalized = denormalized.filter(|(_, it)| it.require_partition_filter.as_deref() == Some(&true));
    replicas.chain(denormalized.map(|(name, _)| name.value.clone())).collect()
}

impl Neighbours {
    /// What the file says whatever the checkpoint is.
    fn into_definitions(self) -> Definitions {
        Definitions {
            views: self.config.views.clone(),
            external_tables: self.config.external_tables.clone(),
            folder: self.config.folder.clone(),
            surroundings: Some(Arc::new(self)),
            ..Definitions::default()
        }
    }
}

impl Surroundings for Neighbours {
    fn dataset(&self, name: &str) -> Result<Option<Dataset>> {
        // The name becomes a part of a path.
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            return Ok(None);
        }
        let warehouse = alluvia_iceberg::Warehouse::new(&self.config.warehouse, &self.config.folder, name)?;
        let (checkpoint, note, warning) = match self.as_of {
            None => (warehouse.checkpoint()?, None, None),
            Some(time) => {
                let Some(PastCheckpoint { checkpoint, is_exact }) = warehouse.checkpoint_at(time)? else {
                    return Ok(None);
                };
                let (wanted, used) = (time_text(time), time_text(checkpoint.committed_at));
                let note = format!("Reading `{name}` at checkpoint {}, committed {used}.", checkpoint.sequence);
                let warning =
                    format!("`{name}` as of {wanted} is no longer kept, so these rows are of an earlier time");
                (Some(checkpoint), Some(note), (!is_exact).then_some(warning))
            }
        };
        let Some(checkpoint) = checkpoint else { return Ok(None) };
        Ok(Some(Dataset { name: name.to_owned(), states: table_states(&checkpoint)?, checkpoint, note, warning }))
    }

    fn object_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.config.open_warehouse()?.object_store(url)
    }
}
