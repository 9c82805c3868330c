//! Column defaults of format version 3: what a column has in the files that were written before it was added.
//!
//! A default belongs to a field id for good. It comes only with a new id, and each later shape that has the id takes it
//! over, so a file reads the same whenever it is read. The members of a merged table have none, since they share
//! their fields and one's default would show in the others' rows.

use std::sync::Arc;

use alluvia_model::{ColumnId, ColumnType, Error, Result};
use arrow::array::ArrayRef;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use iceberg::spec::{Datum, Literal, NestedField, PrimitiveLiteral, Schema};
use serde::{Deserialize, Serialize};

use crate::files::StoredFile;
use crate::format::{ColumnMetrics, PackedSchema, Value};
use crate::names::Origin;
use crate::shape::Shape;

/// A default is in every manifest and metadata file.
const MAX_TEXT_BYTES: usize = 1 << 10;
/// A catalog may take a JSON number for a double, which holds whole numbers exactly up to this.
const MAX_EXACT_INTEGER: u128 = 1 << 53;

/// By field id, each in Iceberg's single-value form and then in Base64.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Defaults(Vec<(i32, String)>);

impl Defaults {
    /// Those that a schema of the table states. `kind` gives a field's type.
    pub fn of(schema: &Schema, kind: impl Fn(&NestedField) -> Option<ColumnType>) -> Self {
        let stated = schema.as_struct().fields().iter().filter_map(|field| {
            let value = value_of(field.initial_default.as_ref()?)?;
            Some((field.id, BASE64_STANDARD.encode(value.encode(&kind(field)?))))
        });
        Self(stated.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Those of the fields that there were when this was the last.
    #[must_use]
    pub fn up_to(&self, last_field: i32) -> Self {
        Self(self.0.iter().filter(|(field, _)| *field <= last_field).cloned().collect())
    }

    fn bytes(&self, field: i32) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.0.iter().find(|(known, _)| *known == field)?.1).ok()
    }
}

impl Shape {
    /// With those of the defaults whose fields it has. It must have no others.
    pub fn with_defaults(self: &Arc<Self>, defaults: &Defaults) -> Result<Arc<Self>> {
        let defaults =
            Defaults(defaults.0.iter().filter(|(field, _)| self.field_ids.contains(field)).cloned().collect());
        if defaults.is_empty() {
            return Ok(self.clone());
        }
        let mut fields = self.iceberg.unpack().map_err(Error::bug)?.as_struct().fields().to_vec();
        for field in &mut fields {
            if let Some(literal) = defaults.bytes(field.id).and_then(|bytes| literal_of(&bytes, field)) {
                let field = Arc::make_mut(field);
                (field.initial_default, field.write_default) = (Some(literal.clone()), Some(literal));
            }
        }
        let schema = Schema::builder().with_fields(fields).build().map_err(Error::bug)?;
        Ok(Arc::new(Self { iceberg: PackedSchema::new(&schema).map_err(Error::bug)?, defaults, ..Self::clone(self) }))
    }

    /// With a default for each column that `before` lacks, where every reader would get the stored rows' value from it.
    pub fn with_added_defaults(self: &Arc<Self>, before: &Self, values: &[(ColumnId, ArrayRef)]) -> Result<Arc<Self>> {
        if values.is_empty() || self.spec.layout.is_member() {
            return Ok(self.clone());
        }
        let (mut defaults, schema) = (self.defaults.clone(), self.iceberg.unpack().map_err(Error::bug)?);
        let added = values.iter().filter(|(id, _)| before.spec.schema.index_of(*id).is_none());
        defaults.0.extend(added.filter_map(|(id, value)| {
            let at = self.spec.schema.index_of(*id)?;
            let (field, kind) = (schema.field_by_id(self.field_ids[at])?, &self.spec.schema.columns[at].kind);
            let value =
                Value::at(value, 0).filter(|it| *value.data_type() == kind.arrow() && is_read_alike(it, kind))?;
            let bytes = value.encode(kind);
            survives_json(&bytes, field).then(|| (field.id, BASE64_STANDARD.encode(bytes)))
        }));
        self.with_defaults(&defaults)
    }

    /// What a column has in a file that lacks it, as an array of one, unless that is NULL.
    pub fn default_of(&self, column: usize) -> Option<ArrayRef> {
        let kind = &self.spec.schema.columns[column].kind;
        Value::decode(&self.defaults.bytes(self.field_ids[column])?, kind)?.to_array(kind)
    }

    /// A file's metrics of a field, which are those of its default if the file is known to lack it.
    pub fn metrics(&self, file: &StoredFile, field: i32) -> ColumnMetrics {
        let stored = file.metrics.column(field);
        // Another engine need not say which columns its files have.
        let lists_columns = || Origin::of(file.location()).is_some() && file.metrics.field_ids().next().is_some();
        match self.defaults.bytes(field).filter(|_| stored.bytes.is_none() && lists_columns()) {
            None => stored,
            Some(value) => ColumnMetrics {
                bytes: Some(0),
                values: Some(file.rows),
                nulls: Some(0),
                nans: None,
                lower: Some(value.clone()),
                upper: Some(value),
            },
        }
    }
}

/// Whether other engines and catalogs keep to such a default. PyIceberg finds no row by a filter on the default of a
/// date or a timestamp. A catalog may spell a float as a whole number, which Iceberg for Java refuses.
fn is_read_alike(value: &Value, kind: &ColumnType) -> bool {
    match (value, kind) {
        (_, ColumnType::Boolean | ColumnType::Int | ColumnType::Decimal { .. }) => true,
        (Value::Integer(number), ColumnType::Long) => number.unsigned_abs() <= MAX_EXACT_INTEGER,
        (Value::Bytes(text), ColumnType::Text) => text.len() <= MAX_TEXT_BYTES,
        _ => false,
    }
}

/// The `iceberg` crate panics on a default that it cannot spell, so this is tried first.
fn survives_json(bytes: &[u8], field: &NestedField) -> bool {
    literal_of(bytes, field).is_some_and(|literal| {
        let json = literal.clone().try_into_json(&field.field_type);
        json.and_then(|json| Literal::try_from_json(json, &field.field_type)).is_ok_and(|read| read == Some(literal))
    })
}

fn literal_of(bytes: &[u8], field: &NestedField) -> Option<Literal> {
    Datum::try_from_bytes(bytes, field.field_type.as_primitive_type()?.clone()).ok().map(Literal::from)
}

fn value_of(literal: &Literal) -> Option<Value> {
    let Literal::Primitive(literal) = literal else { return None };
    Some(match literal {
        PrimitiveLiteral::Boolean(value) => Value::Integer((*value).into()),
        PrimitiveLiteral::Int(value) => Value::Integer((*value).into()),
        PrimitiveLiteral::Long(value) => Value::Integer((*value).into()),
        PrimitiveLiteral::Int128(digits) => Value::Integer(*digits),
        PrimitiveLiteral::Float(value) => Value::float(value.0.into()),
        PrimitiveLiteral::Double(value) => Value::float(value.0),
        PrimitiveLiteral::String(text) => Value::Bytes(text.as_bytes().into()),
        PrimitiveLiteral::Binary(bytes) => Value::Bytes(bytes[..].into()),
        _ => return None,
    })
}
