//! A topic as a table: each key's last row, up to where the stream has read.
//!
//! A snapshot is the stream's own offsets at one of its points, so the copy and the stream meet exactly. The topic is
//! read twice: once to find the records that are rows, and once to decode those alone. A value that Debezium left out
//! is taken from the earlier record that has it, which the second reading passes first.

mod netting;
mod plan;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use alluvia_connector_kit::RowsBuilder;
use alluvia_connector_kit::json::{Cell, Encoding, JsonColumn, Shape};
use alluvia_model::{
    BadValue, Cause, CopyPart, CopyRange, Error, Key, LogPoint, Result, Rows, Snapshot, SourceTable, Unreadable,
    keys_of,
};
use arrow::array::RecordBatch;
use async_trait::async_trait;
use hashbrown::HashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use self::netting::Place;
use self::plan::{Plan, Round};
use crate::blocking::on_thread;
use crate::decode::{Content, Parser, Record};
use crate::read::{Reader, Span};
use crate::replay::forgotten_since;
use crate::shared::{Reached, Shared};

const BATCH_BYTES: usize = 2 << 20;

pub struct TopicSnapshot {
    shared: Arc<Shared>,
    reached: Arc<Reached>,
    plans: Arc<Mutex<BTreeMap<String, Arc<Plan>>>>,
}

/// One copy of one topic.
struct Job {
    shared: Arc<Shared>,
    table: SourceTable,
    topic_id: String,
    ends: Vec<i64>,
    out: mpsc::Sender<Rows>,
}

impl TopicSnapshot {
    pub fn new(shared: Arc<Shared>, reached: Arc<Reached>) -> Self {
        Self { shared, reached, plans: Arc::default() }
    }
}

#[async_trait]
impl Snapshot for TopicSnapshot {
    fn point(&self) -> LogPoint {
        self.reached.point
    }

    /// Any record may replace any other, so a topic is one range.
    async fn ranges(&self, _: &SourceTable, _: u64) -> Result<Vec<CopyRange>> {
        Ok(vec![CopyRange("all".into())])
    }

    async fn copy(&self, table: &SourceTable, part: &CopyPart, out: mpsc::Sender<Rows>) -> Result<bool> {
        let followed = self.reached.topics.get(&table.name).cloned();
        let (topic_id, ends) = followed.ok_or_else(|| Error::recopy("its topic is no longer followed"))?;
        let job = Job { shared: self.shared.clone(), table: table.clone(), topic_id, ends, out };
        let (plans, part) = (self.plans.clone(), part.clone());
        on_thread("kafka-copy", move || {
            let known = plans.lock().get(&job.table.name).cloned();
            let plan = known.map_or_else(|| Plan::make(&job).map(Arc::new), Ok)?;
            plans.lock().insert(job.table.name.clone(), plan.clone());
            let wanted = if let CopyPart::Keys(keys) = &part { Some(Wanted::new(keys, &job.table)?) } else { None };
            plan.rounds.iter().try_for_each(|round| job.send(round, wanted.as_ref()))?;
            // A topic that was made anew meanwhile may have given some of the records.
            job.starts().map(|_| true)
        })
        .await
    }

    fn take_unreadable(&self, table: &SourceTable) -> Vec<Unreadable> {
        self.plans.lock().get(&table.name).map(|plan| std::mem::take(&mut *plan.unreadable.lock())).unwrap_or_default()
    }

    async fn forgotten_since(&self, earlier: &SourceTable) -> Result<Option<Cause>> {
        let (shared, earlier) = (self.shared.clone(), earlier.clone());
        let lacks_values = self.plans.lock().get(&earlier.name).is_some_and(|plan| plan.lacks_values);
        on_thread("kafka-copy", move || forgotten_since(&shared, &earlier, lacks_values)).await
    }
}

impl Job {
    fn shape(&self) -> Result<Shape> {
        Ok(Shape::new(self.shared.rules(&self.table.name)?, self.table.schema.clone()))
    }

    /// For prefetched records, and as much again for borrowed values.
    fn memory_bytes(&self) -> usize {
        self.shared.host.copy_bytes / 2
    }

