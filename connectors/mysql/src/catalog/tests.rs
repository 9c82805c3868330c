use alluvia_model::{LogPoint, TableId, TableRef};

use super::*;
use crate::sql::{Dialect, Repertoire, Statement};

const MYSQL: Dialect = Dialect { is_mariadb: false, folds_names: false, sql_mode: 0, literals: Repertoire::Unicode };
const FIRST: TableRef = TableRef { id: TableId(1), generation: 1 };
const DEFINITION: &str = "CREATE TABLE `t` (
  `id` int NOT NULL AUTO_INCREMENT,
  `n` smallint unsigned DEFAULT NULL COMMENT 'a, (b',
  `name` varchar(10) CHARACTER SET latin1 NOT NULL DEFAULT '',
  `kind` enum('a','b') DEFAULT 'a',
  PRIMARY KEY (`id`),
  UNIQUE KEY `name` (`name`),
  CONSTRAINT `up` FOREIGN KEY (`n`) REFERENCES `other`.`p` (`id`) ON DELETE SET NULL
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_0900_ai_ci";

fn name() -> TableName {
    TableName::new("shop", "t", false)
}

fn parse(sql: &str) -> Statement {
    Statement::parse(sql, "shop", MYSQL, false)
}

fn following(definition: &str) -> History {
    let mut history = History::default();
    history.learn(parse_table(&name(), definition, MYSQL).unwrap());
    history.learn(parse_table(&TableName::new("other", "p", false), "CREATE TABLE `p` (`id` int)", MYSQL).unwrap());
    history.follow(FIRST, name());
    history
}

fn word_for(mut effects: Effects) -> &'static str {
    match effects.0.remove(&FIRST) {
        None | Some(Effect::Evolved(_) | Effect::Truncated) => "exact",
        Some(Effect::Swapped(..)) => "swapped",
        Some(Effect::Diverged(_)) => "diverged",
        Some(Effect::Ended(_)) => "ended",
        Some(Effect::Lost(_)) => "lost",
    }
}

/// What the last of these statements does to the followed table.
fn run(history: &mut History, statements: &str) -> &'static str {
    let outcomes: Vec<_> = statements.split(';').map(|sql| word_for(history.apply(&parse(sql)))).collect();
    outcomes[outcomes.len() - 1]
}

/// The table after the statement, if it needs no copy.
fn after(sql: &str) -> Option<Table> {
    let mut history = following(DEFINITION);
    (run(&mut history, sql) == "exact").then(|| history.exact(&name()).unwrap().clone())
}

fn followed(history: &History) -> &Table {
    history.exact(history.name_of(FIRST).unwrap()).unwrap()
}

#[test]
fn columns_keep_their_ids_through_a_swap_of_names_and_lose_them_when_dropped() {
    let table = after(
        "alter table t change n kind int, change kind n enum('a','b','c') first, drop name, add name text after id",
    );
    let columns: Vec<_> = table.unwrap().columns.into_iter().map(|column| (column.name, column.id.0)).collect();
    assert_eq!(columns, [("n", 4), ("id", 1), ("name", 5), ("kind", 2)].map(|(name, id)| (name.to_owned(), id)));
}

#[test]
fn a_default_that_is_not_understood_leaves_the_table_readable() {
    for default in ["-1.2345678901e-20", "-0e0", "0xFF", "(1 + 2)", "nextval(`s`)", "_utf8mb4'x'"] {
        let table = parse_table(&name(), &format!("CREATE TABLE `t` (`d` double DEFAULT {default} NOT NULL)"), MYSQL);
        assert_eq!(table.map(|mut table| table.columns.remove(0).default), Ok(Fallback::Unknown), "{default}");
    }
}

#[test]
fn changes_that_keep_every_value_are_followed() {
    let clauses = [
        "modify n int",
        "modify id bigint auto_increment comment 'wider'",
        "add ratio double default 1e-3, add half float(5,2) not null default .5, add opens time(1) default '9:30:00.5'",
        "modify name varchar(20) character set latin1",
        "add index (n, id), algorithm = inplace, lock = none",
        "add constraint positive check (n > 0)",
        "add foreign key (n) references p (id) on delete restrict",
        "drop foreign key up, drop key name",
        "engine = InnoDB row_format = dynamic comment 'drop id'",
        "default charset latin1",
        "add at timestamp null, add flag bit default b'1', add price decimal(5,2) not null default -1.5",
        "partition by hash (id) partitions 4",
    ];
    for clause in clauses {
        assert!(after(&format!("alter table t {clause}")).is_some(), "{clause}");
    }
    assert!(after("drop temporary table if exists t").is_some() && after("drop table other.t").is_some());
}

