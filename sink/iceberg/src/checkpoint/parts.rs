//! The parts of a checkpoint: texts by key, of which a commit writes those that changed.
//!
//! The checkpoint's own metadata file holds the latest changes as properties. Those that have stopped changing move
//! into *layers*: immutable files of the same form, which it names. A later layer overrides an earlier one, the file
//! itself overrides all, and an empty text stands for a removal. So the one pointer in the catalog still decides all
//! parts at once. Small layers are merged as a binary counter carries, and one that is mostly overridden is written
//! again, so the files stay few and in proportion to what they hold.
//!
//! The layers are also in the table's metadata log. That keeps them from cleanup, and from another engine's removal of
//! orphans.

use std::collections::{BTreeMap, HashMap, HashSet};

use alluvia_model::{Error, Result};
use itertools::Itertools;
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_128;

use crate::format::TableMetadata;
use crate::storage;
use crate::threads::parallel_map;

/// Before a part's key, in a property's name.
const PROPERTY: &str = "alluvia.part.";
/// A commit writes up to so much again that has not changed, rather than a layer.
const CARRIED_BYTES: usize = 24 << 10;
/// A layer ends here, so that reading or merging one takes little memory.
const LAYER_BYTES: usize = 512 << 10;

pub type Texts = BTreeMap<String, String>;
pub type Changes = BTreeMap<String, LazyText>;

/// A part's next text, which is made as it is written. A commit may change the parts of all tables, and so holds the
/// texts of only one layer at a time. The default removes the part.
pub struct LazyText(Box<dyn FnOnce() -> Result<String> + Send>);

impl LazyText {
    pub fn new(make: impl FnOnce() -> Result<String> + Send + 'static) -> Self {
        Self(Box::new(make))
    }

    pub fn json(value: impl Serialize + Send + 'static) -> Self {
        Self::new(move || serde_json::to_string(&value).map_err(Error::bug))
    }

    fn make(self) -> Result<String> {
        (self.0)()
    }
}

impl From<String> for LazyText {
    fn from(text: String) -> Self {
        Self::new(|| Ok(text))
    }
}

impl Default for LazyText {
    fn default() -> Self {
        String::new().into()
    }
}

#[derive(Default)]
pub struct Parts {
    /// The checkpoint's metadata folder.
    folder: String,
    /// Oldest first.
    layers: Vec<Layer>,
    inline: Texts,
}

/// What a layer has, without the texts.
struct Layer {
    name: String,
    written_ms: i64,
    entries: HashMap<String, Entry>,
    live_bytes: usize,
    overridden_bytes: usize,
}

struct Entry {
    bytes: usize,
    /// `None` once it is overridden.
    digest: Option<u128>,
}

fn size((key, text): (&String, &String)) -> usize {
    key.len() + text.len()
}

pub(super) fn take_texts(metadata: &mut TableMetadata) -> Texts {
    let own = metadata.properties.extract_if(.., |name, _| name.starts_with(PROPERTY));
    own.map(|(name, text)| (name[PROPERTY.len()..].to_owned(), text)).collect()
}

/// When it was written, and its texts.
pub(super) fn read_layer(folder: &str, name: &str) -> Result<(i64, Texts)> {
    let mut metadata = TableMetadata::read(&format!("{folder}/{name}"))?;
    Ok((metadata.last_updated_ms, take_texts(&mut metadata)))
}

/// Makes these the only parts that the metadata has.
pub fn put_texts(metadata: &mut TableMetadata, texts: Texts) {
    metadata.properties.retain(|name, _| !name.starts_with(PROPERTY));
    metadata.properties.extend(texts.into_iter().map(|(key, text)| (format!("{PROPERTY}{key}"), text)));
}

