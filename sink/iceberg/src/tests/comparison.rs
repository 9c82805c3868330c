//! Comparing two generations while both change, and going on with the files of the earlier one.

use alluvia_disk::MemoryBudget;
use alluvia_model::hash_rows;
use itertools::Itertools;
use rand::prelude::*;

use super::*;
use crate::{Comparison, Normalize};

const NEXT: TableRef = TableRef { generation: 2, ..TABLE };

/// What the first has more of than the second.
fn surplus(one: &[Row], other: &[Row]) -> Vec<Row> {
    let mut left = other.iter().copied().counts();
    let is_unmatched =
        |row: &&Row| left.get_mut(*row).and_then(|count| count.checked_sub(1).map(|it| *count = it)).is_none();
    one.iter().filter(is_unmatched).copied().collect()
}

#[test]
fn the_sides_are_the_rows_that_differ_however_both_generations_change() {
    let (site, mut random) = (Site::new(""), StdRng::seed_from_u64(1));
    let (spec, first) = (spec(Identity::WholeRow, None, &[]), (0..5000).map(|at| [at % 4000, 0, 0]).collect_vec());
    let mut writer = site.with_table(spec.clone(), &first);
    writer.create(NEXT, "t", spec.clone()).unwrap();
    writer.apply(Delta::new(NEXT, batch(&first[100..]), Vec::new())).unwrap();
    let normalize: Normalize = Arc::new(|rows| {
        Ok((rows.clone(), hash_rows(rows.columns(), rows.num_rows())?.into_iter().map(Some).collect()))
    });
    let versions = |writer: &Writer| [TABLE, NEXT].map(|table| writer.version(table).unwrap());
    let mut comparison = Comparison::new(versions(&writer), [normalize.clone(), normalize]);
    // So little that the spill is split again.
    let memory = MemoryBudget { scratch: site.cache(), memory_bytes: 1024 };
    assert!(comparison.clone().settle(&memory, || true).is_err());

    for _ in 0..4 {
        comparison.settle(&memory, || false).unwrap();
        let [old, new] = [TABLE, NEXT].map(|table| sorted_rows(writer.scan(table, &[0, 1, 2])));
        assert_eq!(
            [0, 1].map(|side| sorted_rows(Ok(comparison.scan(side)))),
            [surplus(&old, &new), surplus(&new, &old)]
        );
        for (table, rows) in [(TABLE, old), (NEXT, new)] {
            let removed = rows.into_iter().filter(|row| row[0] < 200 && random.random_bool(0.3)).collect_vec();
            let added = (0..50).map(|_| [random.random_range(0..200), 0, 0]).collect_vec();
            writer.apply(Delta::new(table, batch(&added), spec.schema.keys(&batch(&removed)).unwrap())).unwrap();
        }
        comparison = comparison.advanced(versions(&writer)).unwrap();
        assert!(comparison.unsettled() < 500);
    }
}

#[test]
fn a_generation_goes_on_with_the_files_that_another_has_withheld_across_a_restart() {
    let site = Site::new("");
    let mut writer = site.with_table(keyed_spec(), &[[1, 0, 0], [2, 0, 0]]);
    writer.set_withheld(TABLE, true).unwrap();
    writer.change(&[[2, 0, 1]], &[]).commit();
    drop(writer);

    let mut writer = site.open();
    let (visible, withheld) = (writer.visible(TABLE).unwrap(), writer.version(TABLE).unwrap());
    assert_eq!(sorted_rows(Ok(visible.without(&withheld).scan())), [[2, 0, 0]]);
    writer.create(NEXT, "t", keyed_spec()).unwrap();
    writer.promote_with_files_of(NEXT, TABLE).unwrap();
    writer.commit();
    let summary = site.metadata().current_snapshot().unwrap().summary.clone();
    assert_eq!((summary["added-records"].as_str(), summary.get("deleted-data-files")), ("1", None));
    writer.apply(Delta::new(NEXT, batch(&[[1, 0, 2]]), Vec::new())).unwrap();
    writer.commit();
    assert_eq!(site.published(), [[1, 0, 2], [2, 0, 1]]);
}
