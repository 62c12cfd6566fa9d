//! From `[agents]` and `[workflows]` to agents, workflows and the factories of their tasks.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::agent_models::agent_with_models;
use super::attacher::{Attacher, ReferencesFn};
use super::task_factory::{TaskFactory, render_prompt};
use super::{ModelSetup, ToolSetup};
use crate::agent::{Agent, Escalation, Role};
use crate::job::Result;
use crate::job::eval::Unseen;
use crate::job::spec::file::{AgentTable, StepTable, WorkflowTable, apply};
use crate::job::spec::{DEFAULT_PROMPT, JobSpec};
use crate::media::{AttachRoot, AttachTemplates};
use crate::model::Model;
use crate::model::ModelOptions;
use crate::runtime::BuildError;
use crate::store::sqlite::format::fingerprint;
use crate::template::{Data, Files, Shape, Template};
use crate::usage::Usd;
use crate::workflow::{Inputs, Step, Workflow};

pub(crate) async fn agent(
    job: &JobSpec,
    name: &str,
    table: &AgentTable,
    models: &mut ModelSetup,
    tools: &mut ToolSetup<'_>,
) -> Result<Agent> {
    let mut agent = agent_with_models(job, name, table, models).await?;
    agent = agent.system(table.system.as_deref().unwrap_or_default());
    agent = agent.tools(tools.select(&table.tools, &["agents", name, "tools"]).await?);
    agent = agent.subagents(&table.subagents).handoffs(&table.handoffs);
    apply!(agent, table; max_turns, max_output_tokens, max_total_tokens, timeout, stuck_after, output_schema, tool_choice);
    apply!(agent, table; temperature, extra_body, context, max_depth, max_subagents, ask_user, tier);
    apply!(agent, table; &description, &reasoning_effort);
    if let Some(cap) = table.budget_usd {
        agent = agent.budget(cap);
    }
    Ok(agent)
}

/// The agents that summarise the results of the tools that have been set up.
pub(crate) async fn summarizers(job: &JobSpec, models: &mut ModelSetup, tools: &ToolSetup<'_>) -> Result<Vec<Agent>> {
    let mut agents = Vec::new();
    for (name, summarizer) in &tools.summarizers {
        let [section, table] = &summarizer.table;
        let model = job.override_for(name).unwrap_or(&summarizer.model);
        let model = models.get(job, model, &[section, table, "summarize_model"]).await?;
        agents.push(Agent::summarizer(name, model));
    }
    Ok(agents)
}

pub(crate) fn agent_task_factory(job: &JobSpec, agent: &Agent, table: &AgentTable) -> Result<TaskFactory> {
    let name = agent.name();
    let attach = attach_templates(job, name)?;
    let template = Template::new(table.prompt.as_deref().unwrap_or(DEFAULT_PROMPT)).map_err(|error| {
        let hint = "a column such as `Order No.` is written {{ order_no }}";
        let key = if table.prompt_file.is_some() { "prompt_file" } else { "prompt" };
        job.error(&["agents", name, key], format!("the prompt is not valid: {error} ({hint})"))
    })?;
    let answer_fields = match table.output_schema.as_ref().and_then(|schema| schema.get("properties")) {
        Some(Value::Object(properties)) => properties.clone(),
        _ => Map::new(),
    };
    let mut uses = attach.uses();
    uses.add(template.uses());
    let fields = uses.reads.iter().map(|read| read.field().to_owned()).collect();
    let attaches = !attach.is_empty();
    let references = move |input: &Value, files: &Files| attach.references(&Data::row(input).with_files(files));
    Ok(TaskFactory {
        name: name.to_owned(),
        variant: job.variant.clone(),
        job: None,
        price: agent.model().price_to_reserve(&ModelOptions { tier: agent.tier, ..agent.options.clone() }),
        fields,
        templates: fingerprint(&json!([table.prompt, table.attach.as_slice()])),
        answer_fields,
        attacher: attaches.then(|| attacher(job, Arc::new(references), [agent])),
        prompt: Arc::new(move |input, files| render_prompt(&template, input, files)),
        root: job.attach_root().map(AttachRoot::at),
        answer_shape: Shape::Any,
        reads_files: !uses.files.is_empty(),
        workflow: None,
        columns: Unseen::default(),
    })
}

pub(crate) fn attach_templates(job: &JobSpec, agent: &str) -> Result<AttachTemplates> {
    AttachTemplates::compile(job.file.agents[agent].attach.as_slice())
        .map_err(|error| job.error(&["agents", agent, "attach"], format!("`attach` is not valid: {error}")))
}

