//! Which states a list of tasks is narrowed to.

use std::fmt;
use std::str::FromStr;

use crate::agent::{ParseFailureKindError, TaskState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StateFilter {
    Is(TaskState),
    /// Open, with a call that waits for a person.
    Waiting,
    /// Failed, for any cause.
    Failed,
}

impl fmt::Display for StateFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Is(state) => state.fmt(f),
            Self::Waiting => f.write_str("waiting"),
            Self::Failed => f.write_str("failed"),
        }
    }
}

impl FromStr for StateFilter {
    type Err = ParseFailureKindError;

    /// `deleted` is refused, since deleted tasks are never listed.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "open" => Ok(Self::Is(TaskState::Open)),
            "completed" => Ok(Self::Is(TaskState::Completed)),
            "waiting" => Ok(Self::Waiting),
            "failed" => Ok(Self::Failed),
            kind => Ok(Self::Is(TaskState::Failed(kind.parse()?))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_is_written_as_it_is_read() {
        for text in ["open", "completed", "waiting", "failed", "max_turns"] {
            assert_eq!(text.parse::<StateFilter>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn other_words_are_refused() {
        for text in ["", "deleted", "Open", "done"] {
            assert!(text.parse::<StateFilter>().is_err(), "{text}");
        }
    }
}
