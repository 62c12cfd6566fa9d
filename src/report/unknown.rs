//! Calls whose outcome nobody knows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::agent::{CallFault, Event, Record};
use crate::store::sqlite::TaskKey;
use crate::store::{Archive, StoreError};
use crate::tool::CallContext;
use crate::transcript::ToolCall;

/// A call that may or may not have had its effect.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct UnknownOutcome {
    /// The task's id.
    pub task: String,
    /// The tool.
    pub tool: String,
    /// What it was called with.
    pub arguments: Value,
    /// The key that the tool was given.
    pub idempotency_key: String,
}

/// The calls that have started and have no known outcome, by task. Only these tasks' journals are read again.
#[derive(Clone, Debug, Default)]
pub(super) struct OpenCalls(BTreeMap<TaskKey, Vec<OpenCall>>);

#[derive(Clone, Debug)]
struct OpenCall {
    branch: Option<Arc<str>>,
    position: u32,
}

impl OpenCalls {
    pub(super) fn add_record(&mut self, task: TaskKey, record: &Record) {
        match record.event {
            Event::CallStarted { call } => {
                self.0.entry(task).or_default().push(OpenCall { branch: record.thread.clone(), position: call });
            }
            Event::CallEnded { call, fault, .. } if fault != Some(CallFault::OutcomeUnknown) => {
                let Some(calls) = self.0.get_mut(&task) else { return };
                calls.retain(|open| open.branch != record.thread || open.position != call);
                if calls.is_empty() {
                    self.0.remove(&task);
                }
            }
            _ => {}
        }
    }

    /// While a run `is_live`, a call that only lacks its result is still running, and is left out.
    pub(super) fn unknown_outcomes(&self, archive: &Archive, is_live: bool) -> Result<Vec<UnknownOutcome>, StoreError> {
        let mut unknown = Vec::new();
        for &key in self.0.keys() {
            if let Some(task) = archive.task_id(key)? {
                unknown.extend(find_in_journal(&task, &archive.records(&task)?, is_live));
            }
        }
        Ok(unknown)
    }
}

fn find_in_journal(task: &str, records: &[Record], is_live: bool) -> Vec<UnknownOutcome> {
    let mut branches = HashMap::<_, BranchCalls>::new();
    let mut unknown = Vec::new();
    for record in records {
        // A call that was running when its task ended or started over will never have a result.
        if record.task_start().is_some() || record.ends_task() {
            unknown.extend(branches.drain().flat_map(|(_, calls)| calls.describe_running(task)));
        }
        let calls = branches.entry(&record.thread).or_default();
        calls.apply(&record.event);
        if let Event::CallEnded { call, fault: Some(CallFault::OutcomeUnknown), .. } = record.event {
            unknown.extend(calls.describe(task, call));
        }
    }
    if !is_live {
        unknown.extend(branches.values().flat_map(|calls| calls.describe_running(task)));
    }
    unknown
}

/// What a branch's records have said so far about its calls.
#[derive(Default)]
struct BranchCalls {
    nonce: u64,
    /// How many calls came before `latest`.
    earlier: u32,
    /// The calls of the last reply.
    latest: Vec<ToolCall>,
    /// Positions in `latest`.
    running: Vec<u32>,
}

impl BranchCalls {
    fn apply(&mut self, event: &Event) {
        match event {
            Event::Started(start) => {
                self.nonce = start.nonce;
                self.latest = start.call.as_deref().cloned().into_iter().collect();
            }
            Event::Replied { reply, .. } => {
                self.earlier += self.latest.len() as u32;
                self.latest = reply.calls().cloned().collect();
            }
            Event::CallStarted { call } => self.running.push(*call),
            Event::CallEnded { call, .. } => self.running.retain(|running| running != call),
            _ => {}
        }
    }

    fn describe(&self, task: &str, position: u32) -> Option<UnknownOutcome> {
        let call = self.latest.get(position as usize)?;
        Some(UnknownOutcome {
            task: task.to_owned(),
            tool: call.name.clone(),
            arguments: serde_json::from_str(&call.arguments).unwrap_or_default(),
            idempotency_key: CallContext::key(self.nonce, self.earlier + position),
        })
    }

    fn describe_running(&self, task: &str) -> Vec<UnknownOutcome> {
        self.running.iter().filter_map(|&position| self.describe(task, position)).collect()
    }
}
