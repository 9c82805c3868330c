//! Denormalized tables and materialized views.
//!
//! Why each equals its definition at every commit. They never see a lane's staged state. They are given the writes
//! between two cuts of each source, and they scan tables only as they were last cut, so both views of an input agree.
//! Before those writes are taken, every table is held against its inputs as they are at the new cuts. One whose plan is
//! another, or whose input was rewritten, stays as the last commit has it, and is built again from the warehouse once
//! its inputs are live.
//!
//! An input that waits for a copy stands still, and the copy's differences come as writes. So a table that reads it goes
//! on equalling its definition over what readers see of its inputs, in a version that the sink withholds until they are
//! all live again. A table that stops for any other reason loses that version, so one that has it is right.

mod gathers;
mod inputs;
mod observe;
mod planner;
mod reconcile;
mod stores;
mod tables;

pub use inputs::{Inputs, Plans};
pub use tables::DerivedTables;
