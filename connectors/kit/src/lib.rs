//! What every source needs beside its own protocol. Nothing here does I/O.
//!
//! [`StreamControl`] keeps track of the cuts and pauses that the engine asks for. [`RowsBuilder`] and
//! [`ChangesBuilder`] gather decoded values into Arrow batches. [`json`] makes a table of JSON documents, for a
//! source that has no catalog. [`LargeRows`] bounds what the workers of a copy hold.

mod changes;
mod control;
pub mod json;
mod large;
mod rows;

pub use changes::ChangesBuilder;
pub use control::{StreamControl, Task};
pub use large::{LARGE_ROW_BYTES, LargeRows};
pub use rows::{Decode, FinishColumn, RowsBuilder, ValueLog};
