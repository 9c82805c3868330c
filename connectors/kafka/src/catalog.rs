//! Topics as tables.
//!
//! A topic has no catalog, so its columns come from its first and last records. Whoever reads on and meets more
//! adds them to the schema cache, and the next copy starts with them.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvia_connector_kit::json::{Flaw, Shape};
use alluvia_kafka_client::Topic;
use alluvia_model::{Cause, Error, ErrorKind, Finding, Identity, Micros, Result, Shapeless, SourceTable, TableSchema};
use itertools::Itertools;

use crate::decode::{Content, Parser};
use crate::position::Fingerprint;
use crate::read::{Reader, Span};
use crate::schema_cache::Known;
use crate::shared::Shared;

/// So many records are read from each end of each partition.
const SAMPLED_RECORDS: i64 = 200;
/// So many offsets are enough to get past the markers of transactions.
const LAST_RECORDS: i64 = 8;
const TOPICS_AT_ONCE: usize = 32;

struct Sample<'a> {
    name: &'a str,
    topic: &'a Topic,
    shape: Shape,
    /// Some record had no schema.
    is_inferred: bool,
    flaw: Option<Flaw>,
    obstacle: Option<Cause>,
}

/// Every topic. Only those that the file asks for are looked into.
pub fn describe(shared: &Shared) -> Result<Vec<SourceTable>> {
    let names = shared.cluster.topic_names()?;
    let (wanted, others): (Vec<_>, Vec<_>) =
        names.iter().map(String::as_str).partition(|name| (shared.host.tables)(name).is_some());
    let mut tables = tables(shared, &shared.cluster.topics(&wanted)?)?;
    let unwanted = |name| shapeless(name, Shapeless::Awaited, Cause::plain("the file does not ask for it"));
    tables.extend(others.into_iter().map(unwanted));
    Ok(tables)
}

pub fn tables(shared: &Shared, topics: &BTreeMap<String, Topic>) -> Result<Vec<SourceTable>> {
    let (mut tables, mut samples) = (Vec::new(), Vec::new());
    for (name, topic) in topics {
        match shared.schemas.get(name, topic) {
            Some(known) => tables.push(table(shared, name, topic, known)),
            None => {
                let shape = Shape::empty(shared.rules(name)?);
                samples.push(Sample { name, topic, shape, is_inferred: false, flaw: None, obstacle: None });
            }
        }
    }
    for samples in samples.chunks_mut(TOPICS_AT_ONCE) {
        read_samples(shared, samples, |start, end| (start, end.min(start + SAMPLED_RECORDS)))?;
        read_samples(shared, samples, |start, end| ((start + SAMPLED_RECORDS).max(end - SAMPLED_RECORDS), end))?;
    }
    for sample in samples {
        let (name, topic, known) = (sample.name, sample.topic, sample.conclude());
        shared.schemas.insert(name, known.clone());
        tables.push(table(shared, name, topic, known));
    }
    Ok(tables)
}

/// The newest timestamp of a record. The stream sees new records, so a topic's last ones are read here only once.
pub fn newest_time(shared: &Shared) -> Result<Option<Micros>> {
    let mut sampled = shared.clock.sampled.lock();
    let reached = shared.reached.borrow().clone();
    let mut names = match reached {
        Some(reached) => reached?.topics.keys().cloned().collect(),
        None => shared.cluster.topic_names()?,
    };
    names.retain(|name| !sampled.contains(name) && (shared.host.tables)(name).is_some());
    let topics = shared.cluster.topics(&names.iter().map(String::as_str).collect_vec())?;
    read_ends(shared, &topics)?;
    sampled.extend(names);
    Ok(shared.clock.passed())
}

/// Reads the last records of each topic, and gives the very last of each partition that has one.
pub fn read_ends<'a>(
    shared: &Shared,
    topics: &'a BTreeMap<String, Topic>,
) -> Result<BTreeMap<(&'a str, usize), Fingerprint>> {
    let ends = topics.iter().map(|(name, Topic { starts, ends, .. })| {
        let from = starts.iter().zip(ends).map(|(start, end)| (end - LAST_RECORDS).max(*start));
        (name.as_str(), Span::between(from, ends.iter().copied()))
    });
    let mut lasts = BTreeMap::new();
    for ends in ends.filter(|(_, spans)| !spans.is_empty()).collect_vec().chunks(TOPICS_AT_ONCE) {
        for ((name, spans), mut reader) in ends.iter().zip(Reader::open(shared, ends, shared.host.prefetch_bytes / 8)?)
        {
            // The stream reports why a topic cannot be read.
            while let Ok(Some(_)) = reader.next(|| false) {}
            let cursors = spans.iter().zip(reader.cursors());
            lasts.extend(cursors.filter_map(|(span, cursor)| Some(((*name, span.partition), cursor.last?))));
        }
    }
    Ok(lasts)
}

/// Whether Kafka Connect, or another tool, keeps its own state in a topic of this name.
pub fn is_of_a_tool(name: &str) -> bool {
    let is_connects = |word| name.contains("connect") && !name.contains('.') && name.ends_with(word);
    name.starts_with('_') || ["configs", "offsets", "status", "statuses"].into_iter().any(is_connects)
}

