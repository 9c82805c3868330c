//! What a stored value is in its source, where its [`ColumnType`] does not say. SQL treats the value accordingly.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};

use crate::{Column, ColumnType, Comparison, TableSchema};

/// For a list it describes the elements, and a domain has that of its base type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceType {
    #[default]
    Plain,
    SmallInt,
    /// A number with no declared scale: text, or a decimal whose trailing zeros mean nothing.
    Numeric,
    Money,
    Varchar,
    /// With its length, if that is known.
    Char(Option<u32>),
    Citext,
    Uuid,
    Json,
    Jsonb,
    Time,
    Interval,
    /// The labels, in their order.
    Enum(Vec<String>),
    /// The source's name for the type.
    Other(String),
    /// One for each field.
    Struct(Vec<SourceType>),
}

impl SourceType {
    pub fn is_plain(&self) -> bool {
        *self == Self::Plain
    }

    /// Labels are values, so they are kept only in the spec of a table that shows them. An enum becomes plain text.
    #[must_use]
    pub fn without_labels(&self) -> Self {
        if matches!(self, Self::Enum(_)) { Self::Plain } else { self.clone() }
    }
}

impl Column {
    /// Whether it has PostGIS's hexadecimal text, or bytes, of geometries in extended WKB.
    pub fn is_geometry(&self) -> bool {
        matches!(self.kind, ColumnType::Text | ColumnType::Bytes) && self.is_of_type(&["geometry", "geography"])
    }

    /// Whether it has the text of pgvector's dense vectors.
    pub fn is_vector(&self) -> bool {
        self.kind == ColumnType::Text && self.is_of_type(&["vector", "halfvec"])
    }

    fn is_of_type(&self, names: &[&str]) -> bool {
        matches!(&self.source_type, SourceType::Other(name) if names.contains(&name.as_str()))
    }

    /// Its source type. The first release stored none, and then its comparison tells a few.
    pub fn sql_type(&self) -> SourceType {
        match (&self.source_type, &self.comparison) {
            (SourceType::Plain, Comparison::Number) => SourceType::Numeric,
            (SourceType::Plain, Comparison::IgnorePadding) => SourceType::Char(None),
            (SourceType::Plain, Comparison::IgnoreCase) => SourceType::Citext,
            (own, _) => own.clone(),
        }
    }

    /// Whether it has numbers with no declared scale, or lists of them.
    pub fn is_numeric(&self) -> bool {
        self.source_type == SourceType::Numeric || self.comparison == Comparison::Number
    }
}

impl ColumnType {
    /// The type inside all its lists.
    pub fn innermost(&self) -> &Self {
        if let Self::List(element) = self { element.innermost() } else { self }
    }
}

impl TableSchema {
    #[must_use]
    pub fn with_source_types(&self, of: impl Fn(&Column) -> SourceType) -> Self {
        let columns = self.columns.iter().map(|column| Column { source_type: of(column), ..column.clone() });
        Self { columns: columns.collect(), identity: self.identity.clone(), unique: self.unique.clone() }
    }

    /// With the source types of those columns that `other` has under the same name and stores alike.
    #[must_use]
    pub fn typed_as(&self, other: &Self) -> Self {
        self.with_source_types(|column| {
            let named = other.index_named(&column.name).map(|at| &other.columns[at]);
            let alike = named.filter(|it| (&it.kind, &it.comparison) == (&column.kind, &column.comparison));
            alike.unwrap_or(column).source_type.clone()
        })
    }

    /// Whether the two differ at most in their source types and the names of their collations, which changes no stored
    /// value.
    pub fn is_stored_as(&self, other: &Self) -> bool {
        let bare = |schema: &Self| {
            let mut bare = schema.with_source_types(|_| SourceType::Plain);
            bare.columns.iter_mut().for_each(|column| column.collation = None);
            bare
        };
        bare(self) == bare(other)
    }
}

/// A source's schema also has the columns that the file hides.
pub(crate) fn serialize_without_labels<S: Serializer>(schema: &Arc<TableSchema>, to: S) -> Result<S::Ok, S::Error> {
    schema.with_source_types(|column| column.source_type.without_labels()).serialize(to)
}
