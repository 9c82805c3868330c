//! Rewriting a large table's files for a change of its columns, beside the stream.
//!
//! The table takes its new columns at once and goes on taking changes. The sink keeps its readers at the last commit
//! until workers have rewritten every file, which they do even if the table stops meanwhile, unless for an edit.

use alluvia_iceberg::{Gather, Gathered};
use alluvia_model::{Error, ErrorKind, Result, TableRef};

use super::state::Converting;
use super::view::Table;

impl Table<'_> {
    /// Whether no conversion would let readers see the generation.
    fn is_set_aside(&self, table: TableRef) -> bool {
        let is_conformed =
            self.record.is_following_apart() && self.record.tables().iter().any(|(_, it)| *it == Some(table));
        // It may have a column that readers have never seen, and that the file now hides.
        let is_outdated = self.record.has_new_settings && !is_conformed;
        is_outdated || self.stores.writer().is_withheld(table) || self.stores.writer().damage(table).is_some()
    }

    /// Those whose readers wait for a conversion.
    fn converting(&self) -> Vec<TableRef> {
        let is_awaited = |table: &TableRef| self.stores.writer().is_converting(*table) && !self.is_set_aside(*table);
        self.record.generations().filter(is_awaited).collect()
    }

    /// Called before each cut. Lets readers see the table and its companions once all are converted, and otherwise says
    /// whether it needs a worker.
    pub fn review_conversions(&mut self) -> Result<bool> {
        if self.is_removing() {
            self.fall_behind();
            return Ok(false);
        }
        let converting = self.converting();
        if converting.iter().all(|table| self.stores.writer().is_converted(*table)) {
            converting.into_iter().try_for_each(|table| self.stores.end_conversion(table))?;
            if !self.record.lifecycle.published().is_some_and(|table| self.is_set_aside(table)) {
                if self.record.lifecycle.is_behind() {
                    tracing::info!(table = self.record.label(), "current again");
                }
                self.record.lifecycle.converting_since = None;
            }
            if self.state.converting != Converting::Running {
                self.state.converting = Converting::Idle;
            }
            return Ok(false);
        }
        self.fall_behind();
        if self.state.converting == Converting::Idle {
            tracing::info!(table = self.record.label(), "rewriting its files beside the stream");
            self.state.converting = Converting::Due;
        }
        Ok(self.state.converting == Converting::Due)
    }

    fn fall_behind(&mut self) {
        let since = self.complete_at().unwrap_or_else(|| self.env.runtime.now());
        self.record.lifecycle.converting_since.get_or_insert(since);
    }

    /// The next job for a worker, if one is due.
    pub fn next_conversion(&mut self) -> Option<(TableRef, Gather)> {
        let memory_bytes = self.env.sink.fit_memory(self.env.memory.bulk) / self.env.config.copy.parallelism();
        let mut tables = self.converting().into_iter().filter(|_| self.state.converting == Converting::Due);
        let job = tables.find_map(|table| Some((table, self.stores.writer().next_conversion(table, memory_bytes)?)))?;
        self.state.converting = Converting::Running;
        Some(job)
    }

    /// For a table that leaves its lane, and so would never show its last changes. The stream waits.
    pub fn finish_conversions(&mut self) -> Result<()> {
        self.state.converting = Converting::Due;
        while let Some((table, job)) = self.next_conversion() {
            self.take_converted(table, job.run(|| false))?;
        }
        self.review_conversions().map(drop)
    }

    pub fn take_converted(&mut self, table: TableRef, converted: Result<Gathered>) -> Result<()> {
        self.state.converting = Converting::Due;
        self.stream.hurry();
        if !self.converting().contains(&table) {
            return Ok(());
        }
        let error = match converted.and_then(|converted| self.stores.writer_mut().add_gathered(converted)) {
            Err(error) if error.kind.stops_one_table() => error,
            added => return added,
        };
        self.state.converting = Converting::Failed;
        tracing::warn!(table = self.record.label(), "cannot rewrite its files: {}", error.cause.what);
        let Some(own) = self.record.lifecycle.published() else { return Ok(()) };
        // A copy keeps the files of the changes and the history, and only a reload looks for what they have lost.
        let stop = || Error { kind: ErrorKind::Table, ..error.clone() }.remedy("run `alluvia reload` on this table");
        self.contain(own, Err(if own == table { error.clone() } else { stop() }))
    }
}
