//! What each table hides now that it once showed.
//!
//! It is judged by the published columns and not by the file, since an edit shows only when its reload has ended. A
//! denormalized table or a view hides what its inputs do, once it has been built from them as they are now.

use std::collections::BTreeMap;

use alluvia_iceberg::Checkpoint;
use alluvia_iceberg::follow::row_key;
use alluvia_model::TableRef;
use alluvia_target::Hidden;

use crate::config::PipelineConfig;
use crate::record::{Listed, Record, ReplicaRecord};

/// By name. A table that is stopped, or is being built, is left out.
pub fn by_table(config: &PipelineConfig, record: &Record, checkpoint: &Checkpoint) -> BTreeMap<String, Hidden> {
    let (mut named, mut inputs) = (BTreeMap::new(), BTreeMap::<TableRef, Hidden>::new());
    let replicated = record.listed().into_iter().filter(|table| table.lifecycle.is_shown_current());
    for Listed { name, replicas, .. } in replicated.filter(|table| !table.replicas.is_empty()) {
        let own = |replica: &ReplicaRecord| replica.tables().into_iter().find(|(known, _)| *known == name)?.1;
        let members = replicas.iter().filter_map(|(_, replica)| Some((*replica, own(replica)?)));
        let members = members.map(|(replica, table)| Some((table, of_replica(replica, (&name, table), checkpoint)?)));
        let Some(members) = members.collect::<Option<Vec<_>>>().filter(|members| !members.is_empty()) else { continue };
        named.insert(name, together(&members.iter().map(|(_, hidden)| hidden).collect::<Vec<_>>(), false));
        inputs.extend(members);
    }
    let retired = record.sources.values().flat_map(|source| source.retired.values());
    let retired: Vec<_> = retired.map(|replica| replica.lifecycle.id).collect();
    let is_view = |name: &str| config.materialized_views.named(name).is_some();
    // A view may read a denormalized table, and nothing reads a view.
    let (views, joins): (Vec<_>, Vec<_>) = record.derived.iter().partition(|(name, _)| is_view(name));
    for (name, derived) in joins.into_iter().chain(views).filter(|(_, derived)| derived.lifecycle.phase.is_current()) {
        let Some((table, (_, basis))) = derived.lifecycle.published().zip(derived.basis.as_ref()) else { continue };
        // A member that is no longer followed hides nothing anew.
        let basis = basis.iter().filter(|input| !retired.contains(&input.id));
        let Some(parts) = basis.map(|input| inputs.get(input)).collect::<Option<Vec<_>>>() else { continue };
        // A view may group by any column.
        let hidden = together(&parts, is_view(name));
        inputs.insert(table, hidden.clone());
        named.insert(name.clone(), hidden);
    }
    named
}

fn together(parts: &[&Hidden], may_be_in_key: bool) -> Hidden {
    Hidden {
        columns: parts.iter().flat_map(|part| part.columns.iter().copied()).collect(),
        may_be_in_key: may_be_in_key || parts.iter().any(|part| part.may_be_in_key),
    }
}

fn of_replica(replica: &ReplicaRecord, (name, table): (&str, TableRef), checkpoint: &Checkpoint) -> Option<Hidden> {
    let (schema, lineage) = (&checkpoint.member_spec(name, table.id)?.schema, &replica.lineage);
    let withdrawn = lineage.withdrawn(replica.source.as_ref()?, schema);
    Some(Hidden {
        columns: withdrawn.into_iter().map(|column| (replica.lifecycle.id, column)).collect(),
        may_be_in_key: row_key(schema).into_iter().flatten().any(|at| lineage.is_masked(schema.columns[at].id)),
    })
}