impl Layer {
    fn new(name: String, written_ms: i64, texts: &Texts) -> Self {
        let entry = |part: (&String, &String)| {
            (part.0.clone(), Entry { bytes: size(part), digest: Some(xxh3_128(part.1.as_bytes())) })
        };
        let (entries, live_bytes) = (texts.iter().map(entry).collect(), texts.iter().map(size).sum());
        Self { name, written_ms, entries, live_bytes, overridden_bytes: 0 }
    }

    fn digest(&self, key: &str) -> Option<u128> {
        self.entries.get(key)?.digest
    }

    fn note_overridden(&mut self, key: &str) {
        if let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.digest.is_some()) {
            entry.digest = None;
            self.live_bytes -= entry.bytes;
            self.overridden_bytes += entry.bytes;
        }
    }

    /// When it was written, if it holds a text that is no longer the checkpoint's.
    fn stale_since(&self) -> Option<i64> {
        (self.overridden_bytes > 0).then_some(self.written_ms)
    }
}

/// Gathers parts, and writes a layer whenever they fill one.
struct LayerWriter<W> {
    write: W,
    now_ms: i64,
    next: Texts,
    bytes: usize,
    written: Vec<Layer>,
}

impl<W: FnMut(Texts) -> Result<String>> LayerWriter<W> {
    fn add(&mut self, (key, text): (String, String)) -> Result<()> {
        self.bytes += size((&key, &text));
        self.next.insert(key, text);
        if self.bytes >= LAYER_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if !self.next.is_empty() {
            let layer = Layer::new(String::new(), self.now_ms, &self.next);
            self.written.push(Layer { name: (self.write)(std::mem::take(&mut self.next))?, ..layer });
            self.bytes = 0;
        }
        Ok(())
    }
}

impl Parts {
    pub fn new(folder: String) -> Self {
        Self { folder, ..Self::default() }
    }

    /// Takes the parts out of the metadata that was read at `location`, and reads its layers. Gives the wanted texts.
    pub fn read(
        location: &str,
        metadata: &mut TableMetadata,
        layers: &[String],
        is_wanted: &(dyn Fn(&str) -> bool + Sync),
    ) -> Result<(Self, Texts)> {
        let mut parts = Self { inline: take_texts(metadata), ..Self::new(storage::split(location).0.to_owned()) };
        let read = parallel_map(layers.iter().collect(), storage::readers(location), |name| {
            let (written_ms, mut texts) = read_layer(&parts.folder, name)?;
            let layer = Layer::new(name.clone(), written_ms, &texts);
            texts.retain(|key, _| is_wanted(key));
            Ok((layer, texts))
        })?;
        let (layers, texts): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        let mut later: HashSet<String> = parts.inline.keys().cloned().collect();
        parts.layers = layers;
        for layer in parts.layers.iter_mut().rev() {
            let overridden = layer.entries.keys().filter(|key| !later.insert((*key).clone())).cloned().collect_vec();
            overridden.iter().for_each(|key| layer.note_overridden(key));
        }
        let mut wanted = Texts::new();
        wanted.extend(texts.into_iter().flatten());
        wanted.extend(parts.inline.clone().into_iter().filter(|(key, _)| is_wanted(key)));
        wanted.retain(|_, text| !text.is_empty());
        Ok((parts, wanted))
    }

    pub fn layers(&self) -> Vec<String> {
        self.layers.iter().map(|layer| layer.name.clone()).collect()
    }

    pub fn inline(&self) -> &Texts {
        &self.inline
    }

    /// Some more than once, and some that have been removed.
    pub fn keys(&self) -> impl Iterator<Item = &String> {
        self.inline.keys().chain(self.layers.iter().flat_map(|layer| layer.entries.keys()))
    }

    /// When the oldest layer that holds an overridden text was written.
    pub fn stale_since(&self) -> Option<i64> {
        self.layers.iter().filter_map(Layer::stale_since).min()
    }

