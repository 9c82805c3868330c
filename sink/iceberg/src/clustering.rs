//! How far the files of a partition overlap, judged by the bounds of the first cluster column.

use crate::format::Value;
use crate::shape::Shape;
use crate::version::{LiveFile, Version};

/// Just before (`false`) or just after (`true`) a value, where `None` is before all values.
pub type Edge = (Option<Value>, bool);

/// Two files overlap if each starts before the other ends. Files that share only an end value do not, as that is
/// how a sorted run is cut; files that hold the same single value do.
pub struct Extent {
    pub start: Edge,
    pub end: Edge,
}

impl Extent {
    /// `None` if the table is not clustered.
    pub fn of(live: &LiveFile, shape: &Shape) -> Option<Self> {
        let leaf = shape.leaf(*shape.sorted_by.first()?)?;
        let metrics = shape.metrics(&live.file, leaf.id);
        let [lower, upper] = [metrics.lower, metrics.upper].map(|bound| Value::decode(&bound?, &leaf.kind));
        let is_range = lower < upper;
        Some(Self { start: (lower, is_range), end: (upper, !is_range) })
    }
}

/// See [`crate::TableStats::clustering_depth`]. It is 1 at best, and 0 for an empty table.
pub fn depth(version: &Version) -> f64 {
    let weighted = version.partitions().into_values().map(|files| {
        let extents: Vec<_> = files.iter().map(|live| Extent::of(live, &version.shape)).collect();
        let (mut starts, mut ends): (Vec<_>, Vec<_>) = extents.iter().flatten().map(|it| (&it.start, &it.end)).unzip();
        starts.sort_unstable();
        ends.sort_unstable();
        let overlaps = |extent: &Extent| {
            let begun = starts.partition_point(|start| **start < extent.end);
            begun.saturating_sub(ends.partition_point(|end| **end <= extent.start)).max(1) as u64
        };
        files.iter().zip(&extents).map(|(live, extent)| live.rows() * extent.as_ref().map_or(1, overlaps)).sum::<u64>()
    });
    weighted.sum::<u64>() as f64 / version.rows().max(1) as f64
}
