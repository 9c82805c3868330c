//! Taking an online schema change in place, if its shadow table turns out to have the stored rows.
//!
//! Why it is exact. The shadow starts empty, and the connector sends every row that it gains or loses. Each is
//! transformed as the table's rows will be after the swap, and its hash is added to a sum or taken from it. The sum is
//! committed with the log's position, so it survives a restart, and it is of stored values only, so it tells nothing
//! that the file hides. Meanwhile the stored rows are summed as the new columns would have them. If the sums are
//! equal at the swap, a fresh copy would store the same rows. Whatever else happens, the table is copied.

use std::sync::Arc;

use alluvia_model::{BadValue, ColumnId, Error, Result, Rows, SourceTable, TableRef};
use alluvia_pipeline::{Lineage, TablePlan};
use arrow::array::ArrayRef;

use super::stored_sum::{StoredSum, Summing, sum_rows};
use super::view::Table;
use crate::record::ShadowSum;

/// A shadow under its original's name, and the defaults of the columns that the original lacks.
type Shadow<'a> = (&'a SourceTable, &'a [(ColumnId, ArrayRef)]);

impl Table<'_> {
    /// `rows` are those that the shadow has gained, and those that it has lost.
    pub fn sum_shadow(&mut self, table: TableRef, shadow: Shadow<'_>, is_first: bool, rows: [Rows; 2]) {
        if !self.is_exact(table) {
            return;
        }
        let (so_far, summing) = self.take_sums(table);
        let (so_far, summing) = if is_first { (Some(0), None) } else { (so_far, summing) };
        // What fails here is no fault of the table's until the swap, when its copy will meet it.
        let Some(Ok((change, summing))) = so_far.map(|_| self.take_in(table, shadow, rows, summing)) else { return };
        self.record.shadow =
            so_far.map(|sum| ShadowSum { generation: table.generation, sum: sum.wrapping_add(change) });
        if let Some(live) = &mut self.state.live {
            live.summing = Some(summing);
        }
    }

    /// Gives what the rows add to the shadow's sum, and makes sure that the stored rows are being summed too.
    fn take_in(
        &self,
        table: TableRef,
        (source, defaults): Shadow<'_>,
        rows: [Rows; 2],
        summing: Option<Summing>,
    ) -> Result<(u64, Summing)> {
        let (plan, known) = (self.plan_as_altered(source)?.0, self.original()?);
        let is_new = |bad: &BadValue| {
            source.schema.columns.get(bad.column).is_none_or(|column| known.schema.index_of(column.id).is_none())
        };
        if rows[0].bad_values.iter().any(is_new) {
            return Err(Error::recopy("only a copy records the exceptions of a new column"));
        }
        let [gained, lost] = rows.map(|rows| {
            let rows = plan.replicated(&plan.shape_rows(rows)?.0)?;
            sum_rows(rows.columns(), rows.num_rows())
        });
        let (change, runtime) = (gained?.wrapping_sub(lost?), &self.env.runtime);
        if let Some(mut summing) = summing {
            summing.written_at = runtime.instant();
            return Ok((change, summing));
        }
        let (sum, version) = (self.empty_sum(table, plan, defaults)?, self.stores.writer().version(table)?);
        Ok((change, Summing::begin(runtime, sum, version, runtime.instant())))
    }

    /// For each cut.
    pub fn keep_summing(&mut self) {
        let Some(live) = &mut self.state.live else { return };
        let version = self.stores.writer().version(live.table).ok().filter(|_| !live.is_diverged);
        let due = live.summing.take().zip(version);
        live.summing = due.and_then(|(summing, version)| summing.go_on(&self.env.runtime, version));
    }

    /// Says whether the shadow has the stored rows. Then the table may evolve to it. Its changes must be merged.
    pub fn adopt_shadow(&mut self, table: TableRef, (source, defaults): Shadow<'_>) -> Result<bool> {
        self.try_to_finish_removals()?;
        let Some((Some(expected), summing)) = self.is_exact(table).then(|| self.take_sums(table)) else {
            return Ok(false);
        };
        let Ok((plan, lineage)) = self.plan_as_altered(source) else { return Ok(false) };
        tracing::info!(table = self.record.label(), "comparing the stored rows with the table that took its name");
        let stored = self.empty_sum(table, plan, defaults).and_then(|empty| {
            let so_far = summing.and_then(|it| it.finish(&self.env.runtime)).filter(|it| it.is_made_like(&empty));
            so_far.unwrap_or(empty).advance(self.stores.writer().version(table)?, || false)
        });
        match stored {
            Ok(stored) if stored.sum == expected => {
                self.record.lineage = lineage;
                Ok(true)
            }
            Err(error) if !error.kind.stops_one_table() => Err(error),
            _ => Ok(false),
        }
    }

    fn is_exact(&self, table: TableRef) -> bool {
        self.state.exact().is_some_and(|exact| exact.table() == table)
    }

    /// That of the shadow's rows, and that of the stored ones.
    fn take_sums(&mut self, table: TableRef) -> (Option<u64>, Option<Summing>) {
        let own = self.record.shadow.take().filter(|it| it.generation == table.generation);
        (own.map(|it| it.sum), self.state.live.as_mut().and_then(|live| live.summing.take()))
    }

    fn original(&self) -> Result<&SourceTable> {
        self.record.source.as_ref().ok_or_else(|| Error::bug("a live table has no source"))
    }

    /// What the table would have if it had been altered to its shadow's columns. Names would not do to pair those with
    /// the stored ones, since a column may have taken the name of one that was dropped.
    fn plan_as_altered(&self, shadow: &SourceTable) -> Result<(Arc<TablePlan>, Lineage)> {
        let (known, mut lineage) = (self.original()?, self.record.lineage.clone());
        let mut dropped = known.schema.columns.iter().filter(|it| shadow.schema.index_of(it.id).is_none());
        let has_new = shadow.schema.columns.iter().any(|it| known.schema.index_of(it.id).is_none());
        if has_new && dropped.any(|column| lineage.hides(&column.name)) {
            return Err(Error::recopy("a new column may be a hidden one under another name"));
        }
        lineage.continue_in(known, shadow);
        Ok((self.entry()?.compile(shadow, &mut lineage)?, lineage))
    }

    /// Fails unless the stored files can be read under this plan.
    fn empty_sum(&self, table: TableRef, plan: Arc<TablePlan>, defaults: &[(ColumnId, ArrayRef)]) -> Result<StoredSum> {
        let defaults = plan.evolve_from(&*self.plan(table)?, defaults)?;
        Ok(StoredSum::new(plan, defaults, &self.stores.writer().version(table)?))
    }
}
