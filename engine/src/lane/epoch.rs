//! The events between two commits. Changes gather, and are merged in parts whenever their share of memory fills, or
//! before an event that depends on them.

use std::collections::BTreeMap;

use alluvia_model::{
    Cascade, Changes, ColumnId, Error, ErrorKind, LogPoint, Micros, Op, Partitioning, Result, Shadow, ShadowStep,
    SourceTable, TableId, TableRef,
};
use arrow::array::ArrayRef;

use super::cascade::Cascades;
use super::environment::Environment;
use super::table::Generation;
use super::tables::Tables;

pub const OPS: [(Op, &str); 3] = [(Op::Insert, "insert"), (Op::Update, "update"), (Op::Delete, "delete")];

pub struct Epoch<'a> {
    env: &'a Environment,
    /// Gathered since everything was last merged.
    pending_bytes: usize,
    counts: Counts,
    /// Only once the source has told of a foreign key that its log leaves out.
    cascades: Option<Cascades<'a>>,
}

/// What an epoch held, for the metrics once it is durable.
#[derive(Default)]
pub struct Counts {
    /// Per table, the count of each of [`OPS`].
    pub changes: BTreeMap<TableId, [u64; 3]>,
    /// The first and the last source commit time.
    pub span: Option<(Micros, Micros)>,
}

impl<'a> Epoch<'a> {
    pub fn new(env: &'a Environment) -> Self {
        Self { env, pending_bytes: 0, counts: Counts::default(), cascades: None }
    }

    pub fn take_counts(&mut self) -> Counts {
        std::mem::take(&mut self.counts)
    }

    /// The source commit time of its first change.
    pub fn began_at(&self) -> Option<Micros> {
        self.counts.span.map(|(oldest, _)| oldest)
    }

    pub fn on_changes(&mut self, tables: &mut Tables<'_>, changes: Changes) -> Result<()> {
        if tables.get(changes.table.id).is_some_and(|table| table.has_new_labels(&changes)) {
            self.learn_labels(tables, &[changes.table])?;
            tables.table(changes.table.id)?.note_former_labels(&changes);
        }
        self.cascades.iter_mut().for_each(|cascades| cascades.count_changes(tables, &changes));
        self.gather(tables, changes)?;
        self.merge_if(tables, false)
    }

    pub fn on_cascade(&mut self, tables: &mut Tables<'_>, cascade: Cascade) -> Result<()> {
        let (changes, triggers) = match cascade {
            Cascade::Stretch { changes, triggers } => (changes, triggers),
            Cascade::Links(links) => {
                self.merge_all(tables)?;
                if !links.is_empty() || self.cascades.is_some() {
                    self.cascades(|cascades| cascades.relink(tables, links));
                }
                return Ok(());
            }
        };
        for (changes, ticks) in changes {
            self.cascades(|cascades| cascades.count_ticks(tables, changes.table, ticks));
            self.gather(tables, changes)?;
        }
        for triggers in triggers {
            self.note_read(&triggers.committed_at);
            self.cascades(|cascades| cascades.on_triggers(tables, &triggers))?;
        }
        let is_full = self.cascades(|cascades| cascades.is_full());
        self.merge_if(tables, is_full)
    }

