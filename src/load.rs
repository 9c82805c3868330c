//! Reads a pipeline file from disk.

#[cfg(test)]
mod reference;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use alluvia_engine::{FileVersion, PipelineConfig};
use alluvia_model::{Error, Result};
use alluvia_yaml::{Environment, MAX_BYTES, too_large};

/// A pipeline file as it was when it was read.
pub struct Contents {
    pub bytes: Vec<u8>,
    pub folder: PathBuf,
    pub file: Option<FileVersion>,
}

impl Contents {
    pub fn load(&self) -> Result<PipelineConfig> {
        self.load_text(&decode(&self.bytes)?)
    }

    fn load_text(&self, text: &str) -> Result<PipelineConfig> {
        let mut config = PipelineConfig::parse(text, &self.folder, &|name| std::env::var(name))?;
        config.file.clone_from(&self.file);
        crate::allocator::fit(config.memory_limit());
        Ok(config)
    }
}

pub fn load(file: &Path) -> Result<PipelineConfig> {
    read(file)?.load()
}

pub fn load_or_list_faults(file: &Path) -> Result<PipelineConfig, Vec<Error>> {
    let contents = read(file).map_err(|error| vec![error])?;
    let text = decode(&contents.bytes).map_err(|error| vec![error])?;
    let load = |text: &str| contents.load_text(text);
    load(&text).map_err(|first| alluvia_yaml::all_faults(&text, first, load))
}

pub fn read(file: &Path) -> Result<Contents> {
    let unreadable = |error: std::io::Error| {
        Error::config(format!("cannot read {}: {error}", file.display()))
            .remedy("give the path of a pipeline's YAML file; `alluvia init` prints one")
    };
    let path = std::path::absolute(file).map_err(unreadable)?;
    let (version, mut bytes) = (FileVersion::of(&path), Vec::new());
    File::open(file).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)).map_err(unreadable)?;
    Ok(Contents { bytes, folder: path.parent().unwrap_or(&path).to_owned(), file: Some(version) })
}

pub fn parse(bytes: &[u8], folder: &Path, environment: &Environment) -> Result<PipelineConfig> {
    PipelineConfig::parse(&decode(bytes)?, folder, environment)
}

/// A byte order mark decides the encoding, so UTF-16 works too.
fn decode(bytes: &[u8]) -> Result<String> {
    if bytes.len() > MAX_BYTES {
        return Err(too_large());
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if let Some(at) = text.find(|letter| letter == '\0' || (malformed && letter == char::REPLACEMENT_CHARACTER)) {
        let line = text[..at].matches('\n').count() as u64 + 1;
        return Err(Error::config("the file is not UTF-8 text").remedy("save it as UTF-8").at(line));
    }
    Ok(text)
}

pub fn schema_for_editors() -> Result<String> {
    alluvia_yaml::schema_for_editors(PipelineConfig::schema().clone())
}
