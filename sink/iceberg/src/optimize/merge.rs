//! Merges sorted streams of batches, holding about one batch of each.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use alluvia_model::{Batches, Result};
use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;

use crate::shape::Shape;
use crate::write::{CHUNK_BYTES, CHUNK_ROWS, ClusterKeys, bytes_of};

struct Cursor {
    /// Breaks ties, so that streams with no cluster key follow one another.
    stream: usize,
    rest: Batches,
    batch: RecordBatch,
    keys: ClusterKeys,
    row: usize,
    row_bytes: usize,
    /// Where `batch` is among those of the chunk being gathered, once it has given that chunk a row.
    gathered_as: Option<usize>,
}

impl Cursor {
    /// `None` at the end of the stream, which has no empty batches.
    fn start(stream: usize, mut rest: Batches, shape: &Shape) -> Result<Option<Box<Self>>> {
        let Some(batch) = rest.next().transpose()? else { return Ok(None) };
        let (keys, row_bytes) = (ClusterKeys::of(&batch, shape)?, bytes_of(&batch) / batch.num_rows());
        Ok(Some(Box::new(Self { stream, rest, batch, keys, row: 0, row_bytes, gathered_as: None })))
    }
}

/// Reversed, as the heap gives its greatest.
impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        (other.keys.at(other.row), other.stream).cmp(&(self.keys.at(self.row), self.stream))
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Cursor {}

pub fn merge(streams: Vec<Batches>, shape: &Shape) -> Result<impl Iterator<Item = Result<RecordBatch>>> {
    let cursors = streams.into_iter().enumerate().map(|(stream, batches)| Cursor::start(stream, batches, shape));
    let mut heap = cursors.filter_map(Result::transpose).collect::<Result<BinaryHeap<_>>>()?;
    Ok(std::iter::from_fn(move || next_chunk(&mut heap, shape).transpose()))
}

fn next_chunk(heap: &mut BinaryHeap<Box<Cursor>>, shape: &Shape) -> Result<Option<RecordBatch>> {
    let (mut batches, mut places, mut bytes) = (Vec::new(), Vec::new(), 0);
    while places.len() < CHUNK_ROWS && bytes < CHUNK_BYTES {
        let Some(mut least) = heap.peek_mut() else { break };
        if least.gathered_as.is_none() {
            least.gathered_as = Some(batches.len());
            batches.push(least.batch.clone());
        }
        places.extend(least.gathered_as.map(|batch| (batch, least.row)));
        bytes += least.row_bytes;
        if least.row + 1 < least.batch.num_rows() {
            least.row += 1;
        } else {
            let spent = PeekMut::pop(least);
            heap.extend(Cursor::start(spent.stream, spent.rest, shape)?);
        }
    }
    let mut cursors = std::mem::take(heap).into_vec();
    cursors.iter_mut().for_each(|cursor| cursor.gathered_as = None);
    *heap = cursors.into();
    Ok(match places[..] {
        [] => None,
        // It may be alone for its size, so it is not copied.
        [(batch, row)] => Some(batches[batch].slice(row, 1)),
        _ => Some(interleave_record_batch(&Vec::from_iter(&batches), &places)?),
    })
}
