//! A table's definition as `SHOW CREATE TABLE` gives it, and the constraints that `ALTER TABLE` spells the same way.

use alluvia_model::{Action, ColumnId};

use super::Dialect;
use super::column::ColumnSpec;
use super::tokens::{Parser, tokenize};
use crate::catalog::{Collation, ColumnDef, Fallback, ForeignKey, Kind, Table, TableName, Unique, new_incarnation};

/// Of a definition, or of one `ALTER TABLE`. The server allows a table 4,096 columns.
pub const MOST_PARTS: usize = 10_000;

pub enum Constraint {
    Index(Index),
    Reference(Reference),
    /// A check or a period.
    Other,
}

#[derive(Debug)]
pub struct Index {
    pub name: String,
    pub is_primary: bool,
    pub is_unique: bool,
    /// `IF NOT EXISTS`.
    pub is_optional: bool,
    /// It is on an expression or a hash.
    pub has_hidden_column: bool,
    has_prefix: bool,
    /// `None` if it has a part that is no column.
    columns: Option<Vec<String>>,
}

#[derive(Debug)]
pub struct Reference {
    /// The key, with its own columns still to be filled in.
    key: ForeignKey,
    columns: Vec<String>,
}

impl Constraint {
    /// `None`, with the parser where it was, if no constraint comes next.
    pub fn parse(parser: &mut Parser<'_>) -> Option<Self> {
        const STARTS: [&str; 4] = ["PRIMARY KEY", "UNIQUE", "FOREIGN KEY", "CHECK"];
        const INDEXES: [&str; 6] = ["KEY", "INDEX", "FULLTEXT", "SPATIAL", "VECTOR KEY", "VECTOR INDEX"];
        let mut ahead = *parser;
        let mut name = "";
        if ahead.eat("CONSTRAINT") && !ahead.sees(&STARTS) {
            ahead.eat("IF NOT EXISTS");
            name = ahead.name()?;
        }
        if ahead.eat("FOREIGN KEY") {
            return Reference::parse(name, ahead).map(Self::Reference);
        }
        if ahead.eat_any(&["CHECK", "PERIOD FOR"]) {
            return Some(Self::Other);
        }
        let (is_primary, is_unique) = (ahead.eat("PRIMARY KEY"), ahead.eat("UNIQUE"));
        if !ahead.eat_any(&INDEXES) && !is_primary && !is_unique {
            return None;
        }
        let is_optional = ahead.eat("IF NOT EXISTS");
        if !ahead.sees(&["USING"]) {
            name = ahead.name().unwrap_or(name);
        }
        let name = if is_primary { "PRIMARY" } else { name };
        Some(Self::Index(Index { is_primary, is_optional, ..Index::parse(name, is_primary || is_unique, ahead)? }))
    }
}

fn next_group<'a>(parser: &mut Parser<'a>) -> Option<Parser<'a>> {
    loop {
        match parser.group() {
            None if !parser.is_done() => parser.skip(),
            group => return group,
        }
    }
}

fn names(group: Parser<'_>) -> Option<Vec<String>> {
    group.list().into_iter().map(|mut part| part.name().map(str::to_owned)).collect()
}

fn ids(table: &Table, names: &[String]) -> Option<Vec<ColumnId>> {
    names.iter().map(|name| table.position_of(name).map(|at| table.columns[at].id)).collect()
}

impl Index {
    /// Reads from anywhere before its columns.
    pub fn parse(name: &str, is_unique: bool, mut parser: Parser<'_>) -> Option<Self> {
        let is_hashed = parser.has("USING HASH");
        let parts = next_group(&mut parser)?;
        let columns = names(parts).filter(|_| !parts.has("WITHOUT OVERLAPS"));
        Some(Self {
            name: name.to_owned(),
            is_primary: false,
            is_unique,
            is_optional: false,
            has_hidden_column: is_hashed || columns.is_none(),
            has_prefix: next_group(&mut { parts }).is_some(),
            columns,
        })
    }

    pub fn unique_in(&self, table: &Table) -> Option<Unique> {
        let columns = ids(table, self.columns.as_ref().filter(|_| self.is_unique)?)?;
        Some(Unique { name: self.name.clone(), columns })
    }

    /// Whether the server takes it for the primary key where there is none.
    fn identifies_rows(&self, table: &Table, unique: &Unique) -> bool {
        let is_plain = |column: &ColumnDef| !column.is_nullable && column.generated_from.is_none();
        let mut columns = table.columns.iter().filter(|column| unique.columns.contains(&column.id));
        self.is_primary || (!self.has_prefix && !self.has_hidden_column && columns.all(is_plain))
    }
}

impl Reference {
    fn parse(name: &str, mut parser: Parser<'_>) -> Option<Self> {
        let columns = names(next_group(&mut parser)?)?;
        let parent = parser.eat("REFERENCES").then(|| parser.table_name())??;
        let parent_columns = names(parser.group()?)?;
        let action = |event: &str| {
            let actions = [("CASCADE", Action::Cascade), ("SET NULL", Action::SetNull)];
            actions.into_iter().find(|(words, _)| parser.has(&format!("ON {event} {words}"))).map(|(_, action)| action)
        };
        let (name, on_delete, on_update) = (name.to_owned(), action("DELETE"), action("UPDATE"));
        Some(Self {
            key: ForeignKey { name, columns: Vec::new(), parent, parent_columns, on_delete, on_update },
            columns,
        })
    }

    pub fn has_action(&self) -> bool {
        self.key.on_delete.or(self.key.on_update).is_some()
    }
}

