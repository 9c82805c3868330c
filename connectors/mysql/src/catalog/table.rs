//! A table's definition, as far as reading its rows needs it.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use alluvia_model::{
    Action, Cause, Column, ColumnId, ColumnType, Comparison, Identity, SourceTable, SourceType, TableSchema,
};
use serde::{Deserialize, Serialize};

use super::{Bounds, Collation, Kind};
use crate::binlog::Wire;
use crate::connection::quote;
use crate::server::Server;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    /// With `fold`, the server takes no notice of letter case in these names.
    pub fn new(database: &str, table: &str, fold: bool) -> Self {
        let spell = |name: &str| if fold { name.to_lowercase() } else { name.to_owned() };
        Self { database: spell(database), table: spell(table) }
    }

    pub fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.database), quote(&self.table))
    }
}

impl Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// What a row has in a column that was given no value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fallback {
    Null,
    Text(String),
    Number(String),
    Bits(u64),
    /// A `TIMESTAMP`'s text in UTC.
    Instant(String),
    /// Only the server can work it out.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ColumnDef {
    pub id: ColumnId,
    pub name: String,
    pub kind: Kind,
    /// Empty unless the kind has a character set.
    pub collation: Collation,
    pub is_nullable: bool,
    pub default: Fallback,
    /// For a generated column, the words of its expression in lower case.
    pub generated_from: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_auto_increment: bool,
    /// `None` for the other kinds, and where an earlier format did not keep them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounds: Option<Bounds>,
}

impl ColumnDef {
    pub fn is_named(&self, name: &str) -> bool {
        same_name(&self.name, name)
    }

    /// Drops the labels that its character set may have respelled, and says whether any label is unknown.
    pub fn forget_converted_labels(&mut self) -> bool {
        let (Kind::Enum(labels) | Kind::Set(labels)) = &mut self.kind else { return false };
        for label in labels.iter_mut() {
            label.take_if(|label| !self.collation.holds(label));
        }
        labels.contains(&None)
    }

    pub fn stored(&self) -> Column {
        let kind = self.kind.stored();
        let comparison = match self.kind {
            Kind::Text(_) => self.collation.comparison(),
            Kind::Decimal { .. } if kind == ColumnType::Text => Comparison::Number,
            _ => Comparison::Exact,
        };
        let source_type = match self.kind {
            Kind::Json => SourceType::Jsonb,
            Kind::Time(_) => SourceType::Interval,
            Kind::Uuid => SourceType::Uuid,
            Kind::Geometry => SourceType::Other("geometry".to_owned()),
            _ if comparison == Comparison::Number => SourceType::Numeric,
            // Its trailing spaces are part of its value, unlike those of a `char(n)`.
            _ if comparison == Comparison::IgnorePadding => SourceType::Varchar,
            _ => SourceType::Plain,
        };
        // Only the server knows its default collations, so `Table::describe` completes the name.
        let Collation { charset, rule } = &self.collation;
        let collation = (comparison == Comparison::Collated).then(|| format!("{charset}_{rule}"));
        Column { comparison, collation, source_type, ..Column::new(self.id.0, &self.name, kind) }
    }
}

/// Names of columns, indexes and constraints never depend on letter case.
pub fn same_name(left: &str, right: &str) -> bool {
    if left.is_ascii() && right.is_ascii() {
        return left.eq_ignore_ascii_case(right);
    }
    left.to_lowercase() == right.to_lowercase()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unique {
    /// Empty if the server chose it.
    pub name: String,
    pub columns: Vec<ColumnId>,
}

/// One that changes this table's rows when its parent's change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<ColumnId>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Option<Action>,
    pub on_update: Option<Action>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub name: TableName,
    pub incarnation: String,
    pub columns: Vec<ColumnDef>,
    pub last_column_id: u32,
    /// The columns by which the log names a row; empty where it takes them all.
    pub key: Vec<ColumnId>,
    /// The primary key comes first.
    pub unique: Vec<Unique>,
    pub foreign_keys: Vec<ForeignKey>,
    /// What a new text column takes.
    pub collation: Collation,
    pub engine: String,
    /// An index may have put columns of its own after the others in the log.
    pub has_hidden_columns: bool,
}

