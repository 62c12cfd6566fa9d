//! Which models an agent gets, from the job file and from what overrides it.

use super::error::JobError;
use super::file::AgentTable;
use super::load::Job;
use super::models::{ModelSetup, is_simulated};
use crate::agent::{Agent, Escalation};

const DEFAULT_ESCALATIONS: [Escalation; 3] = [Escalation::Stuck, Escalation::OutputInvalid, Escalation::ToolErrors];

impl Job {
    /// The model that takes the place of the one in the file. A judge keeps its own when other models are
    /// tried, so that their scores can be compared.
    pub(super) fn override_for(&self, agent: &str) -> Option<&str> {
        if let Some(model) = self.agent_overrides.get(agent) {
            return Some(model);
        }
        self.model_override.as_deref().filter(|model| is_simulated(model) || !self.judges.contains(agent))
    }

    /// The model to fall back on or escalate to. An override replaces it if either is simulated, so that a
    /// rehearsal reaches no real provider, and a real run gets no simulated answer.
    fn backup_model<'a>(&'a self, agent: &str, declared: &'a str) -> &'a str {
        match self.override_for(agent) {
            Some(model) if is_simulated(model) || is_simulated(declared) => model,
            _ => declared,
        }
    }
}

/// An agent with only its model, its fallbacks and its escalation.
pub(super) async fn agent_with_models(
    job: &Job,
    name: &str,
    table: &AgentTable,
    models: &mut ModelSetup,
) -> Result<Agent, JobError> {
    let at = |key| ["agents", name, key];
    let other_model = job.override_for(name);
    // An override is not in the file, so its errors have no line.
    let model_keys: &[&str] = if other_model.is_some() { &[] } else { &at("model") };
    let Some((first, others)) = table.model.names().split_first() else {
        return Err(job.error(&at("model"), "`model` must name at least one model"));
    };
    let mut agent = Agent::new(name, models.get(job, other_model.unwrap_or(first), model_keys).await?);
    if other_model.is_none() {
        for member in others {
            agent = agent.pool_with(models.get(job, member, model_keys).await?);
        }
    }
    for fallback in &table.fallback {
        agent = agent.fallback(models.get(job, job.backup_model(name, fallback), &at("fallback")).await?);
    }
    if let Some(stronger) = &table.escalate_to {
        let model = models.get(job, job.backup_model(name, stronger), &at("escalate_to")).await?;
        let triggers = table.escalate_on.as_deref().unwrap_or(&DEFAULT_ESCALATIONS);
        agent = agent.escalate(model, triggers.iter().copied());
    } else if table.escalate_on.is_some() {
        return Err(job.error(&at("escalate_on"), "`escalate_on` needs `escalate_to`"));
    }
    check_one_kind(job, &agent)?;
    Ok(agent)
}

/// Refuses an agent whose answers could come from both a simulated and a real model.
fn check_one_kind(job: &Job, agent: &Agent) -> Result<(), JobError> {
    let pool = agent.pool.iter().map(|model| ("model", model));
    let fallbacks = agent.fallback.iter().map(|model| ("fallback", model));
    let escalation = agent.escalation.iter().map(|(model, _)| ("escalate_to", model));
    let first = agent.model.name();
    match pool.chain(fallbacks).chain(escalation).find(|(_, model)| is_simulated(model.name()) != is_simulated(first)) {
        Some((key, other)) => Err(job.error(
            &["agents", agent.name(), key],
            format!(
                "agent `{}` has both {first} and {}, and simulated and real answers are never mixed. Name models of \
                 one kind, and rehearse with --model sim/demo",
                agent.name,
                other.name()
            ),
        )),
        None => Ok(()),
    }
}
