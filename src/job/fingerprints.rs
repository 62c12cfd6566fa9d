//! Hashes of the parts of a job, by which a later run or another process tells whether it is the same.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::agents::DEFAULT_PROMPT;
use super::file::WorkflowTable;
use super::models::is_simulated;
use super::{Job, PreparedJob, lint};
use crate::agent::Agent;
use crate::model::Model;
use crate::report::Fingerprints;
use crate::runtime::Scorer;
use crate::store::sqlite::format::{self, fingerprint};
use crate::tool::Tool;

const SETTINGS: [&str; 4] = ["the temperature", "the reasoning_effort", "the tool_choice", "the extra_body"];
const RUN_TOOLS: &str = "whether the rehearsal runs its tools (--run-tools)";

impl PreparedJob {
    /// What decides a task's result. Limits, prices and addresses are left out, since they may
    /// change between runs.
    pub(crate) fn fingerprints(&self) -> Fingerprints {
        let mut parts = Fingerprints::new();
        let mut add = |what: String, value: Value| parts.insert(what, fingerprint(&value));
        add("the job's agent".to_owned(), json!(self.entry));
        for tool in self.used_tools() {
            add(format!("the declaration of tool `{}`", tool.spec.name), json!(tool.spec));
        }
        for (name, table) in self.used_workflows() {
            add(format!("the workflow `{name}`"), json!(table));
        }
        if let Some(rehearsal) = self.rehearsal.as_ref().filter(|rehearsal| !rehearsal.tools.is_empty()) {
            add(RUN_TOOLS.to_owned(), json!(rehearsal.runs_tools));
        }
        for agent in &self.agents {
            parts.extend(agent_parts(&self.job, agent));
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

/// What decides the replies of one agent.
pub(super) fn agent_parts(job: &Job, agent: &Agent) -> Fingerprints {
    let name = agent.name();
    let mut parts = Fingerprints::new();
    let mut add = |what: &str, value: Value| parts.insert(format!("{what} of agent `{name}`"), fingerprint(&value));
    let tools: BTreeSet<_> = agent.tools.iter().map(|tool| &tool.spec.name).collect();
    add("the model", json!(agent.model.name));
    add("the system prompt", json!(agent.system));
    add("the prompt", json!(job.file.agents[name].prompt.as_deref().unwrap_or(DEFAULT_PROMPT)));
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
    for (what, value) in SETTINGS.into_iter().zip(settings) {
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

/// `before`, with the parts that the first release did not record taken to be as they are `now`.
pub(super) fn with_unrecorded_parts(mut before: Fingerprints, now: &Fingerprints) -> Fingerprints {
    for (what, &hash) in now {
        if what == RUN_TOOLS || SETTINGS.iter().any(|setting| what.starts_with(setting)) {
            before.entry(what.clone()).or_insert(hash);
        }
    }
    before
}
