//! A branch: one conversation or workflow of a live task, and how it starts others beneath it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tracing::Span;

use super::actors::{AgentWork, SupervisorMessage};
use super::registry::{Entry, Team};
use super::reuse::{TaskReuse, Twins};
use super::{BatchedDispatch, Halt, Inbox, Journal, Result, Shared, StepRunner, WakeUps};
use crate::agent::{BranchEnd, BranchKind, BranchPath, Event, FailureKind, Spending, Start, TaskError, TaskState};
use crate::limit::{BudgetNode, StopReason, TaskEntry};
use crate::media::Attachment;
use crate::telemetry::{AgentSpan, Parent};
use crate::tool::Scratch;
use crate::usage::Spend;

/// Takes a branch's steps. It is passed in, since a step may in turn start a branch.
pub(super) type Driver = fn(&Branch) -> BoxFuture<'_, Result<()>>;

/// What the branches of one task share while it is live.
pub(super) struct LiveTask {
    pub(super) journal: Arc<Journal>,
    pub(super) entry: Arc<TaskEntry>,
    pub(super) inbox: Arc<Inbox>,
    pub(super) wake_ups: Arc<WakeUps>,
    pub(super) scratch: Arc<Scratch>,
    pub(super) driver: Driver,
    /// The earlier tasks of its session.
    pub(super) history: Box<[TaskState]>,
    pub(super) began: Instant,
    /// Whether an earlier attempt at the task, or at judging it, failed as `model`.
    pub(super) failed_before: bool,
    /// The request in a batch that its own branch parks for, or has come back for.
    pub(super) batched: Mutex<Option<Box<BatchedDispatch>>>,
    /// These two are as in its start.
    pub(super) variant: Option<Arc<str>>,
    pub(super) renewal: u64,
    pub(super) reuse: Option<Arc<TaskReuse>>,
    pub(super) twins: Mutex<Option<Box<Twins>>>,
}

impl LiveTask {
    fn team(&self, path: Option<&BranchPath>) -> &Team {
        self.journal.shared.registry.team_of_branch(self.variant.as_deref(), path)
    }

    /// Records the start of a branch beneath the task's own.
    fn start_branch(&self, path: &BranchPath, mut start: Start) -> Arc<Start> {
        // Held until the start is recorded, so that parallel branches count each other.
        let mut twins = self.twins.lock();
        if start.call.is_none() {
            let setup_of = |start: &Start| self.team(Some(path)).setup_of(start);
            start.twin = self.journal.read(|state| twins.get_or_insert_default().count(state, &start, setup_of));
        }
        let start = Arc::new(start);
        self.journal.record(Some(path), Event::Started(Arc::clone(&start)));
        start
    }
}

/// Everything that an agent actor is given.
pub(super) struct Branch {
    pub(super) task: Arc<LiveTask>,
    /// `None` for the task's own branch.
    pub(super) path: Option<BranchPath>,
    pub(super) start: Arc<Start>,
    /// The lowest budget that it spends from, unless that is the job's.
    pub(super) budget: Option<Arc<BudgetNode>>,
    /// How many levels of sub-agents may still nest beneath it.
    pub(super) depth_left: u32,
    /// Set by the topmost agent, for all beneath it. A workflow has none, so each of its steps has its own.
    subagents: Option<Arc<SubagentAllowance>>,
    pub(super) timeout: Option<Duration>,
    pub(super) span: AgentSpan,
    pub(super) cancel: CancellationToken,
    /// Counts the branches beneath this one, at any depth, until they are gone.
    descendants: OnceLock<TaskTracker>,
    ancestors: Vec<TaskTrackerToken>,
    /// Where the journal stood when the span opened.
    opened_at: usize,
}

struct SubagentAllowance {
    most: u32,
    started: AtomicU32,
}

/// What a branch gets from its parent, or from its task.
pub(super) struct FromParent<'a> {
    budget: Option<Arc<BudgetNode>>,
    span: Parent<'a>,
    depth_left: u32,
    subagents: Option<Arc<SubagentAllowance>>,
    timeout: Option<Duration>,
    cancel: CancellationToken,
    ancestors: Vec<TaskTrackerToken>,
}

impl<'a> FromParent<'a> {
    pub(super) fn task(budget: Option<Arc<BudgetNode>>, trace: Option<&'a str>, cancel: CancellationToken) -> Self {
        Self {
            budget,
            span: Parent::Trace(trace),
            depth_left: u32::MAX,
            subagents: None,
            timeout: None,
            cancel,
            ancestors: Vec::new(),
        }
    }
}

