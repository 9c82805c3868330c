//! Which followers a relation's rows go to, and how they fit each.

use std::collections::BTreeMap;

use alluvia_model::{Cause, LogPoint, Result, TableRef};

use super::follower::{Follower, ambiguous_rows, stray_rows};
use super::followers::Followers;
use super::mapping::{Mapping, Origin};
use super::watch::Watch;
use crate::connection::malformed;
use crate::decode::Codec;
use crate::decode::pgoutput::{Relation, Transaction};

#[derive(Default)]
pub struct Routes {
    by_relation: BTreeMap<u32, Route>,
    /// The relation of the last message, if that was a Relation.
    just_described: Option<u32>,
}

struct Route {
    relation: Relation,
    /// Its first row has been read.
    is_used: bool,
    binding: Option<Binding>,
}

struct Binding {
    /// Each follower's position in the list of followers.
    targets: Vec<(usize, Mapping)>,
    /// One of them [guards](Follower::guards) the relation.
    is_guarded: bool,
    layout_version: u64,
    /// Where another follower starts.
    until: Option<LogPoint>,
}

impl Routes {
    pub async fn learn(
        &mut self,
        relation: Relation,
        open: Transaction,
        followers: &mut Followers,
        watch: &mut Watch<'_>,
    ) -> Result<()> {
        let (oid, at) = (relation.oid, open.point);
        self.by_relation.insert(oid, Route { relation, is_used: false, binding: None });
        let Some(root) = self.just_described.replace(oid) else { return Ok(()) };
        // Before it logs a partition's rows under the root, pgoutput describes the root and then the partition. That
        // is the only trace of a partition which has come and gone since the last look.
        let lacking = |followers: &Followers| {
            followers.select(at, |it| {
                it.fingerprint.via_root && it.fingerprint.oid == root && oid != root && it.part(oid).is_none()
            })
        };
        if !lacking(followers).is_empty() {
            watch.cover(at, followers).await?;
            for table in lacking(followers) {
                followers.diverge(table, Cause::plain("a partition was detached or dropped")).await?;
            }
        } else if !followers.select(at, |it| it.fingerprint.via_root && it.fingerprint.oid == root).is_empty() {
            watch.see_received(followers).await?;
        }
        followers.admit_described(oid, open).await
    }

    pub fn end_description(&mut self) {
        self.just_described = None;
    }

    #[inline]
    pub fn is_bound(&mut self, relation: u32, at: LogPoint, followers: &Followers) -> bool {
        self.end_description();
        let binding = self.binding(relation);
        binding.is_some_and(|binding| {
            binding.layout_version == followers.layout_version() && binding.until.is_none_or(|until| at < until)
        })
    }

    #[inline]
    pub fn targets(&self, relation: u32) -> &[(usize, Mapping)] {
        self.binding(relation).map_or(&[], |binding| &binding.targets)
    }

    #[inline]
    pub fn is_guarded(&self, relation: u32) -> bool {
        self.binding(relation).is_some_and(|binding| binding.is_guarded)
    }

    pub async fn bind(
        &mut self,
        oid: u32,
        at: LogPoint,
        followers: &mut Followers,
        watch: &mut Watch<'_>,
    ) -> Result<()> {
        let route =
            self.by_relation.get_mut(&oid).ok_or_else(|| malformed("a row of a table that it has not described"))?;
        let relation = &route.relation;
        let is_new = !std::mem::replace(&mut route.is_used, true);
        // A leaf is described again when it is detached or attached, and a default when its bounds change.
        if is_new && !followers.select(at, |it| it.fingerprint.is_partitioned() && it.covers(oid)).is_empty() {
            watch.see_received(followers).await?;
        }
        let may_be_new_leaf = is_new && followers.may_lack_leaf(oid);
        // A generated column's new expression shows only in that the relation is described again.
        let is_inexact = |it: &Follower| {
            it.covers(oid) && (Mapping::exact(it, relation).is_none() || (is_new && it.has_generated()))
        };
        let may_not_fit = may_be_new_leaf || !followers.select(at, is_inexact).is_empty();
        if may_not_fit {
            watch.cover(at, followers).await?;
        }
        for table in followers.select(at, |it| it.covers(oid) && it.is_stray(oid)) {
            followers.stop_at(table, stray_rows(), at).await?;
        }
        for table in followers.select(at, |it| may_not_fit && it.covers(oid) && Mapping::fit(it, relation).is_none()) {
            fit_loosely(table, relation, at, followers, watch).await?;
        }
        let layout_version = followers.layout_version();
        let mut binding = Binding { targets: Vec::new(), is_guarded: false, layout_version, until: None };
        for place in followers.covering(oid) {
            let follower = followers.at(place);
            if at < follower.since {
                binding.until = Some(binding.until.map_or(follower.since, |until| until.min(follower.since)));
            } else {
                let fit = if follower.is_loose() { Mapping::loose } else { Mapping::fit };
                binding.targets.extend(fit(follower, relation).map(|mapping| (place, mapping)));
                binding.is_guarded |= follower.guards(oid);
                follower.note_written(oid);
                follower.note_cells(relation.columns.len());
            }
        }
        route.binding = Some(binding);
        Ok(())
    }

    #[inline]
    fn binding(&self, relation: u32) -> Option<&Binding> {
        self.by_relation.get(&relation)?.binding.as_ref()
    }
}

/// Readies a follower for rows that cannot keep its replica exact, or lets it go if they cannot be read as its own.
async fn fit_loosely(
    table: TableRef,
    relation: &Relation,
    at: LogPoint,
    followers: &mut Followers,
    watch: &mut Watch<'_>,
) -> Result<()> {
    let Some(follower) = followers.get(table) else { return Ok(()) };
    let is_anothers = || !followers.select(at, |other| other.fingerprint.covers(relation.oid)).is_empty();
    if !follower.fingerprint.covers(relation.oid) && is_anothers() {
        return followers.stop_at(table, stray_rows(), at).await;
    }
    let Some(mapping) = Mapping::loose(follower, relation) else {
        return followers.stop_at(table, ambiguous_rows(), at).await;
    };
    let mut retyped = Vec::new();
    for ((column, held), origin) in follower.shape().columns().zip(&mapping.origins) {
        let Origin::Cell(cell) = origin else { continue };
        let sent = &relation.columns[*cell];
        if (sent.type_oid, sent.modifier) == (held.type_oid, held.modifier) {
            continue;
        }
        let (mut stamp, comparison) = watch.describe_type(sent).await?;
        // The log does not say how many dimensions an array was declared with.
        if let (Codec::List(list), Codec::List(known)) = (&mut stamp.codec, held.codec) {
            list.inner_dimensions = known.inner_dimensions;
        }
        let is_narrower = stamp.type_oid == held.type_oid && stamp.codec.kind().widens_to(&column.kind);
        if stamp.codec != held.codec && !is_narrower {
            retyped.push((column.id, stamp, comparison));
        }
    }
    match (&follower.ending, retyped.is_empty()) {
        (_, true) if follower.is_loose() => Ok(()),
        (Some(_), _) => followers.stop_at(table, ambiguous_rows(), at).await,
        (None, _) => followers.retype(table, retyped).await,
    }
}
