//! Bounds the bytes of left-out values that one batch of changes brings back. Nobody knows their size beforehand, so
//! the number of changes and of keys follows the sizes that were last seen.

use alluvia_model::{Error, Result};

/// For changes that cannot be split. Past this, a fresh copy is the better way to the same rows, and it streams.
pub const MAX_RECOVERED_BYTES: usize = 256 << 20;
const MAX_KEYS_PER_READ: usize = 1000;

pub struct Allowance {
    /// How many changes are shaped together.
    pub changes_at_once: usize,
    /// How many rows are asked of the source together.
    pub keys_per_read: usize,
    bytes: usize,
    /// The most that the batch in hand has needed.
    needed: usize,
}

impl Default for Allowance {
    fn default() -> Self {
        Self { changes_at_once: usize::MAX, keys_per_read: 1, bytes: 0, needed: 0 }
    }
}

impl Allowance {
    /// Begins another batch.
    pub fn renew(&mut self, bytes: usize) {
        (self.bytes, self.needed) = (bytes, 0);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Fails if the batch may not hold so much.
    pub fn need(&mut self, bytes: usize) -> Result<()> {
        self.needed = self.needed.max(bytes);
        if self.is_exceeded() {
            return Err(Error::recopy("`where` or `compute` needs more than 256 MiB of values that the log left out"));
        }
        Ok(())
    }

    pub fn is_exceeded(&self) -> bool {
        self.needed > self.bytes
    }

    /// The source has answered so many keys with so many bytes.
    pub fn note_read(&mut self, keys: usize, bytes: usize) {
        let most = self.keys_per_read.max(16 * keys).min(MAX_KEYS_PER_READ);
        self.keys_per_read = (self.bytes / 2 / (bytes / keys).max(1)).clamp(1, most);
    }

    /// The batch had so many changes, and the next may need `max_bytes`.
    pub fn note_shaped(&mut self, changes: usize, max_bytes: usize) {
        self.changes_at_once = (changes.saturating_mul(max_bytes / 2) / self.needed.max(1)).max(1);
    }
}
