//! From `[agents]` and `[workflows]` to agents and workflows.

use super::error::{JobError, unknown};
use super::file::{AgentTable, WorkflowTable, apply};
use super::load::Job;
use super::models::{Models, is_simulated};
use super::tools::Toolbox;
use crate::agent::{Agent, Escalation};
use crate::workflow::{Step, Workflow};

pub(super) const DEFAULT_PROMPT: &str = "{{ prompt }}";

impl Job {
    /// The model to use where the file names `declared`. A real override leaves a spare model alone.
    pub(super) fn effective_model<'a>(&'a self, declared: &'a str, is_spare: bool) -> &'a str {
        self.model.as_deref().filter(|model| !is_spare || is_simulated(model)).unwrap_or(declared)
    }

    pub(super) fn known_agent(&self, name: &str, keys: &[&str]) -> Result<&AgentTable, JobError> {
        self.file.agents.get(name).ok_or_else(|| self.error(keys, unknown("agent", name, self.file.agents.keys())))
    }
}

pub(super) async fn agent(
    job: &Job,
    name: &str,
    table: &AgentTable,
    models: &mut Models,
    toolbox: &mut Toolbox<'_>,
) -> Result<Agent, JobError> {
    let at = |key| ["agents", name, key];
    let model_at = if job.model.is_some() { ["", "", ""] } else { at("model") };
    let mut agent = Agent::new(name, models.get(job, job.effective_model(&table.model, false), &model_at).await?);
    for fallback in &table.fallback {
        agent = agent.fallback(models.get(job, job.effective_model(fallback, true), &at("fallback")).await?);
    }
    match (&table.escalate_to, &table.escalate_on) {
        (Some(model), triggers) => {
            let on_trouble = || vec![Escalation::Stuck, Escalation::OutputInvalid, Escalation::ToolErrors];
            let model = models.get(job, job.effective_model(model, true), &at("escalate_to")).await?;
            agent = agent.escalate(model, triggers.clone().unwrap_or_else(on_trouble));
        }
        (None, Some(_)) => return Err(job.error(&at("escalate_on"), "`escalate_on` needs `escalate_to`")),
        (None, None) => {}
    }
    let system = match (&table.system, &table.system_file) {
        (Some(_), Some(_)) => {
            return Err(job.error(&at("system_file"), "give either `system` or `system_file`, not both"));
        }
        (None, Some(path)) => std::fs::read_to_string(job.folder.join(path))
            .map_err(|error| job.error(&at("system_file"), format!("{}: {error}", path.display())))?,
        (system, None) => system.clone().unwrap_or_default(),
    };
    agent = agent
        .system(system)
        .tools(toolbox.select(&table.tools, &at("tools")).await?)
        .subagents(&table.subagents)
        .handoffs(&table.handoffs);
    apply!(agent, table; max_turns, max_output_tokens, max_total_tokens, timeout, stuck_after, output_schema, tool_choice);
    apply!(agent, table; temperature, extra_body, context, max_depth, ask_user);
    agent.description.clone_from(&table.description);
    agent.options.reasoning_effort.clone_from(&table.reasoning_effort);
    Ok(table.budget_usd.into_iter().fold(agent, Agent::budget))
}

pub(super) async fn workflow(
    job: &Job,
    name: &str,
    table: &WorkflowTable,
    toolbox: &mut Toolbox<'_>,
) -> Result<Workflow, JobError> {
    let mut workflow = Workflow::new(name);
    for (step_name, step) in &table.steps {
        let at = |key| ["workflows", name, "steps", step_name, key];
        let mut built = match (&step.agent, &step.tool) {
            (Some(agent), None) if step.arguments.is_none() => {
                let own_prompt = job.known_agent(agent, &at("agent"))?.prompt.as_deref();
                Step::agent(step_name, agent, step.prompt.as_deref().or(own_prompt).unwrap_or(DEFAULT_PROMPT))
            }
            (None, Some(tool)) if step.prompt.is_none() && !tool.contains('*') => {
                let tool = toolbox.select(std::slice::from_ref(tool), &at("tool")).await?.remove(0);
                Step::tool(step_name, tool, step.arguments.clone().unwrap_or_default().into())
            }
            _ => {
                return Err(
                    job.error(&at(""), "a step has either an `agent` with a `prompt`, or one `tool` with `arguments`")
                );
            }
        };
        built = step.when.iter().fold(built.needs(&step.needs), Step::when);
        workflow = workflow.step(step.for_each.iter().fold(built, Step::for_each));
    }
    if let Some(repeat) = &table.repeat {
        workflow = workflow.repeat(&repeat.steps, &repeat.until, repeat.max);
    }
    workflow = table.output.iter().fold(workflow, Workflow::output);
    Ok(table.budget_usd.into_iter().fold(workflow, Workflow::budget))
}
