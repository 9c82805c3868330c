//! What a statement in the binlog does to tables.

use super::Dialect;
use super::clause::{Clause, NOT_UNDERSTOOD, parse_clauses};
use super::definition::{Index, parse_new_table};
use super::tokens::{MOST_TOKENS, Parser, tokenize};
use super::uses::{Uses, skip_to_program, uses};
use crate::catalog::{Table, TableName};

/// The statements of which [`uses`] knows every form.
const OF_ROWS: [&str; 9] = ["INSERT", "REPLACE", "UPDATE", "DELETE", "LOAD", "SELECT", "DO", "WITH", "CREATE"];
const HARMLESS: [&str; 10] = [
    "GRANT",
    "REVOKE",
    "FLUSH",
    "ANALYZE TABLE",
    "ANALYZE TABLES",
    "SET PASSWORD",
    "SET DEFAULT ROLE",
    "RENAME USER",
    "INSTALL",
    "UNINSTALL",
];

#[derive(Debug)]
pub enum Statement {
    Harmless,
    /// Views, triggers or routines of these databases are gone, or are others.
    Redefine(Vec<String>),
    /// It changed rows, which the log does not have. With no list of what it uses, they may be any table's.
    Changes(Option<Uses>),
    /// It may have changed the rows and the definition of any table.
    Unreadable,
    Truncate(TableName),
    /// These tables keep their rows, in new files.
    Optimize(Vec<TableName>),
    /// These tables keep their definitions, but perhaps not their rows.
    Rewrite(Vec<TableName>),
    Create(TableName, Origin),
    CreateIfAbsent(TableName),
    /// These names now mean other tables, or none.
    Replace(Vec<TableName>),
    /// Each table's old name and its new one, in the order in which they change.
    Rename(Vec<(TableName, TableName)>),
    DropDatabase(String),
    Alter {
        table: TableName,
        clauses: Vec<Clause>,
    },
}

/// Where a new table's definition comes from.
#[derive(Debug)]
pub enum Origin {
    Like(TableName),
    Stated(Box<Table>),
}

impl Statement {
    /// With `is_doubtful`, the statement may not have done all that it says, or not to the tables that it seems to.
    pub fn parse(sql: &str, database: &str, dialect: Dialect, is_doubtful: bool) -> Self {
        let tokens = tokenize(sql, dialect);
        let mut parser = Parser { rest: &tokens, dialect, database };
        let mut is_doubtful = is_doubtful;
        if parser.eat("SET STATEMENT") {
            while !parser.is_done() && !parser.eat("FOR") {
                // The event has this mode, but the text was read under the session's.
                is_doubtful |= parser.sees(&["SQL_MODE"]);
                parser.skip();
            }
        }
        match statement(parser) {
            Some(Self::Changes(_)) => {
                let is_whole = parser.sees(&OF_ROWS) && tokens.len() < MOST_TOKENS && !is_doubtful;
                Self::Changes(is_whole.then(|| uses(parser, sql)).flatten())
            }
            Some(_) if tokens.len() == MOST_TOKENS => Self::Unreadable,
            Some(statement) if is_doubtful => statement.doubted(),
            statement => statement.unwrap_or(Self::Unreadable),
        }
    }

    fn doubted(self) -> Self {
        match self {
            Self::Truncate(table) => Self::Rewrite(vec![table]),
            Self::Create(table, _) => Self::Replace(vec![table]),
            Self::Rename(pairs) => Self::Replace(pairs.into_iter().flat_map(<[_; 2]>::from).collect()),
            Self::Alter { table, clauses } => {
                let doubt = |clause| match clause {
                    Clause::RenameTo(name) => vec![Clause::Replace(table.clone()), Clause::Replace(name)],
                    clause => vec![clause],
                };
                let clauses = clauses.into_iter().flat_map(doubt).chain([NOT_UNDERSTOOD]).collect();
                Self::Alter { table, clauses }
            }
            statement => statement,
        }
    }

    pub fn is_schema_change(&self) -> bool {
        !matches!(self, Self::Harmless | Self::Redefine(_) | Self::Changes(_))
    }

