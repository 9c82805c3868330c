//! Judges the difference between two fingerprints of a table: can the stored rows be kept?

use std::sync::Arc;

use alluvia_model::{Cause, Column, ColumnType};

use super::turnover::{Before, Turnover};
use crate::catalog::{Fingerprint, Part, Relation, Stamp, Table};
use crate::copy::ExportedSnapshot;
use crate::visibility::Visibility;

/// What only a leaf's own rows can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// The leaf is empty, so attaching it brought no rows.
    IsEmpty,
    /// A row that is older than the last fingerprint. `VACUUM FULL` keeps each row's transaction id, while
    /// `ALTER TABLE` and `TRUNCATE` leave none.
    HasOldRows,
}

impl Question {
    pub fn all(old: &Fingerprint, new: &Table) -> Vec<(u32, Self)> {
        let question = |leaf: &Part| match old.part(leaf.oid) {
            None => Some(Self::IsEmpty),
            Some(before) => (before.file != leaf.file).then_some(Self::HasOldRows),
        };
        new.fingerprint.leaves().filter_map(|leaf| Some((leaf.oid, question(leaf)?))).collect()
    }
}

#[derive(Default)]
pub struct Evidence {
    /// The questions whose answer was yes.
    answers: Vec<(u32, Question)>,
    /// The snapshot under which the catalog was read, if a leaf was attached.
    pub snapshot: Option<(Arc<ExportedSnapshot>, Visibility)>,
}

impl Evidence {
    pub fn add(&mut self, leaf: u32, question: Question) {
        self.answers.push((leaf, question));
    }

    pub fn shows(&self, leaf: u32, question: Question) -> bool {
        self.answers.contains(&(leaf, question))
    }
}

/// A change that leaves the stored rows right.
#[derive(Default)]
pub struct Drift {
    /// Rows before and after the change are read differently, so nothing is committed until the horizon.
    pub needs_horizon: bool,
    /// Leaves with a new file, each with the transaction that made it. The log must show that this was a `TRUNCATE`.
    pub new_files: Vec<(u32, u32)>,
    pub turnover: Turnover,
}

/// Why the log from some point between the two does not go on from the log before it.
pub fn interruption(old: &Fingerprint, new: &Fingerprint, append_only: bool) -> Option<Cause> {
    if old.membership(append_only) != new.membership(append_only) {
        return Some(Cause::plain("it left its publication for a time, or the publication was altered"));
    }
    let has_other_key = old.schema.identity != new.schema.identity && !append_only;
    has_other_key.then(|| Cause::plain("its key or its replica identity changed"))
}

/// Fails with the reason for a fresh copy.
pub fn judge(known: &Before<'_>, table: &Table, evidence: &Evidence, append_only: bool) -> Result<Drift, Cause> {
    let (old, new) = (known.last, &table.fingerprint);
    judge_columns(old, new, append_only).map_err(Cause::plain)?;
    let mut drift = Drift { turnover: Turnover::between(known, table, evidence)?, ..Drift::default() };
    for leaf in new.leaves().filter_map(|leaf| table.relation(leaf.oid)) {
        let before = old.part(leaf.oid);
        if evidence.shows(leaf.oid, Question::IsEmpty) || drift.turnover.arrival_of(leaf.oid).is_some() {
            continue;
        }
        // A table's first file has its own number.
        if leaf.file != before.map_or(leaf.oid, |before| before.file) {
            drift.new_files.extend(judge_file(old, new, before, leaf, evidence)?);
        }
    }
    drift.needs_horizon = !drift.new_files.is_empty()
        || !drift.turnover.is_empty()
        || (&old.schema, old.last_attnum, old.key_constraint) != (&new.schema, new.last_attnum, new.key_constraint)
        || old.parts.len() != new.parts.len()
        || old.stamps.iter().zip(new.stamps.iter()).any(|(old, new)| old.type_oid != new.type_oid)
        || hides_renames(old, new);
    Ok(drift)
}

/// Whether rows between the two fingerprints could have the same layout and yet mean different things.
pub fn is_ambiguous(old: &Fingerprint, new: &Fingerprint) -> bool {
    was_unkeyed(old, new) || hides_columns(old, new)
}

/// While a table is without its primary key, two rows may share it.
fn was_unkeyed(old: &Fingerprint, new: &Fingerprint) -> bool {
    old.key_constraint.is_some() && old.key_constraint != new.key_constraint
}

