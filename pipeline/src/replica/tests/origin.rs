use std::sync::Arc;

use alluvia_model::TableStore;
use itertools::Itertools;

use super::cases::{ALL, change};
use super::{CHANGES, HISTORY, Logged, Rig, documents};
use crate::Lineage;
use crate::replica::additions;
use crate::replica::history::{Clock, History};
use crate::testing::{Row, compile, compile_with, rows, table_ref};

/// The table, its changes and its history, each without the origin, which every row must begin with.
fn without_origin(rig: &Rig) -> [Vec<Row>; 3] {
    let origin = rig.plan.origin().pairs().map(|(_, value)| Some(value.to_owned())).collect_vec();
    let tables = [
        Some(rig.table),
        rig.plan.changes().map(|_| table_ref(CHANGES)),
        rig.plan.history().map(|_| table_ref(HISTORY)),
    ];
    tables.map(|table| {
        let rows = table.into_iter().flat_map(|table| rig.store.rows(table));
        rows.map(|row| row.strip_prefix(&origin[..]).unwrap().to_vec()).collect()
    })
}

#[test]
fn a_table_with_an_origin_follows_the_log_as_one_without() {
    let moved = |point, old, new| Logged { left_out: vec![2], ..change(point, old, new) };
    for (options, key) in [("", 1), ("where: length(doc) > n", 1), ("mask: { id: hash }", 1), ("key: [id]", 0), ("", 0)]
    {
        let [plain, merged] = ["", "origin: { tenant: a, shard: b }"].map(|origin| {
            let plan =
                compile_with(format!("{options}\n{origin}").trim(), ALL, &documents(key), &mut Lineage::default());
            let mut rig = Rig::new(documents(key), plan.unwrap());
            rig.source.rows = rows(&["3|0|xx|a", "2|1|yy|b"]);
            rig.apply(&[change(1, "", "1|1|xx|a"), change(1, "", "2|5|yy|b"), change(1, "", "4|0|z|c")]).unwrap();
            let updates = [moved(2, "1|1|xx|a", "3|0|xx|a"), moved(2, "2|5|yy|b", "2|1|yy|b")];
            rig.apply(&updates.map(|it| Logged { left_out: if key == 0 { vec![] } else { vec![2] }, ..it })).unwrap();
            rig.apply(&[change(3, "4|0|z|c", "")]).unwrap();
            let before = without_origin(&rig);
            rig.truncate(4, 4);
            rig.reload(5, 5);
            let plan = rig.plan.clone();
            rig.with_companions(|_, companions, store| {
                History::of(&plan, companions, &Clock::default()).map(|it| it.write_gap(&plan, 5, 6, store).unwrap())
            });
            // A reload numbers its events in the order of the keys' hashes.
            let [table, events, history] = without_origin(&rig);
            let events = events.into_iter().map(|row| row[..5].to_vec()).collect_vec();
            (before, [table, events, history], rig.source.reads)
        });
        assert_eq!(merged, plain, "{options}");
    }
}

#[test]
fn the_past_takes_an_edited_origin_with_no_event_and_no_new_version() {
    let mut lineage = Lineage::default();
    let mut plan = |origin: &str| Arc::new(compile_with(origin, ALL, &documents(1), &mut lineage).unwrap());
    let mut rig = Rig::new(documents(1), compile(ALL, &documents(1)).unwrap());
    assert_eq!(plan("").rows(), rig.plan.rows());
    rig.apply(&[change(1, "", "1|1|a|a"), change(1, "", "2|2|b|b"), change(2, "2|2|b|b", "")]).unwrap();
    rig.source.rows = rows(&["1|1|a|a"]);
    let expected = without_origin(&rig);
    for origin in ["{ t: a }", "{ t: b }", "{ s: c, t: b }", "{ t: b, s: c }", "{ t: a }", "{}"] {
        let next = plan(&format!("origin: {origin}"));
        let earlier = rig.plan.clone();
        assert!(next.must_convert(&earlier.rows().schema) && !next.must_convert(&next.rows().schema));
        assert!(next.has_key_of(&earlier.rows().schema) && next.has_key_of(&earlier.history().unwrap().schema));
        let companions = [(CHANGES, earlier.changes(), next.changes()), (HISTORY, earlier.history(), next.history())];
        for (id, was, is) in companions {
            let (table, was, is) = (table_ref(id), &was.unwrap().schema, &is.unwrap().schema);
            assert!(next.must_hide(was) && !next.must_hide(is));
            let stored = rig.store.batches(table);
            rig.store.create(table, is);
            for rows in stored {
                rig.store.apply(additions(table, next.hide_past(is, &rows, was).unwrap())).unwrap();
            }
        }
        rig.reload_as(next, 9, 9);
        assert_eq!(without_origin(&rig), expected, "{origin}");
    }
}
