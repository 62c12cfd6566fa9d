//! Runs a task's judges, beneath its own branch once that has ended.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::branch::{Branch, ChildBranch};
use super::flow::StepRunner;
use super::halt::Halt;
use super::inbox::WakeUps;
use super::scorer::Scorer;
use crate::agent::{Event, TaskResult};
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
        self.run(ChildBranch::new(name, agent, prompt, &self.branch.span.0).attach(attachments)).await
    }

    async fn tool_step(&self, name: &str, tool: &str, arguments: &Value) -> Result<Value, Halt> {
        self.run(ChildBranch::call(name, tool, arguments, &self.branch.span.0)).await
    }

    fn attachments(&self) -> &[Attachment] {
        self.branch.attachments()
    }

    fn wake_ups(&self) -> &WakeUps {
        self.branch.wake_ups()
    }
}
