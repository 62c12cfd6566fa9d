//! Tells whether two jobs are the same, and if not, names what differs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::agents::DEFAULT_PROMPT;
use super::file::WorkflowTable;
use super::{PreparedJob, lint};
use crate::store::sqlite::format::fingerprint;
use crate::tool::Tool;

/// A hash of each part of a job, by the words that name the part in a message. Stores keep both,
/// so neither may change.
pub(crate) type Fingerprints = BTreeMap<String, i64>;

const MAX_CHANGES_LISTED: usize = 8;

impl PreparedJob {
    /// What decides a task's result. Limits, prices and addresses are left out, since they may
    /// change between runs.
    pub(crate) fn fingerprints(&self) -> Fingerprints {
        let mut parts = Fingerprints::new();
        let mut add = |what: String, value: Value| parts.insert(what, fingerprint(&value));
        add("the job's agent".to_owned(), json!(self.entry));
        for agent in &self.agents {
            let name = agent.name();
            let prompt = self.job.file.agents[name].prompt.as_deref().unwrap_or(DEFAULT_PROMPT);
            let tools: BTreeSet<_> = agent.tools.iter().map(|tool| &tool.spec.name).collect();
            add(format!("the model of agent `{name}`"), json!(agent.model.name));
            add(format!("the system prompt of agent `{name}`"), json!(agent.system));
            add(format!("the prompt of agent `{name}`"), json!(prompt));
            add(format!("the output_schema of agent `{name}`"), json!(agent.options.output_schema));
            add(
                format!("the list of tools of agent `{name}`"),
                json!([tools, agent.subagents, agent.handoffs, agent.ask_user]),
            );
        }
        for tool in self.used_tools() {
            add(format!("the declaration of tool `{}`", tool.spec.name), json!(tool.spec));
        }
        for (name, table) in self.used_workflows() {
            add(format!("the workflow `{name}`"), json!(table));
        }
        parts
    }

    /// What all processes of one run must agree on: the fingerprints, and the limits too. A cap, a
    /// rate or an approval holds only if it holds in every process.
    pub(crate) fn terms(&self) -> Fingerprints {
        let mut parts = self.fingerprints();
        let mut add = |what: String, value: Value| parts.insert(what, fingerprint(&value));
        for agent in &self.agents {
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

/// A list of the parts that differ, if any do.
pub(crate) fn changes(before: &Fingerprints, now: &Fingerprints) -> Option<String> {
    let changed: BTreeSet<_> =
        now.keys().chain(before.keys()).filter(|&what| before.get(what) != now.get(what)).collect();
    if changed.is_empty() {
        return None;
    }
    Some(crate::text::list(changed.iter().take(MAX_CHANGES_LISTED)))
}
