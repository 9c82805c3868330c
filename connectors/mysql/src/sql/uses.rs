//! The tables and routines that a statement, a view or a stored program names.
//!
//! No statement is parsed in full. Every place at which a table can be named follows a reserved word, or a comma in a
//! list that such a word began, and every call is a name before a bracket. Taking something else for a table or a call
//! only makes the statement reach further.

use std::collections::BTreeSet;

use super::Dialect;
use super::tokens::{MOST_TOKENS, Parser, Token, tokenize};
use crate::catalog::TableName;

const MODIFIERS: [&str; 6] = ["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO", "TABLE"];
/// These have a reserved word in another sense.
const IDLE: [&str; 5] = ["DUPLICATE KEY UPDATE", "FOR UPDATE", "FOR JOIN", "FOR ORDER BY", "FOR GROUP BY"];
const AFTER_TABLES: [&str; 7] = ["WHERE", "SET", "GROUP BY", "HAVING", "ORDER BY", "LIMIT", "UNION"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Read(TableName),
    Write(TableName),
    /// With its spelling up to the bracket, if it names no database and so may be one of the server's own.
    Function(TableName, Option<String>),
    Procedure(TableName),
}

pub type Uses = BTreeSet<Use>;

/// What is going on inside one pair of brackets.
#[derive(Clone, Copy, Default)]
struct Level {
    /// `FROM` begins a list of tables, as it does not in `TRIM`.
    has_from: bool,
    writes: bool,
    is_in_list: bool,
    expects_table: bool,
}

/// Of what `SHOW CREATE` gives for a view, a trigger or a routine.
pub fn parse_program(sql: &str, database: &str, dialect: Dialect) -> Option<Uses> {
    let tokens = tokenize(sql, dialect);
    let mut parser = Parser { rest: &tokens, dialect, database };
    let is_trigger = skip_to_program(&mut parser)?;
    parser.table_name()?;
    while is_trigger && !parser.eat("FOR EACH ROW") {
        parser.rest.split_off_first()?;
    }
    // After MariaDB's `SET STATEMENT`, the words `FOR UPDATE` begin a statement.
    uses(parser, sql).filter(|_| tokens.len() < MOST_TOKENS && !parser.has("SET STATEMENT"))
}

/// Passes such words as `DEFINER` and the kind of a view or a program, and says whether it is a trigger.
pub(super) fn skip_to_program(parser: &mut Parser<'_>) -> Option<bool> {
    for _ in 0..24 {
        let is_trigger = parser.eat("TRIGGER");
        if is_trigger || parser.eat_any(&["VIEW", "FUNCTION", "PROCEDURE"]) {
            parser.eat_any(&["IF EXISTS", "IF NOT EXISTS"]);
            return Some(is_trigger);
        }
        parser.skip();
    }
    None
}

/// `None` if they cannot be told. `sql` is the text of the parser's tokens.
pub(super) fn uses(mut parser: Parser<'_>, sql: &str) -> Option<Uses> {
    let (mut uses, mut levels, mut calls) = (Uses::new(), vec![Level::default()], BTreeSet::new());
    while !parser.is_done() {
        let level = levels.last_mut()?;
        let expects_table = std::mem::take(&mut level.expects_table);
        if parser.symbol('(') {
            let inner = if expects_table { Level { expects_table, ..*level } } else { Level::default() };
            levels.push(inner);
        } else if parser.symbol(')') {
            levels.pop();
        } else if parser.eat_any(&IDLE) {
        } else if parser.eat("SELECT") {
            *level = Level { has_from: true, ..Level::default() };
        } else if parser.eat("DELETE") {
            *level = Level { has_from: true, writes: true, ..Level::default() };
        } else if parser.eat("UPDATE") {
            while parser.eat_any(&MODIFIERS) {}
            *level = Level { has_from: false, writes: true, is_in_list: true, expects_table: true };
        } else if parser.eat_any(&["INSERT", "REPLACE", "INTO TABLE"]) {
            // The first two are also functions.
            if parser.rest.first() != Some(&Token::Symbol('(')) {
                while parser.eat_any(&MODIFIERS) {}
                uses.insert(Use::Write(parser.table_name()?));
                *level = Level::default();
            }
        } else if parser.eat("CALL") {
            uses.insert(Use::Procedure(parser.table_name()?));
        } else if parser.eat("TABLE") {
            *level = Level { expects_table: true, ..Level::default() };
        } else if level.has_from && (parser.eat("FROM") || (level.writes && parser.eat("USING"))) {
            (level.is_in_list, level.expects_table) = (true, true);
        } else if parser.symbol(',') || parser.eat_any(&["JOIN", "STRAIGHT_JOIN"]) {
            level.expects_table = level.is_in_list;
        } else if parser.eat_any(&AFTER_TABLES) {
            level.is_in_list = false;
        } else if expects_table {
            // The list may have ended at a semicolon or at a word that is not reserved, so this may be a call.
            let call = take_call(&mut { parser }).filter(|_| level.is_in_list);
            calls.extend(call);
            uses.insert(if level.writes { Use::Write } else { Use::Read }(parser.table_name()?));
        } else {
            calls.extend(take_call(&mut parser));
        }
    }
    uses.extend(calls.into_iter().map(|(call, word)| Use::Function(call, word.map(|word| spelling(word, sql)))));
    // In such a mode a function may be called with no brackets.
    (!parser.dialect.respells_types()).then_some(uses)
}

