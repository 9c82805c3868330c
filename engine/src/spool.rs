//! The changes that arrive for a table while it is copied, on disk and in log order.
//!
//! A segment is synced before the checkpoint that counts it, so after a crash the counted segments name every key
//! touched since the copy began. They hold changes after their transforms: nothing excluded or unmasked.
//!
//! A segment is `MAGIC`, the XXH3-64 of the rest, and two Arrow IPC streams for each batch of changes: its rows, then
//! their old rows.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvia_model::{
    Changes, Context, Error, ErrorKind, LogPoint, OldRows, Op, Result, TableRef, TableSchema, UnchangedValues,
};
use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, UInt8Array, UInt32Array, UInt64Array};
use arrow::datatypes::{Int64Type, UInt8Type, UInt32Type, UInt64Type};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// Ends in the format's version.
const MAGIC: &[u8; 8] = b"ALSPOOL1";

/// How much of a spool a checkpoint counts on. The digest tells those segments from ones that another daemon wrote
/// under the same numbers and never committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    segments: u32,
    digest: u64,
}

impl Extent {
    fn with(self, checksum: &[u8]) -> Self {
        Self { segments: self.segments + 1, digest: xxh3_64_with_seed(checksum, self.digest) }
    }
}

#[derive(Clone)]
pub struct Spool {
    folder: PathBuf,
    table: TableRef,
    schema: Arc<TableSchema>,
    extent: Extent,
}

impl Spool {
    pub fn open(root: &Path, id: u64, table: TableRef, schema: Arc<TableSchema>, extent: Extent) -> Self {
        Self { folder: root.join(id.to_string()), table, schema, extent }
    }

    /// An empty spool that no checkpoint counts on, and that is removed with this one.
    pub fn nested(&self, schema: Arc<TableSchema>) -> Self {
        Self::open(&self.folder, 0, self.table, schema, Extent::default())
    }

    /// Removes every spool but those in `keep`.
    pub fn sweep(root: &Path, keep: &BTreeSet<u64>) {
        for entry in fs::read_dir(root).into_iter().flatten().flatten() {
            if !entry.file_name().to_str().and_then(|name| name.parse().ok()).is_some_and(|id| keep.contains(&id)) {
                // One that stays is tried again at the next sweep.
                let _ = fs::remove_dir_all(entry.path());
            }
        }
    }

    pub fn segments(&self) -> u32 {
        self.extent.segments
    }

    /// Whether the folder has the segments that the checkpoint counted.
    pub fn is_as_committed(&self) -> bool {
        let found = (0..self.segments()).try_fold(Extent::default(), |extent, segment| {
            let mut header = [0; MAGIC.len() + size_of::<u64>()];
            File::open(self.path(segment))?.read_exact(&mut header).map(|()| extent.with(&header[MAGIC.len()..]))
        });
        found.is_ok_and(|found| found == self.extent)
    }

    pub fn append(&mut self, changes: &[Changes]) -> Result<Extent> {
        let mut payload = Vec::new();
        changes.iter().try_for_each(|changes| encode(changes, &mut payload))?;
        let checksum = xxh3_64(&payload).to_le_bytes();
        let write = || {
            fs::create_dir_all(&self.folder)?;
            let mut file = File::create(self.path(self.segments()))?;
            [MAGIC, &checksum, &payload[..]].iter().try_for_each(|part| file.write_all(part))?;
            file.sync_data()?;
            File::open(&self.folder)?.sync_all()
        };
        write().context(ErrorKind::Transient, format_args!("cannot spool changes in {}", self.folder.display()))?;
        self.extent = self.extent.with(&checksum);
        Ok(self.extent)
    }

    /// A segment's changes and its size. One that is gone or damaged is a `Recopy` error.
    pub fn read(&self, segment: u32) -> Result<(Vec<Changes>, usize)> {
        let bytes = fs::read(self.path(segment)).context(ErrorKind::Recopy, "its spooled changes are gone")?;
        let parts = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
        let intact = parts.filter(|(checksum, payload)| u64::from_le_bytes(**checksum) == xxh3_64(payload));
        let (_, mut payload) = intact.ok_or_else(|| Error::recopy("its spooled changes are damaged"))?;
        let mut all = Vec::new();
        while !payload.is_empty() {
            all.push(self.decode(&mut payload)?);
        }
        Ok((all, bytes.len()))
    }

    fn path(&self, segment: u32) -> PathBuf {
        self.folder.join(format!("{segment:08}"))
    }

    fn decode(&self, payload: &mut &[u8]) -> Result<Changes> {
        let (rows, extra) = self.read_stream(payload)?;
        let (old_rows, old_extra) = self.read_stream(payload)?;
        let ([ops, points, times, unchanged @ ..], [replaced_by]) = (&extra[..], &old_extra[..]) else {
            return Err(Error::bug("a spooled batch lacks its columns"));
        };
        let op = |code: &u8| [Op::Insert, Op::Update, Op::Delete][usize::from(*code)];
        let unchanged = unchanged.iter().enumerate().filter(|(_, rows)| rows.as_boolean().true_count() > 0);
        let replaced_by = replaced_by.as_primitive::<UInt32Type>().values().to_vec();
        Ok(Changes {
            table: self.table,
            schema: self.schema.clone(),
            ops: ops.as_primitive::<UInt8Type>().values().iter().map(op).collect(),
            rows,
            old: (!replaced_by.is_empty()).then_some(OldRows { rows: old_rows, replaced_by, bad_values: Vec::new() }),
            unchanged: unchanged
                .map(|(column, rows)| UnchangedValues { column, rows: rows.as_boolean().values().clone() })
                .collect(),
            deferred: Vec::new(),
            bad_values: Vec::new(),
            points: points.as_primitive::<UInt64Type>().values().iter().copied().map(LogPoint).collect(),
            committed_at: times.as_primitive::<Int64Type>().values().to_vec(),
        })
    }

