//! A checkpoint of the past, put together from the tables' snapshots.
//!
//! All snapshots of one commit have one time, so the tables' snapshots at any time belong to one checkpoint. But most
//! snapshots are thinned away, and the last one that a table still has before a time need not be the one that it had
//! then. It is known to be, if the next one that is left is its own successor, or if the time is one of the instants
//! that thinning keeps for every table. Only a time at which that holds for all tables is ever read.

use std::collections::BTreeSet;
use std::sync::Arc;

use alluvia_model::{Column, ColumnType, Error, Identity, Layout, Micros, Result, TableSchema, TableSpec};
use iceberg::spec::{PrimitiveType, Type};

use super::{Checkpoint, TableRecord, Unparsed};
use crate::commit::retention::instants;
use crate::defaults::Defaults;
use crate::format::{Snapshot, TableMetadata};
use crate::view::TableStats;
use crate::warehouse::Warehouse;

const SEQUENCE: &str = "alluvia.checkpoint";

/// The tables at some time. Its `state` is that of the present.
pub struct PastCheckpoint {
    pub checkpoint: Checkpoint,
    /// False if a later commit before that time has changed a table, and is no longer kept.
    pub is_exact: bool,
}

/// One table's kept snapshots, oldest first.
struct History<'a> {
    record: &'a TableRecord,
    metadata: TableMetadata,
    snapshots: Vec<Snapshot>,
}

impl Warehouse {
    /// The last checkpoint at or before this time that is still kept whole; `None` if there is none at all yet.
    pub fn checkpoint_at(&self, time: Micros) -> Result<Option<PastCheckpoint>> {
        // The checkpoint's time has the last word where this machine's clock would refuse what is there.
        let (present, now) = (self.checkpoint()?, alluvia_model::now());
        let committed_at = present.as_ref().map_or(now, |present| present.committed_at);
        if time > now.max(committed_at) {
            return Err(Error::config(format!("{} is in the future", time_text(time)))
                .remedy("give an earlier time; one with no zone is in UTC"));
        }
        let horizon = alluvia_model::earlier(now.min(committed_at), self.time_travel);
        if time < horizon {
            let what =
                format!("{} is past the time-travel window, which begins at {}", time_text(time), time_text(horizon));
            return Err(
                Error::config(what).remedy("give a later time; `warehouse.time_travel` sets the window from now on")
            );
        }
        present.map(|present| present.at(time.div_euclid(1000))).transpose()
    }
}

impl Checkpoint {
    fn at(&self, wanted_ms: i64) -> Result<PastCheckpoint> {
        // A table that cannot be read has no say in the time, and fails when it is used.
        let histories: Vec<_> = self.tables.values().map(|table| History::of(table)).collect();
        let readable = || histories.iter().flatten();
        let kept: BTreeSet<i64> = instants(self.committed_at / 1000).collect();
        let commits = || readable().flat_map(|history| &history.snapshots);
        let times: BTreeSet<i64> =
            commits().map(|it| it.timestamp_ms).chain(kept.iter().copied()).chain([wanted_ms]).collect();
        let is_whole = |time: &&i64| readable().all(|history| history.is_known_at(**time, kept.contains(*time)));
        let time_ms = times.range(..=wanted_ms).rev().find(is_whole).copied().unwrap_or(i64::MIN);

        let Some(last) =
            commits().filter(|it| it.timestamp_ms <= time_ms).max_by_key(|it| (it.timestamp_ms, count(it, SEQUENCE)))
        else {
            let oldest = commits().map(|it| it.timestamp_ms * 1000).min().unwrap_or(self.committed_at);
            return Err(Error::config(format!("the warehouse keeps nothing of {}", time_text(wanted_ms * 1000)))
                .remedy(format!("give a time after {}", time_text(oldest))));
        };
        let tables = self.tables.iter().zip(&histories).filter_map(|((name, present), history)| {
            let past =
                history.as_ref().map_err(Clone::clone).and_then(|history| history.table_at(time_ms)).transpose()?;
            Some((
                name.clone(),
                Arc::new(past.unwrap_or_else(|error| Unparsed::new(present.record.clone(), Err(error)))),
            ))
        });
        let (sequence, committed_at) = (count(last, SEQUENCE), last.timestamp_ms * 1000);
        let checkpoint =
            Self { sequence, committed_at, tables: tables.collect(), state: self.state.clone(), ..Self::default() };
        Ok(PastCheckpoint { checkpoint, is_exact: time_ms == wanted_ms })
    }
}

impl<'a> History<'a> {
    fn of(table: &'a Unparsed) -> Result<Self> {
        let metadata = TableMetadata::decode(&table.record.metadata, &table.metadata.clone()?)?;
        // Another engine's snapshot counts if it was ever current. A catalog may have cut the log's start off.
        let log = &metadata.snapshot_log;
        let was_current = |snapshot: &&Snapshot| {
            snapshot.summary.contains_key(SEQUENCE)
                || log.iter().any(|entry| entry.snapshot_id == snapshot.snapshot_id)
                || log.first().is_some_and(|first| snapshot.timestamp_ms < first.timestamp_ms)
        };
        let snapshots = metadata.snapshots.iter().filter(was_current).cloned().collect();
        Ok(Self { record: &table.record, metadata, snapshots })
    }

