//! A task as its submitter sees it: before, during and after.

use std::any::Any;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use futures::Stream;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use super::inbox::Inbox;
use crate::agent::{Duplicate, Observer, Past, Record, Start, TaskError, TaskKey, TaskResult};
use crate::limit::{Budget, StopReason};
use crate::media::Attachment;

/// A subscriber may fall this many updates behind before it misses some.
const UPDATES_BUFFERED: usize = 1024;

/// Something for an agent or a workflow to do. A prompt converts into one.
///
/// ```
/// let task = regie::Task::new("Plan a picnic in Bonn.").id("row-7").agent("planner");
/// ```
#[must_use]
pub struct Task {
    pub(crate) key: TaskKey,
    pub(crate) start: Start,
    pub(crate) past: Past,
    pub(super) traceparent: Option<String>,
    pub(super) budget: Option<Budget>,
    pub(super) observers: Vec<Arc<dyn Observer>>,
    /// How the task is to fail without running, if that is known before it starts.
    pub(crate) known_failure: Option<TaskError>,
    /// Set if the task is not to run, since another has run in its place.
    pub(crate) duplicate: Option<Duplicate>,
    /// Whether an earlier run has left a request of its in a batch, which later tasks may share.
    pub(crate) rejoins_batch: bool,
}

impl Task {
    /// A task with a random id, for the runtime's first agent.
    pub fn new(prompt: impl AsRef<str>) -> Self {
        let nonce = fastrand::u64(..);
        Self {
            key: TaskKey::new(&format!("{:016x}", fastrand::u64(..))),
            start: Start { prompt: prompt.as_ref().into(), nonce, ..Start::default() },
            past: Past::None,
            traceparent: None,
            budget: None,
            observers: Vec::new(),
            known_failure: None,
            duplicate: None,
            rejoins_batch: false,
        }
    }

    /// Names the task. If the store knows the id, that task continues as it was first submitted, or
    /// gives its result again.
    pub fn id(self, id: impl AsRef<str>) -> Self {
        self.key(TaskKey::new(id.as_ref()))
    }

    pub(crate) fn key(mut self, key: TaskKey) -> Self {
        self.key = key;
        if self.past == Past::None {
            self.past = Past::Continue;
        }
        self
    }

    /// Starts the task over even if the store knows it, and reuses no earlier reply.
    ///
    /// Its cost includes the earlier attempts, but its agent's
    /// budget applies to each attempt.
    pub fn restart(mut self) -> Self {
        (self.past, self.start.renewal) = (Past::Restart, fastrand::u64(1..));
        self
    }

    /// With a [cache](crate::RuntimeBuilder::cache), identical tasks get the same answer unless this number differs.
    /// Default: 0.
    pub fn sample(mut self, number: u32) -> Self {
        self.start.sample = number;
        self
    }

    /// Sets the nonce of its start. A restart with the nonce of the current attempt continues with that attempt.
    pub(crate) fn nonce(mut self, nonce: u64) -> Self {
        self.start.nonce = nonce;
        self
    }

    /// Skips the lookup in the store. If the store does know the id, the task is refused before it acts.
    pub(crate) fn known_to_be_new(mut self) -> Self {
        self.past = Past::None;
        self
    }

    /// Has the task end with `error` without taking a step, so that it is recorded like any other.
    pub(crate) fn failing(mut self, error: TaskError) -> Self {
        self.known_failure = Some(error);
        self
    }

    /// Gives the task to this agent or workflow.
    pub fn agent(mut self, name: impl AsRef<str>) -> Self {
        self.start.agent = name.as_ref().into();
        self
    }

    /// Sets the task's fields, which its result repeats and a workflow's templates see.
    pub fn input(mut self, fields: Value) -> Self {
        self.start.input = fields;
        self
    }

    /// Adds an image or a PDF to the prompt. A workflow's steps find it by its name.
    pub fn attach(mut self, attachment: Attachment) -> Self {
        self.start.attachments.push(attachment);
        self
    }

    /// Continues the conversation of this name, which needs a store. Tasks of one session run in
    /// the order in which they were submitted.
    pub fn session(mut self, name: impl Into<String>) -> Self {
        self.start.session = Some(name.into());
        self
    }

    /// Puts an earlier exchange before the prompt, for callers who keep the conversation themselves.
    pub fn after(mut self, user: impl AsRef<str>, assistant: impl AsRef<str>) -> Self {
        self.start.history.extend([user.as_ref().into(), assistant.as_ref().into()]);
        self
    }

    /// Records whose task it is.
    pub fn owner(mut self, owner: impl Into<String>) -> Self {
        self.start.owner = Some(owner.into());
        self
    }

    /// Also charges the task to a budget that it shares with others.
    pub fn budget(mut self, budget: Budget) -> Self {
        self.budget = Some(budget);
        self
    }

    /// Puts the task's spans beneath this W3C trace context.
    pub fn traceparent(mut self, traceparent: impl Into<String>) -> Self {
        self.traceparent = Some(traceparent.into());
        self
    }

