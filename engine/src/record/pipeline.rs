//! The record of a whole pipeline.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvia_iceberg::{Checkpoint, Warehouse};
use alluvia_model::{Error, Micros, Result, TableId, TableRef, TableState, edit_hint};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::revision::Revision;
use super::source::SourceRecord;
use super::table::{DerivedRecord, Lifecycle, ReplicaRecord};
use crate::config::{PipelineConfig, SourceConfig};
use crate::lifecycle::Phase;

/// Its clones share what grows with the tables, so copying one and comparing two cost what differs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// A random id of the commit's changes, by which the row store knows whether it is in step.
    pub epoch: u64,
    pub paused_at: Option<Micros>,
    /// The settings in force. Format 1 has none.
    #[serde(default)]
    pub revision: Option<Arc<Revision>>,
    pub last_table_id: u32,
    pub exceptions_generation: u32,
    /// By name. One that the file no longer has stays for as long as it has tables or a claim.
    pub sources: BTreeMap<String, SourceRecord>,
    pub derived: BTreeMap<String, DerivedRecord>,
}

/// One table of the warehouse, as `status` and the metrics show it.
pub struct Listed<'a> {
    pub name: String,
    /// Its own; or of a merged table, that of the member that most needs attention.
    pub lifecycle: &'a Lifecycle,
    /// With their sources' names. A derived table has none, and only a merged one has several.
    pub replicas: Vec<(&'a str, &'a ReplicaRecord)>,
}

impl Listed<'_> {
    pub fn is_merged(&self) -> bool {
        self.replicas.iter().any(|(_, replica)| !replica.origin.is_empty())
    }

    pub fn is_published(&self) -> bool {
        self.lifecycle.published.is_some()
            || self.replicas.iter().any(|(_, replica)| replica.lifecycle.published.is_some())
    }
}

