//! Merged tables: several generations, the *members*, that readers see as one table with all of their files.
//!
//! Why readers get each member's own values. Members give one field id to columns that have the same name and types
//! that Iceberg reads alike, so a file's column shows under that name and a column that a file lacks is NULL. A member
//! that drops or renames a column rewrites its files, because the field lives on in the others. Two fields have one
//! name only while a migration has changed a type in some members and not in the rest. The member that changed last
//! then has the name, and the other field shows as `NAME_v1`, so no value is ever read as another type.

use std::collections::HashMap;
use std::sync::Arc;

use alluvia_model::{
    Column, ColumnId, ColumnType, Error, Identity, Layout, Result, TableId, TableRef, TableSchema, TableSpec,
    union_schema,
};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::names::Origin;
use crate::shape::{Shape, count_fields};
use crate::version::Version;

/// Smaller column ids are those of the columns that Alluvia adds.
const FIRST_ID: u32 = 16;
/// No file has a field with so great an id.
const UNUSED_FIELDS: i32 = 1 << 30;

/// One member, as the checkpoint has it.
#[derive(Clone, Serialize, Deserialize)]
pub struct MemberRecord {
    pub table: TableRef,
    pub spec: TableSpec,
    pub field_ids: Vec<i32>,
    pub rows: u64,
    /// Its files are not known any more, so its rows are missing until another generation replaces it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lost: bool,
}

impl MemberRecord {
    pub fn of(table: TableRef, version: &Version, is_damaged: bool) -> Self {
        let Shape { spec, field_ids, .. } = &*version.shape;
        Self {
            table,
            spec: spec.clone(),
            field_ids: field_ids.clone(),
            rows: version.rows(),
            is_lost: is_damaged && version.files.is_empty(),
        }
    }

    pub fn shape(&self) -> Result<Arc<Shape>> {
        Shape::new(self.spec.clone(), self.field_ids.clone())
    }
}

/// The field ids of one Iceberg table, which all its generations share.
#[derive(Default)]
pub struct Fields {
    pub last_id: i32,
    /// The columns that members have had, each with the widest type that it has had.
    named: Vec<(String, ColumnType, i32)>,
}

impl Fields {
    pub fn learn(&mut self, shape: &Shape) {
        for (column, id) in shape.spec.schema.columns.iter().zip(&shape.field_ids) {
            if self.find(column).is_none() {
                self.named.push((column.name.clone(), column.kind.clone(), *id));
            }
        }
    }

    /// `earlier` is the shape that the same table had before.
    pub fn bind(&mut self, spec: TableSpec, earlier: Option<&Shape>) -> Result<Arc<Shape>> {
        if !spec.layout.is_member() {
            return Shape::following(spec, earlier, &mut self.last_id);
        }
        earlier.into_iter().for_each(|earlier| self.learn(earlier));
        let ids = spec.schema.columns.iter().map(|column| {
            self.find(column).unwrap_or_else(|| {
                let id = self.last_id + 1;
                self.last_id += count_fields(&column.kind);
                self.named.push((column.name.clone(), column.kind.clone(), id));
                id
            })
        });
        let ids = ids.collect();
        Shape::new(spec, ids)
    }

    fn find(&mut self, column: &Column) -> Option<i32> {
        let reads_alike = |kind: &ColumnType| kind.widens_to(&column.kind) || column.kind.widens_to(kind);
        let (_, _, id) = self.named.iter().find(|(name, kind, _)| *name == column.name && reads_alike(kind))?;
        Some(*id)
    }
}

/// The shape by which to read files of `before` as `after`, if a member cannot keep them.
pub fn stored_as(before: &Shape, after: &Shape) -> Result<Option<Arc<Shape>>> {
    let keeps_field = |(column, id): (&Column, &i32)| {
        after.spec.schema.index_of(column.id).is_some_and(|at| after.field_ids[at] == *id)
    };
    let keeps_files = before.spec.layout.is_member()
        && before.spec.schema.columns.iter().zip(&before.field_ids).all(keeps_field)
        && !after.field_ids.iter().any(|field| before.conversion.gone.contains(field));
    if keeps_files || !after.spec.layout.is_member() {
        return Ok(None);
    }
    Shape::following(after.spec.clone(), Some(before), &mut { UNUSED_FIELDS }).map(Some)
}

/// The shape that readers see. The first member has the names and the layout. Columns keep the order, and no less than
/// the width, that they have in `earlier`.
pub fn union(members: &[&Shape], earlier: Option<&Shape>) -> Result<Arc<Shape>> {
    let (mut names, mut fields) = (HashMap::new(), HashMap::new());
    let mut name_of = |column: &Column, field: i32| -> String {
        let free = || {
            let versions = (1..).map(|version| format!("{}_v{version}", column.name));
            let name = std::iter::once(column.name.clone()).chain(versions).find(|name| !fields.contains_key(name));
            let name = name.unwrap_or_default();
            fields.insert(name.clone(), field);
            name
        };
        names.entry(field).or_insert_with(free).clone()
    };
    let renamed = members.iter().map(|member| {
        let columns = member.spec.schema.columns.iter().zip(&member.field_ids);
        let columns = columns.map(|(column, field)| Column { name: name_of(column, *field), ..column.clone() });
        Arc::new(TableSchema { columns: columns.collect(), ..TableSchema::clone(&member.spec.schema) })
    });
    let TableSchema { mut columns, identity, unique } = union_schema(&renamed.collect_vec());

    let place = |field: i32| earlier.and_then(|earlier| earlier.field_ids.iter().position(|id| *id == field));
    columns.sort_by_key(|column| (column.id.0 < FIRST_ID, place(fields[&column.name]).unwrap_or(usize::MAX)));
    let mut ids = HashMap::new();
    for column in &mut columns {
        let field = fields[&column.name];
        let id = if column.id.0 < FIRST_ID { column.id } else { ColumnId(FIRST_ID + field.cast_unsigned()) };
        ids.insert(std::mem::replace(&mut column.id, id), id);
        let was = earlier.zip(place(field)).map(|(earlier, at)| &earlier.spec.schema.columns[at].kind);
        if let Some(wider) = was.filter(|was| column.kind.widens_to(was)) {
            column.kind = wider.clone();
        }
    }
    let renumber = |set: Vec<ColumnId>| set.iter().map(|id| ids[id]).collect_vec();
    let identity = if let Identity::Key(key) = identity { Identity::Key(renumber(key)) } else { identity };
    let (unique, field_ids) =
        (unique.into_iter().map(renumber).collect(), columns.iter().map(|it| fields[&it.name]).collect());
    let first = members.first().ok_or_else(|| Error::bug("a merged table has no member"))?;
    let layout = Layout { origin: Vec::new(), ..first.spec.layout.clone() };
    Shape::new(TableSpec { schema: Arc::new(TableSchema { columns, identity, unique }), layout }, field_ids)
}

/// The member that wrote a file.
pub fn member_of(location: &str) -> Option<TableId> {
    Origin::of(location)?.member
}
