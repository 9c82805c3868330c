//! Keeps the workers of a copy from each holding a large row at once.

use tokio::sync::{Semaphore, SemaphorePermit};

/// A smaller row fits in an ordinary batch.
pub const LARGE_ROW_BYTES: usize = 1 << 20;

/// A worker takes a turn before it reads a large row, and keeps it until the row's consumer is done with the row. It
/// learns that by sending [`Self::EMPTY_BATCHES`] after the row. No consumer waits for a turn, so none is kept for ever.
pub struct LargeRows {
    /// One permit for each [`LARGE_ROW_BYTES`].
    permits: Semaphore,
    total: u32,
}

impl LargeRows {
    /// A copy's channel holds one batch. So the second is let in when the first is taken, which is after the row.
    pub const EMPTY_BATCHES: usize = 2;

    /// Rows of so many bytes in all may be on their way, or any one row.
    pub fn new(bytes: usize) -> Self {
        let total = (bytes / LARGE_ROW_BYTES).clamp(1, 1 << 20) as u32;
        Self { permits: Semaphore::new(total as usize), total }
    }

    /// A row that is not large needs none.
    pub async fn turn(&self, row_bytes: usize) -> Option<SemaphorePermit<'_>> {
        if row_bytes <= LARGE_ROW_BYTES {
            return None;
        }
        let permits = row_bytes.div_ceil(LARGE_ROW_BYTES).min(self.total as usize) as u32;
        self.permits.acquire_many(permits).await.ok()
    }
}

impl Default for LargeRows {
    fn default() -> Self {
        Self::new(usize::MAX)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    #[test]
    fn large_rows_share_the_budget_and_one_over_it_goes_alone() {
        let rows = LargeRows::new(8 << 20);
        let turn = |bytes| pin!(rows.turn(bytes)).poll(&mut Context::from_waker(Waker::noop()));
        let two = [turn(4 << 20), turn(4 << 20)];
        assert!(two.iter().all(Poll::is_ready) && turn(2 << 20).is_pending() && turn(1 << 20).is_ready());
        drop(two);
        let huge = turn(100 << 20);
        assert!(huge.is_ready() && turn(2 << 20).is_pending());
    }
}
