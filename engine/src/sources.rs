//! Holding the record's sources against the file's, which may have renamed, added or removed some.
//!
//! A source is known by its name. One that the record lacks takes over the record of one that the file lacks if it is
//! the same database, so that renaming a source, or moving from `source` to `sources`, copies nothing again. One that
//! does not answer stays *unidentified*, so that the others need not wait: it does not run, holds a record that no other
//! source has shown to be its own, and is asked again.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use alluvia_model::{Cause, Error, Result, Source};
use futures::future::join_all;
use itertools::Itertools;

use crate::config::{PipelineConfig, SourceConfig};
use crate::record::{Record, ReplicaRecord, SourceRecord};
use crate::runtime::Runtime;
use crate::selection::{Described, select_all};

/// How long the other sources wait for one that does not answer.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether `source` is the one that `record` is of. Fails if it does not say so in time.
pub async fn identify(runtime: &Runtime, record: &SourceRecord, source: &dyn Source) -> Result<bool> {
    runtime.timeout(ANSWER_TIMEOUT, record.is_of(source)).await.unwrap_or_else(|| Err(silence()))
}

/// Logs the tables that following the file has stopped. A check follows it too, and must not say so.
pub fn log_skipped(before: &Record, after: &Record) {
    let skipped = |record: &Record| -> BTreeMap<_, _> {
        let stored =
            record.sources.values().flat_map(SourceRecord::stored).filter(|it| it.lifecycle.phase.is_skipped());
        stored
            .filter_map(|it| Some((it.lifecycle.id, (it.label(), it.lifecycle.phase.state().cause()?.clone()))))
            .collect()
    };
    let known = skipped(before);
    for (_, (table, cause)) in skipped(after).into_iter().filter(|(id, _)| !known.contains_key(id)) {
        tracing::warn!(table, "skipped: {cause}");
    }
}

pub fn silence() -> Error {
    Error::transient(format!("it has not answered in {} seconds", ANSWER_TIMEOUT.as_secs()))
}

/// A new source, and a record that is its own or may be.
struct Match {
    source: String,
    former: String,
    is_certain: bool,
}

impl Match {
    /// Whether neither has been given away.
    fn is_open(&self, record: &Record) -> bool {
        !record.sources.contains_key(&self.source) && record.sources.contains_key(&self.former)
    }

    /// Says whether the source has taken the record.
    fn hand_over(&self, record: &mut Record) -> bool {
        let Some(own) = self.is_open(record).then(|| record.sources.remove(&self.former)).flatten() else {
            return false;
        };
        let former_name = (!self.is_certain).then(|| self.former.clone());
        record.sources.insert(self.source.clone(), SourceRecord { former_name, ..own });
        true
    }
}

pub struct Sources<'a> {
    pub config: &'a PipelineConfig,
    pub runtime: &'a Runtime,
    pub scratch: &'a Path,
}

