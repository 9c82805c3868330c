use alluvia_model::ErrorKind;
use itertools::Itertools;

use super::{HISTORY, Logged, Rig, documents, shown};
use crate::testing::{Row, compile, rows, table_ref};

pub const ALL: &str = "soft_delete: true\nchanges: true\nhistory: true";

fn rig(file: &str, key: u32) -> Rig {
    Rig::new(documents(key), compile(file, &documents(key)).unwrap())
}

/// An empty side is no row. The transaction's point is its time too.
pub fn change(point: u64, old: &str, new: &str) -> Logged {
    let row = |text: &str| (!text.is_empty()).then(|| rows(&[text]).remove(0));
    Logged { old: row(old), new: row(new), left_out: Vec::new(), point, at: point as i64 }
}

fn at(row: &str, times: &[Option<i64>]) -> Row {
    rows(&[row]).remove(0).into_iter().chain(times.iter().map(|time| time.and_then(shown))).collect()
}

fn versions(rig: &Rig) -> Vec<Row> {
    rig.store.rows(table_ref(HISTORY)).into_iter().map(|row| row[..6].to_vec()).collect()
}

fn event_names(rig: &Rig) -> String {
    rig.events().into_iter().map(|(name, row)| format!("{name} {}", row[0].as_deref().unwrap_or("all"))).join(", ")
}

#[test]
fn a_named_key_may_be_doubled_inside_a_transaction_but_not_at_its_end() {
    let mut rig = rig("key: [id]", 0);
    rig.apply(&[change(1, "", "1|1|a|a"), change(1, "", "2|2|b|b")]).unwrap();
    rig.apply(&[change(2, "1|1|a|a", "2|1|a|a"), change(2, "2|2|b|b", "3|2|b|b")]).unwrap();
    assert_eq!(rig.store.rows(rig.table), rows(&["2|1|a|a", "3|2|b|b"]));
    let error = rig.apply(&[change(3, "", "3|9|c|c")]).unwrap_err();
    assert_eq!(error.kind, ErrorKind::Table);
    assert!(error.to_string().contains("two rows have id=3"), "{error}");
}

#[test]
fn an_append_only_table_keeps_equal_rows_and_refuses_an_update() {
    let mut rig = rig("append_only: true", 0);
    rig.apply(&[change(1, "", "1|1|a|a"), change(1, "", "1|1|a|a")]).unwrap();
    assert_eq!(rig.store.rows(rig.table).len(), 2);
    assert_eq!(rig.apply(&[change(2, "1|1|a|a", "1|2|a|a")]).unwrap_err().kind, ErrorKind::Table);
}

#[test]
fn a_left_out_value_of_a_row_that_is_not_stored_asks_for_a_copy() {
    let update = Logged { left_out: vec![2], ..change(1, "1|1|a|a", "1|2|a|a") };
    assert_eq!(rig("", 1).apply(&[update]).unwrap_err().kind, ErrorKind::Recopy);
}

#[test]
fn heavy_large_left_out_values_are_filled_a_piece_at_a_time() {
    let mut rig = rig("changes: true", 1);
    let row = |id: u64, n: u32| format!("{id}|{n}|{}|a", id.to_string().repeat(1 << 19));
    rig.apply(&(100..170).map(|id| change(1, "", &row(id, 0))).collect_vec()).unwrap();
    let moved =
        |id: u64| Logged { left_out: vec![2], ..change(2, &format!("{id}|0|-|a"), &format!("{}|1|-|a", id - 1)) };
    rig.apply(&(100..170).map(moved).collect_vec()).unwrap();
    let stored = rig.store.rows(rig.table);
    assert_eq!(stored.len(), 70);
    for row in stored {
        let id: u64 = row[0].as_ref().unwrap().parse().unwrap();
        assert!(row[2].as_ref().is_some_and(|doc| doc.len() == 3 << 19 && doc.starts_with(&(id + 1).to_string())));
    }
    assert_eq!(rig.next_seq, 1 + 70 * 3);
}

#[test]
fn large_rows_may_pass_through_each_others_named_keys() {
    let mut rig = rig("key: [id]", 0);
    rig.store.piece_bytes = Some(1);
    rig.apply(&[change(1, "", "1|0|a|a"), change(1, "", "2|0|b|b")]).unwrap();
    rig.apply(&[change(2, "1|0|a|a", "2|0|a|a"), change(2, "2|0|b|b", "3|0|b|b")]).unwrap();
    assert_eq!(rig.store.rows(rig.table), rows(&["2|0|a|a", "3|0|b|b"]));
}

#[test]
fn no_read_or_write_has_two_large_rows() {
    const LARGE: usize = 20_000;
    for options in ["", ALL, "where: n < length(doc)", "where: n > 0\nchanges: true"] {
        let mut rig = rig(options, 1);
        rig.store.piece_bytes = Some(LARGE / 2);
        let row = |id: u64, n| {
            format!("{id}|{n}|{}|a", id.to_string().repeat(if id.is_multiple_of(3) { 1 } else { LARGE / 2 }))
        };
        rig.apply(&(10..40).map(|id| change(1, "", &row(id, 0))).collect_vec()).unwrap();
        rig.source.rows = rows(&(10..40).map(|id| row(id, 1)).collect_vec().iter().map(|it| &**it).collect_vec());
        let update = |id| Logged { left_out: vec![2], ..change(2, &row(id, 0), &row(id, 1)) };
        rig.apply(&(10..40).map(update).collect_vec()).unwrap();
        assert!(rig.store.rows(rig.table).iter().map(|row| &row[..4]).eq(&rig.source.rows), "{options}");
        assert!((LARGE..2 * LARGE).contains(&rig.store.largest_batch.get()), "{options}");
    }
}

