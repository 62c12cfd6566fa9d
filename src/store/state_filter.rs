//! Which states a list of tasks is narrowed to.

use std::str::FromStr;

use crate::agent::{ParseFailureKindError, Status};

/// Which tasks a list shows. It is parsed from `open`, `completed`, `waiting`, `failed` or a kind of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StateFilter {
    /// Those with this status.
    Is(Status),
    /// Open, with a call that waits for a person.
    Waiting,
    /// Failed, for any cause.
    Failed,
}

impl FromStr for StateFilter {
    type Err = ParseFailureKindError;

    /// `deleted` is refused, since deleted tasks are never listed.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "open" => Ok(Self::Is(Status::Open)),
            "completed" => Ok(Self::Is(Status::Completed)),
            "waiting" => Ok(Self::Waiting),
            "failed" => Ok(Self::Failed),
            kind => Ok(Self::Is(Status::Failed(kind.parse()?))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_words_are_refused() {
        for text in ["", "deleted", "Open", "done"] {
            assert!(text.parse::<StateFilter>().is_err(), "{text}");
        }
    }
}
