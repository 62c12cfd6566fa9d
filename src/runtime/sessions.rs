//! Keeps the tasks of one session in order. A session with no task has no entry.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};

#[derive(Clone, Default)]
pub(super) struct Sessions(Arc<Mutex<HashMap<String, VecDeque<Arc<Signals>>>>>);

/// A task's position in its session's queue, until it is dropped.
pub(super) struct SessionPosition {
    sessions: Sessions,
    name: String,
    own: Arc<Signals>,
    before: Option<Arc<Signals>>,
}

#[derive(Default)]
struct Signals {
    moved_up: Notify,
    /// Set once the task's start is in the store, or the task is gone.
    written: SetOnce<()>,
}

impl Sessions {
    pub(super) fn join(&self, name: &str) -> SessionPosition {
        let own = Arc::new(Signals::default());
        let mut queues = self.0.lock();
        let queue = queues.entry(name.to_owned()).or_default();
        let before = queue.back().cloned();
        queue.push_back(Arc::clone(&own));
        SessionPosition { sessions: self.clone(), name: name.to_owned(), own, before }
    }

    /// The tasks that are not first in their session.
    pub(super) fn behind(&self) -> usize {
        self.0.lock().values().map(|queue| queue.len() - 1).sum()
    }
}

impl SessionPosition {
    /// A store orders a session by its tasks' first writes, so those are made in the queue's order.
    pub(super) async fn write_in_order<T>(&self, write: impl Future<Output = T>) -> T {
        if let Some(before) = &self.before {
            before.written.wait().await;
        }
        let written = write.await;
        let _ = self.own.written.set(());
        written
    }

    pub(super) fn is_first(&self) -> bool {
        let queues = self.sessions.0.lock();
        queues.get(&self.name).and_then(VecDeque::front).is_some_and(|first| Arc::ptr_eq(first, &self.own))
    }

    pub(super) async fn until_first(&self) {
        while !self.is_first() {
            self.own.moved_up.notified().await;
        }
    }
}

impl Drop for SessionPosition {
    fn drop(&mut self) {
        let _ = self.own.written.set(());
        let mut queues = self.sessions.0.lock();
        let Some(queue) = queues.get_mut(&self.name) else { return };
        queue.retain(|position| !Arc::ptr_eq(position, &self.own));
        match queue.front() {
            Some(first) => first.moved_up.notify_one(),
            None => {
                queues.remove(&self.name);
            }
        }
    }
}
