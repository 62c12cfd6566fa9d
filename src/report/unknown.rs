//! Calls whose outcome nobody knows.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::agent::{Event, Record, UnknownCalls};
use crate::store::sqlite::{Holder, JournalCursor, JournalEntry, TaskKey};
use crate::store::{Archive, StoreError};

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
            Event::CallStarted { call, withdrawn: false } => {
                self.running.entry(key).or_default().insert(place(call), cursor);
            }
            Event::CallEnded { call, .. } | Event::CallStarted { call, withdrawn: true } => {
                if record.event.leaves_outcome_unknown() {
                    self.unknown.insert(key);
                }
                let Some(calls) = self.running.get_mut(&key) else { return };
                calls.remove(&place(call));
                if calls.is_empty() {
                    self.running.remove(&key);
                }
            }
            _ if record.abandons_calls() && self.running.contains_key(&key) => {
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

fn find_in_journal(task: &str, records: &[Record], is_interrupted: bool) -> impl Iterator<Item = UnknownOutcome> {
    let calls = UnknownCalls::of(records);
    let interrupted = if is_interrupted { calls.running() } else { Vec::new() };
    calls.settled.into_iter().chain(interrupted).map(|call| UnknownOutcome {
        task: task.to_owned(),
        tool: call.tool,
        arguments: call.arguments,
        idempotency_key: call.idempotency_key,
    })
}
