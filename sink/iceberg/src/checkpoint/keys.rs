//! Going from one checkpoint's parts to a later one's, without reading the layers that they share.
//!
//! Layers never change, and new ones come after all that stay. A text that overrides one in a layer is kept, even an
//! empty one, for as long as that layer is. So a part that only shared layers have is as it was, and one that no file
//! has any more was removed.

use std::collections::BTreeSet;
use std::sync::Arc;

use alluvia_model::Result;

use super::parts::{Texts, read_layer, take_texts};
use crate::format::TableMetadata;
use crate::storage;
use crate::threads::parallel_map;

type KeySet = Arc<BTreeSet<String>>;

/// Which parts each file of a checkpoint has.
#[derive(Clone, Default)]
pub struct Keys {
    layers: Vec<(String, KeySet)>,
    inline: KeySet,
}

fn keys_of(texts: &Texts) -> KeySet {
    Arc::new(texts.keys().cloned().collect())
}

impl Keys {
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty() && self.inline.is_empty()
    }

    /// The keys of the checkpoint whose metadata was read at `location`, and at least the parts that differ from
    /// this one's. An empty text stands for a removal.
    pub fn follow(&self, location: &str, metadata: &mut TableMetadata, layers: &[String]) -> Result<(Self, Texts)> {
        let folder = storage::split(location).0;
        let read = parallel_map(layers.iter().collect(), storage::readers(location), |name| {
            Ok(match self.layers.iter().find(|(known, _)| known == name) {
                Some(shared) => (shared.clone(), Texts::new()),
                None => read_layer(folder, name).map(|(_, texts)| ((name.clone(), keys_of(&texts)), texts))?,
            })
        })?;
        let (next, texts): (Vec<_>, Vec<_>) = read.into_iter().unzip();
        let inline = take_texts(metadata);
        let next = Self { layers: next, inline: keys_of(&inline) };

        let left = self.layers.iter().filter(|(name, _)| !layers.contains(name)).map(|(_, keys)| keys);
        let removed = left.chain([&self.inline]).flat_map(|keys| keys.iter()).filter(|key| !next.has(key));
        let mut changes: Texts = removed.map(|key| (key.clone(), String::new())).collect();
        changes.extend(texts.into_iter().flatten().chain(inline));
        Ok((next, changes))
    }

    fn has(&self, key: &str) -> bool {
        self.inline.contains(key) || self.layers.iter().any(|(_, keys)| keys.contains(key))
    }
}
