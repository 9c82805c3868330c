//! A table's spec bound to Iceberg field ids.

use std::ops::Range;
use std::sync::Arc;

use alluvia_model::{ColumnType, Error, Identity, Result, TableSpec};
use arrow::datatypes::{DataType, Field, Schema as ArrowSchema, SchemaRef};
use iceberg::spec::{ListType, NestedField, NestedFieldRef, PrimitiveType, Schema, StructType, Type};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::conversion::Conversion;
use crate::defaults::Defaults;
use crate::format::PackedSchema;
use crate::partition::{Scheme, iceberg_transform};

/// One Parquet column.
#[derive(Clone, Debug)]
pub struct Leaf {
    pub id: i32,
    pub kind: ColumnType,
    /// Its position at each level. What lies inside a list has none, as it is not one value a row.
    pub path: Option<Vec<usize>>,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub spec: TableSpec,
    /// Each column's id. The fields inside a column have the ids that follow it.
    pub field_ids: Vec<i32>,
    pub iceberg: PackedSchema,
    /// The schema of batches.
    pub arrow: SchemaRef,
    /// The leaves are in the order of the Parquet file.
    pub leaves: Vec<Leaf>,
    pub scheme: Scheme,
    pub partition_path: Option<Vec<usize>>,
    pub sorted_by: Arc<[i32]>,
    pub cluster_paths: Vec<Vec<usize>>,
    pub defaults: Defaults,
    pub conversion: Conversion,
}

impl Shape {
    pub fn new(spec: TableSpec, field_ids: Vec<i32>) -> Result<Arc<Self>> {
        let mut leaves = Vec::new();
        let fields: Vec<_> = (spec.schema.columns.iter().zip(&field_ids).enumerate())
            .map(|(at, (column, id))| {
                let (mut field, _) = bind(&column.name, &column.kind, Some(vec![at]), &mut { *id }, &mut leaves);
                Arc::make_mut(&mut field).doc.clone_from(&column.doc);
                field
            })
            .collect();
        if leaves.is_empty() {
            return Err(Error::table("a table needs a column")
                .remedy("add a column and run `alluvia reload` on the table, or leave it out"));
        }
        let iceberg = Schema::builder().with_fields(fields).build().map_err(|error| {
            Error::table(format!("Iceberg cannot tell two columns apart: {}", error.message()))
                .remedy("give one of them another name with `rename`")
        })?;
        let find = |name: &str| {
            let (path, _) = spec.schema.resolve(name)?;
            let leaf = leaves.iter().find(|leaf| leaf.path.as_ref() == Some(&path));
            Ok((leaf.ok_or_else(|| Error::bug(format!("`{name}` has no field id")))?.id, path))
        };
        let partition_by = spec.layout.partition_by.as_ref();
        let partition = partition_by.map(|by| find(&by.column).map(|found| (found, by.transform))).transpose()?;
        let cluster = spec.layout.cluster_by.iter().map(|name| find(name)).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(Self {
            iceberg: PackedSchema::new(&iceberg).map_err(Error::bug)?,
            arrow: spec.schema.arrow(),
            scheme: partition.iter().map(|((id, _), transform)| (*id, iceberg_transform(*transform))).collect(),
            partition_path: partition.map(|((_, path), _)| path),
            sorted_by: cluster.iter().map(|(id, _)| *id).collect(),
            cluster_paths: cluster.into_iter().map(|(_, path)| path).collect(),
            spec,
            field_ids,
            leaves,
            defaults: Defaults::default(),
            conversion: Conversion::default(),
        }))
    }

    /// With as much of a conversion as its columns can need.
    pub fn with_conversion(self: &Arc<Self>, conversion: &Conversion) -> Arc<Self> {
        let fills = self.field_ids.iter().flat_map(|field| conversion.chain(*field)).cloned().collect();
        let conversion = Conversion { fills, gone: conversion.gone.clone() };
        if conversion.is_empty() && !self.is_converting() {
            return self.clone();
        }
        Arc::new(Self { conversion, ..Self::clone(self) })
    }

    pub fn is_converting(&self) -> bool {
        !self.conversion.is_empty()
    }

    /// The ids of a column and of the fields inside it.
    pub fn fields_of(&self, column: usize) -> Range<i32> {
        self.field_ids[column]..self.field_ids[column] + count_fields(&self.spec.schema.columns[column].kind)
    }

    /// A column keeps the id and the default that it had in `earlier` if files of that time can be read as its present
    /// type. The others get ids after `last_field_id`, which is advanced.
    pub fn following(spec: TableSpec, earlier: Option<&Self>, last_field_id: &mut i32) -> Result<Arc<Self>> {
        let ids = spec.schema.columns.iter().map(|column| {
            let kept = earlier.and_then(|earlier| {
                let at = earlier.spec.schema.index_of(column.id)?;
                earlier.spec.schema.columns[at].kind.widens_to(&column.kind).then(|| earlier.field_ids[at])
            });
            kept.unwrap_or_else(|| {
                let id = *last_field_id + 1;
                *last_field_id += count_fields(&column.kind);
                id
            })
        });
        let ids = ids.collect();
        let shape = Self::new(spec, ids)?;
        earlier.map_or(Ok(shape.clone()), |earlier| shape.with_defaults(&earlier.defaults))
    }

    /// The schema of batches with field ids, for the Parquet writer. It is large, so only an open file keeps it.
    pub fn tagged(&self) -> SchemaRef {
        let columns = self.spec.schema.columns.iter().zip(&self.field_ids);
        let fields =
            columns.map(|(column, id)| bind(&column.name, &column.kind, None, &mut { *id }, &mut Vec::new()).1);
        Arc::new(ArrowSchema::new(fields.collect::<Vec<_>>()))
    }

    pub fn leaf(&self, id: i32) -> Option<&Leaf> {
        self.leaves.iter().find(|leaf| leaf.id == id)
    }

    /// Whether every column that a partition scheme is made from still exists.
    pub fn has_sources_of(&self, scheme: &Scheme) -> bool {
        scheme.iter().all(|(source, _)| self.leaf(*source).is_some())
    }

    /// The positions of the columns that a row's key is made from; none if rows are never looked up.
    pub fn key_columns(&self) -> Option<Vec<usize>> {
        (self.spec.schema.identity != Identity::AppendOnly).then(|| self.spec.schema.identity_indices())
    }

    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.field_ids.len()).collect()
    }
}

