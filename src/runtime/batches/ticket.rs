//! A member's wait for the end of its batch.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

/// Is dropped once the member has an outcome, or will get none.
pub(super) type Waiter = oneshot::Sender<()>;

/// The default has nothing to wait for.
#[derive(Default)]
pub(in crate::runtime) struct Ticket(Option<Place>);

struct Place {
    done: oneshot::Receiver<()>,
    _room: Option<OwnedSemaphorePermit>,
    waiting: Arc<AtomicUsize>,
}

impl Ticket {
    /// It counts among the `waiting` until it is done or dropped.
    pub(super) fn new(room: Option<OwnedSemaphorePermit>, waiting: &Arc<AtomicUsize>) -> (Self, Waiter) {
        let (waiter, done) = oneshot::channel();
        waiting.fetch_add(1, Relaxed);
        (Self(Some(Place { done, _room: room, waiting: Arc::clone(waiting) })), waiter)
    }

    pub(in crate::runtime) fn is_done(&self) -> bool {
        self.0.is_none()
    }

    pub(in crate::runtime) async fn until_done(&mut self) {
        if let Some(place) = &mut self.0 {
            let _ = (&mut place.done).await;
        }
        self.0 = None;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.waiting.fetch_sub(1, Relaxed);
    }
}
