//! The scores of an ended task, as its journal holds them.
//!
//! Judges are branches that start after the task's own end, and the scores are recorded after them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Event, Record, TaskError, current_attempt};

/// Starts the path of a branch that asks a judge.
pub(crate) const JUDGE_PREFIX: &str = "score:";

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

    /// The hash that this judge's scripts had when a journal's current attempt was first scored with one.
    pub(crate) fn first_code(records: &[Record], judge: i64) -> Option<i64> {
        current_attempt(records).iter().find_map(|record| match &record.event {
            Event::Scored(scoring) => scoring.code.iter().find(|&&(of, _)| of == judge).map(|&(_, code)| code),
            _ => None,
        })
    }

    /// The latest scores of a journal's current attempt.
    pub(crate) fn latest(records: &[Record]) -> Option<&Self> {
        current_attempt(records).iter().rev().find_map(|record| match &record.event {
            Event::Scored(scoring) => Some(&**scoring),
            _ => None,
        })
    }

    /// Whether a task that is submitted again only gives its result: it [`is_scored`], and no judge is to be
    /// asked again.
    pub(crate) fn is_final(records: &[Record], version: Option<i64>) -> bool {
        is_scored(records, version) && !(version.is_some() && Self::latest(records).is_some_and(Self::has_failed_judge))
    }
}

/// Whether an ended task needs nothing more: no judge was cut off, and its scores are of `version`.
/// Without a version, any scores will do, or none.
pub(crate) fn is_scored(records: &[Record], version: Option<i64>) -> bool {
    let last = current_attempt(records).iter().rfind(|record| !matches!(record.event, Event::WrittenOff { .. }));
    match last {
        Some(Record { event: Event::Scored(scoring), .. }) => version.is_none_or(|version| version == scoring.version),
        Some(record) => record.ends_task() && version.is_none(),
        None => false,
    }
}
