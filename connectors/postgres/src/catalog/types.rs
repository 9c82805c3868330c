//! What each Postgres type is stored as.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::Arc;

use alluvia_model::{Comparison, Error, MAX_PRECISION, Result, SourceType};
use serde::Deserialize;

use super::fingerprint::Stamp;
use super::relation::Attribute;
use super::source_type::source_type;
use crate::connection::{Connection, array};
use crate::decode::{Codec, Element, Scalar};

/// A declaration may have more, but no value does.
const MAX_DIMENSIONS: i32 = 6;

/// Types stored as text whose values are equal exactly when their texts are.
const EQUAL_AS_TEXT: [&str; 21] = [
    "bit",
    "char",
    "cidr",
    "daterange",
    "inet",
    "int4range",
    "int8range",
    "ltree",
    "macaddr",
    "macaddr8",
    "name",
    "pg_lsn",
    "text",
    "time",
    "timetz",
    "tsrange",
    "tstzrange",
    "uuid",
    "varbit",
    "varchar",
    "xid8",
];

/// A row of `types.sql`.
#[derive(Debug, Deserialize)]
struct Type {
    oid: u32,
    name: String,
    sql_name: String,
    is_built_in: bool,
    kind: char,
    domain_of: Option<u32>,
    modifier: i32,
    dimensions: i32,
    element: Option<u32>,
    delimiter: char,
    relation: Option<u32>,
    parts: Vec<u32>,
    fields: Vec<u32>,
    labels: Vec<(u32, u32, String)>,
    sorted_labels: Vec<String>,
    equals: String,
}

/// How a query names a column's type, under its domains, and compares two of its values.
#[derive(Clone, Debug)]
pub struct SqlType {
    pub name: String,
    pub equals: String,
    pub oid: u32,
    pub modifier: i32,
    /// Its values have parts of a domain, so reading one runs that domain's checks.
    pub has_domain: bool,
}

pub struct Types {
    by_oid: BTreeMap<u32, Type>,
    money_scale: u8,
}

impl Types {
    pub async fn read(connection: &mut Connection, oids: BTreeSet<u32>) -> Result<Self> {
        let sql = include_str!("types.sql").replace("$types", &array(oids, "oid"));
        let by_oid = connection.select::<Type>(&sql).await?.into_iter().map(|found| (found.oid, found)).collect();
        Ok(Self { by_oid, money_scale: connection.money_scale })
    }

    /// The relations that define composite types.
    pub fn row_types(&self) -> impl Iterator<Item = u32> {
        self.by_oid.values().filter_map(|found| found.relation)
    }

    pub fn describe(&self, column: &Attribute) -> Result<(Stamp, Comparison, SqlType)> {
        let (base, modifier) = self.under_domains(column.type_oid, column.modifier)?;
        let sql_type = SqlType {
            name: base.sql_name.clone(),
            equals: base.equals.clone(),
            oid: base.oid,
            modifier,
            has_domain: self.has_domain(base),
        };
        let (value, modifier) = base.element.map_or(Ok((base, modifier)), |oid| self.under_domains(oid, modifier))?;
        let scalar = self.scalar(value, modifier);
        let codec = match base.element {
            Some(_) => {
                let dimensions = column.dimensions.max(self.dimensions(column.type_oid)).clamp(1, MAX_DIMENSIONS) as u8;
                Codec::List(Element {
                    element: scalar,
                    delimiter: value.delimiter as u8,
                    inner_dimensions: dimensions - 1,
                })
            }
            None => Codec::Scalar(scalar),
        };
        let comparison = match (value.name.as_str(), &column.loose_collation) {
            (_, Some(collation)) => Comparison::Other(format!("collation {collation}")),
            _ if scalar != Scalar::Text || value.kind == 'e' => Comparison::Exact,
            ("citext", _) => Comparison::IgnoreCase,
            ("bpchar", _) => Comparison::IgnorePadding,
            ("numeric", _) => Comparison::Number,
            (name, _) if EQUAL_AS_TEXT.contains(&name) => Comparison::Exact,
            (name, _) => Comparison::Other(format!("type {name}")),
        };
        let mut form = match base.name.as_str() {
            "text" | "varchar" if base.is_built_in => String::new(),
            _ => base.oid.to_string(),
        };
        self.inner_forms(value, &mut form)?;
        let stamp = Stamp {
            type_oid: column.type_oid,
            modifier: column.modifier,
            version: column.version,
            codec,
            form,
            label_versions: value.labels.iter().map(|(oid, version, _)| (*oid, *version)).collect(),
            labels: (value.kind == 'e')
                .then(|| Arc::new(value.labels.iter().map(|(_, _, label)| label.clone()).collect())),
            missing: None,
            generation: None,
        };
        Ok((stamp, comparison, sql_type))
    }

