//! A job's identity, by exclusion: every key of `[job]`, an agent or a workflow counts unless it is marked
//! `skip_serializing`. Limits, prices and addresses are so marked, since they may change between runs.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{DEFAULT_PROMPT, JobSpec, is_simulated};
use crate::agent::{Agent, Role};
use crate::model::{Model, ToolChoice};
use crate::store::{Identity, Part};
use crate::tool::Tool;

impl JobSpec {
    /// `agents` are the workers as they were set up, and `tools` those that they use. A tool counts by its declaration and
    /// by what the job keeps of its data. What implements it may be repaired or moved between runs.
    pub(crate) fn identity<'a>(&self, agents: &[Agent], tools: impl Iterator<Item = &'a Tool>) -> Identity {
        let mut identity = Identity::default();
        for (key, value) in keys_of(&self.file.job, [("agent", json!(self.entry))]) {
            identity.add(Part::Job { key }, &value);
        }
        for agent in agents {
            let mut keys = self.keys_of_agent(agent);
            // Only the agents that can call this one are shown its description.
            if !agents
                .iter()
                .flat_map(|other| other.subagents.iter().chain(&other.handoffs))
                .any(|name| name == agent.name())
            {
                keys.remove("description");
            }
            for (key, value) in keys.into_iter().chain(backups_of(agent)) {
                identity.add(Part::Agent { name: agent.name().to_owned(), key }, &value);
            }
        }
        for (name, table) in self.file.workflows.iter().filter(|&(name, _)| self.workers.contains(name)) {
            identity.add(Part::Workflow { name: name.clone() }, &json!(table));
        }
        for tool in tools {
            let name = || tool.spec.name.clone();
            identity.add(Part::Tool { name: name() }, &json!(tool.spec));
            for (key, value) in [("select", json!(tool.policy.select)), ("error_when", json!(tool.policy.error_when))] {
                identity.add(Part::ToolData { name: name(), key: key.to_owned() }, &value);
            }
        }
        identity
    }

    /// What decides the replies of an agent's own model. Keys that mean the same get the same value.
    pub(crate) fn keys_of_agent(&self, agent: &Agent) -> Map<String, Value> {
        let table = &self.file.agents[agent.name()];
        let tools: BTreeSet<_> = agent.tools.iter().map(|tool| &tool.spec.name).collect();
        // Another key or region for the same model changes no result.
        let pool = || agent.models_as(Role::Member).skip(1);
        let others: BTreeSet<_> = pool().map(Model::id).filter(|&id| id != agent.model().id()).collect();
        let has_simulated = pool().any(|member| is_simulated(member.name()));
        let normalized = [
            ("model", json!(agent.model().name())),
            ("pool", json!((!others.is_empty() || has_simulated).then_some((&others, has_simulated)))),
            ("prompt", json!(table.prompt.as_deref().unwrap_or(DEFAULT_PROMPT))),
            ("attach", json!(table.attach.as_slice())),
            ("tools", json!([tools, agent.subagents, agent.handoffs, agent.ask_user])),
            ("tool_choice", json!(table.tool_choice.as_ref().filter(|&choice| *choice != ToolChoice::Auto))),
        ];
        let mut keys = keys_of(table, normalized);
        keys.retain(|_, value| !value.is_null());
        keys
    }
}

fn keys_of<const N: usize>(table: &impl Serialize, normalized: [(&str, Value); N]) -> Map<String, Value> {
    let mut keys = if let Value::Object(keys) = json!(table) { keys } else { Map::new() };
    keys.extend(normalized.map(|(key, value)| (key.to_owned(), value)));
    keys
}

/// The other models that may write an agent's answer.
fn backups_of(agent: &Agent) -> Map<String, Value> {
    let is_member = |id: &&str| agent.models_as(Role::Member).any(|member| member.id() == *id);
    let fallbacks: BTreeSet<_> = agent.models_as(Role::Fallback).map(Model::id).filter(|id| !is_member(id)).collect();
    let triggers: BTreeSet<_> = agent.escalates_on.iter().map(|trigger| json!(trigger).to_string()).collect();
    let escalation = agent.models_as(Role::Escalation).next().map(|model| (model.name(), triggers));
    keys_of(&(), [("fallback", json!(fallbacks)), ("escalation", json!(escalation))])
}
