//! An ordered map whose clones share what they have in common, so that a snapshot of it costs nothing and the
//! difference between two snapshots costs what differs.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashSet};
use std::fmt::{self, Debug};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A chunk that outgrows this is split.
const CHUNK_ENTRIES: usize = 64;

type Chunk<K, V> = Arc<BTreeMap<K, Arc<V>>>;

/// The chunks are in the order of their keys, and none is empty. A write copies only the chunk and the value that it
/// touches, and only if a clone has them too.
pub struct SharedMap<K, V>(Arc<Vec<Chunk<K, V>>>);

/// A key whose value two maps do not agree on.
#[derive(Debug, PartialEq)]
pub struct Difference<'a, K, V> {
    pub key: &'a K,
    pub before: Option<&'a V>,
    pub after: Option<&'a V>,
}

impl<K, V> SharedMap<K, V> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        self.0.iter().flat_map(|chunk| chunk.iter()).map(|(key, value)| (key, &**value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> + Clone {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }

    /// The chunk that has the key or would get it. Past the end only if there is none.
    fn place<Q: Ord + ?Sized>(&self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        let is_passed = |chunk: &Chunk<K, V>| chunk.keys().next().is_some_and(|first| first.borrow() <= key);
        self.0.partition_point(is_passed).saturating_sub(1)
    }

    /// Those outside the chunks that the other map has too.
    fn unshared<'a>(&'a self, other: &Self) -> impl Iterator<Item = (&'a K, &'a Arc<V>)> + use<'a, K, V> {
        let shared: HashSet<_> = other.0.iter().map(Arc::as_ptr).collect();
        self.0.iter().filter(move |chunk| !shared.contains(&Arc::as_ptr(chunk))).flat_map(|chunk| chunk.iter())
    }
}

impl<K: Ord, V> SharedMap<K, V> {
    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(self.place(key))?.get(key).map(|value| &**value)
    }

    pub fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.get(key).is_some()
    }

    /// In the order of their keys.
    pub fn differences<'a>(&'a self, earlier: &'a Self) -> Vec<Difference<'a, K, V>>
    where
        V: PartialEq,
    {
        if Arc::ptr_eq(&self.0, &earlier.0) {
            return Vec::new();
        }
        let mut both: BTreeMap<_, _> = earlier.unshared(self).map(|(key, it)| (key, (Some(&**it), None))).collect();
        self.unshared(earlier).for_each(|(key, value)| both.entry(key).or_default().1 = Some(&**value));
        let all = both.into_iter().map(|(key, (before, after))| Difference { key, before, after });
        all.filter(|it| !it.before.zip(it.after).is_some_and(|(a, b)| std::ptr::eq(a, b) || a == b)).collect()
    }
}

impl<K: Ord + Clone, V: Clone> SharedMap<K, V> {
    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let place = self.get(key).map(|_| self.place(key))?;
        Arc::make_mut(&mut Arc::make_mut(&mut self.0)[place]).get_mut(key).map(Arc::make_mut)
    }

    /// Copies every value that is shared.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        Arc::make_mut(&mut self.0).iter_mut().flat_map(|chunk| Arc::make_mut(chunk).values_mut()).map(Arc::make_mut)
    }

    pub fn insert(&mut self, key: K, value: V) {
        let (place, chunks) = (self.place(&key), Arc::make_mut(&mut self.0));
        if chunks.is_empty() {
            chunks.push(Chunk::default());
        }
        let chunk = Arc::make_mut(&mut chunks[place]);
        chunk.insert(key, value.into());
        if chunk.len() > CHUNK_ENTRIES
            && let Some(middle) = chunk.keys().nth(CHUNK_ENTRIES / 2).cloned()
        {
            let upper = chunk.split_off(&middle);
            chunks.insert(place + 1, upper.into());
        }
    }

    /// As [`Self::insert`], but an equal value stays, and stays shared.
    pub fn set(&mut self, key: K, value: V)
    where
        V: PartialEq,
    {
        if self.get(&key) != Some(&value) {
            self.insert(key, value);
        }
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let place = self.get(key).map(|_| self.place(key))?;
        let chunks = Arc::make_mut(&mut self.0);
        let removed = Arc::make_mut(&mut chunks[place]).remove(key);
        if chunks[place].is_empty() {
            chunks.remove(place);
        }
        removed.map(Arc::unwrap_or_clone)
    }

    pub fn retain(&mut self, mut is_kept: impl FnMut(&K, &V) -> bool) {
        let gone: Vec<K> = self.iter().filter(|(key, value)| !is_kept(key, value)).map(|it| it.0.clone()).collect();
        gone.iter().for_each(|key| drop(self.remove(key)));
    }
}

impl<K, V> Default for SharedMap<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K, V> Clone for SharedMap<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Ord, V: PartialEq> PartialEq for SharedMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.differences(other).is_empty()
    }
}

impl<K: Ord + Clone, V: Clone> Extend<(K, V)> for SharedMap<K, V> {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, entries: I) {
        entries.into_iter().for_each(|(key, value)| self.insert(key, value));
    }
}

impl<K: Ord + Clone, V: Clone> FromIterator<(K, V)> for SharedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        map.extend(entries);
        map
    }
}

impl<K: Debug, V: Debug> Debug for SharedMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<K: Serialize, V: Serialize> Serialize for SharedMap<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, K: Deserialize<'de> + Ord + Clone, V: Deserialize<'de> + Clone> Deserialize<'de> for SharedMap<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(Self::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_and_its_differences_agree_with_a_plain_map_through_splits_and_removals() {
        let (mut map, mut plain) = (SharedMap::default(), BTreeMap::new());
        let mut random = (0u64..).map(|step| xxhash_rust::xxh3::xxh3_64(&step.to_le_bytes()));
        for round in 0..120 {
            let (earlier, plain_earlier) = (map.clone(), plain.clone());
            for number in random.by_ref().take(round % 60) {
                let (key, value) = (number % 500, number >> 32 & 3);
                match number >> 40 & 3 {
                    0 => assert_eq!(map.remove(&key), plain.remove(&key)),
                    1 => map.get_mut(&key).into_iter().chain(plain.get_mut(&key)).for_each(|it| *it = value),
                    _ => _ = (map.insert(key, value), plain.insert(key, value)),
                }
            }
            if round % 50 == 49 {
                map.retain(|key, _| *key > 300);
                plain.retain(|key, _| *key > 300);
            }
            assert!(map.iter().eq(&plain) && earlier.iter().eq(&plain_earlier));
            let expected = (0..500).filter(|key| plain.get(key) != plain_earlier.get(key));
            let expected = expected.map(|key| (key, plain_earlier.get(&key), plain.get(&key)));
            assert!(map.differences(&earlier).into_iter().map(|it| (*it.key, it.before, it.after)).eq(expected));
        }
    }

    #[test]
    fn one_write_leaves_all_other_chunks_shared() {
        let earlier: SharedMap<_, _> = (0..3_000).map(|key| (key, 0)).collect();
        let mut map = earlier.clone();
        map.set(7, 0);
        map.set(1_500, 1);
        assert!((1..=CHUNK_ENTRIES).contains(&map.unshared(&earlier).count()));
    }
}
