//! The schema of a merged table, whose members' columns are matched by name, and what keeps two tables from merging.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{Cause, Column, ColumnId, ColumnType, Comparison, Identity, SourceType, TableSchema};

/// Smaller ids are those of the columns that Alluvia adds.
const FIRST_ID: u32 = 16;
const DELETED_AT: ColumnId = ColumnId(2);

/// The members' columns in the order in which they are first seen, and then those that Alluvia adds, which keep their
/// ids. Where members are in [`conflict`], the first has its way.
pub fn union_schema(members: &[Arc<TableSchema>]) -> TableSchema {
    let mut columns: Vec<Column> = Vec::new();
    for column in members.iter().flat_map(|member| &member.columns) {
        match columns.iter_mut().find(|known| known.name == column.name) {
            Some(known) => unite(known, column),
            None => columns.push(column.clone()),
        }
    }
    columns.sort_by_key(|column| (column.id.0 < FIRST_ID).then_some(column.id));
    for (id, column) in (FIRST_ID..).zip(&mut columns).filter(|(_, column)| column.id.0 >= FIRST_ID) {
        column.id = ColumnId(id);
    }
    let mut union = TableSchema { columns, identity: Identity::WholeRow, unique: Vec::new() };
    let Some(first) = members.first() else { return union };
    let ids_of = |names: Vec<&str>| -> Vec<ColumnId> {
        names.into_iter().filter_map(|name| Some(union.columns[union.index_named(name)?].id)).collect()
    };
    let identity_of = |member: &TableSchema| match &member.identity {
        Identity::Key(key) => Identity::Key(ids_of(names_of(member, key))),
        keyless => keyless.clone(),
    };
    let identity = Some(identity_of(first)).filter(|it| members.iter().all(|member| identity_of(member) == *it));
    let is_unique_in = |member: &TableSchema, names: &[&str]| {
        let names: BTreeSet<&str> = names.iter().copied().collect();
        member.unique.iter().any(|set| BTreeSet::from_iter(names_of(member, set)) == names)
    };
    let sets = first.unique.iter().map(|set| names_of(first, set));
    let unique = sets.filter(|set| members.iter().all(|member| is_unique_in(member, set))).map(ids_of).collect();
    (union.identity, union.unique) = (identity.unwrap_or(Identity::WholeRow), unique);
    union
}

fn unite(known: &mut Column, other: &Column) {
    if known.kind.widens_to(&other.kind) {
        known.kind = other.kind.clone();
    } else if !other.kind.widens_to(&known.kind) {
        return;
    }
    let (own_type, other_type) = (known.sql_type(), other.sql_type());
    if own_type != other_type || known.comparison != other.comparison {
        known.source_type = common_type(&own_type, &other_type).unwrap_or(own_type);
    }
    if known.comparison != other.comparison {
        // A join by either rule would be wrong for the other's rows.
        known.comparison = Comparison::Other("a rule that differs between the merged tables".to_owned());
    }
    known.collation.take_if(|own| other.collation.as_ref() != Some(own));
    known.doc = known.doc.take().or_else(|| other.doc.clone());
}

/// The type by which SQL treats the values of both rightly, if there is one.
fn common_type(first: &SourceType, second: &SourceType) -> Option<SourceType> {
    use SourceType::{Char, Enum, Plain, SmallInt, Struct, Varchar};
    match (first, second) {
        _ if first == second => Some(first.clone()),
        (Plain, SmallInt | Varchar) | (SmallInt | Varchar, Plain) => Some(Plain),
        (Char(_), Char(_)) => Some(Char(None)),
        (Enum(labels), Enum(others)) => Some(Enum(united_labels(labels, others))),
        (Struct(fields), Struct(others)) if fields.len() == others.len() => {
            fields.iter().zip(others).map(|(own, other)| common_type(own, other)).collect::<Option<_>>().map(Struct)
        }
        // A struct whose fields are all plain says so only once.
        (Struct(fields), Plain) | (Plain, Struct(fields)) => {
            fields.iter().all(|field| common_type(field, &Plain).is_some()).then_some(Plain)
        }
        _ => None,
    }
}

/// A label that only `others` has goes before the next one that both have, as labels sort by their place.
fn united_labels(labels: &[String], others: &[String]) -> Vec<String> {
    let (mut united, mut place) = (labels.to_vec(), labels.len());
    for label in others.iter().rev() {
        match united.iter().position(|known| known == label) {
            Some(at) => place = at,
            None => united.insert(place, label.clone()),
        }
    }
    united
}

fn names_of<'a>(schema: &'a TableSchema, ids: &[ColumnId]) -> Vec<&'a str> {
    ids.iter().filter_map(|id| Some(schema.columns[schema.index_of(*id)?].name.as_str())).collect()
}