/// Passes one token, a variable or a name in parts. If that is called, gives it, and its word if it has only one part.
fn take_call<'a>(parser: &mut Parser<'a>) -> Option<(TableName, Option<&'a str>)> {
    let start = *parser;
    let is_variable = parser.symbol('@');
    let Some(first) = parser.name() else {
        parser.rest = &start.rest[1..];
        return None;
    };
    let mut parts = 1;
    while !first.bytes().all(|byte| byte.is_ascii_digit()) && parser.symbol('.') && parser.name().is_some() {
        parts += 1;
    }
    let is_called = !is_variable && parser.rest.first() == Some(&Token::Symbol('('));
    Some((is_called.then(|| { start }.table_name())??, (parts == 1).then_some(first)))
}

/// `COUNT` and its like are the server's own only if the bracket follows at once, and a keyword only if it is not quoted.
fn spelling(word: &str, sql: &str) -> String {
    let is_followed_by =
        |is_such: fn(char) -> bool| sql.match_indices(word).any(|(at, _)| sql[at + word.len()..].starts_with(is_such));
    let is_quoted = ['`', '"'].iter().any(|quote| {
        let quoted = format!("{quote}{word}{quote}");
        sql.split(&quoted).skip(1).any(|after| after.trim_start().starts_with(['(', '/', '#', '-']))
    });
    if is_quoted || !word.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        crate::connection::quote(word)
    } else if is_followed_by(|next| next <= ' ' || "/#-*".contains(next)) {
        format!("{word} ")
    } else {
        word.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each use by its first letter, and a function only if it is not in upper case.
    fn short(uses: Option<Uses>) -> String {
        let name = |name: &TableName| name.to_string().replace("shop.", "");
        let short = |it: &Use| match it {
            Use::Read(table) => Some(format!("r:{}", name(table))),
            Use::Write(table) => Some(format!("w:{}", name(table))),
            Use::Function(_, Some(spelling)) if *spelling == spelling.to_uppercase() => None,
            Use::Function(function, spelling) => Some(format!("f:{}", spelling.clone().unwrap_or(name(function)))),
            Use::Procedure(procedure) => Some(format!("p:{}", name(procedure))),
        };
        uses.map_or("?".to_owned(), |uses| uses.iter().filter_map(short).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn every_table_and_call_of_a_statement_is_found() {
        for (sql, expected) in [
            ("insert low_priority ignore t (a) VALUES (f(1)) on duplicate key update a = 1, b = 2", "w:t f:f"),
            (
                "replace into x.c (n) select count(*), REPLACE(a, 1, 2) from t force INDEX (i), u",
                "r:t r:u w:x.c f:count",
            ),
            ("update ignore a join (b, (select 1 from c) d) on a.set = 1, e set a.x = 1, y = 2", "r:c w:a w:b w:e"),
            ("delete quick x from t x use index for order by (i), u where a IN (table v)", "r:v w:t w:u"),
            ("delete from t USING t join u order by a, b", "w:t w:u"),
            ("load data infile 'f' replace into table t (a, b) set c = x.`f`(@select)", "w:t f:x.f"),
            ("select TRIM(a from b), count (1), `if`(1), 1.from v for update", "r:v f:count  f:`if`"),
            ("insert into t select a from u returning a, f(a)", "r:f r:u w:t f:f"),
            ("update { oj a left join b on 1 } set x = 1", "?"),
        ] {
            let (tokens, dialect) = (tokenize(sql, Dialect::default()), Dialect::default());
            assert_eq!(short(uses(Parser { rest: &tokens, dialect, database: "shop" }, sql)), expected, "{sql}");
        }
    }

    #[test]
    fn the_statements_of_a_program_need_no_semicolon_between_them() {
        let trigger = "CREATE DEFINER=`a`@`%` TRIGGER x AFTER DELETE ON t FOR EACH ROW begin
            set foreign_key_checks = on; update a set n = 1; select n into @n from b; delete from c; call p(1); end";
        assert_eq!(short(parse_program(trigger, "shop", Dialect::default())), "r:b w:a w:c p:p");
        let routine = "CREATE PROCEDURE p() set statement sql_mode = '' for update a set n = 1";
        assert_eq!(short(parse_program(routine, "shop", Dialect::default())), "?");
    }
}
