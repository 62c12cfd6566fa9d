//! Which models an agent gets, from the job file and from what overrides it.

use super::error::JobError;
use super::file::AgentTable;
use super::load::Job;
use super::models::{ModelSetup, is_simulated};
use crate::agent::{Agent, Escalation};

const DEFAULT_ESCALATIONS: [Escalation; 3] = [Escalation::Stuck, Escalation::OutputInvalid, Escalation::ToolErrors];

impl Job {
    /// The model of an agent or a summary for which the file names `declared`.
    pub(super) fn main_model<'a>(&'a self, declared: &'a str) -> &'a str {
        self.model_override.as_deref().unwrap_or(declared)
    }

    /// The model to fall back on or escalate to. Only a simulated override replaces it, so that a
    /// rehearsal reaches no real provider.
    fn backup_model<'a>(&'a self, declared: &'a str) -> &'a str {
        match self.model_override.as_deref() {
            Some(model) if is_simulated(model) => model,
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
    // An override is not in the file, so its errors have no line.
    let model_keys: &[&str] = if job.model_override.is_some() { &[] } else { &at("model") };
    let Some((first, others)) = table.model.names().split_first() else {
        return Err(job.error(&at("model"), "`model` must name at least one model"));
    };
    let mut agent = Agent::new(name, models.get(job, job.main_model(first), model_keys).await?);
    if job.model_override.is_none() {
        for member in others {
            agent = agent.pool_with(models.get(job, member, model_keys).await?);
        }
    }
    for fallback in &table.fallback {
        agent = agent.fallback(models.get(job, job.backup_model(fallback), &at("fallback")).await?);
    }
    if let Some(stronger) = &table.escalate_to {
        let model = models.get(job, job.backup_model(stronger), &at("escalate_to")).await?;
        let triggers = table.escalate_on.as_deref().unwrap_or(&DEFAULT_ESCALATIONS);
        agent = agent.escalate(model, triggers.iter().copied());
    } else if table.escalate_on.is_some() {
        return Err(job.error(&at("escalate_on"), "`escalate_on` needs `escalate_to`"));
    }
    Ok(agent)
}
