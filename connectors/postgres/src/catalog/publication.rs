//! The publications that a pipeline reads, and what they say of a table.

use std::collections::BTreeMap;

use alluvia_model::Result;
use serde::Deserialize;

use super::relation::Relation;
use crate::connection::{Connection, array};

/// Which publications a pipeline reads.
#[derive(Clone, Debug)]
pub enum Publishing {
    /// Two that Alluvia keeps. The second leaves out updates and deletes, so its tables need no replica identity.
    Own([String; 2]),
    /// A publication that the operator maintains.
    Named(String),
}

impl Publishing {
    /// No slot's name has a `$`, so the second name is never another pipeline's first.
    pub fn new(slot: &str, named: Option<&str>) -> Self {
        named.map_or_else(
            || Self::Own([slot.to_owned(), format!("{slot}$inserts")]),
            |name| Self::Named(name.to_owned()),
        )
    }

    pub fn names(&self) -> &[String] {
        match self {
            Self::Own(names) => names,
            Self::Named(name) => std::slice::from_ref(name),
        }
    }

    pub fn name(&self, append_only: bool) -> &str {
        match self {
            Self::Own(names) => &names[usize::from(append_only)],
            Self::Named(name) => name,
        }
    }
}

#[derive(Debug, Deserialize)]
pub struct Publication {
    pub oid: u32,
    pub name: String,
    pub sql_name: String,
    pub comment: Option<String>,
    version: String,
    has_all_tables: bool,
    pub has_inserts_and_truncates: bool,
    pub has_updates_and_deletes: bool,
    pub has_stored_generated: bool,
    pub via_root: bool,
    tables: BTreeMap<u32, Member>,
    schemas: BTreeMap<u32, String>,
}

#[derive(Debug, Deserialize)]
struct Member {
    version: String,
    is_narrowed: bool,
}

impl Publication {
    /// Those of these names that exist. Columns that came after Postgres 14 are read through JSON.
    pub async fn read(connection: &mut Connection, names: &[String]) -> Result<Vec<Self>> {
        Self::read_where(connection, names, "true").await
    }

    /// As [`Self::read`], but they know only of these relations.
    pub async fn read_for(connection: &mut Connection, names: &[String], relations: &[Relation]) -> Result<Vec<Self>> {
        let filter = format!("prrelid = ANY ({})", array(relations.iter().map(|relation| relation.oid), "oid"));
        Self::read_where(connection, names, &filter).await
    }

    async fn read_where(connection: &mut Connection, names: &[String], filter: &str) -> Result<Vec<Self>> {
        let schemas = if connection.version < 150_000 {
            "SELECT '{}'::json"
        } else {
            "SELECT coalesce(json_object_agg(pnnspid, xmin::text), '{}') FROM pg_publication_namespace WHERE pnpubid = p.oid"
        };
        let sql = format!(
            "SELECT oid::int8, pubname AS name, quote_ident(pubname) AS sql_name,
                obj_description(oid, 'pg_publication') AS comment, xmin::text AS version, puballtables AS has_all_tables,
                pubinsert AND pubtruncate AS has_inserts_and_truncates, pubupdate AND pubdelete AS has_updates_and_deletes,
                (to_jsonb(p) ->> 'pubgencols' = 's') IS TRUE AS has_stored_generated, pubviaroot AS via_root,
                (SELECT coalesce(json_object_agg(prrelid, json_build_object(
                        'version', xmin::text,
                        'is_narrowed', jsonb_strip_nulls(to_jsonb(r)) ?| '{{prqual,prattrs}}')), '{{}}')
                    FROM pg_publication_rel r WHERE prpubid = p.oid AND {filter}) AS tables,
                ({schemas}) AS schemas
            FROM pg_publication p WHERE pubname = ANY ({}) ORDER BY pubname",
            array(names, "name")
        );
        Ok(connection.select(&sql).await?)
    }

    pub fn lists(&self, oid: u32) -> bool {
        self.tables.contains_key(&oid)
    }

    /// Whether it has a row filter or a column list for this relation.
    pub fn narrows(&self, oid: u32) -> bool {
        self.tables.get(&oid).is_some_and(|member| member.is_narrowed)
    }

    /// If it publishes the table, a text that is the same for as long as it does so without a break.
    pub fn membership(&self, root: &Relation) -> Option<String> {
        let reason = match (self.tables.get(&root.oid), self.schemas.get(&root.schema_oid)) {
            _ if self.has_all_tables => "all".to_owned(),
            (Some(member), _) => member.version.clone(),
            (None, Some(schema)) => format!("{schema} {}", root.schema_link.as_deref().unwrap_or_default()),
            (None, None) => return None,
        };
        Some(format!("{} {reason}", self.version))
    }
}
