//! The agents, models and tools that a task can come to use, through sub-agents, handoffs and summaries.

use std::collections::BTreeSet;

use crate::agent::Agent;
use crate::tool::Tool;

/// How often an agent is guessed to call each of its sub-agents.
const LIKELY_DELEGATIONS: u64 = 4;

pub(super) struct Reachable<'a>(Vec<&'a Agent>);

impl<'a> Reachable<'a> {
    pub(super) fn from(first: impl Iterator<Item = &'a str>, team: &'a [Agent]) -> Self {
        let mut to_visit: Vec<&str> = first.collect();
        let mut seen = BTreeSet::new();
        let mut agents = Vec::new();
        while let Some(name) = to_visit.pop() {
            if !seen.insert(name) {
                continue;
            }
            let Some(agent) = find(name, team) else { continue };
            let summarizers = agent.tools.iter().filter_map(|tool| tool.policy.summarizer.as_ref());
            to_visit.extend(agent.subagents.iter().chain(&agent.handoffs).chain(summarizers).map(String::as_str));
            agents.push(agent);
        }
        Self(agents)
    }

    pub(super) fn unpriced_model(&self) -> Option<String> {
        self.0.iter().copied().find_map(unpriced_model)
    }

    pub(super) fn tools(&self) -> impl Iterator<Item = &'a Tool> {
        self.0.iter().flat_map(|agent| &agent.tools)
    }
}

pub(super) fn find<'a>(name: &str, team: &'a [Agent]) -> Option<&'a Agent> {
    team.iter().find(|agent| *agent.name == *name)
}

pub(super) fn unpriced_model(agent: &Agent) -> Option<String> {
    agent.models().find(|model| model.price.is_none()).map(|model| model.name.to_string())
}

/// A high guess at the requests of one task of the agent `name`, for use until real tasks have ended.
pub(super) fn likely_requests(name: &str, team: &[Agent]) -> u64 {
    let Some(agent) = find(name, team) else { return 0 };
    let subagents = agent.subagents.iter().filter_map(|name| find(name, team));
    own_requests(agent) + subagents.map(own_requests).sum::<u64>() * LIKELY_DELEGATIONS
}

fn own_requests(agent: &Agent) -> u64 {
    let has_nothing_to_call =
        agent.tools.is_empty() && agent.subagents.is_empty() && agent.handoffs.is_empty() && !agent.ask_user;
    if has_nothing_to_call { 1 } else { agent.max_turns.into() }
}
