mod cases;
mod origin;
mod random;

use std::sync::Arc;

use alluvia_model::{
    Changes, ColumnType, Identity, LogPoint, Micros, OldRows, Op, Result, Rows, SourceRows, SourceTable, TableRef,
    TableStore, UnchangedValues,
};
use arrow::array::RecordBatch;
use itertools::Itertools;

use super::{Companions, Replica, Takeover, additions};
use crate::TablePlan;
use crate::testing::{MemoryStore, Row, batch, source, table_ref, texts};

fn documents(key: u32) -> SourceTable {
    use ColumnType::{Int, Long, Text};
    source(&[("id", Long), ("n", Int), ("doc", Text), ("note", Text)], key)
}

/// One change as the source made it.
#[derive(Clone, Debug)]
struct Logged {
    old: Option<Row>,
    new: Option<Row>,
    /// The columns that the log leaves out.
    left_out: Vec<usize>,
    point: u64,
    at: Micros,
}

/// The source as it is now.
#[derive(Clone)]
struct Source {
    table: SourceTable,
    rows: Vec<Row>,
    reads: usize,
}

impl SourceRows for Source {
    fn read(&mut self, keys: &RecordBatch) -> Result<Vec<Rows>> {
        self.reads += 1;
        let keys = texts(keys);
        let rows = self.rows.iter().filter(|row| keys.contains(&row[..1].to_vec())).cloned().collect_vec();
        Ok(vec![Rows { batch: batch(&self.table.schema, &rows), bad_values: Vec::new() }])
    }

    fn generate(&mut self, _: &[&alluvia_model::Deferred]) -> Result<alluvia_model::Generated> {
        Err(alluvia_model::Error::bug("this log defers no value"))
    }
}

/// A replica with its companions, driven as the engine drives it.
struct Rig {
    source: Source,
    plan: Arc<TablePlan>,
    table: TableRef,
    replica: Replica,
    store: MemoryStore,
    next_seq: i64,
    /// The key and the column of each.
    exceptions: Vec<Row>,
}

const CHANGES: u32 = 2;
const HISTORY: u32 = 3;

impl Rig {
    fn new(table: SourceTable, plan: TablePlan) -> Self {
        let (plan, mut store) = (Arc::new(plan), MemoryStore::default());
        for (id, spec) in [(1, Some(plan.rows())), (CHANGES, plan.changes()), (HISTORY, plan.history())] {
            spec.into_iter().for_each(|spec| store.create(table_ref(id), &spec.schema));
        }
        let (source, table) = (Source { table, rows: Vec::new(), reads: 0 }, table_ref(1));
        Self {
            source,
            table,
            replica: Replica::new(plan.clone(), table),
            plan,
            store,
            next_seq: 1,
            exceptions: Vec::new(),
        }
    }

    fn changes(&self, log: &[Logged]) -> Changes {
        let schema = self.source.table.schema.clone();
        let has_key = schema.identity != Identity::WholeRow;
        let without = |row: &Row, hidden: &[usize]| -> Row {
            row.iter().enumerate().map(|(at, value)| value.clone().filter(|_| !hidden.contains(&at))).collect()
        };
        let identity = |row: &Row| without(row, if has_key { &[1, 2, 3] } else { &[] });
        let (mut ops, mut rows, mut old_rows, mut replaced_by) = (vec![], vec![], vec![], vec![]);
        for (at, change) in (0..).zip(log) {
            ops.push(if change.old.is_none() {
                Op::Insert
            } else if change.new.is_none() {
                Op::Delete
            } else {
                Op::Update
            });
            rows.extend(
                change.new.as_ref().map(|new| without(new, &change.left_out)).or(change.old.as_ref().map(identity)),
            );
            if let Some((old, _)) =
                change.old.as_ref().zip(change.new.as_ref()).filter(|(old, new)| !has_key || old[0] != new[0])
            {
                old_rows.push(identity(old));
                replaced_by.push(at);
            }
        }
        let left_out =
            |column| UnchangedValues { column, rows: log.iter().map(|it| it.left_out.contains(&column)).collect() };
        Changes {
            table: self.table,
            ops,
            rows: batch(&schema, &rows),
            old: (!old_rows.is_empty()).then(|| OldRows {
                rows: batch(&schema, &old_rows),
                replaced_by,
                bad_values: Vec::new(),
            }),
            unchanged: log.iter().flat_map(|it| it.left_out.clone()).unique().map(left_out).collect(),
            deferred: Vec::new(),
            bad_values: Vec::new(),
            points: log.iter().map(|it| LogPoint(it.point)).collect(),
            committed_at: log.iter().map(|it| it.at).collect(),
            schema,
        }
    }

