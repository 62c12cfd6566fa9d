//! The number of actors that are alive.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Counts one actor for as long as it lives, however it ends.
pub(super) struct ActorGuard(Arc<AtomicUsize>);

impl ActorGuard {
    pub(super) fn new(count: &Arc<AtomicUsize>) -> Self {
        count.fetch_add(1, Relaxed);
        Self(Arc::clone(count))
    }

    pub(super) fn another(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for ActorGuard {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
