//! The branches of a task: where each stands in the tree, and what it is for.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Starts the name of a judge's branch, so that each of its records shows whose cost it is.
const JUDGE: &str = "score:";

/// The names of the branches from the task's own down to this one, joined by `/`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct BranchPath(Arc<str>);

impl BranchPath {
    /// The branch `name` beneath `parent`, or beneath the task's own.
    pub(crate) fn new(parent: Option<&Self>, name: &str) -> Self {
        let name = name.replace('/', "_");
        Self(parent.map_or(name.as_str().into(), |parent| format!("{parent}/{name}").into()))
    }

    /// The name of the `number`th run of something: a call to a sub-agent, a round of a step, or a judge's question.
    pub(crate) fn numbered(name: &str, number: impl fmt::Display) -> String {
        format!("{name}#{number}")
    }

    /// The name of the branch in which a judge answers the question with this hash.
    pub(crate) fn judge(question: i64) -> String {
        format!("{JUDGE}{question:016x}")
    }

    /// Whether this is `ancestor`, or lies beneath it.
    pub(crate) fn is_within(&self, ancestor: &str) -> bool {
        self.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether this is a judge, or lies beneath one.
    pub(crate) fn is_judging(&self) -> bool {
        self.starts_with(JUDGE)
    }

    /// The name without the number of its run or item, if the branch lies directly beneath the task's own.
    pub(crate) fn step(&self) -> Option<&str> {
        self.split(['[', '#']).next().filter(|_| !self.contains('/'))
    }
}

impl Deref for BranchPath {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for BranchPath {
    fn borrow(&self) -> &str {
        self
    }
}

impl fmt::Display for BranchPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What a branch is for. A step or a judge is either a conversation or a single call to a tool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BranchKind {
    /// The task's own conversation or workflow.
    #[default]
    Task,
    Subagent,
    Summary,
    Step,
    Judge,
}

impl BranchKind {
    /// For a start that was stored before kinds were, which the names alone have to tell.
    pub(super) fn from_names(path: &BranchPath, agent: &str) -> Self {
        match path.step() {
            Some(_) if path.is_judging() => Self::Judge,
            _ if agent.contains(':') && !agent.starts_with("tool:") => Self::Summary,
            Some(step) if step != agent || !path.contains('#') => Self::Step,
            _ => Self::Subagent,
        }
    }
}
