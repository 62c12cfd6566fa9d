//! One conversation or workflow of a live task, and how it starts others beneath it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Span;

use super::Shared;
use super::agent_supervisor::Order;
use super::cast::Player;
use super::journal::Journal;
use crate::agent::{Event, Record, Spending, Start, TaskError, current_attempt, outcome};
use crate::limit::{Purse, Seat, StopReason};
use crate::telemetry::{AgentSpan, Parent};
use crate::tool::Scratch;
use crate::usage::Spend;

/// Why a thread has no answer.
#[derive(Clone, Debug)]
pub(crate) enum Halt {
    Failed(TaskError),
    /// Only a person can move it on.
    Parked,
    Stopped(StopReason),
    Cancelled,
}

impl From<TaskError> for Halt {
    fn from(error: TaskError) -> Self {
        Self::Failed(error)
    }
}

impl From<StopReason> for Halt {
    fn from(reason: StopReason) -> Self {
        Self::Stopped(reason)
    }
}

/// What the threads of one task share while it is live.
pub(super) struct Stage {
    pub(super) journal: Arc<Journal>,
    pub(super) seat: Seat,
    pub(super) scratch: Arc<Scratch>,
    /// The earlier tasks of its session.
    pub(super) history: Vec<Vec<Record>>,
    /// Whether the task has sent no request before, and so needs the budget's leave to start.
    pub(super) is_new: bool,
    /// Whether an earlier attempt at the task failed as `model`.
    pub(super) failed_before: bool,
}

/// Everything that an agent actor is given. It outlives the actor, so a restart loses none of it.
pub(crate) struct Thread {
    pub(super) stage: Arc<Stage>,
    pub(super) path: Option<Arc<str>>,
    pub(super) start: Arc<Start>,
    pub(super) purse: Option<Arc<Purse>>,
    /// How many levels of sub-agents may still nest beneath it.
    pub(super) depth_left: u32,
    pub(super) timeout: Option<Duration>,
    pub(super) span: AgentSpan,
    pub(super) cancel: CancellationToken,
    /// Counts the threads beneath this one, at any depth, until they are gone.
    descendants: OnceLock<TaskTracker>,
    ancestors: Vec<TaskTrackerToken>,
    /// Where the journal stood when the span opened.
    opened_at: usize,
}

/// What a thread gets from above.
pub(super) struct Inheritance<'a> {
    pub(super) purse: Option<Arc<Purse>>,
    pub(super) span: Parent<'a>,
    pub(super) depth_left: u32,
    pub(super) timeout: Option<Duration>,
    pub(super) cancel: CancellationToken,
    pub(super) ancestors: Vec<TaskTrackerToken>,
}

impl Thread {
    pub(super) fn open(
        stage: Arc<Stage>,
        path: Option<Arc<str>>,
        start: Arc<Start>,
        from: Inheritance<'_>,
    ) -> Arc<Self> {
        let journal = &stage.journal;
        let (operation, cap, max_depth, timeout) = match journal.shared.cast.player(&start.agent) {
            Ok(Player::Agent(performer)) => {
                let agent = &performer.compiled.agent;
                ("invoke_agent", agent.cap, agent.max_depth, agent.timeout)
            }
            Ok(Player::Flow(_, cap)) => ("invoke_workflow", *cap, u32::MAX, None),
            // The driver reports it.
            Err(_) => ("invoke_agent", Spend::UNLIMITED, 0, None),
        };
        let purse = if cap == Spend::UNLIMITED {
            from.purse
        } else {
            // A task's cap covers its earlier attempts too.
            let spent = journal
                .read(|all| tally(if path.is_none() { all } else { current_attempt(all) }, path.as_deref()).spent);
            Some(Purse::new(from.purse, cap, spent))
        };
        let span = match from.span {
            // A tool step is a call, and needs no agent's span around it.
            Parent::Span(parent) if start.call.is_some() => AgentSpan(parent.clone()),
            parent => AgentSpan::open(parent, (operation, &start.agent), &journal.task, start.session.as_deref()),
        };
        Arc::new(Self {
            opened_at: journal.read(<[Record]>::len),
            stage,
            path,
            start,
            purse,
            depth_left: from.depth_left.min(max_depth),
            timeout: [from.timeout, timeout].into_iter().flatten().min(),
            span,
            cancel: from.cancel,
            descendants: OnceLock::new(),
            ancestors: from.ancestors,
        })
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.stage.journal
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.stage.journal.shared
    }

    pub(super) fn record(&self, event: Event) {
        self.journal().record(self.path.as_ref(), event);
    }

