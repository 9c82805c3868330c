//! Small operations on whole batches that Arrow does not have.

use std::ops::Range;
use std::sync::Arc;

use alluvia_model::{Changes, Micros, OldRows, Result, TableSchema, UTC, UnchangedValues, split_by_size};
pub use alluvia_model::{row_bytes, value_bytes};
use arrow::array::{
    Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch, TimestampMicrosecondArray, UInt32Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, filter_record_batch, interleave, take_record_batch};
use arrow::util::display::array_value_to_string;
use itertools::Itertools;

/// A larger value is not worth a copy that only moves it.
const SHARED_FROM_BYTES: usize = 1 << 20;
/// What a row's keys and hashes take while it is netted and written. For a narrow row that is more than its values.
const NETTING_BYTES: usize = 96;

pub fn batch_of(schema: &TableSchema, columns: Vec<ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new(schema.arrow(), columns)?)
}

pub fn select(columns: &[ArrayRef], positions: &[usize]) -> Vec<ArrayRef> {
    positions.iter().map(|at| columns[*at].clone()).collect()
}

pub fn take_rows(rows: &RecordBatch, picks: impl IntoIterator<Item = usize>) -> Result<RecordBatch> {
    Ok(take_record_batch(rows, &UInt32Array::from_iter_values(picks.into_iter().map(|row| row as u32)))?)
}

/// The values that each array and row name.
pub fn pick(arrays: &[&dyn Array], picks: &[(usize, usize)]) -> Result<ArrayRef> {
    match *picks {
        [(at, row)] if value_bytes(arrays[at], row..row + 1) > SHARED_FROM_BYTES => Ok(arrays[at].slice(row, 1)),
        _ => Ok(interleave(arrays, picks)?),
    }
}

pub fn keep_rows(rows: &RecordBatch, keep: BooleanBuffer) -> Result<RecordBatch> {
    Ok(filter_record_batch(rows, &BooleanArray::new(keep, None))?)
}

/// Joins batches, of which there is at least one, without a copy if there is only one.
pub fn concat_rows(mut batches: Vec<RecordBatch>) -> Result<RecordBatch> {
    if batches.len() == 1 {
        return Ok(batches.swap_remove(0));
    }
    Ok(concat_batches(batches[0].schema_ref(), &batches)?)
}

/// Joins consecutive changes to one table, of which there is at least one batch.
pub fn concat_changes(mut parts: Vec<Changes>) -> Result<Changes> {
    if parts.len() == 1 {
        return Ok(parts.swap_remove(0));
    }
    let (mut start, mut old_rows, mut replaced_by, mut bad_values) = (0, Vec::new(), Vec::new(), Vec::new());
    let (mut old_bad_values, mut deferred) = (Vec::new(), Vec::new());
    for part in &mut parts {
        if let Some(old) = part.old.take() {
            old_bad_values.extend(old.bad_values.into_iter().update(|bad| bad.row += replaced_by.len()));
            old_rows.push(old.rows);
            replaced_by.extend(old.replaced_by.iter().map(|row| row + start as u32));
        }
        bad_values.extend(part.bad_values.drain(..).update(|bad| bad.row += start));
        deferred.extend(part.deferred.drain(..).update(|value| value.row += start));
        start += part.len();
    }
    let unchanged = |column| {
        let mut rows = BooleanBufferBuilder::new(start);
        for part in &parts {
            match part.unchanged.iter().find(|left| left.column == column) {
                Some(left) => rows.append_buffer(&left.rows),
                None => rows.append_n(part.len(), false),
            }
        }
        UnchangedValues { column, rows: rows.finish() }
    };
    Ok(Changes {
        table: parts[0].table,
        schema: parts[0].schema.clone(),
        ops: parts.iter().flat_map(|part| &part.ops).copied().collect(),
        rows: concat_rows(parts.iter().map(|part| part.rows.clone()).collect())?,
        old: if old_rows.is_empty() {
            None
        } else {
            Some(OldRows { rows: concat_rows(old_rows)?, replaced_by, bad_values: old_bad_values })
        },
        unchanged: parts
            .iter()
            .flat_map(|part| &part.unchanged)
            .map(|left| left.column)
            .unique()
            .map(unchanged)
            .collect(),
        deferred,
        bad_values,
        points: parts.iter().flat_map(|part| &part.points).copied().collect(),
        committed_at: parts.iter().flat_map(|part| &part.committed_at).copied().collect(),
    })
}

