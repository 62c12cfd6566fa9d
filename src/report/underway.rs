//! What the tasks of a store have begun, and have no outcome for.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::agent::Underway;
use crate::store::sqlite::{Holder, JournalEntry, TaskNumber};
use crate::store::{Archive, Result};
use crate::usage::Usd;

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

/// The tasks that have a request or a call without a known outcome. Only their journals are read again.
#[derive(Clone, Debug, Default)]
pub(super) struct UnsettledTasks(BTreeMap<TaskNumber, Underway>);

impl UnsettledTasks {
    pub(super) fn add(&mut self, entry: &JournalEntry<'_>) {
        let underway = self.0.entry(entry.key).or_default();
        underway.apply(entry.position, entry.record);
        if underway.is_settled() {
            self.0.remove(&entry.key);
        }
    }

    /// The worst case of the requests that `holder` has in flight, and the calls that nobody is still making.
    pub(super) fn sum_up(&self, archive: &Archive, holder: Option<Holder>) -> Result<(Usd, Vec<UnknownOutcome>)> {
        let (mut reserved, mut unknown) = (Usd::ZERO, Vec::new());
        for (&number, underway) in &self.0 {
            let live_from = archive.live_from(number, holder)?;
            reserved += underway.reserved(live_from);
            if underway.has_unknown_call(live_from)
                && let Some(task) = archive.task_id(number)?
            {
                unknown.extend(archive.state(&task)?.unknown_calls(live_from).into_iter().map(|call| UnknownOutcome {
                    task: task.clone(),
                    tool: call.tool,
                    arguments: call.arguments,
                    idempotency_key: call.idempotency_key,
                }));
            }
        }
        Ok((reserved, unknown))
    }
}