#[test]
fn changes_that_may_alter_a_value_need_a_copy_and_the_table_is_followed_on() {
    let clauses = [
        "modify n int auto_increment",
        "modify n smallint",
        "modify n smallint unsigned not null",
        "modify name varchar(5) character set latin1",
        "modify name varchar(20)",
        "modify kind enum('b','a')",
        "convert to character set utf8mb4",
        "add at timestamp",
        "add price decimal(5,2) default 1.005",
        "add ratio double(5,2) default 0.1",
        "add opens time default '9:30:00.5'",
        "add twice int as (id * 2)",
        "add label char(2) character set latin1 default '中'",
        "engine = MyISAM",
        "rename to u",
        "import tablespace",
        "drop partition a, b",
        "reorganize partition p0, p1 into (partition p0 values in (1, 3))",
    ];
    let others =
        ["alter ignore table t add unique (n)", "repair table t", "alter table u exchange partition p with table t"];
    for sql in clauses.iter().map(|clause| format!("alter table t {clause}")).chain(others.map(String::from)) {
        let mut history = following(DEFINITION);
        assert_eq!(run(&mut history, &sql), "diverged", "{sql}");
        let mut history: History = serde_json::from_value(serde_json::to_value(history).unwrap()).unwrap();
        let add = format!("alter table {} add more int", history.name_of(FIRST).unwrap());
        assert_eq!(run(&mut history, &add), "diverged", "{sql}");
        assert_eq!(followed(&history).columns.last().unwrap().name, "more");
    }
}

#[test]
fn a_table_ends_when_it_is_gone_or_its_key_or_definition_is_unknown() {
    let statements = [
        "alter table t add foreign key (n) references p (id) on update cascade",
        "alter table t drop id",
        "alter table t modify id varchar(20)",
        "alter table t drop index `PRIMARY`",
        "alter table t engine = blackhole",
        "alter table t add system versioning",
        "alter table t modify n real",
        "set statement sql_mode = 'ANSI_QUOTES' for alter table t add m int",
        "drop table t",
        "drop table other.p",
        "drop database shop",
        "rename table t to old, unknown to t",
        "create table _t_gho like t; alter table _t_gho drop primary key; rename table t to old, _t_gho to t",
        "create table _t_new (id int, primary key (id)); rename table t to old, _t_new to t",
    ];
    for sql in statements {
        let mut history = following(DEFINITION);
        assert_eq!((run(&mut history, sql), history.name_of(FIRST)), ("ended", None), "{sql}");
    }
}

#[test]
fn a_renamed_table_keeps_its_incarnation_and_a_swapped_name_goes_on_with_the_shadow() {
    let plain =
        "CREATE TABLE `t` (`id` int NOT NULL, `v` int, PRIMARY KEY (`id`)) ENGINE=InnoDB DEFAULT CHARSET=latin1";
    let mut history = following(plain);
    let first = followed(&history).incarnation.clone();
    assert_eq!(run(&mut history, "rename table t to u, u to moved.v"), "diverged");
    assert_eq!((followed(&history).name.to_string(), &followed(&history).incarnation), ("moved.v".into(), &first));
    assert!(history.last_known(&name()).is_none());

    let shadows = ["create table _t_new like t".to_owned(), plain.replace("`t`", "`_t_new`")];
    let swaps = ["rename table t to old, _t_new to t", "alter table t rename old; rename table _t_new to t"];
    for (shadow, swap) in shadows.iter().zip(swaps) {
        let mut history = following(plain);
        let first = followed(&history).incarnation.clone();
        assert_eq!(run(&mut history, &format!("{shadow}; alter table _t_new add w int first")), "exact");
        assert_eq!(run(&mut history, swap), "diverged");
        assert_eq!(history.last_known(&TableName::new("shop", "old", false)).unwrap().incarnation, first);
        assert_eq!(run(&mut history, "drop table old"), "exact");
        let now = followed(&history);
        assert!(now.name == name() && now.columns[0].name == "w" && now.incarnation != first);
    }
}

#[test]
fn whatever_a_generated_column_reads_cannot_be_redefined_without_a_copy() {
    let definition = |kind: &str| {
        format!("CREATE TABLE `t` (`id` int NOT NULL, `At` {kind} NULL, `n` int, `h` text AS (md5(`at`)) STORED)")
    };
    let outcome = |kind, clause| run(&mut following(&definition(kind)), &format!("alter table t {clause}"));
    for clause in ["modify at datetime(6)", "drop at, add at datetime", "change at was datetime, change n at int"] {
        assert_eq!(outcome("datetime", clause), "diverged", "{clause}");
    }
    assert_eq!(outcome("int", "modify at int zerofill"), "diverged");
    assert_eq!(outcome("timestamp", "force"), "diverged");
    assert_eq!([outcome("datetime", "modify n bigint, force"), outcome("timestamp", "add key (n)")], ["exact"; 2]);
}