impl Branch {
    pub(super) fn open(
        task: Arc<LiveTask>,
        path: Option<BranchPath>,
        start: Arc<Start>,
        from: FromParent<'_>,
    ) -> Arc<Self> {
        let FromParent { mut budget, span, mut depth_left, mut subagents, mut timeout, cancel, ancestors } = from;
        let journal = &task.journal;
        let mut operation = "invoke_agent";
        let mut cap = Spend::UNLIMITED;
        match task.team(path.as_ref()).entry(&start.agent) {
            Ok(Entry::Agent(wired)) => {
                let agent = &wired.compiled.agent;
                cap = agent.cap;
                depth_left = depth_left.min(agent.max_depth);
                timeout = timeout.into_iter().chain(agent.timeout).min();
                let may_delegate = !agent.subagents.is_empty() || !agent.handoffs.is_empty();
                if subagents.is_none() && may_delegate {
                    let started = AtomicU32::new(journal.read(|state| state.count_subagents(path.as_deref())));
                    subagents = Some(Arc::new(SubagentAllowance { most: agent.max_subagents, started }));
                }
            }
            Ok(Entry::Flow { cap: own, .. }) => {
                operation = "invoke_workflow";
                cap = *own;
            }
            // A tool step has no agent. For any other branch, the driver reports the error.
            Err(_) => {}
        }
        // A reservation is settled in the node that it was made in.
        if let Some(kept) = task.batched.lock().as_ref().and_then(|request| request.budget()).filter(|_| path.is_none())
        {
            budget = Some(kept);
        } else if cap != Spend::UNLIMITED {
            let spent = journal.read(|state| state.spending_of(path.as_deref()).spent());
            budget = Some(BudgetNode::for_branch(budget, cap, spent));
        }
        let span = match span {
            // A tool step is a call, and needs no agent's span around it.
            Parent::Span(parent) if start.call.is_some() => AgentSpan(parent.clone()),
            parent => AgentSpan::open(parent, (operation, &start.agent), &journal.task, start.session.as_deref()),
        };
        Arc::new(Self {
            opened_at: journal.read(|state| state.records().len()),
            task,
            path,
            start,
            budget,
            depth_left,
            subagents,
            timeout,
            span,
            cancel,
            descendants: OnceLock::new(),
            ancestors,
        })
    }

    pub(super) fn journal(&self) -> &Journal {
        &self.task.journal
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.task.journal.shared
    }

    pub(super) fn team(&self) -> &Team {
        self.task.team(self.path.as_ref())
    }

    pub(super) fn record(&self, event: Event) {
        self.journal().record(self.path.as_ref(), event);
    }

    /// Has the supervisor run the branch. `Ok` means that its end is in the journal.
    pub(super) async fn run_supervised(self: &Arc<Self>) -> Result<()> {
        let (report, outcome) = oneshot::channel();
        let _ = self.shared().agents.cast(SupervisorMessage::Run(Arc::clone(self) as _, report));
        let outcome = match outcome.await.unwrap_or_else(|_| Err(StopReason::Internal.into())) {
            // The actors are gone, so the runtime must stop. If it has stopped already, that reason stands.
            Err(Halt::Stopped(reason)) if *reason == StopReason::Internal => {
                Err(self.shared().admission.stop(*reason).into())
            }
            outcome => outcome,
        };
        self.descendants_gone().await;
        let failure = match outcome {
            Err(Halt::Failed(error)) => error,
            Err(Halt::Cancelled) if self.path.is_none() => TaskError::cancelled(),
            outcome => return outcome,
        };
        // A cancellation or a crash may come just after the end.
        if self.end().is_none() {
            self.record(Event::ended(Err(failure)));
        }
        Ok(())
    }

    /// Waits for branches that were cancelled to stop writing to the journal.
    pub(super) async fn descendants_gone(&self) {
        if let Some(descendants) = self.descendants.get() {
            descendants.close();
            Box::pin(descendants.wait()).await;
            descendants.reopen();
        }
    }

    pub(super) fn end(&self) -> Option<BranchEnd> {
        self.journal().read(|state| state.end(self.path.as_deref()))
    }

    pub(super) fn child_path(&self, name: &str) -> BranchPath {
        BranchPath::new(self.path.as_ref(), name)
    }

