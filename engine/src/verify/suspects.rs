//! The second pass: the rows of the buckets that differ, matched up by key.
//!
//! They are spread by key over enough temporary files that each file's keys fit in memory. Within a key, equal rows
//! of the two sides cancel out; what is left on both sides is different, and the rest is missing or extra.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use alluvia_disk::{Spill, SpillFile, record};
use alluvia_model::{Context, ErrorKind, Key, Result, hash_rows};
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::row::{RowConverter, SortField};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::Judged;
use super::checksums::Buckets;
use super::report::{Difference, Fault, MAX_EXAMPLES, TableReport};
use super::rows::{Compared, Side, Tally};

const MEMORY_PER_ROW: u64 = 160;
const MAX_FILES: u64 = 256;
/// A repair reads the rows of so many keys while the stream waits. With more, the table is copied beside it.
const MAX_KEYS: usize = 20_000;
const MAX_VALUE_CHARS: usize = 80;
const DIGEST_BYTES: usize = 8;
const SPILLING: &str = "cannot keep the rows that differ in the state folder";

/// The names of a [`Compared`]'s columns.
#[derive(Clone)]
pub struct Names {
    pub key: Vec<String>,
    pub values: Vec<String>,
    /// The key's columns, if the keys at fault are wanted.
    pub kept_key: Option<SchemaRef>,
}

pub struct Suspects {
    buckets: Buckets,
    names: Names,
    converter: Option<RowConverter>,
    /// Judging takes it.
    spill: Mutex<Option<Spill<Row>>>,
    readings: AtomicU32,
    /// The readings that came to their end. The rows of any other are void.
    whole: Mutex<HashSet<u32>>,
}

/// One reading of one part.
pub struct Reading {
    suspects: Arc<Suspects>,
    number: u32,
    side: Side,
}

struct Row {
    reading: u32,
    /// A [`Side`].
    side: u8,
    key: Key,
    /// One for each column.
    digests: Vec<u8>,
    name: Vec<u8>,
    /// The columns that name it, in Arrow's row format, if keys are kept.
    encoded: Vec<u8>,
}

record!(Row { reading, side, key, digests, name, encoded });

/// What is left of one key on one side.
#[derive(Default)]
struct Unmatched {
    rows: u64,
    /// Tells one of those rows.
    hash: u64,
    example: Option<Row>,
}

impl Suspects {
    /// `rows` is how many rows both sides have in these buckets.
    pub fn new(buckets: Buckets, rows: u64, names: Names, memory_bytes: usize, scratch: &Path) -> Result<Self> {
        let count = (rows * MEMORY_PER_ROW).div_ceil(memory_bytes as u64).clamp(1, MAX_FILES);
        let spill = Spill::new(scratch, count as usize, 0).context(ErrorKind::Transient, SPILLING)?;
        let fields = |key: &SchemaRef| key.fields().iter().map(|it| SortField::new(it.data_type().clone())).collect();
        let converter = names.kept_key.as_ref().map(|key| RowConverter::new(fields(key))).transpose()?;
        Ok(Self {
            buckets,
            names,
            converter,
            spill: Some(spill).into(),
            readings: AtomicU32::new(0),
            whole: Mutex::default(),
        })
    }

    pub fn reading(self: &Arc<Self>, side: Side) -> Reading {
        Reading { suspects: self.clone(), number: self.readings.fetch_add(1, Ordering::Relaxed), side }
    }

    /// Also gives the keys at fault, if they are wanted and not too many.
    pub fn judge(&self, mut report: TableReport) -> Result<Judged> {
        let (mut examples, mut keys) = (BTreeMap::new(), self.converter.as_ref().map(|_| BTreeMap::new()));
        for file in self.spill.lock().take().into_iter().flat_map(Spill::into_files) {
            file.and_then(|mut file| self.judge_file(&mut file, &mut report, &mut examples, &mut keys))
                .context(ErrorKind::Transient, SPILLING)?;
        }
        report.examples = examples.values().flat_map(|sides| self.describe(sides)).take(MAX_EXAMPLES).collect();
        let (Some(keys), Some(converter), Some(schema)) = (keys, &self.converter, &self.names.kept_key) else {
            return Ok((report, None));
        };
        let parser = converter.parser();
        let columns = converter.convert_rows(keys.values().map(|key| parser.parse(key)))?;
        Ok((report, Some(RecordBatch::try_new(schema.clone(), columns)?)))
    }

