//! A task's result and spending. Both are computed from the journal alone, so all totals agree.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Event, JudgeSpending, Record, Spending, Start, answer_cost, current_attempt, row_of};
use crate::media::DocumentDigests;
use crate::usage::{Usage, Usd};

/// How a task ended, and what it cost. Its JSON is one line of a results file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct TaskResult {
    /// The task's id.
    pub id: String,
    /// The id of its row, which is the task's without the number of a repeat.
    #[serde(default)]
    pub row: String,
    /// The answer: text, or JSON under an output schema. Null if the task failed.
    pub output: Value,
    /// The cause, if it failed.
    pub error: Option<TaskError>,
    /// The model that the last reply named.
    pub model: Option<String>,
    /// Model replies, those of sub-agents and summaries included.
    pub turns: u32,
    /// Every call that was asked for, run or not.
    pub tool_calls: u32,
    /// Those of the calls that failed, whatever the cause.
    #[serde(default)]
    pub tool_errors: u32,
    /// Tokens, earlier attempts included.
    pub usage: Usage,
    /// The cost, earlier attempts and judges included. `None` if a model has no price.
    pub cost_usd: Option<Usd>,
    /// Whether a reservation stands in for an unknown bill.
    pub cost_estimated: bool,
    /// What the last attempt was billed, without judges or money in doubt. `None` if a model has no price, or its
    /// provider reported no usage.
    pub answer_cost_usd: Option<Usd>,
    /// The part of `cost_usd` that went to judges. `None` if a judge has no price.
    pub judge_cost_usd: Option<Usd>,
    /// Replies that were reused instead of requested.
    #[serde(default)]
    pub cached_replies: u32,
    /// The time from its start to its end, waits included.
    pub duration_ms: u64,
    /// Set if the task was traced.
    pub trace_id: Option<String>,
    /// The task's fields.
    pub input: Value,
    /// The scores of a batch's row, by name: a number, or null if it could not be computed.
    #[serde(default)]
    pub scores: serde_json::Map<String, Value>,
    /// Empty, except [for scoring](Self::for_scoring).
    #[serde(skip)]
    pub(crate) document_digests: DocumentDigests,
}

impl TaskResult {
    /// The result of the task `id` with this journal, or `None` if it has not ended.
    pub fn from_records(id: &str, records: &[Record]) -> Option<Self> {
        let own = current_attempt(records).iter().filter(|record| record.thread.is_none());
        let end = BranchEnd::of(own.map(|record| &record.event))?;
        Some(Self::new(id, records, end.outcome))
    }

    pub(crate) fn new(id: &str, records: &[Record], outcome: Result<Value, TaskError>) -> Self {
        let spending = Spending::of(records);
        let whole_attempt = current_attempt(records);
        // What follows the end is the work of judges, which counts only in tokens and money.
        let length = whole_attempt.iter().position(Record::ends_task).map_or(whole_attempt.len(), |end| end + 1);
        let (attempt, after_end) = whole_attempt.split_at(length);
        let scores = after_end.iter().rev().find_map(|record| match &record.event {
            Event::Scored(scoring) => Some(scoring.scores.clone()),
            Event::Edited(_) => Some(serde_json::Map::new()),
            _ => None,
        });
        let mut turns = 0;
        let mut tool_calls = 0;
        let mut tool_errors = 0;
        let mut last_model = None;
        for record in attempt {
            match &record.event {
                Event::Replied { model, reply, cut_off_at: None, .. } => {
                    turns += 1;
                    tool_calls += reply.calls().count() as u32;
                    last_model = Some(reply.model.as_deref().unwrap_or_else(|| without_provider(model)));
                }
                Event::CallEnded { fault: Some(_), .. } => tool_errors += 1,
                _ => {}
            }
        }
        let (output, error) = match outcome {
            Ok(output) => (output, None),
            Err(error) => (Value::Null, Some(error.with_abandoned_calls(attempt))),
        };
        let duration_ms = match (attempt.first(), attempt.iter().rfind(|record| is_step(&record.event))) {
            (Some(first), Some(last)) => last.at.saturating_sub(first.at),
            _ => 0,
        };
        let trace_id = attempt.iter().rev().find_map(|record| match &record.event {
            Event::Traced { traceparent } => traceparent.split('-').nth(1).map(str::to_owned),
            _ => None,
        });
        let start = Start::current(whole_attempt);
        Self {
            id: id.to_owned(),
            row: row_of(id, start.as_ref().is_some_and(|start| start.is_repeat)).to_owned(),
            output,
            error,
            model: last_model.map(str::to_owned),
            turns,
            tool_calls,
            tool_errors,
            usage: spending.usage,
            cost_usd: spending.cost(),
            cost_estimated: spending.is_estimated(),
            answer_cost_usd: answer_cost(records),
            judge_cost_usd: JudgeSpending::of(records).cost(),
            cached_replies: 0,
            document_digests: DocumentDigests::new(),
            duration_ms,
            trace_id,
            input: start.map(|start| start.input.clone()).unwrap_or_default(),
            scores: scores.unwrap_or_default(),
        }
    }