#[test]
fn a_statement_is_judged_under_the_settings_of_its_session() {
    let outcome = |dialect, clause: &str| {
        let statement = Statement::parse(&format!("alter table t {clause}"), "shop", dialect, false);
        word_for(following("CREATE TABLE `t` (`c` char(3)) DEFAULT CHARSET=utf8mb4").apply(&statement))
    };
    let cases = [
        ("utf8mb4", "utf8mb4", "😀", "exact"),
        ("utf8mb4", "utf8mb3", "😀", "diverged"),
        ("utf8mb4", "latin1", "日本", "diverged"),
        ("utf8mb4", "latin1", "a", "exact"),
        ("sjis", "sjis", "日本", "exact"),
        ("sjis", "latin1", "日本", "diverged"),
        ("utf8mb4", "utf16", "a", "diverged"),
        ("binary", "binary", "é", "diverged"),
    ];
    for (client, connection, text, expected) in cases {
        let dialect = Dialect { literals: Repertoire::between(client, connection), ..MYSQL };
        for clause in [format!("add d varchar(9) default '{text}'"), format!("add e enum('{text}')")] {
            assert_eq!(outcome(dialect, &clause), expected, "{client} to {connection}: {clause}");
        }
    }
    assert_eq!(outcome(MYSQL, "modify c varchar(9)"), "exact");
    assert_eq!(outcome(Dialect { sql_mode: 1 << 31, ..MYSQL }, "modify c varchar(9)"), "diverged");
}

#[test]
fn a_new_fingerprint_is_an_unlogged_change_unless_a_statement_explains_it() {
    let mut history = following(DEFINITION);
    let see = |history: &mut History, from, created, storage, written| {
        let fingerprint = Fingerprint { created, storage: Some(storage), written, is_early: false };
        let observation = Observation { name: name(), found: Some((followed(history).clone(), fingerprint)) };
        word_for(history.compare(&observation, LogPoint(from), false))
    };
    assert_eq!(see(&mut history, 0, 100, 1, None), "exact");
    assert_eq!(see(&mut history, 0, 150, 1, Some(150)), "exact", "a write, and a file that has a new owner");
    history.note_statement(&parse("optimize table t"), LogPoint(10), 200);
    assert_eq!(see(&mut history, 10, 900, 9, None), "exact", "it may be older than the statement");
    assert_eq!(see(&mut history, 11, 201, 2, None), "exact");
    assert_eq!(see(&mut history, 11, 201, 3, None), "diverged");
    assert_eq!(see(&mut history, 11, 201, 3, Some(205)), "diverged", "it is still being filled");
    history.note_rows(&name());
    assert_eq!(see(&mut history, 11, 201, 3, Some(209)), "exact");
    history.note_statement(&parse("alter table t comment 'x'"), LogPoint(20), 300);
    assert_eq!(see(&mut history, 21, 400, 4, None), "diverged", "it was made after the statement");
    assert_eq!(word_for(history.compare(&Observation { name: name(), found: None }, LogPoint(21), false)), "ended");
}

#[test]
fn a_key_that_becomes_nullable_and_a_timestamp_that_may_not_be_need_a_copy() {
    let definition = "CREATE TABLE `t` (`u` int NOT NULL, `at` timestamp NULL DEFAULT NULL, UNIQUE KEY `u` (`u`))";
    let is_exact = |clause: &str| run(&mut following(definition), &format!("alter table t {clause}")) == "exact";
    assert!(is_exact("modify u bigint not null") && is_exact("modify at timestamp(3) null"));
    assert!(!is_exact("modify u bigint") && !is_exact("modify at timestamp(3)"));
}

#[test]
fn a_column_that_may_not_hold_every_value_keeps_them_only_where_the_server_would_have_refused() {
    const STRICT: u64 = 1 << 21;
    const KEEPS_ZEROS: u64 = 1 << 19;
    for (was, now, sql_mode, expected) in [
        ("int", "int not null", STRICT, "exact"),
        ("int", "int not null", 0, "diverged"),
        ("timestamp NULL", "timestamp not null", STRICT, "diverged"),
        ("timestamp NOT NULL", "timestamp", 0, "exact"),
        ("int", "int unsigned", STRICT, "exact"),
        ("int", "int unsigned", 0, "diverged"),
        ("bigint", "int", STRICT, "diverged"),
        ("varchar(9)", "varchar(5)", STRICT, "diverged"),
        ("int NOT NULL", "int auto_increment", STRICT, "diverged"),
        ("int NOT NULL", "int auto_increment", KEEPS_ZEROS, "exact"),
        ("int", "int auto_increment", STRICT | KEEPS_ZEROS, "diverged"),
        ("decimal(5,2) unsigned", "decimal(9,2) unsigned", 0, "exact"),
        ("decimal(5,2)", "decimal(9,2) zerofill", 0, "diverged"),
        ("float(7,3)", "double", 0, "exact"),
        ("double(7,3)", "double(7,3)", 0, "exact"),
        ("double", "double(7,3)", STRICT, "diverged"),
        ("double", "float", STRICT, "diverged"),
    ] {
        let statement =
            Statement::parse(&format!("alter table t change c d {now}"), "shop", Dialect { sql_mode, ..MYSQL }, false);
        let mut history = following(&format!("CREATE TABLE `t` (`c` {was}) ENGINE=InnoDB"));
        assert_eq!(word_for(history.apply(&statement)), expected, "{was} to {now} under {sql_mode}");
    }
}