    /// Whether it may have changed this table's definition, or its rows.
    pub fn touches(&self, name: &TableName) -> bool {
        match self {
            Self::Optimize(_) => false,
            Self::Alter { clauses, .. } if clauses.is_empty() => false,
            _ => self.concerns(name),
        }
    }

    /// Whether a table, view or routine of this name may have led to other tables before it than it does afterwards.
    pub fn may_redirect(&self, name: &TableName) -> bool {
        let redirects =
            |it: &Clause| matches!(it, Clause::Engine(_) | Clause::Inexact(_)) || it.other_table().is_some();
        match self {
            Self::Redefine(databases) => databases.contains(&name.database),
            Self::Changes(_) | Self::Truncate(_) | Self::Optimize(_) | Self::Rewrite(_) | Self::CreateIfAbsent(_) => {
                false
            }
            Self::Alter { clauses, .. } if !clauses.iter().any(redirects) => false,
            _ => self.concerns(name),
        }
    }

    /// As [`Self::touches`], or whether it may have changed how the table is stored.
    pub fn concerns(&self, name: &TableName) -> bool {
        match self {
            Self::Harmless | Self::Redefine(_) => false,
            Self::Changes(_) | Self::Unreadable => true,
            Self::Truncate(table) | Self::Create(table, _) | Self::CreateIfAbsent(table) => table == name,
            Self::Optimize(tables) | Self::Rewrite(tables) | Self::Replace(tables) => tables.contains(name),
            Self::Rename(pairs) => pairs.iter().any(|(from, to)| from == name || to == name),
            Self::DropDatabase(database) => *database == name.database,
            Self::Alter { table, clauses } => {
                table == name || clauses.iter().any(|clause| clause.other_table() == Some(name))
            }
        }
    }
}

/// `None` for a schema change that cannot be read.
fn statement(mut parser: Parser<'_>) -> Option<Statement> {
    if parser.is_done() || parser.eat_any(&HARMLESS) {
        Some(Statement::Harmless)
    } else if parser.eat_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
        parser.table_name().map(Statement::Truncate)
    } else if parser.eat("CREATE") {
        create(parser)
    } else if parser.eat("DROP") {
        drop_object(parser)
    } else if parser.eat("ALTER") {
        parser.eat("ONLINE");
        let drops_duplicates = parser.eat("IGNORE");
        if parser.eat("TABLE") { alter_table(parser, drops_duplicates) } else { Some(redefine(parser)) }
    } else if parser.eat_any(&["RENAME TABLE", "RENAME TABLES"]) {
        // A pair whose table is absent renames nothing, and the log does not say which those are.
        let is_optional = parser.eat("IF EXISTS");
        let pair = |mut part: Parser<'_>| {
            let from = part.table_name()?;
            skip_wait(&mut part);
            Some((from, part.eat("TO").then(|| part.table_name())??))
        };
        let pairs: Vec<_> = parser.list().into_iter().map(pair).collect::<Option<_>>()?;
        let is_sure = !is_optional || pairs.len() == 1;
        Some(if is_sure { Statement::Rename(pairs) } else { Statement::Rename(pairs).doubted() })
    } else if parser.eat_any(&["OPTIMIZE TABLE", "OPTIMIZE TABLES"]) {
        table_names(parser).map(Statement::Optimize)
    } else if parser.eat_any(&["REPAIR TABLE", "REPAIR TABLES"]) {
        table_names(parser).map(Statement::Rewrite)
    } else if parser.eat_any(&["INSERT INTO", "REPLACE INTO", "DELETE FROM"])
        && parser.table_name().is_some_and(|name| name.database == "mysql")
        && !parser.has("SELECT")
        && !parser.has("USING")
    {
        // Managed services write heartbeats there in statement format, and those tables take no triggers.
        Some(Statement::Harmless)
    } else {
        Some(Statement::Changes(None))
    }
}