    fn with_companions<T>(&mut self, work: impl FnOnce(&mut Replica, &mut Companions<'_>, &mut MemoryStore) -> T) -> T {
        let mut companions = Companions {
            changes: self.plan.changes().map(|_| table_ref(CHANGES)),
            history: self.plan.history().map(|_| table_ref(HISTORY)),
            next_seq: &mut self.next_seq,
            format_point: &|point| point.0.to_string(),
        };
        work(&mut self.replica, &mut companions, &mut self.store)
    }

    fn shape(&mut self, log: &[Logged], spooling: bool) -> Result<Vec<Changes>> {
        let batches = log.chunks(4).map(|log| self.changes(log)).collect();
        let shaped = self.replica.shape(batches, (!spooling).then_some(&self.store), &mut self.source)?;
        self.exceptions.extend(shaped.exceptions.iter().flat_map(texts).map(|row| row[..2].to_vec()));
        Ok(shaped.changes)
    }

    fn merge(&mut self, shaped: Vec<Changes>) -> Result<()> {
        self.with_companions(|replica, companions, store| replica.merge(shaped, companions, store))
    }

    fn apply(&mut self, log: &[Logged]) -> Result<()> {
        let mut batches = log.chunks(4).map(|log| self.changes(log)).collect_vec();
        while !batches.is_empty() {
            let most = alluvia_model::StoredRows::piece_bytes(&self.store);
            let shaped = self.replica.shape_first(&mut batches, Some(&self.store), &mut self.source, most)?;
            self.exceptions.extend(shaped.exceptions.iter().flat_map(texts).map(|row| row[..2].to_vec()));
            self.merge(shaped.changes)?;
        }
        Ok(())
    }

    fn truncate(&mut self, point: u64, at: Micros) {
        let plan = self.plan.clone();
        let [changes, history] = [plan.changes(), plan.history()].map(|spec| spec.map(|spec| &*spec.schema));
        let schemas = super::StoredSchemas { rows: &plan.rows().schema, changes, history };
        self.with_companions(|replica, companions, store| {
            let deletion = replica.begin_truncation((LogPoint(point), at), companions, store).unwrap();
            let stored = super::scan_all(store, replica.table, schemas.rows).unwrap();
            if deletion.record((replica.table, stored), &schemas, companions, store).unwrap() {
                store.truncate(replica.table).unwrap();
            }
        });
    }

    /// Copies the source into a new generation that takes over.
    fn reload(&mut self, point: u64, at: Micros) {
        self.reload_as(self.plan.clone(), point, at);
    }

    /// The companions must have the plan's columns already.
    fn reload_as(&mut self, plan: Arc<TablePlan>, point: u64, at: Micros) {
        let previous = Some((self.table, std::mem::replace(&mut self.plan, plan).rows().schema.clone()));
        self.table.generation += 1;
        self.store.create(self.table, &self.plan.rows().schema);
        let copied = Rows { batch: batch(&self.source.table.schema, &self.source.rows), bad_values: Vec::new() };
        self.store.apply(additions(self.table, self.plan.shape_rows(copied).unwrap().0)).unwrap();
        self.replica = Replica::new(self.plan.clone(), self.table);
        let (folder, changes_is_new) = (tempfile::tempdir().unwrap(), self.next_seq == 1);
        let takeover = Takeover {
            previous,
            unmatched: None,
            unmatched_versions: None,
            is_amended: false,
            changes_is_new,
            history_is_rekeyed: false,
            gaps: [None; 2],
            accepts_loss: false,
            point: LogPoint(point),
            at,
            scratch: folder.path(),
            memory_bytes: 1024,
        };
        self.with_companions(|replica, companions, store| replica.take_over(takeover, companions, store)).unwrap();
    }

    /// The changes table in order: each event's name and row.
    fn events(&self) -> Vec<(String, Row)> {
        let width = self.plan.width();
        let rows = self.store.rows(table_ref(CHANGES));
        let sequence = |row: &Row| row[width + 1].as_ref().unwrap().parse::<i64>().unwrap();
        assert!(rows.iter().map(sequence).sorted().eq(1..self.next_seq));
        rows.iter()
            .sorted_by_key(|row| sequence(row))
            .map(|row| (row[width].clone().unwrap(), row[..width].to_vec()))
            .collect()
    }
}

/// A time as tables show it.
fn shown(time: Micros) -> Option<String> {
    Some(crate::batch::show_value(&crate::batch::same_instant(time, 1), 0))
}
