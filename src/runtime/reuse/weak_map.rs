//! A map whose values live only while something else holds them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// The first sweep for dead entries comes at this size, and each later one once the map has doubled.
const FIRST_SWEEP: usize = 1024;

pub(super) struct WeakMap<K, V>(Mutex<(HashMap<K, Weak<V>>, usize)>);

impl<K: Hash + Eq, V: Default> WeakMap<K, V> {
    pub(super) fn new() -> Self {
        Self(Mutex::new((HashMap::new(), FIRST_SWEEP)))
    }

    /// The value for `key`, or a new one if nothing holds it.
    pub(super) fn get(&self, key: K) -> Arc<V> {
        let (entries, next_sweep) = &mut *self.0.lock();
        if entries.len() >= *next_sweep {
            entries.retain(|_, value| value.strong_count() > 0);
            *next_sweep = FIRST_SWEEP.max(2 * entries.len());
        }
        let entry = entries.entry(key).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let value = Arc::default();
            *entry = Arc::downgrade(&value);
            value
        })
    }
}
