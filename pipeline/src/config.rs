//! The `tables`, `defaults` and `denormalize` sections of the pipeline file.

use std::fmt::{self, Debug};

use alluvia_model::{Entries, Lifetime, Located, PartitionBy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A name or an expression, with its line.
pub type Text = Located<String>;

/// One entry of `tables`, or `defaults`. A key that is absent falls back on `defaults`.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct TableConfig {
    /// The table's name in the warehouse. Default: its own; `schema_table` outside `public` or the URL's database; a
    /// topic's last dotted part.
    pub target: Option<Text>,
    /// New text column to its value, which may hold `{source}`, `{schema}` and `{table}`, in quotes. These columns go at
    /// the front of the key, and tables that they tell apart may share a `target`.
    pub origin: Entries<Text>,
    /// Keep only these source columns. Default: all.
    pub columns: Option<Vec<Text>>,
    /// Leave out these source columns, or paths inside them such as `profile.ssn`. Their values reach neither the warehouse nor the caches.
    pub exclude: Vec<Text>,
    /// Source column to its name in the warehouse.
    pub rename: Entries<Text>,
    /// Column, or path inside one, to the way that its values are hidden.
    pub mask: Entries<Mask>,
    /// Source column to SQL type, such as `"decimal(12,4)"`.
    pub cast: Entries<Text>,
    /// Kafka only: column to type, for records that carry no schema.
    pub types: Entries<Text>,
    /// New column to SQL expression.
    pub compute: Entries<Text>,
    /// Keep only the rows for which this SQL condition is true.
    #[serde(rename = "where")]
    pub filter: Option<Text>,
    /// Names a key where the source has none. A duplicate suspends the table.
    pub key: Option<Vec<Text>>,
    /// Your word that rows never change. The table then needs no replica identity. Default: `false`.
    pub append_only: Option<Located<bool>>,
    /// Keep deleted rows, with `_deleted_at`. Default: `false`.
    pub soft_delete: Option<Located<bool>>,
    /// Also keep `T_changes`, with every event in log order. Default: `false`.
    pub changes: Option<Located<bool>>,
    /// Also keep `T_history`, with every version of each row. Default: `false`.
    pub history: Option<Located<bool>>,
    /// Postgres only: keep the rows of partitions that are dropped or detached at the source. Default: `false`.
    pub keep_dropped_partitions: Option<Located<bool>>,
    /// `hour(c)`, `day(c)`, `month(c)`, `year(c)`, `range(c, WIDTH)`, `bucket(c, N)` or a column. `DATE(c)` and
    /// `TIMESTAMP_TRUNC(c, DAY)` work too. `day(_ingested_at)` adds that column. Default: none.
    pub partition_by: Option<Located<PartitionBy>>,
    /// Up to four columns that files are sorted by. Default: the key.
    pub cluster_by: Option<Vec<Text>>,
    /// Removes each time partition this long after its end, as in `730d`. Default: `never`.
    pub partition_expiration: Option<Located<Lifetime>>,
    /// Empties the table and stops following it, this long after the key is first applied. Default: `never`.
    pub expiration: Option<Lifetime>,
    /// How long the table's change events, closed history versions and exceptions are kept. Default: `never`, which
    /// removes none.
    pub retention: Option<Lifetime>,
    /// Refuse a query that would read every partition. Default: `false`.
    pub require_partition_filter: Option<Located<bool>>,
    /// `suspend` stops the table at a schema change, until `alluvia reload`. Default: `evolve`.
    pub on_schema_change: Option<OnSchemaChange>,
    /// `suspend` waits for `alluvia reload` where the log cannot keep the table exact. Default: `auto`.
    pub on_recopy: Option<OnRecopy>,
    /// A value that its column cannot hold is NULL and kept in `_exceptions`; `suspend` stops the table instead.
    /// Default: `record`.
    pub on_bad_value: Option<OnBadValue>,
}

/// The checkpoint has a digest of this text, by which an edit is noticed. So a key that is newer than the first release
/// shows only where it is set, or an upgrade would pass for an edit of every table.
impl Debug for TableConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("TableConfig");
        macro_rules! show {
            ($($key:ident)*) => {
                let Self { origin: _, keep_dropped_partitions: _, $($key),* } = self;
                $(shown.field(stringify!($key), $key);)*
            };
        }
        show!(
            target columns exclude rename mask cast types compute filter key append_only soft_delete changes history
            partition_by cluster_by partition_expiration expiration retention require_partition_filter on_schema_change
            on_recopy on_bad_value
        );
        if !self.origin.is_empty() {
            shown.field("origin", &self.origin);
        }
        if self.keep_dropped_partitions.is_some() {
            shown.field("keep_dropped_partitions", &self.keep_dropped_partitions);
        }
        shown.finish()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mask {
    /// HMAC-SHA-256 under `mask_key`, so equal values still join.
    Hash,
    Redact,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnSchemaChange {
    #[default]
    Evolve,
    Suspend,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnRecopy {
    #[default]
    Auto,
    Suspend,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnBadValue {
    #[default]
    Record,
    Suspend,
}

/// One entry of `denormalize`. Tables and columns have their warehouse names.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DenormalizeConfig {
    /// The root table, by its warehouse name. Each of its rows is one record.
    pub from: Text,
    /// The root's columns to keep. Its key is always kept. Default: all.
    pub columns: Option<Vec<Text>>,
    /// Adds the one row that matches, as a struct that is NULL when there is none.
    #[serde(default)]
    pub join: Entries<BranchConfig>,
    /// Adds all the rows that match, as an array of structs.
    #[serde(default)]
    pub nest: Entries<BranchConfig>,
    /// As for any table; also by a joined field, such as `customer.country`. Default: none.
    pub partition_by: Option<Located<PartitionBy>>,
    /// Up to four columns or joined fields that files are sorted by. Default: the root's key.
    #[serde(default)]
    pub cluster_by: Vec<Text>,
    /// As for any table, but the partitions must be by a column of the root. Default: `never`.
    pub partition_expiration: Option<Located<Lifetime>>,
    /// As for any table. Default: `never`.
    pub expiration: Option<Lifetime>,
    /// Refuse a query that would read every partition. Default: `false`.
    pub require_partition_filter: Option<Located<bool>>,
}

/// A `join` (many to one) or a `nest` (one to many).
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BranchConfig {
    /// A replicated table, by its warehouse name.
    pub table: Text,
    /// This row's column to the other table's column. Several pairs must all be equal.
    #[serde(rename = "match")]
    pub on: Located<Entries<Text>>,
    /// The other table's columns to keep. Default: all.
    pub columns: Option<Vec<Text>>,
    /// `join` only: `customer_name` instead of `customer.name`. Default: `false`.
    pub flatten: Option<Located<bool>>,
    /// `nest` only: columns, each with an optional `desc`. Default: the key.
    pub order_by: Option<Vec<Text>>,
    /// Only the other table's rows for which this SQL condition is true.
    #[serde(rename = "where")]
    pub filter: Option<Text>,
    /// Joins from the other table's rows.
    #[serde(default)]
    pub join: Entries<BranchConfig>,
    /// Nests under the other table's rows.
    #[serde(default)]
    pub nest: Entries<BranchConfig>,
    /// It is left out if the pipeline lacks its table. Only SAP's objects have such branches.
    #[serde(skip)]
    pub is_optional: bool,
}
