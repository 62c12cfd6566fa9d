//! Evaluation: scores, judges, conditions over results, and the export of conversations.

pub(crate) mod condition;
pub(crate) mod export;
pub(crate) mod judge;
pub(crate) mod scores;
pub(crate) mod unseen;
pub(crate) mod verdicts;
