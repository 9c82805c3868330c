use std::env::VarError;
use std::time::Duration;

use alluvia_model::ErrorKind;

use super::*;

const HEAD: &str = "name: shop\nsource:\n  type: postgres\n  url: ${URL}\nwarehouse:\n  location: ./warehouse\n";
const HOSTILE: &str = "a\"' # b\nlisten: {x}, ${URL} \\";

fn from_bytes(bytes: &[u8]) -> Result<PipelineConfig> {
    parse(bytes, Path::new("/pipelines"), &|name| match name {
        "URL" => Ok("postgres://app:hunter2@localhost/shop".to_owned()),
        "WORKERS" => Ok("7".to_owned()),
        "EMPTY" => Ok(String::new()),
        "NOTHING" => Ok("null".to_owned()),
        "PASSWORD" => Ok("p@/s#%2F%".to_owned()),
        "HOME" => Ok("/home/ann".to_owned()),
        "KEY" => Ok("hunter2".to_owned()),
        "HOSTILE" => Ok(HOSTILE.to_owned()),
        _ => Err(VarError::NotPresent),
    })
}

/// The smallest file, and `rest` from line 7 on.
fn with(rest: &str) -> Result<PipelineConfig> {
    from_bytes(format!("{HEAD}{rest}\n").as_bytes())
}

#[test]
fn variables_work_in_every_kind_of_value_and_not_in_comments() {
    for (written, value) in [
        ("${WORKERS} # ${UNSET} ${", "7"),
        ("'a${WORKERS}b'", "a7b"),
        ("\"${UNSET:-a, b: [c] #d}\"", "a, b: [c] #d"),
        ("${EMPTY:-${UNSET:-${WORKERS}}}x", "7x"),
        ("${WORKERS:-${UNSET}${UNSET:-a}}", "7"),
        ("|-\n  ${WORKERS}\n  b", "7\nb"),
        ("pa$$word$X$${X}", "pa$$word$X${X}"),
        ("${NOTHING}", "null"),
        ("${HOSTILE}", HOSTILE),
        ("'${HOSTILE}'", HOSTILE),
    ] {
        assert_eq!(
            with(&format!("mask_key: {written}")).unwrap().mask_key.as_ref().unwrap().expose(),
            value,
            "{written}"
        );
    }
    let config = with("copy: {parallelism: ${WORKERS}}\ndefaults: { history: '${UNSET:-true}' }").unwrap();
    assert_eq!(config.copy.parallelism(), 7);
    assert!(config.defaults.history.as_ref().unwrap().value);
}

#[test]
fn a_file_loads_however_it_was_saved() {
    let text = format!("---\n{HEAD}commit_interval:\t2S  \ndefaults:\n  exclude: [é]\n---\n");
    let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
    for bytes in [
        format!("\u{feff}{text}").into_bytes(),
        text.replace('\n', "\r\n").into_bytes(),
        text.replace('\n', "\r").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        let config = from_bytes(&bytes).unwrap();
        assert_eq!(config.commit_interval(), Duration::from_secs(2));
        assert_eq!((config.defaults.exclude[0].as_str(), config.defaults.exclude[0].line), ("é", 10));
    }
}

#[test]
fn the_usual_spellings_of_a_value_mean_the_same() {
    let kafka = |keys: &str| format!("name: a\nwarehouse: {{ location: a }}\nsource: {{ {keys} }}");
    let plain = |rest: &str| format!("{HEAD}{rest}");
    for (proper, others) in [
        (
            plain(""),
            vec![HEAD.replace("postgres", "PostgreS"), plain("copy:\ndefaults:\nexclude_tables:\ndenormalize:")],
        ),
        (plain("defaults: { on_recopy: suspend }"), vec![plain("defaults: { <<: { on_recopy: ' SUSPEND' } }")]),
        (
            plain("tables: { a: { mask: { Hash: hash } } }"),
            vec![plain("tables:\n  a:\n    mask:\n      Hash: ${UNSET:-Hash}")],
        ),
        (plain("state_dir: /home/ann/caches"), vec![plain("state_dir: ~/caches")]),
        (
            plain("commit_interval: 90s"),
            ["1m30s", "1.5 min", "90 Seconds", "PT1M30S", "90000 milliseconds"]
                .map(|it| plain(&format!("commit_interval: {it}")))
                .into(),
        ),
        (
            plain("memory_limit: 1GiB"),
            ["1 gib", "1Gi", "1024MiB", "1073741824"].map(|it| plain(&format!("memory_limit: {it}"))).into(),
        ),
        (
            kafka("type: kafka, brokers: 'a:1,b:2', format: debezium-json"),
            vec![
                kafka("type: KAFKA, brokers: ['a:1', 'b:2'], format: Debezium_JSON"),
                kafka("type: kafka, brokers: 'PLAINTEXT://a:1, b:2', format: debezium-json"),
            ],
        ),
    ] {
        let meaning =
            |text: &str| format!("{:?}", from_bytes(text.as_bytes()).unwrap_or_else(|error| panic!("{text}: {error}")));
        others.iter().for_each(|other| assert_eq!(meaning(other), meaning(&proper), "{other}"));
    }
    assert_eq!(with("defaults: { rename: { a: Hash } }").unwrap().defaults.rename.named("a").unwrap().value, "Hash");
}

