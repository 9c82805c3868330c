//! Gathers one table's row messages into a batch of changes.

use std::sync::Arc;

use alluvia_connector_kit::ChangesBuilder;
use alluvia_model::{Changes, Error, Generator, Op, Operand, Result, TableRef, TableSchema};

use super::mapping::{Mapping, Origin};
use crate::catalog::Fingerprint;
use crate::decode::pgoutput::{Cell, Transaction, Tuples};
use crate::decode::{Codec, ColumnBuilder, Encoding, rows_builder};
use crate::generate;

pub struct Batch {
    /// Made for the first row, as most tables of a large source are quiet.
    changes: Option<Box<ChangesBuilder<ColumnBuilder>>>,
    schema: Arc<TableSchema>,
    /// One for each of the schema's columns.
    codecs: Vec<Codec>,
    /// The positions of the key's columns, or `None` where the whole row identifies it.
    key: Option<Vec<usize>>,
    generators: Vec<Arc<Generator>>,
}

/// One tuple of a message, seen as the table's columns.
struct Tuple<'a> {
    cells: &'a [Cell],
    message: &'a [u8],
    mapping: &'a Mapping,
}

impl<'a> Tuple<'a> {
    /// `None` for an unchanged TOAST value, and `Some(None)` for NULL.
    #[inline]
    fn value(&self, column: usize) -> Option<Option<&'a [u8]>> {
        match &self.mapping.origins[column] {
            Origin::Default(text) => Some(text.as_ref().map(String::as_bytes)),
            Origin::Generated => Some(None),
            Origin::Cell(at) => match *self.cells.get(*at)? {
                Cell::Null => Some(None),
                Cell::Unchanged => None,
                Cell::Text(start, end) => Some(Some(&self.message[start..end])),
            },
        }
    }
}

impl Batch {
    pub fn new(fingerprint: &Fingerprint) -> Self {
        Self {
            changes: None,
            schema: fingerprint.schema.clone(),
            codecs: fingerprint.stamps.iter().map(|stamp| stamp.codec).collect(),
            key: fingerprint.key(),
            generators: generate::generators(fingerprint),
        }
    }

    /// Takes the generators of a fingerprint that has the same columns.
    pub fn set_generators(&mut self, fingerprint: &Fingerprint) {
        self.generators = generate::generators(fingerprint);
    }

    pub fn bytes(&self) -> usize {
        self.changes.as_ref().map_or(0, |changes| changes.bytes())
    }

    pub fn is_empty(&self) -> bool {
        self.changes.as_ref().is_none_or(|changes| changes.list.is_empty())
    }

    /// Returns the changes, if there are any, and leaves the batch empty.
    pub fn finish(&mut self, table: TableRef) -> Result<Option<Changes>> {
        self.changes.as_mut().map_or(Ok(None), |changes| changes.finish(table))
    }

    /// After an error, the batch must be dropped.
    pub fn push(
        &mut self,
        op: Op,
        open: Transaction,
        message: &[u8],
        tuples: &Tuples,
        mapping: &Mapping,
    ) -> Result<()> {
        let [old, new] = [&tuples.old, &tuples.new].map(|cells| Tuple { cells, message, mapping });
        let has_old = !old.cells.is_empty();
        let row = if op == Op::Delete { &old } else { &new };
        if row.cells.len() != mapping.width || (has_old && old.cells.len() != mapping.width) {
            return Err(Error::recopy("the log has a row with other columns than it announced"));
        }
        if op != Op::Insert && !self.is_identified(&old, op) {
            return Err(unidentified());
        }
        let changes = self.changes.get_or_insert_with(|| {
            let rows = || rows_builder(&self.schema, self.codecs.iter().copied());
            Box::new(ChangesBuilder::new(self.schema.clone(), rows(), rows()))
        });
        // A default comes from the catalog, and is converted already.
        let encoding = |column: usize| match mapping.origins[column] {
            Origin::Cell(_) => &tuples.encoding,
            Origin::Default(_) | Origin::Generated => &Encoding::Utf8,
        };
        // The old tuple has an unchanged TOAST value under REPLICA IDENTITY FULL, or if it is part of the key.
        let value = |column| row.value(column).or_else(|| old.value(column).filter(Option::is_some));
        for column in 0..changes.rows.width() {
            let value = value(column);
            if value.is_none() && op != Op::Delete {
                if op == Op::Insert || self.key.as_ref().is_none_or(|key| key.contains(&column)) {
                    return Err(unidentified());
                }
                changes.list.mark_unchanged(column);
            }
            changes.rows.push(column, (value.flatten(), encoding(column)))?;
        }
        changes.rows.end_row();
        let is_changed = |column: &usize| new.value(*column).is_some_and(|value| Some(value) != old.value(*column));
        let has_old_row = op == Op::Update && has_old && self.key.as_ref().is_none_or(|key| key.iter().any(is_changed));
        if has_old_row {
            for column in 0..changes.rows.width() {
                changes.old_rows.push(column, (old.value(column).flatten(), encoding(column)))?;
            }
            changes.end_old_row();
        }
        let operand = |column: usize, value: Option<Option<&[u8]>>| match value {
            Some(Some(text)) => Operand::Text(encoding(column).decode(text)),
            Some(None) => Operand::Null,
            None => Operand::Unchanged,
        };
        // A key is never generated, and is all that counts of a row that is deleted or replaced.
        let is_wanted = |it: &&Arc<Generator>| {
            matches!(mapping.origins[it.column], Origin::Generated) && (op != Op::Delete || self.key.is_none())
        };
        for generator in self.generators.iter().filter(is_wanted) {
            let inputs = &generator.inputs;
            // If the key moves, a value that was looked up under the old one may have been missed.
            if !has_old_row && !inputs.is_empty() && inputs.iter().all(|input| value(*input).is_none()) {
                changes.list.mark_unchanged(generator.column);
                continue;
            }
            let operands = inputs.iter().chain(self.key.iter().flatten()).map(|at| operand(*at, value(*at)));
            changes.list.defer(generator.clone(), false, operands.collect());
            if has_old_row && self.key.is_none() {
                changes.list.defer(
                    generator.clone(),
                    true,
                    inputs.iter().map(|at| operand(*at, old.value(*at))).collect(),
                );
            }
        }
        changes.list.push(op, open.point, open.committed_at);
        Ok(())
    }

    fn is_identified(&self, old: &Tuple<'_>, op: Op) -> bool {
        match &self.key {
            Some(_) if old.cells.is_empty() => op == Op::Update,
            Some(key) => key.iter().all(|column| old.value(*column).flatten().is_some()),
            None => !old.cells.is_empty() && !old.cells.contains(&Cell::Unchanged),
        }
    }
}

fn unidentified() -> Error {
    Error::recopy("the log has a change that does not say which row it means")
}
