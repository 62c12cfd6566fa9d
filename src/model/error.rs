//! A failed attempt at a reply.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::text::excerpt;

/// A failed attempt at a reply.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
#[must_use]
pub struct ModelError {
    pub(crate) kind: ModelErrorKind,
    pub(crate) message: String,
    pub(crate) retry_after: Option<Duration>,
    pub(crate) maybe_billed: bool,
    /// With [`ModelErrorKind::Unusable`]: the provider may be refusing only this request, not all of them.
    pub(crate) is_ambiguous: bool,
    /// Whether the wait for the reply ran out, as it does at a server that queues.
    pub(crate) timed_out: bool,
    /// Whether the provider has no room on the flex tier or in its queue of batches, whatever our pace.
    pub(crate) lacks_capacity: bool,
}

/// A failure, by what the runtime does next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ModelErrorKind {
    /// All agents on the model pause and slow down, unless it is a stray one. No retry is used up.
    RateLimited,
    /// The request is tried again, and fewer are sent at once.
    Overloaded,
    /// The request is tried again.
    Failed,
    /// No connection could be made. The request is tried again, unless none was ever made.
    Unreachable,
    /// The request is wrong. Its task fails, unless all requests like it are rejected: then the runtime stops.
    Rejected,
    /// The input does not fit. The conversation is compacted, or its task fails.
    ContextOverflow,
    /// Earlier reasoning is no longer accepted. The request is sent again without it.
    StaleReasoning,
    /// The key, the model or the account is refused. Unless other requests succeed, a fallback takes over or
    /// the runtime stops.
    Unusable,
    /// The request was given up before it left. It is tried again.
    NotSent,
    /// A crash, a stop or a cancellation cut the request off. It is tried again if its task continues.
    Interrupted,
}

impl ModelError {
    /// A failure that cost nothing.
    pub fn new(kind: ModelErrorKind, message: impl AsRef<str>) -> Self {
        Self {
            kind,
            message: message.as_ref().to_owned(),
            retry_after: None,
            maybe_billed: false,
            is_ambiguous: false,
            timed_out: false,
            lacks_capacity: false,
        }
    }

    /// A reply that broke off, stalled or made no sense: worth another try, and maybe billed.
    pub(crate) fn broken(message: impl AsRef<str>) -> Self {
        Self::new(ModelErrorKind::Failed, message).maybe_billed()
    }

    pub(crate) fn timed_out(message: impl AsRef<str>) -> Self {
        Self { timed_out: true, ..Self::broken(message) }
    }

    /// Says that the provider may have billed the attempt, whose reservation then counts as spent.
    pub fn maybe_billed(mut self) -> Self {
        self.maybe_billed = true;
        self
    }

    /// Whatever an error says, the tokens that were written or counted before it may be billed.
    pub(super) fn after_output(mut self, has_output: bool) -> Self {
        self.maybe_billed |= has_output;
        self
    }

    /// Holds all requests to the model for this long.
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.retry_after = Some(wait);
        self
    }

    /// What the runtime does next.
    pub fn kind(&self) -> ModelErrorKind {
        self.kind
    }

    /// The message, short enough to keep for every task.
    pub(crate) fn short_message(&self) -> String {
        excerpt(&self.message, 1000).into_owned()
    }
}

impl ModelErrorKind {
    pub(crate) fn as_str(self) -> &'static str {
        self.into()
    }
}