    pub fn source_type(&self, column: &Attribute) -> Result<SourceType> {
        let (mut value, mut modifier) = self.under_domains(column.type_oid, column.modifier)?;
        if let Some(element) = value.element {
            (value, modifier) = self.under_domains(element, modifier)?;
        }
        let kind = Codec::Scalar(self.scalar(value, modifier)).kind();
        Ok(match value.kind {
            'e' => SourceType::Enum(value.sorted_labels.clone()),
            _ => source_type(&value.name, value.is_built_in, modifier, &kind),
        })
    }

    fn get(&self, oid: u32) -> Result<&Type> {
        self.by_oid.get(&oid).ok_or_else(|| Error::transient(format!("type {oid} is not in the source's catalog")))
    }

    fn under_domains(&self, oid: u32, modifier: i32) -> Result<(&Type, i32)> {
        let found = self.get(oid)?;
        match found.domain_of {
            Some(base) => self.under_domains(base, modifier.max(found.modifier)),
            None => Ok((found, modifier)),
        }
    }

    /// How many dimensions a domain is declared with.
    fn dimensions(&self, oid: u32) -> i32 {
        let found = self.by_oid.get(&oid);
        found.map_or(0, |found| found.dimensions.max(found.domain_of.map_or(0, |base| self.dimensions(base))))
    }

    fn has_domain(&self, outer: &Type) -> bool {
        outer.domain_of.is_some()
            || outer.parts.iter().filter_map(|oid| self.by_oid.get(oid)).any(|part| self.has_domain(part))
    }

    /// Writes down all that decides the text of a composite or a range and can change with no row written.
    fn inner_forms(&self, outer: &Type, form: &mut String) -> Result<()> {
        if !outer.fields.is_empty() {
            write!(form, " {:?}", outer.fields).map_err(Error::bug)?;
        }
        for oid in &outer.parts {
            let part = self.get(*oid)?;
            part.labels.iter().try_for_each(|(_, version, _)| write!(form, " {version}")).map_err(Error::bug)?;
            self.inner_forms(part, form)?;
        }
        Ok(())
    }

    fn scalar(&self, of: &Type, modifier: i32) -> Scalar {
        match of.name.as_str() {
            _ if !of.is_built_in => Scalar::Text,
            "bool" => Scalar::Boolean,
            "int2" | "int4" => Scalar::Int,
            "int8" | "oid" => Scalar::Long,
            "float4" => Scalar::Float,
            "float8" => Scalar::Double,
            "numeric" => numeric(modifier),
            "money" => Scalar::Money { scale: self.money_scale },
            "date" => Scalar::Date,
            "timestamp" => Scalar::Timestamp,
            "timestamptz" => Scalar::TimestampTz,
            "bytea" => Scalar::Bytes,
            _ => Scalar::Text,
        }
    }
}

/// The modifier is 4 more than the precision in its high half and the scale, signed, in its low 11 bits.
/// Iceberg allows neither a negative scale nor one above the precision, so both take a wider decimal.
fn numeric(modifier: i32) -> Scalar {
    if modifier < 4 {
        return Scalar::Text;
    }
    let (precision, scale) = ((modifier - 4) >> 16, (((modifier - 4) & 0x7ff) ^ 0x400) - 0x400);
    let (precision, scale) = if scale < 0 { (precision - scale, 0) } else { (precision.max(scale), scale) };
    if precision > MAX_PRECISION.into() {
        Scalar::Text
    } else {
        Scalar::Decimal { precision: precision as u8, scale: scale as u8 }
    }
}
