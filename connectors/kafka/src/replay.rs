//! What a topic still has of a table that was built from it, and reading it again from where that table stopped.

use alluvia_connector_kit::json::Shape;
use alluvia_kafka_client::Topic;
use alluvia_model::{Bookmark, Cause, Error, ErrorKind, Identity, Result, SourceTable};

use crate::clock::now_millis;
use crate::decode::{Content, Parser, Record};
use crate::position::{ACCEPT_LOSS, Offsets, add_partitions};
use crate::read::{Reader, Span};
use crate::shared::Shared;

/// Nothing says which records of the other partitions came before it.
pub fn unordered_truncate(record: &Record) -> Error {
    let (partition, offset) = (record.partition, record.offset);
    Error::table(format!(
        "the topic has several partitions, and a truncate at offset {offset} of partition {partition}"
    ))
    .remedy(format!("delete the topic's records, {ACCEPT_LOSS}"))
}

/// Why a copy may lack what a table has. `lacks_values` says that some row's values are in no record that is left.
pub fn forgotten_since(shared: &Shared, earlier: &SourceTable, lacks_values: bool) -> Result<Option<Cause>> {
    let name = &*earlier.name;
    let needs_every_record = lacks_values || earlier.schema.identity == Identity::AppendOnly;
    let what = match shared.cluster.topics(&[name])?.get(name) {
        Some(topic) if topic.incarnation() == earlier.incarnation => {
            if !needs_every_record || shared.cluster.compaction(name)?.is_none() {
                return Ok(None);
            }
            format!("compaction may have removed records from {name} that the table was built from")
        }
        Some(topic) if earlier.incarnation.starts_with(&topic.id) => {
            format!("retention has removed records from {name} that the table was built from")
        }
        _ => format!("{name} is not the topic that the table was built from, but a later one of that name"),
    };
    Ok(Some(Cause::new(what, ACCEPT_LOSS)))
}

/// Skipped offsets are normal: transaction markers, and records that a later one replaced. But compaction also removes
/// a tombstone once it is old enough, and then nothing tells of that delete.
pub fn may_have_missed_deletes(shared: &Shared, topic: &str, reader: &mut Reader) -> Result<bool> {
    let Some(since_millis) = reader.take_gap() else { return Ok(false) };
    let behind = now_millis().saturating_sub(since_millis);
    Ok(shared.cluster.compaction(topic)?.is_some_and(|compaction| behind > compaction.keeps_tombstones_ms))
}

/// Grows the table's columns just as the stream would, so that the same guards hold.
pub fn read_ahead(
    shared: &Shared,
    earlier: &SourceTable,
    from: &Bookmark,
    is_abandoned: impl Fn() -> bool,
) -> Result<Option<SourceTable>> {
    let (name, mut offsets) = (&*earlier.name, Offsets::of(from)?);
    let topic = shared.cluster.topics(&[name])?.into_values().next();
    let Some(Topic { starts, ends, .. }) = topic.filter(|topic| topic.id == offsets.id) else { return Ok(None) };
    add_partitions(&mut offsets.cursors, ends.len());
    if offsets.cursors.iter().zip(&starts).any(|(cursor, start)| cursor.offset < *start) {
        return Ok(None);
    }
    let mut spans = Span::from_cursors(&offsets.cursors, &starts, &ends);
    spans.retain(|span| span.from.offset < span.end);

    let (mut shape, mut parser) = (Shape::new(shared.rules(name)?, earlier.schema.clone()), Parser::new(shared.format));
    let memory_bytes = shared.host.prefetch_bytes / 8;
    let readers = if spans.is_empty() { Vec::new() } else { Reader::open(shared, &[(name, spans)], memory_bytes)? };
    for mut reader in readers {
        loop {
            let step = match reader.next(&is_abandoned) {
                _ if is_abandoned() => return Ok(None),
                Ok(Some(step)) => step,
                Ok(None) => break,
                // Retention came in between.
                Err(error) if error.kind == ErrorKind::Recopy => return Ok(None),
                Err(error) => return Err(error),
            };
            for record in step.left.iter().chain([&step.record]) {
                match parser.parse(record, record.old_key()) {
                    // The stream reports the records that cannot be read.
                    Ok(Content::Change(message)) => shape.take(&message, |_, _| Ok(()))?.unwrap_or_default(),
                    Ok(Content::Truncate(_)) if ends.len() > 1 => return Err(unordered_truncate(record)),
                    Ok(Content::Truncate(_)) | Err(_) => {}
                }
            }
        }
        if earlier.schema.identity != Identity::AppendOnly && may_have_missed_deletes(shared, name, &mut reader)? {
            return Ok(None);
        }
    }
    Ok(Some(SourceTable { schema: shape.completed().schema().clone(), ..earlier.clone() }))
}
