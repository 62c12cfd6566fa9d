//! Scores a result again with the verdicts that its journal holds, and asks no judge.

use async_trait::async_trait;
use serde_json::{Map, Value};

use super::scores::Scores;
use crate::agent::{Scoring, Start, TaskResult, TaskState};
use crate::media::Attachment;
use crate::runtime::{Halt, JudgeRunner, StepRunner, WakeUps};

/// If a judge has a question that it has not answered, its score is null until a run takes the task.
/// `stand_ins` are as in [`Scores::replay`].
pub(crate) fn score_from_journal(
    scores: &Scores,
    result: &TaskResult,
    state: &TaskState,
    attachments: &[Attachment],
    stand_ins: &Map<String, Value>,
) -> Scoring {
    let judges = PastJudges { state, attachments, wake_ups: WakeUps::default() };
    scores.replay(&judges, &state.for_scoring(result.clone()), stand_ins)
}

struct PastJudges<'a> {
    state: &'a TaskState,
    attachments: &'a [Attachment],
    wake_ups: WakeUps,
}

impl PastJudges<'_> {
    fn verdict(&self, step: &str) -> Result<Value, Halt> {
        let branch = self.state.last_asking(step).filter(|branch| !self.state.has_shortened_data(branch));
        Ok(branch.and_then(|branch| self.state.end(Some(branch))).ok_or(Halt::Cancelled)?.outcome?)
    }
}

impl JudgeRunner for PastJudges<'_> {
    fn has_asked(&self, step: &str) -> bool {
        self.state.last_asking(step).is_some()
    }

    fn has_verdict(&self, step: &str) -> bool {
        self.verdict(step).is_ok()
    }

    fn first_code(&self, judge: i64) -> Option<i64> {
        self.state.first_code(judge)
    }

    /// Only a run that takes the task can tell.
    fn is_scratch_gone(&self, _: bool) -> bool {
        false
    }
}

#[async_trait]
impl StepRunner for PastJudges<'_> {
    async fn run_step(&self, name: &str, _: Start) -> Result<Value, Halt> {
        self.verdict(name)
    }

    fn attachments(&self) -> &[Attachment] {
        self.attachments
    }

    fn wake_ups(&self) -> &WakeUps {
        &self.wake_ups
    }
}
