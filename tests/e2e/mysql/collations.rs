//! Text keys, which must join and cascade as the server compares them.

use std::collections::HashMap;
use std::path::Path;

use alluvia_model::{Collation, SourceCatalog};
use alluvia_mysql::MysqlSource;
use tokio::runtime::Runtime;

use super::generations;
use crate::support::mysql::{Database, Flavor};
use crate::support::{Source, files_under};

on_both!(text_keys_join_and_cascade_as_in_the_server, heavy_respelled_texts_are_equal_where_the_server_says_so);

const TEXTS: [&str; 26] = [
    "jose",
    "José",
    "JOSE\u{301}",
    "jose ",
    "jose\u{a0}",
    "jo\u{ad}se",
    "jose\t",
    "Strasse",
    "Straße",
    "Strase",
    "Åland",
    "aland",
    "[land",
    "æ",
    "ae",
    "ä",
    "col·la",
    "colla",
    "й",
    "и\u{306}",
    "и",
    "😀",
    "😁",
    "中文",
    "",
    " ",
];

fn literal(text: &str) -> String {
    format!("_utf8mb4 x'{}'", text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>())
}

fn text_keys_join_and_cascade_as_in_the_server(flavor: Flavor) {
    let collations =
        [flavor.pick("utf8mb4_0900_ai_ci", "utf8mb4_uca1400_ai_ci"), flavor.pick("utf8mb4_bin", "latin1_swedish_ci")];
    let (db, mut file) = (Database::with(flavor, "set sql_mode = ''"), "denormalize:".to_owned());
    let rows: Vec<_> = TEXTS.iter().enumerate().map(|(id, text)| format!("({id}, {})", literal(text))).collect();
    for (n, collation) in collations.iter().enumerate() {
        db.sql(&format!(
            "create table names{n} (id int unique, name varchar(20) collate {collation} primary key);
             create table uses{n} (id int primary key, name varchar(20) collate {collation},
                 foreign key (name) references names{n} (name) on delete cascade on update cascade);
             insert ignore into names{n} values {0}; insert into uses{n} values {0}",
            rows.join(", ")
        ));
        file += &format!(
            "\n  wide{n}: {{ from: uses{n}, columns: [id], join: {{ n: {{ table: names{n}, match: {{ name: name }}, columns: [id], flatten: true }} }} }}"
        );
    }
    let pipeline = db.pipeline(&file);
    let assert_joined = || {
        for n in 0..collations.len() {
            let join = format!("select u.id, n.id as n_id from uses{n} u left join names{n} n on n.name = u.name");
            db.assert_matches(&pipeline, &format!("wide{n}"), &join);
        }
    };
    pipeline.once();
    assert_joined();

    for n in 0..collations.len() {
        db.sql(&format!(
            "delete from names{n} where id in (0, 10, 18, 21); update names{n} set name = 'Çà' where id = 7;
             insert into uses{n} select 100 + id, name from names{n}"
        ));
    }
    let kept = files_under(pipeline.folder()).into_iter().filter(|file| file.ends_with("latin1_swedish_ci.weights"));
    assert_eq!(kept.map(|file| std::fs::write(file, "damaged").unwrap()).count(), flavor.pick(0, 1));
    pipeline.once();
    db.assert_replicas(&pipeline, &["uses0", "uses1"]);
    assert_joined();
    assert_eq!(generations(&pipeline, &["uses0", "uses1", "wide0", "wide1"]), [1; 4]);
    pipeline.cli(&["verify"]).ok();
}

/// Every character of the first three planes and some of the others, and short runs from the alphabets that have
/// contractions.
fn many_texts() -> Vec<String> {
    let characters = (0..0x3_0000).chain((0x3_0000..0x11_0000).step_by(97)).filter_map(char::from_u32);
    let alphabets = [
        "lL·\u{387}a \u{a0}\u{ad}sß",
        "иИй\u{306}\u{301}e",
        "\u{627}\u{648}\u{653}\u{654}\u{622}\u{624}",
        "เแกขา",
        "ເກຂ",
    ];
    let longer = [
        "\u{cc6}\u{cc2}\u{cd5}\u{cca}\u{ccb}",
        "\u{fb2}\u{f71}\u{f80}\u{f77}\u{f72}\u{f81}",
        "\u{1112}\u{1161}\u{11ab}하한",
    ];
    let mut texts: Vec<_> = characters.map(String::from).chain(TEXTS.map(String::from)).collect();
    for alphabet in alphabets.iter().chain(&longer) {
        let mut runs = vec![String::new()];
        for _ in 0..4 {
            runs = runs.iter().flat_map(|run| alphabet.chars().map(move |next| format!("{run}{next}"))).collect();
            texts.extend(runs.iter().cloned());
        }
    }
    texts
}

fn heavy_respelled_texts_are_equal_where_the_server_says_so(flavor: Flavor) {
    let db = Database::with(
        flavor,
        "create table texts (t varchar(9) collate utf8mb4_bin); set group_concat_max_len = 1 << 26",
    );
    for texts in many_texts().chunks(20_000) {
        let rows: Vec<_> = texts.iter().map(|text| format!("({})", literal(text))).collect();
        db.sql(&format!("insert into texts values {}", rows.join(", ")));
    }
    let config = alluvia_yaml::from_str(&format!("type: mysql\nurl: {}", db.address())).unwrap();
    let runtime = Runtime::new().unwrap();
    let source = MysqlSource::new(&config, "test", Path::new(".")).unwrap();
    let shared = [
        "utf8mb4_general_ci",
        "utf8mb4_unicode_ci",
        "utf8mb4_unicode_520_ci",
        "utf8mb3_general_ci",
        "latin1_swedish_ci",
        "cp1251_general_ci",
    ];
    let own = flavor.pick(&["utf8mb4_0900_ai_ci"][..], &["utf8mb4_uca1400_ai_ci", "utf8mb4_uca1400_nopad_ai_ci"]);
    for name in own.iter().chain(&shared) {
        Collation::learn(name, runtime.block_on(source.weights(name)).unwrap().unwrap());
        let (collation, charset) = (Collation::known(name).unwrap(), name.split('_').next().unwrap());
        let classes = db.sql(&format!(
            "set sql_mode = ''; select group_concat(hex(t)) from texts where hex(convert(convert(t using {charset}) using utf8mb4)) = hex(t)
             group by convert(t using {charset}) collate {name}"
        ));
        let mut class_of = HashMap::new();
        for (class, row) in classes.iter().enumerate() {
            for hex in row[0].split(',') {
                let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
                let text = String::from_utf8(bytes.collect()).unwrap();
                assert_eq!(
                    *class_of.entry(collation.respell(&text)).or_insert(class),
                    class,
                    "{name} keeps {text:?} apart"
                );
            }
        }
        assert_eq!(class_of.len(), classes.len(), "{name} holds more texts to be equal");
    }
}
