//! Which snapshots a table keeps.
//!
//! Within the time-travel window it keeps the latest few, and those that were current at certain instants: multiples
//! of a power of two milliseconds that is at most a quarter of their age. That is about four for each doubling of age,
//! however often the table commits. The instants depend only on the clock, so all tables keep the same checkpoints.
//!
//! Recent snapshots are not thinned, because another engine can commit a rewrite only if it finds every snapshot since
//! the one that it began with. Their number is limited, as each commit writes the list of them.

use std::collections::HashSet;
use std::time::Duration;

use itertools::Itertools;

use crate::format::TableMetadata;
use crate::warehouse::Warehouse;

const LATEST_KEPT: usize = 20;
const FINEST_STEP_MS: i64 = 1024;
const RECENT: Duration = Duration::from_secs(3_600);
const RECENT_KEPT: usize = 200;
/// This applies with `recluster: false`, which leaves compaction to another engine.
const RECENT_KEPT_FOR_OTHERS: usize = 2_000;

#[derive(Clone, Copy, Default)]
pub struct Retention {
    pub window_ms: i64,
    pub recent_ms: i64,
    pub recent_kept: usize,
}

/// Newest first. Those of a later `now_ms` are among those of an earlier one, as far as that reaches.
pub fn instants(now_ms: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(now_ms), move |instant: &i64| {
        let step = 1 << ((now_ms - instant) / 4).max(FINEST_STEP_MS).ilog2();
        Some((instant - 1) / step * step).filter(|_| *instant > 0)
    })
}

impl Retention {
    pub fn of(warehouse: &Warehouse) -> Self {
        let ms = |duration: Duration| duration.as_millis().try_into().unwrap_or(i64::MAX);
        Self {
            window_ms: ms(warehouse.time_travel),
            recent_ms: ms(warehouse.cleanup_after.max(RECENT)),
            recent_kept: if warehouse.optimizer.recluster { RECENT_KEPT } else { RECENT_KEPT_FOR_OTHERS }
                .min(warehouse.place.most_recent_snapshots()),
        }
    }

    /// Ages are counted up to `passed_ms`, which is before `now_ms` where that is in doubt.
    pub fn thin(&self, metadata: &mut TableMetadata, now_ms: i64, passed_ms: i64, pinned: &HashSet<i64>) {
        let (horizon, recent) = (passed_ms.saturating_sub(self.window_ms), passed_ms.saturating_sub(self.recent_ms));
        let within_window = |from| instants(from).take_while_inclusive(move |instant| *instant > horizon);
        let instants: Vec<i64> = [now_ms, passed_ms].into_iter().dedup().flat_map(within_window).collect();
        let unexpired = lifetimes(metadata).into_iter().rev().filter(|(_, _, ended)| *ended > horizon);
        let kept = unexpired.enumerate().filter(|(newer, (id, began, ended))| {
            *newer < LATEST_KEPT
                || (*newer < self.recent_kept && *ended > recent)
                || pinned.contains(id)
                || began == &UNLOGGED
                || instants.iter().any(|instant| (began..ended).contains(&instant))
        });
        let kept: HashSet<i64> = kept.map(|(_, (id, ..))| id).chain(metadata.named_snapshots()).collect();
        metadata.retain_snapshots(&kept);
        metadata.set_guard();
    }

    /// When [`Self::thin`] next has work in a table that does not change.
    pub fn next_due(&self, metadata: &TableMetadata) -> Option<i64> {
        if metadata.is_guard_due() {
            return Some(i64::MIN);
        }
        let (named, lifetimes) = (metadata.named_snapshots(), lifetimes(metadata));
        let thinning =
            lifetimes.iter().rev().nth(LATEST_KEPT).map(|(_, _, ended)| ended.saturating_add(self.recent_ms));
        let unnamed = lifetimes.iter().filter(|(id, ..)| !named.contains(id));
        let expiries = unnamed.map(|(_, _, ended)| ended.saturating_add(self.window_ms));
        expiries.chain(thinning.filter(|at| *at > metadata.last_updated_ms)).min()
    }
}

/// The start of the lifetime of a snapshot that was never current, such as one on another engine's branch.
const UNLOGGED: i64 = i64::MIN;

