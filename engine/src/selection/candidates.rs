//! The source tables that the file asks for, each with what stands in its way.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};

use alluvia_iceberg::check_table_name;
use alluvia_model::{Error, ErrorKind, Result, SourceTable};
use alluvia_pipeline::Lineage;

use super::lookalike::{self, Protected};
use super::owners::{Owner, Owners};
use crate::config::{Entry, PipelineConfig, SourceConfig};
use crate::record::{PerCompanion, Record, ReplicaRecord, SourceRecord, label};

/// By source, the tables that it has. One that does not answer is left out.
pub type Described = BTreeMap<String, Vec<SourceTable>>;

/// A source table that the file asks for.
pub struct Candidate<'a> {
    pub file: &'a SourceConfig,
    pub source: &'a SourceTable,
    pub entry: Entry<'a>,
    pub target: String,
    /// Why it cannot be replicated, whatever its transforms are.
    pub obstacle: Option<Error>,
    /// The obstacle is that it seems to be a copy of this table, whose values the file hides.
    pub original: Option<String>,
    /// The obstacle is that the file gives it a `target` that another table has, or that another source has the name, so it cannot just be skipped.
    pub shares_target: bool,
}

/// Puts each table as it was last followed in place of one that the source can no longer describe, as when all of a
/// topic's records have expired.
pub fn recall(described: &mut [SourceTable], record: &SourceRecord) {
    let known = record.by_source_name();
    for table in described.iter_mut().filter(|table| table.is_awaited()) {
        let replica = known.get(table.name.as_str()).filter(|replica| replica.resume.is_some());
        if let Some(source) = replica.and_then(|replica| replica.source.clone()).filter(|it| it.name == table.name) {
            *table = source;
        }
    }
}

/// Those of all the sources.
pub fn select_all<'a>(config: &'a PipelineConfig, described: &'a Described, record: &Record) -> Vec<Candidate<'a>> {
    let (mut owners, none) = (Owners::of(config, record), SourceRecord::default());
    let listed = config.sources.iter().filter_map(|file| Some((file, described.get(&file.name)?)));
    listed
        .flat_map(|(file, tables)| select(file, tables, record.sources.get(&file.name).unwrap_or(&none), &mut owners))
        .collect()
}

/// The tables that the file asks for of one source. Where two want one warehouse name, it stays with the table that has
/// it already, or else goes to one that the file names. `owners` has the names afterwards.
pub fn select<'a>(
    file: &'a SourceConfig,
    described: &'a [SourceTable],
    record: &SourceRecord,
    owners: &mut Owners,
) -> Vec<Candidate<'a>> {
    let candidate = |source: &'a SourceTable| {
        let entry = file.entry(&source.name)?;
        Some(Candidate {
            file,
            source,
            target: entry.target(source),
            entry,
            obstacle: None,
            original: None,
            shares_target: false,
        })
    };
    let mut candidates: Vec<Candidate<'a>> = described.iter().filter_map(candidate).collect();
    candidates.sort_by_key(|candidate| candidate.entry.settings.by_pattern);

    let wanted: HashSet<_> = candidates.iter().map(|it| (it.source.name.as_str(), it.target.as_str())).collect();
    owners.release(file);
    owners.add_holders(file, record, |replica| wanted.contains(&(&*replica.source_name, &*replica.target)));
    let (known, protected) = (record.by_source_name(), LazyCell::new(|| Protected::of(file, described, record)));
    for candidate in &mut candidates {
        let Candidate { source, entry, .. } = &*candidate;
        let replica = known.get(source.name.as_str()).copied();
        // The stream judges a table that it follows, as only it can tell when the name has passed to another.
        let is_followed = replica.is_some_and(|it| it.lifecycle.phase.is_current() || it.copy.is_some());
        let is_suspect = !is_followed && lookalike::is_suspect(source, entry, replica);
        let original = is_suspect.then(|| protected.original_of(source, entry, replica, false)).flatten();
        let fits = candidate.check_not_hidden(record);
        let fits = fits.and_then(|()| original.map_or(Ok(()), |original| Err(lookalike::refusal(source, original))));
        let is_stored = is_followed || replica.is_some_and(|it| it.lifecycle.published.is_some());
        let fits = fits.and_then(|()| if is_stored { Ok(()) } else { candidate.check_not_working(described) });
        candidate.original = original.map(str::to_owned);
        let taken = fits.and_then(|()| candidate.check_fit()).and_then(|()| candidate.take_names(owners));
        candidate.obstacle = taken.err().map(|error| error.at(candidate.entry.line));
    }
    // A table that is gone for a moment keeps its name from the other sources.
    let present: HashSet<_> = described.iter().map(|table| table.name.as_str()).collect();
    owners.add_holders(file, record, |replica| !present.contains(replica.source_name.as_str()));
    candidates
}