impl Sources<'_> {
    /// Gives each of the file's sources its record, and stops the tables of the others. Returns the sources that
    /// were found to be renamed, each with its former name.
    pub async fn adopt(&self, record: &mut Record) -> Result<Vec<(String, String)>> {
        let unidentified = record.sources.extract_if(.., |_, own| own.is_unidentified()).collect_vec();
        let held = unidentified.into_iter().filter(|(name, own)| own.former_name.as_ref() != Some(name));
        record.sources.extend(held.map(|(name, mut own)| (own.former_name.take().unwrap_or(name), own)));

        let new = self.config.sources.iter().filter(|it| !record.sources.contains_key(&it.name)).collect_vec();
        let (same, unknown): (Vec<_>, Vec<_>) = self.ask(&new, record).await?.into_iter().partition(|it| it.is_certain);
        let renamed = same.iter().filter(|it| it.hand_over(record)).map(|it| (it.source.clone(), it.former.clone()));
        let renamed = renamed.collect_vec();
        let unknown = unknown.into_iter().filter(|it| it.is_open(record)).collect_vec();
        unknown.iter().for_each(|it| _ = it.hand_over(record));
        for source in new {
            if !record.sources.contains_key(&source.name) {
                // The record that another one holds may yet be this one's.
                let former_name = unknown.iter().any(|it| it.source == source.name).then(|| source.name.clone());
                let own = SourceRecord { former_name, ..self.new_record(source, record) };
                record.sources.insert(source.name.clone(), own);
            }
        }

        let removed = Cause::plain("its source is no longer in the pipeline file; the warehouse keeps its last rows");
        let is_removed = |name: &str| self.config.source(name).is_none() && unknown.iter().all(|it| it.former != name);
        for (_, source) in record.sources.iter_mut().filter(|(name, _)| is_removed(name)) {
            source.replicas.retain(|_, replica| !replica.stored().is_empty());
            source
                .replicas
                .values_mut()
                .for_each(|replica| replica.abandon(removed.clone(), source.complete_at, self.runtime.now()));
        }
        record.sources.retain(|name, source| {
            self.config.source(name).is_some() || source.claim.is_some() || source.stored().next().is_some()
        });
        Ok(renamed)
    }

    fn new_record(&self, source: &SourceConfig, record: &Record) -> SourceRecord {
        let first = format!("{}_{}", self.config.name.value, source.name);
        let mut names = std::iter::once(first.clone()).chain((2..).map(|number| format!("{first}{number}")));
        let is_free = |name: &String| record.sources.values().all(|other| other.client(self.config) != name);
        let has_own = source.is_named || !is_free(&self.config.name.value);
        SourceRecord { client: names.find(is_free).filter(|_| has_own), ..SourceRecord::default() }
    }

    /// Asks each new source about each record that the file lacks. Two sources may be one server, so those that have more
    /// of a record's tables come first.
    async fn ask(&self, new: &[&Arc<SourceConfig>], record: &Record) -> Result<Vec<Match>> {
        let Self { config, runtime, scratch } = *self;
        let formers = record.sources.iter().filter(|(name, it)| config.source(name).is_none() && it.claim.is_some());
        let pairs = new.iter().cartesian_product(formers).sorted_by_cached_key(|(source, (_, former))| {
            Reverse(former.replicas.values().filter(|it| source.entry(&it.source_name).is_some()).count())
        });
        let asked = pairs.map(async |(source, (name, former))| {
            let opened = runtime.open_source(config, source, former.client(config), scratch);
            let opened = opened.map_err(|error| source.blame(error))?;
            let is_same = match config.sources.len() {
                1 => Some(former.is_of(&*opened).await.map_err(|error| source.blame(error))?),
                _ => identify(runtime, former, &*opened).await.ok(),
            };
            let found = Match { source: source.name.clone(), former: name.clone(), is_certain: is_same.is_some() };
            Ok((is_same != Some(false)).then_some(found))
        });
        join_all(asked).await.into_iter().flatten_ok().collect()
    }

    /// Gives each stored table that its own source no longer wants to the source that now stores a table in its place,
    /// so that its past goes on there. Lists the sources that `described` lacks, if that is needed and they answer.
    pub async fn pass_on(&self, record: &mut Record, described: &mut Described) {
        let config = self.config;
        let is_free = |name: &str, own: &SourceRecord, replica: &ReplicaRecord| {
            let is_wanted = config.source(name).is_some_and(|file| file.entry(&replica.source_name).is_some());
            !(is_wanted && own.replicas.contains_key(&replica.lifecycle.id))
                && config.sources.iter().any(|other| other.name != name)
        };
        let stored =
            record.sources.iter().flat_map(|(name, own)| own.stored().map(move |replica| (name, own, replica)));
        let free = stored.filter(|(name, own, replica)| is_free(name, own, replica));
        let free = free.map(|(name, _, replica)| (name.clone(), replica.label())).collect_vec();
        if free.is_empty() {
            return;
        }
        let unlisted = config.sources.iter().filter(|source| !described.contains_key(&source.name));
        let listed = join_all(unlisted.map(async |source| {
            let opened = self.runtime.open_source(config, source, record.client(config, source), self.scratch).ok()?;
            Some((source.name.clone(), self.runtime.timeout(ANSWER_TIMEOUT, opened.describe()).await?.ok()?))
        }));
        let listed = listed.await;
        described.extend(listed.into_iter().flatten());
        let is_identified = |name: &String| !record.sources.get(name).is_some_and(SourceRecord::is_unidentified);
        let heirs = select_all(config, described, record).into_iter();
        let heirs = heirs.filter(|it| it.obstacle.is_none() && is_identified(&it.file.name));
        let heirs = heirs.map(|it| (it.label(), it.file.name.clone())).collect_vec();
        for (from, label) in free {
            let Some((_, to)) = heirs.iter().find(|(wanted, to)| *wanted == label && *to != from) else { continue };
            let Some(own) = record.sources.get_mut(&from) else { continue };
            let Some(mut replica) = own.take_holder(&label) else { continue };
            replica.abandon(
                Cause::plain(format!("it is read from `{to}` from now on")),
                own.complete_at,
                self.runtime.now(),
            );
            // Its place in one log says nothing of another.
            (replica.resume, replica.source_name) = (None, format!("{} of {from}", replica.source_name));
            replica.is_handed_over = true;
            record.sources.entry(to.clone()).or_default().retired.insert(label, replica);
        }
    }
}
