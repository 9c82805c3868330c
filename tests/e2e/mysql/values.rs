//! Every type reads the same from the copy and from the log, and as the server itself shows it.

use super::generations;
use crate::support::Pipeline;
use crate::support::mysql::{Database, Flavor};

on_both!(
    integers_and_decimals_keep_their_sign_and_every_digit,
    zero_dates_are_recorded_and_times_are_durations,
    text_is_read_in_its_columns_character_set_and_bytes_keep_their_padding,
    large_values_come_whole_between_small_ones,
    a_geometry_keeps_its_srid,
    enums_sets_and_bits_have_the_labels_of_their_time,
    json_and_floats_are_written_as_the_server_writes_them,
    a_key_that_does_not_fit_stops_its_table_until_it_is_cast_to_text,
    an_empty_label_and_the_invalid_value_never_become_one_key,
);

/// Inserts each list of values once before the copy and once after it, and updates them all.
#[track_caller]
fn through_copy_and_log(db: &Database, columns: &str, rows: &[&str]) -> Pipeline {
    let insert = format!("insert into t values (null, 0, {})", rows.join("), (null, 0, "));
    db.sql(&format!("create table t (id int auto_increment primary key, touched int, {columns})"));
    db.sql(&format!("set sql_mode = 'ALLOW_INVALID_DATES'; {insert}"));
    let pipeline = db.pipeline("");
    pipeline.once();
    db.sql(&format!("{insert}; {insert}; update t set touched = 1 order by id desc limit {}", rows.len()));
    pipeline.once();
    assert_eq!(generations(&pipeline, &["t"]), [1]);
    pipeline
}

fn integers_and_decimals_keep_their_sign_and_every_digit(flavor: Flavor) {
    let db = Database::with(flavor, "");
    let (nines, fraction) = ("9".repeat(35), "9".repeat(30));
    let pipeline = through_copy_and_log(
        &db,
        "flag tinyint(1), tu tinyint unsigned, s smallint, m mediumint, mu mediumint unsigned, iu int unsigned zerofill,
         b bigint, bu bigint unsigned, d decimal(10,2), d38 decimal(38,9), tiny decimal(4,4), whole decimal(9) zerofill,
         huge decimal(65,30)",
        &[
            &format!("5, 255, 32767, -1, 16777215, 4294967295, 9223372036854775807, 18446744073709551615, 99999999.99, {}.999999999, 0.9999, 999999999, {nines}.{fraction}", &nines[..29]),
            &format!("-128, 0, -32768, -8388608, 0, 7, -9223372036854775808, 0, -0.01, -1000000000.000000001, -0.0001, 7, -{nines}.{fraction}"),
            "0, 1, 0, 8388607, 1, 0, 0, 9223372036854775808, 0, 0, 0, 0, -0.5",
            &["null"; 13].join(", "),
        ],
    );
    db.assert_replicas(&pipeline, &["t"]);
    assert_eq!(
        pipeline.duckdb("select typeof(flag), typeof(iu), typeof(bu), typeof(d38), typeof(huge) from t limit 1"),
        [["INTEGER", "BIGINT", "DECIMAL(20,0)", "DECIMAL(38,9)", "VARCHAR"]]
    );
}

fn zero_dates_are_recorded_and_times_are_durations(flavor: Flavor) {
    let db = Database::alone(flavor, "set global time_zone = '+05:30'");
    let row = |date: &str, instant: &str, time: &str, year: &str| {
        format!(
            "'{date}', '{date} 23:59:58', '{date} 01:02:03.456789', '{instant}', '{instant}', {}, {year}",
            [time; 5].join(", ")
        )
    };
    let pipeline = through_copy_and_log(
        &db,
        "d date, dt datetime, dt6 datetime(6), ts timestamp null, ts3 timestamp(3) null,
         t0 time, t1 time(1), t2 time(2), t4 time(4), t6 time(6), y year",
        &[
            &row("9999-12-31", "2038-01-19 03:14:07.123", "'-838:59:59'", "2155"),
            &row("0001-01-01", "1970-01-01 00:00:01", "'-00:00:00.111111'", "1901"),
            &row("2024-02-29", "2024-06-01 12:00:00.001", "'-01:02:03.400005'", "0"),
            &row("0000-00-00", "0000-00-00 00:00:00", "'838:59:58.25'", "null"),
            &row("2024-00-15", "2024-06-01 12:00:00", "'00:00:00'", "2024"),
        ],
    );
    db.sql("set global time_zone = default");
    db.assert_replicas(&pipeline, &["t"]);
    let recorded = pipeline.query("select * from _exceptions");
    for original in ["\"0000-00-00\"", "\"2024-00-15 01:02:03.456789\"", "\"0000-00-00 00:00:00.000\""] {
        assert_eq!(
            recorded.iter().filter(|row| row.to_string().contains(original)).count(),
            3,
            "{original} in {recorded:?}"
        );
    }
}

