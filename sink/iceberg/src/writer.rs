//! Writing some of a pipeline's tables. Each generation has one writer, and writers may work on different threads.

mod conversion;
mod fork;
mod gather;
mod generations;
mod partial;
mod salvage;
mod versions;
mod withhold;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use alluvia_model::{
    Batches, Bounds, ColumnId, Delta, Error, ErrorKind, Fetched, Horizon, Key, MAX_PIECE_BYTES, Micros, Result,
    StoredRows, TableRef, TableSpec, TableStore,
};
use arrow::array::ArrayRef;
use itertools::Itertools;

use self::fork::Stop;
pub use self::gather::{Gather, Gathered};
use self::generations::Generations;
pub use self::salvage::Loss;
pub use self::withhold::Savepoint;
use crate::format::FormatVersion;
use crate::generation::{Contents, Generation};
use crate::index::IndexStore;
use crate::ledger::{Cut, Entry, replaces};
use crate::member;
use crate::optimize::{Rewrite, SealedTable};
use crate::row_set::RowSet;
use crate::shape::Shape;
use crate::sink::Sink;
use crate::spread::{MAX_PARTITIONS, Spread, too_many_partitions};
use crate::version::{LiveFile, Version};
use crate::write::{Loaded, Loader};

/// Each piece becomes a file in every partition that it touches.
const MIN_PIECE_BYTES: usize = 1 << 20;

/// Stages writes, which it sees at once and readers see once a [`Self::cut`] of them is accepted and sealed.
/// Dropping it voids what it has written since its last cut.
pub struct Writer {
    // Fields drop in order. The index store goes before the indexes, which then keep their files.
    indexes: IndexStore,
    generations: Generations,
    /// Those that it had at its last cut.
    at_cut: BTreeSet<TableRef>,
    /// How many generations the ledger had as replaced at the last cut.
    replaced_at_cut: usize,
    /// For one write.
    memory_bytes: usize,
    stop: Stop,
    sink: Sink,
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.sink.optimizer().forget(&self.at_cut);
    }
}

impl Writer {
    /// Takes up the chosen generations as they were last accepted, and indexes the files that the cache does not cover.
    /// No other writer may have them. Deltas and loaders take memory on top of `memory_bytes`.
    pub fn open(sink: &Sink, memory_bytes: usize, is_own: impl Fn(TableRef) -> bool) -> Result<Self> {
        let entries = sink
            .ledger()
            .entries()
            .iter()
            .filter(|(table, _)| is_own(**table))
            .map(|(table, it)| (*table, it.clone()))
            .collect_vec();
        let format_version = sink.folders().format_version;
        let mut writer = Self {
            indexes: IndexStore::open(sink.index_folder().to_owned(), memory_bytes)?,
            generations: Generations::default(),
            replaced_at_cut: 0,
            at_cut: entries.iter().map(|(table, _)| *table).collect(),
            memory_bytes,
            stop: Stop::default(),
            sink: sink.clone(),
        };
        entries.into_iter().try_for_each(|(table, entry)| writer.take_up(table, entry))?;
        let subjects = writer.generations.values().filter_map(|it| Some((it.table, subject(it, format_version)?)));
        sink.optimizer().watch(subjects.collect());
        Ok(writer)
    }

    fn take_up(&mut self, table: TableRef, entry: Entry) -> Result<()> {
        let Entry { name, visible, progress, awaits_conversion, mut damage } = entry;
        let is_published = visible.is_some();
        let is_withheld = is_published && progress.is_some() && !awaits_conversion;
        let shared = progress.clone().zip(visible.as_deref()).map(|(own, shown)| versions::sharing_files(own, shown));
        let version = shared.or(progress).or(visible).ok_or_else(|| unknown(table))?;
        let index = self.indexes.reopen(table, &version);
        match index.as_ref().map(|index| index.cover(&version)) {
            Some(Err(error)) if error.kind == ErrorKind::Recopy => damage = Some(error),
            covered => drop(covered.transpose()?),
        }
        if let Some(error) = &damage {
            tracing::warn!(table = name, %error, "a table cannot be used until it is copied again");
        }
        let (loaded, is_partial) =
            ((!is_published).then(|| version.clone()), awaits_conversion && !version.shape.is_converting());
        let contents = Contents { version, index, loaded, is_withheld, is_partial };
        let generation = Generation::new(table, name.clone(), self.sink.folders().of(&name), contents);
        self.generations.insert(table, Generation { damage, ..generation });
        Ok(())
    }

