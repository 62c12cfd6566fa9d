//! Hashes of the parts of a job, by which a later run or another process tells whether it is the same.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::agents::DEFAULT_PROMPT;
use super::file::{Builtin, WorkflowTable};
use super::models::is_simulated;
use super::{Job, PreparedJob, lint};
use crate::agent::Agent;
use crate::model::Model;
use crate::report::{BACKUP_PARTS, Fingerprints, SETTING_PARTS, is_optional_part};
use crate::runtime::Scorer;
use crate::store::sqlite::format::{self, fingerprint};
use crate::tool::Tool;
use crate::transcript::ToolSpec;

/// The hashes that an earlier release gave to parts that are the same job today.
pub(super) type FormerParts = Vec<(String, i64)>;

const SYSTEM_PART: &str = "the system prompt";
const PROMPT_PART: &str = "the prompt";
const RUN_TOOLS: &str = "whether the rehearsal runs its tools (--run-tools)";

impl PreparedJob {
    /// What decides a task's result. Limits, prices and addresses are left out, since they may
    /// change between runs.
    pub(crate) fn fingerprints(&self) -> Fingerprints {
        let mut parts = Fingerprints::new();
        let mut add = |what: String, value: Value| parts.insert(what, fingerprint(&value));
        add("the job's agent".to_owned(), json!(self.entry));
        for tool in self.used_tools() {
            add(declaration_part(tool), json!(tool.spec));
        }
        for (name, table) in self.used_workflows() {
            add(format!("the workflow `{name}`"), json!(table));
        }
        if let Some(rehearsal) = self.rehearsal.as_ref().filter(|rehearsal| !rehearsal.tools.is_empty()) {
            add(RUN_TOOLS.to_owned(), json!(rehearsal.runs_tools));
        }
        for agent in &self.agents {
            parts.extend(agent_parts(&self.job, agent, agent.system.as_deref()));
            parts.extend(backup_parts(agent));
        }
        parts
    }

    /// Earlier releases hashed a `system_file` with its byte order mark and line endings, and a `prompt_file` with bare
    /// carriage returns.
    pub(super) fn former_parts(&self) -> FormerParts {
        let mut parts = FormerParts::new();
        for tool in self.used_tools() {
            parts.push((declaration_part(tool), fingerprint(&json!(former_spec(&self.job, tool)))));
        }
        for agent in &self.agents {
            let table = &self.job.file.agents[agent.name()];
            if let (Some(prompt), Some(_)) = (&table.prompt, &table.prompt_file) {
                parts.push((part_name(PROMPT_PART, agent), fingerprint(&json!(prompt.replace('\n', "\r")))));
            }
            let Some(as_saved) = &table.system_as_saved else { continue };
            let text = agent.system.clone().unwrap_or_default();
            let with_crlf = text.replace('\n', "\r\n");
            for former in [as_saved.clone(), format!("\u{feff}{text}"), format!("\u{feff}{with_crlf}"), with_crlf] {
                parts.push((part_name(SYSTEM_PART, agent), fingerprint(&json!(former))));
            }
        }
        parts
    }

    /// What all processes of one run must agree on: the fingerprints, and the limits too. A cap, a
    /// rate or an approval holds only if it holds in every process.
    pub(crate) fn terms(&self) -> Fingerprints {
        let mut parts = self.fingerprints();
        let mut add = |what: String, value: Value| parts.insert(what, fingerprint(&value));
        // A worker has to write the records of the coordinator's format. One that lacks this part prints its name.
        add("Regie's release".to_owned(), json!(format::VERSION));
        add("the scores".to_owned(), json!(self.scores().map(Scorer::version)));
        for agent in self.agents.iter().chain(&self.judges) {
            let limits = json!([agent.cap.usd, agent.cap.tokens, agent.max_turns, agent.max_output_tokens]);
            add(format!("the limits of agent `{}`", agent.name), limits);
        }
        for (name, table) in self.used_workflows() {
            add(format!("the budget of workflow `{name}`"), json!(table.budget_usd));
        }
        for model in &self.models {
            let rates = [model.limits, model.provider.limits]
                .map(|limits| [limits.requests_per_minute, limits.tokens_per_minute]);
            add(format!("the price of model `{}`", model.name), json!(format!("{:?}", model.price)));
            add(format!("the rates of model `{}`", model.name), json!(rates));
        }
        for Tool { spec, policy, .. } in self.used_tools() {
            add(format!("`approval` of tool `{}`", spec.name), json!(policy.approval));
            add(format!("`idempotent` of tool `{}`", spec.name), json!(policy.idempotent));
            add(format!("`rate` of tool `{}`", spec.name), json!(policy.rate.map(crate::Rate::interval)));
        }
        parts
    }

