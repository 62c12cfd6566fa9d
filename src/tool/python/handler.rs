//! Runs a call on a worker, and keeps a call that crashes or blocks a shared worker from spoiling the others.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::DEFAULT_WORKERS;
use super::connection::{Addressee, SentCall};
use super::processes::{Processes, Sharing};
use super::reply::outcome;
use super::worker::Worker;
use crate::limit::Symptom;
use crate::tool::timeout::{expired, overtime, start_after};
use crate::tool::{CallContext, Command, Reach, Secrets, ToolError, ToolHandler};

/// An async function that does not heed a cancellation for this long is blocking its worker, or ignores it.
const CANCEL_GRACE: Duration = Duration::from_secs(2);
/// A free event loop answers a cancellation sooner than this.
const PROMPT_ANSWER: Duration = Duration::from_millis(250);
/// How long calls that cannot be repeated stay out of the shared worker after it has lost one of them.
const ISOLATION_TIME: Duration = Duration::from_secs(600);
/// A tool is down if this many workers in a row are lost before they begin a call.
const MAX_SENDS: usize = 3;

pub(super) struct Handler {
    /// Only an async function has it.
    shared: Option<Processes>,
    exclusive: Processes,
    /// Bounds the exclusive workers of an async function, whose `concurrency` is meant for one process.
    isolated_calls: Semaphore,
    isolate_until: Mutex<Option<Instant>>,
    secrets: Secrets,
}

/// How one sending of a call ended.
enum End {
    Replied(Value),
    TimedOut,
    NeverBegan,
    /// The event loop was blocked when the call's time ran out, by this call or another, but it has recovered.
    Delayed,
    /// The same, and the worker has been retired.
    Blocked,
    Died,
}

impl Handler {
    pub(super) fn new(command: Command, function: &str, first: Worker, is_async: bool, secrets: Secrets) -> Self {
        let mut first = Some(first);
        Self {
            shared: is_async.then(|| Processes::new(command.clone(), function, first.take(), Sharing::Shared)),
            exclusive: Processes::new(command, function, first, Sharing::Exclusive),
            isolated_calls: Semaphore::new(DEFAULT_WORKERS),
            isolate_until: Mutex::default(),
            secrets,
        }
    }

    fn pool_for(&self, context: &CallContext) -> &Processes {
        let is_isolated = context.needs_isolation || *self.isolate_until.lock() > Some(Instant::now());
        self.shared.as_ref().filter(|_| !is_isolated).unwrap_or(&self.exclusive)
    }

    /// `None` if the call never began, and so can be sent again.
    async fn send(&self, arguments: &Value, context: &CallContext) -> Result<Option<Value>, ToolError> {
        let is_async = self.shared.is_some();
        let processes = self.pool_for(context);
        let ready = start_after(async {
            let permit =
                if is_async && !processes.is_shared() { self.isolated_calls.acquire().await.ok() } else { None };
            processes.take().await.map(|worker| (worker, permit))
        });
        let (worker, _permit) =
            ready.await.map_err(|error| error.unavailable("the Python function cannot be loaded"))?;
        let stderr_position = if processes.is_shared() { 0 } else { worker.child.stderr().position() };
        let Some(sent) = worker.connection.send(Addressee::Worker { announce: is_async }, arguments, context).await
        else {
            processes.retire(&worker);
            return Ok(None);
        };
        let mut running = Running { processes, worker: Arc::clone(&worker), call: Some(sent), is_async };
        let error = match running.end().await {
            End::Replied(reply) => {
                processes.give_back(worker);
                return outcome(reply, context, &self.secrets).map(Some);
            }
            End::NeverBegan => return Ok(None),
            End::Delayed | End::Blocked if context.is_idempotent => ToolError::new("the event loop was blocked"),
            End::Died => overtime(self.death(&worker, stderr_position)).await,
            End::Blocked => {
                self.isolate_calls();
                return std::future::pending().await;
            }
            // The time is up, so the runtime ends the call at this wait.
            End::TimedOut | End::Delayed => return std::future::pending().await,
        };
        if processes.is_shared() && context.is_idempotent {
            return Err(ToolError { reach: Reach::Interrupted, ..error });
        }
        if processes.is_shared() || self.isolate_until.lock().is_some() {
            self.isolate_calls();
        }
        Err(error)
    }

