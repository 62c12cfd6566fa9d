//! What a task comes to. It is computed from the journal alone, so all books agree.

use std::fmt;
use std::str::FromStr;

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Charge, Event, Record, current_attempt};
use crate::usage::{Spend, Usage, Usd};

/// How a task ended, and what it cost. Its JSON is one line of a results file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct TaskResult {
    /// The task's id.
    pub id: String,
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
    /// Tokens, earlier attempts included.
    pub usage: Usage,
    /// The cost, earlier attempts included. `None` if a model has no price.
    pub cost_usd: Option<Usd>,
    /// Whether a reservation stands in for an unknown bill.
    pub cost_estimated: bool,
    /// The time from its start to its end, waits included.
    pub duration_ms: u64,
    /// Set if the task was traced.
    pub trace_id: Option<String>,
    /// The task's fields.
    pub input: Value,
}

impl TaskResult {
    /// The result of the task `id` with this journal, or `None` if it has not ended.
    pub fn from_records(id: &str, records: &[Record]) -> Option<Self> {
        Some(Self::new(id, records, outcome(current_attempt(records), None)?.0))
    }

    pub(crate) fn new(id: &str, records: &[Record], outcome: Result<Value, TaskError>) -> Self {
        let (books, attempt) = (Spending::of(records), current_attempt(records));
        let replies = attempt.iter().filter_map(|record| match &record.event {
            Event::Replied { model, reply, .. } => Some((model, reply)),
            _ => None,
        });
        let (output, error) = outcome.map_or_else(|error| (Value::Null, Some(error)), |output| (output, None));
        let trace_id = attempt.iter().rev().find_map(|record| match &record.event {
            Event::Traced { traceparent } => traceparent.split('-').nth(1).map(str::to_owned),
            _ => None,
        });
        let last_model = replies.clone().next_back().map(|(asked, reply)| {
            reply.model.as_deref().unwrap_or_else(|| asked.split_once('/').map_or(asked, |(_, id)| id)).to_owned()
        });
        Self {
            id: id.to_owned(),
            output,
            error,
            model: last_model,
            turns: replies.clone().count() as u32,
            tool_calls: replies.map(|(_, reply)| reply.calls().count() as u32).sum(),
            usage: books.usage,
            cost_usd: books.cost(),
            cost_estimated: books.is_estimated(),
            duration_ms: attempt
                .first()
                .zip(attempt.last())
                .map_or(0, |(first, last)| last.at.saturating_sub(first.at)),
            trace_id,
            input: attempt.first().and_then(Record::task_start).map(|start| start.input.clone()).unwrap_or_default(),
        }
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
        self.error
            .clone()
            .map_or_else(|| Ok(self.output.as_str().map_or_else(|| self.output.to_string(), str::to_owned)), Err)
    }

    /// The answer of an agent with a typed [`output`](crate::Agent::output).
    ///
    /// # Errors
    ///
    /// If the task failed, or its answer is not a `T`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, TaskError> {
        let parsed = || T::deserialize(&self.output).map_err(|error| TaskError::new(FailureKind::OutputInvalid, error));
        self.error.clone().map_or_else(parsed, Err)
    }
}

impl Serialize for TaskResult {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let mut line = serializer.serialize_struct("TaskResult", 13)?;
        line.serialize_field("id", &self.id)?;
        line.serialize_field("status", self.status())?;
        line.serialize_field("output", &self.output)?;
        line.serialize_field("error", &self.error)?;
        line.serialize_field("model", &self.model)?;
        line.serialize_field("turns", &self.turns)?;
        line.serialize_field("tool_calls", &self.tool_calls)?;
        line.serialize_field("usage", &self.usage)?;
        line.serialize_field("cost_usd", &self.cost_usd)?;
        line.serialize_field("cost_estimated", &self.cost_estimated)?;
        line.serialize_field("duration_ms", &self.duration_ms)?;
        line.serialize_field("trace_id", &self.trace_id)?;
        line.serialize_field("input", &self.input)?;
        line.end()
    }
}

/// How `thread` ended and its running time in milliseconds, if it has ended.
pub(crate) fn outcome(attempt: &[Record], thread: Option<&str>) -> Option<(Result<Value, TaskError>, u64)> {
    let mut events =
        attempt.iter().rev().filter(|record| record.thread.as_deref() == thread).map(|record| &record.event);
    let Event::Ended { output, error, running_ms } = events.next()? else { return None };
    let last_text = || {
        events.find_map(|event| if let Event::Replied { reply, .. } = event { Some(reply.text().into()) } else { None })
    };
    let outcome =
        error.clone().map_or_else(|| Ok(output.as_deref().cloned().or_else(last_text).unwrap_or_default()), Err);
    Some((outcome, *running_ms))
}

/// The tokens and money of some events.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spending {
    pub(crate) usage: Usage,
    pub(crate) spent: Spend,
    /// Requests whose reservation stands in for their bill.
    unsettled: u32,
    /// Whether any request went to a model without a price.
    unpriced: bool,
}

impl Spending {
    pub(crate) fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut tally = Self::default();
        records.into_iter().for_each(|record| tally.add(&record.event));
        tally
    }

    pub(crate) fn add(&mut self, event: &Event) {
        let Charge { added, released } = event.charge();
        self.spent = self.spent + added - released;
        match event {
            Event::Requested { unpriced, .. } => {
                self.unsettled += 1;
                self.unpriced |= unpriced;
            }
            Event::Replied { reply, .. } => {
                self.usage += reply.usage.unwrap_or_default();
                self.unsettled = self.unsettled.saturating_sub(u32::from(reply.usage.is_some()));
            }
            Event::RequestFailed { released, .. } if *released != Spend::default() => {
                self.unsettled = self.unsettled.saturating_sub(1);
            }
            _ => {}
        }
    }

    pub(crate) fn cost(&self) -> Option<Usd> {
        (!self.unpriced).then_some(self.spent.usd)
    }

    pub(crate) fn is_estimated(&self) -> bool {
        self.unsettled > 0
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
