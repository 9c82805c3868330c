//! How much one table's optional rewrites may write.
//!
//! Levels alone let the bytes rewritten for each byte ingested grow with the logarithm of the table's age. Here each
//! ingested byte pays for a fixed number, so as a table ages it merges more runs at a time rather than more often.
//!
//! A rewrite frees nothing while snapshots keep its inputs, so optional work also stops once those take too much.

use std::time::Instant;

use crate::files::FileId;
use crate::version::Version;

/// What an ingested byte pays for.
const EARNED_PER_BYTE: f64 = 4.0;
/// Quiet partitions may have this many times the table, and a little more, rewritten at once and again each hour.
const SPARE_TABLES: f64 = 4.0;
const SPARE_BYTES: f64 = (64 << 20) as f64;
const REFILL_SECONDS: f64 = 3600.0;
/// Earlier snapshots may keep this many times the table, and a little more. That is room for the files of a load, and
/// for one rewrite of what they were merged into. Delete files that were merged count only from the next sweep.
const KEPT_TABLES: f64 = 2.25;
const KEPT_BYTES: f64 = (256 << 10) as f64;

/// What pays for a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Funding {
    /// What ingestion has paid for.
    Earned,
    /// The same, but the job is needed however much the snapshots keep.
    Needed,
    /// The same, but the job cannot wait, so later ingestion may have to pay.
    Borrowed,
    /// What time has paid for.
    Spare,
    /// The job was asked for or promised, so the budget does not limit it.
    Unlimited,
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Cost {
    /// About what the job will write.
    pub written: u64,
    /// Its inputs, which earlier snapshots will keep.
    pub replaced: u64,
}

#[derive(Clone, Copy)]
pub struct Budget {
    earned: f64,
    spare_limit: f64,
    spare_used: f64,
    /// How much more earlier snapshots may keep.
    room: f64,
    /// The latest file that has been counted.
    counted: FileId,
    updated_at: Instant,
}

impl Budget {
    /// The files before `since` earn nothing.
    pub fn new(since: FileId) -> Self {
        Self { earned: 0.0, spare_limit: 0.0, spare_used: 0.0, room: 0.0, counted: since, updated_at: Instant::now() }
    }

    /// `kept` is the size of the files that only earlier snapshots have.
    pub fn update(&mut self, version: &Version, kept: u64) {
        let (mut stored, mut live_bytes, counted) = (0, 0, self.counted);
        for (id, live) in &version.files {
            stored += live.file.bytes;
            live_bytes += live.bytes();
            if *id > counted && live.ingested == *id {
                self.earned += EARNED_PER_BYTE * live.file.bytes as f64;
                self.counted = *id;
            }
        }
        let passed = std::mem::replace(&mut self.updated_at, Instant::now()).elapsed().as_secs_f64();
        self.spare_limit = SPARE_TABLES * stored as f64 + SPARE_BYTES;
        self.spare_used = (self.spare_used - self.spare_limit * passed / REFILL_SECONDS).max(0.0);
        self.room = KEPT_TABLES * live_bytes as f64 + KEPT_BYTES - kept as f64;
    }

    pub fn covers(&self, funds: Funding, cost: Cost) -> bool {
        let (bytes, has_room) = (cost.written as f64, cost.replaced as f64 <= self.room);
        match funds {
            Funding::Earned => has_room && bytes <= self.earned,
            Funding::Needed => bytes <= self.earned,
            Funding::Spare => has_room && bytes <= self.spare_limit - self.spare_used,
            Funding::Borrowed | Funding::Unlimited => true,
        }
    }

    /// Spends nothing, and says so, unless it [`Self::covers`] all.
    pub fn spend(&mut self, funds: Funding, cost: Cost) -> bool {
        if !self.covers(funds, cost) {
            return false;
        }
        match funds {
            Funding::Earned | Funding::Needed | Funding::Borrowed => self.earned -= cost.written as f64,
            Funding::Spare => self.spare_used += cost.written as f64,
            Funding::Unlimited => {}
        }
        self.room -= cost.replaced as f64;
        true
    }
}