    /// The result as scores see it: with the tokens and the money that it had when its task ended, so that they do not
    /// depend on which judges have been asked so far.
    pub(crate) fn for_scoring(mut self, journal: &[Record]) -> Self {
        if let Some(start) = current_attempt(journal).first().and_then(Record::task_start) {
            self.document_digests = start.document_digests.clone();
        }
        if let Some(end) = journal.iter().rposition(Record::ends_task).filter(|&end| end + 1 < journal.len()) {
            let spending = Spending::of(&journal[..=end]);
            (self.usage, self.cost_usd, self.cost_estimated) =
                (spending.usage, spending.cost(), spending.is_estimated());
            self.judge_cost_usd = JudgeSpending::of(&journal[..=end]).cost();
        }
        self
    }

    /// The same result under another id, as a server's caller knows it.
    #[cfg(feature = "server")]
    pub(crate) fn renamed(self, id: &str) -> Self {
        let row = row_of(id, self.row != self.id).to_owned();
        Self { id: id.to_owned(), row, ..self }
    }

    /// `completed` or `failed`.
    pub fn status(&self) -> &'static str {
        if self.error.is_none() { "completed" } else { "failed" }
    }

    /// The answer as text, with JSON serialised.
    ///
    /// # Errors
    ///
    /// If the task failed.
    pub fn answer(&self) -> Result<String, TaskError> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        match &self.output {
            Value::String(text) => Ok(text.clone()),
            other => Ok(other.to_string()),
        }
    }

    /// The answer of an agent with a typed [`output`](crate::Agent::output).
    ///
    /// # Errors
    ///
    /// If the task failed, or its answer is not a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, TaskError> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        T::deserialize(&self.output).map_err(|error| TaskError::new(FailureKind::OutputInvalid, error))
    }
}

/// Write-offs, scores and edits are no steps of the task itself, and may follow its end.
fn is_step(event: &Event) -> bool {
    !matches!(event, Event::WrittenOff { .. } | Event::Scored(_) | Event::Edited(_))
}

/// The id of a model that is named as `provider/id`.
fn without_provider(model: &str) -> &str {
    model.split_once('/').map_or(model, |(_, id)| id)
}

