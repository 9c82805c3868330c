//! Loading many partitions from rows in no order, in parts that must each be durable or be looked up at once.
//!
//! Each part would give every partition a small file. Instead, such rows go into one *staged* file, which is an
//! ordinary data file with no partition and no order. So the generation is whole and resumable at every cut, and
//! whatever reads or rewrites it needs no rule for them. Before it is published, a *gather* rewrites the staged files
//! into their partitions, as the optimizer migrates those of an earlier layout.

use std::sync::Arc;

use alluvia_model::{Error, Result, TableRef};

use super::Writer;
use crate::files::MAX_READ_ROWS;
use crate::generation::Generation;
use crate::optimize::{Job, Rewrite, Rewriter, SealedTable};
use crate::spread::MAX_PARTITIONS;
use crate::stamp::Grade;
use crate::version::LiveFile;
use crate::write::Loader;

/// What one gather reads, which is what an interruption loses of it.
const GATHER_BYTES: u64 = 2 << 30;

/// A job for any thread.
pub struct Gather {
    job: Job,
    subject: SealedTable,
    rewriter: Rewriter,
}

/// Files for [`Writer::add_gathered`]. Dropping it removes them.
pub struct Gathered(Option<Rewrite>);

impl Gather {
    pub(super) fn new(
        generation: &Generation,
        files: &[&LiveFile],
        memory_bytes: usize,
        max_partitions: usize,
    ) -> Self {
        let (name, version) = (generation.name.clone(), generation.current.version.clone());
        Self {
            job: Job { grade: Grade::Fast, ..Job::migration(generation.table, &version, files) },
            subject: SealedTable { name, version, destination: generation.destination(), awaits_row_ids: false },
            rewriter: Rewriter { memory_bytes, max_partitions },
        }
    }

    pub fn run(self, is_cancelled: impl Fn() -> bool) -> Result<Gathered> {
        let pace = || if is_cancelled() { Err(Error::transient("the load was given up")) } else { Ok(()) };
        self.rewriter.run(&self.job, &self.subject, pace).map(Gathered)
    }
}

impl Writer {
    /// A loader for one of several parts of an unpublished generation. It may stage rows.
    pub fn part_loader(&self, table: TableRef, memory_bytes: usize) -> Result<Loader> {
        Ok(self.loader(table, memory_bytes)?.staging(self.sound(table)?.scatter.clone()))
    }

    /// Lets the deltas that fill an unpublished generation be staged, until [`Self::gathers`] is called.
    pub fn stage_deltas(&mut self, table: TableRef) -> Result<()> {
        self.sound_mut(table).map(|generation| generation.stages_deltas = true)
    }

    pub fn has_staged(&self, table: TableRef) -> bool {
        self.known(table).is_ok_and(|it| it.current.version.files.values().any(LiveFile::is_staged))
    }

    /// The jobs that together gather all that is staged, and convert what must be. They may run at once, and beside
    /// writes. If there is none, the generation can be promoted.
    pub fn gathers(&mut self, table: TableRef, memory_bytes: usize) -> Result<Vec<Gather>> {
        self.sound_mut(table)?.stages_deltas = false;
        self.end_conversion(table)?;
        if !self.has_staged(table) && !self.is_converting(table) {
            return Ok(Vec::new());
        }
        let generation = self.sound(table)?;
        let version = &generation.current.version;
        let max_partitions = if self.is_established(generation) { usize::MAX } else { MAX_PARTITIONS };
        let (mut groups, mut bytes, mut rows) = (Vec::<Vec<_>>::new(), 0, 0);
        for live in version.files.values().filter(|live| live.is_staged() || version.is_unconverted(live)) {
            (bytes, rows) = (bytes + live.file.bytes, rows + live.file.rows);
            match groups.last_mut() {
                Some(group) if bytes <= GATHER_BYTES && rows <= MAX_READ_ROWS => group.push(live),
                _ => {
                    groups.push(vec![live]);
                    (bytes, rows) = (live.file.bytes, live.file.rows);
                }
            }
        }
        Ok(groups.iter().map(|files| Gather::new(generation, files, memory_bytes, max_partitions)).collect())
    }

    /// It does nothing if the generation has meanwhile been rewritten or rolled back, so rows may still be staged.
    pub fn add_gathered(&mut self, Gathered(rewrite): Gathered) -> Result<()> {
        let Some(rewrite) = rewrite else { return Ok(()) };
        let (table, sink) = (rewrite.table, self.sink.clone());
        let generation = self.sound_mut(table)?;
        if !rewrite.fits(&generation.destination()) || !rewrite.has_rows_of(&generation.current.version) {
            return Ok(());
        }
        sink.optimizer().clean_up_after(&rewrite);
        if let Some(loaded) = &mut generation.current.loaded {
            rewrite.adopt_if_untouched(Arc::make_mut(loaded));
        }
        rewrite.adopt(Arc::make_mut(&mut generation.current.version));
        self.check_partitions(table)
    }
}
