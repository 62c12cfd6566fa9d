//! Holding a response back, so that a test decides what happens first.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::sync::watch;

/// Holds responses until it opens, and stays open. Clones are the same gate.
#[derive(Clone, Debug)]
pub struct Gate(watch::Sender<usize>);

impl Gate {
    pub fn closed() -> Self {
        Self::after(usize::MAX)
    }

    /// Opens once this many wait at it, which proves that they ran at the same time.
    pub fn after(arrivals: usize) -> Self {
        Self(watch::Sender::new(arrivals))
    }

    pub fn open(&self) {
        self.0.send_replace(0);
    }

    async fn pass(&self) {
        self.0.send_modify(|missing| *missing = missing.saturating_sub(1));
        self.0.subscribe().wait_for(|&missing| missing == 0).await.unwrap();
    }
}

/// What a response waits for: first its gate, then its delay.
#[derive(Clone, Debug, Default)]
pub(super) struct Hold {
    pub gate: Option<Gate>,
    pub delay: Duration,
}

impl Hold {
    pub async fn wait(&self) {
        if let Some(gate) = &self.gate {
            gate.pass().await;
        }
        if !self.delay.is_zero() {
            tokio::time::sleep(self.delay).await;
        }
    }
}

/// Counts a request until its response begins. The client counts it for longer, so a limit that
/// the client keeps is never seen to be passed.
pub(super) struct InFlight {
    all: Arc<AtomicUsize>,
    /// How many were in flight on arrival, this one included.
    pub count: usize,
}

impl InFlight {
    pub fn among(all: &Arc<AtomicUsize>) -> Self {
        Self { count: all.fetch_add(1, Ordering::SeqCst) + 1, all: all.clone() }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.all.fetch_sub(1, Ordering::SeqCst);
    }
}
