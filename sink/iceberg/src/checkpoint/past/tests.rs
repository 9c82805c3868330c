use alluvia_model::{TableId, TableRef};

use super::*;
use crate::commit::retention::Retention;
use crate::shape::Shape;

const START_MS: i64 = 1_800_000_000_000;
const STEP_MS: i64 = 700;
const COMMITS: i64 = 400;

/// A table that changes in every `period`th checkpoint. A snapshot's id and its count of rows are its checkpoint's number.
fn table(period: i64) -> (String, Unparsed) {
    let columns = vec![Column::new(1, "id", ColumnType::Long)];
    let schema = Arc::new(TableSchema { columns, identity: Identity::AppendOnly, unique: Vec::new() });
    let spec = TableSpec { schema, layout: Layout::default() };
    let mut metadata = TableMetadata::new("/table");
    metadata.set_shape(&Shape::new(spec.clone(), vec![1]).unwrap()).unwrap();
    for number in (0..COMMITS).step_by(period as usize) {
        let now = START_MS + number * STEP_MS;
        metadata.add_snapshot(Snapshot {
            snapshot_id: number,
            parent_snapshot_id: (number > 0).then_some(number - period),
            sequence_number: metadata.last_sequence_number + 1,
            timestamp_ms: now,
            summary: [SEQUENCE, "total-records"].map(|name| (name.to_owned(), number.to_string())).into(),
            schema_id: Some(0),
            ..Snapshot::default()
        });
        Retention { window_ms: 86_400_000, ..Retention::default() }.thin(&mut metadata, now, now, &Default::default());
    }
    let record = TableRecord {
        conversion: Default::default(),
        awaits_conversion: false,
        name: period.to_string(),
        table: TableRef { id: TableId(1), generation: 1 },
        spec,
        field_ids: vec![1],
        defaults: Default::default(),
        metadata: String::new(),
        snapshot_id: None,
        stats: TableStats::default(),
        members: Vec::new(),
    };
    (record.name.clone(), Unparsed::new(record, Ok(metadata.encode().unwrap().into())))
}

#[test]
fn thinned_tables_are_read_at_one_checkpoint_and_an_earlier_one_is_never_called_exact() {
    let periods = [1, 7, 45];
    let present = Checkpoint {
        sequence: COMMITS as u64 - 1,
        committed_at: (START_MS + (COMMITS - 1) * STEP_MS) * 1000,
        tables: periods.map(table).map(|(name, table)| (name, Arc::new(table))).into_iter().collect(),
        ..Checkpoint::default()
    };
    let mut inexact = 0;
    for wanted in (COMMITS / 4..COMMITS).step_by(3) {
        let PastCheckpoint { checkpoint, is_exact } = present.at(START_MS + wanted * STEP_MS + 1).unwrap();
        let used = checkpoint.sequence as i64;
        for period in periods {
            assert_eq!(checkpoint.table(&period.to_string()).unwrap().stats().rows as i64, used / period * period);
        }
        assert!(used <= wanted && wanted - used <= (COMMITS - used) / 4 + 2, "{used} for {wanted}");
        assert!(!is_exact || used == wanted);
        assert!(is_exact || wanted < COMMITS - 20);
        inexact += usize::from(used < wanted);
    }
    assert!(inexact > 50, "{inexact}");
}
