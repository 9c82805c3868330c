//! One table, put together from the catalog's rows.

use std::collections::HashSet;
use std::sync::Arc;

use alluvia_model::{Cause, Column, ColumnId, Identity, Result, SourceTable, SourceType, TableSchema};

use super::bounds::Columns;
use super::fingerprint::{Fingerprint, Part};
use super::fitness::Candidate;
use super::generation::{Code, Generation};
use super::publication::Publication;
use super::relation::Relation;
use super::types::{SqlType, Types};

#[derive(Debug)]
pub struct Table {
    pub source: SourceTable,
    pub fingerprint: Fingerprint,
    /// One for each of the schema's columns.
    pub sql_types: Vec<SqlType>,
    pub root: Relation,
    pub partitions: Vec<Relation>,
    /// The part of `source.unfit` that also stops a table whose copy is done.
    pub unlogged: Option<Cause>,
}

impl Table {
    pub fn relation(&self, oid: u32) -> Option<&Relation> {
        std::iter::once(&self.root).chain(&self.partitions).find(|relation| relation.oid == oid)
    }

    /// Why its changes cannot be followed.
    pub fn unfit_to_go_on(&self, append_only: bool) -> Option<&Cause> {
        self.unlogged.as_ref().or(self.source.unfit_for_updates.as_ref().filter(|_| !append_only))
    }

    /// Why it cannot be copied and then followed.
    pub fn unfit_to_start(&self, append_only: bool) -> Option<&Cause> {
        self.source.unfit.as_ref().or(self.unfit_to_go_on(append_only))
    }
}

/// What the tables of one reading of the catalog share.
pub struct CatalogContext<'a> {
    pub types: &'a Types,
    /// The one for all changes and the one for inserts, where they exist.
    pub publications: [Option<&'a Publication>; 2],
    pub is_named: bool,
    pub role: &'a str,
    pub version: u32,
    /// Those of the tables so far. Tenants and shards have many that are equal.
    pub schemas: HashSet<Arc<TableSchema>>,
}

