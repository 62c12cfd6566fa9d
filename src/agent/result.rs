//! A task's result, and the causes for which it can fail.

use std::fmt;
use std::str::FromStr;

use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Record, TaskKey, TaskState};
use crate::media::DocumentDigests;
use crate::usage::{Usage, Usd};

/// How a task ended, and what it cost. Its JSON is one line of a results file.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct TaskResult {
    /// The task's id.
    pub id: String,
    /// The id of its row, which is the task's without its variant and the number of a repeat.
    #[serde(default)]
    pub row: String,
    /// Its variant, if the job has been run with any.
    #[serde(default)]
    pub variant: Option<String>,
    /// The id of the row that ran in its place, if its row is a duplicate.
    #[serde(default)]
    pub duplicate_of: Option<String>,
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
    /// What the last attempt was billed, without judges or money in doubt. A reused reply counts at its original price.
    /// `None` if a model has no price, or its provider reported no usage.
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
    /// The scores of a job's row, by name: a number, or null if it could not be computed.
    #[serde(default)]
    pub scores: serde_json::Map<String, Value>,
    /// Empty, except [for scoring](TaskState::for_scoring).
    #[serde(skip)]
    pub(crate) document_digests: DocumentDigests,
}

impl TaskResult {
    /// The result of the task `id` with this journal, or `None` if it has not ended.
    pub fn from_records(id: &str, records: &[Record]) -> Option<Self> {
        TaskState::from(records.to_vec()).result(&TaskKey::new(id))
    }

    /// A result without a journal, for its fields.
    pub(crate) fn blank(key: &TaskKey, outcome: Result<Value, TaskError>) -> Self {
        TaskState::default().result_with(key, outcome)
    }

    /// The same result under another id, as a server's caller knows it.
    #[cfg(feature = "server")]
    pub(crate) fn renamed(self, id: &str) -> Self {
        let repeat = self.id.strip_prefix(&self.row).unwrap_or_default();
        Self { id: id.to_owned(), row: id.strip_suffix(repeat).unwrap_or(id).to_owned(), ..self }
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

impl Serialize for TaskResult {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeStruct;

        let optional = [!self.scores.is_empty(), self.variant.is_some(), self.duplicate_of.is_some()];
        let fields = 18 + optional.into_iter().map(usize::from).sum::<usize>();
        let mut line = serializer.serialize_struct("TaskResult", fields)?;
        line.serialize_field("id", &self.id)?;
        line.serialize_field("row", &self.row)?;
        for (name, value) in [("variant", &self.variant), ("duplicate_of", &self.duplicate_of)] {
            if let Some(value) = value {
                line.serialize_field(name, value)?;
            }
        }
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

/// Why a task failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{kind}: {message}")]
#[non_exhaustive]
pub struct TaskError {
    /// The group that it belongs to.
    pub kind: FailureKind,
    /// The particulars.
    pub message: String,
    /// Whether a server gave up waiting for a model that is down. It is not stored.
    #[serde(skip)]
    pub(crate) is_outage: bool,
}

impl TaskError {
    pub(crate) fn new(kind: FailureKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), is_outage: false }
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
