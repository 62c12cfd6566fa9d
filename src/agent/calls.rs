//! Decides whether each tool call of a reply is run, refused or answered by the loop itself.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    Approval, BranchPath, CallFault, Callable, Callables, Conversation, Decision, Event, FailureKind, Record, Target,
    TaskError,
};
use crate::json::ExactError;
use crate::text::{excerpt, list};
use crate::tool::CallContext;
use crate::transcript::{ToolCall, ToolResult};

/// More calls in one reply than any task needs. Beyond it, a reply could flood the tools.
const MAX_CALLS_PER_TURN: usize = 256;
const UNKNOWN_OUTCOME: &str = "the call was interrupted, and its outcome is unknown: it may or may not have taken effect. \
    It was not run again; check before you repeat it";

/// The state of one call of the last reply.
#[derive(Clone, Debug)]
pub(super) enum CallState {
    Open,
    Asked(Arc<Approval>),
    Decided(Arc<Approval>, Decision),
    /// It may have had its effect.
    Started,
    Ended(ToolResult),
}

impl CallState {
    pub(super) fn decide(self, decision: &Decision) -> Self {
        match self {
            Self::Asked(approval) => Self::Decided(approval, decision.clone()),
            other => other,
        }
    }

    pub(super) fn into_result(self) -> ToolResult {
        match self {
            Self::Ended(result) => result,
            Self::Started => ToolResult::failure(UNKNOWN_OUTCOME),
            _ => ToolResult::failure("the call has no result, because its turn was interrupted"),
        }
    }
}

/// A call that has no result yet, and what the driver must do about it.
#[derive(Debug)]
pub(crate) struct PendingCall<'a> {
    /// Its position in the reply.
    pub(crate) position: u32,
    /// Its position among all calls of the branch.
    pub(crate) ordinal: u32,
    pub(crate) call: &'a ToolCall,
    pub(crate) action: Action<'a>,
}

/// What to do about one call. It is kept small, since each call's future has room for it several times.
#[derive(Debug)]
pub(crate) enum Action<'a> {
    /// The loop has the result already.
    Settle { tool: &'a str, outcome: Box<Result<Value, (CallFault, String)>> },
    /// The arguments are valid. Hooks and any approval are still to come.
    Propose(&'a Callable),
    /// A person has been asked, and their decision is not yet recorded.
    Await(&'a Callable, Arc<Approval>),
    /// Exactly these arguments have passed the hooks and any approval.
    Run(&'a Callable, Box<Value>),
}

impl Event {
    /// The end of a call that took no time.
    pub(crate) fn settled(call: u32, tool: &str, outcome: Result<Value, (CallFault, String)>) -> Self {
        let (result, fault) = match outcome {
            Ok(data) => (ToolResult::success(&data), None),
            Err((fault, message)) => (ToolResult::failure(&message), Some(fault)),
        };
        Self::CallEnded {
            call,
            tool: excerpt(tool, 100).into(),
            result,
            fault,
            outcome_unknown: fault == Some(CallFault::OutcomeUnknown),
            detail: None,
            left_files: false,
            duration_ms: 0,
            waited_ms: 0,
        }
    }
}

impl Conversation {
    /// The place among all calls of the branch of the call at `position` in the last reply.
    fn ordinal(&self, position: u32) -> u32 {
        self.task.earlier_calls + position
    }

    /// The idempotency key of the call at `position` in the last reply, which is also the id of its approval.
    pub(crate) fn call_key(&self, position: u32) -> String {
        CallContext::key(self.nonce(), self.ordinal(position))
    }

    /// The calls of the last reply with their positions, for as long as one of them has no result. Or a tool step's call.
    pub(super) fn calls(&self) -> impl Iterator<Item = (u32, &ToolCall, &CallState)> {
        let calls = self.task.reply.iter().flat_map(|reply| reply.calls()).chain(self.task.step_call.as_deref());
        (0..).zip(calls.zip(&self.task.calls)).map(|(position, (call, state))| (position, call, state))
    }

    /// Takes in the start of a call beneath a sub-agent of a task that is over. The call to that sub-agent may then
    /// have had an effect too, which the model must be told if it never got its result.
    pub(super) fn mark_delegation_as_started(&mut self, started: &Record) {
        let delegation = self.calls().find_map(|(position, call, state)| {
            let is_beneath = started.is_within(Some(&BranchPath::numbered(&call.name, self.ordinal(position))));
            (is_beneath && !matches!(state, CallState::Ended(_))).then_some(position)
        });
        if let Some(position) = delegation {
            self.task.calls[position as usize] = CallState::Started;
        }
    }

    /// What to do for each call that has no result yet.
    pub(super) fn pending_calls<'a>(&'a self, callables: &'a Callables) -> Vec<PendingCall<'a>> {
        let mut pending = Vec::new();
        let first_handoff =
            self.calls().find(|(_, call, _)| is_handoff(call, callables)).map(|(position, ..)| position);
        for (position, call, state) in self.calls() {
            let action = match (state, callables.get(&call.name)) {
                (CallState::Ended(_), _) => continue,
                (CallState::Started, _) => refuse(call, CallFault::OutcomeUnknown, UNKNOWN_OUTCOME),
                (_, None) => refuse_unknown_tool(call, callables),
                (CallState::Asked(approval), Some(callable)) => Action::Await(callable, Arc::clone(approval)),
                (CallState::Decided(approval, decision), Some(callable)) => {
                    Action::after_decision(callable, approval, decision)
                }
                (CallState::Open, _) if position as usize >= MAX_CALLS_PER_TURN => refuse(
                    call,
                    CallFault::Denied,
                    format!("not run: one reply may make at most {MAX_CALLS_PER_TURN} calls"),
                ),
                (CallState::Open, _)
                    if first_handoff.is_some_and(|first| first < position) && is_handoff(call, callables) =>
                {
                    refuse(call, CallFault::Denied, "the conversation is already being handed to another agent")
                }
                (CallState::Open, Some(callable)) => match check_arguments(call, callable) {
                    Ok(()) => Action::Propose(callable),
                    Err(why) => refuse(call, CallFault::InvalidArguments, why),
                },
            };
            pending.push(PendingCall { position, ordinal: self.ordinal(position), call, action });
        }
        pending
    }

    /// The failure of a call whose tool is set to fail the task.
    pub(crate) fn fatal_call(&self, callables: &Callables) -> Option<TaskError> {
        let is_fatal = |tool: &str| callables.get(tool).is_some_and(|callable| callable.is_fatal);
        let (tool, result) = self.task.turn.failed_calls.iter().find(|(tool, _)| is_fatal(tool))?;
        let why = result.outcome().err().unwrap_or_default();
        Some(TaskError::new(FailureKind::Tool, format!("`{tool}` failed: {why}")))
    }
}

fn refuse(call: &ToolCall, fault: CallFault, message: impl Into<String>) -> Action<'_> {
    Action::Settle { tool: &call.name, outcome: Box::new(Err((fault, message.into()))) }
}

fn refuse_unknown_tool<'a>(call: &'a ToolCall, callables: &Callables) -> Action<'a> {
    let name = excerpt(&call.name, 100);
    let tools = list(callables.iter().map(|callable| &callable.name));
    refuse(call, CallFault::UnknownTool, format!("unknown tool `{name}`; the tools are: {tools}"))
}

