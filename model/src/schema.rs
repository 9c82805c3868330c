//! The shape of a table: the types that Iceberg v2 can hold, and column ids that survive a rename.

use std::fmt::{self, Display};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{Error, Key, Result, SourceType, hash_rows, keys_of};

/// The Arrow time zone of every [`ColumnType::TimestampTz`].
pub const UTC: &str = "+00:00";

/// The most digits that a decimal holds, in Iceberg and in Arrow's 128 bits.
pub const MAX_PRECISION: u8 = 38;

/// Names a column through renames. A column that is dropped and added again has a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ColumnId(pub u32);

/// Each type has exactly one Arrow form, given by [`ColumnType::arrow`]. Every value may be NULL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnType {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Timestamp,
    TimestampTz,
    Text,
    Bytes,
    List(Box<ColumnType>),
    Struct(Vec<(String, ColumnType)>),
}

impl ColumnType {
    pub fn arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, scale.cast_signed()),
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            Self::Text => DataType::Utf8,
            Self::Bytes => DataType::Binary,
            Self::List(element) => DataType::List(Arc::new(Field::new("element", element.arrow(), true))),
            Self::Struct(fields) => {
                DataType::Struct(fields.iter().map(|(name, kind)| Field::new(name, kind.arrow(), true)).collect())
            }
        }
    }

    /// Whether Iceberg reads files written with this type as `wider`, with no rewrite.
    pub fn widens_to(&self, wider: &Self) -> bool {
        match (self, wider) {
            (Self::Int, Self::Long) | (Self::Float, Self::Double) => true,
            (Self::Decimal { precision, scale }, Self::Decimal { precision: to_precision, scale: to_scale }) => {
                scale == to_scale && precision <= to_precision
            }
            (Self::List(element), Self::List(to_element)) => element.widens_to(to_element),
            _ => self == wider,
        }
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::List(_) | Self::Struct(_))
    }
}

impl Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => f.write_str("boolean"),
            Self::Int => f.write_str("int"),
            Self::Long => f.write_str("bigint"),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Date => f.write_str("date"),
            Self::Timestamp => f.write_str("timestamp"),
            Self::TimestampTz => f.write_str("timestamptz"),
            Self::Text => f.write_str("text"),
            Self::Bytes => f.write_str("bytes"),
            Self::List(element) => write!(f, "list of {element}"),
            Self::Struct(_) => f.write_str("struct"),
        }
    }
}

/// When the source holds two texts to be equal. Joins follow it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    #[default]
    Exact,
    /// After lower-casing, as `citext`.
    IgnoreCase,
    /// By a collation that ignores case, and accents and more. Without its weights, only plain texts are sure to be
    /// equal exactly when they are after lower-casing.
    Collated,
    /// Without trailing spaces, as `char(n)`.
    IgnorePadding,
    /// As decimal numbers, so `1.0` equals `1.00`.
    Number,
    /// By a rule that Alluvia cannot reproduce, named here. A join on such a column is refused.
    Other(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub id: ColumnId,
    pub name: String,
    pub kind: ColumnType,
    pub comparison: Comparison,
    /// With [`Comparison::Collated`], the name by which the source gives its [`crate::Weights`], if it can.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collation: Option<String>,
    /// [`Self::sql_type`] also knows it for a column that the first release stored.
    #[serde(default, skip_serializing_if = "SourceType::is_plain")]
    pub source_type: SourceType,
    /// For a source's generated column that its log leaves out, the columns that it reads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated_from: Option<Vec<ColumnId>>,
    /// What it holds, in words for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doc: Option<String>,
}

impl Column {
    pub fn new(id: u32, name: impl Into<String>, kind: ColumnType) -> Self {
        let (comparison, collation, source_type, generated_from, doc) = Default::default();
        Self { id: ColumnId(id), name: name.into(), kind, comparison, collation, source_type, generated_from, doc }
    }

    /// A number that no decimal is sure to hold, as its exact text.
    pub fn is_number_as_text(&self) -> bool {
        self.kind == ColumnType::Text && self.comparison == Comparison::Number
    }
}

/// How a change finds its row.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Identity {
    /// By these columns. Deleting or replacing a key removes every row that has it.
    Key(Vec<ColumnId>),
    /// By all its values. Equal rows may repeat, and a delete removes one of them.
    WholeRow,
    /// Never: rows are only added.
    AppendOnly,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableSchema {
    pub columns: Vec<Column>,
    pub identity: Identity,
    /// Column sets whose values, where none is NULL, are unique at every commit. The primary key comes first.
    pub unique: Vec<Vec<ColumnId>>,
}

impl TableSchema {
    /// The schema of this table's batches: the columns in order, all nullable, with no metadata.
    pub fn arrow(&self) -> SchemaRef {
        let fields = self.columns.iter().map(|column| Field::new(&column.name, column.kind.arrow(), true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    pub fn index_of(&self, id: ColumnId) -> Option<usize> {
        self.columns.iter().position(|column| column.id == id)
    }

    pub fn index_named(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }

    /// The positions of the columns that identify a row: the key's, or all of them where there is no key.
    pub fn identity_indices(&self) -> Vec<usize> {
        match &self.identity {
            Identity::Key(ids) => ids.iter().filter_map(|id| self.index_of(*id)).collect(),
            Identity::WholeRow | Identity::AppendOnly => (0..self.columns.len()).collect(),
        }
    }

    /// The [`Key`] of each row of a batch that has this schema.
    pub fn keys(&self, rows: &RecordBatch) -> Result<Vec<Key>> {
        if rows.num_columns() != self.columns.len() {
            return Err(Error::bug("a batch does not have its table's columns"));
        }
        let columns: Vec<ArrayRef> = self.identity_indices().into_iter().map(|at| rows.column(at).clone()).collect();
        if columns.is_empty() { hash_rows(&columns, rows.num_rows()) } else { keys_of(&columns) }
    }
}
