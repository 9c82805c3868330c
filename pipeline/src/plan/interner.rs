//! One copy of each value that many tables' plans have, as the tables of tenants and shards do.
//!
//! A value is only ever swapped for one that `==` holds equal, so the types here must derive their equality from all
//! their fields. A hash merely finds the candidate. No value changes while it can be found, since `Arc::make_mut` leaves
//! the weak references behind.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// It keeps no value alive.
pub(super) struct Interner<T>(Mutex<Seen<T>>);

struct Seen<T> {
    by_hash: BTreeMap<u64, Weak<T>>,
    /// With more entries, those of the values that have gone are removed.
    most_entries: usize,
}

impl<T: Eq + Hash> Interner<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Seen { by_hash: BTreeMap::new(), most_entries: 0 }))
    }

    /// An equal value that is in use already, or else this one.
    pub fn intern(&self, value: impl Into<Arc<T>>) -> Arc<T> {
        let value = value.into();
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&value);
        let mut seen = self.0.lock();
        if let Some(equal) = seen.by_hash.get(&hash).and_then(Weak::upgrade).filter(|known| *known == value) {
            return equal;
        }
        seen.by_hash.insert(hash, Arc::downgrade(&value));
        if seen.by_hash.len() > seen.most_entries {
            seen.by_hash.retain(|_, known| known.strong_count() > 0);
            seen.most_entries = 2 * seen.by_hash.len();
        }
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Colliding(u32);

    impl Hash for Colliding {
        fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
    }

    #[test]
    fn only_equal_values_are_shared_and_a_write_reaches_no_other() {
        let interner = Interner::<Colliding>::new();
        let [one, mut two, equal] = [1, 2, 2].map(|number| interner.intern(Colliding(number)));
        assert!(Arc::ptr_eq(&two, &equal));
        Arc::make_mut(&mut two).0 = 3;
        assert_eq!([one.0, two.0, equal.0, interner.intern(Colliding(2)).0], [1, 3, 2, 2]);
    }

    #[test]
    fn values_that_have_gone_are_forgotten() {
        let interner = Interner::<u32>::new();
        let kept = interner.intern(0);
        (1..1_000).for_each(|number| drop(interner.intern(number)));
        assert!(interner.0.lock().by_hash.len() <= 5 && Arc::ptr_eq(&kept, &interner.intern(0)));
    }
}