    fn used_tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().filter(|tool| lint::is_used(&self.job, &self.agents, &tool.spec.name))
    }

    fn used_workflows(&self) -> impl Iterator<Item = (&String, &WorkflowTable)> {
        self.job.file.workflows.iter().filter(|(name, _)| self.task_factories.contains_key(*name))
    }
}

fn declaration_part(tool: &Tool) -> String {
    format!("the declaration of tool `{}`", tool.spec.name)
}

/// A tool's declaration as stores of format 2 may have hashed it, when `read_file` had no `start_char`.
pub(super) fn former_spec(job: &Job, tool: &Tool) -> ToolSpec {
    let mut spec = tool.spec.clone();
    let table = job.file.tools.get(&spec.name);
    if table.is_some_and(|table| table.builtin == Some(Builtin::ReadFile) && table.input_schema.is_none())
        && let Some(parameters) = spec.input_schema["properties"].as_object_mut()
    {
        parameters.shift_remove("start_char");
    }
    spec
}

fn part_name(what: &str, agent: &Agent) -> String {
    format!("{what} of agent `{}`", agent.name)
}

/// What names a judge's verdicts in the journals. If it changed with a release, every judge would be paid again, so
/// it has a `system_file` as that was saved.
pub(super) fn judge_parts(job: &Job, agent: &Agent) -> Fingerprints {
    let as_saved = job.file.agents[agent.name()].system_as_saved.as_deref().filter(|text| !text.is_empty());
    agent_parts(job, agent, as_saved.or(agent.system.as_deref()))
}

/// The other models that may write an agent's answer. As in a pool, another key or region for a model is no change.
fn backup_parts(agent: &Agent) -> Fingerprints {
    let is_member = |id: &&str| agent.members().any(|member| member.id() == *id);
    let fallbacks: BTreeSet<_> = agent.fallback.iter().map(Model::id).filter(|id| !is_member(id)).collect();
    let escalation = agent.escalation.as_ref().map(|(model, triggers)| {
        (model.name(), triggers.iter().map(|trigger| json!(trigger).to_string()).collect::<BTreeSet<_>>())
    });
    let values = [json!(fallbacks), json!(escalation)];
    BACKUP_PARTS.into_iter().zip(values).map(|(what, value)| (part_name(what, agent), fingerprint(&value))).collect()
}

/// What decides the replies of an agent's own model.
fn agent_parts(job: &Job, agent: &Agent, system: Option<&str>) -> Fingerprints {
    let name = agent.name();
    let mut parts = Fingerprints::new();
    let mut add = |what: &str, value: Value| parts.insert(part_name(what, agent), fingerprint(&value));
    let tools: BTreeSet<_> = agent.tools.iter().map(|tool| &tool.spec.name).collect();
    add("the model", json!(agent.model.name));
    add(SYSTEM_PART, json!(system));
    add(PROMPT_PART, json!(job.file.agents[name].prompt.as_deref().unwrap_or(DEFAULT_PROMPT)));
    add("the output_schema", json!(agent.options.output_schema));
    add("the list of tools", json!([tools, agent.subagents, agent.handoffs, agent.ask_user]));

    let attach = job.file.agents[name].attach.as_slice();
    if !attach.is_empty() {
        add("`attach`", json!(attach));
    }
    let options = &agent.options;
    let tool_choice = format!("{:?}", options.tool_choice);
    let settings =
        [json!(options.temperature), json!(options.reasoning_effort), json!(tool_choice), json!(options.extra_body)];
    for (what, value) in SETTING_PARTS.into_iter().zip(settings) {
        add(what, value);
    }
    // Another key or region for the same model changes no result.
    let other_models: BTreeSet<_> = agent.pool.iter().map(Model::id).filter(|&id| id != agent.model.id()).collect();
    let has_simulated_member = agent.pool.iter().any(|member| is_simulated(member.name()));
    if !other_models.is_empty() || has_simulated_member {
        add("the pool", json!([other_models, has_simulated_member]));
    }
    parts
}

/// `before`, as this release would have recorded it. A part that it lacks is taken to be as it is `now`.
pub(super) fn as_recorded_now(mut before: Fingerprints, now: &Fingerprints, former: &FormerParts) -> Fingerprints {
    for (what, &hash) in now {
        let is_same = match before.get(what) {
            Some(recorded) => former.iter().any(|(part, former)| part == what && former == recorded),
            None => what == RUN_TOOLS || is_optional_part(what),
        };
        if is_same {
            before.insert(what.clone(), hash);
        }
    }
    before
}
