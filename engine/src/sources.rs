//! Holding the record's sources against the file's, which may have renamed, added or removed some.
//!
//! A source is known by its name. One that the record lacks takes over the record of one that the file lacks if it is
//! the same database, so that renaming a source, or moving from `source` to `sources`, copies nothing again. If it
//! does not answer, it holds that record without running, so that the other sources need not wait, and is asked again.

use std::path::Path;
use std::time::Duration;

use alluvia_model::{Cause, Error, ErrorKind, Result, Standing};
use futures::future::join_all;
use itertools::Itertools;

use crate::config::{PipelineConfig, SourceConfig};
use crate::record::{Record, ReplicaRecord, SourceRecord};
use crate::runtime::Runtime;
use crate::selection::{Described, select_all};

/// How long the other sources wait for one that does not answer.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub fn silence() -> Error {
    Error::transient(format!("it has not answered in {} seconds", ANSWER_TIMEOUT.as_secs()))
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
        let mut renamed = Vec::new();
        let unconfirmed = record.sources.extract_if(.., |_, own| own.former_name.is_some()).collect_vec();
        record
            .sources
            .extend(unconfirmed.into_iter().map(|(name, mut own)| (own.former_name.take().unwrap_or(name), own)));
        for source in
            self.config.sources.iter().filter(|source| !record.sources.contains_key(&source.name)).collect_vec()
        {
            let former = self.former_name(source, record).await.map_err(|error| source.blame(error))?;
            let own = former.and_then(|(name, has_answered)| {
                renamed.extend(has_answered.then(|| (source.name.clone(), name.clone())));
                let own = record.sources.remove(&name)?;
                Some(SourceRecord { former_name: (!has_answered).then_some(name), ..own })
            });
            let own = own.unwrap_or_else(|| self.new_record(source, record));
            record.sources.insert(source.name.clone(), own);
        }
        let removed = Cause::plain("its source is no longer in the pipeline file; the warehouse keeps its last rows");
        for (_, source) in record.sources.iter_mut().filter(|(name, _)| self.config.source(name).is_none()) {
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

    /// With whether the source has said so.
    async fn former_name(&self, source: &SourceConfig, record: &Record) -> Result<Option<(String, bool)>> {
        let is_alone = self.config.sources.len() == 1;
        let tables_in = |file: &SourceConfig, former: &SourceRecord| {
            former.replicas.values().filter(|it| file.entry(&it.source_name).is_some()).count()
        };
        for (name, former) in
            record.sources.iter().filter(|(name, it)| self.config.source(name).is_none() && it.claim.is_some())
        {
            // Two sources may be one server, and the record goes to the one that has more of its tables.
            let rivals = self
                .config
                .sources
                .iter()
                .map(|other| &**other)
                .filter(|other| !record.sources.contains_key(&other.name));
            let mut rivals = rivals.filter(|other| tables_in(other, former) > tables_in(source, former)).collect_vec();
            rivals.push(source);
            for candidate in rivals {
                let opened =
                    self.runtime.open_source(self.config, candidate, former.client(self.config), self.scratch)?;
                let asked = opened.standing(former.claim.as_ref(), former.position.as_ref());
                let answer =
                    if is_alone { Some(asked.await) } else { self.runtime.timeout(ANSWER_TIMEOUT, asked).await };
                match answer.unwrap_or_else(|| Err(silence())) {
                    Ok(Standing::Continues | Standing::Restart { .. }) if candidate.name == source.name => {
                        return Ok(Some((name.clone(), true)));
                    }
                    Ok(Standing::Continues | Standing::Restart { .. }) => break,
                    Err(error) if error.kind == ErrorKind::Transient && candidate.name == source.name => {
                        return if is_alone { Err(error) } else { Ok(Some((name.clone(), false))) };
                    }
                    // The claim may be another connector's.
                    Ok(Standing::Foreign { .. }) | Err(_) => {}
                }
            }
        }
        Ok(None)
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
        let heirs = select_all(config, described, record).into_iter().filter(|it| it.obstacle.is_none());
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
