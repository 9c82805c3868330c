//! The real `alluvia` against real servers, read back by independent engines. `scripts/test` installs both.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod bad_files;
mod chaos;
mod clock;
mod cloud;
mod commands;
mod conformance;
mod damage;
mod differences;
mod expiry;
mod kafka;
mod lifecycle;
mod mysql;
mod numbers;
mod operations;
mod past;
mod postgres;
mod query;
mod remedies;
mod sap;
mod setup;
mod shaping;
mod sources;
mod support;
mod targets;
mod upgrade;
mod verify;
mod warehouse;
