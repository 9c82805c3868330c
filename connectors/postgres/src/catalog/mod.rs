//! Reads the source's catalog, in a few queries however many tables there are.

mod bounds;
mod fingerprint;
mod fitness;
mod generation;
mod listing;
mod publication;
mod relation;
pub mod settings;
mod source_type;
mod survey;
mod table;
mod tree;
mod types;

use std::collections::{BTreeMap, HashSet};

use alluvia_model::{Cause, Comparison, Result, SourceTable};
pub use bounds::datum;
pub use fingerprint::{Fingerprint, Part, Stamp};
pub use generation::{Code, Generation, Lookup};
pub use listing::Listing;
pub use publication::{Publication, Publishing};
use relation::Attribute;
pub use relation::Relation;
pub use survey::survey;
use table::CatalogContext;
pub use table::Table;
use types::Types;

use crate::connection::{Connection, array};

/// Starts a transaction whose queries all see one state of the catalog.
pub const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";

pub struct Catalog {
    pub tables: BTreeMap<String, Box<Table>>,
    names: BTreeMap<u32, String>,
    row_types: Vec<u32>,
}

impl Catalog {
    /// Reads the tables of these names, or all of them, in a transaction of its own.
    pub async fn read(connection: &mut Connection, publishing: &Publishing, names: Option<&[&str]>) -> Result<Self> {
        connection.query(BEGIN).await?;
        let catalog = Self::read_within(connection, publishing, names).await?;
        connection.query("COMMIT").await?;
        Ok(catalog)
    }

    /// As [`Self::read`], under the snapshot of the caller's transaction.
    pub async fn read_within(
        connection: &mut Connection,
        publishing: &Publishing,
        names: Option<&[&str]>,
    ) -> Result<Self> {
        Self::read_where(connection, publishing, names.map(is_named).as_deref().unwrap_or("true")).await
    }

    /// Reads the tables that have one of these names or ids, under the snapshot of the caller's transaction.
    pub async fn read_either(
        connection: &mut Connection,
        publishing: &Publishing,
        names: &[&str],
        oids: &[u32],
    ) -> Result<Self> {
        let filter = format!("({} OR c.oid = ANY ({}))", is_named(names), array(oids, "oid"));
        Self::read_where(connection, publishing, &filter).await
    }

    async fn read_where(connection: &mut Connection, publishing: &Publishing, filter: &str) -> Result<Self> {
        let sql = include_str!("relations.sql").replace("$expression", include_str!("expression.sql"));
        let sql = sql.replace("$filter", filter);
        let mut relations: Vec<Relation> = connection.select(&sql).await?;
        let type_oids = relations.iter().flat_map(|relation| &relation.columns).map(|column| column.type_oid).collect();
        let types = Types::read(connection, type_oids).await?;
        let publications = Publication::read_for(connection, publishing.names(), &relations).await?;
        let (role,): (String,) = connection.evaluate("quote_ident(current_user)").await?;
        let mut surroundings = CatalogContext {
            types: &types,
            publications: [false, true]
                .map(|inserts| publications.iter().find(|it| it.name == publishing.name(inserts))),
            is_named: matches!(publishing, Publishing::Named(_)),
            role: &role,
            version: connection.version,
            schemas: HashSet::new(),
        };

        let mut by_root: BTreeMap<u32, Vec<Relation>> = BTreeMap::new();
        for partition in relations.extract_if(.., |it| it.oid != it.root) {
            by_root.entry(partition.root).or_default().push(partition);
        }
        let mut tables = BTreeMap::<String, Box<Table>>::new();
        for root in relations {
            let partitions = by_root.remove(&root.oid).unwrap_or_default();
            let table = surroundings.table(root, partitions)?;
            if let Some(first) = tables.get_mut(&table.source.name) {
                let what =
                    format!("{} and {} are written alike in a pipeline file", first.root.sql_name, table.root.sql_name);
                first.source.unfit = Some(Cause::new(what, "rename one of them"));
            } else {
                tables.insert(table.source.name.clone(), Box::new(table));
            }
        }
        let names = tables.iter().map(|(name, table)| (table.root.oid, name.clone())).collect();
        Ok(Self { tables, names, row_types: types.row_types().collect() })
    }

    /// Gives all generated columns their SQL, outside a transaction. Says whether it could.
    pub async fn prepare_generations(&mut self, connection: &mut Connection) -> Result<bool> {
        let mut is_whole = true;
        for table in self.tables.values_mut() {
            is_whole &= table.prepare_generations(connection).await?;
        }
        Ok(is_whole)
    }

    pub fn by_oid(&self, oid: u32) -> Option<&Table> {
        self.tables.get(self.names.get(&oid)?).map(Box::as_ref)
    }

    /// Whether the relation is a published table, or a partition of one.
    pub fn publishes(&self, oid: u32) -> bool {
        let mut fingerprints = self.tables.values().map(|table| &table.fingerprint);
        fingerprints
            .any(|fingerprint| fingerprint.part(oid).is_some() && fingerprint.membership.iter().any(Option::is_some))
    }

    pub fn into_sources(self) -> Vec<SourceTable> {
        self.tables.into_values().map(|table| table.source).collect()
    }

    /// One cheap expression whose value changes whenever the fingerprint of one of these tables may have.
    pub fn digest_expression(&self, version: u32) -> String {
        let roots = || self.tables.values().map(|table| table.root.oid);
        let partitions = self.tables.values().flat_map(|table| &table.partitions).map(|partition| partition.oid);
        let schemas = if version < 150_000 { "pg_publication WHERE false" } else { "pg_publication_namespace" };
        let sql = include_str!("digest.sql")
            .replace("$relations", &array(roots().chain(partitions), "oid"))
            .replace("$row_types", &array(roots().chain(self.row_types.iter().copied()), "oid"))
            .replace("$published_schemas", schemas);
        format!("({sql})")
    }
}

fn is_named(names: &[&str]) -> String {
    // The first condition follows from the second, and lets the server use an index. Either name may have dots.
    let endings = names.iter().flat_map(|name| name.match_indices('.').map(|(at, _)| &name[at + 1..]));
    format!(
        "c.relname = ANY ({}) AND n.nspname || '.' || c.relname = ANY ({})",
        array(endings, "name"),
        array(names, "text")
    )
}

/// How values of a type that a column once had are read. Those of a type that has been dropped since are text.
pub async fn describe_type(connection: &mut Connection, oid: u32, modifier: i32) -> Result<(Stamp, Comparison)> {
    const TEXT: u32 = 25;
    let types = Types::read(connection, [oid, TEXT].into()).await?;
    let describe = |type_oid| types.describe(&Attribute { type_oid, modifier, ..Attribute::default() });
    describe(oid).or_else(|_| describe(TEXT)).map(|(stamp, comparison, _)| (stamp, comparison))
}
