//! What happens to rows between a connector and the sink.
//!
//! A [`TablePlan`] is one table's transforms, compiled. A [`Replica`] runs them over the log and nets the result into
//! the table and its companions. The [`Materializer`] watches those writes and keeps each [`DerivedPlan`]'s table
//! equal to its join, and each [`ViewPlan`]'s equal to its query.

mod batch;
mod cascade;
mod compare;
pub mod config;
mod denormalize;
mod exceptions;
mod expression;
mod mask;
mod materializer;
mod names;
mod numeric;
mod operator;
mod origin;
mod paths;
mod plan;
mod replica;
pub mod sap;
mod sql_revision;
mod store;
#[cfg(test)]
mod testing;
mod view;
mod wkb;

pub use cascade::{Expansion, Firing, Ticks, Trigger};
pub use compare::respell;
pub use denormalize::{Branch, DerivedPlan, Filter, JoinInput, Match, Node, Order, Rule, Shape};
pub use exceptions::{exceptions_delta, exceptions_spec, forget_exceptions};
pub use materializer::{Derivation, Materializer};
pub use numeric::Needs;
pub use origin::{Origin, Placeholders};
pub use paths::{Paths, splits as path_splits};
pub use plan::{
    Fitted, Lineage, Provenance, Rework, Scales, Stored, TablePlan, TableSettings, holds_past, keeps_deleted_rows,
    rows_within,
};
pub use replica::{
    Companions, Deletion, FirstPast, Gap, Normal, Repair, Replica, Shaped, StoredSchemas, Takeover, Unmatched,
};
pub use view::{ViewConfig, ViewPlan};
