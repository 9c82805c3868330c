//! How a table's rows are spread over files: `partition_by` and `cluster_by`.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Cause, ColumnType, Error, Located, Result, TableSchema, edit_hint};

pub const MAX_CLUSTER_COLUMNS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transform {
    Identity,
    Hour,
    Day,
    Month,
    Year,
    /// Iceberg's `truncate`.
    Range(u32),
    Bucket(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(with = "String")]
pub struct PartitionBy {
    pub transform: Transform,
    pub column: String,
}

/// Columns are named as the file names them; [`TableSchema::resolve`] finds them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub partition_by: Option<PartitionBy>,
    /// Empty only where the table has no key to fall back on.
    pub cluster_by: Vec<String>,
    /// How long after its end a time partition is removed.
    pub partition_expiration: Option<Duration>,
    /// For one member of a merged table, the columns that tell its rows from the others', each with its one value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub origin: Vec<(String, String)>,
}

/// All that the sink needs to know to keep a table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSpec {
    pub schema: Arc<TableSchema>,
    pub layout: Layout,
}

impl TableSpec {
    /// Whether the two differ at most in types that the same files serve, as when `int` has become `bigint`.
    pub fn widens_to(&self, wider: &Self) -> bool {
        let mut schema = TableSchema::clone(&self.schema);
        for (column, later) in schema.columns.iter_mut().zip(&wider.schema.columns) {
            if column.kind.widens_to(&later.kind) {
                (column.kind, column.source_type) = (later.kind.clone(), later.source_type.clone());
            }
        }
        schema == *wider.schema && self.layout == wider.layout
    }
}

impl Layout {
    /// Whether readers see these rows together with those of other generations.
    pub fn is_member(&self) -> bool {
        !self.origin.is_empty()
    }

    /// Checks the file's layout against a table. With no `cluster_by`, a table clusters by its key.
    pub fn bind(
        partition_by: Option<&Located<PartitionBy>>,
        cluster_by: &[Located<String>],
        schema: &TableSchema,
    ) -> Result<Self> {
        if let Some(partition) = partition_by {
            let (_, kind) = schema.resolve(&partition.column).map_err(|error| error.at(partition.line))?;
            partition.check(kind).map_err(|error| error.at(partition.line))?;
        }
        if let Some(extra) = cluster_by.get(MAX_CLUSTER_COLUMNS) {
            let what = format!("`cluster_by` has {} columns", cluster_by.len());
            return Err(Error::config(what).remedy("keep the four that queries filter on most").at(extra.line));
        }
        for (at, column) in cluster_by.iter().enumerate() {
            schema.resolve(column).map_err(|error| error.at(column.line))?;
            if cluster_by[..at].contains(column) {
                let what = format!("`cluster_by` names `{}` twice", column.value);
                return Err(Error::config(what).remedy("name it once").at(column.line));
            }
        }
        let cluster_by = if cluster_by.is_empty() {
            let key = schema.unique.first().into_iter().flatten().filter_map(|id| schema.index_of(*id));
            let plain = key.map(|at| &schema.columns[at]).filter(|column| !column.kind.is_nested());
            plain.take(MAX_CLUSTER_COLUMNS).map(|column| column.name.clone()).collect()
        } else {
            cluster_by.iter().map(|column| column.value.clone()).collect()
        };
        Ok(Self { partition_by: partition_by.map(|partition| partition.value.clone()), cluster_by, ..Self::default() })
    }
}

impl TableSchema {
    /// Finds a column, or a field inside structs as `customer.country`, that holds one plain value a row.
    /// Returns its position at each level, and its type. A name that itself has a dot wins over a path.
    pub fn resolve(&self, path: &str) -> Result<(Vec<usize>, &ColumnType)> {
        let mut fields: Vec<_> = self.columns.iter().map(|column| (column.name.as_str(), &column.kind)).collect();
        let (mut rest, mut positions) = (path, Vec::new());
        let not_plain = || {
            Error::config(format!("`{path}` does not hold one plain value a row"))
                .remedy("use a plain column, or a field of a `join` such as customer.country")
        };
        loop {
            if let Some(at) = fields.iter().position(|(name, _)| *name == rest) {
                positions.push(at);
                return if fields[at].1.is_nested() { Err(not_plain()) } else { Ok((positions, fields[at].1)) };
            }
            let step = fields
                .iter()
                .enumerate()
                .filter(|(_, (_, kind))| kind.is_nested())
                .find_map(|(at, (name, kind))| Some((at, *kind, rest.strip_prefix(name)?.strip_prefix('.')?)));
            match step {
                Some((at, ColumnType::Struct(inner), tail)) => {
                    positions.push(at);
                    fields = inner.iter().map(|(name, kind)| (name.as_str(), kind)).collect();
                    rest = tail;
                }
                Some(_) => return Err(not_plain()),
                None => {
                    let hint = edit_hint(rest, fields.iter().map(|(name, _)| *name));
                    return Err(Error::config(format!("there is no column `{path}`")).remedy(hint));
                }
            }
        }
    }
}

