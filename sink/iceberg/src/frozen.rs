//! What readers see of a generation that no writer will publish again: its writer has ended, or withholds its writes.

use std::sync::Arc;

use alluvia_model::{Batches, Result, TableRef, TableSpec};
use arrow::array::RecordBatch;

use crate::ledger::{Cut, Entry};
use crate::row_lineage::keeping_lineage;
use crate::sink::Sink;
use crate::version::Version;
use crate::write::{Destination, Loader};

pub struct Frozen<'a> {
    sink: &'a Sink,
    table: TableRef,
    entry: Entry,
    version: Arc<Version>,
}

impl Sink {
    /// `None` if a writer may still publish the generation, or if it cannot be read.
    pub fn frozen(&self, table: TableRef, has_writer: bool) -> Option<Frozen<'_>> {
        let entry = self.ledger().entries().get(&table)?.clone();
        let is_frozen = entry.damage.is_none() && (!has_writer || entry.progress.is_some());
        Some(Frozen { sink: self, table, version: entry.visible.clone().filter(|_| is_frozen)?, entry })
    }
}

impl Frozen<'_> {
    pub fn spec(&self) -> &TableSpec {
        &self.version.shape.spec
    }

    pub fn scan(&self, columns: &[usize]) -> Batches {
        self.version.scan(columns)
    }

    /// Has the next seal publish the rows as `convert` brings them to the spec.
    pub fn rewrite(
        self,
        spec: TableSpec,
        memory_bytes: usize,
        convert: impl Fn(&RecordBatch) -> Result<RecordBatch>,
    ) -> Result<()> {
        let Self { sink, table, entry, version } = self;
        let mut folder = sink.folders().of(&entry.name);
        folder.member = spec.layout.is_member().then_some(table.id);
        let shape = sink.ledger().fields(&entry.name).bind(spec, Some(&version.shape))?;
        let mut loader = Loader::new(table, Destination { folder, shape: shape.clone(), index: None }, memory_bytes);
        version.scan_to_move(true).try_for_each(|rows| loader.push(keeping_lineage(&rows?, &convert)?))?;
        let mut rewritten = Version::empty(shape);
        rewritten.add(&loader.finish()?.written.files);
        let entry = Entry { visible: Some(Arc::new(rewritten)), ..entry };
        sink.accept(Cut { entries: [(table, entry)].into(), ..Cut::default() })
    }
}
