//! What a row takes over from the one that ran in its place.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::TaskState;
use crate::agent::event::is_default;
use crate::agent::{BranchKind, BranchPath, Event, Start, TaskResult};
use crate::usage::Usd;

/// How the answer of a duplicate row came about, in the task of another row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Original {
    /// The id of the row that ran.
    pub row: String,
    /// What that row's answer cost.
    pub answer_cost_usd: Option<Usd>,
    /// The nonce of the attempt that ran.
    pub(crate) nonce: u64,
    pub(crate) model: Option<String>,
    pub(crate) turns: u32,
    pub(crate) tool_calls: u32,
    pub(crate) tool_errors: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) left_files: bool,
    /// Whether the journal has it already, with another `row`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_renamed: bool,
}

/// The events with which a duplicate row's task ends, each with its branch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Duplicate(pub(crate) Vec<(Option<BranchPath>, Event)>);

impl Duplicate {
    /// Of the task with this `result`. Its `state` also gives its judges' verdicts, so that none is asked the same again.
    pub(crate) fn of(result: TaskResult, state: &TaskState) -> Self {
        let own = || Original {
            row: result.row,
            answer_cost_usd: result.answer_cost_usd,
            nonce: state.start_of(None).map_or(0, |start| start.nonce),
            model: result.model,
            turns: result.turns,
            tool_calls: result.tool_calls,
            tool_errors: result.tool_errors,
            left_files: state.has_left_files(),
            is_renamed: false,
        };
        let inherited = state.original().filter(|original| !original.row.is_empty());
        let original =
            inherited.map_or_else(own, |original| Original { is_renamed: false, ..Original::clone(original) });
        let end = Event::ended(result.error.map_or(Ok(result.output), Err));
        let mut events = vec![(None, Event::Duplicated(original.into())), (None, end)];
        for (path, start) in state.branch_starts().filter(|(_, start)| start.kind == BranchKind::Judge) {
            if let Some(verdict) = state.verdict_of(path) {
                let start = Start { kind: start.kind, agent: Arc::clone(&start.agent), ..Start::default() };
                events.extend(
                    [Event::Started(start.into()), Event::ended(Ok(verdict))].map(|event| (path.cloned(), event)),
                );
            }
        }
        Self(events)
    }
}

impl TaskState {
    /// Set if the current attempt is a duplicate's.
    pub(crate) fn original(&self) -> Option<&Arc<Original>> {
        self.branch(None)
            .rev()
            .find_map(|event| if let Event::Duplicated(original) = event { Some(original) } else { None })
    }

    /// The task as it was before the attempts that followed the one with this nonce, if it has had that one.
    pub(crate) fn up_to_attempt(self, nonce: u64) -> Option<Self> {
        let mut records = self.records;
        let first = records.iter().rposition(|record| record.task_start().is_some_and(|start| start.nonce == nonce))?;
        let length = records[first + 1..].iter().take_while(|record| record.task_start().is_none()).count();
        records.truncate(first + 1 + length);
        Some(records.into())
    }

    fn verdict_of(&self, path: Option<&BranchPath>) -> Option<Value> {
        let path = path.filter(|path| !self.has_shortened_data(path))?;
        self.end(Some(path))?.outcome.ok()
    }
}