pub fn count_fields(kind: &ColumnType) -> i32 {
    1 + match kind {
        ColumnType::List(element) => count_fields(element),
        ColumnType::Struct(fields) => fields.iter().map(|(_, kind)| count_fields(kind)).sum(),
        _ => 0,
    }
}

fn bind(
    name: &str,
    kind: &ColumnType,
    path: Option<Vec<usize>>,
    next_id: &mut i32,
    leaves: &mut Vec<Leaf>,
) -> (NestedFieldRef, Field) {
    let id = *next_id;
    *next_id += 1;
    let mut plain = |primitive| {
        leaves.push(Leaf { id, kind: kind.clone(), path: path.clone() });
        (Type::Primitive(primitive), kind.arrow())
    };
    let (iceberg, arrow) = match kind {
        ColumnType::Boolean => plain(PrimitiveType::Boolean),
        ColumnType::Int => plain(PrimitiveType::Int),
        ColumnType::Long => plain(PrimitiveType::Long),
        ColumnType::Float => plain(PrimitiveType::Float),
        ColumnType::Double => plain(PrimitiveType::Double),
        ColumnType::Decimal { precision, scale } => {
            plain(PrimitiveType::Decimal { precision: (*precision).into(), scale: (*scale).into() })
        }
        ColumnType::Date => plain(PrimitiveType::Date),
        ColumnType::Timestamp => plain(PrimitiveType::Timestamp),
        ColumnType::TimestampTz => plain(PrimitiveType::Timestamptz),
        ColumnType::Text => plain(PrimitiveType::String),
        ColumnType::Bytes => plain(PrimitiveType::Binary),
        ColumnType::List(element) => {
            let (iceberg, arrow) = bind("element", element, None, next_id, leaves);
            (Type::List(ListType::new(iceberg)), DataType::List(arrow.into()))
        }
        ColumnType::Struct(fields) => {
            let inner = |at| path.as_ref().map(|path| [path.as_slice(), &[at]].concat());
            let bound =
                fields.iter().enumerate().map(|(at, (name, kind))| bind(name, kind, inner(at), next_id, leaves));
            let (iceberg, arrow): (Vec<_>, Vec<_>) = bound.unzip();
            (Type::Struct(StructType::new(iceberg)), DataType::Struct(arrow.into()))
        }
    };
    let tag = [(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())];
    (NestedField::optional(id, name, iceberg).into(), Field::new(name, arrow, true).with_metadata(tag.into()))
}
