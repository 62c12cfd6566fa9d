//! Keeps the tasks of one session in order. A session with no task has no entry.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Default)]
pub(super) struct Sessions(Arc<Mutex<HashMap<String, VecDeque<Arc<Notify>>>>>);

/// A task's place in its session's queue, until it is dropped.
pub(super) struct Place {
    sessions: Sessions,
    name: String,
    moved_up: Arc<Notify>,
}

impl Sessions {
    pub(super) fn join(&self, name: &str) -> Place {
        let moved_up = Arc::new(Notify::new());
        self.0.lock().entry(name.to_owned()).or_default().push_back(Arc::clone(&moved_up));
        Place { sessions: self.clone(), name: name.to_owned(), moved_up }
    }
}

impl Place {
    pub(super) fn is_first(&self) -> bool {
        let queues = self.sessions.0.lock();
        queues.get(&self.name).and_then(VecDeque::front).is_some_and(|first| Arc::ptr_eq(first, &self.moved_up))
    }

    pub(super) async fn turn(&self) {
        while !self.is_first() {
            self.moved_up.notified().await;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut queues = self.sessions.0.lock();
        let Some(queue) = queues.get_mut(&self.name) else { return };
        queue.retain(|place| !Arc::ptr_eq(place, &self.moved_up));
        match queue.front() {
            Some(first) => first.notify_one(),
            None => drop(queues.remove(&self.name)),
        }
    }
}
