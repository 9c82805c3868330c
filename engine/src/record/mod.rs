//! What the engine keeps in the checkpoint. It is committed with the data, so it always describes that data.

mod archive;
mod companions;
mod migration;
mod pipeline;
mod resume;
mod revision;
mod source;
mod stored;
mod table;

pub use companions::{Companion, CompanionKind, PerCompanion};
pub use pipeline::{Listed, Record};
pub use resume::{Compiled, ResumePoint, out_of_reach};
pub use revision::Purpose;
pub use source::SourceRecord;
pub use table::{CopyRecord, DerivedRecord, Divergence, Lifecycle, Removal, ReplicaRecord, ShadowSum, label};
