//! The scores of an ended task, as its journal holds them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::TaskError;

/// What a task scored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Scoring {
    /// Each score by name: a number, or null.
    pub scores: Map<String, Value>,
    /// Why each score that is null could not be computed.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub problems: BTreeMap<String, String>,
    /// A hash of the scores' definitions. Zero stands for none.
    pub(crate) version: i64,
    /// Pairs of hashes: of a judge's definition, and of its scripts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) code: Vec<(i64, i64)>,
}

impl Scoring {
    /// Starts the problem of a score whose judge failed. Stores hold it, so it must not change.
    const JUDGE_FAILED: &str = "the judge of `";

    /// The problem to record for `score`.
    pub(crate) fn judge_failure(score: &str, error: &TaskError) -> String {
        format!("{}{score}` failed, {error}", Self::JUDGE_FAILED)
    }

    /// Whether totals include these scores while the job's are of `version`. Those of version zero lack a verdict, and
    /// say so.
    pub(crate) fn counts_under(&self, version: Option<i64>) -> bool {
        self.version == 0 || version.is_none_or(|version| version == self.version)
    }

    pub(crate) fn has_failed_judge(&self) -> bool {
        self.problems.values().any(|problem| problem.starts_with(Self::JUDGE_FAILED))
    }
}
