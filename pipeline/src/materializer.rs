//! Keeps all derived tables up to date: the denormalized ones and the materialized views.
//!
//! Each has an [`Operator`] with a row store of its own. The materializer shows them every write, divides the memory
//! among them, and seals their stores with each commit. Views see what the joins write, and so are flushed after them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use alluvia_model::{Delta, Error, Horizon, Result, TableRef, TableSchema, TableSpec, TableStore};
use arrow::array::RecordBatch;
use itertools::Itertools;
use xxhash_rust::xxh3::xxh3_64;

use crate::denormalize::{DerivedPlan, Join};
use crate::operator::{Budgets, Inputs, Operator, Schemas};
use crate::store::{Journaled, io_error};
use crate::view::{View, ViewPlan};

/// Part of every store's name. Raise it when addresses, entries, runs, the journal or Arrow's row format change.
pub const FORMAT_VERSION: u32 = 2;

pub struct Materializer {
    folder: PathBuf,
    memory_bytes: usize,
    /// The checkpoint's epoch, to which the stores are recovered.
    epoch: u64,
    tables: BTreeMap<TableRef, Attached>,
    schemas: Schemas,
    /// Tables that failed between flushes. They stay in `tables`, with no operator.
    failed: Vec<(TableRef, Error)>,
}

struct Attached {
    folder: PathBuf,
    /// `None` once the table has failed.
    operator: Option<Box<dyn Operator>>,
    is_view: bool,
}

/// What a derived table is made by.
#[derive(Clone)]
pub enum Derivation {
    Join(Arc<DerivedPlan>),
    View(Arc<ViewPlan>),
}

impl Derivation {
    pub fn spec(&self) -> &TableSpec {
        match self {
            Self::Join(plan) => plan.spec(),
            Self::View(plan) => plan.spec(),
        }
    }

    /// A digest of all that decides its rows and its schema.
    pub fn signature(&self) -> String {
        match self {
            Self::Join(plan) => plan.signature(),
            Self::View(plan) => plan.signature(),
        }
    }
}

impl Materializer {
    /// Touches nothing until a table is attached.
    pub fn open(folder: &Path, memory_bytes: usize, epoch: u64) -> Result<Self> {
        let (tables, schemas) = (BTreeMap::new(), Schemas::new());
        Ok(Self { folder: folder.to_owned(), memory_bytes, epoch, tables, schemas, failed: Vec::new() })
    }

    /// Starts to keep a table. With `build` it is empty, and [`Self::step`] fills it. Without, it is right as of the
    /// checkpoint and nothing has changed since; its store is recovered, or else loaded here and now.
    pub fn attach(
        &mut self,
        derived: TableRef,
        plan: Derivation,
        inputs: &Inputs,
        build: bool,
        sink: &mut dyn TableStore,
    ) -> Result<()> {
        self.detach(derived)?;
        let content = xxh3_64(plan.signature().as_bytes());
        let folder = self.folder.join(format!("v{FORMAT_VERSION}-{derived}-{content:016x}"));
        let budgets = Budgets::new(self.memory_bytes, self.tables.len() + 1);
        let mut store = Journaled::open(&folder)?;
        let recovered = !build && store.recover(self.epoch, budgets.buffer)?;
        if !recovered {
            drop(store);
            remove_folder(&folder)?;
            store = Journaled::open(&folder)?;
        }
        let is_view = matches!(plan, Derivation::View(_));
        let mut table: Box<dyn Operator> = match plan {
            Derivation::Join(plan) => Box::new(Join::new(derived, plan, inputs, store, budgets, &self.folder)?),
            Derivation::View(plan) => {
                let (input, _) = inputs.values().exactly_one().map_err(|_| Error::bug("a view reads one table"))?;
                Box::new(View::new(derived, plan, *input, store, budgets, &self.folder))
            }
        };
        self.schemas.extend(inputs.values().cloned());
        if !build && !recovered {
            tracing::info!(table = %derived, "loading the row store of a derived table from the warehouse");
            table.load(&self.schemas, sink)?;
            table.store().seal(self.epoch)?;
        }
        if !build {
            table.skip_building();
        }
        self.tables.insert(derived, Attached { folder, operator: Some(table), is_view });
        self.divide_memory();
        Ok(())
    }

    /// Removes what the folder holds for tables that are not attached.
    pub fn sweep(&mut self) -> Result<()> {
        let stores = std::fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut unused = stores.filter(|store| self.tables.values().all(|table| table.folder != store.path()));
        unused.try_for_each(|store| remove_folder(&store.path()))
    }

    /// Stops keeping a table, and removes its rows from the store.
    pub fn detach(&mut self, derived: TableRef) -> Result<()> {
        let Some(Attached { folder, operator, .. }) = self.tables.remove(&derived) else { return Ok(()) };
        drop(operator);
        self.failed.retain(|(failed, _)| *failed != derived);
        let tables = &self.tables;
        self.schemas.retain(|input, _| tables.values().flat_map(|it| &it.operator).any(|table| table.reads(*input)));
        self.divide_memory();
        remove_folder(&folder)
    }

    /// An input's batches have this schema from now on. No attached table uses a column that differs.
    pub fn evolved(&mut self, input: TableRef, schema: Arc<TableSchema>) {
        self.schemas.entry(input).and_modify(|known| *known = schema);
    }

