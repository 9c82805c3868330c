//! Taking a merged table apart into its members, when a sink opens.
//!
//! A file's name says which member wrote it. Another engine's compaction leaves files with no such name, and with rows
//! of several members. Those rows are written again, each into a file of the member that has its origin.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use alluvia_model::{Error, ErrorKind, Result, TableId};
use arrow::array::{AsArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, take_record_batch};
use itertools::Itertools;

use super::Recovered;
use crate::member::{MemberRecord, member_of};
use crate::names::Folder;
use crate::row_lineage::keeping_lineage;
use crate::shape::Shape;
use crate::storage;
use crate::version::Version;
use crate::write::{Destination, Loader};

type Parts = BTreeMap<TableId, Version>;

/// A merged table's members, or else the table itself.
pub fn recover(
    members: &[MemberRecord],
    found: Recovered,
    folder: &Folder,
    memory_bytes: usize,
) -> Result<Vec<Recovered>> {
    let Some(whole) = found.visible.as_ref().filter(|_| !members.is_empty()) else { return Ok(vec![found]) };
    let empty = |member: &MemberRecord| Ok((member.table.id, Version::empty(member.shape()?)));
    let mut parts: Parts = members.iter().map(empty).collect::<Result<_>>()?;
    let mut foreign = Version::empty(whole.shape.clone());
    for (id, live) in &whole.files {
        let owner = member_of(live.file.location()).and_then(|member| parts.get_mut(&member));
        owner.unwrap_or(&mut foreign).files.insert(*id, live.clone());
    }
    let damage = match share_out(&foreign, members, &mut parts, folder, memory_bytes) {
        Err(error) if error.kind == ErrorKind::Recopy => {
            parts.values_mut().for_each(|part| part.files.clear());
            Some(error)
        }
        shared => shared.map(|()| found.damage)?,
    };
    let lost = || storage::damaged(&found.name, "the files of this origin were lost");
    let recovered = |member: &MemberRecord| Recovered {
        table: member.table,
        name: found.name.clone(),
        last_field_id: found.last_field_id,
        visible: parts.remove(&member.table.id).map(Arc::new),
        progress: None,
        awaits_conversion: false,
        union: Some(whole.shape.clone()),
        is_rewritten: !foreign.files.is_empty() && damage.is_none(),
        damage: damage.clone().or_else(|| member.is_lost.then(lost)),
    };
    Ok(members.iter().map(recovered).collect())
}

fn share_out(
    foreign: &Version,
    members: &[MemberRecord],
    parts: &mut Parts,
    folder: &Folder,
    memory_bytes: usize,
) -> Result<()> {
    let Some(first) = foreign.files.values().next() else { return Ok(()) };
    let (union, mut loaders) = (&foreign.shape, BTreeMap::new());
    let owners: HashMap<_, _> = members
        .iter()
        .map(|member| {
            (
                member
                    .spec
                    .layout
                    .origin
                    .iter()
                    .map(|(name, value)| (name.as_str(), value.as_str()))
                    .sorted()
                    .collect_vec(),
                member.table,
            )
        })
        .collect();
    let names = owners.keys().flatten().map(|(name, _)| *name).sorted().dedup().collect_vec();
    for rows in foreign.scan_to_move(false) {
        let rows = rows?;
        let columns = names.iter().filter_map(|name| Some((*name, rows.column_by_name(name)?.as_string_opt::<i32>()?)));
        let mut values = columns.map(|(name, texts)| (name, texts.iter())).collect_vec();
        let origin =
            |row| (values.iter_mut().filter_map(|(name, texts)| Some((*name, texts.next()??))).collect_vec(), row);
        for (origin, picks) in (0..rows.num_rows() as u32).map(origin).into_group_map() {
            let unowned = || storage::damaged(first.file.location(), "it has rows of an origin that its table has not");
            let table = *owners.get(&origin).ok_or_else(unowned)?;
            let shape = parts[&table.id].shape.clone();
            let own = take_record_batch(&rows, &UInt32Array::from(picks))?;
            let own = keeping_lineage(&own, |rows| as_member(rows, union, &shape))?;
            let new = || {
                let mut folder = folder.clone();
                folder.member = Some(table.id);
                let destination = Destination { folder, shape, index: None };
                Loader::new(table, destination, memory_bytes / members.len())
            };
            loaders.entry(table.id).or_insert_with(new).push(own)?;
        }
    }
    for (id, loader) in loaders {
        let loaded = loader.finish()?;
        parts.entry(id).and_modify(|part| part.add(&loaded.written.files));
    }
    Ok(())
}

/// Some of a merged table's rows with one member's columns. They came from that member, so they fit its types.
fn as_member(rows: &RecordBatch, union: &Shape, member: &Shape) -> Result<RecordBatch> {
    let columns = member.field_ids.iter().zip(member.arrow.fields()).map(|(id, field)| {
        let at = union
            .field_ids
            .iter()
            .position(|other| other == id)
            .ok_or_else(|| Error::bug("a member's field is not in its table"))?;
        Ok(cast(rows.column(at), field.data_type())?)
    });
    Ok(RecordBatch::try_new(member.spec.schema.arrow(), columns.collect::<Result<_>>()?)?)
}