    /// The table's columns as a batch, and the columns after them.
    fn read_stream(&self, payload: &mut &[u8]) -> Result<(RecordBatch, Vec<ArrayRef>)> {
        let batches = StreamReader::try_new(payload, None)?.collect::<Result<Vec<_>, _>>()?;
        let mut columns = batches.first().map(|batch| batch.columns().to_vec()).unwrap_or_default();
        let extra = columns.split_off(self.schema.columns.len().min(columns.len()));
        Ok((RecordBatch::try_new(self.schema.arrow(), columns)?, extra))
    }
}

fn encode(changes: &Changes, out: &mut Vec<u8>) -> Result<()> {
    let code = |op: &Op| match op {
        Op::Insert => 0,
        Op::Update => 1,
        Op::Delete => 2,
    };
    let mut extra: Vec<ArrayRef> = vec![
        Arc::new(UInt8Array::from_iter_values(changes.ops.iter().map(code))),
        Arc::new(UInt64Array::from_iter_values(changes.points.iter().map(|point| point.0))),
        Arc::new(Int64Array::from(changes.committed_at.clone())),
    ];
    let none_unchanged = BooleanArray::from(vec![false; changes.len()]);
    extra.extend((0..changes.rows.num_columns()).map(|column| {
        let unchanged = changes.unchanged.iter().find(|unchanged| unchanged.column == column);
        Arc::new(unchanged.map_or_else(|| none_unchanged.clone(), |it| BooleanArray::new(it.rows.clone(), None)))
            as ArrayRef
    }));
    write_stream(&changes.rows, extra, out)?;
    let no_old = OldRows { rows: changes.rows.slice(0, 0), replaced_by: Vec::new(), bad_values: Vec::new() };
    let old = changes.old.as_ref().unwrap_or(&no_old);
    write_stream(&old.rows, vec![Arc::new(UInt32Array::from(old.replaced_by.clone()))], out)
}

fn write_stream(rows: &RecordBatch, extra: Vec<ArrayRef>, out: &mut Vec<u8>) -> Result<()> {
    let columns = rows.columns().iter().cloned().chain(extra);
    let batch = RecordBatch::try_from_iter(columns.enumerate().map(|(at, column)| (at.to_string(), column)))?;
    let mut writer = StreamWriter::try_new(out, batch.schema_ref())?;
    writer.write(&batch)?;
    Ok(writer.finish()?)
}

#[cfg(test)]
mod tests {
    use alluvia_model::{Column, ColumnId, ColumnType, Identity, TableId};
    use arrow::array::StringArray;

    use super::*;

    fn sample() -> Changes {
        let columns = vec![Column::new(1, "id", ColumnType::Long), Column::new(2, "body", ColumnType::Text)];
        let schema = Arc::new(TableSchema { columns, identity: Identity::Key(vec![ColumnId(1)]), unique: vec![] });
        let batch = |ids: Vec<i64>, bodies: Vec<Option<&str>>| {
            let columns: Vec<ArrayRef> = vec![Arc::new(Int64Array::from(ids)), Arc::new(StringArray::from(bodies))];
            RecordBatch::try_new(schema.arrow(), columns).unwrap()
        };
        Changes {
            table: TableRef { id: TableId(1), generation: 2 },
            ops: vec![Op::Insert, Op::Update, Op::Delete],
            rows: batch(vec![1, 2, 3], vec![Some("a"), None, None]),
            old: Some(OldRows { rows: batch(vec![1], vec![None]), replaced_by: vec![1], bad_values: Vec::new() }),
            unchanged: vec![UnchangedValues { column: 1, rows: vec![false, true, false].into() }],
            deferred: Vec::new(),
            bad_values: Vec::new(),
            points: vec![LogPoint(5), LogPoint(5), LogPoint(9)],
            committed_at: vec![10, 10, 11],
            schema,
        }
    }

    #[test]
    fn changes_come_back_whole_and_damage_asks_for_a_fresh_copy() {
        let root = tempfile::tempdir().unwrap();
        let changes = sample();
        let mut spool = Spool::open(root.path(), 7, changes.table, changes.schema.clone(), Extent::default());
        spool.append(&[changes.clone(), changes.slice(2..3)]).unwrap();

        let (read, _) = spool.read(0).unwrap();
        assert_eq!(format!("{:?}", (&read[0].ops, &read[0].old)), format!("{:?}", (&changes.ops, &changes.old)));
        assert_eq!((&read[0].rows, &read[0].points), (&changes.rows, &changes.points));
        assert_eq!(read[0].unchanged[0].rows, changes.unchanged[0].rows);
        assert_eq!((&read[1].committed_at[..], read[1].old.is_none()), (&[11][..], true));

        assert!(spool.is_as_committed());
        let mut other = Spool::open(root.path(), 7, changes.table, changes.schema.clone(), Extent::default());
        other.append(&[changes.slice(0..1)]).unwrap();
        assert!(!spool.is_as_committed());

        let mut bytes = fs::read(spool.path(0)).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(spool.path(0), bytes).unwrap();
        assert_eq!(spool.read(0).unwrap_err().kind, ErrorKind::Recopy);
        assert_eq!(spool.read(1).unwrap_err().kind, ErrorKind::Recopy);
    }
}
