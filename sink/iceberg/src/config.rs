//! The `warehouse` section of the pipeline file.

use std::time::Duration;

use alluvia_model::{Interval, Located};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::catalog::CatalogConfig;
use crate::files::Encodings;
use crate::format::FormatVersion;
use crate::optimize::OptimizerSettings;
use crate::storage::StorageConfig;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WarehouseConfig {
    /// A folder, relative to the pipeline file, or a place in object storage: `s3://`, `gs://` or `az://BUCKET/PATH`.
    pub location: Located<String>,
    /// A catalog on a server, which object storage needs. Default: `catalog.db` in `location`.
    pub catalog: Option<CatalogConfig>,
    /// How to reach object storage. Default: by each cloud's usual variables.
    #[serde(default)]
    pub storage: StorageConfig,
    /// Iceberg's format version: 2, or 3 for deletion vectors, row lineage and column defaults. Raising it upgrades the
    /// tables in place, and cannot be undone. Default: `2`.
    #[schemars(with = "Option<u8>", range(min = 2, max = 3))]
    pub format_version: Option<FormatVersion>,
    /// In format version 3, whether the schema states an added column's default, so that no file is rewritten. Iceberg for
    /// Java up to 1.11 then leaves rows out when it filters on that column. Default: `false`.
    pub column_defaults: Option<bool>,
    /// The Parquet encodings of optimized files. Every engine reads `portable` ones at full speed. `compact` ones are
    /// smaller, but Spark reads them more slowly and older Trino may fail on them. Default: `portable`.
    pub encodings: Option<Encodings>,
    /// How far back snapshots are kept. Default: `7d`.
    pub time_travel: Option<Interval>,
    /// How long a file outlives the last snapshot that uses it, so that running readers can finish. Default: `1h`.
    pub cleanup_after: Option<Interval>,
    /// How soon deleted and replaced rows and dropped columns leave a table's current files. Earlier snapshots keep
    /// them for `time_travel` more. Default: `30d`.
    pub purge_deleted_after: Option<Interval>,
    /// How long a partition must go unchanged before it is compressed harder, once. Default: `90d`.
    pub long_term_after: Option<Interval>,
    /// Whether `alluvia run` merges, migrates and recompresses files by itself. It purges and cleans up either way,
    /// and `alluvia optimize` does everything. Default: `true`.
    pub recluster: Option<bool>,
}

impl WarehouseConfig {
    pub fn is_remote(&self) -> bool {
        crate::storage::is_remote(&self.location)
    }

    pub(crate) fn time_travel(&self) -> Duration {
        self.time_travel.map_or(Duration::from_secs(7 * 86_400), |interval| interval.0)
    }

    pub(crate) fn optimizer(&self) -> OptimizerSettings {
        let or_days = |set: Option<Interval>, days: u64| set.map_or(Duration::from_secs(days * 86_400), |it| it.0);
        OptimizerSettings {
            recluster: self.recluster.unwrap_or(true),
            long_term_after: or_days(self.long_term_after, 90),
            purge_deleted_after: or_days(self.purge_deleted_after, 30),
        }
    }

    /// How often the caches shed deleted values. Files are purged within half of `purge_deleted_after`, and the key
    /// index can only follow them.
    pub fn cache_purge_interval(&self) -> Duration {
        self.optimizer().purge_deleted_after / 4
    }

    pub(crate) fn cleanup_after(&self) -> Duration {
        self.cleanup_after.map_or(Duration::from_secs(3_600), |interval| interval.0)
    }
}