impl Candidate<'_> {
    fn check_fit(&self) -> Result<()> {
        let for_updates = self.source.unfit_for_updates.as_ref().filter(|_| !self.entry.settings.append_only());
        match self.source.unfit.as_ref().or(for_updates) {
            Some(cause) => Err(Error::caused(ErrorKind::Config, cause.clone())),
            None => Ok(()),
        }
    }

    /// A pattern must not copy a table twice more while an online schema change rewrites it.
    fn check_not_working(&self, described: &[SourceTable]) -> Result<()> {
        let original = self.file.connector.migrated_by(&self.source.name).filter(|_| self.entry.settings.by_pattern);
        let Some(original) = original.filter(|name| described.iter().any(|it| it.name == *name)) else { return Ok(()) };
        Err(Error::config(format!("{} looks like part of an online schema change of {original}", self.source.name))
            .remedy("name it in `tables` if you want it"))
    }

    /// A pattern must not publish, under a table's new name, what the file hides under its old one.
    fn check_not_hidden(&self, record: &SourceRecord) -> Result<()> {
        let Some(former) = record.hidden_tables.get(&self.source.incarnation) else { return Ok(()) };
        let differs = |was: Entry<'_>| was.hides_values() && was.settings.own != self.entry.settings.own;
        if *former == self.source.name
            || !self.entry.settings.by_pattern
            || !self.file.entry(former).is_none_or(differs)
        {
            return Ok(());
        }
        Err(Error::config(format!("{} was {former}, whose values the file hides", self.source.name))
            .remedy("name it in `tables`, with the settings that it should have, or in `exclude_tables`"))
    }

    /// Whether the pipeline does without it, rather than fail, if it has an obstacle.
    pub fn may_be_skipped(&self) -> bool {
        (self.entry.settings.by_pattern && !self.shares_target) || self.source.is_awaited()
    }

    /// Its place in the warehouse.
    pub fn label(&self) -> String {
        label(&self.target, &self.entry.settings.origin)
    }

    /// The record of this source table, if it has one.
    pub fn replica<'r>(&self, record: &'r Record) -> Option<&'r ReplicaRecord> {
        record.sources.get(&self.file.name)?.replicas.values().find(|replica| replica.source_name == self.source.name)
    }

    /// Its own record, or else the one that it would take over.
    pub fn earlier<'r>(&self, record: &'r Record) -> Option<&'r ReplicaRecord> {
        self.replica(record).or_else(|| record.sources.get(&self.file.name)?.holder_of(&self.label()))
    }

    pub fn lineage(&self, record: &Record) -> Lineage {
        self.earlier(record).map(|replica| replica.lineage.clone()).unwrap_or_default()
    }

    pub fn warehouse_names(&self) -> Vec<String> {
        let is_on = PerCompanion { changes: self.entry.settings.changes(), history: self.entry.settings.history() };
        let companions =
            PerCompanion::names(&self.target).zip(is_on).into_iter().filter_map(|(name, is_on)| is_on.then_some(name));
        std::iter::once(self.target.clone()).chain(companions).collect()
    }

    fn take_names(&mut self, owners: &mut Owners) -> Result<()> {
        let (line, names) = (self.entry.named_target.as_ref().map_or(0, |target| target.line), self.warehouse_names());
        let own = Owner::of(self.file, &self.source.name, &self.entry.settings.origin);
        for name in &names {
            check_table_name(name).map_err(|error| error.within(&own.name).at(line))?;
            let Some(rival) = owners.rival(name, &own) else { continue };
            let is_elsewhere = rival.source.is_some() && rival.source != own.source;
            self.shares_target = self.entry.named_target.is_some() || is_elsewhere;
            let remedy = match (own.origin.is_empty(), rival.origin.is_empty()) {
                (false, false) if own.origin == rival.origin => {
                    "both have the same `origin`; tell them apart in it with `{source}`, `{schema}` or `{table}`"
                }
                (false, _) | (_, false) if rival.source.is_some() => {
                    "to merge them, give both an `origin` with the same columns; or give one another `target`"
                }
                _ if is_elsewhere => {
                    "give it another name, as with `target: \"{source}_{table}\"`; or merge them with `origin: { shard: \"{source}\" }`"
                }
                _ if self.shares_target && self.entry.settings.by_pattern => {
                    "to merge them, add `origin: { tenant: \"{schema}\" }`; or put `{schema}` or `{table}` in `target`"
                }
                _ => "give it another name with `target`",
            };
            let what = format!("{} would be stored as `{name}`, a name that {} has", own.name, rival.name);
            return Err(Error::config(what).remedy(remedy).at(line));
        }
        names.into_iter().for_each(|name| owners.add(name, own.clone()));
        Ok(())
    }
}
