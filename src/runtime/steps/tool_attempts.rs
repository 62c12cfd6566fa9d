//! Runs one call on its tool's workers: limits, outages, retries, and whether its outcome is known.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::context::StepContext;
use crate::agent::{CallFault, Event, FailureKind, TaskError};
use crate::limit::{ADMISSION_LIFETIME, AttemptHistory, Blame, Failure, FailureClass, Release};
use crate::media::Attachment;
use crate::retry::backoff;
use crate::runtime::actors::{Arguments, CallPermit, Data, ToolPool, WorkerError};
use crate::runtime::halt::Halt;
use crate::telemetry::ToolSpan;
use crate::tool::{CallContext, Reach, ToolError};
use crate::transcript::ToolCall;

/// A tool that asks for a longer pause than this has failed, as far as one task is concerned.
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(300);
/// How often, and for how long, a call is tried while this process lacks the means to make it.
const RESOURCE_POLL: Duration = Duration::from_millis(200);
const LONGEST_RESOURCE_WAIT: Duration = Duration::from_secs(600);
const UNKNOWN_OUTCOME: &str = "Its outcome is unknown: it may or may not have taken effect. Check before you repeat it";

/// Why a call has no data.
pub(super) struct CallFailure {
    pub(super) fault: CallFault,
    /// For the model.
    pub(super) message: String,
    /// For a person.
    pub(super) detail: Option<Arc<str>>,
    pub(super) outcome_unknown: bool,
}

impl CallFailure {
    pub(super) fn new(fault: CallFault, message: impl Into<String>) -> Self {
        Self { fault, message: message.into(), detail: None, outcome_unknown: false }
    }
}

/// One call's state. It is kept here once, and not handed down, since that would make each call's future larger.
pub(super) struct RunningCall<'s, 'a> {
    pub(super) context: &'s StepContext<'a>,
    pub(super) position: u32,
    pub(super) ordinal: u32,
    pub(super) call: &'a ToolCall,
    /// As hooks or a person have passed them. Without, they are the model's own.
    pub(super) passed_arguments: Option<Box<Value>>,
    /// What the tool returned beside its data.
    pub(super) attachments: Vec<Attachment>,
    pub(super) span: Option<ToolSpan>,
    pub(super) waited: Duration,
    pub(super) running: Duration,
}

/// What one call has been through.
#[derive(Default)]
struct Attempts {
    history: AttemptHistory,
    retries: u32,
    /// Since when this process has lacked the means to make the call.
    not_started_since: Option<Instant>,
    /// Before the next attempt.
    pause: Duration,
}

impl Attempts {
    /// The model is never told of this process's own limits. If they last, the task fails instead.
    fn prepare_resource_wait(&mut self, tool: &str, error: &ToolError) -> Result<(), TaskError> {
        if self.not_started_since.get_or_insert_with(Instant::now).elapsed() > LONGEST_RESOURCE_WAIT {
            let message = format!("this process lacks the means to call `{tool}`: {error}");
            return Err(TaskError::new(FailureKind::Tool, message));
        }
        self.pause = RESOURCE_POLL.mul_f64(0.5 + fastrand::f64());
        Ok(())
    }
}

impl<'s, 'a> RunningCall<'s, 'a> {
    pub(super) fn new(context: &'s StepContext<'a>, position: u32, ordinal: u32, call: &'a ToolCall) -> Self {
        Self {
            context,
            position,
            ordinal,
            call,
            passed_arguments: None,
            attachments: Vec::new(),
            span: None,
            waited: Duration::ZERO,
            running: Duration::ZERO,
        }
    }

    /// The call's span, which its first attempt opens.
    pub(super) fn span(&mut self, tool: &str) -> &ToolSpan {
        let span = self.span.take().unwrap_or_else(|| {
            let arguments = self.context.branch.shared().capture_content.then(|| self.arguments());
            ToolSpan::open(self.context.span_context(), tool, &self.call.id, arguments.as_deref())
        });
        self.span.insert(span)
    }

    pub(super) fn time_left(&self) -> Option<Duration> {
        self.context.time_left().map(|left| left.saturating_sub(self.running))
    }

    /// The model's own are read again, which costs less than to keep their tree while the call waits.
    pub(super) fn arguments(&self) -> Box<Value> {
        let own = || Box::new(crate::json::parse_exact(&self.call.arguments).unwrap_or_default());
        self.passed_arguments.clone().unwrap_or_else(own)
    }

    /// With hooks, which want to see trees, a call always has passed arguments.
    fn arguments_for(&self, pool: &ToolPool) -> Arguments {
        match &pool.tool.text_handler {
            Some(handler) if self.passed_arguments.is_none() && !pool.result_checks.needs_tree() => {
                Arguments::Text(Arc::clone(handler), self.call.arguments.clone())
            }
            _ => Arguments::Tree(self.arguments()),
        }
    }

