//! Compares the warehouse with what it should hold: a replica with its source table after the table's transforms,
//! and a denormalized table or a materialized view with its join or its query over the warehouse's own tables.
//!
//! The checkpoint is at the snapshot's point, so both sides stand still and any difference is a real one. Both are
//! read once for checksums by range of keys, which costs no memory to speak of. Only if some differ are the parts that
//! hold those keys read again, to name the rows.

mod checksums;
mod digest;
mod join;
mod report;
mod rows;
mod suspects;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvia_iceberg::Checkpoint;
use alluvia_model::{
    Bounds, Context, CopyPart, ErrorKind, Horizon, Identity, Result, Snapshot, SourceTable, TableId, TableSchema,
};
use alluvia_pipeline::{Derivation, DerivedPlan, TablePlan, rows_within};
use alluvia_query::Session;
use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use futures::{StreamExt, TryStreamExt, stream};

use self::checksums::Checksums;
pub use self::report::TableReport;
use self::rows::{Compared, Origin, Part, Prepare, blocking};
use self::suspects::{Names, Suspects};

/// Small enough that a range which gives way, or holds a wrong row, is soon read again.
const RANGE_BYTES: u64 = 32 << 20;

pub enum Subject {
    /// `tables` has its own name and id, and then its companions'. The checkpoint has it at the snapshot's point.
    Replica {
        label: String,
        tables: Vec<(String, TableId)>,
        source: Arc<SourceTable>,
        plan: Arc<TablePlan>,
        /// The bounds of dropped partitions whose rows it keeps. Neither side's rows within them are compared.
        kept: Option<Bounds>,
        snapshot: Arc<dyn Snapshot>,
    },
    Derived {
        name: String,
        plan: Derivation,
        horizon: Option<Horizon>,
        dataset: String,
    },
}

/// A table's report, with the keys of its wrong rows if reading those again would put it right.
pub type Judged = (TableReport, Option<RecordBatch>);

/// One table's two sides.
struct Comparison {
    table: String,
    names: Names,
    parts: Vec<Part>,
}

/// One report for each subject. `has_damage` if a table that is not among them was found damaged.
pub async fn compare(
    checkpoint: Checkpoint,
    subjects: Vec<Subject>,
    has_damage: bool,
    parallelism: usize,
    memory_bytes: usize,
    scratch: PathBuf,
) -> Result<Vec<Judged>> {
    std::fs::create_dir_all(&scratch).context(ErrorKind::Transient, format!("cannot create {}", scratch.display()))?;
    let mut reports = Vec::new();
    for subject in subjects {
        let (Subject::Replica { label: name, .. } | Subject::Derived { name, .. }) = &subject;
        let (name, tables) = (name.clone(), checkpoint.clone());
        let expires_unseen = matches!(&subject, Subject::Replica { plan, .. } if plan.expires_by_ingestion());
        let (is_derived, mut companions) = match &subject {
            Subject::Replica { tables, .. } => (false, tables.clone()),
            Subject::Derived { name, .. } => (true, vec![(name.clone(), TableId(0))]),
        };
        let own = companions.remove(0);
        let compare_one = async {
            let (table, id) = own.clone();
            let stored = Origin::Warehouse(blocking(move || tables.member(&table, id)).await?);
            let comparison = match subject {
                Subject::Replica { label, source, plan, kept, snapshot, .. } => {
                    Comparison::of_replica(label, stored, &snapshot, source, plan, kept).await?
                }
                Subject::Derived { name, plan: Derivation::Join(plan), horizon, .. } => {
                    let session = Session::new(checkpoint.clone(), join::DATASET, memory_bytes, Some(&scratch))?;
                    Comparison::of_derived(name, stored, session.without_source_types(), &plan, horizon)
                }
                Subject::Derived { name, plan: Derivation::View(plan), dataset, .. } => {
                    let session = Session::new(checkpoint.clone(), &dataset, memory_bytes, Some(&scratch))?;
                    Comparison::of_view(name, stored, session, plan)
                }
            };
            comparison.run(parallelism, memory_bytes / 2, &scratch).await
        };
        let damaged = |damage| TableReport { table: name.clone(), damage: Some(damage), ..TableReport::default() };
        let (mut report, keys) = match compare_one.await {
            Ok(judged) => judged,
            // The error does not say which side it is of.
            Err(error) => match damage_of(&checkpoint, own.clone()).await? {
                Some(damage) => (damaged(damage), None),
                None if is_derived && (has_damage || reports.iter().any(|it: &Judged| it.0.damage.is_some())) => {
                    (damaged(error.cause.what), None)
                }
                None => return Err(error.within(format!("verifying `{name}`"))),
            },
        };
        for (companion, id) in companions {
            let damage = damage_of(&checkpoint, (companion.clone(), id)).await?;
            report.damage = report.damage.or(damage.map(|damage| format!("`{companion}`: {damage}")));
        }
        if expires_unseen {
            report.excuse_missing();
        }
        let keys = keys.filter(|_| report.damage.is_none());
        reports.push((report, keys));
    }
    Ok(reports)
}

/// Reads all of a table, and says what kept it from that.
async fn damage_of(checkpoint: &Checkpoint, (name, id): (String, TableId)) -> Result<Option<String>> {
    let checkpoint = checkpoint.clone();
    let read = blocking(move || {
        let table = checkpoint.member(&name, id)?;
        table.scan(&Vec::from_iter(0..table.spec().schema.columns.len()))?.try_for_each(|rows| rows.map(drop))
    });
    match read.await {
        Err(error) if error.kind == ErrorKind::Recopy => Ok(Some(error.cause.what)),
        read => read.map(|()| None),
    }
}

