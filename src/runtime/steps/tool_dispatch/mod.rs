//! Runs one call on its tool's workers: limits, outages, retries, and whether its outcome is known.

mod failed;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use self::failed::{FailedDispatch, Setback, Spell, gave_up};
use super::context::StepContext;
use crate::agent::{CallFault, Event};
use crate::limit::{ADMISSION_LIFETIME, DispatchHistory, Release};
use crate::media::Attachment;
use crate::runtime::actors::{Arguments, CallPermit, Data, WorkerGroup};
use crate::runtime::halt::Result;
use crate::telemetry::ToolSpan;
use crate::tool::{CallContext, Reader, Tool, until_descriptors_are_free};
use crate::transcript::ToolCall;

/// The most of a result that a summarizer is given: about 100,000 tokens.
pub(super) const MAX_MATERIAL_CHARS: usize = 400_000;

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
    /// The arguments as hooks or a person have approved them. `None` if they are the model's own.
    pub(super) passed_arguments: Option<Box<Value>>,
    /// What the tool returned beside its data.
    pub(super) attachments: Vec<Attachment>,
    pub(super) span: Option<ToolSpan>,
    pub(super) waited: Duration,
    pub(super) running: Duration,
}

/// The failures, retries and waits of one call so far.
#[derive(Default)]
struct Dispatches {
    history: DispatchHistory,
    retries: u32,
    /// The 429s that it has waited out, which use up no retries.
    rate_limits: u32,
    spell: Option<Spell>,
    /// Since when, and how often, this process has been out of descriptors, memory or processes for the call.
    not_started: Option<(Instant, u32)>,
    /// Before the next dispatch.
    pause: Duration,
    needs_isolation: bool,
    /// Whether the tool has served other calls since it turned this one away.
    saw_others_served: bool,
    last_error: Option<Box<str>>,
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

    /// The call's span, which its first dispatch opens.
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

    /// The call's arguments. The model's own are parsed again, which costs less than keeping their tree while the call
    /// waits.
    pub(super) fn arguments(&self) -> Box<Value> {
        let own = || Box::new(crate::json::parse_exact(&self.call.arguments).unwrap_or_default());
        self.passed_arguments.clone().unwrap_or_else(own)
    }

    /// Text if the handler takes it and nothing needs the parsed arguments. With hooks, `passed_arguments` is always
    /// set.
    fn arguments_for(&self, group: &WorkerGroup) -> Arguments {
        match &group.tool.text_handler {
            Some(handler) if self.passed_arguments.is_none() && !group.result_checks.needs_tree() => {
                Arguments::Text(Arc::clone(handler), self.call.arguments.clone())
            }
            _ => Arguments::Tree(self.arguments()),
        }
    }

    pub(super) fn reader(&self, tool: &Tool) -> Reader {
        match &tool.policy {
            _ if self.context.branch.start.call.is_some() => Reader::Step,
            policy if policy.summarizer.is_some() => {
                Reader::Model { max_chars: policy.max_result_chars.max(MAX_MATERIAL_CHARS) }
            }
            policy => Reader::Model { max_chars: policy.max_result_chars },
        }
    }

