//! A warehouse in memory, and short ways to write tables and rows in tests.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use alluvia_model::{
    Batches, Column, ColumnId, ColumnType, Delta, Error, Fetched, Identity, Key, Located, Result, Secret, SourceTable,
    StoredRows, TableId, TableRef, TableSchema, TableStore,
};
use arrow::array::{Array, ArrayRef, RecordBatch, StringArray};
use arrow::compute::{cast, concat_batches};
use itertools::Itertools;
use serde::de::DeserializeOwned;

use crate::batch::batch_bytes;
use crate::batch::{batch_of, show_value};
use crate::config::TableConfig;
use crate::{Lineage, Origin, Placeholders, TablePlan, TableSettings};

pub const MASK_KEY: &str = "a key for tests";

/// Each value as text.
pub type Row = Vec<Option<String>>;

pub fn table_ref(id: u32) -> TableRef {
    TableRef { id: TableId(id), generation: 1 }
}

pub fn yaml<T: DeserializeOwned>(text: &str) -> T {
    alluvia_yaml::from_str(if text.is_empty() { "{}" } else { text }).unwrap()
}

/// A table whose key is its first `key` columns; with none, it is found by whole rows.
pub fn source(columns: &[(&str, ColumnType)], key: u32) -> SourceTable {
    let columns = (1..).zip(columns).map(|(id, (name, kind))| Column::new(id, *name, kind.clone())).collect();
    let ids = (1..=key).map(ColumnId).collect_vec();
    let (identity, unique) =
        if key == 0 { (Identity::WholeRow, vec![]) } else { (Identity::Key(ids.clone()), vec![ids]) };
    SourceTable {
        name: "public.t".to_owned(),
        default_target: "t".to_owned(),
        incarnation: "1".to_owned(),
        schema: Arc::new(TableSchema { columns, identity, unique }),
        estimated_rows: 0,
        estimated_bytes: 0,
        unfit: None,
        shapeless: None,
        unfit_for_updates: None,
        warnings: Vec::new(),
    }
}

pub fn altered(table: &SourceTable, alter: impl FnOnce(&mut TableSchema)) -> SourceTable {
    let mut table = table.clone();
    alter(Arc::make_mut(&mut table.schema));
    table
}

pub fn origin_of(own: &TableConfig, defaults: &TableConfig) -> Origin {
    Origin::of(own, defaults, &Placeholders { source: "shop", schema: "public", table: "t" })
}

pub fn compile_with(own: &str, defaults: &str, source: &SourceTable, lineage: &mut Lineage) -> Result<TablePlan> {
    let (own, defaults): (TableConfig, TableConfig) = (yaml(own), yaml(defaults));
    let mask_key = Located::from(Secret::new(MASK_KEY));
    let settings = TableSettings {
        own: &own,
        defaults: &defaults,
        by_pattern: false,
        mask_key: Some(&mask_key),
        repeats_inserts: false,
        origin: origin_of(&own, &defaults),
    };
    TablePlan::compile(&settings, source, lineage)
}

pub fn compile(own: &str, source: &SourceTable) -> Result<TablePlan> {
    compile_with(own, "", source, &mut Lineage::default())
}

/// Rows written as `1|text|NULL`.
pub fn rows(lines: &[&str]) -> Vec<Row> {
    lines.iter().map(|line| line.split('|').map(|it| (it != "NULL").then(|| it.to_owned())).collect()).collect()
}

pub fn batch(schema: &TableSchema, rows: &[Row]) -> RecordBatch {
    let column = |(at, column): (usize, &Column)| -> ArrayRef {
        cast(&rows.iter().map(|row| row[at].as_deref()).collect::<StringArray>(), &column.kind.arrow()).unwrap()
    };
    batch_of(schema, schema.columns.iter().enumerate().map(column).collect()).unwrap()
}

pub fn texts(rows: &RecordBatch) -> Vec<Row> {
    let row = |row| rows.columns().iter().map(|it| it.is_valid(row).then(|| show_value(it, row))).collect();
    (0..rows.num_rows()).map(row).collect()
}

#[derive(Clone, Default)]
pub struct MemoryStore {
    tables: HashMap<TableRef, Table>,
    /// How many rows and deletes each table has been sent.
    pub written: HashMap<TableRef, usize>,
    pub scans: std::cell::Cell<usize>,
    /// Every scan fails.
    pub is_damaged: bool,
    /// In place of the usual size of a piece.
    pub piece_bytes: Option<usize>,
    /// The most bytes that one fetch has given or one delta has had.
    pub largest_batch: std::cell::Cell<usize>,
}

