//! Fits the layout of a Relation message to a table's present columns.
//!
//! The message has no column numbers, and names prove nothing, since they can be swapped. But columns keep their
//! order, and new ones go last. So where columns were only added or only dropped, their count tells which they are.
//! Where they were both, a row that has them all tells as much. Otherwise the table needs a copy, and until then names
//! will do: an event needs only to have each value under the name that it had.

use alluvia_model::{ColumnId, Identity};
use itertools::Itertools;

use super::drift;
use super::follower::Follower;
use crate::catalog::Fingerprint;
use crate::decode::pgoutput::{Relation, RelationColumn};

pub struct Mapping {
    /// How many cells a tuple has.
    pub width: usize,
    /// One for each of the table's columns.
    pub origins: Vec<Origin>,
}

pub enum Origin {
    Cell(usize),
    /// The row is older than the column, and reads this in it.
    Default(Option<String>),
    /// The log leaves it out.
    Generated,
}

impl Mapping {
    /// For a layout that is exactly the fingerprint's, which needs no look at the catalog.
    pub fn exact(follower: &Follower, relation: &Relation) -> Option<Self> {
        let mapping = Self::fit(follower, relation).filter(|_| follower.window.is_none())?;
        let is_same = follower.fingerprint.columns().zip(&mapping.origins).all(|((column, stamp), origin)| {
            let Origin::Cell(at) = origin else { return matches!(origin, Origin::Generated) };
            let sent = &relation.columns[*at];
            (&sent.name, sent.modifier) == (&column.name, stamp.modifier)
        });
        is_same.then_some(mapping)
    }

    /// For any layout from the start of the follower's window up to its fingerprint. `None` if it cannot be told.
    pub fn fit(follower: &Follower, relation: &Relation) -> Option<Self> {
        let now = &follower.fingerprint;
        let then = follower.window.as_ref().map_or(now, |window| &window.start);
        let ids = match (follower.is_loose(), follower.is_ambiguous()) {
            (true, _) => None,
            (false, true) => ids_around_backfill(follower, relation),
            (false, false) => column_ids(then, now, relation, is_aligned(follower, relation)),
        }?;
        let type_in =
            |fingerprint: &Fingerprint, id| Some(fingerprint.stamps[fingerprint.schema.index_of(id)?].type_oid);
        let is_known = |(id, column): (&ColumnId, &RelationColumn)| {
            [type_in(then, *id), type_in(now, *id)].contains(&Some(column.type_oid))
        };
        if !ids.iter().zip(&relation.columns).all(is_known) {
            return None;
        }
        Self::of(follower, relation, &ids.into_iter().map(Some).collect_vec())
    }

    /// As [`Self::fit`], for a table that needs a copy anyway. The caller sees to the columns' types.
    pub fn loose(follower: &Follower, relation: &Relation) -> Option<Self> {
        let then = follower.window.as_ref().map_or(&follower.fingerprint, |window| &window.start);
        let can_count = follower.ending.is_none() && !drift::hides_columns(then, &follower.fingerprint);
        let ids =
            match column_ids(then, follower.shape(), relation, is_aligned(follower, relation)).filter(|_| can_count) {
                Some(ids) => ids.into_iter().map(Some).collect(),
                None => ids_by_name(then, follower.shape(), relation)?,
            };
        Self::of(follower, relation, &ids)
    }

    /// `None` if the log does not identify the rows as the follower does.
    fn of(follower: &Follower, relation: &Relation, ids: &[Option<ColumnId>]) -> Option<Self> {
        let now = &follower.fingerprint;
        let sent = || ids.iter().copied().zip(&relation.columns);
        // Under the root's name, the flags are the root's and say nothing of what its leaves log.
        let logs_identity = follower.append_only
            || now.via_root
            || relation.logs_whole_rows
            || matches!(&now.schema.identity, Identity::Key(key)
                if key.iter().all(|part| sent().any(|(id, column)| id == Some(*part) && column.identifies)));
        let origin = |id: ColumnId| match ids.iter().position(|sent| *sent == Some(id)) {
            Some(at) => Origin::Cell(at),
            None if !now.is_logged(id) || !follower.shape().is_logged(id) => Origin::Generated,
            None => Origin::Default(follower.window.as_ref().and_then(|window| window.defaults.get(&id)).cloned()),
        };
        let origins = now.schema.columns.iter().map(|column| origin(column.id)).collect();
        logs_identity.then_some(Self { width: ids.len(), origins })
    }
}

fn is_aligned(follower: &Follower, relation: &Relation) -> bool {
    follower.part(relation.oid).is_none_or(|part| part.is_aligned)
}

/// Which column each cell is.
fn column_ids(then: &Fingerprint, now: &Fingerprint, relation: &Relation, is_aligned: bool) -> Option<Vec<ColumnId>> {
    let [first, last] = [then, now].map(|fingerprint| fingerprint.logged().collect_vec());
    let (count, at_first, at_last) = (relation.columns.len(), first.len(), last.len());
    let columns = if (at_first.min(at_last)..=at_last).contains(&count) {
        &last[..count]
    } else if count == at_first {
        &first[..]
    } else {
        return None;
    };
    if is_aligned {
        return Some(columns.iter().map(|column| column.id).collect());
    }
    relation.columns.iter().map(|sent| Some(columns.iter().find(|column| column.name == sent.name)?.id)).collect()
}

/// Which column each cell is, by whether the row comes before or after one that has the old and the new columns alike.
fn ids_around_backfill(follower: &Follower, relation: &Relation) -> Option<Vec<ColumnId>> {
    let ((widest, has_come), count) = (follower.widest_layout()?, relation.columns.len());
    let (then, now) = (&follower.start().schema.columns, &follower.fingerprint.schema.columns);
    if has_come && count < widest.len() {
        return (count == now.len()).then(|| now.iter().map(|column| column.id).collect());
    }
    // If none comes after all, the table is copied. That would not mend the events of a table that keeps them.
    let may_come = follower.usage.needs_only_rows
        && count >= then.len()
        && then.iter().zip(&relation.columns).all(|(column, sent)| column.name == sent.name);
    Some(widest.get(..count)?.iter().map(|column| column.id).collect()).filter(|_| count == widest.len() || may_come)
}

/// Which column each cell is, by the names in either fingerprint. A column that came and went between them has none.
fn ids_by_name(then: &Fingerprint, now: &Fingerprint, relation: &Relation) -> Option<Vec<Option<ColumnId>>> {
    let id_in = |fingerprint: &Fingerprint, name: &str| {
        Some(fingerprint.schema.columns[fingerprint.schema.index_named(name)?].id)
    };
    let lasting = || now.logged().map(|column| column.id).filter(|id| then.is_logged(*id));
    let is_aligned =
        [then, now].iter().all(|fingerprint| fingerprint.part(relation.oid).is_none_or(|part| part.is_aligned));
    let reading = |first: &Fingerprint, second: &Fingerprint| {
        let ids = relation.columns.iter().map(|sent| id_in(first, &sent.name).or_else(|| id_in(second, &sent.name)));
        Some(ids.collect_vec()).filter(|ids| {
            let known = || ids.iter().flatten();
            known().all_unique() && (!is_aligned || known().is_sorted()) && lasting().all(|id| ids.contains(&Some(id)))
        })
    };
    match (reading(now, then), reading(then, now)) {
        (Some(new), Some(old)) => {
            let place = |ids: &[Option<ColumnId>], id| ids.iter().position(|sent| *sent == Some(id));
            lasting().all(|id| place(&new, id) == place(&old, id)).then_some(new)
        }
        (new, old) => new.or(old),
    }
}