    /// As they are now. Whether a copy may do without what retention removes meanwhile is the engine's to decide.
    fn starts(&self) -> Result<Vec<i64>> {
        let topic = self.shared.cluster.topics(&[&self.table.name])?.into_values().next();
        let topic = topic.filter(|topic| topic.id == self.topic_id);
        topic.map(|topic| topic.starts).ok_or_else(|| Error::recopy("its topic was deleted"))
    }

    fn read(&self, spans: Vec<Span>, mut take: impl FnMut(&Record) -> Result<()>) -> Result<()> {
        if spans.is_empty() {
            return Ok(());
        }
        for mut reader in Reader::open(&self.shared, &[(&self.table.name, spans)], self.memory_bytes())? {
            let mut taken = 0u32;
            while let Some(step) = reader.next(|| self.out.is_closed())? {
                step.left.iter().chain([&step.record]).try_for_each(&mut take)?;
                taken = taken.wrapping_add(1);
                if taken.is_multiple_of(4096) && self.out.is_closed() {
                    break;
                }
            }
        }
        if self.out.is_closed() { Err(abandoned()) } else { Ok(()) }
    }

    fn send(&self, round: &Round, wanted: Option<&Wanted>) -> Result<()> {
        let (shape, mut parser) = (self.shape()?, Parser::new(self.shared.format));
        let mut rows = RowsBuilder::for_json(&self.table.schema);
        let mut borrowed = HashMap::<Place, Vec<(usize, Encoding, String)>>::new();
        let flush = |rows: &mut RowsBuilder<JsonColumn>| {
            if rows.rows() == 0 {
                return Ok(());
            }
            let rows = rows.finish()?;
            let rows = if let Some(wanted) = wanted { wanted.among(rows)? } else { rows };
            self.out.blocking_send(rows).map_err(|_| abandoned())
        };
        self.read(round.spans(&self.starts()?), |record| {
            let place = Place::of(record);
            let (is_row, loans) = (round.has(place), round.loans.get(&place));
            if !is_row && loans.is_none() {
                return Ok(());
            }
            let changed = || Error::recopy("a record is not as it was a moment ago");
            let Ok(Content::Change(message)) = parser.parse(record, None) else { return Err(changed()) };
            let own = borrowed.remove(&place).unwrap_or_default();
            let mut cells = shape.row(&message).map_err(|_| changed())?.cells;
            for (borrower, column) in loans.into_iter().flatten() {
                if let Cell::Json(encoding, json) = cells[*column] {
                    borrowed.entry(*borrower).or_default().push((*column, encoding.clone(), json.to_owned()));
                }
            }
            if is_row {
                own.iter().for_each(|(column, encoding, json)| cells[*column] = Cell::Json(encoding, json));
                rows.push_cells(&cells)?;
            }
            if rows.bytes() >= BATCH_BYTES { flush(&mut rows) } else { Ok(()) }
        })?;
        flush(&mut rows)
    }
}

fn abandoned() -> Error {
    Error::transient("the copy was abandoned")
}

/// The keys of [`CopyPart::Keys`].
struct Wanted {
    columns: Vec<usize>,
    keys: HashSet<Key>,
}

impl Wanted {
    fn new(keys: &RecordBatch, table: &SourceTable) -> Result<Self> {
        let columns = keys.schema_ref().fields().iter().map(|field| table.schema.index_named(field.name()));
        let columns =
            columns.collect::<Option<_>>().ok_or_else(|| Error::bug("a key is not among its table's columns"))?;
        Ok(Self { columns, keys: keys_of(keys.columns())?.into_iter().collect() })
    }

    fn among(&self, Rows { batch, bad_values }: Rows) -> Result<Rows> {
        let keys = keys_of(batch.project(&self.columns)?.columns())?;
        let is_wanted: Vec<bool> = keys.iter().map(|key| self.keys.contains(key)).collect();
        let kept: Vec<usize> = (0..keys.len()).filter(|row| is_wanted[*row]).collect();
        let renumbered = |bad: BadValue| Some(BadValue { row: kept.binary_search(&bad.row).ok()?, ..bad });
        let bad_values = bad_values.into_iter().filter_map(renumbered).collect();
        Ok(Rows { batch: arrow::compute::filter_record_batch(&batch, &is_wanted.into())?, bad_values })
    }
}
