//! The members of merged tables whose numbers no lane widens for readers: their source is down, paused or removed, or
//! they have diverged from it.

use std::collections::BTreeSet;

use alluvia_iceberg::{Frozen, Sink};
use alluvia_model::{Result, TableSpec};
use alluvia_pipeline::Scales;

use crate::namespace::Namespace;
use crate::record::Record;

pub struct FrozenMembers<'a> {
    pub record: &'a Record,
    pub sink: &'a Sink,
    pub namespace: &'a Namespace,
    /// Says of a source's name whether its lane is running.
    pub has_lane: &'a dyn Fn(&str) -> bool,
}

impl FrozenMembers<'_> {
    /// Tells the namespace of any column whose values its widest type would not hold.
    pub fn survey(&self) -> Result<()> {
        self.each_narrow(|_, _, _| Ok(()))
    }

    /// Gives them the widest types. Returns the names of the tables that it rewrote.
    pub fn widen(&self, memory_bytes: usize) -> Result<BTreeSet<String>> {
        let mut rewritten = BTreeSet::new();
        self.each_narrow(|name, member, next| {
            let schema = next.schema.clone();
            member.rewrite(next, memory_bytes, |rows| Scales::convert(rows, &schema))?;
            rewritten.insert(name);
            Ok(())
        })?;
        Ok(rewritten)
    }

    /// One that cannot be read is left as it is.
    fn each_narrow(&self, mut work: impl FnMut(String, Frozen<'_>, TableSpec) -> Result<()>) -> Result<()> {
        let stored = self.record.sources.iter().flat_map(|(source, own)| own.stored().map(move |it| (source, it)));
        for (source, replica) in stored.filter(|(_, replica)| !replica.origin.is_empty()) {
            for (name, table) in replica.stored() {
                let Some(member) = self.sink.frozen(table, (self.has_lane)(source)) else { continue };
                let scales = self.namespace.widest(&replica.target, &member.spec().schema);
                let done = scales.widened(member.spec(), |column| Ok(member.scan(&[column]))).and_then(|next| {
                    let Some(next) = next else { return Ok(()) };
                    self.namespace.widest(&replica.target, &next.schema);
                    work(name, member, next)
                });
                done.or_else(|error| if error.kind.stops_one_table() { Ok(()) } else { Err(error) })?;
            }
        }
        Ok(())
    }
}