impl CatalogContext<'_> {
    pub fn table(&mut self, mut root: Relation, mut partitions: Vec<Relation>) -> Result<Table> {
        let named = self.publications[0].filter(|_| self.is_named);
        let candidate =
            Candidate { root: &root, partitions: &partitions, named, role: self.role, version: self.version };
        let (width, mut warnings) = (root.columns.len(), Vec::new());
        let (mut columns, mut stamps, mut sql_types) =
            (Vec::with_capacity(width), Vec::with_capacity(width), Vec::with_capacity(width));
        let key = candidate.key();
        for attribute in &root.columns {
            let name = &attribute.name;
            let generation = Generation::of(attribute, &root, self.types)?;
            let generation = generation.filter(|_| !candidate.is_streamed(attribute));
            if generation.as_ref().is_some_and(|it| it.code == Code::Untrusted) && !matches!(key, Ok(Some(_))) {
                warnings.push(format!(
                    "the generated column `{name}` is left out, as it reads `tableoid` or calls a function of a role \
                     with fewer rights than {}; a primary key would let it be read from the table",
                    self.role
                ));
                continue;
            }
            let (mut stamp, comparison, sql_type) = self.types.describe(attribute)?;
            stamp.missing = candidate.leaves().find_map(|leaf| leaf.missing.get(name)).cloned();
            let source_type = self.types.source_type(attribute)?;
            let generated_from = generation.as_ref().map(|generation| generation.inputs.clone());
            let column = Column::new(attribute.attnum, name, stamp.codec.kind());
            columns.push(Column { comparison, source_type, generated_from, ..column });
            stamp.generation = generation.map(Box::new);
            stamps.push(stamp);
            sql_types.push(sql_type);
        }
        if root.has_heirs {
            warnings
                .push("the rows of the tables that inherit from it are in those tables, not in this one".to_owned());
        }
        let schema = self.share(schema(columns, &key, &root));
        let membership = self.publications.map(|publication| publication?.membership(&root));
        let is_partitioned = !root.is_leaf();
        let unlogged = candidate.unlogged();
        let source = SourceTable {
            name: format!("{}.{}", root.schema, root.name),
            default_target: if root.schema == "public" {
                root.name.clone()
            } else {
                format!("{}_{}", root.schema, root.name)
            },
            incarnation: root.oid.to_string(),
            schema: schema.clone(),
            estimated_rows: candidate.leaves().map(|leaf| leaf.rows).sum(),
            estimated_bytes: candidate.leaves().map(|leaf| leaf.bytes).sum(),
            unfit: unlogged.clone().or_else(|| candidate.forbidden(membership.iter().any(Option::is_some))),
            shapeless: None,
            unfit_for_updates: key.err(),
            warnings,
        };
        let columns = Columns { schema: &schema, stamps: &stamps, sql_types: &sql_types };
        let parents: Vec<_> = candidate.relations().filter(|it| !it.is_leaf()).collect();
        let bounds =
            |it: &Relation| columns.bounds(parents.iter().find(|above| above.oid == it.parent)?, it.bounds.as_ref()?);
        let part = |it: &Relation| Part {
            oid: it.oid,
            link: it.link,
            file: it.file,
            toast: it.toast,
            is_aligned: it.names == root.names,
            parent: it.parent,
            bounds: bounds(it),
            is_default: it.bounds.as_deref() == Some("DEFAULT"),
            is_born: it.is_born_partition,
        };
        let mut parts: Vec<_> = candidate.relations().skip(is_partitioned.into()).map(part).collect();
        parts.shrink_to_fit();
        let is_plain = schema.columns.iter().all(|column| column.source_type.is_plain());
        let fingerprint = Fingerprint {
            oid: root.oid,
            last_attnum: root.last_attnum,
            schema: if is_plain { schema } else { self.share(schema.with_source_types(|_| SourceType::Plain)) },
            stamps: stamps.into(),
            key_constraint: root.primary_key().and_then(|index| index.constraint),
            parts,
            membership,
            via_root: is_partitioned && named.is_some_and(|named| named.via_root),
            stays_logged: !is_partitioned && self.publications.iter().flatten().any(|it| it.lists(root.oid)),
        };
        partitions.iter_mut().for_each(Relation::forget_columns);
        if fingerprint.stamps.iter().all(|stamp| stamp.generation.is_none()) {
            root.forget_columns();
        }
        Ok(Table { source, fingerprint, sql_types, root, partitions, unlogged })
    }

    fn share(&mut self, schema: TableSchema) -> Arc<TableSchema> {
        self.schemas.get(&schema).cloned().unwrap_or_else(|| {
            let schema = Arc::new(schema);
            self.schemas.insert(schema.clone());
            schema
        })
    }
}

fn schema(columns: Vec<Column>, key: &Result<Option<&[String]>, Cause>, root: &Relation) -> TableSchema {
    let ids = |names: &[String]| -> Option<Vec<ColumnId>> {
        names.iter().map(|name| Some(columns.iter().find(|column| column.name == *name)?.id)).collect()
    };
    let key = key.as_ref().map(|key| key.and_then(ids));
    let primary = root.primary_key().and_then(|index| ids(&index.columns));
    // In an order that rebuilding an index does not change.
    let mut others: Vec<_> = root.unique_indexes.iter().filter_map(|index| ids(&index.columns)).collect();
    others.sort();
    let mut unique = Vec::new();
    for set in primary.into_iter().chain(key.clone().ok().flatten()).chain(others) {
        if !unique.contains(&set) {
            unique.push(set);
        }
    }
    let identity = key.map_or(Identity::AppendOnly, |key| key.map_or(Identity::WholeRow, Identity::Key));
    TableSchema { columns, identity, unique }
}