#[derive(Clone)]
struct Table {
    schema: Arc<TableSchema>,
    rows: BTreeMap<Key, Vec<RecordBatch>>,
}

impl MemoryStore {
    pub fn create(&mut self, table: TableRef, schema: &Arc<TableSchema>) {
        self.tables.insert(table, Table { schema: schema.clone(), rows: BTreeMap::new() });
    }

    /// Sorted.
    pub fn rows(&self, table: TableRef) -> Vec<Row> {
        self.tables[&table].rows.values().flatten().flat_map(texts).sorted().collect()
    }

    pub fn batches(&self, table: TableRef) -> Vec<RecordBatch> {
        self.tables[&table].rows.values().flatten().cloned().collect()
    }
}

impl StoredRows for MemoryStore {
    fn contains(&self, table: TableRef, keys: &[Key]) -> Result<Vec<bool>> {
        Ok(keys.iter().map(|key| self.tables[&table].rows.get(key).is_some_and(|rows| !rows.is_empty())).collect())
    }

    fn fetch(&self, table: TableRef, keys: &[Key], columns: &[usize]) -> Result<Fetched> {
        assert!(keys.iter().all_unique() && columns.is_sorted());
        let table = &self.tables[&table];
        let found =
            (0..).zip(keys).flat_map(|(at, key)| table.rows.get(key).into_iter().flatten().map(move |row| (at, row)));
        // Backwards, as the order is no part of the contract.
        let (key_indices, rows): (Vec<u32>, Vec<_>) = found.collect_vec().into_iter().rev().unzip();
        Ok(Fetched { rows: concat_batches(&table.schema.arrow(), rows)?.project(columns)?, key_indices })
    }

    fn fetch_within(
        &self,
        table: TableRef,
        keys: &[Key],
        columns: &[usize],
        max_bytes: usize,
    ) -> Result<Option<Fetched>> {
        let fetched = Some(self.fetch(table, keys, columns)?).filter(|it| batch_bytes(&it.rows) <= max_bytes);
        Ok(fetched.inspect(|it| self.largest_batch.update(|most| most.max(batch_bytes(&it.rows)))))
    }

    fn piece_bytes(&self) -> usize {
        self.piece_bytes.unwrap_or(alluvia_model::MAX_PIECE_BYTES)
    }

    fn scan(&self, table: TableRef, columns: &[usize]) -> Result<Batches> {
        if self.is_damaged {
            return Err(Error::recopy("a file is damaged"));
        }
        self.scans.set(self.scans.get() + 1);
        let (schema, rows) = (self.tables[&table].schema.arrow(), self.batches(table));
        let batches = rows.rchunks(3).map(|rows| Ok(concat_batches(&schema, rows)?.project(columns)?));
        Ok(Box::new(batches.collect_vec().into_iter()))
    }
}

impl TableStore for MemoryStore {
    fn apply(&mut self, delta: Delta) -> Result<()> {
        self.largest_batch.update(|most| most.max(batch_bytes(&delta.upserts)));
        *self.written.entry(delta.table).or_default() += delta.upserts.num_rows() + delta.deletes.len();
        let table = self.tables.get_mut(&delta.table).unwrap();
        assert_eq!(delta.upserts.schema(), table.schema.arrow());
        let keys = table.schema.keys(&delta.upserts)?;
        assert!(delta.keys.is_none_or(|carried| carried == keys));
        match table.schema.identity {
            Identity::Key(_) => delta.deletes.iter().chain(&keys).for_each(|key| drop(table.rows.remove(key))),
            Identity::AppendOnly => assert!(delta.deletes.is_empty()),
            Identity::WholeRow => {
                for key in &delta.deletes {
                    table.rows.get_mut(key).and_then(Vec::pop).ok_or_else(|| Error::recopy("no such row"))?;
                }
            }
        }
        for (row, key) in keys.into_iter().enumerate() {
            table.rows.entry(key).or_default().push(delta.upserts.slice(row, 1));
        }
        Ok(())
    }

    fn truncate(&mut self, table: TableRef) -> Result<()> {
        self.tables.get_mut(&table).unwrap().rows.clear();
        Ok(())
    }
}
