//! The source's tables: as they are now, from `SHOW CREATE TABLE`, and as they were at a place in the log.
//!
//! `information_schema` only lists them. It hides constraints from a user who may only read, and does not wait for a
//! schema change that is in the log but not yet committed.

mod alter;
mod conversion;
mod fingerprint;
mod history;
mod kind;
mod programs;
mod survey;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use alluvia_model::{Cause, Result, SourceTable};

pub use self::fingerprint::{Fingerprint, StorageState, fingerprints};
pub use self::history::{Effect, Effects, History, HistoryParts, Observation};
pub use self::kind::{Bounds, Collation, Kind, Labels, Size};
pub use self::programs::{Leads, leads};
pub use self::survey::survey;
pub use self::table::{ColumnDef, Fallback, ForeignKey, Table, TableName, Unique, new_incarnation, same_name};
use crate::connection::{Connection, quote};
use crate::errors::{Answer, code, code_of, explain, is_denied, message};
use crate::server::Server;
use crate::sql::parse_table;

const TABLES_PER_QUERY: usize = 100;
/// Their rows change only through the server, which logs them.
const ENGINES: [&str; 4] = ["innodb", "myisam", "aria", "memory"];

const LIST: &str = "SELECT table_schema, table_name, table_rows, data_length FROM information_schema.tables
    WHERE table_type IN ('BASE TABLE', 'SYSTEM VERSIONED')
    AND table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema', 'mysql_innodb_cluster_metadata')";

#[derive(Clone)]
pub struct Listed {
    pub name: TableName,
    rows: u64,
    bytes: u64,
}

pub type Families = BTreeMap<TableName, Found>;

#[derive(Clone)]
pub enum Found {
    Table(Table),
    Missing,
    Unfit(Cause),
}

impl Found {
    fn parents(&self) -> Vec<&TableName> {
        if let Self::Table(table) = self { table.parents() } else { Vec::new() }
    }
}

impl Listed {
    pub fn describe(&self, server: &Server, table: Result<&Table, Cause>) -> SourceTable {
        let home = server.endpoint.database.as_ref().map(|database| server.table_name(database, "").database);
        let described = match table {
            Ok(table) => table.describe(server, home.as_deref()),
            Err(cause) => table::outline(&self.name, home.as_deref(), Some(cause)),
        };
        SourceTable { estimated_rows: self.rows, estimated_bytes: self.bytes, ..described }
    }

    pub fn unmeasured(name: &TableName) -> Self {
        Self { name: name.clone(), rows: 0, bytes: 0 }
    }
}

pub async fn list(server: &Server, connection: &mut Connection) -> Result<Vec<Listed>> {
    let rows = connection.rows(LIST).await?.into_iter();
    let listed = rows.map(|row| Listed {
        name: server.table_name(&row.text(0), &row.text(1)),
        rows: row.number(2),
        bytes: row.number(3),
    });
    let mut listed: Vec<_> = listed.collect();
    listed.sort_by(|left, right| left.name.cmp(&right.name));
    Ok(listed)
}

/// Reads these tables, and all whose changes can cascade to them.
pub async fn read_families(server: &Server, connection: &mut Connection, names: &[TableName]) -> Result<Families> {
    let (mut all, mut open) = (Families::new(), names.to_vec());
    while !open.is_empty() {
        for names in open.chunks(TABLES_PER_QUERY) {
            match show(server, connection, names).await {
                Ok(found) => all.extend(names.iter().cloned().zip(found)),
                Err(_) => {
                    for name in names {
                        all.insert(name.clone(), read(server, connection, name).await?);
                    }
                }
            }
        }
        let unread: BTreeSet<_> =
            all.values().flat_map(Found::parents).filter(|name| !all.contains_key(name)).collect();
        open = unread.into_iter().cloned().collect();
    }
    Ok(all)
}

/// A table's own name, and those of all whose changes can cascade to it.
pub fn family<'a>(families: &'a Families, name: &'a TableName) -> BTreeSet<&'a TableName> {
    reach([name], |name| families.get(name).into_iter().flat_map(Found::parents).collect())
}

