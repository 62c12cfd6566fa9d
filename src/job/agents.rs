//! From `[agents]` and `[workflows]` to agents, workflows and the factories of their tasks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::agent_models::agent_with_models;
use super::attacher::{Attacher, ReferencesFn};
use super::error::{JobError, unknown};
use super::file::{AgentTable, StepTable, WorkflowTable, apply};
use super::load::Job;
use super::models::ModelSetup;
use super::task_factory::{TaskFactory, render_prompt};
use super::tools::ToolSetup;
use super::unseen::Unseen;
use crate::agent::Agent;
use crate::media::{AttachRoot, AttachTemplates};
use crate::runtime::BuildError;
use crate::store::sqlite::format::fingerprint;
use crate::template::{Data, Files, Shape, Template};
use crate::usage::Usd;
use crate::workflow::{Inputs, Step, Workflow};

pub(super) const DEFAULT_PROMPT: &str = "{{ prompt }}";

impl Job {
    /// The table of the agent `name`, which the file names at `keys`.
    pub(super) fn agent_table(&self, name: &str, keys: &[&str]) -> Result<&AgentTable, JobError> {
        self.file.agents.get(name).ok_or_else(|| self.error(keys, unknown("agent", name, self.file.agents.keys())))
    }

    /// Puts what `prompt_file` and `output_schema_file` hold into `prompt` and `output_schema`, so that
    /// it is used and fingerprinted as if the job file said it.
    pub(super) fn read_agent_files(&mut self) -> Result<(), JobError> {
        for position in 0..self.file.agents.len() {
            let Some((name, table)) = self.file.agents.get_index(position) else { break };
            let prompt = prompt(self, name, table)?;
            let output_schema = output_schema(self, name, table)?;
            // Only an agent that the job uses needs its system prompt, so an error is left to `system_prompt`.
            let system_as_saved =
                table.system_file.as_ref().and_then(|path| std::fs::read_to_string(self.folder.join(path)).ok());
            let table = &mut self.file.agents[position];
            table.system_as_saved = system_as_saved;
            table.prompt = prompt;
            table.output_schema = output_schema;
        }
        Ok(())
    }

    pub(super) fn attach_root(&self) -> Option<PathBuf> {
        self.file.job.attach_root.as_ref().map(|root| self.folder.join(root))
    }

    /// Reads a file that is named at `keys` as the job file itself is read, whatever editor saved it.
    fn read_text(&self, path: &Path, keys: &[&str]) -> Result<String, JobError> {
        super::read_text(&self.folder.join(path))
            .map_err(|error| self.error(keys, format!("{}: {error}", path.display())))
    }
}

pub(super) async fn agent(
    job: &Job,
    name: &str,
    table: &AgentTable,
    models: &mut ModelSetup,
    tools: &mut ToolSetup<'_>,
) -> Result<Agent, JobError> {
    let mut agent = agent_with_models(job, name, table, models).await?;
    agent = agent.system(system_prompt(job, name, table)?);
    agent = agent.tools(tools.select(&table.tools, &["agents", name, "tools"]).await?);
    agent = agent.subagents(&table.subagents).handoffs(&table.handoffs);
    apply!(agent, table; max_turns, max_output_tokens, max_total_tokens, timeout, stuck_after, output_schema, tool_choice);
    apply!(agent, table; temperature, extra_body, context, max_depth, max_subagents, ask_user, tier);
    if let Some(description) = &table.description {
        agent = agent.description(description);
    }
    if let Some(effort) = &table.reasoning_effort {
        agent = agent.reasoning_effort(effort);
    }
    if let Some(cap) = table.budget_usd {
        agent = agent.budget(cap);
    }
    Ok(agent)
}

fn system_prompt(job: &Job, name: &str, table: &AgentTable) -> Result<String, JobError> {
    let keys = ["agents", name, "system_file"];
    match (&table.system, &table.system_file) {
        (Some(_), Some(_)) => Err(job.error(&keys, "give either `system` or `system_file`, not both")),
        (Some(text), None) => Ok(text.clone()),
        (None, Some(path)) => job.read_text(path, &keys),
        (None, None) => Ok(String::new()),
    }
}

