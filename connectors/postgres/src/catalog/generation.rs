//! How a generated column that the log leaves out is made, as SQL over the values that the log does have.

use std::sync::Arc;

use alluvia_model::{ColumnId, Identity, Result};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::relation::{Attribute, Relation};
use super::types::{SqlType, Types};
use super::{Fingerprint, Table};
use crate::connection::{Connection, array, identifier};

/// Whose functions an expression calls. `expression.sql` orders these by their names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    /// The server's or an extension's, which is immutable if it says so.
    #[default]
    BuiltIn,
    /// That of a role which has all of this one's rights.
    Trusted,
    /// Running it would lend this role's rights to another.
    Untrusted,
}

/// A row of `expression.sql`.
#[derive(Debug, Deserialize)]
pub struct Expression {
    version: u32,
    /// Negative for a system column.
    inputs: Vec<i32>,
    checks_domain: bool,
    code: Option<Code>,
    /// That of all the database's domains.
    domain_code: Option<Code>,
}

/// Its SQL reads a row `k` with the columns `c0`, `c1` and so on: first the inputs, and then the table's key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    /// Changes with the expression.
    pub version: u32,
    pub inputs: Vec<ColumnId>,
    pub code: Code,
    /// Of the columns of `k`.
    pub types: Vec<String>,
    /// A query that gives the value, unless the expression cannot be run.
    pub formula: Option<String>,
    pub lookup: Option<Lookup>,
}

/// Finds the table's present row `t`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lookup {
    /// What follows `JOIN`.
    pub join: String,
    /// A condition under which the row has the value that is asked for.
    pub is_same: String,
    pub value: String,
}

impl Generation {
    /// With no SQL yet. `None` if the column is not generated.
    pub fn of(column: &Attribute, root: &Relation, types: &Types) -> Result<Option<Self>> {
        let Some(expression) = &column.expression else { return Ok(None) };
        let is_input = |it: &&Attribute| expression.inputs.contains(&it.attnum.cast_signed());
        let inputs = root.columns.iter().filter(is_input).collect_vec();
        let mut checks_domain = expression.checks_domain;
        for attribute in inputs.iter().chain([&column]) {
            checks_domain |= types.describe(attribute)?.2.has_domain;
        }
        let code = expression.code.max(expression.domain_code.filter(|_| checks_domain)).unwrap_or_default();
        // Only the row itself knows its `tableoid`.
        let code = if inputs.len() == expression.inputs.len() { code } else { Code::Untrusted };
        let inputs = inputs.iter().map(|input| ColumnId(input.attnum)).collect();
        Ok(Some(Self { version: expression.version, inputs, code, types: Vec::new(), formula: None, lookup: None }))
    }
}

impl Table {
    /// Gives its generated columns their SQL. Says whether it could: asking for an expression takes a lock on the table.
    pub async fn prepare_generations(&mut self, connection: &mut Connection) -> Result<bool> {
        let mut is_whole = true;
        for at in 0..self.fingerprint.stamps.len() {
            let Some(mut generation) = self.fingerprint.stamps[at].generation.clone() else { continue };
            let inputs = generation.inputs.iter().filter_map(|id| self.fingerprint.schema.index_of(*id)).collect_vec();
            let key = self.fingerprint.key().unwrap_or_default();
            // The text of a value with a domain in it is only compared, if reading it would run untrusted checks.
            let is_read = |at: &usize| generation.code != Code::Untrusted || !self.sql_types[*at].has_domain;
            let types = inputs.iter().map(|at| if is_read(at) { self.sql_types[*at].name.as_str() } else { "text" });
            let types = types.chain(key.iter().map(|at| self.sql_types[*at].name.as_str()));
            generation.types = types.map(str::to_owned).collect();
            generation.lookup = (!key.is_empty()).then(|| self.lookup(at, &inputs, &key));
            if generation.code != Code::Untrusted {
                match connection.query(&self.deparse(at, generation.version)).await {
                    Ok(rows) => generation.formula = self.formula(&rows, &inputs),
                    Err(fault) if fault.is_of_statement() => is_whole = false,
                    Err(fault) => return Err(fault.error),
                }
            }
            Arc::make_mut(&mut self.fingerprint.stamps)[at].generation = Some(generation);
        }
        Ok(is_whole)
    }

    fn name(&self, at: usize) -> String {
        identifier(&self.fingerprint.schema.columns[at].name)
    }