    pub fn sink(&self) -> &Sink {
        &self.sink
    }

    fn known(&self, table: TableRef) -> Result<&Generation> {
        self.generations.get(&table).ok_or_else(|| unknown(table))
    }

    fn sound(&self, table: TableRef) -> Result<&Generation> {
        self.stop.check()?;
        let generation = self.known(table)?;
        generation.damage.clone().map_or(Ok(generation), Err)
    }

    fn sound_mut(&mut self, table: TableRef) -> Result<&mut Generation> {
        self.stop.check()?;
        let generation = self.generations.get_mut(&table).ok_or_else(|| unknown(table))?;
        generation.damage.clone().map_or(Ok(generation), Err)
    }

    /// Published or not, but without those that another has replaced or is about to.
    pub fn generations(&self) -> BTreeSet<TableRef> {
        let promoted = self.generations.values().filter(|it| it.is_promoted());
        let promoted: HashMap<_, _> = promoted.into_group_map_by(|it| &it.name);
        let ledger = self.sink.ledger();
        let is_replaced = |old: &Generation| {
            let mut rivals = promoted.get(&old.name).into_iter().flatten().filter(|_| old.is_published);
            ledger.replaced().contains(&old.table)
                || rivals.any(|new| replaces((new.table, new.shape()), (old.table, old.shape())))
        };
        self.generations.values().filter(|it| !is_replaced(it)).map(|generation| generation.table).collect()
    }

    /// As [`Self::generations`] has it just after a cut.
    pub fn has_generation(&self, table: TableRef) -> bool {
        self.generations.contains_key(&table)
    }

    /// Whether it was published at the last cut.
    pub fn is_published(&self, table: TableRef) -> bool {
        self.generations.get(&table).is_some_and(|generation| generation.is_published)
    }

    pub fn rows(&self, table: TableRef) -> Result<u64> {
        Ok(self.known(table)?.current.version.rows())
    }

    /// What its rows take in their files, whether or not those can be read.
    pub fn bytes(&self, table: TableRef) -> Result<u64> {
        Ok(self.known(table)?.current.version.files.values().map(LiveFile::bytes).sum())
    }

    pub fn name(&self, table: TableRef) -> Result<&str> {
        Ok(&self.known(table)?.name)
    }

    pub fn spec(&self, table: TableRef) -> Result<TableSpec> {
        Ok(self.known(table)?.shape().spec.clone())
    }

    /// Why a generation cannot be read or written, if another engine or a lost file has made it so. The error is of
    /// kind `Recopy`, and every use of the generation returns it too.
    pub fn damage(&self, table: TableRef) -> Option<&Error> {
        self.generations.get(&table)?.damage.as_ref()
    }

    /// Begins an empty, unpublished generation of the table that has this name, or of a new table.
    pub fn create(&mut self, table: TableRef, name: &str, spec: TableSpec) -> Result<()> {
        if self.is_published(table) {
            return Err(Error::bug(format!("generation {table} is published already")));
        }
        self.sink.reserve(name)?;
        let own = TableRef { generation: 0, ..table }..=TableRef { generation: u32::MAX, ..table };
        let earlier = self.generations.range(own).map(|(_, it)| it).find(|it| it.is_published && it.name == name);
        let shape = self.bind(name, spec, earlier.map(|earlier| &**earlier.shape()))?;
        let index = self.indexes.index(table, &shape, None);
        let version = Arc::new(Version::empty(shape));
        let contents = Contents { loaded: Some(version.clone()), ..Contents::new(version, index) };
        self.generations.insert(table, Generation::new(table, name.to_owned(), self.sink.folders().of(name), contents));
        Ok(())
    }

    fn bind(&self, name: &str, spec: TableSpec, earlier: Option<&Shape>) -> Result<Arc<Shape>> {
        self.sink.ledger().fields(name).bind(spec, earlier)
    }

