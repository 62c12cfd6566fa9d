//! Expressions over a result line: the conditions of a redo and an export, and scores.

use serde_json::Value;

use super::error::unknown;
use crate::template::Formula;

const LINE_FIELDS: [&str; 15] = [
    "id",
    "status",
    "output",
    "error",
    "scores",
    "model",
    "turns",
    "tool_calls",
    "tool_errors",
    "usage",
    "cost_usd",
    "cost_estimated",
    "duration_ms",
    "trace_id",
    "input",
];

/// Refuses a misspelt name, which would otherwise be false for every row. `more` are the names besides the line's.
pub(super) fn check_names(
    paths: impl IntoIterator<Item = String>,
    more: &[&str],
    scores: &[&str],
) -> Result<(), String> {
    for path in paths {
        let mut parts = path.split('.');
        let field = parts.next().unwrap_or_default();
        if !LINE_FIELDS.contains(&field) && !more.contains(&field) {
            let message = unknown("name", field, LINE_FIELDS.iter().chain(more));
            return Err(format!("{message} (a field of the row is written `input.{field}`)"));
        }
        if field == "scores"
            && let Some(score) = parts.next()
            && !scores.contains(&score)
        {
            return Err(unknown("score", score, scores));
        }
    }
    Ok(())
}

/// Which results to take.
#[derive(Clone, Debug)]
pub(super) struct Condition(Formula);

impl Condition {
    /// `scores` are the names that it may use.
    pub(super) fn new(source: &str, scores: &[&str]) -> Result<Self, String> {
        let invalid = |why: String| format!("the condition `{source}` is not valid: {why}");
        let formula = Formula::comparing_loosely(source).map_err(|error| invalid(error.to_string()))?;
        check_names(formula.paths(), &["changed"], scores).map_err(invalid)?;
        Ok(Self(formula))
    }

    pub(super) fn reads(&self, field: &str) -> bool {
        self.0.paths().any(|path| path.split('.').next() == Some(field))
    }

    /// `changed` says whether the row now differs from the line's input.
    pub(super) fn holds(&self, mut line: Value, changed: bool) -> Result<bool, String> {
        line["changed"] = changed.into();
        self.0.holds(&line).map_err(|error| format!("the condition fails on task {}: {error}", line["id"]))
    }
}
