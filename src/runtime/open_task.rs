//! The state that a task keeps from its submission to its result, even while it is parked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::oneshot;

use super::journal::{Journal, TaskObservers};
use super::reuse::TaskReuse;
use super::sessions::SessionPosition;
use super::{Inbox, OutcomeQueue, Shared, Task, TaskHandle, TaskOutcome, Unfinished};
use crate::agent::{Duplicate, Event, FailureKind, Past, Start, TaskError, TaskKey, TaskResult};
use crate::limit::{BudgetNode, StopReason, TaskEntry};
use crate::tool::Scratch;

/// All that a parked task keeps in memory.
pub(super) struct OpenTask {
    pub(super) shared: Arc<Shared>,
    pub(super) key: TaskKey,
    pub(super) inbox: Arc<Inbox>,
    pub(super) entry: Arc<TaskEntry>,
    pub(super) budget: Option<Arc<BudgetNode>>,
    pub(super) observers: TaskObservers,
    pub(super) session: Option<Box<SessionPosition>>,
    pub(super) reuse: Option<Arc<TaskReuse>>,
    /// `None` once it has been sent the outcome.
    recipient: Option<Recipient>,
    /// Kept while the task is parked only if there is no store to reload it from.
    pub(super) journal: Option<Arc<Journal>>,
    /// Kept while the task is parked only if the folder is temporary, since dropping it deletes the files.
    pub(super) scratch: Option<Arc<Scratch>>,
}

/// Where a task's outcome is sent.
pub(super) enum Recipient {
    Handle(oneshot::Sender<TaskOutcome>),
    Queue(OutcomeQueue),
}

impl Recipient {
    fn tell(self, outcome: TaskOutcome) {
        match self {
            Self::Handle(handle) => drop(handle.send(outcome)),
            Self::Queue(queue) => drop(queue.send(outcome)),
        }
    }
}

/// What is needed only until a task first runs.
pub(super) struct Submission {
    pub(super) start: Arc<Start>,
    pub(super) past: Past,
    pub(super) known_failure: Option<TaskError>,
    pub(super) duplicate: Option<Duplicate>,
    pub(super) traceparent: Option<String>,
    pub(super) accepted: Option<oneshot::Sender<()>>,
    pub(super) slot: SlotClaim,
}

/// Whether a task has its slot when its lifecycle begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SlotClaim {
    None,
    /// Taken before it was known whether the task is new, and so without the checks of a new one.
    Provisional,
    Taken,
}

impl OpenTask {
    pub(super) fn with_handle(shared: &Arc<Shared>, task: Task) -> (Self, Submission, TaskHandle) {
        let (sender, outcome) = oneshot::channel();
        let (open, submission) = Self::new(shared, task, Recipient::Handle(sender));
        let handle = TaskHandle { id: open.key.id(), outcome, inbox: Some(Arc::clone(&open.inbox)) };
        (open, submission, handle)
    }

    pub(super) fn new(shared: &Arc<Shared>, mut task: Task, recipient: Recipient) -> (Self, Submission) {
        if task.start.agent.is_empty() {
            task.start.agent = Arc::clone(&shared.registry.first);
        }
        if let Err(why) = crate::schema::check_depth(&task.start.input) {
            task.start.input = serde_json::Value::Null;
            task.known_failure = Some(TaskError::bad_task(format!("the input cannot be kept: {why}")));
        }
        if task.start.session.is_some() && shared.store.is_none() {
            task.known_failure.get_or_insert(TaskError::bad_task("a session needs a store"));
        }
        let Task { key, start, past, traceparent, budget, observers, known_failure, duplicate, .. } = task;
        let budget = budget.map(|budget| budget.0);
        shared.open_tasks.fetch_add(1, Relaxed);
        shared.known_tasks.fetch_add(1, Relaxed);
        let open = Self {
            shared: Arc::clone(shared),
            reuse: shared.reuse.for_task(&key, &start),
            key,
            inbox: Arc::new(Inbox::new(Arc::clone(&shared.admission))),
            entry: Arc::new(TaskEntry::new(&shared.admission, budget.clone())),
            budget,
            observers: if observers.is_empty() { None } else { Some(observers.into()) },
            session: None,
            recipient: Some(recipient),
            journal: None,
            scratch: None,
        };
        let start = Arc::new(start);
        (open, Submission { start, past, known_failure, duplicate, traceparent, accepted: None, slot: SlotClaim::None })
    }

    /// Reports a parked task as unfinished, since the runtime has stopped.
    pub(super) fn finish_stopped(self, reason: StopReason) {
        let so_far = self.journal.as_ref().and_then(|journal| result_so_far(journal, &reason));
        self.finish(TaskOutcome::Unfinished(Box::new(Unfinished { reason, so_far })));
    }

    /// The task is dropped before its outcome is sent, so that the receiver no longer finds it counted as open.
    pub(super) fn finish(mut self, outcome: TaskOutcome) {
        let recipient = self.recipient.take();
        drop(self);
        if let Some(recipient) = recipient {
            recipient.tell(outcome);
        }
    }
}

impl Drop for OpenTask {
    fn drop(&mut self) {
        self.shared.approvals.withdraw(&self.inbox);
        self.shared.open_tasks.fetch_sub(1, Relaxed);
        if let Some(recipient) = self.recipient.take() {
            recipient.tell(TaskOutcome::stopped(
                self.shared.admission.stop_reason().cloned().unwrap_or(StopReason::Internal),
            ));
        }
    }
}

/// The tokens and cost of a task that a stop has cut short, if it has sent a request.
pub(super) fn result_so_far(journal: &Journal, reason: &StopReason) -> Option<Box<TaskResult>> {
    journal.read(|state| {
        if !state.records().iter().any(|record| matches!(record.event, Event::Requested { .. })) {
            return None;
        }
        let stopped = Err(TaskError::new(FailureKind::Cancelled, reason));
        Some(Box::new(state.result_with(&journal.key, stopped)))
    })
}
