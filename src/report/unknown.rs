//! Calls whose outcome nobody knows.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::agent::{CallFault, Event, Record};
use crate::store::sqlite::{Holder, JournalCursor, JournalEntry, TaskKey};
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

/// The tasks that have calls without a known outcome. Only their journals are read again.
#[derive(Clone, Debug, Default)]
pub(super) struct OpenCalls {
    /// Those with a call that will never have one.
    unknown: BTreeSet<TaskKey>,
    /// The calls that have started and have not ended, each with where that was written.
    running: BTreeMap<TaskKey, HashMap<CallPlace, JournalCursor>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct CallPlace {
    branch: Option<Arc<str>>,
    position: u32,
}

impl OpenCalls {
    pub(super) fn add(&mut self, entry: &JournalEntry<'_>) {
        let JournalEntry { key, record, cursor, .. } = *entry;
        let place = |position| CallPlace { branch: record.thread.clone(), position };
        match record.event {
            Event::CallStarted { call } => {
                self.running.entry(key).or_default().insert(place(call), cursor);
            }
            Event::CallEnded { call, .. } => {
                if leaves_outcome_unknown(&record.event) {
                    self.unknown.insert(key);
                }
                let Some(calls) = self.running.get_mut(&key) else { return };
                calls.remove(&place(call));
                if calls.is_empty() {
                    self.running.remove(&key);
                }
            }
            _ if abandons_calls(record) && self.running.contains_key(&key) => {
                self.running.remove(&key);
                self.unknown.insert(key);
            }
            _ => {}
        }
    }

    /// A call that the `holder` has started, and that only lacks its result, is still running and is left out.
    pub(super) fn unknown_outcomes(
        &self,
        archive: &Archive,
        holder: Option<Holder>,
    ) -> Result<Vec<UnknownOutcome>, StoreError> {
        let mut interrupted = BTreeSet::new();
        for (&key, calls) in &self.running {
            if !holder.is_some_and(|holder| calls.values().any(|&cursor| holder.wrote(cursor))) {
                interrupted.insert(key);
            }
        }
        let mut unknown = Vec::new();
        for key in self.unknown.union(&interrupted) {
            if let Some(task) = archive.task_id(*key)? {
                unknown.extend(find_in_journal(&task, &archive.records(&task)?, interrupted.contains(key)));
            }
        }
        Ok(unknown)
    }
}

/// Format 1 has only the fault.
fn leaves_outcome_unknown(event: &Event) -> bool {
    matches!(
        event,
        Event::CallEnded { outcome_unknown: true, .. }
            | Event::CallEnded { fault: Some(CallFault::OutcomeUnknown), .. }
    )
}

/// A call that was running when its task ended or started over will never have a result.
fn abandons_calls(record: &Record) -> bool {
    record.task_start().is_some() || record.ends_task()
}

fn find_in_journal(task: &str, records: &[Record], is_interrupted: bool) -> Vec<UnknownOutcome> {
    let mut branches = BTreeMap::<_, BranchCalls>::new();
    let mut unknown = Vec::new();
    for record in records {
        if abandons_calls(record) {
            unknown.extend(std::mem::take(&mut branches).values().flat_map(|calls| calls.describe_running(task)));
        }
        let calls = branches.entry(&record.thread).or_default();
        calls.apply(&record.event);
        if let Event::CallEnded { call, .. } = record.event
            && leaves_outcome_unknown(&record.event)
        {
            unknown.extend(calls.describe(task, call));
        }
    }
    if is_interrupted {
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
    running: BTreeSet<u32>,
}

impl BranchCalls {
    fn apply(&mut self, event: &Event) {
        match event {
            Event::Started(start) => {
                self.nonce = start.nonce;
                self.latest = start.call.as_deref().cloned().into_iter().collect();
            }
            Event::Replied { reply, cut_off_at: None, .. } => {
                self.earlier += self.latest.len() as u32;
                self.latest = reply.calls().cloned().collect();
            }
            Event::CallStarted { call } => {
                self.running.insert(*call);
            }
            Event::CallEnded { call, .. } => {
                self.running.remove(call);
            }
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
