//! What every kind of tool implements.

use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;

use super::tail::ending;
use super::{JobSecrets, Scratch};
use crate::limit::Symptom;
use crate::media::Attachment;
use crate::text::excerpt;
use crate::transcript::ToolResult;

/// The most that is read of a command's output, a response or a file.
pub(crate) const MAX_OUTPUT_BYTES: usize = 8 << 20;
pub(super) const DEFAULT_RESULT_CHARS: usize = 8000;
/// An error goes to the model whole, so it is kept short.
const MAX_ERROR_CHARS: usize = 2000;
/// Room for a whole stack trace. It is stored with each failed call.
const MAX_DETAIL_CHARS: usize = 8000;

/// The work behind a [`Tool`](super::Tool).
///
/// The runtime has validated the arguments, and it applies limits, the timeout and truncation.
/// On a timeout or a cancellation it drops the future. A panic fails that call alone.
#[async_trait]
pub trait ToolHandler: Send + Sync + 'static {
    /// Runs one call and returns its data.
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError>;

    /// Stops what the handler keeps running between calls. The runtime calls it as it shuts down.
    async fn close(&self) {}
}

/// A handler that can also go from JSON text to JSON text, which spares a call two trees.
#[async_trait]
pub(crate) trait TextHandler: Send + Sync {
    async fn call_with_text(&self, arguments: String, context: CallContext) -> Result<ToolResult, ToolError>;
}

/// What a tool may know about the call that it serves.
#[derive(Clone, Debug)]
pub struct CallContext {
    pub(crate) task: Arc<str>,
    pub(crate) nonce: u64,
    pub(crate) ordinal: u32,
    pub(crate) traceparent: Option<String>,
    pub(crate) scratch: Arc<Scratch>,
    pub(crate) is_idempotent: bool,
    /// Whether an earlier attempt was [interrupted](Reach::Interrupted), so that this one must have a process to itself.
    pub(crate) needs_isolation: bool,
    pub(crate) reader: Reader,
    /// What will be hidden in the call's data.
    pub(crate) secrets: Option<Arc<JobSecrets>>,
}

/// Who gets a call's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reader {
    /// A model, which sees at most this many characters of the serialised data.
    Model { max_chars: usize },
    /// A workflow's step or a judge, which gets all of the data, or a failure.
    Step,
}

impl CallContext {
    /// The id of the task that made the call.
    pub fn task_id(&self) -> &str {
        &self.task
    }

    /// A key that is unique to this call and stays the same across retries and crashes.
    pub fn idempotency_key(&self) -> String {
        Self::key(self.nonce, self.ordinal)
    }

    pub(crate) fn key(nonce: u64, ordinal: u32) -> String {
        format!("{nonce:016x}-{ordinal}")
    }

    /// The W3C trace context of the call's span, if the task is traced.
    pub fn traceparent(&self) -> Option<&str> {
        self.traceparent.as_deref()
    }

    /// A folder that is private to the task. It is made on first use and removed when the task ends.
    ///
    /// # Errors
    ///
    /// If it cannot be made. Also once if the files of earlier calls are gone, as when the task has moved to another
    /// machine: pass that error on to the model.
    pub fn scratch_dir(&self) -> std::io::Result<PathBuf> {
        self.scratch.open()
    }

    /// Shows the model an image or a PDF beside the call's data, if the call succeeds. A model that is not known
    /// to take it is told that it was left out.
    pub fn attach(&self, attachment: Attachment) {
        self.scratch.add_attachment((self.nonce, self.ordinal), attachment);
    }

    /// Takes what this call has [attached](Self::attach), as the runtime does once the call is over.
    pub fn take_attachments(&self) -> Vec<Attachment> {
        self.scratch.take_attachments((self.nonce, self.ordinal))
    }

    /// For a tool that cuts `text`. Part of a secret would not be recognised afterwards.
    #[cfg(feature = "builtin")]
    pub(super) fn hide_secrets(&self, text: String) -> String {
        match &self.secrets {
            Some(secrets) => secrets.hide_in_text(text),
            None => text,
        }
    }

    /// The context of the first call of a new task `test`, for testing a handler without a runtime.
    pub fn for_test() -> Self {
        let nonce = fastrand::u64(..);
        let scratch = Arc::new(Scratch::new(None, nonce));
        Self {
            task: "test".into(),
            nonce,
            ordinal: 0,
            traceparent: None,
            scratch,
            is_idempotent: false,
            needs_isolation: false,
            reader: Reader::Model { max_chars: DEFAULT_RESULT_CHARS },
            secrets: None,
        }
    }
}