impl Comparison {
    async fn of_replica(
        table: String,
        stored: Origin,
        snapshot: &Arc<dyn Snapshot>,
        source: Arc<SourceTable>,
        plan: Arc<TablePlan>,
        kept: Option<Bounds>,
    ) -> Result<Self> {
        let key = naming_columns(&plan.rows().schema);
        let kept_key = plan.can_repair().then(|| plan.shaped().arrow().project(&key).map(Arc::new)).transpose()?;
        let names = Names { kept_key, ..names(&plan.rows().schema, &key) };
        let ranges = snapshot.ranges(&source, RANGE_BYTES).await?;
        let ranges = ranges.into_iter().map(|range| Origin::Source {
            snapshot: snapshot.clone(),
            table: source.clone(),
            range: CopyPart::Range(range),
            plan: plan.clone(),
        });
        let origins: Vec<_> = std::iter::once(stored).chain(ranges).collect();
        let prepare: Prepare = Arc::new(move |batch| {
            let mut batch = plan.replicated(batch)?;
            if let Some(kept) = &kept {
                batch = filter_record_batch(&batch, &(!&rows_within(kept, plan.shaped(), &batch)).into())?;
            }
            let key = batch.project(&key)?.columns().to_vec();
            Ok(Compared { count: batch.num_rows(), key, values: batch.columns().to_vec() })
        });
        let parts = origins.into_iter().map(|origin| Part { origin, prepare: prepare.clone() }).collect();
        Ok(Self { table, names, parts })
    }

    fn of_derived(
        table: String,
        stored: Origin,
        session: Session,
        plan: &DerivedPlan,
        horizon: Option<Horizon>,
    ) -> Self {
        let key = naming_columns(&plan.spec().schema);
        let names = names(&plan.spec().schema, &key);
        let time = horizon.iter().map(|horizon| names.values[horizon.column[0]].clone());
        let wanted: Vec<_> = time.chain(names.key.clone()).collect();
        let joined = Origin::Query { sql: join::sql(plan.root(), &wanted, &session), session: Arc::new(session) };
        let key_length = key.len();
        let split: Prepare = Arc::new(move |batch| {
            let mut batch = batch.clone();
            if let Some(horizon) = &horizon {
                let passed = horizon.passed(&batch.remove_column(0))?;
                batch = filter_record_batch(&batch, &(!&passed).into())?;
            }
            let (key, digests) = batch.columns().split_at(key_length);
            Ok(Compared { count: batch.num_rows(), key: key.to_vec(), values: digests.to_vec() })
        });
        let digested: Prepare = Arc::new(move |batch| {
            let values = batch.columns().iter().map(digest::digest).collect::<Result<_>>()?;
            Ok(Compared { count: batch.num_rows(), key: batch.project(&key)?.columns().to_vec(), values })
        });
        let parts = vec![Part { origin: stored, prepare: digested }, Part { origin: joined, prepare: split }];
        Self { table, names, parts }
    }

    async fn run(self, parallelism: usize, memory_bytes: usize, scratch: &Path) -> Result<Judged> {
        // The warehouse's side takes no connection.
        let at_once = parallelism + 1;
        let (mut sums, mut occupied) = (<[Checksums; 2]>::default(), Vec::new());
        let reads = self.parts.iter().map(async |part| part.read(Checksums::default).await.map(|sums| (part, sums)));
        let mut reads = stream::iter(reads.collect::<Vec<_>>()).buffer_unordered(at_once);
        while let Some((part, part_sums)) = reads.try_next().await? {
            sums[part.side() as usize].merge(&part_sums);
            occupied.push((part, part_sums.occupied()));
        }
        let [expected, stored] = sums;
        let report = TableReport { table: self.table, rows: expected.rows(), ..TableReport::default() };
        let differing = expected.differing(&stored);
        if differing.is_empty() {
            return Ok((report, None));
        }
        occupied.retain(|(_, buckets)| buckets.overlaps(&differing));
        let rows = expected.rows_in(&differing) + stored.rows_in(&differing);
        let suspects = Arc::new(Suspects::new(differing, rows, self.names, memory_bytes, scratch)?);
        let reads: Vec<_> = occupied.iter().map(|(part, _)| part.read(|| suspects.reading(part.side()))).collect();
        let mut reads = stream::iter(reads).buffer_unordered(at_once);
        while let Some(reading) = reads.try_next().await? {
            reading.finish();
        }
        let suspects = suspects.clone();
        blocking(move || suspects.judge(report)).await
    }
}

/// The positions of the columns by which users know a row: an append-only table may have a key too.
fn naming_columns(schema: &TableSchema) -> Vec<usize> {
    match (&schema.identity, schema.unique.first()) {
        (Identity::WholeRow | Identity::AppendOnly, Some(key)) => {
            key.iter().filter_map(|id| schema.index_of(*id)).collect()
        }
        _ => schema.identity_indices(),
    }
}

fn names(schema: &TableSchema, key: &[usize]) -> Names {
    let values: Vec<_> = schema.columns.iter().map(|column| column.name.clone()).collect();
    Names { key: key.iter().map(|at| values[*at].clone()).collect(), values, kept_key: None }
}