    /// Counts the sub-agent `name`, unless it has started before. Fails with the limit if that is one too many.
    pub(super) fn count_subagent(&self, name: &str) -> Result<(), u32> {
        let Some(allowance) = &self.subagents else { return Ok(()) };
        let path = self.child_path(name);
        if self.journal().read(|state| state.start_of(Some(&path)).is_some()) {
            return Ok(());
        }
        let one_more = |started: u32| (started < allowance.most).then_some(started + 1);
        match allowance.started.fetch_update(Relaxed, Relaxed, one_more) {
            Ok(_) => Ok(()),
            Err(_) => Err(allowance.most),
        }
    }

    /// Runs or resumes a branch beneath this one, or returns its end if it has one. It takes no task slot, spends from
    /// this branch's budget, and is cancelled if the future is dropped.
    pub(super) async fn run_child(&self, child: ChildBranch<'_>) -> Result<BranchEnd> {
        let path = self.child_path(child.name);
        let mut end = match self.journal().read(|state| state.end(Some(&path))) {
            Some(end) => end,
            None => self.run_to_end(path.clone(), child).await?,
        };
        if self.journal().read(|state| state.has_shortened_data(&path)) {
            let why = "an earlier release kept only a part of the tool's data; redo the row to get all of it";
            end.outcome = Err(TaskError::new(FailureKind::Step, why));
        }
        Ok(end)
    }

    async fn run_to_end(&self, path: BranchPath, child: ChildBranch<'_>) -> Result<BranchEnd> {
        let journal = self.journal();
        let start = match journal.read(|state| state.start_of(Some(&path))) {
            Some(start) => start,
            None => {
                let mut start = Start { nonce: fastrand::u64(..), ..child.start };
                journal.keep_attachments(&mut start.attachments).await?;
                self.task.start_branch(&path, start)
            }
        };

        let cancel = CancellationToken::new();
        let _cancel_if_dropped = cancel.drop_guard_ref();
        let token = self.descendants.get_or_init(TaskTracker::new).token();
        let from = FromParent {
            budget: child.budget.unwrap_or_else(|| self.budget.clone()),
            span: Parent::Span(child.span),
            depth_left: self.depth_left.saturating_sub(1),
            subagents: self.subagents.clone(),
            timeout: child.timeout,
            cancel: cancel.clone(),
            ancestors: self.ancestors.iter().cloned().chain([token]).collect(),
        };
        let branch = Self::open(Arc::clone(&self.task), Some(path), start, from);
        branch.run_supervised().await?;
        branch.end().ok_or(Halt::Cancelled)
    }
}

impl AgentWork for Branch {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        (self.task.driver)(self)
    }

    fn interrupt(&self) {
        self.cancel.cancel();
    }
}

#[async_trait]
impl StepRunner for Branch {
    async fn run_step(&self, name: &str, start: Start) -> Result<Value> {
        Ok(self.run_child(ChildBranch::new(BranchKind::Step, name, start, &self.span.0)).await?.outcome?)
    }

    fn attachments(&self) -> &[Attachment] {
        &self.start.attachments
    }

    fn wake_ups(&self) -> &WakeUps {
        &self.task.wake_ups
    }
}

impl Drop for Branch {
    fn drop(&mut self) {
        if self.span.0.is_none() || self.start.call.is_some() {
            return;
        }
        let spending = self.journal().read(|state| {
            let since_opened = state.records().iter().skip(self.opened_at);
            Spending::of(since_opened.filter(|record| record.is_within(self.path.as_deref())))
        });
        let end = self.end();
        let is_suspended = end.is_none();
        let failure = end.and_then(|end| end.outcome.err()).map(|error| error.kind.to_string());
        self.span.close(&spending, failure.as_deref(), is_suspended);
    }
}

/// A branch to run beneath another.
pub(super) struct ChildBranch<'a> {
    /// Unique among its siblings, and the same after a crash.
    name: &'a str,
    start: Start,
    span: &'a Span,
    pub(super) timeout: Option<Duration>,
    /// What it spends from, if that is not its parent's budget.
    pub(super) budget: Option<Option<Arc<BudgetNode>>>,
}

impl<'a> ChildBranch<'a> {
    pub(super) fn new(kind: BranchKind, name: &'a str, mut start: Start, span: &'a Span) -> Self {
        start.call.iter_mut().for_each(|call| name.clone_into(&mut call.id));
        Self { name, start: Start { kind, ..start }, span, timeout: None, budget: None }
    }
}
