//! Fills a generation from any thread.

use alluvia_model::{Result, TableRef};
use arrow::array::RecordBatch;

use super::{Buffer, Destination, Output, Scatter, Spill, Written};

/// Sorts, partitions, writes and indexes rows. Dropping it removes its files.
///
/// Rows that would make small files wait until their partitions are whole: in temporary files until the loader
/// finishes, or, if it has only a part of the generation, in staged files until a [`crate::Gather`].
pub struct Loader {
    table: TableRef,
    buffer: Buffer,
    output: Output,
    scatter: Scatter,
    /// `None` if it stages.
    spill: Option<Spill>,
    /// The most that its buffer has held, within its limit.
    usual_bytes: usize,
}

/// Files for [`crate::Writer::add_loaded`]. Dropping it removes them.
pub struct Loaded {
    pub(crate) table: TableRef,
    pub(crate) destination: Destination,
    pub(crate) written: Written,
}

impl Loader {
    pub(crate) fn new(table: TableRef, destination: Destination, memory_bytes: usize) -> Self {
        let buffer_bytes = memory_bytes / 3 * 2;
        Self {
            table,
            buffer: Buffer::new(buffer_bytes),
            scatter: Scatter::default(),
            spill: Some(Spill::new(&destination, buffer_bytes)),
            output: Output::new(destination, memory_bytes / 3, 1),
            usual_bytes: 0,
        }
    }

    pub(crate) fn staging(self, scatter: Scatter) -> Self {
        Self { scatter, spill: None, ..self }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        self.buffer.push(batch).map_or(Ok(()), |full| self.flush(full))?;
        // A batch that is too large by itself does not wait for the next, which may be as large.
        if self.buffer.is_overfull() {
            let batches = self.buffer.take();
            self.flush(batches)?;
        }
        if self.spill.as_ref().is_some_and(Spill::is_full) { self.drain() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Loaded> {
        let last = self.buffer.take();
        if self.spill.as_ref().is_some_and(Spill::is_empty) {
            self.output.write(&last, None)?;
        } else {
            self.flush(last)?;
            self.drain()?;
        }
        Ok(Loaded { table: self.table, destination: self.output.destination.clone(), written: self.output.finish()? })
    }

    fn flush(&mut self, batches: Vec<RecordBatch>) -> Result<()> {
        let bytes = batches.iter().map(Buffer::bytes_for).sum();
        self.usual_bytes = self.usual_bytes.max(bytes).min(self.buffer.max_bytes);
        self.output.write_except(&batches, None, |sorter, partitions| {
            let small = self.scatter.take_small(partitions, bytes, self.usual_bytes);
            match &mut self.spill {
                Some(spill) => spill.push(sorter, small),
                None => self.output.stage(sorter, small),
            }
        })
    }

    fn drain(&mut self) -> Result<()> {
        let Some(spill) = &mut self.spill else { return Ok(()) };
        spill.drain(&mut |batches| self.output.write(batches, None), &|| Ok(()))
    }
}