#[test]
fn a_variable_is_escaped_only_as_the_password_of_a_url() {
    for (written, value) in [
        ("a://u:${PASSWORD}@h/d", "a://u:p%40%2Fs%23%2F%25@h/d"),
        ("a://h/d?password=${PASSWORD}", "a://h/d?password=p%40%2Fs%23%2F%25"),
        ("a://h:${PASSWORD}/d", "a://h:p@/s#%2F%/d"),
        ("password=${PASSWORD}", "password=p@/s#%2F%"),
    ] {
        assert_eq!(with(&format!("mask_key: {written}")).unwrap().mask_key.as_ref().unwrap().expose(), value);
    }
}

#[test]
fn all_faults_are_listed_but_not_those_that_follow_from_another() {
    let lines = |text: &str| {
        let load = |text: &str| from_bytes(text.as_bytes());
        alluvia_yaml::all_faults(text, load(text).unwrap_err(), load)
            .iter()
            .filter_map(|fault| fault.line)
            .collect::<Vec<_>>()
    };
    let rest = "comit_interval: 1s\nmemory_limit: 1MB\nmask_key: ${UNSET}\ntables:\n  a:\n    exclude:\n    - [b]\n    history: maybe";
    assert_eq!(lines(&format!("{HEAD}{rest}")), [7, 8, 9, 13, 14]);
    assert_eq!(lines(&format!("{}copy: 4", HEAD.replace("url", "uri"))), [4, 7]);
    assert_eq!(lines(&format!("{HEAD}copy: {{\nlisten: [")).len(), 1);
}

#[test]
fn names_that_look_like_other_types_stay_text() {
    let config = with("defaults:\n  exclude: [no, on, 007, 1.50, 1e3]\n  rename: { null: true }").unwrap();
    let names: Vec<_> = config.defaults.exclude.iter().map(|name| name.as_str()).collect();
    assert_eq!(names, ["no", "on", "007", "1.50", "1e3"]);
    assert_eq!(config.defaults.rename.named("null").unwrap().value, "true");
}

#[test]
fn dropped_partitions_cannot_be_kept_of_mysql() {
    let file = "name: a\nwarehouse: { location: a }\nsource: { type: mysql, url: 'mysql://app@localhost/shop' }\n";
    let load = |rest: &str| from_bytes(format!("{file}{rest}").as_bytes());
    assert!(load("defaults: { keep_dropped_partitions: false }").is_ok());
    for rest in ["defaults: { keep_dropped_partitions: true }", "tables: { shop.t: { keep_dropped_partitions: true } }"]
    {
        assert!(load(rest).unwrap_err().cause.what.contains("would not keep"), "{rest}");
    }
}

#[test]
fn anchors_and_merges_are_followed() {
    let config = with("tables:\n  a: &kept\n    history: Yes\n  b: *kept\n  c:\n    <<: *kept\n  d:").unwrap();
    let tables = config.tables.as_ref().unwrap();
    let kept: Vec<_> = tables.iter().map(|(_, table)| table.as_ref().is_some_and(|it| it.history.is_some())).collect();
    assert_eq!(kept, [true, true, true, false]);
}

