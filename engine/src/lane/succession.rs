//! Which record a source table gets. A record goes with its place in the warehouse, as the stored rows and their past do.

use std::collections::{BTreeMap, BTreeSet};

use alluvia_model::{Error, Micros, Result, SourceTable, TableId};

use crate::config::SourceConfig;
use crate::record::{Lifecycle, ReplicaRecord, SourceRecord};
use crate::selection::Candidate;

/// The stored tables that have lost their source, each with the source table that the file now stores in its place.
pub fn heirs<'a, 'b>(
    file: &SourceConfig,
    candidates: &'a [Candidate<'b>],
    record: &SourceRecord,
) -> Vec<(&'a Candidate<'b>, TableId)> {
    let wanted: BTreeSet<_> = candidates.iter().map(|it| (it.source.name.as_str(), it.target.as_str())).collect();
    let stored = || record.replicas.values().filter(|it| !it.stored().is_empty());
    let kept = stored().filter(|it| wanted.contains(&(it.source_name.as_str(), it.target.as_str())));
    let kept: BTreeSet<_> = kept.map(ReplicaRecord::label).collect();
    let all = stored().chain(record.retired.values()).map(ReplicaRecord::label);
    let mut free: BTreeSet<_> = all.filter(|label| !kept.contains(label)).collect();

    let known: BTreeSet<_> = stored().map(|it| (&it.source_name, &it.target)).collect();
    let members = stored().filter(|it| !it.origin.is_empty() && free.contains(&it.label()));
    let members: BTreeMap<_, _> =
        members.filter_map(|it| Some(((&it.target, &it.source.as_ref()?.incarnation), it))).collect();

    let heir = |candidate: &'a Candidate<'b>| {
        let (source, label) = (candidate.source, candidate.label());
        // A member that is renamed has another origin, and would otherwise have its rows there under both.
        let renamed = || {
            let is_new = !kept.contains(&label) && !known.contains(&(&source.name, &candidate.target));
            let is_new = is_new && !candidate.entry.settings.origin.is_empty();
            members.get(&(&candidate.target, &source.incarnation)).copied().filter(|_| is_new)
        };
        let holder = free.get(&label).and_then(|label| record.holder_of(label)).or_else(renamed)?;
        let is_heir = !candidate.entry.settings.by_pattern || has_given_up_its_place(file, holder, source);
        (is_heir && free.remove(&holder.label())).then_some((candidate, holder.lifecycle.id))
    };
    candidates.iter().filter(|it| it.obstacle.is_none()).filter_map(heir).collect()
}

/// A table that the file still wants may be gone for a moment only, as during a restore. But a member gives way even
/// then, since a new one with its origin could only stand beside it.
fn has_given_up_its_place(file: &SourceConfig, holder: &ReplicaRecord, to: &SourceTable) -> bool {
    let may_return = holder.source_name != to.name && file.entry(&holder.source_name).is_some();
    !may_return || holder.is_handed_over || !holder.origin.is_empty() || is_renamed(holder, to)
}

fn is_renamed(holder: &ReplicaRecord, source: &SourceTable) -> bool {
    holder.source.as_ref().is_some_and(|it| it.incarnation == source.incarnation)
}

/// Gives a stored table its new source. `earlier` is the record that this source table had so far. Returns the name of
/// the former source table, and whether the new one is the same table.
pub fn inherit(
    record: &mut SourceRecord,
    (id, label): (TableId, &str),
    source: &SourceTable,
    earlier: Option<ReplicaRecord>,
) -> Result<(String, bool)> {
    record.replicas.extend(record.retired.remove(label).map(|retired| (id, retired)));
    let replica = record.replicas.get_mut(&id).ok_or_else(|| Error::bug(format!("`{label}` has no record")))?;
    let is_renamed = !std::mem::take(&mut replica.is_handed_over) && is_renamed(replica, source);
    if let Some(later) = earlier.filter(|it| it.resume.is_some() && it.source_name == replica.source_name) {
        // A change of `target` is undone, and the rows that were kept meanwhile are the newer ones.
        (replica.resume, replica.source, replica.lineage) = (later.resume, later.source, later.lineage);
        replica.divergence = None;
    }
    Ok((std::mem::replace(&mut replica.source_name, source.name.clone()), is_renamed))
}

/// `earlier` is the table's record under its former `target`.
pub fn new_replica(
    id: TableId,
    candidate: &Candidate<'_>,
    earlier: Option<ReplicaRecord>,
    now: Micros,
) -> ReplicaRecord {
    let mut replica = ReplicaRecord::new(Lifecycle::new(id, now), &candidate.source.name, &candidate.target);
    (replica.signature, replica.origin) = (candidate.entry.signature(), candidate.entry.settings.origin.clone());
    if let Some(earlier) = earlier {
        replica.lineage = earlier.lineage;
        replica.source = earlier.source.filter(|_| earlier.resume.is_some());
        replica.resume = earlier.resume;
    }
    replica
}

/// The renamed tables that are replicated under their new names too, and so have their later past there.
pub fn followed_elsewhere(record: &SourceRecord) -> Vec<TableId> {
    let known = record.by_source_name();
    let has_moved = |replica: &&ReplicaRecord| {
        let other = replica.source.as_ref().and_then(|source| known.get(source.name.as_str()));
        other.is_some_and(|other| other.lifecycle.id != replica.lifecycle.id && other.lifecycle.phase.is_current())
    };
    record.replicas.values().filter(|it| it.is_following_apart()).filter(has_moved).map(|it| it.lifecycle.id).collect()
}