/// The id of each snapshot but the current one, with when it became current and when it stopped being so.
fn lifetimes(metadata: &TableMetadata) -> Vec<(i64, i64, i64)> {
    let logged: HashSet<i64> = metadata.snapshot_log.iter().map(|entry| entry.snapshot_id).collect();
    let unlogged = metadata.snapshots.iter().filter(|snapshot| !logged.contains(&snapshot.snapshot_id));
    let unlogged = unlogged.map(|snapshot| (snapshot.snapshot_id, UNLOGGED, snapshot.timestamp_ms));
    let superseded = metadata.snapshot_log.iter().tuple_windows();
    unlogged.chain(superseded.map(|(entry, next)| (entry.snapshot_id, entry.timestamp_ms, next.timestamp_ms))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Snapshot;

    const START_MS: i64 = 1_800_000_000_000;

    fn retention(window_ms: i64) -> Retention {
        Retention { window_ms, recent_ms: 3_600_000, recent_kept: RECENT_KEPT }
    }

    fn thin(metadata: &mut TableMetadata, now_ms: i64, window_ms: i64) {
        retention(window_ms).thin(metadata, now_ms, now_ms, &HashSet::new());
        metadata.last_updated_ms = now_ms;
    }

    fn commit(metadata: &mut TableMetadata, now_ms: i64, window_ms: i64) {
        metadata.add_snapshot(Snapshot {
            snapshot_id: now_ms,
            parent_snapshot_id: metadata.current_snapshot().map(|parent| parent.snapshot_id),
            sequence_number: metadata.last_sequence_number + 1,
            timestamp_ms: now_ms,
            ..Snapshot::default()
        });
        thin(metadata, now_ms, window_ms);
    }

    #[test]
    fn thousands_of_commits_keep_a_few_dozen_snapshots_spread_over_the_window() {
        let (mut metadata, window, interval) = (TableMetadata::new("/table"), 7 * 86_400_000, 300_000);
        let end = START_MS + 3_000 * interval;
        (START_MS..=end).step_by(interval as usize).for_each(|now| commit(&mut metadata, now, window));
        assert!(metadata.snapshots.len() < 60, "{}", metadata.snapshots.len());
        for (older, newer) in metadata.snapshots.iter().map(|snapshot| snapshot.timestamp_ms).tuple_windows() {
            assert!(newer - older <= (end - older) / 4 + interval, "a gap from {older} to {newer}");
            assert!(newer > end - window);
        }
        assert!(metadata.snapshots[0].timestamp_ms <= end - window * 3 / 4);
    }

    #[test]
    fn recent_snapshots_have_no_gap_and_are_thinned_once_in_a_table_that_has_gone_idle() {
        let (mut metadata, window) = (TableMetadata::new("/table"), 7 * 86_400_000);
        (0..500).for_each(|second| commit(&mut metadata, START_MS + second * 1000, window));
        let recent = metadata.snapshots.iter().rev().take(RECENT_KEPT);
        assert!(recent.tuple_windows().all(|(child, parent)| child.parent_snapshot_id == Some(parent.snapshot_id)));
        assert!(metadata.snapshots.len() < RECENT_KEPT + 20 && !metadata.is_guard_due());

        let due = retention(window).next_due(&metadata).unwrap();
        thin(&mut metadata, due, window);
        assert!(metadata.snapshots.len() < LATEST_KEPT + 5);
        assert!(retention(window).next_due(&metadata) > Some(START_MS + window));
    }

    #[test]
    fn an_idle_table_keeps_only_its_current_snapshot_once_the_window_has_passed() {
        let mut metadata = TableMetadata::new("/table");
        (0..3).for_each(|second| commit(&mut metadata, START_MS + second * 1000, 60_000));
        assert_eq!(retention(60_000).next_due(&metadata), Some(START_MS + 61_000));
        thin(&mut metadata, START_MS + 62_000, 60_000);
        assert_eq!(metadata.snapshots.iter().map(|it| it.snapshot_id).collect::<Vec<_>>(), [START_MS + 2000]);
        assert_eq!(retention(60_000).next_due(&metadata), None);
    }
}