#[test]
fn each_mistake_has_its_line_cause_and_remedy_and_shows_no_secret() {
    let mut failures = Vec::new();
    for (rest, line, says) in [
        ("comit_interval: 1s", 7, "did you mean `commit_interval`"),
        ("Tables: { a: {} }", 7, "did you mean `tables`"),
        ("defaults:\n  on_recopy: atuo", 8, "did you mean `auto`"),
        ("partition_by: day(at)", 7, "or under `tables.NAME`"),
        ("copy:\n  memory_limit: 1GiB", 8, "belongs at the top level"),
        ("commit_interval: 5M", 7, "minutes or months"),
        ("defaults:\n\thistory: true", 8, "tab"),
        ("defaults:\n\u{a0}\u{a0}history: true", 8, "no-break space"),
        ("state_dir:\u{a0}here\nlisten: 127.0.0.1:1", 7, "no-break space"),
        ("```", 7, "code fence"),
        ("state_dir: “here”", 7, "typographic quotes"),
        ("defaults:\n  history: maybe", 8, "`history` is not a boolean"),
        ("defaults:\n  cluster_by: id", 8, "`cluster_by` needs a list"),
        ("defaults:\n  where: [a]", 8, "`where` needs one plain value"),
        ("defaults:\n  cast: { a: decimal(12,4) }", 8, "in quotes"),
        ("defaults:\n  origin: { tenant: {schema} }", 8, "in quotes if it starts with a bracket"),
        ("defaults:\n  rename:\n    a:\n\n  history: true", 9, "`a` lacks a value"),
        ("tables:\n  - public.orders", 8, "`tables` needs a mapping"),
        ("tables:\n  *.orders: {}", 8, "in quotes"),
        ("tables:\n\ncopy: {}", 7, "`tables` needs a mapping"),
        ("copy: { parallelism: many }", 7, "`parallelism` is not a whole number"),
        ("denormalize:\n  wide:\n    columns: [a]\n    cluster_by: [a]", 8, "`wide` has no `from`"),
        ("denormalize:\n  wide: {}", 8, "`wide` has no `from`"),
        (": a", 7, "unknown key"),
        ("defaults: &d\n  history: true\ncopy: *d", 9, "unknown key `history`"),
        (
            "targets:\n  - type: kafka\n    brokers: a:1\n  - type: BigQuery\n    projcet: a",
            11,
            "did you mean `project`",
        ),
        ("name: again", 7, "`name` is given twice"),
        ("---\nname: again", 8, "second YAML document"),
        ("mask_key: ${UNSET}", 7, "UNSET is not set"),
        ("mask_key: hunter2${", 7, "does not start a variable"),
        ("mask_key: !hunter2", 7, "tag"),
        ("mask_key: *hunter2", 7, "in quotes"),
        ("mask_key: \"hunter2\\q\"", 7, "backslash"),
        ("mask_key: hunter2: x", 7, "not valid YAML"),
        ("mask_key:hunter2: x", 7, "unknown key"),
        ("copy: { max_rate: 1MB/s,hunter2 }", 7, "unknown key"),
        ("commit_interval: ${KEY}", 7, "`${KEY}` is not a duration"),
        ("listen: postgres://app:hunter2@localhost", 7, "not an address"),
        ("copy: ${URL}", 7, "`copy` needs a mapping"),
        (&format!("mask_key: {}{}", "[".repeat(50), "]".repeat(50)), 7, "`mask_key` needs one plain value"),
    ] {
        let error = with(rest).unwrap_err();
        let message = error.to_string();
        let is_whole = error.kind == ErrorKind::Config && error.line == Some(line) && error.cause.remedy.is_some();
        if !is_whole || !message.contains(says) || message.contains("hunter2") {
            failures.push(format!("{rest}\n  -> line {:?}: {message}", error.line));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_file_that_is_deep_or_that_expands_is_refused_before_it_is_expanded() {
    let chain = |count: usize, value: &dyn Fn(usize) -> String| {
        let links = (1..count).map(|at| format!("\n  t{at}: &t{at} {}", value(at - 1)));
        format!("tables:\n  t0: &t0 {{ exclude: [a, b, c], history: true }}{}", links.collect::<String>())
    };
    for (rest, says) in [
        (format!("views:\n  a:\n    {}x", "- ".repeat(100)), "64 levels"),
        (format!("views: {}{}", "[".repeat(100), "]".repeat(100)), "64 levels"),
        (chain(100, &|last| format!("{{ <<: *t{last} }}")), "64 levels"),
        (chain(30, &|last| format!("[*t{last}, *t{last}]")), "8 MiB"),
        (format!("exclude_tables: [&a {}{}]", "x".repeat(100_000), ", *a".repeat(100)), "8 MiB"),
        ("defaults: &a { <<: *a }".to_owned(), "inside the value"),
        (format!("mask_key: {}{}", "${UNSET:-".repeat(100), "}".repeat(100)), "nested more than 64"),
    ] {
        let error = with(&rest).unwrap_err();
        assert!(error.cause.what.contains(says) && error.line >= Some(7), "{says}: {error}");
    }
    assert_eq!(with(&chain(3000, &|_| "{ <<: *t0 }".to_owned())).unwrap().tables.as_ref().unwrap().len(), 3000);
}

#[test]
fn what_is_no_pipeline_file_is_refused() {
    for (bytes, says) in [
        (&b"# nothing\n"[..], "is empty"),
        (b"just words", "not a mapping"),
        (b"name: shop", "the file has no `warehouse`"),
        (b"name: shop\nwarehouse: { location: here }", "the file has no `source`"),
        (b"name: shop\n# caf\xe9", "not UTF-8"),
        (b"n\0a\0m\0e\0", "not UTF-8"),
        (&vec![b'#'; MAX_BYTES + 1], "1 MiB at most"),
    ] {
        let message = from_bytes(bytes).unwrap_err().to_string();
        assert!(message.contains(says), "{message}");
    }
}