/// Reads a table's `CHARACTER SET` and `COLLATE`, if one comes next.
pub fn parse_collation(parser: &mut Parser<'_>) -> Option<Collation> {
    let mut ahead = *parser;
    let mut option = |names: &[&str]| {
        let mut further = ahead;
        further.eat("DEFAULT");
        let value = further.eat_any(names).then(|| further.value())??;
        ahead = further;
        Some(value).filter(|value| !value.eq_ignore_ascii_case("DEFAULT"))
    };
    let collation = match (option(&["CHARACTER SET", "CHARSET"]), option(&["COLLATE"])) {
        (charset, Some(name)) => Collation::named(name, charset.unwrap_or_default()),
        (charset, None) => Collation::new(charset?, ""),
    };
    if collation.charset.is_empty() {
        return None;
    }
    *parser = ahead;
    Some(collation)
}

/// The error says why the table cannot be followed.
pub fn parse_table(name: &TableName, sql: &str, dialect: Dialect) -> Result<Table, String> {
    let tokens = tokenize(sql, dialect);
    let mut parser = Parser { rest: &tokens, dialect, database: &name.database };
    if parser.eat("CREATE TABLE") { read_table(name, parser) } else { Err(unreadable()) }
}

/// A definition in the log, if it leaves nothing that matters to the server's defaults, as one from the catalog does.
pub fn parse_new_table(name: &TableName, parser: Parser<'_>) -> Option<Table> {
    let mut table = read_table(name, parser).ok()?;
    for column in &mut table.columns {
        column.forget_converted_labels();
    }
    let has_primary_key = table.unique.first().is_some_and(|unique| unique.name == "PRIMARY");
    let is_stated = has_primary_key && !table.collation.charset.is_empty() && !parser.dialect.respells_types();
    is_stated.then_some(table)
}

fn unreadable() -> String {
    "its definition could not be read".to_owned()
}

fn read_table(name: &TableName, mut parser: Parser<'_>) -> Result<Table, String> {
    let parts = next_group(&mut parser).map(Parser::list).filter(|parts| parts.len() <= MOST_PARTS);
    let parts = parts.ok_or_else(unreadable)?;
    if parser.has("WITH SYSTEM VERSIONING") {
        return Err("it is system-versioned, so its log has rows that a copy does not".to_owned());
    }
    let mut table = Table {
        name: name.clone(),
        incarnation: new_incarnation(),
        columns: Vec::new(),
        last_column_id: 0,
        key: Vec::new(),
        unique: Vec::new(),
        foreign_keys: Vec::new(),
        collation: Collation::default(),
        engine: String::new(),
        has_hidden_columns: false,
    };
    while !parser.is_done() && !parser.sees(&["PARTITION BY"]) {
        if parser.eat("ENGINE") {
            table.engine = parser.value().unwrap_or_default().to_lowercase();
        } else if let Some(collation) = parse_collation(&mut parser) {
            table.collation = collation;
        } else {
            parser.skip();
        }
    }
    for mut part in parts {
        match Constraint::parse(&mut part) {
            Some(Constraint::Index(index)) => {
                table.has_hidden_columns |= index.has_hidden_column;
                let Some(unique) = index.unique_in(&table) else { continue };
                if table.key.is_empty() && index.identifies_rows(&table, &unique) {
                    table.key.clone_from(&unique.columns);
                }
                table.unique.push(unique);
            }
            Some(Constraint::Reference(reference)) if reference.has_action() => {
                let columns = ids(&table, &reference.columns).ok_or_else(unreadable)?;
                table.foreign_keys.push(ForeignKey { columns, ..reference.key });
            }
            Some(_) => {}
            None => {
                table.last_column_id += 1;
                let spec = ColumnSpec::parse(&mut part).ok_or_else(unreadable)?;
                let column = spec.define(ColumnId(table.last_column_id), &table.collation);
                let column =
                    column.ok_or_else(|| format!("the type of its column `{}` is not supported", spec.name))?;
                table.columns.push(without_guesses(column));
            }
        }
    }
    Ok(table)
}

/// Every foreign key of a definition, with or without an action.
pub fn parse_references(name: &TableName, sql: &str, dialect: Dialect) -> Vec<alluvia_model::Reference> {
    let tokens = tokenize(sql, dialect);
    let parts = next_group(&mut Parser { rest: &tokens, dialect, database: &name.database });
    let parts = parts.into_iter().flat_map(|parts| parts.list());
    let references = parts.filter_map(|mut part| match Constraint::parse(&mut part)? {
        Constraint::Reference(Reference { key, columns }) => Some(alluvia_model::Reference {
            child: name.to_string(),
            columns,
            parent: key.parent.to_string(),
            parent_columns: key.parent_columns,
            most_children: None,
        }),
        _ => None,
    });
    references.collect()
}

/// The catalog rounds a FLOAT's default and a DOUBLE's long one, and writes `?` for what it cannot spell.
fn without_guesses(mut column: ColumnDef) -> ColumnDef {
    match (&column.kind, &column.default) {
        (Kind::Float, Fallback::Text(text) | Fallback::Number(text)) if text != "0" => {
            column.default = Fallback::Unknown
        }
        (Kind::Double, Fallback::Text(text) | Fallback::Number(text)) if text.len() > 15 => {
            column.default = Fallback::Unknown
        }
        (_, Fallback::Text(text)) if text.contains('?') => column.default = Fallback::Unknown,
        _ => {}
    }
    if let Kind::Enum(labels) | Kind::Set(labels) = &mut column.kind {
        let may_be_respelled = column.collation.holds("\u{10000}") || column.collation.charset == "gb18030";
        labels.iter_mut().for_each(|label| drop(label.take_if(|label| may_be_respelled && label.contains('?'))));
    }
    column
}
