//! What a branch was given to do, and what its journal holds of the row that it was made from.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::BranchKind;
use super::event::is_default;
use crate::media::{Attachment, DocumentDigests, Documents};
use crate::transcript::ToolCall;

/// What a branch was given to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Start {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) kind: BranchKind,
    /// The agent or workflow. For a branch that makes one call, `tool:` and the tool's name.
    pub agent: Arc<str>,
    /// The request.
    pub prompt: Arc<str>,
    /// The images and PDFs that come with it.
    #[serde(skip_serializing_if = "is_default")]
    pub attachments: Vec<Attachment>,
    /// The text files that a workflow reads, so that it reads the same after a crash and on another machine.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) documents: Documents,
    /// A hash of each text file that was read for the task, so that no score holds its answer against a later text.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) document_digests: DocumentDigests,
    /// Earlier turns that the caller supplied, alternating from the user's first.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) history: Vec<Arc<str>>,
    /// The one call that the branch makes, if it is a workflow's tool step or a tool that judges.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) call: Option<Box<ToolCall>>,
    /// The task's fields.
    #[serde(skip_serializing_if = "is_default")]
    pub input: Value,
    /// The conversation that the task continues.
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<String>,
    /// Whose task it is.
    #[serde(skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    /// Set if the task was made from a row, except in a store of format 1 or 2.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) origin: Option<Origin>,
    /// The variant whose agents run the task, unless that is the job as it is written.
    #[serde(skip_serializing_if = "is_default")]
    pub variant: Option<Arc<str>>,
    /// How many earlier branches of the attempt began with the same request. Each is a sample of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) twin: u32,
    /// Identical tasks share replies through a cache only if they have the same.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) sample: u32,
    /// Set for an attempt that is to ask again. It reuses only the replies of attempts with the same number.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) renewal: u64,
    /// Makes the idempotency keys of the branch's calls unique.
    pub(crate) nonce: u64,
}

impl Start {
    pub(crate) fn conversation(agent: &str, prompt: &str, attachments: Vec<Attachment>) -> Self {
        Self { agent: agent.into(), prompt: prompt.into(), attachments, ..Self::default() }
    }

    /// The call gets its id from the branch that makes it.
    pub(crate) fn call(tool: &str, arguments: &Value) -> Self {
        let call = Some(ToolCall::new("", tool, arguments.to_string()).into());
        Self { agent: format!("tool:{tool}").into(), call, ..Self::default() }
    }
}

/// Hashes by which a later run tells whether a row still asks the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// Of the templates that made the task from its row.
    pub(crate) templates: i64,
    /// Of all that models and tools get from the row.
    pub(crate) question: i64,
    /// Of the text files that were read for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) documents: Option<i64>,
    /// Of the identity of the job that the task was given to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) job: Option<i64>,
}

impl Origin {
    /// Whether the same templates made the same question, in whichever job.
    pub(crate) fn asks_the_same_as(self, other: Self) -> bool {
        self == Self { job: self.job, ..other }
    }
}

/// A task's row after an edit that no model or tool would see, such as a corrected label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Edit {
    /// The row's fields.
    pub input: Value,
    /// The same contents as before, under the names that the row now gives them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
}
