//! Tells whether two jobs are the same, and if not, names what differs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::agents::DEFAULT_PROMPT;
use super::{PreparedJob, lint};
use crate::store::sqlite::format::fingerprint;
use crate::tool::Tool;

/// Hashes, by the words for what was hashed.
pub(crate) type Fingerprints = BTreeMap<String, i64>;

impl PreparedJob {
    /// What decides a task's result. Limits, prices and addresses are left out, since they may
    /// change between runs.
    pub(crate) fn fingerprints(&self) -> Fingerprints {
        let mut parts = vec![("the job's agent".to_owned(), json!(self.entry))];
        for agent in &self.agents {
            let (name, tools) = (&agent.name, BTreeSet::from_iter(agent.tools.iter().map(|tool| &tool.spec.name)));
            let own = [
                ("model", json!(agent.model.name)),
                ("system prompt", json!(agent.system)),
                ("prompt", json!(self.job.file.agents[&**name].prompt.as_deref().unwrap_or(DEFAULT_PROMPT))),
                ("output_schema", json!(agent.options.output_schema)),
                ("list of tools", json!([tools, agent.subagents, agent.handoffs, agent.ask_user])),
            ];
            parts.extend(own.map(|(what, value)| (format!("the {what} of agent `{name}`"), value)));
        }
        let declared = |tool: &Tool| (format!("the declaration of tool `{}`", tool.spec.name), json!(tool.spec));
        parts.extend(self.used_tools().map(declared));
        let workflows = self.job.file.workflows.iter().filter(|(name, _)| self.task_factories.contains_key(*name));
        parts.extend(workflows.map(|(name, table)| (format!("the workflow `{name}`"), json!(table))));
        hashed(parts)
    }

    /// What all processes of one run must agree on. A cap, a rate or an approval holds only if it
    /// holds on every worker.
    #[cfg(feature = "cluster")]
    pub(crate) fn terms(&self) -> Fingerprints {
        let mut parts = Vec::new();
        for agent in &self.agents {
            let limits = json!([agent.cap.usd, agent.cap.tokens, agent.max_turns, agent.max_output_tokens]);
            parts.push((format!("the limits of agent `{}`", agent.name), limits));
        }
        for (name, workflow) in
            self.job.file.workflows.iter().filter(|(name, _)| self.task_factories.contains_key(*name))
        {
            parts.push((format!("the budget of workflow `{name}`"), json!(workflow.budget_usd)));
        }
        for model in &self.models {
            let rates = [model.limits, model.provider.limits].map(|of| [of.requests_per_minute, of.tokens_per_minute]);
            let own = [("price", json!(format!("{:?}", model.price))), ("rates", json!(rates))];
            parts.extend(own.map(|(what, value)| (format!("the {what} of model `{}`", model.name), value)));
        }
        for Tool { spec, policy, .. } in self.used_tools() {
            let own = [
                ("approval", json!(policy.approval)),
                ("idempotent", json!(policy.idempotent)),
                ("rate", json!(policy.rate.map(crate::Rate::interval))),
            ];
            parts.extend(own.map(|(key, value)| (format!("`{key}` of tool `{}`", spec.name), value)));
        }
        self.fingerprints().into_iter().chain(hashed(parts)).collect()
    }

    fn used_tools(&self) -> impl Iterator<Item = &Tool> {
        self.tools.iter().filter(|tool| lint::is_used(&self.job, &self.agents, &tool.spec.name))
    }
}

fn hashed(parts: Vec<(String, Value)>) -> Fingerprints {
    parts.into_iter().map(|(what, value)| (what, fingerprint(&value))).collect()
}

/// What differs, if anything.
pub(crate) fn changes(before: &Fingerprints, now: &Fingerprints) -> Option<String> {
    let changed =
        BTreeSet::from_iter(now.keys().chain(before.keys()).filter(|&what| before.get(what) != now.get(what)));
    (!changed.is_empty()).then(|| crate::text::list(changed.iter().take(8)))
}