    fn cascades<T>(&mut self, work: impl FnOnce(&mut Cascades<'a>) -> T) -> T {
        work(self.cascades.get_or_insert_with(|| Cascades::new(self.env)))
    }

    fn gather(&mut self, tables: &mut Tables<'_>, changes: Changes) -> Result<()> {
        let table = changes.table;
        let Some(state) = tables.state(table.id).filter(|it| it.generation(table).is_some() && !changes.is_empty())
        else {
            return Ok(());
        };
        if state.is_live(table) || state.live().is_none() {
            for (count, (op, _)) in self.counts.changes.entry(table.id).or_default().iter_mut().zip(OPS) {
                *count += changes.ops.iter().filter(|it| **it == op).count() as u64;
            }
        }
        self.note_read(&changes.committed_at);
        self.pending_bytes += changes.memory_bytes();
        tables.table(table.id).map(|mut own| own.gather(changes))
    }

    fn note_read(&mut self, committed_at: &[Micros]) {
        let (Some(&first), Some(&last)) = (committed_at.first(), committed_at.last()) else { return };
        let (oldest, newest) = self.counts.span.get_or_insert((first, last));
        (*oldest, *newest) = (first.min(*oldest), last.max(*newest));
        self.env.observed.note_read(&self.env.source.name, first, last);
    }

    fn merge_if(&mut self, tables: &mut Tables<'_>, is_full: bool) -> Result<()> {
        let most = self.env.sink.fit_memory(self.env.memory.pending);
        if is_full || self.pending_bytes >= most { self.merge_all(tables) } else { Ok(()) }
    }

    pub fn merge_all(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        self.pending_bytes = 0;
        self.merge(tables, |_| true)
    }

    /// Merges the chosen generations, after those that foreign keys have acted on.
    pub fn merge(&mut self, tables: &mut Tables<'_>, is_chosen: impl Fn(TableRef) -> bool) -> Result<()> {
        self.cascades.iter_mut().try_for_each(|cascades| cascades.merge_triggered(tables))?;
        let pending = tables.pending().map(Generation::table).filter(|table| is_chosen(*table));
        for table in pending.collect::<Vec<_>>() {
            match self.cascades.as_mut().filter(|cascades| cascades.acts_on(table)) {
                Some(cascades) => cascades.merge(tables, table)?,
                None => tables.contained(table, |own| own.merge(table))?,
            }
        }
        Ok(())
    }

    /// Merges all that came before an event of this generation, unless it is a copy, which the event will spoil.
    fn merge_before(&mut self, tables: &mut Tables<'_>, table: TableRef) -> Result<()> {
        let is_live = tables.is_live(table);
        self.merge(tables, |other| is_live && other == table)
    }

    pub fn on_truncate(
        &mut self,
        tables: &mut Tables<'_>,
        table: TableRef,
        point: LogPoint,
        committed_at: Micros,
    ) -> Result<()> {
        self.merge_before(tables, table)?;
        if tables.is_live(table) {
            self.note_read(&[committed_at]);
        }
        tables.contained(table, |own| own.truncate(table, (point, committed_at)))
    }

    /// A live table that cannot follow goes on for the sake of its past, as after a migration.
    pub fn on_partitioning(&mut self, tables: &mut Tables<'_>, table: TableRef, change: Partitioning) -> Result<()> {
        if !matches!(change, Partitioning::Listed { .. }) {
            self.merge_before(tables, table)?;
        }
        let Some(mut own) = tables.get(table.id).filter(|own| own.state().generation(table).is_some()) else {
            return Ok(());
        };
        let source = own.source_of(table).cloned();
        match own.repartition(table, change) {
            Err(error) if error.kind.stops_one_table() => tables.diverge(table, source, error),
            followed => followed,
        }
    }

    pub fn on_schema(
        &mut self,
        tables: &mut Tables<'_>,
        table: TableRef,
        source: SourceTable,
        defaults: &[(ColumnId, ArrayRef)],
    ) -> Result<()> {
        if tables.get(table.id).is_some_and(|own| own.is_stored_as(table, &source)) {
            return self.retype(tables, table, source);
        }
        self.evolve(tables, table, source, defaults)
    }

    pub fn on_shadow(&mut self, tables: &mut Tables<'_>, shadow: Shadow) -> Result<()> {
        let Shadow { table, source, defaults, step } = shadow;
        let cause = match step {
            ShadowStep::Written { is_first, added, removed } => {
                if let Some(mut own) = tables.get(table.id) {
                    own.sum_shadow(table, (&source, &defaults), is_first, [added, removed]);
                }
                return Ok(());
            }
            ShadowStep::Swapped { cause } => cause,
        };
        self.merge_before(tables, table)?;
        if !tables.get(table.id).map_or(Ok(false), |mut own| own.adopt_shadow(table, (&source, &defaults)))? {
            return tables.diverge(table, Some(source), Error::caused(ErrorKind::Recopy, cause));
        }
        self.evolve_or_diverge(tables, table, source, &defaults)?;
        tables.note_hidden(table.id);
        Ok(())
    }

    pub fn evolve(
        &mut self,
        tables: &mut Tables<'_>,
        table: TableRef,
        source: SourceTable,
        defaults: &[(ColumnId, ArrayRef)],
    ) -> Result<()> {
        self.merge_before(tables, table)?;
        if !tables.is_live(table) {
            return tables.contained(table, |_| Err(Error::recopy("its columns changed")));
        }
        self.evolve_or_diverge(tables, table, source, defaults)
    }

    /// The changes that wait are left for the new plan, as they may have a new label already.
    fn retype(&mut self, tables: &mut Tables<'_>, table: TableRef, source: SourceTable) -> Result<()> {
        if tables.table(table.id)?.source_of(table).is_some_and(|known| known.schema == source.schema) {
            Ok(())
        } else if tables.is_live(table) {
            self.evolve_or_diverge(tables, table, source, &[])
        } else {
            tables.contained(table, |own| own.retype_copy(table, source))
        }
    }

    fn evolve_or_diverge(
        &mut self,
        tables: &mut Tables<'_>,
        table: TableRef,
        source: SourceTable,
        defaults: &[(ColumnId, ArrayRef)],
    ) -> Result<()> {
        match tables.table(table.id)?.evolve(table, source.clone(), defaults) {
            Err(error) if error.kind.stops_one_table() => self.diverge(tables, table, Some(source), error),
            evolved => evolved,
        }
    }

    pub fn diverge(
        &mut self,
        tables: &mut Tables<'_>,
        table: TableRef,
        source: Option<SourceTable>,
        error: Error,
    ) -> Result<()> {
        self.merge_before(tables, table)?;
        tables.diverge(table, source, error)
    }

    /// Gives these generations' enums the labels that they have now.
    pub fn learn_labels(&mut self, tables: &mut Tables<'_>, generations: &[TableRef]) -> Result<()> {
        if !generations.iter().any(|table| tables.get(table.id).is_some_and(|own| own.has_enum(*table))) {
            return Ok(());
        }
        let described = self.env.unless_given_up(tables.stream().source().describe())?;
        for &table in generations {
            if let Some(source) = tables.get(table.id).and_then(|own| own.relabelled(table, &described)) {
                self.retype(tables, table, source)?;
            }
        }
        Ok(())
    }

    /// Holds the tables against the file and the source's tables, as they were last listed.
    pub fn review(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        for id in tables.pass_on()? {
            self.merge(tables, |table| table.id == id)?;
            tables.take_new_source(id)?;
        }
        tables.review()
    }

    /// A copy whose spool can be worked through now.
    pub fn catching_up(&self, tables: &Tables<'_>) -> Option<TableRef> {
        let mut copies = tables.catching_up();
        copies.find(|table| self.cascades.as_ref().is_none_or(|cascades| !cascades.awaits_relay(tables, *table)))
    }

    /// Takes one copy a step towards the stream.
    pub fn catch_up(&mut self, tables: &mut Tables<'_>) -> Result<()> {
        self.merge(tables, |_| false)?;
        let Some(table) = self.catching_up(tables) else { return Ok(()) };
        let advanced = tables.table(table.id)?.advance(table).and_then(|spooled| {
            let Some((shaped, from)) = spooled else { return Ok(()) };
            if let Some(cascades) = self.cascades.as_mut().filter(|cascades| cascades.acts_on(table)) {
                return cascades.merge_shaped(tables, table, shaped, from);
            }
            let mut own = tables.table(table.id)?;
            own.fit_changes(table, shaped, from).and_then(|fitted| own.write(table, fitted))
        });
        tables.contained(table, |_| advanced)
    }
}
