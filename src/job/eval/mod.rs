//! Evaluation: scores, judges, conditions over results, and the export of conversations.

pub(crate) mod condition;
pub(crate) mod export;
pub(crate) mod judge;
pub(crate) mod requirement;
pub(crate) mod scores;
pub(crate) mod unseen;
pub(crate) mod verdicts;

pub(super) use self::condition::{Condition, LineNames};
pub(super) use self::judge::{Judge, ScratchUse, Who};
pub(super) use self::scores::{Score, Scores};
pub(super) use self::unseen::Unseen;