    /// A query for the column's expressions, which may differ among partitions, and for its type. It finds none
    /// if the expression or the names in it are no longer those that were read.
    fn deparse(&self, at: usize, version: u32) -> String {
        let SqlType { oid, modifier, .. } = self.sql_types[at];
        let relations = self.fingerprint.leaves().map(|leaf| leaf.oid).chain([self.root.oid]);
        format!(
            "SET LOCAL lock_timeout = '200ms';
            SELECT DISTINCT pg_get_expr(adbin, adrelid), format_type({oid}, {modifier})
            FROM pg_attrdef JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
            WHERE adrelid = ANY ({}) AND attname = ANY ({})
                AND EXISTS (SELECT FROM pg_attrdef WHERE oid = {version})
                AND ARRAY(
                    SELECT attname FROM pg_attribute WHERE attrelid = {} AND attnum > 0 AND NOT attisdropped ORDER BY attnum
                ) = {}",
            array(relations, "oid"),
            array([&self.fingerprint.schema.columns[at].name], "name"),
            self.root.oid,
            array(&self.root.names, "name"),
        )
    }

    fn formula(&self, deparsed: &[Vec<String>], inputs: &[usize]) -> Option<String> {
        let [row] = deparsed else { return None };
        let [expression, sql_type] = &row[..] else { return None };
        let input = |(place, at): (usize, &usize)| {
            let attribute = self.root.columns.iter().find(|it| it.attnum == self.fingerprint.schema.columns[*at].id.0);
            let collation = attribute.and_then(|it| it.collation.as_ref()).map(|name| format!(" COLLATE {name}"));
            format!("k.c{place}{} AS {}", collation.unwrap_or_default(), self.name(*at))
        };
        let inputs = inputs.iter().enumerate().map(input).join(", ");
        Some(format!("SELECT ({expression})::{sql_type} FROM (SELECT {inputs}) t"))
    }

    fn lookup(&self, at: usize, inputs: &[usize], key: &[usize]) -> Lookup {
        let matches = (inputs.len()..).zip(key).map(|(place, at)| {
            let SqlType { name, equals, .. } = &self.sql_types[*at];
            format!("t.{}::{name} {equals} k.c{place}", self.name(*at))
        });
        // By their text, since not every type can be compared, and equal values may give different results.
        let spelled = |value: String| format!("(num_nulls({value}) || format('%s', {value})) COLLATE \"C\"");
        let same = inputs.iter().enumerate().map(|(place, at)| {
            format!(" AND {} = {}", spelled(format!("t.{}", self.name(*at))), spelled(format!("k.c{place}")))
        });
        let only = if self.root.is_leaf() { "ONLY " } else { "" };
        Lookup {
            join: format!("{only}{} t ON {}", self.root.sql_name, matches.format(" AND ")),
            is_same: format!("t.ctid IS NOT NULL{}", same.format("")),
            value: format!("t.{}", self.name(at)),
        }
    }
}

impl Fingerprint {
    /// The positions of the key's columns, or `None` where there is no key.
    pub fn key(&self) -> Option<Vec<usize>> {
        matches!(self.schema.identity, Identity::Key(_)).then(|| self.schema.identity_indices())
    }

    /// Keeps the formulas of an earlier fingerprint, where a lock kept this one from reading the same ones.
    pub fn keep_formulas(&mut self, earlier: &Self) {
        for (own, before) in self.generations_beside(earlier) {
            if own.formula.is_none() && own.version == before.version && own.code != Code::Untrusted {
                own.formula.clone_from(&before.formula);
            }
        }
    }

    /// For rows from anywhere between this fingerprint and `later`. The log does not say on which side of a new
    /// expression a row is, so then neither expression gives its value for sure.
    pub fn follow_generations(&mut self, later: &Self) {
        for (own, now) in self.generations_beside(later) {
            if own.version == now.version {
                own.clone_from(now);
            } else {
                let lookup = now.lookup.clone().map(|lookup| Lookup { is_same: "false".to_owned(), ..lookup });
                *own = Generation { version: own.version, formula: None, lookup, ..now.clone() };
            }
        }
    }

    fn generations_beside<'a>(&mut self, other: &'a Self) -> impl Iterator<Item = (&mut Generation, &'a Generation)> {
        self.schema.columns.iter().zip(Arc::make_mut(&mut self.stamps)).filter_map(move |(column, stamp)| {
            stamp.generation.as_deref_mut().zip(other.stamps[other.schema.index_of(column.id)?].generation.as_deref())
        })
    }
}
