//! Who gets which share of `memory_limit`. The table in docs/architecture.md says the same.
//!
//! A part that the file does not use takes nothing. Where those that it does use add up to more than the limit, all
//! shrink alike.

use super::PipelineConfig;
use super::connector::Connector;

// Each part has one in so many bytes.
const CHANNEL: usize = 16;
const WRITER: usize = 8;
const STASH: usize = 16;
const BULK: usize = 5;
const PREFETCH: usize = 16;
/// For each worker of a topic's copy.
const TOPIC_COPY: usize = 16;
const OPTIMIZER: usize = 8;
const ROW_STORES: usize = 4;
const DERIVED_WRITER: usize = 8;
const UPLOADS: usize = 16;
const ASSERTIONS: usize = 8;
const TARGET: usize = 10;
/// Netting and sorting each copy the changes that wait.
const PENDING_COPIES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Shares {
    pub lane: Memory,
    /// For the records that a Kafka source has fetched and not read yet.
    pub prefetch: usize,
    pub topic_copy: usize,
    pub optimizer: usize,
    pub row_stores: usize,
    pub derived_writer: usize,
    pub uploads: usize,
    pub assertions: usize,
    /// For each target.
    pub target: usize,
    /// For the optimizer and for a writer, in a command that runs with no daemon.
    pub maintenance: usize,
}

/// One lane's shares.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub channel: usize,
    pub pending: usize,
    pub writer: usize,
    /// For the writes that wait for their cut before a join may see them.
    pub stash: usize,
    /// For copies, cascades, and the comparisons of a swap or of `verify`.
    pub bulk: usize,
}

/// What a file uses.
#[derive(Clone, Copy)]
struct Parts {
    sources: usize,
    kafka_sources: usize,
    copy_workers: usize,
    has_derived: bool,
    has_uploads: bool,
    has_assertions: bool,
    targets: usize,
}

impl Memory {
    pub fn of(config: &PipelineConfig) -> Self {
        config.shares().lane
    }
}

impl PipelineConfig {
    pub(crate) fn shares(&self) -> Shares {
        let parts = Parts {
            sources: self.sources.len(),
            kafka_sources: self.sources.iter().filter(|it| matches!(it.connector, Connector::Kafka(_))).count(),
            copy_workers: self.copy.parallelism(),
            has_derived: !self.denormalize.is_empty() || !self.materialized_views.is_empty(),
            has_uploads: self.warehouse.is_remote(),
            has_assertions: !self.assertions.is_empty(),
            targets: self.targets.len(),
        };
        Shares::within(self.memory_limit(), parts)
    }
}

impl Shares {
    fn within(limit: usize, parts: Parts) -> Self {
        let mut whole = limit;
        // The share of pending changes does not shrink in step with the others, so one round may not be enough.
        while let wanted = Self::of(whole, parts.sources).total(parts)
            && wanted > limit as u128
        {
            whole = (whole as u128 * limit as u128 / wanted) as usize;
        }
        Self { maintenance: limit / 4, ..Self::of(whole, parts.sources) }
    }

    fn of(whole: usize, sources: usize) -> Self {
        let own = whole / sources;
        // A larger part saves few files, and leaves more to do after the last change has arrived.
        let pending = (own / 12).min(24 << 20).max(own / 48);
        Self {
            lane: Memory {
                channel: own / CHANNEL,
                pending,
                writer: own / WRITER,
                stash: own / STASH,
                bulk: own / BULK,
            },
            prefetch: own / PREFETCH,
            topic_copy: own / TOPIC_COPY,
            optimizer: whole / OPTIMIZER,
            row_stores: whole / ROW_STORES,
            derived_writer: whole / DERIVED_WRITER,
            uploads: whole / UPLOADS,
            assertions: whole / ASSERTIONS,
            target: whole / TARGET,
            maintenance: 0,
        }
    }

    fn total(&self, parts: Parts) -> u128 {
        let Memory { channel, pending, writer, stash, bulk } = self.lane;
        let counted = [
            (parts.sources, channel + PENDING_COPIES * pending + writer + bulk),
            (parts.kafka_sources, self.prefetch),
            (parts.kafka_sources * parts.copy_workers, self.topic_copy),
            (1, self.optimizer),
            (parts.has_derived.into(), parts.sources * stash + self.row_stores + self.derived_writer),
            (parts.has_uploads.into(), self.uploads),
            (parts.has_assertions.into(), self.assertions),
            (parts.targets, self.target),
        ];
        counted.into_iter().map(|(count, bytes)| count as u128 * bytes as u128).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_in_use_fit_the_limit_and_shrink_only_if_they_must() {
        let (has_derived, has_uploads, has_assertions) = Default::default();
        let plain = Parts {
            sources: 1,
            kafka_sources: 0,
            copy_workers: 4,
            has_derived,
            has_uploads,
            has_assertions,
            targets: 0,
        };
        let (has_derived, has_uploads, has_assertions) = (true, true, true);
        let all = Parts {
            sources: 3,
            kafka_sources: 2,
            copy_workers: 16,
            has_derived,
            has_uploads,
            has_assertions,
            targets: 4,
        };
        for limit in [64 << 20, 1 << 30, usize::MAX] {
            assert_eq!(Shares::within(limit, plain).lane.writer, limit / WRITER);
            let total = Shares::within(limit, all).total(all);
            assert!((limit as u128 / 100 * 99..=limit as u128).contains(&total), "{total} of {limit}");
        }
    }
}