fn prompt(job: &Job, name: &str, table: &AgentTable) -> Result<Option<String>, JobError> {
    let keys = ["agents", name, "prompt_file"];
    match (&table.prompt, &table.prompt_file) {
        (Some(_), Some(_)) => Err(job.error(&keys, "give either `prompt` or `prompt_file`, not both")),
        (None, Some(path)) => job.read_text(path, &keys).map(Some),
        (prompt, None) => Ok(prompt.clone()),
    }
}

fn output_schema(job: &Job, name: &str, table: &AgentTable) -> Result<Option<Map<String, Value>>, JobError> {
    let keys = ["agents", name, "output_schema_file"];
    match (&table.output_schema, &table.output_schema_file) {
        (Some(_), Some(_)) => Err(job.error(&keys, "give either `output_schema` or `output_schema_file`, not both")),
        (None, Some(path)) => match serde_json::from_str(&job.read_text(path, &keys)?) {
            Ok(schema) => Ok(Some(schema)),
            Err(error) => Err(job.error(&keys, format!("{} is not a JSON object: {error}", path.display()))),
        },
        (schema, None) => Ok(schema.clone()),
    }
}

/// The agents that summarise the results of the tools that have been set up.
pub(super) async fn summarizers(
    job: &Job,
    models: &mut ModelSetup,
    tools: &ToolSetup<'_>,
) -> Result<Vec<Agent>, JobError> {
    let mut agents = Vec::new();
    for (name, summarizer) in &tools.summarizers {
        let [section, table] = &summarizer.table;
        let model = job.override_for(name).unwrap_or(&summarizer.model);
        let model = models.get(job, model, &[section, table, "summarize_model"]).await?;
        agents.push(Agent::summarizer(name, model));
    }
    Ok(agents)
}

pub(super) fn agent_task_factory(job: &Job, agent: &Agent, table: &AgentTable) -> Result<TaskFactory, JobError> {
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

pub(super) fn attach_templates(job: &Job, agent: &str) -> Result<AttachTemplates, JobError> {
    AttachTemplates::compile(job.file.agents[agent].attach.as_slice())
        .map_err(|error| job.error(&["agents", agent, "attach"], format!("`attach` is not valid: {error}")))
}

/// The model to escalate to, if it writes every answer.
fn answering_model(agent: &Agent) -> Option<&crate::model::Model> {
    let (model, triggers) = agent.escalation.as_ref()?;
    triggers.contains(&crate::agent::Escalation::Answer).then_some(model)
}

fn attacher<'a>(job: &Job, references: Arc<ReferencesFn>, readers: impl IntoIterator<Item = &'a Agent>) -> Attacher {
    let readers: Vec<_> = readers.into_iter().collect();
    let has_own_budget = readers.iter().any(|agent| agent.cap.usd < Usd::MAX);
    Attacher {
        references,
        models: readers.iter().flat_map(|agent| agent.members().chain(answering_model(agent))).cloned().collect(),
        has_budget: has_own_budget || job.file.job.budget_usd.is_some(),
    }
}

pub(super) async fn workflow(
    job: &Job,
    name: &str,
    table: &WorkflowTable,
    tools: &mut ToolSetup<'_>,
) -> Result<Workflow, JobError> {
    let mut workflow = Workflow::new(name);
    for (step_name, step_table) in &table.steps {
        workflow = workflow.step(step(job, name, step_name, step_table, tools).await?);
    }
    if let Some(repeat) = &table.repeat {
        workflow = workflow.repeat(&repeat.steps, &repeat.until, repeat.max);
    }
    if let Some(template) = &table.output {
        workflow = workflow.output(template);
    }
    if let Some(cap) = table.budget_usd {
        workflow = workflow.budget(cap);
    }
    if let Some(folder) = job.attach_root() {
        workflow = workflow.attach_root(folder);
    }
    Ok(workflow)
}

async fn step(
    job: &Job,
    workflow: &str,
    name: &str,
    table: &StepTable,
    tools: &mut ToolSetup<'_>,
) -> Result<Step, JobError> {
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
    if let Some(condition) = &table.when {
        step = step.when(condition);
    }
    if let Some(list) = &table.for_each {
        step = step.for_each(list);
    }
    Ok(step)
}

/// A workflow's task has no prompt of its own, so its fields are only checked.
pub(super) fn workflow_task_factory(job: &Job, name: &str, workflow: &Workflow) -> Result<TaskFactory, JobError> {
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
