//! Fills a generation from any thread.

use alluvia_model::{Result, TableRef};
use arrow::array::RecordBatch;

use super::{Buffer, Destination, Output, Written};

/// Sorts, partitions, writes and indexes rows. Dropping it removes its files.
pub struct Loader {
    table: TableRef,
    buffer: Buffer,
    output: Output,
}

/// Files for [`crate::Writer::add_loaded`]. Dropping it removes them.
pub struct Loaded {
    pub(crate) table: TableRef,
    pub(crate) destination: Destination,
    pub(crate) written: Written,
}

impl Loader {
    pub(crate) fn new(table: TableRef, destination: Destination, memory_bytes: usize) -> Self {
        Self { table, buffer: Buffer::new(memory_bytes / 3 * 2), output: Output::new(destination, memory_bytes / 3, 1) }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.buffer.push(batch).map_or(Ok(()), |full| self.output.write(&full, None))?;
        // A batch that is too large by itself does not wait for the next, which may be as large.
        if self.buffer.is_overfull() { self.output.write(&self.buffer.take(), None) } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Loaded> {
        self.output.write(&self.buffer.take(), None)?;
        Ok(Loaded { table: self.table, destination: self.output.destination.clone(), written: self.output.finish()? })
    }
}