#[test]
fn a_truncate_marks_and_closes_every_row_but_one_put_back_in_the_same_transaction() {
    let mut rig = rig(ALL, 1);
    rig.apply(&[change(1, "", "1|1|a|a"), change(1, "", "2|2|b|b")]).unwrap();
    rig.apply(&[change(5, "", "3|3|c|c")]).unwrap();
    rig.truncate(5, 5);
    rig.apply(&[change(5, "", "2|2|b|b")]).unwrap();
    let stored = [at("1|1|a|a", &[Some(5)]), at("2|2|b|b", &[None]), at("3|3|c|c", &[Some(5)])];
    assert_eq!(rig.store.rows(rig.table), stored);
    assert_eq!(versions(&rig), [at("1|1|a|a", &[Some(1), Some(5)]), at("2|2|b|b", &[Some(1), None])]);
    assert_eq!(event_names(&rig), "insert 1, insert 2, insert 3, truncate all, insert 2");
}

#[test]
fn a_reload_keeps_deleted_rows_and_records_what_it_missed() {
    let mut rig = rig(ALL, 1);
    rig.source.rows = rows(&["1|1|a|a", "2|2|b|b", "3|3|c|c", "4|4|d|d"]);
    rig.reload(1, 1);
    assert!(rig.events().iter().map(|(name, _)| name).eq(["read"; 4]));
    rig.apply(&[change(2, "4|4|d|d", "")]).unwrap();
    rig.source.rows = rows(&["1|1|a|a", "2|9|b|b", "5|5|e|e"]);
    rig.reload(7, 7);

    let deleted = [("1|1|a|a", None), ("2|9|b|b", None), ("3|3|c|c", Some(7)), ("4|4|d|d", Some(2)), ("5|5|e|e", None)];
    assert_eq!(rig.store.rows(rig.table), deleted.map(|(row, time)| at(row, &[time])));
    assert!(event_names(&rig).ends_with("delete 4, insert 5, update 2, delete 3"));
    let expected = [
        ("1|1|a|a", 1, None),
        ("2|2|b|b", 1, Some(7)),
        ("2|9|b|b", 7, None),
        ("3|3|c|c", 1, Some(7)),
        ("4|4|d|d", 1, Some(2)),
        ("5|5|e|e", 7, None),
    ];
    assert_eq!(versions(&rig), expected.map(|(row, from, to)| at(row, &[Some(from), to])));
}

#[test]
fn a_reload_of_a_table_with_no_key_records_only_the_duplicates_that_came_or_went() {
    let mut rig = rig("changes: true", 0);
    rig.apply(&[change(1, "", "1|1|a|a"), change(1, "", "1|1|a|a"), change(1, "", "2|2|b|b")]).unwrap();
    rig.source.rows = rows(&["1|1|a|a", "2|2|b|b", "2|2|b|b"]);
    rig.reload(2, 2);
    assert_eq!(event_names(&rig), "insert 1, insert 1, insert 2, insert 2, delete 1");
}

/// Row 1 enters `where` with `doc` left out, while the source has gone on to `now`.
fn entering(options: &str, now: &[&str]) -> (Rig, Logged) {
    let mut rig = rig(&format!("where: n > 1\n{options}"), 1);
    rig.source.rows = rows(now);
    (rig, Logged { left_out: vec![2], ..change(1, "1|1|old|a", "1|2|old|a") })
}

#[test]
fn a_read_value_that_its_batch_overtakes_is_null_in_the_event_and_an_exception() {
    let (mut rig, enters) = entering(ALL, &["1|2|new|a"]);
    rig.apply(&[enters, change(2, "1|2|old|a", "1|2|new|a")]).unwrap();
    assert_eq!(rig.events().into_iter().map(|(_, row)| row).collect_vec(), rows(&["1|2|NULL|a", "1|2|new|a"]));
    assert_eq!(rig.store.rows(rig.table), rows(&["1|2|new|a|NULL"]));
    assert_eq!(rig.exceptions, rows(&["id=1|doc"]));
}

#[test]
fn a_read_value_is_an_exception_if_a_later_batch_sets_it_before_the_log_passes_the_read() {
    for (options, settles, expected) in [(ALL, false, &["id=1|doc"][..]), (ALL, true, &[]), ("", false, &[])] {
        let (mut rig, enters) = entering(options, &["1|3|new|a"]);
        rig.apply(&[enters]).unwrap();
        rig.apply(&[Logged { left_out: vec![2], ..change(2, "1|2|old|a", "1|3|old|a") }]).unwrap();
        assert!(rig.exceptions.is_empty());
        if settles {
            rig.replica.settle();
        }
        rig.apply(&[change(3, "1|3|old|a", "1|3|new|a")]).unwrap();
        assert_eq!(rig.exceptions, rows(expected));
    }
}

#[test]
fn a_read_that_finds_no_row_is_a_bad_value() {
    let (mut rig, enters) = entering("soft_delete: true", &[]);
    rig.apply(&[enters]).unwrap();
    assert_eq!(rig.exceptions, rows(&["id=1|doc"]));
    let (mut rig, enters) = entering("history: true\non_bad_value: suspend", &[]);
    let error = rig.apply(&[enters]).unwrap_err();
    assert!(error.kind == ErrorKind::Table && error.to_string().contains("REPLICA IDENTITY FULL"), "{error}");
}
