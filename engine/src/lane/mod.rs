//! One source and its tables, on a thread of their own.
//!
//! Why a source's tables are exact. Every write goes to the lane's own staged generations, which nobody else sees. They
//! are *cut* only at an [`alluvia_model::Event::Commit`], where the connector vouches that it has sent whole transactions
//! and that nothing unlogged touched a followed table. The position and the source's record are cut with them, and the
//! source is acknowledged only once the session has made that cut durable. Trouble with one table rolls it back to the
//! last cut and stops it there. Any other error ends the lane, which drops all that is staged.
//!
//! A lane waits for its own source only where its next cut needs the answer. That holds up no other lane and no commit,
//! and it gives the wait up when it is told to end.

mod blocker;
mod cascade;
mod copies;
mod cuts;
mod environment;
mod epoch;
mod exact_cut;
mod freshness;
mod message;
mod orders;
mod poll;
mod range;
mod run;
mod sap;
mod stores;
mod stream;
mod succession;
mod table;
mod tables;

pub use environment::{Environment, Goal, Memory};
pub use message::{
    Cut, Found, Instruction, Moved, Occasion, Reloads, Repaired, Repairs, Reply, Report, Reporter, Rows, Verdict, Write,
};
pub use run::{Opening, run};