impl Record {
    pub fn read(warehouse: &Warehouse) -> Result<Self> {
        Self::load(&warehouse.state()?, None)
    }

    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        Self::load(&checkpoint.state, None)
    }

    /// As [`Self::of`], at the cost of what has changed since an earlier checkpoint with its record.
    pub fn after(earlier: Option<(&Checkpoint, &Self)>, checkpoint: &Checkpoint) -> Result<Self> {
        Self::load(&checkpoint.state, earlier.map(|(checkpoint, record)| (record, &checkpoint.state)))
    }

    /// Puts a file's settings in force, or notes that this file has them too.
    pub fn adopt_settings(&mut self, config: &PipelineConfig) {
        self.revision = Some(Revision::after(self.revision.take().map(Arc::unwrap_or_clone), config).into());
    }

    pub fn exceptions(&self) -> TableRef {
        TableRef { id: TableId(0), generation: self.exceptions_generation }
    }

    /// The name by which a source knows the pipeline.
    pub fn client<'a>(&'a self, config: &'a PipelineConfig, source: &SourceConfig) -> &'a str {
        self.sources.get(&source.name).map_or(&config.name, |record| record.client(config))
    }

    pub fn replicas(&self) -> impl Iterator<Item = &ReplicaRecord> {
        self.sources.values().flat_map(|source| source.replicas.values())
    }

    /// The file's sources that have a record.
    pub fn sources_of<'a>(
        &'a self,
        config: &'a PipelineConfig,
    ) -> impl Iterator<Item = (&'a Arc<SourceConfig>, &'a SourceRecord)> {
        config.sources.iter().filter_map(|source| Some((source, self.sources.get(&source.name)?)))
    }

    pub fn replicas_of<'a>(
        &'a self,
        config: &'a PipelineConfig,
    ) -> impl Iterator<Item = (&'a Arc<SourceConfig>, &'a ReplicaRecord)> {
        self.sources_of(config)
            .flat_map(|(source, record)| record.replicas.values().map(move |replica| (source, replica)))
    }

    /// Forgets a member of a merged table, and has the derived tables that have its rows built again.
    pub fn take_stopped_member(&mut self, label: &str, now: Micros) -> Result<ReplicaRecord> {
        let members = self.sources.values().flat_map(SourceRecord::stored).filter(|it| !it.origin.is_empty());
        let (known, complete_at) = (members.map(ReplicaRecord::label).collect_vec(), self.complete_at());
        let found =
            self.sources.values_mut().find_map(|source| source.take_holder(label)).filter(|it| !it.origin.is_empty());
        let hint = || edit_hint(label, known.iter().map(String::as_str));
        let member =
            found.ok_or_else(|| Error::config(format!("no merged table has a member `{label}`")).remedy(hint()))?;
        if !matches!(member.lifecycle.phase, Phase::Stopped { .. }) {
            return Err(Error::fatal(format!("`{label}` is still replicated"))
                .remedy("take it out of the file, and run the pipeline once"));
        }
        let mut stale = Vec::from_iter(member.lifecycle.published());
        // A view may read a denormalized table.
        for _ in 0..2 {
            for (name, derived) in self.derived.iter_mut().filter(|(_, it)| it.lifecycle.phase.is_current()) {
                if derived.basis.take_if(|(_, inputs)| inputs.iter().any(|input| stale.contains(input))).is_some() {
                    derived.lifecycle.enter(name, Phase::FIRST_COPY, complete_at, now);
                    stale.extend(derived.lifecycle.published());
                }
            }
        }
        Ok(member)
    }

    /// Whether this is the generation of a copy that is under way.
    pub fn is_filling(&self, table: TableRef) -> bool {
        let mut replicas = self.sources.values().filter_map(|source| source.replicas.get(&table.id));
        replicas.any(|replica| replica.copy.as_ref().is_some_and(|copy| copy.generation == table.generation))
    }

    /// The live tables held every change committed before this time.
    pub fn complete_at(&self) -> Option<Micros> {
        let is_read =
            |source: &&SourceRecord| source.replicas.values().any(|replica| !replica.lifecycle.phase.is_skipped());
        let read = self.sources.values().filter(is_read).filter_map(|source| source.complete_at).min();
        read.or_else(|| self.sources.values().filter_map(|source| source.complete_at).max())
    }

    /// As the sources' own tools write them.
    pub fn position_text(&self, config: &PipelineConfig) -> Option<String> {
        let known =
            || self.sources_of(config).filter_map(|(source, record)| Some((source, record.position_text.as_ref()?)));
        let shown = |(source, text): (&Arc<SourceConfig>, &String)| {
            if source.is_named { format!("{} {text}", source.name) } else { text.clone() }
        };
        known().next().map(|_| known().map(shown).join(", "))
    }

    /// Since when the most stale table that anyone counts on has stood still, if any does.
    pub fn frozen_at(&self) -> Option<Micros> {
        self.lifecycles().filter_map(|(_, it)| it.stale_since().filter(|_| !it.phase.is_skipped())).min()
    }

    /// Of every replicated and derived table, with its warehouse name.
    pub fn lifecycles(&self) -> impl Iterator<Item = (&str, &Lifecycle)> {
        let replicas = self.replicas().map(|replica| (replica.target.as_str(), &replica.lifecycle));
        replicas.chain(self.derived.iter().map(|(name, derived)| (name.as_str(), &derived.lifecycle)))
    }

    /// Whether [`Self::listed`] has the same names with the same lifecycles as that of an earlier record.
    pub fn lists_the_same(&self, earlier: &Self) -> bool {
        let is_same = |now: &ReplicaRecord, then: &ReplicaRecord| {
            (&now.lifecycle, &now.origin, now.tables()) == (&then.lifecycle, &then.origin, then.tables())
        };
        let has_same = |(now, then): (&SourceRecord, &SourceRecord)| {
            let differences = now.replicas.differences(&then.replicas);
            differences.iter().all(|it| it.after.zip(it.before).is_some_and(|(now, then)| is_same(now, then)))
        };
        self.derived == earlier.derived
            && self.sources.keys().eq(earlier.sources.keys())
            && self.sources.values().zip(earlier.sources.values()).all(has_same)
    }

    /// In the order of their names. Change and history tables share their table's lifecycle. A name comes twice if a
    /// table cannot have it, and the one that has it then comes last.
    pub fn listed(&self) -> Vec<Listed<'_>> {
        let (mut listed, mut merged) = (Vec::new(), BTreeMap::<String, Vec<_>>::new());
        for (source, replica) in
            self.sources.iter().flat_map(|(name, it)| it.replicas.values().map(move |replica| (name.as_str(), replica)))
        {
            for (name, _) in replica.tables() {
                if replica.origin.is_empty() {
                    listed.push(Listed { name, lifecycle: &replica.lifecycle, replicas: vec![(source, replica)] });
                } else {
                    merged.entry(name).or_default().push((source, replica));
                }
            }
        }
        let need = |lifecycle @ Lifecycle { phase, .. }: &Lifecycle| {
            (
                matches!(phase.state(), TableState::Suspended(_)),
                !phase.is_skipped(),
                !phase.is_current(),
                lifecycle.is_behind(),
                phase.is_filling(),
            )
        };
        listed.extend(merged.into_iter().filter_map(|(name, replicas)| {
            let lifecycle = replicas.iter().map(|(_, replica)| &replica.lifecycle).max_by_key(|it| need(it))?;
            Some(Listed { name, lifecycle, replicas })
        }));
        listed.extend(self.derived.iter().map(|(name, it)| Listed {
            name: name.clone(),
            lifecycle: &it.lifecycle,
            replicas: Vec::new(),
        }));
        listed.sort_by_cached_key(|it| (it.name.clone(), it.lifecycle.phase.is_current(), it.is_published()));
        listed
    }
}