/// A failed call. Its message goes to the model, so say what could be done differently.
///
/// Any error converts into one with `?`. That is why it does not implement `Error` itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolError {
    pub(crate) message: String,
    pub(crate) transient: bool,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) reach: Reach,
    /// Whether the service says that it cannot serve now, as with 429 and 503, and not that it failed at this call.
    pub(crate) is_busy: bool,
    /// For a person, and not for the model.
    pub(crate) detail: Option<Arc<str>>,
    /// Whether `detail` comes from a process that serves many tasks, and so may hold their text.
    pub(crate) is_detail_shared: bool,
}

/// How far a failed call got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// The tool answered, or is known not to have acted.
    Known,
    /// The tool answered 429.
    Throttled,
    /// The call was sent and its answer was lost, so it may have had its effect.
    Unknown,
    /// This process lacked a descriptor, memory or a process to make the call, which is no failure of the tool.
    NotStarted,
    /// The call did not reach its service or was refused access, so it can be made again even if it is not idempotent.
    TurnedAway(Symptom),
    /// A process that ran several calls was lost, through the fault of any one of them. Only for an idempotent call.
    Interrupted,
}

impl ToolError {
    /// A failure that trying again would not fix.
    pub fn new(message: impl Display) -> Self {
        let message = excerpt(&message.to_string(), MAX_ERROR_CHARS).into_owned();
        Self {
            message,
            transient: false,
            retry_after: None,
            reach: Reach::Known,
            is_busy: false,
            detail: None,
            is_detail_shared: false,
        }
    }

    /// A failure that may pass. An idempotent tool with retries left is called again, no sooner
    /// than `retry_after`. If the calls of many tasks in a row fail so, the tool is taken to be down.
    pub fn transient(message: impl Display, retry_after: Option<Duration>) -> Self {
        Self { transient: true, retry_after, is_busy: retry_after.is_some(), ..Self::new(message) }
    }

    /// Says that the call may have had its effect, as when a request was sent and its answer was lost.
    /// Unless the tool is idempotent, the model is told so and the report lists the call.
    #[must_use]
    pub fn outcome_unknown(self) -> Self {
        Self { reach: Reach::Unknown, ..self }
    }

    /// Adds text for a person, such as a log or a stack trace. The model does not see it. Its last
    /// 8,000 characters are stored, so it must hold no secret.
    #[must_use]
    pub fn detail(self, text: impl Display) -> Self {
        let detail = match &*ending(&text.to_string(), MAX_DETAIL_CHARS) {
            "" => None,
            text => Some(text.into()),
        };
        Self { detail, ..self }
    }

    /// Adds the standard error of a process that serves many tasks.
    pub(super) fn shared_detail(self, text: impl Display) -> Self {
        Self { is_detail_shared: true, ..self.detail(text) }
    }

    pub(super) fn turned_away(self, symptom: Symptom) -> Self {
        Self { transient: !symptom.is_denial(), reach: Reach::TurnedAway(symptom), ..self }
    }

    /// For a call that could not be sent, because its tool's process or session failed to start with this error. What
    /// that process said may be about other tasks, so it becomes a shared detail.
    pub(super) fn unavailable(self, message: impl Display) -> Self {
        let symptom = match self.reach {
            Reach::NotStarted => return self,
            Reach::TurnedAway(symptom) => symptom,
            _ => Symptom::Unreachable,
        };
        let said = format!("{}\n{}", self.detail.unwrap_or_default(), self.message);
        Self::new(message).shared_detail(said).turned_away(symptom)
    }

    /// The message with the end of a shared detail, for the operator alone.
    pub(crate) fn for_operator(&self, detail_chars: usize) -> String {
        match self.detail.as_deref().filter(|_| self.is_detail_shared) {
            Some(detail) => format!("{}: {}", self.message, ending(detail, detail_chars)),
            None => self.message.clone(),
        }
    }

    /// A call that this process lacked the descriptors, memory or processes to make. Nothing may have been sent.
    pub(crate) fn not_started(message: impl Display) -> Self {
        Self { reach: Reach::NotStarted, ..Self::transient(message, None) }
    }
}

impl Display for ToolError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl<E: std::error::Error + 'static> From<E> for ToolError {
    fn from(error: E) -> Self {
        Self::new(crate::text::with_causes(&error))
    }
}

/// A tool's output as data: JSON if it is that, else the text.
pub(crate) fn data_from_text(text: &str) -> Value {
    crate::json::parse_output_or_text(text)
}