fn text_is_read_in_its_columns_character_set_and_bytes_keep_their_padding(flavor: Flavor) {
    let db = Database::with(flavor, "");
    let charsets = db
        .sql("select character_set_name from information_schema.character_sets where character_set_name <> 'binary'")
        .concat();
    let columns = charsets
        .iter()
        .map(|name| format!("c_{name} char(80) character set {name}, t_{name} text character set {name}"));
    // A character that a set lacks becomes a question mark in it.
    let text = "' a\\\\~[€é‚ßłЖωשع中文カナｶ한ก丂😀 '";
    let rows = [text, "''"]
        .map(|text| format!("{}, x'01', x'00ff00', point(1, 2)", vec![text; 2 * charsets.len()].join(", ")));
    let columns =
        format!("{}, fixed binary(4), bytes mediumblob, place geometry", columns.collect::<Vec<_>>().join(", "));
    db.sql(
        "create table padded (id binary(4) primary key, euro varchar(300) character set latin1, wide char(255));
         insert into padded values (x'01000000', x'80', 'a'), (x'02', x'81', 'b')",
    );
    let pipeline = through_copy_and_log(&db, &columns, &[&rows[0], &rows[1]]);
    db.sql("delete from padded where id = x'01000000'; insert into padded values (x'00', x'808d', repeat('😀', 255))");
    pipeline.once();
    db.assert_replicas(&pipeline, &["t", "padded"]);
}

fn large_values_come_whole_between_small_ones(flavor: Flavor) {
    let db = Database::with(flavor, "");
    let pipeline = through_copy_and_log(&db, "body longtext", &["'a'", "repeat('xy', 600000)", "null"]);
    db.assert_replicas(&pipeline, &["t"]);
}

fn a_geometry_keeps_its_srid(flavor: Flavor) {
    let db = Database::with(flavor, "");
    let rows = [
        "st_geomfromtext('POINT(1 2)', 4326)",
        "st_geomfromtext('GEOMETRYCOLLECTION(POLYGON((0 0,4 0,4 4,0 0)), MULTILINESTRING((1 1,2 2)))', 3857)",
        "point(3, 4)",
        "null",
    ];
    let pipeline = through_copy_and_log(&db, "place geometry", &rows);
    assert_eq!(pipeline.duckdb("select distinct place_srid from t order by 1").concat(), ["0", "3857", "4326", "NULL"]);
    pipeline.cli(&["verify"]).ok();
}

fn enums_sets_and_bits_have_the_labels_of_their_time(flavor: Flavor) {
    let db = Database::with(flavor, "");
    let many = |count| (0..count).map(|label| format!("'m{label}'")).collect::<Vec<_>>().join(",");
    let pipeline = through_copy_and_log(
        &db,
        &format!(
            "e enum('2','1','it''s','a\\\\b','😀','?'), long_e enum({}), s set('é','😎','c'), long_s set({}),
             latin enum('ü') character set latin1, b1 bit, b12 bit(12), b64 bit(64)",
            many(300),
            many(64)
        ),
        &[
            "'1', 'm299', 'é,c', 'm0,m63', 'ü', 1, b'100000000001', 18446744073709551615",
            "'no such label', 'm0', '', '', null, 0, 1, 1",
            "'😀', null, 'é,😎,c', 'm8', null, null, null, 9223372036854775808",
            "'?', null, '😎', null, null, null, null, null",
            "'it''s', null, null, null, null, null, null, null",
            "'a\\\\b', null, null, null, null, null, null, null",
        ],
    );
    db.sql(
        "insert into t (latin) values ('ü');
         alter table t modify latin enum('ü', 'later') character set latin1;
         insert into t (latin) values ('later')",
    );
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
    db.sql("alter table t modify latin enum('first', 'later', 'ü') character set latin1; insert into t (latin) values ('first')");
    pipeline.once();
    db.assert_replicas(&pipeline, &["t"]);
}

