//! The workers of one function. They start as calls need them, and one that dies or hangs is replaced.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::connection::{SentCall, outcome};
use super::worker::Worker;
use crate::tool::redactor::Redactor;
use crate::tool::{CallContext, Command, Reach, ToolError, ToolHandler};

/// An async function that does not heed a cancellation for this long is blocking its worker's other calls.
const CANCEL_GRACE: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(super) struct Pool(Arc<Shared>);

struct Shared {
    command: Command,
    function: String,
    redactor: Redactor,
    /// If so, one worker takes all calls at once. Otherwise each takes one at a time.
    is_async: bool,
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
    /// Why a worker could not start, for one of those calls.
    failure: Option<ToolError>,
}

impl Pool {
    pub(super) fn new(command: Command, function: &str, first: Worker, is_async: bool) -> Self {
        let state = Mutex::new(State { ready: vec![Arc::new(first)], ..State::default() });
        let redactor = command.redactor();
        Self(Arc::new(Shared {
            command,
            function: function.to_owned(),
            redactor,
            is_async,
            state,
            changed: Notify::new(),
        }))
    }

    /// Whichever worker is ready first: a new one, or one whose call ends meanwhile.
    async fn take(&self) -> Result<Arc<Worker>, ToolError> {
        let _waiting = Waiting::new(&self.0);
        loop {
            let changed = self.0.changed.notified();
            {
                let mut state = self.0.state.lock();
                state.ready.retain(|worker| worker.is_alive());
                let ready = if self.0.is_async { state.ready.last().cloned() } else { state.ready.pop() };
                if let Some(worker) = ready {
                    return Ok(worker);
                }
                if let Some(error) = state.failure.take() {
                    return Err(error);
                }
                let wanted = if self.0.is_async { 1 } else { state.waiting };
                if state.starting < wanted {
                    self.start_worker(&mut state);
                }
            }
            changed.await;
        }
    }

    /// In a task of its own, so that an import which takes longer than a call may still ends.
    fn start_worker(&self, state: &mut State) {
        state.starting += 1;
        let shared = Arc::clone(&self.0);
        tokio::spawn(async move {
            let started = Worker::start(&shared.command, &shared.function).await;
            let mut state = shared.state.lock();
            state.starting -= 1;
            match started {
                Ok((worker, _)) => state.ready.push(Arc::new(worker)),
                Err(error) if error.reach == Reach::NotStarted => state.failure = Some(error),
                // A function that can no longer be imported is a tool that is down.
                Err(error) => state.failure = Some(ToolError { transient: true, ..error }),
            }
            shared.changed.notify_waiters();
        });
    }

    fn give_back(&self, worker: Arc<Worker>) {
        if !self.0.is_async {
            self.0.state.lock().ready.push(worker);
            self.0.changed.notify_waiters();
        }
    }

    /// A call was dropped. A worker that is not async can only be killed, which dropping it does.
    fn abandon(&self, worker: Arc<Worker>, mut call: SentCall) {
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        if !self.0.is_async {
            return;
        }
        worker.connection.cancel(call.id);
        runtime.spawn(async move {
            if tokio::time::timeout(CANCEL_GRACE, worker.connection.reply(&mut call)).await.is_err() {
                worker.stop().await;
            }
        });
    }

    async fn death(&self, worker: &Worker, stderr_position: u64) -> ToolError {
        let status = worker.child.exit_status().await.map(|status| format!(" ({status})")).unwrap_or_default();
        let stderr = self.0.redactor.hide_in_piece(&worker.child.stderr().since(stderr_position));
        ToolError::transient(format!("the Python process ended during the call{status}"), None)
            .outcome_unknown()
            .detail(stderr)
    }
}

#[async_trait]
impl ToolHandler for Pool {
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        let (worker, sent) = loop {
            let worker = self.take().await?;
            if let Some(sent) = worker.connection.send(None, &arguments, &context).await {
                break (worker, sent);
            }
            worker.connection.closed.cancel();
        };
        let stderr_position = worker.child.stderr().position();
        let mut running = Running { pool: self, worker: Arc::clone(&worker), call: Some(sent) };
        let Some(reply) = running.reply().await else { return Err(self.death(&worker, stderr_position).await) };
        self.give_back(worker);
        outcome(reply, &context, &self.0.redactor)
    }

    async fn close(&self) {
        let workers = std::mem::take(&mut self.0.state.lock().ready);
        futures::future::join_all(workers.iter().map(|worker| worker.stop())).await;
    }
}

/// Abandons its call if it is dropped before the reply.
struct Running<'a> {
    pool: &'a Pool,
    worker: Arc<Worker>,
    call: Option<SentCall>,
}

impl Running<'_> {
    async fn reply(&mut self) -> Option<Value> {
        let reply = self.worker.connection.reply(self.call.as_mut()?).await;
        self.call = None;
        reply
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if let Some(call) = self.call.take() {
            self.pool.abandon(Arc::clone(&self.worker), call);
        }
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
