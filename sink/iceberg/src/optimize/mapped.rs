//! Moves large rows out of memory while they wait, since a merge holds the next row of each of its runs.

use std::io::{self, Write};
use std::path::Path;

use alluvia_model::{Result, row_bytes};
use arrow::array::{ArrayData, RecordBatch, make_array};
use arrow::buffer::Buffer;
use bytes::Bytes;
use memmap2::Mmap;

use crate::files::READ_BATCH_BYTES;
use crate::storage;

/// The same rows. If they are far larger than a batch should be, their large buffers are in files of `scratch`.
pub fn map_if_large(batch: RecordBatch, scratch: &Path) -> Result<RecordBatch> {
    if row_bytes(batch.columns(), 0..batch.num_rows()) <= 4 * READ_BATCH_BYTES {
        return Ok(batch);
    }
    let columns = batch.columns().iter().map(|column| map_array(&column.to_data(), scratch).map(make_array));
    Ok(RecordBatch::try_new(batch.schema(), columns.collect::<Result<_>>()?)?)
}

fn map_array(data: &ArrayData, scratch: &Path) -> Result<ArrayData> {
    let buffers = data.buffers().iter().map(|buffer| map_buffer(buffer, scratch)).collect::<io::Result<_>>();
    let buffers = buffers.map_err(|error| storage::failed("write", scratch.display(), error))?;
    let children = data.child_data().iter().map(|child| map_array(child, scratch)).collect::<Result<_>>()?;
    Ok(data.clone().into_builder().buffers(buffers).child_data(children).build()?)
}

#[expect(unsafe_code, reason = "the file has no name, so nothing else can change it")]
fn map_buffer(buffer: &Buffer, scratch: &Path) -> io::Result<Buffer> {
    if buffer.len() < READ_BATCH_BYTES / 4 {
        return Ok(buffer.clone());
    }
    let mut file = tempfile::tempfile_in(scratch)?;
    file.write_all(buffer)?;
    Ok(Bytes::from_owner(unsafe { Mmap::map(&file) }?).into())
}
