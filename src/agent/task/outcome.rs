//! How a task and its branches ended.

use std::time::Duration;

use serde_json::Value;

use super::{Spending, TaskKey, TaskState};
use crate::agent::{Event, Record, TaskError, TaskResult};
use crate::media::DocumentDigests;

/// How a branch ended.
pub(crate) struct BranchEnd {
    pub(crate) outcome: Result<Value, TaskError>,
    /// Without waits.
    pub(crate) running: Duration,
}

impl TaskState {
    pub(crate) fn has_ended(&self) -> bool {
        self.own_work().last().is_some_and(Record::ends_task)
    }

    /// The current attempt up to the task's end. What follows that is the work of judges.
    pub(crate) fn own_work(&self) -> &[Record] {
        let attempt = self.attempt();
        attempt.iter().rposition(Record::ends_task).map_or(attempt, |end| &attempt[..=end])
    }

    pub(super) fn after_end(&self) -> &[Record] {
        &self.attempt()[self.own_work().len()..]
    }

    /// The end of a branch, if it has ended. `None` is the task's own.
    pub(crate) fn end(&self, path: Option<&str>) -> Option<BranchEnd> {
        // A task that is cancelled as it comes back for its batched request gives that up only after its end.
        let gives_up = |event: &Event| matches!(event, Event::RequestFailed { .. } | Event::Collected { .. });
        let mut newest_first = self.branch(path).rev().filter(|event| event.is_step() && !gives_up(event));
        let Event::Ended { output, error, running_ms } = newest_first.next()? else { return None };
        let last_text = || {
            newest_first.find_map(|event| match event {
                Event::Replied { reply, .. } => Some(Value::from(reply.text())),
                _ => None,
            })
        };
        let outcome = match error {
            Some(error) => Err(error.clone()),
            None => Ok(output.as_deref().cloned().or_else(last_text).unwrap_or_default()),
        };
        Some(BranchEnd { outcome, running: Duration::from_millis(*running_ms) })
    }

    /// Whether a branch is a call whose data was shortened as if for a model. Only a store of format 1 or 2 has one.
    pub(crate) fn has_shortened_data(&self, path: &str) -> bool {
        self.start_of(Some(path)).is_some_and(|start| start.call.is_some())
            && self
                .branch(Some(path))
                .any(|event| matches!(event, Event::CallEnded { result, .. } if result.is_shortened()))
    }

    /// The task as it was before the attempts that have not ended. That is where its result is from during a redo.
    pub(crate) fn up_to_result(self) -> Self {
        if self.has_ended() {
            return self;
        }
        let mut records = self.records;
        let last_end = records.iter().rposition(Record::ends_task).unwrap_or(0);
        let next_start = records[last_end..].iter().position(|record| record.task_start().is_some());
        records.truncate(last_end + next_start.unwrap_or(0));
        records.into()
    }

    /// Whether the task had an answer before the current attempt, which a failure would replace.
    pub(crate) fn had_answer(&self) -> bool {
        let last_end = self.records[..self.attempt_start].iter().rfind(|record| record.ends_task());
        last_end.is_some_and(|end| end.event.failure().is_none())
    }

    /// `None` until the current attempt has ended.
    pub(crate) fn result(&self, key: &TaskKey) -> Option<TaskResult> {
        Some(self.result_with(key, self.end(None)?.outcome))
    }

    /// The result that the task would have if it ended with `outcome` now.
    pub(crate) fn result_with(&self, key: &TaskKey, outcome: Result<Value, TaskError>) -> TaskResult {
        let work = self.own_work();
        let (mut turns, mut tool_calls, mut tool_errors, mut cached_replies) = (0, 0, 0, 0);
        let mut last_model = None;
        for record in work {
            match &record.event {
                Event::Replied { model, reply, cut_off_at: None, reused, .. } => {
                    turns += 1;
                    cached_replies += u32::from(reused.is_some());
                    tool_calls += reply.calls().count() as u32;
                    let id = model.split_once('/').map_or(&**model, |(_, id)| id);
                    last_model = Some(reply.model.as_deref().unwrap_or(id));
                }
                Event::CallEnded { fault: Some(_), .. } => tool_errors += 1,
                Event::Duplicated(original) => {
                    (turns, tool_calls, tool_errors) = (original.turns, original.tool_calls, original.tool_errors);
                    (cached_replies, last_model) = (turns, original.model.as_deref());
                }
                _ => {}
            }
        }
        let (output, error) = match outcome {
            Ok(output) => (output, None),
            Err(error) => (Value::Null, Some(self.with_abandoned_calls(error))),
        };
        let times = work.first().zip(work.iter().rfind(|record| record.event.is_step()));
        let spending = self.spending();
        TaskResult {
            id: key.id().to_string(),
            row: key.row.to_string(),
            output,
            error,
            model: last_model.map(str::to_owned),
            turns,
            tool_calls,
            tool_errors,
            usage: spending.usage,
            cost_usd: spending.cost(),
            cost_estimated: spending.is_estimated(),
            answer_cost_usd: self.answer_cost(),
            judge_cost_usd: self.judge_spending().cost(),
            cached_replies,
            variant: key.variant.as_deref().map(str::to_owned),
            duplicate_of: self.original().map(|original| original.row.clone()).filter(|row| !row.is_empty()),
            document_digests: DocumentDigests::new(),
            duration_ms: times.map_or(0, |(first, last)| last.at.saturating_sub(first.at)),
            trace_id: self.traceparent().and_then(|context| context.split('-').nth(1)).map(str::to_owned),
            input: self.start().map(|start| start.input.clone()).unwrap_or_default(),
            scores: self.current_scoring().map(|scoring| scoring.scores.clone()).unwrap_or_default(),
        }
    }

    /// The task's `result` as scores see it: with the tokens and the money that it had when it ended, so that they do
    /// not depend on which judges have been asked so far.
    pub(crate) fn for_scoring(&self, mut result: TaskResult) -> TaskResult {
        result.document_digests = self.start_of(None).map(|start| start.document_digests.clone()).unwrap_or_default();
        if !self.after_end().is_empty() {
            let at_end = &self.records[..self.records.len() - self.after_end().len()];
            let spending = Spending::of(at_end);
            (result.usage, result.cost_usd, result.cost_estimated) =
                (spending.usage, spending.cost(), spending.is_estimated());
            result.judge_cost_usd = Spending::of_judges(at_end).cost();
        }
        result
    }
}
