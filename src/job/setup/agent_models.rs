//! Sets up an agent's models.

use super::models::ModelSetup;
use crate::agent::{Agent, Escalation, Role};
use crate::job::Result;
use crate::job::spec::{AgentTable, JobSpec, is_simulated};

const DEFAULT_ESCALATIONS: [Escalation; 3] = [Escalation::Stuck, Escalation::OutputInvalid, Escalation::ToolErrors];

/// An agent with only its model, its fallbacks and its escalation.
pub(crate) async fn agent_with_models(
    job: &JobSpec,
    name: &str,
    table: &AgentTable,
    models: &mut ModelSetup,
) -> Result<Agent> {
    let at = |key| ["agents", name, key];
    // An override is not in the file, so its errors have no line.
    let model_keys: &[&str] = if job.override_for(name).is_some() { &[] } else { &at("model") };
    let Some((first, others)) = table.model.names().split_first() else {
        return Err(job.error(&at("model"), "`model` must name at least one model"));
    };
    let mut agent = Agent::new(name, models.get(job, first, model_keys).await?);
    for member in others {
        agent = agent.pool_with(models.get(job, member, model_keys).await?);
    }
    for fallback in &table.fallback {
        agent = agent.fallback(models.get(job, fallback, &at("fallback")).await?);
    }
    if let Some(stronger) = &table.escalate_to {
        let model = models.get(job, stronger, &at("escalate_to")).await?;
        let triggers = table.escalate_on.as_deref().unwrap_or(&DEFAULT_ESCALATIONS);
        agent = agent.escalate(model, triggers.iter().copied());
    } else if table.escalate_on.is_some() {
        return Err(job.error(&at("escalate_on"), "`escalate_on` needs `escalate_to`"));
    }
    check_one_kind(job, &agent)?;
    Ok(agent)
}

/// Refuses an agent whose answers could come from both a simulated and a real model.
fn check_one_kind(job: &JobSpec, agent: &Agent) -> Result<()> {
    let first = agent.model().name();
    let key_of = |role| match role {
        Role::Member | Role::Routed => "model",
        Role::Fallback => "fallback",
        Role::Escalation => "escalate_to",
    };
    match agent.models.iter().find(|(_, model)| is_simulated(model.name()) != is_simulated(first)) {
        Some((role, other)) => Err(job.error(
            &["agents", agent.name(), key_of(*role)],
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