    /// As [`Self::bind`]. Under `column_defaults`, the shape states those of the added columns' defaults that it can.
    fn bind_next(
        &self,
        name: &str,
        spec: TableSpec,
        before: &Shape,
        defaults: &[(ColumnId, ArrayRef)],
    ) -> Result<Arc<Shape>> {
        let stated = if self.sink.states_defaults() { defaults } else { &[] };
        self.bind(name, spec, Some(before))?.with_added_defaults(before, stated)
    }

    /// They fail soon after a fork is given up.
    fn stoppable(&self, batches: Batches) -> Batches {
        let stop = self.stop.clone();
        Box::new(batches.map(move |rows| stop.check().and(rows)))
    }

    pub fn loader(&self, table: TableRef, memory_bytes: usize) -> Result<Loader> {
        Ok(Loader::new(table, self.sound(table)?.destination(), memory_bytes))
    }

    /// Whether its generation still has the columns that the files were written with.
    pub fn takes(&self, loaded: &Loaded) -> bool {
        self.known(loaded.table)
            .is_ok_and(|generation| generation.shape().field_ids == loaded.destination.shape.field_ids)
    }

    /// The next cut makes the files durable. They are all that an unpublished generation has after a restart.
    pub fn add_loaded(&mut self, loaded: Loaded) -> Result<()> {
        let table = loaded.table;
        self.sound_mut(table)?.add_loaded(loaded)?;
        self.check_partitions(table)
    }

    /// As [`Self::add_loaded`], but no commit has the files before the generation is published.
    pub fn add_until_restart(&mut self, loaded: Loaded) -> Result<()> {
        let table = loaded.table;
        let durable = self.sound(table)?.current.loaded.clone();
        self.add_loaded(loaded)?;
        self.sound_mut(table).map(|generation| generation.current.loaded = durable)
    }

    /// Stops a generation from being filled under a new `partition_by` that makes too many partitions. A table that
    /// has grown past the limit under its own goes on, and may be copied again.
    fn check_partitions(&self, table: TableRef) -> Result<()> {
        let generation @ Generation { current: Contents { version, loaded, .. }, .. } = self.known(table)?;
        let is_suspect = loaded.is_some() && version.files.len() > MAX_PARTITIONS;
        let Some(by) = version.shape.spec.layout.partition_by.as_ref().filter(|_| is_suspect) else { return Ok(()) };
        if self.is_established(generation) || Spread::of(version).partitions <= MAX_PARTITIONS as u64 {
            Ok(())
        } else {
            Err(too_many_partitions(by))
        }
    }

    /// Whether readers already see its table under its `partition_by`.
    fn is_established(&self, generation: &Generation) -> bool {
        let mut published = self.generations.values().filter(|it| it.is_published && it.name == generation.name);
        published.any(|it| it.shape().spec.layout.partition_by == generation.shape().spec.layout.partition_by)
    }

    pub fn has_duplicate_keys(&self, table: TableRef) -> Result<bool> {
        self.sound(table)?.has_duplicate_keys()
    }

    /// The next cut publishes the generation, in one snapshot, and forgets the one that it replaces.
    pub fn promote(&mut self, table: TableRef) -> Result<()> {
        if self.is_converting(table) {
            return Err(Error::bug(format!("generation {table} was promoted before its files were converted")));
        }
        self.sound_mut(table)?.current.loaded = None;
        Ok(())
    }

    /// Forgets an unpublished generation.
    pub fn discard(&mut self, table: TableRef) {
        if !self.is_published(table) {
            self.generations.remove(table);
        }
    }

    /// Voids every write since the last cut.
    pub fn rollback(&mut self, table: TableRef) -> Result<()> {
        self.generations.get_mut(&table).map(Generation::rollback).ok_or_else(|| unknown(table))
    }

