//! Runs a task's judges, beneath its own branch once that has ended.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::{Branch, ChildBranch, Halt, JudgeRunner, Result, Scorer, StepRunner, WakeUps};
use crate::agent::{BranchKind, BranchPath, Event, Start, TaskResult, TaskState};
use crate::limit::BudgetNode;
use crate::media::Attachment;
use crate::text::list;

pub(super) struct Judges<'a> {
    pub(super) branch: &'a Branch,
    /// The budget above the task's own, since an answer that used up the task's budget must still be judged.
    pub(super) budget: Option<Arc<BudgetNode>>,
    /// Whether the task has ended just now, and not in an earlier run or before it was parked.
    pub(super) has_just_ended: bool,
}

impl Judges<'_> {
    /// Asks the judges, and records the scores.
    pub(super) async fn score(&self, scorer: &dyn Scorer, result: &TaskResult) -> Result<()> {
        if self.has_just_ended && scorer.needs_scratch() {
            // From here on, a folder that does not exist has been removed. If it cannot be made, a judge is told so.
            let _ = self.branch.task.scratch.create();
        }
        let asked = self.branch.cancel.run_until_cancelled(scorer.ask_judges(self, result)).await;
        self.branch.descendants_gone().await;
        let verdicts = asked.ok_or(Halt::Cancelled)??;
        let scoring = scorer.score(result, &verdicts);
        self.branch.span.record_scores(&scoring);
        self.branch.record(Event::Scored(Arc::new(scoring)));
        Ok(())
    }

    /// The name of the branch that asks the question `step`. A judge is asked again, in a new branch, if its last one
    /// failed before the task was last scored or has a verdict that was cut short, unless that would repeat a side effect.
    fn branch_name(&self, step: &str) -> String {
        let mut name = step.to_owned();
        let mut number = 1;
        while self.read(|state| state.failed_before_scoring(&name) || state.has_shortened_data(&name))
            && self.unrepeatable_tools(&name).is_empty()
        {
            number += 1;
            name = BranchPath::numbered(step, number);
        }
        name
    }

    fn read<T>(&self, query: impl FnOnce(&TaskState) -> T) -> T {
        self.branch.journal().read(query)
    }

    /// The tools that may have had an effect in the branch `name` or beneath it, unless the job has since declared
    /// them idempotent.
    fn unrepeatable_tools(&self, name: &str) -> Vec<String> {
        let team = self.branch.shared().registry.team(None);
        let is_idempotent = |tool: &String| team.group(tool).is_some_and(|group| group.tool.policy.idempotent);
        self.read(|state| state.tools_with_effects(name)).into_iter().filter(|tool| !is_idempotent(tool)).collect()
    }
}

impl JudgeRunner for Judges<'_> {
    fn has_asked(&self, step: &str) -> bool {
        self.read(|state| state.start_of(Some(step)).is_some())
    }

    fn has_verdict(&self, step: &str) -> bool {
        let name = self.branch_name(step);
        self.read(|state| state.end(Some(&name))).is_some_and(|end| end.outcome.is_ok())
    }

    fn first_code(&self, judge: i64) -> Option<i64> {
        self.read(|state| state.first_code(judge))
    }

    fn is_scratch_gone(&self, even_if_empty: bool) -> bool {
        (self.read(TaskState::has_left_files) || even_if_empty) && !self.branch.task.scratch.exists()
    }
}

#[async_trait]
impl StepRunner for Judges<'_> {
    async fn run_step(&self, name: &str, start: Start) -> Result<Value> {
        let name = self.branch_name(name);
        let mut judge = ChildBranch::new(BranchKind::Judge, &name, start, &self.branch.span.0);
        judge.budget = Some(self.budget.clone());
        let mut outcome = self.branch.run_child(judge).await?.outcome;
        if let Err(error) = &mut outcome
            && let tools @ [_, ..] = self.unrepeatable_tools(&name).as_slice()
        {
            // The advice comes first, since a summary shortens the message.
            error.message = format!(
                "it is not asked again, since a call to {} may have had its effect. To ask again, redo the row, or \
                 declare the tool `idempotent` if it is safe to repeat. Cause: {}",
                list(tools.iter().map(|tool| format!("`{tool}`"))),
                error.message
            );
        }
        Ok(outcome?)
    }

    fn attachments(&self) -> &[Attachment] {
        self.branch.attachments()
    }

    fn wake_ups(&self) -> &WakeUps {
        self.branch.wake_ups()
    }
}
