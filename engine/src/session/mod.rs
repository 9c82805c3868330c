//! One run of a pipeline from its checkpoint: a lane for each source, and the commits that publish their cuts.
//!
//! Why the warehouse is exact. A lane hands over its tables only as an immutable cut at one of its source's commits,
//! with its position. A commit publishes the latest cut of every lane, and the derived tables that are made from exactly
//! those cuts, in one transaction of the catalog. So no lane waits for another, whether that is inside a huge
//! transaction or down. A lane that fails is opened again from its last cut. Any other error ends the session, which
//! drops all that is not committed.

mod committer;
mod exceptions;
mod frozen;
mod lanes;
mod purge;
mod queue;
mod requests;
mod run;
mod setting;
mod stash;
mod widening;

pub use requests::{Location, Rebuilds, Request, Requests};
pub use run::run;
pub use setting::Setting;
