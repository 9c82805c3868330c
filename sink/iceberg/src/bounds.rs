//! Finding the rows within a source partition's bounds. A file is read only if its statistics leave that open, and then
//! only the columns of the bounds.

use alluvia_model::{Bounds, ColumnId, Datum, Error, Result, Span};
use itertools::Itertools;
use roaring::RoaringBitmap;

use crate::files::{StoredFile, read_rows};
use crate::format::Value;
use crate::generation::Generation;
use crate::row_set::RowSet;
use crate::shape::Shape;
use crate::version::LiveFile;

impl Generation {
    pub fn find_within(&self, bounds: &Bounds, is_searched: impl Fn(&StoredFile) -> bool) -> Result<RowSet> {
        let (shape, lacking) = (self.shape(), || Error::recopy("a column of its partition key is not stored"));
        let place = |id| Ok((shape.spec.schema.index_of(id).ok_or_else(lacking)?, id));
        let mut columns = bounds.columns().into_iter().map(place).collect::<Result<Vec<_>>>()?;
        columns.sort_unstable();
        self.choose(|live| {
            if is_searched(&live.file) { rows_within(live, shape, bounds, &columns) } else { Ok(RoaringBitmap::new()) }
        })
    }
}

fn rows_within(
    LiveFile { file, deleted, .. }: &LiveFile,
    shape: &Shape,
    bounds: &Bounds,
    columns: &[(usize, ColumnId)],
) -> Result<RoaringBitmap> {
    match bounds.judge(&columns.iter().map(|(at, id)| (*id, span(file, shape, *at))).collect_vec()) {
        Some(true) => return Ok(file.rows_except(deleted)),
        Some(false) => return Ok(RoaringBitmap::new()),
        None => {}
    }
    let (places, ids): (Vec<_>, Vec<_>) = columns.iter().copied().unzip();
    let (mut within, mut positions) = (RoaringBitmap::new(), file.rows_except(deleted).into_iter());
    for rows in read_rows(file, shape, &places, file.rows_except(deleted))? {
        let (_, values, count) = rows?.into_parts();
        let judged = bounds.judge_rows(&ids.iter().copied().zip(values).collect_vec(), count);
        for (is_within, position) in judged.into_iter().zip(positions.by_ref()) {
            let unsure = || Error::recopy("a stored infinity or NULL does not tell which partition its row was in");
            if is_within.ok_or_else(unsure)? {
                within.insert(position);
            }
        }
    }
    Ok(within)
}

fn span(file: &StoredFile, shape: &Shape, column: usize) -> Span {
    let (metrics, kind) = (shape.metrics(file, shape.field_ids[column]), &shape.spec.schema.columns[column].kind);
    let datum = |bound: Option<Vec<u8>>| Datum::at(&Value::decode(&bound?, kind)?.to_array(kind)?, 0);
    match datum(metrics.lower).zip(datum(metrics.upper)) {
        None if metrics.nulls != Some(file.rows) => Span::UNKNOWN,
        values => Span::stored(&kind.arrow(), values, metrics.nulls != Some(0)),
    }
}