    fn has(&self, key: &str, text: &str) -> bool {
        if let Some(own) = self.inline.get(key) {
            return own == text;
        }
        let digest = self.layers.iter().rev().find_map(|layer| layer.digest(key));
        digest.map_or(text.is_empty(), |digest| digest == xxh3_128(text.as_bytes()))
    }

    /// Whether a part is a removal that no layer is left to need.
    fn is_void(&self, key: &str, text: &str) -> bool {
        text.is_empty() && self.layers.iter().all(|layer| !layer.entries.contains_key(key))
    }

    /// `write` stores a layer and gives its name. No layer for whose time `must_purge` holds keeps an overridden text.
    pub fn change(
        &mut self,
        changes: Changes,
        now_ms: i64,
        must_purge: impl Fn(i64) -> bool,
        write: impl FnMut(Texts) -> Result<String>,
    ) -> Result<()> {
        let mut writer = LayerWriter { write, now_ms, next: Texts::new(), bytes: 0, written: Vec::new() };
        // Removals wait until it is known which layers stay to need them.
        let (mut texts, mut removals, mut changed_bytes) = (Vec::new(), Vec::new(), 0);
        for (key, text) in changes {
            let text = text.make()?;
            if self.has(&key, &text) {
                continue;
            }
            self.inline.remove(&key);
            self.layers.iter_mut().for_each(|layer| layer.note_overridden(&key));
            changed_bytes += size((&key, &text));
            if text.is_empty() { &mut removals } else { &mut texts }.push((key, text));
            if changed_bytes > LAYER_BYTES {
                texts.drain(..).try_for_each(|part| writer.add(part))?;
            }
        }
        let mut leaving = Texts::new();
        if self.inline.iter().map(size).sum::<usize>() > CARRIED_BYTES {
            leaving = std::mem::take(&mut self.inline);
        }
        let is_bulk = changed_bytes > LAYER_BYTES;
        let gathered = leaving.iter().map(size).sum::<usize>() + if is_bulk { changed_bytes } else { 0 };
        if is_bulk { &mut leaving } else { &mut self.inline }.extend(texts.into_iter().chain(removals));

        let taken = self.take_layers(gathered, must_purge);
        let mut add = |texts: Texts| {
            texts.into_iter().filter(|(key, text)| !self.is_void(key, text)).try_for_each(|part| writer.add(part))
        };
        add(leaving)?;
        for some in taken.chunks(storage::readers(&self.folder)) {
            let live = |layer: &Layer| {
                let (_, mut texts) = read_layer(&self.folder, &layer.name)?;
                texts.retain(|key, _| layer.digest(key).is_some());
                Ok(texts)
            };
            parallel_map(some.iter().collect(), some.len(), live)?.into_iter().try_for_each(&mut add)?;
        }
        writer.flush()?;
        self.layers.extend(writer.written);
        let mut inline = std::mem::take(&mut self.inline);
        inline.retain(|key, text| !self.is_void(key, text));
        self.inline = inline;
        Ok(())
    }

    /// Takes out the layers that are to be written again, together with so many bytes. Gives those that hold anything.
    fn take_layers(&mut self, mut gathered: usize, must_purge: impl Fn(i64) -> bool) -> Vec<Layer> {
        let is_worn = |it: &mut Layer| it.overridden_bytes > it.live_bytes || it.stale_since().is_some_and(&must_purge);
        let mut taken = self.layers.extract_if(.., is_worn).filter(|layer| layer.live_bytes > 0).collect_vec();
        gathered += taken.iter().map(|layer| layer.live_bytes).sum::<usize>();
        while let Some(smallest) = self.layers.iter().position_min_by_key(|layer| layer.live_bytes) {
            let bytes = self.layers[smallest].live_bytes;
            if bytes > 2 * gathered || bytes >= LAYER_BYTES / 2 {
                break;
            }
            gathered += bytes;
            taken.push(self.layers.remove(smallest));
        }
        taken
    }
}

#[cfg(test)]
mod tests;
