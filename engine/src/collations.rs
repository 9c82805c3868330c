//! Learning a collation's weights when a join or a cascade first needs them.
//!
//! They are asked of a source and kept in `state_dir`, so a denormalized table can be kept while that source is down.

use std::io::Write;
use std::path::Path;

use alluvia_model::{Collation, Error, Result, Weights};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::config::PipelineConfig;
use crate::runtime::Runtime;

/// Of a kept file, which is a checksum with this seed and then JSON.
const VERSION: u64 = 1;

/// Afterwards [`Collation::known`] has it.
pub async fn learn(name: &str, config: &PipelineConfig, runtime: &Runtime) -> Result<()> {
    if Collation::known(name).is_some() {
        return Ok(());
    }
    let (folder, file) = (config.state_dir(), format!("{name}.weights"));
    let weights = match read(&folder.join(&file)) {
        Some(kept) => kept,
        None => {
            let weights = ask(name, config, runtime).await?;
            if let Err(error) = keep(&weights, &folder, &file) {
                tracing::warn!("cannot keep the weights of {name}: {error}");
            }
            weights
        }
    };
    Collation::learn(name, weights);
    Ok(())
}

async fn ask(name: &str, config: &PipelineConfig, runtime: &Runtime) -> Result<Weights> {
    let mut failure = Error::table("no source has it");
    for source in &config.sources {
        let asked =
            async { runtime.open_source(config, source, &config.name, &config.state_dir())?.weights(name).await };
        match asked.await {
            Ok(Some(weights)) => return Ok(weights),
            Ok(None) => {}
            Err(error) => failure = error,
        }
    }
    Err(failure.within(format!("cannot learn how {name} compares text")))
}

fn read(path: &Path) -> Option<Weights> {
    let bytes = std::fs::read(path).ok()?;
    let (checksum, json) = bytes.split_first_chunk()?;
    (u64::from_le_bytes(*checksum) == xxh3_64_with_seed(json, VERSION)).then(|| serde_json::from_slice(json).ok())?
}

fn keep(weights: &Weights, folder: &Path, name: &str) -> std::io::Result<()> {
    let (json, mut file) = (serde_json::to_vec(weights)?, tempfile::NamedTempFile::new_in(folder)?);
    file.write_all(&xxh3_64_with_seed(&json, VERSION).to_le_bytes())?;
    file.write_all(&json)?;
    Ok(file.persist(folder.join(name)).map(drop)?)
}