    fn judge_file(
        &self,
        file: &mut SpillFile<Row>,
        report: &mut TableReport,
        examples: &mut BTreeMap<Key, [Unmatched; 2]>,
        keys: &mut Option<BTreeMap<Key, Vec<u8>>>,
    ) -> io::Result<()> {
        let mut surplus = HashMap::<(Key, u64), i64>::new();
        self.read(file, |row| {
            *surplus.entry((row.key, xxh3_64(&row.digests))).or_default() +=
                if row.side == Side::Expected as u8 { 1 } else { -1 };
        })?;
        let left = surplus.into_iter().filter(|(_, rows)| *rows != 0).sorted_unstable();
        for (key, rows) in &left.chunk_by(|((key, _), _)| *key) {
            let mut sides: [Unmatched; 2] = Default::default();
            for ((_, hash), rows) in rows {
                let side = &mut sides[if rows > 0 { Side::Expected } else { Side::Stored } as usize];
                (side.rows, side.hash) = (side.rows + rows.unsigned_abs(), hash);
            }
            let [different, missing, extra] = counts(&sides);
            report.different += different;
            report.missing += missing;
            report.extra += extra;
            keys.iter_mut().for_each(|keys| drop(keys.insert(key, Vec::new())));
            keys.take_if(|keys| keys.len() > MAX_KEYS);
            examples.insert(key, sides);
            if examples.len() > MAX_EXAMPLES {
                examples.pop_last();
            }
        }
        self.read(file, |mut row| {
            if let Some(encoded) = keys.as_mut().and_then(|keys| keys.get_mut(&row.key)) {
                *encoded = std::mem::take(&mut row.encoded);
            }
            let side = examples.get_mut(&row.key).map(|sides| &mut sides[row.side as usize]);
            if let Some(side) = side.filter(|side| side.hash == xxh3_64(&row.digests)) {
                side.example = Some(row);
            }
        })
    }

    fn describe(&self, sides: &[Unmatched; 2]) -> Vec<Difference> {
        let rows = sides.iter().filter_map(|side| side.example.as_ref()).collect_vec();
        let differs = |at: usize| !rows.iter().map(|row| &row.digests[at * DIGEST_BYTES..][..DIGEST_BYTES]).all_equal();
        let columns = self.names.values.iter().enumerate().filter(|(at, _)| differs(*at)).map(|(_, name)| name.clone());
        let faults = [Fault::Different, Fault::Missing, Fault::Extra].into_iter().zip(counts(sides));
        let differences = faults.filter(|(_, count)| *count > 0).map(|(kind, count)| Difference {
            kind,
            key: rows.first().map(|row| String::from_utf8_lossy(&row.name).into_owned()).unwrap_or_default(),
            rows: count,
            columns: columns.clone().filter(|_| kind == Fault::Different).collect(),
        });
        differences.collect()
    }

    /// Visits the rows of the readings that came to their end.
    fn read(&self, file: &mut SpillFile<Row>, mut visit: impl FnMut(Row)) -> io::Result<()> {
        let whole = self.whole.lock();
        file.records()?.filter_ok(|row| whole.contains(&row.reading)).try_for_each(|row| row.map(&mut visit))
    }
}

impl Reading {
    pub fn finish(self) {
        self.suspects.whole.lock().insert(self.number);
    }
}

