//! A job's identity: what has to be the same for two runs to share their results.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::sqlite::format::fingerprint;

/// A hash of each part of a job that decides its results.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) parts: BTreeSet<(Part, i64)>,
    /// The keys that the release which wrote a migrated store did not record. They count as unchanged.
    pub(crate) unrecorded: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    Job { key: String },
    Agent { name: String, key: String },
    Workflow { name: String },
    Tool { name: String },
    ToolData { name: String, key: String },
}

impl Identity {
    /// A part that is not set is left out, so a key that a later release adds changes no job which does not use it.
    pub(crate) fn add(&mut self, part: Part, value: &Value) {
        if !Self::unset_values().contains(value) {
            self.parts.insert((part, fingerprint(value)));
        }
    }

    pub(crate) fn digest(&self) -> i64 {
        fingerprint(&serde_json::json!(self.parts))
    }

    pub(super) fn unset_values() -> [Value; 4] {
        [Value::Null, false.into(), Value::Array(Vec::new()), Value::Object(serde_json::Map::new())]
    }

    /// The parts that differ, in words.
    pub(crate) fn differences(&self, other: &Self) -> BTreeSet<String> {
        let is_recorded = |part: &&Part| match part {
            Part::Job { key } | Part::Agent { key, .. } | Part::ToolData { key, .. } => {
                !self.unrecorded.contains(key) && !other.unrecorded.contains(key)
            }
            Part::Workflow { .. } | Part::Tool { .. } => true,
        };
        self.parts
            .symmetric_difference(&other.parts)
            .map(|(part, _)| part)
            .filter(is_recorded)
            .map(Part::to_string)
            .collect()
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job { key } if key == "run_tools" => {
                f.write_str("whether the rehearsal runs its tools (--run-tools)")
            }
            Self::Job { key } => write!(f, "the job's {key}"),
            Self::Agent { name, key } if key == "system" => write!(f, "the system prompt of agent `{name}`"),
            Self::Agent { name, key } if key == "tools" => write!(f, "the list of tools of agent `{name}`"),
            Self::Agent { name, key } => write!(f, "the {key} of agent `{name}`"),
            Self::Workflow { name } => write!(f, "the workflow `{name}`"),
            Self::Tool { name } => write!(f, "the declaration of tool `{name}`"),
            Self::ToolData { name, key } => write!(f, "the `{key}` of tool `{name}`"),
        }
    }
}