    /// The last snapshot up to a time, and the first after it.
    fn around(&self, time_ms: i64) -> (Option<&Snapshot>, Option<&Snapshot>) {
        let (before, after) = self.snapshots.split_at(self.snapshots.partition_point(|it| it.timestamp_ms <= time_ms));
        (before.last(), after.first())
    }

    fn is_known_at(&self, time_ms: i64, is_kept_instant: bool) -> bool {
        let (Some(before), Some(after)) = self.around(time_ms) else { return true };
        // A tag keeps a snapshot even after later ones have expired.
        after.parent_snapshot_id == Some(before.snapshot_id)
            || (is_kept_instant && !self.metadata.named_snapshots().contains(&before.snapshot_id))
    }

    /// `None` if the table did not exist yet.
    fn table_at(&self, time_ms: i64) -> Result<Option<Unparsed>> {
        let name = &self.record.name;
        let snapshot = match self.around(time_ms) {
            (Some(snapshot), _) => snapshot,
            (None, Some(oldest)) if oldest.sequence_number > 1 => {
                return Err(Error::config(format!("`{name}` no longer has its rows of that time"))
                    .remedy(format!("give a time after {}", time_text(oldest.timestamp_ms * 1000))));
            }
            (None, _) => return Ok(None),
        };
        let mut metadata = self.metadata.clone();
        metadata.current_schema_id = snapshot.schema_id.unwrap_or(metadata.current_schema_id);
        metadata.add_snapshot(snapshot.clone());

        let schema = metadata.current_schema().map(|schema| schema.unpack()).transpose().map_err(Error::bug)?;
        let fields = schema.as_ref().map(|schema| schema.as_struct().fields());
        let columns = fields.into_iter().flatten().map(|field| {
            Some((Column::new(field.id.cast_unsigned(), &field.name, column_type(&field.field_type)?), field.id))
        });
        let (columns, field_ids) = columns.collect::<Option<(Vec<_>, Vec<_>)>>().ok_or_else(|| {
            Error::config(format!("`{name}` then had a type that another engine gave it")).remedy("give a later time")
        })?;
        let defaults = schema.map(|it| Defaults::of(&it, |field| column_type(&field.field_type))).unwrap_or_default();
        let schema = Arc::new(TableSchema { columns, identity: Identity::AppendOnly, unique: Vec::new() });
        let partition_by = self.record.spec.layout.partition_by.clone().filter(|by| schema.resolve(&by.column).is_ok());
        let stats = TableStats {
            rows: count(snapshot, "total-records").saturating_sub(count(snapshot, "total-position-deletes")),
            data_files: count(snapshot, "total-data-files"),
            delete_files: count(snapshot, "total-delete-files"),
            bytes: count(snapshot, "total-files-size"),
            ..TableStats::default()
        };
        let spec = TableSpec { schema, layout: Layout { partition_by, ..Layout::default() } };
        let record = TableRecord {
            spec,
            field_ids,
            defaults,
            stats,
            snapshot_id: Some(snapshot.snapshot_id),
            ..self.record.clone()
        };
        Ok(Some(Unparsed::new(record, metadata.encode().map(Into::into))))
    }
}

fn count(snapshot: &Snapshot, name: &str) -> u64 {
    snapshot.summary.get(name).and_then(|count| count.parse().ok()).unwrap_or(0)
}

fn column_type(kind: &Type) -> Option<ColumnType> {
    Some(match kind {
        Type::Primitive(PrimitiveType::Boolean) => ColumnType::Boolean,
        Type::Primitive(PrimitiveType::Int) => ColumnType::Int,
        Type::Primitive(PrimitiveType::Long) => ColumnType::Long,
        Type::Primitive(PrimitiveType::Float) => ColumnType::Float,
        Type::Primitive(PrimitiveType::Double) => ColumnType::Double,
        Type::Primitive(PrimitiveType::Decimal { precision, scale }) => {
            ColumnType::Decimal { precision: (*precision).try_into().ok()?, scale: (*scale).try_into().ok()? }
        }
        Type::Primitive(PrimitiveType::Date) => ColumnType::Date,
        Type::Primitive(PrimitiveType::Timestamp) => ColumnType::Timestamp,
        Type::Primitive(PrimitiveType::Timestamptz) => ColumnType::TimestampTz,
        Type::Primitive(PrimitiveType::String) => ColumnType::Text,
        Type::Primitive(PrimitiveType::Binary) => ColumnType::Bytes,
        Type::List(list) => ColumnType::List(Box::new(column_type(&list.element_field.field_type)?)),
        Type::Struct(inner) => {
            let fields = inner.fields().iter().map(|field| Some((field.name.clone(), column_type(&field.field_type)?)));
            ColumnType::Struct(fields.collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

/// To the millisecond, which is how exact a checkpoint's time is.
pub fn time_text(time: Micros) -> String {
    arrow::temporal_conversions::timestamp_us_to_datetime(time)
        .map_or_else(|| time.to_string(), |time| time.format("%F %T%.3f UTC").to_string())
}

#[cfg(test)]
mod tests;