impl Table {
    pub fn position_of(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.is_named(name))
    }

    pub fn parents(&self) -> Vec<&TableName> {
        self.foreign_keys.iter().map(|key| &key.parent).collect()
    }

    pub fn positions(&self, ids: &[ColumnId]) -> Vec<usize> {
        ids.iter().filter_map(|id| self.columns.iter().position(|column| column.id == *id)).collect()
    }

    pub fn is_transactional(&self) -> bool {
        self.engine == "innodb"
    }

    pub fn schema(&self) -> TableSchema {
        TableSchema {
            columns: self.columns.iter().map(ColumnDef::stored).collect(),
            identity: if self.key.is_empty() { Identity::WholeRow } else { Identity::Key(self.key.clone()) },
            unique: self.unique.iter().map(|unique| unique.columns.clone()).collect(),
        }
    }

    /// Whether rows read with either definition are the same.
    pub fn reads_like(&self, other: &Self) -> bool {
        let is_alike = |(own, theirs): (&ColumnDef, &ColumnDef)| {
            own.name == theirs.name
                && own.kind.reads_like(&theirs.kind)
                && own.collation.charset == theirs.collation.charset
        };
        self.columns.len() == other.columns.len() && self.columns.iter().zip(&other.columns).all(is_alike)
    }

    /// Takes from the catalog's definition, which reads like this one, what the log or an earlier format left unsaid.
    pub fn complete_from(&mut self, catalog: &Self) {
        self.collation.clone_from(&catalog.collation);
        for (own, theirs) in self.columns.iter_mut().zip(&catalog.columns) {
            own.collation.clone_from(&theirs.collation);
            (own.is_auto_increment, own.bounds) = (theirs.is_auto_increment, theirs.bounds);
            own.is_nullable = theirs.is_nullable;
        }
    }

    /// Whether a table that reads like this one also has its key, and the same foreign keys that act.
    pub fn has_constraints_of(&self, other: &Self) -> bool {
        let constraints = |table: &Self| {
            let acting = table.foreign_keys.iter();
            let acting = acting.map(|it| (table.positions(&it.columns), it.parent.clone(), it.on_delete, it.on_update));
            (table.positions(&table.key), acting.collect::<Vec<_>>())
        };
        constraints(self) == constraints(other)
    }

    /// Whether its changes name their rows as those of `earlier` did, which may be another table.
    pub fn continues_key_of(&self, earlier: &Self) -> bool {
        let is_same = |(own, theirs): (usize, usize)| {
            let (now, was) = (&self.columns[own], &earlier.columns[theirs]);
            let is_one = if self.incarnation == earlier.incarnation { now.id == was.id } else { now.name == was.name };
            is_one && was.kind.stored().widens_to(&now.kind.stored())
        };
        let (own, theirs) = (self.positions(&self.key), earlier.positions(&earlier.key));
        own.len() == theirs.len() && own.into_iter().zip(theirs).all(is_same)
    }

    pub fn added_since(&self, earlier: &Self) -> Vec<ColumnId> {
        self.columns.iter().map(|column| column.id).filter(|id| id.0 > earlier.last_column_id).collect()
    }

    /// Whether the log's description of the columns agrees with ours. With `logs_index_columns`, it may have more.
    pub fn is_written_as(&self, wires: &[Wire], logs_index_columns: bool) -> bool {
        let may_have_more = self.has_hidden_columns && logs_index_columns;
        (self.columns.len() == wires.len() || (self.columns.len() < wires.len() && may_have_more))
            && self.columns.iter().zip(wires).all(|(column, wire)| column.kind.is_written_as(*wire))
    }

    /// Takes the ids of the columns that `earlier` has under the same names.
    pub fn continue_from(&mut self, earlier: &Self) {
        self.last_column_id = earlier.last_column_id;
        self.incarnation.clone_from(&earlier.incarnation);
        let mut renumbered = HashMap::new();
        for column in &mut self.columns {
            let id = earlier.position_of(&column.name).map(|at| earlier.columns[at].id).unwrap_or_else(|| {
                self.last_column_id += 1;
                ColumnId(self.last_column_id)
            });
            renumbered.insert(std::mem::replace(&mut column.id, id), id);
        }
        let sets = self.unique.iter_mut().map(|it| &mut it.columns);
        let sets = sets.chain(self.foreign_keys.iter_mut().map(|it| &mut it.columns)).chain([&mut self.key]);
        sets.flatten().for_each(|id| *id = renumbered.get(id).copied().unwrap_or(*id));
    }

    pub fn describe(&self, server: &Server, home: Option<&str>) -> SourceTable {
        let mut schema = self.schema();
        for (stored, own) in schema.columns.iter_mut().zip(&self.columns) {
            stored.collation = stored.collation.as_ref().and_then(|_| server.weighable(&own.collation));
        }
        let warning = || {
            format!(
                "{} does not keep snapshots, so the table can be copied only while nothing writes to it",
                self.engine
            )
        };
        SourceTable {
            incarnation: self.incarnation.clone(),
            schema: Arc::new(schema),
            warnings: (!self.is_transactional()).then(warning).into_iter().collect(),
            ..outline(&self.name, home, None)
        }
    }
}

/// A table with no columns. `home` is the database whose tables keep their names.
pub fn outline(name: &TableName, home: Option<&str>, unfit: Option<Cause>) -> SourceTable {
    let is_home = home.is_some_and(|home| home == name.database);
    SourceTable {
        name: name.to_string(),
        default_target: if is_home { name.table.clone() } else { format!("{}_{}", name.database, name.table) },
        incarnation: new_incarnation(),
        schema: Arc::new(TableSchema { columns: Vec::new(), identity: Identity::AppendOnly, unique: Vec::new() }),
        estimated_rows: 0,
        estimated_bytes: 0,
        unfit,
        shapeless: None,
        unfit_for_updates: None,
        warnings: Vec::new(),
    }
}

pub fn new_incarnation() -> String {
    format!("{:016x}", uuid::Uuid::new_v4().as_u64_pair().1)
}
