//! An Iceberg schema, kept as its JSON. With its indexes by name and by id it is ten times as large, and every table
//! has one for as long as the process runs.

use std::sync::Arc;

use iceberg::spec::Schema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::{RawValue, to_raw_value};
use xxhash_rust::xxh3::xxh3_128;

#[derive(Clone, Debug)]
pub struct PackedSchema {
    id: i32,
    highest_field_id: i32,
    /// Of the fields as this process spells them, whoever wrote the schema.
    digest: u128,
    json: Arc<RawValue>,
}

impl PackedSchema {
    pub fn new(schema: &Schema) -> serde_json::Result<Self> {
        Ok(Self {
            id: schema.schema_id(),
            highest_field_id: schema.highest_field_id(),
            digest: xxh3_128(&serde_json::to_vec(schema.as_struct().fields())?),
            json: to_raw_value(schema)?.into(),
        })
    }

    pub fn unpack(&self) -> serde_json::Result<Schema> {
        serde_json::from_str(self.json.get())
    }

    pub fn schema_id(&self) -> i32 {
        self.id
    }

    pub fn highest_field_id(&self) -> i32 {
        self.highest_field_id
    }

    pub fn has_fields_of(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Serialize for PackedSchema {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.json.serialize(to)
    }
}

impl<'de> Deserialize<'de> for PackedSchema {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::new(&Schema::deserialize(from)?).map_err(D::Error::custom)
    }
}