    /// Tells `observer` of this task's steps.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.observers.push(Arc::new(observer));
        self
    }

    /// The task's steps and text as they happen. A slow reader never holds the task up.
    pub fn subscribe(&mut self) -> Updates {
        let (sender, receiver) = mpsc::channel(UPDATES_BUFFERED);
        self.observers.push(Arc::new(Subscriber { sender, lagged: AtomicBool::new(false) }));
        Updates(receiver)
    }
}

impl From<&str> for Task {
    fn from(prompt: &str) -> Self {
        Self::new(prompt)
    }
}

impl From<String> for Task {
    fn from(prompt: String) -> Self {
        Self::new(prompt)
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("id", &self.key.id()).field("start", &self.start).finish_non_exhaustive()
    }
}

/// A task that has not ended, because the runtime stopped. With a store, it can continue later.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{reason}")]
#[non_exhaustive]
pub struct Unfinished {
    /// Why.
    pub reason: StopReason,
    /// Its tokens and cost so far, as a `cancelled` result, if it had sent a request. Those of a task that is
    /// parked in a store are in the store only.
    pub so_far: Option<Box<TaskResult>>,
}

/// What a task's lifecycle tells its submitter. Its contents are boxed to keep each handle small.
pub(crate) enum TaskOutcome {
    Ended(Box<TaskResult>),
    Unfinished(Box<Unfinished>),
    /// The caller's own store or observer panicked.
    Panicked(Box<dyn Any + Send>),
}

impl TaskOutcome {
    pub(crate) fn stopped(reason: StopReason) -> Self {
        Self::Unfinished(Box::new(Unfinished { reason, so_far: None }))
    }

    pub(crate) fn into_result(self) -> Result<TaskResult, Unfinished> {
        match self {
            Self::Ended(result) => Ok(*result),
            Self::Unfinished(unfinished) => Err(*unfinished),
            Self::Panicked(panic) => std::panic::resume_unwind(panic),
        }
    }
}

/// Receives the outcomes of many tasks. A handle for each would add a third to the memory of a parked task. The number
/// of open tasks bounds the queue, as long as its reader submits new tasks only while it is empty.
pub(crate) type OutcomeQueue = mpsc::UnboundedSender<TaskOutcome>;

/// A submitted task. Await it for the result.
///
/// Dropping it cancels the task, unless the runtime has [stopped](crate::Runtime::stop).
#[must_use = "dropping the handle cancels the task"]
pub struct TaskHandle {
    pub(super) id: Arc<str>,
    pub(super) outcome: oneshot::Receiver<TaskOutcome>,
    /// `None` once the handle is detached.
    pub(super) inbox: Option<Arc<Inbox>>,
}

impl TaskHandle {
    /// The task's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Ends the task as `cancelled`, unless it ends first. Its requests and calls are dropped.
    pub fn cancel(&self) {
        if let Some(inbox) = &self.inbox {
            inbox.cancel();
        }
    }

    /// Lets the task run on without a handle.
    pub fn detach(mut self) {
        self.inbox = None;
    }
}

impl Future for TaskHandle {
    type Output = Result<TaskResult, Unfinished>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let outcome = ready!(Pin::new(&mut self.outcome).poll(context));
        Poll::Ready(outcome.unwrap_or_else(|_| TaskOutcome::stopped(StopReason::Internal)).into_result())
    }
}

impl Drop for TaskHandle {
    fn drop(&mut self) {
        if let Some(inbox) = &self.inbox {
            inbox.abandon();
        }
    }
}

crate::text::debug_only!(TaskHandle, id);

/// Something that a subscribed task did.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Update {
    /// A step, with its position in the journal.
    Record(usize, Record),
    /// A piece of the reply that the model is writing. If that request then fails, it is void.
    Text(String),
    /// The reader fell behind, and missed updates here.
    Lagged,
}

/// The stream of one task's [`Update`]s. It ends when the task does.
#[derive(Debug)]
pub struct Updates(mpsc::Receiver<Update>);

impl Updates {
    /// The next update, or `None` once the task has ended.
    pub async fn recv(&mut self) -> Option<Update> {
        self.0.recv().await
    }
}

impl Stream for Updates {
    type Item = Update;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Update>> {
        self.0.poll_recv(context)
    }
}

struct Subscriber {
    sender: mpsc::Sender<Update>,
    lagged: AtomicBool,
}

impl Subscriber {
    /// The channel's last free place is kept for [`Update::Lagged`].
    fn send(&self, update: impl FnOnce() -> Update) {
        let is_full = self.sender.capacity() <= 1;
        let was_full = self.lagged.swap(is_full, Relaxed);
        if !is_full {
            let _ = self.sender.try_send(update());
        } else if !was_full {
            let _ = self.sender.try_send(Update::Lagged);
        }
    }
}

impl Observer for Subscriber {
    fn on_record(&self, _: &str, position: usize, record: &Record) {
        self.send(|| Update::Record(position, record.clone()));
    }

    fn on_text(&self, _: &str, text: &str) {
        self.send(|| Update::Text(text.to_owned()));
    }
}
