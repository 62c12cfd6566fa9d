//! A task's state in one word.

use std::str::FromStr;

use crate::agent::{FailureKind, ParseFailureKindError, TaskResult};

/// Where a task stands. Its text is what a store's index, the report and the metrics hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It has started, and has not ended.
    Open,
    /// It has ended with an answer.
    Completed,
    /// It has ended without one.
    #[strum(transparent)]
    Failed(FailureKind),
    /// Its session was erased, or it is shelved because its row is gone. Only its cost is shown.
    Deleted,
}

impl Status {
    pub(crate) fn of(result: &TaskResult) -> Self {
        match &result.error {
            None => Self::Completed,
            Some(error) => Self::Failed(error.kind),
        }
    }
}

impl FromStr for Status {
    type Err = ParseFailureKindError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "open" => Ok(Self::Open),
            "completed" => Ok(Self::Completed),
            "deleted" => Ok(Self::Deleted),
            kind => kind.parse().map(Self::Failed),
        }
    }
}
