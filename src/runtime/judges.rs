//! Runs a task's judges, beneath its own branch once that has ended.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::branch::{Branch, ChildBranch};
use super::flow::StepRunner;
use super::halt::Halt;
use super::inbox::WakeUps;
use super::scorer::Scorer;
use crate::agent::{Event, Record, TaskResult};
use crate::limit::BudgetNode;
use crate::media::Attachment;

pub(super) struct Judges<'a> {
    pub(super) branch: &'a Branch,
    /// The budget above the task's own. An answer that used that up must still be judged.
    pub(super) budget: Option<Arc<BudgetNode>>,
}

impl Judges<'_> {
    /// Asks the judges, and records the scores.
    pub(super) async fn score(&self, scorer: &dyn Scorer, result: &TaskResult) -> Result<(), Halt> {
        let asked = self.branch.cancel.run_until_cancelled(scorer.ask_judges(self, result)).await;
        self.branch.descendants_gone().await;
        let verdicts = asked.ok_or(Halt::Cancelled)??;
        let scoring = scorer.score(result, &verdicts);
        self.branch.span.record_scores(&scoring);
        self.branch.record(Event::Scored(Arc::new(scoring)));
        Ok(())
    }

    /// The name of the branch that asks the question `step`. A branch that failed before the task was last scored
    /// is passed over, so that its judge is asked again, but only once for each scoring.
    fn branch_name(&self, step: &str) -> String {
        let failures = self.branch.journal().read(|records| {
            let attempt = records.attempt();
            let scored = attempt.iter().rposition(|record| matches!(record.event, Event::Scored(_))).unwrap_or(0);
            let has_failed = |record: &&Record| {
                matches!(record.event, Event::Ended { error: Some(_), .. })
                    && record.thread.as_deref().is_some_and(|path| path.starts_with(step) && !path.contains('/'))
            };
            attempt[..scored].iter().filter(has_failed).count()
        });
        if failures == 0 { step.to_owned() } else { format!("{step}#{}", failures + 1) }
    }

    async fn run(&self, mut judge: ChildBranch<'_>) -> Result<Value, Halt> {
        judge.budget = Some(self.budget.clone());
        Ok(self.branch.run_child(judge).await?.outcome?)
    }
}

#[async_trait]
impl StepRunner for Judges<'_> {
    async fn agent_step(
        &self,
        name: &str,
        agent: &str,
        prompt: &str,
        attachments: Vec<Attachment>,
    ) -> Result<Value, Halt> {
        self.run(ChildBranch::new(&self.branch_name(name), agent, prompt, &self.branch.span.0).attach(attachments))
            .await
    }

    async fn tool_step(&self, name: &str, tool: &str, arguments: &Value) -> Result<Value, Halt> {
        self.run(ChildBranch::call(&self.branch_name(name), tool, arguments, &self.branch.span.0)).await
    }

    fn attachments(&self) -> &[Attachment] {
        self.branch.attachments()
    }

    fn wake_ups(&self) -> &WakeUps {
        self.branch.wake_ups()
    }
}
