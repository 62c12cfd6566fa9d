//! A runtime's agents, workflows and tools, with a team of them for each variant of its job.

mod error;
mod reach;
pub(super) mod routes;
mod team;

use std::collections::HashMap;
use std::sync::Arc;

pub use self::error::BuildError;
pub(super) use self::routes::{ModelChoices, Route};
pub(crate) use self::team::Lineup;
pub(super) use self::team::{Caller, Entry, Team, WiredAgent};
use super::actors::WorkerGroup;
use super::flow::FlowNeeds;
use crate::agent::{BASE, BranchPath, Start};
use crate::limit::{Scheduler, TaskNeeds};

pub(super) struct Registry {
    base: Team,
    variants: HashMap<Arc<str>, Team>,
    /// For a variant that is not known, whose tasks must not run as another.
    nobody: Team,
    /// The agent or workflow that gets the tasks which name none.
    pub(super) first: Arc<str>,
    pub(super) worker_groups: Vec<Arc<WorkerGroup>>,
    /// A tool whose calls wait for a person, if there is one.
    pub(super) asking_tool: Option<String>,
    /// A model that no budget can cover, if there is one.
    pub(super) unpriced_model: Option<String>,
}

impl Registry {
    pub(super) fn compile(
        base: &Lineup,
        variants: &[(Arc<str>, Lineup)],
        judges: Option<&FlowNeeds>,
        scheduler: &mut Scheduler,
    ) -> Result<Self, BuildError> {
        let first = base.agents.first().map(|agent| &agent.name).or(base.flows.first().map(|flow| flow.name()));
        let first = Arc::clone(first.ok_or(BuildError::Setting("a runtime needs an agent"))?);
        let agents = || base.agents.iter().chain(variants.iter().flat_map(|(_, lineup)| &lineup.agents));
        let base = Team::compile(base, judges, Vec::new(), scheduler)?;
        let (mut teams, mut worker_groups) = (HashMap::new(), base.worker_groups.clone());
        for (name, lineup) in variants {
            scheduler.assign_routes(&BASE.into());
            let team = Team::compile(lineup, judges, worker_groups, scheduler)?;
            scheduler.assign_routes(name);
            worker_groups = team.worker_groups.clone();
            teams.insert(Arc::clone(name), team);
        }
        let asking_tool = match worker_groups.iter().find(|group| group.tool.policy.approval) {
            Some(group) => Some(group.tool.spec.name.clone()),
            None => agents().any(|agent| agent.ask_user).then(|| "ask_user".to_owned()),
        };
        let unpriced_model = agents().find_map(reach::unpriced_model);
        Ok(Self { base, variants: teams, nobody: Team::default(), first, worker_groups, asking_tool, unpriced_model })
    }

    /// `None` is the job as it is written.
    pub(super) fn team(&self, variant: Option<&str>) -> &Team {
        variant.map_or(&self.base, |name| self.variants.get(name).unwrap_or(&self.nobody))
    }

    /// Judges are those of the job as it is written, so that the scores of its variants can be compared.
    pub(super) fn team_of_branch(&self, variant: Option<&str>, path: Option<&BranchPath>) -> &Team {
        self.team(variant.filter(|_| !path.is_some_and(BranchPath::is_judging)))
    }

    /// What a task with this start is likely to use.
    pub(super) fn needs(&self, start: &Start) -> TaskNeeds {
        self.team(start.variant.as_deref()).needs(start)
    }
}
