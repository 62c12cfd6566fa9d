//! Sets up the agents and workflows of the job as it is written, or of one of its variants.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{ModelSetup, TaskFactory, ToolSetup, agents, scores};
use crate::agent::{Agent, Role, answer_shape};
use crate::job::eval::Scores;
use crate::job::spec::{JobSpec, is_simulated};
use crate::job::{JobError, Result};
use crate::runtime::{Lineup, Runtime};
use crate::template::Shape;
use crate::workflow::Workflow;

pub(super) struct Team {
    pub(super) agents: Vec<Agent>,
    /// The agents that only scores use.
    pub(super) judges: Vec<Agent>,
    pub(super) workflows: Vec<Workflow>,
    pub(super) task_factories: IndexMap<String, TaskFactory>,
    pub(super) scores: Option<Scores>,
}

/// A variant other than the job as it is written.
pub(crate) struct Variant {
    pub(crate) spec: JobSpec,
    pub(crate) agents: Vec<Agent>,
    pub(crate) task_factory: TaskFactory,
}

impl Team {
    pub(super) async fn of(spec: &JobSpec, models: &mut ModelSetup, tools: &mut ToolSetup<'_>) -> Result<Self> {
        let (mut agents, mut workflows, mut task_factories) = (Vec::new(), Vec::new(), IndexMap::new());
        for name in &spec.workers {
            if let Some(table) = spec.file.workflows.get(name) {
                let workflow = agents::workflow(spec, name, table, tools).await?;
                task_factories.insert(name.to_owned(), agents::workflow_task_factory(spec, name, &workflow)?);
                workflows.push(workflow);
            } else {
                let table = &spec.file.agents[name];
                let agent = agents::agent(spec, name, table, models, tools).await?;
                task_factories.insert(name.to_owned(), agents::agent_task_factory(spec, &agent, table)?);
                agents.push(agent);
            }
        }
        let mut judges = Vec::new();
        for name in spec.judges.iter().filter(|&name| !spec.workers.contains(name)) {
            judges.push(agents::agent(spec, name, &spec.file.agents[name], models, tools).await?);
        }
        let team = [agents.as_slice(), &judges].concat();
        for (name, factory) in &mut task_factories {
            factory.answer_shape = match workflows.iter().find(|workflow| workflow.name() == name) {
                Some(workflow) => workflow.answer_shape(&team),
                None => answer_shape(name, &team),
            };
        }
        let entry = spec.entry.as_deref();
        let answer_shape = entry.map_or(&Shape::Any, |entry| &task_factories[entry].answer_shape);
        let scores = scores::scores(spec, &team, answer_shape, tools).await?;
        if let (Some(scores), Some(factory)) = (&scores, entry.and_then(|entry| task_factories.get_mut(entry))) {
            factory.columns.extend(scores.columns.clone());
        }
        Ok(Self { agents, judges, workflows, task_factories, scores })
    }

    /// What the runtime gets of it. The `summarizers` are those of the job's tools.
    pub(super) fn lineup(&self, summarizers: &[Agent]) -> Lineup {
        let agents = self.agents.iter().chain(&self.judges).chain(summarizers).cloned();
        let builder = agents.fold(Runtime::builder(), |builder, agent| builder.agent(agent));
        self.workflows.iter().cloned().fold(builder, |builder, workflow| builder.workflow(workflow)).lineup
    }

    /// Sets up a variant of the job `base`, whose own team this is.
    pub(super) async fn vary(
        &self,
        base: &JobSpec,
        spec: &JobSpec,
        models: &mut ModelSetup,
        tools: &mut ToolSetup<'_>,
    ) -> Result<Self> {
        let mut team = Self::of(spec, models, tools).await?;
        let kinds = |team: &Self| {
            [true, false].map(|kind| team.agents.iter().any(|agent| is_simulated(agent.model().name()) == kind))
        };
        if !team.agents.is_empty() && !self.agents.is_empty() && kinds(&team) != kinds(self) {
            return Err(JobError::new(
                "it would put simulated and real answers into one store. Name models of one kind, and rehearse with \
                 --model sim/demo",
            ));
        }
        let written = |agent: &Agent| self.agents.iter().find(|written| written.name == agent.name);
        // A task's limits cover all agents beneath it.
        let of_agents =
            team.agents.iter().filter(|agent| written(agent).is_some_and(|old| limits(old) != limits(agent)));
        let of_workflows = spec.file.workflows.iter().filter(|(name, workflow)| {
            base.file.workflows.get(*name).is_some_and(|written| written.budget_usd != workflow.budget_usd)
        });
        let of_workflows = of_workflows.map(|(_, workflow)| json!(workflow.budget_usd));
        let new_limits: Vec<_> = of_agents.map(limits).chain(of_workflows).collect();
        for agent in &mut team.agents {
            let is_own = !new_limits.is_empty() || written(agent).is_some_and(|old| routing(old) != routing(agent));
            agent.own_service = is_own.then(|| json!([routing(agent), new_limits]).to_string());
        }
        Ok(team)
    }

    pub(super) fn into_variant(mut self, spec: JobSpec) -> Result<Variant> {
        let task_factory = spec.entry.as_ref().and_then(|entry| self.task_factories.swap_remove(entry));
        let no_entry = || JobError::new("say which agent gets the tasks, with `agent` under [job] or with --agent");
        Ok(Variant { task_factory: task_factory.ok_or_else(no_entry)?, agents: self.agents, spec })
    }
}

fn limits(agent: &Agent) -> Value {
    json!([agent.timeout, agent.cap.usd, agent.cap.tokens])
}

/// What decides, besides its one model, who answers the agent and at what price.
fn routing(agent: &Agent) -> Value {
    let names = |role| agent.models_as(role).map(|model| model.name()).collect::<Vec<_>>();
    json!([agent.tier.to_string(), Some(names(Role::Member)).filter(|pool| pool.len() > 1), names(Role::Fallback)])
}

impl Variant {
    pub(crate) fn name(&self) -> Arc<str> {
        self.task_factory.variant_name()
    }
}