impl PartitionBy {
    fn check(&self, kind: &ColumnType) -> Result<()> {
        use ColumnType::{Boolean, Date, Decimal, Double, Float, Int, Long, Timestamp, TimestampTz};
        let (fits, needs) = match self.transform {
            Transform::Identity => (!matches!(kind, Float | Double), "any type but a float"),
            Transform::Hour => (matches!(kind, Timestamp | TimestampTz), "a timestamp"),
            Transform::Day | Transform::Month | Transform::Year => {
                (matches!(kind, Date | Timestamp | TimestampTz), "a date or timestamp")
            }
            Transform::Range(_) => (matches!(kind, Int | Long | Decimal { scale: 0, .. }), "a whole number"),
            Transform::Bucket(_) => (!matches!(kind, Boolean | Float | Double), "any type but a boolean or float"),
        };
        if fits {
            return Ok(());
        }
        Err(Error::config(format!("`partition_by: {self}` needs {needs}, and `{}` is {kind}", self.column))
            .remedy("choose another column or another form of partitioning"))
    }
}

impl FromStr for PartitionBy {
    type Err = Cause;

    fn from_str(text: &str) -> Result<Self, Cause> {
        let unknown = || {
            Cause::new(
                format!("`{text}` is not a partitioning"),
                "write hour(c), day(c), month(c), year(c), range(c, WIDTH), bucket(c, N) or one column's name",
            )
        };
        let of = |transform, column: &str| {
            let column = column.trim();
            let column = column.strip_prefix('"').and_then(|inner| inner.strip_suffix('"')).unwrap_or(column);
            if column.is_empty() { Err(unknown()) } else { Ok(Self { transform, column: column.to_owned() }) }
        };
        let call = text.trim().split_once('(').filter(|_| !text.trim().starts_with('"'));
        let Some((function, arguments)) = call else { return of(Transform::Identity, text) };
        let arguments = arguments.strip_suffix(')').ok_or_else(unknown)?;
        let unit = |name: &str| match name.trim().to_lowercase().as_str() {
            "hour" => Ok(Transform::Hour),
            "day" | "date" => Ok(Transform::Day),
            "month" => Ok(Transform::Month),
            "year" => Ok(Transform::Year),
            _ => Err(unknown()),
        };
        let count = |number: &str| {
            let count = number.trim().parse::<i32>().ok().filter(|count| *count > 0);
            count.map(i32::cast_unsigned).ok_or_else(|| {
                Cause::new(format!("`{text}` needs a whole number above 0 after the column"), "correct the value")
            })
        };
        match (function.trim().to_lowercase().as_str(), arguments.rsplit_once(',')) {
            ("range", Some((column, width))) => of(Transform::Range(count(width)?), column),
            ("bucket", Some((column, buckets))) => of(Transform::Bucket(count(buckets)?), column),
            ("timestamp_trunc" | "datetime_trunc" | "date_trunc", Some((column, part))) => of(unit(part)?, column),
            (function, _) => of(unit(function)?, arguments),
        }
    }
}

impl Display for PartitionBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = &self.column;
        match self.transform {
            Transform::Identity if column.contains('(') => write!(f, "\"{column}\""),
            Transform::Identity => f.write_str(column),
            Transform::Hour => write!(f, "hour({column})"),
            Transform::Day => write!(f, "day({column})"),
            Transform::Month => write!(f, "month({column})"),
            Transform::Year => write!(f, "year({column})"),
            Transform::Range(width) => write!(f, "range({column}, {width})"),
            Transform::Bucket(buckets) => write!(f, "bucket({column}, {buckets})"),
        }
    }
}

impl Serialize for PartitionBy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for PartitionBy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(Cause::into_serde)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Column, ColumnId, Identity};

    #[test]
    fn every_spelling_of_a_partitioning_parses() {
        for (text, canonical) in [
            ("DATE(created_at)", "day(created_at)"),
            ("TIMESTAMP_TRUNC(created_at, HOUR)", "hour(created_at)"),
            (" Month( created_at ) ", "month(created_at)"),
            ("range(id,1000)", "range(id, 1000)"),
            ("bucket(\"user id\", 16)", "bucket(user id, 16)"),
            ("customer.country", "customer.country"),
        ] {
            assert_eq!(text.parse::<PartitionBy>().unwrap().to_string(), canonical);
        }
        for text in ["week(at)", "bucket(id, 0)", "range(id)", "day(", "day()"] {
            assert!(text.parse::<PartitionBy>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_layout_reaches_into_structs_but_not_lists_and_defaults_to_the_key() {
        let inner = ColumnType::Struct(vec![("country".into(), ColumnType::Text)]);
        let columns = vec![
            Column::new(1, "id", ColumnType::Long),
            Column::new(2, "customer", inner.clone()),
            Column::new(3, "items", ColumnType::List(Box::new(inner))),
        ];
        let key = vec![ColumnId(1)];
        let schema = TableSchema { columns, identity: Identity::Key(key.clone()), unique: vec![key] };
        assert_eq!(schema.resolve("customer.country").unwrap().0, [1, 0]);
        assert!(schema.resolve("items.country").is_err());
        assert!(schema.resolve("customer.contry").unwrap_err().to_string().contains("did you mean `country`"));
        assert_eq!(Layout::bind(None, &[], &schema).unwrap().cluster_by, ["id"]);
    }
}