/// The table, unless the changes of one of its ancestors cannot be read.
pub fn with_fit_ancestors(families: &Families, name: &TableName) -> Found {
    let mut ancestors = family(families, name).into_iter().filter(|other| *other != name);
    match ancestors
        .find_map(|ancestor| if let Found::Unfit(cause) = families.get(ancestor)? { Some(cause) } else { None })
    {
        Some(cause) => {
            Found::Unfit(Cause { what: format!("foreign keys cascade to {name}, and {}", cause.what), ..cause.clone() })
        }
        None => families.get(name).cloned().unwrap_or(Found::Missing),
    }
}

/// These tables, their parents, and so on.
fn reach<'a>(
    names: impl IntoIterator<Item = &'a TableName>,
    parents: impl Fn(&'a TableName) -> Vec<&'a TableName>,
) -> BTreeSet<&'a TableName> {
    let (mut all, mut open) = (BTreeSet::new(), Vec::from_iter(names));
    while let Some(name) = open.pop() {
        if all.insert(name) {
            open.extend(parents(name));
        }
    }
    all
}

pub async fn read(server: &Server, connection: &mut Connection, name: &TableName) -> Result<Found> {
    match show(server, connection, std::slice::from_ref(name)).await {
        Ok(mut found) => Ok(found.pop().unwrap_or(Found::Missing)),
        Err(error) if is_denied(&error) => Ok(Found::Unfit(Cause::new(
            format!("this user may not read all of {name}"),
            format!("GRANT SELECT, LOCK TABLES ON {}.* to it", quote(&name.database)),
        ))),
        Err(error) => match code_of(&error) {
            Some(code::NO_SUCH_TABLE | code::NO_SUCH_DATABASE) => Ok(Found::Missing),
            Some(code) if code::BROKEN_TABLE.contains(&code) => Ok(Found::Unfit(Cause::new(
                format!("{name} cannot be opened: {}", message(&error)),
                "repair or drop it",
            ))),
            _ => Err(explain(error)),
        },
    }
}

async fn show(server: &Server, connection: &mut Connection, names: &[TableName]) -> Answer<Vec<Found>> {
    let statements: Vec<_> = names.iter().map(|name| format!("SHOW CREATE TABLE {}", name.quoted())).collect();
    let rows = connection.try_rows(&statements.join(";")).await?;
    let found = names.iter().zip(rows).map(|(name, row)| match parse_table(name, &row.text(1), server.dialect()) {
        _ if !server.logs(&name.database) => Found::Unfit(Cause::new(
            format!("the source keeps the changes of {name} out of its binlog"),
            "change `binlog-do-db` or `binlog-ignore-db` in the server's settings, or leave the table out",
        )),
        Ok(table) if ENGINES.contains(&table.engine.as_str()) => Found::Table(table),
        Ok(table) => Found::Unfit(Cause::new(
            format!("{name} uses the {} engine, whose changes the binlog may lack", table.engine),
            format!("ALTER TABLE {} ENGINE=InnoDB, or leave the table out", name.quoted()),
        )),
        Err(reason) => Found::Unfit(Cause::new(format!("{name} cannot be followed: {reason}"), "leave the table out")),
    });
    Ok(found.collect())
}

/// The catalog shows `?` for a character outside the BMP, so such a label is taken from a row that has it.
pub async fn spell_labels(connection: &mut Connection, table: &mut Table) -> Result<()> {
    let from = table.name.quoted();
    for column in &mut table.columns {
        let is_set = matches!(column.kind, Kind::Set(_));
        let (Kind::Enum(labels) | Kind::Set(labels)) = &mut column.kind else { continue };
        let name = quote(&column.name);
        for (at, label) in labels.iter_mut().enumerate().filter(|(_, label)| label.is_none()) {
            let (value, condition) = if is_set {
                let up_to = format!("BIT_COUNT({name} & {})", u64::MAX >> (63 - at.min(63)));
                (
                    format!("SUBSTRING_INDEX(SUBSTRING_INDEX({name}, ',', {up_to}), ',', -1)"),
                    format!("{name} & (1 << {at})"),
                )
            } else {
                (name.clone(), format!("{name} + 0 = {}", at + 1))
            };
            let sql = format!("SELECT CONVERT({value} USING utf8mb4) FROM {from} WHERE {condition} LIMIT 1");
            *label = connection.rows(&sql).await?.first().map(|row| row.text(0));
        }
    }
    Ok(())
}