    pub(super) async fn execute(&mut self, group: &WorkerGroup) -> Result<Result<Data, CallFailure>> {
        let branch = self.context.branch;
        let policy = &group.tool.policy;
        let health = &group.backend.health;
        let mut dispatches = Dispatches::default();
        loop {
            let permit = self.admit(group, &dispatches).await?;
            let context = CallContext {
                task: Arc::clone(&branch.journal().task),
                nonce: self.context.conversation.nonce(),
                ordinal: self.ordinal,
                traceparent: self.span(&group.tool.spec.name).dispatch(group.tool.mcp_method),
                scratch: Arc::clone(&branch.task.scratch),
                is_idempotent: policy.idempotent,
                needs_isolation: dispatches.needs_isolation,
                reader: self.reader(&group.tool),
                secrets: None,
            };
            let timeout = self.time_left().map_or(policy.timeout, |left| left.min(policy.timeout));
            if let Some(spell) = &mut dispatches.spell {
                spell.handle_send(health);
            }
            let dispatch = branch.task.entry.begin_call(health);
            let counted = health.record.count_running();
            let (outcome, running) = group.call(permit, self.arguments_for(group), context, timeout).await;
            let attachments = branch.task.scratch.take_attachments((self.context.conversation.nonce(), self.ordinal));
            let handling = match outcome {
                Ok(data) => {
                    self.attachments = attachments;
                    self.running += running;
                    health.record.note_success(dispatch);
                    branch.task.entry.call_answered(health, dispatch);
                    return Ok(Ok(data));
                }
                Err(error) => {
                    drop((counted, attachments));
                    let failed = FailedDispatch::new(group, dispatch, error, timeout, running);
                    Box::pin(Setback { call: self, group, failed, dispatches: &mut dispatches }.handle())
                }
            };
            if let Some(failure) = handling.await? {
                return Ok(Err(failure));
            }
        }
    }

    /// Waits for the tool's limits and for the tool to be up, and records the intent to run.
    async fn admit(&mut self, group: &WorkerGroup, dispatches: &Dispatches) -> Result<CallPermit> {
        let branch = self.context.branch;
        let admission = &branch.shared().admission;
        let at_once = if dispatches.pause.is_zero() { group.try_admit(admission) } else { None };
        let (permit, paced_at) = match at_once {
            Some(permit) if !group.backend.health.is_failing() => (permit, None),
            _ => {
                drop(at_once);
                let (permit, at) = Box::pin(self.wait_for_tool(group, dispatches)).await?;
                (permit, Some(at))
            }
        };
        if !group.tool.policy.idempotent {
            branch.record(Event::CallStarted { call: self.position, withdrawn: false });
        }
        if branch.shared().store.is_some() {
            // The turn's other calls get to record their start too, and share the write.
            tokio::task::yield_now().await;
            branch.journal().save().await?;
            if paced_at.is_some_and(|at| at.elapsed() > ADMISSION_LIFETIME) {
                // Its start is recorded, so it runs even if the runtime stops meanwhile.
                Box::pin(group.pace(admission)).await;
            }
        }
        Ok(permit)
    }

    async fn wait_for_tool(&mut self, group: &WorkerGroup, dispatches: &Dispatches) -> Result<(CallPermit, Instant)> {
        let branch = self.context.branch;
        let journal = branch.journal();
        let admission = &branch.shared().admission;
        let since = Instant::now();
        let mut admitted = journal.saving(pin!(group.admit(dispatches.pause, admission))).await??;
        if dispatches.not_started.is_some() {
            admission.unless_stopped(until_descriptors_are_free()).await?;
            admitted.1 = Instant::now();
        }
        // Asked only now, since the tool may have gone down while the call stood in line.
        let failures = dispatches.history.failures + dispatches.rate_limits;
        let policy = &group.tool.policy;
        if policy.waits_for_recovery
            && let Some(hold) = branch.task.entry.hold_call(&group.backend.health, failures, policy.idempotent)
        {
            drop(admitted);
            match journal.saving(Box::pin(branch.task.entry.wait_out(hold))).await? {
                Release::TryAgain => {}
                Release::GiveUp(why) => return Err(gave_up(&why, dispatches.last_error.as_deref())),
                Release::Stopped(reason) => return Err(reason.into()),
            }
            admitted = Box::pin(group.admit(Duration::ZERO, admission)).await?;
        }
        if group.backend.health.is_failing() {
            journal.saving(Box::pin(branch.task.entry.pace_call(&group.backend.health))).await??;
            admitted.1 = Instant::now();
        }
        self.waited += admitted.1 - since;
        Ok(admitted)
    }
}