    /// Adds, drops, renames and widens columns, and changes the key or the layout. `defaults` has, as an array of
    /// one, what the stored rows have in an added column if that is not NULL. Says whether that rewrote them.
    pub fn evolve(&mut self, table: TableRef, spec: TableSpec, defaults: &[(ColumnId, ArrayRef)]) -> Result<bool> {
        let generation = self.sound(table)?;
        let (name, before) = (generation.name.clone(), generation.destination());
        if before.shape.spec == spec {
            return Ok(false);
        }
        self.check_whole(table)?;
        for column in &spec.schema.columns {
            let stored = before.shape.spec.schema.columns.iter().find(|stored| stored.id == column.id);
            if let Some(stored) = stored.filter(|stored| !stored.kind.widens_to(&column.kind)) {
                let (name, from, to) = (&column.name, &stored.kind, &column.kind);
                return Err(Error::recopy(format!("Iceberg cannot change the column `{name}` from {from} to {to}")));
            }
        }
        let mut shape = self.bind_next(&name, spec, &before.shape, defaults)?;
        // Otherwise all its files are rewritten here.
        if member::stored_as(&before.shape, &shape)?.is_none() {
            shape = shape.with_conversion(&before.shape.conversion);
        }
        let index = self.indexes.index(table, &shape, before.index.as_ref());
        let (destination, memory_bytes) = (generation.destination_with(shape, index), self.memory_bytes);
        self.sound_mut(table)?.evolve(destination, defaults, memory_bytes)
    }

    /// Removes the rows that have passed a horizon.
    pub fn remove_passed(&mut self, table: TableRef, horizon: &Horizon) -> Result<RowSet> {
        self.sound_mut(table)?.remove_passed(horizon)
    }

    /// Finds the rows within bounds, and changes nothing. Fails with `Recopy` if that cannot be told of a row.
    pub fn find_within(&self, table: TableRef, bounds: &Bounds) -> Result<RowSet> {
        self.sound(table)?.find_within(bounds, |_| true)
    }

    /// Removes rows that were found since the last write to the generation.
    pub fn remove(&mut self, table: TableRef, found: &RowSet) -> Result<()> {
        self.sound_mut(table).map(|generation| generation.remove(found))
    }

    /// A time that no value of a timestamp column is after. `None` if it has none.
    pub fn latest(&self, table: TableRef, column: usize) -> Result<Option<Micros>> {
        let version = &self.sound(table)?.current.version;
        let field = version.shape.field_ids[column];
        let upper =
            |live: &LiveFile| Some(Micros::from_le_bytes(live.file.metrics.column(field).upper?.try_into().ok()?));
        Ok(version.files.values().filter_map(upper).max())
    }

    /// Ends an epoch: takes in the optimizer's finished work, and gives all that is staged to be published. Later writes
    /// do not change it, and no rollback goes back past it.
    pub fn cut(&mut self) -> Cut {
        let replaced = self.sink.ledger().replaced().len();
        if std::mem::replace(&mut self.replaced_at_cut, replaced) != replaced
            || self.generations.touched().any(Generation::is_promoted)
        {
            let kept = self.generations();
            self.generations.retain(|table| kept.contains(table));
        }
        let (mut cut, format_version) = (Cut::default(), self.sink.folders().format_version);
        self.sink.optimizer().cut(&self.at_cut, |rewrites| {
            cut.took_rewrites = !rewrites.is_empty();
            let (mut rewrites, mut subjects) = (rewrites.into_iter().into_group_map_by(|it| it.table), BTreeMap::new());
            self.generations.settle(rewrites.keys().copied().collect(), |table, generation| {
                let Some(generation) = generation else {
                    cut.removed.extend(self.at_cut.get(&table));
                    subjects.insert(table, None);
                    return;
                };
                let mut rewrites = rewrites.remove(&table).unwrap_or_default();
                if format_version >= FormatVersion::V3 {
                    rewrites.retain(|rewrite| rewrite.keeps_row_ids(generation.current.is_withheld));
                }
                cut_generation(generation, rewrites, &mut cut);
                subjects.insert(table, subject(generation, format_version));
            });
            subjects
        });
        cut.removed.iter().for_each(|table| _ = self.at_cut.remove(table));
        self.at_cut.extend(cut.entries.keys());
        cut
    }

    /// Whether a cut now would have anything new.
    pub fn has_changes(&self) -> bool {
        self.generations.touched().any(Generation::has_changes)
            || self.sink.optimizer().has_rewrites(|table| self.at_cut.contains(&table))
    }

