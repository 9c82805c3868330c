//! A denormalized table's definition as one SQL query over its inputs.
//!
//! It shares no matching, ordering or assembling with the code that keeps the table, which makes it a check.
//! Each step is a named query
//! whose columns are `x0, x1, ...`, the values that the step above matches or orders by, and `f0, f1, ...`, the
//! digests of the fields that it gives to the record.

use std::sync::Arc;

use alluvia_model::{Column, ColumnType, Comparison};
use alluvia_pipeline::{Branch, Filter, Node, Order, Rule, Shape, respell};
use alluvia_query::Session;
use arrow::array::{ArrayRef, BooleanArray};
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::digest;

pub const DATASET: &str = "warehouse";

/// Selects the `wanted` columns of the root, and then the digest of each column of the table. The functions
/// that it calls are defined in `session`.
pub fn sql(root: &Node, wanted: &[String], session: &Session) -> String {
    digest::define_in(session);
    let mut steps = Steps { session, queries: Vec::new() };
    let whole = steps.node(root, &wanted.iter().map(|name| own(name)).collect_vec());
    format!("WITH {}\nSELECT * FROM {}", steps.queries.join(",\n"), whole.name)
}

struct Steps<'a> {
    session: &'a Session,
    queries: Vec<String>,
}

struct Step {
    name: String,
    /// For each field, whether it is a nest, which is empty and not NULL where nothing matches.
    nests: Vec<bool>,
}

impl Steps<'_> {
    fn add(&mut self, query: &str, nests: Vec<bool>) -> Step {
        let name = format!("step{}", self.queries.len());
        self.queries.push(format!("{name} AS ({query})"));
        Step { name, nests }
    }

    /// One row for each of the node's own.
    fn node(&mut self, node: &Node, wanted: &[String]) -> Step {
        let mut fields = node.columns.iter().map(|it| (format!("digest({})", own(&it.name)), false)).collect_vec();
        let mut joins = String::new();
        for branch in &node.branches {
            let Step { name, nests } = self.branch(branch);
            let on = branch
                .on
                .iter()
                .enumerate()
                .map(|(at, on)| format!("{} = {name}.x{at}", self.matched(&on.parent, on.rule)));
            joins += &format!(" LEFT JOIN {name} ON {}", on.format(" AND "));
            for (at, column) in node.columns.iter().enumerate() {
                let Shape::Currency(amounts) = &branch.shape else { break };
                let Some(amount) = amounts.iter().find(|amount| amount.column == column.id).cloned() else { continue };
                let shift = format!("shift_{name}_{at}");
                self.session.define(&shift, column.kind.arrow(), move |it: &[ArrayRef]| amount.shifted(&it[0], &it[1]));
                fields[at].0 = format!("digest({shift}({}, {name}.x{}))", own(&column.name), branch.on.len());
            }
            fields.extend(nests.into_iter().enumerate().map(|(at, is_nest)| {
                (if is_nest { format!("coalesce({name}.f{at}, 0)") } else { format!("{name}.f{at}") }, is_nest)
            }));
        }
        let conditions = [
            node.filter.as_ref().map(|filter| self.condition(filter)),
            node.live_only.then(|| "\"_deleted_at\" IS NULL".to_owned()),
        ];
        let condition = conditions.into_iter().flatten().chain(["TRUE".to_owned()]).join(" AND ");
        let wanted = wanted.iter().enumerate().map(|(at, value)| format!("{value} AS x{at}"));
        let columns =
            wanted.chain(fields.iter().enumerate().map(|(at, (value, _))| format!("{value} AS f{at}"))).join(", ");
        let rows = format!("SELECT * FROM {DATASET}.{} WHERE {condition}", quoted(&node.table));
        let nests = fields.into_iter().map(|(_, is_nest)| is_nest).collect();
        self.add(&format!("SELECT {columns} FROM ({rows}) AS own{joins}"), nests)
    }

    /// A `where` sees its columns' types in the source, which this query does not.
    fn condition(&self, filter: &Filter) -> String {
        let (name, filter) = (format!("condition{}", self.queries.len()), filter.clone());
        // The first argument gives a condition that reads no column its number of rows.
        let arguments = filter.columns().iter().map(|column| format!(", {}", quoted(&column.name))).join("");
        self.session.define(&name, DataType::Boolean, move |columns: &[ArrayRef]| {
            Ok(Arc::new(BooleanArray::from(filter.holds(&columns[1..], columns[0].len())?)) as ArrayRef)
        });
        format!("{name}(TRUE{arguments})")
    }

    /// At most one row for each value of the match.
    fn branch(&mut self, branch: &Branch) -> Step {
        let mut wanted = branch.on.iter().map(|on| self.matched(&on.child, on.rule)).collect_vec();
        let by = (0..wanted.len()).map(|at| format!("x{at}")).join(", ");
        let mut ordering = Vec::new();
        for Order { column, descending } in if let Shape::List(order) = &branch.shape { &order[..] } else { &[] } {
            let direction = if *descending { "DESC NULLS FIRST" } else { "ASC NULLS LAST" };
            let is_number = column.comparison == Comparison::Number && column.kind == ColumnType::Text;
            let value = own(&column.name);
            for value in is_number.then(|| format!("CAST({value} AS NUMERIC)")).into_iter().chain([value]) {
                ordering.push(format!("x{} {direction}", wanted.len()));
                wanted.push(value);
            }
        }
        wanted.extend(matches!(branch.shape, Shape::Currency(_)).then(|| own(&branch.node.columns[0].name)));
        let rows = self.node(&branch.node, &wanted);
        let record = format!("combine({})", (0..rows.nests.len()).map(|at| format!("f{at}")).join(", "));
        match branch.shape {
            Shape::Flatten => rows,
            Shape::Currency(_) => Step { nests: Vec::new(), ..rows },
            Shape::Struct => self.add(&format!("SELECT {by}, {record} AS f0 FROM {}", rows.name), vec![false]),
            Shape::List(_) => {
                ordering.push("record".to_owned());
                let place = format!("row_number() OVER (PARTITION BY {by} ORDER BY {})", ordering.join(", "));
                let carried = (0..wanted.len()).map(|at| format!("x{at}")).join(", ");
                let records = format!("SELECT {carried}, {record} AS record FROM {}", rows.name);
                let placed =
                    format!("SELECT {by}, combine(CAST({place} AS BIGINT), record) AS placed FROM ({records})");
                self.add(&format!("SELECT {by}, bit_xor(placed) AS f0 FROM ({placed}) GROUP BY {by}"), vec![true])
            }
        }
    }

    /// A column in a form that is equal exactly where the source holds the values to be equal.
    fn matched(&self, column: &Column, rule: Rule) -> String {
        let value = own(&column.name);
        match rule {
            Rule::IgnoreCase => format!("lower({value})"),
            Rule::Collation => {
                let (name, column) =
                    (format!("respell_{}", column.collation.as_deref().unwrap_or_default()), column.clone());
                self.session.define(&name, DataType::Utf8, move |texts: &[ArrayRef]| respell(&texts[0], &column));
                format!("{name}({value})")
            }
            Rule::IgnorePadding if column.comparison == Comparison::IgnorePadding => format!("rtrim({value}, ' ')"),
            Rule::Plain | Rule::IgnorePadding => value,
            Rule::Number => format!("CAST({value} AS NUMERIC)"),
            Rule::Float => format!("CAST({value} AS DOUBLE PRECISION)"),
        }
    }
}

fn own(column: &str) -> String {
    format!("own.{}", quoted(column))
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