#[test]
fn a_shadow_is_swapped_in_only_if_nothing_disturbed_it_once_it_had_rows() {
    let outcome = |meanwhile: &str| {
        let mut history = following(DEFINITION);
        run(
            &mut history,
            "create table _t_gho like t; alter table _t_gho drop kind; alter table _t_gho auto_increment = 9",
        );
        history.note_shadow_rows(&TableName::new("shop", "_t_gho", false));
        let mut history: History = serde_json::from_value(serde_json::to_value(history).unwrap()).unwrap();
        run(&mut history, &format!("{meanwhile}; rename table t to _t_del, _t_gho to t"))
    };
    assert_eq!(outcome("create table _t_archive like t"), "swapped");
    assert_eq!(outcome("create table _t_del (id int); drop table _t_del; analyze table _t_gho"), "swapped");
    for meanwhile in
        ["truncate _t_gho", "alter table _t_gho modify n tinyint", "alter table t add m int", "repair table t"]
    {
        assert_eq!(outcome(meanwhile), "diverged", "{meanwhile}");
    }
}

#[test]
fn a_statement_changes_only_the_stored_parts_of_the_tables_that_it_names() {
    let (mut history, mut stored) = (following(DEFINITION), super::HistoryParts::default());
    let mut earlier = stored.of(&history).unwrap();
    for (sql, changed) in
        [("create table u like t", 1), ("alter table u add m int", 1), ("flush logs", 0), ("rename table u to w", 2)]
    {
        run(&mut history, sql);
        let parts = stored.of(&history).unwrap();
        assert_eq!(parts.differences(&earlier).len(), changed, "{sql}");
        assert_eq!(History::from_parts(&parts).unwrap(), history, "{sql}");
        earlier = parts;
    }
}

#[test]
fn deep_and_huge_statements_take_one_pass_and_bounded_memory() {
    let (open, close) = ("(".repeat(200_000), ")".repeat(200_000));
    assert!(after(&format!("alter table t add constraint c check {open} n > 0 {close}")).is_some());
    for start in ["create table u", "create index i on t", "alter table t add key", "set statement a ="] {
        assert_ne!(run(&mut following(DEFINITION), &format!("{start} {open}")), "diverged");
    }
    for list in ["add c int, ".repeat(20_000), "force, ".repeat(1_000_000)] {
        assert!(matches!(parse(&format!("alter table t {list} drop n")), Statement::Unreadable));
    }
    assert!(matches!(parse(&format!("insert into t values {}", "(1),".repeat(1_000_000))), Statement::Changes(None)));
}

#[test]
fn a_doubtful_statement_still_names_all_that_it_may_have_touched() {
    let statement = Statement::parse("alter table other exchange partition p with table t", "shop", MYSQL, true);
    assert!(statement.touches(&name()));
}

#[test]
fn a_statement_that_is_not_known_to_be_harmless_counts_as_a_change() {
    for sql in ["call p()", "select f()", "with c as (select 1) delete from t", "create table u select f()", "'"] {
        assert!(matches!(parse(sql), Statement::Changes(_)), "{sql}");
    }
    for sql in ["create view v as select * from t", "/* drop table t */", "insert into mysql.beat values (1)"] {
        assert!(matches!(parse(sql), Statement::Harmless), "{sql}");
    }
}

#[test]
fn text_that_is_cut_short_anywhere_causes_no_panic() {
    let alter = "/*!50000 alter */ table `t` add (é enum('a\\'') default 'é', key (n)), change n m int after id # x";
    for end in (0..alter.len()).filter(|end| alter.is_char_boundary(*end)) {
        run(&mut following(DEFINITION), &alter[..end]);
    }
    assert!(
        (0..DEFINITION.find(") ENGINE").unwrap()).all(|end| parse_table(&name(), &DEFINITION[..end], MYSQL).is_err())
    );
}
