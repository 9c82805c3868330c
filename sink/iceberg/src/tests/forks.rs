use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use alluvia_model::StoredRows;

use super::{Site, TABLE, files_under, keyed_spec, keys};
use crate::Effort;

#[test]
fn an_adopted_fork_replaces_what_was_withheld_and_optimized_meanwhile() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0], [2, 0, 0], [3, 0, 0]]);
    writer.change(&[[4, 0, 0]], &[]).set_withheld(TABLE, true).unwrap();
    let mut fork = writer.fork([TABLE], 128 << 10, || false);
    writer.change(&[[1, 0, 1]], &[2]).commit();
    writer.optimize(Effort::Full);
    fork.change(&[[2, 0, 2], [5, 0, 2]], &[3]);
    assert_eq!(writer.contains(TABLE, &keys(&[2, 3, 5])).unwrap(), [false, true, false]);

    writer.adopt(&fork, |_| true);
    drop(fork);
    writer.change(&[[5, 0, 3]], &[4]).commit();
    assert_eq!(site.published(), [[1, 0, 0], [2, 0, 0], [3, 0, 0]]);
    writer.set_withheld(TABLE, false).unwrap();
    writer.commit();
    assert_eq!(site.published(), [[1, 0, 0], [2, 0, 2], [5, 0, 3]]);
    drop(writer);
    assert_eq!(site.open().change(&[], &[1, 5]).staged(), [[2, 0, 2]]);
}

#[test]
fn a_fork_that_is_given_up_stops_and_leaves_no_file() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0]]);
    let (files, is_stopped) = (files_under(&site.table_folder()), Arc::new(AtomicBool::new(false)));
    let asked = is_stopped.clone();
    let mut fork = writer.fork([TABLE], 128 << 10, move || asked.load(Ordering::Relaxed));
    let mut scan = fork.change(&[[1, 0, 1]], &[]).scan(TABLE, &[0]).unwrap();
    is_stopped.store(true, Ordering::Relaxed);
    assert!(scan.next().unwrap().is_err() && fork.contains(TABLE, &keys(&[1])).is_err() && fork.loss(TABLE).is_err());

    drop((scan, fork));
    assert_eq!(files_under(&site.table_folder()), files);
    assert_eq!(writer.change(&[[1, 0, 2]], &[]).staged(), [[1, 0, 2]]);
}
