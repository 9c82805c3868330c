//! A fingerprint's partitions as a tree.

use alluvia_model::{Bounds, ColumnId, SourcePartition};

use super::{Fingerprint, Part};

impl Fingerprint {
    /// The partition, and then those above it.
    pub fn ancestry(&self, oid: u32) -> impl Iterator<Item = &Part> {
        std::iter::successors(self.part(oid), |part| self.part(part.parent))
    }

    pub fn children(&self, parent: u32) -> impl Iterator<Item = &Part> {
        self.parts.iter().filter(move |part| part.parent == parent)
    }

    /// Whether the partition has been attached without a break from this fingerprint to a later one.
    pub fn lasts(&self, oid: u32, later: &Self) -> bool {
        let is_linked = |part: &Part| later.part(part.oid).is_some_and(|now| now.link == part.link);
        self.part(oid).is_some() && self.ancestry(oid).all(is_linked)
    }

    /// The partitions that are or hold the default ones above and at this one, whose bounds change with their children.
    pub fn defaults_of(&self, oid: u32) -> impl Iterator<Item = u32> {
        self.ancestry(oid).filter(|part| part.is_default).map(|part| part.parent)
    }

    pub fn bounds(&self, oid: u32) -> Option<Bounds> {
        let level = |part: &Part| {
            if !part.is_default {
                return part.bounds.clone();
            }
            let others = self.children(part.parent).filter(|other| !other.is_default);
            Some(Bounds::Not(Bounds::any(others.map(|other| other.bounds.clone()).collect::<Option<_>>()?).into()))
        };
        self.part(oid)?;
        self.ancestry(oid).map(level).collect::<Option<_>>().map(Bounds::all)
    }

    /// Bounds that hold the partition's rows and perhaps more, whatever is attached beside it.
    pub fn outer_bounds(&self, oid: u32) -> Bounds {
        Bounds::All(self.ancestry(oid).filter_map(|part| part.bounds.clone()).collect())
    }

    pub fn partition(&self, part: &Part) -> SourcePartition {
        SourcePartition { id: part.oid, parent: part.parent, bounds: self.bounds(part.oid) }
    }

    /// Bounds are values, which only these columns may leave in a checkpoint.
    pub fn keep_bounds_on(&mut self, columns: &[ColumnId]) {
        for part in &mut self.parts {
            part.bounds.take_if(|bounds| !bounds.columns().iter().all(|id| columns.contains(id)));
        }
    }
}
