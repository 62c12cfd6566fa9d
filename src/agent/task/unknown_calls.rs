//! The calls of a task that have had, or may have had, a side effect.
//!
//! Each branch is replayed through the loop, so a call has the key here that its tool was given.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use super::{TaskState, Underway};
use crate::agent::{BranchPath, CallFault, CallState, Conversation, Event, Record, TaskError};
use crate::text::list;
use crate::tool::ResultChecks;

/// A call whose outcome nobody knows.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct UnknownCall {
    pub(crate) tool: String,
    pub(crate) arguments: Value,
    pub(crate) idempotency_key: String,
}

impl TaskState {
    /// The calls of all attempts whose outcome nobody knows, apart from those that a live run may still be making.
    pub(crate) fn unknown_calls(&self, live_from: Option<usize>) -> Vec<UnknownCall> {
        let replay = Replay::of(&self.records);
        let interrupted = if self.underway().has_interrupted_call(live_from) { replay.running() } else { Vec::new() };
        [replay.unknown, interrupted].concat()
    }

    /// The tools whose side effects would be repeated if the branch ran again. A failure that a tool reported has had none.
    pub(crate) fn tools_with_effects(&self, path: &str) -> BTreeSet<String> {
        let mut tools = BTreeSet::new();
        let mut underway = Underway::default();
        for record in self.subtree(Some(path)) {
            if let Event::CallEnded { call, tool, result, fault, outcome_unknown, .. } = &record.event {
                let has_failed = *fault == Some(CallFault::Error) && !ResultChecks::has_refused(result);
                if *outcome_unknown || (underway.is_running(record, *call) && !has_failed) {
                    tools.insert(tool.to_string());
                }
            }
            underway.apply(0, record);
        }
        tools.extend(Replay::of(self.subtree(Some(path))).running().into_iter().map(|call| call.tool));
        tools
    }

    /// Adds to a failure's message the calls that were running when the task ended. Whoever reads only that a task was
    /// cancelled would take it that nothing happened, and send it again.
    pub(super) fn with_abandoned_calls(&self, mut error: TaskError) -> TaskError {
        if !self.has_started_a_call(None) {
            return error;
        }
        let running = Replay::of(self.own_work().iter().filter(|record| !record.ends_task())).running();
        let tools: BTreeSet<_> = running.iter().map(|call| format!("`{}`", call.tool)).collect();
        if !tools.is_empty() {
            let tools = list(tools);
            error.message +=
                &format!("; a call to {tools} was running, and its outcome is unknown: it may have taken effect");
        }
        error
    }
}

#[derive(Default)]
struct Replay {
    /// The calls that will never have a known outcome, in the order in which that became clear.
    unknown: Vec<UnknownCall>,
    branches: BTreeMap<Option<BranchPath>, BranchCalls>,
}

impl Replay {
    fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut replay = Self::default();
        records.into_iter().for_each(|record| replay.add(record));
        replay
    }

    fn add(&mut self, record: &Record) {
        if record.abandons_work() {
            self.unknown.extend(std::mem::take(&mut self.branches).values().flat_map(BranchCalls::running));
        }
        let branch = self.branches.entry(record.branch.clone()).or_default();
        match &record.event {
            Event::Started(_) => self.unknown.extend(branch.running()),
            Event::CallEnded { call, outcome_unknown: true, .. } => {
                self.unknown.extend(branch.describe(|position, _| position == *call));
            }
            Event::Asked { approval, .. } => {
                branch.approved_arguments.insert(approval.id.clone(), approval.arguments.clone());
            }
            _ => {}
        }
        branch.conversation.apply(&record.event);
    }

    /// The calls that have started and have no result yet.
    fn running(&self) -> Vec<UnknownCall> {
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
