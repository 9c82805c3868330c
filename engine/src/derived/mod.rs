//! Denormalized tables and materialized views.
//!
//! Why each equals its definition at every commit. They never see a lane's staged state. They are given the writes
//! between two cuts of each source, and they scan tables only as they were last cut, so both views of an input agree.
//! Before those writes are taken, every table is held against its inputs as they are at the new cuts. One whose plan or
//! whose inputs' generations are others, or whose input was rewritten, stays as the last commit has it, and is built
//! again from the warehouse once its inputs are live.

mod gathers;
mod inputs;
mod planner;
mod stores;
mod tables;

pub use inputs::{Inputs, Plans};
pub use tables::DerivedTables;