    /// A call that is not idempotent cannot be made again. So after one loss, such calls stop sharing a worker.
    fn isolate_calls(&self) {
        *self.isolate_until.lock() = Some(Instant::now() + ISOLATION_TIME);
    }

    async fn death(&self, worker: &Worker, stderr_position: u64) -> ToolError {
        let status = worker.child.exit_status().await.map(|status| format!(" ({status})")).unwrap_or_default();
        let stderr = self.secrets.hide_in_piece(&worker.child.stderr().since(stderr_position));
        ToolError::transient(format!("the Python process ended during the call{status}"), None)
            .outcome_unknown()
            .shared_detail(stderr)
    }
}

#[async_trait]
impl ToolHandler for Handler {
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        for _ in 0..MAX_SENDS {
            if let Some(data) = self.send(&arguments, &context).await? {
                return Ok(data);
            }
        }
        Err(ToolError::new("no Python process has lasted long enough to begin the call")
            .turned_away(Symptom::Unreachable))
    }

    async fn close(&self) {
        futures::future::join_all(self.shared.iter().chain([&self.exclusive]).map(Processes::close)).await;
    }
}

/// A call that has been sent. If this is dropped before the end, the call is cancelled.
struct Running<'a> {
    processes: &'a Processes,
    worker: Arc<Worker>,
    call: Option<SentCall>,
    is_async: bool,
}

impl Running<'_> {
    async fn end(&mut self) -> End {
        let Self { processes, worker, call: Some(call), is_async } = self else { return End::Died };
        let end = tokio::select! {
            biased;
            reply = worker.connection.reply(call) => match reply {
                Some(reply) => End::Replied(reply),
                None if *is_async && worker.connection.never_began(call.id) => End::NeverBegan,
                None => End::Died,
            },
            () = expired(), if processes.is_shared() => overtime(cancel_late_call(processes, worker, call)).await,
        };
        self.call = None;
        end
    }
}

/// Cancels a call in a shared worker whose time is up, and finds out whether it had the event loop's attention.
async fn cancel_late_call(processes: &Processes, worker: &Arc<Worker>, call: &mut SentCall) -> End {
    let connection = &worker.connection;
    let asked_at = Instant::now();
    connection.cancel(call.id);
    let mut reply = timeout(CANCEL_GRACE, connection.reply(call)).await.ok().flatten();
    if reply.is_none() {
        processes.retire(worker);
        if !connection.has_begun(call.id) {
            // Only the worker's end makes sure that it will not begin the call later.
            worker.child.terminate();
            reply = connection.reply(call).await;
        }
    }
    match reply {
        Some(reply) if reply["unbegun"] == true => End::NeverBegan,
        Some(_) if asked_at.elapsed() < PROMPT_ANSWER => End::TimedOut,
        Some(_) => End::Delayed,
        None if connection.never_began(call.id) => End::NeverBegan,
        None => End::Blocked,
    }
}

impl Drop for Running<'_> {
    /// A worker that is not async can only be killed, which dropping it does.
    fn drop(&mut self) {
        let Some(mut call) = self.call.take().filter(|_| self.is_async) else { return };
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (processes, worker) = (self.processes.clone(), Arc::clone(&self.worker));
        worker.connection.cancel(call.id);
        runtime.spawn(async move {
            match timeout(CANCEL_GRACE, worker.connection.reply(&mut call)).await {
                Ok(_) => processes.give_back(worker),
                Err(_) => processes.retire(&worker),
            }
        });
    }
}