/// For each change, the position of its old row if it has one.
pub fn old_positions(changes: &Changes) -> Vec<Option<u32>> {
    let mut positions = vec![None; changes.len()];
    for (at, change) in changes.old.iter().flat_map(|old| &old.replaced_by).enumerate() {
        positions[*change as usize] = Some(at as u32);
    }
    positions
}

/// The batch's rows followed by its old rows.
pub fn new_and_old(changes: &Changes) -> Result<RecordBatch> {
    let old = changes.old.iter().map(|old| old.rows.clone());
    concat_rows(std::iter::once(changes.rows.clone()).chain(old).collect())
}

pub fn batch_bytes(rows: &RecordBatch) -> usize {
    row_bytes(rows.columns(), 0..rows.num_rows())
}

/// The rows that alone take more than `limit`.
pub fn large_rows(columns: &[ArrayRef], limit: usize) -> Vec<usize> {
    let ranges = split_by_size(columns, 0..columns.first().map_or(0, |first| first.len()), limit);
    ranges.into_iter().filter(|(_, bytes)| *bytes > limit).map(|(rows, _)| rows.start).collect()
}

/// Splits items into consecutive ranges that weigh about `limit`. A heavier item is alone in its range. No items give
/// one empty range.
pub fn pieces(weights: impl IntoIterator<Item = usize>, limit: usize) -> Vec<Range<usize>> {
    let (mut pieces, mut piece, mut total) = (Vec::new(), 0..0, 0);
    for weight in weights {
        if total >= limit || (weight > limit && !piece.is_empty()) {
            let next = piece.end..piece.end;
            pieces.push(std::mem::replace(&mut piece, next));
            total = 0;
        }
        piece.end += 1;
        total += weight;
    }
    pieces.push(piece);
    pieces
}

/// Gathers batches until they are worth a write.
pub struct BatchBuffer {
    batches: Vec<RecordBatch>,
    bytes: usize,
    limit: usize,
}

impl BatchBuffer {
    pub fn new(limit: usize) -> Self {
        // Far below the 2 GiB that one array can hold.
        Self { batches: Vec::new(), bytes: 0, limit: limit.min(512 << 20) }
    }

    pub fn push(&mut self, rows: RecordBatch) {
        if rows.num_rows() > 0 {
            self.bytes += batch_bytes(&rows);
            self.batches.push(rows);
        }
    }

    /// For rows that are then looked up by key.
    pub fn push_keyed(&mut self, rows: RecordBatch) {
        self.bytes += NETTING_BYTES * rows.num_rows();
        self.push(rows);
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= self.limit
    }

    pub fn take(&mut self) -> Result<Option<RecordBatch>> {
        self.bytes = 0;
        let batches = std::mem::take(&mut self.batches);
        (!batches.is_empty()).then(|| concat_rows(batches)).transpose()
    }
}

/// The same rows in batches that take about `piece_bytes` with their keys.
pub fn in_pieces(
    mut batches: impl Iterator<Item = Result<RecordBatch>>,
    piece_bytes: usize,
) -> impl Iterator<Item = Result<RecordBatch>> {
    let mut pile = BatchBuffer::new(piece_bytes);
    std::iter::from_fn(move || {
        while !pile.is_full() {
            match batches.next() {
                Some(Ok(rows)) => pile.push_keyed(rows),
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            }
        }
        pile.take().transpose()
    })
}

pub fn instants<T>(times: T) -> ArrayRef
where
    TimestampMicrosecondArray: From<T>,
{
    Arc::new(TimestampMicrosecondArray::from(times).with_timezone(UTC))
}

pub fn same_instant(time: Micros, rows: usize) -> ArrayRef {
    instants(vec![time; rows])
}

pub fn show_value(array: &dyn Array, row: usize) -> String {
    if array.is_null(row) {
        return "NULL".to_owned();
    }
    array_value_to_string(array, row).unwrap_or_else(|_| "(out of range)".to_owned())
}

/// Some of a row's values for a person, as `a=1, b=2`.
pub fn show_row<'a>(columns: impl IntoIterator<Item = (&'a str, &'a ArrayRef)>, row: usize) -> String {
    columns.into_iter().map(|(name, values)| format!("{name}={}", show_value(values, row))).join(", ")
}

/// The values that identify a row, for a person.
pub fn show_key(schema: &TableSchema, columns: &[ArrayRef], row: usize) -> String {
    show_row(schema.identity_indices().into_iter().map(|at| (schema.columns[at].name.as_str(), &columns[at])), row)
}