    pub(super) async fn execute(&mut self, pool: &ToolPool) -> Result<Result<Data, CallFailure>, Halt> {
        let branch = self.context.branch;
        let policy = &pool.tool.policy;
        let health = &pool.backend.health;
        let mut attempts = Attempts::default();
        loop {
            let permit = self.admit(pool, &attempts).await?;
            let context = CallContext {
                task: Arc::clone(&branch.journal().task),
                nonce: self.context.conversation.nonce(),
                ordinal: self.ordinal,
                traceparent: self.span(&pool.tool.spec.name).attempt(pool.tool.mcp_method),
                scratch: Arc::clone(&branch.task.scratch),
            };
            let timeout = self.time_left().map_or(policy.timeout, |left| left.min(policy.timeout));
            let attempt = branch.task.entry.begin_call(health);
            let (outcome, running) = pool.call(permit, self.arguments_for(pool), context, timeout).await;
            let attachments = branch.task.scratch.take_attachments((self.context.conversation.nonce(), self.ordinal));
            let (fault, error) = match outcome {
                Ok(data) => {
                    self.attachments = attachments;
                    self.running += running;
                    branch.task.entry.call_answered(health, attempt);
                    return Ok(Ok(data));
                }
                Err(error) => describe(error, timeout),
            };
            if error.reach == Reach::NotStarted {
                attempts.prepare_resource_wait(&pool.tool.spec.name, &error)?;
                continue;
            }

            // The task's own timeout says nothing about the tool.
            let is_own_timeout = fault == CallFault::Timeout && timeout < policy.timeout;
            let mut blame = Blame::Request;
            if error.transient && !is_own_timeout {
                let failure = Failure { class: FailureClass::Failed, message: &error.message, retry_after: None };
                blame = branch.task.entry.call_failed(health, failure, attempt, &mut attempts.history);
            } else if fault == CallFault::Error {
                branch.task.entry.call_answered(health, attempt);
            }
            if blame == Blame::Outage && policy.idempotent {
                // It waits for the tool, which uses up neither its retries nor its task's time.
                self.waited += running;
                attempts.pause = Duration::ZERO;
            } else {
                self.running += running;
                if !self.prepare_retry(pool, &error, &mut attempts) {
                    return Ok(Err(final_failure(fault, error, policy.idempotent)));
                }
            }
            self.span(&pool.tool.spec.name).retry(fault);
        }
    }

    /// Returns whether the call is to be tried again.
    fn prepare_retry(&self, pool: &ToolPool, error: &ToolError, attempts: &mut Attempts) -> bool {
        attempts.retries += 1;
        attempts.pause = error.retry_after.unwrap_or_default().max(backoff(attempts.retries));
        let has_time = attempts.pause <= LONGEST_RETRY_WAIT && self.time_left() != Some(Duration::ZERO);
        error.transient && attempts.retries <= pool.tool.policy.max_retries && has_time
    }

    /// Waits for the tool's limits and for the tool to be up, and records the intent to run.
    async fn admit(&mut self, pool: &ToolPool, attempts: &Attempts) -> Result<CallPermit, Halt> {
        let branch = self.context.branch;
        let admission = &branch.shared().admission;
        let at_once = if attempts.pause.is_zero() { pool.try_admit(admission) } else { None };
        let (permit, paced_at) = match at_once {
            Some(permit) if !pool.backend.health.is_failing() => (permit, None),
            _ => {
                drop(at_once);
                let (permit, at) = Box::pin(self.wait_for_tool(pool, attempts)).await?;
                (permit, Some(at))
            }
        };
        if !pool.tool.policy.idempotent {
            branch.record(Event::CallStarted { call: self.position });
        }
        if branch.shared().store.is_some() {
            // The turn's other calls get to record their start too, and share the write.
            tokio::task::yield_now().await;
            branch.journal().save().await?;
            if paced_at.is_some_and(|at| at.elapsed() > ADMISSION_LIFETIME) {
                // Its start is recorded, so it runs even if the runtime stops meanwhile.
                Box::pin(pool.pace(admission)).await;
            }
        }
        Ok(permit)
    }

    async fn wait_for_tool(&mut self, pool: &ToolPool, attempts: &Attempts) -> Result<(CallPermit, Instant), Halt> {
        let branch = self.context.branch;
        let journal = branch.journal();
        let admission = &branch.shared().admission;
        let since = Instant::now();
        let mut admitted = journal.saving(pin!(pool.admit(attempts.pause, admission))).await??;
        // Asked only now, since the tool may have gone down while the call stood in line.
        if let Some(hold) = branch.task.entry.hold_call(&pool.backend.health, attempts.history.failures) {
            drop(admitted);
            match journal.saving(Box::pin(branch.task.entry.wait_out(hold))).await? {
                Release::TryAgain => {}
                Release::GiveUp(message) => return Err(TaskError::new(FailureKind::Tool, message).into()),
                Release::Stopped(reason) => return Err(reason.into()),
            }
            admitted = Box::pin(pool.admit(Duration::ZERO, admission)).await?;
        }
        self.waited += admitted.1 - since;
        Ok(admitted)
    }
}

fn describe(error: WorkerError, timeout: Duration) -> (CallFault, ToolError) {
    match error {
        WorkerError::Error(error) => (CallFault::Error, error),
        WorkerError::Crashed => (CallFault::Crashed, ToolError::new("the tool crashed")),
        WorkerError::TimedOut => {
            let message = format!("the call timed out after {}", humantime::format_duration(timeout));
            (CallFault::Timeout, ToolError { reach: Reach::Unknown, ..ToolError::transient(message, None) })
        }
    }
}

/// A model that is told of a plain failure tries again, so it must be told when that could repeat an effect.
fn final_failure(fault: CallFault, error: ToolError, is_idempotent: bool) -> CallFailure {
    let outcome_unknown = !is_idempotent && (error.reach == Reach::Unknown || fault == CallFault::Crashed);
    let mut message = error.message;
    if outcome_unknown {
        message = format!("{}. {UNKNOWN_OUTCOME}", message.trim_end_matches('.'));
    }
    CallFailure { fault, message, detail: error.detail, outcome_unknown }
}
