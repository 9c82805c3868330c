//! The pipeline file, and all that can be said of it without a source or a warehouse.

mod connector;
mod derived;
mod fingerprint;
mod memory;
mod names;
mod pipeline;
mod sap;
mod settings;
mod source;
mod target;

pub use derived::{Definition, name_taken};
pub use fingerprint::{FileVersion, Fingerprint, digest_text};
pub use memory::Memory;
pub use names::{EXCEPTIONS_NAME, is_pattern, matches};
pub use pipeline::PipelineConfig;
pub use settings::Rate;
pub use source::{Entry, SHORT_FORM, SourceConfig};
pub use target::TargetConfig;