/// The models that are sure to be sent a task's attachments.
fn first_readers(agent: &Agent) -> impl Iterator<Item = &Model> {
    let writes_every_answer = agent.escalates_on.contains(&Escalation::Answer);
    agent.models_as(Role::Member).chain(agent.models_as(Role::Escalation).filter(move |_| writes_every_answer))
}

fn attacher<'a>(
    job: &JobSpec,
    references: Arc<ReferencesFn>,
    readers: impl IntoIterator<Item = &'a Agent>,
) -> Attacher {
    let readers: Vec<_> = readers.into_iter().collect();
    let has_own_budget = readers.iter().any(|agent| agent.cap.usd < Usd::MAX);
    Attacher {
        references,
        models: readers.iter().flat_map(|agent| first_readers(agent)).cloned().collect(),
        has_budget: has_own_budget || job.budget().is_some(),
    }
}

pub(crate) async fn workflow(
    job: &JobSpec,
    name: &str,
    table: &WorkflowTable,
    tools: &mut ToolSetup<'_>,
) -> Result<Workflow> {
    let mut workflow = Workflow::new(name);
    for (step_name, step_table) in &table.steps {
        workflow = workflow.step(step(job, name, step_name, step_table, tools).await?);
    }
    if let Some(repeat) = &table.repeat {
        workflow = workflow.repeat(&repeat.steps, &repeat.until, repeat.max);
    }
    apply!(workflow, table; &output);
    if let Some(cap) = table.budget_usd {
        workflow = workflow.budget(cap);
    }
    if let Some(folder) = job.attach_root() {
        workflow = workflow.attach_root(folder);
    }
    Ok(workflow)
}

async fn step(job: &JobSpec, workflow: &str, name: &str, table: &StepTable, tools: &mut ToolSetup<'_>) -> Result<Step> {
    let at = |key| ["workflows", workflow, "steps", name, key];
    let mut step = match (&table.agent, &table.tool) {
        (Some(agent), None) if table.arguments.is_none() => {
            let agent_table = job.agent_table(agent, &at("agent"))?;
            let prompt = table.prompt.as_deref().or(agent_table.prompt.as_deref()).unwrap_or(DEFAULT_PROMPT);
            let attach = table.attach.as_ref().unwrap_or(&agent_table.attach).as_slice();
            attach.iter().fold(Step::agent(name, agent, prompt), Step::attach)
        }
        (None, Some(tool)) if table.prompt.is_none() && table.attach.is_none() && !tool.contains('*') => {
            // A name without `*` selects exactly one tool, or fails.
            let tool = tools.select(std::slice::from_ref(tool), &at("tool")).await?.remove(0);
            Step::tool(name, tool, table.arguments.clone().unwrap_or_default().into())
        }
        _ => {
            let why = "a step has either an `agent` with a `prompt`, or one `tool` with `arguments`";
            return Err(job.error(&["workflows", workflow, "steps", name], why));
        }
    };
    step = step.needs(&table.needs).optional(table.optional);
    apply!(step, table; &when, &for_each);
    Ok(step)
}

/// A workflow's task has no prompt of its own, so its fields are only checked.
pub(crate) fn workflow_task_factory(job: &JobSpec, name: &str, workflow: &Workflow) -> Result<TaskFactory> {
    let invalid = |message| job.build_error(BuildError::Agent { name: name.to_owned(), message });
    let inputs = Arc::new(Inputs::of(workflow).map_err(invalid)?);
    let mut columns = Unseen::default();
    for (reader, read) in inputs.required() {
        columns.add_field_of("row", read, &format!("workflow `{name}`, {reader}"));
    }
    let (for_references, for_check) = (Arc::clone(&inputs), Arc::clone(&inputs));
    let references = move |input: &Value, files: &Files| for_references.references_in(input, files);
    Ok(TaskFactory {
        name: name.to_owned(),
        variant: job.variant.clone(),
        job: None,
        price: None,
        fields: inputs.fields().to_vec(),
        templates: fingerprint(&json!(job.file.workflows[name])),
        answer_fields: Map::new(),
        // Which step gets which is not known here, so their models are checked when they are asked.
        attacher: inputs.attaches().then(|| attacher(job, Arc::new(references), [])),
        prompt: Arc::new(move |input, files| for_check.check(input, files).map(|()| String::new())),
        root: job.attach_root().map(AttachRoot::at),
        answer_shape: Shape::Any,
        reads_files: inputs.reads_files(),
        workflow: Some(inputs),
        columns,
    })
}
