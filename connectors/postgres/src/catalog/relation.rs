//! The rows of `relations.sql`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::generation::Expression;

/// A table or a partition.
#[derive(Debug, Deserialize)]
pub struct Relation {
    pub root: u32,
    /// Zero for a root.
    pub parent: u32,
    pub oid: u32,
    pub schema_oid: u32,
    pub schema: String,
    pub name: String,
    pub sql_schema: String,
    pub sql_name: String,
    pub kind: char,
    pub is_logged: bool,
    pub has_heirs: bool,
    pub last_attnum: u32,
    replica_identity: char,
    pub file: u32,
    pub toast: u32,
    /// The transaction that last changed its row of `pg_class`.
    pub version: u32,
    /// The transaction that attached it.
    pub link: u32,
    /// The transaction that put it in its schema.
    pub schema_link: Option<String>,
    pub rows: u64,
    pub bytes: u64,
    pub may_use_schema: bool,
    pub may_select: bool,
    pub has_policies: bool,
    pub is_owned: bool,
    pub owner: String,
    pub names: Vec<String>,
    /// What rows older than a column read in it.
    pub missing: BTreeMap<String, String>,
    pub is_born_partition: bool,
    /// Only a root has these.
    pub columns: Vec<Attribute>,
    /// `None` inside stands for an expression.
    pub partition_key: Option<Vec<Option<String>>>,
    /// One for each part of the partition key.
    pub partition_order: Option<Vec<KeyOrder>>,
    /// A partition's `FOR VALUES` clause, or `DEFAULT`.
    pub bounds: Option<String>,
    pub unique_indexes: Vec<UniqueIndex>,
}

/// How the values of a part of a partition key are compared.
#[derive(Debug, Deserialize)]
pub struct KeyOrder {
    /// The type whose default operator class does it.
    pub compared_as: Option<u32>,
    pub is_equal_by_bytes: bool,
    pub is_sorted_by_bytes: bool,
}

#[derive(Debug, Default, Deserialize)]
pub struct Attribute {
    pub attnum: u32,
    pub name: String,
    pub type_oid: u32,
    pub modifier: i32,
    pub version: u32,
    /// Empty, `s` for stored or `v` for virtual.
    pub generated: String,
    pub expression: Option<Box<Expression>>,
    /// How many dimensions an array is declared with.
    pub dimensions: i32,
    /// As SQL names it.
    pub collation: Option<String>,
    pub loose_collation: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct UniqueIndex {
    pub is_primary: bool,
    is_chosen: bool,
    pub is_immediate: bool,
    /// Only for a primary key.
    pub constraint: Option<u32>,
    pub columns: Vec<String>,
}

impl Relation {
    /// Frees what a finished table needs only for the SQL of generated columns.
    pub(super) fn forget_columns(&mut self) {
        (self.columns, self.names) = Default::default();
    }

    pub fn is_leaf(&self) -> bool {
        self.kind != 'p'
    }

    pub fn is_readable(&self) -> bool {
        self.may_use_schema && self.may_select && !self.has_policies
    }

    pub fn logs_whole_rows(&self) -> bool {
        self.replica_identity == 'f'
    }

    pub fn primary_key(&self) -> Option<&UniqueIndex> {
        self.unique_indexes.iter().find(|index| index.is_primary)
    }

    /// The index whose columns the log gives for an old row.
    pub fn identity_index(&self) -> Option<&UniqueIndex> {
        match self.replica_identity {
            'd' => self.primary_key().filter(|index| index.is_immediate),
            'i' => self.unique_indexes.iter().find(|index| index.is_chosen),
            _ => None,
        }
    }
}