/// Why two tables cannot be members of one. Each pair has the first table's side first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Conflict {
    Type {
        column: String,
        types: [ColumnType; 2],
    },
    LetterCase {
        columns: [String; 2],
    },
    SourceType {
        column: String,
        types: [String; 2],
    },
    /// A table with no key has no columns here.
    Key {
        columns: [Vec<String>; 2],
    },
    SoftDelete {
        is_first: bool,
    },
}

/// The first reason why one schema cannot serve both tables. A column that only one has is none.
pub fn conflict(a: &TableSchema, b: &TableSchema) -> Option<Conflict> {
    let soft_deletes = [a, b].map(|schema| schema.index_of(DELETED_AT).is_some());
    if soft_deletes[0] != soft_deletes[1] {
        return Some(Conflict::SoftDelete { is_first: soft_deletes[0] });
    }
    let lower: Vec<_> = b.columns.iter().map(|column| column.name.to_lowercase()).collect();
    let of_column = |own: &Column| {
        let name = own.name.to_lowercase();
        column_conflict(own, &b.columns[lower.iter().position(|other| *other == name)?])
    };
    let keys = [a, b].map(|schema| match &schema.identity {
        Identity::Key(key) => names_of(schema, key).into_iter().map(str::to_owned).collect(),
        Identity::WholeRow | Identity::AppendOnly => Vec::new(),
    });
    a.columns.iter().find_map(of_column).or_else(|| (keys[0] != keys[1]).then_some(Conflict::Key { columns: keys }))
}

fn column_conflict(a: &Column, b: &Column) -> Option<Conflict> {
    let both = [a, b];
    if a.name != b.name {
        return Some(Conflict::LetterCase { columns: both.map(|it| it.name.clone()) });
    }
    let is_by_value = both.map(|it| it.source_type == SourceType::Numeric);
    let column = || a.name.clone();
    if is_by_value == [true; 2] && depth(&a.kind) == depth(&b.kind) {
        None
    } else if !a.kind.widens_to(&b.kind) && !b.kind.widens_to(&a.kind) {
        Some(Conflict::Type { column: column(), types: both.map(|it| it.kind.clone()) })
    } else if common_type(&a.sql_type(), &b.sql_type()).is_none() {
        Some(Conflict::SourceType { column: column(), types: both.map(type_name) })
    } else {
        None
    }
}

fn depth(kind: &ColumnType) -> usize {
    if let ColumnType::List(element) = kind { 1 + depth(element) } else { 0 }
}

/// It leaves out an enum's labels, which are values.
fn type_name(column: &Column) -> String {
    match column.sql_type() {
        SourceType::Plain => column.kind.to_string(),
        SourceType::Char(_) => "char".to_owned(),
        SourceType::Enum(_) => "an enum".to_owned(),
        SourceType::Struct(_) => "a struct with typed fields".to_owned(),
        SourceType::Other(name) => name,
        named => format!("{named:?}").to_lowercase(),
    }
}

impl Conflict {
    /// Takes the names of the two tables, in the order in which [`conflict`] took their schemas.
    pub fn describe(&self, first: &str, second: &str) -> Cause {
        const MIGRATE: &str = "or migrate the other tables alike";
        let of_types = |column: &str, [a, b]: [String; 2]| {
            let what = format!("`{column}` is {a} in {first} and {b} in {second}");
            Cause::new(what, format!("`cast` it to one type in both, `rename` it in one, {MIGRATE}"))
        };
        match self {
            Self::Type { column, types } => of_types(column, types.each_ref().map(ColumnType::to_string)),
            Self::SourceType { column, types } => of_types(column, types.clone()),
            Self::LetterCase { columns: [a, b] } => Cause::new(
                format!("`{a}` in {first} and `{b}` in {second} differ only in letter case, which most readers ignore"),
                format!("`rename` one of them, {MIGRATE}"),
            ),
            Self::Key { columns } => {
                let shown = |key: &Vec<String>| match &key[..] {
                    [] => "no key".to_owned(),
                    key => format!("the key ({})", key.join(", ")),
                };
                let [a, b] = columns.each_ref().map(shown);
                let remedy =
                    "give both the same `origin` columns, name a missing key under `key`, `rename` its columns";
                Cause::new(format!("{first} has {a} and {second} has {b}"), format!("{remedy}, {MIGRATE}"))
            }
            Self::SoftDelete { is_first } => {
                let (with, without) = if *is_first { (first, second) } else { (second, first) };
                Cause::new(
                    format!("{with} keeps its deleted rows and {without} does not"),
                    "set `soft_delete` alike for both; it needs a `key` in a table that has none",
                )
            }
        }
    }
}

#[cfg(test)]
mod tests;