/// For a statement that drops, alters or replaces something other than a table.
fn redefine(mut parser: Parser<'_>) -> Statement {
    if skip_to_program(&mut parser).is_none() {
        return Statement::Harmless;
    }
    let names = parser.list().into_iter().filter_map(|mut part| part.table_name());
    Statement::Redefine(names.map(|name| name.database).collect())
}

fn table_names(parser: Parser<'_>) -> Option<Vec<TableName>> {
    parser.list().into_iter().map(|mut part| part.table_name()).collect()
}

fn database_name(parser: &mut Parser<'_>) -> Option<String> {
    Some(TableName::new(parser.name()?, "", parser.dialect.folds_names).database)
}

fn skip_wait(parser: &mut Parser<'_>) {
    if !parser.eat("NOWAIT") && parser.eat("WAIT") {
        parser.skip();
    }
}

fn create(mut parser: Parser<'_>) -> Option<Statement> {
    let replaces = parser.eat("OR REPLACE");
    let is_temporary = parser.eat("TEMPORARY");
    if parser.eat("TABLE") {
        let is_optional = parser.eat("IF NOT EXISTS");
        let name = parser.table_name()?;
        return match (is_temporary, is_optional) {
            // In row format, the server logs the definition without its SELECT.
            _ if parser.has("SELECT") => (!replaces).then_some(Statement::Changes(None)),
            (true, _) => Some(Statement::Harmless),
            (_, true) => Some(Statement::CreateIfAbsent(name)),
            _ => Some(match origin(&name, parser) {
                Some(origin) => Statement::Create(name, origin),
                None => Statement::Replace(vec![name]),
            }),
        };
    }
    if replaces && parser.eat_any(&["DATABASE", "SCHEMA"]) {
        return database_name(&mut parser).map(Statement::DropDatabase);
    }
    let is_unique = parser.eat("UNIQUE");
    if !parser.eat_any(&["INDEX", "FULLTEXT INDEX", "SPATIAL INDEX", "VECTOR INDEX"]) {
        return Some(if replaces { redefine(parser) } else { Statement::Harmless });
    }
    let (is_optional, name) = (parser.eat("IF NOT EXISTS"), parser.name()?);
    let mut index = Index::parse(name, is_unique, parser)?;
    index.is_optional = is_optional;
    while !parser.is_done() && !parser.eat("ON") {
        parser.skip();
    }
    let dropped = replaces.then(|| Clause::DropIndex(name.to_owned()));
    let clauses = dropped.into_iter().chain([Clause::AddIndex(index)]).collect();
    Some(Statement::Alter { table: parser.table_name()?, clauses })
}

fn origin(name: &TableName, parser: Parser<'_>) -> Option<Origin> {
    let mut inside = { parser }.group().unwrap_or(parser);
    if inside.eat("LIKE") {
        return inside.table_name().map(Origin::Like);
    }
    parse_new_table(name, parser).map(|table| Origin::Stated(Box::new(table)))
}

fn drop_object(mut parser: Parser<'_>) -> Option<Statement> {
    let kinds = [&["TABLE", "TABLES"][..], &["DATABASE", "SCHEMA"], &["INDEX"]];
    let kind = kinds.iter().position(|words| parser.eat_any(words));
    parser.eat("IF EXISTS");
    match kind {
        Some(0) => table_names(parser).map(Statement::Replace),
        Some(1) => database_name(&mut parser).map(Statement::DropDatabase),
        Some(_) => {
            let clauses = vec![Clause::DropIndex(parser.name()?.to_owned())];
            Some(Statement::Alter { table: parser.eat("ON").then(|| parser.table_name())??, clauses })
        }
        None => Some(redefine(parser)),
    }
}

fn alter_table(mut parser: Parser<'_>, drops_duplicates: bool) -> Option<Statement> {
    parser.eat("IF EXISTS");
    let table = parser.table_name()?;
    skip_wait(&mut parser);
    let mut clauses = parse_clauses(parser)?;
    clauses.extend(drops_duplicates.then_some(Clause::Rewrite("rows with duplicate keys may be gone")));
    clauses.extend(parser.dialect.respells_types().then_some(NOT_UNDERSTOOD));
    Some(Statement::Alter { table, clauses })
}