fn json_and_floats_are_written_as_the_server_writes_them(flavor: Flavor) {
    let db = Database::with(flavor, "");
    let pipeline = through_copy_and_log(
        &db,
        "j json, f float, d double",
        &[
            r#"'[1.0, 1e15, 1e14, 1.5e15, 1234567890123456.8, 1e-15, 1e-16, -0.0, 0.1, 1.7976931348623157e308, 5e-324, 123456789012345678e3]', 1.234567, 0.1"#,
            r#"'[32767, -32769, 65536, 2147483648, -9223372036854775808, 18446744073709551615]', 3.4e38, -1.7976931348623157e308"#,
            r#"'{"bb": {}, "a": [], "é": "\\"\\\\\\n\\u0001\\u007f/😀", "": [null, true, false]}', 1e-38, 5e-324"#,
            "json_array(1.50, -0.001, 12345678901234567890.123456789012345678901, date '2024-02-29',
                timestamp '2024-02-29 01:02:03.5', time '-838:00:01.25'), 16777217, 0",
            "json_object('large', repeat('x', 70000), 'int', 70000, 'list', json_array(1, 'a')), 0, null",
            flavor.pick("json_array(unhex(repeat('ff', 100)), b'101'), null, null", "'null', null, null"),
            r#"'"only text"', -1.5, 1e22"#,
        ],
    );
    db.assert_replicas(&pipeline, &["t"]);
}

fn a_key_that_does_not_fit_stops_its_table_until_it_is_cast_to_text(flavor: Flavor) {
    let db = Database::with(flavor, "");
    // Both pairs of bytes are the sign for "nearly equal".
    db.sql(
        "set sql_mode = ''; create table days (d date primary key, born date);
        create table signs (k varchar(9) character set cp932 collate cp932_bin primary key);
        insert into days values ('2024-02-29', '1980-00-00'); insert into signs values (x'81e0')",
    );
    let pipeline = db.pipeline("");
    pipeline.once();
    db.sql("insert into days values ('0000-00-00', null), ('1980-00-00', null); insert into signs values (x'8790')");
    let stopped = pipeline.cli(&["run", "--once"]).exits(1);

    pipeline.configure("defaults: { cast: { d: text, born: text, k: text } }");
    pipeline.once();
    stopped.says("cast: { d: text }").says("cast: { k: text }");
    assert_eq!(pipeline.duckdb("from signs order by k").concat(), [r"\x87\x90", "≒"]);
    db.sql(
        "insert into days values ('1990-01-00', '0000-00-00'); delete from days where cast(d as char) = '0000-00-00';
        update days set d = '1981-00-00' where cast(d as char) = '1980-00-00'; delete from signs where hex(k) = '8790'",
    );
    pipeline.once();
    assert_eq!(
        pipeline.duckdb("from days order by d"),
        db.sql("select cast(d as char), cast(born as char) from days order by d")
    );
    assert_eq!(pipeline.duckdb("from signs"), [["≒"]]);
}

#[test]
fn mariadbs_own_types_and_hidden_hash_columns_are_read() {
    let db = Database::with(Flavor::Mariadb, "");
    let pipeline = through_copy_and_log(
        &db,
        "u uuid, v4 inet4, v6 inet6, packed text compressed, small varbinary(400) compressed, hashed text, unique (hashed),
         twice int as (touched * 2) virtual",
        &[
            "'123e4567-e89b-12d3-a456-426614174000', '10.0.0.0', '2001:db8:0:1:1:1:1:0', repeat('é', 900), repeat('b', 300), uuid(), default",
            "'f47ac10b-58cc-4372-a567-0e02b2c3d400', '0.0.0.0', '::ffff:1.2.3.4', 'short', '', null, default",
            "'00000000-0000-0000-0000-000000000000', '255.1.2.3', '::', '', null, null, default",
            "null, null, '::1.2.3.4', null, null, null, default",
            "null, null, '::1', null, null, null, default",
        ],
    );
    db.assert_replicas(&pipeline, &["t"]);
}

fn an_empty_label_and_the_invalid_value_never_become_one_key(flavor: Flavor) {
    let db = Database::with(
        flavor,
        "set sql_mode = '';
         create table copied (k enum('', 'a') primary key, s set('', 'a'));
         create table logged like copied;
         insert into copied values (1, 0), (2, 2), ('invalid', 2); insert into logged values (1, 0), (2, 2)",
    );
    let pipeline = db.pipeline("");
    pipeline.cli(&["run", "--once"]);
    db.assert_replicas(&pipeline, &["logged"]);
    db.sql("insert into logged values ('invalid', 2)");
    pipeline.cli(&["run", "--once"]);
    for table in ["copied", "logged"] {
        assert!(pipeline.table(table).remedy.unwrap().contains("cast: { k: text }"), "{table}");
    }
    pipeline.configure("defaults: { cast: { k: text } }");
    pipeline.once();
    assert_eq!(["copied", "logged"].map(|table| pipeline.table(table).rows), [3, 3]);
}
