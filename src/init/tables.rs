//! Which tables and columns the file has, under which names, and which foreign keys a nested table can follow.

use std::collections::{HashMap, HashSet};

use alluvia_iceberg::check_table_name;
use alluvia_model::{Cause, Column, ColumnType, Comparison, Identity, Reference, SourceTable, Survey};
use itertools::Itertools;

use super::secrets::looks_secret;
use super::words::{plain, unused};

/// The pages of a smaller table are mostly empty, and say nothing of its rows.
pub const MEASURABLE_BYTES: u64 = 1 << 20;
const USUAL_ROW_BYTES: u64 = 100;

pub struct Catalog<'a> {
    pub survey: &'a Survey,
    pub tables: Vec<Table<'a>>,
    /// Those between followed tables that can be matched exactly.
    pub keys: Vec<ForeignKey<'a>>,
    /// The others between followed tables, each with the reason.
    pub unusable_keys: Vec<(&'a Reference, &'static str)>,
    /// No table can be followed as the source is, most likely for lack of a right. The file then has them all.
    pub is_blocked: bool,
}

pub struct Table<'a> {
    pub source: &'a SourceTable,
    /// Why the file leaves it out.
    pub obstacle: Option<Cause>,
    pub target: String,
    /// The columns that are stored, each with its name in the warehouse.
    pub columns: Vec<(&'a Column, String)>,
    pub secrets: Vec<&'a str>,
    /// They look like secrets too, but rows are found or joined by them.
    pub secret_keys: Vec<&'a str>,
}

/// Its tables are positions in [`Catalog::tables`].
pub struct ForeignKey<'a> {
    pub child: usize,
    pub parent: usize,
    pub reference: &'a Reference,
}

impl<'a> Catalog<'a> {
    pub fn of(survey: &'a Survey) -> Self {
        let mut joined: HashSet<(&str, &str)> = HashSet::new();
        for it in &survey.references {
            joined.extend(it.columns.iter().map(|column| (it.child.as_str(), column.as_str())));
            joined.extend(it.parent_columns.iter().map(|column| (it.parent.as_str(), column.as_str())));
        }
        let sorted = survey.tables.iter().sorted_by_key(|table| &table.name);
        let mut tables = sorted.map(|table| Table::of(table, &joined)).collect_vec();
        let is_blocked = tables.iter().all(|table| table.obstacle.is_some());
        if is_blocked {
            tables.iter_mut().for_each(|table| table.obstacle = None);
        }
        settle_targets(&mut tables);
        let mut catalog = Self { survey, tables, keys: Vec::new(), unusable_keys: Vec::new(), is_blocked };
        catalog.sort_keys();
        catalog
    }

    pub fn followed(&self) -> impl Iterator<Item = (usize, &Table<'a>)> {
        self.tables.iter().enumerate().filter(|(_, table)| table.obstacle.is_none())
    }

    /// In the order of their columns.
    pub fn keys_of(&self, child: usize) -> impl Iterator<Item = &ForeignKey<'a>> {
        let start = self.keys.partition_point(|key| key.child < child);
        self.keys[start..].iter().take_while(move |key| key.child == child)
    }

    pub fn is_referenced(&self, parent: usize) -> bool {
        self.keys.iter().any(|key| key.parent == parent && key.child != parent)
    }

    fn sort_keys(&mut self) {
        let positions: HashMap<&str, usize> =
            self.followed().map(|(at, table)| (table.source.name.as_str(), at)).collect();
        let all = self.survey.references.iter().unique_by(|it| (&it.child, &it.columns, &it.parent)).collect_vec();
        let parents = all.iter().counts_by(|it| (&it.child, &it.columns));
        for &reference in &all {
            let ends = positions.get(reference.child.as_str()).zip(positions.get(reference.parent.as_str()));
            let Some((&child, &parent)) = ends else { continue };
            let flaw = match parents[&(&reference.child, &reference.columns)] {
                1 => flaw(reference, &self.tables[child], &self.tables[parent]),
                _ => Some("those columns refer to several tables"),
            };
            match flaw {
                Some(flaw) => self.unusable_keys.push((reference, flaw)),
                None => self.keys.push(ForeignKey { child, parent, reference }),
            }
        }
        let tables = &self.tables;
        self.keys
            .sort_by_key(|key| (key.child, tables[key.child].source.schema.index_named(&key.reference.columns[0])));
    }
}