    /// The table's rows that have passed the horizon are no longer written.
    pub fn set_horizon(&mut self, derived: TableRef, horizon: Option<Horizon>) {
        if let Some(table) = self.tables.get_mut(&derived).and_then(|table| table.operator.as_mut()) {
            table.set_horizon(horizon);
        }
    }

    pub fn reads(&self, input: TableRef) -> bool {
        self.schemas.contains_key(&input)
    }

    /// Sees a write before the sink does.
    pub fn observe(&mut self, delta: &Delta) -> Result<()> {
        let Some(schema) = self.schemas.get(&delta.table).cloned() else { return Ok(()) };
        self.each(|table, _| table.observe(delta, &schema))
    }

    /// Sees whole stored rows that leave a table by their position, as expired ones do.
    pub fn observe_removal(&mut self, table: TableRef, rows: &RecordBatch) -> Result<()> {
        let Some(schema) = self.schemas.get(&table).cloned() else { return Ok(()) };
        self.each(|derived, _| derived.observe_removal(table, rows, &schema))
    }

    pub fn observe_truncate(&mut self, table: TableRef) -> Result<()> {
        self.each(|derived, _| derived.observe_truncate(table))
    }

    /// Brings the tables up to date, between transactions. Returns those that cannot go on.
    pub fn flush(&mut self, sink: &mut dyn TableStore) -> Result<Vec<(TableRef, Error)>> {
        let in_order = self.tables.iter().sorted_by_key(|(_, table)| table.is_view);
        for name in in_order.map(|(name, _)| *name).collect_vec() {
            let Some(mut table) = self.tables.get_mut(&name).and_then(|table| table.operator.take()) else { continue };
            match table.flush(&mut |delta| self.observe(&delta).and_then(|()| sink.apply(delta))) {
                Ok(()) => drop(self.tables.entry(name).and_modify(|attached| attached.operator = Some(table))),
                Err(error) if error.kind.stops_one_table() => self.failed.push((name, error)),
                Err(error) => return Err(error),
            }
        }
        Ok(std::mem::take(&mut self.failed))
    }

    pub fn has_work(&self) -> bool {
        self.tables.values().flat_map(|table| &table.operator).any(|table| !table.is_built())
    }

    /// Does a bounded piece of building, at any time. Returns the tables that cannot go on.
    pub fn step(&mut self, sink: &mut dyn TableStore) -> Result<Vec<(TableRef, Error)>> {
        let mut stepped = false;
        self.each(|table, schemas| {
            if table.is_built() || std::mem::replace(&mut stepped, true) { Ok(()) } else { table.step(schemas, sink) }
        })?;
        Ok(std::mem::take(&mut self.failed))
    }

    /// Whether the table equals its definition after the next flush.
    pub fn is_built(&self, derived: TableRef) -> bool {
        self.tables.get(&derived).and_then(|table| table.operator.as_ref()).is_some_and(|table| table.is_built())
    }

    /// The warehouse is about to commit `epoch`, right after a flush.
    pub fn seal(&mut self, epoch: u64) -> Result<()> {
        let budgets = Budgets::new(self.memory_bytes, self.tables.len());
        self.each(|table, _| {
            if table.is_built() {
                table.store().seal(epoch)?;
            }
            table.store().keep_within(budgets.buffer)
        })
    }

    /// Empties the buffers and begins new segments of the journals, so that a purge reaches every write so far.
    pub fn write_out(&mut self) -> Result<()> {
        self.each(|table, _| table.store().keep_within(0))
    }

    /// Lets go of the files that merges have replaced, as any write does.
    pub fn tidy(&mut self) -> Result<()> {
        self.each(|table, _| table.store().keep_within(usize::MAX))
    }

    /// A job for any thread, which leaves no deleted value in the stores' files. It says whether it finished.
    pub fn purger(&mut self) -> impl FnOnce() -> Result<bool> + Send + use<> {
        let tables = self.tables.values_mut().flat_map(|table| &mut table.operator);
        let purgers = tables.map(|table| table.store().purger()).collect_vec();
        move || purgers.into_iter().try_fold(true, |is_whole, purge| Ok(is_whole && purge()?))
    }

    pub fn published(&mut self, epoch: u64) -> Result<()> {
        self.each(|table, _| table.store().published(epoch))
    }

    /// Works on every table. One that fails for a reason of its own or of an input's is set aside; the others go on.
    fn each(&mut self, mut work: impl FnMut(&mut dyn Operator, &Schemas) -> Result<()>) -> Result<()> {
        for (name, table) in &mut self.tables {
            match table.operator.as_mut().map(|derived| work(derived.as_mut(), &self.schemas)) {
                Some(Err(error)) if error.kind.stops_one_table() => {
                    table.operator = None;
                    self.failed.push((*name, error));
                }
                result => result.unwrap_or(Ok(()))?,
            }
        }
        Ok(())
    }

    fn divide_memory(&mut self) {
        let budgets = Budgets::new(self.memory_bytes, self.tables.len());
        self.tables.values_mut().flat_map(|table| &mut table.operator).for_each(|table| table.set_budgets(budgets));
    }
}

fn remove_folder(folder: &Path) -> Result<()> {
    if folder.exists() { std::fs::remove_dir_all(folder).map_err(io_error) } else { Ok(()) }
}