/// The old columns and the added ones together, if a row that has them all would settle what is ambiguous. Such a row,
/// as a backfill writes, shows that every column was added before it and every one was dropped after it.
pub fn widest_layout<'a>(old: &'a Fingerprint, new: &'a Fingerprint) -> Option<Vec<&'a Column>> {
    let added = new.logged().filter(|column| column.id.0 > old.last_attnum);
    let widest: Vec<_> = old.logged().chain(added).collect();
    let has_all_added = widest.len() + old.last_attnum as usize == old.stamps.len() + new.last_attnum as usize;
    let is_plain = old.stamps.iter().chain(new.stamps.iter()).all(|stamp| stamp.generation.is_none());
    let has_same_parts =
        old.parts.len() == new.parts.len() && old.parts.iter().all(|part| part.is_aligned && old.lasts(part.oid, new));
    let had_them = new.logged().all(|column| widest.iter().any(|known| known.id == column.id));
    (has_all_added && is_plain && has_same_parts && had_them && !was_unkeyed(old, new)).then_some(widest)
}

/// Whether the count of a row's cells, between the two fingerprints, fails to tell which columns they are.
pub fn hides_columns(old: &Fingerprint, new: &Fingerprint) -> bool {
    // A column that is dropped and added again leaves the layout as it was.
    let generated = new.columns().filter(|(column, stamp)| column.id.0 > old.last_attnum && stamp.generation.is_some());
    let added = (new.last_attnum.saturating_sub(old.last_attnum) as usize).saturating_sub(generated.count());
    let has_add_and_drop = added > 0 && new.logged().count() < old.logged().count() + added;
    let was_generated = |column: &Column| column.id.0 <= old.last_attnum && !old.is_logged(column.id);
    has_add_and_drop || new.logged().any(was_generated) || hides_renames(old, new)
}

/// A partition whose columns are in another order is read by name, and names may have been swapped.
fn hides_renames(old: &Fingerprint, new: &Fingerprint) -> bool {
    old.parts.iter().chain(&new.parts).any(|part| !part.is_aligned) && has_altered_column(old, new)
}

fn has_altered_column(old: &Fingerprint, new: &Fingerprint) -> bool {
    old.columns()
        .any(|(column, stamp)| new.schema.index_of(column.id).is_none_or(|at| new.stamps[at].version != stamp.version))
}

fn judge_columns(old: &Fingerprint, new: &Fingerprint, append_only: bool) -> Result<(), String> {
    for (column, stamp) in new.columns() {
        let name = &column.name;
        let Some(at) = old.schema.index_of(column.id) else {
            match (column.id.0 <= old.last_attnum, stamp.generation.is_some()) {
                (false, false) => continue,
                (true, false) => return Err(format!("`{name}` is no longer a generated column")),
                // The first release left it out. A copy would lose the rows that the source has deleted since.
                (true, true) if append_only => continue,
                (_, true) => return Err(format!("the stored rows lack the generated column `{name}`")),
            }
        };
        let version = |stamp: &Stamp| stamp.generation.as_ref().map(|generation| generation.version);
        if version(&old.stamps[at]) != version(stamp) {
            return Err(format!("`{name}` is generated in another way, or no longer"));
        }
        // Under UTC, Postgres changes such a type and no stored byte. Under another zone the table gets a new file.
        let was = &old.schema.columns[at].kind;
        let is_rezoned =
            [ColumnType::Timestamp, ColumnType::TimestampTz].iter().all(|it| [was, &column.kind].contains(&it));
        if !is_rezoned && (old.stamps[at].form != stamp.form || !was.widens_to(&column.kind)) {
            return Err(format!("the type of `{name}` changed"));
        }
        if !old.stamps[at].label_versions.iter().all(|label| stamp.label_versions.binary_search(label).is_ok()) {
            return Err(format!("an enum label of `{name}` was renamed"));
        }
    }
    Ok(())
}

/// A new file comes of `VACUUM FULL` or `CLUSTER`, which keep the rows; of `TRUNCATE`, which is logged; or of an
/// `ALTER TABLE` that converts values or stops the logging for a time.
fn judge_file(
    old: &Fingerprint,
    new: &Fingerprint,
    before: Option<&Part>,
    leaf: &Relation,
    evidence: &Evidence,
) -> Result<Option<(u32, u32)>, Cause> {
    // Any rewrite erases the catalog's record of what old rows read in a new column.
    if old.last_attnum != new.last_attnum {
        return Err(Cause::plain("a column was added and the table was rewritten"));
    }
    if evidence.shows(leaf.oid, Question::HasOldRows) {
        return Ok(None);
    }
    if new.via_root {
        return Err(Cause::plain(format!("the partition {} was truncated or rewritten", leaf.sql_name)));
    }
    // Only `ALTER TABLE` makes a new TOAST table.
    let kept_toast = before.map(|before| before.toast).filter(|toast| *toast != 0).map(|toast| toast == leaf.toast);
    match (kept_toast, has_altered_column(old, new)) {
        (Some(true), _) => Ok(None),
        (_, true) => Err(Cause::plain("a column was altered and the table was rewritten")),
        (_, false) if new.stays_logged => Ok(None),
        (Some(false), false) => Err(unlogged_rewrite()),
        (None, false) => Ok(Some((leaf.oid, leaf.version))),
    }
}

pub fn unlogged_rewrite() -> Cause {
    Cause::plain("it was rewritten, and may have been unlogged for a time")
}