/// Why a join along it could be refused, or could suspend its table.
fn flaw(reference: &Reference, child: &Table<'_>, parent: &Table<'_>) -> Option<&'static str> {
    use ColumnType::{Decimal, Int, Long};
    let mut matched = Vec::new();
    for (own, other) in reference.columns.iter().zip(&reference.parent_columns) {
        let (Some(own), Some(other)) = (child.column(own), parent.column(other)) else {
            return Some("one of its columns is not replicated");
        };
        let sides = [own, other];
        let has_weights = own.collation.is_some() && own.collation == other.collation;
        if !has_weights && sides.iter().any(|it| matches!(it.comparison, Comparison::Collated | Comparison::Other(_))) {
            return Some("it is compared by a collation or a type that Alluvia cannot reproduce");
        }
        let numbers =
            sides.iter().filter(|it| matches!(it.kind, Int | Long | Decimal { .. }) || it.is_number_as_text());
        match numbers.count() {
            2 => {}
            0 if own.kind == other.kind && !own.kind.is_nested() => {}
            _ => return Some("its columns are arrays, or differ in type"),
        }
        matched.push(other.id);
    }
    let is_unique = parent.source.schema.unique.iter().any(|set| set.iter().all(|id| matched.contains(id)));
    (!is_unique).then_some("the columns that it refers to are not unique in the whole table")
}

/// A table keeps its own name unless an earlier one has it, in any letter case. One with a schema in it gives way.
fn settle_targets(tables: &mut [Table<'_>]) {
    let mut taken = HashSet::from(["_exceptions".to_owned()]);
    let is_prefixed = |table: &Table<'_>| !table.source.name.ends_with(&format!(".{}", table.target));
    let mut renamed = Vec::new();
    for table in tables.iter_mut().sorted_by_key(|table| (table.obstacle.is_some(), is_prefixed(table))) {
        if check_table_name(&table.target).is_err() || !taken.insert(table.target.to_lowercase()) {
            renamed.push(table);
        }
    }
    for table in renamed {
        let name = Some(plain(&table.source.name)).filter(|name| !name.is_empty());
        table.target = unused(name.as_deref().unwrap_or("table"), |name| !taken.contains(name));
        taken.insert(table.target.clone());
    }
}

impl<'a> Table<'a> {
    fn of(source: &'a SourceTable, joined: &HashSet<(&str, &str)>) -> Self {
        let obstacle = source.unfit.clone().filter(|_| !source.is_awaited()).or(source.unfit_for_updates.clone());
        let target = source.default_target.clone();
        let mut table = Self { source, obstacle, target, columns: vec![], secrets: vec![], secret_keys: vec![] };
        let mut taken = HashSet::new();
        for column in &source.schema.columns {
            if looks_secret(column) {
                let identifies = matches!(&source.schema.identity, Identity::Key(key) if key.contains(&column.id));
                if !identifies && !joined.contains(&(source.name.as_str(), column.name.as_str())) {
                    table.secrets.push(&column.name);
                    continue;
                }
                table.secret_keys.push(&column.name);
            }
            // Most readers ignore letter case.
            let mut name = if column.name.trim().is_empty() { "column" } else { &column.name }.to_owned();
            if name != column.name || taken.contains(&name.to_lowercase()) {
                let is_own = |name: &str| source.schema.columns.iter().any(|it| it.name.to_lowercase() == name);
                name = unused(&name, |name| !taken.contains(&name.to_lowercase()) && !is_own(&name.to_lowercase()));
            }
            taken.insert(name.to_lowercase());
            table.columns.push((column, name));
        }
        if table.columns.is_empty() && !table.secrets.is_empty() {
            table.obstacle.get_or_insert(Cause::plain("all its columns look like secrets"));
        }
        table
    }

    pub fn rows(&self) -> u64 {
        self.source.estimated_rows
    }

    pub fn row_bytes(&self) -> u64 {
        let bytes = self.source.estimated_bytes;
        if bytes < MEASURABLE_BYTES { USUAL_ROW_BYTES } else { bytes / self.rows().max(1) }
    }

    pub fn column(&self, name: &str) -> Option<&'a Column> {
        self.columns.iter().map(|(column, _)| *column).find(|column| column.name == name)
    }

    /// A source column's name in the warehouse.
    pub fn stored(&self, name: &str) -> String {
        self.columns.iter().find(|(column, _)| column.name == name).map_or(name, |(_, stored)| stored).to_owned()
    }

    /// Empty if it has none.
    pub fn key(&self) -> Vec<&'a Column> {
        let schema = &self.source.schema;
        let has_key = matches!(schema.identity, Identity::Key(_));
        schema.identity_indices().into_iter().filter(|_| has_key).map(|at| &schema.columns[at]).collect()
    }
}

pub fn is_time(column: &Column) -> bool {
    matches!(column.kind, ColumnType::Date | ColumnType::Timestamp | ColumnType::TimestampTz)
}
