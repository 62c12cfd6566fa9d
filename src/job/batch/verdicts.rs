//! Scores a result again with the verdicts that its journal holds, and asks no judge.

use async_trait::async_trait;
use serde_json::{Map, Value};

use crate::agent::{BranchEnd, Record, Scoring, TaskResult, current_attempt, is_shortened_step};
use crate::job::scores::Scores;
use crate::media::Attachment;
use crate::runtime::{Halt, JudgeRunner, StepRunner, WakeUps};

/// If a judge has a question that it has not answered, its score is null until a run takes the task.
/// `stand_ins` are as in [`Scores::replay`].
pub(super) fn score_from_journal(
    scores: &Scores,
    result: &TaskResult,
    journal: &[Record],
    attachments: &[Attachment],
    stand_ins: &Map<String, Value>,
) -> Scoring {
    let judges = PastJudges { attempt: current_attempt(journal), attachments, wake_ups: WakeUps::default() };
    scores.replay(&judges, &result.clone().for_scoring(journal), stand_ins)
}

struct PastJudges<'a> {
    attempt: &'a [Record],
    attachments: &'a [Attachment],
    wake_ups: WakeUps,
}

impl PastJudges<'_> {
    /// The records of the branch that last asked a question. After a failure those are `STEP#2` and so on.
    fn last_asking(&self, step: &str) -> impl DoubleEndedIterator<Item = &Record> + Clone {
        let asks_it = |path: &&str| !path.contains('/') && path.split('#').next() == Some(step);
        let branch = self.attempt.iter().rev().filter_map(|record| record.thread.as_deref()).find(asks_it);
        self.attempt.iter().filter(move |record| branch.is_some() && record.thread.as_deref() == branch)
    }

    fn verdict(&self, step: &str) -> Result<Value, Halt> {
        let events = self.last_asking(step).map(|record| &record.event);
        let end = BranchEnd::of(events.clone()).filter(|_| !is_shortened_step(events));
        Ok(end.ok_or(Halt::Cancelled)?.outcome?)
    }
}

impl JudgeRunner for PastJudges<'_> {
    fn has_asked(&self, step: &str) -> bool {
        self.last_asking(step).next().is_some()
    }

    fn has_verdict(&self, step: &str) -> bool {
        self.verdict(step).is_ok()
    }

    fn first_code(&self, judge: i64) -> Option<i64> {
        Scoring::first_code(self.attempt, judge)
    }

    /// Only a run that takes the task can tell.
    fn is_scratch_gone(&self, _: bool) -> bool {
        false
    }
}

#[async_trait]
impl StepRunner for PastJudges<'_> {
    async fn agent_step(&self, name: &str, _: &str, _: &str, _: Vec<Attachment>) -> Result<Value, Halt> {
        self.verdict(name)
    }

    async fn tool_step(&self, name: &str, _: &str, _: &Value) -> Result<Value, Halt> {
        self.verdict(name)
    }

    fn attachments(&self) -> &[Attachment] {
        self.attachments
    }

    fn wake_ups(&self) -> &WakeUps {
        &self.wake_ups
    }
}
