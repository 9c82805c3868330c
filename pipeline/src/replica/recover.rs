//! Finds the left-out values that expressions need, or that were never stored.
//!
//! Most left-out values wait until the merge, which copies them from the stored row. Two kinds cannot wait: those that
//! an expression or a generated column reads beside values that did change, and those of a row that enters `where` and
//! so has no stored row. They come from an earlier change in the batch, else from the stored row, else from the source.
//!
//! The source answers with the row as it is now, which may be ahead of the log. That heals by itself: whatever changed
//! the value since is still to come in the log, and carries the value. The one exception is a later change of key,
//! which leaves the value out while the read, under the old key, saw another row or none. So a row that was read is
//! *provisional* until the log has passed the read, and is read again whenever its key changes. What does
//! not heal is the business of [`super::doubt`].

use alluvia_model::{BadValue, Changes, Error, Operand, Result};
use arrow::array::{Array, ArrayRef, BooleanArray, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::zip::zip;
use hashbrown::HashMap;
use itertools::Itertools;

use super::chain::{Before, Keys};
use super::doubt::{Logged, Read};
use super::fetch::{Budget, Pace, live};
use super::generate::generate;
use super::sources::Sources;
use crate::TablePlan;
use crate::batch::{batch_bytes, pick, take_rows, value_bytes};
use crate::plan::{Frame, Verdict};

/// A value to copy: the row that lacks it, and the array and row that have it.
type Patch = (usize, (usize, usize));

pub struct Recovery<'r, 'a> {
    plan: &'r TablePlan,
    changes: &'r Changes,
    sources: &'r mut Sources<'a>,
    keys: Keys,
    before: Vec<Before>,
    /// The rows as the log gave them, and as filled so far.
    logged: Frame,
    frame: Frame,
    /// For each slot that has left-out values and each row, the latest change that has the value. Failing that, the
    /// first change to the row, whose stored row has it.
    origins: HashMap<usize, Vec<u32>>,
    was_read: Vec<bool>,
    /// Empty unless the table keeps its past.
    reads: Vec<Read>,
    recovered_bytes: usize,
}

impl<'r, 'a> Recovery<'r, 'a> {
    pub fn new(
        plan: &'r TablePlan,
        changes: &'r Changes,
        frame: Frame,
        old: Option<&Frame>,
        sources: &'r mut Sources<'a>,
    ) -> Result<Self> {
        let old_keys = old.map(|old| plan.stored_keys(old)).transpose()?.unwrap_or_default();
        let keys = Keys::new(changes, plan.stored_keys(&frame)?, old_keys);
        let before = keys.link(&changes.ops);
        let trace = |slot| {
            let mut origins: Vec<u32> = Vec::with_capacity(frame.rows);
            for (row, before) in before.iter().enumerate() {
                origins.push(match before {
                    Before::Change(earlier) if frame.is_left_out(slot, row) => origins[*earlier as usize],
                    _ => row as u32,
                });
            }
            (slot, origins)
        };
        let origins = frame.left_out.iter().positions(Option::is_some).map(trace).collect();
        let (was_read, logged) = (vec![false; frame.rows], frame.clone());
        sources.provisional.doubts.review(plan, &Logged { ops: &changes.ops, keys: &keys, frame: &logged });
        let reads = Vec::new();
        Ok(Self { plan, changes, sources, keys, before, logged, frame, origins, was_read, reads, recovered_bytes: 0 })
    }

    /// The computed rows, of which each has all its values or replaces a row that does, and a verdict on every one.
    pub fn run(mut self) -> Result<(Frame, Verdict, Vec<Read>)> {
        let operands =
            self.changes.deferred.iter().flat_map(|it| it.generator.inputs.iter().map(|slot| (it.row, *slot)));
        let (rows, slots): (Vec<_>, Vec<_>) = operands.filter(|(row, slot)| self.is_recovered(*slot, *row)).unzip();
        self.find(rows.into_iter().dedup().collect(), &slots.into_iter().unique().collect_vec())?;
        self.generate(|_| true)?;
        let (rows, slots) = self.plan.lacking(&self.frame);
        self.find(rows, &slots)?;

        let is_stored = self.stored_rows()?;
        let slots = self.origins.keys().copied().collect_vec();
        let mut is_whole = self.was_read.clone();
        loop {
            let (frame, mut verdict) = self.plan.compute(self.frame.clone())?;
            let (mut holds, mut provisional, mut wanted) = (vec![], vec![], vec![]);
            let outputs = self.plan.output_left_out(&frame);
            for (row, before) in self.before.iter().enumerate() {
                let (was_in, was_provisional) = match before {
                    Before::Nothing => (Some(false), false),
                    Before::Change(earlier) => (Some(holds[*earlier as usize]), provisional[*earlier as usize]),
                    Before::Stored => (is_stored[row], self.sources.provisional.contains(self.keys.old(row))),
                };
                let unchanged = verdict.unchanged.as_ref().is_some_and(|rows| rows.value(row));
                let is_in = match was_in {
                    _ if verdict.expired.as_ref().is_some_and(|rows| rows.value(row)) => Some(false),
                    _ if !unchanged => Some(verdict.keeps(row)),
                    // It may have been out for its age alone.
                    Some(false) if self.plan.horizon().is_some() => None,
                    was_in => was_in,
                };
                let inherits = self.lacked_any(row) && was_provisional;
                let lacks = unchanged || outputs.iter().any(|left| left.rows.value(row));
                let enters = lacks && was_in != Some(true) && is_in != Some(false);
                let wants = !is_whole[row] && (enters || (inherits && self.keys.moves(row)));
                wanted.extend(wants.then_some(row));
                holds.push(wants || is_in == Some(true));
                provisional.push(wants || inherits || self.was_read[row]);
            }
            if wanted.is_empty() {
                for row in provisional.iter().positions(|provisional| *provisional) {
                    self.sources.provisional.insert(self.keys.new[row]);
                }
                verdict.holds = verdict.holds.map(|_| BooleanBuffer::from(holds));
                return Ok((frame, verdict, self.reads));
            }
            // The new values may change verdicts, and so what later rows need: go round again.
            wanted.iter().for_each(|row| is_whole[*row] = true);
            self.copy_from_log(&wanted, &slots)?;
            wanted.retain(|row| slots.iter().any(|slot| self.is_beyond_log(*slot, *row)));
            self.read(wanted.clone())?;
            self.generate(|row| wanted.binary_search(&row).is_ok())?;
        }
    }

    fn find(&mut self, rows: Vec<usize>, slots: &[usize]) -> Result<()> {
        self.copy_from_log(&rows, slots)?;
        self.copy_from_store(&rows, slots)?;
        self.read(rows.into_iter().filter(|row| slots.iter().any(|slot| self.frame.is_left_out(*slot, *row))).collect())
    }

    /// Whether this is a left-out value that can be found as the source has it.
    fn is_recovered(&self, slot: usize, row: usize) -> bool {
        self.logged.is_left_out(slot, row) && self.plan.keeps_source_values(slot)
    }

    /// Generates the chosen rows' deferred values from what has been found, and passes them on to later changes.
    fn generate(&mut self, is_chosen: impl Fn(usize) -> bool) -> Result<()> {
        let mut values = self.changes.deferred.iter().filter(|value| is_chosen(value.row)).cloned().collect_vec();
        if values.is_empty() {
            return Ok(());
        }
        for value in &mut values {
            let (row, operands) = (value.row, value.operands.iter_mut().zip(&value.generator.inputs));
            for (operand, slot) in operands.filter(|(_, slot)| self.is_recovered(**slot, row)) {
                *operand = Operand::Recovered(self.frame.columns[*slot].slice(row, 1));
            }
        }
        let filled = generate(self.plan, &self.changes.rows, &values, |row| row, self.sources)?;
        let filled = [self.plan.frame(&filled.batch, &[], filled.bad_values)?];
        for (column, rows) in values.iter().map(|value| (value.generator.column, value.row)).into_group_map() {
            for slot in std::iter::once(column).chain(self.plan.srid_of(column)) {
                let origin = |row| self.origins.get(&slot).map_or(row, |origins| origins[row] as usize);
                let heirs = (0..self.frame.rows).filter(|row| rows.binary_search(&origin(*row)).is_ok());
                let patches = heirs.map(|row| (row, (0, origin(row)))).collect_vec();
                self.patch_from_frames(slot, &filled, &patches)?;
                // Whatever is copied from the log from now on has the value too.
                let is_new: BooleanArray =
                    (0..self.frame.rows).map(|row| Some(rows.binary_search(&row).is_ok())).collect();
                self.logged.columns[slot] = zip(&is_new, &filled[0].columns[slot], &self.logged.columns[slot])?;
            }
        }
        Ok(())
    }

    fn lacked_any(&self, row: usize) -> bool {
        self.origins.keys().any(|slot| self.logged.is_left_out(*slot, row))
    }

    fn origin(&self, slot: usize, row: usize) -> usize {
        self.origins[&slot][row] as usize
    }

    fn is_beyond_log(&self, slot: usize, row: usize) -> bool {
        self.logged.is_left_out(slot, self.origin(slot, row))
    }

    /// For each change that lacks a value, whether the row that it replaces is stored. None where nobody can say.
    fn stored_rows(&self) -> Result<Vec<Option<bool>>> {
        let rows = self.frame.rows;
        let stored = match self.sources.stored {
            _ if !self.plan.has_filter() => return Ok(vec![Some(true); rows]),
            None => return Ok(vec![None; rows]),
            Some(stored) => stored,
        };
        let asked = (0..rows).filter(|row| self.before[*row] == Before::Stored && self.lacked_any(*row)).collect_vec();
        let keys = asked.iter().map(|row| self.keys.old(*row)).collect_vec();
        let mut found = vec![None; rows];
        for (row, is_live) in asked.into_iter().zip(live(self.plan, stored, self.sources.table, &keys)?) {
            found[row] = Some(is_live);
        }
        Ok(found)
    }

    fn copy_from_log(&mut self, rows: &[usize], slots: &[usize]) -> Result<()> {
        let logged = [self.logged.clone()];
        for slot in slots.iter().copied() {
            let known =
                rows.iter().filter(|row| self.frame.is_left_out(slot, **row) && !self.is_beyond_log(slot, **row));
            let patches = known.map(|row| (*row, (0, self.origin(slot, *row)))).collect_vec();
            self.patch_from_frames(slot, &logged, &patches)?;
        }
        Ok(())
    }

    fn copy_from_store(&mut self, rows: &[usize], slots: &[usize]) -> Result<()> {
        let Some(stored) = self.sources.stored else { return Ok(()) };
        for slot in slots.iter().copied() {
            let Some(column) = self.plan.stored_unchanged(slot) else { continue };
            let rows = rows.iter().copied().filter(|row| self.frame.is_left_out(slot, *row));
            let rows = rows.filter(|row| self.before[self.origin(slot, *row)] == Before::Stored).collect_vec();
            let key_of = |row: &usize| self.keys.old(self.origin(slot, *row));
            let keys = rows.iter().map(key_of).unique().collect_vec();
            if keys.is_empty() {
                continue;
            }
            let columns = std::iter::once(column).chain(self.plan.deleted_at).collect_vec();
            let budget = Budget { bytes: self.sources.allowance.bytes(), least: 1 };
            let found = Pace::default().fetch(stored, self.sources.table, &keys, &columns, budget)?;
            if found.positions.len() < keys.len() {
                return self.sources.allowance.need(usize::MAX);
            }
            let is_live = |at: &u32| self.plan.deleted_at.is_none() || found.rows.column(1).is_null(*at as usize);
            let by_key: HashMap<_, _> = keys.iter().zip(&found.positions).collect();
            let patches =
                rows.iter().filter_map(|row| Some((*row, (0, by_key[&key_of(row)].filter(is_live)? as usize))));
            self.patch(slot, &[found.rows.column(0).clone()], &patches.collect_vec())?;
        }
        Ok(())
    }

    /// Takes from the source all that the log has not said about these rows. One that is gone there gets NULLs: its
    /// delete or its new key is still to come. So may a value that a later change ends, which the table then forgets.
    fn read(&mut self, rows: Vec<usize>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        if rows.iter().any(|row| self.frame.unfindable.contains(row)) {
            return Err(Error::recopy("the log left out a value of a row that cannot be looked up by its key"));
        }
        let identities = self.changes.rows.project(&self.plan.source.identity_indices())?;
        let distinct = rows.iter().copied().unique_by(|row| self.keys.new[*row]).collect_vec();
        let nulls = self.frame.columns.iter().map(|column| new_null_array(column.data_type(), 1)).collect();
        let mut frames = vec![Frame { columns: nulls, rows: 1, ..Frame::default() }];
        let (mut found, mut bytes, mut unasked) = (HashMap::new(), 0, &distinct[..]);
        while !unasked.is_empty() {
            let asked;
            (asked, unasked) = unasked.split_at(unasked.len().min(self.sources.allowance.keys_per_read));
            let reads = self.sources.source.read(&take_rows(&identities, asked.iter().copied())?)?;
            let size = reads.iter().map(|read| batch_bytes(&read.batch)).sum();
            bytes += size;
            self.sources.allowance.note_read(asked.len(), size);
            self.sources.allowance.need(bytes)?;
            for read in reads {
                let frame = self.plan.frame(&read.batch, &[], read.bad_values)?;
                found.extend(self.plan.stored_keys(&frame)?.into_iter().zip((0..).map(|row| (frames.len(), row))));
                frames.push(frame);
            }
        }
        let slots = self.origins.keys().copied().collect_vec();
        self.copy_from_log(&rows, &slots)?;
        for slot in slots {
            let logged = Logged { ops: &self.changes.ops, keys: &self.keys, frame: &self.logged };
            let overtaken = self.sources.keeps_past(self.plan).then(|| logged.overtaken(slot));
            let mut patches = Vec::new();
            for row in rows.iter().copied().filter(|row| self.is_beyond_log(slot, *row)).collect_vec() {
                let key = self.keys.new[row];
                let from = found.get(&key).filter(|_| overtaken.as_ref().is_none_or(|rows| !rows[row]));
                self.reads.extend(overtaken.is_some().then_some(Read { row, slot, key, is_used: from.is_some() }));
                patches.push((row, from.copied().unwrap_or_default()));
            }
            self.patch_from_frames(slot, &frames, &patches)?;
        }
        rows.iter().for_each(|row| self.was_read[*row] = true);
        Ok(())
    }

    /// A value that was bad where it came from is bad here too.
    fn patch_from_frames(&mut self, slot: usize, frames: &[Frame], patches: &[Patch]) -> Result<()> {
        let bad = frames.iter().enumerate().flat_map(|(at, frame)| frame.bad_values.iter().map(move |bad| (at, bad)));
        let bad: HashMap<_, _> =
            bad.filter(|(_, bad)| bad.column == slot).map(|(at, bad)| ((at, bad.row), bad)).collect();
        let moved = patches.iter().filter_map(|(row, from)| Some(BadValue { row: *row, ..(*bad.get(from)?).clone() }));
        self.frame.bad_values.extend(moved);
        self.patch(slot, &frames.iter().map(|frame| frame.columns[slot].clone()).collect_vec(), patches)
    }

    fn patch(&mut self, slot: usize, from: &[ArrayRef], patches: &[Patch]) -> Result<()> {
        if patches.is_empty() {
            return Ok(());
        }
        let mut picks = (0..self.frame.rows).map(|row| (from.len(), row)).collect_vec();
        let mut left_out = (0..self.frame.rows).map(|row| self.frame.is_left_out(slot, row)).collect_vec();
        for (row, (array, at)) in patches.iter().copied() {
            (picks[row], left_out[row]) = ((array, at), false);
            self.recovered_bytes += value_bytes(&from[array], at..at + 1);
        }
        self.sources.allowance.need(self.recovered_bytes)?;
        let arrays: Vec<&dyn Array> = from.iter().chain([&self.frame.columns[slot]]).map(AsRef::as_ref).collect();
        self.frame.columns[slot] = pick(&arrays, &picks)?;
        self.frame.left_out[slot] = Some(left_out.into());
        Ok(())
    }
}
