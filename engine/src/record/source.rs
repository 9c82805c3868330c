//! The record of one source and its tables. Its lane alone changes it.

use std::collections::{BTreeMap, BTreeSet};

use alluvia_model::{
    Cause, Claim, Error, ErrorKind, Micros, Position, Result, SharedMap, Source, SourceTable, Standing, TableId,
    TableRef,
};
use serde::{Deserialize, Serialize};

use super::table::ReplicaRecord;
use crate::config::{PipelineConfig, SourceConfig};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceRecord {
    /// The name by which the source knows the pipeline, if not the pipeline's own. It outlasts a rename of the source.
    pub client: Option<String>,
    /// Until a new source has said which database it is: the name of the record that it holds, or its own if it holds none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub former_name: Option<String>,
    pub claim: Option<Claim>,
    pub position: Option<Position>,
    /// The position as the source's own tools write it.
    pub position_text: Option<String>,
    /// The live tables held every change committed before this time.
    pub complete_at: Option<Micros>,
    pub paused_at: Option<Micros>,
    /// An earlier release wrote it, and this one has yet to catch up with the log and so to see what that got wrong.
    pub is_upgrading: bool,
    pub replicas: SharedMap<TableId, ReplicaRecord>,
    /// By label, the tables whose source is now stored under another. One goes on if it is named again.
    pub retired: SharedMap<String, ReplicaRecord>,
    /// Names in `exclude_tables` that were once seen to exist, and so are no typing mistakes.
    pub known_exclusions: BTreeSet<String>,
    /// By incarnation, the source tables that the file excludes or hides values of, to know them after a rename.
    pub hidden_tables: SharedMap<String, String>,
    /// The source tables that were taken for copies of such a table, each with that table's name.
    pub lookalikes: SharedMap<String, String>,
}

impl SourceRecord {
    pub fn client<'a>(&'a self, config: &'a PipelineConfig) -> &'a str {
        self.client.as_deref().unwrap_or(&config.name)
    }

    pub fn is_unidentified(&self) -> bool {
        self.former_name.is_some()
    }

    /// The pause of a record that may be another source's is not yet this one's.
    pub fn is_paused(&self) -> bool {
        self.paused_at.is_some() && !self.is_unidentified()
    }

    pub fn has_claim_of(&self, other: &Self) -> bool {
        self.client == other.client && self.claim == other.claim
    }

    /// Whether its claim is on this source.
    pub async fn is_of(&self, source: &dyn Source) -> Result<bool> {
        match source.standing(self.claim.as_ref(), self.position.as_ref()).await {
            Ok(standing) => Ok(!matches!(standing, Standing::Foreign { .. })),
            Err(error) if error.kind == ErrorKind::Transient => Err(error),
            // The claim is another connector's, unless the source refuses everything.
            Err(_) => source.describe().await.map(|_| false),
        }
    }

    /// `None` if the log goes on from the position, or else the claim under which to start it anew, and why.
    pub async fn standing(
        &self,
        source: &dyn Source,
        file: &SourceConfig,
        may_adopt: bool,
    ) -> Result<Option<(Claim, Cause)>> {
        match source.standing(self.claim.as_ref(), self.position.as_ref()).await? {
            Standing::Continues => Ok(None),
            Standing::Restart { claim, cause } => Ok(Some((claim, cause))),
            Standing::Foreign { claim, cause } if may_adopt => Ok(Some((claim, cause))),
            Standing::Foreign { cause, .. } => Err(Error::caused(ErrorKind::Fatal, cause).remedy(if file.is_named {
                let name = &file.name;
                format!("check `sources.{name}`; if it is to replace its tables, stop the daemon and run `alluvia reload FILE --all --source {name}`")
            } else {
                "check the file's `source`; if this source is to replace the warehouse's tables, run `alluvia reload FILE --all`".to_owned()
            })),
        }
    }

    pub fn by_source_name(&self) -> BTreeMap<&str, &ReplicaRecord> {
        self.replicas.values().map(|replica| (replica.source_name.as_str(), replica)).collect()
    }

    /// Those that have something in the warehouse, the retired ones too.
    pub fn stored(&self) -> impl Iterator<Item = &ReplicaRecord> {
        self.replicas.values().chain(self.retired.values()).filter(|replica| !replica.stored().is_empty())
    }

    /// The record whose rows are stored in this place.
    pub fn holder_of(&self, label: &str) -> Option<&ReplicaRecord> {
        self.stored().find(|replica| label.starts_with(&replica.target) && replica.label() == label)
    }

    pub fn take_holder(&mut self, label: &str) -> Option<ReplicaRecord> {
        let id = self.holder_of(label)?.lifecycle.id;
        self.replicas.remove(&id).or_else(|| self.retired.remove(label))
    }

    pub fn owns(&self, id: TableId) -> bool {
        self.replicas.contains_key(&id)
            || self.replicas.values().chain(self.retired.values()).any(|replica| replica.owns(id))
    }

    /// Forgets the generations that the warehouse no longer has, as when a table took the name of a stopped one. With
    /// `earlier`, which must miss none, it looks only at the tables that differ from it.
    pub fn forget_missing(&mut self, earlier: Option<&Self>, is_stored: &dyn Fn(TableRef) -> bool) {
        let none = Self::default();
        let earlier = earlier.unwrap_or(&none);
        forget_in(&mut self.replicas, &earlier.replicas, is_stored);
        for label in forget_in(&mut self.retired, &earlier.retired, is_stored) {
            if self.retired.get(&label).is_some_and(|replica| replica.stored().is_empty()) {
                self.retired.remove(&label);
            }
        }
    }

    /// The record has no enum's labels, and that of the first release has no source types at all. A source that
    /// `is_sampled` describes a table by a few of its records, so a table that has source types knows better.
    pub fn recall_source_types(&mut self, described: &[SourceTable], is_sampled: bool) {
        let described: BTreeMap<_, _> = described.iter().map(|it| (&it.name, it)).collect();
        for replica in self.replicas.values_mut().filter(|it| !is_sampled || it.lineage.lacks_source_types()) {
            for source in replica.source.iter_mut().chain(replica.copy.iter_mut().map(|copy| &mut copy.source)) {
                if let Some(now) = described.get(&source.name) {
                    source.schema = source.schema.typed_as(&now.schema).into();
                }
            }
        }
    }
}

/// Gives the keys of those that it looked at. The ones that miss nothing stay shared.
fn forget_in<K: Ord + Clone>(
    replicas: &mut SharedMap<K, ReplicaRecord>,
    earlier: &SharedMap<K, ReplicaRecord>,
    is_stored: &dyn Fn(TableRef) -> bool,
) -> Vec<K> {
    let keys: Vec<K> = replicas.differences(earlier).into_iter().map(|it| it.key.clone()).collect();
    for key in &keys {
        if replicas.get(key).is_some_and(|replica| !replica.generations().all(is_stored)) {
            replicas.get_mut(key).into_iter().for_each(|replica| replica.forget_missing(is_stored));
        }
    }
    keys
}