impl Tally for Reading {
    fn add(&mut self, rows: &Compared) -> Result<()> {
        const SHOWN: FormatOptions<'_> = FormatOptions::new().with_null("NULL");
        let keys = rows.keys()?.into_iter().enumerate().filter(|(_, key)| self.suspects.buckets.holds(*key));
        let keys = keys.collect_vec();
        if keys.is_empty() {
            return Ok(());
        }
        let hashes: Vec<_> = rows.values.chunks(1).map(|column| hash_rows(column, rows.count)).try_collect()?;
        let texts: Vec<_> = rows.key.iter().map(|column| ArrayFormatter::try_new(column, &SHOWN)).try_collect()?;
        let encoded = self.suspects.converter.as_ref().map(|it| it.convert_columns(&rows.key)).transpose()?;
        let mut spilled = Vec::with_capacity(keys.len());
        for (at, key) in keys {
            let digests = hashes.iter().flat_map(|column| (column[at] as u64).to_le_bytes()).collect();
            let named = self.suspects.names.key.iter().zip(&texts);
            let name = named.map(|(name, text)| format!("{name}={}", shorten(&text.value(at).to_string()))).join(", ");
            let encoded = encoded.as_ref().map(|all| all.row(at).data().to_vec()).unwrap_or_default();
            spilled.push(Row { reading: self.number, side: self.side as u8, key, digests, name: name.into(), encoded });
        }
        // A reading that has given way may still be running when the rows are judged.
        if let Some(spill) = &mut *self.suspects.spill.lock() {
            spilled.iter().try_for_each(|row| spill.push(row.key, row)).context(ErrorKind::Transient, SPILLING)?;
        }
        Ok(())
    }
}

/// Different, missing and extra rows.
fn counts([expected, stored]: &[Unmatched; 2]) -> [u64; 3] {
    let different = expected.rows.min(stored.rows);
    [different, expected.rows - different, stored.rows - different]
}

fn shorten(value: &str) -> String {
    let shown = value.chars().take(MAX_VALUE_CHARS).map(|letter| if letter.is_control() { '\u{fffd}' } else { letter });
    shown.chain(value.chars().nth(MAX_VALUE_CHARS).map(|_| '…')).collect()
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array};

    use super::super::checksums::Checksums;
    use super::*;

    fn compared(rows: &[[i64; 3]]) -> Compared {
        let column = |at: usize| Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row[at]))) as ArrayRef;
        Compared { count: rows.len(), key: vec![column(0)], values: (0..3).map(column).collect() }
    }

    /// With memory for a few rows, and with one reading that gave way.
    fn report(expected: &[[i64; 3]], stored: &[[i64; 3]]) -> TableReport {
        let [expected_sums, stored_sums] = [expected, stored].map(|rows| {
            let mut sums = Checksums::default();
            sums.add(&compared(rows)).unwrap();
            sums
        });
        let names = Names { key: vec!["id".into()], values: ["id", "a", "b"].map(String::from).into(), kept_key: None };
        let (buckets, scratch) = (expected_sums.differing(&stored_sums), tempfile::tempdir().unwrap());
        let rows = expected_sums.rows_in(&buckets) + stored_sums.rows_in(&buckets);
        let suspects = Arc::new(Suspects::new(buckets, rows, names, 4096, scratch.path()).unwrap());
        suspects.reading(Side::Expected).add(&compared(expected)).unwrap();
        for (side, rows) in [(Side::Expected, expected), (Side::Stored, stored)] {
            let mut reading = suspects.reading(side);
            reading.add(&compared(rows)).unwrap();
            reading.finish();
        }
        suspects.judge(TableReport { table: "t".into(), rows: expected_sums.rows(), ..Default::default() }).unwrap().0
    }

    #[test]
    fn each_fault_is_named_with_its_key_and_columns() {
        let expected = [[1, 0, 0], [2, 0, 0], [3, 0, 0], [5, 0, 0], [6, 0, 0], [6, 1, 0]];
        let stored = [[6, 1, 0], [6, 0, 1], [5, 0, 0], [5, 0, 0], [5, 0, 0], [4, 0, 0], [3, 9, 9], [1, 0, 0]];
        let lines = [
            "t: differs: 1 missing, 3 extra and 2 different, of 6 rows",
            "missing    id=2",
            "different  id=3 in a, b",
            "extra      id=4",
            "extra      id=5 (2 rows)",
            "different  id=6 in b",
        ];
        assert_eq!(report(&expected, &stored).to_string(), lines.join("\n  "));
    }

    #[test]
    fn every_fault_is_counted_and_the_first_hundred_are_named() {
        let [expected, stored] = [0, 1].map(|odd| (0..3000).map(|id| [id, id % 2 * odd, 0]).collect_vec());
        let report = report(&expected, &stored);
        assert_eq!((report.different, report.examples.len()), (1500, 100));
        assert!(report.to_string().ends_with("id=199 in a\n  and 1400 more"));
    }
}