/// Warns of the topics of keyed rows that are not compacted.
pub fn retention(shared: &Shared, tables: &[SourceTable]) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for SourceTable { name, .. } in tables.iter().filter(|table| matches!(table.schema.identity, Identity::Key(_))) {
        if shared.cluster.compaction(name)?.is_none() {
            findings.push(Finding::warning(
                format!("{name} is not compacted, so its table cannot be copied again once records have expired"),
                format!(
                    "kafka-configs.sh --bootstrap-server HOST:PORT --alter --topic {name} --add-config cleanup.policy=compact"
                ),
            ));
        }
    }
    Ok(findings)
}

fn table(shared: &Shared, name: &str, topic: &Topic, known: Known) -> SourceTable {
    let (schema, mut warnings) = match known {
        Known::Table { schema, warnings, .. } => (schema, warnings),
        Known::Shapeless(_, why, cause) => return shapeless(name, why, cause),
    };
    if topic.starts.iter().any(|start| *start > 0) {
        warnings.push(format!("{name} has lost its oldest records, so rows that only they had are not in the table"));
    }
    let has_no_key = shared.format.is_debezium() && schema.identity == Identity::AppendOnly;
    let unfit_for_updates = has_no_key.then(|| {
        let what = format!("the records of {name} have no key, so a change that comes twice cannot be told from two");
        Cause::new(what, "name its columns under `key`, or set `append_only: true`")
    });
    let estimated_rows = topic.starts.iter().zip(&topic.ends).map(|(start, end)| end.abs_diff(*start)).sum::<u64>();
    SourceTable {
        name: name.to_owned(),
        default_target: default_target(name),
        incarnation: topic.incarnation(),
        estimated_rows,
        estimated_bytes: estimated_rows.saturating_mul(schema.columns.len() as u64 * 16),
        schema,
        unfit: None,
        shapeless: None,
        unfit_for_updates,
        warnings,
    }
}

fn default_target(topic: &str) -> String {
    topic.rsplit('.').next().unwrap_or(topic).to_owned()
}

fn shapeless(name: &str, why: Shapeless, cause: Cause) -> SourceTable {
    SourceTable {
        name: name.to_owned(),
        default_target: default_target(name),
        incarnation: String::new(),
        schema: Arc::new(TableSchema { columns: Vec::new(), identity: Identity::AppendOnly, unique: Vec::new() }),
        estimated_rows: 0,
        estimated_bytes: 0,
        unfit: Some(cause),
        shapeless: Some(why),
        unfit_for_updates: None,
        warnings: Vec::new(),
    }
}

fn read_samples(shared: &Shared, samples: &mut [Sample<'_>], part: fn(i64, i64) -> (i64, i64)) -> Result<()> {
    let spans = |sample: &Sample<'_>| {
        let parts = sample.topic.starts.iter().zip(&sample.topic.ends).map(|(start, end)| part(*start, *end));
        Span::between(parts.clone().map(|(start, _)| start), parts.map(|(_, end)| end))
    };
    let topics = samples.iter().map(|sample| (sample.name, spans(sample))).collect_vec();
    if topics.iter().all(|(_, spans)| spans.is_empty()) {
        return Ok(());
    }
    let mut readers = Reader::open(shared, &topics, shared.host.prefetch_bytes / 8)?;
    for (sample, reader) in samples.iter_mut().zip(&mut readers).filter(|(sample, _)| sample.obstacle.is_none()) {
        match sample.read(shared, reader).map_err(|error| error.within(sample.name)) {
            Err(error) if error.kind == ErrorKind::Table => sample.obstacle = Some(error.cause),
            // Retention came in between.
            Err(error) if error.kind == ErrorKind::Recopy => {
                return Err(Error::caused(ErrorKind::Transient, error.cause));
            }
            result => result?,
        }
    }
    Ok(())
}

impl Sample<'_> {
    fn read(&mut self, shared: &Shared, reader: &mut Reader) -> Result<()> {
        let mut parser = Parser::new(shared.format);
        while let Some(step) = reader.next(|| false)? {
            match parser.parse(&step.record, None) {
                Ok(Content::Change(message)) => {
                    self.is_inferred |= message.lacks_schema();
                    self.flaw = self.shape.take(&message, |_, _| Ok(()))?.err().or(self.flaw);
                }
                Ok(Content::Truncate(_)) => {}
                Err(flaw) => self.flaw = Some(flaw),
            }
        }
        Ok(())
    }

    fn conclude(self) -> Known {
        let (name, shape) = (self.name, self.shape.completed());
        let cause = match (self.obstacle, self.flaw) {
            (Some(obstacle), _) => obstacle,
            (None, Some(flaw)) if self.shape.schema().columns.is_empty() => Cause::new(
                format!("none of the first and last records of {name} can be read as a row: {flaw}"),
                "check `source.format`, and the table's `key`",
            ),
            _ if shape.schema().columns.is_empty() => {
                let cause = Cause::plain(format!("{name} has no row yet to show its columns"));
                return Known::Shapeless(self.topic.clone(), Shapeless::Awaited, cause);
            }
            _ => {
                let inferred = shape.open_columns().map(|column| format!("{} {}", column.name, column.kind)).join(", ");
                let warning = format!(
                    "{name} has records with no schema, so these types are inferred: {inferred}. Decimals, dates, \
                     times and bytes stay as the records spell them, unless `types` names them"
                );
                let warnings = (self.is_inferred && !inferred.is_empty()).then_some(warning).into_iter().collect();
                return Known::Table { topic_id: self.topic.id.clone(), schema: shape.schema().clone(), warnings };
            }
        };
        Known::Shapeless(self.topic.clone(), Shapeless::Unreadable, cause)
    }
}