impl Serialize for TaskResult {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let fields = if self.scores.is_empty() { 18 } else { 19 };
        let mut line = serializer.serialize_struct("TaskResult", fields)?;
        line.serialize_field("id", &self.id)?;
        line.serialize_field("row", &self.row)?;
        line.serialize_field("status", self.status())?;
        line.serialize_field("output", &self.output)?;
        line.serialize_field("error", &self.error)?;
        if !self.scores.is_empty() {
            line.serialize_field("scores", &self.scores)?;
        }
        line.serialize_field("model", &self.model)?;
        line.serialize_field("turns", &self.turns)?;
        line.serialize_field("tool_calls", &self.tool_calls)?;
        line.serialize_field("tool_errors", &self.tool_errors)?;
        line.serialize_field("usage", &self.usage)?;
        line.serialize_field("cost_usd", &self.cost_usd)?;
        line.serialize_field("cost_estimated", &self.cost_estimated)?;
        line.serialize_field("answer_cost_usd", &self.answer_cost_usd)?;
        line.serialize_field("judge_cost_usd", &self.judge_cost_usd)?;
        line.serialize_field("cached_replies", &self.cached_replies)?;
        line.serialize_field("duration_ms", &self.duration_ms)?;
        line.serialize_field("trace_id", &self.trace_id)?;
        line.serialize_field("input", &self.input)?;
        line.end()
    }
}

/// Whether a branch is a tool step whose data was shortened as if for a model, as stores of format 2 may hold it.
pub(crate) fn is_shortened_step<'a>(mut events: impl Iterator<Item = &'a Event>) -> bool {
    matches!(events.next(), Some(Event::Started(start)) if start.call.is_some())
        && events.any(|event| matches!(event, Event::CallEnded { result, .. } if result.is_shortened()))
}

/// How a branch ended.
pub(crate) struct BranchEnd {
    pub(crate) outcome: Result<Value, TaskError>,
    /// Without waits.
    pub(crate) running: Duration,
}

impl BranchEnd {
    /// The end of the branch with these events, if it has ended.
    pub(crate) fn of<'a>(events: impl DoubleEndedIterator<Item = &'a Event>) -> Option<Self> {
        let mut newest_first = events.rev().filter(|event| is_step(event));
        let Event::Ended { output, error, running_ms } = newest_first.next()? else { return None };
        let outcome = match (error, output) {
            (Some(error), _) => Err(error.clone()),
            (None, Some(output)) => Ok(Value::clone(output)),
            (None, None) => {
                let last_text = newest_first.find_map(|event| match event {
                    Event::Replied { reply, .. } => Some(Value::from(reply.text())),
                    _ => None,
                });
                Ok(last_text.unwrap_or_default())
            }
        };
        Some(Self { outcome, running: Duration::from_millis(*running_ms) })
    }
}

/// Why a task failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{kind}: {message}")]
#[non_exhaustive]
pub struct TaskError {
    /// The group that it belongs to.
    pub kind: FailureKind,
    /// The particulars.
    pub message: String,
}

impl TaskError {
    pub(crate) fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn bad_task(why: impl fmt::Display) -> Self {
        Self::new(FailureKind::BadTask, why)
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(FailureKind::Cancelled, "the caller cancelled the task")
    }

    pub(crate) fn set_aside() -> Self {
        Self::new(FailureKind::Cancelled, "the task was begun on a simulated model, and the job's is now a real one")
    }
}

/// The named causes for which a task can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// The model had not answered by its last turn.
    MaxTurns,
    /// The task's own money or tokens ran out.
    Budget,
    /// The task's running time ran out.
    Timeout,
    /// The same calls and results came over and over, despite a warning.
    Stuck,
    /// The provider refused this request, or kept failing it.
    Model,
    /// The model declined, or a hook refused.
    Refusal,
    /// The model hit its output limit.
    Truncated,
    /// The input cannot fit.
    Context,
    /// The answer still broke the output schema after the model was told why.
    OutputInvalid,
    /// A workflow's tool step failed, or one of its templates did.
    Step,
    /// The task itself is not valid.
    BadTask,
    /// The caller stopped it.
    Cancelled,
    /// Its actor kept crashing.
    Crashed,
    /// A call failed, and its tool is set to fail the task.
    Tool,
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Text that names no [`FailureKind`].
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct ParseFailureKindError(serde::de::value::Error);

impl FromStr for FailureKind {
    type Err = ParseFailureKindError;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer()).map_err(ParseFailureKindError)
    }
}
