//! Finds the calls of a task that may or may not have had their effect.
//!
//! Each branch is replayed through the loop, so a call has the key here that its tool was given.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use super::calls::CallState;
use super::{CallFault, Conversation, Event, Record, TaskError};
use crate::text::list;

/// A call whose outcome nobody knows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct UnknownCall {
    pub(crate) tool: String,
    pub(crate) arguments: Value,
    pub(crate) idempotency_key: String,
}

/// What a journal says about calls without a known outcome.
#[derive(Default)]
pub(crate) struct UnknownCalls {
    /// Those that will never have one, in the order in which that became clear.
    pub(crate) settled: Vec<UnknownCall>,
    branches: BTreeMap<Option<Arc<str>>, BranchCalls>,
}

impl UnknownCalls {
    pub(crate) fn of(records: &[Record]) -> Self {
        let mut calls = Self::default();
        for record in records {
            calls.add(record);
        }
        calls
    }

    fn add(&mut self, record: &Record) {
        if record.abandons_calls() {
            self.settled.extend(std::mem::take(&mut self.branches).values().flat_map(BranchCalls::running));
        }
        let branch = self.branches.entry(record.thread.clone()).or_default();
        match &record.event {
            Event::Started(_) => self.settled.extend(branch.running()),
            Event::CallEnded { call, .. } if record.event.leaves_outcome_unknown() => {
                self.settled.extend(branch.describe(|position, _| position == *call));
            }
            Event::Asked { approval, .. } => {
                branch.approved_arguments.insert(approval.id.clone(), approval.arguments.clone());
            }
            _ => {}
        }
        branch.conversation.apply(&record.event);
    }

    /// The calls that have started and have no result yet. Their outcome is unknown if their run has died.
    pub(crate) fn running(&self) -> Vec<UnknownCall> {
        self.branches.values().flat_map(BranchCalls::running).collect()
    }
}

#[derive(Default)]
struct BranchCalls {
    conversation: Conversation,
    /// By the call's key. A hook may have made them differ from the model's.
    approved_arguments: BTreeMap<String, Value>,
}

impl BranchCalls {
    fn running(&self) -> Vec<UnknownCall> {
        self.describe(|_, state| matches!(state, CallState::Started))
    }

    fn describe(&self, is_wanted: impl Fn(u32, &CallState) -> bool) -> Vec<UnknownCall> {
        let wanted = self.conversation.calls().filter(|&(position, _, state)| is_wanted(position, state));
        let described = wanted.map(|(position, call, _)| {
            let idempotency_key = self.conversation.call_key(position);
            let arguments = match self.approved_arguments.get(&idempotency_key) {
                Some(arguments) => arguments.clone(),
                None => crate::json::parse_exact(&call.arguments).unwrap_or_default(),
            };
            UnknownCall { tool: call.name.clone(), arguments, idempotency_key }
        });
        described.collect()
    }
}

impl Event {
    /// Whether this ends a call without showing if it had its effect. Format 1 has only the fault.
    pub(crate) fn leaves_outcome_unknown(&self) -> bool {
        matches!(
            self,
            Self::CallEnded { outcome_unknown: true, .. }
                | Self::CallEnded { fault: Some(CallFault::OutcomeUnknown), .. }
        )
    }
}

impl Record {
    /// Whether the task ends or starts over here, so that a call which is running will never have a result.
    pub(crate) fn abandons_calls(&self) -> bool {
        self.task_start().is_some() || self.ends_task()
    }
}

impl TaskError {
    /// Adds to the message the calls that were running when the failed `attempt` ended. Whoever reads only that
    /// a task was cancelled would take it that nothing happened, and send it again.
    pub(crate) fn with_abandoned_calls(mut self, attempt: &[Record]) -> Self {
        if !attempt.iter().any(|record| matches!(record.event, Event::CallStarted { .. })) {
            return self;
        }
        let end = attempt.iter().position(Record::ends_task).unwrap_or(attempt.len());
        let running = UnknownCalls::of(&attempt[..end]).running();
        let tools: BTreeSet<_> = running.iter().map(|call| format!("`{}`", call.tool)).collect();
        if !tools.is_empty() {
            self.message += &format!(
                "; a call to {} was running, and its outcome is unknown: it may have taken effect",
                list(tools)
            );
        }
        self
    }
}
