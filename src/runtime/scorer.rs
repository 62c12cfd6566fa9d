//! What the runtime needs in order to score the tasks that end.

use std::collections::HashMap;

use async_trait::async_trait;
use serde_json::Value;

use super::{FlowNeeds, Result, StepRunner};
use crate::agent::{Scoring, TaskResult};

/// What each judge answered, or why it did not, by the name of its score.
pub(crate) type Verdicts = HashMap<String, Result<Value, String>>;

/// Runs judges for a task that has ended.
pub(crate) trait JudgeRunner: StepRunner {
    /// Whether the journal has this step, ended or not.
    fn has_asked(&self, step: &str) -> bool;

    fn has_verdict(&self, step: &str) -> bool;

    /// As [`TaskState::first_code`](crate::agent::TaskState::first_code).
    fn first_code(&self, judge: i64) -> Option<i64>;

    /// Whether the task's scratch folder has been removed with files in it, or else `even_if_empty`.
    fn is_scratch_gone(&self, even_if_empty: bool) -> bool;
}

#[async_trait]
pub(crate) trait Scorer: Send + Sync + 'static {
    /// Changes whenever a score's definition does.
    fn version(&self) -> i64;

    /// The agents and tools that judge.
    fn needs(&self) -> FlowNeeds;

    /// Whether a judge looks into the task's scratch folder.
    fn needs_scratch(&self) -> bool;

    /// Asks the judges. A step's name must be [a judge's](crate::agent::BranchPath::judge) and change with
    /// its question, since a step that has ended answers from the journal.
    async fn ask_judges(&self, runner: &dyn JudgeRunner, result: &TaskResult) -> Result<Verdicts>;

    fn score(&self, result: &TaskResult, verdicts: &Verdicts) -> Scoring;
}
