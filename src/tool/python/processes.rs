//! The workers of one function. They start as calls need them, and one that dies or is retired is replaced.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::worker::Worker;
use crate::tool::{Command, ToolError};

#[derive(Clone)]
pub(super) struct Processes(Arc<Shared>);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    /// One worker takes all calls at once.
    Shared,
    /// Each worker takes one call at a time.
    Exclusive,
}

struct Shared {
    command: Command,
    function: String,
    sharing: Sharing,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// Those that can take a call.
    ready: Vec<Arc<Worker>>,
    starting: usize,
    /// Calls that wait for a worker.
    waiting: usize,
    /// How many workers have failed to start, and why the last one did.
    failed_starts: u64,
    failure: Option<ToolError>,
}

impl Processes {
    pub(super) fn new(command: Command, function: &str, first: Option<Worker>, sharing: Sharing) -> Self {
        let state = Mutex::new(State { ready: first.map(Arc::new).into_iter().collect(), ..State::default() });
        Self(Arc::new(Shared { command, function: function.to_owned(), sharing, state, changed: Notify::new() }))
    }

    pub(super) fn is_shared(&self) -> bool {
        self.0.sharing == Sharing::Shared
    }

    /// Whichever worker is ready first: a new one, or one whose call ends meanwhile.
    pub(super) async fn take(&self) -> Result<Arc<Worker>, ToolError> {
        let _waiting = Waiting::new(&self.0);
        let failed_before = self.0.state.lock().failed_starts;
        loop {
            let changed = self.0.changed.notified();
            {
                let mut state = self.0.state.lock();
                state.ready.retain(|worker| worker.is_alive());
                let ready = if self.is_shared() { state.ready.last().cloned() } else { state.ready.pop() };
                if let Some(worker) = ready {
                    return Ok(worker);
                }
                if let Some(error) = state.failure.as_ref().filter(|_| state.failed_starts > failed_before) {
                    return Err(error.clone());
                }
                let wanted = if self.is_shared() { 1 } else { state.waiting };
                if state.starting < wanted {
                    self.start_worker(&mut state);
                }
            }
            changed.await;
        }
    }

    /// In a task of its own, so that the import still ends if the call that asked for it is cancelled.
    fn start_worker(&self, state: &mut State) {
        state.starting += 1;
        let shared = Arc::clone(&self.0);
        tokio::spawn(async move {
            let started = Worker::start(&shared.command, &shared.function).await;
            let mut state = shared.state.lock();
            state.starting -= 1;
            match started {
                Ok((worker, _)) => state.ready.push(Arc::new(worker)),
                Err(error) => {
                    state.failed_starts += 1;
                    state.failure = Some(error);
                }
            }
            shared.changed.notify_waiters();
        });
    }

    pub(super) fn give_back(&self, worker: Arc<Worker>) {
        if !self.is_shared() {
            self.0.state.lock().ready.push(worker);
            self.0.changed.notify_waiters();
        }
    }

    /// Gives `worker` no more calls. It ends when the last of its calls lets go of it.
    pub(super) fn retire(&self, worker: &Arc<Worker>) {
        self.0.state.lock().ready.retain(|ready| !Arc::ptr_eq(ready, worker));
    }

    pub(super) async fn close(&self) {
        let workers = std::mem::take(&mut self.0.state.lock().ready);
        futures::future::join_all(workers.iter().map(|worker| worker.stop())).await;
    }
}

/// Counts a call as waiting for a worker.
struct Waiting<'a>(&'a Shared);

impl<'a> Waiting<'a> {
    fn new(shared: &'a Shared) -> Self {
        shared.state.lock().waiting += 1;
        Self(shared)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting -= 1;
    }
}