fn is_handoff(call: &ToolCall, callables: &Callables) -> bool {
    callables.get(&call.name).is_some_and(|callable| matches!(callable.target, Target::Handoff(_)))
}

fn check_arguments(call: &ToolCall, callable: &Callable) -> Result<(), String> {
    let arguments = crate::json::parse_exact(&call.arguments).map_err(|error| match error {
        ExactError::Invalid(error) => {
            format!("the arguments are not valid JSON ({error}): {}", excerpt(&call.arguments, 200))
        }
        ExactError::LongInteger(_) => format!("{error}; pass it as a string"),
    })?;
    callable.schema.check_written(&arguments, &call.arguments).map_err(|why| callable.invalid(&why))
}

impl Callable {
    pub(crate) fn check(&self, arguments: &Value) -> Result<(), String> {
        self.schema.check(arguments).map_err(|why| self.invalid(&why))
    }

    fn invalid(&self, why: &str) -> String {
        format!("invalid arguments for `{}`: {why}", self.name)
    }
}

impl<'a> Action<'a> {
    pub(crate) fn after_decision(callable: &'a Callable, approval: &Approval, decision: &Decision) -> Self {
        let outcome = if callable.target == Target::AskUser {
            match decision {
                Decision::Answer(answer) => Ok(json!({"answer": answer})),
                Decision::Approve => Ok(json!({"answer": "yes"})),
                Decision::Deny(reason) => Err(denial("the user declined to answer", reason.as_deref())),
            }
        } else {
            match decision {
                Decision::Approve => return Action::Run(callable, Box::new(approval.arguments.clone())),
                Decision::Deny(reason) => Err(denial("a person denied this call", reason.as_deref())),
                Decision::Answer(reason) => Err(denial("a person denied this call", Some(reason.as_str()))),
            }
        };
        Action::Settle { tool: &callable.name, outcome: Box::new(outcome) }
    }
}

fn denial(what: &str, reason: Option<&str>) -> (CallFault, String) {
    let message = match reason {
        Some(reason) => format!("{what}: {reason}"),
        None => what.to_owned(),
    };
    (CallFault::Denied, message)
}
