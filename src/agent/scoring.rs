//! The scores of an ended task, as its journal holds them.
//!
//! Judges are branches that start after the task's own end, and the scores are recorded after them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Event, Record, current_attempt};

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
