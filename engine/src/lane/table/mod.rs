//! One replicated table: its live generation, its copy, and every step of its lifecycle.

mod backfill;
mod carry_over;
mod catch_up;
mod compare;
mod conversion;
mod decoding;
mod divergence;
mod expiry;
mod first_past;
mod fork;
mod keep;
mod losses;
mod merge;
mod numbers;
mod partitions;
mod removal;
mod repair;
mod restore;
mod schema;
mod shadow;
mod soundness;
mod state;
mod stored_sum;
mod swap;
mod takeover;
mod transitions;
mod view;

pub use backfill::Product;
pub use carry_over::{NextStep, Step};
pub use expiry::{is_expiry_due, may_expire};
pub use restore::Start;
pub use soundness::Examiner;
pub use state::{Generation, Running};
pub use view::{SourceFacts, Table};
