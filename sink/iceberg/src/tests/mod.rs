//! The writer through its public interface, on a real folder. Other engines read its output in `tests/e2e`.

mod checkpoints;
mod cleanup;
mod commits;
mod comparison;
mod conversion;
mod damage;
mod defaults;
mod files;
mod forks;
mod large;
mod lease;
mod lineage;
mod loads;
mod members;
mod model;
mod vectors;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use alluvia_model::{
    Batches, Column, ColumnId, ColumnType, Delta, Identity, Key, Layout, Result, StoredRows, TableId, TableRef,
    TableSchema, TableSpec, TableStore, keys_of,
};
use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::catalog::Pointers;
use crate::format::TableMetadata;
use crate::{Effort, Lease, Sink, StateChange, TableView, Warehouse, Writer};

pub const TABLE: TableRef = TableRef { id: TableId(1), generation: 1 };

pub const VERSION_3: &str = "format_version: 3\ncolumn_defaults: true";

/// `id`, `part` and `value`.
pub type Row = [i64; 3];

pub fn spec(identity: Identity, partition_by: Option<&str>, cluster_by: &[&str]) -> TableSpec {
    let columns = (1..).zip(["id", "part", "value"]).map(|(id, name)| Column::new(id, name, ColumnType::Long));
    let schema = Arc::new(TableSchema { columns: columns.collect(), identity, unique: Vec::new() });
    let cluster_by = cluster_by.iter().map(ToString::to_string).collect();
    TableSpec {
        schema,
        layout: Layout { partition_by: partition_by.map(|by| by.parse().unwrap()), cluster_by, ..Layout::default() },
    }
}

pub fn by_id() -> Identity {
    Identity::Key(vec![ColumnId(1)])
}

pub fn keyed_spec() -> TableSpec {
    spec(by_id(), Some("part"), &["id"])
}

pub fn batch(rows: &[Row]) -> RecordBatch {
    let column = |at: usize| Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row[at]))) as _;
    RecordBatch::try_new(keyed_spec().schema.arrow(), (0..3).map(column).collect()).unwrap()
}

pub fn keys(ids: &[i64]) -> Vec<Key> {
    keys_of(&[Arc::new(Int64Array::from(ids.to_vec()))]).unwrap()
}

pub fn rows_of(batch: &RecordBatch) -> Vec<Row> {
    let row = |row| std::array::from_fn(|at| batch.column(at).as_primitive::<Int64Type>().value(row));
    (0..batch.num_rows()).map(row).collect()
}

pub fn sorted_rows(batches: Result<Batches>) -> Vec<Row> {
    let mut rows: Vec<_> = batches.unwrap().flat_map(|batch| rows_of(&batch.unwrap())).collect();
    rows.sort_unstable();
    rows
}

pub fn files_under(folder: &Path) -> BTreeSet<PathBuf> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { [path].into() }).collect()
}

pub fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !is_so() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A warehouse with its lease.
pub struct Site {
    pub warehouse: Warehouse,
    pub lease: Arc<Lease>,
    pub folder: TempDir,
}

pub fn warehouse_in(folder: &Path, pipeline: &str, settings: &str) -> Warehouse {
    let config = alluvia_yaml::from_str(&format!("location: ./warehouse\n{settings}")).unwrap();
    Warehouse::new(&config, folder, pipeline).unwrap()
}

impl Site {
    pub fn new(settings: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let warehouse = warehouse_in(folder.path(), "shop", settings);
        Self { lease: warehouse.try_lease("test").unwrap().unwrap().into(), warehouse, folder }
    }

    /// The same warehouse under other settings. It must have no writer.
    pub fn restart(self, settings: &str) -> Self {
        drop(self.lease);
        let warehouse = warehouse_in(self.folder.path(), "shop", settings);
        Self { lease: warehouse.try_lease("test").unwrap().unwrap().into(), warehouse, folder: self.folder }
    }

    pub fn cache(&self) -> PathBuf {
        self.folder.path().join("cache")
    }

    pub fn table_folder(&self) -> PathBuf {
        self.warehouse.root().join("t")
    }

    pub fn sink(&self) -> Sink {
        Sink::open(self.lease.clone(), &self.cache(), 128 << 10).unwrap()
    }

    /// With so little memory that everything spills.
    pub fn open(&self) -> Writer {
        Writer::open(&self.sink(), 128 << 10, |_| true).unwrap()
    }

    /// A writer that has published the table `t` with these rows.
    pub fn with_table(&self, spec: TableSpec, rows: &[Row]) -> Writer {
        let mut writer = self.open();
        writer.create(TABLE, "t", spec).unwrap();
        writer.promote(TABLE).unwrap();
        writer.change(rows, &[]).commit();
        writer
    }

    pub fn view(&self) -> TableView {
        self.warehouse.checkpoint().unwrap().unwrap().table("t").unwrap()
    }

    pub fn published(&self) -> Vec<Row> {
        sorted_rows(self.view().scan(&[0, 1, 2]))
    }

    /// Those of the current snapshot.
    pub fn data_files(&self) -> BTreeSet<String> {
        self.view().files().unwrap().iter().map(|file| file.path().to_owned()).collect()
    }

    pub fn metadata_location(&self) -> String {
        self.pointers().remove("t").unwrap()
    }

    pub fn pointers(&self) -> Pointers {
        self.warehouse.create_catalog().unwrap().view().unwrap().pointers(&Pointers::new()).unwrap()
    }

    pub fn metadata(&self) -> TableMetadata {
        TableMetadata::read(&self.metadata_location()).unwrap()
    }

    pub fn in_catalog(&self, sql: &str) {
        rusqlite::Connection::open(self.warehouse.place.catalog_path()).unwrap().execute_batch(sql).unwrap();
    }
}

impl Writer {
    pub fn change(&mut self, upserts: &[Row], deleted_ids: &[i64]) -> &mut Self {
        self.apply(Delta::new(TABLE, batch(upserts), keys(deleted_ids))).unwrap();
        self
    }

    pub fn seal(&mut self, state: Value) -> Result<tokio::sync::oneshot::Receiver<Result<()>>> {
        let cut = self.cut();
        self.sink().accept(cut)?;
        self.sink().seal(StateChange { root: state, ..StateChange::default() })
    }

    pub fn try_commit(&mut self, state: Value) -> Result<()> {
        self.seal(state)?.blocking_recv().unwrap()
    }

    pub fn commit(&mut self) {
        self.try_commit(json!(null)).unwrap();
    }

    pub fn staged(&self) -> Vec<Row> {
        sorted_rows(self.scan(TABLE, &[0, 1, 2]))
    }

    /// Runs the optimizer to the end of its work.
    pub fn optimize(&mut self, effort: Effort) {
        self.sink().set_effort(effort);
        wait_until("the optimizer is done", || {
            if self.has_changes() || self.sink().has_changes() {
                self.commit();
            }
            !self.sink().is_optimizing()
        });
        assert_eq!(self.sink().take_optimizer_failure(), None);
        self.sink().set_effort(Effort::Off);
    }
}