    /// Has the supervisor run the thread. `Ok` means that its end is in the journal.
    pub(super) async fn perform(self: &Arc<Self>) -> Result<(), Halt> {
        let (report, outcome) = oneshot::channel();
        let _ = self.shared().agents.cast(Order::Run(Arc::clone(self), report));
        let outcome = match outcome.await {
            Ok(Err(Halt::Stopped(StopReason::Requested))) | Err(_) => {
                Err(self.shared().admission.stop(StopReason::Requested).into())
            }
            Ok(outcome) => outcome,
        };
        self.descendants_gone().await;
        let failure = match outcome {
            Err(Halt::Failed(error)) => error,
            Err(Halt::Cancelled) if self.path.is_none() => TaskError::cancelled(),
            outcome => return outcome,
        };
        // A cancellation or a crash may come just after the end.
        if self.outcome().is_none() {
            self.record(Event::ended(Err(failure)));
        }
        Ok(())
    }

    /// Waits for threads that were cancelled to stop writing to the journal.
    pub(super) async fn descendants_gone(&self) {
        if let Some(descendants) = self.descendants.get() {
            descendants.close();
            Box::pin(descendants.wait()).await;
            descendants.reopen();
        }
    }

    fn outcome(&self) -> Option<(Result<Value, TaskError>, u64)> {
        self.journal().read(|records| outcome(current_attempt(records), self.path.as_deref()))
    }

    /// Runs a thread beneath this one, or goes on with it, or gives its outcome again. It takes no
    /// permit, spends from this thread's purse, and is cancelled if the future is dropped.
    /// Returns its outcome and its running time.
    pub(super) async fn child(&self, child: Child<'_>) -> Result<(Result<Value, TaskError>, Duration), Halt> {
        let name = child.name.replace('/', "_");
        let path: Arc<str> =
            self.path.as_ref().map_or_else(|| name.as_str().into(), |parent| format!("{parent}/{name}").into());
        let look_up = |records: &[Record]| {
            let attempt = current_attempt(records);
            let start = attempt.iter().find_map(|record| match &record.event {
                Event::Started(start) if record.thread.as_ref() == Some(&path) => Some(Arc::clone(start)),
                _ => None,
            });
            (start, outcome(attempt, Some(&path)))
        };
        let (started, mut ended) = self.journal().read(look_up);
        if ended.is_none() {
            let start = started.unwrap_or_else(|| {
                let start = Arc::new(Start { nonce: fastrand::u64(..), ..child.start });
                self.journal().record(Some(&path), Event::Started(Arc::clone(&start)));
                start
            });
            let cancel = CancellationToken::new();
            let _cancel_if_dropped = cancel.drop_guard_ref();
            let token = self.descendants.get_or_init(TaskTracker::new).token();
            let from = Inheritance {
                purse: self.purse.clone(),
                span: Parent::Span(child.span),
                depth_left: self.depth_left.saturating_sub(1),
                timeout: child.timeout,
                cancel: cancel.clone(),
                ancestors: self.ancestors.iter().cloned().chain([token]).collect(),
            };
            let thread = Self::open(Arc::clone(&self.stage), Some(Arc::clone(&path)), start, from);
            thread.perform().await?;
            ended = thread.outcome();
        }
        let (outcome, running_ms) = ended.ok_or(Halt::Cancelled)?;
        Ok((outcome, Duration::from_millis(running_ms)))
    }

    /// Runs a workflow's step for an agent.
    pub(crate) async fn agent_step(&self, name: &str, agent: &str, prompt: &str) -> Result<Value, Halt> {
        Ok(self.child(Child::new(name, agent, prompt, &self.span.0)).await?.0?)
    }

    /// Runs a workflow's step that is one call.
    pub(crate) async fn tool_step(&self, name: &str, tool: &str, arguments: &Value) -> Result<Value, Halt> {
        let mut child = Child::new(name, &super::cast::Cast::caller_of(tool), "", &self.span.0);
        child.start.call = Some(crate::transcript::ToolCall::new(name, tool, arguments.to_string()).into());
        Ok(self.child(child).await?.0?)
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        if self.span.0.is_none() || self.start.call.is_some() {
            return;
        }
        let ended = self.outcome().map(|(outcome, _)| outcome.err().map(|error| error.kind.to_string()));
        let books = self
            .journal()
            .read(|records| tally(records.get(self.opened_at..).unwrap_or_default(), self.path.as_deref()));
        self.span.close(&books, ended.as_ref().and_then(Option::as_deref), ended.is_none());
    }
}

/// A thread to run beneath another.
pub(super) struct Child<'a> {
    /// Unique among its siblings, and the same after a crash.
    name: &'a str,
    start: Start,
    span: &'a Span,
    pub(super) timeout: Option<Duration>,
}

impl<'a> Child<'a> {
    pub(super) fn new(name: &'a str, agent: &str, prompt: &str, span: &'a Span) -> Self {
        Self {
            name,
            start: Start { agent: agent.into(), prompt: prompt.into(), ..Start::default() },
            span,
            timeout: None,
        }
    }
}

fn tally(records: &[Record], thread: Option<&str>) -> Spending {
    Spending::of(records.iter().filter(|record| record.is_within(thread)))
}