    /// Voids every write since the last cut, to every generation.
    pub fn rollback_all(&mut self) {
        self.generations.retain(|table| self.at_cut.contains(table));
        for table in self.generations.touched().filter(|it| it.has_changes()).map(|it| it.table).collect_vec() {
            self.generations.get_mut(&table).into_iter().for_each(Generation::rollback);
        }
    }
}

fn unknown(table: TableRef) -> Error {
    Error::bug(format!("the warehouse has no generation {table}"))
}

fn cut_generation(generation: &mut Generation, mut rewrites: Vec<Rewrite>, cut: &mut Cut) {
    let (table, version) = (generation.table, generation.current.version.clone());
    let is_partial = generation.current.is_partial;
    rewrites.retain(|rewrite| !is_partial && rewrite.fits(&generation.destination()));
    let (name, damage) = (generation.name.clone(), generation.damage.clone());
    let awaits_conversion =
        generation.is_published && (version.shape.is_converting() || is_partial) && !generation.current.is_withheld;
    let is_withheld = generation.current.is_withheld || awaits_conversion;
    let mut entry =
        Entry { name, visible: None, progress: generation.current.loaded.clone(), awaits_conversion, damage };
    if entry.progress.is_none() && (generation.has_changes() || !rewrites.is_empty() || is_withheld) {
        if !rewrites.is_empty() {
            cut.unoptimized.insert(table, (version, rewrites.iter().map(Rewrite::bytes).sum()));
        }
        rewrites.into_iter().for_each(|rewrite| rewrite.adopt(Arc::make_mut(&mut generation.current.version)));
        let place = if is_withheld { &mut entry.progress } else { &mut entry.visible };
        *place = Some(generation.current.version.clone());
        generation.is_published |= !is_withheld;
    }
    generation.sealed = generation.current.clone();
    cut.entries.insert(table, entry);
}

/// `None` if the optimizer is to leave it alone.
fn subject(generation: &Generation, format_version: FormatVersion) -> Option<SealedTable> {
    let is_busy = generation.shape().is_converting() || generation.current.is_partial;
    (generation.is_published && generation.damage.is_none() && !is_busy).then(|| SealedTable {
        name: generation.name.clone(),
        version: generation.current.version.clone(),
        destination: generation.destination(),
        awaits_row_ids: format_version >= FormatVersion::V3 && !generation.current.is_withheld,
    })
}

impl StoredRows for Writer {
    fn contains(&self, table: TableRef, keys: &[Key]) -> Result<Vec<bool>> {
        let hits = self.sound(table)?.find(keys)?;
        let found: hashbrown::HashSet<Key> = hits.iter().map(|hit| keys[hit.key as usize]).collect();
        Ok(keys.iter().map(|key| found.contains(key)).collect())
    }

    fn fetch(&self, table: TableRef, keys: &[Key], columns: &[usize]) -> Result<Fetched> {
        self.fetch_within(table, keys, columns, usize::MAX)?.ok_or_else(|| Error::bug("a fetch outgrew all memory"))
    }

    fn fetch_within(
        &self,
        table: TableRef,
        keys: &[Key],
        columns: &[usize],
        max_bytes: usize,
    ) -> Result<Option<Fetched>> {
        self.sound(table)?.fetch(keys, columns, max_bytes)
    }

    fn piece_bytes(&self) -> usize {
        (self.sink.fit_memory(self.memory_bytes) / 4).clamp(MIN_PIECE_BYTES, MAX_PIECE_BYTES)
    }

    fn scan(&self, table: TableRef, columns: &[usize]) -> Result<Batches> {
        Ok(self.stoppable(self.sound(table)?.current.version.scan(columns)))
    }
}

impl TableStore for Writer {
    fn apply(&mut self, delta: Delta) -> Result<()> {
        let (table, memory_bytes) = (delta.table, self.sink.fit_memory(self.memory_bytes));
        self.sound_mut(table)?.apply(delta, memory_bytes)?;
        self.check_partitions(table)
    }

    fn truncate(&mut self, table: TableRef) -> Result<()> {
        self.sound_mut(table).map(Generation::truncate)
    }
}
